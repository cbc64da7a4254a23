"""Carry the series to a release: test each patch on stock, then apply or cherry-pick it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from torchquilt.apply import read_trailer
from torchquilt.author.export import with_commits
from torchquilt.author.worktree import Marks, WorkTree
from torchquilt.prove import NO_ANSWER, Outcome, Runner
from torchquilt.series import Entry, Patch, Role, Series, change_digest, range_for
from torchquilt.series.releases import RELEASES, Release, with_table
from torchquilt.system import QuiltError, Refusal, git, short_digest


class Fate(StrEnum):
    APPLIES = "applies"
    CONFLICTS = "conflicts"
    NOT_NEEDED = "no longer needed"
    NOT_APPLICABLE = "not applicable"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Step:
    name: str
    fate: Fate
    why: str


def worth_trying(series: Series, release: Release, *, is_new: bool) -> list[str]:
    """The patches to try when none is named.

    Where the series says "not applicable", that stands, unless it says so only because the
    release is new and older than all that have the patch.
    """
    return [
        name
        for name, entry in series.entries.items()
        if series.role(name, release) is not Role.NOT_APPLICABLE
        or (is_new and release < entry.patched(series.releases)[0])
    ]


class Port:
    """One attempt. It keeps the commits of earlier attempts, and so resumes after a conflict.

    `series` already lists the release. Nothing is written to patches/.
    """

    def __init__(
        self,
        tree: WorkTree,
        series: Series,
        runner: Runner,
        tried: Collection[str],
        skip: Collection[str],
    ) -> None:
        """Patches outside `tried` keep their role. Those in `skip` become not applicable."""
        self._tree, self._series, self._runner = tree, series, runner
        self._release, self._repo = tree.release, tree.repo
        self._tried = tried
        self._steps: list[Step] = []
        for name in [*tried, *skip]:
            series.entry(name)
        runner.require_torch()
        stock = tree.stock(self._release)
        if not tree.marks.porting:
            tree.require_exported()
            tree.reset(stock, Marks(stock, stock, porting=True))
        self._require_same_start(stock, skip)
        tree.marks.skipped = list(skip)
        tree.save_marks()
        self._end_conflict()

    def steps(self) -> Iterator[Step]:
        """Every patch is reported. Those after the first that needs a person are only tried."""
        done = self._done()
        for name in self._series.entries:
            if name in done:
                step = Step(name, Fate.APPLIES, "already in the work tree")
            else:
                self._tree.marks.forms[name] = self._source_digest(name)
                self._tree.save_marks()
                step = self._judge(name) or self._carry(name)
            self._steps.append(step)
            yield step

    def result(self) -> Series:
        """The series with this release in it, once every step is settled."""
        if blocked := self._blocked():
            raise self._stopped(blocked)
        series = with_commits(self._tree, self._series)
        fates = {step.name: step.fate for step in self._steps}
        entries = [self._with_guard(entry, fates) for entry in series.entries.values()]
        return series.with_forms({}, entries, self._with_left_out(series, fates))

    def _with_guard(self, entry: Entry, fates: Mapping[str, Fate]) -> Entry:
        if entry.name not in fates:
            return entry
        listed = self._series.releases
        wanted = {*self._series.entries[entry.name].guarded(listed)} - {self._release}
        wanted |= {self._release} if fates[entry.name] is Fate.NOT_NEEDED else set()
        unchanged = wanted == {*entry.guarded(listed)}
        return entry if unchanged else replace(entry, guard=range_for(wanted, listed))

    def _with_left_out(self, series: Series, fates: Mapping[str, Fate]) -> bytes | None:
        """`submit` must tell a patch that was ruled out from one that is newer than the base."""
        base = series.release(self._release.name)
        judged = {*base.left_out, *self._tried, *self._tree.marks.skipped}
        left_out = tuple(
            name
            for name in series.entries
            if name in judged
            and fates.get(name, Fate.APPLIES) is not Fate.APPLIES
            and series.main(name).upstream_status != "backport"
        )
        if base.wheels or left_out == base.left_out:
            return None
        return with_table(series.files[RELEASES], base.name, {"left_out": left_out})

    def _done(self) -> list[str]:
        commits = self._repo.log(f"{self._tree.marks.base}..HEAD")
        return [trailer[0] for trailer in map(read_trailer, commits) if trailer]

    def _source_digest(self, name: str) -> str:
        forms = self._forms(name)[:2] if name in self._series.entries else []
        return short_digest([(form.message, change_digest(form.diffs)) for form in forms])

    def _require_same_start(self, stock: str, skip: Collection[str]) -> None:
        """The commits of earlier attempts must be what this one would have made."""
        marks = self._tree.marks
        done = self._done()
        begun = [name for name in [*done, self._picking()] if name in marks.forms]
        reasons = ["the checkout has moved"] if marks.base != stock else []
        changed = [name for name in begun if marks.forms[name] != self._source_digest(name)]
        reasons += [f"{name} has changed in patches/" for name in changed]
        reasons += [f"it had --skip {name}" for name in marks.skipped if name not in skip]
        reasons += [f"{name} is already carried" for name in skip if name in done]
        if reasons:
            raise Refusal(
                f"the port in {self._tree.root} cannot be resumed this way",
                *reasons,
                advice=f"To start again: {self._tree.set_aside_command()}",
            )

    def _judge(self, name: str) -> Step | None:
        """What the patch's test says on stock. None if the patch is needed."""
        series, marks = self._series, self._tree.marks
        if name in marks.skipped:
            return Step(name, Fate.NOT_APPLICABLE, "skipped")
        if name not in self._tried:
            role = series.role(name, self._release)
            fate = Fate.NOT_NEEDED if role is Role.GUARD else Fate.NOT_APPLICABLE
            return None if role is Role.PATCHED else Step(name, fate, "left as it was")
        run = self._runner.run(series.form(name, self._release), [])
        if not run.ids(*NO_ANSWER) and run.ids(Outcome.FAILED, Outcome.PASSED):
            self._runner.remember(run)
            passes = Step(name, Fate.NOT_NEEDED, "its test passes on stock")
            return None if run.ids(Outcome.FAILED) else passes
        why = (run.describe(run.ids(*NO_ANSWER, Outcome.SKIPPED)) or ["it has no test"])[0]
        # On a release older than all that have the patch, the feature is not there yet.
        too_old = series.role(name, self._release) is Role.NOT_APPLICABLE
        if too_old and not run.ids(Outcome.UNFINISHED):
            return Step(name, Fate.NOT_APPLICABLE, why)
        return Step(name, Fate.UNDECIDED, f"{why} (see {run.log})")

    def _carry(self, name: str) -> Step:
        head = self._repo.resolve()
        for patch in self._forms(name):
            with suppress(git.DoesNotApply):
                commit = self._tree.commit(head, patch)
                if not self._blocked():
                    self._tree.reset(commit, self._tree.marks)
                return Step(name, Fate.APPLIES, f"as it is on {patch.base or 'its base'}")
        if blocked := self._blocked():
            return Step(name, Fate.CONFLICTS, f"will be merged after {blocked.name}")
        # A real merge, with the base in the same repository: `git am -3` can misplace a hunk.
        source = self._nearest_form(name)
        base = self._series.release(source.base) if source.base else self._series.base(name)
        order = list(self._series.entries)
        below = [p for p in self._series.stack(base) if order.index(p.name) < order.index(name)]
        self._repo.cherry_pick(self._tree.build([*below, source], base))
        if paths := self._repo.unmerged():
            return Step(name, Fate.CONFLICTS, ", ".join(paths))
        return Step(name, Fate.APPLIES, f"merged from {base.name}")

    def _forms(self, name: str) -> list[Patch]:
        """The release's own port, the main form, then other ports that are up to date."""
        series, main = self._series, self._series.main(name)
        ports = [series.form(name, r) for r in reversed(series.releases) if series.port(name, r)]
        current = [port for port in ports if port.origin == main.digest]
        return [series.form(name, self._release), main, *current]

    def _nearest_form(self, name: str) -> Patch:
        """The form whose base is the fewest releases away, which gives the smallest merge.

        This release's own form has just failed to apply to it, so it cannot be merged from.
        """
        names = [release.name for release in self._series.releases]
        here, default = names.index(self._release.name), self._series.base(name).name
        return min(
            self._forms(name),
            key=lambda patch: abs(names.index(patch.base or default) - here) or len(names),
        )

    def _blocked(self) -> Step | None:
        return next((s for s in self._steps if s.fate in (Fate.CONFLICTS, Fate.UNDECIDED)), None)

    def _end_conflict(self) -> None:
        if name := self._picking():
            keep = name not in self._tree.marks.skipped
            if keep and (paths := self._repo.unmerged()):
                raise self._stopped(Step(name, Fate.CONFLICTS, ", ".join(paths)))
            self._repo.end_cherry_pick(keep=keep)
        self._repo.require_committed(untracked=False)

    def _picking(self) -> str | None:
        if not self._repo.git_path("CHERRY_PICK_HEAD").exists():
            return None
        trailer = read_trailer(self._repo.log("-1", "CHERRY_PICK_HEAD")[0])
        return trailer[0] if trailer else None

    def _stopped(self, step: Step) -> QuiltError:
        if step.fate is Fate.CONFLICTS:
            problem = f"{step.name} conflicts on torch {self._release.name}"
            work = f"Resolve it in {self._tree.root} and `git add` the files"
        else:
            problem = f"the test of {step.name} gives no answer on torch {self._release.name}"
            home = self._series.home(step.name).name
            work = f"Raise --timeout, or mend the test (torchquilt edit --release {home})"
        return QuiltError(
            problem,
            step.why,
            advice=f"patches/ is unchanged. {work}, then run the same command again.\n"
            f"If that release lacks the feature, add: --skip {step.name}",
        )
