"""The host's time for each job on DTensors and on their local shards, as JSON lines.

One process plays rank 0 of 8 on the fake process group, so that communication costs nothing.
It runs in the Python of the torch under test.
"""

import gc
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

Job = Callable[[], object]
ROUNDS = 25
JOBS: dict[str, Callable[[list[Any]], Job]] = {
    "AdamW, foreach": lambda ps: torch.optim.AdamW(ps, foreach=True).step,
    "AdamW, fused": lambda ps: torch.optim.AdamW(ps, fused=True).step,
    "SGD, foreach": lambda ps: torch.optim.SGD(ps, lr=0.1, momentum=0.9, foreach=True).step,
    "clip_grad_norm_": lambda ps: partial(torch.nn.utils.clip_grad_norm_, ps, 1.0, foreach=True),
    "zero_grad": lambda ps: partial(torch.optim.SGD(ps, foreach=True).zero_grad, set_to_none=False),
}
SMALL_OP = "x + x"


def parameters(count: int, wrap: Callable[[Any], Any]) -> list[Any]:
    params = [torch.nn.Parameter(wrap(torch.randn(8, 16 + i % 7))) for i in range(count)]
    for i, param in enumerate(params):
        param.grad = wrap(torch.randn(8, 16 + i % 7))
    return params


def add_each(params: list[Any]) -> Job:
    return lambda: [param.grad + param.grad for param in params]


def seconds(job: Job) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def measure(name: str, count: int, shape: tuple[int, ...]) -> dict[str, float]:
    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    mesh = init_device_mesh("cpu", shape)

    def shard(local: Any) -> Any:
        return DTensor.from_local(local, mesh, [Shard(dim) for dim in range(len(shape))])

    make = JOBS.get(name, add_each)
    plain, sharded = make(parameters(count, lambda local: local)), make(parameters(count, shard))
    plain()
    gc.collect()  # In a fork this takes 0.4 s, and could otherwise fall into the first call.
    first = seconds(sharded)
    rounds = [(seconds(plain), seconds(sharded)) for _ in range(ROUNDS)]
    return {
        "ratio": statistics.median(ours / base for base, ours in rounds),
        "seconds": statistics.median(ours for _, ours in rounds),
        "first": first,
    }


def main() -> None:
    processes, count, *shape = map(int, sys.argv[1:])
    torch.set_num_threads(1)
    torch.optim.SGD(parameters(1, lambda local: local)).step()  # Imports Dynamo, once.
    for name in (*JOBS, SMALL_OP):
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as fresh:
            runs = [fresh.apply(measure, (name, count, tuple(shape))) for _ in range(processes)]
        medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        highest = max(run["ratio"] for run in runs)
        print(json.dumps({"job": name, **medians, "highest ratio": highest}), flush=True)


if __name__ == "__main__":
    main()
