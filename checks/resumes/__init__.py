"""Runs that are saved and resumed, beside those that go on. See docs/results.md.

Each program has a wrapper, an optimizer, a kind of state dict and up to four features. It stops
after 0, 1 or 2 steps of four, saves, and resumes in a new model and optimizer. The weights must be
those of the run that went on, bit for bit, or to 0.00002 if it resumes under another wrapper. A
CheckpointException ends its rank, and so counts as hung.

Optimizers run where they can: LBFGS and SparseAdam under DDP alone, and Adafactor and Muon not
under FSDP1. LBFGS's state is never flattened, since it holds lists.
"""
