import random

import pytest
import torch

import opinfo_sweep

each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.int64, torch.bool, torch.bfloat16]
)


def sweep(entries, dtype):
    outcomes = [opinfo_sweep.run(entry, dtype) for entry in entries]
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
