"""`matmul_precision`, and PyTorch's settings that lower it on the CPU."""

import pytest
import torch
import torch.nn.functional as F

import braze
from braze._backend import graphs

MKLDNN = torch.backends.mkldnn.matmul
# As a share of the largest result.
ERRORS = {"ieee": 3e-6, "highest": 3e-6, "high": 1e-4, "medium": 1e-2}


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Gets the precision of each graph that is compiled or looked up."""
    seen, entry = [], graphs.GraphEntry

    def watched(module, inputs, options, is_used):
        seen.append(options.matmul_precision.name.lower())
        return entry(module, inputs, options, is_used)

    monkeypatch.setattr(graphs, "GraphEntry", watched)
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    yield seen
    torch.set_float32_matmul_precision("highest")
    for holder in (torch.backends.cuda.matmul, MKLDNN):
        holder.fp32_precision = "none"


def error_of(compiled, fn, *args):
    exact = fn(*(arg.double() for arg in args))
    return float((compiled(*args) - exact).abs().max() / exact.abs().max())


def test_each_change_of_pytorchs_setting_takes_effect(compiles):
    compiled = braze.compile(F.linear, fallback=False)
    for name in ("medium", "high", "highest", "medium", "highest"):
        torch.set_float32_matmul_precision(name)
        assert error_of(compiled, F.linear, *torch.randn(2, 256, 256)) < ERRORS[name]
    assert compiles == ["medium", "high", "highest"]


def test_the_setting_for_the_cpu_alone_is_undone_too(compiles):
    compiled = braze.compile(F.linear, fallback=False)
    for setting, name in (("bf16", "medium"), ("ieee", "highest")):
        MKLDNN.fp32_precision = setting
        assert error_of(compiled, F.linear, *torch.randn(2, 256, 256)) < ERRORS[name]
    assert compiles == ["medium", "highest"]


def test_the_option_comes_before_pytorchs_setting(compiles):
    torch.set_float32_matmul_precision("medium")
    compiled = braze.compile(F.linear, matmul_precision="ieee")
    assert error_of(compiled, F.linear, *torch.randn(2, 256, 256)) < ERRORS["ieee"]
    assert compiles == ["ieee"]


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_only_matmuls_lose_precision(name, freeze):
    options = {"matmul_precision": name, "freeze": freeze, "fallback": False, "verify": True}
    for layer, x, allowed in (
        (torch.nn.Linear(300, 200), torch.randn(2, 130, 300), ERRORS[name]),
        (torch.nn.Linear(301, 200), torch.randn(9, 301), ERRORS[name]),
        (torch.nn.Conv2d(128, 128, 1), torch.randn(1, 128, 16, 16), ERRORS["highest"]),
    ):
        got = braze.compile(layer, dynamic=False, **options)(x)
        exact = layer.double()(x.double())
        assert (got - exact).abs().max() < allowed * exact.abs().max()


@pytest.mark.parametrize("name", ERRORS)
def test_infinities_and_nans_land_where_they_do_in_eager(name):
    x, weight = torch.randint(1, 5, (2, 256, 256)).float()
    x[3, 5], x[40, 0], weight[7, 9], x[100, 9] = torch.inf, torch.nan, -torch.inf, 0
    got = braze.compile(F.linear, matmul_precision=name)(x, weight)
    torch.testing.assert_close(got, F.linear(x, weight), rtol=0, atol=0, equal_nan=True)
