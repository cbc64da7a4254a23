"""Lay a stack of patches on a draft of plain files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torchquilt.apply.places import check_result
from torchquilt.series import FileDiff, Patch, Release, is_python_source, joined
from torchquilt.system import Draft, Refusal, command, git

_BESIDE_WHEELS = ("test/", "docs/", "benchmarks/")


def for_wheel(stack: Sequence[Patch]) -> list[Patch]:
    """The stack without its tests and docs. Refuses a change that a built torch cannot take."""
    shipped = []
    for patch in stack:
        diffs = tuple(diff for diff in patch.diffs if not diff.path.startswith(_BESIDE_WHEELS))
        if others := [diff.path for diff in diffs if not is_python_source(diff.path)]:
            raise Refusal(
                f"{patch.name} changes more than torch's Python, so a built torch cannot take it",
                *others,
                advice="Patch the sources and build those: torchquilt apply CHECKOUT",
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
        raise Refusal(
            f"{patch.name} does not apply to {where} (torch {release.name})",
            str(error),
            advice="To carry the series there: "
            + command("torchquilt", "port", port or release.name),
        ) from error


def lay(draft: Draft, diffs: Sequence[FileDiff], *options: str) -> None:
    """Raises DoesNotApply."""
    if files := tuple((diff.path, draft.read(diff.path)) for diff in diffs):
        for path, data in git.patched_files(files, joined(diffs), *options).items():
            draft.write(path, data)


def apply_to_draft(draft: Draft, stack: Sequence[Patch], release: Release, where: object) -> None:
    for patch in stack:
        if patch.diffs:
            with explaining_misfit(patch, release, where):
                lay(draft, patch.diffs)
                check_result(patch, draft.read)
