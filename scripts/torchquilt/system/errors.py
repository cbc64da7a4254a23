"""What a user is meant to read: errors, and the log of a command's progress."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

log = logging.getLogger("torchquilt")
UNCHANGED = "Nothing was changed. "


class QuiltError(Exception):
    """What went wrong, the lines that show it, and what to do next."""

    _state = ""

    def __init__(self, problem: str, *details: str, advice: str) -> None:
        super().__init__(problem)
        self.problem, self.details, self.advice = problem, details, advice

    def __str__(self) -> str:
        details = [f"  {line}" for text in self.details for line in text.splitlines()]
        return "\n".join([self.problem, *details, self._state + self.advice])


class Refusal(QuiltError):
    """Raised before anything was changed, and says so."""

    _state = UNCHANGED


@contextmanager
def parsing(problem: str, advice: str, kind: type[QuiltError] = Refusal) -> Iterator[None]:
    """Make what malformed input raises into an error for the user."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise kind(problem, detail, advice=advice) from error


def of_format(table: dict[str, Any], known: int) -> dict[str, Any]:
    """A stored table, if we can read its version. Raises ValueError."""
    if table["format"] != known:
        raise ValueError(f"this torchquilt reads format {known}, not {table['format']}")
    return table


def faulty(path: Path, fault: str) -> str:
    """What is wrong with a path that a user has named."""
    return f"{path} {fault if path.exists() else 'does not exist'}"


def command(*words: object) -> str:
    """A command line for advice, quoted so that it can be pasted."""
    return shlex.join(str(word) for word in words)
