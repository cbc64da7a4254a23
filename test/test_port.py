"""port: to releases on the index, and to a checkout."""

import miniature
from support import commit, evaluate, git, snapshot, write


def column(quilt, release):
    head, _, *rows = [
        line.strip("| ").split(" | ") for line in quilt("list", "--table").stdout.splitlines()
    ]
    return [row[head.index(release)].replace("*", "") for row in rows]


def test_a_release_where_everything_applies(quilt, install, index):
    output = quilt("port", "2.1.0").stdout
    assert output.count(": applies (") == 3 and "torch 2.1.0: 3 of 3 proven" in output
    assert index.hashes["2.1.0"] in (quilt.patches / "releases.toml").read_text()
    assert (quilt.patches / "series").read_text() == miniature.SERIES
    assert column(quilt, "2.1.0") == 3 * ["patched"]
    quilt("check")
    quilt("export", "--check", "--release", "2.1.0")
    environment = install(index.wheels["2.1.0"])
    quilt("apply", environment)
    assert evaluate(environment, "torch.ops.double(2)") == "4"
    assert "patches/ is unchanged" in quilt("port", "2.1.0").stdout


def test_a_fix_that_upstream_has_becomes_a_guard(quilt):
    output = quilt("port", "2.2.0").stdout
    assert "fix-add: no longer needed" in output and "fix-add: guard, green" in output
    assert column(quilt, "2.2.0") == ["guard", "patched", "patched"]
    assert column(quilt, "2.0.0") == 3 * ["patched"]
    quilt("check")


def test_moved_context_is_merged_into_a_port(quilt):
    assert "fix-add: applies (merged from 2.0.0)" in quilt("port", "2.4.0").stdout
    assert column(quilt, "2.4.0") == ["patched (port)", "patched", "patched"]
    quilt("check")


def test_a_conflict_is_left_to_resolve_and_resumed(quilt):
    before = snapshot(quilt.patches)
    result = quilt("port", "2.3.0", status=1)
    assert (
        "fix-add: conflicts (torch/ops.py)" in result.stdout
        and "fix-name: applies" in result.stdout
    )
    assert snapshot(quilt.patches) == before
    tree = quilt.root / "work/2.3.0"
    assert str(tree) in result.stderr and "<<<<<<<" in (tree / "torch/ops.py").read_text()
    quilt.refuses("port", "2.3.0", saying=["git add"], unchanged=quilt.root)

    git(write(tree, {"torch/ops.py": miniature.ops(add="(a + b)")}), "add", "torch/ops.py")
    assert "3 of 3 proven" in quilt("port", "2.3.0").stdout
    assert "+    return (a + b)" in (quilt.patches / "2.3.0/fix-add.patch").read_text()
    quilt("check")
    quilt("export", "--check", "--release", "2.3.0")


def test_a_wrong_resolution_fails(quilt):
    quilt("port", "2.3.0", status=1)
    tree = write(quilt.root / "work/2.3.0", {"torch/ops.py": miniature.ops(add="(a * b)")})
    git(tree, "add", "torch/ops.py")
    git(tree, "cherry-pick", "--continue")
    result = quilt("port", "2.3.0", status=1)
    assert "FAILED fix-add" in result.stdout and "is not proven there" in result.stderr


def test_skipping_a_conflict(quilt):
    quilt("port", "2.3.0", status=1)
    quilt("port", "2.3.0", "--skip", "fix-add", "fix-double")
    assert column(quilt, "2.3.0") == ["n/a", "n/a", "patched"]
    quilt("check")


def test_an_older_release_without_the_feature(quilt):
    assert "fix-name: not applicable (" in quilt("port", "0.9.0").stdout
    assert column(quilt, "0.9.0") == ["patched", "patched", "n/a"]
    quilt("check")


def test_a_new_patch_is_carried_to_a_listed_release(quilt):
    quilt.replace("series", "fix-name    >=1.0", "fix-name ==2.0.0")
    assert "1 of 1 proven" in quilt("port", "1.0.0", "fix-name").stdout
    assert column(quilt, "1.0.0") == 3 * ["patched"]


def test_a_checkout_of_main(quilt, checkout):
    commit(
        checkout, {"version.txt": "3.0.0a0\n", "torch/ops.py": miniature.ops(add="b + a")}, "Main"
    )
    before = snapshot(checkout)
    output = quilt("port", checkout).stdout
    assert "fix-add: no longer needed" in output and "3 of 3 proven" in output
    assert snapshot(checkout) == before
    assert quilt("apply", checkout).stdout.split()[-2:] == ["fix-double", "fix-name"]

    quilt("revert", checkout)
    commit(checkout, {"torch/other.py": "NAME = 'right'\n"}, "Main moves on")
    assert "fix-name: no longer needed" in quilt("port", checkout).stdout
    assert (
        git(checkout, "rev-parse", "HEAD").strip() in (quilt.patches / "releases.toml").read_text()
    )
    assert column(quilt, "3.0.0a0") == ["guard", "patched", "guard"]
    quilt("check")


def test_a_test_that_cannot_run_on_a_newer_torch_decides_nothing(quilt, checkout):
    commit(checkout, {"version.txt": "3.0.0a0\n", "torch/other.py": "import gone\n"}, "Main")
    quilt.refuses("port", checkout, saying=["fix-name gives no answer", "--skip fix-name"])


def test_a_checkout_that_needs_other_binaries(quilt, checkout):
    commit(checkout, {"version.txt": "3.0.0a0\n", "torch/__init__.py": "import newer_c\n"}, "Main")
    quilt.refuses("port", checkout, saying=["does not import", "--from"])


def test_what_cannot_be_ported_to(quilt):
    quilt.refuses("port", "7.7.7", saying=["cannot find torch 7.7.7"])
    quilt.refuses("port", "nowhere", saying=["not a git checkout"])
