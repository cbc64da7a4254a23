"""What CI asks of patches/ without running torch: it is whole, current, and applies everywhere."""

import functools
from collections.abc import Iterator

from torchquilt.apply import apply_to_draft, for_wheel
from torchquilt.prove import runnable_tests
from torchquilt.series import STOCK_HASHES, Patch, Release, Series, form_path
from torchquilt.stock import has_sources, open_sources
from torchquilt.stock.sources import source_hashes
from torchquilt.system import Cache, Draft, QuiltError, log


def problems_of(cache: Cache, series: Series) -> Iterator[str]:
    used = set()
    for name in series.entries:
        used.add(form_path(name))
        main, path = series.main(name), series.path(name)
        if main.upstream_status is None:
            yield f"{path} has no Upstream-Status trailer"
        elif main.upstream_status != "local":
            for need in series.entries[name].needs:
                if series.main(need).upstream_status == "local":
                    yield f"{path} is for upstream, and needs {need}, which is local"
        elif not main.why_local:
            yield f"{path} must say why it is local: Upstream-Status: local (REASON)"
        if not runnable_tests(main):
            yield f"{path} adds no test file test/**/test_*.py"
        for release in series.releases:
            if (port := series.port(name, release)) and series.is_patched(name, release):
                used.add(form_path(name, release))
                if port.origin != main.digest:
                    yield (
                        f"{series.path(name, release)} is older than {path}. Bring it up to date "
                        f"with `torchquilt edit --release {release.name}`, then "
                        f"`torchquilt export --release {release.name} --reviewed {name}`"
                    )
    for path in sorted(series.files.keys() - used):
        if path.endswith(".patch"):
            yield f"{path} is not used: list it in patches/series for that release, or delete it"
    for release in series.releases:
        if has_sources(cache, release):
            yield from _release_problems(cache, series, release)
        else:
            log.info("Not checked: %s, whose sources come from a checkout", release.name)


def _release_problems(cache: Cache, series: Series, release: Release) -> Iterator[str]:
    stack = series.stack(release)

    @functools.cache  # Many patches have the same needs.
    def laid(*patches: Patch) -> Draft:
        draft = Draft(laid(*patches[:-1]) if patches[1:] else sources)
        apply_to_draft(draft, patches[-1:], release, "the stock sources with only its needs")
        return draft

    with open_sources(cache, release) as sources:
        try:
            for_wheel(stack)
            apply_to_draft(Draft(sources), stack, release, "the stock sources")
            # What `apply --only` and `verify` use. A patch that fails here lacks a need.
            for patch in stack:
                laid(*series.stack(release, [patch.name]))
        except QuiltError as error:
            yield "\n  ".join([error.problem, *error.details, error.advice])
        paths = {diff.path for patch in stack for diff in patch.diffs}
        hashes = source_hashes(sources, paths)
    if hashes != series.stock_hashes(release):
        yield (
            f"{STOCK_HASHES} is out of date for {release.name}. Run `torchquilt edit` "
            f"and `torchquilt export`, each with --release {release.name}"
        )
