"""An ATen graph as plain data, for reports."""

from torch.fx import Graph, Node

from braze._torch import nodes, tensors
from braze._translate.records import Op


def ops_of(graph: Graph) -> list[Op]:
    """The ops and the tensors that are inputs, each input just before its first use."""
    found: dict[Node, Op] = {}

    def sources(node: Node) -> list[Node]:
        if nodes.is_item_of_tuple(node):
            return sources(nodes.first_input(node))
        return [node] if node in found or nodes.tensors_of(node) else []

    def add(node: Node, op: str, used: list[Node]) -> None:
        shapes = (
            f"{tensors.DTYPES.get(tensor.dtype, tensor.dtype)}{list(tensor.shape)}"
            for tensor in nodes.tensors_of(node)
        )
        inputs = [source.name for source in used]
        found[node] = Op(node.name, op, ", ".join(shapes), inputs, nodes.location(node))

    for node in graph.nodes:
        if nodes.is_op(node) or node.op == "output":
            used = [source for near in node.all_input_nodes for source in sources(near)]
            for source in used:
                if source not in found:
                    add(source, "input", [])
            add(node, nodes.op_name(node), used)
    return list(found.values())
