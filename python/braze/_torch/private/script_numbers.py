"""Makes the numbers of a converted TorchScript graph Python's own.

A trace computes sizes in tensors, which Dynamo takes for data. The converter also casts each number
that it reads from a tensor to 32 bits.
"""

import operator
from typing import Any

import torch
from torch._export import converter
from torch.fx import GraphModule, Node

aten = torch.ops.aten


def use_python_numbers(module: GraphModule) -> None:
    graph = module.graph
    numbers: dict[Node, Any] = {}  # What each int64 scalar holds.
    for node in list(graph.nodes):
        name = getattr(node.target, "__qualname__", "")
        if node.target is aten._local_scalar_dense.default:
            cast = node.all_input_nodes[0]
            node.target, node.args = _int, cast.args
            graph.erase_node(cast)
        elif name.endswith("<locals>.to_float_tensor"):
            node.target = _float
        elif name.endswith("convert_aten_tensor.<locals>.target"):
            node.target = _tensor
        elif node.target is aten.ScalarImplicit.default:
            node.target = _item
    for node in list(graph.nodes):
        if node.target in _READERS and (source := node.args[0]) in node.all_input_nodes:
            node.args = (numbers.get(source, source),)
        elif all(map(_only_reads, node.users)):
            with graph.inserting_after(node):
                if (number := _number_in(node, module, numbers)) is not None:
                    numbers[node] = number
    for node in reversed(numbers):
        if not node.users:
            graph.erase_node(node)


def _number_in(node: Node, module: GraphModule, numbers: dict[Node, Any]) -> Any:
    if node.target is aten.scalar_tensor:
        return node.args[0]
    if node.op == "get_attr" and str(node.target).startswith("lifted_tensor_"):
        constant = getattr(module, str(node.target))
        return int(constant) if constant.dtype == torch.int64 and constant.dim() == 0 else None
    kind = getattr(node.target, "overloadpacket", None), node.kwargs.get("rounding_mode")
    operands = [numbers.get(x) if isinstance(x, Node) else x for x in node.args]
    if kind not in _ARITHMETIC or not all(type(x) in (int, Node) for x in operands):
        return None
    if (operands[2:] or [node.kwargs.get("alpha", 1)]) != [1]:
        return None
    return module.graph.call_function(_ARITHMETIC[kind], tuple(operands[:2]))


def _only_reads(node: Node) -> bool:
    """It neither writes nor aliases an argument."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target in _READERS
    return all(argument.alias_info is None for argument in node.target._schema.arguments)


def _int(value: Any) -> int:
    return int(value)


def _float(value: Any) -> float:
    return float(value)


def _item(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _tensor(data: Any, dtype: int | None = None, **settings: Any) -> torch.Tensor:
    kind = None if dtype is None else converter._TORCH_ENUM_TO_DTYPE[dtype]
    return torch.tensor(data, dtype=kind, **settings)


def _subtract_from(a: Any, b: Any) -> Any:
    return b - a


def _truncated_quotient(a: Any, b: Any) -> Any:
    return -(-a // b) if a * b < 0 else a // b


_READERS = _int, _float, _item
_ARITHMETIC: dict[tuple[Any, Any], Any] = {
    (aten.add, None): operator.add,
    (aten.sub, None): operator.sub,
    (aten.rsub, None): _subtract_from,
    (aten.mul, None): operator.mul,
    (aten.neg, None): operator.neg,
    (aten.remainder, None): operator.mod,
    (aten.floor_divide, None): operator.floordiv,
    (aten.div, "floor"): operator.floordiv,
    (aten.div, "trunc"): _truncated_quotient,
}
