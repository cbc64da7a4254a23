"""Write the table of patches by release into docs/patches.md. With --check, only compare."""

import re
import sys
from pathlib import Path

from torchquilt.listing import as_table
from torchquilt.series import Series, default_folder

PAGE = Path(__file__).parents[1] / "docs" / "patches.md"
TABLE = re.compile(r"^\| Patch \| \d.*\n(\|.*\n)*", re.MULTILINE)


def main() -> None:
    table = as_table(Series.load(default_folder())) + "\n"
    page, found = TABLE.subn(table, PAGE.read_text())
    if found != 1:
        sys.exit(f"{PAGE} must have one table of patches by release")
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(page)
    elif page != PAGE.read_text():
        sys.exit(f"The table in {PAGE} is out of date. Run: make docs")


if __name__ == "__main__":
    main()
