import pytest

import braze
from random_programs import difference

BATCH = 50
QUICK_BATCHES = 2
ALL_BATCHES = 100


@pytest.mark.parametrize(
    "batch",
    [
        pytest.param(batch, marks=[pytest.mark.slow] if batch >= QUICK_BATCHES else [])
        for batch in range(ALL_BATCHES)
    ],
)
def test_random_programs_match_eager(batch):
    before = braze.stats()["graphs_compiled"]
    reports = list(filter(None, map(difference, range(batch * BATCH, (batch + 1) * BATCH))))
    assert not reports, "\n\n".join(reports)
    assert braze.stats()["graphs_compiled"] - before > BATCH * 0.9
