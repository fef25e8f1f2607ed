"""Drives AOTAutograd, which turns Dynamo's graph into graphs of functional ATen ops."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._decomp
import torch._dynamo.backends.common
from torch._functorch._aot_autograd import descriptors
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from braze.torch_private import wrappers

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INTERPOLATIONS = (
    *(getattr(aten, f"upsample_nearest{n}d") for n in (1, 2, 3)),
    *(getattr(aten, f"_upsample_nearest_exact{n}d") for n in (1, 2, 3)),
    aten.upsample_linear1d,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
    aten.upsample_bicubic2d,
)

_Rules = dict[Any, dict[Any, Any]]  # For each op, by dispatch key.


def trace_to_aten(
    module: GraphModule,
    inputs: Sequence[Any],
    compile_forward: Callable[..., Any],
    compile_backward: Callable[..., Any],
    *,
    partition: Callable[..., Any],
    dropout: Callable[..., Any],
    attention: Callable[..., Any],
) -> tuple[Callable[..., Any], wrappers.Wrappers | None]:
    """The function that stands for `module`, and what would make it again, if that is known."""
    bare: list[Callable[..., Any]] = []

    def compile_inference(graph: GraphModule, values: object) -> Callable[..., Any]:
        is_bare = _needs_no_wrappers(graph, inputs)
        compiled: Callable[..., Any] = compile_forward(graph, values)
        if is_bare:
            bare.append(compiled)
        return compiled

    def compile_training(graph: GraphModule, values: object) -> Any:
        # braze overwrites no saved tensor. If it might, retain_graph would later be refused.
        metadata: Any = TracingContext.get().fw_metadata
        (metadata.bw_donated_idxs or []).clear()
        return compile_forward(graph, values)

    trace = torch._dynamo.backends.common.aot_autograd(
        fw_compiler=compile_training,
        inference_compiler=compile_inference,
        bw_compiler=compile_backward,
        partition_fn=partition,
        decompositions={aten.native_dropout.default: dropout},
        keep_inference_input_mutations=True,
    )
    with (
        _tracing_rules(_interpolation_rules() | _attention_rules(attention) | _batch_norm_rules()),
        wrappers.recorded() as found,
    ):
        wrapped = trace(module, inputs)
    if bare:
        return wrappers.NONE.around(bare[0], None), wrappers.NONE
    return wrapped, found[0] if len(found) == 1 else None


def _needs_no_wrappers(graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd would only pass on arguments and results, which takes it microseconds."""
    context = TracingContext.get()
    metadata: Any = context.fw_metadata
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    sources = [node.meta.get("desc") for node in graph.graph.find_nodes(op="placeholder")]
    results = graph.graph.output_node().meta.get("desc", ())
    return (
        sources == [descriptors.PlainAOTInput(k) for k in range(len(inputs))]
        and list(results) == [descriptors.PlainAOTOutput(k) for k in range(metadata.num_outputs)]
        and all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        and not any(info.mutates_data or info.mutates_metadata for info in metadata.input_info)
        and not metadata.num_outputs_aliased
        and not metadata.dynamic_outputs
        and metadata.grad_enabled_mutation is None
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
        and not torch._C._is_any_autocast_enabled()
        and not context.fakify_first_call
    )


@contextlib.contextmanager
def _tracing_rules(rules: _Rules) -> Iterator[None]:
    """Replaces, for a while, the Python functions that split these ops before any backend can."""
    saved = {op: dict(op.py_kernels) for op in rules}

    def install(all_kernels: _Rules) -> None:
        for op, kernels in all_kernels.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()

    install(rules)
    try:
        yield
    finally:
        # An import may have added a function meanwhile.
        for op, kernels in saved.items():
            kernels |= {key: rule for key, rule in op.py_kernels.items() if key not in rules[op]}
        install(saved)


def _interpolation_rules() -> _Rules:
    """These keep each op whole, as the results of PyTorch's rules are not eager's."""
    keys = (torch._C.DispatchKey.Autograd, _COMPOSITE)
    rules = {}
    for packet in _INTERPOLATIONS:
        whole, by_factors = packet.default, packet.vec
        rules[whole] = {key: rule for key, rule in whole.py_kernels.items() if key not in keys}
        resize = functools.partial(_resize, whole, by_factors.py_kernels[keys[0]])
        rules[by_factors] = by_factors.py_kernels | dict.fromkeys(keys, resize)
    return rules


def _attention_rules(attention: Callable[..., Any]) -> _Rules:
    op = aten.scaled_dot_product_attention.default
    usual = op.py_kernels.get(_COMPOSITE) or functools.partial(op._op_dk, _COMPOSITE)
    return {op: op.py_kernels | {_COMPOSITE: functools.partial(attention, usual)}}


def _batch_norm_rules() -> _Rules:
    """MIOpen's op changes the running statistics, but its schema does not say so.

    cuDNN's has the same arguments, and PyTorch's rule for it gives an op whose schema does.
    """
    op = aten.miopen_batch_norm.default
    # Not the Autograd key: importing Inductor's decompositions fails if that is taken.
    key = torch._C.DispatchKey.AutogradCUDA
    return {op: op.py_kernels | {key: lambda *args: aten.cudnn_batch_norm(*args)[:3]}}


def _resize(whole: Any, split: Any, image: torch.Tensor, size: Any, *options: Any) -> Any:
    *align_corners, factors = options
    result_size = torch._decomp.decompositions.upsample_compute_output_size(
        image.shape, size, factors
    )
    if image.requires_grad and any(type(n) is not int for n in (*image.shape, *result_size)):
        return split(image, size, *options)  # Not every backward op traces with symbolic sizes.
    return whole(image, result_size, *align_corners, *(factors or ()))


def changed_inputs(forward: GraphModule) -> tuple[set[int], set[int]]:
    """Which of Dynamo's inputs an ATen graph changes, or has AOTAutograd change after it.

    The second set has one input for each group of views that AOTAutograd replaced by their base.
    """
    writes = forward.graph.find_nodes(op="call_function", target=aten.copy_.default)
    sources = [write.all_input_nodes[0].meta.get("desc") for write in writes] + [
        result.mutated_input
        for result in forward.graph.output_node().meta.get("desc", ())
        if isinstance(result, descriptors.InputMutationAOTOutput)
    ]
    bases = (descriptors.SyntheticBaseAOTInput, descriptors.ViewBaseAOTInput)
    merged = [source.base_of for source in sources if isinstance(source, bases)]

    def positions(found: Sequence[object]) -> set[int]:
        return {source.idx for source in found if isinstance(source, descriptors.PlainAOTInput)}

    return positions(sources), positions(merged)


def returns_only_results(forward: GraphModule) -> bool:
    """Whether an ATen graph leaves no change to an input for AOTAutograd to make."""
    results = forward.graph.output_node().meta.get("desc", ())
    metadata: Any = TracingContext.get().fw_metadata
    return all(isinstance(result, descriptors.PlainAOTOutput) for result in results) and not any(
        info.mutates_metadata for info in metadata.input_info
    )


def positions_of_inputs(forward: GraphModule) -> dict[Node, int]:
    """The inputs of an ATen graph that are Dynamo's own, with their positions among those."""
    return {
        node: source.idx
        for node in forward.graph.find_nodes(op="placeholder")
        if isinstance(source := node.meta.get("desc"), descriptors.PlainAOTInput)
    }


def weights(forward: GraphModule, inputs: Sequence[Any]) -> list[Node]:
    """The parameters and buffers among an ATen graph's inputs, if braze can see writes to them.

    Batch norm writes its statistics uncounted, and on a GPU a call cannot compare their contents.
    """
    metadata: Any = TracingContext.get().fw_metadata
    placeholders = forward.graph.find_nodes(op="placeholder")
    static = {placeholders[k] for k in metadata.static_input_indices}
    return [
        node
        for node, position in positions_of_inputs(forward).items()
        if node in static
        and isinstance(tensor := inputs[position], torch.Tensor)
        and not tensor.is_inference()
        and (tensor.is_cpu or isinstance(tensor, torch.nn.Parameter))
    ]
