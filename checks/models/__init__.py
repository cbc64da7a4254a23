"""Unchanged transformers models on DTensors, beside one process. See docs/models.md."""
