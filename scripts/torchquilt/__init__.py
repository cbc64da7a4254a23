"""The tool that carries an ordered series of patches to PyTorch."""
