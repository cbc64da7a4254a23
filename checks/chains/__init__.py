"""Random chains of ops on DTensors, beside one process. See docs/chains.md."""
