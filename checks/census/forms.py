"""The ways in which a call is used. Each returns what the census compares, beside the arguments."""

import torch
from torch.distributed.tensor import DTensor, Replicate

from census.calls import tensors_in
from census.layouts import distribute


def call(case, place):
    return place(case.call)()


def again(case, place):
    """A similar call has filled the propagation cache."""
    place(case.earlier)()
    return place(case.call)()


def _like(tensor, seed):
    """Seeded values in the shape of `tensor`, and sharded like it."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-8, 9, tensor.shape, generator=generator).to(tensor.device, tensor.dtype)
    if not isinstance(tensor, DTensor):
        return values
    placements = [p if p.is_shard() else Replicate() for p in tensor.placements]
    return distribute(values, tensor.device_mesh, placements)


def backward(case, place):
    placed = place(case.call)
    inputs = [t for t in placed.tensors if t.is_floating_point() or t.is_complex()]
    inputs = [t.requires_grad_() for t in inputs[: case.differentiable]]
    outputs = [t for t in tensors_in(placed()) if t.requires_grad]
    cotangents = [_like(output, seed) for seed, output in enumerate(outputs)]
    grads = torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True)
    return [*grads, *outputs]


def write_to_view(case, place):
    """The op returns a view, and the write must reach its base."""
    views = tensors_in(place(case.call)())
    views[-1].mul_(3)
    return views[-1]


def write_to_base(case, place):
    """The op returns a view, which must show a later write to its base."""
    placed = place(case.call)
    views = placed()
    placed.tensors[0].mul_(3)
    return views
