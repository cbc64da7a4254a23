"""The programs of the census: a wrapper, a number of ranks and a few features, from a number."""

import random
from dataclasses import dataclass

KINDS = ("ddp", "fsdp1", "fsdp2", "hsdp", "fsdp2+tp")
COUNT = 1200

MODEL_FEATURES = (
    *("tied", "frozen", "unused", "experts", "skipped", "reused", "recomputed", "reentrant"),
    *("buffers", "cache", "features", "dict-out", "spare-out", "view-out", "side-loss"),
    *("scalar", "transposed", "dtypes", "teacher", "uneven"),
)
LOOP_FEATURES = (
    *("accumulate", "no-sync", "two-forwards", "two-backwards", "retained", "evaluate"),
    *("inference", "late-optimizer", "clip", "autocast", "averaged", "keep-grads", "penalty"),
    *("unfreeze", "hook", "marked"),
)
_FSDP2 = ("root-only", "keep-gathered", "reshard-root", "grouped", "policy")
OPTIONS = {
    "ddp": ("find-unused", "static-graph", "bucket-view", "small-buckets"),
    "fsdp1": ("root-only", "keep-gathered", "hybrid", "policy"),
    "fsdp2": _FSDP2,
    "hsdp": (*_FSDP2, "no-all-reduce"),
    "fsdp2+tp": _FSDP2,
}
# FSDP1 refuses deepcopy and several dtypes in a unit, and loses a write to a parameter in forward.
_NOT_UNDER_FSDP1 = {"averaged", "dtypes", "teacher"}
# The second is dropped: one process refuses the pair, or it contradicts the first.
_CLASHES = (
    ("penalty", "reentrant"),
    ("penalty", "autocast"),
    ("recomputed", "reentrant"),
    ("cache", "reentrant"),
    ("features", "reentrant"),
    ("side-loss", "reentrant"),
    ("cache", "recomputed"),
    ("features", "recomputed"),
    ("teacher", "two-forwards"),
    ("teacher", "two-backwards"),
    ("teacher", "penalty"),
    ("policy", "autocast"),
    ("policy", "dtypes"),
    ("root-only", "grouped"),
    ("keep-gathered", "reshard-root"),
    ("experts", "static-graph"),
    ("skipped", "static-graph"),
    ("unfreeze", "static-graph"),
)


@dataclass(frozen=True)
class Program:
    kind: str
    ranks: int
    features: frozenset[str]
    seed: int = 0

    def __contains__(self, feature: str) -> bool:
        return feature in self.features

    def __str__(self) -> str:
        return " ".join([self.kind, str(self.ranks), *sorted(self.features)])


def parse(text: str) -> Program:
    """What `str` gives. Raises ValueError."""
    kind, ranks, *features = text.split()
    if kind not in KINDS or int(ranks) not in (2, 3, 4):
        raise ValueError(f"it must start with one of {', '.join(KINDS)}, and then 2, 3 or 4")
    if unknown := set(features) - {*MODEL_FEATURES, *LOOP_FEATURES, *OPTIONS[kind]}:
        raise ValueError(f"{kind} has no feature {min(unknown)}")
    return Program(kind, int(ranks), frozenset(features))


def numbered(number: int) -> Program:
    rng, kind = random.Random(number), KINDS[number % len(KINDS)]
    ranks = rng.choice((2, 3, 4, 4) if kind in ("hsdp", "fsdp2+tp") else (2, 3, 4))
    features = {
        *rng.sample(MODEL_FEATURES, rng.randint(1, 3)),
        *rng.sample(LOOP_FEATURES, rng.randint(1, 3)),
        *rng.sample(OPTIONS[kind], rng.randint(0, 2)),
    } - (_NOT_UNDER_FSDP1 if kind == "fsdp1" else set())
    for first, second in _CLASHES:
        if first in features:
            features.discard(second)
    partly_used = features & {"unused", "experts", "skipped", "spare-out"}
    if kind == "ddp" and partly_used and "static-graph" not in features:
        features.add("find-unused")
    return Program(kind, ranks, frozenset(features), number)
