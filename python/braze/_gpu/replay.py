"""The option `replay`: when a graph's call is captured on a GPU, and when that capture still fits.

A capture reads its arguments at fixed addresses. Those that have stayed put during the warm-up are
read where they are, and the others are copied in. Weights are never copied: other weights get a
capture of their own, as other sizes do.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from braze import _core
from braze._gpu.replay_capture import Aliases, Capture, Lane, lane_of
from braze._torch import devices, nodes, private, tensors
from braze._translate import collectives
from braze._translate.records import GraphRecord
from braze._translate.slots import Boxed

aten = torch.ops.aten

_FEWEST_LAUNCHES = 4  # A replay has launches of its own, for the copies.
_MOST_CAPTURES = 64
_MOST_VARIANTS = 1024


def can_replay(device: torch.device) -> bool:
    return devices.is_gpu(device)


def with_replay(graph: Graph, compiled: _core.CompiledGraph, record: GraphRecord) -> Boxed:
    device = devices.device_of(graph)
    if not can_replay(device):
        return compiled
    refusal = _why_not_captured(graph, device, record)
    if refusal is None and len(compiled.kernels) + len(record.library_calls) < _FEWEST_LAUNCHES:
        refusal = "it has too few launches to gain from it"
    return ReplayedGraph(compiled, device, _aliases_in(graph), refusal)


def _why_not_captured(graph: Graph, device: torch.device, record: GraphRecord) -> str | None:
    if record.fallbacks:
        return f"{record.fallbacks[0].op} runs in PyTorch"
    for node in graph.nodes:
        if node.target is private.ITEM:
            return "it reads a number out of a tensor"
        if collectives.is_communication(node) or private.higher_order_name(node.target):
            return f"it has {nodes.op_name(node)}"
        if any(x.device != device or tensors.why_opaque(x) for x in nodes.tensors_of(node)):
            return "it has a tensor on the CPU, or one that braze cannot hold"
        if node.target is aten.as_strided.default and nodes.storage_owner(node).op == "placeholder":
            return "as_strided may reach past an input's elements"
        is_attention = node.target in private.GPU_ATTENTION
        if is_attention and nodes.is_random(node) and nodes.has_used_side_results(node):
            # Its backward op takes the seed to be on the GPU only if that is being captured too.
            return "the vendor's attention keeps its dropout's seed elsewhere when captured"
    return None


def _aliases_in(graph: Graph) -> Aliases:
    positions = {node: k for k, node in enumerate(graph.find_nodes(op="placeholder"))}

    def argument_behind(value: object) -> int | None:
        if not isinstance(value, Node):
            return None
        owner = nodes.storage_owner(value)
        is_write = owner.target is aten.copy_.default
        return positions.get(nodes.first_input(owner) if is_write else owner)

    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return Aliases(
        changed={k for k in map(argument_behind, writes) if k is not None},
        sources=list(map(argument_behind, private.leaves(graph.output_node().args[0]))),
    )


@dataclass
class _Variant:
    """The calls with one set of sizes and weights."""

    addresses: list[int]  # With 0 for each argument that is copied.
    frozen: _core.FrozenValues | None
    copied: set[int] = field(default_factory=set)
    capture: Capture | None = None
    calls_to_wait: int = 1
    captures_made: int = 0

    def fits(self, addresses: list[int], frozen: _core.FrozenValues | None) -> bool:
        for position in self.copied:
            addresses[position] = 0
        return addresses == self.addresses and frozen == self.frozen

    def adapt(self, addresses: list[int], frozen: _core.FrozenValues | None) -> None:
        pairs = enumerate(zip(addresses, self.addresses, strict=True))
        self.copied |= {position for position, (now, before) in pairs if now != before}
        self.addresses = [0 if k in self.copied else x for k, x in enumerate(addresses)]
        self.frozen = frozen
        if self.capture:
            self.capture = None
            # The wait doubles, so that what changes often is not captured as often.
            self.calls_to_wait = 2**self.captures_made


class ReplayedGraph(private.BoxedCallable):
    def __init__(
        self,
        compiled: _core.CompiledGraph,
        device: torch.device,
        aliases: Aliases,
        refusal: str | None,
    ) -> None:
        self._recipe = (compiled, device, aliases, refusal)
        self._compiled, self._device, self._aliases, self._refusal = self._recipe
        self._variants: dict[object, _Variant] = {}
        self._logged: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return ReplayedGraph, self._recipe

    def __call__(self, arguments: list[Any]) -> Any:
        if self._refusal is not None:
            return self._run_as_usual(arguments, self._refusal)
        if torch.cuda.is_current_stream_capturing():
            return self._run_as_usual(arguments, "its stream is already being captured")
        lane = lane_of(self._device)
        with lane.lock:
            description = _core.describe_call(self._compiled, arguments)
            if description is not None:
                return self._call_described(lane, arguments, *description)
        return self._run_as_usual(arguments, "an argument is on the CPU, or is no plain tensor")

    def _call_described(
        self,
        lane: Lane,
        arguments: list[Any],
        layouts: bytes,
        addresses: list[int],
        frozen: _core.FrozenValues | None,
    ) -> Any:
        key = (layouts, *_library_settings())
        variant = self._variants.get(key)
        if variant is None:
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants = {k: v for k, v in self._variants.items() if v.capture}
            self._variants[key] = _Variant(addresses, frozen)
            return self._compiled(arguments)

        if not variant.fits(addresses, frozen):
            if variant.capture:
                lane.wait()  # A queued replay may still read the old frozen values.
            variant.adapt(addresses, frozen)
        if variant.capture:
            return variant.capture.replay(arguments)
        variant.calls_to_wait -= 1
        if variant.calls_to_wait > 0:
            return self._compiled(arguments)
        if sum(bool(other.capture) for other in self._variants.values()) >= _MOST_CAPTURES:
            return self._run_as_usual(arguments, f"it has {_MOST_CAPTURES} captures already")
        return self._run_and_capture(lane, variant, arguments)

    def _run_and_capture(self, lane: Lane, variant: _Variant, arguments: list[Any]) -> Any:
        examples = list(arguments)
        # The libraries set themselves up in each thread, which they cannot do in a capture.
        results = self._compiled(arguments)
        try:
            variant.capture = Capture(lane, self._compiled, examples, variant.copied, self._aliases)
            variant.captures_made += 1
            _core.log_info("replay", f"captured a call that copies {len(variant.copied)} arguments")
        except Exception as problem:
            self._refusal = f"its capture failed: {problem!r}"
            lane.wait()
            self._variants.clear()
        return results

    def _run_as_usual(self, arguments: list[Any], reason: str) -> Any:
        if reason not in self._logged:
            self._logged.add(reason)
            _core.log_info("replay", f"a graph is not replayed: {reason}")
        return self._compiled(arguments)


def _library_settings() -> tuple[object, ...]:
    """Those that change a library's results, and that Dynamo has no guard on."""
    cudnn: Any = torch.backends.cudnn
    return cudnn.enabled, cudnn.deterministic, cudnn.conv.fp32_precision
