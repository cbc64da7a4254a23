"""The one way that checks start ranks: as forks of a process that has imported torch."""

import gc
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch
import torch._dynamo  # Once, and not in each rank.
import torch.distributed as dist

import device


class Lost(Exception):
    """A rank died or did not answer. Its first argument is "crashes" or "hangs"."""

    def __str__(self) -> str:
        return str(self.args[1])


class Ranks:
    """Each rank calls `make_worker` once, and the result for each `call`.

    They are started by the first call, and again by the first after `close`.
    """

    def __init__(
        self, size: int, make_worker: Callable[[], Callable[..., object]], timeout: float
    ) -> None:
        self._size, self._make_worker, self._timeout = size, make_worker, timeout * device.SLOWER
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []

    def call(self, *args: object) -> list[Any]:
        """Each rank's answer."""
        answers = dict(self.as_they_come(*args))
        return [answers[rank] for rank in range(self._size)]

    def as_they_come(self, *args: object) -> Iterator[tuple[int, Any]]:
        if not self._processes:
            self._start()
        waiting = list(self._pipes)
        try:
            for pipe in waiting:
                pipe.send(args)
            while waiting:
                if not (ready := wait(waiting, self._timeout)):
                    raise Lost("hangs", f"a rank did not answer within {self._timeout:g} s")
                waiting.remove(pipe := next(pipe for pipe in waiting if pipe in ready))
                yield self._pipes.index(pipe), pipe.recv()
        except (EOFError, OSError) as error:
            raise Lost("crashes", "a rank crashed, or used up its CPU time") from error

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        if self._processes:
            self._folder.cleanup()
        self._processes, self._pipes = [], []

    def _start(self) -> None:
        # Keeps the ranks' garbage collector from walking, and so copying, all of torch.
        gc.freeze()
        fork = multiprocessing.get_context("fork")
        self._folder = tempfile.TemporaryDirectory()
        for rank in range(self._size):
            ours, theirs = fork.Pipe()
            self._pipes.append(ours)
            with theirs:
                (process := fork.Process(target=self._serve, args=(theirs, rank))).start()
            self._processes.append(process)

    def _serve(self, pipe: Connection, rank: int) -> None:
        # With the supervisor's ends closed here, its death ends the ranks.
        for other in self._pipes:
            other.close()
        torch.set_num_threads(1)
        device.enter(rank)
        dist.init_process_group(
            device.BACKEND,
            store=dist.FileStore(f"{self._folder.name}/store", self._size),
            rank=rank,
            world_size=self._size,
            # So that a collective which one rank enters alone raises before the call is given up.
            timeout=timedelta(seconds=self._timeout / 2),
        )
        worker = self._make_worker()
        try:
            while True:
                pipe.send(worker(*pipe.recv()))
        except EOFError:
            os._exit(0)
