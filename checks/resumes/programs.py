"""The programs of the round-trip check, each from a number."""

import random
from dataclasses import dataclass

KINDS = ("ddp", "fsdp1", "fsdp2", "hsdp", "tp", "fsdp2+tp")
COUNT = 480

_ELEMENTWISE = (
    *("Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop"),
    *("Rprop", "SGD", "momentum"),
)
OPTIMIZERS = (*_ELEMENTWISE, "Adafactor", "Muon", "LBFGS", "SparseAdam")
FORMS = ("sharded", "full", "broadcast")
STOPS = ("stop-0", "stop-1", "stop-2")
FEATURES = (
    *("flat", "offload", "frozen", "paused", "skipped", "unused", "tied", "uneven", "buffers"),
    *("groups", "empty-group", "scheduler", "with-grads"),
)
TARGETS = tuple(f"to-{kind}" for kind in (*KINDS, "single"))


@dataclass(frozen=True)
class Program:
    kind: str
    ranks: int
    optimizer: str
    form: str
    stop: int
    features: frozenset[str]
    """With `to-KIND`, the run is resumed under that kind."""
    seed: int = 0

    def __contains__(self, feature: str) -> bool:
        return feature in self.features

    def __str__(self) -> str:
        fixed = [self.kind, str(self.ranks), self.optimizer, self.form, STOPS[self.stop]]
        return " ".join([*fixed, *sorted(self.features)])

    @property
    def target(self) -> str:
        return next((name[3:] for name in TARGETS if name in self), self.kind)


def parse(text: str) -> Program:
    """What `str` gives. Raises ValueError."""
    kind, ranks, optimizer, form, stop, *features = text.split()
    choices = [KINDS, ("2", "3", "4"), OPTIMIZERS, FORMS, STOPS]
    choices += [(*FEATURES, *TARGETS)] * len(features)
    for word, allowed in zip(text.split(), choices, strict=True):
        if word not in allowed:
            raise ValueError(f"in place of {word} must be one of {', '.join(allowed)}")
    return Program(kind, int(ranks), optimizer, form, STOPS.index(stop), frozenset(features))


def numbered(number: int) -> Program:
    rng, kind = random.Random(number), KINDS[number % len(KINDS)]
    # The others need whole matrices, plain tensors, or sparse gradients.
    optimizers = OPTIMIZERS[: {"ddp": 16, "fsdp1": 12}.get(kind, 14)]
    optimizer = optimizers[number // len(KINDS) % len(optimizers)]
    ranks = 4 if kind in ("hsdp", "fsdp2+tp") else rng.choice((2, 3))
    features = set(rng.sample(FEATURES, rng.randint(1, 4)))
    if optimizer in _ELEMENTWISE and rng.random() < 0.3:
        features.add(rng.choice(TARGETS))
    if optimizer == "LBFGS":  # It takes one group, and its lists cannot be flattened.
        features -= {"flat", "groups", "empty-group"}
    stop = rng.randrange(len(STOPS))
    return Program(kind, ranks, optimizer, rng.choice(FORMS), stop, frozenset(features), number)
