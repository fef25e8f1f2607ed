"""Optimizer steps and gradient clipping."""

import functools

import pytest
import torch

import braze
from eager import check

SHAPES = [(70, 33), (33,), (), (70, 33), (5, 3, 3, 3), (300, 200)]
OPTIMIZERS = {
    "SGD": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.01),
    "Adam": functools.partial(torch.optim.Adam, amsgrad=True),
    "AdamW": functools.partial(torch.optim.AdamW, weight_decay=0.1),
}


def weights_with_gradients():
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for shape in SHAPES]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return weights


@pytest.mark.parametrize(
    ("name", "foreach"), [*((name, None) for name in OPTIMIZERS), ("SGD", True)]
)
def test_steps_match_eager_while_the_rate_changes(name, foreach):
    ours, theirs = weights_with_gradients(), weights_with_gradients()
    addresses = [weight.data_ptr() for weight in ours]
    rate = torch.tensor(0.1)
    optimizer = OPTIMIZERS[name](ours, lr=rate, foreach=foreach)
    reference = OPTIMIZERS[name](theirs, lr=0.1)
    step = braze.compile(optimizer.step, fallback=False)
    graphs = braze.stats()["graphs_compiled"]
    for k in range(5):
        reference.param_groups[0]["lr"] = float(rate.fill_(0.1 / (k + 1)))
        # The first step also creates the state.
        with torch.compiler.set_stance("fail_on_recompile" if k > 1 else "default"):
            step()
        reference.step()
        torch.testing.assert_close(ours, theirs)
    assert braze.stats()["graphs_compiled"] > graphs
    assert [weight.data_ptr() for weight in ours] == addresses


@pytest.mark.parametrize(
    "name",
    [
        *OPTIMIZERS,
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop")
        ),
    ],
)
def test_a_warm_up_starts_from_a_rate_of_zero(name):
    def train(wrap, rate):
        weight = torch.arange(6.0, requires_grad=True)
        weight.grad = torch.tensor([0, 1, 0, -2, 0, 3.0])
        optimizer = (OPTIMIZERS.get(name) or getattr(torch.optim, name))([weight], lr=rate)
        step = wrap(optimizer.step)
        for value in (0, 0, 0.1, 0.1):
            optimizer.param_groups[0]["lr"] *= 0
            optimizer.param_groups[0]["lr"] += value
            step()
        return weight

    torch.testing.assert_close(train(braze.compile, torch.tensor(0.0)), train(lambda f: f, 0.0))


@pytest.mark.parametrize(("name", "foreach"), [("SGD", None), ("Adam", True), ("AdamW", None)])
def test_a_step_is_a_few_kernels_however_many_tensors(name, foreach):
    ours, theirs = ([*weights_with_gradients(), *weights_with_gradients()] for _ in range(2))
    optimizer, reference = (OPTIMIZERS[name](x, lr=0.1, foreach=foreach) for x in (ours, theirs))
    for step in (optimizer.step, reference.step, reference.step):
        step()
    assert 1 <= len(braze.explain(optimizer.step, fallback=False).kernels) <= 4
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("order", [2, float("inf")])
def test_gradient_clipping(order):
    def clip(weights):
        return torch.nn.utils.clip_grad_norm_(weights, 0.5, order)

    ours, theirs = weights_with_gradients(), weights_with_gradients()
    torch.testing.assert_close(braze.compile(clip, fallback=False)(ours), clip(theirs))
    torch.testing.assert_close([w.grad for w in ours], [w.grad for w in theirs])
    assert 1 <= len(braze.explain(clip, ours, fallback=False).kernels) <= 4


def test_list_ops():
    def fn(xs, ys, t):
        return (
            torch._foreach_add(xs, ys, alpha=2),
            torch._foreach_mul(xs, t),
            torch._foreach_div(xs, [2.0, 3]),
            torch._foreach_pow(2.0, xs),
            torch._foreach_maximum(xs, 0.1),
            torch._foreach_minimum(xs, ys),
            torch._foreach_lerp(xs, ys, 0.3),
            torch._foreach_addcdiv(xs, ys, ys, [0.5, 2.0]),
            torch._foreach_norm(xs, 1),
            torch._foreach_sign(xs),
            torch._foreach_zero_(ys),
        )

    xs, ys = ([torch.randn(3, 17), torch.randn(5).double()] for _ in range(2))
    check(fn, xs, ys, torch.tensor(1.5))
