"""Layouts and aliasing of inputs and results, and mutation."""

import dataclasses
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import braze
from braze import _core
from braze._torch import tensors
from braze._translate.translator import Translator
from braze.options import parse_options
from eager import assert_same, check


def shared(x):
    y = x + 1
    return y, y, y.t(), y[1:, ::2], y[2].expand(3, -1), *y.split(2)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        shared,
        lambda x: (x, x[1], x.t(), x + 0, x.clone(), x * 1),
        lambda x: (x.sin(), x.sin()),
        lambda x: ((x * 2).t(), (x * 3)[:, -1], (x * 4).flatten(), x.sum(0).expand(2, -1)),
        lambda x: ((x * 2).view(torch.int32)[1:], (x * 3).as_strided((2, 2), (1, 1), 3)),
        lambda x: (x.t() * 2, None, 3, torch.tensor([1.0, 2.0]), x[:0] + 1, x.sum()),
    ],
)
def test_results_have_eagers_layout_and_aliasing(fn, dynamic):
    check(fn, torch.randn(4, 6), dynamic=dynamic)


def test_results_are_ordinary_tensors():
    compiled = braze.compile(lambda x: (x + 1, torch.tensor([1.0, 2.0])), fallback=False)
    result, constant = compiled(torch.ones(3))
    assert result.resize_(1000)[:3].tolist() == [2, 2, 2]
    constant.zero_()
    assert compiled(torch.ones(3))[1].tolist() == [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(9, 11)[2:, 1::2],
        lambda: torch.randn(5).expand(3, 5),
        lambda: torch.randn(20).unfold(0, 5, 2),
        lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        lambda: torch.randn(0, 3),
        lambda: torch.tensor(2.0),
        lambda: torch.nn.Parameter(torch.randn(4)),
    ],
)
def test_inputs_of_any_layout(make):
    check(lambda x: x * 2 + 1, make())


def test_as_strided_sees_the_storage_of_an_input():
    def fn(x):
        return x.as_strided((3,), (2,), 4) * 2, x[1:].as_strided((9,), (1,)) + 1

    storage = torch.arange(20.0)
    compiled = check(fn, storage[2:10])
    assert_same(compiled, fn, storage[4:12])


def test_a_negated_view_as_input():
    def fn(x):
        return x * 2 + 1

    z = torch.randn(9, dtype=torch.cfloat)
    compiled = check(fn, z.conj().imag)
    assert_same(compiled, fn, z.imag)


@pytest.mark.parametrize("offset", [0, 3])
def test_a_zero_tensor_as_input(offset):
    zeros = torch._efficientzerotensor(9)[offset:]
    x = torch.randn(zeros.shape)
    assert torch.equal(braze.compile(lambda x, z: x - 2 * z, fallback=False)(x, zeros), x)


@pytest.mark.parametrize(
    "gradient",
    [
        lambda: torch.randn(4, 3).t(),
        lambda: torch.ones(()).expand(3, 4),
        lambda: torch.randn(3, 4)._neg_view(),
        lambda: torch._efficientzerotensor(3, 4),
    ],
)
def test_gradients_that_no_guard_has_seen(gradient):
    x, g = torch.randn(3, 4, requires_grad=True), gradient()
    ours = torch.autograd.grad(braze.compile(lambda x: x.sin(), fallback=False)(x), x, g)
    torch.testing.assert_close(ours[0], x.cos() * g.clone())


def scale_row(cache, row, x):
    cache[row] = x * 2
    return cache.sum(0)


def swap(a, b):
    kept = a.clone()
    a.copy_(b)
    b.copy_(kept)


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (lambda x: x.mul_(2), lambda: [torch.randn(3, 4).t()]),
        (lambda x: (x + 1, x.zero_()[1]), lambda: [torch.randn(6, 4)[2:, ::2]]),
        (lambda x: x.copy_(x.t().clone()), lambda: [torch.randn(5, 5)]),
        (lambda x, y: x.copy_(y), lambda: [torch.zeros(2, 3).long(), torch.randn(3) * 9]),
        (scale_row, lambda: [torch.randn(5, 4), torch.tensor([3]), torch.randn(1, 4)]),
        (swap, lambda: [torch.randn(7), torch.randn(7)]),
        (lambda a, b: a.add_(1) * b, lambda: [torch.randn(7)] * 2),
        (lambda a, b: a.add_(1) * b, lambda: list(torch.randn(8).unfold(0, 7, 1))),
    ],
)
def test_mutation(fn, make):
    check(fn, *make())


def put(cache, index, values):
    cache[index] = values


ALL = slice(None)
CACHE_WRITES = {
    "index": lambda c, new, at, n: put(c, (ALL, ALL, at), new),
    "index_copy": lambda c, new, at, n: c.index_copy_(2, at, new),
    "scatter": lambda c, new, at, n: c.scatter_(2, at.expand_as(new), new),
    "slice": lambda c, new, at, n: put(c, (ALL, ALL, slice(n, n + 1)), new),
    "layers": lambda c, new, at, n: [c[k].index_copy_(1, at, new[k]) for k in range(2)],
    "transposed": lambda c, new, at, n: c.transpose(1, 2).index_add_(1, at, new.transpose(1, 2)),
    "reshaped": lambda c, new, at, n: c.flatten(0, 1).index_copy_(1, at, new.flatten(0, 1)),
    "transposed layer": lambda c, new, at, n: put(c[1].mT, (ALL, ALL, at), new[1].mT),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CACHE_WRITES)
def test_a_cache_is_written_in_place(name, dynamic):
    def step(cache, new, at, n):
        CACHE_WRITES[name](cache, new, at, n)
        return torch.nn.functional.scaled_dot_product_attention(new, *[cache[:, :, : n + 1]] * 2)

    args = torch.randn(2, 3, 1024, 16), torch.randn(2, 3, 1, 16), torch.tensor([5]), 5
    check(step, *args, dynamic=dynamic)
    kernels = braze.explain(step, *args, dynamic=dynamic).kernels
    assert sum(kernel.bytes for kernel in kernels) < args[0].nbytes / 10


def add_then_read(a, b):
    a.add_(b * 2)
    return a * b


def assert_runs_in_pytorch(fn, traced, later, reason):
    """A call on `later` gets eager's answer and one warning. One on `traced` stays compiled."""
    strict = check(fn, *traced)
    with pytest.raises(braze.UnsupportedError, match=reason):
        strict(*later)
    compiled = check(fn, *traced, options={"fallback": True})
    before = braze.stats()["fallbacks"]
    with pytest.warns(braze.FallbackWarning, match=reason):
        assert_same(compiled, fn, *later)
    counted = braze.stats()["fallbacks"]
    assert_same(compiled, fn, *later)
    assert before < counted == braze.stats()["fallbacks"]
    assert_same(strict, fn, *traced)


@pytest.mark.parametrize(
    "views", [lambda x: (x[:5], x[:5].t()), lambda x: (x[1:], x[:-1]), lambda x: (x[:5], x[:5])]
)
def test_inputs_that_overlap_only_in_a_later_call(views):
    apart = views(torch.randn(6, 5))[0], views(torch.randn(6, 5))[1]
    assert_runs_in_pytorch(add_then_read, apart, views(torch.randn(6, 5)), "overlaps another")


def test_overlap_with_an_input_whose_change_needs_a_gradient():
    def gradient(fn, overlap):
        leaf = torch.arange(6.0, requires_grad=True)
        x = leaf * 1
        result = fn(x[1:], (x if overlap else leaf * 2)[:-1].detach())
        return result, torch.autograd.grad(result.sum(), leaf)

    def fn(a, b):
        return a.add_(1) + b

    compiled = braze.compile(fn)
    torch.testing.assert_close(gradient(compiled, False), gradient(fn, False))
    with pytest.warns(braze.FallbackWarning):
        torch.testing.assert_close(gradient(compiled, True), gradient(fn, True))


@pytest.mark.parametrize(
    "later",
    [lambda x: (x[2:], x[:-2]), lambda x: (x[1:-1], x.clone()[:-2]), lambda x: (x[1:-1], x[2:])],
)
def test_inputs_that_overlap_differently_in_a_later_call(later):
    x = torch.randn(9)
    assert_runs_in_pytorch(add_then_read, (x[1:-1], x[:-2]), later(x), "as they did when traced")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("traced_apart", [False, True])
def test_views_that_interleave_stay_compiled(traced_apart, dynamic):
    first = torch.randn(7, 2, 3, 5)
    other = first.clone() if traced_apart else first
    compiled = braze.compile(add_then_read, dynamic=dynamic, fallback=False)
    compiled(first[:, 0], other[:, 1])
    cache = torch.randn(9 if dynamic else 7, 2, 3, 5)
    expected = cache.clone()
    torch.testing.assert_close(
        compiled(cache[:, 0], cache[:, 1]), add_then_read(expected[:, 0], expected[:, 1])
    )
    torch.testing.assert_close(cache, expected)


def test_inputs_that_are_only_read_may_overlap():
    def fn(total, a, b):
        return total.add_(a * b)

    x = torch.randn(8)
    assert_same(check(fn, *(torch.randn(7) for _ in range(3))), fn, torch.randn(7), x[1:], x[:-1])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.as_strided((3,), (2,), 3).mul_(2) + 1,
        lambda x: x.mul_(2).as_strided((3,), (2,), 3) + 1,
        lambda x: (torch.as_strided(x, (3,), (2,), 3) + 1, x.zero_()),
    ],
)
def test_as_strided_on_a_changed_input_counts_from_the_start_of_its_storage(fn):
    part = torch.randn(20)[2:10]
    assert_runs_in_pytorch(fn, [torch.randn(8)], [part], "as_strided")
    torch.compiler.reset()
    compiled = braze.compile(fn)
    with pytest.warns(braze.FallbackWarning, match="as_strided"):
        assert_same(compiled, fn, part)
    assert_same(compiled, fn, torch.randn(8))


def test_only_changed_inputs_get_a_new_version():
    compiled = braze.compile(lambda x, y: x.add_(y).sum(), fallback=False)
    weight, x, y = torch.randn(3, requires_grad=True), torch.randn(3), torch.randn(3)
    saved_x, saved_y = (weight * x).sum(), (weight * y).sum()
    compiled(x, y)
    saved_y.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved_x.backward()


def test_changed_weights_are_seen():
    model, x = torch.nn.Linear(4, 3).requires_grad_(False), torch.randn(2, 4)
    compiled = check(model, x)
    model.weight.data.mul_(2)
    assert_same(compiled, model, x)


def unguarded(fn, *args):
    """The boxed function itself, which no guard protects."""
    module = make_fx(torch.func.functionalize(fn), tracing_mode="fake")(*args)
    return Translator(module, pytest.fail, pytest.fail, lambda *_: False, pytest.fail).compile(
        module.graph, parse_options({}), inputs_may_be_lazy=True
    )


@pytest.mark.parametrize("exchange", [True, False])
def test_inputs_with_other_strides_are_copied_in_and_out(exchange, monkeypatch):
    if not exchange:
        functions = dataclasses.replace(tensors.Functions(), exchange_api=None)
        monkeypatch.setattr(tensors, "FRAMEWORK", _core.Framework(functions))

    def fn(x, y):
        return x.add_(y) * 2

    compiled = unguarded(fn, torch.ones(3, 4), torch.ones(3, 4))
    for x in (torch.randn(3, 4), torch.randn(4, 3).t()):
        y = torch.randn(4).expand(3, 4)
        assert_same(lambda *args: compiled(list(args))[0], fn, x, y, layouts=False)


@pytest.mark.parametrize(
    "arguments", [[], [torch.ones(4)], [torch.ones(3).long()], [torch.ones(3, device="meta")], [3]]
)
def test_arguments_that_cannot_fit_are_an_error(arguments):
    compiled = unguarded(lambda x: x + 1, torch.ones(3))
    with pytest.raises((RuntimeError, TypeError, ValueError, BufferError)):
        compiled(list(arguments))
    assert compiled([torch.ones(3)])[0].tolist() == [2, 2, 2]


def test_inputs_with_no_base_may_share_a_part_of_a_storage():
    def fn(a, b):
        return a.add_(1) * b

    x = torch.randn(8)
    # Releases of PyTorch differ in whether they trace this case right.
    with warnings.catch_warnings(action="ignore", category=braze.FallbackWarning):
        assert_same(braze.compile(fn), fn, x[:4], x[:4])


def test_overlap_is_found_inside_a_subclass():
    def fn(a, b):
        return a.add_(1) * b

    def pair(x):
        return TwoTensor(*x)

    compiled, x = braze.compile(fn), (torch.ones(4), torch.ones(4))
    compiled(*(pair([torch.ones(4), torch.ones(4)]) for _ in range(2)))
    with pytest.warns(braze.FallbackWarning, match="overlaps"):
        assert compiled(pair(x), pair(x)).a.tolist() == [4] * 4


def test_overlap_is_found_for_an_input_that_only_the_backward_pass_changes():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, count, factor):
            ctx.save_for_backward(count, factor)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            count, factor = ctx.saved_tensors
            count.add_(1)
            return gradient * factor, None, None

    compiled = braze.compile(lambda *args: Counted.apply(*args), fullgraph=True)
    x, count = torch.ones(4, requires_grad=True), torch.ones(4)
    compiled(x, torch.ones(4), torch.ones(4))
    with pytest.warns(braze.FallbackWarning, match="overlaps"):
        compiled(x, count, count.data).sum().backward()
    assert x.grad.tolist() == [2] * 4
