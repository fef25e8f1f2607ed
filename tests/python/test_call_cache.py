"""Whole calls from the cache: Dynamo does not run, and whatever could change a trace is a miss."""

import collections
import copy
import enum
import gc
import importlib
import os
import random
import sys
import weakref
from unittest import mock

import pytest
import torch
from torch import nn

import braze
import test_changing_models as changing
from eager import assert_close_at_scale, assert_same, seeds
from processes import run_python
from small_models import batch, causal_llama, loss_and_gradients, loss_of, masked_bert


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def frames_traced(action):
    """As in a new process, but for the disk."""
    torch.compiler.reset()
    module = torch._dynamo.convert_frame
    with mock.patch.object(module, "_compile", wraps=module._compile) as trace:
        action()
    return trace.call_count


def traces(fn, *args, **settings):
    return frames_traced(lambda: assert_same(braze.compile(fn, **settings), fn, *args))


def test_a_second_process_traces_nothing_and_imports_little():
    program = """
import json, sys, torch, braze
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.MaxPool2d(2), torch.nn.GELU()).eval()
compiled = braze.compile(model, freeze=True, fullgraph=True)
with torch.no_grad():
    for x in torch.randn(3, 1, 3, 9, 9):
        torch.testing.assert_close(compiled(x), model(x))
print(json.dumps([braze.stats(), "braze._backend.graphs" in sys.modules]))
"""
    (cold, _), (warm, has_tracer) = (run_python(program, PYTHONHASHSEED=k) for k in (1, 2))
    assert (cold["call_cache_hits"], warm["call_cache_hits"]) == (0, 1)
    assert (warm["graphs_compiled"], warm["kernels_compiled"], has_tracer) == (1, 0, False)


@pytest.mark.parametrize("make", [masked_bert, causal_llama])
def test_a_transformer_trains_and_infers_from_the_cache(make):
    def use():
        model, ids = make(), batch()
        compiled = braze.compile(loss_of, fallback=False)
        got, expected = (loss_and_gradients(model, f(model, ids)) for f in (compiled, loss_of))
        assert_close_at_scale(got, expected, 2e-5)
        with torch.no_grad():
            torch.testing.assert_close(compiled(model.eval(), ids), loss_of(model, ids))

    assert (frames_traced(use), frames_traced(use)) == (2, 0)


def test_generate_starts_warm():
    model, prompt = causal_llama().eval(), batch()[:1, :5]
    settings = {"max_new_tokens": 5, "use_cache": True, "pad_token_id": 0}

    def generate():
        got = braze.compile(model, fallback=False).generate(prompt, **settings)
        assert torch.equal(got, model.generate(prompt, **settings))

    assert (frames_traced(generate), frames_traced(generate)) == (2, 0)


@pytest.mark.parametrize("seed", seeds(2, 3 * len(changing.CHANGES)))
def test_a_change_is_noticed_before_a_call_is_loaded_and_after(seed, monkeypatch):
    choose, x = random.Random(seed).choice, torch.randn(6, 4)
    model, context = changing.Model().eval(), choose(changing.CONTEXTS)

    def use():
        changing.assert_agrees(braze.compile(model, fallback=False), model, x, context)

    assert (frames_traced(use), frames_traced(use)) == (1, 0)
    name = list(changing.CHANGES)[seed % len(changing.CHANGES)]
    changing.CHANGES[name](model, choose(model.blocks), monkeypatch)
    use()
    frames_traced(use)


SOURCE = """
import collections, dataclasses, enum, functools, os, torch
__version__ = "1.0"
SHIFT = 1

TABLE = {"key": [11]}
os.environ["EDITED_MODEL"] = "12"
os.environ["EDITED_LEVEL"] = "22"
os.environ["EDITED_UNREAD"] = ""
METHOD = torch.Tensor.neg
Pair = collections.namedtuple("Pair", ["low", "high"], defaults=[13])

class Mode(enum.Enum):
    ONLY = 2

    @property
    def twice(self):
        return self.value * 14

@dataclasses.dataclass(frozen=True)
class Settings:
    rate: int

SETTINGS = Settings(15)
clipped = functools.partial(torch.clamp, max=16000)

@functools.lru_cache
def remembered():
    return 17

def closed(amount):
    return lambda x: x + amount

shifted = closed(18)

class Flipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return gradient * -19

def of_the_rest(x):
    numbers = TABLE["key"][0], int(os.environ["EDITED_MODEL"]), Pair(1).high, Mode.ONLY.twice
    numbers += int(os.getenv("EDITED_LEVEL")), "EDITED_FLAG" in os.environ
    numbers += (dataclasses.fields(Result(x))[2].metadata["weight"],)
    numbers += SETTINGS.rate, remembered()
    return Flipped.apply(shifted(clipped(METHOD(x)))) * sum(numbers)

@dataclasses.dataclass
class Result:
    value: torch.Tensor
    factor: int = 3
    note: int = dataclasses.field(default=0, metadata={"weight": 23})

def doubled(method):
    @functools.wraps(method)
    def wrapper(self, x):
        return method(self, x) * 2
    return wrapper

def helper(x, power=2):
    return sum(x**k for k in (1, power)) + SHIFT

class Base(torch.nn.Module):
    slope = 4
    level = 20
    mode = Mode.ONLY

    @property
    def bias(self):
        return 5

    @staticmethod
    def bend(x):
        return x.sin()

    def unused(self):
        return "unused"

class Inner(Base):
    def forward(self, x):
        return self.bend(x) * self.slope + self.bias + self.mode.value

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.width = Inner(), 6
        self.inner.register_forward_hook(lambda module, args, result: result + 21)

    @doubled
    def forward(self, x):
        result = Result(helper(self.inner(x)))
        return of_the_rest(result.value * result.factor + self.width) * Base.level
"""
EDITS = {
    "forward": ("+ self.width", "- self.width"),
    "inner forward": ("+ self.bias", "- self.bias"),
    "decorator": ("x) * 2", "x) * 3"),
    "generator": ("x**k", "x * k"),
    "default": ("power=2", "power=3"),
    "global": ("SHIFT = 1", "SHIFT = 2"),
    "class attribute": ("slope = 4", "slope = 5"),
    "property": ("return 5", "return 6"),
    "static method": ("x.sin()", "x.cos()"),
    "override": ("class Inner(Base):", "class Inner(Base):\n    bend = staticmethod(torch.tanh)"),
    "call": ("class Inner(Base):", "class Inner(Base):\n    def __call__(self, x): return x"),
    "enum": ("ONLY = 2", "ONLY = 7"),
    "field": ("factor: int = 3", "factor: int = 8"),
    "attribute": ("Inner(), 6", "Inner(), 9"),
    "order of fields": ('"low", "high"', '"high", "low"'),
    **{f"the number {n}": (str(n), str(n + 50)) for n in range(11, 24)},
    "another variable": ("EDITED_UNREAD", "EDITED_FLAG"),
    "method of tensors": ("Tensor.neg", "Tensor.abs"),
    "version": ('"1.0"', '"1.1"'),
}


@pytest.mark.filterwarnings("ignore:.*lru_cache")
@mock.patch.dict(os.environ)
def test_an_edit_to_what_was_traced_is_a_miss_and_any_other_is_not(tmp_path, monkeypatch):
    def traces_with(source):
        (home := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        (home / "edited_model.py").write_text(source)
        monkeypatch.syspath_prepend(home)
        monkeypatch.delitem(sys.modules, "edited_model", raising=False)
        for name in [name for name in os.environ if name.startswith("EDITED_")]:
            del os.environ[name]
        monkeypatch.setattr(torch.utils.hooks.RemovableHandle, "next_id", 0)
        model, x = importlib.import_module("edited_model").Model(), torch.randn(5).requires_grad_()

        def step(fn):
            return (result := fn(x)), torch.autograd.grad(result.sum(), x)

        compiled = braze.compile(model, fullgraph=True)
        return frames_traced(lambda: torch.testing.assert_close(step(compiled), step(model)))

    for name, (old, new) in EDITS.items():
        traces_with(SOURCE)  # A later entry may have taken its place.
        assert SOURCE.count(old) == 1 and traces_with(SOURCE.replace(old, new)) == 1, name
    traces_with(SOURCE)
    assert traces_with("# Moved down.\n" + SOURCE.replace('"unused"', "0")) == 0


def test_a_patched_layer_of_pytorchs_is_a_miss(monkeypatch):
    model, x = nn.Sequential(nn.Tanh(), nn.Softmax(0)), torch.randn(5)
    assert (traces(model, x), traces(model, x)) == (1, 0)
    monkeypatch.setattr(nn.Tanh, "forward", lambda self, x: x.sin())
    assert traces(model, x) == 1
    monkeypatch.setattr(nn.functional, "softmax", lambda x, *_, **__: x.cos())
    assert traces(model, x) == 1


def test_a_result_that_is_assumed_constant_is_not_kept():
    @torch.compiler.assume_constant_result
    def setting():
        return settings.pop()

    def fn(x):
        return x + setting()

    settings = [1, 2]
    for expected in (2, 1):
        torch.compiler.reset()
        assert braze.compile(fn)(torch.zeros(())) == expected


def test_an_objects_id_may_be_compared_but_is_not_kept():
    class Settings:
        rate = 2

    def compares(x, one, other):
        return x * one.rate if id(one) == id(other) else -x

    def keeps(x, one):
        results[id(one)] = x + 1

    x, results, objects = torch.ones(2), {}, [Settings() for _ in range(3)]
    pairs = [(0, 0), (1, 1), (0, 1), (1, 2)]
    assert [traces(compares, x, objects[a], objects[b]) for a, b in pairs] == [1, 0, 1, 0]
    for one in objects:
        results.clear()
        torch.compiler.reset()
        braze.compile(keeps)(x, one)
        assert list(results) == [id(one)]


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def of_any_arguments(x, y, extra):
    if isinstance(extra, dict):
        extra = sum(k * value for k, value in enumerate(extra.values())) + extra["a"]
    x.add_(extra.value if isinstance(extra, Colour) else extra)
    return x * y


def test_arguments_count_with_their_types_order_and_aliasing():
    x, y = torch.arange(4), torch.arange(4)
    extras = [1, 2, True, Colour.RED, Colour.BLUE, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    calls = [(x, y, extra) for extra in extras] + [(x, x, 1), (x.flip(0)[::2], y[:2], 1)]
    assert [traces(of_any_arguments, *call) for call in calls] == [1] * len(calls)
    assert [traces(of_any_arguments, *call) for call in calls] == [0] * len(calls)


def test_inputs_that_share_memory_are_not_taken_for_separate_ones():
    x = torch.arange(4)
    assert traces(of_any_arguments, x, x.clone(), 1, fallback=False) == 1
    assert traces(of_any_arguments, x[:], x[:], 1, fallback=False) == 1


def test_looking_for_an_entry_adds_nothing_to_a_defaultdict():
    def fn(x, counts):
        return x + counts["a"] if "a" in counts else x - 1

    assert traces(fn, torch.ones(2), collections.defaultdict(int, a=3)) == 1
    compiled, empty = braze.compile(fn), collections.defaultdict(int)
    frames_traced(lambda: compiled(torch.ones(2), empty))
    assert not empty


def test_dynamic_sizes_come_back_with_their_guards():
    def fn(x):
        return x.cumsum(0) if len(x) > 4 else -x

    def serve(*lengths):
        compiled = braze.compile(fn)
        for length in lengths:
            assert_same(compiled, fn, torch.randn(length))

    assert frames_traced(lambda: serve(6)) == 1
    # Dynamo knows of the size that was loaded, so the next one is dynamic.
    assert frames_traced(lambda: serve(6, 7, 8)) == 1
    assert frames_traced(lambda: serve(9, 5, 6, 20)) == 0
    assert frames_traced(lambda: serve(9, 3, 2)) == 1


def test_a_loaded_call_has_its_side_effects_and_is_direct():
    class Counting(nn.Module):
        def forward(self, x):
            self.last, self.was_called = x + 1, True
            log.append(x * 2)
            return x.sin()

    def use():
        log.clear()
        compiled = braze.compile(model := Counting())
        compiled(x)
        assert model.was_called and torch.equal(model.last, x + 1) and torch.equal(*log, x * 2)
        log.clear()
        with mock.patch.object(torch._dynamo.eval_frame.OptimizedModule, "__call__") as dynamo:
            compiled(x)
        assert not dynamo.called

    log, x = [], torch.randn(3)
    assert (frames_traced(use), frames_traced(use)) == (1, 0)


def test_a_loaded_call_still_runs_in_pytorch_where_it_must():
    def shifted(x, y):
        with torch.no_grad():
            x.add_(1)
        return x * y

    def cubed(x):
        return (x**3).sum()

    def use():
        compiled, base = braze.compile(shifted), torch.arange(6.0)
        compiled(torch.ones(4), torch.ones(4))
        expected = shifted((twin := copy.deepcopy(base))[:4], twin[2:])
        with pytest.warns(braze.FallbackWarning, match="overlaps"):
            assert torch.equal(compiled(base[:4], base[2:]), expected)
        x, compiled = torch.ones(2, requires_grad=True), braze.compile(cubed)
        compiled(x).backward()
        with pytest.warns(braze.FallbackWarning, match="create_graph"):
            (slope,) = torch.autograd.grad(compiled(x), x, create_graph=True)
        assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [6, 6]

    frames_traced(use)
    before = braze.stats()["call_cache_hits"]
    frames_traced(use)
    assert braze.stats()["call_cache_hits"] == before + 2


@torch.no_grad()
def test_a_loaded_call_keeps_neither_its_model_nor_its_arguments_alive():
    before = braze.stats()["call_cache_hits"]
    for _ in range(2):
        torch.compiler.reset()
        model, x = changing.Model().eval(), torch.randn(6, 4)
        braze.compile(model, freeze=True)(x)
        held = [weakref.ref(each) for each in (x, model.blocks[0].layer.weight)]
        del model, x
        gc.collect()
        assert [each() for each in held] == [None, None]
    assert braze.stats()["call_cache_hits"] == before + 1


def test_options_and_settings_count():
    def fn(x):
        return x @ x

    x = torch.randn(3, 3)
    assert [traces(fn, x), traces(fn, x), traces(fn, x, fuse=False)] == [1, 0, 1]
    assert [traces(fn, x, dynamic=True), traces(fn, x, cache=False)] == [1, 1]
    with torch.autocast("cpu"):
        assert [traces(fn, x), traces(fn, x)] == [1, 0]
    with torch.device("cpu"):
        assert [traces(fn, x), traces(fn, x)] == [1, 1]


def test_a_damaged_or_exposed_entry_is_not_loaded(folder):
    x = torch.randn(3)
    for spoil in (lambda file: file.write_bytes(file.read_bytes()[:-9]), lambda f: f.chmod(0o666)):
        traces(torch.erf, x)
        assert traces(torch.erf, x) == 0
        for file in folder.glob("*.braze"):
            spoil(file)
        assert traces(torch.erf, x) == 1
