import pytest
import torch
import torch.nn.functional as F

import braze
from op_checks import INF, NAN, check, randint, randn

ORDER_STATISTICS = [
    lambda x: (x.max(), x.min(), x.amax((0, 2)), x.amin(1, True), *x.aminmax(dim=2)),
    lambda x: (*x.max(1), *x.min(-1, True), x.argmax(), x.transpose(0, 2).argmin(), x.argmax(0)),
    lambda x: (*x.cummax(2), *x.cummin(0)),
    lambda x: (*x.sort(stable=True), *x.sort(dim=1, descending=True, stable=True)),
    lambda x: (x.topk(3)[0], x.topk(2, 1, False)[0], x.kthvalue(2)[0]),
    lambda x: (x.median(), x.median(2)[0], x.nanmedian(), x.nanmedian(1)[0]),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_order_statistics_with_ties_and_nan(dtype):
    x = randint(-4, 5, 3, 5, 19, dtype=dtype)
    if dtype.is_floating_point:
        x[0, 1, 3] = x[0, 1, 17] = x[2, 4, 0] = NAN
        x[1, 2] = -INF
    check(ORDER_STATISTICS, x, rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_sums_and_moments(dynamic):
    cases = [
        lambda x: (x.sum(), x.sum((0, 2), True), x.mean(), x.mean(1), x.prod(0), x.nansum(1)),
        lambda x: (x.var(), x.std(1), *torch.var_mean(x + 100, (0, 2), correction=0)),
        lambda x: (x.double().var(2), x.logsumexp(1), x[0].trace(), x.sum(0, dtype=torch.float64)),
        lambda x: (x.norm(), x.norm(1, 0), x.norm(INF, 1), x.norm(0, 2), x.norm(3, (0, 1))),
        lambda x: (x.cumsum(2), x.cumprod(0), x.logcumsumexp(1), (x > 0).cumsum(1)),
        lambda x: ((x > 1).any(), (x > -1).all(1), (x > 2).any((0, 1)), x.int().count_nonzero(2)),
        lambda x: ((x > 0).sum(), *(x > 0).max(0), x.argmax(2), x.to(torch.uint8).any(0)),
    ]
    check(cases, randn(3, 5, 19), dynamic=dynamic)


def test_empty_and_zero_dimensional_tensors():
    cases = [
        lambda e, s: (e.sum(0), e.prod(), e.mean(0), e.any(), e.all(0), e.logsumexp(0), e.norm()),
        lambda e, s: (e.cumsum(0), e.softmax(1), e.t() @ e, e.amax(1), *e.sort(0)),
        lambda e, s: (s.sum(0), s.amax(), s.argmax(), *s.max(0), s.cumsum(0), *s.sort()),
    ]
    check(cases, torch.zeros(0, 3), torch.tensor(2.5))


def test_a_selection_that_turns_out_empty_has_no_maximum():
    largest = torch.compile(lambda x: x[x > 0].max(), backend="braze", fullgraph=True)
    assert largest(torch.tensor([-1.0, 2.0])) == 2
    with pytest.raises(RuntimeError, match="no maximum"):
        largest(torch.tensor([-1.0, -2.0]))


def test_searches():
    cases = [
        lambda s, v: (torch.searchsorted(s, v), torch.searchsorted(s, v, right=True)),
        lambda s, v: (torch.bucketize(v, s[0].clone()), torch.searchsorted(s[0].clone(), 2.5)),
    ]
    check(cases, randint(0, 9, 3, 8).sort()[0], randint(-1, 11, 3, 21, seed=1))


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_and_their_gradients(dynamic):
    def running(x, w, b):
        mean, variance = torch.zeros_like(w), torch.ones_like(w)
        return F.batch_norm(x, mean, variance, w, b, training=True), mean + 0, variance + 0

    cases = [
        lambda x, w, b: F.layer_norm(x.transpose(1, 3), w.shape, w, b),
        lambda x, w, b: (F.layer_norm(x, x.shape[2:]), F.rms_norm(x, x.shape[3:])),
        lambda x, w, b: (F.group_norm(x, 2, w, b), F.instance_norm(x)),
        lambda x, w, b: F.batch_norm(x, b.detach(), w.detach().abs(), w, b),
        lambda x, w, b: F.batch_norm(x, None, None, training=True),
        running,
    ]
    args = randn(3, 6, 5, 7) + 2, randn(6, seed=1), randn(6, seed=2)
    check(cases, *args, dynamic=dynamic, backward=True, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses_and_their_gradients(reduction):
    how = {"reduction": reduction}
    cases = [
        lambda x, y, t: F.cross_entropy(x, t, ignore_index=2, **how),
        lambda x, y, t: F.nll_loss(x, t, y[0].detach().abs(), **how),
        lambda x, y, t: F.nll_loss(x[0], t[0], **how),
        lambda x, y, t: F.nll_loss(x.view(1, 5, 2, 6), t.view(1, 2, 6), **how),
        lambda x, y, t: (F.mse_loss(x, y, **how), F.l1_loss(x, y, **how)),
        lambda x, y, t: (F.smooth_l1_loss(x, y, beta=0.7, **how), F.huber_loss(x, y, **how)),
        lambda x, y, t: F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid(), **how),
        lambda x, y, t: F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0].detach(), **how),
    ]
    check(cases, randn(12, 5), randn(12, 5, seed=1), randint(0, 5, 12), backward=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_histc_counts_edges_as_eager_does(dtype):
    x = torch.cat([torch.linspace(-2, 9, 1101), torch.tensor([torch.nan, torch.inf])]).to(dtype)
    for bins, low, high in [(8, 0, 7), (70, 0, 7), (3, -0.1, 0.2)]:
        torch.compiler.reset()
        compiled = braze.compile(lambda *args: torch.histc(*args), fallback=False)
        assert torch.equal(compiled(x, bins, low, high), torch.histc(x, bins, low, high))
