"""Turn a work tree's commits back into the files of patches/."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from torchquilt.apply import TRAILER, read_trailer, without_trailer
from torchquilt.author.following import follow
from torchquilt.author.merging import exactly
from torchquilt.author.worktree import WorkTree, form_digests
from torchquilt.series import Forms, Patch, Release, Review, Series, form_path, joined, parse_patch
from torchquilt.series.order import NAME, NO_RELEASE, Entry, range_for
from torchquilt.system import QuiltError, Refusal, git


def exported_from(tree: WorkTree, series: Series, reviewed: Collection[str] = ()) -> Series:
    """The series as it is with the tree's commits. Nothing is written."""
    release = tree.release
    for name in reviewed:
        series.entry(name)
    if tree.marks.porting:
        raise Refusal(
            f"a port is under way in {tree.root}",
            advice=f"To finish it: torchquilt port {release.name}",
        )
    exported = with_commits(tree, series, reviewed)
    now = form_digests(series, release)
    # A kill may have come between writing the files and marking the tree.
    if now != tree.marks.forms and now != form_digests(exported, release):
        moved = {name for name, _ in now.items() ^ tree.marks.forms.items()}
        raise Refusal(
            f"patches/ has changed since {tree.root} was made from it",
            *sorted(moved),
            advice=f"Set the tree aside ({tree.set_aside_command()}), run "
            f"torchquilt edit --release {release.name}, and carry your commits over.",
        )
    return exported


def with_commits(tree: WorkTree, series: Series, reviewed: Collection[str] = ()) -> Series:
    release, repo = tree.release, tree.repo
    repo.require_committed(untracked=True)
    forms: Forms = {}
    names: list[str] = []
    commits = repo.log(f"{tree.marks.base}..HEAD")
    for commit, diff in zip(commits, repo.diffs(commits), strict=True):
        name = (patch := _read_commit(tree, commit, diff, names)).name
        for earlier in filter(series.entries.__contains__, names):
            if name in series.entries[earlier].needs:
                raise _bad_commit(tree, commit, f"it comes after {earlier}, which needs it")
        names.append(name)
        if name not in series.entries:
            if (path := form_path(name)) in series.files:
                raise _bad_commit(tree, commit, f"patches/{path} exists, and is not in the series")
        elif release in (series.default, series.home(name)):
            forms |= _keep_other_releases(series, release, patch)
            patch = replace(patch, review=_review(series.main(name).review, patch.review))
        else:
            forms[name, release] = _as_port(tree, series, commit, patch, name in reviewed)
            continue
        forms[name, None], forms[name, release] = patch, None
    entries = _arrange(series, release, names)
    for name in series.entries:
        if name not in names and series.is_patched(name, release):
            forms[name, release] = None
        if name not in {entry.name for entry in entries}:
            forms |= {(name, port): None for port in [None, *series.releases]}
    return follow(tree.cache, series, series.with_forms(forms, entries), release)


def _read_commit(tree: WorkTree, commit: git.Commit, changes: str, taken: Collection[str]) -> Patch:
    # `git commit --no-edit` leaves git's list of conflicts in the message.
    message = without_trailer(commit.message.partition("\n; Conflicts:")[0])
    subject, _, body = message.partition("\n\n")
    trailer = read_trailer(commit)
    name = trailer[0] if trailer else "-".join(re.findall(r"[a-z0-9]+", subject.lower())[:7])
    bad = partial(_bad_commit, tree, commit)
    if len(commit.parents) != 1:
        raise bad("it is not one step in a line from the stock sources")
    if subject.startswith(("fixup!", "squash!", "amend!")):
        raise bad("it has not been squashed yet")
    if name in taken or not NAME.fullmatch(name):
        raise bad(f"it needs a name of its own: add a line '{TRAILER}: NAME'")
    if re.search(r"^(---(\s|$)|diff --git )", body, re.MULTILINE):
        raise bad("git am would cut its message at the line '---' or 'diff --git'")
    head = f"From: {commit.author}\nDate: {commit.date}\nSubject: {' '.join(subject.split())}"
    try:
        patch = parse_patch(name, git.encode(f"{head}\n\n{body}\n\n{changes}"))
    except ValueError as error:
        raise bad(str(error)) from error
    for diff in patch.diffs:
        if any(line.startswith("+<<<<<<< ") for line in diff.changed_lines):
            raise bad(f"{diff.path} has conflict markers")
    if patch.upstream_status is None:
        patch = replace(patch, message=f"{patch.message}\n\nUpstream-Status: pending")
    return replace(patch, base=tree.release.name)


def _bad_commit(tree: WorkTree, commit: git.Commit, why: str) -> QuiltError:
    rebase = tree.repo.command("rebase", "-i", "--autosquash", tree.marks.base[:12])
    return Refusal(f"cannot export {commit}", why, advice=f"To change that commit: {rebase}")


def _as_port(
    tree: WorkTree, series: Series, commit: git.Commit, patch: Patch, reviewed: bool
) -> Patch | None:
    """None if the main form gives the same commit. On a release, `follow` finds that out."""
    main, old = series.main(patch.name), series.port(patch.name, tree.release)
    may_be_main = not tree.release.wheels and patch.message == main.message
    if may_be_main and exactly(tree.repo, commit.parents[0], main.diffs) == commit.tree:
        return None
    # A port that nobody has looked at stays as old as it was, unless it has the main form's fix.
    unseen = old and not reviewed and old.digest == patch.digest != main.digest
    origin = old.origin if old and unseen else None
    return replace(patch.as_port_of(main), origin=origin or main.digest, review=None)


def _review(recorded: Review | None, committed: Review | None) -> Review | None:
    """What `submit` has sealed is its own to change: the work tree may be older than that."""
    if committed and committed.seal:
        return recorded
    if recorded and recorded.seal and (committed is None or committed.url == recorded.url):
        return recorded
    return committed


def _keep_other_releases(series: Series, release: Release, patch: Patch) -> Forms:
    """When a port becomes the main form, the releases that used the former one keep it."""
    name, main = patch.name, series.main(patch.name)
    promoted = series.port(name, release) or (main if series.is_patched(name, release) else patch)
    forms: Forms = {}
    if joined(promoted.fix) != joined(main.fix):
        for other in series.patched(name):
            form = series.port(name, other) or replace(main, diffs=main.fix, origin=main.digest)
            if other != release and form.origin == main.digest:
                forms[name, other] = replace(form, origin=promoted.digest, review=None)
    return forms


def _arrange(series: Series, release: Release, names: Sequence[str]) -> tuple[Entry, ...]:
    """The series' lines with `names`, in that order, as the patches of `release`."""
    entries = []
    in_order = iter(series.entries[name] for name in names if name in series.entries)
    for entry in series.entries.values():
        entry = next(in_order) if entry.name in names else entry
        patched = set(entry.patched(series.releases))
        wanted = patched | {release} if entry.name in names else patched - {release}
        entries.append(entry.on(wanted, series.releases))
    following = None
    for name in reversed(names):
        if name not in series.entries:
            # The last one follows the release's own patches, and not those of other releases.
            own = (n + 1 for n, entry in enumerate(entries) if entry.name in names)
            listed = [entry.name for entry in entries]
            at = listed.index(following) if following else max(own, default=len(entries))
            topic = entries[max(at - 1, 0)].topic if entries else None
            entries.insert(at, Entry(name, range_for([release], series.releases), topic=topic))
        following = name
    gone = {entry.name for entry in entries if entry.releases == NO_RELEASE}
    return tuple(
        replace(entry, needs=tuple(need for need in entry.needs if need not in gone))
        for entry in entries
        if entry.name not in gone
    )
