"""The series as text, as JSON, and as a table of patches by release."""

from collections.abc import Sequence
from textwrap import indent
from typing import Any

from torchquilt.series.model import Role, Series
from torchquilt.series.releases import Release
from torchquilt.system import markdown


def rows(series: Series, release: Release | None, only: Sequence[str]) -> list[dict[str, Any]]:
    """Every patch, or those that `release` gets. `only` has names and topics."""
    names = series.named(only) if only else series.entries
    patches = series.stack(release) if release else [series.main(name) for name in series.entries]
    return [
        {
            "name": patch.name,
            "topic": series.entries[patch.name].topic,
            "subject": patch.subject,
            "releases": [r.name for r in series.patched(patch.name)],
            "guards": [r.name for r in series.entries[patch.name].guarded(series.releases)],
            "edit_on": series.home(patch.name).name,
            "needs": list(series.entries[patch.name].needs),
            "files": [diff.path for diff in patch.diffs],
            "upstream_status": series.main(patch.name).upstream_status,
            "why_local": series.main(patch.name).why_local,
        }
        for patch in patches
        if patch.name in names
    ]


def as_text(series: Series, release: Release | None, only: Sequence[str]) -> str:
    blocks, topic = [], None
    for row in rows(series, release, only):
        if row["topic"] != topic:
            topic = row["topic"]
            blocks.append(f"[{topic}] {series.text.topics[topic]}".rstrip())
        fields = {
            "releases": ", ".join(row["releases"]),
            "edit on": row["edit_on"],
            "needs": ", ".join(row["needs"]),
            "upstream": ": ".join(filter(None, [row["upstream_status"], row["why_local"]])),
            "files": f"\n{'':12}".join(row["files"]),
        }
        lines = [f"  {key + ':':10}{value}" for key, value in fields.items() if value]
        blocks.append("\n".join([f"{row['name']}: {row['subject']}", *lines]))
    return "\n\n".join(blocks)


def for_user(series: Series, release: Release) -> str:
    """What the series mends on `release`, and which of the default release's fixes it lacks."""
    lines, topic = [], None
    for patch in series.stack(release):
        if series.entries[patch.name].topic != topic:
            topic = series.entries[patch.name].topic
            lines += ["", f"[{topic}] {series.text.topics[topic or '']}".rstrip()]
        lines += [f"  {patch.name}: {patch.subject}", indent(patch.symptom, " " * 6)]
    names = [patch.name for patch in series.stack(series.default)]
    if lacking := [name for name in names if series.role(name, release) is Role.NOT_APPLICABLE]:
        lines += ["", f"Not carried to {release.name}, though {series.default.name} gets them:"]
        lines += [f"  {name}: {series.main(name).subject}" for name in lacking]
    return "\n".join(lines)


def as_table(series: Series, only: Sequence[str] = ()) -> str:
    releases = series.releases[::-1]
    names = series.named(only or series.entries)
    table = [[f"`{name}`", *(_cell(series, name, r) for r in releases)] for name in names]
    return markdown([["Patch", *(release.name for release in releases)], *table])


def _cell(series: Series, name: str, release: Release) -> str:
    role = series.role(name, release)
    if role is Role.PATCHED:
        return "**patched** (port)" if series.port(name, release) else "**patched**"
    return "guard" if role is Role.GUARD else "n/a"
