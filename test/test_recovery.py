"""Kills, full disks and commands that run at once."""

import itertools
import resource
import sys
from pathlib import Path

import pytest

import miniature
from support import call, commit, git, site_packages, snapshot, write


def faults(quilt, fault, *words):
    """Run the command again and again, each time with the fault one step later."""
    for step in itertools.count():
        program = Path(__file__).with_name("faulty.py")
        result = call(sys.executable, program, fault, step, *words, env=quilt.env, status=None)
        if result.returncode == 77:
            assert step > 0
            return
        assert result.returncode == (-9 if fault == "kill" else 1), result.stderr
        yield result


@pytest.fixture(params=["checkout", "environment"])
def root(request):
    target = request.getfixturevalue(request.param)
    return site_packages(target) if request.param == "environment" else target


@pytest.mark.parametrize(("verb", "undo"), [("apply", "revert"), ("revert", "apply")])
def test_a_kill_at_any_step(quilt, root, verb, undo):
    states = {"revert": snapshot(root)}
    quilt("apply", root)
    states["apply"] = snapshot(root)
    quilt(undo, root)
    for _ in faults(quilt, "kill", verb, root):
        applied = "applied: " in quilt("status", root).stdout
        now = "apply" if applied else "revert"
        assert snapshot(root) == states[now]
        if (root / ".git").exists():
            assert git(root, "status", "--porcelain") == ""
        if now == verb:
            quilt(undo, root)
    assert snapshot(root) == states[verb]


def test_a_kill_during_recovery(quilt, tree):
    stock = snapshot(tree)
    for _ in faults(quilt, "kill", "apply", tree):
        if not (tree / "torch/old.py").exists():
            break
    assert snapshot(tree) != stock
    assert list(faults(quilt, "kill", "status", tree))
    assert snapshot(tree) == stock


def test_an_upgrade_after_a_kill_gets_no_old_file(quilt, tree):
    quilt("apply", tree)
    for _ in faults(quilt, "kill", "revert", tree):
        if (tree / "torch/ops.py").read_text() == miniature.ops():
            break
    write(tree, {"version.txt": "2.1.0\n"})
    quilt("status", tree)
    assert (tree / "torch/ops.py").read_text() == miniature.ops()


def test_locks_of_a_killed_git_are_cleared(quilt, checkout):
    for _ in faults(quilt, "kill", "apply", checkout):
        if "fix-name" in git(checkout, "log", "-1"):
            break
    (checkout / ".git/index.lock").touch()
    assert "Already applied" in quilt("apply", checkout).stdout
    assert git(checkout, "status", "--porcelain") == ""


def test_a_disk_that_fills_at_any_step(quilt, root):
    stock = snapshot(root)
    for result in faults(quilt, "full", "apply", root):
        assert "No space left" in result.stderr and "torchquilt cache" in result.stderr
        assert snapshot(root) == stock


def test_a_write_that_the_kernel_refuses(quilt, index):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    words = ("wheel", "--from", index.wheels["2.0.0"], "--out", quilt.root)
    quilt.refuses(*words, saying=["Free some space"], unchanged=quilt.root, preexec_fn=limit)


def test_a_kill_at_any_step_of_wheel(quilt, tmp_path):
    good = Path(quilt("wheel", "--out", tmp_path / "good").stdout.strip())
    quilt.env["TORCHQUILT_CACHE"] = str(tmp_path / "cache")
    out = tmp_path / "out"
    for _ in faults(quilt, "kill", "wheel", "--out", out):
        assert [path.read_bytes() for path in out.glob("*.whl")] in ([], [good.read_bytes()])
    assert snapshot(out) == snapshot(good.parent)


def test_a_kill_at_any_step_of_export(quilt):
    tree = quilt.edit()
    commit(tree, {"torch/new.py": "X = 1\n"}, "Novel")
    for _ in faults(quilt, "kill", "export"):
        assert ("novel" in quilt("list").stdout) == (quilt.patches / "novel.patch").exists()
    assert "novel" in quilt("list").stdout
    assert quilt.edit() == tree


def test_commands_at_once_share_a_cold_cache(quilt, tree, tmp_path):
    quilt.env["TORCHQUILT_CACHE"] = str(tmp_path / "cache")
    run = ("run", "--", "python", "-c", "from torch import ops; assert ops.add(1, 2) == 3")
    started = [quilt.start(*words) for words in 2 * [("wheel",), run, ("apply", tree)]]
    output = "".join(process.communicate()[0] for process in started)
    assert [process.returncode for process in started] == 6 * [0], output
    for once in ("Downloading torch", "Installing torch", "Already applied"):
        assert output.count(once) == 1, output
