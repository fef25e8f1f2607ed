"""PyTorch's global settings that a GPU's kernels follow."""

import contextlib

import pytest
import torch

import braze
from braze._backend import graphs
from op_checks import randn


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def precision(set_it):
    set_it()
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for holder in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            holder.fp32_precision = "none"


MATMUL = torch.backends.cuda.matmul
CHANGES = {
    "deterministic": (deterministic, (True, False)),
    "high": (lambda: precision(lambda: torch.set_float32_matmul_precision("high")), (False, True)),
    "medium": (
        lambda: precision(lambda: torch.set_float32_matmul_precision("medium")),
        (False, True),
    ),
    "allow_tf32": (lambda: precision(lambda: setattr(MATMUL, "allow_tf32", True)), (False, True)),
    "for matmuls": (
        lambda: precision(lambda: setattr(MATMUL, "fp32_precision", "tf32")),
        (False, True),
    ),
    "for all": (
        lambda: precision(lambda: setattr(torch.backends, "fp32_precision", "tf32")),
        (False, True),
    ),
}


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """Gets `deterministic` and `tf32` of each graph that is compiled or looked up."""
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    seen, entry = [], graphs.GraphEntry

    def watched(module, inputs, options, is_used):
        seen.append((options.deterministic, options.tf32))
        return entry(module, inputs, options, is_used)

    monkeypatch.setattr(graphs, "GraphEntry", watched)
    return seen


@pytest.mark.architectures("gfx942")
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_compiles_the_graph_again(place, settings, name):
    change, expected = CHANGES[name]
    compiled, hits = place.compile(lambda x: x + 1), braze.stats()["graph_cache_hits"]
    compiled(randn(4))
    with change():
        compiled(randn(4))
    compiled(randn(4))
    assert settings == [(False, False), expected]
    assert braze.stats()["graph_cache_hits"] == hits


def test_the_cpu_ignores_them(settings):
    with deterministic(), CHANGES["high"][0]():
        braze.compile(lambda x: x + 1, target="cpu")(randn(4))
    assert settings == [(False, False)]
