"""Corrects or finds what PyTorch's converter of TorchScript would misread."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch._export import converter
from torch.fx import GraphModule
from torch.fx.node import map_aggregate

_UNCONVERTIBLE = {
    "prim::SetAttr": "it assigns to an attribute",
    "prim::Enter": "it has a with statement",
    "prim::PythonOp": "it calls Python",
}
# The converter makes `to` copy if an op writes the result itself, and takes `bool` for a no-op.
_IDENTITIES = {"aten::to": ["aten::alias"], "aten::Bool": ["aten::__not__", "aten::__not__"]}


class Converter(converter.TS2FXGraphConverter):
    def convert_prim_Constant(self, node: Any) -> None:
        """A bool would become an int, and a trace's number a tensor, which promotes otherwise."""
        value = node.output().toIValue()
        if isinstance(value, int | float | complex):
            self.name_to_constant[node.output().debugName()] = value
        else:
            super().convert_prim_Constant(node)

    def convert_aten_div(self, node: Any) -> None:
        """Its own method takes every divisor for a tensor."""
        self.convert_call_function_op(node)


def add_identities(graph: Any) -> None:
    for node in list(nodes(graph)):
        for kind in _IDENTITIES.get(node.kind(), ()):
            added = graph.create(kind, [node.output()])
            added.output().setType(node.output().type())
            added.insertAfter(node)
            node.output().replaceAllUsesAfterNodeWith(added, added.output())


def lift_tensors(module: GraphModule) -> None:
    """Those in a constant list would go into the code as their repr."""
    count = itertools.count()

    def lift(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        name = f"listed_tensor_{next(count)}"
        module.register_buffer(name, value)
        return module.graph.get_attr(name)

    for node in list(module.graph.nodes):
        with module.graph.inserting_before(node):
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), lift)


def why_misread(node: Any) -> str | None:
    if node.kind() in _UNCONVERTIBLE:
        return _UNCONVERTIBLE[node.kind()]
    if node.kind() == "prim::NumToTensor" and node.input().type().kind() != "IntType":
        return "it takes a number that is no int for a tensor"
    if node.kind() == "aten::append" and not _appends_in_line(node):
        return "it appends to a list that is shared, or under a condition"
    if node.kind() != "prim::Loop":
        return None
    count, first, *_ = node.inputs()
    later = next(next(node.blocks()).outputs())
    is_counted = count.toIValue() is not None and first.toIValue() and later.toIValue()
    return None if is_counted else "it has a loop whose length is not constant"


def _appends_in_line(node: Any) -> bool:
    """The converter makes a new list, which only the nodes that follow it directly see."""
    value = node.inputsAt(0)
    maker, block = value.node(), node.owningBlock()
    owner = block.owningNode()
    is_in_loop = owner is not None and owner.kind() == "prim::Loop"
    users = [use.user for use in value.uses()]
    return (
        maker.kind() == "prim::ListConstruct"
        and maker.owningBlock() in (block, is_in_loop and owner.owningBlock())
        and all(user.isAfter(node) for user in users if user.kind().startswith("prim::"))
    )


def nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes(inner)
