"""Imported first by a copy of a test file: every rank of upstream's harness gets the one GPU."""

from typing import Any

import torch
import torch.distributed as dist
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase

import device

_run_test, _destroy_pg = DTensorTestBase.run_test, DTensorTestBase.destroy_pg


def _run_on_gpu(self: Any, *args: Any) -> None:
    device.enter(self.rank)
    _run_test(self, *args)


def _init_pg(self: Any, eager_init: bool = False, backend: str | None = None) -> None:
    """Upstream's skips the test if there are fewer GPUs than ranks."""
    dist.init_process_group(
        backend or self.backend,
        f"file://{self.file_name}",
        world_size=self.world_size,
        rank=self.rank,
        device_id=torch.device("cuda", 0) if eager_init else None,
    )


def _destroy_once_used(self: Any, *args: Any) -> None:
    # Upstream's harness falls back to the CPU without a word.
    if not torch.cuda.max_memory_allocated() or dist.get_backend() != self.backend:
        raise AssertionError(f"this rank did not use the GPU with {self.backend}")
    _destroy_pg(self, *args)


DTensorTestBase.device_type, DTensorTestBase.backend = device.DEVICE, device.BACKEND
DTensorTestBase.run_test = _run_on_gpu
DTensorTestBase.init_pg, DTensorTestBase.destroy_pg = _init_pg, _destroy_once_used
