import random

import pytest
import torch

import opinfo_sweep

each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.int64, torch.bool, torch.bfloat16]
)


def sweep(entries, dtype, gradients=False):
    outcomes = [opinfo_sweep.run(entry, dtype, gradients) for entry in entries]
    assert [outcome for outcome in outcomes if outcome.status == "wrong"] == []
    return [outcome.status for outcome in outcomes]


@each_dtype
def test_a_seeded_slice_matches_eager(dtype):
    entries = random.Random(str(dtype)).sample(opinfo_sweep.entries(dtype), 8)
    assert "native" in sweep(entries, dtype)


@pytest.mark.slow
@each_dtype
def test_every_entry_matches_eager_and_most_need_no_fallback(dtype):
    statuses = sweep(opinfo_sweep.entries(dtype), dtype)
    assert statuses.count("native") >= 4 * statuses.count("fallback")


def test_a_seeded_slice_of_the_gradients_matches_eager():
    entries = random.Random(0).sample(opinfo_sweep.differentiable_entries(), 6)
    assert "native" in sweep(entries, torch.float32, gradients=True)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_every_gradient_matches_eager(part):
    statuses = sweep(opinfo_sweep.differentiable_entries()[part::4], torch.float32, gradients=True)
    assert statuses.count("native") > 2 * statuses.count("fallback")
