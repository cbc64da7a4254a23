"""A patch as it stands on a branch or in a pull request, and whether that is newer than ours.

A seal, FORM-CONTENT, is taken whenever a copy and patches/ agree. FORM names what patches/ held
and CONTENT what the copy held, so that it shows later which of the two has changed.
"""

import re
from dataclasses import dataclass, replace

from torchquilt.author import Edits, edits_between
from torchquilt.series import Patch, Release, Series, parse_patch
from torchquilt.series.diffs import change_digest, joined, parse_diffs
from torchquilt.submit import mainline, wording
from torchquilt.submit.carrying import Carried, Carrier, Conflict
from torchquilt.system import git, parsing, short_digest


@dataclass(frozen=True)
class Copy(Carried):
    where: str
    """A branch, or the URL of a pull request."""
    seal: str | None


@dataclass(frozen=True)
class Revision:
    """A copy that holds a change which patches/ lacks."""

    copy: Copy
    edits: Edits | None
    """What was done to our form. None if ours does not fit there: a conflict was resolved."""
    clashes: bool
    """Whether patches/ has, or may have, changed too."""


def read_copy(
    repo: git.Repo, ours: Patch, parent: str, tree: str, message: str, where: str, seal: str | None
) -> Copy:
    problem = f"{ours.name}, as it stands in {where}, cannot be kept as a patch"
    with parsing(problem, "Undo that there, then run the command again."):
        patch = replace(ours, diffs=parse_diffs(repo.diff(parent, tree)))
        reworded = replace(patch, message=wording.taken_back(ours, message))
        if not same_words(patch, reworded):
            patch = reworded
        parse_patch(patch.name, patch.render())
    return Copy(patch, parent, tree, where, seal)


def same_words(one: Patch, other: Patch) -> bool:
    return wording.words(wording.message(one)) == wording.words(wording.message(other))


def content(patch: Patch) -> str:
    """Names the wording, and the hunks with their context but not their line numbers."""
    hunks = re.sub(r"(?m)^(index |@@ ).*", "", joined(patch.diffs))
    return short_digest([wording.words(wording.message(patch)), hunks])


def _form(series: Series, base: Release, name: str) -> str:
    port = mainline.own_work(series, base, name)
    return short_digest([content(series.main(name)), port and change_digest(port.diffs)])


def seal(series: Series, base: Release, copy: Patch) -> str:
    return f"{_form(series, base, copy.name)}-{content(copy)}"


def revision(carrier: Carrier, copy: Copy) -> Revision | None:
    """None if the copy is as we left it, or is what we have now, rebased or not."""
    name = copy.patch.name
    form, _, left = (copy.seal or "").partition("-")
    if content(copy.patch) == left:
        return None
    try:
        ours = carrier.carry(name, copy.parent)
    except Conflict:
        edits = None
    else:
        if ours.tree == copy.tree and same_words(ours.patch, copy.patch):
            return None
        edits = edits_between(carrier.clone.repo, ours.tree, copy.tree)
    return Revision(copy, edits, form != _form(carrier.series, carrier.base, name))
