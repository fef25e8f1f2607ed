"""Moves values between the core's graph and Python's slots, as each side comes to need them.

Python never gets a view from the core. It gets the tensor that owns the storage and repeats the
view ops itself, so strides, offsets and aliasing are eager's.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from braze import _core, devices, nodes, tensors
from braze.sizes import SYMBOLIC, Sizes, product
from braze.slots import EPILOGUE, PROLOGUE, ScriptBuilder, Slot

aten = torch.ops.aten

NUMBERS = (*SYMBOLIC, int, float)
SIZE_QUERIES = {
    aten.sym_size.int,
    aten.sym_stride.int,
    aten.sym_numel.default,
    aten.sym_storage_offset.default,
}


class Boundary:
    def __init__(
        self, builder: _core.GraphBuilder, script: ScriptBuilder, sizes: Sizes, device: torch.device
    ) -> None:
        self._device = device
        self._builder = builder
        self._script = script
        self._sizes = sizes
        self.native: dict[Node, Any] = {}  # A tensor of the core, or a list of them.
        self.slots: dict[Node, Slot] = {}
        self.met_lazy_input = False

    def define(self, node: Node, slot: Slot) -> None:
        self.slots[node] = slot
        self._sizes.learn(slot, nodes.traced_value(node))

    def to_core(self, node: Node) -> _core.Tensor:
        if node not in self.native:
            value = nodes.traced_value(node)
            self.met_lazy_input |= tensors.is_lazy(value)
            slot = self.slots[node]
            if value.device != self._device:
                slot = self._script.call(devices.upload, [slot, self._device])
            self.native[node] = self.read(slot, self._sizes.layout(value), nodes.is_frozen(node))
        tensor: _core.Tensor = self.native[node]
        return tensor

    def read(self, slot: Slot, layout: _core.Layout, frozen: bool = False) -> _core.Tensor:
        return self._builder.read_tensor(*self._script.hand_over(slot), layout, frozen)

    def in_slots(self, arguments: Any) -> Any:
        """`arguments` with each node replaced by a slot that later stages can read it from."""

        def slot_of(node: Node) -> Any:
            return self._materialise(node, self._copy_out)

        return map_arg(arguments, slot_of)

    def call(
        self, function: Callable[..., Any], args: Any, kwargs: Any = None, stage: int = PROLOGUE
    ) -> Slot:
        """Adds a Python step whose arguments may hold nodes."""
        return self._script.call(function, self.in_slots(args), self.in_slots(kwargs), stage)

    def results(self, values: Sequence[Any]) -> list[Slot]:
        """Slots that hold these nodes and constants when the call ends."""
        wanted = {value: None for value in values if isinstance(value, Node)}
        sharers = Counter(map(nodes.storage_owner, wanted))
        for node in wanted:
            owner = nodes.storage_owner(node)
            alone = owner is not node and sharers[owner] == 1 and owner not in self.slots
            if alone and node in self.native and self._covers(node, owner):
                self.slots[node] = self._output(node)
        return [
            self._materialise(value, self._output)
            if isinstance(value, Node)
            else self._script.slot(initial=value)
            for value in values
        ]

    def _materialise(self, wanted: Node, from_core: Callable[[Node], Slot]) -> Slot:
        pending = [wanted]
        while pending:
            node = pending.pop()
            if node in self.slots:
                continue
            if self._needs_no_inputs(node):
                self.slots[node] = self._sizes.in_python(nodes.traced_value(node))
            elif node in self.native and not nodes.is_view(node):
                self.slots[node] = from_core(node)
            elif missing := [used for used in node.all_input_nodes if used not in self.slots]:
                pending += [node, *missing]
            else:
                # A tensor from PyTorch may lack the strides that made `view` legal when traced.
                function: Any = torch.reshape if node.target is aten.view.default else node.target
                self.slots[node] = self.call(function, node.args, node.kwargs)
        return self.slots[wanted]

    def _needs_no_inputs(self, node: Node) -> bool:
        # An assertion on a data-dependent size must see the real size, not what tracing assumed.
        measurable = node.target is aten.sym_size.int and nodes.first_input(node) in self.slots
        return node.target in SIZE_QUERIES and not measurable

    def _copy_out(self, node: Node) -> Slot:
        layout = self._writable_layout(node)
        slot = self._script.slot(self._script.open_stage())
        self._builder.call_python("write_tensor", [(slot.index, self.native[node], layout)])
        return slot

    def _output(self, node: Node) -> Slot:
        slot = self._script.slot(EPILOGUE)
        self._builder.output(slot.index, self.native[node], self._writable_layout(node))
        return slot

    def _writable_layout(self, node: Node) -> _core.Layout:
        """Eager's layout, or a row-major one if eager's elements overlap."""
        value = nodes.traced_value(node)
        span = 1
        for stride, size in self._hinted_axes(value):
            if stride < span:
                return self._sizes.row_major_layout(value)
            span += (size - 1) * stride
        return self._sizes.layout(value)

    def _hinted_axes(self, tensor: torch.Tensor) -> list[tuple[int, int]]:
        """The stride and size of each axis that matters, innermost first."""
        sizes = [self._sizes.hint(size) for size in tensor.shape]
        axes = zip(map(self._sizes.hint, tensor.stride()), sizes, strict=True)
        return sorted(axis for axis in axes if axis[1] > 1) if math.prod(sizes) else []

    def _covers(self, view: Node, owner: Node) -> bool:
        """Whether `view` is dense and as large as its owner, so that it can stand in for it."""
        value = nodes.traced_value(view)
        if not isinstance(value, torch.Tensor) or value.is_neg():
            return False
        convert = self._sizes.in_core
        axes = [
            (product([convert(stride)]), product([convert(size)]))
            for stride, size in zip(value.stride(), value.shape, strict=True)
        ]
        axes = [axis for axis in axes if axis[1] != _core.Expr(1)]
        count = _core.Expr(1)
        while innermost := next((axis for axis in axes if axis[0] == count), None):
            axes.remove(innermost)
            count *= innermost[1]
        return (
            not axes
            and count == product([convert(size) for size in nodes.traced_value(owner).shape])
            and product([convert(value.storage_offset())]) == _core.Expr(0)
        )
