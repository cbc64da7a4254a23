"""What the records of the seeded checks must say, and that those checks can fail."""

import sys
from importlib import import_module

import pytest

from push import SEEDED_SLICES
from seeded import record
from support import ROOT, call
from torches import Torch

pytestmark = pytest.mark.parametrize("package", record.UNSEEN)
# The outcome on stock of one program of each. Stock gets no model wrong without an error.
FAILS_ON_STOCK = {
    "chains": ("wrong", "inference 2 104 reshape:93 copy_:29 scale:42"),
    "models": ("refused", "rows 3 llama 1"),
    "loops": ("wrong", "fsdp2 2 late-optimizer"),
    "resumes": ("wrong", "ddp 2 Adam sharded stop-0"),
}


def outcomes(package):
    return [record.read(package, side)[1] for side in record.SIDES]


def run(package, *words, status):
    return call(sys.executable, "-m", package, *words, cwd=ROOT / "checks", status=status)


def test_the_records_are_of_today_s_programs(package):
    programs = import_module(f"{package}.programs")
    expected = [f"{n} {programs.numbered(n)}" for n in range(programs.COUNT)]
    for side in record.SIDES:
        lines = (record.CHECKS / package / "recorded" / f"{side}.txt").read_text().splitlines()
        assert [" ".join(line.split(" ", 2)[::2]) for line in lines[1:]] == expected
    assert len(programs.KINDS) * SEEDED_SLICES <= programs.COUNT


def test_nothing_is_wrong_or_hung_or_newly_refused(package):
    stock, patched = outcomes(package)
    assert FAILS_ON_STOCK[package][0] in stock.values()
    assert set(patched.values()) <= {"right", "refused"}
    assert not [n for n in stock if stock[n] == "right" != patched[n]]


@pytest.mark.real_torch
@pytest.mark.parametrize("side", record.SIDES)
def test_the_record_is_of_this_series(package, side):
    name = Torch(stock=side == "stock", unseen=record.UNSEEN[package]).name
    flags = "--record --stock" if side == "stock" else "--record"
    again = f"Run: make {package} docs {package.upper()}_FLAGS='{flags}'"
    assert record.read(package, side)[0] == name, again


@pytest.mark.real_torch
def test_stock_fails(package):
    outcome, program = FAILS_ON_STOCK[package]
    assert f"1 {outcome}" in run(package, "--stock", program, status=1).stdout


def test_an_unknown_program_is_refused(package):
    assert "'zero 2' is no program" in run(package, "zero 2", status=2).stderr
