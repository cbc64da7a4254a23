"""Lay patches over files that git does not track, and take them off again.

A manifest records what was applied, and the stock files are kept beside it. In a built torch
both are in the dist-info folder and in RECORD, so the installer removes them with that torch.
Everything here works on a draft: a wheel, an environment and a source tree differ only in
where the draft is committed.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count

from packaging.version import Version

from torchquilt.apply.laying import apply_to_draft, for_wheel
from torchquilt.apply.stamp import INIT_PY, stamped
from torchquilt.series import Patch, Release, Series
from torchquilt.stock import distribution
from torchquilt.system import Changes, Draft, Files, QuiltError, Refusal, bytecode_of, command
from torchquilt.system.digests import sha256, sha256_or_none, short_digest

FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    release: str
    version: str
    """What this torch calls itself. Any other version means that it was replaced since."""
    patches: list[dict[str, str]]
    patched: dict[str, str | None]
    """The hash of each file as we left it."""
    stock: dict[str, str | None]
    """The hash of each file as we found it, bytecode and RECORD included."""
    stock_distribution: str | None
    """The version in the stock metadata, if the patched torch has a version of its own."""
    format: int = FORMAT


@dataclass(frozen=True)
class Status:
    kind: str
    version: str
    release: str | None = None
    digests: dict[str, str] = field(default_factory=dict)
    """The applied patches, in order."""
    edited: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Overlay:
    def __init__(self, files: Files, where: object, *, installed: bool = False) -> None:
        """`installed` is for a built torch that may have no RECORD, as from a system's package."""
        self.where = where
        self.draft = Draft(files)
        self.built = installed or bool(files.dist_infos())
        self.version = distribution.read_version(files.read, where, built=self.built)
        self.dist_info = self._find_dist_info()
        self.manifest = self._read_manifest()

    def status(self, kind: str) -> Status:
        if self.manifest is None:
            return Status(kind, self.version)
        if self.manifest.version != self.version:
            note = f"torch {self.manifest.version} was patched here, and has been replaced since"
            return Status(kind, self.version, notes=[note])
        digests = {patch["name"]: patch["digest"] for patch in self.manifest.patches}
        edited = [path for path, ours in self.manifest.patched.items() if self._hash(path) != ours]
        return Status(kind, self.version, self.manifest.release, digests, edited)

    def release(self, series: Series) -> Release:
        return series.release_of(self.version, self.read_stock)

    def read_stock(self, path: str) -> bytes | None:
        """A file as it was before we patched it."""
        manifest = self.manifest
        if manifest and manifest.version == self.version and path in manifest.stock:
            return self._stock_copy(manifest.stock[path])
        return self.draft.read(path)

    def revert(self, *, force: bool) -> Changes:
        self._take_off(force)
        return self.draft.changes()

    def apply(
        self,
        stack: Sequence[Patch],
        release: Release,
        stock_hashes: Mapping[str, str],
        *,
        force: bool = False,
        own_version: bool = False,
    ) -> Changes:
        """Replace whatever is applied by `stack`. With `own_version`, the version names it."""
        own_version |= bool(self.manifest and self.manifest.stock_distribution)
        intact = None if self.status("").edited else self.manifest
        restored = self._take_off(force)
        stack = for_wheel(stack) if self.built else stack
        if self.dist_info:
            stock_hashes = distribution.recorded_hashes(self.draft, self.dist_info)
        paths = sorted({diff.path for patch in stack for diff in patch.diffs})
        known = [path for path in paths if path in stock_hashes and path not in restored]
        foreign = [path for path in known if self._hash(path) != stock_hashes[path]]
        if foreign and not force:
            raise Refusal(
                f"{self.where} has files that are not as torch {release.name} shipped them",
                *foreign,
                advice="Restore them, or patch them as they are: torchquilt apply TARGET --force",
            )
        if stack and self._lay(stack, paths, release, own_version) == intact:
            return {}
        return self.draft.changes()

    def _lay(
        self, stack: Sequence[Patch], paths: list[str], release: Release, own: bool
    ) -> Manifest:
        draft = self.draft
        stamp = distribution.VERSION_PY if self.built else INIT_PY
        tracked = [*paths, stamp]
        bytecode = [compiled for path in tracked for compiled in bytecode_of(draft, path)]
        # A wheel's RECORD is rewritten by the installer, so a copy of it could not be put back.
        record = [f"{self.dist_info}/RECORD"] if self.dist_info and not own else []
        stock = {path: draft.read(path) for path in [*tracked, *bytecode, *record]}
        apply_to_draft(draft, stack, release, self.where, self.version)
        for path in bytecode:
            draft.write(path, None)
        draft.write(stamp, stamped(stamp, draft.read(stamp) or b"", stack))
        stock_distribution = None
        if own and self.dist_info:
            names = [patch.name for patch in stack]
            digest = short_digest([names, {path: self._hash(path) for path in paths}])
            # The `h` keeps leading zeros.
            self.version = distribution.local_version(self.version, f"quilt.h{digest}")
            distribution.set_version_py(draft, self.version)
            stock_distribution = distribution.dist_version(self.dist_info)
            self.dist_info = distribution.rename(draft, self.dist_info, self.version)
        manifest = Manifest(
            release.name,
            self.version,
            [{"name": p.name, "subject": p.subject, "digest": p.digest} for p in stack],
            {path: self._hash(path) for path in tracked},
            {path: sha256_or_none(data) for path, data in stock.items()},
            stock_distribution,
        )
        for data in stock.values():
            if data is not None:
                draft.write(self._copy_path(sha256(data)), data)
        draft.write(self._manifest_path, json.dumps(asdict(manifest), indent=2).encode() + b"\n")
        if self.dist_info:
            distribution.update_record(draft, self.dist_info)
        return manifest

    def _take_off(self, force: bool) -> set[str]:
        """Return the draft to stock. Gives the paths that are known to be as we found them."""
        manifest, draft = self.manifest, self.draft
        if manifest is None:
            return set()
        restored: dict[str, bytes | None] = {}
        if manifest.version == self.version:
            self._set_edits_aside(manifest, force)
            restored = {path: None for py in manifest.patched for path in bytecode_of(draft, py)}
            restored |= {path: self._stock_copy(digest) for path, digest in manifest.stock.items()}
        else:
            # Another torch is here now: no old file goes in, and only files that we added go out.
            for path, ours in manifest.patched.items():
                added = manifest.stock[path] is None and path.startswith("test/")
                if added and self._hash(path) == ours:
                    restored[path] = None
        for path in draft.under(self._folder):
            draft.write(path, None)
        for path, data in restored.items():
            draft.write(path, data)
        if self.dist_info and f"{self.dist_info}/RECORD" not in restored:
            if (version := manifest.stock_distribution) and manifest.version == self.version:
                self.dist_info = distribution.rename(draft, self.dist_info, version)
            distribution.update_record(draft, self.dist_info)
        self.version = distribution.read_version(draft.read, self.where, built=self.built)
        return set(restored)

    def _set_edits_aside(self, manifest: Manifest, force: bool) -> None:
        ours, stock = manifest.patched, manifest.stock
        edited = [path for path in ours if self._hash(path) not in (ours[path], stock[path], None)]
        if edited and not force:
            raise Refusal(
                f"{self.where} has patched files that were edited since",
                *edited,
                advice="To go back to stock and keep each as FILE.edited: "
                + command("torchquilt", "revert", self.where, "--force"),
            )
        for path in edited:
            names = (f"{path}.edited{number or ''}" for number in count())
            free = next(name for name in names if self.draft.read(name) is None)
            self.draft.write(free, self.draft.read(path))

    def _stock_copy(self, digest: str | None) -> bytes | None:
        if digest is not None and self._hash(self._copy_path(digest)) != digest:
            raise self._damaged(f"{self._copy_path(digest)} is missing or altered")
        return self.draft.read(self._copy_path(digest)) if digest else None

    def _read_manifest(self) -> Manifest | None:
        data = self.draft.read(self._manifest_path)
        if data is None:
            return None
        try:
            fields = json.loads(data)
            if fields["format"] != FORMAT:
                raise Refusal(
                    f"{self.where} was patched by a newer torchquilt (format {fields['format']})",
                    advice="Upgrade torchquilt, then run the command again.",
                )
            return Manifest(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(f"{self._manifest_path}: {error}") from error

    def _find_dist_info(self) -> str | None:
        found = self.draft.dist_infos()
        if len(found) > 1:
            raise self._damaged(f"it has the metadata of several torches: {', '.join(found)}")
        return found[0] if found else None

    def _damaged(self, detail: str) -> QuiltError:
        return Refusal(
            f"the torch in {self.where} is damaged",
            detail,
            advice="Unpack it afresh, or reinstall it: "
            f"pip install --force-reinstall --no-deps torch=={Version(self.version).base_version}",
        )

    def _hash(self, path: str) -> str | None:
        return sha256_or_none(self.draft.read(path))

    def _copy_path(self, digest: str) -> str:
        return f"{self._folder}/stock/{digest}"

    @property
    def _manifest_path(self) -> str:
        return f"{self._folder}/patches.json"

    @property
    def _folder(self) -> str:
        return f"{self.dist_info}/torchquilt" if self.dist_info else ".torchquilt"
