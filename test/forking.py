"""Run a command in a fork of a process that has imported the tool: tests run a thousand."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

import faulty
from torchquilt import cli


@cache
def _context():
    forkserver.set_forkserver_preload(["preloaded"])
    # The server does not take over our sys.path.
    path = os.pathsep.join(sys.path)
    with mock.patch.dict(os.environ, PYTHONPATH=path):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _be_command(fault, words, cwd, env, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number in (1, 2):
        os.dup2(os.open(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT), number)
    sys.exit(faulty.run(*fault, *words) if fault else cli.main(words))


def forked(quilt, *words, fault=(), status=0, env=None):
    """As `quilt(*words)`. `fault` is faulty.py's kind and step."""
    words = [str(word) for word in words]
    with tempfile.TemporaryDirectory() as folder:
        args = (fault, words, quilt.root, {**os.environ, **quilt.env, **(env or {})}, folder)
        (process := _context().Process(target=_be_command, args=args)).start()
        process.join()
        stdout, stderr = (Path(folder, name).read_text() for name in "12")
    assert status is None or process.exitcode == status, stdout + stderr
    return subprocess.CompletedProcess(words, process.exitcode, stdout, stderr)
