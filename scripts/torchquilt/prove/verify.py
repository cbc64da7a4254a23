"""Prove each patch: its tests are red without it and green with it."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from torchquilt.prove.outcomes import NO_ANSWER, Outcome
from torchquilt.prove.testrun import Run, Runner, runnable_tests
from torchquilt.series import Patch, Role, Series
from torchquilt.system import QuiltError


@dataclass(frozen=True)
class Verdict:
    name: str
    proven: bool
    summary: str
    details: list[str] = field(default_factory=list)
    log: Path | None = None


class _NotProven(Exception):
    def __init__(self, summary: str, run: Run, tests: list[str]) -> None:
        self.summary, self.details, self.log = summary, run.describe(tests), run.log


def verdicts(
    series: Series, runner: Runner, names: Collection[str] | None, *, green_only: bool = False
) -> Iterator[Verdict]:
    """A verdict for each patch and guard of the runner's release, or for those named."""
    release = runner.release
    for name in names or ():
        if series.role(name, release) is Role.NOT_APPLICABLE:
            raise QuiltError(
                f"{name} is not applicable to torch {release.name}",
                advice="For the releases of each patch, run: torchquilt list --table",
            )
    roles = {n: series.role(n, release) for n in series.entries if names is None or n in names}
    patches = [series.form(n, release) for n in roles if roles[n] is not Role.NOT_APPLICABLE]
    tested = [patch for patch in patches if runnable_tests(patch)]
    proved = [p for p in tested if roles[p.name] is Role.PATCHED and not green_only]
    whole, stacks = series.stack(release), [series.stack(release, [p.name]) for p in proved]
    with closing(runner):
        runner.plan(
            [(patch, whole) for patch in tested]
            + [(stack[-1], applied) for stack in stacks for applied in (stack[:-1], stack)]
        )
        for patch in patches:
            try:
                if patch not in tested:
                    yield Verdict(patch.name, False, "it adds no test file test/**/test_*.py")
                else:
                    yield (_prove if patch in proved else _with_series)(series, runner, patch)
            except _NotProven as failure:
                yield Verdict(patch.name, False, failure.summary, failure.details, failure.log)


def _prove(series: Series, runner: Runner, patch: Patch) -> Verdict:
    with_needs = series.stack(runner.release, [patch.name])
    without = runner.run(patch, with_needs[:-1])
    red = without.ids(Outcome.FAILED)
    if broken := without.ids(*NO_ANSWER):
        raise _NotProven("its tests give no answer without it, which is not red", without, broken)
    if not red:
        _require_a_pass(without, "without it")
        raise _NotProven("its tests pass without it", without, without.ids(Outcome.PASSED))
    runner.remember(without)
    _green(runner, runner.run(patch, with_needs), "with it", red)
    whole = runner.run(patch, series.stack(runner.release))
    _green(runner, whole, "with the whole series", red)
    summary = f"red without it ({len(red)} failed), green with it ({whole.counts})"
    return Verdict(patch.name, True, summary, without.describe(red))


def _with_series(series: Series, runner: Runner, patch: Patch) -> Verdict:
    run = runner.run(patch, series.stack(runner.release))
    is_guard = series.role(patch.name, runner.release) is Role.GUARD
    _green(runner, run, "as a guard" if is_guard else "with the whole series", [])
    summary = "guard, green without the patch" if is_guard else "green with the whole series"
    return Verdict(patch.name, True, f"{summary} ({run.counts})")


def _green(runner: Runner, run: Run, how: str, red: list[str]) -> None:
    if bad := run.ids(Outcome.FAILED, *NO_ANSWER):
        raise _NotProven(f"its tests fail {how}", run, bad)
    _require_a_pass(run, how)
    if missing := [test for test in red if test not in run.ids(Outcome.PASSED)]:
        summary = f"red tests do not run {how}: {', '.join(missing)}"
        raise _NotProven(summary, run, run.ids(Outcome.SKIPPED))
    runner.remember(run)


def _require_a_pass(run: Run, how: str) -> None:
    if not run.ids(Outcome.PASSED):
        summary = f"its tests only skip {how}" if run.results else "its test file has no tests"
        raise _NotProven(summary, run, list(run.results))
