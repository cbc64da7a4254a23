"""Notice the patches that upstream's main has taken, and mark them as backports."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from torchquilt.author import exactly
from torchquilt.prove import runnable_tests
from torchquilt.series import Forms, Patch, Release, Series, with_status, with_trailers
from torchquilt.submit import mainline, wording
from torchquilt.system import git

_RESOLVES = re.compile(r"^Pull.Request(?:.resolved)?: (\S+)", re.MULTILINE)


def find(repo: git.Repo, series: Series, base: Release, names: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has landed, the commit of main that brought it."""
    patches = [series.main(name) for name in names]
    greps = [f"--grep={patch.review.url}" for patch in patches if patch.review]
    commits = repo.log("--fixed-strings", *greps, base.commit) if greps else []
    by_url = {url: commit.id for commit in commits for url in _RESOLVES.findall(commit.message)}
    landed = {}
    for patch in patches:
        commit = by_url.get(patch.review.url) if patch.review else None
        if commit and repo.log(f"--grep=This reverts commit {commit}", f"{commit}..{base.commit}"):
            commit = None
        form = mainline.main_port(series, base, patch.name) or patch
        commit = commit or _by_title(repo, base.commit, patch) or _by_fix(repo, base.commit, form)
        if commit:
            landed[patch.name] = commit
    return landed


def _by_title(repo: git.Repo, main: str, patch: Patch) -> str | None:
    """From a fork, and maybe changed in review: its test came with a commit of its title."""
    tests = runnable_tests(patch)
    if not tests or repo.blob(main, tests[0]) is None:
        return None
    title = re.compile(re.escape(wording.title(patch)) + r"( \(#\d+\))?$", re.MULTILINE)
    return next((c.id for c in repo.log(main, paths=tests)[::-1] if title.match(c.message)), None)


def _by_fix(repo: git.Repo, main: str, form: Patch) -> str | None:
    """Under any title, and from anybody: main has the very lines of the fix."""
    fix = form.fix
    if not fix or not exactly(repo, main, fix, "--reverse") or exactly(repo, main, fix):
        return None
    commit = main
    for earlier in repo.log("-200", main, paths=[diff.path for diff in fix])[::-1]:
        if not exactly(repo, earlier.id, fix, "--reverse"):
            break
        commit = earlier.id
    return commit


def mark(series: Series, landed: Mapping[str, str]) -> Series:
    """Ports are marked too, since one of them may become the main form."""
    forms: Forms = {}
    for name, commit in landed.items():
        for release in [None, *series.releases]:
            if form := series.port(name, release) if release else series.main(name):
                message = re.sub(r"\nUpstream-Commit:.*", "", with_status(form.message, "backport"))
                message = with_trailers(message, f"Upstream-Commit: {commit}")
                forms[name, release] = replace(form, message=message)
    return series.with_forms(forms)
