"""The installed torch, stock and patched, each behind a Python of its own. Nothing is fetched."""

import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from torchquilt.apply import Overlay, stack_digest
from torchquilt.prove import Environment
from torchquilt.series import Patch, load_series
from torchquilt.system import Cache, Folder, default_root, short_digest

ROOT = Path(__file__).resolve().parents[2]
_TORCH = distribution("torch")
_INSTALLED = Path(str(_TORCH.locate_file("")))
_LINKED = ("bin", "include", "lib")
SERIES = load_series()
RELEASE = SERIES.release_of(_TORCH.version, Overlay(Folder(_INSTALLED), _INSTALLED).read_stock)


def environment(stack: Sequence[Patch]) -> Environment:
    """A copy of torch's sources that holds `stack`, before all that this Python imports."""

    def make(root: Path) -> None:
        venv.create(root, symlinks=True)
        site = Environment(root).site_packages
        folders = [*sys.path, str(ROOT / "checks"), str(ROOT / "examples")]
        (site / "installed.pth").write_text("\n".join(map(os.path.abspath, folders)))
        (info,) = _INSTALLED.glob("torch-*.dist-info")
        shutil.copytree(info, site / info.name)
        torch = _INSTALLED / "torch"
        shutil.copytree(torch, site / "torch", ignore=lambda at, _: _LINKED * (at == str(torch)))
        for name in _LINKED:
            (site / "torch" / name).symlink_to(torch / name)
        Environment(root).patch(stack, RELEASE)
        subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", site / "torch"])

    cache = Cache(default_root())
    name = f"installed-{short_digest([sys.path, _TORCH.version, stack_digest(stack)])}"
    return Environment(cache.once(cache.folder(RELEASE.name) / name, make))
