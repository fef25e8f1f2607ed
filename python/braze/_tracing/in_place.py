"""Keeps in-place ops as they are in eager, where PyTorch's functionalization would not."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze._torch import private
from braze.errors import UnsupportedError

_OPERATORS = {
    getattr(operator, f"i{name}")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}


def keep_layouts(module: GraphModule) -> None:
    """Rewrites Dynamo's graph so that an in-place op leaves its tensor's strides alone.

    Functionalization gives the tensor the strides of the op's out-of-place twin. Those show in the
    results, and decide whether a later `contiguous` or `reshape` copies or aliases.
    """
    risky = [node for node in module.graph.nodes if _may_change_strides(node)]
    for node in risky:
        name = node.target if node.op == "call_method" else node.target.__name__
        node.op, node.target, node.args = "call_function", _through_a_copy, (name, *node.args)
    if risky:
        module.recompile()


def refuse_writes_through_unfold(module: GraphModule, functional: GraphModule) -> None:
    """Functionalization writes such a view back with zeros between its windows."""
    unfolds = module.graph.find_nodes(op="call_method", target="unfold")
    write_back = torch.ops.aten.unfold_backward.default
    changed = any(private.was_changed(private.dynamo_value(node)) for node in unfolds)
    if changed and functional.graph.find_nodes(op="call_function", target=write_back):
        raise UnsupportedError("it writes to a view that unfold made")


def _through_a_copy(name: str, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    change = getattr(torch.Tensor if name.endswith("_") else operator, name)
    return tensor.copy_(change(tensor.clone(), *args, **kwargs))


def _may_change_strides(node: Node) -> bool:
    if node.op == "call_method" and isinstance(node.target, str) and node.target != "copy_":
        tags = private.in_place_tags(node.target)
    else:
        tags = {torch.Tag.pointwise} if node.target in _OPERATORS else None
    if tags is None or torch.Tag.inplace_view in tags or not isinstance(node.args[0], Node):
        return False
    tensor = private.dynamo_value(node.args[0])
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return False
    # A pointwise op's result follows a dense operand, and any op's result a contiguous one.
    return not private.is_surely_dense(tensor, in_any_order=torch.Tag.pointwise in tags)
