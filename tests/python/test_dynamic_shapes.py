"""One compilation serves every size, and numbers work as inputs and results."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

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


def attend_with_a_growing_cache(x):
    past, new = x[:, :, :-1], x[:, :, -1:] * 2
    keys = torch.cat([past, new], 2)
    return F.scaled_dot_product_attention(new, keys, keys), keys


def causal_mask(x):
    positions = torch.arange(x.size(2))
    return F.scaled_dot_product_attention(x, x, x, positions[:, None] >= positions)


SIZED = {
    "convolution": lambda x: F.conv2d(x, x.new_ones(6, 4, 3, 2), stride=2, padding=(1, 2)).relu(),
    "transposed": lambda x: F.conv_transpose1d(x.flatten(2), x.new_ones(4, 2, 3), stride=2),
    "pooling": lambda x: (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2)),
    "adaptive": lambda x: (F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_max_pool2d(x, 2)),
    "slices": lambda x: (
        x[:, :, -12:] + 1,
        x[:, :, 2:15] * 2,
        x[..., -99:-2:3] - 1,
        x[:, :, 12:] / 2,
    ),
    "arange": lambda x: (torch.arange(x.size(2), 1, -2), torch.linspace(0, 1, x.size(3))),
    "float arange": lambda x: torch.arange(0, x.size(2) / 2, 0.5) / x.size(3),
    "reshape": lambda x: x.transpose(1, 2).reshape(-1, 2, x.size(3)).softmax(0).view(-1, x.size(2)),
    "padding": lambda x: (F.pad(x, (1, -2, 3, 0), "reflect"), x.roll(x.size(2) // 2, 2), x.tril(1)),
    "resizing": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "sorting": lambda x: (x.topk(x.size(3) // 2).values, x.median(2).values, x.cumsum(2)),
    "norms": lambda x: (F.group_norm(x, 2), F.layer_norm(x, x.shape[2:]), x.std(2)),
    "repeats": lambda x: (
        x.repeat(1, 1, 2, x.size(0)),
        x.repeat_interleave(2, 2),
        x.chunk(2, 3)[1] + 1,
    ),
    "windows": lambda x: F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1),
    "masked attention": causal_mask,
    "growing cache": attend_with_a_growing_cache,
}


@pytest.mark.parametrize("name", SIZED)
def test_no_more_recompiles_than_pytorch_itself_needs(name):
    fn = SIZED[name]
    shapes = [(2, 4, 9, 7), (3, 4, 20, 18), (5, 4, 6, 33), (2, 4, 13, 8)]

    def compilations(backend):
        torch.compiler.reset()
        counter = CompileCounterWithBackend(backend)
        compiled = torch.compile(fn, backend=counter, dynamic=True, fullgraph=True)
        for shape in shapes:
            assert_same(compiled, fn, torch.randn(shape), rtol=1e-4, atol=1e-4)
        return counter.frame_count

    fallbacks = braze.stats()["fallbacks"]
    ours = compilations("braze")
    assert ours == 1 or ours <= compilations("aot_eager")
    assert braze.stats()["fallbacks"] == fallbacks
