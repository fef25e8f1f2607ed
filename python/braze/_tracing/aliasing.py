"""Checks, on each call, what tracing assumed about the memory of inputs that a graph changes.

AOTAutograd turns a mutation into a copy at the end of the graph. That is right only while inputs
share memory as they did when traced, and Dynamo has no guard for it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from braze import _core
from braze._torch import devices, private, tensors


class _Placement(NamedTuple):
    """Where a view lies in its base."""

    numbers: tuple[int | None, ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Placement":
        """It has None for each number that is dynamic."""
        base = private.base_of(tensor)
        # With no base to go by, AOTAutograd makes one of the whole storage.
        span = tensor.untyped_storage().nbytes() if base is tensor else 0
        numbers = (tensor.storage_offset(), *base.shape, *base.stride(), span)
        return cls(tuple(None if isinstance(n, torch.SymInt) else n for n in numbers))

    def allows(self, actual: "_Placement") -> bool:
        return len(self.numbers) == len(actual.numbers) and all(
            traced in (None, met) for traced, met in zip(self.numbers, actual.numbers, strict=True)
        )


class Assumptions:
    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], changed: set[int], merged: set[int]
    ) -> None:
        """Takes Dynamo's graph, its inputs, and the positions from `tracing.changed_inputs`."""
        values = map(private.dynamo_value, module.graph.find_nodes(op="placeholder"))
        traced = {
            position: value
            for position, value in enumerate(values)
            if isinstance(value, torch.Tensor)
            and tensors.is_strided(value)
            and (value.is_cpu or devices.is_gpu(value.device))
        }

        def sharers(tensor: torch.Tensor) -> list[int]:
            return [k for k, other in traced.items() if private.shares_storage(tensor, other)]

        groups = [sharers(traced[position]) for position in merged]
        self._groups = [{k: _Placement.of(traced[k]) for k in group} for group in groups]
        leaders = {position: group[0] for group in groups for position in group}
        changed = changed | leaders.keys()
        # The parts of subclasses are checked as further arguments.
        self._subclasses = [k for k in traced if type(inputs[k]) not in tensors.PLAIN_TYPES]
        owners = [k for k in self._subclasses for _ in private.plain_parts(inputs[k])]
        watched = {k: k for k in traced} | dict(enumerate(owners, len(inputs)))
        self._watched = [(at, leaders.get(k, k), k in changed) for at, k in watched.items()]
        restrided = {k for tensor in _as_strided_operands(module) for k in sharers(tensor)}
        self._restrided = restrided & changed
        self._traced_whole = all(_starts_storage(traced[k]) for k in self._restrided)

    def guard(
        self, compiled: Callable[..., Any], otherwise: Callable[[str, Sequence[Any]], Any]
    ) -> Callable[..., Any]:
        """A function that calls `compiled`, or else `otherwise` with the reason."""
        overlap = _core.OverlapCheck(tensors.FRAMEWORK, [_core.Watched(*x) for x in self._watched])

        def call(*args: Any) -> Any:
            if reason := self._why_broken(args, overlap):
                return otherwise(reason, args)
            return compiled(*args)

        return call

    def _why_broken(self, args: tuple[Any, ...], overlap: _core.OverlapCheck) -> str | None:
        for k in self._subclasses:
            args += tuple(private.plain_parts(args[k]))
        if overlap.finds_overlap(args):
            return "an input that it changes overlaps another input"
        for group in self._groups:
            first = args[next(iter(group))]
            for k, placement in group.items():
                shared = private.shares_storage(first, args[k])
                if not shared or not placement.allows(_Placement.of(args[k])):
                    return "inputs that it changes do not share storage as they did when traced"
        for k in self._restrided:
            if not self._traced_whole or not _fills_storage(args[k]):
                return "it applies as_strided to a changed input that is part of a larger storage"
        return None


def _as_strided_operands(module: GraphModule) -> list[torch.Tensor]:
    def is_as_strided(node: Node) -> bool:
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        return node.op in ("call_method", "call_function") and name.startswith("as_strided")

    operands = [node.all_input_nodes[0] for node in module.graph.nodes if is_as_strided(node)]
    values = map(private.dynamo_value, operands)
    return [value for value in values if isinstance(value, torch.Tensor)]


def _starts_storage(traced: torch.Tensor) -> bool:
    offset = traced.storage_offset()
    return isinstance(offset, torch.SymInt) or offset == 0


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.storage_offset() == 0 and tensor.untyped_storage().nbytes() == tensor.nbytes
