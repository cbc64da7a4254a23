"""Where downloads, environments and results are kept, and the locks that guard them."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from torchquilt.system.digests import short_digest
from torchquilt.system.errors import log
from torchquilt.system.locks import acquire, try_acquire

Progress = Callable[[BinaryIO, int, str], AbstractContextManager[BinaryIO]]
"""Wraps a stream of so many bytes, with a label, in order to show how much has been read."""

_SHARED = "uv"


def default_root() -> Path:
    return Path(os.environ.get("TORCHQUILT_CACHE") or user_cache_path("torchquilt")).absolute()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a name at which to build a file or folder, which becomes `path` only when whole.

    The caller holds the lock of `path`, so whatever is at that name was left by a killed command.
    """
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


@dataclass(frozen=True)
class Cache:
    root: Path
    progress: Progress = lambda stream, size, label: nullcontext(stream)
    _held: dict[Path, int] = field(default_factory=dict, init=False, compare=False)

    def folder(self, release: str) -> Path:
        """Holds all that is kept for one release."""
        return self.root / "releases" / release

    @property
    def uv_folder(self) -> Path:
        """uv's own cache. Environments are hard links into it, so it is on the same disk."""
        return self.root / _SHARED

    @contextmanager
    def lock(self, path: Path) -> Iterator[None]:
        """Exclusive use of `path`, which is in the cache. The lock dies with the process."""
        with self._lock_file(path) as file:
            acquire(file, path)
            yield

    def hold(self, path: Path) -> None:
        """Keep others from freeing `path` while this process, or a program it becomes, runs."""
        if path not in self._held:
            with self._lock_file(path, ".held") as file:
                acquire(file, path, fcntl.LOCK_SH)
                # The copy survives exec, above the numbers that shell scripts take for their own.
                self._held[path] = fcntl.fcntl(file, fcntl.F_DUPFD, 100)

    def once(self, path: Path, make: Callable[[Path], object]) -> Path:
        """An entry that is kept while we run. If it is missing, `make` builds it elsewhere."""
        self.hold(path)
        with self.lock(path):
            if not path.exists():
                with atomically(path) as partial:
                    make(partial)
        return path

    def usage(self) -> dict[str, int]:
        """Bytes by release, then uv's remainder. A hard-linked file counts where first seen."""
        seen: set[int] = set()
        sizes = {}
        for folder in self._folders():
            sizes[folder.name] = 0
            for parent, _, names in os.walk(folder):
                for name in names:
                    stat = os.lstat(os.path.join(parent, name))
                    sizes[folder.name] += 0 if stat.st_ino in seen else stat.st_size
                    seen.add(stat.st_ino)
        return sizes

    def free(self, release: str | None = None) -> None:
        """Remove one release's files, or everybody's, except those that others hold."""
        while self._held:
            os.close(self._held.popitem()[1])
        for folder in self._folders():
            if folder != self.uv_folder and release in (None, folder.name):
                for entry in sorted(folder.iterdir()):
                    self._free(folder / entry.name.removeprefix(".").removesuffix(".partial"))

    def _free(self, path: Path) -> None:
        with self._lock_file(path, ".held") as file:
            if not try_acquire(file):
                log.info("Keeping %s, which is in use", path)
                return
            with self.lock(path):
                # Renamed first, so that a kill leaves no half entry that looks whole.
                partial = path.with_name(f".{path.name}.partial")
                remove(partial)
                if path.exists():
                    remove(path.replace(partial))

    def _lock_file(self, path: Path, suffix: str = "") -> BinaryIO:
        folder = self.root / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        return (folder / (short_digest(str(path.resolve())) + suffix)).open("a+b")

    def _folders(self) -> list[Path]:
        folders = [*sorted(self.root.glob("releases/*")), self.uv_folder]
        return [folder for folder in folders if folder.is_dir() and any(folder.iterdir())]
