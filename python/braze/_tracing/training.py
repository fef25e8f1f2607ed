"""What tracing keeps whole or rewrites for training, and what the backward graph computes again.

Dropout is traced alike with and without gradients: reentrant checkpointing needs the same masks.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from braze._gpu.vendor_libraries import LibraryChoice
from braze._torch import nodes, private, training_ops
from braze._torch.private import partitioning, tracing
from braze._tracing.chunked_loss import chunk_losses
from braze._tracing.saved_layouts import save_channels_last
from braze.errors import UnsupportedError

aten = torch.ops.aten

_LEAST_ROW = 64  # Shorter ones share a seed with their neighbours.
_ATTENTION_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def dropout(x: Tensor, chance: Any, train: bool | None) -> Any:
    """Stands for native_dropout, whose mask the backward graph could not work out again."""
    if train is False or not _is_chance(chance) or not x.is_floating_point():
        return NotImplemented
    first_in_row, row = x.dim(), 1
    while first_in_row > 0 and row < _LEAST_ROW:
        first_in_row -= 1
        row *= size if isinstance(size := x.shape[first_in_row], int) else _LEAST_ROW
    seeds = training_ops.draw_seeds(x, first_in_row)
    mask = training_ops.dropout_mask(seeds, x.shape, first_in_row, chance)
    return x * mask * (1 / (1 - chance)), mask


def attention(
    usual: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    libraries: LibraryChoice | None = None,
) -> Tensor:
    """Stands for scaled_dot_product_attention, which `usual` splits into other ops."""

    def in_pytorch(*tensors: Tensor | None) -> Tensor:
        return usual(*tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)

    tensors = (query, key, value, attn_mask)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    # Without dropout, PyTorch's op for the CPU has a backward that the core lowers.
    is_wanted = _is_chance(dropout_p) or (dropout_p == 0 and trains and not query.is_cpu)
    if not is_wanted or not _can_fuse(query, key, value, attn_mask):
        return in_pytorch(*tensors)
    if (
        libraries is not None
        and libraries.may_serve(query.device)
        and private.GPU_ATTENTION & private.ops_behind(in_pytorch, tensors)
        and libraries.prefers_attention(tensors, dropout_p, is_causal, scale)
    ):
        return in_pytorch(*tensors)
    seeds = training_ops.draw_seeds(query, 3) if dropout_p else None
    result: Tensor = training_ops.attention(*tensors, seeds, dropout_p, is_causal, scale)[0]
    eager = private.untraced(in_pytorch, tensors)
    return result if private.is_sure(eager.stride(1) == eager.size(3)) else result.contiguous()


def _is_chance(number: object) -> bool:
    return isinstance(number, float) and 0 < number < 1


def _can_fuse(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    matrices = (query, key, value)
    sure = private.is_sure
    return (
        all(map(private.is_plain, matrices if mask is None else (*matrices, mask)))
        and (mask is None or not mask.requires_grad)
        and query.dtype in _ATTENTION_DTYPES
        and all(x.dim() == 4 and sure(x.numel() > 0) for x in matrices)
        and all(sure(x.shape[0] == query.shape[0]) for x in matrices)
        and sure(key.shape[1] == value.shape[1])
        and sure(query.shape[1] % key.shape[1] == 0)
    )


def partition(joint: GraphModule, *args: Any, eager_layouts: bool, **kwargs: Any) -> Any:
    """Splits the joint graph at a minimum cut, which is told what is cheap for braze."""
    traced = list(joint.graph.nodes)  # Without the chunks' own losses, which save no logits.
    chunk_losses(joint.graph)
    for node in traced:
        if node.target is torch.ops.braze.dropout_mask.default:
            _recompute(node)
        elif node.target is torch.ops.braze.attention.default:
            for result in node.users:
                _recompute_copies(result)
        elif _is_cross_entropy(node):
            _keep_logits(node)
        elif "recompute" in node.meta and (
            nodes.may_draw(node) or node.target in private.GPU_ATTENTION
        ):
            # A checkpoint would draw again in PyTorch, whose stream is not braze's.
            for part in (node, *filter(nodes.is_item_of_tuple, node.users)):
                part.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    forward, backward = partitioning.min_cut(joint, *args, may_draw=nodes.may_draw, **kwargs)
    _save_copies_of_changed_inputs(forward, backward.graph, kwargs["num_fwd_outputs"])
    if not eager_layouts:
        save_channels_last(forward.graph, backward.graph)
    forward.recompile()
    return forward, backward


def _save_copies_of_changed_inputs(forward: GraphModule, backward: Graph, first_saved: int) -> None:
    """The cut may save an input to compute from it again, though the call overwrites it."""
    graph, output = forward.graph, forward.graph.output_node()
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    positions = tracing.changed_inputs(forward)[0]
    changed = {node for node, k in tracing.positions_of_inputs(forward).items() if k in positions}
    changed |= set(map(nodes.first_input, writes))
    later_writes = backward.find_nodes(op="call_function", target=aten.copy_.default)
    written_in_backward = {nodes.first_input(write).name for write in later_writes}
    changed = {node for node in changed if node.name not in written_in_backward}
    results = private.leaves(output.args[0])
    receivers = {node.name: node for node in backward.find_nodes(op="placeholder")}
    for k, saved in list(enumerate(results))[first_saved:]:
        if nodes.storage_owner(saved) in changed:
            value = private.on_fakes(aten.clone.default, [nodes.traced_value(saved)])
            with graph.inserting_before(max(saved, graph.find_nodes(op="placeholder")[-1]).next):
                results[k] = graph.call_function(aten.clone.default, (saved,))
            results[k].meta = {"val": value}
            receivers[saved.name].meta = receivers[saved.name].meta | {"val": value}
    output.args = (tuple(results),)


def refuse_repeated_draws(backward: Graph, is_repeated: bool = False) -> None:
    """The backward pass of `torch.cond` and its like runs their bodies again, in eager too."""
    for node in backward.nodes:
        if is_repeated and nodes.is_random(node):
            raise UnsupportedError(
                f"braze cannot differentiate control flow that has the random op {node.target}:"
                " the backward pass would draw other numbers. Draw them outside, and pass them in."
            )
        is_split = private.higher_order_name(node.target) == "invoke_subgraph"
        for body in nodes.subgraphs(node):
            refuse_repeated_draws(body, is_repeated or not is_split)


def _recompute(node: Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE


def _recompute_copies(source: Node) -> None:
    """A change of layout is free where the core has the source anyway."""
    for user in source.users:
        if user.target in (aten.clone.default, private.UNSAFE_VIEW) or nodes.is_view(user):
            _recompute(user)
            _recompute_copies(user)


def _is_cross_entropy(node: Node) -> bool:
    losses = (aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
    if node.target is not private.LOG_SOFTMAX or "recompute" in node.meta or not node.users:
        return False
    logits = nodes.traced_value(nodes.first_input(node))
    return (
        any(user.target in losses for user in node.users)
        and logits.dtype == torch.float32
        and private.is_sure(logits.numel() > 0)
    )


def _keep_logits(log_softmax: Node) -> None:
    """Saves the logits and two numbers a row, so that no log-probability is ever stored."""
    graph = log_softmax.graph

    def add(op: Any, *args: Any) -> Node:
        with graph.inserting_before(log_softmax):
            return nodes.add_like(log_softmax, op, *args)

    logits, axis, _ = log_softmax.args
    shifted = add(aten.sub.Tensor, logits, add(aten.amax.default, logits, [axis], True))
    total = add(aten.sum.dim_IntList, add(aten.exp.default, shifted), [axis], True)
    log_total = add(aten.log.default, total)
    result = add(aten.sub.Tensor, shifted, log_total)
    result.meta["val"] = nodes.traced_value(log_softmax)
    log_total.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    _recompute(shifted)
    _recompute(result)
    log_softmax.replace_all_uses_with(result)
    graph.erase_node(log_softmax)
