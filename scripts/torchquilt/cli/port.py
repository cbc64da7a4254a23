"""Carry the series to another release, or resume doing so."""

import re

from packaging.version import VERSION_PATTERN, Version

from torchquilt.apply import check_wheel
from torchquilt.author import Port, WorkTree, newrelease, work_folder, worth_trying
from torchquilt.cli.export import save
from torchquilt.cli.options import Call, Parser, absolute
from torchquilt.cli.verify import applicable, report_verdicts
from torchquilt.prove import Environments, Runner, testrun
from torchquilt.series import Release, Series
from torchquilt.system import Cache, QuiltError, Refusal, command, lock_name


def add_options(sub: Parser) -> None:
    sub.add_argument("to", metavar="RELEASE", help="a version of torch, or a git checkout")
    sub.add_argument("names", nargs="*", metavar="NAME", help="reconsider only these patches")
    sub.words("--skip", "these patches are not applicable there")
    sub.wheel()
    sub.timeout(testrun.DEFAULT_TIMEOUT, "run of a patch's tests")


def run(args: Call) -> int:
    series = args.series
    work_folder(series, series.default)
    release = _destination(args.cache, series, args.to)
    if args.wheel:
        check_wheel(series, args.wheel, release)
    if args.names and release not in series.releases:
        raise Refusal(
            f"torch {release.name} is new to the series, so every patch must be tried",
            advice=f"Run: {command('torchquilt', 'port', args.to)}",
        )
    extended = series.with_release(release)
    runner = Runner(Environments(args.cache, extended, release, args.wheel), args.timeout)
    with lock_name(root := work_folder(series, release)):
        tree = WorkTree(args.cache, release, root)
        tried = args.names or worth_trying(extended, release, is_new=release not in series.releases)
        attempt = Port(tree, extended, runner, tried, args.skip)
        for step in attempt.steps():
            print(f"{step.name}: {step.fate} ({step.why})", flush=True)
        ported = attempt.result()
        save(tree, series, ported)
    if report_verdicts(ported, runner, applicable(ported, release, args.names)):
        return 0
    raise QuiltError(
        f"the series now lists torch {release.name}, but is not proven there",
        advice=f"Amend the commits in {root}, then run: torchquilt export --release {release.name}",
    )


def _destination(cache: Cache, series: Series, typed: str) -> Release:
    if not re.fullmatch(VERSION_PATTERN, typed, re.VERBOSE | re.IGNORECASE):
        return newrelease.from_checkout(cache, series, absolute(typed))
    version = Version(Version(typed).public)
    listed = [release for release in series.releases if release.version == version]
    return listed[0] if listed else newrelease.from_index(cache, series, version)
