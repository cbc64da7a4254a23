"""Show what is applied, and whether it has been edited."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchquilt.apply import Checkout, Overlay, Status, open_target, open_wheel
from torchquilt.cli.options import TARGET, Call, Parser
from torchquilt.series import Series
from torchquilt.system import QuiltError


def add_options(sub: Parser) -> None:
    sub.add_argument("target", metavar="TARGET", help=f"{TARGET}, or a wheel")


def run(args: Call) -> None:
    series, mailed = args.series, []
    if args.target.endswith(".whl"):
        with open_wheel(path := Path(args.target)) as files:
            found = Overlay(files, path).status("wheel")
        print(f"{args.target}: wheel of torch {found.version}")
    else:
        with open_target(args.target) as target:
            found = target.status()
            mailed = target.mailed(series) if isinstance(target, Checkout) else []
            with suppress(QuiltError):
                found = replace(found, release=found.release or target.release(series).name)
        print(f"{target.root}: {found.kind} of torch {found.version}")
    _print_status(found, mailed, series)


def _print_status(found: Status, mailed: list[str], series: Series) -> None:
    current = {}
    with suppress(QuiltError):
        release = series.release(found.release or found.version)
        current = {patch.name: patch.digest for patch in series.stack(release)}
    if not (found.digests or mailed):
        print("  stock: no patch is applied")
    for name in mailed:
        print(f"  applied: {name} (by git am: only git can take it off)")
    for name, digest in found.digests.items():
        differs = "the series has another form" if name in current else "not in the series"
        print(f"  applied: {name}" + ("" if current.get(name) == digest else f" ({differs})"))
    for name in current if found.digests or mailed else ():
        if name not in [*found.digests, *mailed]:
            print(f"  missing: {name}")
    for path in found.edited:
        print(f"  edited:  {path}")
    for note in found.notes:
        print(f"  {note}")
