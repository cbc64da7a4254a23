"""One half of a round trip, for a test that runs the halves on different torches and ranks.

python -m resumes.cross save|resume FOLDER PROGRAM...
"""

import json
import os
import sys
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import torch
import torch.distributed as dist

from ranks import Ranks
from resumes import trial
from resumes.programs import Program, parse
from resumes.run import Run


def _peak_bytes(program: Program, folder: Path) -> int:
    """Of tensors, while a new run loads the checkpoint and saves it again."""
    run = Run(program, program.kind, program.seed)
    with torch.profiler.profile(profile_memory=True) as profile:
        run.load(run.read(folder))
        run.save(folder / "again")
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(e.nbytes() for e in events if e.name() == "[memory]"))


def _half(verb: str, program: Program, folder: Path) -> dict[str, object]:
    (folder / "again").mkdir(parents=True, exist_ok=True)
    run, _ = (trial.stopped if verb == "save" else trial.resumed)(program, folder)
    weights = torch.cat([weight.flatten() for weight in run.wrapper.weights()])
    dist.barrier()
    return {"weights": weights.tolist(), "bytes": _peak_bytes(program, folder)}


def main() -> None:
    """Writes VERB.json in FOLDER: each program's last weights and peak memory, on rank 0."""
    verb, folder, *words = sys.argv[1:]
    programs, found = list(map(parse, words)), []
    with closing(Ranks(programs[0].ranks, lambda: _half, 120)) as ranks:
        for number, program in enumerate(programs):
            found.append(ranks.call(verb, program, Path(folder, str(number)))[0])
    Path(folder, f"{verb}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
    os._exit(0)  # Triton reports leaks at exit.
