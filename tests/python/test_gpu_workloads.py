"""The GPU's benchmarks: small, they match eager; at full size, their kernels do not spill."""

import copy
import re
import sys

import pytest
import torch

import braze.backend
from manual import ROOT
from processes import run

sys.path.append(str(ROOT / "benchmarks"))
from gpu_measure import Reference
from gpu_workloads import GPU_SUITES, GPU_WORKLOADS
from measure import WrongResult, prepare

TARGETS = [
    *(f"hip:{name}" for name in ("gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201")),
    *(f"cuda:{name}" for name in ("sm_80", "sm_90")),
]
QUICK = {"layer_norm_bf16", "deep_matmul_f32"}


def marks_of(name):
    slow = [] if name in QUICK else [pytest.mark.slow]
    return slow if name in GPU_SUITES["gpu_models"] else [*slow, pytest.mark.sanitized]


WORKLOADS = [pytest.param(name, marks=marks_of(name)) for name in GPU_WORKLOADS]


def small(name):
    in_float32 = GPU_WORKLOADS[name].in_float32("cpu", small=True)
    work = in_float32.to("cpu", GPU_WORKLOADS[name].dtype)
    return work, Reference(in_float32, work)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_small_size_matches_eager(place, vendor_libraries, name):
    work, reference = small(name)
    module, step = prepare(work.to(place.device, GPU_WORKLOADS[name].dtype), "eager")
    options = place.options(vendor_libraries=vendor_libraries)
    module.forward = braze.compile(module.forward, fullgraph=True, **options)
    graphs = braze.stats()["graphs_compiled"]
    reference.check("braze", step())
    assert braze.stats()["graphs_compiled"] == graphs + 1 + work.train


def test_the_benchmark_refuses_a_wrong_result():
    work, reference = small("columns_bf16")
    mean, variance, largest = prepare(work, "eager")[1]()
    for wrong in (mean * 1.05, mean.float(), mean * torch.nan):
        with pytest.raises(WrongResult):
            reference.check("braze", (wrong, variance, largest))


class Dumped(Exception):
    pass


def untouched(module, args):
    """Copies of meta tensors on the CPU. Their pages take no memory, as nothing writes them."""
    copies = {}
    for tensor in (*module.parameters(), *module.buffers(), *args):
        empty = torch.empty_like(tensor, device="cpu")
        is_weight = isinstance(tensor, torch.nn.Parameter)
        copies[id(tensor)] = torch.nn.Parameter(empty) if is_weight else empty
    return copy.deepcopy((module, args), copies)


@pytest.fixture(scope="module", params=WORKLOADS)
def full_size_graphs(request, tmp_path_factory):
    """The files of the forward graph and of any backward graph. Neither is run."""
    folder, workload = tmp_path_factory.mktemp("graphs"), GPU_WORKLOADS[request.param]
    work = workload.in_float32("meta", small=False).to("meta", workload.dtype)
    module, args = untouched(work.module.train(work.train), work.args)

    def stop(*_):
        raise Dumped

    def dump(graph, inputs):
        braze.backend.backend(graph, inputs, options={"fallback": False, "dump_dir": folder})
        return stop

    torch.compiler.reset()
    with (
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        torch.set_grad_enabled(work.train),
        pytest.raises(Dumped),
    ):
        torch.compile(module, backend=dump, fullgraph=True, dynamic=False)(*args)
    graphs = sorted(folder.glob("*/1_graph.txt"))
    assert len(graphs) == 1 + work.train
    return graphs


@pytest.mark.parametrize("target", TARGETS)
def test_the_full_size_compiles_without_spills(full_size_graphs, target):
    for graph in full_size_graphs:
        source = run("braze", "compile", graph, "--target", target, "--emit", "source").stdout
        steps = [text.partition("\n") for text in source.split("\n// step ")[1:]]
        assert steps
        texts = {}
        for heading, _, text in steps:
            text = texts.setdefault(re.search(r"kernel_\d+", heading)[0], text)
            # NVIDIA's sin and cos keep an array of their own, for arguments above 100,000.
            has_array = target.startswith("cuda") and re.search(r"\b(sin|cos)\(", text)
            assert re.search(f" 0 spilled, (0|{32 if has_array else 0}) B private", heading)
