"""Check that the series applies to every release, and that no port is out of date."""

from torchquilt.author import problems_of
from torchquilt.cli.options import Call, Parser
from torchquilt.system import QuiltError


def add_options(sub: Parser) -> None:
    """It has none."""


def run(args: Call) -> None:
    series = args.series
    if problems := list(problems_of(args.cache, series)):
        raise QuiltError("patches/ is not in order", *problems, advice="Then run: torchquilt check")
    print(f"The series applies to {', '.join(release.name for release in series.releases)}")
