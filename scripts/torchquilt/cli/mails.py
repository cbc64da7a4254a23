"""Write a release's patches as numbered mails, for `git am -k`."""

from dataclasses import replace
from pathlib import Path

from torchquilt.cli.options import Call, Parser
from torchquilt.system import Refusal, atomically


def add_options(sub: Parser) -> None:
    sub.release()
    sub.add_argument("folder", type=Path, metavar="DIR", help="a new folder")
    sub.only()


def run(args: Call) -> None:
    series = args.series
    stack = series.stack(series.release(args.release), args.only)
    if args.folder.exists():
        raise Refusal(f"{args.folder} exists", advice="Name a new folder.")
    with atomically(args.folder) as partial:
        partial.mkdir()
        for number, patch in enumerate(stack, 1):
            mail = replace(patch, base=None, origin=None).render()
            (partial / f"{number:04}-{patch.name}.patch").write_bytes(mail)
    print(f"Wrote {len(stack)} mails to {args.folder}")
