"""Put patches on a tree of upstream's main, each from the best form that the series has."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from torchquilt.author import Edits, Source, exactly, fit
from torchquilt.series import Patch, Release, Series, joined, parse_diffs
from torchquilt.stock import open_sources
from torchquilt.submit import mainline
from torchquilt.submit.clone import MAIN, Clone
from torchquilt.system import Cache, Refusal, command, git


class Conflict(Refusal):
    """One patch cannot be put on main. The others may be."""


@dataclass(frozen=True)
class Carried:
    patch: Patch
    """The main form's message, with the diff between the two trees."""
    parent: str
    tree: str


class Carrier:
    def __init__(
        self,
        cache: Cache,
        series: Series,
        clone: Clone,
        base: Release,
        revised: Mapping[str, Source],
    ) -> None:
        """`revised` has the patches that review has changed, which no older form may stand for."""
        self.series, self.base, self.clone = series, base, clone
        self._cache, self._revised = cache, revised
        self.carry = functools.cache(self._carry)
        self.stock = clone.repo.resolve(f"{base.commit}^{{tree}}")

    def _carry(self, name: str, parent: str) -> Carried:
        """Raises Conflict."""
        try:
            tree = fit(self.clone.repo, parent, *self._sources(name))
        except git.DoesNotApply as error:
            raise self._conflict(name, str(error)) from None
        main = self.series.main(name)
        patch = replace(main, diffs=parse_diffs(self.clone.repo.diff(parent, tree)))
        if not patch.diffs or (main.fix and not patch.fix):
            raise Conflict(
                f"{name} has nothing left to fix on {MAIN}",
                advice="If upstream has the fix, set 'Upstream-Status: "
                f"backport' in patches/{self.series.path(name)}, then run the command again.",
            )
        return Carried(patch, parent, tree)

    def stack(self, names: Iterable[str]) -> list[Carried]:
        """Raises Conflict."""
        stack: list[Carried] = []
        for name in names:
            stack.append(self.carry(name, stack[-1].tree if stack else self.stock))
        return stack

    def recorded(self, names: Iterable[str]) -> Series:
        """The series with main as a base that has as many of `names` as fit."""
        forms: dict[str, Patch | None] = {}
        stuck: set[str] = set()
        tree = self.stock
        for name in names:
            try:
                carried = self.carry(name, tree)
                if missing := stuck.intersection(self.series.entries[name].needs):
                    raise self._conflict(name, f"it needs {min(missing)}, which conflicts")
            except Conflict:
                if name in self._revised:
                    raise
                stuck.add(name)
                continue
            as_it_is = exactly(self.clone.repo, tree, self.series.main(name).diffs) == carried.tree
            forms[name] = None if as_it_is else carried.patch
            tree = carried.tree
        return mainline.record(self.series, self.base, forms, stuck)

    def _sources(self, name: str) -> list[Source]:
        if name in self._revised:
            return [self._revised[name]]
        series, main = self.series, self.series.main(name)
        old = mainline.recorded(series, self.base)
        if old and (work := mainline.own_work(series, self.base, name)):
            if work.origin != main.digest:
                which = ("--release", old.name)
                raise Conflict(
                    f"patches/{series.path(name, old)}, its port to {MAIN}, "
                    "is older than the patch",
                    advice=f"Run {command('torchquilt', 'edit', *which)}, "
                    "make the same change there, then run: "
                    + command("torchquilt", "export", *which, "--reviewed", name),
                )
            return [Source(work.diffs, partial(self._edits, work, old))]
        closest = mainline.closest_release(series, self.base)
        forms = []
        for release in (old, closest) if old == self.base else (closest, old):
            if release and series.is_patched(name, release):
                form = series.form(name, release)
                if not series.port(name, release) or form.origin == main.digest:
                    forms.append((form, release))
        forms.append((main, series.base(name)))
        return [Source(form.diffs, partial(self._edits, form, at)) for form, at in forms]

    def _edits(self, form: Patch, release: Release) -> Edits:
        """Raises DoesNotApply."""
        patched = self.series.is_patched(form.name, release)
        stack = [*(self.series.stack(release, [form.name])[:-1] if patched else ()), form]
        paths = [diff.path for patch in stack for diff in patch.diffs]
        if release.wheels:
            with open_sources(self._cache, release) as sources:
                files = {path: sources.read(path) for path in paths}
        else:
            files = self.clone.repo.blobs(release.commit, paths)
        for patch in stack:
            before = tuple((diff.path, files[diff.path]) for diff in patch.diffs)
            files |= git.patched_files(before, joined(patch.diffs))
        return {path: (data, files[path]) for path, data in before}

    def _conflict(self, name: str, why: str) -> Conflict:
        clone, commit = self.clone, self.base.commit[:12]
        switch = clone.repo.command("switch", "--detach", commit)
        return Conflict(
            f"{name} conflicts with {clone.main} ({commit}, torch {self.base.name})",
            why,
            advice=f"To port it: {switch} && {command('torchquilt', 'port', clone.root)}\n"
            "If it is on a branch that submit made, you can rebase that with git instead.",
        )
