"""Where the ranks of a check compute: on the CPU, unless one_gpu/check.py started them."""

import os
from typing import Any

import torch
from torch.distributed import _functional_collectives as funcol
from torch.utils._pytree import tree_map_only
from torch.utils._triton import has_triton

BACKEND = os.environ.get("ONE_GPU_BACKEND", "gloo")
ON_GPU = "ONE_GPU_BACKEND" in os.environ
DEVICE = "cuda" if ON_GPU else "cpu"
# Ranks that share a GPU wait for their turn on it, and load its libraries at their first op.
SLOWER = 4 if ON_GPU else 1
# gloo would take these collectives' CUDA tensors for host memory, or refuse them.
_THROUGH_HOST = (
    "all_gather_into_tensor",
    "all_gather_into_tensor_coalesced",
    "all_reduce_coalesced",
)


def generator_state() -> Any:
    return torch.cuda.get_rng_state() if ON_GPU else torch.get_rng_state()


def enter(rank: int) -> None:
    """Show this rank the GPU. It was hidden from its parent, since CUDA does not survive a fork."""
    if not ON_GPU:
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["ONE_GPU"]
    # NCCL refuses two ranks on one GPU of one host. As two hosts, they talk through sockets.
    os.environ["NCCL_HOSTID"] = f"rank-{rank}"
    has_triton.cache_clear()
    torch.cuda.set_device(0)
    # Its rounding differs between a shard and the whole.
    torch.backends.cudnn.allow_tf32 = False
    for name in _THROUGH_HOST if BACKEND == "gloo" else ():
        _send_through_host(name)


def _send_through_host(name: str) -> None:
    def collective(tensors: Any, *args: object) -> Any:
        on_host = tree_map_only(torch.Tensor, torch.Tensor.cpu, tensors)
        results = getattr(torch.ops._c10d_functional, name)(on_host, *args)
        return tree_map_only(torch.Tensor, lambda t: funcol.wait_tensor(t).cuda(), results)

    torch.library.impl(f"_c10d_functional::{name}", "cuda", collective)
