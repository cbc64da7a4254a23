"""Runs programs, and fails on one that is wrong, hung, or refused against the record.

Only the default release has a record. On another, a program may be refused unless it is right on
that release's stock torch.
"""

import argparse
import json
import sys
from collections import Counter
from importlib import import_module
from types import ModuleType

from seeded import record
from torches import Torch


def _take(package: str, torch: Torch, words: list[str], *, fresh: bool) -> dict[str, str]:
    patterns = ("ranks.py", "seeded/take.py", "loops/*.py", f"{package}/*.py")
    code = [path.read_text() for glob in patterns for path in sorted(record.CHECKS.glob(glob))]
    log = torch.log(package, code, words * fresh)
    if fresh or not log.exists():
        log.write_text("")

    def done() -> dict[str, str]:
        return {row[0]: row[1] for row in map(json.loads, log.read_text().splitlines())}

    earlier = done()
    if left := [word for word in words if word not in earlier]:
        requires = getattr(import_module(f"{package}.programs"), "REQUIRES", ())
        torch.run("seeded.take", package, log, *left, requires=requires)
    outcomes = done()
    return {word: outcomes[word] for word in words}


def sliced(programs: ModuleType, every: int, offset: int) -> list[int]:
    """Neighbouring numbers are of different kinds, so a slice takes them in runs."""
    return [n for n in range(programs.COUNT) if n // len(programs.KINDS) % every == offset]


def _arguments(package: str, programs: ModuleType) -> tuple[argparse.Namespace, list[str]]:
    """The options, and the programs that they choose."""
    parser = argparse.ArgumentParser(prog=f"make {package}", description=__doc__)
    example = f"a number, or such as '{programs.numbered(2)}'"
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=example)
    parser.add_argument("--kinds", nargs="+", choices=programs.KINDS, default=programs.KINDS)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="one program in N")
    parser.add_argument("--offset", type=int, default=0, metavar="I", help="which N-th, from 0")
    parser.add_argument("--release", help="the records are of the default one")
    parser.add_argument("--stock", action="store_true", help="without the patches")
    parser.add_argument("--record", action="store_true", help="make these outcomes the record")
    args = parser.parse_args()
    if args.every < 1 or not 0 <= args.offset < args.every:
        parser.error("--every N takes a number from 1, and --offset one from 0 to N - 1")
    for word in args.programs:
        try:
            if not word.isdecimal():
                programs.parse(word)
        except ValueError as error:
            parser.error(f"{word!r} is no program: {error}")
    words = args.programs or [
        str(n)
        for n in sliced(programs, args.every, args.offset)
        if programs.numbered(n).kind in args.kinds
    ]
    if args.record and (args.release or args.programs or len(words) < programs.COUNT):
        parser.error("--record takes every program, on the default release")
    return args, words


def main(package: str) -> None:
    args, words = _arguments(package, import_module(f"{package}.programs"))
    side = "stock" if args.stock else "patched"
    torch = Torch(args.release, stock=args.stock, unseen=record.UNSEEN[package])
    outcomes = _take(package, torch, words, fresh=bool(args.programs))
    print(", ".join(f"{n} {outcome}" for outcome, n in Counter(outcomes.values()).most_common()))
    if args.record:
        record.write(package, side, torch.name, {int(n): found for n, found in outcomes.items()})
        print("Recorded. Now run: make docs")
        return
    recorded = {} if args.stock else record.read(package, side)[1]
    allowed = {(str(n), "refused") for n, outcome in recorded.items() if outcome == "refused"}
    if args.release and not args.stock:
        refused = [word for word, found in outcomes.items() if found == "refused"]
        stock = Torch(args.release, stock=True, unseen=record.UNSEEN[package])
        before = _take(package, stock, refused, fresh=bool(args.programs))
        allowed = {(word, "refused") for word in refused if before[word] != "right"}
    if worse := [
        w for w, found in outcomes.items() if found != "right" and (w, found) not in allowed
    ]:
        again = f"make {package} {package.upper()}_FLAGS=NUMBER"
        sys.exit(f"Not right: {', '.join(worse)}. To see one: {again}")
