"""After a change on one release, bring the other releases' ports and the records up to date."""

import functools
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from torchquilt.apply import result_digest
from torchquilt.author.merging import Edits, Source, edits_between, exactly, fit, merge
from torchquilt.author.trimming import trimmed
from torchquilt.series import RESULTS, STOCK_HASHES, Forms, Patch, Release, Series
from torchquilt.series.diffs import FileDiff, change_digest, joined, parse_diffs
from torchquilt.series.folder import as_stored
from torchquilt.stock import has_sources, open_sources
from torchquilt.stock.sources import source_hashes
from torchquilt.system import Cache, Changes, git, log, scratch


def follow(cache: Cache, old: Series, new: Series, edited: Release) -> Series:
    """`new`, which is `old` as changed on `edited`, with that change wherever it merges."""
    results = {release: new.results(release) for release in new.releases}
    order, default = new.releases.index, new.releases.index(new.default)
    with scratch() as folder:
        follower = _Follower(cache, folder, old, new, edited)
        # A port builds on its neighbour's, which must have been trimmed by then.
        for release in sorted(new.releases, key=lambda r: (r != edited, abs(order(r) - default))):
            if release.wheels and (release == edited or _is_affected(old, new, release)):
                forms, results[release] = follower.rebuild(new, release)
                new = new.with_forms(forms)
    lines = [
        f"{release.name} {results[release][patch.name]} {patch.name}\n"
        for release in new.releases
        for patch in new.stack(release)
        if patch.name in results[release]
    ]
    records = {RESULTS: "".join(lines).encode(), STOCK_HASHES: stock_hashes(cache, new, edited)}
    return as_stored(new.with_files(records))


def stock_hashes(cache: Cache, series: Series, afresh: Release) -> bytes:
    """Only the release at hand and missing lines are read from the sources."""
    lines = []
    for release in series.releases:
        known = {} if release == afresh else series.stock_hashes(release)
        diffs = [diff for patch in series.stack(release) for diff in patch.diffs]
        paths = {diff.path for diff in diffs} - {diff.path for diff in diffs if diff.creates}
        if paths - known.keys() and has_sources(cache, release):
            with open_sources(cache, release) as sources:
                known = source_hashes(sources, paths)
        lines += [f"{release.name} {known[path]} {path}\n" for path in sorted(paths & known.keys())]
    return "".join(lines).encode()


def _is_affected(old: Series, new: Series, release: Release) -> bool:
    def inputs(series: Series) -> list[object]:
        names = [patch.name for patch in series.stack(release)]
        forms = [(series.main(name), series.neighbours_form(name, release)) for name in names]
        return [(form.name, form.message, form.diffs) for pair in forms for form in pair]

    recorded = new.results(release)
    return (
        release not in old.releases
        or inputs(old) != inputs(new)
        or any(not recorded.get(p.name, "").startswith(p.source_digest) for p in new.stack(release))
    )


class _Follower:
    """Works in a repository that has only the files that patches touch."""

    def __init__(self, cache: Cache, root: Path, old: Series, new: Series, edited: Release) -> None:
        self._cache, self._old, self._new, self._edited = cache, old, new, edited
        self._repo = git.Repo(root, own=True)
        self._repo.init("scratch")
        stacks = [series.stack(release) for series in (old, new) for release in series.releases]
        self._paths = {diff.path for stack in stacks for patch in stack for diff in patch.diffs}
        self._stock_tree = functools.cache(self._import)

    def rebuild(self, series: Series, release: Release) -> tuple[Forms, dict[str, str]]:
        """The release's ports, and the digest of each result."""
        forms: Forms = {}
        results, tree = {}, self._stock_tree(release)
        for form in series.stack(release):
            name, main = form.name, series.main(form.name)
            try:
                form, after = self._carry(form, release, tree)
            except git.DoesNotApply as error:
                remedy = f"torchquilt port {release.name}"
                log.warning("%s conflicts on %s (%s). Run: %s", name, release.name, error, remedy)
                break
            exact = parse_diffs(self._repo.diff(tree, after))
            files = self._repo.blobs(after, [diff.path for diff in exact])
            diffs = self._close(exact, tree, files, main, series.neighbours_form(name, release))
            # Cut context or another's line numbers could lead a hunk astray.
            diffs = diffs if exactly(self._repo, tree, diffs) == after else exact
            form = replace(form, diffs=diffs, base=release.name, review=None)
            is_main = (set(diffs), form.message) == (set(main.diffs), main.message)
            forms[name, release] = None if is_main else form.as_port_of(main)
            results[name] = result_digest(form, files.get)
            tree = after
        return forms, results

    def _carry(self, form: Patch, release: Release, tree: str) -> tuple[Patch, str]:
        """The form's message and origin, and the tree with it. Raises DoesNotApply."""
        old, name, main = self._old, form.name, self._new.main(form.name)
        known = release in old.releases and name in old.entries and old.is_patched(name, release)
        if release == self._edited or not known:
            form = replace(form, origin=form.origin or main.digest)
            return form, self._repo.tree_with(tree, joined(form.diffs))
        before, was = old.form(name, release), old.main(name)
        origin = form.origin or was.digest
        message = main.message if before.message == was.message else before.message
        renewed = main.digest if origin == was.digest else origin
        current = replace(form, message=message, origin=renewed)
        ours = Source(before.diffs, partial(self._edits, old, release, name))
        if change_digest(was.diffs) == change_digest(main.diffs):
            return current, fit(self._repo, tree, ours, *self._main_if_alike(before))
        with suppress(git.DoesNotApply):
            if sources := self._main_if_alike(before):
                return current, fit(self._repo, tree, *sources)
        after = fit(self._repo, tree, ours)
        try:
            return current, merge(self._repo, after, self._change_to(name))
        except git.DoesNotApply as error:
            remedy = f"torchquilt edit --release {release.name}"
            log.warning("%s keeps its form on %s (%s). See: %s", name, release.name, error, remedy)
            return replace(current, origin=origin), after

    def _main_if_alike(self, before: Patch) -> list[Source]:
        """A form with no lines of its own can be made again from the main form."""
        name = before.name
        if change_digest(before.diffs) != change_digest(self._old.main(name).diffs):
            return []
        edits = partial(self._edits, self._new, self._new.home(name), name)
        return [Source(self._new.main(name).diffs, edits)]

    def _change_to(self, name: str) -> Edits:
        """What has been done to the main form, apart from what was done below it."""
        if (home := self._new.home(name)) not in self._old.releases:
            raise git.DoesNotApply("its main form has moved")
        old = self._step(self._old, home, name)[1]
        below, new = self._step(self._new, home, name)
        with suppress(git.DoesNotApply):
            edits = partial(self._edits, self._old, home, name)
            old = fit(self._repo, below, Source(self._old.form(name, home).diffs, edits))
        return edits_between(self._repo, old, new)

    def _edits(self, series: Series, release: Release, name: str) -> Edits:
        return edits_between(self._repo, *self._step(series, release, name))

    def _step(self, series: Series, release: Release, name: str) -> tuple[str, str]:
        """The trees before and after a patch."""
        tree = self._stock_tree(release)
        for patch in series.stack(release):
            if (after := exactly(self._repo, tree, patch.diffs)) is None:
                break
            if patch.name == name:
                return tree, after
            tree = after
        raise git.DoesNotApply(f"it is not among the patches that fit {release.name}")

    def _close(
        self, exact: tuple[FileDiff, ...], tree: str, after: Changes, main: Patch, neighbour: Patch
    ) -> tuple[FileDiff, ...]:
        """As close to those forms as will serve, so that less has to be stored."""
        known = {(diff.path, diff.bodies): diff for diff in (*main.diffs, *neighbour.diffs)}

        def close(diff: FileDiff) -> FileDiff:
            others = [d for d in neighbour.diffs if d.path == diff.path or d.path not in after]
            old = self._repo.blob(tree, diff.path)
            return trimmed(diff, others, old or b"", after[diff.path] or b"")

        return tuple(known.get((diff.path, diff.bodies)) or close(diff) for diff in exact)

    def _import(self, release: Release) -> str:
        with open_sources(self._cache, release) as sources:
            files = [(path, sources.read(path) or b"") for path in self._paths & sources.names]
        return self._repo.import_files(release.name, "stock", files)
