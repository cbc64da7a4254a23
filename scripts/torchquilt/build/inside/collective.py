"""Run by a newly built torch: FOLDER TIMEOUT PART... checks each part, and all-reduces on it."""

import multiprocessing
import re
import sys

import torch
import torch.distributed as dist


def all_reduce(backend: str, folder: str, rank: int, ranks: int) -> None:
    store = f"file://{folder}/{backend}"
    dist.init_process_group(backend, init_method=store, rank=rank, world_size=ranks)
    value = torch.tensor([rank + 1.0], device=f"cuda:{rank}" if backend == "nccl" else "cpu")
    dist.all_reduce(value)
    result, expected = value.item(), sum(range(1, ranks + 1))
    dist.destroy_process_group()
    if result != expected:
        sys.exit(f"{backend}: an all-reduce gave {result}, not {expected}")


def serves(architecture: str, gpu: tuple[int, int]) -> bool:
    """Plain PTX runs on any later GPU, 90a on that one alone, and the rest on one major version."""
    kind, major, minor, suffix = re.findall(r"(\w+)_(\d+)(\d)(\w?)", architecture)[0]
    if suffix == "a":
        return (int(major), int(minor)) == gpu
    portable = kind == "compute" and not suffix
    return (int(major), int(minor)) <= gpu and (portable or int(major) == gpu[0])


def _has_code_for_this_gpu() -> bool:
    gpu = torch.cuda.get_device_capability()
    return any(serves(architecture, gpu) for architecture in torch.cuda.get_arch_list())


def try_backend(backend: str, folder: str, timeout: float) -> str:
    if not (dist.is_available() and getattr(dist, f"is_{backend}_available")()):
        sys.exit(f"{backend} was asked for, and is not in it")
    ranks = min(2, torch.cuda.device_count()) if backend == "nccl" else 2
    if not ranks:
        return "built in, but not run: this machine has no GPU"
    if backend == "nccl" and not _has_code_for_this_gpu():
        return "built in, but not run: the wheel is for other GPUs than this machine's"
    spawn = multiprocessing.get_context("spawn")
    processes = [
        spawn.Process(target=all_reduce, args=(backend, folder, rank, ranks))
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(timeout)
            if process.exitcode != 0:
                sys.exit(f"{backend}: an all-reduce {'failed' if process.exitcode else 'hung'}")
    finally:
        for process in processes:
            process.kill()
    return f"an all-reduce on {ranks} {'ranks' if ranks > 1 else 'rank'} is right"


def try_lapack() -> str:
    if not torch._C.has_lapack:
        return "not in it, so most of torch.linalg raises on the CPU"
    if (found := torch.linalg.det(torch.tensor([[2.0]], device="cpu")).item()) != 2:
        sys.exit(f"LAPACK: a determinant gave {found}, not 2")
    return "a determinant is right"


if __name__ == "__main__":
    folder, timeout, *parts = sys.argv[1:]
    if "cuda" in parts and not torch.version.cuda:
        sys.exit("CUDA was asked for, and is not in it")
    for part in parts:
        if part != "cuda":
            print(f"{part}: {try_backend(part, folder, float(timeout))}")
    print(f"LAPACK: {try_lapack()}")
