"""Apply a stack of patches: to plain files, or as commits."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torchquilt import git
from torchquilt.diffs import FileDiff
from torchquilt.errors import QuiltError, command
from torchquilt.files import Draft
from torchquilt.patch import Patch, with_trailers
from torchquilt.releases import Release

TRAILER = "Torchquilt-Patch"
_TRAILER_LINE = re.compile(rf"^{TRAILER}: *(\S+) *(\S*).*\n?", re.MULTILINE)
_IN_WHEELS = re.compile(r"(torch|functorch|torchgen)/.*\.pyi?")
_BESIDE_WHEELS = ("test/", "docs/", "benchmarks/")


def is_python_source(path: str) -> bool:
    return bool(_IN_WHEELS.fullmatch(path))


def joined(diffs: Iterable[FileDiff]) -> str:
    return "".join(diff.text for diff in diffs)


def for_wheel(stack: Sequence[Patch]) -> list[Patch]:
    """The stack without its tests and docs. Refuses a change that a built torch cannot take."""
    shipped = []
    for patch in stack:
        diffs = tuple(diff for diff in patch.diffs if not diff.path.startswith(_BESIDE_WHEELS))
        if others := [diff.path for diff in diffs if not is_python_source(diff.path)]:
            raise QuiltError(
                f"{patch.name} changes more than torch's Python, so a built torch cannot take it",
                *others,
                advice="Nothing was changed. Patch the sources and build those: "
                "torchquilt apply CHECKOUT",
            )
        shipped.append(replace(patch, diffs=diffs))
    return shipped


@contextmanager
def explaining_misfit(
    patch: Patch, release: Release, where: object, port: Path | None = None
) -> Iterator[None]:
    try:
        yield
    except git.DoesNotApply as error:
        raise QuiltError(
            f"{patch.name} does not apply to {where} (torch {release.name})",
            str(error),
            advice="Nothing was changed. To carry the series there: "
            + command("torchquilt", "port", port or release.name),
        ) from error


def apply_to_draft(draft: Draft, stack: Sequence[Patch], release: Release, where: object) -> None:
    for patch in stack:
        if patch.diffs:
            with explaining_misfit(patch, release, where):
                git.apply_diff(draft, [diff.path for diff in patch.diffs], joined(patch.diffs))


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
