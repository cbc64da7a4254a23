"""A patch's message as upstream reads it, and back."""

import re

from torchquilt.prove import runnable_tests
from torchquilt.series import Patch, with_trailers
from torchquilt.system import Refusal

_OURS = re.compile(r"^(?:Upstream-(?:Status|Commit)|Torchquilt-[\w-]+):.*\n?", re.MULTILINE)
_GHSTACK = re.compile(r"^(?:ghstack-[\w-]+|Pull-Request):.*\n?", re.MULTILINE)
_TRAILERS = re.compile(r"(?:\A|\n\n)([\w-]+: .*(?:\n[\w-]+: .*)*)\Z")
_SUMMARY = "Summary:\n\n"
_PLAN = re.compile(r"\n*Test Plan:\n\n```\n(?:python test/\S+\n)+```")
_MISLEADS_GHSTACK = re.compile(r"Pull.Request(.resolved)?: https:|gh-metadata:|\[ghstack-poisoned]")
_AREAS = {
    "FSDP": "fsdp",
    "DDP": r"nn/parallel|ddp|replicate\.py",
    "DTensor": r"distributed/_?tensor",
    "Dynamo": "_dynamo",
    "Inductor": "_inductor",
    "Optim": "/optim/",
}


def title(patch: Patch) -> str:
    """The subject, with upstream's tag for the area if it has none."""
    if patch.subject.startswith("["):
        return patch.subject
    for diffs in (patch.fix, patch.tests):
        paths = " ".join(diff.path for diff in diffs)
        for area, pattern in _AREAS.items():
            if re.search(pattern, paths):
                return f"[{area}] {patch.subject}"
    return f"[Distributed] {patch.subject}"


def body(patch: Patch) -> str:
    prose, trailers = _split(patch.message)
    # Under a heading, since ghstack strips the indentation of an example on the first line.
    parts = [_SUMMARY + prose] if prose else []
    if (tests := runnable_tests(patch)) and not re.search(r"(?im)^\W*test plan\b", prose):
        commands = "".join(f"python {path}\n" for path in tests)
        parts.append(f"Test Plan:\n\n```\n{commands}```")
    return "\n\n".join(filter(None, [*parts, trailers]))


def message(patch: Patch) -> str:
    return f"{title(patch)}\n\n{body(patch)}".strip()


def for_ghstack(patch: Patch, url: str | None, source_id: str | None) -> str:
    lines = [f"ghstack-source-id: {source_id}"] if source_id else []
    return with_trailers(message(patch), *lines, *([f"Pull-Request: {url}"] if url else []))


def require_sendable(patch: Patch) -> None:
    if match := _MISLEADS_GHSTACK.search(message(patch)):
        raise Refusal(
            f"the message of {patch.name} holds {match[0]!r}, which ghstack takes for its own",
            advice="Reword it (a Link: line is safe): torchquilt edit",
        )


def words(text: str) -> list[str]:
    """What counts of a text: ghstack and GitHub change its spacing, and ghstack drops an @."""
    return re.findall(r"\w+|[^\w\s@]", text)


def taken_back(patch: Patch, public: str) -> str:
    """The message for patches/, once upstream's copy of `patch` reads `public`."""
    subject, _, rest = public.partition("\n\n")
    subject = " ".join(subject.split())
    prose, trailers = _split(subject + "\n\n" + _PLAN.sub("", rest.removeprefix(_SUMMARY)))
    ours = [line.strip() for line in _OURS.findall(patch.message)]
    return "\n\n".join(filter(None, [subject, prose, "\n".join([*ours, trailers]).strip()]))


def _split(text: str) -> tuple[str, str]:
    """The prose of a message, and those of its trailers that are neither ours nor ghstack's."""
    rest = _GHSTACK.sub("", _OURS.sub("", text.partition("\n")[2])).strip("\n")
    match = _TRAILERS.search(rest)
    return (rest[: match.start()], match[1]) if match else (rest, "")
