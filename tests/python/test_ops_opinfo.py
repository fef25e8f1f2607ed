import random
from pathlib import Path

import pytest
import torch

import opinfo_sweep

# Each line has an entry, and the sweeps in which it must compile with no fallback.
LINES = Path(__file__).with_name("opinfo_compiled.txt").read_text().splitlines()
MUST_COMPILE = {(name, kind) for name, *kinds in map(str.split, LINES) for kind in kinds}
PARTS = 4

each_kind = pytest.mark.parametrize("kind", ["float32", "int64", "bool", "bfloat16", "gradients"])


def sweep(kind, choose):
    gradients = kind == "gradients"
    dtype = torch.float32 if gradients else getattr(torch, kind)
    entries = opinfo_sweep.differentiable_entries() if gradients else opinfo_sweep.entries(dtype)
    outcomes = [opinfo_sweep.run(entry, dtype, gradients) for entry in choose(entries)]
    assert [outcome for outcome in outcomes if outcome.status == "wrong"] == []
    pinned = [outcome for outcome in outcomes if (outcome.name, kind) in MUST_COMPILE]
    assert pinned and [outcome for outcome in pinned if outcome.status != "native"] == []


@each_kind
def test_a_seeded_slice_matches_eager(kind):
    sweep(kind, lambda entries: random.Random(kind).sample(entries, 8))


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("part", range(PARTS))
def test_every_entry_matches_eager_and_the_pinned_ones_compile(kind, part):
    sweep(kind, lambda entries: entries[part::PARTS])
