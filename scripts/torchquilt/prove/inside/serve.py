"""Runs tests for ../server.py, in the Python of the torch under test.

Importing torch costs more than most tests, so it is done once: each file is a fork of this
process, each test a fork of its file, and each rank a fork of its test. CUDA does not survive a
fork, so with GPUs each test is a new process, which starts its ranks as upstream does.
"""

from __future__ import annotations

import faulthandler
import gc
import itertools
import json
import os
import signal
import sys
import sysconfig
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.context import ForkProcess, SpawnProcess
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any
from unittest import SkipTest, TestCase

import pytest
from sitecustomize import await_timeout

_OPTIONS = ["-qs", "--tb=short", "--rootdir=.", "-c", os.devnull]
_OPTIONS += ["-p", "no:cacheprovider", "-p", "no:faulthandler"]
_CASES = itertools.count()
_terminate = BaseProcess.terminate


def _fork(work: Callable[..., int | None], *args: object) -> int:
    if child := os.fork():
        return child
    status = 0
    try:
        status = work(*args) or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _begin(channel: Connection, log: str, folder: str) -> None:
    """Become a process group that the tool can end, with its own log and temporary folder."""
    os.setpgid(0, 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), 1)
    os.dup2(1, 2)
    os.environ["TMPDIR"] = os.environ["TORCHQUILT_STACKS"] = tempfile.tempdir = folder
    await_timeout()
    channel.send(os.getpid())


def _portable(text: str) -> str:
    """Without the environment's path, the same failure reads the same on every torch."""
    return text.replace(f"{sysconfig.get_path('purelib')}/", "")


@contextmanager
def _subtest_in_rank(case: Any, /, *message: object, **parameters: object) -> Iterator[None]:
    """Goes on after a failure, unless a rank is still in the case: it may be in a collective."""
    folder, name = Path(os.environ["TORCHQUILT_STACKS"]), f"case-{next(_CASES):06}"
    ended = folder / f"{name}-{os.getpid()}"
    try:
        yield
    except Exception as error:
        ended.touch()
        for _ in range(0 if isinstance(error, SkipTest) else 100):
            if len([*folder.glob(f"{name}-*")]) == getattr(case, "world_size", 1):
                break
            time.sleep(0.05)
        else:
            ended.unlink()
            raise
        text = f"Failed subtest {[*message, parameters]}\n{traceback.format_exc()}"
        (folder / f"failed-{ended.name}").write_text(text)
        signal.alarm(120)  # The test has its answer, so a later case that hangs is not waited for.
    ended.touch()


def _terminate_once_heard(rank: BaseProcess) -> None:
    """Upstream ends all ranks once one fails, and that one may only have lost its peer."""
    rank.join(2)
    _terminate(rank)


class Reporter:
    """A pytest plugin that notes all that does not pass, as outcomes.py reads it."""

    def __init__(self) -> None:
        self.events: list[tuple[str, str]] = []

    def pytest_runtest_setup(self) -> None:
        BaseProcess.terminate = _terminate_once_heard  # type: ignore[method-assign, assignment]
        # A forked rank would hand a failed subtest to its copy of pytest, which nobody hears.
        os.register_at_fork(after_in_child=lambda: setattr(TestCase, "subTest", _subtest_in_rank))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        text = _portable(report.longreprtext)
        if report.failed:
            print(text, flush=True)
            self.events.append(("failure" if report.when == "call" else "error", text))
        elif report.skipped and hasattr(report, "wasxfail"):
            self.events.append(("expected failure", ""))
        elif report.skipped and not hasattr(report, "context"):  # A subtest has a context.
            self.events.append(("skip", report.longrepr[2]))  # type: ignore[index]

    pytest_collectreport = pytest_runtest_logreport

    def pytest_runtest_logfinish(self) -> None:
        folder = Path(os.environ["TORCHQUILT_STACKS"])
        subtests = [_portable(path.read_text()) for path in sorted(folder.glob("failed-case-*"))]
        print(*subtests, sep="\n", end="", flush=True)
        (folder / "report").write_text(json.dumps([("failure", t) for t in subtests] + self.events))


class OneFile(Reporter):
    """Lists a file's tests, and then runs those that are asked for, each by itself."""

    def __init__(self, channel: Connection, request: dict[str, Any], spawn: bool) -> None:
        super().__init__()
        self._channel, self._request, self._spawn = channel, request, spawn

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = {item.nodeid: item for item in session.items}
        _preload([] if self._spawn else self._request["preload"])
        self._channel.send((None if session.testsfailed else list(items), self.events))
        with suppress(EOFError):
            while True:
                test, log, folder = self._channel.recv()
                _, status = os.waitpid(_fork(self._be_test, items[test], log, folder), 0)
                self._channel.send(-os.WTERMSIG(status) or os.WEXITSTATUS(status))
        os._exit(0)

    def _be_test(self, item: pytest.Item, log: str, folder: str) -> None:
        _begin(self._channel, log, folder)
        self._channel.close()
        print(f"\n=== {item.nodeid}", flush=True)
        if self._spawn:
            words = [__file__, "--test", *self._request["options"], item.nodeid]
            os.execl(sys.executable, sys.executable, *words)
        self.events.clear()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)


def _be_file(control: Connection, channel: Connection, spawn: bool) -> None:
    control.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request = channel.recv()
    os.chdir(request["root"])
    os.environ.update(request["variables"])
    _begin(channel, request["log"], request["folder"])
    words = [*_OPTIONS, *request["options"], request["path"]]
    pytest.main(words, [OneFile(channel, request, spawn)])


def _preload(modules: list[str]) -> None:
    gc.disable()  # Imports leave little garbage, and are faster without.
    for module in modules:
        with suppress(Exception):  # A file that needs the module will report this.
            import_module(module)
    # Keeps the garbage collector of each fork from walking, and so copying, all of torch.
    gc.freeze()
    gc.enable()


def _count_gpus() -> int:
    cuda = import_module("torch.cuda")
    return int(cuda.device_count() * cuda.is_available())


def serve(control: Connection) -> None:
    """Each channel that arrives on `control` is for one file. Files may run at once."""
    spawn, modules = control.recv()
    error, gpus = "", 0
    try:
        import_module("torch")
        gpus = os.WEXITSTATUS(os.waitpid(_fork(_count_gpus), 0)[1])
    except Exception:
        error = traceback.format_exc()
    if not (spawn := spawn or bool(gpus)):
        SpawnProcess._Popen = staticmethod(ForkProcess._Popen)  # type: ignore[method-assign, assignment]
        _preload(modules)
    control.send((error, gpus))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(EOFError):
        while True:
            with Connection(recv_handle(control)) as channel:
                _fork(_be_file, control, channel, spawn)
    os._exit(0)


faulthandler.enable()
if __name__ == "__main__":
    # Upstream's harness reads the command line when it is imported.
    words, sys.argv[1:] = sys.argv[1:], []
    if words[0] == "--test":
        pytest.main([*_OPTIONS, *words[1:]], [Reporter()])
    else:
        serve(Connection(int(words[0])))
