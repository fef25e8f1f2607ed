"""Turns `cond` and `while_loop` into nodes of the core, which hold their subgraphs."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from braze import _core
from braze._torch import devices, nodes, private
from braze._translate.boundary import NUMBERS, Boundary
from braze._translate.sizes import Sizes, UnknownSizeError, numel

aten = torch.ops.aten

Constants = Mapping[Node, _core.Tensor]


class NeedsPythonError(Exception):
    pass


def is_control_flow(node: Node) -> bool:
    return private.higher_order_name(node.target) in ("cond", "while_loop")


def attribute(module: GraphModule, node: Any) -> Any:
    return operator.attrgetter(str(node.target))(module)


@dataclass(frozen=True)
class ControlFlow:
    builder: _core.GraphBuilder
    sizes: Sizes
    values: Boundary
    device: torch.device
    # A subgraph's ops as the core takes them, or None if the vendor's libraries are to run some.
    prepare: Callable[[GraphModule], Graph | None]
    # Adds an op to the graph that is open, or says why it cannot.
    lower_op: Callable[[Node], str | None]
    take_constant: Callable[[Node, GraphModule], None]

    def lower(self, node: Node, module: GraphModule) -> str | None:
        """Adds the node to the core's graph, or says why that cannot be done."""
        constants = {}
        try:
            for source, owner in _constants_under(node, module):
                self.take_constant(source, owner)
                self._require_reach(source)
                constants[source] = self.values.to_core(source)
                del self.values.native[source]  # Inside, it stands for an input of the subgraph.
            self._add(node, module, constants)
        except (NeedsPythonError, UnknownSizeError) as problem:
            return str(problem)
        return None

    def _add(self, node: Node, module: GraphModule, constants: Constants) -> None:
        self._require_reach(node)
        args: Any = node.args
        is_cond = private.higher_order_name(node.target) == "cond"
        predicate, first, second, *lists = args if is_cond else (None, *args)
        results = nodes.traced_value(node)
        if not all(isinstance(result, torch.Tensor) for result in results):
            raise NeedsPythonError("it carries or returns a value that is not a tensor")
        layouts = [self.sizes.layout(result) for result in results]
        subgraphs = [
            self._subgraph(attribute(module, getter), constants, getter is first and not is_cond)
            for getter in (first, second)
        ]
        operands = [self.values.to_core(x) for items in lists for x in items if _is_tensor(x)]
        flag = self._operand(predicate) if is_cond else None
        self.builder.set_origin(nodes.op_name(node), node.name, nodes.location(node), False)
        self.values.native[node] = self.builder.control_flow(
            flag, subgraphs[0], subgraphs[1], [*operands, *constants.values()], layouts
        )

    def _subgraph(self, module: GraphModule, outer: Constants, is_predicate: bool) -> _core.Graph:
        """Its inputs are its tensors, and then the constants. Sizes come as symbols."""
        graph = self.prepare(module)
        if graph is None:
            raise NeedsPythonError("the vendor's libraries run some of its ops")
        outputs = []
        self.builder.begin_subgraph()
        try:
            for node in filter(_is_tensor, graph.find_nodes(op="placeholder")):
                self.values.native[node] = self._input_like(node)
            constants = {source: self._input_like(source) for source in outer}
            for node in graph.nodes:
                if nodes.original(node) in constants:
                    node.meta.setdefault("val", nodes.traced_value(nodes.original(node)))
                    self.values.native[node] = constants[nodes.original(node)]
                elif is_control_flow(node):
                    self._add(node, module, constants)
                elif node.op == "call_function":
                    self._add_op(node)
            outputs = list(map(self._operand, private.leaves(graph.output_node().args[0])))
        finally:
            subgraph = self.builder.end_subgraph(outputs, is_predicate)
        return subgraph

    def _add_op(self, node: Node) -> None:
        traced = [nodes.traced_value(used) for used in (node, *node.all_input_nodes)]
        reaches_past = (
            node.target is aten.as_strided.default and nodes.storage_owner(node).op == "placeholder"
        )
        if (
            nodes.is_random(node)
            or reaches_past
            or any(isinstance(x, torch.SymFloat) for x in traced)
        ):
            reason: str | None = "it needs a seed, a float or a storage from Python"
        elif node.target is private.ITEM:
            reason = "it reads a number out of a tensor"
        else:
            reason = self.lower_op(node)
        if reason:
            raise NeedsPythonError(f"its subgraph has {nodes.op_name(node)}, and {reason}")

    def _input_like(self, node: Node) -> _core.Tensor:
        return self.builder.subgraph_input(self.sizes.layout(nodes.traced_value(node)))

    def _operand(self, given: Any) -> _core.Tensor | _core.Expr:
        if _is_tensor(given):
            return self.values.to_core(given)
        value = nodes.traced_value(given) if isinstance(given, Node) else given
        if not isinstance(value, NUMBERS) or isinstance(value, float | torch.SymFloat):
            raise NeedsPythonError("it returns a value that is not a tensor")
        return numel([self.sizes.in_core(value)])

    def _require_reach(self, node: Node) -> None:
        if reason := devices.why_out_of_reach(node, self.device):
            raise NeedsPythonError(reason)


def _is_tensor(given: Any) -> bool:
    return isinstance(given, Node) and isinstance(nodes.traced_value(given), torch.Tensor)


def _constants_under(node: Node, module: GraphModule) -> Iterator[tuple[Node, GraphModule]]:
    """The tensors that the node's subgraphs hold at any depth, each with its module."""
    for getter in node.all_input_nodes:
        if getter.op == "get_attr" and isinstance(inner := attribute(module, getter), GraphModule):
            for part in inner.graph.nodes:
                if part.op == "get_attr" and isinstance(attribute(inner, part), torch.Tensor):
                    yield part, inner
                yield from _constants_under(part, inner)
