"""What verify accepts as proof, and what it does not."""

import re
import textwrap
import time
from pathlib import Path

import pytest

import miniature
from support import write

FLAG = {"torch/__init__.py": "FIXED = True\n"}
PRELUDE = "import os, subprocess, sys, time, pytest, torch\nFIXED = hasattr(torch, 'FIXED')\n"
HANGS = """
    def test_it():
        rank = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        open(os.environ["PID_FILE"], "w").write(str(rank.pid))
        rank.wait()
"""


def assert_ended(pid_file):
    status = Path("/proc", pid_file.read_text(), "status")
    time.sleep(0.5)
    assert not status.exists() or "zombie" in status.read_text()


def add(quilt, test):
    quilt.add_patch(
        "new", {**FLAG, "test/distributed/test_new.py": PRELUDE + textwrap.dedent(test)}
    )


def test_red_then_green_then_remembered(quilt):
    result = quilt("verify", "--fresh")
    assert "ok     fix-double: red without it (1 failed), green with it (1 passed)" in result.stdout
    # With its need applied and no more, double(2) is 5; on stock it would be 1.
    assert "test_double.py::test_it: failed: assert 5 == 4" in result.stdout
    assert result.stdout.endswith("torch 2.0.0: 3 of 3 proven\n")
    quilt.replace("fix-add.patch", "Why it is wrong.", "Reworded.")
    again = quilt("verify")
    assert (again.stdout, again.stderr) == (result.stdout, "")
    quilt.replace("fix-add.patch", "+    return a + b", "+    return a * b")
    assert "FAILED fix-add: its tests fail with it" in quilt("verify", "fix-add", status=1).stdout


def test_green_only_runs_the_whole_series_alone(quilt):
    result = quilt("verify", "--fresh", "--green-only")
    assert "ok     fix-double: green with the whole series (1 passed)" in result.stdout
    assert result.stdout.endswith("torch 2.0.0: 3 of 3 green\n")
    assert result.stderr.count("Testing fix-double") == 1
    quilt.replace("fix-add.patch", "+    return a + b", "+    return a * b")
    failed = quilt("verify", "--green-only", "fix-add", status=1)
    assert "FAILED fix-add: its tests fail with the whole series" in failed.stdout


PROVE_NOTHING = [
    ("def test_it(): assert torch", "its tests pass without it"),
    ("def test_it(): pytest.skip('no GPU')", "its tests only skip without it"),
    ("", "its test file has no tests"),
    ("from torch import FIXED\ndef test_it(): assert FIXED", "give no answer without it"),
    ("def test_it():\n from torch import FIXED", "give no answer without it"),
    ("def test_it(): FIXED or os._exit(3)", "give no answer without it"),
    ("def test_it(): FIXED or os._exit(1)", "give no answer without it"),
    (
        "def test_it():\n if not FIXED: raise RuntimeError('Process 0 timed out')",
        "give no answer",
    ),
    (
        "def test_it(): \n if not FIXED: raise RuntimeError('Rank 1:\\nImportError: no name')",
        "give no answer",
    ),
    ("def test_it(): assert FIXED, 'Expected exit code 0 but got -9'", "did not finish"),
    (
        "def test_it():\n if not FIXED: raise RuntimeError('Connection closed by peer')",
        "did not finish",
    ),
    (
        "@pytest.mark.parametrize('m', ['dp/tp', 'pp/tp'])\n"
        "def test_it(m): assert FIXED and m == 'pp/tp'",
        "its tests fail with it",
    ),
    ("@pytest.mark.xfail\ndef test_it(): assert FIXED", "its tests only skip without it"),
    ("FIXED or os._exit(0)\ndef test_it(): pass", "give no answer without it"),
    ("def test_it(): assert False", "its tests fail with it"),
    ("def test_it(): assert FIXED\ndef test_b(): assert not FIXED", "its tests fail with it"),
    ("def test_it(): assert FIXED; pytest.skip()\ndef test_b(): pass", "red tests do not run"),
    (
        "from torch import ops\ndef test_it(): assert FIXED and ops.add(1, 2) == -1",
        "its tests fail with the whole series",
    ),
]


def test_what_proves_nothing(quilt):
    """In one command, so that the cases share the imports of stock and of the whole series."""
    names = [f"new{number}" for number in range(len(PROVE_NOTHING))]
    for name, (test, _) in zip(names, PROVE_NOTHING, strict=True):
        prelude = f"import importlib.util\nFIXED = bool(importlib.util.find_spec('torch.{name}'))\n"
        text = PRELUDE + prelude + test.replace("import FIXED", f"import {name}")
        quilt.add_patch(name, {f"torch/{name}.py": "X = 1\n", f"test/test_{name}.py": text})
    output = quilt("verify", *names, status=1).stdout
    found = dict(re.findall(r"^FAILED (\w+): (.*(?:\n .*)*)", output, re.MULTILINE))
    cases = zip(names, PROVE_NOTHING, strict=True)
    assert not [(test, found.get(n)) for n, (test, why) in cases if why not in found.get(n, "")]


def test_a_patch_without_tests(quilt):
    quilt.add_patch("new", FLAG)
    assert "FAILED new: it adds no test file" in quilt("verify", "new", status=1).stdout


def test_a_failed_subtest_is_a_failure(quilt):
    test = """
        import unittest
        class Test(unittest.TestCase):
            def test_it(self):
                for wanted in (True, False):
                    with self.subTest(wanted=wanted):
                        self.assertEqual(FIXED, wanted)
    """
    add(quilt, test)
    assert "its tests fail with it" in quilt("verify", "new", status=1).stdout


def test_a_failed_subtest_in_a_rank_is_red(quilt):
    test = """
        import multiprocessing, unittest
        class Test(unittest.TestCase):
            def rank(self):
                with self.subTest("first"):
                    self.assertTrue(FIXED)
            def test_it(self):
                rank = multiprocessing.get_context("spawn").Process(target=self.rank)
                rank.start()
                rank.join()
                self.assertEqual(rank.exitcode, 0)
    """
    add(quilt, test)
    assert "red without it (1 failed), green with it (1 passed)" in quilt("verify", "new").stdout


def test_the_rank_that_failed_first_is_heard_although_it_ends_last(quilt):
    """Upstream's harness ends all ranks once one has exited, which may be one that lost a peer."""
    test = """
        import multiprocessing, sys, time
        def failing():
            time.sleep(0.3)
            sys.exit(0 if FIXED else 10)
        def test_it():
            rank = multiprocessing.get_context("spawn").Process(target=failing)
            rank.start()
            FIXED or rank.terminate()
            rank.join()
            assert rank.exitcode != 10, "the cause"
            if rank.exitcode:
                raise RuntimeError("Connection reset by peer")
    """
    add(quilt, test)
    assert "AssertionError: the cause" in quilt("verify", "new").stdout


@pytest.mark.parametrize(("waits", "reported"), [(False, {"0", "2"}), (True, set())])
def test_ranks_go_on_after_a_failed_subtest_once_all_have_ended_it(quilt, waits, reported):
    test = f"""
        import multiprocessing, time, unittest
        class Test(unittest.TestCase):
            world_size = 2
            def rank(self, rank):
                for case in range(3):
                    with self.subTest(case=case):
                        if {waits} and rank and not FIXED:
                            time.sleep(60)  # As in a collective that rank 0 does not reach.
                        self.assertTrue(FIXED or rank or case == 1, f"wrong in {{case}}")
            def test_it(self):
                spawn = multiprocessing.get_context("spawn")
                ranks = [spawn.Process(target=self.rank, args=[rank]) for rank in (0, 1)]
                for rank in ranks:
                    rank.start()
                for rank in ranks:
                    rank.join()
                    self.assertEqual(rank.exitcode, 0)
    """
    add(quilt, test)
    assert "red without it (1 failed), green with it (1 passed)" in quilt("verify", "new").stdout
    results = Path(quilt.env["TORCHQUILT_CACHE"], "releases/2.0.0/results")
    logs = [log for log in results.glob("new-*.log") if "wrong in 0" in log.read_text()]
    text = max(logs, key=lambda log: log.stat().st_mtime).read_text()
    assert set(re.findall(r"Failed subtest .*'case': (\d)", text)) == reported
    assert ("wrong in 2" in text) == bool(reported)


def test_torch_is_imported_once_for_each_set_of_patches(quilt, tmp_path):
    """Each patch's test notes the process that imported torch, and what torch holds."""
    names = {"a": ">=1.0", "b": ">=1.0", "c": ">=1.0 a"}
    for name, line in names.items():
        test = f"""
            import importlib.util, os, torch
            def test_it():
                held = [n for n in "abc" if importlib.util.find_spec("torch." + n)]
                with open(os.environ["NOTES"], "a") as notes:
                    print(os.getsid(0), "".join(held) or "stock", file=notes)
                assert "{name}" in held
        """
        files = {f"torch/{name}.py": "X = 1\n", f"test/test_{name}.py": textwrap.dedent(test)}
        quilt.add_patch(name, files, line=line)

    def imports(*flags):
        (notes := tmp_path / "notes").write_text("")
        quilt("verify", "--fresh", *names, *flags, env={"NOTES": str(notes)})
        return sorted(line.split()[1] for line in set(notes.read_text().splitlines()))

    assert imports("--green-only") == ["abc"]
    assert imports() == ["a", "abc", "ac", "b", "stock"]


def test_an_interrupt_ends_every_rank(quilt, tmp_path):
    add(quilt, HANGS)
    quilt.env["PID_FILE"] = str(pid := tmp_path / "pid")
    process = quilt.start("verify", "new", "--jobs=1")
    while not (pid.exists() and pid.read_text()):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)
    process.terminate()
    assert "Traceback" not in process.communicate()[0] and process.returncode == 130
    assert_ended(pid)


def test_a_timeout_is_not_red_and_ends_every_rank(quilt, tmp_path):
    add(quilt, HANGS)
    quilt.env["PID_FILE"] = str(tmp_path / "pid")
    output = quilt("verify", "new", "--timeout=3", status=1).stdout
    assert "no result in 3 s" in output
    assert "in test_it" in Path(output.partition("log: ")[2].splitlines()[0]).read_text()
    assert_ended(tmp_path / "pid")


def test_tests_that_upstream_s_harness_did_not_reach_are_run(quilt):
    test = """
        failed = []
        class TestIt:
            @pytest.mark.parametrize("number", range(3))
            def test_it(self, number):
                if failed:
                    pytest.skip("Previous test failed, skipping")
                failed.extend([] if FIXED else [number])
                assert FIXED
    """
    add(quilt, test)
    assert "red without it (3 failed), green with it (3 passed)" in quilt("verify", "new").stdout


def test_a_rank_that_imports_another_torch(quilt, tree):
    test = """
        def test_it():
            subprocess.run([sys.executable, "-c", "import torch"], cwd=os.environ["TREE"])
    """
    add(quilt, test)
    quilt.refuses("verify", "new", env={"TREE": str(tree)}, saying=["another torch", str(tree)])


def test_the_caller_s_python_path_is_shut_out(quilt, tree):
    (tree / "torch/ops.py").write_text(miniature.ops(add="0"))
    assert (
        "1 of 1 proven"
        in quilt("verify", "fix-add", "--fresh", env={"PYTHONPATH": str(tree)}).stdout
    )


def test_a_conftest_above_the_tests_is_shut_out(quilt, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("t"), {"conftest.py": "raise SystemExit(3)\n"})
    quilt("verify", "fix-add", "--fresh", "--green-only", env={"TMPDIR": str(folder)})


def test_a_guard_fails_where_upstream_lacks_the_fix(quilt):
    quilt.replace("series", "fix-name    >=1.0", "fix-name ==1.0.0")
    output = quilt("verify", "--release", "all", "fix-name", status=1).stdout
    assert "FAILED fix-name: its tests fail as a guard" in output
    assert "torch 2.0.0: 0 of 1 proven" in output and "torch 1.0.0: 1 of 1 proven" in output


def test_a_name_that_has_nothing_to_prove(quilt):
    quilt.replace("series", "fix-name    >=1.0", "fix-name ==2.0.0")
    quilt.refuses("verify", "--release", "1.0.0", "fix-name", saying=["not applicable"])
    quilt.refuses("verify", "fix-nmae", saying=["did you mean fix-name?"])
