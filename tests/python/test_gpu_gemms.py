"""Matmuls, convolutions and attention, on each kind of matrix core."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from braze._translate.translator import Translator
from braze.options import parse_options
from gpu_places import EACH_MATRIX_CORE, places
from op_checks import randint, randn

aten = torch.ops.aten
each_core = pytest.mark.architectures(*EACH_MATRIX_CORE)
each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.slow)]
)
# Against float64, as a part of the largest result: a few roundings of the dtype.
ERRORS = {torch.float32: 2e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def assert_accurate(compiled, fn, *args):
    widened = tree_map_only(
        torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, args
    )
    for got, wanted in zip(tree_leaves(compiled(*args)), tree_leaves(fn(*widened)), strict=True):
        error = ERRORS[got.dtype] * float(wanted.nan_to_num(0).abs().max())
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=error, equal_nan=True)


def check(place, fn, *args, dynamic=False):
    compiled = place.compile(fn, dynamic)
    assert_accurate(compiled, fn, *args)
    return compiled


@each_core
@each_dtype
def test_matmuls_with_any_strides(place, dtype):
    def fn(a, b, bias, batch):
        return (
            F.linear(a, b, bias).relu(),
            a.t() @ a,
            a[:9] @ b.t().contiguous(),
            batch @ batch.mT,
            a[:, 1:] @ b[:, 1:].t(),
            a[:1] @ b.t(),
        )

    check(
        place,
        fn,
        *(randn(*shape, dtype=dtype) for shape in [(70, 50), (91, 50), (91,), (3, 17, 64)]),
    )


@each_core
@each_dtype
@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((3000, 1030), "128 x 128"),
        ((10600, 50), "64 x 64"),
        ((21200, 20), "128 x 32"),
        ((9, 10000), "16 x 64"),
        ((50, 70), "32 x 32"),
    ],
)
@pytest.mark.slow
def test_each_tile(place, dtype, shape, tile):
    # Small whole numbers make every product exact.
    a, b = (randint(-2, 3, n, 40, dtype=dtype, seed=n) for n in shape)
    place.check(F.linear, a, b, uses=[tile], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("architecture", "dtype", "words"),
    [
        ("gfx90a", torch.float32, "f32 on MFMA"),
        ("gfx942", torch.bfloat16, "bf16 on MFMA"),
        ("gfx1030", torch.float16, "f16 on FMA"),
        ("gfx1100", torch.float32, "f32 on FMA"),
        ("gfx1100", torch.float16, "f16 on WMMA"),
        ("gfx1201", torch.float16, "f16 on WMMA"),
        ("gfx90a", torch.float16, "f16 on MFMA"),
        ("gfx1152", torch.float16, "f16 on FMA"),
        ("sm_80", torch.float16, "f16 on MMA"),
        ("sm_90", torch.float32, "f32 on FMA"),
        ("sm_75", torch.bfloat16, "bf16 on FMA"),
    ],
)
def test_a_layer_is_one_kernel_on_operands_of_its_own_dtype(architecture, dtype, words):
    [place] = places([architecture], on_gpu=False)
    args = [randint(-2, 3, *shape, dtype=dtype) for shape in [(20, 32), (24, 32), (24,)]]

    def layer(x, weight, bias):
        return F.linear(x, weight, bias).relu()

    place.check(layer, *args, rtol=0, atol=0)
    [kernel] = place.explain(layer, *args).kernels
    assert words in kernel.schedule


@pytest.mark.architectures("gfx942", "gfx1100", "sm_90")
@each_dtype
def test_a_deep_matmul_is_split_among_blocks(place, dtype):
    def fn(a, b, bias):
        return F.linear(a, b, bias).relu(), a @ a.t()

    # Small whole numbers make every sum exact.
    args = [randint(-1, 2, *shape, dtype=dtype) for shape in [(33, 3001), (21, 3001), (21,)]]
    place.check(fn, *args, uses=["split-K"], rtol=0, atol=0)


@pytest.mark.architectures("gfx942")
def test_one_split_kernel_serves_every_size(place):
    def fn(a, b):
        return a @ b + 1

    compiled = place.check(
        fn, randn(2, 20, 2000), randn(2, 2000, 9), dynamic=True, uses=["split-K"], atol=1e-3, rtol=0
    )
    for batch, m, k, n in [(3, 2, 5, 2), (2, 70, 900, 40)]:
        assert_accurate(compiled, fn, randn(batch, m, k), randn(batch, k, n))


@pytest.mark.architectures("sm_90")
def test_tf32_rounds_the_operands_of_matmuls_only_if_asked(place):
    if torch.version.hip:
        pytest.skip("only NVIDIA's kernels have TF32")
    a, b = randn(70, 50), randn(91, 50, seed=1)

    def rounded(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    check(place, F.linear, a, b)
    assert_accurate(
        place.compile(F.linear, tf32=True),
        lambda *_: F.linear(rounded(a).double(), rounded(b).double()),
        a,
        b,
    )


@pytest.mark.architectures("gfx942")
def test_autotune_times_each_kind_of_kernel_and_keeps_the_results_right(place, tmp_path):
    def fn(x):
        heads = (x @ x.t()).softmax(-1)[None, None]
        return attend(heads, heads, heads)

    options = {"autotune": True, "cache_dir": tmp_path}
    assert_accurate(place.compile(fn, **options), fn, randn(40, 24))
    kernels = place.explain(fn, randn(40, 24), **options).kernels
    assert {k.kind for k in kernels if "when timed" in k.schedule} == {
        "matmul",
        "generated",
        "attention",
    }


def test_gemms_of_dynamic_sizes(place):
    def fn(a, b):
        return torch.tanh(a @ b / 8)

    compiled = check(place, fn, randn(2, 40, 30), randn(2, 30, 50), dynamic=True)
    for batch, m, k, n in [(3, 2, 2, 2), (2, 131, 67, 33)]:
        assert_accurate(compiled, fn, randn(batch, m, k), randn(batch, k, n))


@each_dtype
def test_convolutions(place, dtype):
    def fn(x, w, bias, depthwise):
        return (
            F.conv2d(x, w, bias, padding=1).relu(),
            F.conv2d(x, w, stride=2, dilation=2, padding=(2, 0)),
            F.conv2d(x[:, :3], w[:, :3]),
            F.conv2d(x, w[:, :8], bias, groups=2),
            F.conv2d(x, w[:, :, :1, :1]),
            F.conv2d(x, depthwise, padding=1, groups=16),
            F.conv_transpose2d(x[:, :14], w, stride=2, padding=1, output_padding=1),
            F.conv_transpose2d(x[:, :14], w[:, :6], stride=(1, 3), groups=2),
            F.conv_transpose2d(x, depthwise, stride=2, groups=16),
            F.conv1d(x[..., 0], w[..., 0], padding=3),
            F.conv3d(x.unsqueeze(2), w.unsqueeze(2), padding=1),
        )

    shapes = [(2, 16, 9, 11), (14, 16, 3, 3), (14,), (16, 1, 3, 3)]
    check(place, fn, *(randn(*shape, dtype=dtype) for shape in shapes))


def test_a_convolution_of_dynamic_size(place):
    conv = torch.nn.Conv2d(8, 12, 3, padding=1).requires_grad_(False)

    def fn(x, weight):
        return F.conv2d(x, weight, padding=1).relu()

    compiled = check(place, fn, randn(2, 8, 9, 7), conv.weight, dynamic=True)
    assert_accurate(compiled, fn, randn(3, 8, 20, 5), conv.weight)


attend = F.scaled_dot_product_attention


@each_core
@each_dtype
def test_attention(place, dtype):
    def fn(q, k, v, seen, bias):
        return (
            attend(q, k, v, is_causal=True, enable_gqa=True),
            attend(q, k, v, seen, enable_gqa=True),
            attend(q[:, :2], k[:, :, :20], v[:, :, :20], bias, scale=0.3),
            attend(q[:, :, :2], k, v, seen[:2], enable_gqa=True),
            attend(q[:, :2, :2], k, v, is_causal=True),
        )

    seen = randn(70, 90) > 0
    seen[1] = False
    args = randn(2, 4, 70, 20, dtype=dtype), *randn(2, 2, 2, 90, 20, dtype=dtype, seed=1)
    check(place, fn, *args, seen, randn(1, 2, 1, 20, dtype=dtype))
    if dtype == torch.float32:
        place.check(
            fn,
            *args,
            seen,
            randn(1, 2, 1, 20),
            uses=["tiled online", "whole rows", "one query"],
            rtol=1e-4,
            atol=1e-5,
        )


@pytest.mark.architectures("gfx942", "sm_90")
@each_dtype
def test_one_query_shares_its_keys_among_blocks(place, dtype):
    def fn(q, k, v, seen):
        return attend(q, k, v, enable_gqa=True), attend(q, k, v, seen, enable_gqa=True)

    # Whole parts are hidden, and for the second batch entry all are.
    seen = (torch.arange(1100) > 500).repeat(2, 1, 1, 1)
    seen[1] = False
    args = randn(2, 2, 1, 40, dtype=dtype), *randn(2, 2, 1, 1100, 40, dtype=dtype, seed=1), seen
    check(place, fn, *args)
    kernels = place.explain(fn, *args).kernels
    assert sum("parts of the keys" in kernel.schedule for kernel in kernels) == 2


@pytest.mark.architectures("gfx942", "gfx1100", "sm_90")
def test_attention_with_wide_and_dynamic_heads(place):
    def fn(q, k, v):
        return attend(q, k, v), attend(q[:, :, :1], k, v)

    check(place, fn, *randn(3, 1, 2, 40, 200))
    compiled = check(place, fn, *randn(3, 2, 3, 40, 8), dynamic=True)
    assert_accurate(compiled, fn, *randn(3, 3, 2, 67, 50))


def test_attention_written_out_keeps_its_nans_and_fills(place):
    def attention(q, k, v, hidden, fill):
        return (q @ k.mT / 4).masked_fill(hidden, fill).softmax(-1) @ v

    def fn(q, k, v, hidden):
        return attention(q, k, v, hidden, -torch.inf), attention(k, q, v, hidden, -9.0)

    hidden = randn(40, 40) > 0
    hidden[3] = True
    args = *randn(3, 2, 40, 16), hidden
    check(place, fn, *args)
    assert [kernel.kind for kernel in place.explain(fn, *args).kernels].count("attention") == 2


def test_attention_in_float32_on_half_tensors_does_not_round_its_weights(place):
    def fn(*tensors):
        return attend(*(x.float() if x.dtype == torch.bfloat16 else x for x in tensors))

    check(place, fn, *randn(3, 1, 2, 40, 16, dtype=torch.bfloat16))


@pytest.mark.parametrize("causal", [False, True])
def test_the_attention_ops_of_a_gpu_have_their_arguments_read_right(causal):
    """The CPU has no kernel for them, so they are traced on fakes and compiled directly."""

    def fn(q, k, v, bias):
        flash = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, causal, scale=0.3)
        efficient = aten._scaled_dot_product_efficient_attention(q, k, v, bias, False, 0.0, causal)
        return flash[0], efficient[0]

    args = [*randn(3, 1, 2, 40, 16), randn(1, 2, 40, 40)]
    module = make_fx(fn, tracing_mode="fake")(*args)
    module.graph.eliminate_dead_code()
    translator = Translator(module, pytest.fail, pytest.fail, lambda *_: False, pytest.fail)
    compiled = translator.compile(module.graph, parse_options({"target": "hip-emu"}), False)
    q, k, v, bias = args
    hidden = torch.full((40, 40), -torch.inf).triu(1) if causal else 0
    expected = attend(q, k, v, is_causal=causal, scale=0.3), attend(q, k, v, bias + hidden)
    torch.testing.assert_close(compiled(args), expected)
