"""The GPU kernels through hiprtc and NVRTC, neither of which needs a GPU."""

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

ARCHITECTURES = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201", "sm_80", "sm_90"]
WIDE_LOAD = re.compile(r"global_load_(dwordx4|b128)|ld\.global(\.nc)?\.v(4\.[ubf]32|2\.[ubf]64)")
WIDE_STORE = re.compile(r"global_store_(dwordx4|b128)|st\.global\.v(4\.[ubf]32|2\.[ubf]64)")
slow = pytest.mark.slow


@torch.no_grad()
def dumped_graph(folder, fn, *args, dynamic=False):
    braze.compile(fn, fullgraph=True, dynamic=dynamic, fallback=False, dump_dir=folder)(*args)
    [graph] = folder.glob("*/1_graph.txt")
    return graph


def emit(graph, architecture, form):
    target = f"{'cuda' if architecture.startswith('sm') else 'hip'}:{architecture}"
    command = ["braze", "compile", graph, "--target", target, "--emit", form]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_assembly(graph, architecture):
    """Returns the heading and the assembly of each distinct kernel."""
    parts = re.split(r"^(// step .*)\n", emit(graph, architecture, "asm"), flags=re.MULTILINE)
    kernels = [
        (heading, code) for heading, code in zip(parts[1::2], parts[2::2], strict=True) if code
    ]
    assert kernels
    for heading, code in kernels:
        # The table is for large arguments of NVIDIA's sin and cos, which keep an array for them.
        private = "(0|32)" if "__cudart_i2opi_f" in code else "0"
        assert re.search(
            rf"\d+ registers, 0 spilled, {private} B private, \d+ B of LDS, occupancy [1-9]",
            heading,
        )
        assert ("v_mfma" in code) == ("on MFMA" in heading), heading
        assert ("v_wmma" in code) == ("on WMMA" in heading), heading
        assert ("mma.sync" in code) == ("on MMA" in heading), heading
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
        ("sm_80", torch.float32, "FMA"),
        ("sm_90", torch.bfloat16, "MMA"),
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
    assert any(re.search(r"atomic|atom\.|red\.", code) for _, code in kernels)


@pytest.mark.parametrize(
    ("dtype", "conversion"), [(torch.bfloat16, "cvt.rn.bf16x2.f32"), (torch.float16, "cvt.rn.f16")]
)
def test_nvidia_moves_only_128_bits_at_a_time_and_converts_in_hardware(tmp_path, dtype, conversion):
    def fn(x, weight):
        return F.layer_norm(x + 1, (4096,), weight), (x * weight).sum(0)

    graph = dumped_graph(
        tmp_path, fn, torch.ones(2048, 4096, dtype=dtype), torch.ones(4096, dtype=dtype)
    )
    _, code = check_assembly(graph, "sm_90")[0]
    assert conversion in code
    accesses = re.findall(r"(?:ld|st)\.global\S*", code)
    assert accesses and all(re.search(r"v4\..32|v2\..64", access) for access in accesses), accesses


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
    "architecture",
    ["gfx942", "sm_90", *(pytest.param(x, marks=slow) for x in ("gfx900", "gfx1201", "sm_75"))],
)
def test_every_op_compiles(graph_of_every_op, architecture):
    assert "kernel_0" in emit(graph_of_every_op, architecture, "source")
