"""edit and export."""

import pytest

import miniature
from support import amend, commit, git, snapshot, write

NEW = {"torch/new.py": "X = 1\n", "test/distributed/test_new.py": "def test_it(): pass\n"}


def with_add(tree, body):
    return {"torch/ops.py": (tree / "torch/ops.py").read_text().replace("a + b", body)}


@pytest.mark.parametrize("release", ["1.0.0", "2.0.0"])
def test_edit_then_export_changes_nothing(quilt, tmp_path, release):
    settings = (
        "[diff]\nnoprefix=true\ncontext=9\nalgorithm=patience\n[core]\nautocrlf=true\nabbrev=5\n"
    )
    quilt.env["GIT_CONFIG_GLOBAL"] = str(write(tmp_path, {"config": settings}) / "config")
    before = snapshot(quilt.patches)
    quilt("export", "--check", "--release", release)
    assert not (quilt.root / "work").exists()
    tree = quilt.edit("--release", release)
    assert len(git(tree, "log", "--oneline").splitlines()) == 4
    assert quilt("export", "--release", release).stdout == "patches/ is unchanged\n"
    assert snapshot(quilt.patches) == before


def test_export_check_notices_a_patch_that_was_edited_by_hand(quilt):
    quilt.replace("fix-add.patch", "+    return a + b", "+    return b + a")
    quilt.refuses("export", "--check", saying=["fix-add.patch", "torchquilt edit"])


def test_change_a_patch(quilt):
    tree = quilt.edit()
    amend(tree, "fix-add", with_add(tree, "b + a"))
    quilt.refuses("export", "--check", saying=["fix-add.patch"])
    quilt("export")
    assert "+    return b + a" in (quilt.patches / "fix-add.patch").read_text()
    assert (quilt.patches / "series").read_text() == miniature.SERIES
    quilt("check")


def test_add_reorder_and_drop(quilt):
    tree = quilt.edit()
    add, double, name = git(tree, "rev-list", "--reverse", "-3", "HEAD").split()
    git(tree, "reset", "--hard", f"{add}~")
    git(tree, "cherry-pick", name)
    commit(tree, NEW, "[Mini] Add a new thing")
    git(tree, "cherry-pick", add, double)
    quilt("export")
    assert (quilt.patches / "series").read_text().splitlines()[2:] == [
        "# A comment that belongs to the line below.",
        "fix-name              >=1.0",
        "mini-add-a-new-thing  ==2.0.0",
        "fix-add               >=1.0",
        "fix-double            >=1.0     fix-add",
    ]
    quilt("check")
    git(tree, "reset", "--hard", "HEAD~3")
    assert "removed patches/mini-add-a-new-thing.patch" in quilt("export").stdout
    assert "fix-double  ==1.0.0   fix-add" in (quilt.patches / "series").read_text()
    quilt("check")


def test_a_message_survives_whole(quilt):
    message = (
        f"[Mini] Ünïcode, and a {'very ' * 20}long subject\n\nFrom here:\n\n    # a comment\n\n"
        "Upstream-Status: submitted\nghstack-source-id: abc\nPull-Request: https://example.com/1"
    )
    tree = quilt.edit()
    commit(tree, NEW, f"{message}\nTorchquilt-Patch: my-name", "--author=Ö, T. <t@example.com>")
    quilt("export")
    assert "Torchquilt-Patch" not in (quilt.patches / "my-name.patch").read_text()
    tree.rename(tree.with_name("old"))
    assert git(quilt.edit(), "log", "-1", "--format=%B").startswith(message)
    quilt("export", "--check")


@pytest.mark.parametrize(
    ("message", "saying"),
    [
        ("[Mini] New\n\nAbove\n---\nUpstream-Status: pending", "'---'"),
        ("fixup! [Mini] fix-add", "squashed"),
        ("[Mini] New\n\nTorchquilt-Patch: fix-add", "a name of its own"),
    ],
)
def test_a_commit_that_cannot_be_exported(quilt, message, saying):
    commit(quilt.edit(), NEW, message)
    quilt.refuses("export", saying=[saying, "rebase"])


@pytest.mark.parametrize("committed", [True, False])
def test_edit_never_overwrites_work(quilt, committed):
    tree = write(quilt.edit(), NEW)
    if committed:
        commit(tree, {}, "[Mini] New")
    else:
        quilt.refuses("export", saying=["uncommitted", "torch/new.py"])
    quilt.refuses("edit", saying=["torchquilt export"], unchanged=quilt.root)


def test_an_old_tree_never_overwrites_newer_patches(quilt):
    tree = quilt.edit()
    quilt.replace("fix-add.patch", "Why it is wrong.", "Pulled from a colleague.")
    quilt.refuses("export", saying=["has changed since", "fix-add"])
    quilt.edit()
    assert "Pulled from a colleague." in git(tree, "log")


def test_export_without_a_tree(quilt):
    quilt.refuses("export", saying=["torchquilt edit"])


def test_a_port_is_made_inherits_the_test_and_goes_stale(quilt):
    old, port = quilt.edit("--release", "1.0.0"), quilt.patches / "ports/1.0/fix-add.patch"
    amend(old, "fix-add", with_add(old, "sum([a, b])"))
    assert "wrote patches/ports/1.0/fix-add.patch\n" in quilt("export", "--release", "1.0.0").stdout
    assert "test_add.py" not in port.read_text()
    assert "1 of 1 proven" in quilt("verify", "--release", "1.0.0", "fix-add").stdout
    quilt("check")

    tree = quilt.edit()
    amend(tree, "fix-add", with_add(tree, "b + a"))
    quilt("export")
    quilt.edit("--release", "1.0.0")
    quilt("export", "--release", "1.0.0")
    quilt.refuses("check", saying=["1.0/fix-add.patch is older than fix-add.patch"])
    quilt("export", "--release", "1.0.0", "--reviewed", "fix-add")
    quilt("check")

    write(old, {"torch/ops.py": miniature.ops(add="b + a", double="add(a, a)")})
    amend(old, "fix-add", {})
    assert "removed patches/ports/1.0/fix-add.patch" in quilt("export", "--release", "1.0.0").stdout


def test_a_tree_that_is_off_its_branch(quilt):
    tree = quilt.edit()
    commit(tree, NEW, "[Mini] New")
    git(tree, "switch", "--detach", "HEAD~")
    for verb in ("edit", "export"):
        quilt.refuses(verb, saying=["switch series"], unchanged=quilt.root)


def test_a_tree_whose_record_is_damaged(quilt):
    write(quilt.edit(), {".git/torchquilt.json": "{"})
    quilt.refuses("export", saying=["is not a work tree that", "Set it aside: mv "])


def test_a_root_commit_and_a_merge_are_not_exported(quilt):
    tree = quilt.edit()
    other = git(tree, "commit-tree", "HEAD^{tree}", "-m", "Unrelated").strip()
    git(tree, "merge", "--allow-unrelated-histories", "-m", "Merge", other)
    quilt.refuses("export", saying=["Merge", "not one step in a line"])
    git(tree, "reset", "--hard", other)
    quilt.refuses("export", saying=["Unrelated", "not one step in a line"])


def test_a_patch_moved_above_its_need(quilt):
    quilt.replace("series", "fix-name    >=1.0", "fix-name >=1.0 fix-double")
    tree = quilt.edit()
    name, double = git(tree, "rev-list", "-2", "HEAD").split()
    git(tree, "reset", "--hard", "HEAD~2")
    git(tree, "cherry-pick", name, double)
    quilt.refuses("export", saying=["comes after fix-name, which needs it"])


def test_export_leaves_a_port_that_is_not_listed_yet(quilt):
    quilt.replace("series", "fix-name    >=1.0", "fix-name ==2.0.0")
    write(quilt.patches, {"ports/1.0/fix-name.patch": "Torchquilt-Origin: 0\n"})
    quilt.edit("--release", "1.0.0")
    quilt("export", "--release", "1.0.0")
    assert (quilt.patches / "ports/1.0/fix-name.patch").exists()
