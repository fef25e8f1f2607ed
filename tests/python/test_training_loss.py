"""A language model's loss, whose logits are made a chunk at a time."""

import re

import pytest
import torch
import torch.nn.functional as F

import braze
from eager import assert_close_at_scale
from test_training import natively, saved_by

ROWS, WIDTH, CLASSES = 2 * 401, 24, 1500


def arguments(dtype=torch.float32, frozen=()):
    shapes = {"x": (2, ROWS // 2, WIDTH), "w": (CLASSES, WIDTH), "b": (CLASSES,)}
    leaves = [torch.randn(s, dtype=dtype, requires_grad=n not in frozen) for n, s in shapes.items()]
    targets = torch.randint(CLASSES, (ROWS,))
    targets[::5] = -100
    return *leaves, targets


def loss(logits, targets, **settings):
    return F.cross_entropy(logits.reshape(-1, CLASSES), targets, **settings)


def plain(x, w, b, y):
    return loss(F.linear(x.sin(), w, b), y)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x * 1

    @staticmethod
    def backward(_context, gradient):
        return (gradient * 1e3).tanh()


def check(fn, args, chunked, compile_it=natively):
    compiled = compile_it(fn)
    leaves = [x for x in args if x.requires_grad]
    results = []
    for each in (compiled, fn):
        value = each(*args)
        results.append([value, *torch.autograd.grad(value, leaves, torch.full_like(value, 0.3))])
    for got, wanted in zip(*results, strict=True):
        assert got.stride() == wanted.stride()
        assert_close_at_scale(got, wanted, 1e-5)
    if chunked:
        assert sum(x.numel() for x in saved_by(compiled, *args)) < ROWS * CLASSES / 4


CHUNKED = {
    "mean": plain,
    "sum": lambda x, w, b, y: loss(F.linear(x, w, b), y, reduction="sum") / (y >= 0).sum(),
    "no bias": lambda x, w, b, y: loss(F.linear(x, w), y) + b.square().mean(),
    "soft cap": lambda x, w, b, y: loss((F.linear(x, w, b) / 3).tanh() * 3, y),
    "tied": lambda x, w, b, y: loss(F.linear(x + w[y.abs()].view_as(x), w, b), y),
    "row-major weight": lambda x, w, b, y: loss(x @ (w + b[:, None]).T.contiguous(), y),
    "column-major input": lambda x, w, b, y: loss(
        F.linear(x.view(ROWS, WIDTH).T.contiguous().T, w, b), y
    ),
    "two heads": lambda x, w, b, y: plain(x, w, b, y) * plain(x * 2, w, b, y.flip(0)),
}
WHOLE = {
    "each row": lambda x, w, b, y: loss(F.linear(x, w, b), y, reduction="none"),
    "smoothed": lambda x, w, b, y: loss(F.linear(x, w, b), y, label_smoothing=0.1),
    "weighted": lambda x, w, b, y: loss(F.linear(x, w, b), y, weight=b.detach().abs()),
    "logits used twice": lambda x, w, b, y: loss(z := F.linear(x, w, b), y) + z.mean(),
    "learned temperature": lambda x, w, b, y: loss(F.linear(x, w) * b[0], y),
    "clipped gradient": lambda x, w, b, y: loss(Clipped.apply(F.linear(x, w, b)), y),
}


@pytest.mark.parametrize("name", [*CHUNKED, *WHOLE])
def test_loss_and_gradients(name):
    check((CHUNKED | WHOLE)[name], arguments(), name in CHUNKED)


@pytest.mark.parametrize("frozen", ["x", "wb"])
def test_some_operands_need_no_gradient(frozen):
    check(plain, arguments(torch.float64, frozen), chunked=True)


def test_a_wide_layer_saves_its_gradients_and_no_logits():
    x, w, b = (torch.randn(s, requires_grad=True) for s in [(ROWS, 400), (CLASSES, 400), CLASSES])
    saved = saved_by(natively(plain), x, w, b, torch.randint(CLASSES, (ROWS,)))
    large = sorted(tuple(each.shape) for each in saved if each.numel() > CLASSES)
    assert large == [x.shape, x.shape, w.shape]


def test_gradients_are_zero_where_every_target_is_ignored():
    *leaves, targets = arguments()
    for fn in (CHUNKED["mean"], CHUNKED["sum"]):
        value = natively(fn)(*leaves, torch.full_like(targets, -100))
        assert value.isnan()
        assert not any(x.any() for x in torch.autograd.grad(value, leaves))


def test_backward_runs_twice():
    *leaves, targets = arguments()
    value = natively(plain)(*leaves, targets)
    first = torch.autograd.grad(value, leaves, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(value, leaves), first, rtol=0, atol=0)


def test_a_target_out_of_range_raises():
    *leaves, targets = arguments()
    targets[-1] = CLASSES
    with pytest.raises(IndexError):
        natively(plain)(*leaves, targets)


def test_dynamic_rows():
    check(plain, arguments(), False, lambda fn: braze.compile(fn, dynamic=True, fallback=False))


def test_a_sum_of_matmuls_grows_in_its_output():
    def fn(a, b):
        return a[0] @ b[0] + a[1] @ b[1] + a[2] @ b[2]

    args = torch.randn(3, 70, 50), torch.randn(3, 50, 90)
    assert_close_at_scale(natively(fn)(*args), fn(*args), 1e-5)
    steps = [kernel.loops for kernel in braze.explain(fn, *args).kernels]
    written = [re.findall(r"(?:result|store) (b\d+)", loops)[-1] for loops in steps]
    assert written == written[:1] * 3
