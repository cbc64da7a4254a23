"""Random training loops under each wrapper, beside one process. See docs/wrappers.md."""
