"""The time and peak memory of random ops on a shard, stock beside patched.

One process plays rank 0 on the fake process group, for 4,096 by 4,096 floats that are sharded by
rows. A time is the median CPU time of five calls on one thread. Memory is what the op allocates,
with its result.
"""

import argparse
import json
import subprocess
from pathlib import Path

from torchquilt.prove.environments import Environment, Environments
from torchquilt.series.folder import load_series
from torchquilt.system.cache import Cache, default_root
from torchquilt.system.tables import markdown

RANKS = (2, 8, 64)
Costs = dict[str, dict[str, list[float]]]
"""By op and number of ranks: milliseconds, and MiB."""


def measure(side: Environment) -> Costs:
    script = Path(__file__).with_name("random_jobs.py")
    command = [str(word) for word in (side.python, script, *RANKS)]
    output = subprocess.check_output(command, env=side.test_variables(), text=True)
    costs: Costs = json.loads(output)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release")
    series = load_series()
    release = series.release(parser.parse_args().release)
    environments = Environments(Cache(default_root()), series, release)
    stock, patched = (measure(environments.with_stack(s)) for s in ([], series.stack(release)))
    for index, title in enumerate(("Time, ms", "Peak memory, MiB")):
        rows = [[title, *(f"{ranks} ranks" for ranks in RANKS)]]
        for op in stock:
            pairs = ((stock[op][ranks][index], patched[op][ranks][index]) for ranks in stock[op])
            rows.append([f"`{op}`", *(f"{old:.1f} / {new:.1f}" for old, new in pairs)])
        print(markdown(rows), end="\n\n")


if __name__ == "__main__":
    main()
