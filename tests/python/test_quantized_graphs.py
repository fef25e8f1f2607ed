"""Graphs that torchao has quantized already."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Defines the ops.
import torch.nn.functional as F
from torch import nn
from torchao import quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import braze
from eager import assert_close_at_scale, check

ops = torch.ops.quantized_decomposed
LIMITS = {torch.uint8: (0, 255), torch.int8: (-128, 127)}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def random_bytes(dtype, *shape):
    low, high = LIMITS[dtype]
    return torch.randint(low, high + 1, shape, dtype=dtype)


def kernels(fn, *args, **options):
    return braze.explain(fn, *args, fallback=False, **options).kernels


def is_integer(kernel):
    return "8-bit" in kernel.schedule


@pytest.mark.parametrize("dtype", LIMITS)
def test_the_ops_give_eagers_bits(dtype):
    limits = (*LIMITS[dtype], dtype)

    def fn(x, scales, zeros):
        fixed = ops.quantize_per_tensor(x, 0.013, 7, *limits)
        scale, zero = ops.choose_qparams.tensor(x, *LIMITS[dtype], 2**-12, dtype)
        chosen = ops.quantize_per_tensor.tensor(x, scale, zero, *limits)
        by_channel = ops.quantize_per_channel(x, scales, zeros, 1, *limits)
        return (
            (fixed, chosen, by_channel, scale, zero),
            ops.dequantize_per_tensor(fixed, 0.013, 7, *limits),
            ops.dequantize_per_tensor(fixed, 0.013, 7, *limits, out_dtype=torch.bfloat16),
            ops.dequantize_per_tensor.tensor(chosen, scale, zero, *limits),
            ops.dequantize_per_channel(by_channel, scales, zeros, 1, *limits),
            ops.dequantize_per_channel(by_channel, scales.double(), None, 1, *limits),
        )

    args = torch.randn(9, 5, 40), torch.rand(5) / 20, torch.arange(5)
    check(fn, *args, rtol=0, atol=0, layouts=False)


CONVOLUTIONS = {
    "stem": ((2, 3, 17, 19), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "pointwise": ((1, 64, 9, 9), (70, 64, 1, 1), {}),
    "strided pointwise": ((1, 64, 9, 9), (16, 64, 1, 1), {"stride": 2, "padding": 1}),
    "dilated": ((1, 10, 20, 20), (8, 10, 3, 3), {"dilation": 2, "padding": 2}),
    "grouped": ((2, 12, 6, 6), (32, 6, 3, 3), {"groups": 2, "padding": 1}),
    "one axis": ((2, 5, 33), (7, 5, 4), {"padding": 2}),
}


def dequantized(image, weight, scales, zeros):
    return (
        ops.dequantize_per_tensor(image, 0.05, 101, *LIMITS[image.dtype], image.dtype),
        ops.dequantize_per_channel(weight, scales, zeros, 0, *LIMITS[weight.dtype], weight.dtype),
    )


@pytest.mark.parametrize(
    ("left", "right", "isa"),
    [(torch.uint8, torch.int8, "native"), (torch.int8, torch.uint8, "sse4.2")],
)
@pytest.mark.parametrize(("image", "weight", "settings"), CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolutions_pad_with_the_zero_point(image, weight, settings, left, right, isa):
    def fn(*args):
        return (F.conv2d if len(image) == 4 else F.conv1d)(*dequantized(*args), **settings)

    compiled = braze.compile(fn, isa=isa, fallback=False)
    for zeros in (torch.zeros(weight[0], dtype=torch.int64), torch.arange(weight[0])):
        args = (
            random_bytes(left, *image),
            random_bytes(right, *weight),
            torch.rand(weight[0]),
            zeros,
        )
        assert_close_at_scale(compiled(*args), fn(*args), 2e-6)
    assert any(map(is_integer, kernels(fn, *args, isa=isa)))


@pytest.mark.parametrize("rows", [1, 33])
def test_weights_with_zero_points_meet_floats_or_integers(rows):
    def fn(x, *args):
        left, right = dequantized(*args)
        return F.linear(left, right), F.linear(x, right)

    operands = random_bytes(torch.uint8, rows, 45), random_bytes(torch.int8, 21, 45)
    args = torch.randn(rows, 45), *operands, torch.rand(21), torch.arange(21) - 9
    assert_close_at_scale(braze.compile(fn, fallback=False)(*args), fn(*args), 2e-6)


def test_a_depthwise_convolution_stays_in_float32():
    def fn(*args):
        return F.conv2d(*dequantized(*args), groups=16, padding=1)

    operands = random_bytes(torch.uint8, 1, 16, 6, 6), random_bytes(torch.int8, 16, 1, 3, 3)
    args = *operands, torch.rand(16), torch.zeros(16, dtype=torch.int64)
    assert_close_at_scale(braze.compile(fn, fallback=False)(*args), fn(*args), 2e-6)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(16, 32, 1), nn.ReLU(), nn.Conv2d(32, 16, 3, 1, 1))
        self.last = nn.Conv2d(16, 8, 1)

    def forward(self, x):
        x = self.first(x)
        return self.last((x + self.second(x)).relu())


def converted(model, x, **settings):
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(**settings))
    observed = prepare_pt2e(torch.export.export(model.eval(), (x,)).module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def assert_equal_but_for_rounding(graph, x, **options):
    """A sum that rounds the other way moves a later value by one step."""
    actual, expected = braze.compile(graph, fallback=False, **options)(x), graph(x)
    assert (actual - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_static_network_stays_in_int8_between_its_layers(freeze):
    x = torch.randn(2, 3, 12, 12)
    graph = converted(Residual(), x)
    assert_equal_but_for_rounding(graph, x, freeze=freeze)
    found = kernels(graph, x, freeze=True)
    assert [is_integer(kernel) for kernel in found] == [False, True, True, True, True, False]
    assert all("f32 store" not in kernel.loops for kernel in found[:-2])


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_linear_layers(is_dynamic):
    x = torch.randn(2, 9, 40)
    model = nn.Sequential(nn.Linear(40, 50), nn.GELU(), nn.Linear(50, 20))
    graph = converted(model, x, is_dynamic=is_dynamic)
    assert_equal_but_for_rounding(graph, x, freeze=True)
    assert sum(map(is_integer, kernels(graph, x))) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (ao.Int8WeightOnlyConfig, "int8 weights"),
        (ao.Int8DynamicActivationInt8WeightConfig, "8-bit"),
    ],
)
def test_the_tensor_subclasses_of_torchao(config, expected, dtype):
    model, x = nn.Sequential(nn.Linear(64, 48)).to(dtype), torch.randn(20, 64, dtype=dtype)
    ao.quantize_(model, config())
    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    assert_close_at_scale(braze.compile(model, fallback=False)(x), model(x), tolerance)
    assert any(expected in kernel.schedule for kernel in kernels(model, x))


@pytest.mark.parametrize("bits", [4, 8])
def test_torchaos_weights_in_groups_are_packed_and_followed(bits):
    def quantized():
        model = nn.Sequential(nn.Linear(128, 64))
        int8 = ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32), version=2)
        ao.quantize_(model, int8 if bits == 8 else PrototypeInt4WeightOnlyConfig(group_size=32))
        return model

    model, other, x = quantized(), quantized(), torch.randn(3, 128)
    compiled = braze.compile(model, freeze=True, fallback=False)
    for _ in range(2):
        assert_close_at_scale(compiled(x), model(x), 1e-5)
        model[0].weight.qdata.copy_(other[0].weight.qdata)
    (kernel,) = braze.explain(model, x, freeze=True).kernels
    assert f"packed int{bits}" in kernel.schedule


def test_pytorchs_own_matmul_with_int8_weights():
    args = torch.randn(3, 64), random_bytes(torch.int8, 32, 64), torch.rand(32)
    check(lambda *args: torch._weight_int8pack_mm(*args), *args, rtol=1e-4, atol=1e-3)
