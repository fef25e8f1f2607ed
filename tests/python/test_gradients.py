"""Gradients that depend on more than the traced graph: its caller's autocast, loss and tangents."""

import copy
import functools
import itertools
import random
import threading
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._functorch._aot_autograd import graph_compile
from torch.autograd import forward_ad
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_leaves

import braze
import braze._tracing.training
from braze._torch.private import boxed, wrappers
from eager import assert_close_at_scale, seeds

natively = functools.partial(braze.compile, fallback=False)


def gradients(loss_of, *leaves):
    copies = [leaf.clone().requires_grad_() for leaf in leaves]
    loss_of(*copies).backward()
    return [copy.grad for copy in copies]


def test_a_region_with_autocast_off_has_float32_gradients():
    def fn(x, w):
        with torch.autocast("cpu", enabled=False):
            return (x @ w).sin().sum()

    args, autocast = (torch.randn(48, 64), torch.randn(64, 32)), torch.autocast("cpu")
    got = gradients(autocast(natively(fn)), *args)
    torch.testing.assert_close(got, gradients(fn, *args), rtol=1e-4, atol=1e-4)


def several(a, b, c):
    left, right = (a * 2).chunk(2)
    return left.exp(), (right * b).sqrt().view(1, 3), a.argmax(), c.log() + a.norm()


def with_a_break(a, b, c):
    roots = b.sqrt() * a[:3]
    torch._dynamo.graph_break()
    return a.cos(), roots * 2, None, c.sqrt() * roots


def with_a_changed_input(a, b, c):
    def change(state):
        state.add_(b.sqrt())
        return a.sin(), c.log()

    state = a[:3] * 1
    torch._dynamo.graph_break()
    first, second = change(state)
    torch._dynamo.graph_break()
    return first, state, None, second


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", [several, with_a_break, with_a_changed_input])
def test_unused_results_leave_gradients_as_in_eager(fn, dynamic):
    args = torch.rand(6) + 1, torch.tensor([0.0, -1.0, 4.0]), torch.tensor([0.0, 2.0, 3.0])
    choices = [used for n in (1, 2, 3) for used in itertools.combinations((0, 1, 3), n)]
    for _from_the_cache in (False, True):
        torch.compiler.reset()
        compiled = natively(fn, dynamic=dynamic)
        for used in choices:

            def loss_of(run, *leaves, used=used):
                results = run(*leaves)
                return sum(results[k].sum() for k in used)

            got, expected = (
                gradients(functools.partial(loss_of, f), *args) for f in (compiled, fn)
            )
            torch.testing.assert_close(got, expected, equal_nan=True)


@pytest.fixture
def mesh():
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("dynamic", [False, True])
def test_unused_results_add_nothing_to_the_gradient_of_a_dtensor(mesh, dynamic):
    def fn(x, y, z):
        return x * 2, (x.sqrt() + y.log()).to_local(), z.sqrt()

    def gradients_from(run, used):
        x, y = (DTensor.from_local(torch.arange(3.0), mesh).requires_grad_() for _ in "xy")
        z = torch.arange(3.0).requires_grad_()
        results = run(x, y, z)
        torch.autograd.backward([results[k].sum() for k in used])
        return [None if t.grad is None else t.grad.to_local() for t in (x, y)], z.grad

    compiled = natively(fn, dynamic=dynamic)
    # PyTorch refuses a backward pass that leaves a DTensor result unused.
    for used in [(0,), (0, 1), (0, 2), (0, 1, 2)]:
        got, expected = gradients_from(compiled, used), gradients_from(fn, used)
        torch.testing.assert_close(got, expected, equal_nan=True)


def test_a_gradient_that_a_custom_backward_makes_up_is_kept():
    class AddLoss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, loss):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient, torch.ones(())

    def fn(x, w):
        return AddLoss.apply(x * 2, w.square().sum()), w.log()

    args, compiled = (torch.randn(5), torch.tensor([0.0, 3.0])), natively(fn, fullgraph=True)
    got = gradients(lambda *leaves: compiled(*leaves)[0].sum(), *args)
    torch.testing.assert_close(got, gradients(lambda *leaves: fn(*leaves)[0].sum(), *args))


@pytest.mark.parametrize("trains", [False, True])
def test_a_call_with_a_tangent_runs_in_pytorch(trains):
    def fn(x):
        return (x.sin() * x).sum(0)

    x, direction = torch.randn(4, 5, requires_grad=trains), torch.randn(4, 5)
    compiled = braze.compile(fn)
    compiled(x)
    with forward_ad.dual_level():
        compiled(x)
        dual = forward_ad.make_dual(x, direction)
        with pytest.warns(braze.FallbackWarning, match="forward-mode tangent"):
            got = forward_ad.unpack_dual(compiled(dual))
        torch.testing.assert_close(tuple(got), tuple(forward_ad.unpack_dual(fn(dual))))


def test_another_thread_traces_as_if_braze_were_not(monkeypatch):
    def fn(x):
        attended = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return F.interpolate(attended, scale_factor=2.0, mode="bilinear")

    def ops():
        graph = make_fx(fn, tracing_mode="symbolic")(torch.randn(2, 2, 8, 8)).graph
        return [str(node.target) for node in graph.nodes]

    def partition(*args, usual=braze._tracing.training.partition, **kwargs):
        thread = threading.Thread(target=lambda: meanwhile.append(ops()))
        thread.start()
        thread.join()
        return usual(*args, **kwargs)

    meanwhile = []
    monkeypatch.setattr("braze._tracing.training.partition", partition)
    natively(torch.sin, cache=False)(torch.randn(3, requires_grad=True))
    assert meanwhile == [ops()]


def critic():
    layers = nn.utils.parametrizations.spectral_norm(nn.Linear(5, 8)), nn.BatchNorm1d(8), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(8, 1))


def penalized(run, x):
    results = tree_leaves(run(x))
    loss = sum(result.sum() for result in results[:2])
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    return loss + slope.square().sum()


def across_a_break(model, x):
    hidden = x.sin()
    torch._dynamo.graph_break()
    return model(hidden * x)


@pytest.mark.parametrize(
    "fn",
    [
        lambda model, x: model(x),
        lambda model, x: (x * 2).exp(),
        lambda model, x: (*model(x).chunk(2), x.log()),
        across_a_break,
    ],
)
def test_a_gradient_penalty_has_eagers_gradients(fn):
    ours, x = critic(), torch.randn(6, 5)
    theirs = copy.deepcopy(ours)
    compiled = functools.partial(braze.compile(fn), ours)
    with pytest.warns(braze.FallbackWarning, match="create_graph=True"):
        got = [gradients(functools.partial(penalized, compiled), x) for _ in range(2)]
    eager = functools.partial(fn, theirs)
    expected = [gradients(functools.partial(penalized, eager), x) for _ in range(2)]
    for found, model in ((got, ours), (expected, theirs)):
        found += [[weight.grad for weight in model.parameters()], model.state_dict()]
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("fn", "options", "cause"),
    [(F.dropout, {}, "random op"), (torch.exp, {"fallback": False}, "create_graph=True")],
)
def test_a_second_gradient_that_is_out_of_reach_is_refused(fn, options, cause):
    with pytest.raises(braze.UnsupportedError, match=cause):
        penalized(braze.compile(lambda x: fn(x), **options), torch.ones(4, requires_grad=True))


def test_inputs_are_let_go_after_the_backward_pass():
    x = torch.ones(4, requires_grad=True) * 2
    loss, watched = natively(lambda x: (x + 1).sum())(x), weakref.ref(x)
    del x
    loss.backward()
    assert watched() is None


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("padding", [None, 2])
def test_sparse_gradients_work_and_say_why_they_fall_back(padding, dynamic):
    indices, weight = torch.tensor([1, 2, 2, 7]), torch.randn(10, 4)

    def fn(weight):
        return F.embedding(indices, weight, padding, sparse=True).sin().sum()

    with warnings.catch_warnings(action="ignore"):
        before = braze.stats()["fallbacks"]
        (got,) = gradients(braze.compile(fn, dynamic=dynamic), weight)
        assert got.is_sparse and braze.stats()["fallbacks"] > before
        torch.testing.assert_close(got.to_dense(), gradients(fn, weight)[0].to_dense())
        torch.compiler.reset()
        with pytest.raises(Exception, match=r"braze (has no|cannot compile a graph:.*) sparse"):
            gradients(natively(fn, dynamic=dynamic), weight)


def test_a_wrapper_that_braze_does_not_know_is_not_skipped(monkeypatch):
    calls, usual = [], graph_compile.RuntimeWrapper.post_compile

    def post_compile(self, *args, **kwargs):
        inner = usual(self, *args, **kwargs)
        return boxed(lambda arguments: calls.append(1) or inner(arguments))

    monkeypatch.setattr(graph_compile.RuntimeWrapper, "post_compile", post_compile)
    monkeypatch.setattr(wrappers, "_KNOWN", wrappers._KNOWN - {"RuntimeWrapper"})
    natively(torch.sin, cache=False)(torch.ones(3))
    assert calls


@pytest.mark.parametrize("budget", [1.0, 0.0])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_the_backward_pass_reads_a_changed_input_as_it_was(budget, needs_gradient):
    def fn(x, state):
        y = (x + state[:4]).sin() + state[2:].clone().cos()
        state.mul_(3)
        return y.sum()

    def loss_of(run, x, start):
        return run(x, (start if needs_gradient else start.detach()) * 1)

    args = torch.randn(4), torch.randn(6)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        got = gradients(functools.partial(loss_of, natively(fn)), *args)
    torch.testing.assert_close(got, gradients(functools.partial(loss_of, fn), *args))


@pytest.mark.parametrize("seed", seeds(12, 240))
def test_random_resizing(seed):
    choose = random.Random(seed).choice
    settings = {"mode": choose(["nearest", "nearest-exact", "bilinear", "bilinear", "bicubic"])}
    if settings["mode"].startswith("bi"):
        settings |= {
            "align_corners": choose([False, False, True]),
            "antialias": choose([False, False, True]),
        }
    if choose([False, True]):
        settings["scale_factor"] = choose([2, 4, 0.5, 1.05, 3]), choose([2, 2.1, 0.4, 1, 8])
    else:
        settings["size"] = choose([2, 7, 12, 40]), choose([3, 20, 33, 700])
    x = torch.randn(2, 3, choose([3, 6, 20]), choose([5, 10, 333]))
    x = x.contiguous(memory_format=choose([torch.contiguous_format, torch.channels_last]))

    def fn(x):
        return F.interpolate(x, **settings)

    seed = torch.randn(fn(x).shape)
    compiled = braze.compile(fn, fallback=False, dynamic=False)
    got, wanted = (gradients(lambda x, f=f: (f(x) * seed).sum(), x)[0] for f in (compiled, fn))
    assert_close_at_scale(got, wanted, 1e-4)


@pytest.mark.parametrize("axis", [0, 2])
def test_weight_norm(axis):
    def fn(direction, length):
        return torch._weight_norm(direction, length, axis).sin().sum()

    direction = torch.randn(6, 4, 5)
    args = direction, torch.norm_except_dim(direction, 2, axis) + 1
    torch.testing.assert_close(gradients(natively(fn), *args), gradients(fn, *args))
