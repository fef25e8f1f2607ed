"""Rewrites ops that have no lowering with PyTorch's decompositions.

A decomposition is used only if the core can lower all of it. Otherwise the op stays whole, and is
one fallback under its own name. Either way its results keep eager's strides.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from braze._torch import nodes, private
from braze._translate.boundary import SIZE_QUERIES
from braze._translate.control_flow import attribute
from braze._translate.flex_attention import flex_attention
from braze._translate.list_ops import list_op_rule
from braze._translate.translator import BOOKKEEPING, SYNONYMS, lowered_ops

aten = torch.ops.aten


def decompose(graph: Graph, may_add_guards: bool) -> Graph:
    """A rewritten copy of `graph`, or `graph` itself if there is nothing to rewrite."""
    expansions = {
        node: expansion
        for node in graph.nodes
        if _is_candidate(node) and (expansion := _expand(node, may_add_guards)) is not None
    }
    if not expansions:
        return graph
    rewritten = Graph()
    copies: dict[Node, Any] = {}
    for node in graph.nodes:
        if node in expansions:
            copies[node] = _splice(rewritten, node, expansions[node], copies)
        elif nodes.is_item_of_tuple(node) and nodes.first_input(node) in expansions:
            copies[node] = copies[nodes.first_input(node)][node.args[1]]
        else:
            copies[node] = _copy(rewritten, node, copies, node)
    return rewritten


def _is_native(target: Any) -> bool:
    return (
        str(SYNONYMS.get(target, target)) in lowered_ops()
        or target in BOOKKEEPING
        or target in SIZE_QUERIES
        or target is private.ASSERT_METADATA
    )


@functools.cache
def _table() -> Mapping[Any, Callable[..., Any]]:
    # Dynamo writes `add(x, y, alpha=tensor)` with this op, which has no rule in PyTorch.
    return {private.FMA: lambda a, b, c: a * b + c} | {
        op: rule
        for op, rule in private.decomposition_table().items()
        if private.is_operator(op) and not private.is_mutating(op) and not _is_native(op)
    }


def _rule(op: Any) -> Callable[..., Any] | None:
    if private.higher_order_name(op) == "flex_attention":
        return flex_attention
    if not private.is_operator(op) or private.is_mutating(op) or _is_native(op):
        return None
    if str(op).startswith(private.LIST_OP_PREFIX):
        return list_op_rule(op)
    # Passes that run after tracing add composite ops, such as true_divide for Python floats.
    return _table().get(op) or private.composite_rule(op)


def _is_candidate(node: Node) -> bool:
    return _rule(node.target) is not None and not nodes.why_opaque(node)


def _subgraph_of(node: Node) -> GraphModule | None:
    owner = node.graph.owning_module
    held = attribute(owner, node) if node.op == "get_attr" and owner is not None else None
    return held if isinstance(held, GraphModule) else None


def _operands(node: Node) -> list[Node]:
    return [used for used in node.all_input_nodes if _subgraph_of(used) is None]


def _expand(node: Node, may_add_guards: bool) -> Graph | None:
    """A graph from the node's inputs to the list of its results, if the core can lower it."""
    inputs = {used: k for k, used in enumerate(_operands(node))}
    rule: Any = _rule(node.target)

    def apply_rule(*values: Any) -> list[Any]:
        def value_of(used: Node) -> Any:
            return values[inputs[used]] if used in inputs else _subgraph_of(used)

        args, kwargs = map_arg((node.args, node.kwargs), value_of)
        return private.leaves(rule(*args, **kwargs))

    values = [nodes.traced_value(used) for used in inputs]
    try:
        graph = private.trace_on_fakes(
            apply_rule, values, _table(), nodes.tensors_around(node), may_add_guards
        )
    except Exception:
        return None  # A rule may refuse its arguments in any way; the op then falls back.

    for part in graph.nodes:
        if part.op == "get_attr" or nodes.why_opaque(part) or part.target is private.ITEM:
            return None
        if nodes.is_op(part) and not _is_native(part.target):
            return None
    promised = private.leaves(nodes.traced_value(node))
    results = private.leaves(graph.output_node().args[0])
    agrees = len(results) == len(promised) and all(map(_can_stand_for, results, promised))
    return graph if agrees else None


def _can_stand_for(result: object, promised: object) -> bool:
    if promised is None:
        return True
    value = nodes.traced_value(result) if isinstance(result, Node) else None
    if not isinstance(value, torch.Tensor) or not isinstance(promised, torch.Tensor):
        return False
    return (
        value.dtype == promised.dtype
        and value.dim() == promised.dim()
        and all(
            a == b
            for a, b in zip(value.shape, promised.shape, strict=True)
            if isinstance(a, int) and isinstance(b, int)
        )
    )


def _splice(graph: Graph, node: Node, expansion: Graph, outer: Mapping[Node, Any]) -> Any:
    """Adds `expansion` in place of `node`, and returns the node or nodes that replace it."""
    inputs = (outer[used] for used in _operands(node))
    copies: dict[Node, Any] = {}
    for part in expansion.nodes:
        if part.op == "placeholder":
            copies[part] = next(inputs)
        elif part.op != "output":
            copies[part] = _copy(graph, part, copies, node)

    def stand_in(result: Node, promised: torch.Tensor | None) -> Node | None:
        if promised is None:
            return None
        if nodes.is_view(node):
            view: Node = copies[result]
            return view
        # The clone costs nothing, and carries eager's strides and a storage of its own.
        clone = graph.call_function(aten.clone.default, (copies[result],))
        clone.meta = {"val": promised, "decomposed_from": node}
        return clone

    promised = nodes.traced_value(node)
    results = private.leaves(expansion.output_node().args[0])
    replacements = list(map(stand_in, results, private.leaves(promised)))
    return replacements if isinstance(promised, list | tuple) else replacements[0]


def _copy(graph: Graph, node: Node, copies: Mapping[Node, Any], source: Node) -> Node:
    copy = graph.node_copy(node, copies.__getitem__)
    copy.meta["decomposed_from"] = source
    return copy
