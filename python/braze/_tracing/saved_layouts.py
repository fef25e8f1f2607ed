"""Saves the images between convolutions as the core has them, channels last, not as eager does."""

import torch
from torch.fx import Graph, Node

from braze._torch import nodes, private

aten = torch.ops.aten


def save_channels_last(forward: Graph, backward: Graph) -> None:
    output = forward.output_node()
    results = list(private.leaves(output.args[0]))
    owners = [nodes.storage_owner(x) if isinstance(x, Node) else None for x in results]
    saved = {node.name: node for node in backward.find_nodes(op="placeholder")}
    images = _images_after_convolutions(forward)
    for k, result in enumerate(results):
        if result not in images or result.name not in saved or owners.count(owners[k]) > 1:
            continue
        if not _is_never_viewed(saved[result.name]):
            continue
        value = private.on_fakes(_channels_last, [nodes.traced_value(result)])
        with forward.inserting_before(output):
            results[k] = forward.call_function(
                aten.clone.default, (result,), {"memory_format": torch.channels_last}
            )
        results[k].meta = result.meta | {"val": value}
        saved[result.name].meta = saved[result.name].meta | {"val": value}
    output.args = (tuple(results),)


def _channels_last(image: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(image, memory_format=torch.channels_last)


def _images_after_convolutions(forward: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in forward.nodes:
        follows = any(used in found for used in node.all_input_nodes) and not _is_reshaping(node)
        if follows or node.target is aten.convolution.default:
            found.add(node)
    return {
        node
        for node in found
        if isinstance(value := nodes.traced_value(node), torch.Tensor) and value.dim() == 4
    }


def _is_reshaping(node: Node) -> bool:
    return nodes.is_view(node) and node.target is not aten.detach.default


def _is_never_viewed(node: Node) -> bool:
    return all(
        nodes.is_op(user)
        and not _is_reshaping(user)
        and (not nodes.is_view(user) or _is_never_viewed(user))
        for user in node.users
    )
