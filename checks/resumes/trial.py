"""Stops a run, resumes it in a new model and optimizer, and compares it with one that went on."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_flatten_with_path

from resumes.programs import Program
from resumes.run import Run

STEPS = 4


@contextmanager
def _shared_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        dist.broadcast_object_list(names := [name])
        yield Path(names[0])
        dist.barrier()


def _contents(tree: Any) -> list[tuple[str, str]]:
    """Without a collective, and with every digit."""

    def text(leaf: Any) -> str:
        if isinstance(leaf, DTensor):
            leaf = leaf.to_local()
        if type(leaf) in (torch.Tensor, torch.nn.Parameter):
            return repr(leaf.to_dense().tolist())
        return str(id(leaf)) if isinstance(leaf, torch.Tensor) else repr(leaf)

    return [(str(path), text(leaf)) for path, leaf in tree_flatten_with_path(tree)[0]]


def _trained(run: Run) -> list[tuple[str, str]]:
    state = run.optimizer.state_dict()
    state["state"] = {key: value for key, value in state["state"].items() if value}
    return _contents([state, [(p, p.grad) for p in run.model.parameters()]])


def stopped(program: Program, folder: Path) -> tuple[Run, str | None]:
    """The run that was saved to `folder` and went on, and what saving did to it."""
    run = Run(program, program.kind, program.seed)
    for step in range(program.stop):
        run.step(step)
    run.pause(program.stop)
    before = _trained(run)
    run.save(folder)
    changed = _trained(run) != before
    for step in range(program.stop, STEPS):
        run.step(step)
    return run, "getting the state dict changed the run" if changed else None


def resumed(program: Program, folder: Path) -> tuple[Run, str | None]:
    run = Run(program, program.target, program.seed + 1)
    run.pause(program.stop)
    if "with-grads" in program:
        run.leave_gradients()
    before = _contents(state := run.read(folder))
    run.load(state)
    changed = _contents(state) != before
    for step in range(program.stop, STEPS):
        run.step(step)
    return run, "setting the state dict changed it" if changed else None


def first_difference(program: Program) -> str | None:
    with _shared_folder() as folder:
        (old, saving), (new, loading) = stopped(program, folder), resumed(program, folder)
    allowed = 0 if program.target == program.kind else 2e-5
    pairs = zip(old.wrapper.weights(), new.wrapper.weights(), strict=True)
    error = torch.stack([(a - b).abs().max() for a, b in pairs]).max().item()
    return (
        saving or loading or (None if error <= allowed else f"the weights are off by {error:.2g}")
    )
