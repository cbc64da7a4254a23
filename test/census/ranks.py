"""Forked gloo ranks that serve calls, and are started again after a hang or a crash."""

import gc
import multiprocessing
import os
import tempfile
from multiprocessing.connection import wait

from census.worker import Worker

TIMEOUT = 120


class Lost(Exception):
    """A rank died or did not answer."""


def _serve(pipe, others, *worker_args):
    # With the supervisor's ends closed here, its death ends the ranks.
    for other in others:
        other.close()
    worker = Worker(*worker_args)
    try:
        while True:
            method, args = pipe.recv()
            pipe.send(getattr(worker, method)(*args))
    except EOFError:
        os._exit(0)


class Ranks:
    def __init__(self, mesh_ndim, subjects):
        self.mesh_ndim, self.subjects = mesh_ndim, subjects
        self.processes, self.pipes = [], []

    def _start(self):
        # Keeps the ranks' garbage collector from walking, and so copying, all of torch.
        gc.freeze()
        fork = multiprocessing.get_context("fork")
        self.folder = tempfile.TemporaryDirectory()
        for rank in range(2**self.mesh_ndim):
            ours, theirs = fork.Pipe()
            self.pipes.append(ours)
            args = (
                theirs,
                self.pipes,
                rank,
                self.mesh_ndim,
                f"{self.folder.name}/store",
                self.subjects,
            )
            self.processes.append(fork.Process(target=_serve, args=args, daemon=True))
            self.processes[-1].start()
            theirs.close()

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.processes, self.pipes = [], []

    def call(self, method, *args):
        """Each rank's answer."""
        if not self.processes:
            self._start()
        answers = {}
        try:
            for pipe in self.pipes:
                pipe.send((method, args))
            while waiting := [pipe for pipe in self.pipes if pipe not in answers]:
                if not (ready := wait(waiting, TIMEOUT)):
                    raise Lost(f"a rank did not answer within {TIMEOUT} s")
                answers.update((pipe, pipe.recv()) for pipe in ready)
        except (EOFError, OSError) as error:
            raise Lost("a rank crashed, or used up its CPU time") from error
        return [answers[pipe] for pipe in self.pipes]
