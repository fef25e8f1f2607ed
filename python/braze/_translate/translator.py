"""Walks an FX graph of functional ATen ops once, and hands each node to the core or to Python."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from braze import _core
from braze._torch import devices, nodes, private, tensors
from braze._translate import collectives
from braze._translate.boundary import NUMBERS, SIZE_QUERIES, Boundary
from braze._translate.control_flow import ControlFlow, attribute, is_control_flow
from braze._translate.records import Fallback
from braze._translate.sizes import Sizes, UnknownSizeError, hint
from braze._translate.slots import EPILOGUE, Boxed, ScriptBuilder, Slot
from braze._translate.steering import STEERING

aten = torch.ops.aten

# Ops that the importer knows under another name. Their positional arguments agree.
SYNONYMS: dict[Any, Any] = {torch.ops.prims.convert_element_type.default: private.COPY_WITH_DTYPE}
# Ops that only read or check numbers. Python does them, which is no fallback.
BOOKKEEPING = {
    private.ITEM,
    private.ASSERT_SCALAR,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}

# These take microseconds less to call than the ops themselves.
_QUICKER: dict[Any, Callable[..., Any]] = {
    aten.mm.default: torch.mm,
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.baddbmm.default: torch.baddbmm,
    aten.convolution.default: torch.convolution,
}
_ONLY_PYTHON = "only Python can run it"
_IGNORED = _core.Argument.ignored()
_DTYPE_ARGUMENTS = {dtype: _core.Argument.dtype(name) for dtype, name in tensors.DTYPES.items()}

_VIEW_SCATTERS = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.diagonal_scatter.default,
)


class Translator:
    _sizes_type = Sizes

    def __init__(
        self,
        module: GraphModule,
        on_fallback: Callable[[Fallback], None],
        compile_subgraph: Callable[[GraphModule], Boxed],
        prefers_library: Callable[[Node], bool],
        prepare_subgraph: Callable[[GraphModule], Graph | None],
    ) -> None:
        self.library_calls: list[str] = []
        self._module = module
        self._device = devices.device_of(module.graph)
        self._prefers_library = prefers_library
        self._on_fallback = on_fallback
        self._compile_subgraph = functools.cache(compile_subgraph)
        self._builder = _core.GraphBuilder()
        self._script = ScriptBuilder()
        self._sizes = self._sizes_type(self._builder, self._script)
        self._values = Boundary(self._builder, self._script, self._sizes, self._device)
        self._control_flow = ControlFlow(
            self._builder,
            self._sizes,
            self._values,
            self._device,
            prepare_subgraph,
            self._lower_in_subgraph,
            self._take_constant,
        )
        self._arguments: dict[Node, Slot] = {}
        self._writes: dict[Node, Node] = {}  # The last copy_ into each input.

    def compile(
        self,
        graph: Graph,
        options: _core.Options,
        inputs_may_be_lazy: bool,
        frees_arguments: bool = False,
    ) -> _core.CompiledGraph:
        self._walk(graph)
        results = self._values.results(private.leaves(graph.output_node().args[0]))
        lazy = inputs_may_be_lazy or self._values.met_lazy_input
        script = self._script.finish(
            len(self._arguments), results, lazy, frees_arguments, self._device
        )
        return self._builder.compile(script, devices.framework_for(self._device), options)

    def _walk(self, graph: Graph) -> None:
        self._take_arguments(graph)
        for node in collectives.with_late_waits(graph):
            if node.op == "get_attr":
                self._take_constant(node, self._module)
            elif node.op == "call_function":
                self._visit(node)
            elif node.op not in ("placeholder", "output"):
                raise NotImplementedError(f"the graph has a {node.op} node")
        self._write_inputs()

    def _take_arguments(self, graph: Graph) -> None:
        self._arguments = {node: self._script.slot() for node in graph.find_nodes(op="placeholder")}
        # Numbers first: the core can read a symbol from one without any Python.
        for node in sorted(self._arguments, key=_is_tensor):
            self._values.define(node, self._arguments[node])
        for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
            target = nodes.first_input(write)
            if target in self._values.slots and not devices.why_out_of_reach(write, self._device):
                # The core may overwrite this input early, so Python reads it through the core.
                self._values.to_core(target)
                del self._values.slots[target]

    def _take_constant(self, node: Node, module: GraphModule) -> None:
        constant = attribute(module, node)
        if isinstance(constant, torch.Tensor):
            node.meta.setdefault("val", constant)
        self._values.slots[node] = self._script.slot(initial=constant)

    def _visit(self, node: Node) -> None:
        target: Any = node.target
        if nodes.is_item_of_tuple(node):
            self._take_item(node)
        elif _needs_no_step(node):
            pass
        elif target in BOOKKEEPING or self._looks_into_host_storage(node):
            self._values.define(node, self._values.call(target, node.args, node.kwargs))
        elif target is aten.copy_.default and nodes.first_input(node) in self._arguments:
            self._writes[nodes.first_input(node)] = node
        elif private.is_mutating(target):
            raise NotImplementedError(f"{target} changes a tensor in place")
        elif private.higher_order_name(target) in STEERING:
            is_known = is_control_flow(node)
            reason = self._control_flow.lower(node, self._module) if is_known else _ONLY_PYTHON
            if reason:
                self._steer(node, reason)
        elif collectives.is_communication(node):
            self._run_in_python(node, target, node.args)
        elif devices.is_on_host_numbers(node, self._device):
            self._values.define(node, self._values.call(target, node.args, node.kwargs))
        elif self._prefers_library(node):
            self.library_calls.append(nodes.op_name(node))
            self._values.define(node, self._values.call_library(node, _QUICKER.get(target, target)))
        elif reason := _why_storage_matters(node) or self._lower(node):
            self._report(node, reason)
            self._run_in_python(node, target, node.args)

    def _steer(self, node: Node, reason: str) -> None:
        _core.log_info("translate", f"Python steers {nodes.op_name(node)}: {reason}")
        steer = STEERING[private.higher_order_name(node.target)]
        self._run_in_python(node, steer, map_arg(node.args, self._compiled_if_subgraph))

    def _lower_in_subgraph(self, node: Node) -> str | None:
        if nodes.is_item_of_tuple(node):
            self._take_item(node)
        elif not _needs_no_step(node):
            return self._lower(node)
        return None

    def _looks_into_host_storage(self, node: Node) -> bool:
        """No guard fixes an input's offset, and as_strided may reach past its elements."""
        return (
            node.target is aten.as_strided.default
            and nodes.storage_owner(node) in self._values.slots
        )

    def _take_item(self, node: Node) -> None:
        source: Any
        position: Any
        source, position = node.args
        if source in self._values.native:
            if (tensor := self._values.native[source][position]) is not None:
                self._values.native[node] = tensor
            else:
                self._values.slots[node] = self._script.slot()
        else:
            self._values.define(node, self._values.call(operator.getitem, node.args))

    def _lower(self, node: Node) -> str | None:
        """Adds the node to the core's graph, or says why that cannot be done."""
        op = SYNONYMS.get(node.target, node.target)
        if str(op) not in lowered_ops():
            is_sparse = not all(map(tensors.is_strided, nodes.tensors_around(node)))
            return nodes.why_opaque(node) if is_sparse else "it has no lowering"
        value = nodes.traced_value(node)
        if op in private.GPU_ATTENTION:
            if nodes.has_used_side_results(node):
                return "its backward is PyTorch's"
            value = value[:1]
        elif reason := devices.why_out_of_reach(node, self._device, takes_complex=True):
            return reason
        is_tuple = isinstance(value, list | tuple)
        results = value if is_tuple else [] if value is None else [value]
        if not all(result is None or isinstance(result, torch.Tensor) for result in results):
            return "its result is not a tensor"
        try:
            layouts = [None if result is None else self._sizes.layout(result) for result in results]
        except UnknownSizeError:
            return "the size of its result depends on data"

        source = nodes.original(node)
        self._builder.set_origin(
            nodes.op_name(source), source.name, nodes.location(node), nodes.keeps_precision(source)
        )
        arguments = list(map(self._argument, nodes.arguments(node, op).values()))
        default_float = tensors.DTYPES[torch.get_default_dtype()]
        on_gpu = self._device != devices.CPU
        lowered = self._builder.lower(
            str(op), arguments, layouts, default_float, on_gpu, _release_traits(), self._read_seed
        )
        if isinstance(lowered, str):
            return lowered
        self._values.native[node] = lowered[0] if results and not is_tuple else lowered
        return None

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            value = nodes.traced_value(argument)
            if isinstance(value, torch.Tensor):
                return self._values.to_core(argument)
            if isinstance(value, torch.SymFloat):
                slot = self._values.call(_float_tensor, [argument, self._device])
                scalar = self._values.read(slot, _core.Layout("f64", [], [], 0))
                return _core.Argument.runtime_float(scalar)
            if isinstance(value, torch.SymInt | torch.SymBool):
                return self._sizes.in_core(value)
            return value if isinstance(value, int | float) else argument
        if isinstance(argument, list | tuple):
            return [self._argument(item) for item in argument]
        if isinstance(argument, torch.dtype):
            return _DTYPE_ARGUMENTS.get(argument, argument)
        if isinstance(argument, torch.device | torch.layout | torch.memory_format):
            return _IGNORED
        return argument

    def _read_seed(self) -> _core.Tensor:
        return self._values.read(
            self._script.call(_draw_seed, [self._device]), _core.Layout("i64", [], [], 0)
        )

    def _compiled_if_subgraph(self, node: Node) -> Any:
        held = attribute(self._module, node) if node.op == "get_attr" else None
        return self._compile_subgraph(held) if isinstance(held, GraphModule) else node

    def _run_in_python(self, node: Node, function: Callable[..., Any], args: Any) -> None:
        previous = self._script.last_stage
        args, kwargs = self._values.in_slots((args, node.kwargs))
        if self._script.last_stage == previous:
            # An earlier stage would do, but the result would take up memory from then on.
            self._script.open_stage()
            self._builder.call_python(nodes.op_name(node), [], False)
        self._values.define(
            node, self._script.call(function, args, kwargs, self._script.last_stage)
        )

    def _write_inputs(self) -> None:
        for target, write in self._writes.items():
            source: Any = write.args[1]
            if reason := devices.why_out_of_reach(write, self._device):
                if not devices.is_on_host_numbers(write, self._device):
                    self._report(write, reason)
                self._values.call(torch.Tensor.copy_, [target, source], stage=EPILOGUE)
            else:
                self._builder.update(self._values.to_core(target), self._values.to_core(source))
        # From here on, a changed input and its views mean the caller's tensor, not a copy.
        for node in list(self._values.slots):
            if nodes.storage_owner(node) in self._writes:
                del self._values.slots[node]
        for target, write in self._writes.items():
            self._values.slots[target] = self._values.slots[write] = self._arguments[target]

    def _report(self, node: Node, reason: str) -> None:
        name = nodes.original(node).name
        self._on_fallback(Fallback(nodes.op_name(node), reason, name, nodes.location(node)))


@functools.cache
def lowered_ops() -> frozenset[str]:
    return frozenset(_core.lowered_ops())


@functools.cache
def _release_traits() -> tuple[bool, bool, int]:
    """The fields of ReleaseTraits in capture/aten/importer.h, as eager shows them."""
    with private.outside_tracing(), devices.CPU:
        zero = torch.zeros((), dtype=torch.uint8)
        int4_block = {"AVX2": 32, "AVX512": 64}.get(torch.backends.cpu.get_cpu_capability(), 0)
        return bool(torch.tensor(-0.0).angle() > 0), bool(zero.clamp(min=-1) == 0), int4_block


def _needs_no_step(node: Node) -> bool:
    """A number is computed only if Python comes to need it, and tracing has checked metadata."""
    is_number = isinstance(nodes.traced_value(node), NUMBERS) and not nodes.is_op(node)
    return is_number or node.target in SIZE_QUERIES or node.target is private.ASSERT_METADATA


def _is_tensor(node: Node) -> bool:
    return isinstance(nodes.traced_value(node), torch.Tensor)


def _float_tensor(number: float, device: torch.device) -> torch.Tensor:
    return torch.scalar_tensor(number, dtype=torch.float64, device=device)


def _draw_seed(device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device=device).random_()


def _why_storage_matters(node: Node) -> str | None:
    """In eager, `slice_scatter` and its like copy all of their base's storage."""
    if node.target not in _VIEW_SCATTERS:
        return None
    base = nodes.traced_value(nodes.first_input(node))
    if hint(base.untyped_storage().nbytes()) <= hint(base.numel()) * base.element_size():
        return None
    readers = node.graph.find_nodes(op="call_function", target=aten.as_strided.default)
    if node in map(nodes.storage_owner, readers):
        return "as_strided may read the rest of the storage that it copies"
    return None
