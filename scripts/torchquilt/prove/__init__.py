"""Environments, and the tests that run in them."""

from torchquilt.prove.environments import Environment, Environments, create
from torchquilt.prove.outcomes import NO_ANSWER, Outcome
from torchquilt.prove.testrun import Runner, runnable_tests
from torchquilt.prove.verify import verdicts
