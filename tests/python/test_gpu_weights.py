"""The options `freeze` and `quantize` on a GPU."""

import random

import pytest
import torch
import transformers.integrations.moe  # noqa: F401
from torch import nn

import braze
from eager import assert_close_at_scale, seeds
from op_checks import randn

pytestmark = pytest.mark.architectures("gfx942", "sm_90")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(48, 40)
        self.gate = nn.Parameter(torch.randn(40, 48))
        self.norm = nn.BatchNorm1d(40)

    def forward(self, x):
        return self.norm(self.layer(x) + x @ (self.gate @ self.gate.t() @ self.gate).tanh().t())


def test_what_follows_from_frozen_weights_is_computed_once_and_follows_them(place):
    model, x = place.move((Gated().eval(), randn(20, 48)))
    compiled = braze.compile(model, **place.options(freeze=True))
    for change in (lambda: None, model.gate.neg_, lambda: model.train()(x + 3)):
        change()
        torch.testing.assert_close(compiled.eval()(x), model(x), rtol=1e-4, atol=1e-3)
    for freeze, matmuls in [(False, 4), (True, 2)]:
        kernels = place.explain(model, x, freeze=freeze).kernels
        assert [kernel.kind for kernel in kernels].count("matmul") == matmuls


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_weights_are_read_as_bytes_and_give_the_cpus_results(place, dtype, rows):
    layer, x = nn.Linear(70, 131).to(dtype), randn(rows, 70, dtype=dtype)
    # For one row, this too rounds only the weights, with a scale for each channel.
    on_cpu = braze.compile(layer, quantize="int8", target="cpu")
    expected = torch.cat([on_cpu(row.clone()) for row in x.split(1)])
    assert not torch.equal(expected, layer(x))
    layer, x = place.move((layer, x))
    actual = braze.compile(layer, **place.options(quantize="int8"))(x)
    torch.testing.assert_close(actual.cpu(), expected)
    kernel = place.explain(layer, x, quantize="int8").kernels[-1]
    assert "const i8* __restrict__" in kernel.source


def on_the_grid(bits, *shape):
    """Weights that rounding in groups, and then to bfloat16, leaves as they are."""
    peak = 8 if bits == 4 else 127
    weights = torch.randint(1 - peak, peak, shape).float()
    weights[..., ::32] = weights[..., 0, :] = peak
    return weights * 2.0 ** torch.randint(-3, 3, (*shape[:-1], 1))


@pytest.mark.sanitized
@pytest.mark.parametrize("seed", seeds(4, 24))
def test_weights_in_groups_are_read_packed(place, seed):
    choose, bits = random.Random(seed).choice, [4, 8][seed % 2]
    depth, columns = choose([32, 70, 1100]), choose([7, 32, 100])
    layer = nn.Linear(depth, columns)
    layer.weight.copy_(on_the_grid(bits, columns, depth))
    options = {"quantize": f"int{bits}-weights"}
    for rows in ([1, 4], [5, 40])[seed // 2 % 2]:
        model, x = place.move((layer, randn(rows, depth).bfloat16().float()))
        actual = braze.compile(model, dynamic=False, **place.options(**options))(x)
        assert_close_at_scale(actual, model(x), 1e-5)
    kernel = place.explain(model, x, **options).kernels[-1]
    assert f"packed int{bits}" in kernel.schedule


@pytest.mark.sanitized
@pytest.mark.parametrize("seed", seeds(6, 36))
def test_a_grouped_matmul_reads_only_the_matrices_that_have_rows(place, seed):
    choose = random.Random(seed).choice
    mode = ["none", "int4-weights", "int8-weights"][seed % 3]
    dtype = choose([torch.float32, torch.bfloat16])
    depth, columns = choose([8, 72, 600]), choose([8, 100])
    weights = on_the_grid(4 if mode == "int4-weights" else 8, 5, columns, depth).to(dtype).mT
    weights[2] = weights[2] if mode != "none" else torch.nan
    weights = nn.Parameter(place.move(choose([weights, weights.contiguous()])))
    compiled = braze.compile(
        lambda x, ends: torch.ops.transformers.grouped_mm_fallback(x, weights, ends) + 1,
        **place.options(quantize=mode),
    )
    for rows in (choose([2, 8]), choose([9, 70]), 150):
        x = place.move(randn(rows, depth).bfloat16().to(dtype))
        ends = torch.randint(rows + 1, (5,), dtype=torch.int32).sort()[0]
        ends[2], ends[-1] = ends[1], choose([ends[-1], rows, rows + 5])
        matrix = torch.bucketize(torch.arange(rows), ends, right=True)
        padded = torch.cat([weights, torch.zeros_like(weights[:1])]).double()
        expected = (x.double()[:, None] @ padded[matrix])[:, 0] + 1
        tolerance = 1e-5 if dtype == torch.float32 else 8e-3
        assert_close_at_scale(compiled(x, place.move(ends)).double(), expected, tolerance)
