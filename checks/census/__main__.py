"""Takes the census, and fails on any outcome worse than the recorded one.

Only the default release has a record. On another, a case fails if it is wrong or hung, or if it
raises and is right on that release's stock torch.
"""

import argparse
import glob
import sys
from pathlib import Path

from census import record, summary
from torches import Torch

HERE = Path(__file__).parent


def _take(torch, args):
    code = [path.read_text() for path in [*sorted(HERE.glob("*.py")), HERE.with_name("ranks.py")]]
    log = torch.log("census", code, args.seed)
    selection = [f"--{option}={getattr(args, option)}" for option in ("every", "offset", "seed")]
    torch.run("census.take", log, *selection, "--only", *args.only)
    cases = record.read_log(log)
    names = set(record.selected([name for name, _ in cases], args))
    return {key: found for key, found in cases.items() if key[0] in names}


def _worse(cases, recorded):
    """Without a record, only a wrong or hung outcome is worse."""
    for (name, mesh), found in cases.items():
        marks = record.encode(found)
        before = "R" * len(marks) if recorded is None else recorded.get((name, mesh), "")
        if len(marks) != len(before):
            yield f"{name}, {mesh}-D: {len(marks)} cases, and the record has {len(before)}"
            continue
        for case, mark, old in zip(found, marks, before, strict=True):
            if record.is_worse(mark, old):
                yield f"{name} {case['case']}: {record.name(mark)}, was {record.name(old)}"
                if case["reason"]:
                    yield f"    {case['reason']}"


def _floor(
    cases: dict[tuple[str, int], str], args: argparse.Namespace
) -> dict[tuple[str, int], str]:
    """The worst outcomes that will do on a release without a record."""
    raising = sorted({name for (name, _), marks in cases.items() if marks.strip(record.COUNTS)})
    only = argparse.Namespace(**{**vars(args), "only": list(map(glob.escape, raising))})
    stock = _take(Torch(args.release, stock=True, unseen=record.UNSEEN), only) if raising else {}
    floor = {key: "R" * len(marks) for key, marks in cases.items()}
    for key, found in stock.items():
        floor[key] = "".join(record.COUNTS[-1] if c["outcome"] == "right" else "R" for c in found)
    return floor


def main():
    parser = argparse.ArgumentParser(prog="make census", description=__doc__)
    record.add_selection(parser)
    parser.add_argument("--release", help="the records are of the default one")
    parser.add_argument("--stock", action="store_true", help="without the patches")
    parser.add_argument("--against", choices=record.SIDES, help="the record to compare with")
    parser.add_argument("--record", action="store_true", help="make these outcomes the record")
    args = parser.parse_args()
    if args.record and (args.seed or args.release):
        parser.error("the records are of seed 0 on the default release: leave out --record")
    if args.every < 1 or not 0 <= args.offset < args.every:
        parser.error("--every N takes a number from 1, and --offset one from 0 to N - 1")
    side = "stock" if args.stock else "patched"
    torch = Torch(args.release, stock=args.stock, unseen=record.UNSEEN)
    cases = _take(torch, args)
    marks = {key: record.encode(found) for key, found in cases.items()}
    print(summary.line(marks))
    if args.record:
        # The rows that were not taken again are still those of the recorded torch.
        if args.every == 1 and args.only == ["*"]:
            record.write(side, torch.name, marks)
        else:
            record.write(side, record.taken_on(side), {**record.read(side), **marks})
        print("Recorded. Now run: make docs")
    elif args.release:
        if worse := list(_worse(cases, _floor(marks, args))):
            print(*worse, sep="\n")
            sys.exit("Wrong, hung or worse than stock. Mend the patches.")
    elif worse := list(_worse(cases, None if args.seed else record.read(args.against or side))):
        print(*worse, sep="\n")
        sys.exit("Worse than the record. Mend the patches, or if it is meant, pass --record.")
    if not (args.seed or args.release) and (problem := record.staleness(side, torch.name)):
        sys.exit(problem)


main()
