"""A patch as a commit, which a trailer names."""

import re

from torchquilt.series import Patch, with_trailers
from torchquilt.system import git

TRAILER = "Torchquilt-Patch"
_TRAILER_LINE = re.compile(rf"^{TRAILER}: *(\S+) *(\S*).*\n?", re.MULTILINE)


def commit_patch(repo: git.Repo, tree: str, parent: str, patch: Patch, seal: str = "") -> str:
    """Commit `tree` as `patch`, with a trailer that holds its name and, if given, a seal."""
    message = with_trailers(patch.message, f"{TRAILER}: {patch.name} {seal}".rstrip())
    return repo.commit_tree(tree, parent, patch.author, patch.date, message)


def read_trailer(commit: git.Commit) -> tuple[str, str] | None:
    """The name and the seal of the patch that a commit holds."""
    match = _TRAILER_LINE.search(commit.message)
    return (match[1], match[2]) if match else None


def without_trailer(message: str) -> str:
    return _TRAILER_LINE.sub("", message).strip()
