"""Each patch's pull request as it is now, found by its trailer or else by ghstack's branches."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from torchquilt.series import FileDiff, Patch, Series, parse_diffs
from torchquilt.submit import copies, wording
from torchquilt.submit.clone import Clone
from torchquilt.submit.copies import Copy
from torchquilt.submit.github import EMPTY_STACK_LIST, STACK_LIST, GitHub
from torchquilt.system import QuiltError, Refusal

UNLINK = "delete its Pull-Request line to open another"


@dataclass(frozen=True)
class Pull:
    branches: str
    """gh/USER/N, above ghstack's base, head and orig."""
    number: int | None = None
    """None if ghstack was stopped between pushing the branches and opening it."""
    url: str | None = None
    title: str = ""
    body: str = ""
    closed: bool = False
    head: str = ""
    """The commit of the head branch."""
    copy: Copy | None = None
    """None until ghstack has pushed the orig branch, which is its last push."""
    source_id: str | None = None
    """That of the orig branch. A commit pushed straight to the head branch does not change it."""

    def listed(self) -> list[int] | None:
        """The stack that the body shows, from the bottom up."""
        match = STACK_LIST.search(self.body)
        return [int(number) for number in re.findall(r"#(\d+)", match[0])][::-1] if match else None

    def reworded(self, patch: Patch, *, force: bool) -> tuple[str, str]:
        """The title and the body for `patch`, keeping what others have added on GitHub."""
        title, text = wording.title(patch), wording.body(patch)
        afresh = f"{EMPTY_STACK_LIST}\n{text}"
        if self.copy is None:
            return title, afresh
        if copies.same_words(self.copy.patch, patch):
            return self.title, self.body
        old_title, old_text = wording.title(self.copy.patch), wording.body(self.copy.patch)
        body = self.body
        if wording.words(old_text) != wording.words(text):
            # An interrupted run has left the new text, and either may be a part of the other.
            either = sorted(map(wording.words, (old_text, text)), key=len, reverse=True)
            pattern = "|".join(r"[@\s]*".join(map(re.escape, words)) for words in either if words)
            body, found = re.subn(pattern, lambda _: text, body, count=1)
            if not found and old_text:
                self._require_force("description", patch, force)
            body = body if found else afresh
        if title == old_title:
            return self.title, body
        if self.title not in (old_title, title):
            self._require_force("title", patch, force)
        return title, body

    def _require_force(self, what: str, patch: Patch, force: bool) -> None:
        if not force:
            raise Refusal(
                f"the {what} of {self.url} was edited on GitHub, and that of {patch.name} here",
                advice="Copy what should stay into the patch's message, "
                "then run the command again with --force.",
            )


class Finder:
    def __init__(self, clone: Clone, github: GitHub, series: Series) -> None:
        self._clone, self._github, self._series = clone, github, series
        self._refs = functools.cache(lambda user: clone.fetch(f"gh/{user}/*"))

    def find(self, names: Collection[str]) -> dict[str, Pull]:
        pulls: dict[str, Pull] = {}
        owners: dict[str, str] = {}
        for patch in map(self._series.main, self._series.entries):
            if patch.review and (other := owners.setdefault(patch.review.url, patch.name)):
                if other != patch.name:
                    raise self._unusable(patch, patch.review.url, f"it is also that of {other}")
                if patch.name in names:
                    pulls[patch.name] = self._read(patch, self._number(patch, patch.review.url))
        if unsent := [self._series.main(name) for name in names if name not in pulls]:
            strays = self._strays(unsent, {pull.branches for pull in pulls.values()})
            pulls |= {name: pull for name, pull in strays.items() if pull.url not in owners}
        return pulls

    def _number(self, patch: Patch, url: str) -> int:
        number = url.rpartition("/")[2]
        if not number.isdecimal() or url.lower() != self._github.url(int(number)).lower():
            raise self._unusable(patch, url, f"it should be like {self._github.url(123)}")
        return int(number)

    def _read(self, patch: Patch, number: int) -> Pull:
        fields, url = self._github.pull_request(number), self._github.url(number)
        branches = fields["head"]["ref"].removesuffix("/head")
        pull = Pull(branches, number, url, fields["title"], fields["body"] or "")
        if fields["state"] != "open":
            return replace(pull, closed=True)
        match = re.fullmatch(r"gh/([^/]+)/\d+", branches)
        refs = self._refs(match[1]) if match else {}
        base, head, orig = (refs.get(f"{branches}/{kind}") for kind in ("base", "head", "orig"))
        if not (base and head and fields["base"]["ref"] == f"{branches}/base"):
            raise self._unusable(patch, url, "it is not on a head and a base branch of ghstack's")
        if orig is None:
            return replace(pull, head=head[0])
        repo = self._clone.repo
        message = repo.log("-1", orig[0])[0].message
        source_id = re.search(r"(?m)^ghstack-source-id: (\S+)", message)
        seal = patch.review.seal if patch.review else None
        copy = copies.read_copy(repo, patch, base[1], head[1], message, url, seal)
        return replace(pull, head=head[0], copy=copy, source_id=source_id and source_id[1])

    def _strays(self, unsent: Sequence[Patch], taken: Collection[str]) -> dict[str, Pull]:
        """What an interrupt has left, or a clone whose trailers never reached this one."""
        wanted = {_fingerprint(patch.diffs): patch for patch in unsent}
        refs = self._refs(self._github.user)
        numbered = [m for ref in refs if (m := re.fullmatch(r"(gh/[^/]+/(\d+))/head", ref))]
        found: dict[str, Pull] = {}
        for branches in (m[1] for m in sorted(numbered, key=lambda m: -int(m[2]))):
            base, head = refs.get(f"{branches}/base"), refs[f"{branches}/head"]
            if branches in taken or base is None:
                continue
            try:
                diffs = parse_diffs(self._clone.repo.diff(base[1], head[1]))
            except ValueError:
                continue
            patch = wanted.get(_fingerprint(diffs))
            if patch is None or (patch.name in found and found[patch.name].number):
                continue
            numbers = self._github.numbers_for(f"{branches}/head")
            pulls = [pull for n in numbers if not (pull := self._read(patch, n)).closed]
            if pulls:
                found[patch.name] = pulls[0]
            elif not numbers and f"{branches}/orig" not in refs:
                found.setdefault(patch.name, Pull(branches, head=head[0]))
        return found

    def _unusable(self, patch: Patch, url: str, why: str) -> QuiltError:
        return Refusal(
            f"cannot update {url}, the pull request of {patch.name}",
            why,
            advice=f"Correct patches/{self._series.path(patch.name)}, or {UNLINK}.",
        )


def _fingerprint(diffs: Sequence[FileDiff]) -> tuple[str, ...]:
    """A patch's own test file names it through every edit. Without one, its lines must do."""
    tests = tuple(diff.path for diff in diffs if diff.creates and diff.is_test)
    return tests or tuple(line for diff in diffs for line in (diff.path, *diff.changed_lines))
