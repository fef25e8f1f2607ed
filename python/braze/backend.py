"""The `torch.compile` backend: takes graphs from Dynamo through AOTAutograd to the core."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule

from braze import _core, in_place, nodes, tensors, torch_private, training
from braze.aliasing import Assumptions
from braze.decompose import decompose
from braze.errors import FallbackWarning, UnsupportedError
from braze.options import parse_options
from braze.report import Fallback, GraphRecord, add_to_profile
from braze.slots import Boxed
from braze.translate import Translator
from braze.vendor_libraries import LibraryChoice
from braze.verify import VerifiedGraph

_CANNOT_COMPILE = "braze cannot compile a graph, so it runs in PyTorch"
_PASSED_ON = (FallbackWarning, *torch_private.DYNAMO_SIGNALS)


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    parsed = parse_options(options or {}, mode)
    return compile_module(module, inputs, parsed, add_to_profile if parsed.profile else _ignore)


def compile_module(
    module: GraphModule,
    inputs: Sequence[Any],
    options: _core.Options,
    on_graph: Callable[[GraphRecord], None],
) -> Callable[..., Any]:
    """Compiles Dynamo's graph, and tells `on_graph` of each ATen graph that comes of it."""
    if options.disable:
        return module.forward
    torch_private.drop_pregraph_markers()
    in_place.keep_layouts(module)
    # Dynamo's guards hold the inputs of a forward graph to what they are now.
    lazy = any(isinstance(value, torch.Tensor) and tensors.is_lazy(value) for value in inputs)
    forward = _GraphCompiler(options, on_graph, inputs_may_be_lazy=lazy, may_add_guards=True)
    backward = _GraphCompiler(
        options, on_graph, inputs_may_be_lazy=True, may_add_guards=False, frees_arguments=True
    )

    # Compiled autograd passes lists, which AOTAutograd flattens, so the positions would not match.
    is_flat = not any(isinstance(value, list | tuple | dict) for value in inputs)
    freezes = options.freeze and is_flat and not torch.is_grad_enabled()
    changed: set[int] = set()
    merged: set[int] = set()
    ops: list[str] = []

    def compile_forward(graph: GraphModule, _inputs: object) -> Boxed:
        nonlocal changed, merged, ops
        in_place.refuse_writes_through_unfold(module, graph)
        changed, merged = torch_private.changed_inputs(graph)
        ops = _op_names(graph)
        for weight in torch_private.weights(graph, inputs) if freezes else ():
            nodes.freeze(weight)
        return forward.compile(graph)

    def compile_backward(graph: GraphModule, _inputs: object) -> Boxed:
        return torch_private.boxed(backward.compile(graph))

    reasons: set[str] = set()

    def call_in_pytorch(reason: str, args: Sequence[Any]) -> Any:
        if not options.fallback:
            raise UnsupportedError(
                f"braze cannot run this call of a graph: {reason}."
                " With fallback=True it runs in PyTorch."
            )
        if reason not in reasons:
            reasons.add(reason)
            forward.report_fallback("braze runs some calls of a graph in PyTorch", reason, ops)
        return module.forward(*args)

    try:
        compiled = torch_private.trace_to_aten(
            module,
            inputs,
            compile_forward,
            compile_backward,
            # verify runs the backward graph in PyTorch, whose views need eager's strides.
            partition=functools.partial(training.partition, eager_layouts=options.verify),
            dropout=training.dropout,
            attention=training.attention,
        )
    except Exception as problem:
        if not options.fallback or isinstance(problem, _PASSED_ON):
            raise
        calls = [node for node in module.graph.nodes if node.op.startswith("call")]
        reason = f"AOTAutograd cannot trace it: {problem!r}"
        forward.report_fallback(_CANNOT_COMPILE, reason, list(map(nodes.op_name, calls)))
        return module.forward
    if not (changed or merged) or not is_flat:
        return compiled
    return Assumptions(module, changed, merged).guard(compiled, call_in_pytorch)


@dataclass(frozen=True)
class _GraphCompiler:
    options: _core.Options
    on_graph: Callable[[GraphRecord], None]
    inputs_may_be_lazy: bool
    may_add_guards: bool
    may_use_libraries: bool = True
    frees_arguments: bool = False

    def compile(self, module: GraphModule) -> Boxed:
        try:
            compiled, record = self._translate(module)
        except Exception as problem:
            if not self.options.fallback:
                raise
            return self._run_in_pytorch(module, str(problem) or repr(problem))
        self._record(record)
        if self.options.verify:
            probe = replace(self, may_add_guards=False)
            checked = VerifiedGraph(
                module, compiled, lambda graph: probe._translate(graph)[0], self.options.dump_dir
            )
            return torch_private.boxed(checked)
        return compiled

    def _translate(self, module: GraphModule) -> tuple[_core.CompiledGraph, GraphRecord]:
        def on_fallback(fallback: Fallback, location: str) -> None:
            if not self.options.fallback:
                place = f" at {location}" if location else ""
                raise UnsupportedError(
                    f"braze cannot compile {fallback.op}{place}: {fallback.reason}."
                    " With fallback=True it runs in PyTorch."
                )
            fallbacks.append(fallback)

        fallbacks: list[Fallback] = []
        nested = replace(self, inputs_may_be_lazy=True)
        native = replace(self, may_add_guards=False, may_use_libraries=False)
        choice = LibraryChoice(self.options, lambda graph: native._translate(graph)[0])
        translator = Translator(
            module,
            on_fallback,
            nested.compile,
            lambda node, hint: self.may_use_libraries and choice.prefers_library(node, hint),
        )
        graph = decompose(module.graph, self.may_add_guards)
        compiled = translator.compile(
            graph, self.options, self.inputs_may_be_lazy, self.frees_arguments
        )
        return compiled, GraphRecord(compiled, fallbacks, translator.library_calls)

    def _run_in_pytorch(self, module: GraphModule, reason: str) -> Boxed:
        self.report_fallback(_CANNOT_COMPILE, reason, _op_names(module))
        return torch_private.boxed(lambda arguments: module.forward(*arguments))

    def report_fallback(self, summary: str, reason: str, ops: Sequence[str]) -> None:
        warnings.warn(f"{summary}: {reason}", FallbackWarning, stacklevel=1)
        self._record(GraphRecord(None, [Fallback(op, reason) for op in ops]))

    def _record(self, record: GraphRecord) -> None:
        _core.count_fallbacks(len(record.fallbacks))
        self.on_graph(record)


def _op_names(module: GraphModule) -> list[str]:
    return [nodes.op_name(node) for node in module.graph.nodes if nodes.is_op(node)]


def _ignore(record: GraphRecord) -> None:
    pass
