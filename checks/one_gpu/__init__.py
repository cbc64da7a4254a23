"""The checks on CUDA tensors, for a machine with one GPU. See docs/gpu.md."""
