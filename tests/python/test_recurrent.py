"""Recurrent layers compile to loops."""

import functools

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import braze
from manual import ROOT

KINDS = [nn.LSTM, nn.GRU, nn.RNN, functools.partial(nn.RNN, nonlinearity="relu")]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=["lstm", "gru", "tanh", "relu"])


def with_gradients(run, model, *args):
    results = tree_leaves(run(*args))
    loss = sum(result.sin().sum() for result in results)
    return results, torch.autograd.grad(loss, [*model.parameters(), *tree_leaves(args)])


@each_kind
@pytest.mark.parametrize("verify", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_results_and_gradients(kind, verify):
    model = kind(7, 9, 2, bidirectional=True, batch_first=True)
    x, hidden, cell = (
        torch.randn(shape, requires_grad=True) for shape in [(3, 5, 7), (4, 3, 9), (4, 3, 9)]
    )
    args = x, (hidden, cell) if kind is nn.LSTM else hidden
    compiled = braze.compile(model, fullgraph=True, fallback=False, verify=verify)
    torch.testing.assert_close(
        with_gradients(compiled, model, *args), with_gradients(model, model, *args)
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_one_exported_graph_takes_any_length(kind, tmp_path):
    model = kind(6, 10, bias=False).eval()
    sizes = ({0: torch.export.Dim("length"), 1: torch.export.Dim("batch")},)
    braze.export(model, (torch.randn(5, 3, 6),), tmp_path / "model", sizes)
    loaded = braze.load(tmp_path / "model")
    for shape in [(1, 1, 6), (2000, 2, 6), (7, 5, 6)]:
        x = torch.randn(shape)
        torch.testing.assert_close(loaded(x), model(x))


@torch.no_grad()
def test_a_dynamic_length_is_compiled_once():
    model = nn.GRU(4, 8)
    compiled = braze.compile(model, dynamic=True, fullgraph=True, fallback=False)
    compiled(torch.randn(5, 3, 4))
    with torch.compiler.set_stance("fail_on_recompile"):
        x = torch.randn(300, 2, 4)
        torch.testing.assert_close(compiled(x), model(x))


def test_dropout_between_layers_and_unbatched_inputs():
    model, x = nn.LSTM(4, 8, 2, dropout=1.0), torch.randn(6, 4, requires_grad=True)
    compiled = braze.compile(model, fullgraph=True, fallback=False)
    torch.testing.assert_close(with_gradients(compiled, model, x), with_gradients(model, model, x))


@torch.no_grad()
def test_a_projection_is_unrolled():
    model, x = nn.LSTM(4, 8, proj_size=3), torch.randn(3, 2, 4)
    torch.testing.assert_close(braze.compile(model, fullgraph=True, fallback=False)(x), model(x))


def stored_layer():
    """As tests/python/version_3.braze has it."""
    model = nn.GRU(2, 3, bidirectional=True).eval()
    for k, weight in enumerate(model.parameters()):
        weight.data = (torch.arange(weight.numel()) + k).sin().view_as(weight)
    return model


def test_a_stored_file_with_loops_opens_whole():
    x = torch.randn(11, 2, 2)
    torch.testing.assert_close(
        braze.load(ROOT / "tests/python/version_3.braze")(x), stored_layer()(x)
    )
