"""Traces one graph for all sizes of the axes that the user has declared, 1 included."""

import contextlib
import contextvars
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.fx.experimental._config
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch.fx import GraphModule, Node

from braze._torch import private

_CONFIG: Any = torch.fx.experimental._config
_IS_PATCHED = contextvars.ContextVar("_IS_PATCHED", default=False)
_TYPICAL = "_braze_typical_sizes"
_DYNAMIC, _STATIC = "_dynamo_weak_dynamic_indices", "_dynamo_static_indices"
_MARKS = (_TYPICAL, _DYNAMIC, _STATIC, "_has_dynamo_dim_marking")
_SQUEEZES = ("squeeze", "squeeze_", "squeeze_copy")


@contextlib.contextmanager
def sizes_of_one_allowed() -> Iterator[None]:
    """PyTorch otherwise takes a dynamic size to be at least 2, and simplifies with that."""
    token = _IS_PATCHED.set(True)
    try:
        with _CONFIG.patch(backed_size_oblivious=True):
            yield
    finally:
        _IS_PATCHED.reset(token)


def allows_sizes_of_one() -> bool:
    """Whether braze has turned that on, and not the user."""
    return _IS_PATCHED.get() and bool(_CONFIG.backed_size_oblivious)


@contextlib.contextmanager
def marked(
    tensor: torch.Tensor, typical: Mapping[int, int], static: Collection[int]
) -> Iterator[None]:
    """`typical` has, for each dynamic axis, the size to tune for. The tensor is left as it was."""
    own = vars(tensor)
    before = {name: own.pop(name) for name in _MARKS if name in own}
    try:
        for axis in {*typical, *before.get(_DYNAMIC, ())} - {*static}:
            private.prefer_dynamic(tensor, axis)
        own[_TYPICAL] = {**before.get(_TYPICAL, {}), **typical}
        own[_STATIC] = {*before.get(_STATIC, ()), *static}
        yield
    finally:
        for name in _MARKS:
            own.pop(name, None)
        own.update(before)


def apply_to(module: GraphModule, inputs: Sequence[Any]) -> None:
    """For Dynamo's graph."""
    if not allows_sizes_of_one():
        return
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    if any(guard_squeezed_axes(node) for graph in graphs for node in graph.nodes):
        _CONFIG.backed_size_oblivious = False
        raise TensorifyScalarRestartAnalysis  # The one way for a backend to have it traced again.
    for node, value in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        for axis, typical in getattr(value, _TYPICAL, {}).items():
            size = private.dynamo_value(node).shape[axis]
            if isinstance(size, torch.SymInt) and (symbol := private.expression(size)).is_Symbol:
                environment = private.shape_environment(size)
                getattr(environment, "var_to_hint_override", {})[symbol] = typical
                bool(size >= 1)  # With this guard, kernels need not allow for an empty tensor.


def guard_squeezed_axes(node: Node) -> bool:
    """Tracing assumes that a dynamic axis stays, which is the one use of that with no guard.

    Says whether the assumption is false for the traced call.
    """
    target = getattr(node.target, "overloadpacket", node.target)
    if not node.op.startswith("call") or getattr(target, "__name__", target) not in _SQUEEZES:
        return False
    shape = private.dynamo_value(node.all_input_nodes[0]).shape
    axes = private.leaves(node.args[1:] or node.kwargs.get("dim", list(range(len(shape)))))
    sizes = [shape[axis] for axis in axes if shape and isinstance(axis, int)]
    ones = [size for size in sizes if isinstance(size, torch.SymInt) and size == 1]  # Guards each.
    return bool(ones)
