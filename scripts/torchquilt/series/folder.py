"""The folder patches/: main forms by topic, and ports by line that hold only their own hunks."""

import functools
import glob
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from torchquilt.series import ports
from torchquilt.series.model import RESULTS, SERIES, STOCK_HASHES, Series, form_path, port_path
from torchquilt.series.order import FORMAT, PORTS, parse_series
from torchquilt.series.patch import Patch
from torchquilt.series.releases import RELEASES, Release
from torchquilt.system import Changes, Refusal, lock_folder, transaction

INSTALLED_FOLDER = Path(__file__).parents[1] / "patches"
_PATTERNS = (SERIES, RELEASES, STOCK_HASHES, RESULTS, "*.patch", "*/*.patch", f"{PORTS}/*/*.patch")


def default_folder() -> Path:
    """The patches inside an installed torchquilt, or those of the clone that it runs from."""
    return INSTALLED_FOLDER if INSTALLED_FOLDER.is_dir() else Path(__file__).parents[3] / "patches"


def load_series(folder: Path | None = None) -> Series:
    folder = folder or default_folder()
    return _unpack(folder, _read(folder))


def as_stored(series: Series) -> Series:
    """What `load_series` gives once the series has been written."""
    return _unpack(series.folder, _pack(series))


def unwritten(series: Series) -> Changes:
    """What it takes for the folder to hold `series`."""
    return _difference(_read(series.folder), _pack(series))


def _difference(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> Changes:
    return {path: new.get(path) for path in sorted({*old, *new}) if old.get(path) != new.get(path)}


def write_series(old: Series, new: Series) -> Changes:
    """Bring the folder from `old` to `new`, unless someone else has changed it meanwhile."""
    with lock_folder(old.folder):
        transaction.recover(old.folder)
        stored = _read(old.folder)
        if stored != _pack(old) and _pack(_unpack(old.folder, stored)) != _pack(old):
            raise Refusal(
                "patches/ changed while this command ran", advice="Run the command again."
            )
        transaction.commit(old.folder, changes := _difference(stored, _pack(new)))
    return changes


def _read(folder: Path) -> dict[str, bytes]:
    paths = [path for pattern in _PATTERNS for path in glob.glob(pattern, root_dir=folder)]
    return {path: (folder / path).read_bytes() for path in paths}


def _ported(series: Series, name: str) -> list[Release]:
    """The releases that have the patch, each after its neighbour."""
    base, patched = series.base(name), series.patched(name)
    return [r for r in patched if not r < base] + [r for r in reversed(patched) if r < base]


def _with_origin(series: Series, form: Patch) -> Patch:
    return replace(form, origin=form.origin or series.main(form.name).digest, review=None)


def _unpack(folder: Path, stored: Mapping[str, bytes]) -> Series:
    files = dict(stored)
    text = parse_series(stored.get(SERIES, b""))
    if text.format == 1:
        return Series(folder, files, {})
    # A patch whose line was moved to another topic is found, and moved by the next export.
    found = {path.rpartition("/")[2]: path for path in files if path.count("/") < 2}
    for entry in text.entries:
        path = entry.path if entry.path in files else found.get(form_path(entry.name), "")
        if path in files:
            files[form_path(entry.name)] = files.pop(path)
    mains, misfits = Series(folder, dict(files), {}), {}
    for name in mains.entries:
        main = _with_origin(mains, mains.main(name))
        forms: dict[Release | None, Patch] = {None: main}
        for release in _ported(mains, name):
            path, neighbour = mains.path(name, release), mains.neighbour(name, release)
            data = files.pop(path, None)
            try:
                if neighbour not in forms:
                    raise ValueError(f"it builds on {mains.path(name, neighbour)}")
                form = forms[neighbour] if data is None else ports.unpack(data, forms[neighbour])
            except ValueError as error:
                misfits[name, release.name] = str(error)
                continue
            forms[release] = form
            if form is not main and ports.differs(form, main):
                port = replace(form.as_port_of(main), base=release.name)
                files[form_path(name, release)] = port.render()
    return Series(folder, files, misfits)


# `submit` writes the series after each pull request, and each write starts from the last.
@functools.lru_cache(2)
def _pack(series: Series) -> dict[str, bytes]:
    files = dict(series.files)
    if series.text.format != FORMAT:
        files[SERIES] = series.text.render()
    for name, entry in series.entries.items():
        files[entry.path] = files.pop(form_path(name))
        patched = series.patched(name)
        for release in patched if any(series.port(name, r) for r in patched) else ():
            files.pop(form_path(name, release), None)
            forms = series.form(name, release), series.neighbours_form(name, release)
            # The port for a checkout stands alone: review changes it and the main form apart.
            whole = not release.wheels and series.port(name, release) is not None
            if data := ports.pack(*(_with_origin(series, f) for f in forms), whole_fix=whole):
                files[port_path(name, release)] = data
    return files
