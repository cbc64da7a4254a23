"""Runs cells, each on fresh ranks, and logs them. Runs in the Python of the torch under test."""

import json
import multiprocessing
import sys
import tempfile
import time
from multiprocessing.connection import wait
from pathlib import Path

import torch._inductor.compile_fx  # Imported once, and not in every rank.
import torch.distributed as dist

from matrix import cell

TIMEOUT = 1200


def _rank(pipe, store, rank, ranks, words):
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    try:
        pipe.send([True, f"right, {cell.run(words)}", ""])
    except cell.Miss as miss:
        pipe.send([False, *miss.args])
    except Exception as error:
        pipe.send([False, "raises", f"{type(error).__name__}: {error}"])
    # The other ranks would take this one's exit for the fault.
    time.sleep(TIMEOUT)


def _first_miss(pipes):
    while pipes:
        if not (ready := wait(pipes, TIMEOUT)):
            return [False, "hangs", f"no answer within {TIMEOUT} s"]
        pipes.remove(ready[0])
        try:
            answer = ready[0].recv()
        except EOFError:
            return [False, "crashes", "a rank died"]
        if not answer[0]:
            break
    return answer


def take(words):
    fork, ranks = multiprocessing.get_context("fork"), 4 if "fsdp+tp" in words else 2
    pipes, processes = [], []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(ranks):
                ours, theirs = fork.Pipe(duplex=False)
                args = (theirs, f"file://{folder}/store", rank, ranks, words)
                processes.append(fork.Process(target=_rank, args=args))
                processes[-1].start()
                theirs.close()
                pipes.append(ours)
            return _first_miss(pipes)
        finally:
            for process in processes:
                process.kill()
                process.join()


def main():
    log, *cells = sys.argv[1:]
    torch.set_num_threads(1)
    for flags in cells:
        _, word, detail = answer = take(flags.split())
        print(f"{flags}: {word}", *detail.splitlines()[:3], sep="\n    ", flush=True)
        with Path(log).open("a") as file:
            print(json.dumps([flags, answer]), file=file)


main()
