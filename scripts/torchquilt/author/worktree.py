"""work/RELEASE: the series as commits on a release's Python sources, for editing with git."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from torchquilt.apply import commit_patch, explaining_misfit
from torchquilt.series import Patch, Release, Series, joined
from torchquilt.series.folder import INSTALLED_FOLDER
from torchquilt.stock import open_sources, python_files
from torchquilt.system import Cache, Folder, QuiltError, Refusal, atomically, command, git, sha256
from torchquilt.system.errors import of_format, parsing

FORMAT = 1
BRANCH = "series"
_MARKS = ".git/torchquilt.json"


@dataclass
class Marks:
    """What the tree and patches/ were when they last agreed."""

    head: str = ""
    base: str = ""
    forms: dict[str, str] = field(default_factory=dict)
    """By name, a digest of the patch files that the commits were made from."""
    porting: bool = False
    """A port is under way: the tree lacks some patches, so it must not be exported."""
    skipped: list[str] = field(default_factory=list)
    """While porting: the patches that were declared not applicable."""
    moving_to: str = ""
    format: int = FORMAT


def form_digests(series: Series, release: Release) -> dict[str, str]:
    return {p.name: sha256(replace(p, review=None).render()) for p in series.stack(release)}


def work_folder(series: Series, release: Release) -> Path:
    if series.folder == INSTALLED_FOLDER:
        raise QuiltError(
            "this torchquilt carries its own copy of the patches, which is not for editing",
            advice="Name the folder of a clone: torchquilt --patches CLONE/patches COMMAND",
        )
    return series.folder.parent / "work" / release.name


class WorkTree:
    """The caller holds the lock of `root`. The repository needs nothing from the cache."""

    def __init__(self, cache: Cache, release: Release, root: Path) -> None:
        self.cache, self.release, self.root = cache, release, root
        if not root.exists():
            with atomically(root) as partial:
                partial.mkdir()
                self.repo = git.Repo(partial, own=True)
                self.repo.init(BRANCH)
                stock = self.stock(release)
                self.repo.force_branch(BRANCH, stock)
                self.marks = Marks(head=stock, base=stock)
                self.save_marks()
        self.repo = git.Repo(root, own=True)
        self.marks = self._read_marks()
        if self.marks.moving_to:
            self.repo.drop_locks()
            self.reset(self.marks.moving_to, self.marks)
        if self.repo.branch() != f"refs/heads/{BRANCH}" and not self.repo.is_busy():
            raise Refusal(
                f"{root} is not on its branch, {BRANCH}",
                advice=f"Run: {self.repo.command('switch', BRANCH)}",
            )

    def stock(self, release: Release) -> str:
        """The commit that holds a release's stock sources."""
        tag = f"stock/{release.name}-{release.commit[:12]}"
        try:
            return self.repo.resolve(tag)
        except git.GitError:
            with open_sources(self.cache, release) as sources:
                return self.repo.import_files(tag, f"torch {release.name}", python_files(sources))

    def commit(self, parent: str, patch: Patch) -> str:
        """Raises DoesNotApply."""
        tree = self.repo.tree_with(parent, joined(patch.diffs))
        return commit_patch(self.repo, tree, parent, replace(patch, message=patch.whole_message))

    def build(self, stack: list[Patch], release: Release) -> str:
        """Make the commits of `stack` on a release's sources, and return the last."""
        tip = self.stock(release)
        for patch in stack:
            with explaining_misfit(patch, release, "the stock sources"):
                tip = self.commit(tip, patch)
        return tip

    def edit(self, series: Series) -> None:
        """Bring the tree to the series, unless that would overwrite work."""
        self.require_exported()
        tip = self.build(series.stack(self.release), self.release)
        self.reset(tip, Marks(tip, self.stock(self.release), form_digests(series, self.release)))

    def require_exported(self) -> None:
        repo, marks = self.repo, self.marks
        has_commits = repo.is_busy() or repo.resolve() != marks.head
        if marks.porting or has_commits or repo.uncommitted(untracked=True):
            verb = ("port",) if self.marks.porting else ("export", "--release")
            finish = command("torchquilt", *verb, self.release.name)
            raise Refusal(
                f"{self.root} has work that is not in patches/",
                advice=f"Finish it with: {finish}\nOr set it aside: {self.set_aside_command()}",
            )

    def set_aside_command(self) -> str:
        return command("mv", self.root, f"{self.root}.{self.repo.resolve()[:8]}")

    def reset(self, tip: str, marks: Marks) -> None:
        """Move the branch and the files to `tip`. If that is cut short, `__init__` finishes it."""
        self.marks = replace(marks, moving_to=tip)
        self.save_marks()
        self.repo.force_branch(BRANCH, tip)
        self.marks.moving_to = ""
        self.save_marks()

    def mark_exported(self, series: Series) -> None:
        self.marks = Marks(self.repo.resolve(), self.marks.base, form_digests(series, self.release))
        self.save_marks()

    def save_marks(self) -> None:
        with atomically(self.repo.root / _MARKS) as partial:
            partial.write_text(json.dumps(asdict(self.marks)))

    def _read_marks(self) -> Marks:
        advice = "Set it aside: " + command("mv", self.root, f"{self.root}.old")
        with parsing(f"{self.root} is not a work tree that this torchquilt can read", advice):
            return Marks(**of_format(json.loads(Folder(self.root).read(_MARKS) or "{}"), FORMAT))
