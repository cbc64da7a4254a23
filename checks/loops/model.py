"""A small residual network, with a program's model features."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from loops.programs import Program

WIDTH = 6
EXPERTS = 5


class Block(nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        hidden = 7 if "uneven" in program else 12
        self.up, self.down = nn.Linear(WIDTH, hidden), nn.Linear(hidden, WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        if "transposed" in program:
            self.mix.weight = nn.Parameter(self.mix.weight.detach().t())
        if "dtypes" in program:
            self.mix.double()
        if "scalar" in program:
            self.scale = nn.Parameter(torch.tensor(0.8))
        if "unused" in program:
            self.unused = nn.Linear(WIDTH, 3)
        if "experts" in program:
            self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(EXPERTS))
        if "skipped" in program:
            self.sometimes = nn.Linear(WIDTH, WIDTH)
        if "side-loss" in program:
            self.gate = nn.Linear(WIDTH, 3)
        if "buffers" in program:
            self.register_buffer("shift", torch.randn(WIDTH))

    def forward(self, x: Tensor, choice: Tensor, step: int, notes: dict[str, Any]) -> Tensor:
        program = self.program
        y = self.mix(x.double()).to(x.dtype) if "dtypes" in program else self.mix(x)
        y = x + self.down(self.up(y).tanh())
        if "scalar" in program:
            y = y * self.scale
        if "buffers" in program:
            y = y + self.shift
        if "experts" in program:
            for number in choice.unique().tolist():
                y = y + (choice == number)[:, None] * self.experts[number](x).tanh()
        if "skipped" in program and step % 2:
            y = y + self.sometimes(x)
        if "cache" in program:
            if "value" not in notes:
                notes["value"] = y.tanh()
            y = y + notes["value"]
        if "features" in program:
            notes["features"].append(y.sin())
        if "side-loss" in program:
            self.balance = self.gate(y).softmax(-1).square().mean()
        return y


class Network(nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.first = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Block(program) for _ in range(2))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        if "tied" in program:
            self.head.weight = self.first.weight
        if "frozen" in program or "unfreeze" in program:
            self.blocks[0].up.requires_grad_(False)
            self.first.bias.requires_grad_(False)
        if "spare-out" in program:
            self.spare = nn.Linear(WIDTH, 2)
        if "teacher" in program:
            self.teacher = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        if "buffers" in program:
            self.register_buffer("calls", torch.zeros(()))
        if "marked" in program:
            self.blocks[1].mix.weight.no_decay = True

    def forward(self, x: Tensor, choice: Tensor, step: int) -> Any:
        program = self.program
        notes: dict[str, Any] = {"features": []}
        y = self.first(x)
        if "teacher" in program:
            with torch.no_grad():
                self.teacher.weight.lerp_(self.first.weight, 0.25)
            y = y - self.teacher(x)
        if "buffers" in program:
            self.calls += 1
            y = y + 0.01 * self.calls
        for block in [*self.blocks, *[self.blocks[0]] * ("reused" in program)]:
            if torch.is_grad_enabled() and program.features & {"recomputed", "reentrant"}:
                y = checkpoint(block, y, choice, step, notes, use_reentrant="reentrant" in program)
            else:
                y = block(y, choice, step, notes)
        y = self.head(self.norm(sum(notes["features"], y)))
        if "view-out" in program:
            y = y.unflatten(1, (2, -1))
        spare = self.spare(x) if "spare-out" in program else None
        return {"main": y, "spare": [spare]} if "dict-out" in program else (y, spare)
