"""Git's unified diff, split by file and checked before git or a target sees it."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchquilt.system import short_digest

START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_HEADER = re.compile(r"(new file|deleted file) mode 100644|index \w+\.\.\w+( 100(644|755))?")
_IN_WHEELS = re.compile(r"(torch|functorch|torchgen)/.*\.pyi?")
_SIGNATURE = re.compile(r"(-- ?\n[^\n]*)?\s*")


@dataclass(frozen=True)
class FileDiff:
    path: str
    text: str
    creates: bool = field(compare=False)
    changed_lines: tuple[str, ...] = field(compare=False)

    @property
    def is_test(self) -> bool:
        return self.path.startswith("test/")

    @property
    def hunks(self) -> list[tuple[str, str]]:
        """Each one's line numbers, and its lines."""
        parts = re.split(r"(?m)^(@@ .*? @@).*\n", self.text)
        return list(zip(parts[1::2], parts[2::2], strict=True))

    @property
    def bodies(self) -> tuple[str, ...]:
        return tuple(body for _, body in self.hunks)


def is_python_source(path: str) -> bool:
    return bool(_IN_WHEELS.fullmatch(path))


def joined(diffs: Iterable[FileDiff]) -> str:
    return "".join(diff.text for diff in diffs)


def parse_diffs(text: str) -> tuple[FileDiff, ...]:
    """Every file's diff in `text`. Raises ValueError for one that cannot be carried."""
    return tuple(_parse_file(part) for part in START.split(text)[1:])


@functools.cache
def change_digest(diffs: tuple[FileDiff, ...]) -> str:
    """Names a change by its added and removed lines, so that it survives moved context."""
    return short_digest(sorted((diff.path, diff.changed_lines) for diff in diffs))


def _parse_file(text: str) -> FileDiff:
    lines = text.removesuffix("\n").split("\n")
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
