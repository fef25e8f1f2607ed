"""Makes the gradients of a compiled call differentiable, by doing that call again in PyTorch.

A compiled backward graph reads saved values that autograd knows nothing of, so under
`create_graph=True` a gradient of its results would be an error, or would silently lack terms.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.fx import GraphModule, Node

from braze._torch import private
from braze._torch.private import autograd
from braze.errors import UnsupportedError

_REASON = "create_graph=True needs gradients that can be differentiated again"
Gradients = Sequence[Tensor | None]


class CallTraits(NamedTuple):
    """Each list has positions among the inputs."""

    changed: list[int]
    copied: list[int]
    counted: list[int]
    autocasts: dict[str, torch.dtype]
    obstacle: str | None

    @classmethod
    def of(
        cls, module: GraphModule, inputs: Sequence[Any], changed: Collection[int], draws: bool
    ) -> "CallTraits":
        placeholders = module.graph.find_nodes(op="placeholder")
        copied = [k for k in changed if _reaches_results(placeholders[k])]
        counted = [
            k
            for k, x in enumerate(inputs)
            if torch.is_tensor(x) and not x.is_inference() and k not in changed
        ]
        obstacle = None
        if draws:
            obstacle = "it has a random op, such as dropout"
        elif any(inputs[k].requires_grad for k in changed):
            obstacle = "it changes an input that needs a gradient"
        return cls(list(changed), copied, counted, private.active_autocasts(), obstacle)


class DoubleBackward:
    def __init__(self, traits: CallTraits, in_pytorch: Callable[[str, Sequence[Any]], Any]) -> None:
        self._changed, self._copied, self._counted, self._autocasts, self._obstacle = traits
        self._in_pytorch = in_pytorch
        self._sources: dict[int, tuple[int, bool]] | None = None

    def prepare(self, args: Sequence[Any]) -> Callable[[Any, Sequence[Any]], None]:
        """Call it before the graph, and its result with the graph's node and results after that."""
        if self._obstacle or autograd.packs_saved_tensors():
            refusal = self._obstacle or "it is inside a checkpoint, or has hooks for saved tensors"
            return lambda node, _results: node.register_prehook(lambda _: _refuse(refusal))
        kept = list(args)
        for k in self._copied:
            kept[k] = kept[k].clone()
        return functools.partial(self._attach, kept)

    def _attach(self, args: list[Any], node: Any, results: Sequence[Any]) -> None:
        if self._sources is None:
            self._sources = _sources(node, results)
        node.register_prehook(functools.partial(self._before_backward, args, self._writes(args)))

    def _writes(self, args: list[Any]) -> int:
        return sum(private.write_count(args[k]) for k in self._counted)

    def _before_backward(self, args: list[Any], writes: int, _given: Gradients) -> None:
        def replace(compiled: Gradients, given: Gradients) -> Gradients:
            hook.remove()
            return self._gradients(args, writes, compiled, given)

        if torch.compiler.is_compiling():
            return
        if torch.is_grad_enabled():
            hook = autograd.running_node().register_hook(replace)
        elif not autograd.keeps_graph():
            args.clear()

    def _gradients(
        self, args: list[Any], writes: int, compiled: Gradients, given: Gradients
    ) -> Gradients:
        if self._writes(args) != writes:
            _refuse("one of its inputs was changed after the call")
        # Views, so that an input's gradient has no part that comes through another input.
        own = [x.view_as(x) if torch.is_tensor(x) and x.requires_grad else x for x in args]
        for k in self._changed:
            own[k] = own[k].clone()
        with self._as_in_the_call():
            results = self._in_pytorch(_REASON, own)
        used = [
            (private.base_of(results[k]) if is_view else results[k], given[position])
            for position, (k, is_view) in (self._sources or {}).items()
            if given[position] is not None
        ]
        edges = {
            get_gradient_edge(x)[:2]: y
            for x, y in zip(args, own, strict=True)
            if y is not x and y.requires_grad
        }
        outputs, tangents = zip(*used, strict=True) if used else ((), ())
        found = used and torch.autograd.grad(
            outputs, list(edges.values()), tangents, create_graph=True, allow_unused=True
        )
        by_edge: dict[Any, Any] = dict(zip(edges, found, strict=False))
        wanted = zip(autograd.running_node().next_functions, compiled, strict=True)
        return tuple(None if old is None else by_edge.pop(edge, None) for edge, old in wanted)

    @contextlib.contextmanager
    def _as_in_the_call(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device in ("cpu", "cuda"):
                dtype = self._autocasts.get(device)
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
            yield


def _refuse(obstacle: str) -> None:
    if not torch.compiler.is_compiling() and torch.is_grad_enabled():
        raise UnsupportedError(
            f"{_REASON}, but braze cannot do a compiled call again in PyTorch: {obstacle}."
            ' Make that call under torch.compiler.set_stance("force_eager").'
        )


def _reaches_results(changed: Node) -> bool:
    """Batch norm's statistics and counters do not, and copying them on each call would be slow."""
    user, *others = changed.users
    is_counted = user.target == "add_" and not user.users and user.args[0] is changed
    return bool(others) or not (is_counted or user.target is F.batch_norm)


def _sources(node: Any, results: Sequence[Any]) -> dict[int, tuple[int, bool]]:
    """For each result of the node, one of the call's, and whether that is a view of it."""
    found = {}
    for k, result in enumerate(results):
        for tensor in (private.base_of(result), result) if torch.is_tensor(result) else ():
            if tensor.grad_fn is node:
                found[tensor.output_nr] = k, tensor is not result
    return found
