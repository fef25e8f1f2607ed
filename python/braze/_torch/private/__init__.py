"""This package holds every use of a name that PyTorch does not promise to keep."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import braze._torch.release  # noqa: F401

# isort: split
import sympy
import torch
import torch._decomp
import torch._dynamo.exc
import torch._dynamo.symbolic_convert
import torch._inductor.inductor_prims
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.source import GlobalStateSource
from torch._guards import TracingContext, detect_fake_mode
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch._subclasses.functional_tensor import disable_functional_mode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    is_traceable_wrapper_subclass,
)
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from braze._torch.private import releases

aten = torch.ops.aten

leaves: Callable[[Any], list[Any]] = tree_leaves
flatten, unflatten = tree_flatten, tree_unflatten
map_tensors: Callable[..., Any] = functools.partial(tree_map_only, torch.Tensor)
empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
to_dlpack = torch._C._to_dlpack
from_dlpack = torch._C._from_dlpack
is_zero_tensor = torch.Tensor._is_zerotensor
copy_each = torch._foreach_copy_
prefer_dynamic: Callable[[torch.Tensor, int], None] = torch._dynamo.maybe_mark_dynamic
is_sure = statically_known_true
typical_value = releases.typical_value
is_profiling = torch._C._autograd._profiler_enabled
profiler_event = torch._C._profiler._RecordFunctionFast
write_count = operator.attrgetter("_version")
shares_storage: Callable[..., bool] = torch._C._is_alias_of  # type: ignore[attr-defined]

# A backend may raise these to make Dynamo trace again, or skip the frame.
DYNAMO_SIGNALS = (torch._dynamo.exc.RestartAnalysis, torch._dynamo.exc.SkipFrame)
GraphBreak = torch._dynamo.exc.Unsupported  # As fullgraph=True raises it.
# After one of these, Dynamo runs the frame in eager, and compiles the functions that it calls.
DEPENDS_ON_DATA = torch._dynamo.exc.exceptions_allowed_to_be_fallback

COPY_WITH_DTYPE = aten._to_copy.default
FMA = torch._inductor.inductor_prims.fma
GROUPED_MM = aten._grouped_mm.default
ITEM = aten._local_scalar_dense.default
ASSERT_SCALAR = aten._assert_scalar.default
ASSERT_METADATA = aten._assert_tensor_metadata.default
UNSAFE_VIEW = aten._unsafe_view.default
LOG_SOFTMAX = aten._log_softmax.default
LOG_SOFTMAX_BACKWARD = aten._log_softmax_backward_data.default
COLLECTIVE_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
# What their functions do follows from their arguments and from PyTorch's release.
SELF_CONTAINED_MODULES = (
    "torch",
    "torch._functorch.predispatch",
    "torch._tensor",
    "torch.amp.autocast_mode",
    "torch.autograd.grad_mode",
    "torch.functional",
    "torch.nn.attention",
    "torch.nn.functional",
)
LIST_OP_PREFIX = "aten._foreach_"
FFT_PREFIX = "aten._fft_"
SAFE_SOFTMAX = aten._safe_softmax.default
# What scaled_dot_product_attention becomes on a GPU. Only its own backward uses the other results.
GPU_ATTENTION = {
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
}
GPU_ATTENTION_BACKWARD = {
    aten._scaled_dot_product_flash_attention_backward.default,
    aten._scaled_dot_product_efficient_attention_backward.default,
    aten._scaled_dot_product_cudnn_attention_backward.default,
}

FLOOR_DIVISIONS = (functions.FloorDiv,)
REMAINDERS = (functions.Mod, functions.PythonMod, sympy.Mod)
MINIMA = (functions.Min, sympy.Min)
MAXIMA = (functions.Max, sympy.Max)
POWERS = (functions.PowByNatural, sympy.Pow)

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool


def current_stream(gpu: int) -> int:
    stream: int = torch._C._cuda_getCurrentRawStream(gpu)
    return stream


def untraced(function: Callable[..., torch.Tensor], tensors: Sequence[Any]) -> torch.Tensor:
    """While tracing, the fake result for tensors laid out like these. It adds no node."""
    layouts = [None if x is None else (x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    with disable_proxy_modes_tracing(), disable_functional_mode():
        return function(
            *(x and torch.empty_strided(x[0], x[1], dtype=x[2], device=x[3]) for x in layouts)
        )


def ops_behind(function: Callable[..., torch.Tensor], tensors: Sequence[Any]) -> set[Any]:
    """The ops that `function` would be traced as. Like `untraced`, it adds no node."""
    ops = set()

    class Listener(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, _types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            ops.add(op)
            return op(*args, **kwargs or {})

    def listened(*fakes: Any) -> torch.Tensor:
        with Listener():
            return function(*fakes)

    untraced(listened, tensors)
    return ops


def trace_alone(function: Callable[..., Any], values: Sequence[Any]) -> GraphModule:
    """Traces `function` for real tensors like these, and runs nothing."""
    module: GraphModule = make_fx(function, tracing_mode="fake")(*values)
    module.graph.eliminate_dead_code()
    return module


def on_fakes(op: Any, args: Any) -> Any:
    with enable_python_dispatcher(), torch.no_grad():
        return op(*args)


def active_autocasts() -> dict[str, torch.dtype]:
    devices = filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices())
    return {device: torch.get_autocast_dtype(device) for device in devices}


def is_plain(tensor: torch.Tensor) -> bool:
    """While tracing, whether an op on this tensor meets no subclass and no torch.func transform."""
    return not (
        is_traceable_wrapper_subclass(tensor) or torch._C._are_functorch_transforms_active()
    )


def current_output() -> Any:
    """Dynamo's record of the frame that it is compiling, if there is one."""
    translator = getattr(torch._dynamo.symbolic_convert.tls, "current_tx", None)
    return None if translator is None else translator.output


def is_whole_frame() -> bool:
    """Whether the graph that Dynamo has given the backend ends at no graph break."""
    output = current_output()
    return output is not None and not output.compile_subgraph_reason.graph_break


def drop_pregraph_markers() -> None:
    """Keeps Dynamo from marking, for profilers, where this one frame gathers its graph's inputs.

    The two marks take a fifth of a small call, whether or not a profiler runs.
    """
    config, output = torch._dynamo.config, current_output()
    if output is None or not config.record_runtime_overhead:
        return
    restore = contextlib.ExitStack()
    output.add_cleanup_hook(restore.close)
    restore.enter_context(config.patch(record_runtime_overhead=False))


def guard_setting(read: Callable[[], str]) -> None:
    """Makes Dynamo compile this frame again once `read` gives another value than now."""
    if context := TracingContext.try_get():
        add = functools.partial(add_setting_guard, read)
        context.guards_context.dynamo_guards.add(GlobalStateSource().make_guard(add))


def add_setting_guard(read: Callable[[], str], builder: Any, _guard: object) -> None:
    test = f"{read.__name__}() == {read()!r}"
    builder.add_python_lambda_leaf_guard_to_root([test], [test], {read.__name__: read})


def cpu_matmul_precision() -> str:
    mkldnn: Any = torch.backends.mkldnn
    return str(mkldnn.matmul.fp32_precision)


def sources_of(node: Node) -> list[str]:
    """Python expressions for an input of Dynamo's graph, or for the modules that called an op."""
    if source := getattr(node, "_dynamo_source", None):
        return [source.name]
    return [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]


def dynamo_value(node: Node) -> Any:
    """The fake value of a node of Dynamo's graph, as it is at the graph's end."""
    return node.meta.get("example_value")


def plain_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that hold the elements of a subclass."""
    with torch._C.DisableTorchFunctionSubclass():
        if is_traceable_wrapper_subclass(tensor):
            inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
            return [part for x in inner if torch.is_tensor(x) for part in plain_parts(x)]
        return [tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)]


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def storage_id(tensor: torch.Tensor) -> int:
    identity: int = tensor.untyped_storage()._cdata
    return identity


class BoxedCallable:
    """AOTAutograd calls such an object with one list, which it may empty."""

    _boxed_call = True


def boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Marks a function of one list in the way that survives AOTAutograd's wrappers."""

    def call(arguments: list[Any]) -> Any:
        return function(arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def was_changed(tensor: torch.Tensor) -> bool:
    return tensor._version > 0


def in_place_tags(method: str) -> set[torch.Tag] | None:
    """The tags of the ATen op behind a tensor's method, if that is an in-place op."""
    in_place = method.endswith("_") and method != "requires_grad_" and hasattr(torch.Tensor, method)
    packet = getattr(aten, method, None) if in_place else None
    if not isinstance(packet, OpOverloadPacket):  # For `__eq__`, it is the namespace's own method.
        return None
    return {tag for name in packet.overloads() for tag in getattr(packet, name).tags}


def is_surely_dense(tensor: torch.Tensor, in_any_order: bool) -> bool:
    """Whether the tensor has no gaps, and is row-major unless any order will do. Adds no guard."""
    axes = list(zip(tensor.stride(), tensor.shape, strict=True))[::-1]
    axes = [axis for axis in axes if not statically_known_true(axis[1] == 1)]
    span = 1
    while axes:
        candidates = range(len(axes) if in_any_order else 1)
        found = next((k for k in candidates if statically_known_true(axes[k][0] == span)), None)
        if found is None:
            return False
        span *= axes.pop(found)[1]
    return True


def is_operator(target: object) -> bool:
    return isinstance(target, OpOverload)


def is_operator_or_packet(target: object) -> bool:
    return isinstance(target, OpOverload | OpOverloadPacket)


def function_being_traced() -> str:
    context = TracingContext.try_get()
    return context.traced_code[0].co_qualname if context and context.traced_code else "graph"


def higher_order_name(target: object) -> str | None:
    return target.name() if isinstance(target, HigherOrderOperator) else None


def is_mutating(target: object) -> bool:
    return isinstance(target, OpOverload) and target._schema.is_mutable


@functools.cache
def parameters(op: Any) -> list[tuple[str, Any]]:
    """The name and default of each of an operator's parameters."""
    return [(argument.name, argument.default_value) for argument in op._schema.arguments]


def decomposition_table() -> Mapping[Any, Callable[..., Any]]:
    return torch._decomp.decomposition_table


def composite_rule(op: Any) -> Callable[..., Any] | None:
    """The ops that eager runs in place of this one, if it is only another name for them."""
    return op.decompose if op._can_decompose() else None


def trace_on_fakes(
    function: Callable[..., Any],
    values: Sequence[Any],
    decompositions: Mapping[Any, Callable[..., Any]],
    context: Any,
    may_add_guards: bool,
) -> torch.fx.Graph:
    """Traces `function(*values)` in the fake mode of the tensors in `context`."""
    mode = detect_fake_mode(context)
    if mode is None:
        raise NotImplementedError("there is no fake tensor to trace with")
    guards: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if mode.shape_env is not None and not may_add_guards:
        guards = releases.error_on_new_guards(mode.shape_env)
    with mode, guards, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        # The tracer tells tensors apart by identity, and two nodes may share one fake tensor.
        distinct = [v.detach() if isinstance(v, torch.Tensor) else v for v in values]
        traced: GraphModule = make_fx(function, decompositions)(*distinct)
    return traced.graph


def expression(value: Symbolic) -> sympy.Basic:
    return value.node.expr


def hint_of(number: int | Symbolic) -> Any:
    """Its value in the traced call, or None if it depends on data."""
    return number if isinstance(number, int) else number.node.hint


def shape_environment(value: Symbolic) -> Any:
    return value.node.shape_env


def lower_bound(environment: Any, expr: sympy.Basic) -> int | None:
    """A bound that guards, or the graph's own assertions, hold `expr` to."""
    lower = environment.bound_sympy(expr).lower
    return int(lower) if isinstance(lower, sympy.Integer) else None


def is_guarded_to_be_one(environment: Any, expr: sympy.Basic) -> bool:
    return statically_known_true(environment.create_symboolnode(sympy.Eq(expr, 1)))


def python_source(expr: sympy.Basic) -> str:
    """`expr` with Python's arithmetic, as in Dynamo's guards. It may name math and torch."""
    source: str = PythonPrinter().doprint(expr)
    return source


def operator_named(name: str) -> Any:
    """The inverse of `str(op)`."""
    return operator.attrgetter(name)(torch.ops)


@contextlib.contextmanager
def outside_tracing() -> Iterator[None]:
    with unset_fake_temporarily(), _disable_current_modes():
        yield


@contextlib.contextmanager
def plain_eager() -> Iterator[None]:
    """While tracing, ops otherwise reach the Python rules of PyTorch's and of braze's."""
    with no_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        yield
