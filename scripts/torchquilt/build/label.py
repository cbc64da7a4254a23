"""Give a wheel that was built from patched sources all that a repacked one has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchquilt.apply import INIT_PY, Overlay, lay, open_wheel, rewrite, unstamped
from torchquilt.series import FileDiff, Patch, Release
from torchquilt.stock import distribution
from torchquilt.system import Draft, Folder, git, log, short_digest


def label(wheel: Path, stack: Sequence[Patch], release: Release) -> Path:
    """Change `wheel` in place, and return its new name.

    The patches are taken off and laid on again, so that the wheel holds the stock files for
    `verify`, `suite` and `revert`. What a patch does outside Python is compiled in, and stays.
    """
    stack = [replace(patch, diffs=patch.source) for patch in stack]
    with open_wheel(wheel) as files:
        (info,) = files.dist_infos()
        # pip does not install a version that it has, so other C++ must give another version.
        contents = short_digest(distribution.recorded_hashes(files, info))[:8]
        version = distribution.local_version(distribution.dist_version(info), f"src{contents}")
        stock = _without(Draft(files), stack)
        draft = stock or Draft(files)
        distribution.set_version_py(draft, version)
        info = distribution.rename(draft, info, version)
        distribution.update_record(draft, info)
        changes = draft.written()
        if stock:
            overlay = Overlay(draft, wheel)
            changes |= overlay.apply(stack, release, {}, own_version=True)
            info = overlay.dist_info or info
    rewrite(wheel, changes, info)
    return wheel.replace(wheel.with_name(distribution.wheel_name(wheel, info)))


def absent(root: Path, stack: Sequence[Patch]) -> list[str]:
    """The patches that the sources plainly lack, whatever their record says."""
    draft, names = Draft(Folder(root)), []
    for patch in reversed(stack):
        if not _fits(draft, patch.fix, "--reverse") and _fits(Draft(draft), patch.fix):
            names.append(patch.name)
    return names


def _without(draft: Draft, stack: Sequence[Patch]) -> Draft | None:
    draft.write(INIT_PY, unstamped(draft.read(INIT_PY) or b""))
    for patch in reversed(stack):
        if not _fits(draft, patch.diffs, "--reverse"):
            log.warning(
                "Your changes overlap %s. The wheel is built from them, but status will not list "
                "its patches, and verify, suite and revert cannot take them off.",
                patch.name,
            )
            return None
    return draft


def _fits(draft: Draft, diffs: Sequence[FileDiff], *options: str) -> bool:
    """Apply `diffs` to `draft`, if they apply."""
    try:
        lay(draft, diffs, *options)
    except git.DoesNotApply:
        return False
    return True
