import pytest
import torch
import torch.nn.functional as F

from op_checks import compile_natively

COUNT = 40_000


def test_distributions_have_their_mean_and_variance():
    def draw(x):
        return [
            (torch.rand_like(x), 1 / 2, 1 / 12),
            (torch.rand_like(x, dtype=torch.float64), 1 / 2, 1 / 12),
            (torch.empty_like(x).uniform_(-1, 5), 2, 3),
            (torch.randn_like(x), 0, 1),
            (torch.normal(x, 2.0), 1, 4),
            (torch.randint(-2, 3, x.shape), 0, 2),
            (torch.bernoulli(x / 4), 1 / 4, 3 / 16),
            (torch.empty_like(x).exponential_(2), 1 / 2, 1 / 4),
            (torch.empty_like(x, dtype=torch.int64).geometric_(0.5), 2, 2),
            (F.dropout(x, 0.2), 1, 1 / 4),
        ]

    torch.manual_seed(0)
    for sample, mean, variance in compile_natively(draw)(torch.ones(COUNT)):
        assert sample.double().mean() == pytest.approx(mean, abs=5 * (variance / COUNT) ** 0.5)
        assert sample.double().var() == pytest.approx(variance, rel=0.07)


def test_streams_follow_the_seed_and_are_independent():
    draw = compile_natively(lambda: torch.stack((torch.rand(COUNT), torch.rand(COUNT))))
    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert torch.equal(draw(), first)
    correlations = torch.cat((first, second)).corrcoef() - torch.eye(4)
    assert correlations.abs().max() < 5 / COUNT**0.5


def test_ranges():
    draw = compile_natively(lambda: (torch.rand(COUNT, dtype=torch.bfloat16), torch.randperm(99)))
    fractions, order = draw()
    assert 0 <= fractions.min() < fractions.max() < 1
    assert order.tolist() != sorted(order.tolist()) == list(range(99))
