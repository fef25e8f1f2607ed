"""Ops on the CPU that are left to PyTorch, because its kernel is faster and nothing could fuse.

benchmarks/operators.py finds them.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from braze import _core
from braze._torch import nodes
from braze._translate.sizes import hint

aten = torch.ops.aten

# Below this, a trip through Python costs more than the faster kernel saves.
_FEWEST_ELEMENTS = 1 << 18
# braze computes the functions in float64, and pads with a gather.
_FASTER_BELOW_AVX512 = {
    aten.log2.default,
    aten.log10.default,
    aten.asin.default,
    aten.acos.default,
    aten.replication_pad2d.default,
}


def faster_in_pytorch(graph: Graph, options: _core.Options) -> set[Node]:
    if options.targets_gpu or not (options.fallback and options.vendor_libraries):
        return set()
    return {node for node in graph.nodes if _loses(node, options) and _is_alone(node)}


def _loses(node: Node, options: _core.Options) -> bool:
    if nodes.is_fft(node):
        axes: Any = node.args[1]
        loses = len(axes) > 1  # braze transposes between the axes.
    else:
        loses = node.target in _FASTER_BELOW_AVX512 and not options.has_avx512
    if not loses:
        return False
    operand = nodes.traced_value(nodes.first_input(node))
    return (
        operand.device.type == "cpu"
        and operand.dtype.to_real() == torch.float32
        and hint(operand.numel()) >= _FEWEST_ELEMENTS
    )


def _is_alone(node: Node) -> bool:
    """Whether it reads only the graph's arguments, and its result is only returned."""
    source = nodes.storage_owner(nodes.first_input(node))
    return source.op == "placeholder" and not nodes.is_frozen(source) and _is_only_returned(node)


def _is_only_returned(node: Node) -> bool:
    return all(
        user.op == "output" or (nodes.is_view(user) and _is_only_returned(user))
        for user in node.users
    )
