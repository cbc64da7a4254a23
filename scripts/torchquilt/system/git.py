"""Every call to git: mostly plumbing, whose output no configuration changes."""

import functools
import io
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torchquilt.system.errors import QuiltError, Refusal, command
from torchquilt.system.files import Changes, Folder, scratch

# Inherited from a hook or an alias, these would point git at another repository.
_FOREIGN = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|PREFIX|DIFF_OPTS|CONFIG_PARAMETERS)"
)
_OWN_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    # The usual compression would be a third of the time that a first `edit` takes.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "pack.compression",
    "GIT_CONFIG_VALUE_0": "1",
}
_SETTINGS = {
    "apply.ignoreWhitespace": "no",
    "apply.whitespace": "nowarn",
    "core.attributesFile": os.devnull,
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "diff.suppressBlankEmpty": "false",
    "gc.auto": "0",
    "i18n.commitEncoding": "UTF-8",
    "i18n.logOutputEncoding": "UTF-8",
    "maintenance.auto": "false",
}
# Full object names, since abbreviations grow with the repository.
_DIFF = ("-p", "--full-index", "--no-renames")
_UNFINISHED = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_MISSING = re.compile(r"error: (.*: (?:No such file|does not exist|already exists).*|removal .*)")
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}
_OURSELVES = {"GIT_COMMITTER_NAME": "torchquilt", "GIT_COMMITTER_EMAIL": ""}


class GitError(QuiltError):
    """The first detail is what git said."""


class DoesNotApply(Exception):
    """A diff does not fit. The message says where, a line for each file."""


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    parents: tuple[str, ...]
    author: str
    date: str
    message: str

    def __str__(self) -> str:
        return f"{self.id[:12]} {self.message.partition(chr(10))[0]}"


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


# `check` applies each patch to the same files many times: once for every patch that needs it.
@functools.lru_cache(256)
def patched_files(files: tuple[tuple[str, bytes | None], ...], diff: str, *options: str) -> Changes:
    """Each of `files` with `diff` applied. All context must match; lines may move."""
    with _scratch_repo(files) as repo:
        repo.apply(diff, *options)
        return {path: Folder(repo.root).read(path) for path, _ in files}


def merge_file(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """A three-way merge of one file, or None if it conflicts."""
    sides = {"ours": ours, "base": base, "theirs": theirs}
    with _scratch_repo(sides.items()) as repo, suppress(GitError):
        return repo._run("merge-file", "-p", *sides)
    return None


@contextmanager
def _scratch_repo(files: Iterable[tuple[str, bytes | None]]) -> Iterator["Repo"]:
    with scratch() as folder:
        for path, data in files:
            if data is not None:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(data)
        yield Repo(folder, own=True)


class Repo:
    def __init__(self, root: Path, *, own: bool) -> None:
        """In a repository that is our `own`, the user's configuration is shut out.

        The user's checkout needs it, for safe.directory.
        """
        self.root = root
        self._env = {key: value for key, value in os.environ.items() if not _FOREIGN.fullmatch(key)}
        self._env |= {"LC_ALL": "C", "GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0"}
        self._env["GIT_CEILING_DIRECTORIES"] = str(root.resolve().parent)
        self._env |= _OWN_CONFIG if own else {}
        self._indexes: dict[str, bytes] = {}
        """The last one made and the one that it was made from, by the ids of trees and commits."""
        self.tree_with = functools.cache(self._tree_with)

    def _run(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        settings = [word for item in _SETTINGS.items() for word in ("-c", "=".join(item))]
        result = subprocess.run(
            ["git", *settings, *args],
            cwd=self.root,
            input=stdin,
            capture_output=True,
            env={**self._env, **(env or {})},
        )
        if result.returncode:
            raise GitError(
                f"git {args[0]} failed in {self.root}",
                (result.stderr or result.stdout).decode(errors="replace").strip(),
                advice="Remove that cause, then run the command again.",
            )
        return result.stdout

    def _text(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        return self._run(*args, stdin=stdin, env=env).decode(errors="surrogateescape")

    def _paths(self, *args: str) -> list[str]:
        return self._text(args[0], "-z", *args[1:]).split("\0")[:-1]

    def run_for_ghstack(self, args: Sequence[str], stdin: str, env: Mapping[str, str]) -> str:
        if args[0] == "push":
            # A pull request whose base was taken and whose head was refused shows a false diff.
            args = ["push", "--atomic", *args[1:]]
        return self._text(*args, stdin=encode(stdin), env={**_NO_PROMPT, **env}).rstrip()

    def command(self, *words: object) -> str:
        """A git command for advice."""
        return command("git", "-C", self.root, *words)

    # Reading

    def resolve(self, revision: str = "HEAD") -> str:
        return self._text("rev-parse", "--verify", revision).strip()

    def branch(self) -> str:
        """The full name of the current branch, or HEAD if there is none."""
        return self._text("rev-parse", "--symbolic-full-name", "HEAD").strip()

    def git_path(self, name: str) -> Path:
        return self.root / self._text("rev-parse", "--git-path", name).removesuffix("\n")

    def common_folder(self) -> Path:
        """The .git that all of the repository's work trees share."""
        return self.root / self._text("rev-parse", "--git-common-dir").removesuffix("\n")

    def user(self) -> str:
        """Name and address, as the user's own commits get them."""
        try:
            ident = self._text("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
        except GitError:
            raise Refusal(
                f"git has no name and address for you in {self.root}",
                advice="Give those of your GitHub account: "
                "git config --global user.name NAME && git config --global user.email ADDRESS",
            ) from None
        return ident.rpartition(">")[0] + ">"

    def remotes(self) -> list[str]:
        return self._text("remote").split()

    def refs(self, *prefixes: str) -> dict[str, tuple[str, str]]:
        """By full name, the commit and the tree of each ref at or below one of `prefixes`."""
        text = self._text("for-each-ref", "--format=%(refname) %(objectname) %(tree)", *prefixes)
        return {row[0]: (row[1], row[2]) for row in map(str.split, text.splitlines())}

    def checked_out(self) -> dict[str, str]:
        """By the full name of its branch, the folder of each work tree."""
        text = self._text("worktree", "list", "--porcelain")
        found = re.findall(r"^worktree (.*)\nHEAD .*\nbranch (.*)", text, re.MULTILINE)
        return {branch: folder for folder, branch in found}

    def merge_base(self, one: str, other: str) -> str | None:
        """None if the two are unrelated, or one of them is not in the repository."""
        try:
            return self._text("merge-base", one, other).strip()
        except GitError:
            return None

    def log(self, *arguments: str, paths: Sequence[str] = ()) -> list[Commit]:
        """Commits along first parents, the oldest first."""
        fields = "--format=%x00%H%n%T%n%P%n%an <%ae>%n%aD%n%B%x00"
        options = ["--first-parent", "--reverse", fields]
        text = self._text("rev-list", *options, *arguments, "--", *paths)
        rows = [record.split("\n", 5) for record in text.split("\0")[1::2]]
        return [Commit(r[0], r[1], tuple(r[2].split()), r[3], r[4], r[5].strip()) for r in rows]

    def diff(self, old: str, new: str, *, binary: bool = False) -> str:
        return self._text("diff-tree", *_DIFF, *(["--binary"] if binary else []), old, new)

    def diffs(self, commits: Iterable[Commit]) -> list[str]:
        """Each one's against its first parent, in one call. Without a parent, it is empty."""
        stdin = "".join(f"{' '.join([c.id, *c.parents[:1]])}\n" for c in commits).encode()
        text = self._text("diff-tree", *_DIFF, "--stdin", "--always", stdin=stdin) if stdin else ""
        return re.split(r"(?m)^[0-9a-f]{40,}\n", text)[1:]

    def diffstat(self, old: str, new: str) -> str:
        return self._text("diff-tree", "-r", "--no-renames", "--stat=96", old, new).rstrip()

    def paths_between(self, old: str, new: str) -> list[str]:
        return self._paths("diff-tree", "-r", "--name-only", "--no-renames", old, new)

    def read(self, commit: str, *paths: str) -> Changes:
        """Files of `commit` as a checkout would write them."""
        with self._index_of(commit) as index, scratch() as folder:
            if present := paths and self._paths("ls-tree", "--name-only", commit, "--", *paths):
                self._run("checkout-index", f"--prefix={folder}/", "--", *present, env=index)
            return {path: Folder(folder).read(path) for path in paths}

    def blobs(self, tree: str, paths: Sequence[str]) -> Changes:
        """Files of `tree` as git stores them."""
        names = encode("".join(f"{tree}:{path}\n" for path in paths))
        answers = io.BytesIO(self._run("cat-file", "--batch", stdin=names) if paths else b"")
        found: Changes = {}
        for path in paths:
            header = re.fullmatch(rb"\w+ (\w+) (\d+)\n", answers.readline())
            data = answers.read(int(header[2]) + 1)[:-1] if header else None
            found[path] = data if header and header[1] == b"blob" else None
        return found

    def blob(self, tree: str, path: str) -> bytes | None:
        return self.blobs(tree, [path])[path]

    def uncommitted(self, *, untracked: bool) -> list[str]:
        scope = f"--untracked-files={'normal' if untracked else 'no'}"
        lines = self._paths("status", "--porcelain", "--no-renames", "--ignore-submodules", scope)
        return [line[3:] for line in lines]

    def submodules(self) -> list[tuple[str, str]]:
        """Each one's state and path, nested ones too: `-` if absent, `+` if at another commit."""
        text = self._text("submodule", "status", "--recursive")
        return re.findall(r"^(.)\w+ (.*?)(?: \(.*\))?$", text, re.MULTILINE)

    def unmerged(self) -> list[str]:
        return sorted(set(self._paths("diff-files", "--name-only", "--diff-filter=U")))

    def is_busy(self) -> bool:
        """Whether a rebase, merge, cherry-pick or the like is under way."""
        return any(path.name in _UNFINISHED for path in self.git_path("HEAD").parent.iterdir())

    def require_committed(self, *, untracked: bool) -> None:
        status = self.command("status")
        if self.is_busy():
            raise Refusal(
                f"{self.root} is in the middle of a rebase, merge or cherry-pick",
                advice=f"Finish or abort it; see: {status}",
            )
        if dirty := self.uncommitted(untracked=untracked):
            raise Refusal(
                f"{self.root} has uncommitted changes",
                *dirty[:10],
                advice=f"Commit or stash them; see: {status}",
            )

    def archive(self, commit: str, globs: Sequence[str], destination: Path) -> None:
        arguments = ["--format=zip", "-1", f"--output={destination}", commit, "--", *globs]
        self._run("archive", *arguments, env={"GIT_LITERAL_PATHSPECS": "0"})

    # Making objects, which leaves the branch, the index and the files alone

    def apply(self, diff: str, *options: str, env: Mapping[str, str] | None = None) -> None:
        try:
            self._run("apply", *options, stdin=encode(diff), env=env)
        except GitError as error:
            text = error.details[0]
            hunks = re.findall(r"patch failed: (.*):(\d+)", text)
            lines = [f"{path}: the hunk at line {line} does not match" for path, line in hunks]
            lines += _MISSING.findall(text)
            if not lines:
                raise
            raise DoesNotApply("\n".join(lines)) from error

    @contextmanager
    def _index_of(self, tree: str) -> Iterator[dict[str, str]]:
        with scratch() as folder:
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            if tree in self._indexes:
                (folder / "index").write_bytes(self._indexes[tree])
            else:
                self._run("read-tree", tree, env=index)
            self._indexes = {tree: (folder / "index").read_bytes()}
            yield index

    def _tree_of(self, index: Mapping[str, str]) -> str:
        tree = self._text("write-tree", env=index).strip()
        self._indexes[tree] = Path(index["GIT_INDEX_FILE"]).read_bytes()
        return tree

    def _tree_with(self, parent: str, diff: str, *options: str) -> str:
        """`parent` is an id, so the answer can be kept. Raises DoesNotApply."""
        with self._index_of(parent) as index:
            if diff:
                self.apply(diff, "--cached", *options, env=index)
            return self._tree_of(index)

    def tree_with_files(self, parent: str, changes: Changes) -> str:
        lines = []
        for path, data in changes.items():
            mode = self._text("ls-tree", parent, "--", path).partition(" ")[0] or "100644"
            blob = self._text("hash-object", "-w", "--stdin", stdin=data or b"").strip()
            lines.append(f"{0 if data is None else mode} {blob}\t{path}\0")
        with self._index_of(parent) as index:
            self._run("update-index", "-z", "--index-info", stdin=encode("".join(lines)), env=index)
            return self._tree_of(index)

    def commit_tree(self, tree: str, parent: str, author: str, date: str, message: str) -> str:
        """The author is the committer too: that needs no identity, and gives the same id twice."""
        name, _, email = author.removesuffix(">").rpartition(" <")
        identity = {
            f"GIT_{role}_{key}": value
            for role in ("AUTHOR", "COMMITTER")
            for key, value in (("NAME", name), ("EMAIL", email), ("DATE", date))
        }
        stdin = encode(message + "\n")
        commit = self._text("commit-tree", tree, "-p", parent, stdin=stdin, env=identity).strip()
        if tree in self._indexes:
            self._indexes[commit] = self._indexes[tree]
        return commit

    def import_files(self, tag: str, message: str, files: Iterable[tuple[str, bytes]]) -> str:
        """Store `files` as a commit without parents, at `tag`, and return its id."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        stream = [encode(f"commit refs/tags/{tag}\nmark :1\ncommitter torchquilt <> 0 +0000\n")]
        stream.append(data(encode(message)))
        stream += [encode(f"M 100644 inline {path}\n") + data(content) for path, content in files]
        stream.append(b"get-mark :1\n")
        options = ["--quiet", "--force", "--depth=0"]
        return self._text("fast-import", *options, stdin=b"".join(stream)).strip()

    # Changing the repository

    def init(self, branch: str) -> None:
        self._run("init", "--quiet", "--template=", f"--initial-branch={branch}")
        # Messages quote Python, whose comments git would strip at an amend.
        self._run("config", "core.commentChar", ";")
        self._run("config", "core.autocrlf", "false")
        self.git_path("info").mkdir(exist_ok=True)
        self.git_path("info/exclude").write_text("__pycache__/\n.*_cache/\n")

    def fetch_commit(self, url: str, commit: str, branch: str) -> None:
        """Make this folder a clone that has only `commit`, on `branch`."""
        self._run("init", "--quiet")
        self._run("config", "remote.origin.url", url)
        self._run("fetch", "--quiet", "--depth=1", "origin", commit, env=_NO_PROMPT)
        self.force_branch(branch, commit)

    def fetch(self, remote: str, branches: str) -> None:
        """Update the remote-tracking refs of a branch, or of a pattern of them, and no others."""
        options = ["--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--refmap="]
        refspec = f"+refs/heads/{branches}:refs/remotes/{remote}/{branches}"
        self._run("fetch", *options, "--no-write-fetch-head", remote, refspec, env=_NO_PROMPT)

    def push(self, remote: str, commits: Mapping[str, str]) -> None:
        """Set each of the remote's branches to its commit, all or none, and never by force."""
        refspecs = [f"{commit}:refs/heads/{branch}" for branch, commit in commits.items()]
        self._run("push", "--quiet", "--atomic", remote, *refspecs, env=_NO_PROMPT)

    def set_branch(self, branch: str, commit: str, expected: str | None) -> None:
        """Leaves the index and the files alone. Fails if the branch is not at `expected`."""
        options = ["--create-reflog", "-m", "torchquilt"]
        self._run("update-ref", *options, f"refs/heads/{branch}", commit, expected or "")

    @contextmanager
    def second_head(self, folder: Path, commit: str) -> Iterator["Repo"]:
        """A linked work tree without files, for a program that insists on moving HEAD."""
        shutil.rmtree(folder, ignore_errors=True)  # What a kill has left.
        options = ["--quiet", "--force", "--force", "--detach", "--no-checkout"]
        self._run("worktree", "add", *options, str(folder), commit)
        try:
            yield Repo(folder, own=False)
        finally:
            self._run("worktree", "remove", "--force", str(folder))

    def update_submodules(self) -> None:
        options = ["--init", "--recursive", "--force", "--depth=1", "--jobs=4"]
        self._run("submodule", "update", *options, env=_NO_PROMPT)

    def move_head(self, old: str, new: str, reason: str) -> None:
        self._run("update-ref", "-m", reason, "HEAD", new, old)

    def reset_index(self, paths: Sequence[str]) -> None:
        if paths:
            self._run("reset", "--quiet", "HEAD", "--", *paths)

    def drop_locks(self) -> None:
        """Remove the locks of a git that was killed while it moved the branch or the index."""
        for name in ("index", "HEAD", self.branch()):
            Path(f"{self.git_path(name)}.lock").unlink(missing_ok=True)

    def force_branch(self, branch: str, commit: str) -> None:
        self._run("checkout", "--quiet", "--force", "-B", branch, commit)

    def cherry_pick(self, commit: str) -> None:
        """Leaves conflicts, if any, for `unmerged` to report."""
        try:
            self._run("cherry-pick", "--keep-redundant-commits", commit, env=_OURSELVES)
        except GitError:
            if not self.unmerged():
                raise

    def end_cherry_pick(self, *, keep: bool) -> None:
        if keep:
            options = ("--all", "--allow-empty", "--reuse-message=CHERRY_PICK_HEAD")
            self._run("commit", "--quiet", *options, env=_OURSELVES)
        else:
            self._run("cherry-pick", "--abort")
