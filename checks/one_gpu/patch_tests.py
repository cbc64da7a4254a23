"""The patches' own tests, with the whole series."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from one_gpu.running import Row, Run
from torchquilt.prove import Environment, Outcome, runnable_tests
from torchquilt.prove.server import Server
from torchquilt.prove.testrun import HARNESS, run_tests
from torchquilt.series import Patch

TIMEOUT = 180
_WORDS = {Outcome.PASSED: "right", Outcome.SKIPPED: "skipped", Outcome.FAILED: "wrong"}


def run_patch_tests(run: Run, side: Environment, patches: Sequence[Patch]) -> list[Row]:
    def one_file(patch: Patch) -> list[Row]:
        if not run.left:
            return [(patch.name, "not run", "")]
        (diff,) = (diff for diff in patch.tests if diff.path in runnable_tests(patch))
        lines = ["import onto_one_gpu", *(line[1:] for line in diff.changed_lines)]
        (log := run.logs / f"{patch.name}.log").write_text("")
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(Path(__file__).with_name("onto_one_gpu.py"), folder)
            # In place of the line that names the owner, so that the numbers of lines stay.
            Path(folder, name := Path(diff.path).name).write_text("\n".join(lines[:1] + lines[2:]))
            found = run_tests(server, Path(folder), [name], log, min(TIMEOUT, run.left + 20))
        return [
            (f"{patch.name} {test.rpartition('::')[2]}", _WORDS.get(outcome, "hung"), reason)
            for test, (outcome, reason) in found.results.items()
        ]

    with closing(Server(nullcontext(side), preload=HARNESS)) as server:
        return run.in_parallel(one_file, patches[run.offset :: run.every])
