"""The recorded outcomes: a line for each program, after one that names the torch."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

CHECKS = Path(__file__).parents[1]
SIDES = ("stock", "patched")
# From better to worse. A crash counts as hung.
OUTCOMES = ("right", "refused", "hung", "wrong")
# No program of the package runs this code.
_CHECKPOINTS = ("torch/distributed/_state_dict_utils.py", "torch/distributed/checkpoint/")
_TRAINING = (*_CHECKPOINTS, "torch/distributed/fsdp/", "torch/nn/parallel/", "torch/optim/")
UNSEEN = {
    "chains": _TRAINING,
    "models": _TRAINING,
    "loops": _CHECKPOINTS,
    "resumes": (),
}


def read(package: str, side: str) -> tuple[str, dict[int, str]]:
    """The torch's name, and each program's outcome."""
    torch, *lines = (CHECKS / package / "recorded" / f"{side}.txt").read_text().splitlines()
    return torch[2:], {int(row[0]): row[1] for row in map(str.split, lines)}


def write(package: str, side: str, torch: str, outcomes: Mapping[int, str]) -> None:
    programs = import_module(f"{package}.programs")
    lines = [f"{n} {outcomes[n]} {programs.numbered(n)}\n" for n in sorted(outcomes)]
    (CHECKS / package / "recorded" / f"{side}.txt").write_text("".join([f"# {torch}\n", *lines]))
