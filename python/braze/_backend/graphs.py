"""Takes graphs from Dynamo through AOTAutograd to the core."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch.fx import Graph, GraphModule

from braze import _core
from braze._cache.graph_cache import GraphEntry
from braze._cache.graph_function import GraphFunction
from braze._cache.traced import Traced
from braze._debug.op_graph import ops_of
from braze._debug.verify import VerifiedGraph
from braze._gpu.replay import with_replay
from braze._gpu.vendor_libraries import LibraryChoice
from braze._torch import devices, nodes, private, tensors
from braze._torch.private import autograd, ranges, tracing
from braze._tracing import eager_probes, in_place, optimizers, quantization, training
from braze._tracing.unused_results import compile_masked
from braze._translate.decompose import decompose
from braze._translate.lone_ops import faster_in_pytorch
from braze._translate.records import Fallback, GraphRecord, report_fallback
from braze._translate.slots import Boxed
from braze._translate.translator import Translator
from braze.errors import FallbackWarning, UnsupportedError

_CANNOT_COMPILE = "braze cannot compile a graph, so it runs in PyTorch"
_PASSED_ON = (FallbackWarning, *private.DYNAMO_SIGNALS)
_PRECISIONS = {"tf32": _core.MatmulPrecision.HIGH, "bf16": _core.MatmulPrecision.MEDIUM}


def compile_module(
    module: GraphModule,
    inputs: Sequence[Any],
    options: _core.Options,
    on_graph: Callable[[GraphRecord], None] | None,
) -> Callable[..., Any]:
    """Compiles Dynamo's graph. `on_graph` is told of each ATen graph, so it is then traced anew."""
    return compile_with_parts(module, inputs, options, on_graph)[0]


def compile_with_parts(
    module: GraphModule,
    inputs: Sequence[Any],
    options: _core.Options,
    on_graph: Callable[[GraphRecord], None] | None,
) -> tuple[Callable[..., Any], GraphFunction | None]:
    """The same, and what that function is made of, if it can be made again."""
    if options.disable:
        return module.forward, None
    ranges.apply_to(module, inputs)
    private.drop_pregraph_markers()
    is_for_gpu = options.targets_gpu or devices.gpu_of(module)
    options = _with_gpu_settings(options) if is_for_gpu else _with_cpu_settings(options)
    if options.quantizes and torch.is_grad_enabled():
        message = "braze quantizes nothing while gradients are on; use torch.no_grad()"
        warnings.warn(message, stacklevel=1)
    if options.quantizes and options.verify:
        raise ValueError("verify cannot check what quantize has rounded on purpose; use only one")
    optimizers.allow_rate_of_zero(module)
    # These look at each stage, or name source lines, which are no part of a key.
    is_watched = on_graph is not None or options.verify or options.dump_dir is not None
    entry = GraphEntry(module, inputs, options, is_used=options.cache and not is_watched)
    traced = Traced()

    def record(graph: GraphRecord) -> None:
        traced.fallbacks += len(graph.fallbacks)
        if on_graph is not None:
            on_graph(graph)

    # Dynamo's guards hold the inputs of a forward graph to what they are now.
    lazy = any(isinstance(value, torch.Tensor) and tensors.is_lazy(value) for value in inputs)
    compiler = _GraphCompiler(options, record, inputs_may_be_lazy=lazy, may_add_guards=True)
    try:
        compiled, traced = entry.load() or (_trace(module, inputs, compiler, entry, traced), traced)
    except Exception as problem:
        entry.note_failure(problem)
        if isinstance(problem, _PASSED_ON):
            raise
        return _untraced(module, problem, compiler), None
    if not _is_flat(inputs):
        return compiled, None
    function = GraphFunction.of(module, inputs, traced, options)
    return function.around(compiled, record), function


def _untraced(
    module: GraphModule, problem: Exception, compiler: "_GraphCompiler"
) -> Callable[..., Any]:
    reason = f"AOTAutograd cannot trace it: {problem!r}"
    if depends_on_data := isinstance(problem, private.DEPENDS_ON_DATA):
        reason = f"it or its gradient depends on data, as a sparse gradient may ({problem})"
    if not compiler.options.fallback:
        raise (
            UnsupportedError(f"braze cannot compile a graph: {reason}")
            if depends_on_data
            else problem
        )
    calls = [node for node in module.graph.nodes if node.op.startswith("call")]
    compiler.report_fallback(reason, list(map(nodes.op_name, calls)))
    if depends_on_data:
        raise problem
    return module.forward


def _with_cpu_settings(options: _core.Options) -> _core.Options:
    lowered = _PRECISIONS.get(private.cpu_matmul_precision())
    if lowered is None or options.matmul_precision != _core.MatmulPrecision.HIGHEST:
        return options
    private.guard_setting(private.cpu_matmul_precision)  # Dynamo watches only CUDA's.
    options = options.copy()
    options.matmul_precision = lowered
    return options


def _with_gpu_settings(options: _core.Options) -> _core.Options:
    """Dynamo guards on both settings. The old ways to ask for TF32 also set the new one."""
    options = options.copy()
    options.deterministic |= torch.are_deterministic_algorithms_enabled()
    options.tf32 |= torch.backends.cuda.matmul.fp32_precision == "tf32"
    return options


def _is_flat(inputs: Sequence[Any]) -> bool:
    """Compiled autograd passes lists, which AOTAutograd flattens, so positions would not match."""
    return not any(isinstance(value, list | tuple | dict) for value in inputs)


def _trace(
    module: GraphModule,
    inputs: Sequence[Any],
    compiler: "_GraphCompiler",
    entry: GraphEntry,
    traced: Traced,
) -> Callable[..., Any]:
    options = compiler.options
    freezes = options.freeze and _is_flat(inputs) and not torch.is_grad_enabled()
    backward = replace(
        compiler, inputs_may_be_lazy=True, may_add_guards=False, frees_arguments=True
    )

    def compile_forward(graph: GraphModule, _inputs: object) -> Boxed:
        in_place.refuse_writes_through_unfold(module, graph)
        traced.changed, traced.merged = tracing.changed_inputs(graph)
        traced.changed |= changed_in_backward
        traced.ops, traced.draws = _op_names(graph), nodes.has_random_op(graph.graph)
        for weight in tracing.weights(graph, inputs) if freezes else ():
            nodes.freeze(weight)
        if freezes and options.quantizes:
            quantization.mark_exceptions(quantization.names_of_inputs(module), graph, options)
        traced.forward = compiler.compile(graph)
        return traced.forward

    allows_sizes_of_one = ranges.allows_sizes_of_one()
    tangents: dict[str, int] = {}
    changed_in_backward: set[int] = set()

    def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        halves = training.partition(joint, *args, eager_layouts=eager_layouts, **kwargs)
        traced.trains = True
        tangents.clear()  # Nested regions are split first.
        changed_in_backward.clear()
        changed_in_backward.update(tracing.changed_inputs(halves[1])[0])
        tangents.update(autograd.results_behind_tangents(*(half.graph for half in halves)))
        return halves

    def compile_backward(graph: GraphModule, _inputs: object) -> Boxed:
        training.refuse_repeated_draws(graph.graph)
        with ranges.sizes_of_one_allowed() if allows_sizes_of_one else contextlib.nullcontext():
            compiled = compile_masked(graph, tangents, backward.compile)
        traced.add_backward(compiled)
        return private.boxed(compiled)

    libraries = compiler.libraries()
    # A library works in eager's layouts, and so does the backward graph when verify runs it.
    eager_layouts = options.verify or libraries.may_serve(devices.gpu_of(module) or devices.CPU)
    in_place.keep_layouts(module)
    compiled, traced.wrappers = tracing.trace_to_aten(
        module,
        inputs,
        compile_forward,
        compile_backward,
        partition=partition,
        dropout=training.dropout,
        attention=functools.partial(training.attention, libraries=libraries),
        correct=eager_probes.as_in_eager,
    )
    entry.finish_tracing(traced)
    return compiled


@dataclass(frozen=True)
class _GraphCompiler:
    options: _core.Options
    on_graph: Callable[[GraphRecord], None]
    inputs_may_be_lazy: bool
    may_add_guards: bool
    frees_arguments: bool = False
    may_replay: bool = True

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
                module, compiled, lambda graph: probe._translate(graph)[0], self.options
            )
            return private.boxed(checked)
        if self.may_replay and self.options.replay and not self.options.profile:
            return with_replay(module.graph, compiled, record)
        return compiled

    def libraries(self) -> LibraryChoice:
        def refuse(reason: object) -> NoReturn:
            raise UnsupportedError(str(reason))

        def compile_natively(module: GraphModule) -> Boxed:
            translator = Translator(module, refuse, refuse, lambda node: False, refuse)
            return translator.compile(decompose(module.graph, False), self.options, False)

        return LibraryChoice(self.options, compile_natively)

    def _translate(self, module: GraphModule) -> tuple[_core.CompiledGraph, GraphRecord]:
        def on_fallback(fallback: Fallback) -> None:
            if not self.options.fallback:
                place = f" at {fallback.location}" if fallback.location else ""
                raise UnsupportedError(
                    f"braze cannot compile {fallback.op}{place}: {fallback.reason}."
                    " With fallback=True it runs in PyTorch."
                )
            fallbacks.append(fallback)

        def prepare(subgraph: GraphModule) -> Graph | None:
            ops = decompose(subgraph.graph, self.may_add_guards)
            return None if self.libraries().ops_in(ops) else ops

        fallbacks: list[Fallback] = []
        nested = replace(self, inputs_may_be_lazy=True, may_replay=False)
        graph = decompose(module.graph, self.may_add_guards)
        library_ops = self.libraries().ops_in(graph) | faster_in_pytorch(graph, self.options)
        translator = Translator(
            module, on_fallback, nested.compile, library_ops.__contains__, prepare
        )
        compiled = translator.compile(
            graph, self.options, self.inputs_may_be_lazy, self.frees_arguments
        )
        return compiled, GraphRecord(
            compiled, fallbacks, translator.library_calls, lambda: ops_of(module.graph)
        )

    def _run_in_pytorch(self, module: GraphModule, reason: str) -> Boxed:
        self.report_fallback(reason, _op_names(module))
        return private.boxed(lambda arguments: module.forward(*arguments))

    def report_fallback(self, reason: str, ops: Sequence[str]) -> None:
        self.on_graph(report_fallback(_CANNOT_COMPILE, reason, ops))

    def _record(self, record: GraphRecord) -> None:
        _core.count_fallbacks(len(record.fallbacks))
        self.on_graph(record)


def _op_names(module: GraphModule) -> list[str]:
    return [nodes.op_name(node) for node in module.graph.nodes if nodes.is_op(node)]
