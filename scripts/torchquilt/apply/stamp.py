"""The lines that tell a running torch which patches it has."""

import re
from collections.abc import Sequence

from torchquilt.series import Patch, joined
from torchquilt.stock import VERSION_PY
from torchquilt.system import short_digest

INIT_PY = "torch/__init__.py"
_IN_INIT = re.compile(rb"\n# Written by torchquilt\.\n(version\.quilt_.*\n)+")


def stack_digest(stack: Sequence[Patch]) -> str:
    """Names what a stack does to torch's Python, in whatever way it is installed."""
    return short_digest([patch.name + joined(patch.source) for patch in stack])


def stamped(path: str, source: bytes, stack: Sequence[Patch]) -> bytes:
    """A built torch has them in VERSION_PY. A build writes that anew, so sources use INIT_PY."""
    module = "" if path == VERSION_PY else "version."
    lines = (
        "\n# Written by torchquilt.\n"
        f"{module}quilt_patches = {tuple(patch.name for patch in stack)!r}\n"
        f"{module}quilt_digest = {stack_digest(stack)!r}\n"
    )
    return source + lines.encode()


def unstamped(init_py: bytes) -> bytes:
    return _IN_INIT.sub(b"", init_py)
