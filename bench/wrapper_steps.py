"""Answers each line of its input, the name of a job, with the CPU time of some of its steps.

It runs in the Python of the torch under test, as rank 0 of 8 on the fake process group. Its first
line of output has each job's collectives and peak memory.
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

RANKS, WIDTH, WARM_UP, STEPS = 8, 32, 3, 2
Step = Callable[[], None]


def transformer() -> Any:
    layers = (nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0) for _ in range(8))
    return nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH))


def linears() -> Any:
    blocks = (nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(30))) for _ in range(5))
    return nn.Sequential(*blocks)


def fsdp2(model: Any) -> Any:
    mesh = init_device_mesh("cpu", (RANKS,))
    for module in (*model[:-1], model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def fsdp1(model: Any) -> Any:
    policy = fsdp.wrap.ModuleWrapPolicy([type(model[0])])
    return fsdp.FullyShardedDataParallel(
        model, auto_wrap_policy=policy, device_id=torch.device("cpu"), use_orig_params=True
    )


def ddp(model: Any) -> Any:
    # The reducer needs a future's result, which the fake group does not give.
    group = dist.new_group([0], backend="gloo")
    return nn.parallel.DistributedDataParallel(model, process_group=group)


def make_step(model: Any) -> Step:
    """Without the optimizer, which other patches make faster."""
    x = torch.zeros(4, 2, WIDTH)

    def step() -> None:
        model(x).sum().backward()
        model.zero_grad()

    for _ in range(WARM_UP):
        step()
    return step


def costs(step: Step) -> dict[str, int]:
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return {
        "collectives": sum(event.name().startswith("c10d::") for event in events),
        "bytes": max(accumulate(e.nbytes() for e in events if e.name() == "[memory]")),
    }


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=RANKS)
    steps = {
        f"{wrap.__name__.upper()}, {make.__name__}": make_step(wrap(make()))
        for wrap in (fsdp2, fsdp1, ddp)
        for make in (transformer, linears)
    }
    print(json.dumps({job: costs(step) for job, step in steps.items()}), flush=True)
    for job in sys.stdin:
        start = time.process_time()
        for _ in range(STEPS):
            steps[job.strip()]()
        print(time.process_time() - start, flush=True)


if __name__ == "__main__":
    main()
