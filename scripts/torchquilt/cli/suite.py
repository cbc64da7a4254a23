"""Run upstream's distributed tests, stock beside patched."""

from pathlib import Path

from torchquilt.apply import open_target
from torchquilt.cli.options import Call, Parser, seconds, shard
from torchquilt.prove.suite import report, upstream
from torchquilt.prove.suite.compare import DEFAULT_TIMEOUT, Comparison, Options
from torchquilt.prove.suite.verdicts import PASSES, Verdict
from torchquilt.series import Release, Series
from torchquilt.system import QuiltError, atomically, log


def add_options(sub: Parser) -> None:
    sub.release("default: that of --from, or of CHECKOUT, or the default one")
    sub.checkout("take the tests from here (default: from the recorded source archive)")
    sub.wheel()
    sub.words(
        "--only", "an area, or a part of a file's path; after :: a part of a test's name", "WHAT"
    )
    sub.add_argument("--shard", type=shard, default=(1, 1), metavar="I/N", help="from 1")
    sub.timeout(DEFAULT_TIMEOUT, "test", seconds)
    sub.jobs()
    sub.flag("--quick", "run stock only where patched fails")
    sub.flag("--spawn", "start ranks afresh, as with GPUs: slow")
    sub.flag("--fresh", "do not reuse remembered results")
    sub.add_argument("--junit", type=Path, metavar="FILE", help="write a JUnit report")
    sub.flag("--verbose", "list every test")


def run(args: Call) -> None:
    series = args.series
    if args.junit and args.junit.is_dir():
        raise QuiltError(f"{args.junit} is a folder", advice="Name a file: --junit suite.xml")
    release = args.chosen_release()
    if args.checkout:
        forms = [patch for r in series.releases for patch in series.stack(r)]
        ours = {diff.path for patch in forms for diff in patch.tests if diff.creates}
        tests = upstream.from_checkout(args.checkout, ours)
        if not (args.release or args.wheel):
            release = _release_of(series, args.checkout)
    else:
        tests = upstream.from_archive(args.cache, series, release)
    chosen = Options(
        args.only, args.shard, args.timeout, args.jobs, args.spawn, args.fresh, args.quick
    )
    comparison = Comparison(series, args.environments(release), tests, chosen)
    ranks = f"NCCL on {comparison.gpus} GPUs" if comparison.gpus else "gloo"
    title = f"torch {release.name}, the tests of {tests.version}, {ranks}"
    print(title, flush=True)
    if 0 < comparison.gpus < 4:
        log.warning(
            "Many tests skip with fewer than 4 GPUs. With CUDA_VISIBLE_DEVICES= they run on gloo."
        )
    rows = comparison.rows()
    if remembered := sum(comparison.remembered.values()):
        log.info("%d results are from earlier runs. --fresh runs them again.", remembered)
    print(report.as_text(rows, verbose=args.verbose), flush=True)
    if args.junit:
        with atomically(args.junit) as partial:
            partial.write_bytes(report.as_junit(rows, title))
    verdicts = [row.verdict for row in rows]
    if broken := verdicts.count(Verdict.BROKEN):
        raise QuiltError(
            f"the series breaks {broken} of upstream's tests",
            advice=f"Mend the patch (torchquilt edit --release {release.name}), or if the change "
            "is meant, list the test in patches/changed-tests.toml.",
        )
    if not set(verdicts).intersection(PASSES):
        raise QuiltError(
            "no test passed, so this run proves nothing" if rows else "no test was selected",
            advice="Choose more with --only or --shard. For each test's reason, add --verbose.",
        )


def _release_of(series: Series, checkout: Path) -> Release:
    try:
        with open_target(checkout) as target:
            return target.release(series)
    except QuiltError as error:
        advice = "Name the torch to run its tests on, with --release R or --from FILE."
        raise QuiltError(error.problem, *error.details, advice=advice) from error
