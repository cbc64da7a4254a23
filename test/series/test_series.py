"""Reading patches/: what is listed, what is forgiven, and what is refused."""

import json
import re

import pytest

from support import commit, snapshot, write


def names(quilt, *options):
    return [row["name"] for row in json.loads(quilt("list", "--json", *options).stdout)]


def test_list(quilt):
    assert json.loads(quilt("list", "--json").stdout)[1] == {
        "name": "fix-double",
        "topic": None,
        "subject": "[Mini] fix-double",
        "releases": ["1.0.0", "2.0.0"],
        "guards": [],
        "edit_on": "2.0.0",
        "needs": ["fix-add"],
        "files": ["test/distributed/test_double.py", "torch/ops.py"],
        "upstream_status": "pending",
        "why_local": None,
    }
    assert "fix-double: [Mini] fix-double\n  releases: 1.0.0, 2.0.0\n" in quilt("list").stdout


def test_ranges_give_each_pair_a_role(quilt):
    quilt.replace("series", "fix-add     >=1.0", "fix-add ==1.0.*")
    quilt.replace("series", "fix-name    >=1.0", "fix-name >=2")
    assert names(quilt, "--release", "1.0.0") == ["fix-add", "fix-double"]
    assert names(quilt, "--release", "2.0") == ["fix-double", "fix-name"]
    assert quilt("list", "--table").stdout.splitlines() == [
        "| Patch | 2.0.0 | 1.0.0 |",
        "| --- | --- | --- |",
        "| `fix-add` | guard | **patched** |",
        "| `fix-double` | **patched** | **patched** |",
        "| `fix-name` | **patched** | n/a |",
    ]
    quilt.replace("series", "==1.0.*", "==1.0.* guard:none")
    assert "| `fix-add` | n/a |" in quilt("list", "--table").stdout


def test_a_range_never_admits_an_unlisted_release(quilt):
    quilt.refuses("list", "--release", "2.1.0", saying=["torchquilt port 2.1.0"])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: "\n" + text + "\n\n",
        lambda text: re.sub(r"(?m) +$", "", text),
    ],
    ids=["crlf", "bom", "no final newline", "blank lines", "stripped"],
)
def test_files_as_editors_save_them(quilt, resave):
    clean = quilt("wheel", "--out", "clean").stdout.strip()
    for path in quilt.patches.iterdir():
        path.write_text(resave(path.read_text()), newline="")
    resaved = quilt("wheel", "--out", "resaved").stdout.strip()
    assert (quilt.root / resaved).read_bytes() == (quilt.root / clean).read_bytes()


def test_stray_spaces_in_the_series(quilt):
    clean = quilt("list").stdout
    quilt.replace(
        "series", "fix-double  >=1.0     fix-add", "\n \tfix-double\t>= 1.0 , < 3  fix-add, # why "
    )
    assert quilt("list").stdout == clean


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("fix-nmae >=1.0", "did you mean fix-name?"),
        ("fix-name", "expected a name and a range"),
        ("fix-name 2.0.0", "is not a range"),
        ("fix-name =>1.0", "is not a range"),
        ("fix-name >=10", "selects no release"),
        ("fix-name >=1.0 fix-ad", "did you mean fix-add?"),
        ("fix-name >=1.0 fix-name", "not above it"),
        ("fix-add >=1.0", "listed twice"),
        ("../fix-name >=1.0", "expected a name"),
        ("[ports]", "no topic"),
    ],
)
def test_a_typo_in_the_series(quilt, tree, line, saying):
    quilt.replace("series", "fix-name    >=1.0", line)
    quilt.refuses("apply", tree, saying=["line 6", saying, "torchquilt list"], unchanged=tree)


@pytest.mark.parametrize(
    ("file", "old", "new", "saying"),
    [
        ("series", "# format 2", "# format 3", "has format 3"),
        ("releases.toml", "format = 1", "format = 2", "reads format 1"),
        ("releases.toml", "commit", "comit", "'commit' is missing"),
        ("fix-name.patch", "torch/names/table.py", "../outside.py", "leaves the tree"),
        ("fix-name.patch", "torch/names/table.py", "torch/../../outside.py", "leaves the tree"),
        ("fix-name.patch", "torch/names/table.py", "/outside.py", "leaves the tree"),
        ("fix-name.patch", "torch/names/table.py", ".git/config", "leaves the tree"),
        ("fix-name.patch", "+++ b/torch/names/table.py", "+++ b/../outside.py", "inside the tree"),
        ("fix-name.patch", "new file mode 100644", "new file mode 120000", "links"),
        ("fix-name.patch", "new file mode 100644", "new file mode 100755", "executables"),
        ("fix-add.patch", "+    return a + b\n", "", "does not have the lines"),
        (
            "fix-add.patch",
            "+    return a + b\n",
            "+    c = a\n+    return c + b\n",
            "fix-add.patch",
        ),
        ("fix-add.patch", "Why it is wrong.", "Why\n---\nit is wrong.", "'---'"),
        ("fix-add.patch", "pending", "pendng", "Upstream-Status must be"),
        ("fix-add.patch", "Subject", "Title", "git format-patch"),
    ],
)
def test_a_bad_file(quilt, tree, tmp_path, file, old, new, saying):
    quilt.replace(file, old, new)
    quilt.refuses("apply", tree, saying=[saying], unchanged=tmp_path)


def test_topics(quilt, tree):
    quilt.replace("series", "fix-add     >=1.0", "[ops] Arithmetic\nfix-add >=1.0")
    quilt.replace("series", "# A comment", " [ names ] \r\n\n# A comment")
    quilt.replace("series", "fix-double  >=1.0", "fix-double >=2")
    quilt.edit()
    assert "wrote patches/ops/fix-add.patch" in quilt("export").stdout
    assert not list(quilt.patches.glob("*.patch"))
    assert names(quilt, "ops") == ["fix-add", "fix-double"]
    assert quilt("list", "ops").stdout.startswith("[ops] Arithmetic\n\nfix-add: ")
    assert [row["topic"] for row in json.loads(quilt("list", "--json").stdout)][2] == "names"
    assert quilt("apply", tree, "--only", "names").stdout.split()[-2:] == ["2.0.0):", "fix-name"]
    older = quilt("apply", tree, "--check", "--release", "1.0", "--only", "ops").stdout
    assert older.split()[-2:] == ["1.0.0):", "fix-add"]
    quilt.refuses("apply", tree, "--only", "opps", saying=["did you mean ops?"], unchanged=tree)

    commit(quilt.edit(), {"torch/new.py": "X = 1\n"}, "[Mini] New")
    assert "wrote patches/names/mini-new.patch" in quilt("export").stdout
    assert "\n\n[ops] Arithmetic\nfix-add" in (quilt.patches / "series").read_text()
    quilt("export", "--check")


def test_local_patches(quilt):
    quilt.replace("fix-add.patch", "pending", "local")
    quilt.refuses("check", saying=["must say why it is local", "needs fix-add, which is local"])
    for name, status in (("fix-add", "local"), ("fix-double", "pending")):
        quilt.replace(f"{name}.patch", status, "local (too slow)")
    quilt("check")
    assert "upstream: local: too slow" in quilt("list").stdout


def test_check_passes_and_changes_nothing(quilt):
    before = snapshot(quilt.root)
    assert quilt("check").stdout == "The series applies to 1.0.0, 2.0.0\n"
    assert snapshot(quilt.root) == before


def test_check_finds_every_problem_at_once(quilt):
    (quilt.patches / "forgotten.patch").write_text("")
    quilt.add_patch("untested", {"torch/__init__.py": "pass\n"})
    quilt.replace("fix-add.patch", "Upstream-Status: pending", "")
    saying = ["forgotten.patch is not used", "untested.patch adds no test", "no Upstream-Status"]
    quilt.refuses("check", saying=[*saying, "stock.sha256 is out of date for 1.0.0"])


def test_check_finds_a_patch_that_does_not_apply(quilt):
    quilt.replace("fix-add.patch", " LINE_0 = 0", " LINE_0 = 1")
    quilt.refuses("check", saying=["fix-add does not apply", "torch/ops.py: the hunk at line 1"])


def test_a_blank_last_line_of_context_may_be_trimmed(quilt, tree):
    before = {"torch/new.py": "A = 1\n\n\n\nB = 2\n"}
    quilt.add_patch("blank", {"torch/new.py": "A = 0\n\n\n\nB = 2\n"}, before)
    path = quilt.patches / "blank.patch"
    path.write_text(path.read_text().partition("\n-- \n")[0].rstrip() + "\n")
    quilt("apply", write(tree, before))
    assert (tree / "torch/new.py").read_text() == "A = 0\n\n\n\nB = 2\n"


@pytest.mark.parametrize("name", ["stock.sha256", "results"])
def test_an_unreadable_record(quilt, tree, name):
    path = quilt.patches / name
    path.write_text(path.read_text(), encoding="utf-16")
    quilt.refuses("apply", tree, saying=[f"cannot read patches/{name}"], unchanged=tree)


@pytest.mark.parametrize("author", ["=?nonsense?q?A?=", "=?utf-8?b?A?=", "=?utf-8?q?=FF?="])
def test_an_unreadable_author(quilt, author):
    quilt.replace("fix-add.patch", "From: Tester", f"From: {author}")
    quilt.refuses("list", saying=["cannot use patches/fix-add.patch"])


def test_a_new_last_patch_joins_the_topic_below_it(quilt):
    quilt.replace("series", "fix-add     >=1.0", "[ops] Arithmetic\nfix-add >=1.0")
    quilt.replace("series", "fix-name    >=1.0", "[legacy] Old\nfix-name ==1.0.*")
    commit(quilt.edit(), {"torch/new.py": "A = 1\n"}, "Add new\n\nUpstream-Status: pending")
    assert "wrote patches/ops/add-new.patch" in quilt("export").stdout


def test_check_finds_a_need_that_is_not_listed(quilt):
    before = {"torch/names/table.py": "NAME = 'right'\n"}
    quilt.add_patch("above", {"torch/names/table.py": "NAME = 'better'\n"}, before)
    saying = ["above does not apply", "only its needs", "torch/names/table.py: No such file"]
    quilt.refuses("check", saying=saying)
    quilt.replace("series", "above >=1.0", "above >=1.0 fix-name")
    assert "does not apply" not in quilt("check", status=1).stderr
