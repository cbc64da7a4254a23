"""Write the generated parts and the picture into the docs. With --check, only compare."""

import re
import sys
from pathlib import Path

import affected
import headlines
from torches import ROOT, the_series


def write(path: Path, text: str) -> None:
    if sys.argv[1:] != ["--check"]:
        path.write_text(text)
    elif text != path.read_text():
        sys.exit(f"{path} is out of date. Run: make docs")


def update(page: Path, pattern: str, text: str) -> None:
    """Replace the one run of lines that matches `pattern`."""
    new, found = re.subn(f"(?m)^{pattern}", lambda _: text + "\n", page.read_text())
    if found != 1:
        sys.exit(f"{page} must have one part that starts like: {text.splitlines()[0]}")
    write(page, new)


def _table(first_cell: str) -> str:
    return rf"\| {first_cell} \|.*\n(\|.*\n)*"


def main() -> None:
    series, page, readme = the_series(), ROOT / "docs/affected.md", ROOT / "README.md"
    update(page, _table(r"Release \| Patches"), affected.releases(series))
    update(page, r"### (?s:.*)", affected.topics(series))
    update(readme, _table("Your torch"), affected.summary(series))
    update(readme, _table("Stock / patched"), headlines.table())
    write(ROOT / "docs/results.svg", headlines.picture())


if __name__ == "__main__":
    main()
