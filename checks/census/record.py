"""The census's files: a log with every case, and a record with one character a case."""

import contextlib
import json
import string
import zlib
from fnmatch import fnmatchcase
from pathlib import Path

FOLDER = Path(__file__).parent / "recorded"
SIDES = ("stock", "patched")
# No op on a DTensor runs this code.
UNSEEN = (
    "torch/distributed/_composable/",
    "torch/distributed/_state_dict_utils.py",
    "torch/distributed/checkpoint/",
    "torch/distributed/fsdp/",
    "torch/distributed/tensor/parallel/",
    "torch/distributed/utils.py",
    "torch/nn/parallel/",
    "torch/nn/utils/_named_member_accessor.py",
)
# A right case is recorded as its number of collectives, and the last of these means that or more.
COUNTS = string.digits + string.ascii_lowercase
# From better to worse.
MARKS = {"outdated view": "V", "needs switch": "S", "refused": "R", "hung": "H", "wrong": "W"}


def add_selection(parser):
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="NAME", help="ops; * matches any text"
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="about one op in N")
    parser.add_argument("--offset", type=int, default=0, metavar="I", help="which N-th, from 0")
    parser.add_argument("--seed", type=int, default=0, help="the records are of seed 0")


def selected(names, args):
    return [
        name
        for name in names
        if any(fnmatchcase(name, pattern) for pattern in args.only)
        and zlib.crc32(name.encode()) % args.every == args.offset
    ]


def read_log(path: Path) -> dict[tuple[str, int], list[dict]]:
    """The cases of each op and number of mesh dimensions."""
    found = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        with contextlib.suppress(json.JSONDecodeError):
            entry = json.loads(line)
            found[entry["name"], entry["mesh"]] = entry["cases"]
    return found


def encode(cases):
    return "".join(
        MARKS.get(case["outcome"]) or COUNTS[min(case["collectives"], len(COUNTS) - 1)]
        for case in cases
    )


def outcome(mark):
    return next((name for name, known in MARKS.items() if known == mark), "right")


def name(mark):
    return f"right with {COUNTS.index(mark)} collectives" if mark in COUNTS else outcome(mark)


def is_worse(mark, before):
    order = COUNTS + "".join(MARKS.values())
    return order.index(mark) > order.index(before)


def _lines(side: str) -> list[str]:
    return (FOLDER / f"{side}.txt").read_text().splitlines()


def read(side):
    rows = (line.split() for line in _lines(side) if not line.startswith("#"))
    return {(name, int(mesh)): marks for name, mesh, marks in filter(None, rows)}


def taken_on(side: str) -> str:
    """The `Torch.name` in the record's first line."""
    return next((line[2:] for line in _lines(side) if line.startswith("# ")), "an unknown torch")


def staleness(side: str, torch: str) -> str | None:
    if taken_on(side) == torch:
        return None
    flags = "--record" + " --stock" * (side == "stock")
    return (
        f"The {side} record of the census is of {taken_on(side)}, and this is {torch}. "
        f'Take it again, whole: make census docs CENSUS_FLAGS="{flags}"'
    )


def write(side, torch, marks):
    lines = [f"{name} {mesh} {text}\n" for (name, mesh), text in sorted(marks.items()) if text]
    (FOLDER / f"{side}.txt").write_text("".join([f"# {torch}\n", *lines]))
