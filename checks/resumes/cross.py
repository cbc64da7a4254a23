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
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from ranks import Ranks
from resumes import trial
from resumes.programs import Program, parse


def _peak_bytes(folder: Path, *, full: bool) -> int:
    """Of tensors, in a save and a resume of a model that dwarfs the pickled plans."""

    def make() -> tuple[nn.Module, torch.optim.Optimizer]:
        model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        return model, torch.optim.AdamW(model.parameters())

    old, new, options = make(), make(), dsd.StateDictOptions(full_state_dict=full)
    old[0](torch.ones(1024)).sum().backward()
    old[1].step()
    with torch.profiler.profile(profile_memory=True) as profile:
        state = dict(zip("mo", dsd.get_state_dict(*old, options=options), strict=True))
        if not full:
            dcp.save(state, checkpoint_id=folder)
            state = dict(zip("mo", dsd.get_state_dict(*new), strict=True))
            dcp.load(state, checkpoint_id=folder)
        dsd.set_state_dict(
            *new, model_state_dict=state["m"], optim_state_dict=state["o"], options=options
        )
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(e.nbytes() for e in events if e.name() == "[memory]"))


def _half(verb: str, programs: list[Program], folder: Path) -> dict[str, object]:
    weights = []
    for number, program in enumerate(programs):
        (part := folder / str(number)).mkdir(parents=True, exist_ok=True)
        run, _ = (trial.stopped if verb == "save" else trial.resumed)(program, part)
        weights.append(torch.cat([w.flatten() for w in run.wrapper.weights()]).tolist())
    forms = (False, True) if verb == "save" else ()
    return {"weights": weights, "bytes": [_peak_bytes(folder / "large", full=f) for f in forms]}


def main() -> None:
    """Writes VERB.json in FOLDER: each program's last weights, and peaks of memory, on rank 0."""
    verb, folder, *words = sys.argv[1:]
    programs = list(map(parse, words))
    with closing(Ranks(programs[0].ranks, lambda: _half, 300)) as ranks:
        found = ranks.call(verb, programs, Path(folder))[0]
    Path(folder, f"{verb}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
    os._exit(0)  # Triton reports leaks at exit.
