"""Repack a torch wheel with the series inside, without unpacking it."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import zipremove
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from torchquilt.apply.overlay import Overlay
from torchquilt.series import Release, Series
from torchquilt.stock import wheel_name
from torchquilt.system import Changes, QuiltError, Refusal, atomically, file_sha256, lock_name
from torchquilt.system.errors import log
from torchquilt.system.files import Archive

_UNUSABLE = (InvalidWheelFilename, zipfile.BadZipFile, zlib.error, EOFError, FileNotFoundError)


@contextmanager
def open_wheel(path: Path, *, test: bool = False) -> Iterator[Archive]:
    """The files of a torch wheel. With `test`, every member is first checked against its CRC."""
    try:
        if parse_wheel_filename(path.name)[0] != "torch":
            raise InvalidWheelFilename("its name does not start with torch-")
        with zipfile.ZipFile(path) as archive:
            if test and (member := archive.testzip()):
                raise zipfile.BadZipFile(f"{member} is corrupt")
            files = Archive(archive)
            if not files.dist_infos():
                raise zipfile.BadZipFile("it has no torch-*.dist-info/RECORD")
            yield files
    except _UNUSABLE as error:
        raise Refusal(
            f"{path} is not a usable torch wheel",
            str(error),
            advice="Fetch it again under its own name, "
            "or repack the official one: torchquilt wheel",
        ) from error


def check_wheel(series: Series, path: Path, release: Release | None = None) -> Release:
    """Make sure that a user's wheel is whole, and of `release` if given. Returns its release."""
    recorded = {r.wheels[path.name] for r in series.releases if path.name in r.wheels}
    official = path.is_file() and bool(recorded) and file_sha256(path) in recorded
    with open_wheel(path, test=not official) as files:
        overlay = Overlay(files, path)
        if release is None:
            return overlay.release(series)
        with suppress(QuiltError):
            # A base from a checkout has no wheel of its own, so it borrows the binaries of any.
            is_named = Version(overlay.version).base_version == release.version.base_version
            if not release.wheels or is_named or overlay.release(series) == release:
                return release
    raise Refusal(
        f"{path} is torch {overlay.version}, not {release.name}",
        advice=f"Name a wheel of {release.name}, or leave --from out.",
    )


def repack(series: Series, release: Release, source: Path, out: Path) -> Path:
    """Write the patched form of the wheel `source` into the folder `out`."""
    stack = series.stack(release)
    if not stack:
        raise QuiltError(
            f"the series has no patch for torch {release.name}",
            advice=f"Use the stock wheel: pip install torch=={release.name}",
        )
    with open_wheel(source) as files:
        overlay = Overlay(files, source)
        changes = overlay.apply(stack, release, {}, own_version=True)
    assert overlay.dist_info
    path = out / wheel_name(source, overlay.dist_info)
    with lock_name(path), atomically(path) as partial:
        shutil.copyfile(source, partial)
        if changes:
            rewrite(partial, changes, overlay.dist_info)
    # The wheels that other series made of the same stock one would share the README's pattern.
    for former in out.glob(re.sub(r"(?<=quilt\.h)\w+", "*", path.name)):
        if former != path and former.resolve() != source.resolve():
            former.unlink(missing_ok=True)
            log.info("Removed %s, which this one replaces", former)
    return path


def rewrite(path: Path, changes: Changes, dist_info: str) -> None:
    with zipremove.ZipFile(path, "a") as archive:
        stale = [
            member
            for member in archive.infolist()
            if member.filename in changes
            # Installers refuse a wheel with a second dist-info folder, even an empty one.
            or (member.is_dir() and member.filename.partition("/")[0].endswith(".dist-info"))
        ]
        modes = {member.filename: member.external_attr for member in stale}
        archive.repack([archive.remove(member) for member in stale])
        # The wheel format asks for the metadata at the end, and RECORD last of all.
        order = sorted(changes, key=lambda n: (n.startswith(dist_info), n.endswith("/RECORD"), n))
        for name in order:
            if (data := changes[name]) is not None:
                # Stored and undated, so that the bytes depend on neither zlib nor the clock.
                member = zipfile.ZipInfo(name)
                member.external_attr = modes.get(name, 0o100644 << 16)
                archive.writestr(member, data)
