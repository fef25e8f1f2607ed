"""Runs an op in eager on made-up operands, where its fake kernel is known to differ from it.

Fake kernels give some results other strides than eager, which `as_strided` turns into other values.
They also accept empty operands that eager refuses.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from braze._torch import private, tensors

# Besides the pointwise ops. tests/python/test_layouts.py checks that none is missing.
_MISPREDICTED = {
    *("binary_cross_entropy", "nll_loss2d_forward", "log_sigmoid_forward"),
    *("native_batch_norm", "_native_batch_norm_legit", "native_dropout_backward"),
    *("floor_divide", "isin", "normal"),
}
# So are these, but their other arguments make sense only with the real sizes.
_SIZED = {"roll", "channel_shuffle", "max_unpool2d", "reflection_pad3d", "replication_pad3d"}


class _Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def order(self) -> list[int]:
        """The axes that matter, outermost first."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        return sorted(axes, key=lambda axis: -self.strides[axis])

    def is_row_major(self) -> bool:
        steps = [self.strides[axis] for axis, size in enumerate(self.shape) if size > 1]
        return all(steps) and steps == sorted(set(steps), reverse=True)

    def shrunk(self, sizes: Sequence[int]) -> "_Operand":
        """Each size becomes its place among `sizes`. Gaps, overlaps and ties stay as they are."""
        shape, small = tuple(map(sizes.index, self.shape)), {0: 0}
        span = small_span = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            wanted = small_span + (stride > span) - (stride < span)
            small.setdefault(stride, max(wanted, max(small.values()) + 1))
            span = max(span, stride * size)
            small_span = max(small_span, small[stride] * sizes.index(size))
        return _Operand(shape, tuple(map(small.__getitem__, self.strides)), self.dtype)

    def filled(self, value: int) -> Tensor:
        span = 1 + sum(max(n - 1, 0) * s for n, s in zip(self.shape, self.strides, strict=True))
        flat = torch.full((span,), value, dtype=self.dtype, device="cpu")
        return flat.as_strided(self.shape, self.strides)


def as_in_eager(op: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """The fake result with eager's strides. It raises eager's error for empty operands."""
    if getattr(op, "namespace", "") != "aten" or op.is_view or private.is_mutating(op):
        return result
    described = _described((args, kwargs))
    operands = (
        [leaf for leaf in described.leaves if isinstance(leaf, _Operand)] if described else []
    )
    if not described or not operands:
        return result
    name = str(op).split(".")[1]
    if any(0 in operand.shape for operand in operands):
        # Its unused statistics are empty, and their fake dtype is not eager's.
        if name != "native_batch_norm_backward":
            _results(op, described)
        return result
    is_suspect = torch.Tag.pointwise in op.tags or name in _MISPREDICTED or name in _SIZED
    if not is_suspect or all(operand.is_row_major() for operand in operands):
        return result

    if name not in _SIZED:
        sizes = sorted({0, 1, *(size for operand in operands for size in operand.shape)})
        small = [x.shrunk(sizes) if isinstance(x, _Operand) else x for x in described.leaves]
        described = described._replace(leaves=tuple(small))
    found = iter(_results(op, described))
    return private.map_tensors(lambda fake: _in_order(fake, next(found)), result)


class _Call(NamedTuple):
    leaves: tuple[Any, ...]
    types: tuple[type, ...]  # 1 and 1.0 are equal keys.
    nesting: Any


def _described(arguments: Any) -> _Call | None:
    """Nothing unless each tensor is a plain one on the CPU, and each size has a value."""
    leaves, nesting = private.flatten(arguments)
    leaves = [_layout(x) if isinstance(x, Tensor) else _known(x) for x in leaves]
    if any(leaf is NotImplemented for leaf in leaves):
        return None
    return _Call(tuple(leaves), tuple(map(type, leaves)), nesting)


def _known(value: object) -> object:
    if not isinstance(value, private.Symbolic):
        return NotImplemented if isinstance(value, torch.Generator) else value
    return NotImplemented if (hint := private.hint_of(value)) is None else hint


def _layout(tensor: Tensor) -> Any:
    if not tensor.is_cpu or not tensors.is_strided(tensor):
        return NotImplemented
    shape, strides = (tuple(map(_known, numbers)) for numbers in (tensor.shape, tensor.stride()))
    if NotImplemented in (*shape, *strides):
        return NotImplemented
    return _Operand(shape, strides, tensor.dtype)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _results(op: Any, call: _Call) -> list[_Operand]:
    # Zeros are valid indices, and ones are valid divisors.
    value = int(torch.Tag.pointwise in op.tags or op is torch.ops.aten.floor_divide.default)
    with private.outside_tracing(), private.plain_eager():
        leaves = [x.filled(value) if isinstance(x, _Operand) else x for x in call.leaves]
        args, kwargs = private.unflatten(leaves, call.nesting)
        if "generator" in dict(private.parameters(op)):
            kwargs["generator"] = torch.Generator()
        return [_layout(x) for x in private.leaves(op(*args, **kwargs)) if torch.is_tensor(x)]


def _in_order(fake: Tensor, real: _Operand) -> Tensor:
    traced, wanted = _layout(fake), real.order()
    if traced.order() == wanted or sorted(traced.order()) != sorted(wanted):
        return fake
    order = sorted(range(fake.dim()), key=lambda axis: (-real.strides[axis], -real.shape[axis]))
    return torch.empty_permuted(fake.shape, order, dtype=fake.dtype, device=fake.device)
