"""Drives torch.export, and reads what it found."""

import contextlib
from typing import Any

import sympy
import torch
import torch.export._trace
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.export.graph_signature import InputKind, SymIntArgument, TensorArgument
from torch.utils import _pytree

from braze._torch.private import overrides, ranges, recurrent
from braze.errors import UnsupportedError

Axes = list[tuple[int, int]]  # Each is a position among the tensors, and one of its axes.


class Call:
    """A model, its example arguments, and which of their sizes are dynamic."""

    def __init__(
        self, model: torch.nn.Module, args: Any, kwargs: dict[str, Any], dynamic_shapes: Any
    ) -> None:
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # A collection, which knows tensors by id.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
        self.model, self.dynamic_shapes = model, dynamic_shapes
        # The copies are row-major, and distinct even where the caller passed one tensor twice.
        self.args, self.kwargs = _pytree.tree_map_only(torch.Tensor, _fresh, (args, kwargs))

    def allows(self, axes: Axes, size: int) -> bool:
        specs = list(self._specs().values())
        return all((getattr(specs[k].get(axis), "min", 0) or 0) <= size for k, axis in axes)

    def with_size(self, axes: Axes, size: int) -> "Call":
        """The same call, with these axes cut down to a size that is not dynamic."""
        specs = self._specs()
        positions = {key: k for k, key in enumerate(specs)}
        shapes: Any = torch.export.ShapesCollection()

        def cut(tensor: torch.Tensor) -> torch.Tensor:
            spec = specs[id(tensor)]
            for axis in [axis for k, axis in axes if k == positions[id(tensor)]]:
                tensor, spec[axis] = tensor.narrow(axis, 0, size), torch.export.Dim.STATIC
            shapes[tensor] = spec
            return tensor

        args, kwargs = _pytree.tree_map_only(torch.Tensor, cut, (self.args, self.kwargs))
        return Call(self.model, args, kwargs, shapes)

    def _specs(self) -> dict[int, dict[int, Any]]:
        """What was said of each axis, by the id of each tensor, in order."""
        leaves = _pytree.tree_leaves((self.args, self.kwargs))
        specs: dict[int, dict[int, Any]] = {id(x): {} for x in leaves if torch.is_tensor(x)}

        def note(_path: object, value: object, spec: Any) -> None:
            if spec is not None and id(value) in specs:
                specs[id(value)] = dict(spec if isinstance(spec, dict) else enumerate(spec))

        named = _combine_args(self.model, self.args, self.kwargs)
        shapes = self.dynamic_shapes
        given = named if isinstance(shapes, dict) else type(shapes)(named.values())
        _tree_map_with_path(note, given, shapes)
        return specs


class Program:
    """A graph whose inputs are the weights and the flattened arguments."""

    def __init__(self, call: Call) -> None:
        with _without_write_backs(), recurrent.as_loops():
            self._exported = torch.export.export(
                call.model, call.args, call.kwargs, dynamic_shapes=call.dynamic_shapes, strict=False
            )
        self.module = self._exported.graph_module
        for subgraph in self.module.modules():
            # As buffers, a subgraph's constants would become inputs that it cannot reach.
            vars(subgraph).update(subgraph._buffers)
            subgraph._buffers.clear()
        for node in self.module.graph.nodes:
            node.meta["example_value"] = node.meta.get("val")
            ranges.guard_squeezed_axes(node)
        placeholders = self.module.graph.find_nodes(op="placeholder")
        self.inputs = [node.meta.get("val") for node in placeholders]
        self.input_names: list[list[str]] = []
        self.arguments: list[int] = []  # These two hold positions among the inputs.
        self.weights: dict[int, torch.Tensor] = {}
        held = self._exported.state_dict | self._exported.constants
        for position, spec in enumerate(self._exported.graph_signature.input_specs):
            self.input_names.append([spec.target] if spec.target else [])
            if spec.kind is InputKind.USER_INPUT and not isinstance(spec.arg, SymIntArgument):
                self.arguments += [position] * isinstance(spec.arg, TensorArgument)
            elif type(weight := held.get(spec.target or "")) in (torch.Tensor, torch.nn.Parameter):
                self.weights[position] = weight
                if not placeholders[position].users:  # It may be another name of one that changes.
                    self.inputs[position] = torch.empty_like(self.inputs[position])
            else:
                raise UnsupportedError(
                    f"braze cannot export {spec.target or spec.arg.name}: it is no plain tensor"
                )
        self._results = [
            _stand_in(value) for value in _pytree.tree_leaves(self.module.graph.output_node().args)
        ]

    def being_traced(self) -> contextlib.AbstractContextManager[Any]:
        values = [node.meta.get("val") for node in self.module.graph.nodes]
        return tracing(TracingContext(detect_fake_mode(values)))

    def example_result(self) -> Any:
        """The model's result, with an empty tensor in the place of each."""
        return _pytree.tree_unflatten(self._results, self._exported.call_spec.out_spec)

    def position_of(self, result: torch.Tensor) -> int:
        """Where one of those tensors is among the graph's results."""
        return next(k for k, each in enumerate(self._results) if each is result)


def _without_write_backs() -> contextlib.AbstractContextManager[None]:
    """PyTorch's own, for rebound buffers, overwrite values that are still needed."""
    unheard = {"register_buffer_assignment_hook": lambda usual, model, _found: usual(model, {})}
    return overrides.in_module(torch.export._trace, unheard)


def _fresh(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _stand_in(result: object) -> object:
    if not isinstance(result, torch.fx.Node):
        return result
    value = result.meta.get("val")
    return torch.empty(0) if isinstance(value, torch.Tensor) else value


def assumptions(environment: Any) -> list[sympy.Basic]:
    """The conditions on sizes that tracing relied on, besides each symbol's bounds."""
    deferred = [each for some in environment.deferred_runtime_asserts.values() for each in some]
    return [environment.replace(each.expr) for each in (*environment.guards, *deferred)]


def upper_bound(environment: Any, symbol: sympy.Basic) -> int | None:
    upper = environment.bound_sympy(symbol).upper
    return int(upper) if isinstance(upper, sympy.Integer) else None
