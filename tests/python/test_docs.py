import re
import runpy
import sys

import pytest
import torch

import braze
from manual import PAGES, ROOT, examples
from processes import run


def test_the_operator_table_is_current():
    page = runpy.run_path(ROOT / "tools/scripts/operator_table.py")["page"]()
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


def test_includes_imports_and_namespaces_that_break_the_layers_are_found():
    script = runpy.run_path(ROOT / "tools/scripts/check_layers.py")
    layers = script["Layers"]((ROOT / "docs/architecture.md").read_text())

    def includes(path, included):
        return not list(layers.faults_in_cpp(path, f"#include {included}\n"))

    def imports(path, module):
        return not list(layers.faults_in_python(f"python/braze/{path}", f"from {module} import x"))

    assert includes("codegen_cpu/emit/a.h", '"graph/expr/expr.h"')
    assert includes("graph/passes/a.h", '"graph/ir/graph.h"')
    assert includes("codegen/jit/a.cpp", "<llvm/IR/Module.h>")
    assert not includes("graph/ir/a.h", '"graph/passes/rewriting.h"')
    assert not includes("graph/ir/a.h", '"lowering/ir/loop_ir.h"')
    assert not includes("codegen_cpu/emit/a.h", '"codegen_cpu/backend.h"')
    assert not includes("codegen_cpu/backend.h", '"codegen_gpu/backend.h"')
    assert not includes("codegen/backend.h", "<llvm/IR/Module.h>")
    assert not includes("include/braze/a.h", "<fmt/format.h>")
    assert not includes("include/braze/a.h", '"support/error.h"')
    assert list(layers.faults_in_cpp("graph/ir/a.h", "namespace braze::lowering {"))
    assert imports("_cache/a.py", "braze._torch.private") and imports("_cache/a.py", "braze.errors")
    assert imports("backend.py", "braze._debug.report")
    assert not imports("_torch/a.py", "braze._cache")
    assert not imports("_torch/a.py", "braze._debug.report")
    assert not imports("_torch/a.py", "braze.backend")
    run(sys.executable, ROOT / "tools/scripts/check_layers.py")
