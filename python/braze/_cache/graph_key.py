"""Describes Dynamo's graph, its inputs and PyTorch's state, as the parts of a cache key.

What cannot be described is refused: the key of a user's function would not change with its code.
"""

import functools
import operator
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze._cache.entries import digest
from braze._torch import devices, private, tensors
from braze._torch.private import context

_OP_NAMESPACES = ("aten", "prims", "quantized_decomposed", *private.COLLECTIVE_NAMESPACES)
# Their subgraphs hold all that they do.
_HIGHER_ORDER_OPS = (
    "autograd_function_apply",
    "cond",
    "flex_attention",
    "invoke_subgraph",
    "tag_activation_checkpoint",
    "while_loop",
    "wrap",
)
_PLAIN_VALUES = (
    *(bool, int, float, complex, str, types.NoneType, types.EllipsisType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_TORCH_FOLDER = Path(torch.__file__).parent


class NoKeyError(Exception):
    pass


def key_parts(module: GraphModule, inputs: Sequence[Any]) -> dict[str, str]:
    if reason := context.why_unrepeatable(module):
        raise NoKeyError(reason)
    parts = {name: str(value) for name, value in context.settings().items()}
    if gpu := devices.gpu_of(module):
        parts["gpu"] = devices.describe(gpu)
    parts["graph"] = digest("\n".join(_lines_of(module)).encode(errors="backslashreplace"))
    owners: dict[int, int] = {}
    placeholders = module.graph.find_nodes(op="placeholder")
    for position, (node, value) in enumerate(zip(placeholders, inputs, strict=True)):
        text = _describe_input(node, value)
        if isinstance(value, torch.Tensor):
            owner = owners.setdefault(private.storage_id(value), position)
            text += f", in the storage of input {owner}" if owner != position else ""
        parts[f"input {position}"] = text
    return parts


def _lines_of(module: GraphModule) -> Iterator[str]:
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}

    def describe(value: Any) -> str:
        if isinstance(value, Node):
            return f"%{numbers[value]}"
        if type(value) in _PLAIN_VALUES:
            return repr(value)
        if isinstance(value, slice):
            return f"slice{describe((value.start, value.stop, value.step))}"
        if isinstance(value, dict):
            return f"dict{describe(list(value.items()))}"
        if isinstance(value, list | tuple):
            return f"{type(value).__name__}({', '.join(map(describe, value))})"
        raise NoKeyError(f"it has an argument of type {type(value).__name__}")

    for node in module.graph.nodes:
        if node.op == "get_attr":
            attribute = operator.attrgetter(node.target)(module)
            if not isinstance(attribute, GraphModule):
                raise NoKeyError(f"it holds the constant {node.target}")
            yield from ("begin", *_lines_of(attribute), "end")
        elif node.op == "call_module":
            raise NoKeyError(f"it calls the module {node.target}")
        else:
            yield f"{node.op} {_name_of_target(node)} {describe((node.args, node.kwargs))}"


def _name_of_target(node: Node) -> str:
    target: Any = node.target
    if node.op == "call_function":
        if name := _name_of_function(target):
            return name
    elif node.op != "call_method":
        return ""
    elif _is_pytorchs(getattr(torch.Tensor, target, None)):
        return str(target)
    raise NoKeyError(f"it calls {getattr(target, '__name__', target)}, whose code may change")


def _name_of_function(function: Any) -> str | None:
    if name := private.higher_order_name(function):
        return name if name in _HIGHER_ORDER_OPS else None
    if private.is_operator_or_packet(function):
        return f"ops.{function}" if str(function).partition(".")[0] in _OP_NAMESPACES else None
    home, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    is_named = getattr(sys.modules.get(home or ""), name, None) is function
    return f"{home}.{name}" if is_named and _is_pytorchs(function) else None


@functools.lru_cache(maxsize=1024)
def _is_pytorchs(function: Any) -> bool:
    """Whether it belongs to PyTorch or to Python, and keeps nothing of the user's on the side."""
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        return True
    home = getattr(function, "__module__", None) or ""
    if isinstance(function, types.BuiltinFunctionType):
        return home.partition(".")[0] in ("torch", "_operator", "math", "builtins")
    if isinstance(function, types.FunctionType):
        is_inside = Path(function.__code__.co_filename).is_relative_to(_TORCH_FOLDER)
        return is_inside and home in private.SELF_CONTAINED_MODULES
    return function in (torch.Size, torch.autograd.function.FunctionCtx)


def _describe_input(node: Node, value: Any) -> str:
    if isinstance(value, torch.SymInt) and private.hint_of(value) is not None:
        return str(value)
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not tensors.is_strided(value):
        raise NoKeyError(f"an input is no plain tensor, but a {type(value).__name__}")
    traced: Any = private.dynamo_value(node)
    real = (*value.shape, *value.stride(), value.storage_offset())
    layout = (*traced.shape, *traced.stride(), traced.storage_offset())
    if all(isinstance(number, int) for number in layout):
        layout = real  # The fake tensor shows what in-place ops have made of it.
    elif tuple(map(private.hint_of, layout)) != real:
        raise NoKeyError("an input with dynamic sizes changes its shape, or has no known size")
    traits = {
        "parameter": isinstance(value, torch.nn.Parameter),
        "static": context.is_static(node),
        "needs a gradient": value.requires_grad,
        "no leaf": not value.is_leaf,
        "view": private.base_of(value) is not value,
        "inference": value.is_inference(),
        "conjugate": value.is_conj(),
        "negated": value.is_neg(),
        "zero": private.is_zero_tensor(value),
    }
    rank = value.dim()
    return ", ".join(
        [
            f"{value.dtype}{list(layout[:rank])} on {value.device}",
            f"strides {list(layout[rank:-1])}, offset {layout[-1]}",
            *(name for name, holds in traits.items() if holds),
        ]
    )
