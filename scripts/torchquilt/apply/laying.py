"""Lay a stack of patches on a draft of plain files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.version import Version

from torchquilt.apply.places import check_result
from torchquilt.series import FileDiff, Patch, Release, is_python_source
from torchquilt.system import Draft, Refusal, command, git, with_lf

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


def described(release: Release, version: str | None) -> str:
    """For a torch that calls itself `version`, and gets the patches of `release`."""
    if version is None or Version(version).base_version == release.version.base_version:
        return f"torch {release.name}"
    return f"torch {version}, with the patches for {release.name}"


@contextmanager
def explaining_misfit(
    patch: Patch,
    release: Release,
    where: object,
    version: str | None = None,
    checkout: Path | None = None,
) -> Iterator[None]:
    try:
        yield
    except git.DoesNotApply as error:
        port = checkout or (Version(version).base_version if version else release.name)
        raise Refusal(
            f"{patch.name} does not apply to {where} ({described(release, version)})",
            str(error),
            advice=f"To carry the series there: {command('torchquilt', 'port', port)}",
        ) from error


def lay(draft: Draft, diffs: Sequence[FileDiff], *options: str) -> None:
    """Raises DoesNotApply. A file keeps its line ends, which are CRLF in a wheel for Windows."""
    # git gets names without folders: making and removing those would take longer than it does.
    names = {diff.path: quote(diff.path, safe="") for diff in diffs}
    before = {path: draft.read(path) for path in names}
    files = tuple((name, with_lf(before[path])) for path, name in names.items())
    text = "".join(diff.head(names[diff.path]) + diff.body for diff in diffs)
    try:
        patched = git.patched_files(files, text, *options) if diffs else {}
    except git.DoesNotApply as error:
        raise git.DoesNotApply(unquote(str(error))) from error
    for path, name in names.items():
        data, crlf = patched[name], b"\r\n" in (before[path] or b"")
        draft.write(path, data.replace(b"\n", b"\r\n") if data and crlf else data)


def apply_to_draft(
    draft: Draft,
    stack: Sequence[Patch],
    release: Release,
    where: object,
    version: str | None = None,
) -> None:
    for patch in stack:
        if patch.diffs:
            with explaining_misfit(patch, release, where, version):
                lay(draft, patch.diffs)
                check_result(patch, draft.read)
