"""Threads, other processes, and memory."""

import gc
import multiprocessing
import os
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import braze
from braze._backend.graphs import compile_module
from braze.options import parse_options
from eager import assert_same, check
from processes import run_python


def layer(x, w):
    return (x @ w).softmax(-1).cumsum(0)


def with_fallback(x, w):
    return torch.special.bessel_j0(layer(x, w)).abs() + 1


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_any_thread_count(set_threads):
    args = torch.randn(301, 64), torch.randn(64, 200) / 8
    compiled = check(layer, *args)
    for threads in (1, 3, 16):
        set_threads(threads)
        assert_same(compiled, layer, *args)


def test_random_values_do_not_depend_on_the_thread_count(set_threads):
    def fn(x):
        return torch.randn_like(x), torch.dropout(x, 0.3, True), torch.randint_like(x, 99).amax(0)

    def draw(threads):
        set_threads(threads)
        torch.manual_seed(5)
        return compiled(torch.ones(401, 777))

    compiled = braze.compile(fn, fallback=False)
    torch.testing.assert_close(draw(1), draw(3), rtol=0, atol=0)


@pytest.mark.parametrize("fn", [layer, with_fallback])
def test_many_threads_call_one_function(fn):
    w = torch.randn(16, 40)
    compiled = check(fn, torch.randn(9, 16), w, dynamic=True, options={"fallback": True})

    def work(rows):
        x = torch.randn(rows, 16)
        for _ in range(20):
            torch.testing.assert_close(compiled(x, w), fn(x, w), rtol=1e-4, atol=1e-4)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(20, 32)))


def in_worker(compiled):
    torch.set_num_threads(1)  # As DataLoader does: OpenMP's threads do not survive a fork.
    args = torch.randn(64, 64), torch.randn(64, 300) / 8
    if compiled is not None:
        assert_same(compiled, layer, *args)
    check(lambda x: x.sin() + 1, args[0])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers(method):
    compiled = check(layer, torch.randn(64, 64), torch.randn(64, 300) / 8)
    worker = multiprocessing.get_context(method).Process(
        target=in_worker, args=(compiled if method == "fork" else None,), daemon=True
    )
    worker.start()
    worker.join(timeout=120)
    assert worker.exitcode == 0


def resident_bytes():
    """Without the pages of files, which come and go with other processes."""
    resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("fn", "calls"),
    [
        (layer, 20_000),
        (with_fallback, 10_000),
        pytest.param(layer, 100_000, marks=pytest.mark.slow),
    ],
)
def test_memory_stays_flat(fn, calls):
    args = torch.randn(3, 4), torch.randn(4, 5)
    compiled = braze.compile(fn)
    for _ in range(1000):
        compiled(*args)
    references, before = sys.getrefcount(args[0]), resident_bytes()
    for _ in range(calls):
        compiled(*args)
    leaked_references = sys.getrefcount(args[0]) - references
    assert resident_bytes() - before < 16 * calls
    assert leaked_references == 0


def test_a_graph_is_freed_with_its_function():
    graphs = []

    def backend(module, inputs):
        def record(graph):
            graphs.append(weakref.ref(graph.compiled))

        return compile_module(module, inputs, parse_options({}), record)

    torch.compile(with_fallback, backend=backend)(torch.randn(3, 4), torch.randn(4, 5))
    (graph,) = graphs
    assert graph() is not None
    # A cycle through the graph's own slots must not keep it alive.
    next(held for held in gc.get_referents(graph()) if type(held) is list).append(graph())
    torch.compiler.reset()
    gc.collect()
    assert graph() is None


def test_importing_braze_does_not_import_torch():
    assert run_python("import braze, sys; braze.stats(); print(int('torch' in sys.modules))") == 0


PROGRAM = """
import json, re, torch
x = torch.randn(300, 300)
fn = lambda x: (x @ x.t() / 300).softmax(-1)
compiled = torch.compile(fn, backend="braze", options={"fallback": False})
torch.testing.assert_close(compiled(x), fn(x))
import braze
openmp = set(re.findall(r"/\\S*/lib[gi]?omp\\S*", open("/proc/self/maps").read()))
print(json.dumps(braze.stats() | {"openmp": sorted(openmp)}))
"""


def test_fresh_processes_need_no_tools_and_share_the_cache(tmp_path):
    first, second = (run_python(PROGRAM, PATH="", BRAZE_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first["kernels_compiled"] > 0
    assert (second["kernels_compiled"], second["cache_misses"]) == (0, 0)
    assert second["cache_hits"] > 0
    assert len(first["openmp"]) == 1


def test_private_pytorch_names_stay_in_one_package():
    private = re.compile(
        r"\b(torch|aten|Tensor)(\.\w+)*\._[a-zA-Z]|\._schema|torch\.fx\.experimental"
    )
    files = Path(braze.__file__).parent.rglob("*.py")
    assert {p.parent.name for p in files if private.search(p.read_text())} == {"private"}


def test_calls_work_after_memory_is_released():
    def fn(a, b):
        return (a @ b) @ b

    compiled, args = braze.compile(fn, fallback=False), torch.randn(2, 64, 64).unbind()
    first = compiled(*args)
    braze.release_memory()
    assert torch.equal(compiled(*args), first)


def test_only_brazes_own_frames_lose_dynamos_profiler_marks():
    def event_names(backend):
        compiled, x = torch.compile(lambda x: x.sin(), backend=backend), torch.randn(4)
        compiled(x)
        with torch.profiler.profile() as profile:
            compiled(x)
        return {event.name for event in profile.events()}

    assert "Pregraph bytecode" not in event_names("braze")
    assert "Pregraph bytecode" in event_names("eager")
