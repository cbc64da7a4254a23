"""Read pytest's JUnit report into an outcome for each test."""

import re
import textwrap
from enum import StrEnum
from pathlib import Path
from xml.etree import ElementTree

_NOT_A_VERDICT = re.compile(
    r"^(ImportError|ModuleNotFoundError|TimeoutError)\b|^\S*Error: .*\b[Tt]imed out", re.MULTILINE
)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Failed|Unsupported)\b.*", re.MULTILINE)


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    BROKEN = "could not run"
    """An import error, a timeout or a crash of pytest: it says nothing about the patch."""


Results = dict[str, tuple[Outcome, str]]
"""The outcome and its reason, by pytest's id for the test."""


def read_report(report: Path) -> Results:
    """`report` lies in the folder that pytest ran in."""
    results: Results = {}
    for case in ElementTree.parse(report).iter("testcase"):
        test = _test_id(report.parent, case)
        # Each subtest is a case of its own under the same id: any that does not pass counts.
        if test not in results or results[test][0] in (Outcome.PASSED, Outcome.SKIPPED):
            results[test] = _outcome(case)
    return results


def _test_id(folder: Path, case: ElementTree.Element) -> str:
    """JUnit joins folders, module and classes with dots. For a whole module, `name` holds them."""
    dotted, name = case.get("classname", ""), case.get("name", "")
    parts = [*dotted.split("."), name] if dotted else name.split(".")
    for length in range(1, len(parts) + 1):
        if (folder / (file := "/".join(parts[:length]) + ".py")).is_file():
            return "::".join([file, *parts[length:]])
    return "::".join(parts)


def _outcome(case: ElementTree.Element) -> tuple[Outcome, str]:
    for problem in [*case.findall("failure"), *case.findall("error")]:
        # pytest marks the exception's lines with E. For a rank, they hold its whole traceback.
        marked = re.findall(r"^E(?: {3}|$)(.*)", problem.text or "", re.MULTILINE)
        text = textwrap.dedent("\n".join(marked)) or problem.get("message", "")
        reason = (_EXCEPTION.findall(text) or [text.partition("\n")[0]])[-1]
        broken = problem.tag == "error" or _NOT_A_VERDICT.search(text)
        return Outcome.BROKEN if broken else Outcome.FAILED, reason[:200]
    if (skipped := case.find("skipped")) is not None:
        return Outcome.SKIPPED, skipped.get("message", "")
    return Outcome.PASSED, ""
