"""Runs a chain on plain tensors and on DTensors, and compares its result, input and gradients."""

import random
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from chains.programs import MESHES, RANDOM, Program
from chains.steps import Step, draw
from device import DEVICE, generator_state

Plan = list[tuple[Step, int]]
"""Each step, and how many new tensors it takes."""


@cache
def _mesh(name: str) -> DeviceMesh:
    return init_device_mesh(DEVICE, MESHES[name])


def _plan(program: Program) -> tuple[Plan, list[list[Tensor]]]:
    """With the input, and then each step's new tensors."""
    rng = random.Random(program.seed)
    shape = rng.choices((1, 2, 3, 4, 4, 5, 6, 8), k=rng.randint(1, 4))
    generator = torch.Generator().manual_seed(program.seed)
    value = torch.randn(shape, dtype=torch.float64, generator=generator).to(DEVICE)
    plan, tensors = [], [[value.clone()]]
    for op, seed in program.steps:
        if value.ndim:
            step, new = draw(op, seed, value.shape)
            value = step(value, [], *new)
            plan.append((step, len(new)))
            tensors.append(new)
    return plan, tensors


def _chain(plan: Plan, first: Tensor, *rest: Tensor) -> Tensor:
    values = [first]
    for step, count in plan:
        values.append(step(values[-1], values[:-1], *rest[:count]))
        rest = rest[count:]
    return values[-1]


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _observe(chain: Callable[..., Tensor], inputs: Sequence[Tensor], kind: str) -> list[Tensor]:
    trained = kind in ("gradients", "compiled")
    leaves = [t.requires_grad_() for t in inputs if trained and t.is_floating_point()]
    torch.manual_seed(0)
    result = _whole(chain(*inputs))
    if trained:
        weights = torch.arange(result.numel(), device=DEVICE).view(result.shape).cos()
        (result * weights).sum().backward()
    gradients = [leaf.grad for leaf in leaves if leaf.grad is not None]
    return [_whole(tensor).detach() for tensor in (result, inputs[0], *gradients)]


def _distributed(tensor: Tensor, program: Program) -> Tensor:
    mesh, rng = _mesh(program.mesh), random.Random(f"{program.seed} {tensor.shape}")
    placements = rng.choices([Replicate(), *map(Shard, range(tensor.ndim))], k=mesh.ndim)
    return distribute_tensor(tensor.clone(), mesh, placements, src_data_rank=None)


def _in_low_precision(program: Program) -> str | None:
    """The order of a sum shows here, so the measure is one process's own error."""
    plan, tensors = _plan(program)
    plain = [t.bfloat16() if t.is_floating_point() else t for new in tensors for t in new]
    exact = _chain(plan, *(t.double() if t.is_floating_point() else t for t in plain))
    want = _chain(plan, *plain)
    got = _whole(_chain(plan, *(_distributed(tensor, program) for tensor in plain)))
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return "the result's shape or dtype differs"
    allowed = 4 * (want - exact).abs().max() + 0.05 * exact.abs().max().clamp(min=1)
    return None if (got - exact).abs().max() <= allowed else "the result differs"


def first_difference(program: Program) -> str | None:
    if program.kind == "bfloat16":
        return _in_low_precision(program)
    # Half of the inputs of inference mode are made outside it, as parameters are.
    with torch.inference_mode(program.kind == "inference" and program.seed % 2 == 0):
        plan, tensors = _plan(program)
        plain = [tensor for new in tensors for tensor in new]
        sharded = [_distributed(tensor, program) for tensor in plain]
    with torch.inference_mode(program.kind == "inference"):
        chain: Callable[..., Tensor] = partial(_chain, plan)
        reference = chain
        if program.kind == "compiled":
            torch.compiler.reset()
            chain = torch.compile(chain, backend="aot_eager")
            # A compiled random op need not draw what an eager one does.
            if any(op in RANDOM for op, _ in program.steps):
                reference = chain
        expected = _observe(reference, plain, program.kind)
        state = generator_state()
        found = _observe(chain, sharded, program.kind)
    if not torch.equal(generator_state(), state):
        return "the generator's state differs"
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        if got.shape != want.shape or not torch.allclose(got, want, rtol=1e-4, atol=1e-4):
            return f"{('the result', 'the input', 'a gradient')[min(index, 2)]} differs"
    return None
