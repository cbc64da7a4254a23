"""The host time of an eager tensor-parallel step, stock beside patched, in one run.

Shapes are tiny and the process group is fake. A stock and a patched process take turns, and each
also runs the model whole. Figures are medians of CPU time. That of the first step is over
several processes.

Much of the time that remains is the cost that each op has in DTensor's C++ dispatch, which a
patch in Python cannot change.
"""

import argparse
import statistics
import subprocess
from pathlib import Path

from wrappers import ask

from models.programs import REQUIRES
from torches import Torch
from torchquilt.system.tables import markdown

HERE = Path(__file__).parent
ROUNDS, STARTS = 25, 3
# tp_plan needs it. Its dependencies would bring another torch.
ACCELERATE = ("--no-deps", "accelerate==1.16.0", "psutil==7.2.2")
# The model, its number of blocks, and the shape of the mesh.
JOBS = {
    "4 blocks": ("example", 4, 2),
    "40 blocks": ("example", 40, 2),
    "4 blocks, under FSDP2 on a 2-D mesh": ("example", 4, 2, 2),
    '4 blocks of Llama, `tp_plan="auto"`': ("llama", 4, 2),
}


def start(torch: Torch, job: tuple[object, ...]) -> tuple[subprocess.Popen[str], float]:
    """The job's process, and the seconds of its first step."""
    python, variables = torch.python(REQUIRES, ACCELERATE)
    command = [str(word) for word in (python, HERE / "parallel_steps.py", *job)]
    process = subprocess.Popen(
        command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    return process, float(ask(process))


def first_step(torch: Torch, job: tuple[object, ...]) -> float:
    process, seconds = start(torch, job)
    with process:
        return seconds


def measure(sides: list[Torch], job: tuple[object, ...]) -> list[str]:
    earlier = [[first_step(side, job) for side in sides] for _ in range(STARTS - 1)]
    processes, last = zip(*(start(side, job) for side in sides), strict=True)
    firsts = map(statistics.median, zip(*earlier, last, strict=True))
    with processes[0], processes[1]:
        rounds = [
            [[*map(float, ask(process, "step").split())] for process in processes]
            for _ in range(ROUNDS)
        ]
    runs = list(zip(*rounds, strict=True))
    return [
        f"{statistics.median(patched[0] / stock[0] for stock, patched in rounds):.2f}",
        " / ".join(f"{statistics.median(a / b for a, b in run):.1f}" for run in runs),
        " / ".join(f"{statistics.median(a for a, _ in run) * 1e3:.0f}" for run in runs),
        " / ".join(f"{first * 1e3:,.0f}" for first in firsts),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release")
    release = parser.parse_args().release
    sides = [Torch(release, stock=stock) for stock in (True, False)]
    header = ["Step", "Patched over stock", "Ratio to one process", "Time, ms", "First step, ms"]
    print(markdown([header, *([name, *measure(sides, job)] for name, job in JOBS.items())]))


if __name__ == "__main__":
    main()
