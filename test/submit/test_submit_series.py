"""submit with a copy of the real series, on repositories made from torch's real sources."""

import re
from dataclasses import dataclass, replace

import pytest

from fake_upstream import Contributor, Upstream
from support import ROOT, Project, git, write
from torchquilt.prove.testrun import runnable_tests
from torchquilt.series.diffs import change_digest, parse_diffs
from torchquilt.series.folder import load_series
from torchquilt.stock.sources import open_sources
from torchquilt.system.cache import Cache, default_root
from torchquilt.system.git import Repo

pytestmark = pytest.mark.real_torch


@dataclass
class Scene:
    upstream: Upstream
    project: Project

    def move_main_to(self, name):
        """One commit that makes main the sources of a release, before it was given its number.

        It has only the files that some form of a patch touches: git is slow on the other thousands.
        """
        series, shared = load_series(self.project.patches), Cache(default_root())
        paths = {d.path for r in series.releases for patch in series.stack(r) for d in patch.diffs}
        bare = self.upstream.bare
        with open_sources(shared, series.release(name)) as sources:
            files = [(path, sources.read(path)) for path in sorted(paths & sources.names)]
        files.append(("version.txt", f"{name}a0\n".encode()))
        Repo(bare, own=True).import_files(name, name, files)
        tip = git(bare, "commit-tree", f"{name}^{{tree}}", "-p", "main", "-m", f"Torch {name}")
        git(bare, "update-ref", "refs/heads/main", tip.strip())
        git(bare, "tag", "--delete", name)
        # The test's own cache borrows the download, so that this main stays out of the usual one.
        own = Cache(self.upstream.root / "cache").folder(name)
        own.mkdir(parents=True)
        for wheel in shared.folder(name).glob("*.whl"):
            (own / wheel.name).symlink_to(wheel)

    def assert_one_pull_request_a_patch(self, name):
        """Returns each one's URL."""
        series = load_series(self.project.patches)
        stack = [p for p in series.stack(series.release(name)) if series.main(p.name).review]
        assert len(stack) > 30
        numbers = {pull.url: number for number, pull in self.upstream.pulls.items()}
        urls = {patch.name: series.main(patch.name).review.url for patch in stack}
        assert len(set(urls.values())) == len(stack)
        for patch in stack:
            number = numbers[urls[patch.name]]
            pull = self.upstream.pulls[number]
            sent = parse_diffs(self.upstream.diff(number))
            assert change_digest(sent) == change_digest(patch.diffs), patch.name
            assert pull.title == series.main(patch.name).subject and not pull.closed
            assert f"\npython {runnable_tests(patch)[0]}\n" in pull.body
            assert "Upstream-Status" not in pull.body and "Torchquilt" not in pull.body
        return urls


@pytest.fixture
def scene(tmp_path, monkeypatch):
    project = Project(tmp_path, ROOT / "patches", {"TORCHQUILT_CACHE": str(tmp_path / "cache")})
    series = load_series(project.patches)
    # Whatever has really been submitted is unknown to the fake.
    write(
        project.patches,
        {
            series.path(name): replace(series.main(name), review=None).render().decode()
            for name in series.entries
        },
    )
    return Scene(Upstream(tmp_path, monkeypatch), project)


def test_the_whole_series_gives_one_pull_request_a_patch_as_main_moves(scene):
    me = Contributor(scene.upstream, scene.project, "mine")
    urls = {}
    for name in ("2.15.0", "2.16.0"):
        scene.move_main_to(name)
        left_out = re.findall(r"^left out  (\S+):", me.submit("--send"), re.MULTILINE)
        before, urls = urls, scene.assert_one_pull_request_a_patch(name)
        assert urls | before == before | urls
        assert len(scene.upstream.pulls) == len(before | urls)
        series = load_series(scene.project.patches)
        assert sorted([*urls, *left_out]) == sorted(series.entries)
        assert [r.name for r in series.releases if not r.wheels] == [f"{name}a0"]
    alone = {name for name, entry in series.entries.items() if not entry.needs}
    pending = {p.name for p in series.stack(series.default) if p.upstream_status == "pending"}
    assert not alone & pending & {*left_out}
    writes = len(scene.upstream.github.writes)
    assert "Files changed" not in me.submit("--send")
    assert len(scene.upstream.github.writes) == writes
