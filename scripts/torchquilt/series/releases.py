"""patches/releases.toml: the torch releases that the series knows."""

import functools
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from packaging.tags import platform_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from torchquilt.system import of_format, parsing

FORMAT = 1
RELEASES = "releases.toml"


@dataclass(frozen=True)
class SourceArchive:
    debian: str
    """Its path on a mirror of Debian."""
    sha256: str


@dataclass(frozen=True)
class Release:
    name: str
    commit: str = field(compare=False)
    requires: tuple[str, ...] = field(compare=False)
    """What an environment needs beside torch in order to run the patches' tests."""
    wheels: Mapping[str, str] = field(compare=False)
    """SHA-256 by file name. Empty for a base that was recorded from a checkout."""
    source: SourceArchive | None = field(default=None, compare=False)
    branch: str | None = field(default=None, compare=False)
    """For the base that `submit` keeps: the branch of upstream's that it follows."""
    left_out: tuple[str, ...] = field(default=(), compare=False)
    """For a base from a checkout: the patches that `port` has ruled out there."""
    line: str = field(default="", compare=False)
    """Names its ports: 2.15 for the first release of 2.15 to be listed, else its own name."""

    @cached_property
    def version(self) -> Version:
        return Version(self.name)

    def __lt__(self, other: "Release") -> bool:
        return self.version < other.version

    def is_of_line(self, version: Version) -> bool:
        return self.version.release[:2] == version.release[:2]

    def native_wheels(self) -> dict[str, str]:
        """The wheels for this platform, by Python version, the newest Python first."""
        here = set(platform_tags())
        names = [n for n in self.wheels if here & {t.platform for t in parse_wheel_filename(n)[3]}]
        names.sort(key=lambda name: Version(python_of(name).rstrip("t")), reverse=True)
        return {python_of(name): name for name in names}

    @property
    def table(self) -> dict[str, object]:
        """Its part of releases.toml."""
        fields: dict[str, object] = {"branch": self.branch, "left_out": self.left_out}
        fields |= {"wheels": dict(sorted(self.wheels.items()))}
        given = {key: value for key, value in fields.items() if value}
        return {"commit": self.commit, "requires": self.requires, **given}


def python_of(wheel_name: str) -> str:
    """The Python that a wheel is for: `3.12`, or `3.14t` for a free-threaded one."""
    tag = min(parse_wheel_filename(wheel_name)[3], key=str)
    return f"{tag.interpreter[2]}.{tag.interpreter[3:]}{'t' * tag.abi.endswith('t')}"


def nearest(releases: Iterable[Release], version: Version) -> Release:
    """The newest of `releases` that is not newer than `version`, or else the oldest."""
    ordered = sorted(releases)
    return max((r for r in ordered if r.version <= version), default=ordered[0])


def with_table(text: bytes, name: str, fields: Mapping[str, object] | None) -> bytes:
    """releases.toml with those fields in the table of `name`, or without that table."""
    import tomlkit  # Slow to import, and few commands write this file.

    document = tomlkit.parse(text.decode("utf-8-sig"))
    releases = cast(dict[str, Any], document["releases"])
    if fields is None:
        releases.pop(name, None)
    elif name in releases:
        releases[name].update(fields)
    else:
        releases[name] = fields
    return tomlkit.dumps(document).rstrip().encode() + b"\n"


@functools.cache
def parse_releases(data: bytes) -> tuple[list[Release], Release]:
    """All releases, the oldest first, and the default one."""
    with parsing(f"cannot read patches/{RELEASES}", "Correct the file, then run: torchquilt list"):
        table = of_format(tomllib.loads(data.decode("utf-8-sig")), FORMAT)
        releases = {
            name: Release(
                name,
                row["commit"],
                tuple(row["requires"]),
                row.get("wheels", {}),
                SourceArchive(**row["source"]) if "source" in row else None,
                row.get("branch"),
                tuple(row.get("left_out", ())),
            )
            for name, row in table["releases"].items()
        }
        for release in list(releases.values()):
            line = f"{release.version.major}.{release.version.minor}"
            is_first = release.wheels and all(r.line != line for r in releases.values())
            releases[release.name] = replace(release, line=line if is_first else release.name)
            for name in release.wheels:
                parse_wheel_filename(name)
        return sorted(releases.values()), releases[table["default"]]
