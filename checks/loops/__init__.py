"""Random training loops under each wrapper, beside one process. See docs/results.md.

Each program has a wrapper, 2, 3 or 4 ranks, and up to three features each of the model and of the
loop. It trains three steps, and is right if every output and the change of every weight agree
with one process's to a relative 0.001, or 0.08 under autocast. FSDP1 runs with
use_orig_params=True.

    make loops LOOPS_FLAGS="'fsdp2 3 experts clip'"  # one, with its tracebacks; or give its number
"""
