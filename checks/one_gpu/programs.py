"""The census, the seeded programs and the example. What is not right runs on stock torch too."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from census import record
from one_gpu.running import Row, Run
from one_gpu.sides import ROOT, environment
from seeded.command import sliced
from torchquilt.prove import Environment

# The GPU's default is each shard's own numbers, which cannot be compared.
_RANDOM = {"TORCH_DTENSOR_SINGLE_DEVICE_RANDOM": "1"}
EXAMPLES = [
    *(f"{kind} {options}" for kind in ("ddp", "fsdp", "tp", "sp", "fsdp+tp") for options in (
        "--accumulate 2 --checkpoint", "--compile inductor",
    )),
    *("fsdp --meta --tie", "sp --meta --dropout 0.1"),
]  # fmt: skip


def _beside_stock(ours: Sequence[Row], stock: Sequence[Row]) -> list[Row]:
    """A refusal counts against the patches only if stock torch is right."""
    right = {case for case, outcome, _ in stock if outcome == "right"}
    return [
        (case, "right on stock" if outcome != "right" and case in right else outcome, reason)
        for case, outcome, reason in ours
    ]


def _ended(name: str, status: int | None) -> list[Row]:
    return [] if status == 0 else [(name, "hung" if status else "not run", "see its log")]


def run_census(run: Run, patched: Environment, names: Sequence[str]) -> list[Row]:
    def take(side: Environment, name: str, job: int, *words: object) -> list[Row]:
        (log := run.logs / f"{name}.jsonl").write_text("")
        share = f"--every={run.every * run.jobs}", f"--offset={run.offset + run.every * job}"
        command = ["-m", "census.take", log, *share, *words, "--only", *names]
        status = run.python(side, command, f"{name}.log", _RANDOM)
        return _ended(name, status) + [
            (f"{op} {mesh}-D {case['case']}", case["outcome"], case["reason"])
            for (op, mesh), cases in record.read_log(log).items()
            for case in cases
        ]

    def both(job: int) -> list[Row]:
        ours, log = take(patched, f"census-{job}", job), run.logs / f"census-{job}.jsonl"
        return _beside_stock(ours, take(stock, f"census-{job}-stock", job, "--unless-right", log))

    stock = environment([])
    return run.in_parallel(both, range(run.jobs))


def run_seeded(run: Run, patched: Environment, package: str) -> list[Row]:
    def take(side: Environment, name: str, words: Sequence[str]) -> list[Row]:
        (log := run.logs / f"{name}.jsonl").write_text("")
        command = ["-m", "seeded.take", package, log, *words]
        status = run.python(side, command, f"{name}.log", _RANDOM) if words else 0
        return _ended(name, status) + [
            (*json.loads(line),) for line in log.read_text().splitlines()
        ]

    def both(job: int) -> list[Row]:
        ours = take(patched, f"{package}-{job}", chosen[job :: run.jobs])
        again = [word for word, outcome, _ in ours if outcome != "right" and word in chosen]
        return _beside_stock(ours, take(stock, f"{package}-{job}-stock", again))

    programs, stock = import_module(f"{package}.programs"), environment([])
    chosen = [str(n) for n in sliced(programs, run.every, run.offset)]
    return run.in_parallel(both, range(run.jobs))


def run_examples(run: Run, patched: Environment) -> list[Row]:
    """Always with NCCL. The example itself fails unless its losses are one process's."""

    def one(options: str) -> list[Row]:
        name, ranks = f"example-{EXAMPLES.index(options)}", 4 if "fsdp+tp" in options else 2
        launch = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1", "--standalone"]
        words = [f"--nproc-per-node={ranks}", Path(__file__).with_name("rank.py")]
        script = [ROOT / "examples" / "train.py", "--steps=5", "--parallel", *options.split()]
        status = run.python(patched, [*launch, *words, *script], f"{name}.log")
        return [(options, {0: "right", None: "not run"}.get(status, "wrong"), f"see {name}.log")]

    return run.in_parallel(one, EXAMPLES[run.offset :: run.every])
