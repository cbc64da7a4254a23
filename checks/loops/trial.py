"""A training loop with a program's loop features, and its comparison with one process."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from device import DEVICE
from loops.model import EXPERTS, WIDTH, Network
from loops.programs import Program
from loops.wrappers import Single, data_parallel, wrap

STEPS = 3
ROWS = 3

Batch = tuple[Tensor, Tensor]


class Loop:
    """`rows` are this process's part of each batch."""

    def __init__(self, wrapper: Single, rows: slice) -> None:
        self._wrapper, self._program, self._rows = wrapper, wrapper.program, rows
        self._random = torch.Generator().manual_seed(self._program.seed)
        self.outputs: list[Tensor] = []

    def run(self) -> None:
        program, model = self._program, self._wrapper.model
        optimizer = None if "late-optimizer" in program else self._optimizer()
        average = AveragedModel(self._wrapper.network) if "averaged" in program else None
        if "hook" in program:
            self._wrapper.network.blocks[1].mix.weight.register_hook(lambda grad: grad * 0.25)
        if "inference" in program:
            with torch.inference_mode():
                self._forward(model, self._batch(), 0)
        for step in range(STEPS):
            if "evaluate" in program or not optimizer:
                self._evaluate(model, step)
            optimizer = optimizer or self._optimizer()
            if "unfreeze" in program and step == 1:
                for name, parameter in model.named_parameters():
                    parameter.requires_grad_("teacher" not in name)
            if program.features & {"accumulate", "no-sync"}:
                with self._wrapper.no_sync() if "no-sync" in program else nullcontext():
                    self._backward(step + 1)
            self._backward(step)
            if "clip" in program:
                self._wrapper.clip(0.5)
            optimizer.step()
            optimizer.zero_grad(set_to_none="keep-grads" not in program)
            if average:
                average.update_parameters(self._wrapper.network)
                self._evaluate(average, step)

    def _optimizer(self) -> torch.optim.Optimizer:
        """Momentum and decay tell a gradient of zeros from none."""
        groups = [
            {"params": [p], "weight_decay": 0 if hasattr(p, "no_decay") else 0.1}
            for p in self._wrapper.model.parameters()
        ]
        return torch.optim.SGD(groups, lr=0.03, momentum=0.5)

    def _batch(self) -> Batch:
        """The rows of one rank all choose the same expert."""
        _, ranks = data_parallel(self._program)
        x = torch.randn(ranks * ROWS, WIDTH, generator=self._random)
        choice = torch.randint(EXPERTS, (ranks,), generator=self._random)
        choice = choice.repeat_interleave(ROWS)
        return x[self._rows].to(DEVICE, copy=True), choice[self._rows].to(DEVICE)

    def _forward(self, model: nn.Module, batch: Batch, step: int) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled="autocast" in self._program):
            output = model(*batch, step)
        y = output["main" if "dict-out" in self._program else 0]
        if "view-out" in self._program:
            y /= 1.5
        self.outputs.append(y.detach().float().clone())
        return y.float().flatten(1)

    def _evaluate(self, model: nn.Module, step: int) -> None:
        with torch.no_grad():
            self._forward(model, self._batch(), step)

    def _loss(self, step: int) -> Tensor:
        x, choice = self._batch()
        x.requires_grad_("penalty" in self._program)
        y = self._forward(self._wrapper.model, (x, choice), step)
        loss = (y - x.detach().cos()).square().mean()
        if "side-loss" in self._program:
            loss = loss + sum(block.balance for block in self._wrapper.network.blocks)
        if "penalty" in self._program:
            (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            loss = loss + 0.1 * slope.square().mean()
        return loss

    def _backward(self, step: int) -> None:
        program = self._program
        losses = [self._loss(step) for _ in range(1 + ("two-backwards" in program))]
        if "two-forwards" in program:
            losses[-1] = losses[-1] + self._loss(step)
        for loss in losses:
            if "retained" in program:
                (0.5 * loss).backward(retain_graph=True)
            loss.backward()


def _differences(program: Program) -> Iterator[tuple[str, Tensor, Tensor]]:
    torch.manual_seed(program.seed)
    single = Single(Network(program).to(DEVICE), program)
    start = single.weights()
    network = copy.deepcopy(single.network)
    for ours, theirs in zip(network.parameters(), single.network.parameters(), strict=True):
        vars(ours).update(vars(theirs))
    wrapper, (place, _) = wrap(network, program), data_parallel(program)
    rows = slice(place * ROWS, (place + 1) * ROWS)
    expected, found = Loop(single, slice(None)), Loop(wrapper, rows)
    expected.run()
    found.run()
    names = single.network.state_dict()
    for name, old, a, b in zip(names, start, wrapper.weights(), single.weights(), strict=True):
        yield f"the change of {name}", a - old, b - old
    for number, (a, b) in enumerate(zip(found.outputs, expected.outputs, strict=True)):
        yield f"output {number}", a, b[rows]


def first_difference(program: Program) -> str | None:
    """Nothing is inspected before the end, since that could mend what it should show."""
    relative, absolute = (0.08, 2e-3) if "autocast" in program else (1e-3, 2e-6)
    for what, found, expected in list(_differences(program)):
        error, size = (found - expected).norm().item(), expected.norm().item()
        if not error <= relative * size + absolute:
            return f"{what} is off by {error:.2g} in {size:.2g}"
    return None
