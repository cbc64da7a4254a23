"""Chooses placements for the tensors of a call, and builds DTensors without a collective."""

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard


def _options(tensor):
    if tensor.is_floating_point() and tensor.itemsize > 1:
        reductions = ["sum", "avg", "max"]
    else:
        reductions = {torch.int64: ["sum", "max"]}.get(tensor.dtype, [])
    return [*map(Shard, range(tensor.ndim)), *map(Partial, reductions)]


def _on_one_mesh_dim(tensors):
    """Every placement on all tensors that can take it, and on each tensor alone."""
    options = [_options(tensor) for tensor in tensors]
    alike = [
        tuple(p if p in own else Replicate() for own in options)
        for p in dict.fromkeys(p for own in options for p in own)
    ]
    alone = [
        tuple(p if i == j else Replicate() for j in range(len(tensors)))
        for i, own in enumerate(options)
        for p in own
    ]
    return alike, [layout for layout in alone if layout not in alike]


def _stream(tensors, rng):
    """Layouts for one mesh dimension, without end: alike, alone, alike, mixed at random."""
    alike, alone = _on_one_mesh_dim(tensors)
    pools = [rng.sample(pool, len(pool)) for pool in (alike, alone)]
    while True:
        for pool in pools[0], pools[1], pools[0], []:
            if pool:
                yield pool.pop()
            else:
                yield tuple(rng.choice([Replicate(), *_options(t)]) for t in tensors)


def _is_allowed(placements):
    return len({p.reduce_op == "max" for p in placements if p.is_partial()}) < 2


def replicated(tensors, mesh_ndim):
    return ((Replicate(),) * mesh_ndim,) * len(tensors)


def choose(tensors, mesh_ndim, count, rng):
    """Up to `count` layouts. A layout holds the placements of each tensor."""
    streams = [_stream(tensors, rng) for _ in range(mesh_ndim)]
    found = {}
    for _ in range(count * 4):
        layout = tuple(zip(*map(next, streams), strict=True))
        if all(map(_is_allowed, layout)) and layout != replicated(tensors, mesh_ndim):
            found[layout] = None
        if len(found) == count:
            break
    return list(found)


def _summand(tensor, reduction, rank, generator):
    """What one of two ranks holds. The two differ, and reduce to `tensor` without rounding."""
    first = (torch.rand(tensor.shape, generator=generator) < 0.5).to(tensor.device)
    mine = first if rank == 0 else ~first
    if reduction == "max":
        return torch.where(mine, tensor, torch.minimum(tensor - 2, tensor))
    if tensor.is_floating_point():
        safe = (tensor * 16).isfinite()
        scale = 2 if reduction == "avg" else 1
        whole = tensor if reduction == "avg" else torch.where(mine, tensor, 0)
        return torch.where(safe, torch.where(mine, 2 * tensor, -tensor) * scale, whole)
    return torch.where(mine, tensor + 3, -3)


def shard(tensor, dim, rank):
    half = -(-tensor.shape[dim] // 2)
    return tensor.narrow(dim, rank * half, tensor.shape[dim] - half if rank else half)


def distribute(tensor, mesh, placements):
    """Each dimension of `mesh` has two ranks."""
    generator = torch.Generator().manual_seed(0)
    whole = local = tensor.detach().contiguous()
    for placement, rank in zip(placements, mesh.get_coordinate(), strict=True):
        if placement.is_partial():
            local = _summand(local, placement.reduce_op, rank, generator)
    for placement, rank in zip(placements, mesh.get_coordinate(), strict=True):
        if placement.is_shard():
            local = shard(local, placement.dim, rank)
    local = local.clone(memory_format=torch.contiguous_format)
    stride = torch.empty(whole.shape, device="meta").stride()
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=stride).detach()
