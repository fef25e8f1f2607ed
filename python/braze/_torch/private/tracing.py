"""Drives AOTAutograd, which turns Dynamo's graph into graphs of functional ATen ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._decomp
import torch._dynamo.backends.common
import torch._functorch.config
from torch._functorch._aot_autograd import descriptors
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from braze._torch.private import fakes, overrides, recurrent, wrappers

aten = torch.ops.aten

_KEY = torch._C.DispatchKey
_COMPOSITE = _KEY.CompositeImplicitAutograd
_INTERPOLATIONS = (
    *(getattr(aten, f"upsample_nearest{n}d") for n in (1, 2, 3)),
    *(getattr(aten, f"_upsample_nearest_exact{n}d") for n in (1, 2, 3)),
    aten.upsample_linear1d,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
    aten.upsample_bicubic2d,
)


def trace_to_aten(
    module: GraphModule,
    inputs: Sequence[Any],
    compile_forward: Callable[..., Any],
    compile_backward: Callable[..., Any],
    *,
    partition: Callable[..., Any],
    dropout: Callable[..., Any],
    attention: Callable[..., Any],
    correct: fakes.Correction,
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
    # These keep ops whole that PyTorch would split before any backend could see them.
    rules = {
        **_interpolation_rules(),
        (aten.scaled_dot_product_attention.default, _COMPOSITE): attention,
        # Not the Autograd key: importing Inductor's decompositions fails if that is taken.
        (aten.miopen_batch_norm.default, _KEY.AutogradCUDA): _miopen_batch_norm,
    }
    with (
        overrides.in_dispatcher(rules),
        recurrent.as_loops(),
        fakes.corrected(correct),
        _configured(),
        wrappers.recorded() as found,
    ):
        wrapped = trace(module, inputs)
    if not wrappers.are_all_known():
        return wrapped, None
    if bare:
        return wrappers.NONE.around(bare[0], None), wrappers.NONE
    return wrapped, found[0] if len(found) == 1 else None


def _needs_no_wrappers(graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd would only pass on arguments and results, which takes it microseconds."""
    context = TracingContext.get()
    metadata: Any = context.fw_metadata
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    sources = [node.meta["desc"] for node in graph.graph.find_nodes(op="placeholder")]
    results = graph.graph.output_node().meta["desc"]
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


def _configured() -> Any:
    config: Any = torch._functorch.config
    chosen = config.backward_pass_autocast
    return config.patch(
        # aot_compile turns on AOTAutograd's own cache, which cannot hold braze's graphs.
        force_autograd_cache=False,
        strict_autograd_cache=False,
        # PyTorch would trace it under the call's autocast, even for ops that had that turned off.
        backward_pass_autocast="off" if chosen == "same_as_forward" else chosen,
        # This pass refuses a checkpoint with a random op, even where there is no backward pass.
        remat_using_tags_for_fwd_loss_bwd_graph=config.remat_using_tags_for_fwd_loss_bwd_graph
        and torch._dynamo.config.trace_autograd_ops,
    )


def _interpolation_rules() -> overrides.Overrides:
    """These keep each op whole, as the results of PyTorch's rules are not eager's."""
    rules: dict[Any, Callable[..., Any]] = {}
    for packet in _INTERPOLATIONS:
        whole = packet.default
        unsplit: overrides.Overrides = {
            _KEY.Autograd: functools.partial(_in_cpp, whole),
            _COMPOSITE: lambda *_args, **_kwargs: NotImplemented,
        }
        for key, rule in unsplit.items():
            rules |= {(whole, key): rule} if key in whole.py_kernels else {}
            rules[packet.vec, key] = functools.partial(_resize, whole)
    return rules


def _in_cpp(op: Any, _split: Any, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(_KEY.Autograd, *args, **kwargs)


def _miopen_batch_norm(_usual: Any, *args: Any) -> Any:
    """MIOpen's op changes the running statistics, but its schema does not say so.

    cuDNN's has the same arguments, and PyTorch's rule for it gives an op whose schema does.
    """
    return aten.cudnn_batch_norm(*args)[:3]


def _resize(whole: Any, split: Any, image: torch.Tensor, size: Any, *options: Any) -> Any:
    *align_corners, factors = options
    result_size = torch._decomp.decompositions.upsample_compute_output_size(
        image.shape, size, factors
    )
    if image.requires_grad and any(type(n) is not int for n in (*image.shape, *result_size)):
        return split(image, size, *options)  # Not every backward op traces with symbolic sizes.
    return whole(image, result_size, *align_corners, *(factors or ()))


def changed_inputs(graph: GraphModule) -> tuple[set[int], set[int]]:
    """Which of Dynamo's inputs an ATen graph changes, or has AOTAutograd change after it.

    The second set has one input for each group of views that AOTAutograd replaced by their base.
    """
    writes = graph.graph.find_nodes(op="call_function", target=aten.copy_.default)
    sources = [_whole(write.all_input_nodes[0].meta.get("desc")) for write in writes] + [
        result.mutated_input
        for result in map(_whole, graph.graph.output_node().meta["desc"])
        if isinstance(result, descriptors.InputMutationAOTOutput)
    ]
    bases = (descriptors.SyntheticBaseAOTInput, descriptors.ViewBaseAOTInput)
    merged = [source.base_of for source in sources if isinstance(source, bases)]

    def positions(found: Sequence[object]) -> set[int]:
        return {source.idx for source in found if isinstance(source, descriptors.PlainAOTInput)}

    return positions(sources), positions(merged)


def _whole(source: Any) -> Any:
    """The tensor subclass that an input or a result is a part of, or else itself."""
    parts = (descriptors.SubclassGetAttrAOTInput, descriptors.SubclassGetAttrAOTOutput)
    return _whole(source.base) if isinstance(source, parts) else source


def returns_only_results(forward: GraphModule) -> bool:
    """Whether an ATen graph leaves no change to an input for AOTAutograd to make."""
    results = forward.graph.output_node().meta["desc"]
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


def owners_of_inputs(forward: GraphModule) -> dict[Node, int]:
    """The same, and for each part of a tensor subclass, the position of the whole."""
    return {
        node: source.idx
        for node in forward.graph.find_nodes(op="placeholder")
        if isinstance(source := _whole(node.meta.get("desc")), descriptors.PlainAOTInput)
    }


def weights(forward: GraphModule, inputs: Sequence[Any]) -> list[Node]:
    """The parameters and buffers among an ATen graph's inputs, but for those of inference mode.

    A tensor subclass, such as a weight that torchao has quantized, comes as its plain parts.
    """
    metadata: Any = TracingContext.get().fw_metadata
    placeholders = forward.graph.find_nodes(op="placeholder")

    def given(source: Any) -> Any:
        if isinstance(source, descriptors.SubclassGetAttrAOTInput):
            return getattr(given(source.base), source.attr, None)
        return inputs[source.idx] if isinstance(source, descriptors.PlainAOTInput) else None

    return [
        node
        for node in (placeholders[k] for k in metadata.static_input_indices)
        if isinstance(tensor := given(node.meta.get("desc")), torch.Tensor)
        and not tensor.is_inference()
    ]
