"""Run a command in a cached environment with the patched torch."""

import os
import signal
import sys
from argparse import REMAINDER

from torchquilt.cli.options import Call, Parser
from torchquilt.system import QuiltError, command


def add_options(sub: Parser) -> None:
    sub.release()
    sub.wheel()
    sub.flag("--stock", "without the patches")
    sub.add_argument("words", nargs=REMAINDER, metavar="-- CMD...")


def run(args: Call) -> int:
    words = args.words[args.words[:1] == ["--"] :]
    if not words:
        raise QuiltError(
            "run needs a command", advice="For example: torchquilt run -- python train.py"
        )
    series, release = args.series, args.chosen_release()
    stack = [] if args.stock else series.stack(release)
    environment = args.environments(release).with_stack(stack)
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment.variables(os.environ))
    except OSError as error:
        advice = f"For a script, run: {command('torchquilt', 'run', '--', 'python', *words)}"
        print(f"error: cannot run {words[0]}: {error.strerror}\n{advice}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
