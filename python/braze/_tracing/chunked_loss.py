"""A language model's loss, a chunk of rows at a time, so that its logits are never stored whole.

The loss is one number, so its gradient only scales those of the last layer. The forward pass works
them out for a gradient of 1 while it has each chunk, and the backward pass scales them.
"""

import functools
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from braze._torch import nodes, private
from braze._torch.private import partitioning

aten = torch.ops.aten

_LEAST_LOGITS = 1 << 20
_LEAST_ROWS = 256  # Each chunk packs the weights again.
_MOST_CHUNKS = 8
_MEAN, _SUM = 1, 2

_LOSS, _LOSS_BACKWARD = aten.nll_loss_forward.default, aten.nll_loss_backward.default
_RESHAPES = (aten.view.default, private.UNSAFE_VIEW, aten.detach.default, aten.clone.default)
# These take any shape, and are linear in their first argument.
_SCALINGS = (aten.mul.Tensor, aten.div.Tensor, aten.tanh_backward.default)
_SUMS = (aten.mm.default, aten.sum.dim_IntList)


def chunk_losses(joint: Graph) -> None:
    for node in list(joint.nodes):
        if node.target in (aten.mm.default, aten.addmm.default) and node.users:
            head = _Head(node)
            if head.is_worth_chunking():
                head.rewrite()


def _shape(node: Node) -> Sequence[Any]:
    shape: Sequence[Any] = nodes.traced_value(node).shape
    return shape


def _before_transposes(node: Node) -> Node:
    while node.target in (aten.t.default, aten.detach.default):
        node = nodes.first_input(node)
    return node


class _Head:
    """A matmul that makes logits, and all that is computed from them and is as large."""

    def __init__(self, logits: Node) -> None:
        self._logits = logits
        self._rows, self._classes = _shape(logits)
        self._row_axes = {logits: 0}  # Of each such value, in the graph's order.
        self._gradients: set[Node] = set()  # Those that the loss's gradient scales.
        self._losses: list[Node] = []
        self._results: list[Node] = []  # The gradients of the matmul's operands.

    def is_worth_chunking(self) -> bool:
        operands = self._logits.all_input_nodes
        if not all(type(size) is int for node in operands for size in _shape(node)):
            return False
        if self._rows < 2 * _LEAST_ROWS or self._rows * self._classes < _LEAST_LOGITS:
            return False
        bias: Any = self._logits.args[:-2]
        if self._logits.kwargs or (bias and tuple(_shape(bias[0])) != (self._classes,)):
            return False
        waiting, node = set(self._logits.users), self._logits
        while waiting:
            if (node := node.next) in waiting:
                if not self._admit(node):
                    return False
                waiting.remove(node)
                waiting.update(node.users if node in self._row_axes else ())
        # The weight's gradient is held twice for a moment, which must take less than the logits.
        holds_weight = any(
            node.target is aten.mm.default and self._kept_axis(node) is None
            for node in self._results
        )
        depth = _shape(operands[-1])[0]
        return bool(self._results) and not (holds_weight and self._rows < 2 * depth)

    def _admit(self, node: Node) -> bool:
        """Notes what the node is, or returns False if it cannot be done in chunks."""
        if node.op != "call_function" or "recompute" in node.meta:
            return False
        args: Any = node.args
        inputs = [used for used in node.all_input_nodes if used in self._row_axes]
        value, axis = nodes.traced_value(inputs[0]), self._row_axes[inputs[0]]
        is_matrix = value.shape == (self._rows, self._classes)[:: 1 - 2 * axis]
        is_gradient = any(used in self._gradients for used in inputs)
        if value.dtype not in (torch.float32, torch.float64):
            return False
        if node.target is _LOSS:
            self._losses.append(node)
            is_plain = args[2] is None and args[3] in (_MEAN, _SUM) and not is_gradient
            is_whole = [user.args[1] for user in node.users] == [0, 1]
            return is_matrix and axis == 0 and is_plain and is_whole and len(self._losses) == 1
        if node.target in _SUMS:
            self._results.append(node)
            return is_matrix and is_gradient and len(inputs) == 1 and self._can_sum(node, axis)
        self._row_axes[node] = 1 - axis if node.target is aten.t.default else axis
        if is_gradient or node.target is _LOSS_BACKWARD:
            self._gradients.add(node)
        if node.target is aten.t.default:
            return bool(is_matrix)
        if any(self._row_axes[used] != 0 for used in inputs):
            return False
        if node.target is _LOSS_BACKWARD:
            return len(self._gradients) == 1 and [x.args for x in self._losses] == [args[1:6]]
        if any(used in self._gradients for used in args[1:] if isinstance(used, Node)):
            return False
        if node.target in _SCALINGS or (node.target is aten.tanh.default and not is_gradient):
            return all(x in inputs and _shape(x) == value.shape for x in node.all_input_nodes)
        if node.target is private.LOG_SOFTMAX:
            return is_matrix and args[1] in (1, -1) and not is_gradient
        if node.target is private.LOG_SOFTMAX_BACKWARD:
            return is_matrix and args[2] in (1, -1) and len(inputs) == 2
        return node.target in _RESHAPES

    def _can_sum(self, node: Node, axis: int) -> bool:
        if node.target is aten.sum.dim_IntList:
            return node.args[1] == [axis] and not node.kwargs
        others = [used for used in node.all_input_nodes if used not in self._row_axes]
        known = list(map(_before_transposes, self._logits.all_input_nodes))
        return len(others) == 1 and _before_transposes(others[0]) in known

    def _kept_axis(self, result: Node) -> int | None:
        """The result's axis that has the rows, unless it is a sum over them."""
        if result.target is aten.mm.default:
            for side, operand in enumerate(result.all_input_nodes):
                if self._row_axes.get(operand) == side:
                    return side
        return None

    def rewrite(self) -> None:
        (loss,) = self._losses
        count = min(self._rows // _LEAST_ROWS, _MOST_CHUNKS)
        parts: dict[Node, list[Node]] = {node: [] for node in (*loss.users, *self._results)}
        with loss.graph.inserting_before(loss):
            for bounds in pairwise(self._rows * k // count for k in range(count + 1)):
                for node, part in self._chunk(bounds).items():
                    # Adding at once lets each sum overwrite the one before.
                    is_sum = self._kept_axis(node) is None and parts[node]
                    added = (
                        nodes.add_like(loss, aten.add.Tensor, parts[node].pop(), part)
                        if is_sum
                        else part
                    )
                    parts[node].append(added)
            whole = {
                node: pieces[0]
                if len(pieces) == 1
                else nodes.add_like(loss, aten.cat.default, pieces, self._kept_axis(node))
                for node, pieces in parts.items()
            }
            value, count_of_targets = loss.users
            weight = whole[count_of_targets]
            if is_mean := loss.args[3] == _MEAN:
                whole[value] = nodes.add_like(loss, aten.div.Tensor, whole[value], weight)
        (backward,) = (node for node in self._gradients if node.target is _LOSS_BACKWARD)
        for node in self._results:
            partitioning.compute_in_forward(whole[node])
            with loss.graph.inserting_before(node):
                factor = nodes.first_input(backward)
                factor = (
                    nodes.add_like(node, aten.div.Tensor, factor, weight) if is_mean else factor
                )
                # Where every target is ignored, the factor is infinite and the gradients are 0.
                is_zero = nodes.add_like(node, aten.eq.Scalar, whole[node], 0)
                is_zero.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
                scaled = nodes.add_like(node, aten.mul.Tensor, whole[node], factor)
                whole[node] = nodes.add_like(node, aten.where.self, is_zero, whole[node], scaled)
        for node, replacement in whole.items():
            node.replace_all_uses_with(replacement)
        for node in sorted([*whole, loss, *self._row_axes], reverse=True):
            loss.graph.erase_node(node)

    def _chunk(self, bounds: tuple[int, int]) -> dict[Node, Node]:
        """Adds the nodes for these rows. Returns their part of the loss and of each result."""
        (loss,) = self._losses
        add = functools.partial(nodes.add_like, loss)
        done: dict[Node, Node] = {}

        def rows_of(node: Any, axis: int = 0) -> Node:
            return add(aten.slice.Tensor, node, axis, *bounds)

        def as_in_forward(node: Node) -> Node:
            if node is _before_transposes(node):
                return node
            return add(node.target, as_in_forward(nodes.first_input(node)))

        parts: dict[Node, Node] = {}
        targets, ignored = rows_of(loss.args[1]), loss.args[4]
        for node in sorted([*self._row_axes, loss, *self._results]):
            args: Any = map_arg(node.args, lambda used: done.get(used, used))
            if node is self._logits:
                args = (*args[:-2], rows_of(args[-2]), args[-1])
            elif node is loss:
                args = (args[0], targets, None, _SUM, ignored)
            elif node.target is _LOSS_BACKWARD:
                weight = add(operator.getitem, done[loss], 1)
                one = add(aten.ones_like.default, weight)
                args = (one, args[1], targets, None, _SUM, ignored, weight)
            elif node.target is aten.mm.default:
                side = int(node.args[0] in done)
                other = as_in_forward(args[side])
                if self._kept_axis(node) is None:
                    other = rows_of(other, 1 - side)
                args = (args[0], other) if side else (other, args[1])
            done[node] = (
                args[0] if node.target in _RESHAPES else nodes.add_like(node, node.target, *args)
            )
            if node in self._results:
                parts[node] = done[node]
        return parts | {x: add(operator.getitem, done[loss], x.args[1]) for x in loss.users}
