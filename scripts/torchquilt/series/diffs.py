"""Git's unified diff, split by file and checked before git or a target sees it."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from torchquilt.system import short_digest

START = "\ndiff --git "
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_WHOLE_HUNK = re.compile(r"^@@ -(\d+)\S* \+(\d+)\S* @@(.*)\n((?:[^@].*\n)*)", re.MULTILINE)
_HEADER = re.compile(r"(new file|deleted file) mode 100644|index \w+\.\.\w+( 100(644|755))?")
_IN_WHEELS = re.compile(r"(torch|functorch|torchgen)/.*\.pyi?")
_SIGNATURE = re.compile(r"(-- ?\n[^\n]*)?\s*")


class Hunk(NamedTuple):
    old: int
    new: int
    """Its first line in the file, before and after."""
    heading: str
    body: str

    def side(self, sign: str) -> str:
        """Its lines of the file before, for `-`, or after, for `+`."""
        return "".join(re.findall(rf"(?m)^[ {sign}](.*\n)", self.body))


@dataclass(frozen=True)
class FileDiff:
    path: str
    text: str
    creates: bool = field(compare=False)
    changed_lines: tuple[str, ...] = field(compare=False)

    @property
    def is_test(self) -> bool:
        return self.path.startswith("test/")

    def head(self, path: str) -> str:
        """For a file at `path`, and without the hashes that every patch below would change."""
        head = re.sub(r"(?m)^index .*\n", "", re.split(r"(?m)^@@", self.text, maxsplit=1)[0])
        for side in (" a/", " b/"):
            head = head.replace(side + self.path, side + path)
        return head

    @property
    def body(self) -> str:
        """All that follows the head."""
        return "".join(self.text.partition("\n@@")[1:])[1:]

    @property
    def hunk_lines(self) -> list[str]:
        return self.body.split("\n")[:-1]

    @functools.cached_property
    def hunks(self) -> list[Hunk]:
        return [Hunk(int(m[1]), int(m[2]), m[3], m[4]) for m in _WHOLE_HUNK.finditer(self.text)]

    @property
    def bodies(self) -> tuple[str, ...]:
        return tuple(hunk.body for hunk in self.hunks)


def counted(hunks: str) -> str:
    """With the true number of lines in the first line of each."""

    def count(match: re.Match[str]) -> str:
        sizes = [len(re.findall(rf"(?m)^[ {sign}]", match[4])) for sign in "-+"]
        old, new = (f",{size}" * (size != 1) for size in sizes)
        return f"@@ -{match[1]}{old} +{match[2]}{new} @@{match[3]}\n{match[4]}"

    return _WHOLE_HUNK.sub(count, hunks)


def is_python_source(path: str) -> bool:
    return bool(_IN_WHEELS.fullmatch(path))


def joined(diffs: Iterable[FileDiff]) -> str:
    return "".join(diff.text for diff in diffs)


def parse_diffs(text: str) -> tuple[FileDiff, ...]:
    """Every file's diff in `text`. Raises ValueError for one that cannot be carried."""
    parts = f"\n{text}".removesuffix("\n").split(START)[1:]
    return tuple(_parse_file(f"diff --git {part}") for part in parts)


@functools.cache
def change_digest(diffs: tuple[FileDiff, ...]) -> str:
    """Names a change by its added and removed lines, so that it survives moved context."""
    return short_digest(sorted((diff.path, diff.changed_lines) for diff in diffs))


# The forms of a patch share most of their files' diffs.
@functools.cache
def _parse_file(text: str) -> FileDiff:
    # Editors drop the blank lines at the end of a file, which may be a hunk's context.
    lines = [*text.split("\n"), "", "", ""]
    path = _path(lines[0])
    names = {"--- /dev/null", "+++ /dev/null", f"--- a/{path}", f"+++ b/{path}"}
    at = 1
    while at < len(lines) and lines[at].strip() and not lines[at].startswith(("@@", "-- ")):
        lines[at] = lines[at].rstrip()
        if lines[at] not in names and not _HEADER.fullmatch(lines[at]):
            raise ValueError(
                f"{path}: {lines[at]!r} is not allowed: a patch adds, edits or deletes "
                "plain text files inside the tree: no renames, links or executables"
            )
        at += 1
    creates = any(line.startswith("new file") for line in lines[:at])
    changed: list[str] = []
    while at < len(lines) and (hunk := _HUNK.match(lines[at])):
        end = _hunk_end(lines, at + 1, int(hunk[1] or 1), int(hunk[2] or 1))
        if end is None:
            raise ValueError(f"{path}: the hunk {hunk[0]} does not have the lines that it counts")
        # Editors strip the lone space of an empty context line.
        lines[at:end] = [line or " " for line in lines[at:end]]
        changed += [line for line in lines[at:end] if line[0] in "+-"]
        at = end
    if not _SIGNATURE.fullmatch("\n".join(lines[at:])):
        stray = next(line for line in lines[at:] if line.strip())
        raise ValueError(f"{path}: {stray!r} belongs to no hunk")
    return FileDiff(path, "\n".join(lines[:at]) + "\n", creates, tuple(changed))


def _path(first_line: str) -> str:
    match = re.fullmatch(r"diff --git a/(.+) b/\1\s*", first_line)
    if not match:
        raise ValueError(f"{first_line!r} must name one plain path inside the tree, twice")
    path = match[1]
    if "\\" in path or {"", ".", "..", ".git"} & set(path.lower().split("/")):
        raise ValueError(f"the path {path} leaves the tree")
    return path


def _hunk_end(lines: list[str], at: int, old: int, new: int) -> int | None:
    while old or new:
        if at == len(lines) or min(old, new) < 0 or lines[at][:1] not in " +-\\":
            return None
        old -= lines[at][:1] in " -"
        new -= lines[at][:1] in " +"
        at += 1
    return at + (at < len(lines) and lines[at].startswith("\\"))
