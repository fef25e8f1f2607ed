"""Compiles graphs for a GPU against a double. The arguments are "hip" or "cuda", and its path."""

import ctypes
import sys

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from braze import _core
from braze._torch import devices, private, tensors
from braze._translate.translator import Translator
from braze.options import parse_options

aten = torch.ops.aten
is_rocm = sys.argv[1] == "hip"
double = ctypes.CDLL(sys.argv[2])
double.gpu_double_take_calls.restype = ctypes.c_char_p
torch.version.hip = "6.3" if is_rocm else None


def traced(fn, *args):
    module = make_fx(fn)(*args)
    module.graph.eliminate_dead_code()
    return module


def translated(module):
    fallbacks = []
    translator = Translator(module, fallbacks.append, sys.exit, lambda *_: False, sys.exit)
    return translator.compile(module.graph, parse_options({}), False), fallbacks


def fake_gpu_tensors_compile():
    def fn(x, number, on_cpu):
        flash = aten._scaled_dot_product_flash_attention(x, x, x, is_causal=True)[0]
        efficient = aten._scaled_dot_product_efficient_attention(x, x, x, None, False, scale=2.0)[0]
        return aten.mul(aten.add(flash, efficient), aten.add(number, 1)), aten.neg(on_cpu)

    with FakeTensorMode():
        args = (
            torch.empty(1, 2, 128, 64, dtype=torch.float16, device="cuda:1"),
            torch.empty(()),
            torch.empty(3),
        )
        module = traced(fn, *args)
    compiled, fallbacks = translated(module)
    assert [kernel.kind for kernel in compiled.kernels] == ["attention", "attention", "generated"]
    assert ("f16 on MFMA" if is_rocm else "f16 on MMA") in compiled.kernels[0].schedule
    assert [(each.op, each.reason) for each in fallbacks] == [
        ("aten.neg.default", "it has tensors on the CPU")
    ]


def as_if_on_gpu(tensor):
    """A DLPack capsule that names a GPU: the device's type follows the address of the data."""
    capsule = private.to_dlpack(tensor)
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    ctypes.c_int.from_address(pointer(capsule, b"dltensor") + 8).value = 10 if is_rocm else 2
    return capsule


def a_call_takes_memory_and_stream_from_pytorch():
    allocated, streams = [], []

    def empty_strided(sizes, strides, dtype):
        allocated.append(dtype)
        return torch.empty_strided(sizes, strides, dtype=dtype)

    functions = tensors.Functions(
        gpu=0,
        is_rocm=is_rocm,
        stream=lambda: streams.append(1) or 0,
        exchange_api=None,
        to_dlpack=as_if_on_gpu,
        empty_strided=empty_strided,
    )
    devices.framework_for = lambda device: _core.Framework(functions)
    compiled, [fallback] = translated(
        traced(lambda x: torch.special.airy_ai(x + 1) * 2, torch.ones(50))
    )
    assert fallback.op == "aten.special_airy_ai.default"
    double.gpu_double_take_calls()
    [result] = compiled([torch.ones(50)])
    assert result.shape == (50,) and streams == [1]
    assert allocated == [torch.uint8, torch.float32, torch.float32]
    assert double.gpu_double_take_calls().split() == [b"launch", b"copy", b"launch"]


fake_gpu_tensors_compile()
a_call_takes_memory_and_stream_from_pytorch()
