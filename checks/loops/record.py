"""The recorded outcomes: a line for each program, after one that names the torch."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from loops.programs import KINDS, numbered
from torchquilt.system.tables import markdown

FOLDER = Path(__file__).parent / "recorded"
SIDES = ("stock", "patched")
# From better to worse. A crash counts as hung.
OUTCOMES = ("right", "refused", "hung", "wrong")


def read(side: str) -> tuple[str, dict[int, str]]:
    torch, *lines = (FOLDER / f"{side}.txt").read_text().splitlines()
    return torch[2:], {int(row[0]): row[1] for row in map(str.split, lines)}


def write(side: str, torch: str, outcomes: Mapping[int, str]) -> None:
    lines = [f"{n} {outcomes[n]} {numbered(n)}\n" for n in sorted(outcomes)]
    (FOLDER / f"{side}.txt").write_text("".join([f"# {torch}\n", *lines]))


def table() -> str:
    sides = [Counter((numbered(n).kind, o) for n, o in read(side)[1].items()) for side in SIDES]
    rows = [["Wrapper", *OUTCOMES]]
    for name, kinds in [*((kind, (kind,)) for kind in KINDS), ("all", KINDS)]:
        counts = [[sum(side[k, outcome] for k in kinds) for side in sides] for outcome in OUTCOMES]
        rows.append([name, *(f"{stock:,} / {patched:,}" for stock, patched in counts)])
    return markdown(rows)
