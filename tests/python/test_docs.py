import re
import runpy
import sys

import pytest
import torch

import braze
from manual import PAGES, ROOT, examples
from processes import run


def test_the_operator_table_is_current():
    page = runpy.run_path(ROOT / "scripts/operator_table.py")["page"]()
    assert (ROOT / "docs/operators.md").read_text() == page


def test_the_option_table_is_current():
    assert run("braze", "options").stdout in (ROOT / "docs/options.md").read_text()


def compilations():
    return braze.stats()["graphs_compiled"]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = {
        "body": torch.nn.Linear(16, 16),
        "act": torch.nn.GELU(),
        "head": torch.nn.Linear(16, 4),
    }
    model = torch.nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    x = torch.randn(8, 16)
    names = {"torch": torch, "braze": braze, "model": model, "x": x}
    names["batches"] = [(x, torch.randint(4, (8,)))] * 2
    before = compilations()
    for example in examples(page, "python"):
        if ".cuda()" in example:
            continue
        exec(example, names)
        if fast := names.pop("fast", None):
            with torch.no_grad():
                rounded = {"rtol": 0, "atol": 0.02} if "quantize=" in example else {}
                torch.testing.assert_close(fast(x), model(x), **rounded)
    assert compilations() > before


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_includes_that_point_the_wrong_way_are_found():
    script = runpy.run_path(ROOT / "scripts/check_includes.py")
    allowed = script["allowed_folders"]((ROOT / "docs/architecture.md").read_text())

    def faults(folder, included):
        return script["faults_in"](f"#include {included}\n", folder, allowed[folder])

    assert not faults("codegen_cpu", '"graph/expr.h"') and not faults("jit", "<llvm/IR/Module.h>")
    assert faults("graph", '"lowering/lower.h"') and faults("codegen_cpu", '"codegen_gpu/kernel.h"')
    assert faults("api", "<llvm/IR/Module.h>") and faults("include", "<fmt/format.h>")
    assert faults("include", '"support/error.h"')
    run(sys.executable, ROOT / "scripts/check_includes.py")
