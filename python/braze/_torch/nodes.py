"""Questions about the nodes of an FX graph of ATen ops."""

import functools
import operator
import re
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from braze._torch import private, tensors

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_TORCH_FOLDER = Path(torch.__file__).parent
_KNOWN_NAMESPACES = ("aten", "prims", "braze", *private.COLLECTIVE_NAMESPACES)


def traced_value(node: Node) -> Any:
    return node.meta.get("val")


def add_like(origin: Node, op: Any, *args: Any) -> Node:
    """Adds a call at the graph's insertion point, with `origin`'s metadata and its own value."""
    node = origin.graph.call_function(op, args)
    node.meta = origin.meta | {"val": private.on_fakes(op, map_arg(args, traced_value))}
    return node


def is_op(node: Node) -> bool:
    """False for inputs, constants, tuple indexing and arithmetic on sizes."""
    return private.is_operator(node.target) or bool(private.higher_order_name(node.target))


def op_name(node: Node) -> str:
    if name := private.higher_order_name(node.target):
        return f"higher_order.{name}"
    return str(node.target) if is_op(node) else getattr(node.target, "__name__", node.name)


def is_item_of_tuple(node: Node) -> bool:
    return node.target is operator.getitem


def is_fft(node: Node) -> bool:
    return str(node.target).startswith(private.FFT_PREFIX)


def is_random(node: Node) -> bool:
    if node.target in private.GPU_ATTENTION:
        return bool(arguments(node, node.target)["dropout_p"] != 0)
    # Other attention ops carry the tag too, but have no dropout or get its seed as an argument.
    tags = getattr(node.target, "tags", ())
    return torch.Tag.nondeterministic_seeded in tags and "attention" not in op_name(node)


def has_random_op(graph: Graph) -> bool:
    return any(is_random(node) or any(map(has_random_op, subgraphs(node))) for node in graph.nodes)


def may_draw(node: Node) -> bool:
    """Also for a subgraph with a random op, and for a custom op, which need not say that it is."""
    if private.is_operator(node.target):
        return is_random(node) or getattr(node.target, "namespace", "") not in _KNOWN_NAMESPACES
    inside = [part for graph in subgraphs(node) for part in graph.nodes]
    return any(map(may_draw, inside)) if inside else is_op(node)


def subgraphs(node: Node) -> list[Graph]:
    names = [str(used.target) for used in node.all_input_nodes if used.op == "get_attr"]
    found = [operator.attrgetter(name)(node.graph.owning_module) for name in names]
    return [module.graph for module in found if isinstance(module, GraphModule)]


def arguments(node: Node, op: Any) -> dict[str, Any]:
    """What the node gives each of the parameters of `op`."""
    return {
        name: node.args[k] if k < len(node.args) else node.kwargs.get(name, default)
        for k, (name, default) in enumerate(private.parameters(op))
    }


def has_used_side_results(node: Node) -> bool:
    """Whether any item of its tuple is used but the first."""
    return any(item.args[1] != 0 for item in node.users)


def first_input(node: Node) -> Node:
    return node.all_input_nodes[0]


def is_view(node: Node) -> bool:
    if is_item_of_tuple(node):
        return is_view(first_input(node))
    return private.is_operator(node.target) and getattr(node.target, "is_view", False)


def storage_owner(node: Node) -> Node:
    while is_view(node):
        node = first_input(node)
    return node


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The traced values of the tensors that `node` makes."""
    value = traced_value(node)
    items = private.leaves(value) if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


def tensors_around(node: Node) -> list[torch.Tensor]:
    """The same for those that it reads and makes."""
    return [tensor for near in (*node.all_input_nodes, node) for tensor in tensors_of(near)]


def why_opaque(node: Node, takes_complex: bool = False) -> str | None:
    reasons = (tensors.why_opaque(tensor, takes_complex) for tensor in tensors_around(node))
    return next(filter(None, reasons), None)


def original(node: Node) -> Node:
    """The node of the user's program that this one stands for."""
    source: Node = node.meta.get("decomposed_from", node)
    return source


def freeze(node: Node) -> None:
    node.meta["frozen"] = True


def is_frozen(node: Node) -> bool:
    """Whether this input is a weight that `freeze` applies to."""
    return "frozen" in node.meta


def following_from_frozen(graph: Graph) -> set[Node]:
    """The frozen inputs, and the nodes that depend on no other input."""
    writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    found = set(filter(is_frozen, graph.nodes)) - set(map(first_input, writes))
    for node in graph.nodes if found else ():
        is_pure = node.op == "call_function" and not is_random(node)
        if is_pure and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def set_weight(node: Node, weight: torch.Tensor) -> None:
    node.meta["weight"] = weight


def weight_of(node: Node) -> torch.Tensor | None:
    """The real tensor behind an input of a graph that is being exported."""
    return node.meta.get("weight")


def keep_precision(node: Node) -> None:
    node.meta["keeps_precision"] = True


def keeps_precision(node: Node) -> bool:
    """Whether `quantize` leaves this op alone."""
    return "keeps_precision" in node.meta


def location(node: Node) -> str:
    """The user's source line, such as "model.py:12"."""
    return _innermost_user_frame(original(node).meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=1024)
def _innermost_user_frame(trace: str) -> str:
    frames = [(Path(path), line) for path, line in _FRAME.findall(trace)]
    outside = [frame for frame in frames if not frame[0].is_relative_to(_TORCH_FOLDER)]
    if not frames:
        return ""
    path, line = (outside or frames)[-1]
    return f"{path.name}:{line}".encode(errors="replace").decode()
