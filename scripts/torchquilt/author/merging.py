"""Fit a change to a git tree: with exact context if it can be, else by a three-way merge."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from torchquilt.series import FileDiff, joined
from torchquilt.system import Changes, git

Edits = dict[str, tuple[bytes | None, bytes | None]]
"""By path, a whole file before and after. None is a file that does not exist."""


@dataclass(frozen=True)
class Source:
    """One form of a patch."""

    diffs: Sequence[FileDiff]
    edits: Callable[[], Edits]
    """The same on its true base. Asked for only to merge, since it may take a download."""


def edits_between(repo: git.Repo, old: str, new: str) -> Edits:
    paths = repo.paths_between(old, new)
    before, after = repo.blobs(old, paths), repo.blobs(new, paths)
    return {path: (before[path], after[path]) for path in paths}


def merge(repo: git.Repo, tree: str, edits: Edits) -> str:
    """Raises DoesNotApply."""
    changes: Changes = {}
    conflicts = []
    for path, ours in repo.blobs(tree, list(edits)).items():
        before, after = edits[path]
        if ours in (before, after):
            changes[path] = after
        elif ours is None or before is None or after is None:
            conflicts.append(f"{path}: it was added, moved or deleted on one side")
        elif (merged := git.merge_file(ours, before, after)) is None:
            conflicts.append(f"{path}: both sides change the same lines")
        else:
            changes[path] = merged
    if conflicts:
        raise git.DoesNotApply("\n".join(conflicts))
    return repo.tree_with_files(tree, changes)


def exactly(repo: git.Repo, tree: str, diffs: Sequence[FileDiff], *options: str) -> str | None:
    with suppress(git.DoesNotApply):
        return repo.tree_with(tree, joined(diffs), *options)
    return None


def fit(repo: git.Repo, tree: str, *sources: Source) -> str:
    """`tree` with the first source that fits. Raises DoesNotApply, for the first source."""
    for source in sources:
        if result := exactly(repo, tree, source.diffs):
            return result
    errors = []
    for source in sources:
        try:
            return merge(repo, tree, source.edits())
        except git.DoesNotApply as error:
            errors.append(error)
    raise errors[0]
