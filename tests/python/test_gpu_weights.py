"""The options `freeze` and `quantize` on a GPU."""

import pytest
import torch
from torch import nn

import braze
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
    actual = braze.compile(layer, **place.options(quantize="int8-weights"))(x)
    torch.testing.assert_close(actual.cpu(), expected)
    kernel = place.explain(layer, x, quantize="int8-weights").kernels[-1]
    assert "const i8* __restrict__" in kernel.source
