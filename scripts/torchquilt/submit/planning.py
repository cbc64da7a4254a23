"""Work out all that a submit would do. It fetches, and changes no patch, branch or pull request."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from torchquilt.series import Patch, Release, Review, Series, change_digest
from torchquilt.submit import copies, landing, mainline, takeback, wording
from torchquilt.submit.branches import STACK, Branches, plain
from torchquilt.submit.carrying import Carried, Carrier
from torchquilt.submit.clone import MAIN, Clone
from torchquilt.submit.copies import Copy, Revision
from torchquilt.submit.github import GitHub
from torchquilt.submit.login import Login
from torchquilt.submit.pulls import UNLINK, Finder, Pull
from torchquilt.system import Cache, QuiltError, Refusal


class Action(StrEnum):
    OPEN = "open"
    UPDATE = "update"
    LEAVE = "leave"


@dataclass(frozen=True)
class Options:
    only: Sequence[str] | None = None
    pull: bool = False
    branches: bool = False
    force: bool = False
    rebase: bool = True


@dataclass(frozen=True)
class Item:
    carried: Carried
    pull: Pull | None
    action: Action
    why: str
    title: str
    body: str

    @property
    def name(self) -> str:
        return self.carried.patch.name


@dataclass
class Plan:
    base: Release
    series: Series
    """What patches/ is to hold before anything is sent."""
    stacks: list[list[Item]] = field(default_factory=list)
    """Those of the pull requests, each from the bottom up."""
    together: list[Carried] = field(default_factory=list)
    """The same patches in one line, for review on our branch."""
    landed: dict[str, str] = field(default_factory=dict)
    """By name, the commit of main."""
    revised: dict[str, Copy] = field(default_factory=dict)
    main_only: set[str] = field(default_factory=set)
    """The revised patches whose change reaches no release."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By name, the reason."""
    agreed: list[Copy] = field(default_factory=list)
    """The copies on our branches that hold what `series` does."""

    @property
    def items(self) -> list[Item]:
        return [item for stack in self.stacks for item in stack]


@dataclass(frozen=True)
class Planner:
    cache: Cache
    clone: Clone
    branches: Branches
    login: Login
    github: GitHub | None
    options: Options

    def plan(self, series: Series) -> Plan:
        clone, options = self.clone, self.options
        main = clone.fetch(MAIN)[MAIN][0]
        plan = self._on_main(series, main)
        series, base = plan.series, plan.base
        names = [name for name in series.entries if name not in plan.left_out | plan.landed]
        chosen = self._chosen(plan, names)
        pulls = self._pulls(series, chosen)
        chosen = self._without_blocked(plan, chosen, pulls)
        groups = self._by_topic(plan, chosen)
        chosen = [name for name in chosen if name not in plan.left_out]
        pulls = {name: pull for name, pull in pulls.items() if name in chosen}

        before = Carrier(self.cache, series, clone, base, {})
        local = list(self.branches.copies(series, main, names))
        revisions = self._amended(before, local)
        revisions |= self._newer(before, pulls, revisions)
        plan.revised = {name: revision.copy for name, revision in revisions.items()}
        series, plan.main_only = takeback.take_back(self.cache, series, clone.repo, revisions)
        sources = {name: takeback.as_source(clone.repo, r) for name, r in revisions.items()}

        carrier = Carrier(self.cache, series, clone, base, sources)
        stacks = [carrier.stack(group) for group in groups]
        stack = [carried for group in stacks for carried in group]
        plan.together = [] if options.branches else carrier.stack(chosen)
        plan.series = carrier.recorded(names)
        plan.stacks = [[self._item(c, pulls.get(c.patch.name)) for c in group] for group in stacks]
        contents = {c.patch.name: copies.content(c.patch) for c in [*stack, *plan.revised.values()]}
        plan.agreed = [c for c in local if contents.get(c.patch.name) == copies.content(c.patch)]
        plan.series = plan.series.with_mains(self._reviewed(plan, contents))
        return plan

    def require_movable(self, plan: Plan) -> None:
        trees = {plain(item.name): item.carried.tree for item in plan.items}
        if not self.options.branches:
            stock = self.clone.repo.resolve(f"{plan.base.commit}^{{tree}}")
            trees = {STACK: plan.together[-1].tree if plan.together else stock}
        self.branches.require_movable(trees)

    def _on_main(self, series: Series, main: str) -> Plan:
        base = mainline.base_at(series, self.clone, main)
        reasons = {name: mainline.why_not(series, base, name) for name in series.entries}
        left_out = {name: why for name, why in reasons.items() if why}
        # `port` may have seen the fix on main first, and so taken the patch off it.
        submitted = {n for n in left_out if series.main(n).upstream_status == "submitted"}
        watched = [name for name in series.entries if name not in left_out or name in submitted]
        landed = landing.find(self.clone.repo, series, base, watched)
        left_out = {name: why for name, why in left_out.items() if name not in landed}
        if not self.options.rebase and (old := mainline.recorded(series, base)):
            if landed or self.clone.repo.merge_base(old.commit, main) != old.commit:
                why = f"{min(landed)} has landed" if landed else f"{MAIN} lacks that commit"
                raise Refusal(
                    f"the stack cannot stay on {old.commit[:12]}: {why}",
                    advice="Run the command again without --no-rebase.",
                )
            if old.commit != main:
                return self._on_main(series, old.commit)
        return Plan(base, landing.mark(series, landed), landed=landed, left_out=left_out)

    def _chosen(self, plan: Plan, names: Sequence[str]) -> list[str]:
        if self.options.only is None:
            return list(names)
        for name in self.options.only:
            if name in plan.left_out:
                raise self._not_submitted(name, plan.left_out[name])
        named = plan.series.named(self.options.only)
        plan.left_out = {name: why for name, why in plan.left_out.items() if name in named}
        wanted = plan.series.with_needs(name for name in named if name not in plan.left_out)
        return [name for name in names if name in wanted]

    def _by_topic(self, plan: Plan, chosen: Sequence[str]) -> list[list[str]]:
        """A patch can be in one stack only, so it goes where its needs are."""
        series, homes = plan.series, dict[str, str | None]()
        for name in chosen:
            needs = sorted({*chosen} & series.with_needs([name]) - {name}, key=chosen.index)
            theirs = list(dict.fromkeys(homes.get(need, need) for need in needs))
            if self.options.only is None and (len(theirs) > 1 or {*needs} - {*homes}):
                plan.left_out[name] = f"it needs {', '.join(needs)}, which are not in one stack"
                continue
            own = name if self.options.branches else series.entries[name].topic
            home = theirs[0] if theirs else own
            homes = {n: home if h in theirs else h for n, h in homes.items()} | {name: home}
        return [[n for n in homes if homes[n] == home] for home in dict.fromkeys(homes.values())]

    def _pulls(self, series: Series, names: Collection[str]) -> dict[str, Pull]:
        if self.github:
            return Finder(self.clone, self.github, series).find(names)
        sent = [name for name in names if series.main(name).review]
        if sent and not self.options.branches:
            raise self.login.missing(f"{sent[0]} has a pull request to look at")
        return {}

    def _without_blocked(
        self, plan: Plan, chosen: Sequence[str], pulls: Mapping[str, Pull]
    ) -> list[str]:
        series, options = plan.series, self.options
        kept: list[str] = []
        for name in chosen:
            patch, pull = series.main(name), pulls.get(name)
            needs = sorted({*chosen} & series.with_needs([name]) - {name}, key=chosen.index)
            missing = [need for need in needs if options.branches or need not in kept]
            missing += [n for n in sorted(series.with_needs([name])) if series.main(n).why_local]
            if pull and pull.closed:
                why = f"{pull.url} was closed and has not landed: reopen it, or {UNLINK}"
            elif patch.upstream_status == "submitted" and not pull and not options.branches:
                why = "it is marked as submitted, and has no pull request of ghstack's"
            elif missing:
                why = f"it needs {', '.join(missing)}"
            else:
                wording.require_sendable(patch)
                kept.append(name)
                continue
            if options.only and not options.branches:
                raise self._not_submitted(name, why)
            plan.left_out[name] = why
        return kept

    def _amended(self, carrier: Carrier, local: Sequence[Copy]) -> dict[str, Revision]:
        revisions: dict[str, Revision] = {}
        for copy in local:
            if revision := copies.revision(carrier, copy):
                name = copy.patch.name
                other = revisions.setdefault(name, revision).copy
                if revision.clashes or copies.content(other.patch) != copies.content(copy.patch):
                    raise self._both_changed(copy, "patches/" if revision.clashes else other.where)
        return revisions

    def _newer(
        self, carrier: Carrier, pulls: Mapping[str, Pull], amended: Mapping[str, Revision]
    ) -> dict[str, Revision]:
        """The pull requests to take back. Without --pull, any such one stops the command."""
        newer = {}
        for name, pull in pulls.items():
            review = carrier.series.main(name).review
            # Trailers that were copied from a commit of ghstack's come without our seal.
            if not pull.copy or (review and not review.seal and review.source_id == pull.copy.tree):
                continue
            ours = amended[name].copy if name in amended else None
            if ours and copies.content(ours.patch) == copies.content(pull.copy.patch):
                continue
            if revision := copies.revision(carrier, pull.copy):
                if ours and self.options.pull:
                    raise self._both_changed(ours, pull.copy.where)
                newer[name] = revision
        if self.options.force:
            return newer if self.options.pull else {}
        stopping = {n: r for n, r in newer.items() if r.clashes or not self.options.pull}
        if stopping:
            raise self._newer_error(stopping, pulls)
        return newer

    def _item(self, carried: Carried, pull: Pull | None) -> Item:
        patch = carried.patch
        if pull is None:
            return Item(carried, None, Action.OPEN, "", wording.title(patch), wording.body(patch))
        if pull.copy is None:
            action = Action.UPDATE if pull.number else Action.OPEN
            return Item(carried, pull, action, "interrupted", *pull.reworded(patch, force=True))
        copy = pull.copy
        moved = (copy.parent, copy.tree, pull.source_id) != (carried.parent, *[carried.tree] * 2)
        same = change_digest(copy.patch.diffs) == change_digest(patch.diffs)
        same &= copy.parent != carried.parent
        reasons = ["rebased" if same else "changed"] if moved else []
        reasons += [] if copies.same_words(copy.patch, patch) else ["reworded"]
        # Nothing is overwritten on GitHub by --pull, so it has no need to ask.
        text = pull.reworded(patch, force=self.options.force or self.options.pull)
        action = Action.UPDATE if reasons else Action.LEAVE
        return Item(carried, pull, action, ", ".join(reasons), *text)

    def _reviewed(self, plan: Plan, contents: Mapping[str, str]) -> Iterator[Patch]:
        """With the trailers of pull requests that were found anew, or that hold what we do."""
        for item in plan.items:
            pull, main = item.pull, plan.series.main(item.name)
            if pull and pull.url:
                review = main.review or Review(pull.url)
                ours = (contents[item.name], copies.content(item.carried.patch))
                if pull.copy and copies.content(pull.copy.patch) in ours:
                    seal = copies.seal(plan.series, plan.base, pull.copy.patch)
                    review = Review(pull.url, pull.source_id, seal)
                yield replace(main, review=review)

    def _not_submitted(self, name: str, why: str) -> QuiltError:
        return Refusal(
            f"{name} cannot be submitted",
            why,
            advice=f"To see those that can: {self.clone.submit()}",
        )

    def _both_changed(self, copy: Copy, other: str) -> QuiltError:
        return Refusal(
            f"{copy.patch.name} was changed both on {copy.where} and in {other}",
            advice="Set the branch aside, run the command again, and make "
            f"your change anew: {self.branches.set_aside_command(copy.where)}",
        )

    def _newer_error(self, newer: Mapping[str, Revision], pulls: Mapping[str, Pull]) -> QuiltError:
        clashes = any(revision.clashes for revision in newer.values())
        head = f"{self.clone.remote}/{pulls[next(iter(newer))].branches}"
        only = ("--only", *self.options.only) if self.options.only else ()
        take = self.clone.submit(*only, "--pull", *(["--force"] if clashes else []))
        return Refusal(
            "a pull request is newer than our copy",
            *(
                f"{name}: {r.copy.where}{', and patches/ differs from what was sent' * r.clashes}"
                for name, r in newer.items()
            ),
            advice="If somebody has a newer patches/, get that.\n"
            f"To see it: {self.clone.repo.command('diff', f'{head}/base', f'{head}/head')}\n"
            f"To take it{' in place of ours' * clashes}: {take}\n"
            f"To overwrite it: {self.clone.submit(*only, '--send', '--force')}",
        )
