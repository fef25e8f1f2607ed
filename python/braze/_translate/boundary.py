"""Moves values between the core's graph and Python's slots, as each side comes to need them.

Python never gets a view from the core. It gets the tensor that owns the storage and repeats the
view ops itself, so strides, offsets and aliasing are eager's. Only a library call, which can see
none of those but the strides, borrows its operands where they lie.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from braze import _core
from braze._torch import devices, nodes, tensors
from braze._translate.sizes import SYMBOLIC, Sizes, hint, numel
from braze._translate.slots import EPILOGUE, PROLOGUE, ScriptBuilder, Slot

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
        self._library_stage: int | None = None  # Of a library call that the core has not read.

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
            if value.is_complex():
                slot = self._script.call(tensors.to_pairs, [slot])
            frozen = nodes.is_frozen(node) and not value.is_complex()
            self.native[node] = self.read(slot, self._sizes.layout(value), frozen)
        tensor: _core.Tensor = self.native[node]
        return tensor

    def read(self, slot: Slot, layout: _core.Layout, frozen: bool = False) -> _core.Tensor:
        if slot.stage == self._library_stage == self._script.last_stage:
            self._library_stage = None
            return self._builder.read_result(self._script.keep(self._script.alias(slot)), layout)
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

    def call_library(self, node: Node, function: Callable[..., Any]) -> Slot:
        """Adds one host call, whose function must neither change nor keep nor return an operand."""
        operands = {used: None for near in node.all_input_nodes for used in self._view_chain(near)}
        lent = [used for used in operands if self._is_lent(used)]
        replayed = [used for used in operands if used not in lent and self._is_core_tensor(used)]
        read = [used for near in (node, *replayed) for used in near.all_input_nodes]
        slots = {used: self.in_slots(used) for used in read if used not in (*lent, *replayed)}
        layouts = [self._writable_layout(used) for used in lent]

        stage = self._library_stage = self._script.open_stage()
        slots |= {used: self._script.slot(stage) for used in lent}
        views = [(slots[x].index, self.native[x], y) for x, y in zip(lent, layouts, strict=True)]
        self._builder.call_python(nodes.op_name(node), views, True)
        for step in (*replayed, node):
            args, kwargs = map_arg((step.args, step.kwargs), slots.__getitem__)
            op = function if step is node else _function_of_view(step)
            slots[step] = self._script.call(op, args, kwargs, stage)
        result: Slot = slots[node]
        return result

    def _is_core_tensor(self, node: Node) -> bool:
        return node in self.native and node not in self.slots

    def _is_lent(self, node: Node) -> bool:
        """The core cannot store an expanded tensor, so it lends the source for Python to expand."""
        # as_strided counts from the storage's start, and an item's source is no tensor.
        is_special = node.target is aten.as_strided.default or nodes.is_item_of_tuple(node)
        is_repeatable = nodes.is_view(node) and not is_special
        return self._is_core_tensor(node) and not (is_repeatable and self._overlaps(node))

    def _view_chain(self, node: Node) -> list[Node]:
        """From the tensor that is lent, or that Python has, to `node`."""
        if self._is_lent(node) or not self._is_core_tensor(node):
            return [node]
        return [*self._view_chain(nodes.first_input(node)), node]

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
                self.slots[node] = self.call(_function_of_view(node), node.args, node.kwargs)
        return self.slots[wanted]

    def _needs_no_inputs(self, node: Node) -> bool:
        # An assertion on a data-dependent size must see the real size, not what tracing assumed.
        measurable = node.target is aten.sym_size.int and nodes.first_input(node) in self.slots
        return node.target in SIZE_QUERIES and not measurable

    def _copy_out(self, node: Node) -> Slot:
        layout = self._writable_layout(node)
        slot = self._script.slot(self._script.open_stage())
        self._builder.call_python("write_tensor", [(slot.index, self.native[node], layout)], False)
        return self._in_own_dtype(node, slot)

    def _output(self, node: Node) -> Slot:
        slot = self._script.slot(EPILOGUE)
        self._builder.output(slot.index, self.native[node], self._writable_layout(node))
        return self._in_own_dtype(node, slot)

    def _in_own_dtype(self, node: Node, slot: Slot) -> Slot:
        is_complex = nodes.traced_value(node).is_complex()
        return self._script.call(tensors.from_pairs, [slot]) if is_complex else slot

    def _writable_layout(self, node: Node) -> _core.Layout:
        """Eager's layout, or a row-major one if eager's elements overlap."""
        value = nodes.traced_value(node)
        if self._overlaps(node):
            return self._sizes.row_major_layout(value)
        return self._sizes.layout(value)

    def _overlaps(self, node: Node) -> bool:
        span = 1
        for stride, size in self._hinted_axes(nodes.traced_value(node)):
            if stride < span:
                return True
            span += (size - 1) * stride
        return False

    def _hinted_axes(self, tensor: torch.Tensor) -> list[tuple[int, int]]:
        """The stride and size of each axis that matters, innermost first."""
        sizes = [hint(size) for size in tensor.shape]
        axes = zip(map(hint, tensor.stride()), sizes, strict=True)
        return sorted(axis for axis in axes if axis[1] > 1) if math.prod(sizes) else []

    def _covers(self, view: Node, owner: Node) -> bool:
        """Whether `view` is dense and as large as its owner, so that it can stand in for it."""
        value = nodes.traced_value(view)
        if not isinstance(value, torch.Tensor) or value.is_neg() or value.is_conj():
            return False
        convert = self._sizes.in_core
        axes = [
            (numel([convert(stride)]), numel([convert(size)]))
            for stride, size in zip(value.stride(), value.shape, strict=True)
        ]
        axes = [axis for axis in axes if axis[1] != _core.Expr(1)]
        count = _core.Expr(1)
        while innermost := next((axis for axis in axes if axis[0] == count), None):
            axes.remove(innermost)
            count *= innermost[1]
        return (
            not axes
            and count == numel([convert(size) for size in nodes.traced_value(owner).shape])
            and numel([convert(value.storage_offset())]) == _core.Expr(0)
        )


def _function_of_view(node: Node) -> Any:
    # A tensor from PyTorch may lack the strides that made `view` legal when traced.
    return torch.reshape if node.target is aten.view.default else node.target
