"""Which attention kernel is picked, and attention that is written out by hand."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import braze
from eager import check, seeds
from op_checks import HOST_ISAS


def attention_kernels(fn, *args, **options):
    kernels = braze.explain(fn, *args, **options).kernels
    return [kernel for kernel in kernels if kernel.kind == "attention"]


@pytest.mark.parametrize(
    ("queries", "keys", "choice"),
    [(1, 300, "one query at a time"), (40, 40, "whole rows"), (40, 300, "tiled online")],
)
def test_the_kernel_suits_the_shape(queries, keys, choice):
    args = (torch.randn(2, 4, queries, 16), *torch.randn(2, 2, 2, keys, 16))

    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    (kernel,) = attention_kernels(fn, *args)
    assert choice in kernel.schedule
    check(fn, *args)


def additive(mask):
    return torch.zeros(mask.shape).masked_fill(mask, -math.inf)


WRITTEN_OUT = {
    "plain": lambda q, k, v, m: (q @ k.mT).softmax(-1) @ v,
    "divided": lambda q, k, v, m: (q @ k.mT / math.sqrt(8)).softmax(-1) @ v,
    "added": lambda q, k, v, m: (additive(m) + 0.3 * (q @ k.mT)).softmax(-1) @ v,
    "filled": lambda q, k, v, m: (q @ k.mT * 0.3).masked_fill(m, -math.inf).softmax(-1) @ v,
    "finite fill": lambda q, k, v, m: torch.where(~m, q @ k.mT, -1e9).softmax(-1) @ v,
    "bmm": lambda q, k, v, m: torch.bmm(torch.bmm(q[0], k[0].mT).softmax(2), v[0]),
    "one head": lambda q, k, v, m: (q[0, 0] @ k[0, 0].T).softmax(1) @ v[0, 0],
    "three axes": lambda q, k, v, m: F.scaled_dot_product_attention(q[0], k[0], v[0], ~m[0]),
}


@pytest.mark.parametrize(("queries", "keys"), [(2, 30), (20, 30), (20, 270)])
@pytest.mark.parametrize("form", WRITTEN_OUT)
def test_written_out_attention_is_recognised(form, queries, keys):
    q, k, v = (torch.randn(2, n, 3, 8).transpose(1, 2) for n in (queries, keys, keys))
    mask = torch.rand(2, 1, queries, keys) < 0.3
    mask[:, :, 0] = True
    mask[1, :, :, 5] = True
    k[1, 1, 5] = math.nan  # A fill hides it, and an added mask does not.
    assert len(attention_kernels(WRITTEN_OUT[form], q, k, v, mask)) == 1
    check(WRITTEN_OUT[form], q, k, v, mask)


def test_is_recognised_with_dynamic_sizes():
    q, k, v = torch.randn(3, 2, 3, 20, 8)
    args = (q, k, v, torch.rand(2, 1, 20, 20) < 0.3)
    assert len(attention_kernels(WRITTEN_OUT["filled"], *args, dynamic=True)) == 1
    check(WRITTEN_OUT["filled"], *args, dynamic=True)


LOOKALIKES = {
    "weights returned": lambda q, k, v: ((p := (q @ k.mT).softmax(-1)) @ v, p),
    "other axis": lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
    "transposed scores": lambda q, k, v: (q @ k.mT).mT.softmax(-1) @ v,
    "transposed weights": lambda q, k, v: (q @ k.mT).softmax(-1).mT @ v,
    "heads swapped": lambda q, k, v: (q @ k.mT).softmax(-1).transpose(0, 1) @ v,
    "capped": lambda q, k, v: (q @ k.mT).tanh().softmax(-1) @ v,
}


@pytest.mark.parametrize("form", LOOKALIKES)
def test_lookalikes_are_left_alone(form):
    args = torch.randn(3, 3, 3, 8, 8).unbind()
    assert not attention_kernels(LOOKALIKES[form], *args)
    check(LOOKALIKES[form], *args)


def test_a_returned_result_is_not_copied():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    kernels = braze.explain(fn, *torch.randn(3, 2, 3, 20, 8)).kernels
    assert [kernel.kind for kernel in kernels] == ["attention"]


@pytest.mark.parametrize("seed", seeds(10, 80))
def test_random_bfloat16_attention(seed):
    """With AMX or AVX512-BF16, the weights are rounded to bfloat16, as in eager."""
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    queries, keys = choose([1, 9, 70, 600]), choose([1, 33, 256, 301])
    size, groups = choose([5, 32, 80]), choose([1, 2])
    q, k, v = (
        torch.randn(2, length, heads, size).bfloat16().transpose(1, 2)
        for length, heads in ((queries, 2 * groups), (keys, 2), (keys, 2))
    )
    bias = torch.randn(2, 1, queries, keys).bfloat16()
    mask = choose([None, None, bias, bias > -1])
    causal = mask is None and choose([False, True])

    def fn(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    exact = fn(q.double(), k.double(), v.double(), mask.double() if mask is bias else mask)
    got = braze.compile(fn, fallback=False, dynamic=False)(q, k, v, mask)
    assert got.dtype == torch.bfloat16
    assert (got - exact).abs().max() <= 2**-7 * v.abs().max()


@pytest.mark.parametrize("seed", seeds(8, 60))
def test_random_float64_attention_and_its_gradients(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    queries, keys = choose([1, 9, 70, 200]), choose([1, 33, 256, 301])
    size, groups, trains = choose([5, 32, 80]), choose([1, 2]), choose([False, True])
    leaves = [
        torch.randn(2, heads, length, size, dtype=torch.float64, requires_grad=trains)
        for length, heads in ((queries, 2 * groups), (keys, 2), (keys, 2))
    ]
    bias = torch.randn(2, 1, queries, keys, dtype=torch.float64)
    mask = choose([None, None, bias, bias > -1])
    causal = mask is None and choose([False, True])

    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    isa = choose(HOST_ISAS)
    got, wanted = braze.compile(fn, fallback=False, dynamic=False, isa=isa)(*leaves), fn(*leaves)
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-13)
    if trains:
        gradients = [torch.autograd.grad(each, leaves, wanted.cos()) for each in (got, wanted)]
        torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)
    else:
        assert len(attention_kernels(fn, *leaves)) == 1


def test_the_emulator_has_no_float64_kernel_and_says_so_in_training():
    leaves = [torch.randn(1, 2, 20, 8, dtype=torch.float64) for _ in range(3)]

    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    got = braze.compile(fn, target="hip-emu", fallback=False)(*leaves)
    torch.testing.assert_close(got, fn(*leaves))
    leaves[0].requires_grad_()
    with pytest.warns(braze.FallbackWarning, match="cannot be trained"):
        got = braze.compile(fn, target="hip-emu")(*leaves)
        gradients = [torch.autograd.grad(each.sum(), leaves[0]) for each in (got, fn(*leaves))]
    torch.testing.assert_close(*gradients)
