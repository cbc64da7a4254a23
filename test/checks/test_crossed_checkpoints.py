"""A checkpoint of stock torch resumes on patched torch and the other way round, on more ranks."""

import json

import pytest

from torches import Torch

# Stock can resume its own checkpoints of these.
PROGRAMS = (
    "ddp {} AdamW sharded stop-2",
    "fsdp1 {} Adam sharded stop-2",
    "fsdp2 {} AdamW sharded stop-2 groups",
    "fsdp2 {} momentum sharded stop-1 flat",
    "fsdp2 {} Adam full stop-1",
)


@pytest.mark.real_torch
def test_both_ways(tmp_path):
    def half(side, verb, folder, ranks):
        words = [program.format(ranks) for program in PROGRAMS]
        Torch(stock=side == "stock").run("resumes.cross", verb, tmp_path / folder, *words)
        return json.loads((tmp_path / folder / f"{verb}.json").read_text())

    peaks = {}
    for writer, reader in (("stock", "patched"), ("patched", "stock")):
        saved, resumed = half(writer, "save", writer, 2), half(reader, "resume", writer, 3)
        for program, old, new in zip(PROGRAMS, saved["weights"], resumed["weights"], strict=True):
            assert new == pytest.approx(old, abs=2e-5), (writer, program)
        peaks[writer] = saved["bytes"]
    # The hundredth is for small pickled objects.
    for stock, patched in zip(peaks["stock"], peaks["patched"], strict=True):
        assert patched <= 1.01 * stock
