"""Describe a release that the series has never seen, from the package index or a checkout."""

from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from torchquilt.apply import Checkout
from torchquilt.series import Release, Series, nearest
from torchquilt.stock import offers, open_sources, read_commit, take_snapshot
from torchquilt.system import Cache, QuiltError, Refusal


def from_index(cache: Cache, series: Series, version: Version) -> Release:
    # Windows is left out: the tool needs POSIX, and torch has no NCCL there.
    offered = offers(cache, str(version)).items()
    wheels = {name: digest for name, (_, digest) in offered if digest and "-win" not in name}
    if not wheels:
        raise Refusal(
            f"the package index has no wheel of torch {version}, or gives no hash for it",
            advice="Check the version, or run: torchquilt port CHECKOUT",
        )
    name = Version(next(iter(wheels)).split("-")[1]).public
    release = Release(name, "", nearest(series.releases, version).requires, wheels)
    with open_sources(cache, release) as sources:
        return replace(release, commit=read_commit(sources))


def from_checkout(cache: Cache, series: Series, path: Path) -> Release:
    """The commit below our patches, if any, named by the checkout's version.txt."""
    if not (path / ".git").exists():
        raise QuiltError(
            f"{path} is not a git checkout",
            advice="Name a version of torch or a clone of PyTorch: torchquilt port RELEASE",
        )
    checkout = Checkout(path)
    for release in series.releases:
        if release.wheels and release.commit == checkout.base:
            return release
    release = from_commit(series, checkout.version, checkout.base)
    take_snapshot(cache, release, path)
    return release


def from_commit(series: Series, called: str, commit: str) -> Release:
    """A base without wheels, for a commit whose version.txt says `called`."""
    version = Version(Version(called).public)
    if any(release.wheels and release.version == version for release in series.releases):
        # The release with other commits on it.
        version = Version(f"{version}.post0")
    return Release(str(version), commit, nearest(series.releases, version).requires, {})
