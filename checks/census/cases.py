"""Samples the cases of one subject. The same seed gives the same cases on every rank."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch

from census import calls, forms, layouts
from census.calls import Call, tensors_in
from census.exclusions import ARGUMENTS_NOT_VARIED, is_in

MOST_ELEMENTS = 5000
MOST_TENSORS = 9
# For each number of mesh dimensions and each kind of case: calls, and layouts for each call.
BUDGET = {
    1: {
        "call": (5, 4),
        "integer": (2, 2),
        "even": (1, 3),
        "smaller": (3, 2),
        "again": (4, 1),
        "in-place": (2, 3),
        "out": (2, 2),
        "backward": (3, 3),
        "view": (3, 3),
        "operator": (3, 2),
    },
    2: {"call": (1, 2), "in-place": (1, 1), "backward": (1, 1), "view": (1, 2)},
}


@dataclass(frozen=True)
class Case:
    kind: str
    call: Call
    form: Callable = forms.call
    earlier: Call | None = None
    # How many of the floating-point tensors get a gradient.
    differentiable: int = MOST_TENSORS
    layout: tuple = ()

    def run(self, make):
        """The result and the arguments after it, with `make(tensor, placements)` as tensors."""
        placed = []

        def place(call):
            pairs = zip(call.tensors, self.layout or [()] * len(call.tensors), strict=True)
            placed.append(call.with_tensors([make(*pair) for pair in pairs]))
            return placed[-1]

        return self.form(self, place), placed[-1].tensors

    def run_plain(self):
        return self.run(lambda t, _: t.detach().clone(memory_format=torch.contiguous_format))

    def __str__(self):
        layout = " ".join("".join(map(str, placements)) for placements in self.layout)
        return f"{self.kind} ({self.call}) {layout}"


def _is_valid(case, most_elements):
    """Plain torch takes it."""
    tensors = case.call.tensors
    if not 0 < len(tensors) <= MOST_TENSORS:
        return False
    if any(t.layout != torch.strided or t.numel() > most_elements for t in tensors):
        return False
    try:
        result, _ = case.run_plain()
    except Exception:
        return False
    return result is not NotImplemented and all(
        t.layout == torch.strided for t in tensors_in(result)
    )


def on_gpu(cases):
    """Those that plain torch takes there. Trying a bad index there would end the process."""

    def moved(call):
        leaves = ("cuda" if isinstance(x, str) and x == "cpu" else x for x in call.leaves)
        return call.with_leaves(leaves).with_tensors(t.cuda() for t in call.tensors)

    cases = [replace(c, call=moved(c.call), earlier=c.earlier and moved(c.earlier)) for c in cases]
    return [case for case in cases if _is_valid(case, math.inf)]


def _with_out(call):
    result = call.cloned()()
    out = calls.rebuilt(result, map(torch.ones_like, calls.leaves(result)))
    return replace(call, kwargs={**call.kwargs, "out": out})


def _returns_view(call):
    call = call.cloned()
    base = call.tensors[0]
    return any(t._base is base and t.numel() for t in tensors_in(call()))


def _candidates(subject, kind, pool, rng, is_valid):
    def shuffled(items):
        items = list(items)
        return rng.sample(items, len(items))

    for call in shuffled(pool):
        if not is_valid(Case(kind, call)):
            continue
        if kind in ("call", "integer"):
            yield [Case(kind, call)]
        elif kind == "even":
            yield [Case(kind, other) for other in calls.with_even_sizes(call)]
        elif kind == "smaller":
            yield [Case(kind, other) for other in shuffled(calls.with_one_smaller(call))]
        elif kind == "again":
            others = shuffled(calls.with_other_scalars(call))
            yield [Case(kind, other, forms.again, earlier=call) for other in others]
        elif kind == "in-place" and subject.in_place:
            yield [Case(kind, replace(call, function=subject.in_place))]
        elif kind == "out" and subject.has_out:
            if all(isinstance(x, torch.Tensor) for x in calls.leaves(call.cloned()())):
                yield [Case(kind, _with_out(call))]
        elif kind == "backward" and subject.has_gradient:
            yield [Case(kind, call, forms.backward, differentiable=n) for n in (MOST_TENSORS, 1)]
        elif kind == "operator" and subject.operators:
            yield [Case(kind, replace(call, function=rng.choice(subject.operators)))]
        elif kind == "view" and _returns_view(call):
            form = rng.choice([forms.write_to_view, forms.write_to_view, forms.write_to_base])
            yield [Case(form.__name__, call, form)]


def _pool(subject, dtype, rng):
    """The subject's calls, mostly those that have something to shard."""
    pool = list(subject.calls(dtype))
    rich = [call for call in pool if any(t.numel() > 1 for t in call.tensors)]
    poor = [call for call in pool if not any(t.numel() > 1 for t in call.tensors)]
    return rich + rng.sample(poor, min(len(poor), 1 + len(rich) // 4))


def sample(subject, mesh_ndim, seed):
    rng = random.Random(f"{seed} {subject.name} {mesh_ndim}")
    torch.manual_seed(rng.getrandbits(32))
    random.seed(rng.getrandbits(32))
    main, *integer = (_pool(subject, dtype, rng) for dtype in subject.dtypes)
    # A few ops have large samples only.
    sizes = [max(t.numel() for t in call.tensors) for call in main if call.tensors]
    is_valid = partial(_is_valid, most_elements=max(MOST_ELEMENTS, min(sizes, default=0)))
    cases = []
    for kind, (call_count, layout_count) in BUDGET[mesh_ndim].items():
        if kind in ("even", "smaller", "again") and is_in(ARGUMENTS_NOT_VARIED, subject.name):
            continue
        pool = main
        if kind == "integer":
            pool = integer[0] if integer else []
        elif kind == "again" and integer:
            pool = main + integer[0]
        groups = islice(_candidates(subject, kind, pool, rng, is_valid), 12)
        valid = (next(filter(is_valid, group), None) for group in groups)
        for i, case in enumerate(islice(filter(None, valid), call_count)):
            chosen = layouts.choose(case.call.tensors, mesh_ndim, layout_count, rng)
            if i == 0 and mesh_ndim == 1 and kind in ("call", "in-place", "out", "backward"):
                chosen.append(layouts.replicated(case.call.tensors, mesh_ndim))
            cases += [replace(case, layout=layout) for layout in chosen]
    return cases
