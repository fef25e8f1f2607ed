"""Collectives of torch.distributed in a graph. The process group carries them out, in order."""

from torch.fx import Graph, Node

from braze._torch import private


def is_communication(node: Node) -> bool:
    """Whether the node starts a collective or waits for one."""
    return getattr(node.target, "namespace", None) in private.COLLECTIVE_NAMESPACES


def with_late_waits(graph: Graph) -> list[Node]:
    """The nodes in an order in which all that can run during a collective comes before its wait.

    Nodes with effects keep their order, so every rank starts the same collectives in turn.
    """
    order: list[Node] = []
    deferred: dict[Node, None] = {}
    for node in graph.nodes:
        waits = is_communication(node) and "wait" in str(node.target)
        is_fixed = not waits and (is_communication(node) or node.is_impure())
        if not is_fixed and (waits or any(used in deferred for used in node.all_input_nodes)):
            deferred[node] = None
            continue
        if deferred and is_fixed:
            needed = deferred.keys() if node.op == "output" else _needed_by(node, deferred)
            order += [early for early in deferred if early in needed]
            deferred = {late: None for late in deferred if late not in needed}
        order.append(node)
    return order


def _needed_by(node: Node, deferred: dict[Node, None]) -> set[Node]:
    needed = set(node.all_input_nodes)
    for early in reversed(deferred):
        if early in needed:
            needed.update(early.all_input_nodes)
    return needed
