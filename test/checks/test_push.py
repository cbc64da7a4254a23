"""Which steps checks/push.py picks, in real clones of the miniature series."""

import re
import sys

import pytest

from push import MOST_PROOFS
from support import ROOT, call, commit, git, make_repo


@pytest.fixture
def clone(quilt):
    make_repo(quilt.root, {".gitignore": "/repo-*/\n"})
    return quilt


def plan(clone, *words, root=None):
    env = {
        **clone.env,
        "TORCHQUILT_PATCHES": str((root or clone.root) / "patches"),
        "PUSH_BASE": "",
    }
    return call(sys.executable, ROOT / "checks/push.py", "--plan", *words, env=env).stdout


def proven(text):
    found = re.findall(r"RELEASE=(\S+) '?VERIFY_FLAGS=(\w[^'\n]*)", text)
    return {release: sorted(names.split()) for release, names in found}


def add(clone, name, line=">=1.0"):
    clone.add_patch(name, {f"torch/{name}.py": "X = 1\n"}, line=line)
    commit(clone.root, {}, name)


def test_a_push_proves_what_it_changed_and_runs_two_lines_green(clone):
    base = git(clone.root, "rev-parse", "HEAD").strip()
    add(clone, "one")
    add(clone, "two", "==1.0.0")
    text = plan(clone, "--base", base)
    assert proven(text) == {"2.0.0": ["one"], "1.0.0": ["one", "two"]}
    assert re.findall(r"RELEASE=(\S+) VERIFY_FLAGS=--green-only", text) == ["2.0.0", "1.0.0"]
    assert "weekly" not in text
    # GitHub gives zeros for a new branch. Without a remote, that leaves the last commit.
    assert proven(plan(clone, "--base", "0" * 40)) == {"1.0.0": ["two"]}
    git(clone.root, "update-ref", "refs/remotes/origin/main", base)
    assert plan(clone) == text


def test_a_push_without_a_changed_patch_proves_none_and_has_slices_of_its_own(clone):
    texts = set()
    for number in range(4):
        date = {
            f"GIT_{who}_DATE": f"2020-01-0{number + 1}T00:00Z" for who in ("AUTHOR", "COMMITTER")
        }
        git(clone.root, "commit", "--allow-empty", "-m", "Nothing", env=date)
        texts.add(text := plan(clone))
        assert not proven(text) and "--every 40 --offset" in text and "--shard" in text
        assert "LOOPS_FLAGS=--every 20" in text and "RESUMES_FLAGS=--every 20" in text
    assert len(texts) > 1


def test_a_shallow_clone_proves_its_share_and_names_the_rest(clone, tmp_path):
    for number in range(MOST_PROOFS):
        add(clone, f"new{number}")
    git(tmp_path, "clone", "--depth=1", clone.root.as_uri(), "shallow")
    text = plan(clone, root=tmp_path / "shallow")
    (names,) = proven(text).values()
    left = re.search("Left to the weekly run on 2.0.0: (.*)", text)[1].split()
    assert len(names) == MOST_PROOFS and len({*names, *left}) == MOST_PROOFS + 3
