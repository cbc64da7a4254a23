"""The stock Python sources of a release, for work that needs no environment."""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torchquilt.series import Release, is_python_source
from torchquilt.stock.download import fetch
from torchquilt.system import Cache, QuiltError, atomically, git, sha256
from torchquilt.system.files import Archive


def _snapshot(cache: Cache, release: Release) -> Path:
    return cache.folder(release.name) / f"sources-{release.commit}.zip"


def take_snapshot(cache: Cache, release: Release, checkout: Path) -> None:
    """Keep the sources of a base that has no wheels."""
    path = _snapshot(cache, release)
    with cache.lock(path), atomically(path) as partial:
        git.Repo(checkout, own=False).archive(release.commit, ["*.py"], partial)


def drop_snapshot(cache: Cache, release: Release) -> None:
    path = _snapshot(cache, release)
    with cache.lock(path):
        path.unlink(missing_ok=True)


def has_sources(cache: Cache, release: Release) -> bool:
    return bool(release.wheels) or _snapshot(cache, release).exists()


@contextmanager
def open_sources(cache: Cache, release: Release) -> Iterator[Archive]:
    if not has_sources(cache, release):
        raise QuiltError(
            f"torch {release.name} was recorded from a checkout, and the cache lacks its sources",
            advice=f"With a checkout at {release.commit[:12]}, run: torchquilt port CHECKOUT",
        )
    # The macOS wheel has the same Python files in a fraction of the download.
    name = min(release.wheels, key=lambda name: ("_arm64" not in name, name), default=None)
    path = fetch(cache, release, name) if name else _snapshot(cache, release)
    with zipfile.ZipFile(path) as archive:
        yield Archive(archive)


def python_files(sources: Archive) -> Iterator[tuple[str, bytes]]:
    for path in sorted(filter(is_python_source, sources.names)):
        yield path, sources.read(path) or b""


def source_hashes(sources: Archive, paths: Iterable[str]) -> dict[str, str]:
    """SHA-256 of those of `paths` that the stock release has."""
    return {path: sha256(data) for path in paths if (data := sources.read(path)) is not None}
