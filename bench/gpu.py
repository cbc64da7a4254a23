"""Training steps on one GPU with the installed torch, stock beside patched, in one run.

The model is the example's, with 8 blocks of width 1,024 and 4 rows of 512 tokens. One process plays
rank 0 of 8 on the fake process group, and DDP has one NCCL rank. A stock and a patched process take
turns. A time is the median of 30 steps by the wall clock, up to the GPU's last kernel. Memory is
the peak of a step with the model's own, and a host sync is what torch's debug mode counts as one.
"""

import json
import statistics
import subprocess
from pathlib import Path

from wrappers import ask

from one_gpu.sides import RELEASE, SERIES, environment
from torchquilt.system.tables import markdown

ROUNDS = 30


def main() -> None:
    script = Path(__file__).with_name("gpu_steps.py")
    processes = [
        subprocess.Popen(
            [side.python, script],
            env=side.test_variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for side in map(environment, ([], SERIES.stack(RELEASE)))
    ]
    rows = [["Stock / patched", "Time, ms", "Peak memory, MiB", "Host syncs"]]
    with processes[0], processes[1]:
        costs = [json.loads(ask(process)) for process in processes]
        for job in costs[0]:
            sides = [(p, cost[job]) for p, cost in zip(processes, costs, strict=True)]
            rounds = [[cost and float(ask(p, job)) for p, cost in sides] for _ in range(ROUNDS)]
            cells = [
                [f"{statistics.median(times) * 1e3:.1f}", *map(str, cost)]
                if cost
                else ["raises"] * 3
                for times, (_, cost) in zip(zip(*rounds, strict=True), sides, strict=True)
            ]
            rows.append([job, *map(" / ".join, zip(*cells, strict=True))])
    print(markdown(rows))


if __name__ == "__main__":
    main()
