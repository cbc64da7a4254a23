"""What each op of a chain does to the value before it, with arguments that fit its shape."""

import random
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from device import DEVICE

Step = Callable[..., Tensor]
"""Takes the value, the values before it, and the new tensors."""


def _factors(rng: random.Random, number: int, count: int) -> list[int]:
    sizes = []
    for _ in range(count - 1):
        sizes.append(rng.choice([n for n in range(1, number + 1) if number % n == 0]))
        number //= sizes[-1]
    return rng.sample([*sizes, number], count)


def _like(x: Tensor, earlier: Sequence[Tensor]) -> Tensor:
    """So that a value is used twice, if one has the same shape."""
    return next(value for value in (*earlier, x) if value.shape == x.shape)


def _assign(x: Tensor, index: tuple[slice, ...], value: Tensor) -> Tensor:
    x[index] = value
    return x


def draw(op: str, seed: int, shape: Sequence[int]) -> tuple[Step, list[Tensor]]:
    """The step, and the new tensors that it takes. `shape` has a dimension."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    dim, other = rng.randrange(len(shape)), rng.randrange(len(shape))
    size, last = shape[dim], shape[-1]
    at, keep = rng.randrange(size), rng.random() < 0.5
    new_shape = _factors(rng, torch.Size(shape).numel(), rng.randint(1, 4))
    halves = _factors(rng, size, 2)

    def floats(*sizes: int) -> Tensor:
        return torch.randn(sizes, dtype=torch.float64, generator=generator)

    def indices(*sizes: int, below: int = size) -> Tensor:
        return torch.randint(below, sizes, generator=generator)

    steps: dict[str, Step] = {
        "reshape": lambda x, _: x.reshape(new_shape),
        "flatten": lambda x, _: x.flatten(min(dim, other), max(dim, other)),
        "unflatten": lambda x, _: x.unflatten(dim, halves),
        "transpose": lambda x, _: x.transpose(dim, other),
        "squeeze": lambda x, _: x.squeeze(),
        "unsqueeze": lambda x, _: x.unsqueeze(dim),
        "select": lambda x, _: x.select(dim, at),
        "slice": lambda x, _: x.narrow(dim, at, size - at),
        "unbind": lambda x, _: torch.unbind(x, dim)[at],
        "chunk": lambda x, _: torch.chunk(x, 2, dim)[0],
        "expand": lambda x, _: x.expand(2, *shape).clone(),
        "contiguous": lambda x, _: x.contiguous(),
        "tanh": lambda x, _: x.tanh(),
        "scale": lambda x, _: x * 0.5 + 1,
        "add": lambda x, earlier: x + _like(x, earlier),
        "mul": lambda x, _, y: x * y,
        "where": lambda x, _, y: torch.where(y > 0, x, y),
        "sum": lambda x, _: x.sum(dim, keep),
        "mean": lambda x, _: x.mean(dim, keep),
        "amax": lambda x, _: x.amax(dim, keep),
        "prod": lambda x, _: x.tanh().prod(dim, keep),
        "var": lambda x, _: x.var(dim, correction=0, keepdim=keep),
        "softmax": lambda x, _: x.softmax(dim),
        "cumsum": lambda x, _: x.cumsum(dim),
        "flip": lambda x, _: x.flip(dim),
        "cat": lambda x, _, y: torch.cat([x, y], dim),
        "stack": lambda x, earlier: torch.stack([x, _like(x, earlier)], dim),
        "linear": lambda x, _, weight, bias: F.linear(x, weight, bias),
        "matmul": lambda x, _, y: x @ y,
        "layer_norm": lambda x, _: F.layer_norm(x, [last], eps=0.1),
        "embedding": lambda x, _, ids: F.embedding(ids, x.reshape(shape[0], -1)),
        "gather": lambda x, _, index: x.gather(dim, index),
        "cast": lambda x, _: x.float().to(x.dtype),
        "index_select": lambda x, _, index: x.index_select(dim, index),
        "repeat_interleave": lambda x, _: x.repeat_interleave(2, dim),
        "pool": lambda x, _: F.adaptive_avg_pool1d(x.mT if x.ndim == 3 else x.reshape(1, -1), 1),
        "dropout": lambda x, _: F.dropout(x, 0.25),
        "randn_like": lambda x, _: x + torch.randn_like(x),
        "bernoulli": lambda x, _: x * torch.bernoulli(x.detach().sigmoid()),
        "normal_": lambda x, _: x.normal_(),
        "assign": lambda x, _, y: _assign(x, (*[slice(None)] * dim, slice(at, None)), y.sum()),
        "add_": lambda x, _, y: x.add_(y),
        "mul_": lambda x, _: x.mul_(2),
        "copy_": lambda x, _, y: x.copy_(y),
    }
    tensors = {
        **{name: [floats(*shape)] for name in ("where", "cat", "add_", "copy_", "assign")},
        "mul": [floats(*shape[dim:])],
        "linear": [floats(at + 2, last), floats(at + 2)],
        "matmul": [floats(last, at + 1)],
        "embedding": [indices(2, 2, below=shape[0])],
        "gather": [indices(*shape[:dim], 1, *shape[dim + 1 :])],
        "index_select": [indices(3)],
    }
    return steps[op], [tensor.to(DEVICE) for tensor in tensors.get(op, [])]
