import pytest

import braze
from multistep_programs import difference

BATCH = 25
ALL_BATCHES = 20


@pytest.mark.parametrize(
    "batch", [0, *(pytest.param(batch, marks=pytest.mark.slow) for batch in range(1, ALL_BATCHES))]
)
@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_programs_of_several_steps_match_eager(batch):
    before = braze.stats()["graphs_compiled"]
    reports = list(filter(None, map(difference, range(batch * BATCH, (batch + 1) * BATCH))))
    assert not reports, "\n\n".join(reports)
    assert braze.stats()["graphs_compiled"] - before >= BATCH
