"""The suite's verdicts as text and as JUnit XML."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from torchquilt.prove.suite.verdicts import PASSES, Row, Verdict
from torchquilt.system import markdown

_NOTABLE = (Verdict.FLAKY, Verdict.FIXED, Verdict.CHANGED, Verdict.BROKEN)
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def as_text(rows: Sequence[Row], *, verbose: bool) -> str:
    """The tests that the series makes a difference to, or all; then the counts, in Markdown."""
    lines = []
    for row in sorted(rows, key=lambda row: -list(Verdict).index(row.verdict)):
        # A row without a test's name is a file that does not import, which hides all its tests.
        if verbose or row.verdict in _NOTABLE or "::" not in row.test:
            lines.append(f"{row.verdict}: {row.test}")
            lines += [f"    {row.reason}"] if row.reason else []
            lines += [f"    log: {row.log}"] if row.log else []
    columns = list(Verdict)
    if all(row.verdict is not Verdict.PASSING_PATCHED for row in rows):
        columns.remove(Verdict.PASSING_PATCHED)
    table = [["Area", *columns]]
    for area in [*dict.fromkeys(row.area for row in rows), "all"]:
        counts = Counter(row.verdict for row in rows if area in (row.area, "all"))
        table.append([area, *(str(counts[verdict]) for verdict in columns)])
    return "\n".join([*lines, *[""] * bool(lines), markdown(table, aligned=True)])


def as_junit(rows: Sequence[Row], name: str) -> bytes:
    """Only a test that we broke is a failure. One that proves nothing counts as skipped."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=name, tests=str(len(rows)))
    for row in rows:
        path, _, rest = row.test.partition("::")
        *classes, test = (rest or path).split("::")
        classname = ".".join([path.removesuffix(".py").replace("/", "."), *classes])
        case = SubElement(suite, "testcase", classname=classname, name=test, time=str(row.seconds))
        properties = SubElement(case, "properties")
        SubElement(properties, "property", name="verdict", value=row.verdict)
        if row.verdict not in PASSES:
            tag = "failure" if row.verdict is Verdict.BROKEN else "skipped"
            message = _NOT_IN_XML.sub("?", f"{row.verdict}: {row.reason}")
            SubElement(case, tag, message=message)
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("errors", "0")
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))
