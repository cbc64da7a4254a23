"""Repack a torch wheel with the series inside."""

from pathlib import Path

from torchquilt.apply import repack
from torchquilt.cli.options import Call, Parser
from torchquilt.stock import fetch, native_wheel


def add_options(sub: Parser) -> None:
    sub.release()
    sub.wheel()
    sub.add_argument("--python", metavar="X.Y", help="the wheel's Python (default: this one)")
    sub.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")


def run(args: Call) -> None:
    series, release = args.series, args.chosen_release()
    source = args.wheel or fetch(args.cache, release, native_wheel(release, args.python))
    print(repack(series, release, source, args.out))
