"""Drives PyTorch's loader of TorchScript, and its converter to an FX graph."""

import collections
import functools
import math
import operator
import re
from typing import Any, BinaryIO

import torch
from torch._export import converter
from torch.fx import GraphModule
from torch.jit import _serialization
from torch.utils._pytree import tree_leaves

from braze._torch.private import script_corrections as corrections
from braze._torch.private.script_numbers import use_python_numbers


class ConversionError(Exception):
    pass


def load(file: BinaryIO) -> Any:
    """PyTorch 2.16 has no public name for it."""
    return _serialization.load(file)


def attributes_read(model: Any) -> list[tuple[str, Any, str]]:
    """The path, the owner and the name of each attribute that `forward` reads, modules too."""
    graph = model.forward.inlined_graph
    owners: dict[str, tuple[str, Any]] = {next(graph.inputs()).debugName(): ("", model._c)}
    found = {}
    for node in corrections.nodes(graph):
        if node.kind() == "prim::GetAttr" and node.input().debugName() in owners:
            (prefix, owner), name = owners[node.input().debugName()], node.s("name")
            found[prefix + name] = owner, name
            if isinstance(value := owner.getattr(name), torch._C.ScriptModule):
                owners[node.output().debugName()] = f"{prefix}{name}.", value
            elif isinstance(value, torch.ScriptObject):
                raise ConversionError(f"{prefix}{name} is an object, such as packed weights")
    return [(path, owner, name) for path, (owner, name) in found.items()]


def to_fx(model: torch.jit.ScriptModule) -> GraphModule:
    """It shares the model's tensors, and has all other attributes as they are now."""
    values = {path: owner.getattr(name) for path, owner, name in attributes_read(model)}
    tensors = {path: value for path, value in values.items() if isinstance(value, torch.Tensor)}
    # What is preserved is not folded into constants.
    preserved = [
        path for path, value in values.items() if any(map(torch.is_tensor, tree_leaves(value)))
    ]
    try:
        frozen = torch._C._freeze_module(model._c, preserved)
        graph = frozen._get_method("forward").graph
        for node in corrections.nodes(graph):
            if reason := corrections.why_misread(node):
                raise ConversionError(reason)
        corrections.add_identities(graph)
        torch._C._jit_pass_constant_pooling(graph)  # type: ignore[attr-defined]
        lifted, names = converter.get_block_to_lifted_attrs(graph)
        names[next(graph.inputs()).debugName()] = ""
        others = {path: value for path, value in values.items() if path not in tensors}
        writer = corrections.Converter(graph, {}, tensors, lifted, others, {}, names)
        module = writer.convert()
    except (RuntimeError, ValueError, KeyError) as problem:
        raise ConversionError(f"{problem}: {problem.__cause__ or ''}") from problem
    for part in module.modules():
        if isinstance(part, GraphModule):
            corrections.lift_tensors(part)
            use_python_numbers(part)
            _use_python_for_builtins(part)
    return module


def _use_python_for_builtins(module: GraphModule) -> None:
    """Dynamo traces no op of TorchScript's own, and `torch.cond` takes few kinds of branch."""
    for node in module.graph.nodes:
        if node.target is torch.cond:
            node.target = _branch
        elif "<locals>" in getattr(node.target, "__qualname__", ""):
            raise ConversionError(f"the converter wrote {node.target}, which has no name to call")
        elif isinstance(node.target, torch._ops.OpOverload):
            name = node.target._schema.name.partition("::")[2]
            if not torch._C._dispatch_has_kernel(node.target.name()) or name in ("size", "numel"):
                if name not in _IN_PYTHON:
                    raise ConversionError(f"it has TorchScript's own op {node.target}")
                node.target = _IN_PYTHON[name]
    module.recompile()


def _identity(value: Any) -> Any:
    return value


def _format(text: str, *values: Any) -> str:
    return text.format(*values)


def _raise(message: str, *_kind: Any) -> None:
    raise torch.jit.Error(message)


def _ignore(*_args: Any, **_kwargs: Any) -> None:
    pass


def _device(tensor: torch.Tensor) -> Any:
    return tensor.device


def _branch(condition: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return if_true(*operands) if condition else if_false(*operands)


def _size(tensor: torch.Tensor, axis: int | None = None) -> Any:
    return list(tensor.shape) if axis is None else tensor.shape[axis]


def _rank(tensor: torch.Tensor) -> int:
    return tensor.dim()


@functools.cache
def _named_tuple(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Result", names)


def with_tuples(result: Any, kind: Any) -> Any:
    """The converter gives a list where TorchScript's type `kind` has a tuple."""
    if result is None:
        return None
    if kind.kind() == "OptionalType":
        return with_tuples(result, kind.getElementType())
    if kind.kind() == "ListType":
        return [with_tuples(item, kind.getElementType()) for item in result]
    if kind.kind() == "DictType":
        return {key: with_tuples(item, kind.getValueType()) for key, item in result.items()}
    if kind.kind() != "TupleType":
        return result
    items = map(with_tuples, result, kind.elements())
    text = kind.str()  # NamedTuple(a : Tensor, b : int)
    for element in kind.elements():
        text = text.replace(f" : {element.str()}", " : ", 1)
    names = re.findall(r"(\w+) : ", text) if text.startswith("NamedTuple") else None
    return _named_tuple(tuple(names))(*items) if names else tuple(items)


_OPERATORS = ["eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "floordiv", "neg"]
_IN_PYTHON = {name: getattr(operator, name) for name in _OPERATORS} | {
    "dim": _rank,
    "size": _size,
    "numel": torch.numel,
    "len": len,
    "abs": abs,
    "pow": math.pow,
    "list": list,
    "device": _device,
    "format": _format,
    "RaiseException": _raise,
    "warn": _ignore,
    "unchecked_cast": _identity,
    "__contains__": operator.contains,
    "div": operator.truediv,
    "remainder": operator.mod,
    "__and__": operator.and_,
    "__or__": operator.or_,
}
