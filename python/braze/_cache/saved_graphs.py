"""Dynamo's graph as a pickle that names nothing of braze's, so that any release can read it.

FX's own pickle traces the graph's code again, which drops changes of the grad mode.
"""

import inspect
import io
import operator
import pickle
import pkgutil
import sys
from typing import Any

from torch.fx import Graph, GraphModule, Node

from braze._torch import private


def dumps(module: GraphModule) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    targets = {node.target for node in module.graph.nodes if node.op == "get_attr"}
    held = {target: operator.attrgetter(target)(module) for target in targets}
    with private.outside_tracing():
        pickler.dump((len(module.graph.nodes), held))
    for node in module.graph.nodes:
        if node.op == "call_module":
            raise pickle.PicklingError(f"the graph calls the module {node.target}")
        pickler.dump((node.op, node.target, node.args, node.kwargs, node.name))
    return file.getvalue()


def loads(pickled: bytes) -> GraphModule:
    unpickler, graph = _Unpickler(io.BytesIO(pickled)), Graph()
    count, held = unpickler.load()
    for _ in range(count):
        *parts, name = unpickler.load()
        unpickler.nodes[name] = graph.create_node(*parts, name=name)  # type: ignore[misc]
    return GraphModule(held, graph)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[str, str | bytes] | None:
        if isinstance(value, Node):
            return "node", value.name
        if isinstance(value, GraphModule):
            return "graph", dumps(value)
        if name := private.higher_order_name(value):
            return "op", f"higher_order.{name}"
        if private.is_operator_or_packet(value):
            return "op", str(value)
        # Some functions, such as max_pool2d, are made under another qualified name.
        home, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        is_named = inspect.isfunction(value) and getattr(sys.modules.get(home), name, None) is value
        return ("function", f"{home}:{name}") if is_named else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.nodes: dict[str, Node] = {}

    def persistent_load(self, saved: tuple[str, Any]) -> Any:
        kind, value = saved
        if kind == "op":
            return private.operator_named(value)
        if kind == "function":
            return pkgutil.resolve_name(value)
        return self.nodes[value] if kind == "node" else loads(value)
