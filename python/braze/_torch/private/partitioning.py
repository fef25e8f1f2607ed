"""PyTorch's min-cut partition, kept from merging random ops and from repeating them."""

from collections.abc import Callable
from typing import Any

from torch._functorch import partitioners
from torch.fx import Graph, GraphModule, Node

from braze._torch.private import overrides

_DRAW = "braze_draw"
_EARLY = "braze_early"


def compute_in_forward(node: Node) -> None:
    """Saves a value that only the backward graph needs, whatever the cut would do."""
    node.meta |= {_EARLY: True, "partitioner_tag": "is_forward"}


def min_cut(
    joint: GraphModule, *args: Any, may_draw: Callable[[Node], bool], **kwargs: Any
) -> tuple[GraphModule, GraphModule]:
    def merge_all_but_draws(usual: Callable[..., Graph], graph: Graph, **named: Any) -> Graph:
        for number, node in enumerate(filter(may_draw, graph.nodes)):
            node.kwargs = {**node.kwargs, _DRAW: number}
        merged = usual(graph, **named)
        for node in merged.nodes:
            if _DRAW in node.kwargs:
                node.kwargs = {name: x for name, x in node.kwargs.items() if name != _DRAW}
        return merged

    def also_save_draws(
        usual: Callable[..., list[Node]], graph: Graph, info: Any, *rest: Any, **named: Any
    ) -> list[Node]:
        """A small memory budget overrides every tag. What backward never reads is dropped later."""
        saved = dict.fromkeys(usual(graph, info, *rest, **named))
        for node in filter(lambda node: may_draw(node) or _EARLY in node.meta, graph.nodes):
            if info.is_required_fw(node) or node.meta.get("partitioner_tag") == "is_forward":
                is_tuple = isinstance(node.meta.get("val"), list | tuple)
                saved |= dict.fromkeys(node.users if is_tuple else [node])
        return list(saved)

    replaced: overrides.Overrides = {
        "fx_graph_cse": merge_all_but_draws,
        "choose_saved_values_set": also_save_draws,
        # No draw is repeated, so no op needs the generator restored, whatever its tags say.
        "has_recomputable_rng_ops": lambda _usual, _joint: False,
    }
    with overrides.in_module(partitioners, replaced):
        return partitioners.min_cut_rematerialization_partition(joint, *args, **kwargs)
