"""The text of patches/series: one line a patch, in the order of application, under topics."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torchquilt.series.releases import Release
from torchquilt.system import QuiltError, Refusal

FORMAT = 2
PORTS = "ports"
NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
NO_RELEASE = "none"
_GUARD = "guard:"
_TOPIC = re.compile(rf"\[\s*({NAME.pattern})\s*\]\s*(.*)")
_HEADING = re.compile(r"#\s*(format\s+(\d+)|name\s+releases\b.*)")


@dataclass(frozen=True)
class Entry:
    name: str
    releases: str
    needs: tuple[str, ...] = ()
    guard: str | None = None
    """Where the test runs without the patch, if that is not every later release."""
    above: tuple[str, ...] = ()
    """The comments and blank lines before this line."""
    comment: str = ""
    line: int = 0
    topic: str | None = None

    @property
    def path(self) -> str:
        return f"{self.topic}/{self.name}.patch" if self.topic else f"{self.name}.patch"

    def patched(self, listed: Sequence[Release]) -> list[Release]:
        return select(self.releases, listed)

    def guarded(self, listed: Sequence[Release]) -> list[Release]:
        patched = self.patched(listed)
        if self.guard is not None:
            return [r for r in select(self.guard, listed) if r not in patched]
        return [r for r in listed if patched[0] < r and r not in patched]

    def on(self, wanted: Collection[Release], listed: Sequence[Release]) -> "Entry":
        """For those releases, with the range as it was written if that selects them."""
        unchanged = set(wanted) == set(self.patched(listed))
        return self if unchanged else replace(self, releases=range_for(wanted, listed))


@dataclass(frozen=True)
class SeriesFile:
    entries: tuple[Entry, ...]
    below: tuple[str, ...]
    topics: Mapping[str, str]
    """What each heading says of its topic."""
    format: int

    def render(self) -> bytes:
        rows = [("# name", "releases", "needs")]
        for entry in self.entries:
            guard = _GUARD + entry.guard if entry.guard else ""
            rest = " ".join(filter(None, [*entry.needs, guard, entry.comment]))
            rows.append((entry.name, entry.releases, rest))
        first, second = (max(len(row[column]) for row in rows) + 2 for column in (0, 1))
        heading, *aligned = (f"{a:{first}}{b:{second}}{c}".rstrip() for a, b, c in rows)
        lines = [f"# format {FORMAT}", heading]
        topic = None
        for entry, line in zip(self.entries, aligned, strict=True):
            if entry.topic not in (None, topic):
                topic = entry.topic
                lines += ["", f"[{topic}] {self.topics[entry.topic or '']}".rstrip()]
            lines += [*entry.above, line]
        return ("\n".join([*lines, *self.below]).rstrip() + "\n").encode()


def select(release_range: str, listed: Sequence[Release]) -> list[Release]:
    return [release for release in listed if _is_in(release_range, release.name)]


@functools.cache
def _is_in(release_range: str, name: str) -> bool:
    return release_range != NO_RELEASE and name in SpecifierSet(release_range, prereleases=True)


def range_for(wanted: Collection[Release], listed: Sequence[Release]) -> str:
    """A range that selects exactly `wanted` among `listed`."""
    if not wanted:
        return NO_RELEASE
    low, high = min(wanted), max(wanted)
    if low == high:
        return f"=={low.name}"
    parts = [f">={low.name}", *([f"<={high.name}"] if high < max(listed) else [])]
    return ",".join(parts + [f"!={r.name}" for r in listed if low < r < high and r not in wanted])


def line_error(line: int, problem: str) -> QuiltError:
    return Refusal(
        f"patches/series, line {line}: {problem}",
        advice="Correct the line, then run: torchquilt list",
    )


@functools.cache
def parse_series(data: bytes) -> SeriesFile:
    entries: list[Entry] = []
    above: list[str] = []
    topics: dict[str, str] = {}
    topic, version = None, 1
    for number, raw in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        line = raw.strip()
        if heading := _HEADING.fullmatch(line):
            if not 1 <= (version := int(heading[2] or version)) <= FORMAT:
                raise Refusal(
                    f"patches/series has format {heading[2]}; this torchquilt reads {FORMAT}",
                    advice="In the clone that holds it, run: pip install .",
                )
        elif title := _TOPIC.fullmatch(line):
            if (topic := title[1]) == PORTS:
                raise line_error(number, f"{PORTS} is the folder of the ports, and no topic")
            topics[topic], version = title[2] or topics.get(topic, ""), FORMAT
            above = list(filter(None, above))
        elif not line or line.startswith("#"):
            above.append(line)
        else:
            entries.append(_parse_entry(line, number, tuple(above), topic))
            above.clear()
    return SeriesFile(tuple(entries), tuple(above), topics, version)


def _parse_entry(line: str, number: int, above: tuple[str, ...], topic: str | None) -> Entry:
    text, mark, comment = line.partition("#")
    # A range may be typed with spaces, as in ">= 2.6, < 3".
    name, *fields = re.sub(r"\s*,\s*|(?<=[<>=:])\s+", lambda m: m[0].strip(), text).split()
    if not NAME.fullmatch(name) or not fields:
        raise line_error(number, f"expected a name and a range such as >=2.6, found {line!r}")
    guards = [field.removeprefix(_GUARD) for field in fields[1:] if field.startswith(_GUARD)]
    for release_range in [fields[0], *(guard for guard in guards if guard != NO_RELEASE)]:
        try:
            valid = len(SpecifierSet(release_range)) > 0
        except InvalidSpecifier:
            valid = False
        if not valid:
            raise line_error(number, f"{release_range!r} is not a range such as >=2.6 or ==2.1.*")
    needs = tuple(n for f in fields[1:] if not f.startswith(_GUARD) for n in f.split(",") if n)
    guard = guards[-1] if guards else None
    return Entry(name, fields[0], needs, guard, above, mark + comment, number, topic)
