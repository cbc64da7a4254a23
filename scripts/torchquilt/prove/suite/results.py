"""What one file's tests gave on one torch. Each result is on disk as soon as it is known."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from torchquilt.prove.outcomes import Outcome, Result
from torchquilt.system import short_digest


class Record:
    """A folder with the logs, and a file of JSON lines: the list of tests, and each attempt."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self.folder = folder
        self.collected: list[str] | None = None
        self.attempts: dict[str, list[Result]] = defaultdict(list)
        self._path = folder / "results.jsonl"
        folder.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        for line in self._path.read_text().splitlines():
            with suppress(json.JSONDecodeError):  # A kill can cut a line short.
                self._take(json.loads(line), timeout)

    def _take(self, row: dict[str, object], timeout: float) -> None:
        if isinstance(tests := row.get("collected"), list):
            self.collected = tests
        elif isinstance(fields := row["result"], dict):
            result = Result(**{**fields, "outcome": Outcome(fields["outcome"])})
            # With more time, a test that ran out of it gets another chance.
            if not 0 < result.timeout < timeout:
                self.attempts[str(row["test"])].append(result)

    def set_collected(self, tests: list[str]) -> None:
        if tests != self.collected:
            self._append({"collected": tests})

    def add(self, test: str, result: Result) -> None:
        self._append({"test": test, "result": asdict(result)})

    def log_for(self, test: str) -> Path:
        return self.folder / f"{short_digest(test)}-{len(self.attempts[test]) + 1}.log"

    def _append(self, row: dict[str, object]) -> None:
        with self._path.open("a") as file:
            file.write("\n" + json.dumps(row))
        self._take(row, 0)
