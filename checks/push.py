"""What a push proves on real torch. The commit's id picks its share of what takes too long."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from seeded.record import UNSEEN
from torches import the_series
from torchquilt.prove.environments import Environments
from torchquilt.series.model import Series
from torchquilt.series.releases import Release
from torchquilt.system import git
from torchquilt.system.cache import Cache, default_root
from torchquilt.system.errors import QuiltError

T = TypeVar("T")

# Each costs two more imports of torch and two more runs of its tests.
MOST_PROOFS = 6
# A slice has about 19 ops, or 23 tests that pass, so none is without.
CENSUS_SLICES = 40
SUITE_SLICES = 100
# A slice has about 30 chains, 4 models, 60 loops or 24 resumes.
SEEDED_SLICES = 20


def in_turn(items: Sequence[T], turn: int) -> list[T]:
    start = turn % max(len(items), 1)
    return [*items[start:], *items[:start]]


def series_before(repo: git.Repo, base: str | None) -> Series | None:
    """At `base`, or where the branch left origin's main, or at the parent: the first we have."""
    fork = repo.merge_base("HEAD", "origin/main")
    for commit in filter(None, [base, None if fork == repo.resolve() else fork, "HEAD^"]):
        with suppress(QuiltError), tempfile.TemporaryDirectory() as folder:
            repo.archive(repo.resolve(commit), ["patches"], Path(folder, "old.zip"))
            with zipfile.ZipFile(Path(folder, "old.zip")) as archive:
                archive.extractall(folder)
            return the_series(Path(folder, "patches"))
    return None


def changed(series: Series, before: Series | None, release: Release) -> list[str]:
    """The patches whose fix, test or needs differ on `release`. A message does not count."""

    def contents(of: Series | None) -> dict[str, object]:
        if of is None or release not in of.releases:
            return {}
        return {
            patch.name: ({d.path: d.changed_lines for d in patch.diffs}, of.entry(patch.name).needs)
            for patch in of.stack(of.release(release.name))
        }

    old = contents(before)
    return [name for name, now in contents(series).items() if old.get(name) != now]


def other_line(series: Series, changes: dict[Release, list[str]], turn: int) -> Release | None:
    """One that alone shows a change, or else a current one, which gets most patches."""
    others = [r for r in series.releases if r.wheels and r != series.default]
    current = [r for r in others if 2 * len(series.stack(r)) > len(series.stack(series.default))]
    alone = [r for r in others if set(changes[r]) - set(changes[series.default])]
    # A push that changes every line must not always go to the old ones.
    first = alone if len(changes[series.default]) <= MOST_PROOFS else []
    for release in [*in_turn(first, turn), *in_turn(current, turn)]:
        with suppress(QuiltError):  # This machine has no Python for it.
            if Environments(Cache(default_root()), series, release).key:
                return release
    return None


def steps(series: Series, base: str | None) -> Iterator[list[str]]:
    """The arguments of make for each step."""
    repo = git.Repo(series.folder.parent, own=False)
    turn = int(repo.resolve()[:12], 16)
    if (before := series_before(repo, base)) is None:
        print("This clone has no earlier series, so every patch counts as changed.")
    changes = {release: changed(series, before, release) for release in series.releases}
    lines = list(filter(None, [series.default, other_line(series, changes, turn)]))
    # Each changed patch comes once, before any comes a second time.
    first = {name: release for release in reversed(lines) for name in changes[release]}
    again = [(name, r) for r in lines for name in changes[r] if first[name] != r]
    proofs = [*in_turn(list(first.items()), turn), *again][:MOST_PROOFS]
    for release, names in changes.items():
        if left := [name for name in names if (name, release) not in proofs]:
            print(f"Left to the weekly run on {release.name}: {' '.join(left)}")
    for release in lines:
        yield ["verify", f"RELEASE={release.name}", "VERIFY_FLAGS=--green-only"]
        if names := [name for name, on in proofs if on == release]:
            yield ["verify", f"RELEASE={release.name}", f"VERIFY_FLAGS={' '.join(names)}"]
    yield ["census", f"CENSUS_FLAGS=--every {CENSUS_SLICES} --offset {turn % CENSUS_SLICES}"]
    part = f"--every {SEEDED_SLICES} --offset {turn % SEEDED_SLICES}"
    for check in UNSEEN:
        yield [check, f"{check.upper()}_FLAGS={part}"]
    shard = f"{turn % SUITE_SLICES + 1}/{SUITE_SLICES}"
    yield ["suite", f"SUITE_FLAGS=--quick --shard {shard} --timeout 120"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="make push", description=__doc__)
    parser.add_argument(
        "--base", default=os.environ.get("PUSH_BASE"), help="the commit before the push"
    )
    parser.add_argument("--plan", action="store_true", help="print the steps, and run none")
    args = parser.parse_args()
    try:
        commands = [["make", *words] for words in steps(the_series(), args.base)]
    except QuiltError as error:
        sys.exit(f"error: {error}")
    for command in commands:
        print(shlex.join(command), flush=True)
        if not args.plan and (status := subprocess.run(command).returncode):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
