"""Translates a graph for export, in which nothing may be left to Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch.fx import Graph, GraphModule, Node

from braze import _core
from braze._export.closed_sizes import ClosedSizes
from braze._torch import nodes, private, tensors
from braze._torch.private import exported
from braze._translate.control_flow import attribute
from braze._translate.decompose import decompose
from braze._translate.records import Fallback
from braze._translate.translator import BOOKKEEPING, Translator
from braze.errors import UnsupportedError


class ClosedTranslator(Translator):
    """The core's inputs are the arguments, and then `weights`, where None stands for a seed."""

    _sizes: ClosedSizes
    _sizes_type = ClosedSizes

    def __init__(self, module: GraphModule, graph: Graph, arguments: Mapping[str, str]) -> None:
        """`arguments` has, for the name of each, that of its node."""
        super().__init__(
            module,
            _refuse,
            lambda subgraph: subgraph,
            lambda node: False,
            lambda subgraph: decompose(subgraph.graph, True),
        )
        self.weights: list[torch.Tensor | None] = []
        self._names = arguments
        self._examples: list[torch.Tensor] = []
        self._walk(graph)
        self._results = private.leaves(graph.output_node().args[0])
        self.guards = self._sizes.guards()

    def finish(self, wanted: Sequence[int]) -> _core.Graph:
        """The graph that returns these of the results."""
        for node in (self._results[position] for position in wanted):
            value = nodes.traced_value(node)
            if reason := tensors.why_opaque(value):
                raise UnsupportedError(f"braze cannot export a result: {reason}")
            layout = self._sizes.row_major_layout(value)
            self._builder.output(0, self._values.to_core(node), layout)
        return self._builder.finish()

    def axes_that_cannot_be(self, size: int) -> list[exported.Axes]:
        """As in ClosedSizes. There are none if buffers change, as graphs cannot share those."""
        has_state = any(nodes.weight_of(node) is not None for node in self._writes)
        return [] if has_state else self._sizes.axes_that_cannot_be(self._examples, size)

    def _take_arguments(self, graph: Graph) -> None:
        self._arguments = {node: self._script.slot() for node in graph.find_nodes(op="placeholder")}
        by_name = {node.name: node for node in self._arguments}
        arguments = {name: by_name[own] for name, own in self._names.items()}
        self._examples = [nodes.traced_value(node) for node in arguments.values()]
        self._sizes.declare(dict(zip(arguments, self._examples, strict=True)))
        for name, node in arguments.items():
            self._read(node, name, is_weight=False)
        for node in self._arguments:
            if node.users and (weight := nodes.weight_of(node)) is not None:
                self._take_weight(node, weight)

    def _take_constant(self, node: Node, module: GraphModule) -> None:
        constant = attribute(module, node)
        if isinstance(constant, torch.Tensor):
            node.meta.setdefault("val", constant)
            self._take_weight(node, constant)

    def _take_weight(self, node: Node, weight: torch.Tensor) -> None:
        self._read(node, "a weight", is_weight=True)
        self.weights.append(weight)

    def _read(self, node: Node, name: str, is_weight: bool) -> None:
        value = nodes.traced_value(node)
        if reason := tensors.why_opaque(value):
            raise UnsupportedError(f"braze cannot export {name}: {reason}")
        layout = self._sizes.layout(value) if is_weight else self._sizes.row_major_layout(value)
        self._values.native[node] = self._builder.read_tensor(0, False, layout, is_weight)

    def _read_seed(self) -> _core.Tensor:
        self.weights.append(None)
        return self._builder.read_tensor(0, False, _core.Layout("i64", [], [], 0), False)

    def _visit(self, node: Node) -> None:
        if node.target is private.ITEM:
            self._report(node, "it reads a number out of a tensor")
        elif node.target is private.ASSERT_SCALAR and isinstance(node.args[0], Node):
            if isinstance(condition := nodes.traced_value(node.args[0]), torch.SymBool):
                self._sizes.require(condition)
        elif node.target not in BOOKKEEPING:
            super()._visit(node)

    def _steer(self, node: Node, reason: str) -> None:
        self._report(node, reason)

    def _run_in_python(self, node: Node, function: Callable[..., Any], args: Any) -> None:
        self._report(node, "only Python can run it")


def _refuse(fallback: Fallback) -> NoReturn:
    place = f" at {fallback.location}" if fallback.location else ""
    raise UnsupportedError(f"braze cannot export {fallback.op}{place}: {fallback.reason}")
