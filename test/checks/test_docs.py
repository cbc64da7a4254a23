"""The manual stays short, its links hold, and its tables follow patches/."""

import re
from pathlib import Path

import pytest

import affected
from support import ROOT
from torches import the_series

MANUAL = sorted(ROOT.glob("docs/*.md"))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_manual_is_short() -> None:
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 10_000


@pytest.mark.parametrize("page", [*MANUAL, *sorted(ROOT.glob("*.md"))], ids=lambda page: page.name)
def test_every_link_holds(page: Path) -> None:
    text = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for link in re.findall(r"\]\((?!https:)(.*?)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_patch_of_the_default_release_is_listed() -> None:
    series = the_series(ROOT / "patches")
    listed = re.findall(r"/([\w-]+)\.patch\)", affected.topics(series))
    assert sorted(listed) == sorted(patch.name for patch in series.stack(series.default))


def test_each_line_is_in_both_tables_once() -> None:
    series = the_series(ROOT / "patches")
    lines = sorted({r.version.release[:2] for r in series.releases if r.wheels}, reverse=True)
    for table in (affected.releases(series), affected.summary(series)):
        cells = " ".join(row.split("|")[1] for row in table.splitlines())
        found = re.findall(r"(\d+)\.(\d+)[.\d]*", cells)
        assert sorted(((int(a), int(b)) for a, b in found), reverse=True) == lines
