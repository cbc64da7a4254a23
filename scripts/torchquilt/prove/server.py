"""The one way to run tests: a process that has imported torch, and forks for each file and test.

This end keeps the time and ends the processes. The other end is inside/serve.py.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from torchquilt.prove.environments import Environment
from torchquilt.prove.outcomes import Outcome, Result, judge, timed_out
from torchquilt.system import QuiltError

INSIDE = Path(__file__).with_name("inside")
IMPORT_TIMEOUT = 600
# A test has up to four ranks, which often wait.
DEFAULT_JOBS = max(2, (os.cpu_count() or 1) // 4)
_PRELOADED = (
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
    "torch.distributed.tensor.parallel",
    "torch.testing._internal.common_distributed",
    "torch.testing._internal.common_device_type",
)


class Lost(QuiltError):
    """This says nothing about a test, so it must not be remembered as its result."""

    def __init__(self, log: Path = Path(os.devnull)) -> None:
        super().__init__(
            "a process ended before its tests had run",
            *log.read_text(errors="replace").splitlines()[-10:] if log.exists() else (),
            advice="The results so far are kept. To go on, run the command again.",
        )


class OpenFile(NamedTuple):
    """A test file that has been imported, if `tests` is not None."""

    tests: list[str] | None
    result: Result
    """Of the import."""
    channel: Connection


class Server:
    """Started by its first use. Threads may share it, each with a file of its own."""

    def __init__(
        self,
        environment: AbstractContextManager[Environment],
        *,
        spawn: bool = False,
        preload: Sequence[str] = (),
    ) -> None:
        self._wanted = environment
        self._settings = (spawn or sys.platform != "linux", [*_PRELOADED, *preload])
        self._lock, self._exits = threading.Lock(), ExitStack()
        self._groups: set[int] = set()
        self._started = self._stopped = False
        self._greeting: tuple[str, int] | None = None

    def start(self) -> tuple[str, int]:
        """The traceback if torch does not import, and the number of GPUs."""
        with self._lock:
            if not self._started and not self._stopped:
                self._launch()
            if self._greeting is None:
                raise Lost(self._scratch / "log") if self._started else Lost()
            return self._greeting

    def require_torch(self, name: str, advice: str) -> int:
        """The number of GPUs. Tells a torch that does not import from tests that do not."""
        error, gpus = self.start()
        if error:
            raise QuiltError(f"{name} does not import", *error.splitlines()[-3:], advice=advice)
        return gpus

    def _launch(self) -> None:
        self._environment = self._exits.enter_context(self._wanted)
        self._scratch = Path(self._exits.enter_context(_scratch()))
        self._started = True
        variables = {
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            # Ranks ask for C++ stack traces, and resolving one takes many seconds.
            "TORCH_DISABLE_ADDR2LINE": "1",
            **self._environment.test_variables(),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONPATH": str(INSIDE),
            "TORCHINDUCTOR_CACHE_DIR": f"{self._scratch}/inductor",
            "TORCHQUILT_IMPORTS": f"{self._scratch}/imports",
        }
        self._control, theirs = Pipe()
        self._control.send(self._settings)
        with theirs, (self._scratch / "log").open("wb") as log:
            process = subprocess.Popen(
                [self._environment.python, INSIDE / "serve.py", str(theirs.fileno())],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._exits.enter_context(process)
        self._exits.enter_context(self._group(process.pid))
        with suppress(EOFError, OSError):
            self._greeting = self._receive(self._control, IMPORT_TIMEOUT)

    def close(self) -> None:
        """Ends all tests that are running, with their ranks. Any thread may call it."""
        self._stopped = True
        for group in list(self._groups):
            _signal(group, signal.SIGKILL)
        with self._lock:
            self._exits.close()

    @contextmanager
    def open(
        self,
        root: Path,
        path: str,
        log: Path,
        timeout: float = IMPORT_TIMEOUT,
        *,
        variables: Mapping[str, str] = {},
        options: Sequence[str] = (),
        preload: Sequence[str] = (),
    ) -> Iterator[OpenFile]:
        """Import the file `path` in `root`, with pytest's `options`, and then `preload`."""
        self.start()
        # pytest would list every folder above `root`, and run a conftest.py that it finds there.
        options = ["--confcutdir=.", *options]
        channel, theirs = Pipe()
        request = {"root": str(root), "path": path, "log": str(log), "variables": variables}
        with channel, _scratch() as folder, _watching(log):
            channel.send({**request, "folder": folder, "options": options, "preload": preload})
            with theirs, self._lock:
                send_handle(self._control, theirs.fileno(), 0)
            with self._group(group := channel.recv()):
                try:
                    tests, events = self._receive(channel, timeout)
                    result = judge(events)
                except TimeoutError:
                    tests, result = None, _take_stacks(group, folder, log, timeout)
                except EOFError:
                    tests, result = None, Result(Outcome.UNFINISHED, "its process ended")
                yield OpenFile(tests, result, channel)

    def run(self, file: OpenFile, test: str, log: Path, timeout: float) -> Result:
        """Run one test, and then end all that it started. Its output is added to `log`."""
        start = time.monotonic()
        with _scratch() as folder, _watching(log):
            file.channel.send((test, str(log), folder))
            with self._group(group := file.channel.recv()):
                try:
                    status = self._receive(file.channel, timeout)
                except TimeoutError:
                    result = _take_stacks(group, folder, log, timeout)
                    self._receive(file.channel)
                    return result
            if not (report := Path(folder, "report")).exists():
                return Result(Outcome.UNFINISHED, f"ended with status {status}")
            return judge(json.loads(report.read_text()), round(time.monotonic() - start, 2))

    def check_imports(self) -> None:
        ours = self._environment.site_packages.resolve() / "torch" / "__init__.py"
        found = set((self._scratch / "imports").read_text().splitlines())
        if others := sorted(path for path in found if Path(path).resolve() != ours):
            raise QuiltError(
                f"a test process imported another torch than {ours.parent}",
                *others,
                advice="Keep the test from changing sys.path, then run: torchquilt verify",
            )

    def _receive(self, channel: Connection, timeout: float | None = None) -> Any:
        ready = not self._stopped and channel.poll(timeout)
        # What arrives now may be the work of `close`.
        if self._stopped:
            raise Lost()
        if not ready:
            raise TimeoutError
        return channel.recv()

    @contextmanager
    def _group(self, group: int) -> Iterator[None]:
        """The whole group is ended afterwards, since ranks outlive the test that started them."""
        self._groups.add(group)
        try:
            yield
        finally:
            _signal(group, signal.SIGKILL)
            self._groups.discard(group)


def _scratch() -> TemporaryDirectory[str]:
    # A short name, since tests make sockets in it.
    return TemporaryDirectory(prefix="tq-", ignore_cleanup_errors=True)


@contextmanager
def _watching(log: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        raise Lost(log) from error


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _take_stacks(group: int, folder: str, log: Path, timeout: float) -> Result:
    """End a group that has run out of time, with the stacks of its processes in `log`."""
    _signal(group, signal.SIGUSR1)
    time.sleep(1)  # For each process to write them.
    _signal(group, signal.SIGKILL)
    with log.open("ab") as file:
        file.writelines(path.read_bytes() for path in sorted(Path(folder).glob("stacks-*")))
    return timed_out(timeout)
