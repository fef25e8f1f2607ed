"""In training, each use of a random op draws once, and the backward pass sees the same numbers."""

import pytest
import torch
import torch._functorch.config
import torch.nn.functional as F
from torch.distributions import Dirichlet, Gamma, Normal
from torch.utils.checkpoint import checkpoint

import braze


@torch.library.custom_op("draws::noise_like", mutates_args=())
def noise_like(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise_like.register_fake(torch.empty_like)

DRAWS = {
    "randn_like": torch.randn_like,
    "randint_like": lambda x: torch.randint_like(x, 1000),
    "gumbel_softmax": F.gumbel_softmax,
    "uniform_": lambda x: torch.empty_like(x).uniform_(),
    "exponential_": lambda x: torch.empty_like(x).exponential_(),
    "bernoulli": torch.bernoulli,
    "dropout": lambda x: F.dropout(x, 0.5),
    "dropout1d": lambda x: F.dropout1d(x, 0.5),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.5, True),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "normal": lambda x: Normal(x, x, validate_args=False).rsample(),
    "gamma": lambda x: Gamma(x, x, validate_args=False).rsample(),
    "dirichlet": lambda x: Dirichlet(x, validate_args=False).sample(),
    "custom_op": noise_like,
}


def halves():
    return torch.full((40, 70), 0.5)


@pytest.mark.parametrize("name", DRAWS)
def test_two_draws_differ(name):
    def fn(x, constant):
        return DRAWS[name](constant) * x + 1, DRAWS[name](constant) * x + 2

    a, b = braze.compile(fn, fullgraph=True)(halves().requires_grad_(), halves())
    assert not torch.allclose(a - 1, b - 2, atol=1e-4)


@pytest.mark.parametrize("how", [0.0, 0.3, "checkpoint"])
@pytest.mark.parametrize("name", ["randn_like", "dropout", "dropout1d", "rrelu", "custom_op"])
def test_the_backward_pass_sees_the_forward_draw(name, how):
    def scaled(x, constant):
        return x.exp() * DRAWS[name](constant).sin()  # It is its own derivative.

    def fn(*args):
        return (
            checkpoint(scaled, *args, use_reentrant=False) if how == "checkpoint" else scaled(*args)
        )

    x = halves().requires_grad_()
    with torch._functorch.config.patch(
        activation_memory_budget=1.0 if how == "checkpoint" else how
    ):
        y = braze.compile(fn, fullgraph=True)(x, halves())
    y.sum().backward()
    assert y.unique().numel() > 1
    torch.testing.assert_close(x.grad, y.detach())


def test_a_draw_in_a_branch_is_refused_only_when_it_is_differentiated():
    def fn(x, flag):
        return torch.cond(flag, lambda x: F.dropout(x, 0.5), lambda x: x * 2, (x,))

    y = braze.compile(fn, fullgraph=True)(halves().requires_grad_(), torch.tensor(True))
    assert set(y.unique().tolist()) == {0, 1}
    with pytest.raises(braze.UnsupportedError, match="Draw them outside"):
        y.sum().backward()


def test_each_use_of_a_nested_region_draws_once():
    @torch.compiler.nested_compile_region
    def region(x):
        return x.exp() * torch.randn_like(x)

    x = halves().requires_grad_()
    a, b = braze.compile(lambda x: (region(x) * 1.0, region(x) * 1.0), fullgraph=True)(x)
    assert not torch.equal(a, b)
    (a + b).sum().backward()
    torch.testing.assert_close(x.grad, (a + b).detach())
