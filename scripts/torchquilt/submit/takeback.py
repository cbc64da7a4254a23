"""Bring changes that were made on main, in review, into the patches' main forms."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from torchquilt.apply import commit_patch
from torchquilt.author import Source, WorkTree, edits_between, fit, merge, with_commits
from torchquilt.series import Series
from torchquilt.submit.copies import Revision
from torchquilt.system import Cache, git, scratch


def as_source(repo: git.Repo, revision: Revision) -> Source:
    copy = revision.copy
    return Source(copy.patch.diffs, partial(edits_between, repo, copy.parent, copy.tree))


def take_back(
    cache: Cache, series: Series, clone: git.Repo, revisions: Mapping[str, Revision]
) -> tuple[Series, set[str]]:
    """The revised series, and the patches whose change their own release could not take."""
    series = series.with_mains(
        replace(series.main(name), message=r.copy.patch.message) for name, r in revisions.items()
    )
    homes = {name: series.home(name) for name, r in revisions.items() if r.edits != {}}
    missed: set[str] = set()
    for release in sorted({home for home in homes.values() if home.wheels}):
        here = {name: revisions[name] for name, home in homes.items() if home == release}
        with scratch() as folder:
            tree = WorkTree(cache, release, folder / "tree")
            try:
                taken = _rebuild(tree, series, clone, here)
            except git.DoesNotApply:
                taken = set()
            series = with_commits(tree, series) if taken else series
        missed |= here.keys() - taken
    return series, missed


def _rebuild(
    tree: WorkTree, series: Series, clone: git.Repo, revisions: Mapping[str, Revision]
) -> set[str]:
    """As a rebase with fixups would. Raises DoesNotApply if a patch above no longer fits."""
    repo = tree.repo
    old = tip = tree.stock(tree.release)
    taken = set()
    for patch in series.stack(tree.release):
        before, old = old, tree.commit(old, patch)
        revision = revisions.get(patch.name)
        ours = Source(patch.diffs, partial(edits_between, repo, before, old))
        try:
            result = fit(repo, tip, ours)
        except git.DoesNotApply:
            if not revision:
                raise
            # It conflicts with a change below it, and the copy has that resolved.
            result = fit(repo, tip, as_source(clone, revision))
            taken.add(patch.name)
        else:
            if revision and revision.edits:
                # Upstream's own tests and docs are not in a release's sources.
                edits = {
                    path: edit
                    for path, edit in revision.edits.items()
                    if not path.startswith(("test/", "docs/"))
                    or repo.blob(result, path) is not None
                    or edit[0] is None
                }
                with suppress(git.DoesNotApply):
                    result = merge(repo, result, edits)
                    taken |= {patch.name} if edits else set()
        tip = commit_patch(repo, result, tip, replace(patch, message=patch.whole_message))
    tree.reset(tip, tree.marks)
    return taken
