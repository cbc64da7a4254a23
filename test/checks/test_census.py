"""What the census's records must say, and that the census can fail."""

import sys
from argparse import Namespace
from collections import Counter

import pytest

from census import record, summary
from push import CENSUS_SLICES
from support import ROOT, call
from torches import Torch

STOCK, PATCHED = map(record.read, record.SIDES)
# An op that shows each kind of wrong answer that stock is known to give.
KINDS = {
    "the cache ignores an argument": "topk",
    "the cache ignores the dtype": "sum",
    "a convolution runs locally": "nn.functional.conv1d",
    "an index is shorter than its input": "gather",
    "an in-place op keeps the old shape": "squeeze",
    "an in-place op goes through a decomposition": "index_add",
    "an integer is made Partial": "add",
    "item of a Partial": "item",
    "logsumexp with keepdim": "masked.logsumexp",
    "a number over a Partial": "addcdiv",
    "a Partial is passed through": "fill",
    "running statistics are lost": "nn.functional.batch_norm",
    "the mean of uneven shards": "nn.functional.mse_loss",
    "a write through a view": "indexing.int",
}
# So many cases of these take more collectives than on stock, which is mostly right by chance:
# - threshold of a Partial max: no summand lies on the other side of the threshold;
# - embedding with scale_grad_by_freq: no index occurs on two ranks;
# - inverse real FFTs of a Partial max, and pinv with a Partial tolerance: the tensor is empty;
# - alias_copy and unsqueeze_copy: the cache gives them the strategy of a call with another out=.
# For the gradient of complex, in one 2-D layout, stock is sound: the new rule picks otherwise.
MORE_COLLECTIVES = {
    "alias_copy": 1,
    "complex": 1,
    "fft.hfftn": 1,
    "fft.irfft": 2,
    "fft.irfft2": 1,
    "fft.irfftn": 1,
    "linalg.pinv": 2,
    "nn.functional.embedding": 1,
    "nn.functional.threshold": 3,
    "unsqueeze_copy": 1,
}


def pairs():
    for (name, mesh), marks in STOCK.items():
        for stock, patched in zip(marks, PATCHED[name, mesh], strict=True):
            yield name, stock, patched


def census(*flags, status):
    return call(sys.executable, "-m", "census", *flags, cwd=ROOT / "checks", status=status)


def test_both_records_have_the_same_ops():
    assert STOCK.keys() == PATCHED.keys()


@pytest.mark.parametrize("kind", KINDS)
def test_stock_shows_each_known_kind(kind):
    assert KINDS[kind] in summary.ops_with(STOCK, "wrong")


def test_nothing_is_wrong_or_hung():
    assert not summary.ops_with(PATCHED, "wrong", "hung")


def test_what_was_right_is_right_and_costs_no_more():
    right = [(name, stock, patched) for name, stock, patched in pairs() if stock in record.COUNTS]
    assert not {name for name, _, patched in right if patched not in record.COUNTS}
    dearer = [name for name, stock, patched in right if record.is_worse(patched, stock)]
    assert Counter(dearer) == MORE_COLLECTIVES


def test_refusals():
    stock, patched = map(summary.cases_by_outcome, (STOCK, PATCHED))
    assert patched["refused"] + patched["needs switch"] <= stock["refused"] / 2
    assert patched["refused"] <= stock["refused"] / 10


@pytest.mark.real_torch
@pytest.mark.parametrize("side", record.SIDES)
def test_the_record_is_of_this_series(side):
    problem = record.staleness(side, Torch(stock=side == "stock", unseen=record.UNSEEN).name)
    assert not problem, problem


def test_the_digest_is_of_what_the_series_makes(quilt, monkeypatch):
    for key, value in quilt.env.items():
        monkeypatch.setenv(key, value)
    quilt.add_patch("one", {"torch/one.py": "X = 1\n", "test/test_one.py": "X = 1\n"})
    first = Torch().name
    assert first != Torch(stock=True).name
    quilt.replace("series", "one >=1.0\n", "")
    quilt.add_patch("another-name", {"torch/one.py": "X = 1\n"})
    assert Torch().name == first
    quilt.add_patch("two", {"torch/two.py": "X = 1\n"})
    assert Torch().name != first
    assert Torch(unseen=("torch/two",)).name == first
    assert "make census docs CENSUS_FLAGS=" in record.staleness("patched", first)


def test_the_slices_share_out_the_ops_and_none_is_empty():
    names = sorted({name for name, _ in PATCHED})
    slices = [
        record.selected(names, Namespace(only=["*"], every=CENSUS_SLICES, offset=offset))
        for offset in range(CENSUS_SLICES)
    ]
    assert all(slices) and sorted(name for part in slices for name in part) == names


def test_a_log_that_was_cut_short_is_resumed(tmp_path):
    log = tmp_path / "log"
    log.write_text('\n{"name": "a", "mesh": 1, "ca\n{"name": "b", "mesh": 2, "cases": []}')
    assert record.read_log(log) == {("b", 2): []}


@pytest.mark.real_torch
def test_stock_fails_against_the_patched_record():
    result = census("--stock", "--only", "indexing.int", "--against", "patched", status=1)
    assert "wrong, was right" in result.stdout
    census("--stock", "--only", "indexing.int", status=0)
