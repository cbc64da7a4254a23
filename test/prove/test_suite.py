"""`suite` with the miniature torch and a few tests that stand for upstream's."""

import hashlib
import os
import re
import signal
import tarfile
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import miniature
from support import write

FILE = "distributed/tensor/test_ops.py"
HEADER = """\
import multiprocessing
import os
import pathlib
import time
import unittest

from torch import ops

MARKS = pathlib.Path(os.environ["MARKS"])
PATCHED = ops.add(1, 2) == 3


def mark(name):
    with (MARKS / name).open("a") as file:
        print(os.getpid(), file=file)
    return len((MARKS / name).read_text().split())


def hang():
    mark("ranks")
    time.sleep(600)


class Test(unittest.TestCase):
"""
PASSING = 'mark("runs")'
HANGING = 'multiprocessing.get_context("spawn").Process(target=hang).start(); hang()'


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    no_gpus = {
        "torch/__init__.py": "from torch import cuda\n",
        "torch/cuda.py": "def device_count():\n    return 0\n\n\nis_available = device_count\n",
    }
    files = {**miniature.RELEASES["2.0.0"], **no_gpus}
    return miniature.build_wheel(tmp_path_factory.mktemp("wheel"), "2.0.0", files)


class Upstream:
    def __init__(self, quilt, root, wheel):
        self.quilt = quilt
        self.root = write(root / "py torch", {"version.txt": "2.0.0a0\n"})
        self.words = ("suite", self.root, "--from", wheel)
        self.marks = root / "marks"
        self.marks.mkdir()
        quilt.env["MARKS"] = str(self.marks)

    def has(self, header="", file=FILE, **bodies):
        # The path makes the file unique, so that tests do not share remembered results.
        text = f"# {self.root}\n{header}\n{HEADER}"
        for name, body in bodies.items():
            text += "    @unittest.expectedFailure\n" * name.startswith("xfail")
            text += f"    def test_{name}(self):\n        {body}\n"
        write(self.root, {f"test/{file}": text})

    def run(self, *words, status=0):
        self.result = self.quilt(*self.words, "--verbose", *words, status=status)
        found = re.findall(r"^([a-z ]+): \S+::test_(\w+)$", self.result.stdout, re.MULTILINE)
        return {name: verdict for verdict, name in found}

    def marked(self, name):
        path = self.marks / name
        return path.read_text().split() if path.exists() else []


@pytest.fixture
def upstream(quilt, tmp_path, wheel):
    return Upstream(quilt, tmp_path, wheel)


def assert_ended(pids):
    def alive(pid):
        stat = Path(f"/proc/{pid}/stat")
        return stat.exists() and ") Z " not in stat.read_text()

    deadline = time.monotonic() + 10
    while any(map(alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("flags", [[], ["--spawn"]])
def test_each_test_gets_its_verdict(upstream, tmp_path, flags):
    upstream.has(
        passing=PASSING,
        fixed="assert PATCHED",
        broken="self.assertEqual(ops.add(1, 2), -1)",
        crashes="PATCHED and os.abort()",
        skips_now="PATCHED and self.skipTest('why not')",
        subtest="with self.subTest(): assert not PATCHED",
        failing="assert False",
        skipped="self.skipTest('no GPU')",
        flaky="assert not PATCHED or mark('flaky') > 1",
        xfail="assert False",
        xfail_ended="assert PATCHED",
    )
    assert upstream.run("--junit", tmp_path / "out/junit.xml", *flags, status=1) == {
        "passing": "passing on both",
        "fixed": "fixed by us",
        "xfail_ended": "fixed by us",
        **dict.fromkeys(["broken", "crashes", "skips_now", "subtest"], "broken by us"),
        "failing": "failing on both",
        "xfail": "failing on both",
        "skipped": "skipped",
        "flaky": "flaky",
    }
    assert "AssertionError: 3 != -1" in upstream.result.stdout
    assert "breaks 4 of upstream's tests" in upstream.result.stderr
    (suite,) = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["11", "4", "4"]
    assert suite.find("*[@name='test_broken']/failure") is not None


def test_quick_runs_stock_only_where_a_break_can_be(upstream):
    upstream.has(
        passing=PASSING,
        fixed="assert PATCHED",
        broken="assert not PATCHED",
        skips_now="PATCHED and self.skipTest('why not')",
        failing="assert False",
    )
    others = {"broken": "broken by us", "skips_now": "broken by us", "failing": "failing on both"}
    unsure = dict.fromkeys(["passing", "fixed"], "passing when patched")
    assert upstream.run("--quick", status=1) == {**others, **unsure}
    assert upstream.run("--quick", "--only", "::passing") == {"passing": "passing when patched"}
    assert len(upstream.marked("runs")) == 1
    assert upstream.run(status=1) == {
        **others,
        "passing": "passing on both",
        "fixed": "fixed by us",
    }
    assert len(upstream.marked("runs")) == 2


def test_only_a_broken_test_fails_the_command(upstream):
    upstream.has(passing=PASSING, failing="assert False", flaky="assert mark('flaky') != 2")
    assert upstream.run()["flaky"] == "flaky"


def test_a_remembered_flake_is_not_a_fix(upstream):
    upstream.has(passing=PASSING, flaky="assert mark('flaky') in (1, 4)")
    assert upstream.run()["flaky"] == upstream.run()["flaky"] == "flaky"


def test_a_flake_of_stock_does_not_excuse_a_break(upstream):
    upstream.has(passing=PASSING, broken="assert not PATCHED and mark('stock') != 2")
    assert upstream.run(status=1)["broken"] == "broken by us"


def test_a_remembered_failure_of_the_machine_does_not_hide_a_break(upstream):
    body = "assert not (MARKS / 'full').exists(), 'disk'; assert not PATCHED, 'ours'"
    upstream.has(passing=PASSING, broken=body)
    (upstream.marks / "full").touch()
    assert upstream.run()["broken"] == "failing on both"
    (upstream.marks / "full").unlink()
    upstream.quilt.replace("series", "fix-name    >=1.0", "fix-name    ==1.0.0")
    assert upstream.run(status=1)["broken"] == "broken by us"


def test_a_killed_process_is_an_error_and_not_a_result(upstream):
    kill = "mark('ranks') == 1 and (os.kill(os.getppid(), 9), time.sleep(600))"
    upstream.has(a=kill, b="assert not PATCHED")
    upstream.run(status=1)
    assert "ended before its tests had run" in upstream.result.stderr
    assert_ended(upstream.marked("ranks"))
    assert upstream.run(status=1) == {"a": "passing on both", "b": "broken by us"}


def test_a_run_without_a_pass_proves_nothing(upstream):
    upstream.has(skipped="self.skipTest('no GPU')", failing="assert False")
    upstream.run(status=1)
    assert "proves nothing" in upstream.result.stderr
    upstream.run("--only", "::no_such_test", status=1)
    assert "no test was selected" in upstream.result.stderr


def test_a_file_that_the_series_stops_from_importing_is_broken(upstream):
    upstream.has("import torch.old", one=PASSING, two=PASSING)
    assert upstream.run(status=1) == {"one": "broken by us", "two": "broken by us"}
    assert "No module named 'torch.old'" in upstream.result.stdout


def test_a_file_that_never_imports_is_always_shown(upstream):
    upstream.has(passing=PASSING)
    upstream.has("import no_such_module", file="test_optim.py", one=PASSING)
    assert "No module named 'no_such_module'" in upstream.quilt(*upstream.words).stdout


def test_the_release_of_a_checkout_is_not_guessed(upstream):
    upstream.has(passing=PASSING)
    write(upstream.root, {"version.txt": "3.0.0a0\n", "torch/__init__.py": ""})
    upstream.quilt.refuses("suite", upstream.root, saying=["3.0.0", "--release"])


def test_tests_of_another_release_are_judged_one_by_one(upstream):
    write(upstream.root, {"version.txt": "1.0.0a0\n"})
    upstream.has(
        "from torch.ops import (\n    add as plus,\n    gone,\n)", a="plus(1, 1)", b="gone()"
    )
    assert upstream.run() == {"a": "passing on both", "b": "failing on both"}
    assert "this torch has no torch.ops.gone" in upstream.result.stdout


@pytest.mark.parametrize(("flags", "seconds"), [([], 2), (["--spawn"], 5)])
def test_a_timeout_ends_the_ranks_and_the_next_test_runs(upstream, flags, seconds):
    upstream.has(a_hangs=HANGING, passing=PASSING)
    verdicts = upstream.run("--timeout", seconds, *flags)
    assert verdicts == {"a_hangs": "failing on both", "passing": "passing on both"}
    assert f"no result in {seconds} s" in upstream.result.stdout
    assert " in hang" in Path(re.search("log: (.*)", upstream.result.stdout)[1]).read_text()
    assert len(upstream.marked("ranks")) == 4
    assert_ended(upstream.marked("ranks"))


def test_an_interrupted_run_ends_its_ranks_and_resumes(upstream):
    upstream.has(a=PASSING, b=f"if not (MARKS / 'go').exists(): {HANGING}")
    process = upstream.quilt.start(*upstream.words)
    while len(upstream.marked("ranks")) < 2:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)
    os.kill(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[0] and process.returncode == 130
    assert_ended(upstream.marked("ranks"))
    (upstream.marks / "go").touch()
    assert upstream.run() == {"a": "passing on both", "b": "passing on both"}
    assert len(upstream.marked("runs")) == 2


def test_stock_results_outlive_a_change_to_the_series(upstream):
    upstream.has(a=PASSING)
    upstream.run()
    upstream.quilt.replace("series", "fix-name    >=1.0", "fix-name    ==1.0.0")
    upstream.run()
    assert len(upstream.marked("runs")) == 3
    upstream.run("--fresh")
    assert len(upstream.marked("runs")) == 5


def test_shards_share_out_the_tests(upstream):
    names = [f"n{number}" for number in range(20)]
    upstream.has(**dict.fromkeys(names, PASSING))
    shards = [upstream.run("--shard", f"{number}/3") for number in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(names)
    for typed in ("0/3", "4/3", "2"):
        upstream.run("--shard", typed, status=2)


def test_only_picks_areas_files_and_tests(upstream):
    upstream.has(one=PASSING, two=PASSING)
    upstream.has(file="test_optim.py", three=PASSING)
    assert [*upstream.run("--only", "dtensor")] == ["one", "two"]
    assert [*upstream.run("--only", f"{FILE}::Test::test_two", "test_optim")] == ["two", "three"]
    upstream.quilt.refuses(*upstream.words, "--only", "DTensr", saying=["DTensor, optimizers"])


def changed(patch="fix-add", reason="It pins a - b."):
    entry = f'id = "{FILE}::Test::test_pins"\npatch = "{patch}"\nreason = "{reason}"\n'
    return f"format = 1\n\n[[test]]\n{entry}"


def test_a_listed_test_is_changed_on_purpose(upstream):
    upstream.has(passing=PASSING, pins="assert not PATCHED")
    text = "\ufeff" + changed().replace("\n", " \r\n").replace('pins"', 'pins "')
    write(upstream.quilt.patches, {"changed-tests.toml": text})
    assert upstream.run()["pins"] == "changed on purpose"
    assert "fix-add: It pins a - b." in upstream.result.stdout


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (changed(reason=" "), "has no reason"),
        (changed(patch="fix-ad"), "not in the series"),
        (changed().replace("::Test::test_pins", ""), "not the id of one test"),
        (changed().replace("[[test]]", "[[tests]]"), "tests is unknown"),
    ],
)
def test_a_bad_list_is_refused(upstream, text, saying):
    upstream.has(passing=PASSING)
    write(upstream.quilt.patches, {"changed-tests.toml": text})
    upstream.quilt.refuses(*upstream.words, saying=["changed-tests.toml", saying])


def test_without_a_checkout_the_tests_come_from_the_recorded_archive(upstream, index, wheel):
    upstream.has(passing=PASSING)
    archive = index.wheels["2.0.0"].with_name("pytorch+dfsg.tar.xz")
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(upstream.root, "pytorch-2.0.0")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    source = f'source.debian = "torch/{archive.name}"\nsource.sha256 = "{"0" * 64}"\n'
    upstream.quilt.replace("releases.toml", "requires = ", source + "requires = ")
    upstream.quilt.env["TORCHQUILT_DEBIAN_MIRROR"] = index.url
    upstream.words = ("suite", "--from", wheel)
    upstream.quilt.refuses(*upstream.words, saying=["does not have the recorded hash"])
    upstream.quilt.replace("releases.toml", "0" * 64, digest)
    assert upstream.run() == {"passing": "passing on both"}
