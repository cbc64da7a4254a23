"""Run the chosen tests on stock and on patched torch, and judge each."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from torchquilt.prove.environments import Environments
from torchquilt.prove.outcomes import EXPECTED_FAILURE, UNEXPECTED_SUCCESS, Outcome, Result
from torchquilt.prove.server import DEFAULT_JOBS, Lost, Server
from torchquilt.prove.suite import upstream
from torchquilt.prove.suite.catalog import ENTRIES, File
from torchquilt.prove.suite.changed import excuses
from torchquilt.prove.suite.results import Record
from torchquilt.prove.suite.verdicts import Row, all_passed, judge, needs_rerun
from torchquilt.series import Series
from torchquilt.system import QuiltError, log, remove, short_digest

DEFAULT_TIMEOUT = 300
_RERUNS = 2
# So that a patch which ends an expected failure counts as a fix.
_AS_IT_RAN = {EXPECTED_FAILURE: Outcome.FAILED, UNEXPECTED_SUCCESS: Outcome.PASSED}


@dataclass(frozen=True)
class Options:
    only: Sequence[str] = ()
    """Areas, or parts of the paths of files. After `::` comes a part of a test's name."""
    shard: tuple[int, int] = (1, 1)
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    spawn: bool = False
    fresh: bool = False
    quick: bool = False
    """Stock runs only the tests that do not pass when patched, since no other can be broken."""

    def names_wanted(self, file: File) -> list[str]:
        """Parts of the names of the tests to run in `file`. Empty if there are none."""
        areas = {entry.area.lower() for entry in ENTRIES}
        return [
            name
            for place, _, name in (word.partition("::") for word in self.only or [""])
            if place.lower() == file.entry.area.lower()
            or (place.lower() not in areas and place in f"test/{file.path}")
        ]

    def wants(self, file: File, test: str) -> bool:
        # By a hash of the id, so that a test stays in its shard whatever else is there.
        if zlib.crc32(test.encode()) % self.shard[1] != self.shard[0] - 1:
            return False
        name = test.partition("::")[2]
        return not name or (file.keeps(test) and any(n in name for n in self.names_wanted(file)))


class Comparison:
    def __init__(
        self, series: Series, environments: Environments, tests: upstream.Tests, options: Options
    ) -> None:
        self._cache, self._release = environments.cache, environments.release
        self._options = options
        self.remembered: dict[str, int] = {}
        """By file, how many results came from an earlier run."""
        self._excuses = excuses(series, self._release)
        for word in options.only:
            if not any(Options([word]).names_wanted(file) for file in tests.files):
                raise QuiltError(
                    f"{word!r} is neither an area of the suite nor a part of a test file's path",
                    f"The areas are: {', '.join(dict.fromkeys(f.entry.area for f in tests.files))}",
                    advice="For example: torchquilt suite --only DTensor test_c10d_gloo.py::hook",
                )
        self._files = [file for file in tests.files if options.names_wanted(file)]
        self._sides = [environments.with_stack(s) for s in ([], series.stack(self._release))]
        if self._sides[0] == self._sides[1]:
            raise QuiltError(
                f"the series changes nothing in torch {self._release.name}",
                advice="For the releases of each patch, run: torchquilt list --table",
            )
        self._servers = [Server(nullcontext(side), spawn=options.spawn) for side in self._sides]
        advice = "Name a wheel that works on this machine with --from FILE."
        self.gpus = self._servers[0].require_torch("the stock torch", advice)
        self._spawn = options.spawn or bool(self.gpus)
        self._root, self._digests = upstream.prepare(self._cache, tests, self._release, self.gpus)

    def rows(self) -> list[Row]:
        # Tests on GPUs take them all.
        with ThreadPoolExecutor(self._options.jobs or (1 if self.gpus else DEFAULT_JOBS)) as pool:
            try:
                for number, _ in enumerate(pool.map(self._run_file, self._files), 1):
                    log.info("[%d/%d] %s", number, len(self._files), self._files[number - 1].path)
                # Reruns go one at a time: load and a shared port are the usual causes of a flake.
                return [row for file in self._files for row in self._judge_file(file)]
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                for server in self._servers:
                    server.close()

    @contextmanager
    def _records(self, file: File, fresh: bool = False) -> Iterator[list[Record]]:
        """Stock's results do not depend on the series, so they outlive a change to it."""
        key = short_digest([self._digests[file.path], self.gpus, self._spawn])
        name = f"{file.path.removesuffix('.py').replace('/', '.')}-{key}"
        root = self._cache.folder(self._release.name) / "suite-results"
        self._cache.hold(root)
        folders = [root / side.root.name / name for side in self._sides]
        with self._cache.lock(folders[0]):
            for folder in folders if fresh else []:
                remove(folder)
            yield [Record(folder, self._options.timeout) for folder in folders]

    def _chosen(self, file: File, records: Sequence[Record]) -> list[str]:
        lists = [record.collected for record in records if record.collected is not None]
        tests = [test for listed in lists for test in listed] if lists else [file.path]
        return [test for test in dict.fromkeys(tests) if self._options.wants(file, test)]

    def _run(self, server: Server, file: File, record: Record, tests: Sequence[str]) -> None:
        """List the file's tests in `record`, and run `tests`.

        A file that does not import has no list, and one result under its own name.
        """
        (import_log := record.folder / "import.log").write_bytes(b"")
        variables = {"BACKEND": "nccl" if self.gpus else "gloo", **file.entry.variables}
        options = ["--noconftest", "--assert=plain"]
        with server.open(
            self._root, file.path, import_log, variables=variables, options=options
        ) as opened:
            if opened.tests is not None:
                record.set_collected(opened.tests)
                absent = "it is not in the file"
            elif record.collected:
                raise Lost(import_log)
            else:
                absent = f"its file does not import: {opened.result.reason}"
                tests = tests or [file.path]
            for test in tests:
                if test not in (opened.tests or ()):
                    record.add(test, Result(Outcome.BROKEN, absent, log=str(import_log)))
                    continue
                (test_log := record.log_for(test)).write_bytes(b"")
                result = server.run(opened, test, test_log, self._options.timeout)
                outcome = _AS_IT_RAN.get(result.reason, result.outcome)
                if outcome in (Outcome.PASSED, Outcome.SKIPPED):
                    test_log.unlink()
                kept = str(test_log) if test_log.exists() else ""
                record.add(test, replace(result, outcome=outcome, log=kept))

    def _run_file(self, file: File) -> None:
        with self._records(file, self._options.fresh) as records:
            sides = list(zip(self._servers, records, strict=True))
            for server, record in sides:
                if record.collected is None:
                    record.attempts.pop(file.path, None)
                    self._run(server, file, record, [])
            tests = self._chosen(file, records)
            self.remembered[file.path] = sum(
                bool(record.attempts[t]) for record in records for t in tests if t != file.path
            )
            for server, record in reversed(sides) if self._options.quick else sides:
                if left := [test for test in tests if not record.attempts[test]]:
                    self._run(server, file, record, left)
                if self._options.quick:
                    tests = [test for test in tests if not all_passed(record.attempts[test])]

    def _judge_file(self, file: File) -> list[Row]:
        with self._records(file) as records:
            stock, patched = (record.attempts for record in records)
            tests = self._chosen(file, records)
            reruns: Counter[str] = Counter()
            for _ in range(_RERUNS):
                again = [t for t in tests if t != file.path and needs_rerun(stock[t], patched[t])]
                if again:
                    log.info("Running %d of %s again", len(again), file.path)
                    reruns.update(again)
                    for server, record in zip(self._servers, records, strict=True):
                        self._run(server, file, record, again)
        return [
            judge(t, file.entry.area, (stock[t], patched[t]), reruns[t], self._excuses.get(t))
            for t in tests
        ]
