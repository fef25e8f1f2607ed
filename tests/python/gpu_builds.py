"""Makes a CPU build of PyTorch trace as a CUDA or ROCm build does, and runs the result on the CPU.

Dynamo sees real CPU tensors. AOTAutograd and braze get fake "cuda" ones in their place. The choices
that PyTorch makes in C++ from what it was built with are made here.
"""

import contextlib
import ctypes
import functools
from collections import Counter
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_map_only

import streamless_autograd
from braze._backend.graphs import compile_module
from braze._torch import devices, tensors
from braze._torch.private import overrides
from braze.options import parse_options

aten = torch.ops.aten
GPU = torch.device("cuda", 0)
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
ALIGNMENT = 8

# With a CUDA kernel, an op is no longer split by its composite rule.
HAVE_CUDA_KERNELS = (
    "_fused_rms_norm",
    "upsample_nearest2d",
    "cudnn_batch_norm",
    "miopen_batch_norm",
)
# These have no rule for shapes, so a GPU build learns them by running the op.
SHAPES = {
    "cudnn_grid_sampler": lambda x, grid: x.new_empty(*x.shape[:2], *grid.shape[1:3]),
    "_thnn_fused_gru_cell": lambda gates, _, hidden, *biases: (
        hidden.new_empty(hidden.shape),
        hidden.new_empty(len(hidden), 5 * hidden.shape[1]),
    ),
    "_thnn_fused_gru_cell_backward": lambda gradient, _, has_bias: (
        *(gradient.new_empty(len(gradient), n * gradient.shape[1]) for n in (3, 3, 1)),
        *(gradient.new_empty(3 * gradient.shape[1]) if has_bias else None for _ in range(2)),
    ),
}


def padded(x):
    return F.pad(x, (0, -x.shape[-1] % ALIGNMENT))


def attention(kernel, q, k, v, mask=None, dropout=0.0, causal=False, scale=None, enable_gqa=False):
    width = q.shape[-1]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(q.dtype)
    if kernel == "cudnn":
        op = aten._scaled_dot_product_cudnn_attention
        return op(q, k, v, mask, False, dropout, causal, scale=scale)[0]
    if mask is None:
        op = aten._scaled_dot_product_flash_attention
        result = op(*map(padded, (q, k, v)), dropout, causal, scale=scale or width**-0.5)[0]
        return result[..., :width]
    bias = padded(mask)[..., : k.shape[2]].expand(*q.shape[:3], -1)
    op = aten._scaled_dot_product_efficient_attention
    return op(q, k, v, bias, False, dropout, causal, scale=scale)[0]


def batch_norm(op, x, weight, bias, *rest):
    """The last argument enables the library, and the last result names it. Neither matters here."""
    chosen = aten.native_batch_norm if weight is None or x.dim() < 3 else op
    results = chosen(x.contiguous(), weight, bias, *rest[:-1])
    return *results[:3], x.new_empty(0, dtype=torch.uint8), 0


def grid_sampler(x, grid, *modes):
    if modes == (0, 0, True):
        return aten.cudnn_grid_sampler(x, grid)
    return aten.grid_sampler_2d(x, grid, *modes)


class Build:
    """`ops` counts what braze has been handed, in forward and backward graphs."""

    def __init__(self, name):
        self.is_rocm = name == "rocm"
        self.batch_norm = "miopen_batch_norm" if self.is_rocm else "cudnn_batch_norm"
        self.ops = Counter()
        self.fallbacks = []

    def compile(self, fn, dynamic=False, fallback=False):
        options = parse_options({"target": "cpu", "fallback": fallback, "vendor_libraries": False})

        def backend(module, _inputs):
            inputs = module.graph.find_nodes(op="placeholder")
            fakes = tree_map_only(torch.Tensor, _on_gpu, [x.meta["example_value"] for x in inputs])
            for node in module.graph.nodes:
                node.args, node.kwargs = map_aggregate((node.args, node.kwargs), _to_gpu)
            module.recompile()
            with self._choices(), mock.patch("torch.autograd.grad", streamless_autograd.grad):
                return compile_module(module, fakes, options, self._note)

        return torch.compile(fn, backend=backend, fullgraph=True, dynamic=dynamic)

    def _note(self, record):
        self.ops.update(each.op.split(".")[1] for each in record.ops() if "." in each.op)
        self.fallbacks += record.fallbacks

    def _choices(self):
        rules = {
            aten._batch_norm_impl_index: functools.partial(
                batch_norm, getattr(aten, self.batch_norm)
            ),
            aten.scaled_dot_product_attention: functools.partial(
                attention, "flash" if self.is_rocm else "cudnn"
            ),
        }
        if not self.is_rocm:
            rules[aten.grid_sampler] = grid_sampler
        return overrides.in_dispatcher(
            {(op.default, COMPOSITE): _instead(rule) for op, rule in rules.items()}
        )


def _instead(rule):
    return lambda _usual, *args, **kwargs: rule(*args, **kwargs)


def _to_gpu(argument):
    return GPU if isinstance(argument, torch.device) else argument


def _on_gpu(fake):
    with fake.fake_mode:
        copy = torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=GPU)
    return copy.requires_grad_(fake.requires_grad)


@contextlib.contextmanager
def _cuda_device_guard():
    """Indexing and autograd abort without one, so the CPU's, which does nothing, is lent."""
    registry = "_ZN3c104impl26device_guard_impl_registryE"
    guards = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL("libc10.so"), registry)
    guards[1] = guards[0]
    try:
        yield
    finally:
        guards[1] = None


@contextlib.contextmanager
def pretended(name):
    """`name` is "cuda" or "rocm"."""
    with (
        _cuda_device_guard(),
        pytest.MonkeyPatch.context() as patch,
        torch.library._scoped_library("aten", "IMPL") as lib,
    ):
        patch.setattr(torch.version, "hip" if name == "rocm" else "cuda", "7.0")
        patch.setattr(devices, "framework_for", lambda device: tensors.FRAMEWORK)
        for op in HAVE_CUDA_KERNELS:
            lib.impl(op, pytest.fail, "CUDA")
        for op, rule in SHAPES.items():
            lib.impl(op, rule, "Meta")
        yield Build(name)


def vendor_batch_norm_on_cpu(is_rocm):
    def kernel(*args):
        results = aten.native_batch_norm(*args)
        return results if is_rocm else (*results, torch.empty(0, dtype=torch.uint8))

    return kernel
