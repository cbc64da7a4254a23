"""Take the series off again."""

from torchquilt.apply import open_target
from torchquilt.cli.options import TARGET, Call, Parser


def add_options(sub: Parser) -> None:
    sub.add_argument("target", metavar="TARGET", help=TARGET)
    sub.flag("--force", "go on although files were edited")


def run(args: Call) -> None:
    with open_target(args.target) as target:
        notes = target.status().notes
        reverted = target.revert(force=args.force)
    nothing = "\n  ".join([f"Nothing is applied to {target.root}", *notes])
    print(f"Reverted {target.root}" if reverted else nothing)
