"""Fused attention with gradients and dropout, on the CPU and in HIP."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F

import braze
from attention_gradients import Case, check_gradients
from eager import check
from gpu_places import EACH_MATRIX_CORE

CASES = [
    Case(1, 9, dropout=0.3),
    Case(50, 50, causal=True),
    Case(70, 150, 5, groups=4, mask="float"),
    Case(140, 140, 64, mask="diagonal"),
    Case(20, 300, mask="padding"),
    Case(150, 135, causal=True, dropout=0.1),
    Case(37, 270, 17, groups=1, mask="bool", dropout=0.5),
    Case(20, 20, mask="lowest", dropout=0.2),
]
natively = functools.partial(braze.compile, fallback=False, fullgraph=True)


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("isa", ["native", pytest.param("sse4.2", marks=pytest.mark.slow)])
def test_gradients(case, isa):
    check_gradients(case, functools.partial(natively, isa=isa))


@pytest.mark.parametrize(
    "case",
    [
        Case(400, 400, causal=True, dropout=0.2),
        Case(333, 700, 17, mask="diagonal"),
        Case(3, 900, mask="padding"),
    ],
    ids=str,
)
def test_threads_that_share_a_head_give_the_gradients_of_one(case):
    q, k, v = leaves = [
        torch.randn(2, 1, length, case.key_size, requires_grad=True)
        for length in (case.queries, case.keys, case.keys)
    ]
    mask, gradient = case.make_mask(), torch.randn(q.shape)
    attend = natively(
        lambda: F.scaled_dot_product_attention(q, k, v, mask, case.dropout, case.causal)
    )
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 5, 16):
            torch.set_num_threads(threads)
            torch.manual_seed(0)
            results.append(torch.autograd.grad(attend(), leaves, gradient))
    finally:
        torch.set_num_threads(before)
    for shared in results[1:]:
        torch.testing.assert_close(shared, results[0], rtol=0, atol=0)


def test_gradients_with_dynamic_sizes():
    check_gradients(CASES[5], functools.partial(natively, dynamic=True))


@pytest.mark.parametrize(
    "case", [*(pytest.param(c, marks=pytest.mark.slow) for c in CASES[:5]), *CASES[5:7]], ids=str
)
def test_gradients_in_hip(place, case):
    check_gradients(case, place.compile)


@pytest.mark.architectures(*EACH_MATRIX_CORE)
def test_bfloat16_gradients_in_hip(place):
    check_gradients(Case(70, 40, causal=True, dropout=0.25), place.compile, torch.bfloat16, 2e-2)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_no_score_matrix_is_saved(dropout):
    q = torch.randn(1, 2, 512, 8, requires_grad=True)
    attend = natively(lambda q: F.scaled_dot_product_attention(q, q, q, dropout_p=dropout))
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        attend(q).sum().backward()
    assert max(sizes) <= q.numel()


def test_dropout_keeps_the_strides_of_eager():
    def attend(q):
        return F.scaled_dot_product_attention(q, q, q, dropout_p=0.5).view(6, 5, 8)

    q = torch.randn(2, 5, 3, 8).transpose(1, 2)
    assert natively(attend)(q).stride() == attend(q).stride()


@pytest.mark.parametrize("keys", [100, 300])
@pytest.mark.parametrize("poisoned", [1, 2])
def test_a_nan_spreads_from_keys_that_a_mask_hides(keys, poisoned):
    args = torch.randn(3, 1, 2, keys, 8)
    args[poisoned, 0, 1, -1] = math.nan
    mask = torch.ones(keys, keys, dtype=torch.bool).tril()
    check(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask), *args)
