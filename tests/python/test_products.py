"""Matrix products and convolutions with their epilogues, against float64."""

import random

import pytest
import torch
import torch.nn.functional as F

import braze
from random_programs import HOST_ISAS

SIZES = [1, 2, 3, 4, 5, 7, 16, 17, 49, 64, 100, 197, 530, 1100]


def assert_right_with_any_threads(compiled, fn, args):
    """The result is also the same, bit for bit, with each number of threads."""
    expected = fn(*(arg.double() for arg in args))
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 3, 16):
            torch.set_num_threads(threads)
            results.append(compiled(*args))
    finally:
        torch.set_num_threads(before)
    scale = float(expected.abs().max())
    torch.testing.assert_close(results[0].double(), expected, rtol=0, atol=3e-6 * scale + 1e-6)
    assert all(torch.equal(results[0], other) for other in results[1:])


def check(fn, args, isa):
    torch.compiler.reset()
    compiled = braze.compile(fn, isa=isa, fallback=False, dynamic=False)
    assert_right_with_any_threads(compiled, fn, args)


def seeds(quick, in_all):
    marks = [[] if seed < quick else [pytest.mark.slow] for seed in range(in_all)]
    return [pytest.param(seed, marks=marks[seed]) for seed in range(in_all)]


@pytest.mark.parametrize("seed", seeds(18, 90))
def test_random_matrix_product(seed):
    choose = random.Random(seed).choice
    rows, columns, depth = choose(SIZES), choose(SIZES), choose([*SIZES, 2500])
    batch = choose([(), (), (3,), (2, 2)])
    a = torch.randn(*batch, rows, depth + 3)[..., :depth]
    b = torch.randn(*choose([(), batch]), columns, depth).mT
    b = choose([b, b.contiguous()])
    epilogue = choose([lambda y, bias, r: y, lambda y, bias, r: (y + bias).relu() - r])
    args = (a, b, torch.randn(columns), torch.randn(*batch, rows, columns))
    check(lambda a, b, *rest: epilogue(a @ b, *rest), args, HOST_ISAS[seed % len(HOST_ISAS)])


@pytest.mark.parametrize("seed", seeds(18, 120))
def test_random_convolution(seed):
    choose = random.Random(seed).choice
    rank = choose([1, 2, 2, 2, 3])
    inputs, outputs = choose([1, 3, 16, 40, 200]), choose([1, 5, 16, 70, 300])
    groups = choose([1, 1, inputs])
    filters = [choose([1, 2, 3, 3, 5 if rank < 3 else 3]) for _ in range(rank)]
    stride, padding, dilation = (
        [choose(v) for _ in filters] for v in ([1, 1, 2], [0, 1, 3], [1, 1, 2])
    )
    extents = [
        (f - 1) * d + choose([1, 4, 30 // rank**2]) for f, d in zip(filters, dilation, strict=True)
    ]
    weight = torch.randn(outputs if groups == 1 else inputs, inputs // groups, *filters)
    weight = choose([weight, weight.movedim(1, -1).contiguous().movedim(-1, 1)])
    convolve = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]

    def fn(image, weight, bias):
        return convolve(image, weight, bias, stride, padding, dilation, groups).relu()

    args = (torch.randn(choose([1, 3]), inputs, *extents), weight, torch.randn(len(weight)))
    check(fn, args, HOST_ISAS[seed % len(HOST_ISAS)])


def test_one_compile_serves_few_and_many_rows():
    def fn(x, weight, bias):
        return F.gelu(F.linear(x, weight, bias))

    compiled = braze.compile(fn, fallback=False, dynamic=True)
    weight, bias = torch.randn(150, 70), torch.randn(150)
    for rows in (37, 2, 4, 5, 1500):
        assert_right_with_any_threads(compiled, fn, (torch.randn(rows, 70), weight, bias))


@torch.no_grad()
def test_pointwise_work_after_a_product_needs_no_step_of_its_own():
    linear, conv = torch.nn.Linear(32, 48), torch.nn.Conv2d(8, 8, 3, padding=1)
    image = torch.randn(2, 8, 9, 9).contiguous(memory_format=torch.channels_last)
    for fn, x, kind in (
        (lambda x: F.silu(linear(x)) * 2, torch.randn(3, 20, 32), "matmul"),
        (lambda x: (conv(x) + x).relu(), image, "conv"),
    ):
        assert [kernel.kind for kernel in braze.explain(fn, x).kernels] == [kind]


def test_an_epilogue_does_not_overwrite_the_products_operand():
    def fn(x, weight):
        return x.add_(x @ weight)

    x, weight = torch.randn(300, 200), torch.randn(200, 200)
    expected = fn(x.clone(), weight)
    torch.testing.assert_close(braze.compile(fn)(x, weight), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_changed_weights_are_seen():
    model, x = torch.nn.Linear(64, 64), torch.randn(20, 64)
    compiled = braze.compile(lambda x: model(x), fallback=False)
    compiled(x)
    model.weight.data.mul_(2)
    torch.testing.assert_close(compiled(x), model(x))
