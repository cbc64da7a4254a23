"""Run each patch's tests: red without it, green with it."""

from collections.abc import Collection

from torchquilt.cli.cache import free_cache
from torchquilt.cli.options import WHICH, Call, Parser
from torchquilt.prove import Runner, testrun, verdicts
from torchquilt.series import Release, Role, Series


def add_options(sub: Parser) -> None:
    sub.release(f"{WHICH}, or 'all'")
    sub.add_argument("names", nargs="*", metavar="NAME", help="default: every patch and guard")
    sub.wheel()
    sub.timeout(testrun.DEFAULT_TIMEOUT, "run of a patch's tests")
    sub.jobs()
    sub.flag("--fresh", "do not reuse remembered results")
    sub.flag("--free", "free each release's cache afterwards")
    sub.flag("--green-only", "one run, with the whole series")


def run(args: Call) -> int:
    series = args.series
    jobs: list[tuple[Release, list[str] | None]]
    if args.release == "all" and not args.wheel:
        releases = [release for release in reversed(series.releases) if release.wheels]
        jobs = [(release, applicable(series, release, args.names)) for release in releases]
    else:
        release = args.chosen_release()
        jobs = [(release, series.named(args.names, release) or None)]
    proven = True
    for release, names in jobs:
        runner = Runner(args.environments(release), args.timeout, args.fresh, args.jobs)
        proven &= report_verdicts(series, runner, names, args.green_only)
        if args.free:
            free_cache(args.cache, release.name)
    return 0 if proven else 1


def applicable(series: Series, release: Release, names: Collection[str]) -> list[str]:
    """Those of `names`, or of all patches, that have something to prove on `release`."""
    names = series.named(names or series.entries)
    return [n for n in names if series.role(n, release) is not Role.NOT_APPLICABLE]


def report_verdicts(
    series: Series, runner: Runner, names: Collection[str] | None, green_only: bool = False
) -> bool:
    proven = []
    for verdict in verdicts(series, runner, names, green_only=green_only):
        head = f"{'ok' if verdict.proven else 'FAILED':7}{verdict.name}: {verdict.summary}"
        where = [f"log: {verdict.log}"] if verdict.log else []
        print(head, *verdict.details, *where, sep="\n         ", flush=True)
        proven.append(verdict.proven)
    word = "green" if green_only else "proven"
    print(f"torch {runner.release.name}: {sum(proven)} of {len(proven)} {word}", flush=True)
    return all(proven)
