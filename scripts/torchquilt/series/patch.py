"""One patch file: a mail that `git am` accepts, with two headers of our own."""

import functools
import re
from dataclasses import dataclass, field, replace
from email.errors import MessageError
from email.header import decode_header, make_header
from email.utils import parsedate
from textwrap import dedent

from torchquilt.series.diffs import START, FileDiff, change_digest, is_python_source, parse_diffs

UPSTREAM_STATUSES = ("pending", "submitted", "backport", "local")
_STATUS = re.compile(r"^Upstream-Status:[ \t]*(\S*)(?:[ \t]+\((.*)\))?", re.MULTILINE)
_DIVIDER = re.compile(r"^---(\s|$)", re.MULTILINE)
_REVIEW_KEYS = ("ghstack-source-id", "Pull-Request", "Torchquilt-Sent")
_REVIEW = re.compile(rf"\n({'|'.join(_REVIEW_KEYS)}):[ \t]*(.*)")


@dataclass(frozen=True)
class Review:
    """The trailers that tie a patch to its pull request."""

    url: str
    source_id: str | None = None
    """ghstack's name for what was last pushed."""
    seal: str | None = None
    """Ours for the same: see submit/copies.py."""


def with_trailers(message: str, *lines: str) -> str:
    gap = "\n" if re.search(r"\n[\w-]+: .*\Z", message) else "\n\n"
    return message + gap + "\n".join(lines) if lines else message


def with_status(message: str, status: str) -> str:
    line = f"Upstream-Status: {status}"
    return _STATUS.sub(line, message) if _STATUS.search(message) else with_trailers(message, line)


@dataclass(frozen=True)
class Patch:
    name: str
    author: str
    date: str
    message: str
    diffs: tuple[FileDiff, ...]
    base: str | None = None
    """The release that the diffs were made against."""
    origin: str | None = None
    """For a port: the digest of the main form that it was made from."""
    review: Review | None = None
    """Kept out of `message`, so that sending a patch changes no digest."""
    result: str | None = field(default=None, compare=False)
    """What applying it must give, where that is recorded: see apply/places.py."""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def symptom(self) -> str:
        """A message opens with what goes wrong on stock: a few lines of code, or a sentence."""
        first = [*self.message.split("\n\n"), ""][1]
        return dedent(first) if first.startswith(" ") else re.split(r"(?<=\.)\s", first)[0]

    @property
    def upstream_status(self) -> str | None:
        match = _STATUS.search(self.message)
        status = match[1] if match else None
        return "submitted" if self.review and status == "pending" else status

    @property
    def why_local(self) -> str | None:
        """The reason in `Upstream-Status: local (REASON)`."""
        match = _STATUS.search(self.message)
        return match[2] if match and match[1] == "local" else None

    @property
    def whole_message(self) -> str:
        """With the trailers of its review, as the file has it."""
        if not (review := self.review):
            return self.message
        values = zip(_REVIEW_KEYS, (review.source_id, review.url, review.seal), strict=True)
        status = self.upstream_status or "submitted"
        message = self.message if status == "local" else with_status(self.message, status)
        return with_trailers(message, *(f"{key}: {value}" for key, value in values if value))

    @property
    def tests(self) -> tuple[FileDiff, ...]:
        return tuple(diff for diff in self.diffs if diff.is_test)

    @property
    def fix(self) -> tuple[FileDiff, ...]:
        return tuple(diff for diff in self.diffs if not diff.is_test)

    @property
    def source(self) -> tuple[FileDiff, ...]:
        """The part of the fix that a wheel has."""
        return tuple(diff for diff in self.diffs if is_python_source(diff.path))

    @property
    def source_digest(self) -> str:
        return change_digest(self.source)

    @property
    def digest(self) -> str:
        """Names the fix alone: rewording the message or the test leaves it as it is."""
        return change_digest(self.fix)

    def as_port_of(self, main: "Patch") -> "Patch":
        """Without its tests, if they are the main form's: a port inherits those."""
        inherits = change_digest(self.tests) == change_digest(main.tests)
        return replace(self, diffs=self.fix) if inherits else self

    def render(self) -> bytes:
        headers = {
            "From": self.author,
            "Date": self.date,
            "Subject": self.subject,
            "Torchquilt-Base": self.base,
            "Torchquilt-Origin": self.origin,
        }
        head = [f"From {'0' * 40} Mon Sep 17 00:00:00 2001"]
        head += [f"{key}: {value}" for key, value in headers.items() if value]
        body = self.whole_message.partition("\n")[2].strip("\n")
        diff = "".join(diff.text for diff in self.diffs)
        return "\n\n".join(filter(None, ["\n".join(head), body, diff])).encode()


# A command that changes a few files builds a new Series, and would parse all the others again.
@functools.cache
def parse_patch(name: str, data: bytes) -> Patch:
    """Read what `render` or `git format-patch` wrote. Raises ValueError for anything else."""
    text = data.decode("utf-8-sig").replace("\r\n", "\n").lstrip()
    head, _, body = re.sub(r"[ \t]+\n", "\n", text.partition(START)[0] + "\n").partition("\n\n")
    unfolded = re.sub(r"\n[ \t]+", " ", head)
    lines = re.findall(r"^([\w-]+): *(.*)$", unfolded, re.MULTILINE)
    try:
        headers = {k: str(make_header(decode_header(v))) if "=?" in v else v for k, v in lines}
    except (LookupError, MessageError) as error:
        raise ValueError(f"a line such as From cannot be decoded: {error}") from error
    author, date = headers.get("From", ""), headers.get("Date", "")
    if not (re.fullmatch(r".+ <.*>", author) and parsedate(date) and headers.get("Subject")):
        raise ValueError("it lacks the From, Date and Subject lines of git format-patch")
    subject = re.sub(r"^\[PATCH[^]]*\] *", "", headers["Subject"])
    kept = _DIVIDER.split(body)[0].strip("\n")
    if _STATUS.search(body) and not _STATUS.search(kept):
        raise ValueError("git drops all that follows a line '---' in the message, trailers too")
    base, origin = headers.get("Torchquilt-Base"), headers.get("Torchquilt-Origin")
    message = f"{subject}\n\n{kept}".strip()
    patch = Patch(name, author, date, message, parse_diffs(text), base, origin)
    if not patch.diffs:
        raise ValueError("it changes no file")
    if patch.upstream_status not in (None, *UPSTREAM_STATUSES):
        raise ValueError(f"Upstream-Status must be one of {', '.join(UPSTREAM_STATUSES)}")
    return _review_apart(patch)


def _review_apart(patch: Patch) -> Patch:
    source_id, url, seal = map(dict(_REVIEW.findall(patch.message)).get, _REVIEW_KEYS)
    # With a seal alone, the Pull-Request line was deleted, and the rest goes with it.
    if not (url or seal):
        return patch
    message = _REVIEW.sub("", patch.message).strip()
    if patch.upstream_status == "submitted":
        message = with_status(message, "pending")
    return replace(patch, message=message, review=Review(url, source_id, seal) if url else None)
