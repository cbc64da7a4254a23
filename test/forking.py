"""Run a command in a fork of a process that has imported the tool: tests run a thousand."""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

import faulty
from torchquilt import cli

_CONTEXT = multiprocessing.get_context("forkserver")
_COMMANDS = [module.name for module in pkgutil.iter_modules(cli.__path__, "torchquilt.cli.")]
# submit's tests run in their own process, and ghstack would make every fork slower.
_CONTEXT.set_forkserver_preload(["pytest", *(n for n in _COMMANDS if not n.endswith(".submit"))])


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
        (process := _CONTEXT.Process(target=_be_command, args=args)).start()
        process.join()
        stdout, stderr = (Path(folder, name).read_text() for name in "12")
    assert status is None or process.exitcode == status, stdout + stderr
    return subprocess.CompletedProcess(words, process.exitcode, stdout, stderr)
