"""The option `quantize`, and products of 8-bit and 16-bit operands."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import braze
from eager import assert_close_at_scale, assert_same, check

MODES = ["int8", "int8-weights"]
LEVELS = ["sse4.2", "native"]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def matmuls(fn, *args, **options):
    report = braze.explain(fn, *args, fallback=False, **options)
    return [kernel.schedule for kernel in report.kernels if kernel.kind in ("matmul", "conv")]


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(70)
        self.layers = nn.Sequential(nn.Linear(70, 131), nn.GELU(), nn.Linear(131, 70))
        self.Head = nn.Linear(70, 9, bias=False)

    def forward(self, x):
        return self.Head(x + self.layers(self.norm(x)))


@pytest.mark.parametrize("isa", LEVELS)
@pytest.mark.parametrize("mode", MODES)
def test_one_compilation_is_close_to_float32_at_every_length(mode, isa):
    model = Block()
    compiled = braze.compile(model, quantize=mode, isa=isa, dynamic=True, fallback=False)
    for length in (17, 2, 230):
        x = torch.randn(3, length, 70)
        assert 1e-4 < relative_error(compiled(x), model(x)) < 0.015


def test_each_row_and_each_channel_has_a_scale_of_its_own():
    layer = nn.Linear(64, 40, bias=False)
    layer.weight *= torch.logspace(-6, 6, 40)[:, None]
    x = torch.randn(30, 64) * torch.logspace(-12, 12, 30)[:, None]
    size = x.norm(dim=1)[:, None] * layer.weight.norm(dim=1)
    error = (braze.compile(layer, quantize="int8")(x) - layer(x)) / size
    assert error.abs().max() < 0.01


@pytest.mark.parametrize("mode", MODES)
def test_zeros_stay_zero_and_a_nan_stays_in_its_row(mode):
    layer, x = nn.Linear(20, 20, bias=False), torch.rand(8, 20)
    layer.weight[3] = 0
    x[1], x[2, 5], x[4] = 0, torch.nan, -x[4]
    result = braze.compile(layer, quantize=mode)(x)
    torch.testing.assert_close(result, layer(x), rtol=0, atol=0.02, equal_nan=True)
    assert not result[1].any()
    assert not result[3:, 3].any()


def test_quantizing_joins_the_norm_and_rescaling_joins_the_matmul():
    report = braze.explain(Block(), torch.randn(40, 70), quantize="int8")
    assert [kernel.kind for kernel in report.kernels] == ["generated", "matmul"] * 3
    assert all("int8" in kernel.schedule for kernel in report.kernels[1::2])
    assert "aten.gelu.default" in report.kernels[1].ops


@pytest.mark.parametrize("mode", ["int8", "int8-weights"])
@pytest.mark.parametrize("factor", [100, 10000])
def test_features_far_larger_than_the_rest_leave_them_their_precision(mode, factor):
    layers, x = nn.ModuleList(nn.Linear(768, 64) for _ in range(3)), torch.randn(24, 768)
    x[:, [5, 300]] *= factor
    for layer in layers:
        layer.weight[:, [5, 300]] /= factor

    def fn(x):
        return torch.cat([layer(x) for layer in layers])

    error = braze.compile(fn, quantize=mode, fallback=False)(x) - fn(x)
    assert error.norm() / fn(x).norm() < 0.015


def test_changed_weights_are_quantized_again():
    model, x = Block(), torch.randn(9, 70)
    compiled = braze.compile(model, quantize="int8")
    compiled(x)
    model.load_state_dict(Block().state_dict())
    assert relative_error(compiled(x), model(x)) < 0.015


def test_weights_that_a_batch_shares_are_quantized():
    layer = nn.Linear(32, 32).requires_grad_(False)
    (schedule,) = matmuls(
        lambda x: layer(x.transpose(0, 1)), torch.randn(9, 3, 32), quantize="int8"
    )
    assert "int8" in schedule


@pytest.mark.parametrize(
    ("skip", "quantized"),
    [
        ("Head", [True, True, False]),
        (["layers.0", "Head"], [False, True, False]),
        ("layers", [False, False, True]),
        ("layers.*2", [True, False, True]),
    ],
)
def test_a_layer_is_left_out_by_name(skip, quantized):
    schedules = matmuls(Block(), torch.randn(9, 70), quantize="int8", quantize_skip=skip)
    assert ["int8" in schedule for schedule in schedules] == quantized


def test_the_cache_tells_layers_apart_by_name():
    x = torch.randn(9, 16)
    for name, is_exact in (("kept", True), ("other", False)):
        torch.compiler.reset()
        model = nn.Sequential()
        model.add_module(name, nn.Linear(16, 16))
        options = {"quantize": "int8", "quantize_skip": "kept"}
        result = torch.compile(model, backend="braze", options=options)(x)
        assert (relative_error(result, model(x)) < 1e-5) == is_exact


def test_a_layer_that_is_never_called_is_known_by_its_weights():
    layer, x = (
        nn.TransformerEncoderLayer(32, 2, 48, batch_first=False).eval(),
        torch.randn(9, 2, 32),
    )
    schedules = matmuls(layer, x, quantize="int8", quantize_skip="out_proj")
    assert ["int8" in schedule for schedule in schedules] == [True, False, True, True]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no such layer"):
        braze.compile(Block(), quantize="int8", quantize_skip="haed")
    with pytest.raises(ValueError, match="int8-weights"):
        braze.compile(Block(), quantize="int4")
    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients are on"):
        check(Block(), torch.randn(9, 70), options={"quantize": "int8"}, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("isa", LEVELS)
def test_integer_sums_are_exact_at_the_extremes(isa):
    def fn(a, b):
        return torch._int_mm(a, b)

    compiled = braze.compile(fn, isa=isa, dynamic=False, fallback=False)
    for left in (-128, 127):
        for right in (-128, 127):
            a = torch.full((19, 1030), left, dtype=torch.int8)
            b = torch.full((1030, 40), right, dtype=torch.int8)
            assert (compiled(a, b) == left * right * 1030).all()


@pytest.mark.parametrize("isa", LEVELS)
def test_frozen_integer_weights_are_exact_on_both_sides_of_saturation(isa):
    weight = nn.Parameter(torch.zeros(64, 70, dtype=torch.int8), requires_grad=False)
    compiled = braze.compile(lambda a: torch._int_mm(a, weight), isa=isa, freeze=True)
    left = torch.full((20, 64), 127, dtype=torch.int8)
    for pair in [(64, 64), (64, 65), (-64, -64), (-65, -64), (127, -128), (127, 127), (-128, -128)]:
        weight.fill_(1)
        weight[62:, 69] = torch.tensor(pair)
        assert torch.equal(compiled(left), (left.long() @ weight.long()).int())


@pytest.mark.parametrize("isa", LEVELS)
@pytest.mark.parametrize("share", [0, 0.01, 0.15, 0.3, 1])
def test_integer_sums_are_exact_however_many_left_values_are_large(share, isa):
    compiled = braze.compile(lambda a, b: torch._int_mm(a, b), isa=isa)
    rising = torch.linspace(0, 2 * share, 900)[:, None]
    # Around 0, two bytes are just above or just below what could saturate.
    small = torch.randint(-128, 1, (900, 101), dtype=torch.int8).clamp(min=-3 if share else -128)
    a = torch.where(torch.rand(900, 101) < rising, torch.randint_like(small, 1, 128), small)
    a = torch.where(torch.rand(900, 101) < 0.5 - share / 2, -128, a)
    b = torch.tensor([-128, 127], dtype=torch.int8)[torch.randint(2, (101, 40))]
    assert torch.equal(compiled(a, b), (a.long() @ b.long()).int())


@pytest.mark.parametrize("options", [{"isa": "sse4.2"}, {}, {"target": "hip-emu"}], ids=str)
@pytest.mark.parametrize("layouts", ["rr", "rc", "cr", "cc"])
def test_integer_matmuls_of_any_size_and_layout(layouts, options):
    def matrix(rows, columns, layout):
        values = torch.randint(-128, 128, (rows, columns), dtype=torch.int8)
        return values if layout == "r" else values.t().contiguous().t()

    compiled = braze.compile(
        lambda a, b: torch._int_mm(a, b), dynamic=True, fallback=False, **options
    )
    sizes = [(17, 35, 9), (2, 3, 2), (13, 128, 70), (250, 67, 150), (7, 64, 16)]
    for rows, depth, columns in sizes[: 2 if "target" in options else None]:
        a, b = matrix(rows, depth, layouts[0]), matrix(depth, columns, layouts[1])
        assert torch.equal(compiled(a, b), (a.long() @ b.long()).int())


@pytest.mark.parametrize("isa", LEVELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8])
@pytest.mark.parametrize("transposed", [False, True])
def test_narrow_weights_are_widened_as_they_are_read(transposed, dtype, isa):
    def fn(x, w):
        return x @ (w.t() if transposed else w).float()

    compiled = braze.compile(fn, isa=isa, dynamic=True, fallback=False)
    for rows, depth, columns in [(9, 35, 50), (2, 131, 7), (4, 70, 45), (100, 1100, 77)]:
        w = (torch.randn((columns, depth) if transposed else (depth, columns)) * 30).to(dtype)
        x = torch.randn(rows, depth)
        assert_close_at_scale(compiled(x, w), fn(x, w), 2e-6)
    if isa == "native":
        report = braze.explain(fn, x, w)
        assert [kernel.kind for kernel in report.kernels] == ["matmul"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("depth", [33, 64, 70])
def test_a_nan_stays_in_its_row_of_a_16_bit_matmul(depth, dtype):
    x = torch.randint(-2, 3, (48, depth)).to(dtype)
    w = torch.randint(-1, 2, (40, depth)).to(dtype)
    x[1::3, 0] = x[1::3, -1] = torch.nan
    # Small integers are exact, and float64 keeps eager away from the processor's 16-bit products.
    expected = F.linear(x.double(), w.double()).to(dtype)
    actual = braze.compile(lambda x, w: F.linear(x, w), fallback=False)(x, w)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("rows", [1, 30])
def test_autocast_rounds_weights_as_they_are_read(rows):
    def fn(x, w):
        with torch.autocast("cpu"):
            return F.linear(x, w)

    w = torch.randn(50, 37)
    w[0, 0], w[1, 0], w[2, 0] = torch.nan, torch.finfo().max, 1 + 2**-8
    x = torch.eye(37)[:rows]
    check(fn, x, w, rtol=0, atol=0)
    assert "rounded weights" in matmuls(fn, x, w)[0]


def test_autocast_rounds_filters_as_they_are_read():
    def fn(x, w):
        with torch.autocast("cpu"):
            return F.conv2d(x, w)

    args = torch.eye(37).view(37, 37, 1, 1), torch.randn(20, 37, 1, 1)
    check(fn, *args, rtol=0, atol=0)
    assert "rounded weights" in matmuls(fn, *args)[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("taps", "memory"), [(1, "contiguous_format"), (3, "channels_last"), (3, "contiguous_format")]
)
def test_narrow_filters(taps, memory, dtype):
    def fn(x, w):
        return F.conv2d(x, w.float(), padding=taps // 2)

    w = torch.randn(20, 37, taps, taps).to(dtype, memory_format=getattr(torch, memory))
    x = torch.randn(2, 37, 5, 6)
    check(fn, x, w, rtol=1e-4, atol=1e-4)
    assert "float16 weights" in matmuls(fn, x, w)[0]


def test_a_scale_that_varies_along_the_sum_stays_inside_it():
    def fn(x, w, scale):
        return x @ (w.float() * scale)

    w = torch.randint(-128, 128, (20, 20), dtype=torch.int8)
    compiled = braze.compile(fn, dynamic=False)
    for scale in (torch.rand(20, 1), torch.rand(1, 20), torch.rand(20, 20)):
        assert_same(compiled, fn, torch.randn(9, 20), w, scale, rtol=1e-4, atol=1e-3)
