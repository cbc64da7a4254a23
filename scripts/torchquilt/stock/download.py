"""Official wheels: find them on the package index, fetch them, and check their hashes."""

import http.client
import shutil
import sys
import tomllib
import urllib.error
import urllib.request
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from torchquilt.series import Release, python_of
from torchquilt.system import Cache, QuiltError, Refusal, atomically, file_sha256, log, uv
from torchquilt.system.uv import RUNNING_PYTHON

_NETWORK = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)


def offers(cache: Cache, version: str, minor: int = 8) -> dict[str, tuple[str, str | None]]:
    """By file name, the URL and hash of each wheel on the index for Python 3.`minor` and later."""
    try:
        lock = uv.run(
            cache,
            *("pip", "compile", "-", "--no-deps", "--universal", "--format=pylock.toml"),
            *(f"--python={sys.executable}", f"--python-version=3.{minor}"),
            # An extra index may have only builds such as 2.16.0+cpu, which `==` would admit.
            "--index-strategy=unsafe-first-match",
            stdin=f"torch==={version}",
            doing=f"find torch {version} on the package index",
        )
    except uv.UvError as error:
        if "no version of torch" in " ".join(error.details[0].split()):
            return {}
        # uv refuses outright when torch's own lower bound on Python is above the one asked for.
        if "requested Python version" not in error.details[0] or minor > 30:
            raise
        return offers(cache, version, minor + 1)
    found = {}
    for wheel in tomllib.loads(lock)["packages"][0].get("wheels", []):
        url = wheel.get("url") or Path("/", wheel["path"]).as_uri()
        name = unquote(PurePosixPath(urlsplit(url).path).name)
        found[name] = url, wheel.get("hashes", {}).get("sha256")
    return found


def native_wheel(release: Release, python: str | None) -> str:
    """The name of this platform's wheel for `python`: by default the running one, or the newest."""
    wheels = release.native_wheels()
    chosen = python or (RUNNING_PYTHON if RUNNING_PYTHON in wheels else next(iter(wheels), ""))
    if chosen not in wheels:
        raise QuiltError(
            f"torch {release.name} has no recorded wheel for Python {python or RUNNING_PYTHON} "
            "on this platform",
            f"There are wheels for: {', '.join(wheels) or 'no Python'}",
            advice="Name one of those with --python, or a wheel of your own with --from FILE.",
        )
    return wheels[chosen]


def fetch(cache: Cache, release: Release, name: str) -> Path:
    """A recorded wheel, from the cache if it is there and still has the recorded hash."""
    path = cache.folder(release.name) / name
    with cache.lock(path):
        if path.exists() and file_sha256(path) == release.wheels[name]:
            return path
        offered = offers(cache, release.name, int(python_of(name)[2:].rstrip("t")))
        if name not in offered:
            raise QuiltError(
                f"the package index does not offer {name}",
                advice="Set UV_DEFAULT_INDEX to an index that does, or pass --from FILE.",
            )
        with atomically(path) as partial:
            hint = "; if that fails too, set UV_DEFAULT_INDEX to another index"
            download(cache, offered[name][0], name, release.wheels[name], partial, hint)
    return path


def download(cache: Cache, url: str, name: str, sha256: str, destination: Path, hint: str) -> None:
    """`hint` ends the advice for a download with another hash than `sha256`."""
    try:
        with urllib.request.urlopen(url, timeout=180) as response, destination.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            log.info("Downloading %s (%d MB)", name, size // 10**6)
            with cache.progress(response, size, "Downloading") as stream:
                shutil.copyfileobj(stream, file, 1 << 20)
    except _NETWORK as error:
        advice = "Check the network, then run the command again."
        raise Refusal(f"cannot download {name}", str(error), advice=advice) from error
    if (actual := file_sha256(destination)) != sha256:
        raise QuiltError(
            f"the download of {name} does not have the recorded hash",
            f"recorded: {sha256}",
            f"received: {actual}",
            advice=f"It was discarded. Run the command again{hint}.",
        )
