"""A model that changes between calls, while its guards are watched and its calls are direct."""

import copy
import gc
import pickle
import random
import sys
import weakref
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import braze
from braze import _core
from eager import assert_close_at_scale, seeds

SHIFT = 1.0
ENTRY_POINTS = {
    "direct": lambda model: braze.compile(model, fallback=False),
    "torch": lambda model: torch.compile(model, backend="braze", options={"fallback": False}),
}


class Block(nn.Module):
    power = 1

    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.act = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh()
        self.factor, self.order = 2, (1, 0, 3, 2)

    def forward(self, x):
        return self.act(self.norm(self.layer(x)))[:, self.order] ** self.power * self.factor


class Negated(Block):
    def forward(self, x):
        return -Block.forward(self, x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x, /, scale=1, *more, offset=0, **named):
        for block in self.blocks:
            x = x + block(x)
        return {"sum": x * scale + SHIFT + offset + sum(more) + sum(named.values())}


def swap_dicts(block):
    block.kept = [vars(block)]
    block.__dict__ = vars(block) | {"factor": block.factor + 1}


def reverse(model):
    model.blocks = nn.ModuleList(reversed(model.blocks))


def parametrized(block):
    parametrize.register_parametrization(block.layer, "bias", nn.Tanh())


def halved(_module, _args, result):
    return {"sum": result["sum"] / 2} if isinstance(result, dict) else result / 2


THIS = sys.modules[__name__]
CHANGES = {
    "parameter": lambda m, b, patch: setattr(b.layer, "weight", nn.Parameter(torch.eye(4))),
    "strides": lambda m, b, patch: setattr(b.layer.weight, "data", b.layer.weight.data.T),
    "no bias": lambda m, b, patch: setattr(b.norm, "bias", None),
    "buffer": lambda m, b, patch: setattr(b.norm, "running_mean", torch.ones(4)),
    "frozen": lambda m, b, patch: b.layer.weight.requires_grad_(not b.layer.weight.requires_grad),
    "training": lambda m, b, patch: b.train(not b.training),
    "attribute": lambda m, b, patch: setattr(b, "factor", b.factor + 1),
    "tuple": lambda m, b, patch: setattr(b, "order", b.order[::-1]),
    "shadowed": lambda m, b, patch: setattr(b, "power", 2),
    "class attribute": lambda m, b, patch: patch.setattr(Block, "power", 3),
    "class": lambda m, b, patch: setattr(b, "__class__", Negated),
    "dict": lambda m, b, patch: swap_dicts(b),
    "global": lambda m, b, patch: patch.setattr(THIS, "SHIFT", SHIFT + 1),
    "submodule": lambda m, b, patch: setattr(b, "act", nn.Sigmoid()),
    "appended": lambda m, b, patch: m.blocks.append(copy.deepcopy(b)),
    "reversed": lambda m, b, patch: reverse(m),
    "parametrized": lambda m, b, patch: parametrized(b),
    "inner forward": lambda m, b, patch: setattr(b.act, "forward", torch.sin),
    "inner hook": lambda m, b, patch: b.layer.register_forward_hook(halved),
    "inner pre-hook": lambda m, b, patch: b.register_forward_pre_hook(lambda _, x: (-x[0],)),
    "hook": lambda m, b, patch: m.register_forward_hook(halved),
    "default": lambda m, b, patch: patch.setattr(Model.forward, "__defaults__", (5,)),
}
CONTEXTS = [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]


def assert_agrees(compiled, model, x, context):
    """More than once, as a first call only starts to watch."""
    weights = list(model.parameters())

    def step(fn):
        with context():
            result = fn(x)["sum"]
        live = [weight for weight in weights if weight.requires_grad and result.requires_grad]
        loss = result.square().sum()
        gradients = torch.autograd.grad(loss, live, materialize_grads=True) if live else []
        return torch.cat([each.flatten() for each in (result, *gradients)]).detach()

    for _ in range(3):
        assert_close_at_scale(step(compiled), step(model), 0.1 if context is CONTEXTS[3] else 1e-4)


@pytest.mark.parametrize("seed", seeds(8, 120))
def test_each_change_is_noticed(seed, monkeypatch):
    choose, names = random.Random(seed).choice, list(CHANGES)
    model, x = Model().eval(), torch.randn(6, 4)
    compiled = ENTRY_POINTS[["direct", "torch"][seed // 8 % 2]](model)
    context = CONTEXTS[seed % 2] if seed < 16 else choose(CONTEXTS)
    assert_agrees(compiled, model, x, context)
    for name in names[seed % 8 :: 8] if seed < 16 else [choose(names) for _ in range(3)]:
        CHANGES[name](model, choose(model.blocks), monkeypatch)
        assert_agrees(compiled, model, x, context)
    assert_agrees(compiled, model, x, choose(CONTEXTS))


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_a_hook_that_comes_later_runs_until_it_is_removed(entry_point):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(4)
    compiled = ENTRY_POINTS[entry_point](model)
    before = compiled(x), compiled(x)
    with model[0].register_forward_hook(halved):
        torch.testing.assert_close(compiled(x), model(x))
    torch.testing.assert_close(compiled(x), before[0])


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_a_key_that_was_missing_is_noticed_when_it_comes(entry_point):
    def running_total(x):
        try:
            totals["sum"] = totals["sum"] + x
        except KeyError:
            totals["sum"] = x * 1
        return totals["sum"] * 2

    compiled, totals = ENTRY_POINTS[entry_point](running_total), {}
    assert [compiled(torch.ones(())) for _ in range(4)] == [2, 4, 6, 8]


def counting_dynamos_calls():
    module = torch._dynamo.eval_frame
    return mock.patch.object(module, "_callback_from_stance", wraps=module._callback_from_stance)


@pytest.mark.parametrize("of_forward", [False, True])
@torch.no_grad()
def test_later_calls_skip_dynamo_however_they_are_written(of_forward):
    model, x = Model().eval(), torch.randn(6, 4)
    compiled = braze.compile(model.forward if of_forward else model, fallback=False)
    calls = [((x,), {}), ((x, 2, x), {"offset": x[0], "x": x}), ((x,), {"scale": 3})]
    for args, kwargs in calls:
        compiled(*args, **kwargs)
    with counting_dynamos_calls() as dynamo:
        for args, kwargs in calls:
            torch.testing.assert_close(compiled(*args, **kwargs), model(*args, **kwargs))
        with pytest.raises(TypeError, match=r"Model.forward\(\) missing 1 required"):
            compiled()
    assert not dynamo.called


def test_a_direct_call_reads_its_closure_and_has_its_side_effects():
    factor, seen = 2.0, []

    def fn(x):
        seen.append(x + 1)
        return (lambda: x * factor)()

    compiled, x = braze.compile(fn, fallback=False), torch.ones(3)
    for factor in (2.0, 2.0, x, x + 1, x + 2):
        seen.clear()
        assert torch.equal(compiled(x), x * factor)
        assert torch.equal(*seen, x + 1)


def test_other_options_a_stance_a_reset_and_a_graph_break_take_dynamos_path():
    def fn(x, breaks=False):
        x = x + (1 if torch.compiler.is_compiling() else 2)
        if breaks:
            torch._dynamo.graph_break()
        return x * (1 if torch.compiler.is_compiling() else 5)

    def graphs_for(*args, **options):
        before = braze.stats()["graphs_compiled"]
        function = braze.compile(fn, **options) if options else compiled
        assert [function(*args) for _ in range(3)] == [1, 1, 1]
        return braze.stats()["graphs_compiled"] - before

    compiled, x = braze.compile(fn), torch.zeros(())
    assert (graphs_for(x), graphs_for(x, fuse=False), graphs_for(x, True)) == (1, 1, 2)
    with torch.compiler.set_stance("force_eager"):
        assert compiled(x) == 10
    assert graphs_for(x) == 0
    torch.compiler.reset()
    assert graphs_for(x) == 1


@torch.no_grad()
def test_compiled_models_nest_and_are_copied():
    model, x = Model().eval(), torch.randn(6, 4)
    compiled, tanh = braze.compile(model), braze.compile(lambda x: x.tanh())
    expected = [tanh(compiled(x)["sum"]) for _ in range(2)][1]
    whole = braze.compile(
        lambda x: tanh(compiled(x, len(compiled.blocks) - 1 + compiled.training)["sum"]),
        fullgraph=True,
    )
    torch.testing.assert_close(whole(x), expected)
    assert list(compiled.state_dict()) == list(torch.compile(model, backend="braze").state_dict())
    twins = [copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))]
    model.blocks[0].layer.weight.zero_()
    for twin in twins * 2:
        torch.testing.assert_close(twin(x)["sum"].tanh(), expected)


@pytest.mark.skipif(not _core.WatchedObjects.are_supported(), reason="it needs Python 3.12")
@torch.no_grad()
def test_models_share_a_graph_and_are_not_kept_alive():
    x, before, weights = torch.randn(6, 4), braze.stats()["graphs_compiled"], []
    models = [Model().eval() for _ in range(3)]
    for model in models * 3:
        torch.testing.assert_close(braze.compile(model)(x), model(x))
        weights.append(weakref.ref(model.blocks[1].layer.weight))
    assert braze.stats()["graphs_compiled"] == before + 1
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(Model.forward.__code__)
    assert "_buffers['running_mean']" not in str(entry.guard_manager)
    del models, model
    gc.collect()
    assert not any(weight() is not None for weight in weights)
