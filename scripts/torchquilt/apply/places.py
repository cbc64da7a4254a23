"""Where a patch's hunks have landed, in terms that no other patch changes."""

import re

from torchquilt.series import Patch
from torchquilt.system import Reader, git, short_digest, with_lf


def result_digest(patch: Patch, read: Reader) -> str:
    """The fix, and the classes and functions around each of its hunks once it is applied."""
    places = []
    for diff in (diff for diff in patch.source if not diff.creates):
        text = "\n" + (with_lf(read(diff.path)) or b"").decode(errors="surrogateescape")
        for hunk in diff.hunks:
            context = re.findall(r"(?s)\A(.*?)(?m:^[-+])", hunk.body)[0]
            end = text.find("\n" + hunk.side("+")) + 1 + len(context) - context.count("\n")
            places.append(_scopes(text[:end]))
    return f"{patch.source_digest}-{short_digest(places)}"


def check_result(patch: Patch, read: Reader) -> None:
    """Raises DoesNotApply. git takes the nearest lines that match, which may be other ones."""
    if patch.result and patch.result != result_digest(patch, read):
        raise git.DoesNotApply(
            "the result is not the recorded one: a hunk has gone astray, or was edited by hand"
        )


def _scopes(text: str) -> list[str]:
    """The functions and classes that the end of `text` is in."""
    names, depth = [], len(text)
    for line in reversed(text.split("\n")):
        if line[:depth].strip(" ") and (code := re.match(r"( *)([^\s)#].*)", line)):
            depth = len(code[1])
            names += re.findall(r"^(?:async def|def|class) (\w+)", code[2])
            if not depth:
                break
    return names
