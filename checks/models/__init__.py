"""Unchanged transformers models on DTensors, beside one process. See docs/chains.md."""
