"""Leaves large products on a GPU to rocBLAS and MIOpen, through PyTorch's own ops.

They have been tuned on real hardware, so they win unless `autotune` has timed braze's as faster.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from braze import _core, devices, nodes, torch_private
from braze.slots import Boxed

aten = torch.ops.aten

_LEAST_MULTIPLY_ADDS = 2**26
_TIMED_CALLS = 10
_OURS, _THEIRS = "braze", "library"

# For each op: the argument with an element for each result, if not the result, and the argument
# whose trailing axes are summed over, with how many of its axes to skip.
_PRODUCTS: dict[Any, tuple[int | None, int, int]] = {
    aten.mm.default: (None, 0, 1),
    aten.addmm.default: (None, 1, 1),
    aten.bmm.default: (None, 0, 2),
    aten.baddbmm.default: (None, 1, 2),
    aten.convolution.default: (None, 1, 1),
    aten.convolution_backward.default: (0, 2, 1),
}


def has_libraries(device: torch.device) -> bool:
    return devices.is_gpu(device)


class LibraryChoice:
    def __init__(
        self, options: _core.Options, compile_natively: Callable[[GraphModule], Boxed]
    ) -> None:
        self._options = options
        self._compile_natively = compile_natively

    def prefers_library(self, node: Node, hint: Callable[[Any], int]) -> bool:
        if node.target not in _PRODUCTS:
            return False
        traced: Any = map_arg(node.args, nodes.traced_value)
        results, summed, skipped = _PRODUCTS[node.target]
        result = nodes.traced_value(node) if results is None else traced[results]
        if not has_libraries(result.device) or not result.is_floating_point():
            return False
        if (
            math.prod(map(hint, (*result.shape, *traced[summed].shape[skipped:])))
            < _LEAST_MULTIPLY_ADDS
        ):
            return False

        layouts = {used: _hinted(nodes.traced_value(used), hint) for used in node.all_input_nodes}
        problem = f"{node.target}{map_arg(node.args, lambda used: str(layouts[used]))}"
        key = f"{torch.__version__} {_name_of(result.device)} {problem}"
        winner = _core.recall_winner(self._options, key)
        if winner is None and self._options.autotune:
            with torch_private.real_tensors(), torch.no_grad():
                winner = self._race(node, layouts, result.device)
            _core.remember_winner(self._options, key, problem, winner)
        return winner != _OURS

    def _race(self, node: Node, layouts: dict[Node, Any], device: torch.device) -> str:
        op: Any = node.target
        graph = Graph()
        values = {used: _example(layout, device) for used, layout in layouts.items()}
        copies = {used: graph.placeholder(used.name) for used in values}
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        copy = graph.node_copy(node, copies.__getitem__)
        copy.meta = {"val": op(*args, **kwargs)}
        for used, value in values.items():
            copies[used].meta["val"] = value
        graph.output(nodes.unpacked(copy))
        ours = self._compile_natively(GraphModule({}, graph))
        seconds = {
            _THEIRS: _seconds(lambda: op(*args, **kwargs), device),
            _OURS: _seconds(lambda: ours(list(values.values())), device),
        }
        return min(seconds, key=seconds.__getitem__)


def _hinted(value: Any, hint: Callable[[Any], int]) -> Any:
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(map(hint, value.shape)), tuple(map(hint, value.stride()))
    return hint(value) if isinstance(value, torch.SymInt) else 1.0


def _example(layout: Any, device: torch.device) -> Any:
    if not isinstance(layout, tuple):
        return layout
    dtype, sizes, strides = layout
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return torch.full((span,), 0.01, dtype=dtype, device=device).as_strided(sizes, strides)


def _name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    call()
    devices.wait_for(device)
    start = time.perf_counter()
    for _ in range(_TIMED_CALLS):
        call()
    devices.wait_for(device)
    return time.perf_counter() - start
