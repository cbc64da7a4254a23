"""The command line, a file for each command: the only package that prints or exits."""

import argparse
import errno
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from torchquilt.cli.options import Call, Parser
from torchquilt.series import default_folder
from torchquilt.system import Cache, QuiltError, Refusal, default_root, log

_COMMANDS = (
    "list apply revert status wheel mails build run verify suite "
    "edit export port check submit cache"
)


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="torchquilt",
        description="Carry a series of patches to PyTorch's DTensor, FSDP and DDP.",
    )
    # The package's metadata is slow to find.
    asked = any(word.startswith("--v") for word in argv[:3])
    version = import_module("importlib.metadata").version("torchquilt") if asked else ""
    top.add_argument("--version", action="version", version=f"torchquilt {version}")
    top.add_argument(
        "--patches",
        type=Path,
        metavar="DIR",
        default=os.environ.get("TORCHQUILT_PATCHES") or default_folder(),
        help="the series to use (default: $TORCHQUILT_PATCHES, or the one that came with the tool)",
    )
    commands = top.add_subparsers(metavar="COMMAND", required=True, parser_class=Parser)
    # Only the command that is called is imported: submit's ghstack is slow to load.
    called = argv[2:3] if "--patches" in argv[:1] else argv[:1]
    for name in [name for name in _COMMANDS.split() if name in called] or _COMMANDS.split():
        module = import_module(f"{__name__}.{name}")
        sub = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        sub.set_defaults(command=module.run)
        module.add_options(sub)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = _parser(argv).parse_args(argv, Call(cache=Cache(default_root(), _progress)))
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    # As an exception, so that transactions roll back and ranks are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(args.command(args) or 0)
    except QuiltError as error:
        print(f"error: {error}", file=sys.stderr)
    except BrokenPipeError:
        return 141
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space (see: torchquilt cache)" if full else "Remove that cause"
        refusal = Refusal(str(error), advice=f"{remedy}, then run the command again.")
        print(f"error: {refusal}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 1


def _progress(stream: BinaryIO, size: int, label: str) -> AbstractContextManager[BinaryIO]:
    from rich.console import Console  # Slow to import, and few commands download.
    from rich.progress import wrap_file

    return wrap_file(stream, size, description=label, console=Console(stderr=True))
