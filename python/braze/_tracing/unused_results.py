"""Keeps a result that no loss depends on out of the gradients.

Eager skips the backward pass of such a result. A compiled backward graph runs it on zeros, which
gives NaN where a derivative is infinite, and zeros where eager leaves a gradient at None.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze._torch import nodes, private, tensors
from braze._torch.private import autograd
from braze._translate.slots import Boxed

aten = torch.ops.aten

Sources = frozenset[int]  # The results that a value of the backward graph has its gradient from.

# These read only the shape and dtype of their input.
_FACTORIES = (
    *(aten.empty_like, aten.ones_like, aten.full_like, aten.rand_like, aten.randn_like),
    *(aten.new_empty, aten.new_empty_strided, aten.new_ones, aten.new_full),
)


@dataclass
class MaskedBackward:
    compiled: Boxed
    masks: list[tuple[Sources, torch.device]]  # Each is an added input: whether none is used.
    gradients: list[Sources]
    wrapped: set[int]  # These become parts of a tensor subclass, which None cannot.
    _last: tuple[tuple[int, ...] | None, list[torch.Tensor], list[int]] = (None, [], [])

    def __call__(self, arguments: list[Any]) -> list[Any]:
        unused = autograd.unused_results()
        last = self._last
        if unused != last[0]:
            last = self._last = (unused, *self._without(frozenset(unused)))
        _, masks, absent = last
        arguments += masks
        results = list(self.compiled(arguments))
        if parts := [results[k] for k in absent if k in self.wrapped]:
            autograd.drop_subclasses_of(parts)
        for position in absent:
            if position not in self.wrapped:
                results[position] = None
        return results

    def _without(self, unused: Sources) -> tuple[list[torch.Tensor], list[int]]:
        return (
            [_flag(sources <= unused, device) for sources, device in self.masks],
            [k for k, sources in enumerate(self.gradients) if sources and sources <= unused],
        )


@functools.cache
def _flag(value: bool, device: torch.device) -> torch.Tensor:
    return torch.full((), value, device=device)


def compile_masked(
    backward: GraphModule,
    tangents: Mapping[str, int],
    compile_graph: Callable[[GraphModule], Boxed],
) -> MaskedBackward:
    """Where gradients from different results meet, each is first zeroed if its own are unused."""
    graph = backward.graph
    everything = frozenset(tangents.values())
    sources: dict[Node, Sources] = {}
    masks: dict[tuple[Sources, torch.device], Node] = {}

    def masked(gradient: Node, user: Node) -> Node:
        value = nodes.traced_value(gradient)
        key = sources[gradient], value.device
        if key not in masks:
            with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
                masks[key] = graph.placeholder(f"is_unused_{len(masks)}")
            masks[key].meta["val"] = value.new_empty((), dtype=torch.bool)
        with graph.inserting_before(user):
            node = graph.call_function(aten.masked_fill.Scalar, (gradient, masks[key], 0))
        node.meta = gradient.meta | {"val": value}
        return node

    for node in list(graph.nodes):
        operands = [operand for operand in node.all_input_nodes if operand in sources]
        if node.op == "placeholder" and node.name in tangents:
            sources[node] = frozenset([tangents[node.name]])
        elif operands and node.op == "call_function" and _reads_values(node):
            sources[node] = frozenset().union(*(sources[operand] for operand in operands))
            if node.target is aten.add.Tensor and len(operands) < len(node.all_input_nodes):
                sources[node] = everything  # A custom backward may have made up the other term.
            for operand in operands:
                if sources[operand] != sources[node] and _may_be_nan(operand):
                    node.replace_input_with(operand, masked(operand, node))
    if masks:
        backward.recompile()
    results = private.leaves(graph.output_node().args[0])
    gradients = [sources.get(result, frozenset()) for result in results]
    wrapped = autograd.parts_of_subclasses(graph)
    return MaskedBackward(compile_graph(backward), list(masks), gradients, wrapped)


def _reads_values(node: Node) -> bool:
    return bool(nodes.tensors_of(node)) and (
        getattr(node.target, "overloadpacket", None) not in _FACTORIES
    )


def _may_be_nan(node: Node) -> bool:
    value = nodes.traced_value(node)
    return (
        nodes.storage_owner(node).op != "placeholder"
        and isinstance(value, torch.Tensor)
        and tensors.is_strided(value)
        and (value.is_floating_point() or value.is_complex())
    )
