"""The recorded outcomes of every check, as the README's table and picture."""

from collections import Counter

from census import record as census
from census.summary import cases_by_outcome
from seeded import record
from torchquilt.system.tables import markdown

# Each check's title.
CHECKS = {
    "census": "Single ops",
    "chains": "Chains of ops",
    "models": "Models from transformers",
    "loops": "Training loops",
    "resumes": "Resumed runs",
}
COLOURS = {"right": "#4477aa", "raises": "#bbbbbb", "wrong or hangs": "#cc3311"}
_KINDS = {"right": "right", "wrong": "wrong or hangs", "hung": "wrong or hangs"}
_LEFT, _BAR, _LINE = 230, 400, 18


def _counts(check: str, side: str) -> list[int]:
    if check == "census":
        outcomes = cases_by_outcome(census.read(side))
    else:
        outcomes = Counter(record.read(check, side)[1].values())
    kinds = Counter(_KINDS.get(outcome, "raises") for outcome in outcomes.elements())
    return [kinds[kind] for kind in COLOURS]


def table() -> str:
    rows = [["Stock / patched", *map(str.capitalize, COLOURS)]]
    for check, title in CHECKS.items():
        pairs = zip(*(_counts(check, side) for side in record.SIDES), strict=True)
        rows.append([title, *(f"{old:,} / {new:,}" for old, new in pairs)])
    return markdown(rows)


def _box(x: float, y: int, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>'


def _text(x: int, y: int, text: str) -> str:
    return f'<text x="{x}" y="{y}">{text}</text>'


def picture() -> str:
    parts, y = [], _LINE
    for index, (kind, colour) in enumerate(COLOURS.items()):
        start = _LEFT + 100 * index
        parts += [_box(start, y, 15, colour), _text(start + 20, y, kind)]
    for check, title in CHECKS.items():
        y += _LINE // 2
        parts.append(_text(8, y + _LINE * 3 // 2, title))
        for side in record.SIDES:
            y += _LINE
            parts.append(_text(_LEFT - 56, y, side))
            x, counts = float(_LEFT), _counts(check, side)
            for count, colour in zip(counts, COLOURS.values(), strict=True):
                parts.append(_box(x, y, width := _BAR * count / sum(counts), colour))
                x += width
    size = f'width="{_LEFT + _BAR + 8}" height="{y + 12}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
