"""The options of one run, and its processes, which all end by its deadline."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from torchquilt.prove import Environment

T = TypeVar("T")
Row = tuple[str, str, str]
"""A case, its outcome, and the reason."""


@dataclass(frozen=True)
class Run:
    logs: Path
    jobs: int
    every: int
    offset: int
    deadline: float

    @property
    def left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def in_parallel(self, work: Callable[[T], list[Row]], items: Iterable[T]) -> list[Row]:
        with ThreadPoolExecutor(self.jobs) as pool:
            return [row for rows in pool.map(work, items) for row in rows]

    def python(
        self, side: Environment, words: Sequence[object], log: str, more: Mapping[str, str] = {}
    ) -> int | None:
        """The exit status, or None at the deadline."""
        variables = {"PYTHONHASHSEED": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1", **more}
        with (self.logs / log).open("w") as output:
            process = subprocess.Popen(
                [str(word) for word in (side.python, *words)],
                env={**side.test_variables(), **variables},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            return process.wait(self.left)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
