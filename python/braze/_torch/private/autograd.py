"""What autograd knows of a call, and AOTAutograd does not pass on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch.autograd import forward_ad
from torch.fx import Graph

_sequence_number = torch._C._autograd._get_sequence_nr
running_node: Callable[[], Any] = torch._C._current_autograd_node
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


def unless_dual(
    compiled: Callable[..., Any], otherwise: Callable[[Sequence[Any]], Any]
) -> Callable[..., Any]:
    """Dynamo has no guard for an input's forward-mode tangent."""

    def call(*args: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(_is_dual, args)):
            return otherwise(args)
        return compiled(*args)

    return call


def _is_dual(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def results_behind_tangents(forward: Graph, backward: Graph) -> dict[str, int]:
    """For each tangent's name, a position among the results of the call's node in autograd.

    It is empty for tensor subclasses, which have several tensors in one position.
    """
    results = [
        result
        for result in forward.output_node().meta["desc"]
        if not isinstance(result, descriptors.ForwardTokenAOTOutput)
    ]
    if any(isinstance(result, descriptors.SubclassGetAttrAOTOutput) for result in results):
        return {}
    return {
        node.name: results.index(source.output)
        for node in backward.find_nodes(op="placeholder")
        if isinstance(source := node.meta.get("desc"), descriptors.TangentAOTInput)
    }


def with_hooks(
    compiled: Callable[..., Any],
    changed: Collection[int],
    prepare: Callable[[Sequence[Any]], Callable[[Any, Sequence[Any]], None]],
) -> Callable[..., Any]:
    """Makes `unused_results` work. `prepare(args)` gives a function that adds further hooks."""

    def call(*args: Any) -> Any:
        attach, first = prepare(args), _sequence_number()
        results = compiled(*args)
        if node := _find_node((*results, *(args[k] for k in changed)), first):
            node.register_prehook(_note_unused)
            attach(node, results)
        return results

    return call


def packs_saved_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def unused_results() -> tuple[int, ...]:
    """The results that got no gradient. The backward graph gets zeros for them."""
    return getattr(running_node(), "braze_unused", ())


def _note_unused(gradients: Sequence[torch.Tensor | None]) -> None:
    if not torch.compiler.is_compiling() and (node := running_node()) is not None:
        node.braze_unused = tuple(k for k, gradient in enumerate(gradients) if gradient is None)


def _find_node(values: Iterable[Any], first: int) -> Any:
    """It is behind any views and copies that AOTAutograd made after it."""
    made = range(first, _sequence_number())
    for value in values:
        pending = [value.grad_fn] if isinstance(value, torch.Tensor) else []
        while pending:
            node: Any = pending.pop()
            if node is not None and node._sequence_nr() in made:
                if isinstance(node, torch.autograd.function.BackwardCFunction):
                    return node
                pending += [source for source, _ in node.next_functions]
    return None
