"""Unchanged transformers models on DTensors, beside one process. See docs/results.md.

Each architecture is built from its config, with one small layer and no download of weights. It
runs under implicit_replication() and without the replicate fallback, in float64 without dropout,
on a mesh of 2, 3, or 2 by 2 ranks, with a batch of 3 or 4. It is right if the loss and each
gradient agree to 0.0001. The layouts are:

- batch: parameters are replicated, and inputs are sharded by batch.
- rows: parameters are sharded by rows, and inputs by batch.
- random: each of them is replicated, or sharded on any dimension.

    make models MODELS_FLAGS="'rows 3 llama 0'"  # one, with its tracebacks
"""
