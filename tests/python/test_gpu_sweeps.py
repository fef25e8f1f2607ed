"""OpInfo and the random programs on the GPU's kernels, in parts that can run side by side."""

import random

import pytest
import torch

import opinfo_sweep
from random_programs import difference

OPINFO_PARTS = 48
PROGRAMS_IN_A_PART = 25
slow = pytest.mark.slow


def sweep(place, entries):
    """No entry may be wrong, or need a fallback that it does not need on the CPU."""
    faults, statuses = [], []
    for entry in entries:
        outcome = opinfo_sweep.run(entry, torch.float32, device=place.device, **place.options())
        statuses.append(outcome.status)
        if outcome.status == "wrong" or (outcome.status == "fallback" and is_native_on_cpu(entry)):
            faults.append(outcome)
    assert faults == []
    assert "native" in statuses


def is_native_on_cpu(entry):
    return (
        entry.supports_dtype(torch.float32, "cpu")
        and opinfo_sweep.run(entry, torch.float32, target="cpu").status == "native"
    )


def test_a_seeded_slice_of_opinfo(place):
    sweep(place, random.Random(5).sample(opinfo_sweep.entries(torch.float32, place.device), 6))


@slow
@pytest.mark.parametrize("part", range(OPINFO_PARTS))
def test_all_of_opinfo(place, part):
    sweep(place, opinfo_sweep.entries(torch.float32, place.device)[part::OPINFO_PARTS])


@pytest.mark.parametrize(
    "seeds",
    [
        range(10),
        *(
            pytest.param(range(first, first + PROGRAMS_IN_A_PART), marks=slow)
            for first in range(0, 1000, PROGRAMS_IN_A_PART)
        ),
    ],
    ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}",
)
def test_random_programs(place, seeds):
    reports = [difference(seed, place.device, **place.options()) for seed in seeds]
    assert not any(reports), "\n\n".join(filter(None, reports))
