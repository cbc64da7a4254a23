"""Calls to uv, which knows the user's package index and Python installations."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from torchquilt.system.cache import Cache
from torchquilt.system.errors import Refusal

RUNNING_PYTHON = "{}.{}".format(*sys.version_info) + "t" * ("t" in sys.abiflags)


class UvError(Refusal):
    """The first detail is what uv said."""


def run(cache: Cache, *args: str | Path, doing: str, stdin: str = "") -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    # pyenv's shims answer only for the selected Python, so uv is shown the others.
    path = [os.environ.get("PATH", ""), *map(str, sorted(pyenv.glob("versions/*/bin")))]
    folder = Path(os.environ.get("UV_CACHE_DIR") or cache.uv_folder).absolute()
    result = subprocess.run(
        [find_uv_bin(), "--no-progress", "--no-python-downloads", *args],
        input=stdin,
        capture_output=True,
        text=True,
        # Away from the caller's project, whose settings are not meant for us.
        cwd="/",
        env={**os.environ, "UV_CACHE_DIR": str(folder), "PATH": os.pathsep.join(path)},
    )
    if result.returncode:
        raise UvError(
            f"cannot {doing}",
            result.stderr[max(result.stderr.find("error"), 0) :].strip(),
            advice="Check the network (UV_DEFAULT_INDEX names a mirror) "
            "and the free space (torchquilt cache), then run the command again.",
        )
    return result.stdout


def find_python(cache: Cache, request: str) -> Path | None:
    """An installed interpreter, by its version or its path."""
    if request == RUNNING_PYTHON:
        return Path(sys.executable).resolve()
    try:
        found = run(cache, "python", "find", "--system", "--", request, doing="find Python")
    except UvError:
        return None
    return Path(found.strip()).resolve()


def clean_cache(cache: Cache) -> None:
    """Empty the cache that uv keeps for us. One that the user named in UV_CACHE_DIR stays."""
    if cache.uv_folder.exists():
        run(cache, "cache", "clean", f"--cache-dir={cache.uv_folder}", doing="free uv's cache")
