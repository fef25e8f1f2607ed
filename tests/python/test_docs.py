import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_operator_table_is_current():
    page = runpy.run_path(ROOT / "scripts/operator_table.py")["page"]()
    assert (ROOT / "docs/operators.md").read_text() == page
