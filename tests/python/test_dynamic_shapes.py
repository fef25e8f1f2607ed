"""One compilation serves every size, and numbers work as inputs and results."""

import math

import pytest
import torch

import braze
from eager import assert_same, check


def check_all(fn, *argument_lists, **settings):
    compiled = check(fn, *argument_lists[0], dynamic=True, **settings)
    with torch.compiler.set_stance("fail_on_recompile"):
        for args in argument_lists[1:]:
            assert_same(compiled, fn, *args)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.softmax(-1) / x.size(0),
        lambda x: torch.cat([x[: x.size(0) // 2], x[1::3]]).flatten() * 2,
        lambda x: x.new_ones(x.size(0) % 3 + 2, x.size(1) ** 2) * x.sum(),
        lambda x: x.new_ones(torch.sym_max(x.size(0), 12), torch.sym_min(x.size(1), 9)),
        lambda x: x * x.size(1) ** -0.5,
        lambda x: x.new_ones(math.ceil(x.size(0) * 0.7) + 2),
        lambda x: x + x.size(0) // (x.size(1) - 8),
        lambda x: x * (x.size(0) > x.size(1)),
        lambda x: (x + 1, x.size(0), x.numel() // 2, x.size(0) / 4, x.size(0) > x.size(1)),
    ],
)
def test_arithmetic_on_sizes(fn):
    check_all(fn, *([torch.randn(shape)] for shape in [(10, 7), (37, 19), (9, 33)]))


def test_ints_and_floats_as_inputs():
    x = torch.randn(5)
    check_all(
        lambda x, n, s: (x * n + n // 3 + n % 4) * s, (x, 7, 0.5), (x, -11, 2.25), (x, 2, -1.5)
    )


def test_strides_and_offsets_that_vary():
    check_all(
        lambda x: (x.sum(0), x[1]),
        [torch.randn(9, 11)[2:, 3:]],
        [torch.randn(20, 8)[5:, 2:]],
    )


def test_the_backward_graph_serves_every_size():
    def fn(x):
        return torch.cat([x, x.sin()]).flatten()[1:].tanh().mean()

    compiled = braze.compile(fn, dynamic=True, fallback=False)
    graphs = braze.stats()["graphs_compiled"]
    for shape in [(3, 5), (7, 18)]:
        x = torch.randn(shape, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(f(x), x) for f in (compiled, fn)))
    assert braze.stats()["graphs_compiled"] == graphs + 2


def test_an_unbacked_size_may_be_zero_or_one():
    def fn(x):
        return x.exp(), x.sum(0)

    compiled = braze.compile(fn, fallback=False)
    x = torch.randn(5, 3)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    compiled(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (0, 1, 9):
            assert_same(compiled, fn, torch.randn(rows, 3))


def test_braze_adds_no_guard():
    def fn(x, w):
        y = torch.nn.functional.layer_norm(x @ w, w.shape[1:])
        return y.transpose(0, 1), y[:, 1:].amax(1)

    def guards(backend):
        found = []

        def recording(module, inputs):
            compiled = torch._dynamo.lookup_backend(backend)(module, inputs)
            environment = torch._guards.TracingContext.get().fake_mode.shape_env
            found.extend(str(guard.expr) for guard in environment.guards)
            return compiled

        torch.compile(fn, backend=recording, dynamic=True)(torch.randn(3, 9, 5), torch.randn(5, 7))
        return set(found)

    assert guards("braze") <= guards("aot_eager")
