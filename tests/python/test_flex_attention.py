"""Attention whose scores are changed by any pointwise ops: FlexAttention, and the same by hand."""

import math
import random

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import braze
from eager import assert_close_at_scale, seeds
from op_checks import each_isa

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def schedules(fn, *args, **options):
    kernels = braze.explain(fn, *args, **{"fallback": False} | options).kernels
    return [kernel.schedule for kernel in kernels if kernel.kind in ("attention", "matmul")]


def random_case(seed, device="cpu"):
    with torch.device(device):
        return case_on_default_device(seed, device)


def case_on_default_device(seed, device):
    choose = random.Random(seed).choice
    queries, keys = choose([(1, 70), (40, 40), (130, 333), (300, 300)])
    batch, heads, key_heads = choose([(1, 1, 1), (2, 4, 4), (2, 4, 2)])
    slopes, bias = torch.rand(heads), torch.randn(heads, queries, keys)
    distances, cap = torch.randn(queries + keys), torch.tensor(3.0)
    documents, lengths = torch.randint(5, (400,)).sort()[0], torch.tensor([keys // 3, 0])
    score_mods = [
        None,
        lambda score, b, h, m, n: 3 * torch.tanh(score / cap),
        lambda score, b, h, m, n: score - slopes[h] * (m - n).abs(),
        lambda score, b, h, m, n: score + bias[h][m, n] * b,
        lambda score, b, h, m, n: torch.where(n % 3 == 0, score, score * distances[m - n + keys]),
    ]
    masks = [
        None,
        lambda b, h, m, n: m >= n,
        lambda b, h, m, n: (m >= n) & (m - n < 20 + 40 * h),
        lambda b, h, m, n: documents[m] == documents[n],
        lambda b, h, m, n: n < lengths[b],
        lambda b, h, m, n: (n // 32) % 2 == (m // 64) % 2,
    ]
    mask = masks[seed % len(masks)]
    settings = {
        "score_mod": score_mods[seed % len(score_mods)],
        "block_mask": mask and create_block_mask(mask, batch, heads, queries, keys, device),
        "scale": choose([None, 0.3]),
        "enable_gqa": heads != key_heads,
    }
    width = choose([8, 40])
    sizes = [(heads, queries, 16), (key_heads, keys, 16), (key_heads, keys, width)]
    return settings, [torch.randn(batch, *size) for size in sizes]


@pytest.mark.parametrize("seed", seeds(9, 90))
def test_random_flex_attention(seed):
    settings, args = random_case(seed)
    options = [{}, {"isa": "sse4.2"}, {"dynamic": True}][seed // 3 % 3]

    def fn(q, k, v):
        return flex_attention(q, k, v, **settings)

    expected = fn(*args)
    assert_close_at_scale(braze.compile(fn, fallback=False, **options)(*args), expected, 2e-5)
    if args[0].shape[2] > 1 and not options:
        assert len(schedules(fn, *args)) == 1


@pytest.mark.sanitized
@pytest.mark.architectures("gfx942", "sm_90")
@pytest.mark.parametrize("seed", seeds(4, 30))
def test_random_flex_attention_on_a_gpu(place, vendor_libraries, seed):
    settings, args = random_case(seed + 1, place.device)
    dtype, tolerance = [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)][seed // 2 % 2]
    args = [x.to(dtype) for x in args]
    options = place.options(vendor_libraries=vendor_libraries, dynamic=seed % 3 == 2)

    def fn(q, k, v):
        return flex_attention(q, k, v, **settings)

    assert_close_at_scale(braze.compile(fn, **options)(*args), fn(*args), tolerance)
    if args[0].shape[2] > 1:
        (schedule,) = schedules(fn, *args, **options)
        assert f"in {'f32' if dtype == torch.float32 else 'bf16'}" in schedule


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_flex_attention_in_other_dtypes(dtype):
    settings, args = random_case(1)
    args = [x.to(dtype) for x in args]

    def fn(q, k, v):
        return flex_attention(q, k, v, **settings)

    tolerance = 1e-2 if dtype == torch.bfloat16 else 1e-6
    assert_close_at_scale(braze.compile(fn, fallback=False)(*args), fn(*args), tolerance)


def windowed(q, k, v):
    distance = torch.arange(q.shape[-2], device=q.device)[:, None] - torch.arange(
        k.shape[-2], device=q.device
    )
    scores = 5 * torch.tanh(q @ k.mT / 5) - 0.1 * distance
    return scores.masked_fill((distance < 0) | (distance > 50), -math.inf).softmax(-1) @ v


@each_isa
def test_one_compilation_of_a_written_window_skips_blocks_at_every_length(isa):
    compiled = braze.compile(windowed, isa=isa, dynamic=True, fallback=False)
    for queries, keys in [(100, 101), (2, 3), (257, 290), (200, 33)]:
        args = [torch.randn(3, length, 24) for length in (queries, keys, keys)]
        torch.testing.assert_close(compiled(*args), windowed(*args), equal_nan=True)
    (schedule,) = schedules(windowed, *args)
    assert "skips hidden blocks" in schedule


@pytest.mark.also_on_cpu
def test_what_is_not_finite_spreads_from_hidden_values_and_not_from_hidden_keys(place):
    q, k, v = place.move(torch.randn(3, 2, 300, 8))
    k[0, 299, 0] = v[1, 200, 3] = v[1, 0, 5] = torch.nan
    actual = braze.compile(windowed, **place.options())(q, k, v)
    torch.testing.assert_close(actual, windowed(q, k, v), equal_nan=True)
    (schedule,) = schedules(windowed, q, k, v, **place.options())
    assert "skips hidden blocks" in schedule


@pytest.mark.also_on_cpu
@pytest.mark.architectures("sm_90")
@pytest.mark.parametrize("shifts", [False, True])
def test_sinks_keep_the_fused_kernel(place, shifts):
    def fn(q, k, v, mask, sinks):
        scores = q @ k.mT * 0.3 + mask
        logits = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*q.shape[:3], 1)], -1)
        if shifts:
            logits = logits - logits.max(-1, keepdim=True).values
        return logits.softmax(-1)[..., :-1] @ v

    compiled = braze.compile(fn, **place.options())
    for queries, keys in [(40, 64), (70, 33)]:
        mask = torch.randn(queries, keys).masked_fill(torch.rand(queries, keys) < 0.5, -math.inf)
        mask[3] = -math.inf
        matrices = [torch.randn(2, 4, length, 8) for length in (queries, keys, keys)]
        args = place.move([*matrices, mask, torch.tensor([2.0, -1.0, -math.inf, math.inf])])
        torch.testing.assert_close(compiled(*args), fn(*args), equal_nan=True)
    assert len(schedules(fn, *args, **place.options())) == 1


def test_a_bias_with_a_mask_keeps_the_fused_kernel_unless_the_scores_are_used():
    q, k, v = torch.randn(3, 2, 3, 50, 8)
    bias, padding = torch.randn(3, 50, 50), torch.rand(2, 1, 1, 50) < 0.3

    def both(q, k, v):
        scores = q @ k.mT * 0.3 + bias
        return scores.masked_fill(padding, -1e9).softmax(-1) @ v, scores

    for fn, count in ((lambda *args: both(*args)[0], 1), (both, 2)):
        assert_close_at_scale(braze.compile(fn, fallback=False)(q, k, v), fn(q, k, v), 1e-5)
        assert len(schedules(fn, q, k, v)) == count


def test_a_bad_index_in_a_score_mod_raises():
    table, args = torch.randn(39), torch.randn(3, 1, 1, 40, 8)
    compiled = braze.compile(
        lambda q, k, v: flex_attention(q, k, v, lambda score, b, h, m, n: score + table[n]),
        fallback=False,
    )
    with pytest.raises(IndexError):
        compiled(*args)
