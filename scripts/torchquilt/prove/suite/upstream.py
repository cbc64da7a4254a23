"""Upstream's test folder: from the user's checkout, or from a recorded source archive."""

import os
import shutil
import subprocess
import tarfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from torchquilt.prove.server import INSIDE
from torchquilt.prove.suite import adapt
from torchquilt.prove.suite.catalog import File, files_in
from torchquilt.series import Release, Series
from torchquilt.stock import read_version
from torchquilt.stock.download import download
from torchquilt.system import Cache, Folder, QuiltError, atomically, faulty
from torchquilt.system.digests import file_sha256, short_digest

MIRROR = "TORCHQUILT_DEBIAN_MIRROR"


@dataclass(frozen=True)
class Tests:
    """A test/ folder as upstream wrote it, for torch `version`."""

    root: Path
    version: Version
    digest: str
    files: Sequence[File]


def from_checkout(checkout: Path, ours: Collection[str]) -> Tests:
    """`ours` are the files that the series adds. They are for `verify`, and are left out."""
    root = checkout / "test"
    files = [file for file in files_in(root) if f"test/{file.path}" not in ours]
    if not files:
        raise QuiltError(
            faulty(checkout, "has none of upstream's distributed tests"),
            advice="Name a checkout of PyTorch, or none for the recorded tests: torchquilt suite",
        )
    sources = {path.relative_to(checkout).as_posix(): path for path in root.rglob("*.py")}
    hashes = {name: file_sha256(path) for name, path in sources.items() if name not in ours}
    version = Version(Version(read_version(Folder(checkout).read, checkout)).base_version)
    return Tests(root, version, short_digest(hashes), files)


def from_archive(cache: Cache, series: Series, release: Release) -> Tests:
    """The release's own tests if their archive is recorded, or else the newest that are."""
    recorded = [r for r in series.releases if r.source]
    if not recorded:
        raise QuiltError(
            "patches/releases.toml records no source archive",
            advice="Name a checkout of PyTorch: torchquilt suite CHECKOUT",
        )
    owner = release if release.source else max(recorded)
    source = owner.source
    assert source
    root = cache.folder(owner.name) / f"tests-{source.sha256[:12]}"

    def fetch(path: Path) -> None:
        url = f"{_mirror().rstrip('/')}/{quote(source.debian)}"
        hint = f", or set {MIRROR} to another mirror"
        with atomically(root.with_suffix(".tar")) as archive:
            download(cache, url, Path(source.debian).name, source.sha256, archive, hint)
            _extract_tests(archive, path)

    return Tests(cache.once(root, fetch), owner.version, source.sha256[:12], files_in(root))


def _mirror() -> str:
    """The Debian mirror that the user names, or else the one that apt uses."""
    if named := os.environ.get(MIRROR):
        return named
    if shutil.which("apt-get"):
        words = ["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]
        for uri in subprocess.run(words, capture_output=True, text=True).stdout.split():
            if uri.startswith("http") and uri.split("/")[3:] == ["debian", ""]:
                return uri
    raise QuiltError(
        "upstream's tests are not in its wheels, and this machine knows no mirror of Debian",
        advice=f"Set {MIRROR} to the address of one, or run: torchquilt suite CHECKOUT",
    )


def _extract_tests(archive: Path, destination: Path) -> None:
    """Without tarfile's extraction filters, which Debian 12's Python 3.11.2 lacks."""
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            parts = Path(member.name).parts
            wanted = parts[1:2] == ("test",) and ".." not in parts and member.isfile()
            if wanted and (source := tar.extractfile(member)):
                target = destination.joinpath(*parts[2:])
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(source.read())


def prepare(cache: Cache, tests: Tests, release: Release, gpus: int) -> tuple[Path, dict[str, str]]:
    """Tests run in a copy: they write files, and a checkout's own torch/ must not be imported.

    Gives the copy, and by path a digest of all that a file's results depend on, apart from torch.
    """
    texts, digests = {}, {}
    for file in tests.files:
        text, helpers = (tests.root / file.path).read_text("utf-8"), ["serve.py"]
        if file.moves_to_cpu and not gpus:
            text = adapt.for_cpu(text)
            helpers.append("quilt_cpu.py")
        elif file.entry.area == "DTensor" and not gpus:
            text = adapt.ungated(text)
        if not release.is_of_line(tests.version):
            text = adapt.for_another_release(text)
            helpers.append("quilt_borrowed.py")
        texts[file.path] = text
        harness = [file_sha256(INSIDE / name) for name in helpers]
        digests[file.path] = short_digest([tests.digest, text, harness, file.entry.variables])
    root = cache.folder(release.name) / f"suite-tests-{short_digest([tests.digest, texts])}"

    def copy(folder: Path) -> None:
        shutil.copytree(tests.root, folder, ignore_dangling_symlinks=True)
        for path, text in texts.items():
            (folder / path).write_text(text, "utf-8")

    return cache.once(root, copy), digests
