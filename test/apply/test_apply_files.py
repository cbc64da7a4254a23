"""apply, revert and status on environments and source trees."""

import sys

import pytest

import miniature
from support import assert_true_record, call, evaluate, site_packages, snapshot, write


@pytest.fixture(params=["tree", "environment"])
def root(request):
    """The folder that holds torch/."""
    target = request.getfixturevalue(request.param)
    return site_packages(target) if request.param == "environment" else target


def test_apply_then_revert_restores_every_byte(quilt, root):
    (root / "torch/ops.py").chmod(0o755)
    stock = snapshot(root)
    assert "stock: no patch is applied" in quilt("status", root).stdout
    assert "Would apply" in quilt("apply", root, "--check").stdout
    assert snapshot(root) == stock

    quilt("apply", root)
    assert (root / "torch/ops.py").read_text() == miniature.PATCHES["fix-double"]["torch/ops.py"]
    assert (root / "torch/ops.py").stat().st_mode & 0o777 == 0o755
    assert not (root / "torch/old.py").exists()
    assert (root / "test/distributed/test_add.py").exists() == (root / "version.txt").exists()
    assert quilt("status", root).stdout.count("applied: fix-") == 3

    patched = snapshot(root)
    assert "Already applied" in quilt("apply", root).stdout
    assert snapshot(root) == patched

    quilt("revert", root)
    assert snapshot(root) == stock
    assert "Nothing is applied" in quilt("revert", root).stdout


def test_an_environment_runs_the_patched_code(quilt, environment, tmp_path):
    uv_cache = snapshot(tmp_path / "uv")
    assert evaluate(environment, "torch.ops.double(2), torch.other.NAME") == "1 wrong"
    quilt("apply", environment)
    assert_true_record(site_packages(environment))
    assert evaluate(environment, "torch.ops.double(2), torch.other.NAME") == "4 right"
    assert "Already applied" in quilt("apply", environment).stdout
    assert snapshot(tmp_path / "uv") == uv_cache
    quilt("revert", environment)
    assert not (site_packages(environment) / "torch/names").exists()
    assert evaluate(environment, "torch.ops.double(2), torch.other.NAME") == "1 wrong"


def test_bytecode_that_python_never_checks_is_dropped(quilt, environment):
    torch = site_packages(environment) / "torch"
    call(sys.executable, "-m", "compileall", "-f", "--invalidation-mode=unchecked-hash", torch)
    quilt("apply", environment)
    assert evaluate(environment, "torch.ops.add(1, 2)") == "3"


def test_every_way_to_name_an_environment(quilt, environment):
    site = site_packages(environment)
    path = {"PATH": str(environment / "bin")}
    for name in (environment, environment / "bin/python", site, site / "torch", "python"):
        assert quilt("status", name, env=path).stdout.startswith(f"{site}: environment of torch")


def test_only_takes_the_needs_along(quilt, root):
    assert quilt("apply", root, "--only", "fix-double").stdout.split()[-2:] == [
        "fix-add",
        "fix-double",
    ]
    assert "missing: fix-name" in quilt("status", root).stdout
    quilt.refuses("apply", root, "--only", "fix-doubel", saying=["fix-double?"], unchanged=root)


def test_a_newer_series_over_an_older(quilt, root):
    stock = snapshot(root)
    quilt("apply", root)
    quilt.replace("series", "fix-name    >=1.0\n", "")
    quilt.replace("fix-add.patch", "+    return a + b", "+    return b + a")
    status = quilt("status", root).stdout
    assert "fix-add (the series has another form)" in status
    assert "fix-name (not in the series)" in status
    quilt("apply", root)
    assert "return b + a" in (root / "torch/ops.py").read_text()
    assert (root / "torch/old.py").exists()
    quilt("revert", root)
    assert snapshot(root) == stock


def test_a_late_patch_that_fails_changes_nothing(quilt, root):
    quilt.replace("fix-name.patch", "-NAME = 'wrong'", "-NAME = 'else'")
    saying = [
        "fix-name does not apply",
        "torch/other.py: the hunk at line 1",
        "torchquilt port 2.0.0",
    ]
    quilt.refuses("apply", root, saying=saying, unchanged=root)


def test_a_file_edited_before(quilt, root):
    write(root, {"torch/ops.py": miniature.ops().replace("LINE_6 = 6", "LINE_6 = 'mine'")})
    edited = snapshot(root)
    quilt.refuses("apply", root, saying=["torch/ops.py", "--force"], unchanged=root)
    quilt("apply", root, "--force")
    assert "'mine'" in (root / "torch/ops.py").read_text()
    quilt("revert", root)
    assert snapshot(root) == edited


def test_a_file_edited_afterwards(quilt, root):
    quilt("apply", root)
    write(root, {"torch/ops.py": "mine\n"})
    assert "edited:  torch/ops.py" in quilt("status", root).stdout
    for verb in ("apply", "revert"):
        quilt.refuses(verb, root, saying=["torch/ops.py", "--force"], unchanged=root)
    quilt("revert", root, "--force")
    assert (root / "torch/ops.py").read_text() == miniature.ops()
    assert (root / "torch/ops.py.edited").read_text() == "mine\n"


def test_a_lost_stock_copy(quilt, tree):
    quilt("apply", tree)
    next(tree.glob(".torchquilt/stock/*")).write_text("damaged")
    quilt.refuses("revert", tree, saying=["is damaged"], unchanged=tree)


@pytest.mark.parametrize("version", ["2.0.0", "2.1.0"])
def test_an_installer_removes_all_that_was_applied(quilt, environment, install, index, version):
    quilt("apply", environment)
    install(index.wheels[version], "--reinstall")
    site = site_packages(environment)
    assert_true_record(site)
    upgraded = snapshot(site)
    assert "Nothing is applied" in quilt("revert", environment).stdout
    assert snapshot(site) == upgraded


def test_revert_puts_no_old_file_into_a_tree_that_was_upgraded(quilt, tree):
    quilt("apply", tree)
    write(tree, {**miniature.RELEASES["2.1.0"], "version.txt": "2.1.0"})
    upgraded = snapshot(tree / "torch")
    assert "has been replaced since" in quilt("revert", tree).stdout
    assert snapshot(tree / "torch") == upgraded
    assert not (tree / ".torchquilt").exists()


def test_an_unlisted_release_is_never_guessed(quilt, install, index):
    environment = install(index.wheels["2.1.0"])
    saying = ["torch 2.1.0+cu1 is not a release", "torchquilt port 2.1.0"]
    quilt.refuses("apply", environment, saying=saying, unchanged=site_packages(environment))
    quilt("apply", environment, "--release", "2.0.0")
    assert evaluate(environment, "torch.ops.add(1, 2)") == "3"


def test_a_link_out_of_the_tree(quilt, tree, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tree / "test").symlink_to(tmp_path / "elsewhere")
    quilt.refuses("apply", tree, saying=["symbolic link"], unchanged=tmp_path)


def test_a_tree_inside_another_repository_is_not_a_checkout(quilt, tree, tmp_path):
    call("git", "init", tmp_path)
    quilt("apply", tree, env={"TMPDIR": str(tmp_path)})
    assert "a + b" in (tree / "torch/ops.py").read_text()


def test_what_is_not_a_target(quilt, index, tmp_path):
    quilt.refuses("apply", "nowhere", saying=["does not exist"])
    quilt.refuses("apply", tmp_path, saying=["is not a PyTorch checkout"])
    quilt.refuses("apply", index.wheels["2.0.0"], saying=["torchquilt wheel --from"])
    quilt.refuses("apply", sys.executable, saying=["has no torch"])


def test_odd_names_and_an_empty_file(quilt, tree):
    files = {"torch/a b/c%2Fd.py": "X = 1\n", "torch/a b/c/d.py": "X = 2\n", "torch/e/e.py": ""}
    quilt.add_patch("odd", files)
    quilt("apply", tree)
    assert {name: (tree / name).read_text() for name in files} == files
