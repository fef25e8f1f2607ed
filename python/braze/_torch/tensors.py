"""Which tensors the core can hold, and the PyTorch functions that it calls on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from braze import _core
from braze._torch import private
from braze._torch.private import marks

DTYPES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
# The core holds a tensor of these dtypes as two real ones.
COMPLEX_DTYPES = (torch.complex64, torch.complex128)
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_CPU = torch.device("cpu")
_LAZINESS_TESTS = (torch.Tensor.is_neg, private.is_zero_tensor)


def is_strided(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def why_opaque(tensor: torch.Tensor, takes_complex: bool = False) -> str | None:
    """Why only PyTorch can compute with this tensor, if that is so."""
    if tensor.dtype not in DTYPES and not (takes_complex and tensor.dtype in COMPLEX_DTYPES):
        return f"braze has no {tensor.dtype}"
    return None if is_strided(tensor) else "braze has no sparse or nested tensors"


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether the tensor's memory does not hold its values."""
    return any(test(tensor) for test in _LAZINESS_TESTS)


def to_pairs(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj().resolve_neg())


def from_pairs(tensor: torch.Tensor) -> torch.Tensor:
    """Detached, as autograd forbids changes to a result that is a view."""
    return torch.view_as_complex(tensor).detach()


def conforming_copy(
    tensor: torch.Tensor,
    sizes: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    device: torch.device = _CPU,
) -> torch.Tensor:
    if (tensor.shape, tensor.dtype, tensor.device) != (tuple(sizes), dtype, device):
        raise RuntimeError(
            f"the graph was traced for a {dtype} tensor of shape {list(sizes)} on {device}, but has"
            f" met a {tensor.dtype} tensor of shape {list(tensor.shape)} on {tensor.device}"
        )
    copy = torch.empty_strided(sizes, strides, dtype=dtype, device=device)
    copy_elements(copy, tensor.detach())
    return copy


def copy_elements(target: torch.Tensor, source: torch.Tensor) -> None:
    """Unlike copy_, it takes a target that is expanded."""
    for axis, stride in enumerate(target.stride()):
        # Only a tensor that is itself expanded fits: for any other, copy_ raises.
        if stride == 0 and target.size(axis) > 1 and source.stride(axis) == 0:
            source, target = source.narrow(axis, 0, 1), target.narrow(axis, 0, 1)
    target.copy_(source)


@dataclass(frozen=True)
class Functions:
    """What `_core.Framework` is made from."""

    gpu: int | None = None  # The GPU that has the tensors, and its current stream.
    stream: Callable[[], int] | None = None
    is_rocm: bool = False
    exchange_api: object = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    to_dlpack: Callable[..., Any] = private.to_dlpack
    from_dlpack: Callable[..., Any] = private.from_dlpack
    empty_strided: Callable[..., Any] = private.empty_strided_cpu
    conforming_copy: Callable[..., Any] = conforming_copy
    thread_count: Callable[[], int] = torch.get_num_threads
    is_profiling: Callable[[], bool] = private.is_profiling
    event: Callable[[str], object] = private.profiler_event
    write_count: Callable[..., int] = private.write_count
    parameter_type: type = torch.nn.Parameter
    is_marked: Callable[..., bool] = marks.is_marked
    mark: Callable[..., bool | None] = marks.mark
    address: Callable[..., int] = marks.address
    laziness_tests: Sequence[Callable[..., bool]] = _LAZINESS_TESTS
    plain_types: Sequence[type] = PLAIN_TYPES
    dtypes: dict[torch.dtype, str] = field(default_factory=DTYPES.copy)


FRAMEWORK = _core.Framework(Functions())
