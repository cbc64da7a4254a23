"""A model, an optimizer and a scheduler, which train, save and load as a program says."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor, optim
from torch.distributed.checkpoint import state_dict as dsd

from device import DEVICE
from loops import programs as loops
from loops.model import WIDTH, Network
from loops.wrappers import data_parallel, wrap
from resumes.programs import Program

ROWS = 12
# A large eps keeps rounding from deciding the direction of a step.
_OPTIMIZERS = {
    **{name: partial(getattr(optim, name), eps=1e-3) for name in ("Adam", "AdamW", "Adamax")},
    **{name: partial(getattr(optim, name), eps=1e-3) for name in ("NAdam", "RAdam", "RMSprop")},
    "Adagrad": partial(optim.Adagrad, initial_accumulator_value=0.1),
    "LBFGS": partial(optim.LBFGS, max_iter=2, tolerance_change=0),
    "momentum": partial(optim.SGD, momentum=0.9, dampening=0.3),
}


class Run:
    def __init__(self, program: Program, kind: str, seed: int) -> None:
        self._program = program
        features = program.features & {*loops.MODEL_FEATURES} | {"find-unused"}
        self._layout = loops.Program(kind, program.ranks, features, program.seed)
        torch.manual_seed(seed)
        self.wrapper = wrap(Network(self._layout).to(DEVICE), self._layout)
        self.model = self.wrapper.model
        make = _OPTIMIZERS.get(program.optimizer) or getattr(optim, program.optimizer)
        self.optimizer = make(self._groups(), lr=0.02)
        self._extras: dict[str, Any] = {}
        if "scheduler" in program:
            self._extras["scheduler"] = optim.lr_scheduler.MultiStepLR(self.optimizer, [1, 3], 0.5)

    def _groups(self) -> list[dict[str, Any]]:
        params = [
            p for p in self.model.parameters() if p.ndim == 2 or self._program.optimizer != "Muon"
        ]
        groups: list[dict[str, Any]] = [{"params": params}]
        if "groups" in self._program:
            groups = [{"params": params[::2]}, {"params": params[1::2], "lr": 0.01}]
        return [{"params": [], "lr": 0.5}] * ("empty-group" in self._program) + groups

    def pause(self, step: int) -> None:
        """One layer is frozen from the stop until the step after it."""
        if "paused" in self._program:
            for name, parameter in self.model.named_parameters():
                if ".mix." in name:
                    parameter.requires_grad_(step != self._program.stop)

    def step(self, step: int) -> None:
        place, ranks = data_parallel(self._layout)
        generator = torch.Generator().manual_seed(step)
        x = torch.randn(ROWS, WIDTH, generator=generator).to(DEVICE).chunk(ranks)

        def backward() -> Tensor:
            self.optimizer.zero_grad()
            loss = (self.model(x[place], None, step)[0] - x[place].cos()).square().mean()
            loss.backward()
            for p in self.model.parameters() if self._program.optimizer == "SparseAdam" else ():
                p.grad = p.grad if p.grad is None else p.grad.to_sparse()
            return loss

        self.pause(step)
        if self._program.optimizer == "LBFGS":
            self.optimizer.step(backward)
        else:
            backward()
            self.optimizer.step()
        self.optimizer.zero_grad()
        if scheduler := self._extras.get("scheduler"):
            scheduler.step()

    def _options(self, *, loading: bool) -> dsd.StateDictOptions:
        program = self._program
        broadcast = program.form == "broadcast"
        return dsd.StateDictOptions(
            full_state_dict=program.form != "sharded",
            cpu_offload="offload" in program or (broadcast and not loading),
            broadcast_from_rank0=broadcast and loading,
            flatten_optimizer_state_dict="flat" in program,
        )

    def _state(self, *, loading: bool = False) -> dict[str, Any]:
        options = self._options(loading=loading)
        weights, moments = dsd.get_state_dict(self.model, self.optimizer, options=options)
        return {"model": weights, "optimizer": moments}

    def save(self, folder: Path) -> None:
        state = self._state()
        if self._program.form == "sharded":
            dcp.save({**state, **self._extras}, checkpoint_id=folder)
            return
        if dist.get_rank() == 0:
            extras = {name: extra.state_dict() for name, extra in self._extras.items()}
            torch.save({**state, **extras}, folder / "full.pt")
        dist.barrier()

    def read(self, folder: Path) -> dict[str, Any]:
        if self._program.form == "sharded":
            state = self._state(loading=True)
            dcp.load({**state, **self._extras}, checkpoint_id=folder)
            return state
        state = torch.load(folder / "full.pt")
        for name, extra in self._extras.items():
            extra.load_state_dict(state[name])
        is_told = self._program.form == "broadcast" and dist.get_rank() > 0
        return {name: {} if is_told else state[name] for name in ("model", "optimizer")}

    def load(self, state: dict[str, Any]) -> None:
        dsd.set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
            options=self._options(loading=True),
        )

    def leave_gradients(self) -> None:
        self.model(torch.ones(1, WIDTH, device=DEVICE), None, 0)[0].sum().backward()
