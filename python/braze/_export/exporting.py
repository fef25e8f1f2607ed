"""Takes a model from torch.export through AOTAutograd to the core, which writes its file."""

import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from braze import _core
from braze._export import carried_state, nesting
from braze._export.closed_graph import ClosedTranslator
from braze._torch import devices, nodes, private, tensors
from braze._torch.private import exported, ranges, tracing
from braze._tracing import eager_probes, in_place, quantization, training
from braze._translate.decompose import decompose
from braze.errors import UnsupportedError
from braze.options import encode_options

_MOST_SPECIAL_SIZES = 2


def export_model(
    model: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    path: Path,
    dynamic_shapes: Any,
    options: Mapping[str, object],
) -> None:
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    module = model if isinstance(model, torch.nn.Module) else _as_module(model)
    examples: list[tuple[str, torch.Tensor]] = []
    given = dict(zip(_positional_names(module, args), args, strict=True)) | kwargs
    parameters = [[name, nesting.form_of(value, name, examples)] for name, value in given.items()]
    is_on_gpu = any(devices.is_gpu(tensor.device) for _, tensor in examples)
    encoded = encode_options(options, {"target": devices.native_target()} if is_on_gpu else None)
    variants = _core.parse_export_options(encoded)
    if "quantize_skip" in options:
        quantization.refuse_unknown_names(module, variants[0])

    names = [name for name, _ in examples]
    call = exported.Call(module, args, kwargs, dynamic_shapes)
    general = _trace(call, names, variants[0])
    others = [
        traced
        for traced in _for_special_sizes(call, general, names, variants[0])
        if traced.result == general.result
    ]
    _core.export_graphs(
        [(each.graph, each.weights, each.guards) for each in (general, *others)],
        names,
        general.result_names,
        json.dumps({"parameters": parameters, "result": general.result}),
        variants,
        path,
        tensors.FRAMEWORK,
    )


@dataclass(frozen=True)
class _Traced:
    graph: _core.Graph
    weights: list[torch.Tensor | None]
    guards: list[tuple[_core.Expr, str]]
    result: nesting.Form
    result_names: list[str]
    dims_that_cannot_be: dict[int, list[exported.Axes]]  # For the sizes 0 and 1.


def _trace(call: exported.Call, names: list[str], options: _core.Options) -> _Traced:
    with torch.no_grad(), ranges.sizes_of_one_allowed():
        program = carried_state.trace(call)
        translator = _translate(program, names, options)
    results: list[tuple[str, torch.Tensor]] = []
    result = program.example_result()
    form = nesting.form_of(result, "" if isinstance(result, Mapping) else "output", results)
    return _Traced(
        translator.finish([program.position_of(tensor) for _, tensor in results]),
        [None if weight is None else _on_host(weight) for weight in translator.weights],
        translator.guards,
        form,
        [name for name, _ in results],
        {size: translator.axes_that_cannot_be(size) for size in (0, 1)},
    )


def _for_special_sizes(
    call: exported.Call, general: _Traced, names: list[str], options: _core.Options
) -> Iterator[_Traced]:
    """Many models branch on a batch or length of 1, and the general graph takes no empty one."""
    empty, ones = (
        [axes for axes in general.dims_that_cannot_be[size] if call.allows(axes, size)][
            :_MOST_SPECIAL_SIZES
        ]
        for size in (0, 1)
    )
    cases = [(0, axes) for axes in empty]
    for count in range(1, len(ones) + 1):
        cases += [(1, list(itertools.chain(*some))) for some in itertools.combinations(ones, count)]
    for size, axes in cases:
        try:
            yield _trace(call.with_size(axes, size), names, options)
        except Exception as problem:  # The general graph's error then stands.
            _core.log_info("export", f"there is no graph for sizes of {size}: {problem!r}")


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    module = torch.nn.Module()
    module.forward = function
    return module


def _positional_names(module: torch.nn.Module, args: Sequence[Any]) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [names[k] if k < len(names) else f"input_{k}" for k in range(len(args))]


def _on_host(weight: torch.Tensor) -> torch.Tensor:
    weight = weight.detach()
    if weight.is_cpu and not tensors.is_lazy(weight):
        return weight
    return tensors.conforming_copy(weight.cpu(), weight.shape, weight.stride(), weight.dtype)


def _refuse_shared_changes(program: exported.Program, graph: GraphModule) -> None:
    """In the file, each weight has memory of its own."""
    changed, merged = tracing.changed_inputs(graph)
    inputs = program.module.graph.find_nodes(op="placeholder")
    watched = [_core.Watched(0, 0, True), _core.Watched(1, 1, False)]
    overlap = _core.OverlapCheck(tensors.FRAMEWORK, watched)
    for k in (changed | merged) & program.weights.keys():
        for other, weight in program.weights.items():
            shares = other != k and private.shares_storage(program.weights[k], weight)
            is_read = shares and inputs[other].users
            if is_read and (k in merged or overlap.finds_overlap((program.weights[k], weight))):
                (name,), (other_name,) = program.input_names[k], program.input_names[other]
                raise UnsupportedError(
                    f"braze cannot export {name} and {other_name}: they share memory that the model"
                    " changes. Keep one buffer, and take the views in forward."
                )


def _translate(
    program: exported.Program, names: list[str], options: _core.Options
) -> ClosedTranslator:
    found: list[ClosedTranslator] = []

    def translate(graph: GraphModule, _inputs: object) -> Callable[..., Any]:
        in_place.refuse_writes_through_unfold(program.module, graph)
        if not tracing.returns_only_results(graph):
            raise UnsupportedError("braze cannot export a model that reshapes an input in place")
        _refuse_shared_changes(program, graph)
        inputs = {position: node for node, position in tracing.positions_of_inputs(graph).items()}
        if options.quantizes:
            quantization.mark_exceptions(program.input_names, graph, options)
        for position, weight in program.weights.items():
            if position in inputs:
                nodes.set_weight(inputs[position], weight)
        arguments = dict(zip(names, (inputs[k].name for k in program.arguments), strict=True))
        found.append(ClosedTranslator(graph, decompose(graph.graph, True), arguments))
        return graph.forward

    in_place.keep_layouts(program.module)
    with program.being_traced():
        tracing.trace_to_aten(
            program.module,
            program.inputs,
            translate,
            translate,
            partition=training.partition,
            dropout=training.dropout,
            attention=training.attention,
            correct=eager_probes.as_in_eager,
        )
    return found[0]
