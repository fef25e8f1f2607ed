"""Whole graphs from the cache: when they are used, and that they then do what eager does."""

import copy
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import braze
from braze._cache import entries
from braze._torch.private import frames, tracing
from eager import assert_close_at_scale, assert_same, check_raises
from small_models import batch, loss_and_gradients, loss_of, masked_bert


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(frames, "why_unrepeatable", lambda: "whole calls would hide their graphs")
    return tmp_path


def counts_after_restart(action):
    torch.compiler.reset()
    before = braze.stats()
    action()
    return {name: count - before[name] for name, count in braze.stats().items()}


def hits(fn, *args, dynamic=False, **options):
    """Compiles `fn` anew and compares it with eager. Says whether its graph was in the cache."""

    def call():
        assert_same(braze.compile(fn, dynamic=dynamic, **options), fn, *args)

    return counts_after_restart(call)["graph_cache_hits"] > 0


def assert_warm_the_second_time(action):
    cold = counts_after_restart(action)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(tracing, "trace_to_aten")
        warm = counts_after_restart(action)
    assert warm["graph_cache_hits"] == cold["graph_cache_misses"] > 0
    assert (warm["kernels_compiled"], warm["cache_misses"]) == (0, 0)
    assert warm["fallbacks"] == cold["fallbacks"]
    return warm


def scaled(x):
    return (x * 3).softmax(-1)


def in_place(x):
    x.t()[1:].mul_(2)
    return x[0], x.sum()


PROGRAMS = {
    "plain": scaled,
    "changes and aliases its input": in_place,
    "has a fallback": lambda x: torch.special.bessel_j0(x.sin()).abs() + 1,
    "has a constant": lambda x: x[torch.tensor([2, 0])] * torch.tensor([[1.5], [2.5]]),
    "branches": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "computes sizes": lambda x: (x.flatten()[3:] * (x.shape[0] / 2), x.shape[1] ** 2),
    "pools": lambda x: F.max_pool1d(x, 2).split(1)[0].norm(),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", PROGRAMS.values(), ids=PROGRAMS)
def test_a_second_start_neither_traces_nor_compiles(fn, dynamic):
    assert_warm_the_second_time(
        lambda: assert_same(braze.compile(fn, dynamic=dynamic), fn, torch.randn(4, 6))
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_training_graph_comes_back_with_its_backward(dynamic):
    def train():
        model, ids = masked_bert(), batch()
        loss = braze.compile(loss_of, dynamic=dynamic, fallback=False)(model, ids)
        loss.backward(retain_graph=True)
        expected = loss_and_gradients(model, loss_of(model, ids))
        assert_close_at_scale(loss_and_gradients(model, loss), expected, 2e-5)

    assert assert_warm_the_second_time(train)["graphs_compiled"] == 2


def test_running_statistics_checkpoints_and_dropout_survive():
    model = nn.Sequential(nn.Linear(8, 70), nn.BatchNorm1d(70), nn.Dropout())
    x, seen = torch.randn(5, 8), []

    def train():
        own = copy.deepcopy(model)
        torch.manual_seed(1)
        step = braze.compile(lambda x: checkpoint(F.gelu, own(x), use_reentrant=False))
        step(x).sum().backward()
        seen.append((own.state_dict(), own[0].weight.grad))

    assert_warm_the_second_time(train)
    torch.testing.assert_close(*seen, rtol=0, atol=0)


def test_frozen_weights_are_those_of_the_new_process():
    def infer():
        model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16)).eval()
        with torch.no_grad():
            assert_same(braze.compile(model, freeze=True), model, x, rtol=1e-4, atol=1e-4)

    x = torch.randn(1, 8, 9, 9)
    assert_warm_the_second_time(infer)


def test_faults_and_checks_of_overlap_survive():
    assert_warm_the_second_time(
        lambda: check_raises(lambda x, i: x[i], torch.ones(3), torch.tensor([7]))
    )

    def overlap():
        compiled, x = braze.compile(lambda a, b: a.add_(1) * b, fallback=False), torch.ones(6)
        compiled(torch.ones(4), torch.ones(4))
        with pytest.raises(braze.UnsupportedError, match="overlaps"):
            compiled(x[:4], x[2:])

    assert_warm_the_second_time(overlap)


def test_the_emulated_gpu_has_entries_of_its_own():
    x = torch.randn(4, 6)
    assert [hits(scaled, x, target=t) for t in ("cpu", "hip-emu", "hip-emu")] == [0, 0, 1]


def test_what_changes_the_code_misses():
    x = torch.randn(4, 6)
    assert not hits(scaled, x)
    for option in ({"fuse": False}, {"isa": "sse4.2"}, {"freeze": True}, {"fallback": False}):
        assert not hits(scaled, x, **option)
    for other in (x[:3], x.double(), x.t().contiguous().t(), x.clone().requires_grad_()):
        assert not hits(scaled, other)
    assert not hits(lambda x: (x * 3.5).softmax(-1), x)
    assert not hits(lambda x: (x * 3).softmax(0), x)
    assert hits(scaled, x)


def test_the_state_of_pytorch_is_in_the_key():
    def fn(x):
        return x @ x.t(), torch.ones(2) / 3

    x = torch.randn(4, 6)
    assert not hits(fn, x)
    with torch.autocast("cpu"):
        assert not hits(fn, x)
    torch.set_default_dtype(torch.float64)
    try:
        assert not hits(fn, x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_threads_names_and_logging_are_not_in_the_key():
    x, threads = torch.randn(4, 6), torch.get_num_threads()
    assert not hits(scaled, x)
    torch.set_num_threads(threads + 1)
    try:
        assert hits(lambda renamed: (renamed * 3).softmax(-1), x, log="error", cache_max_size="1G")
    finally:
        torch.set_num_threads(threads)


def test_inputs_that_share_memory_are_not_taken_for_separate_ones():
    def fn(a, b):
        return a.add_(1) * b

    x = torch.randn(4)
    for _ in range(2):
        hits(fn, x.clone(), x.clone())
        assert not hits(fn, x[:], x[:])


def test_a_dynamic_graph_serves_other_sizes_unless_they_are_far_off():
    assert not hits(scaled, torch.randn(4, 6), dynamic=True)
    assert hits(scaled, torch.randn(9, 30), dynamic=True)
    assert not hits(scaled, torch.randn(4, 6000), dynamic=True)


def test_guards_that_tracing_added_are_added_again():
    def fn(x):
        return torch.cdist(x, x + 1)  # Its method, and so the backward graph, depends on the rows.

    def call_with(*sizes):
        compiled = braze.compile(fn, dynamic=True)
        for rows in sizes:
            assert_same(compiled, fn, torch.randn(rows, 3), rtol=1e-4, atol=1e-4)

    cold = counts_after_restart(lambda: call_with(5, 40))
    warm = counts_after_restart(lambda: call_with(40, 5))
    assert warm["graphs_compiled"] == cold["graphs_compiled"] == 2
    assert warm["graph_cache_hits"] > 0


def test_a_float_that_tracing_fixes_is_not_remembered():
    def fn(x, number):
        return x.clamp(max=number) * number

    for number in (0.5, 0.25, 0.5):
        hits(fn, torch.randn(50), number, dynamic=True)


def test_code_of_the_user_that_the_graph_only_names_is_traced_each_time():
    for factor in (2, 3):

        @torch.compiler.allow_in_graph
        def opaque(x, factor=factor):
            return x * factor

        assert not hits(lambda x: opaque(x) + 1, torch.randn(5))


def test_a_damaged_entry_is_rebuilt(folder):
    x = torch.randn(4, 6)
    hits(scaled, x)
    for damage in (lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 4]) + b[-8:]):
        for file in folder.glob("*.braze"):
            file.write_bytes(damage(file.read_bytes()))
        assert not hits(scaled, x)
        assert hits(scaled, x)


def test_a_graph_outlives_its_kernels(folder):
    x = torch.randn(4, 6)
    hits(scaled, x)
    kernels = [f for f in folder.glob("*.braze") if b'"kind":"kernel"' in f.read_bytes()]
    assert kernels
    for file in kernels:
        file.unlink()
    assert hits(scaled, x)


def test_a_miss_says_what_changed(capfd):
    hits(scaled, torch.randn(4, 6))
    hits(scaled, torch.randn(4, 7), fuse=False, log="info")
    logged = capfd.readouterr().err
    assert re.search(r"miss for scaled.*input 0 was .*\[4, 6\].* and is .*\[4, 7\]", logged)
    assert 'option fuse was "true" and is "false"' in logged


def test_a_folder_that_cannot_be_made_costs_one_warning(folder, capfd):
    (folder / "file").touch()
    for _ in range(2):
        assert not hits(scaled, torch.randn(4, 6), cache_dir=folder / "file" / "cache")
    assert capfd.readouterr().err.count("not cached") == 1


def test_the_key_covers_every_python_file_of_the_package(monkeypatch):
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    entries._adapter_digest.__wrapped__()
    assert set(read) == set(Path(braze.__file__).parent.rglob("*.py"))
    assert Path(entries.__file__).parents[1] / "backend.py" in read
