"""A service whose sizes vary: declared ranges, and compiling in the background."""

import collections
import os
import socket
import time

import pytest
import torch
from torch import nn
from torch.export import Dim

import braze
from eager import assert_close_at_scale, assert_same
from small_models import loss_and_gradients, loss_of, masked_bert

AXES = {0: Dim("batch", max=16), 1: Dim("length", max=32)}
SIZES = [(1, 1), (1, 9), (4, 1), (3, 7), (7, 7), (16, 32)]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))


def count(name):
    return braze.stats()[name]


@pytest.mark.parametrize("first", [(1, 1), (1, 9), (7, 7)])
@torch.no_grad()
def test_one_graph_serves_bert_but_for_its_own_branch_on_a_length_of_one(first):
    model, graphs = masked_bert().bert.eval(), collections.Counter()
    shapes = {"input_ids": AXES, "attention_mask": AXES}
    compiled = braze.compile(model, dynamic_shapes=shapes, fullgraph=True, freeze=True)
    for sizes in (first, *SIZES):
        ids, mask = torch.randint(50, sizes), torch.ones(sizes, dtype=torch.long)
        mask[-1, 5:], before = 0, count("graphs_compiled")
        got, expected = (f(ids, attention_mask=mask)[0] for f in (compiled, model))
        assert_close_at_scale(got, expected, 2e-5)
        assert not vars(ids)
        graphs[sizes[1] > 1] += count("graphs_compiled") - before
    assert graphs[True] == 1 and graphs[False] <= 2


def test_one_graph_trains_on_every_declared_size():
    model, before = masked_bert(), count("graphs_compiled")
    compiled = braze.compile(loss_of, dynamic_shapes=(None, AXES), fallback=False)
    for sizes in [(3, 7), (1, 9), (2, 5)]:
        ids = torch.randint(50, sizes)
        got, expected = (loss_and_gradients(model, f(model, ids)) for f in (compiled, loss_of))
        assert_close_at_scale(got, expected, 2e-5)
    assert count("graphs_compiled") == before + 2


PROGRAMS = {
    "squeeze": lambda x: x.squeeze() * 2,
    "squeeze of an axis": lambda x: x + torch.squeeze(x, dim=0).dim(),
    "branch": lambda x: x + 1 if len(x) == 1 else x - 1,
    "broadcast": lambda x: x[:, :1] + x[:1] * x.sum(1, keepdim=True),
    "matmul": lambda x: (x @ x.T).softmax(-1).flatten(),
    "slice": lambda x: torch.cat([x[1:], x[:1]]).var(0, correction=0)[::2],
    "layers": nn.Sequential(nn.Unflatten(0, (-1, 1)), nn.Conv1d(1, 4, 3, padding=1), nn.Flatten()),
    "graph break": lambda x: (y := x + 1, torch._dynamo.graph_break(), y.squeeze(0) * 2)[2],
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fn", PROGRAMS.values(), ids=PROGRAMS)
@torch.no_grad()
def test_sizes_of_one_and_sizes_out_of_range_get_eagers_answer(fn, order):
    compiled = braze.compile(fn, dynamic_shapes=(AXES,))
    for sizes in [*SIZES[::order], (20, 40)]:
        assert_same(compiled, fn, torch.randn(sizes))


def test_dynamic_shapes_reach_nested_arguments_and_are_checked():
    def fn(parts, scale=None):
        return parts["a"][0].sum() + parts["b"]

    shapes = {"parts": {"a": [(Dim.AUTO, None)], "b": {-1: Dim.DYNAMIC}}, "scale": AXES}
    compiled, before = braze.compile(fn, dynamic_shapes=shapes), count("graphs_compiled")
    for n in (1, 2, 5):
        assert_same(compiled, fn, {"a": [torch.randn(n, 3)], "b": torch.randn(n + 1)})
    assert count("graphs_compiled") == before + 1

    torch.compiler.reset()
    for shapes, message in [
        ({"part": None}, "names 'part', but the model takes parts, scale"),
        ({"parts": {"c": AXES}}, r"parts\['c'\], which is not there"),
        ({"parts": {"b": AXES}}, r"axis 1 of parts\['b'\], which has 1"),
        ({"parts": {"b": Dim.AUTO}}, "one for each axis"),
        ({"parts": {"b": {0: "n"}}}, "has 'n', where it needs a torch.export.Dim"),
        (Dim.AUTO, "must be a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            braze.compile(fn, dynamic_shapes=shapes)({"a": [torch.ones(1)], "b": torch.ones(2)})


def call_until(is_ready, call):
    """Gives the number of calls."""
    for calls in range(1, 1200):
        call()
        if is_ready():
            return calls
        time.sleep(0.05)
    raise AssertionError("it never became ready")


@pytest.mark.parametrize("trains", [False, True])
def test_calls_run_in_eager_until_the_background_is_done(trains):
    def step(fn, module):
        torch.manual_seed(0)
        with torch.set_grad_enabled(trains):
            loss = fn(x).square().sum()
        gradient = torch.autograd.grad(loss, module[0].weight) if trains else None
        return loss, gradient, module.state_dict(), torch.rand(())

    def make():
        torch.manual_seed(1)
        return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())

    model, twin, x, before = make(), make(), torch.randn(6, 8), braze.stats()
    compiled = braze.compile(model, background=True, fullgraph=not trains)
    calls = call_until(
        lambda: count("graphs_compiled") > before["graphs_compiled"],
        lambda: torch.testing.assert_close(
            step(compiled, model), step(twin, twin), rtol=1e-4, atol=1e-4
        ),
    )
    # Some builds of PyTorch refuse autograd after a fork, and this process then compiles it.
    assert calls > 1 and (trains or count("kernels_compiled") == before["kernels_compiled"])


def test_sizes_that_never_repeat_become_dynamic_in_the_background():
    def fn(x):
        return x.softmax(0)

    compiled, before = braze.compile(fn, background=True), braze.stats()
    lengths = iter(range(300, 9000))
    call_until(
        lambda: count("call_cache_hits") > before["call_cache_hits"],
        lambda: assert_same(compiled, fn, torch.randn(next(lengths))),
    )
    assert count("kernels_compiled") == before["kernels_compiled"]


def test_the_background_holds_no_connection_open():
    near, far = socket.socketpair()
    compiled, before = braze.compile(torch.erfc, background=True), count("call_cache_hits")
    compiled(torch.ones(3))
    near.close()
    with far:
        assert far.recv(1) == b""
    call_until(lambda: count("call_cache_hits") > before, lambda: compiled(torch.ones(3)))


def test_what_cannot_be_kept_is_compiled_in_the_end_and_errors_arrive():
    def fn(x):
        x = x.sin()
        os.getpid()
        return x.cos()

    compiled, before = braze.compile(fn, background=True), count("graphs_compiled")
    call_until(
        lambda: count("graphs_compiled") == before + 2,
        lambda: assert_same(compiled, fn, torch.randn(4)),
    )
    compiled = braze.compile(lambda x: fn(x), background=True, fullgraph=True)
    with pytest.raises(torch._dynamo.exc.Unsupported):
        call_until(lambda: False, lambda: compiled(torch.ones(2)))
    with pytest.raises(ValueError, match="background needs the cache"):
        braze.compile(fn, background=True, cache=False)
