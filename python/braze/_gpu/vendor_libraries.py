"""Which matmuls, convolutions and attention on a GPU go to the vendor's libraries, through PyTorch.

They have been tuned on real hardware, so they win unless `autotune` has timed braze's as faster.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from braze import _core
from braze._gpu import racing
from braze._torch import devices, nodes, private, training_ops
from braze._translate.slots import Boxed

aten = torch.ops.aten

_OURS, _THEIRS = "braze", "library"

# Each with the position of the operand that is a linear layer's weight.
_MATMULS: dict[Any, int] = {
    aten.mm.default: 1,
    aten.addmm.default: 2,
    aten.bmm.default: 1,
    aten.baddbmm.default: 2,
    private.GROUPED_MM: 1,
}
_LIBRARY_OPS = {
    *_MATMULS,
    aten.convolution.default,
    aten.convolution_backward.default,
    *private.GPU_ATTENTION,
    *private.GPU_ATTENTION_BACKWARD,
}


def has_libraries(device: torch.device) -> bool:
    return devices.is_gpu(device)


class LibraryChoice:
    def __init__(
        self, options: _core.Options, compile_natively: Callable[[GraphModule], Boxed]
    ) -> None:
        self._options = options
        self._compile_natively = compile_natively
        self._winners: dict[str, str | None] = {}  # Even with no cache, a problem has one.

    def may_serve(self, device: torch.device) -> bool:
        return self._options.vendor_libraries and has_libraries(device)

    def ops_in(self, graph: Graph) -> set[Node]:
        """The nodes to leave to a library."""
        candidates = [node for node in graph.nodes if self._is_candidate(node)]
        frozen = nodes.following_from_frozen(graph) if candidates else set()
        return {
            node
            for node in candidates
            if _is_tied_to_library(node)
            or (node not in frozen and not self._is_quantized(node, frozen) and self._wins(node))
        }

    def prefers_attention(
        self, tensors: Sequence[Any], chance: float, causal: bool, scale: float | None
    ) -> bool:
        """For the forward and the backward pass together, as neither family can use what the
        other saves. That includes dropout without gradients, which a checkpoint repeats with them.
        """
        scale = racing.hinted(scale)

        def theirs(gradient: Tensor, mask: Tensor | None, *matrices: Tensor) -> Any:
            query, key, value = inputs = [x.detach().requires_grad_() for x in matrices]
            shares_heads = query.shape[1] != key.shape[1]
            result = F.scaled_dot_product_attention(
                query, key, value, mask, chance, causal, scale=scale, enable_gqa=shares_heads
            )
            return torch.autograd.grad(result, inputs, gradient)

        def ours(gradient: Tensor, mask: Tensor | None, *matrices: Tensor) -> Any:
            seeds = training_ops.draw_seeds(matrices[0], 3) if chance else None
            args = (*matrices, mask, seeds, chance, causal, scale)
            return training_ops.attention_backward(gradient, *training_ops.attention(*args), *args)

        query, key, value, mask = map(racing.hinted, tensors)
        gradient = racing.Example(query.dtype, (*query.sizes[:3], value.sizes[3]), None)
        operands = (gradient, mask, query, key, value)
        problem = f"attention and its gradients{(*operands[1:], chance, causal, scale)}"
        return self._winner(problem, theirs, ours, operands, tensors[0].device) != _OURS

    def _is_candidate(self, node: Node) -> bool:
        # The core finds FlexAttention again in its matmuls.
        is_flex = private.higher_order_name(nodes.original(node).target) == "flex_attention"
        if node.target not in _LIBRARY_OPS or is_flex:
            return False
        first = nodes.traced_value(nodes.first_input(node))
        return self.may_serve(first.device) and first.is_floating_point()

    def _is_quantized(self, node: Node, frozen: set[Node]) -> bool:
        if not self._options.quantizes or node.target not in _MATMULS:
            return False
        weight: Any = node.args[_MATMULS[node.target]]
        return (
            nodes.storage_owner(weight) in frozen
            and nodes.traced_value(weight).dtype != torch.float64
            and not nodes.keeps_precision(nodes.original(node))
        )

    def _wins(self, node: Node) -> bool:
        target: Any = node.target
        if target is private.GROUPED_MM:  # Its time depends on the routing, which no example has.
            return True
        operands = {used: racing.hinted(nodes.traced_value(used)) for used in node.all_input_nodes}

        def op(*values: Any) -> Any:
            given = dict(zip(operands, values, strict=True))
            args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
            result = target(*args, **kwargs)
            return result[0] if target in private.GPU_ATTENTION else result

        problem = f"{target}{map_arg(node.args, operands.__getitem__)}"
        device = nodes.traced_value(nodes.first_input(node)).device
        return self._winner(problem, op, op, list(operands.values()), device) != _OURS

    def _winner(
        self,
        problem: str,
        theirs: Callable[..., Any],
        ours: Callable[..., Any],
        operands: Sequence[Any],
        device: torch.device,
    ) -> str | None:
        options = self._options
        settings = (
            torch.__version__,
            devices.describe(device),
            options.tf32,
            options.deterministic,
        )
        key = f"{settings} {problem}"
        if key not in self._winners:
            winner = _core.recall_winner(options, key)
            if winner is None and options.autotune:
                try:
                    times = racing.race(theirs, ours, operands, device, self._compile_natively)
                    winner = _OURS if times[1] < times[0] else _THEIRS
                    _core.remember_winner(options, key, problem, winner)
                except Exception as failure:  # Such as a lack of memory for the examples.
                    _core.log_info("autotune", f"{problem} cannot be timed: {failure!r}")
            self._winners[key] = winner
        return self._winners[key]


def _is_tied_to_library(node: Node) -> bool:
    """Whether it is either half of the vendor's attention in a training step."""
    if node.target in private.GPU_ATTENTION:
        return nodes.has_used_side_results(node) or nodes.is_random(node)
    return node.target in private.GPU_ATTENTION_BACKWARD
