"""The wall time of a training step on two gloo ranks, each beside a peer, as JSON lines.

It runs in the Python of the torch under test.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

Step = Callable[[], Any]
RANKS, ROUNDS, WARM_UP = 2, 40, 3
BLOCKS, LAYERS, WIDTH = 5, 30, 32


def make_model() -> Any:
    """300 small parameters, which makes the host's share of a step large, as it is at scale."""
    torch.manual_seed(0)
    blocks = (
        nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))) for _ in range(BLOCKS)
    )
    model = nn.Sequential(*blocks)
    for layer in (layer for block in model for layer in block):
        nn.init.orthogonal_(layer.weight)
    return model


def backward(model: Any) -> Any:
    model.zero_grad()
    loss = model(torch.full((8, WIDTH), 1.0 + dist.get_rank())).square().mean()
    loss.backward()
    return loss.detach()


def ddp_step(mode: str | bool) -> Step:
    with torch._dynamo.config.patch(optimize_ddp=mode):
        model = DistributedDataParallel(make_model())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, foreach=True)
    return lambda: (backward(model), optimizer.step())[0]


def sharded_model() -> Any:
    model, mesh = make_model(), init_device_mesh("cpu", (RANKS,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def fsdp_step() -> Step:
    model = sharded_model()
    params = list(model.parameters())
    optimizer = torch.optim.AdamW(params, lr=1e-5, foreach=True)

    def step() -> Any:
        loss = backward(model)
        nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()
        return loss

    return step


def fsdp_step_by_hand() -> Step:
    """What users write to get around DTensor: the optimizer and the clipping see local shards."""
    model = sharded_model()
    params = list(model.parameters())
    shards = [param.detach().to_local() for param in params]
    optimizer = torch.optim.AdamW(shards, lr=1e-5, foreach=True)

    def step() -> Any:
        loss = backward(model)
        with torch.no_grad():
            grads = [param.grad.to_local() for param in params]
            for shard, grad in zip(shards, grads, strict=True):
                shard.grad = grad
            square = torch.stack(torch._foreach_norm(grads)).square().sum()
            dist.all_reduce(square)
            torch._foreach_mul_(grads, (1.0 / (square.sqrt() + 1e-6)).clamp(max=1.0))
        optimizer.step()
        return loss

    return step


PAIRS: dict[str, tuple[Callable[[], Step], Callable[[], Step]]] = {
    "FSDP2, beside to_local by hand": (fsdp_step, fsdp_step_by_hand),
    "DDP's Python reducer, beside the C++ one": (
        partial(ddp_step, "python_reducer"),
        partial(ddp_step, False),
    ),
}


def seconds(step: Step) -> float:
    dist.barrier()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def run_rank(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
    for name, makers in PAIRS.items():
        ours, peer = (make() for make in makers)
        for _ in range(WARM_UP):
            torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=0)
        rounds = [(seconds(ours), seconds(peer)) for _ in range(ROUNDS)]
        result = {
            "job": name,
            "ratio": statistics.median(mine / base for mine, base in rounds),
            "seconds": statistics.median(mine for mine, _ in rounds),
        }
        if rank == 0:
            print(json.dumps(result), flush=True)
    dist.destroy_process_group()


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        args = (f"file://{folder}/store",)
        torch.multiprocessing.start_processes(run_rank, args, RANKS, start_method="fork")


if __name__ == "__main__":
    main()
