"""A user's git checkout of PyTorch as a target: one commit a patch."""

import functools
import json
import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from torchquilt.apply.commits import TRAILER, commit_patch, read_trailer
from torchquilt.apply.laying import explaining_misfit
from torchquilt.apply.overlay import Status
from torchquilt.apply.places import check_result
from torchquilt.apply.stamp import INIT_PY, stamped
from torchquilt.series import Patch, Release, Series, change_digest, joined, parse_diffs
from torchquilt.stock import read_version
from torchquilt.system import Folder, Refusal, atomically, command, git, transaction


def _seal(diff: str) -> str:
    try:
        return change_digest(parse_diffs(diff))
    except ValueError:
        return "amended"


class Checkout:
    """Our commits carry a trailer with a seal: the digest of the fix, and that of the commit.

    Commits of the user's above ours are replayed on the new stack, never dropped.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.repo = git.Repo(root, own=False)
        self._read = functools.cache(self.repo.read)
        self._pending = self.repo.git_path("torchquilt-pending")
        if self._pending.exists():
            self.repo.drop_locks()
            self._settle()
        self.version = read_version(Folder(root).read, root)
        self.head = self.repo.resolve()
        ours = self.repo.log(f"--grep=^{TRAILER}: ", self.head)
        if ours and not ours[0].parents:
            raise Refusal(
                f"the history of {root} is cut off within the series' commits",
                advice="Fetch more of it: " + self.repo.command("fetch", "--deepen=200"),
            )
        self.base = ours[0].parents[0] if ours else self.head
        commits = self.repo.log(f"{self.base}..{self.head}") if ours else []
        self._ours = {commit: trailer for commit in commits if (trailer := read_trailer(commit))}
        self._theirs = [commit for commit in commits if commit not in self._ours]

    def release(self, series: Series) -> Release:
        # The version.txt of a patch release may still name the first release of its branch.
        exact = [release for release in series.releases if release.commit == self.base]
        stock = partial(self.repo.blob, self.base)
        return exact[0] if exact else series.release_of(self.version, stock, self.root)

    def status(self) -> Status:
        digests = {name: seal.partition("-")[0] for name, seal in self._ours.values()}
        touched = self.repo.paths_between(self.base, self.head)
        edited = [path for path in self.repo.uncommitted(untracked=False) if path in touched]
        edited += [f"commit {commit.id[:12]}" for commit in self._amended]
        reverts = "\n".join(commit.message for commit in self._theirs)
        edited += [f"commit {c.id[:12]} was reverted" for c in self._ours if c.id in reverts]
        theirs = len(self._theirs) + len(self._ours) - len(digests)
        notes = [f"{theirs} of the commits above {self.base[:12]} are yours"] if theirs else []
        return Status("git checkout", self.version, None, digests, edited, notes)

    def mailed(self, series: Series) -> list[str]:
        """The patches that `git am` has applied: it keeps their subjects, and adds no trailer."""
        commits = self.repo.log("--grep=^Upstream-Status: ", self.base)
        subjects = {commit.message.partition("\n")[0] for commit in commits}
        # Without -k, it drops a subject's [Tag].
        return [
            name
            for name in series.entries
            if subjects & {(own := series.main(name).subject), re.sub(r"^(\[.*?\] *)+", "", own)}
        ]

    def apply(
        self, series: Series, release: Release, stack: Sequence[Patch], *, check: bool, force: bool
    ) -> bool:
        self._require_clean(force)
        if mailed := [name for name in self.mailed(series) if name in {p.name for p in stack}]:
            raise Refusal(
                f"{self.root} already has patches of the series, from git am",
                *mailed[:10],
                advice=f"Start a branch below their commits; see: {self.repo.command('log')}",
            )
        tip = self.base
        for patch in stack:
            with explaining_misfit(patch, release, self.root, self.version, self.root):
                tip = self._commit(tip, patch, stack)
        return self._move_to(tip, check)

    def revert(self, *, force: bool) -> bool:
        if self.base == self.head:
            return False
        self._require_clean(force)
        return self._move_to(self.base, check=False)

    def _commit(self, parent: str, patch: Patch, stack: Sequence[Patch]) -> str:
        tree = self.repo.tree_with(parent, joined(patch.diffs))
        check_result(patch, self.repo.blobs(tree, [diff.path for diff in patch.source]).get)
        if patch is stack[-1]:
            source = stamped(INIT_PY, self.repo.blob(tree, INIT_PY) or b"", stack)
            tree = self.repo.tree_with_files(tree, {INIT_PY: source})
        seal = f"{patch.digest}-{_seal(self.repo.diff(parent, tree))}"
        return commit_patch(self.repo, tree, parent, patch, seal)

    @cached_property
    def _amended(self) -> list[git.Commit]:
        diffs = zip(self._ours.items(), self.repo.diffs(self._ours), strict=True)
        return [c for (c, (_, seal)), diff in diffs if seal.partition("-")[2] != _seal(diff)]

    def _require_clean(self, force: bool) -> None:
        self.repo.require_committed(untracked=False)
        if not force and self._amended:
            raise Refusal(
                f"{self.root} has commits of the series that were amended since",
                *map(str, self._amended),
                advice=f"Keep them ({self.repo.command('branch', 'amended')}), "
                "then run the command again with --force.",
            )

    def _move_to(self, tip: str, check: bool) -> bool:
        wanted = self.repo.log(f"{self.base}..{tip}")
        # The message holds the seal, so equal messages mean equal changes.
        if [c.message for c in wanted] == [c.message for c in self._ours] and not self._amended:
            return False
        new = self._replay(tip)
        paths = self.repo.paths_between(self.head, new)
        read, tracked = Folder(self.root).read, self._read(self.head, *paths)
        if blocking := [path for path in paths if read(path) not in (None, tracked[path])]:
            raise Refusal(
                f"{self.root} has untracked files where the series puts its own",
                *blocking,
                advice=f"Move them away, or run: {self.repo.command('stash', '-u')}",
            )
        transaction.check_inside(self.root, dict.fromkeys(paths))
        if not check:
            self._switch(new, paths)
        return True

    def _replay(self, tip: str) -> str:
        for commit in self._theirs:
            try:
                if len(commit.parents) > 1:
                    raise git.DoesNotApply("it is a merge")
                diff = self.repo.diff(commit.parents[0], commit.id, binary=True)
                tree = self.repo.tree_with(tip, diff)
            except git.DoesNotApply as error:
                switch = self.repo.command("switch", "-c", "stock", self.base[:12])
                raise Refusal(
                    f"your commit {commit.id[:12]} above the series cannot be moved with it",
                    str(error),
                    advice="Start a branch below the series, and cherry-pick "
                    f"your commits later: {switch}",
                ) from error
            tip = self.repo.commit_tree(tree, tip, commit.author, commit.date, commit.message)
        return tip

    def _switch(self, new: str, paths: list[str]) -> None:
        """Moving the branch is the one step that counts: `_settle` makes the rest follow it."""
        if (lock := Path(f"{self.repo.git_path('index')}.lock")).exists():
            raise Refusal(
                f"another git is at work in {self.root}",
                advice=f"Wait for it, or if it died: {command('rm', lock)}",
            )
        with atomically(self._pending) as pending:
            pending.write_text(json.dumps({"commits": [self.head, new], "paths": paths}))
        try:
            transaction.commit(self.root, self._read(new, *paths))
            self.repo.move_head(self.head, new, "torchquilt")
            try:
                self.repo.reset_index(paths)
            except git.GitError:
                self.repo.move_head(new, self.head, "torchquilt: undo")
                raise
        finally:
            self._settle()

    def _settle(self) -> None:
        pending = json.loads(self._pending.read_text())
        head, files = self.repo.resolve(), Folder(self.root)
        if head in pending["commits"]:
            known = {commit: self._read(commit, *pending["paths"]) for commit in pending["commits"]}
            changes = {
                path: data
                for path, data in known[head].items()
                if files.read(path) in {side[path] for side in known.values()} - {data}
            }
            transaction.commit(self.root, changes)
            self.repo.reset_index(pending["paths"])
        self._pending.unlink()
