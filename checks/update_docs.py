"""Write the generated tables into docs/. With --check, only compare."""

import re
import sys
from pathlib import Path

from census import summary
from seeded import record
from torches import ROOT, the_series
from torchquilt.series.listing import as_table


def update(page: Path, heading: str, table: str) -> None:
    """Replace the one table whose first line matches `heading`."""
    pattern = re.compile(rf"^{heading}.*\n(\|.*\n)*", re.MULTILINE)
    text, found = pattern.subn(table, page.read_text())
    if found != 1:
        sys.exit(f"{page} must have one table that starts like: {table.splitlines()[0]}")
    if sys.argv[1:] != ["--check"]:
        page.write_text(text)
    elif text != page.read_text():
        sys.exit(f"The table in {page} is out of date. Run: make docs")


def main() -> None:
    patches = as_table(the_series()) + "\n"
    update(ROOT / "docs/patches.md", r"\| Patch \| \d", patches)
    update(ROOT / "docs/census.md", r"\| Outcome \| Stock", summary.table() + "\n")
    pages = {"chains": "chains", "models": "models", "loops": "wrappers", "resumes": "checkpoints"}
    for package, page in pages.items():
        update(ROOT / f"docs/{page}.md", r"\| Stock / patched", record.table(package) + "\n")


if __name__ == "__main__":
    main()
