"""Runs the patches' tests and the checks on CUDA tensors, with all ranks on one GPU.

It takes the installed torch, which it leaves as it is, and needs no network. See docs/gpu.md.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from one_gpu.patch_tests import run_patch_tests
from one_gpu.programs import run_census, run_examples, run_seeded
from one_gpu.running import Row, Run
from one_gpu.sides import RELEASE, ROOT, SERIES, environment

CHECKS = ("tests", "census", "chains", "models", "loops", "resumes", "example")
BAD = ("wrong", "hung", "right on stock")
_PROBE = "import torch; print('torch', torch.__version__, 'on', torch.cuda.get_device_name())"


def _arguments(patches: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"a patch, or one of {', '.join(CHECKS)}")
    add("--backend", choices=("nccl", "gloo"), default="nccl", help="gloo is faster")
    add("--ops", nargs="+", default=["*"], metavar="OP", help="of the census")
    add("--every", type=int, default=1, metavar="N", help="one file, op or program in N")
    add("--offset", type=int, default=0, metavar="I", help="which N-th, from 0")
    add("--jobs", type=int, default=max(1, (os.cpu_count() or 1) // 2))
    add("--seconds", type=float, default=86400, help="for each check; the rest is not run")
    add("--logs", type=Path, default=ROOT / "dist" / "gpu", metavar="DIR")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in (*CHECKS, *patches)]:
        parser.error(f"{unknown[0]} is no check, and no patch for {RELEASE.name}: torchquilt list")
    if args.jobs < 1 or not 0 <= args.offset < args.every:
        parser.error("--jobs and --every N take a number from 1, and --offset one from 0 to N - 1")
    return args


def _report(check: str, rows: list[Row], run: Run) -> bool:
    (run.logs / f"{check}.json").write_text(json.dumps(rows, indent=0))
    bad = [row for row in rows if row[1] in BAD]
    for case, outcome, reason in bad:
        print(f"  {case}: {outcome}: {reason[:200]}")
    counts = Counter(outcome for _, outcome, _ in rows)
    print(f"{check}:", ", ".join(f"{n} {word}" for word, n in counts.most_common()), flush=True)
    return bool(counts["right"]) and not bad


def main() -> int:
    stack = SERIES.stack(RELEASE)
    args = _arguments([patch.name for patch in stack])
    if subprocess.run([sys.executable, "-c", _PROBE], stderr=subprocess.DEVNULL).returncode:
        sys.exit("torch sees no GPU. For the same checks on the CPU, run: make verify census")
    os.environ.update(
        ONE_GPU=os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
        ONE_GPU_BACKEND=args.backend,
        # Until a rank has been forked, and so that asking for a GPU does not start CUDA.
        CUDA_VISIBLE_DEVICES="",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",
        NCCL_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE="1",
    )
    patched, named = environment(stack), [patch for patch in stack if patch.name in args.names]
    args.logs.mkdir(parents=True, exist_ok=True)
    good = True
    for check in CHECKS:
        if args.names and check not in args.names and not (check == "tests" and named):
            continue
        deadline = time.monotonic() + args.seconds
        run = Run(args.logs.resolve(), args.jobs, args.every, args.offset, deadline)
        if check == "tests":
            rows = run_patch_tests(run, patched, named or stack)
        elif check == "census":
            rows = run_census(run, patched, args.ops)
        elif check == "example":
            rows = run_examples(run, patched)
        else:
            rows = run_seeded(run, patched, check)
        good &= _report(check, rows, run)
    return not good


if __name__ == "__main__":
    sys.exit(main())
