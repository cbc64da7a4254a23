"""What the docs say of patches/: the patches by topic, and which line of torch gets what."""

import re
from itertools import groupby

from packaging.version import Version

from torchquilt.series.model import Role, Series
from torchquilt.series.patch import Patch
from torchquilt.series.releases import Release
from torchquilt.system.tables import markdown

OLDEST_CURRENT = Version("2.11")
# What most users run comes first. The other topics follow in the order of the series.
_FIRST = ("fsdp2", "fsdp", "ddp-default", "tp", "optim", "checkpoint", "compile", "ddp")
_TAG = re.compile(r"^\[.*?\] ")
_READS_BACK = re.compile(r"\w+\.full_tensor\(\)")


def _call(patch: Patch) -> str | None:
    """If the message opens with code, the line of it that goes wrong."""
    if not patch.message.partition("\n\n")[2].startswith(" "):
        return None
    lines = [line for line in patch.symptom.splitlines() if not line.startswith("#")]
    index = next((i for i, line in enumerate(lines) if "  #" in line), len(lines) - 1)
    if _READS_BACK.match(lines[index]):
        index -= 1
    return lines[index].partition("  #")[0].strip()


def _entry(patch: Patch, topic: str) -> str:
    # The subject of a fix to one op names its cause, and a user knows only the call.
    if topic not in _FIRST and (call := _call(patch)):
        return f"`{call}`"
    return _TAG.sub("", patch.subject).replace("_", r"\_")


def _topic(series: Series, topic: str, patches: list[Patch]) -> str:
    links = [f"- [{_entry(p, topic)}](../patches/{series.path(p.name)})" for p in patches]
    return "\n".join([f"### {series.text.topics[topic]} (`{topic}`)", "", *links])


def topics(series: Series) -> str:
    """The default release's patches, each as a link to its message."""
    members: dict[str, list[Patch]] = {topic: [] for topic in _FIRST}
    for patch in series.stack(series.default):
        members.setdefault(series.entries[patch.name].topic or "", []).append(patch)
    return "\n\n".join(_topic(series, *item) for item in members.items() if item[1])


def _line(release: Release) -> str:
    return f"{release.version.major}.{release.version.minor}"


def _lines(series: Series) -> list[Release]:
    """The newest release of each line, from the newest line. A checkout is no release."""
    releases = [release for release in reversed(series.releases) if release.wheels]
    return [next(group) for _, group in groupby(releases, _line)]


def _lacking(series: Series, release: Release) -> str:
    if release.version < OLDEST_CURRENT:
        return "The rest"
    names = [patch.name for patch in series.stack(series.default)]
    lacking = [name for name in names if series.role(name, release) is Role.NOT_APPLICABLE]
    return ", ".join(f"`{name}`" for name in lacking) or "Nothing"


def releases(series: Series) -> str:
    rows = [[r.name, str(len(series.stack(r))), _lacking(series, r)] for r in _lines(series)]
    return markdown([["Release", "Patches", "Lacks"], *rows])


def summary(series: Series) -> str:
    """The README's table: a row for all the lines that get about as much."""
    whole = len(series.stack(series.default))
    groups: dict[str, list[Release]] = {}
    for release in _lines(series):
        if release.version >= OLDEST_CURRENT:
            share = "The whole series, or nearly"
        elif 10 * len(series.stack(release)) >= whole:
            share = "Some of the fixes"
        else:
            share = "Almost none of the fixes"
        groups.setdefault(share, []).append(release)
    rows = [["Your torch", "Gets", "Patches"]]
    for share, group in groups.items():
        counts = [len(series.stack(release)) for release in group]
        span = " to ".join(map(str, sorted({min(counts), max(counts)})))
        rows.append([", ".join(map(_line, group)), share, span])
    return markdown(rows)
