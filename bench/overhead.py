"""What DTensor and DDP's Python reducer cost the host, stock beside patched, in one run.

Each job runs in a fresh process: a first call, then rounds that alternate DTensors with plain
tensors of the shards' sizes, about 150 floats. Its ratio is the median of the rounds'. A ratio
differs more between processes than between rounds, so a patched figure is the median of five
processes. Stock gets one, since its first calls take minutes. `x + x` is one op a parameter.

A training step alternates with its peer's for 40 rounds, after a check that their losses agree.
FSDP2's includes clipping and AdamW, and its peer gives both the local shards. DDP's are eager,
with SGD. Stock's Python reducer waits for an all-reduce a parameter, which gloo makes slow.
"""

import argparse
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from torchquilt.prove.environments import Environment, Environments
from torchquilt.series.folder import load_series
from torchquilt.system.cache import Cache, default_root
from torchquilt.system.tables import markdown

HERE = Path(__file__).parent
# The number of parameters, and then the shape of the mesh.
LINE = {f"{count:,}": (count, 8) for count in (300, 1000, 3000)}
CASES = {**LINE, "300, 2-D": (300, 2, 4)}
# For each job, stock and patched. A ratio differs more between processes than between rounds,
# but stock's first calls take minutes.
PROCESSES = (1, 5)

Results = dict[str, dict[str, Any]]


def measure(side: Environment, script: str, args: Sequence[int] = ()) -> Results:
    command = [str(side.python), str(HERE / script), *map(str, args)]
    lines = subprocess.check_output(command, env=side.test_variables(), text=True).splitlines()
    return {row["job"]: row for row in map(json.loads, lines)}


def print_table(title: str, columns: dict[str, list[Results]], key: str, form: str) -> None:
    scale = 1 if key.endswith("ratio") else 1000
    rows = [[title, *columns]]
    for job in next(iter(columns.values()))[0]:
        pairs = ([side[job][key] * scale for side in sides] for sides in columns.values())
        rows.append([job, *(f"{stock:{form}} / {patched:{form}}" for stock, patched in pairs)])
    print(markdown(rows), end="\n\n", flush=True)


def plot(results: dict[str, list[Results]], path: Path) -> None:
    counts = [count for count, _ in LINE.values()]
    jobs = list(results["300"][0])
    figure = Figure(figsize=(9, 5), layout="constrained")
    for axes, job in zip(figure.subplots(2, 3, sharex=True).flat, jobs, strict=True):
        stock, patched = ([results[case][side][job] for case in LINE] for side in (0, 1))
        axes.plot(counts, [row["seconds"] * 1e3 for row in stock], "o-C3", label="stock")
        axes.plot(counts, [row["seconds"] * 1e3 for row in patched], "s-C0", label="patched")
        plain = [row["seconds"] / row["ratio"] * 1e3 for row in patched]
        axes.plot(counts, plain, ":k", label="plain tensors")
        axes.set(title=job, xlim=0, ylim=0)
    figure.axes[0].legend()
    figure.supxlabel("Parameters")
    figure.supylabel("Host time, ms")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="such as docs/overhead.svg")
    args = parser.parse_args()
    series = load_series()
    release = series.release(args.release)
    environments = Environments(Cache(default_root()), series, release)
    sides = [environments.with_stack(stack) for stack in ([], series.stack(release))]
    print(f"torch {release.name}. Each cell is stock / patched.\n", flush=True)

    steps = {"Step": [measure(side, "training_steps.py") for side in sides]}
    print_table("Ratio to the peer", steps, "ratio", ".2f")
    print_table("Wall time, ms", steps, "seconds", ".1f")
    results = {
        case: [
            measure(side, "overhead_jobs.py", (processes, *words))
            for side, processes in zip(sides, PROCESSES, strict=True)
        ]
        for case, words in CASES.items()
    }
    print_table("Ratio to plain tensors", results, "ratio", ".2f")
    print_table("Highest ratio of a process", results, "highest ratio", ".2f")
    print_table("Host time, ms", results, "seconds", ".1f")
    print_table("First call, ms", results, "first", ",.0f")
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
