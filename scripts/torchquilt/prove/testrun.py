"""Run patches' own tests against a release, with one import of torch for each set of patches."""

import atexit
import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from torchquilt.apply import lay, stack_digest
from torchquilt.prove.environments import Environments
from torchquilt.prove.outcomes import Outcome, Result, timed_out
from torchquilt.prove.server import DEFAULT_JOBS, Lost, Server
from torchquilt.series import Patch, joined
from torchquilt.system import Draft, Folder, atomically, log, scratch, short_digest, transaction
from torchquilt.system.errors import UNCHANGED

DEFAULT_TIMEOUT = 900
HARNESS = ["torch.testing._internal.distributed._tensor.common_dtensor"]

Job = tuple[Patch, Sequence[Patch]]
"""The patch whose tests to run, and the patches that torch holds."""


@dataclass(frozen=True)
class Run:
    results: dict[str, tuple[Outcome, str]]
    """The outcome and its reason, by pytest's id for the test."""
    log: Path

    def ids(self, *outcomes: Outcome) -> list[str]:
        return [test for test, (outcome, _) in self.results.items() if outcome in outcomes]

    @property
    def counts(self) -> str:
        return ", ".join(f"{len(self.ids(each))} {each}" for each in Outcome if self.ids(each))

    def describe(self, tests: Sequence[str]) -> list[str]:
        short = {test: re.sub(r"^[^:]*/", "", test) for test in tests}
        return [": ".join(filter(None, (short[test], *self.results[test]))) for test in tests]


def runnable_tests(patch: Patch) -> list[str]:
    """Only new files count: upstream's test folder is not in its wheels."""
    new = [diff.path for diff in patch.tests if diff.creates]
    return [path for path in new if PurePosixPath(path).match("test_*.py")]


def run_tests(
    server: Server,
    root: Path,
    paths: Sequence[str],
    log: Path,
    timeout: float,
    options: Sequence[str] = (),
) -> Run:
    """All tests of the files `paths` in `root`, within `timeout` together."""
    found: dict[str, Result] = {}
    server.start()
    deadline = time.monotonic() + timeout
    for path in paths:
        # Once for the file, and not in each rank.
        compiler = ["torch._inductor.compile_fx"] * (b"compile(" in (root / path).read_bytes())
        left = deadline - time.monotonic()
        with server.open(root, path, log, left, options=options, preload=compiler) as file:
            if file.result.outcome is not Outcome.PASSED:
                found[path] = file.result
            for test in file.tests or ():
                if time.monotonic() < deadline:
                    found[test] = server.run(file, test, log, deadline - time.monotonic())
                elif not any(result.timeout for result in found.values()):
                    found[test] = timed_out(timeout)
    found |= {test: timed_out(timeout) for test, result in found.items() if result.timeout}
    return Run({test: (result.outcome, result.reason) for test, result in found.items()}, log)


class Runner:
    def __init__(
        self,
        environments: Environments,
        timeout: float = DEFAULT_TIMEOUT,
        fresh: bool = False,
        jobs: int | None = None,
    ) -> None:
        self.release, self._cache = environments.release, environments.cache
        self._environments, self._timeout, self._fresh = environments, timeout, fresh
        self._pool = ThreadPoolExecutor(jobs or DEFAULT_JOBS)
        self._runs: dict[Path, Future[Run]] = {}
        self._stock = Server(environments.borrowed([]), preload=HARNESS)
        self._servers = [self._stock]
        self._gpus = threading.Lock()
        atexit.register(self.close)

    def plan(self, jobs: Iterable[Job]) -> None:
        """Start on runs that will be asked for. Those on the same torch go together."""
        sets: dict[str, dict[Path, Job]] = defaultdict(dict)
        for patch, applied in jobs:
            if (path := self._log(patch, applied)) not in self._runs and not self._recall(path):
                sets[stack_digest(applied)][path] = (patch, applied)
        for group in sets.values():
            _, applied = next(iter(group.values()))
            if applied:
                self._servers.append(Server(self._environments.borrowed(applied), preload=HARNESS))
            server, left = self._servers[-1] if applied else self._stock, set(group)
            for path, job in group.items():
                self._runs[path] = self._pool.submit(self._execute, server, job, path, left)

    def run(self, patch: Patch, applied: Sequence[Patch]) -> Run:
        """Run the tests of `patch` on a torch that holds `applied`, unless that is remembered."""
        try:
            self.plan([(patch, applied)])
            return self._runs[self._log(patch, applied)].result()
        except BaseException:
            self.close()
            raise

    def remember(self, run: Run) -> None:
        """Only a run that served its purpose is kept, so that a rerun retries the others."""
        stored = run.log.with_suffix(".json")
        with self._cache.lock(stored.parent), atomically(stored) as partial:
            partial.write_text(json.dumps(run.results))

    def require_torch(self) -> None:
        wheel = "a wheel that was built from the same sources, such as a nightly, with --from FILE"
        self._stock.require_torch(f"torch {self.release.name}", f"{UNCHANGED}Name {wheel}.")

    def close(self) -> None:
        """End the runs that are left."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        for server in self._servers:
            server.close()
        self._pool.shutdown()

    def _log(self, patch: Patch, applied: Sequence[Patch]) -> Path:
        key = short_digest([self._environments.key, stack_digest(applied), joined(patch.tests)])
        return self._cache.folder(self.release.name) / "results" / f"{patch.name}-{key}.log"

    def _recall(self, path: Path) -> bool:
        self._cache.hold(path.parent)
        if self._fresh or not (stored := path.with_suffix(".json")).exists():
            return False
        rows = json.loads(stored.read_text())
        results = {test: (Outcome(outcome), why) for test, (outcome, why) in rows.items()}
        self._runs.setdefault(path, Future()).set_result(Run(results, path))
        return True

    def _execute(self, server: Server, job: Job, path: Path, left: set[Path]) -> Run:
        """`left` are the runs that still need `server`. Stock's stays, since `port` asks singly."""
        patch, applied = job
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._cache.lock(path), scratch("tq-") as root:
                path.with_suffix(".json").unlink(missing_ok=True)
                path.write_bytes(b"")
                draft, new = Draft(Folder(root)), [diff for diff in patch.tests if diff.creates]
                lay(draft, new)
                transaction.commit(root, draft.changes())
                # A test takes all GPUs.
                with self._gpus if server.start()[1] else nullcontext():
                    log.info("Testing %s with %d patches applied", patch.name, len(applied))
                    run = run_tests(server, root, runnable_tests(patch), path, self._timeout)
                server.check_imports()
                return run
        except Lost as lost:
            path.write_text("\n".join(lost.details))
            return Run({patch.name: (Outcome.UNFINISHED, lost.problem)}, path)
        finally:
            left.discard(path)
            if applied and not left:
                server.close()
