"""Locks on what lies outside the cache. They are kept with it, so every command meets them.

Each is a file, since NFS shares a lock on a folder with no other machine. The file goes when the
lock is released, or after a kill with the next command.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from torchquilt.system.errors import log


def try_acquire(file: BinaryIO, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def acquire(file: BinaryIO, path: Path, mode: int = fcntl.LOCK_EX) -> None:
    """Lock `file`, which stands for `path`, until it is closed."""
    for _ in range(20):
        if try_acquire(file, mode):
            return
        time.sleep(0.05)
    log.info("Waiting for another torchquilt that is using %s", path)
    fcntl.flock(file, mode)


def lock_folder(folder: Path) -> AbstractContextManager[None]:
    """Exclusive use of a folder that exists."""
    return _lock(folder / ".torchquilt-lock", folder)


def lock_name(path: Path) -> AbstractContextManager[None]:
    """Exclusive use of a file or folder that may have to be made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _lock(path.with_name(f".{path.name}.lock"), path)


@contextmanager
def _lock(name: Path, path: Path) -> Iterator[None]:
    if not os.access(name.parent, os.W_OK):
        # Who cannot write here changes nothing, and only waits for a change to end.
        with suppress(FileNotFoundError), name.open("rb") as reader:
            acquire(reader, path, fcntl.LOCK_SH)
        yield
        return
    while True:
        with name.open("ab") as file:
            with suppress(PermissionError):
                os.fchmod(file.fileno(), 0o666)  # For the other users of a shared folder.
            acquire(file, path)
            # Whoever we waited for has removed the file, and a third may have made another.
            if _is_named(file, name):
                try:
                    yield
                finally:
                    name.unlink(missing_ok=True)
                return


def _is_named(file: BinaryIO, name: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), name.stat())
    except OSError:
        return False
