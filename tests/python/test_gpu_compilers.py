"""The HIP kernels through hiprtc and NVRTC, neither of which needs a GPU."""

import ctypes
import ctypes.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import braze
from small_models import batch, loss_of, masked_bert

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from workloads import SUITES, build_workload

ARCHITECTURES = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"]
WIDE_LOAD = re.compile(r"global_load_(dwordx4|b128)")
WIDE_STORE = re.compile(r"global_store_(dwordx4|b128)")
slow = pytest.mark.slow


@torch.no_grad()
def dumped_graph(folder, fn, *args, dynamic=False):
    braze.compile(fn, fullgraph=True, dynamic=dynamic, fallback=False, dump_dir=folder)(*args)
    [graph] = folder.glob("*/1_graph.txt")
    return graph


def emit(graph, target, form):
    command = ["braze", "compile", graph, "--target", target, "--emit", form]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_assembly(graph, architecture):
    """Returns the heading and the assembly of each distinct kernel."""
    parts = re.split(
        r"^(// step .*)\n", emit(graph, f"hip:{architecture}", "asm"), flags=re.MULTILINE
    )
    kernels = [
        (heading, code) for heading, code in zip(parts[1::2], parts[2::2], strict=True) if code
    ]
    assert kernels
    for heading, code in kernels:
        assert re.search(
            r"\d+ VGPRs, \d+ SGPRs, 0 spilled, 0 B private, \d+ B of LDS, occupancy [1-9]", heading
        )
        assert ("v_mfma" in code) == ("on MFMA" in heading), heading
        assert ("v_wmma" in code) == ("on WMMA" in heading), heading
    return kernels


def each_kind_of_kernel(x, weight, image, filters, index):
    q = x.view(1, 8, 128, 64)
    return (
        F.gelu(F.linear(x, weight)),
        F.conv2d(image, filters, padding=1).relu(),
        F.scaled_dot_product_attention(q, q, q, is_causal=True),
        F.scaled_dot_product_attention(q[:, :, :1], q, q),
        x.softmax(-1),
        (image + 1).flatten(2).mT.contiguous(),
        weight.cumsum(1),
        index.sort().indices,
        weight.index_add(0, index, weight),
    )


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """By dtype."""

    def dump(dtype):
        shapes = [(256, 256), (256, 256), (1, 32, 16, 16), (32, 32, 3, 3)]
        args = [torch.randn(shape).to(dtype) for shape in shapes]
        return dumped_graph(
            tmp_path_factory.mktemp("graph"), each_kind_of_kernel, *args, torch.arange(256)
        )

    return {dtype: dump(dtype) for dtype in (torch.float32, torch.bfloat16)}


@pytest.mark.parametrize(
    ("architecture", "dtype", "multiplier"),
    [
        ("gfx90a", torch.bfloat16, "MFMA"),
        ("gfx942", torch.float32, "MFMA"),
        ("gfx1030", torch.float32, "FMA"),
        ("gfx1100", torch.bfloat16, "WMMA"),
        ("gfx1201", torch.bfloat16, "WMMA"),
    ],
)
def test_each_kind_of_kernel_compiles_to_the_right_instructions(
    graphs, architecture, dtype, multiplier
):
    kernels = check_assembly(graphs[dtype], architecture)
    for kind in ("matmul", "conv", "attention"):
        assert any(
            f", {kind}," in heading and f"on {multiplier}" in heading for heading, _ in kernels
        )
    for heading, code in kernels:
        if re.search(r", (matmul|conv|attention),|transposed", heading):
            assert WIDE_LOAD.search(code), heading
        elif re.search(r", [48] elements", heading):
            assert WIDE_LOAD.search(code) or WIDE_STORE.search(code), heading
    assert any("atomic" in code for _, code in kernels)


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", [*SUITES["kernels"], *SUITES["inference"]])
def test_every_kernel_of_the_benchmarks_compiles_without_spills(tmp_path, name, dtype):
    work = build_workload(name)
    args = [x.to(dtype) if x.is_floating_point() else x for x in work.args]
    graph = dumped_graph(tmp_path, work.module.eval().to(dtype), *args)
    for architecture in ARCHITECTURES:
        kernels = check_assembly(graph, architecture)
        assert any(WIDE_LOAD.search(code) for _, code in kernels)


@pytest.mark.parametrize(
    "architectures", [["gfx942"], pytest.param(ARCHITECTURES, marks=slow)], ids="-".join
)
@pytest.mark.parametrize("dtype", [pytest.param(torch.float32, marks=slow), torch.bfloat16])
def test_a_training_step_compiles_without_spills(tmp_path, architectures, dtype):
    compiled = braze.compile(loss_of, fullgraph=True, fallback=False, dump_dir=tmp_path)
    compiled(masked_bert(dropout=0.1).to(dtype), batch(80)).backward()
    forward, backward = sorted(tmp_path.glob("*/1_graph.txt"), key=lambda x: x.stat().st_mtime)
    for architecture in architectures:
        check_assembly(forward, architecture)
        assert any("gradients tile" in text for text, _ in check_assembly(backward, architecture))


def every_op(x, n):
    unary = """floor ceil trunc round sqrt exp exp2 expm1 log log2 log10 log1p sigmoid erf erfc
        lgamma sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh abs neg"""
    binary = "pow fmod remainder floor_divide copysign nextafter hypot logaddexp atan2 maximum"
    integer = "pow fmod remainder floor_divide bitwise_left_shift bitwise_right_shift bitwise_xor"
    floats = [x, x.double()]
    return (
        [sum(getattr(torch, op)(y) for op in unary.split()) for y in floats],
        [sum(getattr(torch, op)(y, y.flip(0)) for op in binary.split()) for y in floats],
        [
            sum(getattr(torch, op)(y, y.flip(0)) for op in integer.split())
            for y in (n, n.to(torch.int8))
        ],
        [x.to(dtype) + 1 for dtype in (torch.float16, torch.uint8, torch.int64)],
        [
            y.scatter_reduce(0, n, y, how)
            for y in (*floats, n, n.short())
            for how in ("sum", "amin")
        ],
        torch.rand_like(x),
        F.gelu(x),
        x.view(torch.int32) + 1,
    )


@pytest.fixture(scope="module")
def graph_of_every_op(tmp_path_factory):
    return dumped_graph(
        tmp_path_factory.mktemp("graph"),
        every_op,
        torch.rand(100),
        torch.ones(100).long(),
        dynamic=True,
    )


@pytest.mark.parametrize(
    "architecture", ["gfx942", *(pytest.param(name, marks=slow) for name in ("gfx906", "gfx1201"))]
)
def test_every_op_compiles(graph_of_every_op, architecture):
    assert "kernel_0" in emit(graph_of_every_op, f"hip:{architecture}", "source")


def nvrtc_errors(source):
    folders = ["/usr/local/cuda/lib64"]
    names = [
        ctypes.util.find_library("nvrtc"),
        *(p for f in folders for p in Path(f).glob("libnvrtc.so")),
    ]
    if not any(names):
        pytest.skip("NVRTC is not installed")
    nvrtc = ctypes.CDLL(str(next(filter(None, names))))
    program = ctypes.c_void_p()
    assert (
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"braze.cu", 0, None, None)
        == 0
    )
    options = [
        b"--gpu-architecture=sm_80",
        b"--std=c++20",
        b"--fmad=false",
        b"-default-device",
        b"-w",
    ]
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"error {status}: {log.value.decode()[:3000]}" if status else None


def test_the_portable_kernels_compile_under_nvrtc(graphs, graph_of_every_op):
    """Those for gfx1030 have waves of 32, and no matrix cores."""
    for graph in (graphs[torch.bfloat16], graph_of_every_op):
        assert nvrtc_errors(emit(graph, "hip:gfx1030", "source")) is None
