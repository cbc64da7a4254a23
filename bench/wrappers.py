"""An ordinary step under FSDP2, FSDP1 and DDP: patched torch as a ratio to stock, in one run.

The models are tiny: eight transformer layers, or 150 linear layers in five blocks. FSDP plays
rank 0 of 8 on the fake process group, and DDP has one gloo rank. A stock and a patched process
take turns, and the time is the median of such pairs. Memory and collectives come from the
profiler. The target for the time is 1.03.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from torchquilt.prove.environments import Environment, Environments
from torchquilt.series.folder import load_series
from torchquilt.system.cache import Cache, default_root
from torchquilt.system.tables import markdown

ROUNDS = 30
Costs = dict[str, dict[str, int]]


def ask(process: subprocess.Popen[str], job: str | None = None) -> str:
    assert process.stdin and process.stdout
    if job:
        print(job, file=process.stdin, flush=True)
    return str(process.stdout.readline())


def measure(sides: list[Environment]) -> tuple[list[Costs], dict[str, float]]:
    """One pair of processes, which take turns. Gives the median of the rounds' ratios."""
    with ExitStack() as stack:
        stock, patched = (
            stack.enter_context(
                subprocess.Popen(
                    [side.python, Path(__file__).with_name("wrapper_steps.py")],
                    env=side.test_variables(),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for side in sides
        )
        costs = [json.loads(ask(process)) for process in (stock, patched)]
        return costs, {
            job: statistics.median(
                float(ask(patched, job)) / float(ask(stock, job)) for _ in range(ROUNDS)
            )
            for job in costs[0]
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release")
    parser.add_argument("--pairs", type=int, default=5, help="of processes (default: 5)")
    args = parser.parse_args()
    series = load_series()
    release = series.release(args.release)
    environments = Environments(Cache(default_root()), series, release)
    sides = [environments.with_stack(stack) for stack in ([], series.stack(release))]
    ratios = defaultdict(list)
    for _ in range(args.pairs):
        (stock, patched), times = measure(sides)
        for job, ratio in times.items():
            ratios[job].append(ratio)
    rows = [["Step", "Host time", "Range", "Peak memory", "Collectives, stock / patched"]]
    for job, found in ratios.items():
        time, spread = statistics.median(found), f"{min(found):.3f} to {max(found):.3f}"
        memory = patched[job]["bytes"] / stock[job]["bytes"]
        collectives = f"{stock[job]['collectives']} / {patched[job]['collectives']}"
        rows.append([job, f"{time:.3f}", spread, f"{memory:.3f}", collectives])
    print(markdown(rows))


if __name__ == "__main__":
    main()
