"""PyTorch's own ways to keep compiled code, with braze as the backend."""

import io
import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import braze
from braze._cache import artifacts
from braze.backend import SerializableGraph
from eager import assert_same
from processes import run, run_python


@torch.library.custom_op("precompile_test::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    return x * 3


tripled.register_fake(torch.empty_like)


def in_place(x):
    x[1:].mul_(2)
    return x[0], x.sum()


def without_gradients(x):
    with torch.no_grad():
        peak = F.max_pool1d(x, 2).amax()
    return checkpoint(torch.tanh, x, use_reentrant=False) * peak


PROGRAMS = {
    "plain": lambda x: (x * 3).softmax(-1),
    "changes its input": in_place,
    "custom op": lambda x: tripled(x.sin()) + 1,
    "grad mode": without_gradients,
}


def saved(fn, x, folder, **settings):
    with torch._dynamo.config.patch(enable_aot_compile=True):
        compiled = torch.compile(fn, backend="braze", fullgraph=True, **settings)
        ahead = compiled.aot_compile(((x.clone(),), {}))
    assert_same(ahead, fn, x)
    ahead.save_compiled_function(folder / "saved")
    return (folder / "saved").read_bytes()


def loaded(content, folder, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(folder / "another"))
    return torch.compiler.load_compiled_function(io.BytesIO(content), f_globals=globals())


@pytest.mark.parametrize("is_same_build", [True, False])
@pytest.mark.parametrize("fn", PROGRAMS.values(), ids=PROGRAMS)
def test_aot_compile_saves_and_loads(fn, is_same_build, tmp_path, monkeypatch):
    content, before = saved(fn, torch.randn(4, 6), tmp_path, dynamic=True), braze.stats()
    if not is_same_build:
        monkeypatch.setattr(artifacts, "_build", lambda _options: "another")
    function = loaded(content, tmp_path, monkeypatch)
    for rows in (4, 7):
        assert_same(function, fn, torch.randn(rows, 6))
    assert (braze.stats()["kernels_compiled"] == before["kernels_compiled"]) == is_same_build


@pytest.mark.parametrize("is_same_build", [True, False])
def test_aot_compile_keeps_the_backward_pass(is_same_build, tmp_path, monkeypatch):
    x = torch.randn(4, 6, requires_grad=True)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        compiled = torch.compile(without_gradients, backend="braze", fullgraph=True)
        compiled.aot_compile(((x,), {})).save_compiled_function(tmp_path / "saved")
    if not is_same_build:
        monkeypatch.setattr(artifacts, "_build", lambda _options: "another")
    function = loaded((tmp_path / "saved").read_bytes(), tmp_path, monkeypatch)
    got, expected = (torch.autograd.grad(f(x).sum(), x) for f in (function, without_gradients))
    torch.testing.assert_close(got, expected)


def test_another_build_rounds_no_layer_that_was_to_be_skipped(tmp_path, monkeypatch):
    def fn(x, weight):
        return F.linear(x, weight)

    args = torch.randn(3, 64), torch.nn.Parameter(torch.randn(64, 64))
    options = {"quantize": "int4-weights", "quantize_skip": "weight"}
    with torch._dynamo.config.patch(enable_aot_compile=True), torch.no_grad():
        compiled = torch.compile(fn, backend="braze", fullgraph=True, options=options)
        compiled.aot_compile((args, {})).save_compiled_function(tmp_path / "saved")
        monkeypatch.setattr(artifacts, "_build", lambda _options: "another")
        with pytest.warns(UserWarning, match="quantizes none of it"):
            function = loaded((tmp_path / "saved").read_bytes(), tmp_path, monkeypatch)
        torch.testing.assert_close(function(*args), fn(*args))


def test_a_graph_in_the_first_format_opens():
    """It was saved from `without_gradients`."""
    content, x = (Path(__file__).parent / "version_1.graph").read_bytes(), torch.randn(4, 6)
    (result,) = SerializableGraph.deserialize_compile_artifacts(content)(x)
    torch.testing.assert_close(result, without_gradients(x))
    with pytest.raises(ValueError, match="later release"):
        SerializableGraph.deserialize_compile_artifacts(content.replace(b"graph 1", b"graph 2", 1))


def test_a_graph_that_cannot_be_pickled_runs_and_says_so_when_saved(tmp_path):
    hidden = torch.compiler.allow_in_graph(lambda x: x + 1)
    with pytest.raises(pickle.PicklingError, match="braze cannot save this graph"):
        saved(lambda x: hidden(x) * 2, torch.ones(2), tmp_path)


PROGRAM = """
import json, os, pathlib, torch

def fn(x, weight):
    return (x @ weight).softmax(-1).square().sum()

artifacts = pathlib.Path(os.environ["ARTIFACTS"])
if artifacts.exists():
    torch.compiler.load_cache_artifacts(artifacts.read_bytes())
compiled = torch.compile(fn, backend="braze")
x, weight = torch.randn(5, 8), torch.randn(8, 8, requires_grad=True)
torch.testing.assert_close(*(torch.autograd.grad(f(x, weight), weight) for f in (compiled, fn)))
if not artifacts.exists():
    artifacts.write_bytes(torch.compiler.save_cache_artifacts()[0])

import braze
print(json.dumps(braze.stats() | {"traced": torch._dynamo.utils.counters["frames"]["total"]}))
"""


def on_machine(name, folder, **variables):
    (script := folder / "program.py").write_text(PROGRAM)
    return run_python(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')",
        BRAZE_CACHE_DIR=folder / name / "braze",
        TORCHINDUCTOR_CACHE_DIR=folder / name / "torch",
        ARTIFACTS=folder / "artifacts",
        **variables,
    )


def test_cache_artifacts_warm_another_machine(tmp_path):
    cold, warm = (on_machine(name, tmp_path) for name in "ab")
    assert cold["kernels_compiled"] > 0 == warm["kernels_compiled"] == warm["graph_cache_misses"]


def test_caching_precompile_skips_dynamo_unless_others_can_write_its_file(tmp_path):
    cold, warm = (on_machine(name, tmp_path, TORCH_CACHING_PRECOMPILE=1) for name in "ab")
    assert (cold["traced"], warm["traced"], warm["kernels_compiled"]) == (1, 0, 0)
    (tmp_path / "artifacts").unlink()
    run("chmod", "-R", "o+w", tmp_path / "a/torch")
    assert on_machine("a", tmp_path, TORCH_CACHING_PRECOMPILE=1)["traced"] == 1
