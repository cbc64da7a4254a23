"""The patches, their order and their releases, checked as a whole."""

import difflib
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchquilt.series.order import PORTS, Entry, line_error, parse_series
from torchquilt.series.patch import Patch, parse_patch
from torchquilt.series.releases import RELEASES, Release, parse_releases, with_table
from torchquilt.system import QuiltError, Reader, Refusal, command, parsing, sha256_or_none, with_lf

SERIES = "series"
STOCK_HASHES = "stock.sha256"
RESULTS = "results"
RANK_CHECK = "c10d-compare-patches"

Forms = dict[tuple[str, Release | None], Patch | None]
"""By name and release, a new port; with no release, a new main form. None removes it."""
_Misfits = Mapping[tuple[str, str], str]


class Role(StrEnum):
    PATCHED = "patched"
    GUARD = "guard"
    NOT_APPLICABLE = "not applicable"


def form_path(name: str, port: Release | None = None) -> str:
    return f"{port.name}/{name}.patch" if port else f"{name}.patch"


def port_path(name: str, release: Release) -> str:
    return f"{PORTS}/{release.line}/{name}.patch"


@functools.cache
def _records(path: str, data: bytes, release: str) -> Mapping[str, str]:
    with parsing(f"cannot read patches/{path}", f"Restore it: git restore patches/{path}"):
        rows = [line.strip().split(maxsplit=2) for line in data.decode("utf-8-sig").splitlines()]
    return {row[2]: row[1] for row in rows if len(row) == 3 and row[0] == release}


def _suggest(typed: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


class Series:
    """An immutable view of a patches folder.

    `files` has each form whole, at its `form_path`; folder.py stores them more tightly.
    `misfits` says, by patch and release, why a stored port could not be made whole.
    """

    def __init__(self, folder: Path, files: Mapping[str, bytes], misfits: _Misfits) -> None:
        if SERIES not in files or RELEASES not in files:
            raise QuiltError(
                f"{folder} does not hold the files {SERIES} and {RELEASES}",
                advice="Name the patches folder of a clone: torchquilt --patches CLONE/patches",
            )
        self.folder, self.files, self._misfits = folder, files, misfits
        self.releases, self.default = parse_releases(files[RELEASES])
        self.text = parse_series(files[SERIES])
        self.entries: dict[str, Entry] = {}
        for entry in self.text.entries:
            self._check_entry(entry)
            self.entries[entry.name] = entry
        # A port is parsed when it is asked for: most commands are about one release.
        self._form = functools.cache(self._parse)
        self._mains = {name: self._parse(name, None) for name in self.entries}

    def with_files(self, changes: Mapping[str, bytes | None]) -> "Series":
        files = {path: data for path, data in {**self.files, **changes}.items() if data is not None}
        return self if files == self.files else Series(self.folder, files, self._misfits)

    def with_forms(
        self, forms: Forms, entries: Sequence[Entry] | None = None, releases: bytes | None = None
    ) -> "Series":
        """If given, also with other lines in the series, and another text of releases.toml."""
        files = {form_path(*key): form.render() if form else None for key, form in forms.items()}
        if entries is not None and tuple(entries) != self.text.entries:
            files[SERIES] = replace(self.text, entries=tuple(entries)).render()
        return self.with_files({**files, RELEASES: releases or self.files[RELEASES]})

    def with_mains(self, mains: Iterable[Patch]) -> "Series":
        return self.with_forms({(p.name, None): p for p in mains if p != self.main(p.name)})

    def with_release(self, release: Release) -> "Series":
        """With one more release, or with a base from a checkout moved to another commit."""
        fields = {"commit": release.commit} if release in self.releases else release.table
        return self.with_files({RELEASES: with_table(self.files[RELEASES], release.name, fields)})

    def release(self, name: str | None) -> Release:
        """The release that a user named, or the default one."""
        if name is None:
            return self.default
        try:
            version = Version(name)
        except InvalidVersion:
            raise QuiltError(
                f"{name!r} is not a version", self._listed(), advice="See: torchquilt list"
            ) from None
        for release in self.releases:
            if release.version == version or release.line == name:
                return release
        raise self._unlisted(name, name)

    def release_of(self, version: str, read: Reader, checkout: Path | None = None) -> Release:
        """The release for a torch that calls itself `version`, and whose stock files `read` gives.

        That is its own, as for 2.16.0+cu132 or 2.16.0a0, or else one of the same minor line in
        which the files that we edit are the same.
        """
        wanted = Version(Version(version).base_version)
        # A base from a checkout is one commit: other trees with its version differ from it.
        line = [r for r in self.releases if r.wheels and r.is_of_line(wanted)]
        differing = []
        for release in sorted(line, key=lambda release: release.version != wanted):
            hashes = {} if release.version == wanted else self.stock_hashes(release)
            paths = [path for path in hashes if sha256_or_none(with_lf(read(path))) != hashes[path]]
            if not paths:
                return release
            differing += [f"{path} is not as in {release.name}" for path in paths]
        raise self._unlisted(version, checkout or wanted, *differing[:5])

    def named(self, words: Iterable[str], release: Release | None = None) -> list[str]:
        """The patches that users mean. A topic stands for those in it that `release` gets."""
        names = []
        for word in words:
            members = [name for name, entry in self.entries.items() if entry.topic == word]
            here = [n for n in members if not release or self.is_patched(n, release)]
            names += here or members or [self.entry(word).name]
        return list(dict.fromkeys(names))

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise Refusal(
                f"the series has no patch {name}"
                + _suggest(name, [*self.entries, *self.text.topics]),
                advice="For the names, run: torchquilt list",
            )
        return self.entries[name]

    def patched(self, name: str) -> list[Release]:
        return self.entry(name).patched(self.releases)

    def is_patched(self, name: str, release: Release) -> bool:
        return bool(self.entry(name).patched([release]))

    def role(self, name: str, release: Release) -> Role:
        if self.is_patched(name, release):
            return Role.PATCHED
        is_guard = release in self.entry(name).guarded(self.releases)
        return Role.GUARD if is_guard else Role.NOT_APPLICABLE

    def main(self, name: str) -> Patch:
        return self._mains[name]

    def base(self, name: str) -> Release:
        """The release of the main form. One added by hand is for the newest in its range."""
        recorded = self.main(name).base
        return self.release(recorded) if recorded else self.patched(name)[-1]

    def home(self, name: str) -> Release:
        """The release on which the main form is edited: the default one, if that has the patch."""
        patched = self.patched(name)
        return next(r for r in (self.default, self.base(name), patched[-1]) if r in patched)

    def path(self, name: str, port: Release | None = None) -> str:
        """Where a form is in the folder."""
        if port is None:
            return self.entries[name].path
        return form_path(name, port) if self.text.format == 1 else port_path(name, port)

    def neighbour(self, name: str, release: Release) -> Release | None:
        """The next line towards the main form's, on which a port builds. None is the main form."""
        low, high = sorted([release, self.base(name)])
        between = [r for r in self.patched(name) if r.wheels and low < r < high]
        return (between[0] if release == low else between[-1]) if between else None

    def neighbours_form(self, name: str, release: Release) -> Patch:
        neighbour = self.neighbour(name, release)
        return self.form(name, neighbour) if neighbour else self.main(name)

    def port(self, name: str, release: Release) -> Patch | None:
        if why := self._misfits.get((name, release.name)):
            raise Refusal(
                f"patches/{self.path(name, release)} does not fit the form that it builds on",
                why,
                advice="Undo the change that was made by hand, and make it "
                "with torchquilt edit and export. Or delete the port, and run: "
                f"torchquilt port {release.name} {name}",
            )
        return self._form(name, release) if form_path(name, release) in self.files else None

    def form(self, name: str, release: Release) -> Patch:
        """What `release` gets: its port, which inherits the main form's test, or the main form."""
        main, port = self.main(name), self.port(name, release)
        result = self.results(release).get(name)
        if port is None:
            # A main form may be edited by hand. It is whole, and is then applied unchecked.
            return replace(main, result=result if main.source_digest in (result or "") else None)
        return replace(port, diffs=(() if port.tests else main.tests) + port.diffs, result=result)

    def stack(self, release: Release, only: Collection[str] | None = None) -> list[Patch]:
        """The patches for `release` in order: all, or those named and all that they need."""
        only = only and self.named(only, release)
        for name in only or ():
            if (role := self.role(name, release)) is not Role.PATCHED:
                raise Refusal(
                    f"{name} is not applied to torch {release.name} ({role})",
                    advice="For that release's patches, run: "
                    f"torchquilt list --release {release.name}",
                )
        wanted = self.with_needs(self.entries if only is None else only)
        names = [name for name in self.entries if name in wanted]
        return [self.form(name, release) for name in names if self.is_patched(name, release)]

    def installed(self, release: Release, only: Collection[str] | None) -> list[Patch]:
        """What `apply` lays. Without RANK_CHECK, ranks with different choices would not notice."""
        if only and RANK_CHECK in self.entries and self.is_patched(RANK_CHECK, release):
            only = [*only, RANK_CHECK]
        return self.stack(release, only)

    def with_needs(self, names: Iterable[str]) -> set[str]:
        wanted = set(names)
        for entry in reversed(self.entries.values()):
            if entry.name in wanted:
                wanted.update(entry.needs)
        return wanted

    def stock_hashes(self, release: Release) -> Mapping[str, str]:
        """SHA-256 of the stock files that the series edits: a source tree has no RECORD."""
        return _records(STOCK_HASHES, self.files.get(STOCK_HASHES, b""), release.name)

    def results(self, release: Release) -> Mapping[str, str]:
        """By patch, the digest of what it gave when the series was last exported."""
        return _records(RESULTS, self.files.get(RESULTS, b""), release.name)

    def _check_entry(self, entry: Entry) -> None:
        if entry.name in self.entries:
            raise line_error(entry.line, f"{entry.name} is listed twice")
        if entry.name in self.text.topics:
            raise line_error(entry.line, f"{entry.name} is also the name of a topic")
        if form_path(entry.name) not in self.files:
            hint = _suggest(entry.name, {Path(path).stem for path in self.files})
            raise line_error(entry.line, f"there is no {entry.path}{hint}")
        if not entry.patched(self.releases):
            raise line_error(entry.line, f"{entry.releases} selects no release. {self._listed()}")
        for need in entry.needs:
            if need not in self.entries:
                hint = _suggest(need, self.entries)
                raise line_error(entry.line, f"it needs {need}, which is not above it{hint}")

    def _parse(self, name: str, port: Release | None) -> Patch:
        advice = "Correct the patch, then run: torchquilt check"
        with parsing(f"cannot use patches/{self.path(name, port)}", advice):
            patch = parse_patch(name, self.files[form_path(name, port)])
            if patch.base not in (None, *(release.name for release in self.releases)):
                raise ValueError(f"its Torchquilt-Base, {patch.base}, is not in {RELEASES}")
            return replace(patch, base=patch.base or (port.name if port else None))

    def _listed(self) -> str:
        return "The releases are " + ", ".join(release.name for release in self.releases)

    def _unlisted(self, version: str, port: object, *details: str) -> QuiltError:
        return Refusal(
            f"torch {version} is not a release that the series has been carried to",
            *details,
            self._listed(),
            advice=f"To carry it there: {command('torchquilt', 'port', port)}",
        )
