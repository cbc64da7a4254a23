"""How a loop wraps its model, and what differs between wrappers in its use."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from device import DEVICE
from loops.model import Block, Network
from loops.programs import Program


@cache
def _mesh(*shape: int) -> DeviceMesh:
    return init_device_mesh(DEVICE, shape, mesh_dim_names=("outer", "inner")[: len(shape)])


def _grid(program: Program) -> DeviceMesh:
    """Two by two, or a single row or column."""
    ranks = program.ranks
    return _mesh(2, 2) if ranks == 4 else _mesh(*((1, ranks), (ranks, 1))[program.seed % 2])


def data_parallel(program: Program) -> tuple[int, int]:
    """This rank's place among those that get different data, and their number."""
    if program.kind in ("single", "tp"):
        return 0, 1
    if program.kind == "fsdp2+tp":
        return _grid(program).get_local_rank(0), _grid(program).size(0)
    return dist.get_rank(), program.ranks


class Single:
    def __init__(self, network: Network, program: Program) -> None:
        self.model: nn.Module = network
        self.network, self.program = network, program

    def no_sync(self) -> AbstractContextManager[object]:
        return nullcontext()

    def clip(self, norm: float) -> None:
        nn.utils.clip_grad_norm_(self.model.parameters(), norm)

    def weights(self) -> list[Tensor]:
        values = [p.detach() for p in self.network.state_dict(keep_vars=True).values()]
        return [p.full_tensor() if isinstance(p, DTensor) else p.clone() for p in values]


class Ddp(Single):
    def __init__(self, network: Network, program: Program) -> None:
        super().__init__(network, program)
        self.model = nn.parallel.DistributedDataParallel(
            network,
            find_unused_parameters="find-unused" in program,
            static_graph="static-graph" in program,
            gradient_as_bucket_view="bucket-view" in program,
            bucket_cap_mb=0.0005 if "small-buckets" in program else None,
        )

    def no_sync(self) -> AbstractContextManager[object]:
        return self.model.no_sync()


class Fsdp1(Single):
    def __init__(self, network: Network, program: Program) -> None:
        super().__init__(network, program)
        kept, hybrid = "keep-gathered" in program, "hybrid" in program
        strategy = [["FULL_SHARD", "SHARD_GRAD_OP"], ["HYBRID_SHARD", "_HYBRID_SHARD_ZERO2"]]
        self.model = fsdp.FullyShardedDataParallel(
            network,
            device_id=next(network.parameters()).device,
            device_mesh=_grid(program) if hybrid else None,
            sharding_strategy=fsdp.ShardingStrategy[strategy[hybrid][kept]],
            auto_wrap_policy=None
            if "root-only" in program
            else fsdp.wrap.ModuleWrapPolicy([Block]),
            mixed_precision=fsdp.MixedPrecision(torch.float64) if "policy" in program else None,
            use_orig_params=True,
        )

    def no_sync(self) -> AbstractContextManager[object]:
        return self.model.no_sync()

    def clip(self, norm: float) -> None:
        self.model.clip_grad_norm_(norm)

    def weights(self) -> list[Tensor]:
        with fsdp.FullyShardedDataParallel.summon_full_params(self.model, writeback=False):
            tensors = dict(self.model.named_parameters(remove_duplicate=False))
            tensors |= dict(self.model.named_buffers())
            return [tensors[name].detach().clone() for name in Network(self.program).state_dict()]


def _split_blocks(network: Network, mesh: DeviceMesh) -> None:
    for block in network.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


class Fsdp2(Single):
    def __init__(self, network: Network, program: Program) -> None:
        super().__init__(network, program)
        mesh = _grid(program) if program.kind == "hsdp" else _mesh(program.ranks)
        if program.kind == "fsdp2+tp":
            mesh = _grid(program)["outer"]
            _split_blocks(network, _grid(program)["inner"])
        units = [] if "root-only" in program else list(network.blocks)
        if "grouped" in program and "tied" not in program:
            units.append([network.norm, network.head])
        reshard = False if "keep-gathered" in program else "reshard-root" in program or None
        policy = fsdp.MixedPrecisionPolicy(torch.float64 if "policy" in program else None)
        for unit in [*units, network]:
            fsdp.fully_shard(unit, mesh=mesh, reshard_after_forward=reshard, mp_policy=policy)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        what = "all_reduce" if "no-all-reduce" in self.program else "gradient_sync"
        require = getattr(self.model, f"set_requires_{what}")
        require(False)
        yield
        require(True)


def wrap(network: Network, program: Program) -> Single:
    if program.kind == "tp":
        _split_blocks(network, _mesh(program.ranks))
    classes = {"ddp": Ddp, "fsdp1": Fsdp1, "single": Single, "tp": Single}
    return classes.get(program.kind, Fsdp2)(network, program)
