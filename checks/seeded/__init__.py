"""Runs and records the numbered programs of a package, such as `loops` or `resumes`.

Its `programs` has KINDS, COUNT, `numbered` and `parse`, and needs no torch. REQUIRES may name
packages to install, and TIMEOUT the seconds for a program. Its `trial` has `first_difference`,
which every rank calls. A program that has `simpler` can be shrunk.
"""
