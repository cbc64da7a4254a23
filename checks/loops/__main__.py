"""Takes the census of loops, and fails on a program that is wrong, hung or worse than recorded."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from loops import programs, record
from torches import Torch

HERE = Path(__file__).parent


def _take(torch: Torch, words: list[str], *, fresh: bool) -> dict[str, str]:
    code = [path.read_text() for path in [*sorted(HERE.glob("*.py")), HERE.with_name("ranks.py")]]
    log = torch.log("loops", code, words * fresh)
    if fresh or not log.exists():
        log.write_text("")

    def done() -> dict[str, str]:
        return {row[0]: row[1] for row in map(json.loads, log.read_text().splitlines())}

    earlier = done()
    if left := [word for word in words if word not in earlier]:
        torch.run("loops.take", log, *left)
    outcomes = done()
    return {word: outcomes[word] for word in words}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="make loops", description=__doc__)
    parser.add_argument(
        "programs", nargs="*", metavar="PROGRAM", help="a number, or such as 'fsdp2 3 tied clip'"
    )
    parser.add_argument("--kinds", nargs="+", choices=programs.KINDS, default=programs.KINDS)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="one program in N")
    parser.add_argument("--offset", type=int, default=0, metavar="I", help="which N-th, from 0")
    parser.add_argument("--release", help="the records are of the default one")
    parser.add_argument("--stock", action="store_true", help="without the patches")
    parser.add_argument("--record", action="store_true", help="make these outcomes the record")
    return parser


def main() -> None:
    args = (parser := _parser()).parse_args()
    if args.every < 1 or not 0 <= args.offset < args.every:
        parser.error("--every N takes a number from 1, and --offset one from 0 to N - 1")
    for word in args.programs:
        try:
            if not word.isdecimal():
                programs.parse(word)
        except ValueError as error:
            parser.error(f"{word!r} is no program: {error}")
    # Neighbouring numbers have different wrappers, so a slice takes them in runs.
    words = args.programs or [
        str(n)
        for n in range(programs.COUNT)
        if n // len(programs.KINDS) % args.every == args.offset
        and programs.numbered(n).kind in args.kinds
    ]
    if args.record and (args.release or args.programs or len(words) < programs.COUNT):
        parser.error("--record takes every program, on the default release")
    side, torch = "stock" if args.stock else "patched", Torch(args.release, stock=args.stock)
    outcomes = _take(torch, words, fresh=bool(args.programs))
    print(", ".join(f"{n} {outcome}" for outcome, n in Counter(outcomes.values()).most_common()))
    if args.record:
        record.write(side, torch.name, {int(word): outcome for word, outcome in outcomes.items()})
        print("Recorded. Now run: make docs")
    elif not args.stock:
        refused = [str(n) for n, outcome in record.read(side)[1].items() if outcome == "refused"]
        allowed = {(word, "refused") for word in refused}
        if worse := [w for w, o in outcomes.items() if o != "right" and (w, o) not in allowed]:
            sys.exit(f"Not right: {', '.join(worse)}. To see one: make loops LOOPS_FLAGS=NUMBER")


main()
