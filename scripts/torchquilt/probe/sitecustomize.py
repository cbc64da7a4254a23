"""Loaded by every process of a test run, ranks included.

It notes which torch the process imports, and writes its stacks to the log when the run times out.
"""

import faulthandler
import os
import signal
import sys
from importlib.machinery import PathFinder


class _Probe:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torch" and (spec := PathFinder.find_spec(name)):
            with open(os.environ["TORCHQUILT_IMPORTS"], "a") as log:
                print(spec.origin, file=log)


sys.meta_path.insert(0, _Probe)
faulthandler.register(
    signal.SIGUSR1, os.open(os.environ["TORCHQUILT_LOG"], os.O_WRONLY | os.O_APPEND)
)
