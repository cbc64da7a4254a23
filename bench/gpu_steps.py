"""Answers each line of its input, the name of a job, with the time of one step, for `gpu.py`.

Its first line of output has each job's peak MiB and host syncs, or null if the job raises.
"""

import json
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
import train
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

RANKS, ROWS, WARM_UP = 8, 4, 3
train.VOCABULARY, train.WIDTH, train.HEAD_WIDTH, train.LAYERS = 8192, 1024, 64, 8
Step = Callable[[], object]


def fsdp2(model: Any) -> Any:
    mesh = init_device_mesh("cuda", (RANKS,))
    for module in (*model.blocks, model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def fsdp1(model: Any) -> Any:
    policy = fsdp.wrap.ModuleWrapPolicy([train.Block])
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, use_orig_params=True)


def ddp(model: Any, reducer: str | bool = True) -> Any:
    # The reducer needs a future's result, which the fake group does not give.
    group = dist.new_group([0], backend="nccl")
    with torch._dynamo.config.patch(optimize_ddp=reducer):
        return nn.parallel.DistributedDataParallel(model, process_group=group)


def tensor_parallel(model: Any) -> Any:
    train.split_tensors(model, init_device_mesh("cuda", (RANKS,)), by_sequence=True)
    return model


def training(wrap: Callable[[Any], Any], *, scaled: bool = False, **options: bool) -> Step:
    with torch.device("cuda"):
        model = wrap(train.Transformer(False))
        tokens = torch.randint(train.VOCABULARY, (ROWS, 513))
    params = list(model.parameters())
    optimizer = torch.optim.AdamW(params, **options)
    scaler = torch.amp.GradScaler(enabled=scaled)
    clip = getattr(model, "clip_grad_norm_", partial(nn.utils.clip_grad_norm_, params))

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(tokens)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        clip(1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step


def captured() -> Step:
    with torch.cuda.stream(torch.cuda.Stream()):
        step = training(tensor_parallel, capturable=True)
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    # The graph does not keep the model alive.
    return lambda: (graph.replay(), step)


JOBS: dict[str, Callable[[], Step]] = {
    "FSDP2": partial(training, fsdp2),
    "FSDP2, fused AdamW, `GradScaler`": partial(training, fsdp2, scaled=True, fused=True),
    "FSDP1": partial(training, fsdp1),
    "DDP": partial(training, ddp),
    "DDP's Python reducer": partial(training, partial(ddp, reducer="python_reducer")),
    "Tensor parallel": partial(training, tensor_parallel),
    "Tensor parallel, in a CUDA graph": captured,
}


def prepare(make: Callable[[], Step]) -> tuple[Step, list[int]]:
    before = torch.cuda.memory_allocated()
    step = make()
    for _ in range(WARM_UP):
        step()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_sync_debug_mode("warn")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        step()
    torch.cuda.set_sync_debug_mode("default")
    syncs = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return step, [(torch.cuda.max_memory_allocated() - before) >> 20, syncs]


def main() -> None:
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=RANKS)
    steps, costs = {}, dict.fromkeys(JOBS)
    for job, make in JOBS.items():
        try:
            steps[job], costs[job] = prepare(make)
        except Exception:
            traceback.print_exc()
    print(json.dumps(costs), flush=True)
    for job in sys.stdin:
        start = time.perf_counter()
        steps[job.strip()]()
        torch.cuda.synchronize()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
