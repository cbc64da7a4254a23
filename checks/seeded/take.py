"""Runs programs on the torch that runs it, and logs their outcomes: command.py starts it there."""

import json
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from ranks import Lost, Ranks

_WAITED = re.compile("Timed out|did not make|by peer")


def _worker(trial: ModuleType, verbose: bool) -> Callable[[object], tuple[str, str]]:
    if not verbose:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def run(program: object) -> tuple[str, str]:
        try:
            difference = trial.first_difference(program)
        except Exception as error:
            if verbose:
                traceback.print_exc()
            return "refused", " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return ("wrong", difference) if difference else ("right", "")

    return run


def _judge(ranks: Ranks, program: object) -> tuple[str, str]:
    """A program is refused only if every rank raises of its own accord."""
    try:
        answers: list[tuple[str, str]] = ranks.call(program)
    except Lost as lost:
        ranks.close()
        return "hung", str(lost)
    if errors := [why for outcome, why in answers if outcome == "refused"]:
        ranks.close()
        causes = [why for why in errors if not _WAITED.search(why)]
        return "refused" if len(causes) == len(answers) else "hung", (causes or errors)[0]
    return max(answers)


def _shrink(ranks: Ranks, program: Any, outcome: str) -> object:
    """Drops steps for as long as the outcome stays."""
    for simpler in program.simpler():
        if _judge(ranks, simpler)[0] == outcome:
            return _shrink(ranks, simpler, outcome)
    return program


def main() -> None:
    package, log, *words = sys.argv[1:]
    kinds, trial = (import_module(f"{package}.{name}") for name in ("programs", "trial"))
    programs = {w: kinds.numbered(int(w)) if w.isdecimal() else kinds.parse(w) for w in words}
    timeout = getattr(kinds, "TIMEOUT", 30)
    for size in (2, 3, 4):
        with closing(Ranks(size, partial(_worker, trial, len(words) == 1), timeout)) as ranks:
            for word, program in programs.items():
                if program.ranks == size:
                    outcome, why = _judge(ranks, program)
                    with Path(log).open("a") as file:
                        print(json.dumps([word, outcome, why]), file=file)
                    if why:
                        print(f"{word} ({program}): {outcome}: {why}", flush=True)
                    if why and len(words) == 1 and hasattr(program, "simpler"):
                        with closing(Ranks(size, partial(_worker, trial, False), timeout)) as quiet:
                            print(f"Shortest: {_shrink(quiet, program, outcome)}", flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # Triton reports leaks at exit.
