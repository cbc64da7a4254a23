"""What a test's results on stock and on patched torch say about the series."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from torchquilt.junit import Outcome
from torchquilt.suite.results import Result


class Verdict(StrEnum):
    BROKEN = "broken by us"
    CHANGED = "changed on purpose"
    FIXED = "fixed by us"
    FLAKY = "flaky"
    FAILING = "failing on both"
    SKIPPED = "skipped"
    PASSING = "passing on both"


@dataclass(frozen=True)
class Row:
    test: str
    area: str
    verdict: Verdict
    reason: str
    seconds: float
    log: str


def _passed(result: Result) -> bool:
    return result.outcome is Outcome.PASSED


def _failed(result: Result) -> bool:
    return result.outcome not in (Outcome.PASSED, Outcome.SKIPPED)


def differ(stock: Result, patched: Result) -> bool:
    """A pass that becomes a skip is lost as well, and a skip that becomes a failure is ours."""
    return _passed(stock) != _passed(patched) or (_failed(patched) and not _failed(stock))


def judge(
    test: str, area: str, stock: Sequence[Result], patched: Sequence[Result], excuse: str | None
) -> Row:
    """Each side has all its attempts. `excuse` is why we change what the test pins, if we do."""
    pairs = [(before, after) for before in stock for after in patched]
    shown = next((r for r in [*patched, *stock] if not _passed(r)), patched[0])
    if all(differ(*pair) for pair in pairs):
        verdict = Verdict.FIXED if all(map(_passed, patched)) else Verdict.BROKEN
    elif any(differ(*pair) for pair in pairs):
        verdict = Verdict.FLAKY
    elif _passed(patched[0]):
        verdict = Verdict.PASSING
    else:
        verdict = Verdict.FAILING if _failed(patched[0]) else Verdict.SKIPPED
    reason = shown.reason
    if verdict is Verdict.BROKEN and excuse:
        verdict, reason = Verdict.CHANGED, excuse
    elif verdict is Verdict.BROKEN and shown.outcome is Outcome.SKIPPED:
        reason = f"it is skipped now: {reason}"
    return Row(test, area, verdict, reason, patched[0].seconds, shown.log)
