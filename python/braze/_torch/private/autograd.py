"""What autograd knows of a call, and AOTAutograd does not pass on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch.autograd import forward_ad
from torch.fx import Graph
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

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

    vars(call)["without_tangents"] = compiled
    return call


def _is_dual(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def results_behind_tangents(forward: Graph, backward: Graph) -> dict[str, int]:
    """For each tangent's name, a position among the results of the call's node in autograd."""
    results = [
        result
        for result in dict.fromkeys(map(_whole, forward.output_node().meta["desc"]))
        if not isinstance(result, descriptors.ForwardTokenAOTOutput)
    ]
    return {
        node.name: results.index(source.output)
        for node in backward.find_nodes(op="placeholder")
        if isinstance(source := _whole(node.meta.get("desc")), descriptors.TangentAOTInput)
        and isinstance(node.meta.get("val"), torch.Tensor)
    }


def parts_of_subclasses(graph: Graph) -> set[int]:
    """The positions of the results that AOTAutograd wraps in a tensor subclass."""
    described = graph.output_node().meta.get("desc", ())
    return {k for k, result in enumerate(described) if _whole(result) is not result}


def _whole(description: Any) -> Any:
    """A graph has the inner tensors and the sizes of a subclass, where autograd has one tensor."""
    while type(description).__name__.startswith("Subclass"):
        description = description.base
    return description


def drop_subclasses_of(parts: Sequence[torch.Tensor]) -> None:
    """Each gradient that wraps one of these tensors will be None."""
    running_node().braze_dropped = parts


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
        if node.braze_unused:
            if not hasattr(node, "braze_dropped"):
                node.register_hook(_without_dropped)
            node.braze_dropped = ()


def _without_dropped(gradients: Sequence[Any], _tangents: object) -> tuple[Any, ...]:
    node = running_node()
    parts, node.braze_dropped = node.braze_dropped, ()
    dropped = set(map(id, parts))

    def is_dropped(tensor: Any) -> bool:
        if not is_traceable_wrapper_subclass(tensor):
            return id(tensor) in dropped
        return any(is_dropped(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])

    return tuple(None if is_dropped(gradient) else gradient for gradient in gradients)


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
