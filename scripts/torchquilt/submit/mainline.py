"""Upstream's main as one more base in patches/: which patches it gets, and recording them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from packaging.version import Version

from torchquilt.author import from_commit
from torchquilt.series import Forms, Patch, Series, change_digest
from torchquilt.series.releases import RELEASES, Release, nearest, with_table
from torchquilt.stock import read_version
from torchquilt.submit.clone import MAIN, Clone


def base_at(series: Series, clone: Clone, commit: str) -> Release:
    """Main at `commit`, named by its version.txt as `port CHECKOUT` would name it."""
    version = read_version(partial(clone.repo.blob, commit), clone.main)
    base = replace(from_commit(series, version, commit), branch=MAIN)
    old = recorded(series, base)
    return replace(base, requires=old.requires, left_out=old.left_out) if old else base


def recorded(series: Series, base: Release) -> Release | None:
    """What the series has for main so far: an earlier commit, maybe under an earlier version."""
    found = [r for r in series.releases if r == base] or [r for r in series.releases if r.branch]
    return found[-1] if found else None


def closest_release(series: Series, base: Release) -> Release:
    return nearest((r for r in series.releases if r.wheels), Version(base.version.base_version))


def why_not(series: Series, base: Release, name: str) -> str | None:
    """Why main does not get a patch, or None if it does."""
    if series.main(name).upstream_status == "backport":
        return "a backport: upstream has the fix"
    if series.main(name).upstream_status == "local":
        return f"local: {series.main(name).why_local}"
    release, old = closest_release(series, base), recorded(series, base)
    patched = series.patched(name)
    if old in patched and (old == base or closest_release(series, old) not in patched):
        return None
    if release not in patched:
        return f"torch {release.name} does not need it"
    return "port has ruled it out on main" if name in base.left_out else None


def main_port(series: Series, base: Release, name: str) -> Patch | None:
    old = recorded(series, base)
    if old and series.port(name, old) and series.is_patched(name, old):
        return series.form(name, old)
    return None


def own_work(series: Series, base: Release, name: str) -> Patch | None:
    """Main's port, if it holds lines that no other form has: it cannot be made again."""
    port, old = main_port(series, base, name), recorded(series, base)
    if port is None or old is None:
        return None
    if port.digest == port.origin and port.tests == series.main(name).tests:
        return None
    others = {change_digest(series.form(name, r).diffs) for r in series.releases if r != old}
    return None if change_digest(port.diffs) in others else port


def record(
    series: Series, base: Release, carried: Mapping[str, Patch | None], stuck: Collection[str]
) -> Series:
    """The series with main at `base`.

    `carried` has each patch's form there, or None where the main form serves. The `stuck` ones
    conflict: they are taken off main, unless that would lose a port that somebody wrote.
    """
    old = recorded(series, base)
    gone = [r for r in series.releases if r == base or (r.branch and r != series.default)]
    listed = sorted({base, *(r for r in series.releases if r not in gone)})
    forms: Forms = {}
    entries = []
    for name, entry in series.entries.items():
        main, form = series.main(name), carried.get(name)
        forms |= {(name, release): None for release in gone}
        wanted = {r for r in series.patched(name) if r not in gone}
        if main.base in [release.name for release in gone]:
            main = replace(main, base=base.name)
            if form and not wanted:
                main, form = replace(main, diffs=form.diffs), None
            forms[name, None] = main
        if form:
            form = replace(form.as_port_of(main), origin=main.digest)
        elif name in stuck and old and own_work(series, base, name):
            form = series.port(name, old)
        if form:
            forms[name, base] = replace(form, base=base.name, review=None)
        if name in carried or form or not wanted:
            wanted.add(base)
        entries.append(entry.on(wanted, listed))
    text = series.files[RELEASES]
    if not (gone == [base] and gone[0].table == base.table):
        for release in gone:
            text = with_table(text, release.name, None)
        text = with_table(text, base.name, base.table)
    return series.with_forms(forms, entries, text)
