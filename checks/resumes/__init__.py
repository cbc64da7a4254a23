"""Runs that are saved and resumed, beside those that go on. See docs/checkpoints.md."""
