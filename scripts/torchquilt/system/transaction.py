"""Change many files in a folder, all or none, even across a kill or a full disk.

Old and new contents are first copied into a journal inside the folder, so that all the space is
taken before anything changes. Files are then swapped in by rename and never written in place:
installers hard-link them to their caches. A journal that is found later is rolled back.
The caller holds the folder's lock.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from torchquilt.system.digests import sha256_or_none
from torchquilt.system.errors import Refusal, command
from torchquilt.system.files import Changes, Folder

JOURNAL = ".torchquilt-journal"
_VERSION_FILES = ("version.txt", "torch/version.py")


def commit(root: Path, changes: Changes) -> None:
    check_inside(root, changes)
    if not changes:
        return
    journal = root / JOURNAL
    try:
        _prepare(root, changes)
        for index, (path, data) in enumerate(changes.items()):
            _put(root, path, None if data is None else journal / f"{index}.new")
        (journal / "plan.json").unlink()
    finally:
        recover(root)


def recover(root: Path) -> None:
    """Roll back a transaction that did not finish, unless torch itself was replaced since."""
    journal = root / JOURNAL
    if not journal.exists():
        return
    with suppress(FileNotFoundError):
        plan = json.loads((journal / "plan.json").read_text())
        if all(_hash(root, path) in hashes for path, hashes in plan["versions"].items()):
            for index, (path, (before, after)) in reversed(list(enumerate(plan["files"].items()))):
                old = journal / f"{index}.old"
                # A file that is neither has been edited since, and is the user's.
                if _hash(root, path) in (after, None) and (before is None or old.exists()):
                    _put(root, path, old if before else None)
        (journal / "plan.json").unlink()
    shutil.rmtree(journal)


def check_inside(root: Path, changes: Changes) -> None:
    for path in changes:
        folder = (root / path).parent.resolve()
        if not folder.is_relative_to(root.resolve()):
            raise Refusal(
                f"{path} leaves {root} through a symbolic link to {folder}",
                advice="Name the tree that really holds the file: "
                + command("torchquilt", "apply", "TARGET"),
            )


def _prepare(root: Path, changes: Changes) -> None:
    journal = root / JOURNAL
    journal.mkdir()
    files = {}
    for index, (path, data) in enumerate(changes.items()):
        before = _hash(root, path)
        if before:
            shutil.copy2(root / path, journal / f"{index}.old")
        if data is not None:
            _write(journal / f"{index}.new", data)
            if before:
                shutil.copymode(root / path, journal / f"{index}.new")
        files[path] = (before, sha256_or_none(data))
    versions = {path: files.get(path, [_hash(root, path)]) for path in _VERSION_FILES}
    _write(journal / "plan.new", json.dumps({"files": files, "versions": versions}).encode())
    (journal / "plan.new").replace(journal / "plan.json")


def _put(root: Path, path: str, source: Path | None) -> None:
    file = root / path
    if source:
        file.parent.mkdir(parents=True, exist_ok=True)
        source.replace(file)
        return
    with suppress(FileNotFoundError, NotADirectoryError):
        if not file.is_dir():
            file.unlink()
    for folder in Path(path).parents[:-1]:
        with suppress(OSError):
            (root / folder).rmdir()


def _write(file: Path, data: bytes) -> None:
    with file.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def _hash(root: Path, path: str) -> str | None:
    return sha256_or_none(Folder(root).read(path))
