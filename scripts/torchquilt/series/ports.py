"""A port as it is stored: what sets it apart from the same patch on a neighbouring line.

A file whose diff is the neighbour's is left out. In the others, a line `same 3-9 DIGEST`
stands for those lines of the neighbour's diff of the file.
"""

import functools
import re
from dataclasses import replace
from difflib import SequenceMatcher

from torchquilt.series.diffs import START, FileDiff, parse_diffs
from torchquilt.series.patch import Patch
from torchquilt.system import short_digest

_HEADER = re.compile(r"^Torchquilt-(Origin|Without): *(.*?) *(?:\n|\Z)", re.MULTILINE)
_SAME = re.compile(r"^same (\d+)-(\d+) (\w+) *$", re.MULTILINE)
_SHORTEST_RUN = 2


@functools.cache
def pack(form: Patch, neighbour: Patch, *, whole_fix: bool = False) -> bytes | None:
    """None if the neighbour's form serves as it is. Both have an `origin`."""
    theirs = {diff.path: _lines(diff) for diff in neighbour.diffs}
    theirs |= {diff.path: [] for diff in form.fix if whole_fix}
    diff = "\n".join(
        line for d in form.diffs for line in _pack_file(_lines(d), theirs.pop(d.path, []))
    )
    message = form.message if form.message != neighbour.message else ""
    if not (diff or message or theirs) and form.origin == neighbour.origin:
        return None
    head = [f"Torchquilt-Origin: {form.origin}", *(f"Torchquilt-Without: {p}" for p in theirs)]
    return "\n\n".join(filter(None, ["\n".join(head), message, diff])).encode() + b"\n"


@functools.cache
def unpack(data: bytes, neighbour: Patch) -> Patch:
    """Raises ValueError if `data` was made for another form than `neighbour`."""
    head, *files = START.split(data.decode("utf-8-sig").replace("\r\n", "\n"))
    headers = _HEADER.findall(head)
    if not (origin := dict(headers).get("Origin")):
        raise ValueError("it has no line Torchquilt-Origin")
    diffs = {diff.path: diff for diff in neighbour.diffs if ("Without", diff.path) not in headers}
    for text in files:
        path = text.partition("\n")[0].rpartition(" b/")[2].strip()
        (diffs[path],) = parse_diffs(_unpack_file(text, path, diffs.get(path)))
    message = _HEADER.sub("", head).strip() or neighbour.message
    in_order = tuple(diffs[path] for path in sorted(diffs))
    return replace(neighbour, diffs=in_order, message=message, origin=origin)


def _lines(diff: FileDiff) -> list[str]:
    """Without the hashes of the whole file, which every patch below would change."""
    return [line for line in diff.text.split("\n")[:-1] if not line.startswith("index ")]


def _pack_file(ours: list[str], theirs: list[str]) -> list[str]:
    if ours == theirs or not theirs:
        return [] if theirs else ours
    lines, done = ours[:1], 1
    for run in SequenceMatcher(None, theirs[1:], ours[1:], autojunk=False).get_matching_blocks():
        if run.size >= _SHORTEST_RUN:
            start, end = run.a + 1, run.a + 1 + run.size
            same = f"same {start + 1}-{end} {short_digest(theirs[start:end])}"
            lines += [*ours[done : run.b + 1], same]
            done = run.b + 1 + run.size
    return lines + ours[done:]


def _unpack_file(text: str, path: str, neighbours: FileDiff | None) -> str:
    theirs = _lines(neighbours) if neighbours else []

    def fill(match: re.Match[str]) -> str:
        if short_digest(lines := theirs[int(match[1]) - 1 : int(match[2])]) != match[3]:
            raise ValueError(f"that form's diff of {path} has changed")
        return "\n".join(lines)

    return _SAME.sub(fill, text)
