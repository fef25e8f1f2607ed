"""Compares a graph's first call with eager, and on a difference finds where it starts."""

import functools
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node

from braze import _core
from braze._torch import devices, nodes, private, tensors
from braze._translate.slots import Boxed
from braze.errors import VerificationError

# Relative to an element plus the tensor's usual magnitude. Rounding differences grow from layer to
# layer, so these are loose: they are to find faults, not to measure accuracy.
_TOLERANCES = {torch.float64: 1e-7, torch.float16: 2e-2, torch.bfloat16: 1e-1}
_DEFAULT_TOLERANCE = 1e-3
# Where terms cancel, a result is mostly rounding error. This many times eager's own is allowed.
_NOISE_ALLOWANCE = 30
_TF32_ERROR = 2**-11

_ERRORS = {
    _core.MatmulPrecision.IEEE: 2.0**-23,
    _core.MatmulPrecision.HIGHEST: 2.0**-23,
    _core.MatmulPrecision.HIGH: 2.0**-15,
    _core.MatmulPrecision.MEDIUM: 2.0**-7,
}
_REPRODUCER = '''\
"""Runs a few ops compiled and in eager. It fails while their results differ."""

from pathlib import Path

import torch
{code}

def inputs():
    return torch.load(Path(__file__).with_name("inputs.pt"))


compiled = torch.compile(forward, backend="braze", options={{"verify": False}})
torch.testing.assert_close(compiled(None, *inputs()), forward(None, *inputs()), equal_nan=True)
'''


class VerifiedGraph:
    def __init__(
        self,
        module: GraphModule,
        compiled: _core.CompiledGraph,
        compile_probe: Callable[[GraphModule], Boxed],
        options: _core.Options,
    ) -> None:
        self._module = module
        self._compiled = compiled
        self._compile_probe = compile_probe
        self._dump_dir = options.dump_dir
        has_tf32 = options.tf32 or any(map(_is_tf32_convolution, module.graph.nodes))
        self._float32_error = _TF32_ERROR if has_tf32 else _ERRORS[options.matmul_precision]
        self._passed = False

    def __call__(self, arguments: list[Any]) -> Any:
        if self._passed:
            return self._compiled(arguments)
        graph = self._module.graph
        writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        inputs = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        before = inputs | {
            node: _snapshot(inputs[node])
            for node in map(nodes.first_input, writes)
            if node in inputs
        }
        same_random_numbers = devices.remember_generator(devices.device_of(graph))
        results = self._compiled(arguments)

        observed = [
            *zip(private.leaves(graph.output_node().args[0]), results, strict=True),
            *((write.args[1], inputs.get(nodes.first_input(write))) for write in writes),
        ]
        with same_random_numbers():
            self._check(list(before.values()), observed)
        self._passed = True
        return results

    def _check(self, arguments: list[Any], observed: Sequence[tuple[Any, Any]]) -> None:
        # Eager takes its random numbers from braze, which hides what they were computed from.
        random = any(map(_is_unrepeatable, self._module.graph.nodes))
        steps = self._probe(arguments) if random else {}
        eager = _Reference(self._module, steps)
        eager.run(*arguments)

        @functools.cache
        def shaken() -> Mapping[Node, Any]:
            reference = _Reference(self._module, steps)
            reference.run(*(_shake(value, self._float32_error) for value in arguments))
            return reference.env

        def first_difference(values: Iterable[tuple[Any, Any]]) -> tuple[Node, str] | None:
            for node, value in values:
                if not isinstance(node, Node) or _is_attention_seed(node):
                    continue
                if not _difference(value, eager.env[node]):
                    continue
                if difference := _difference(value, eager.env[node], shaken()[node]):
                    return node, difference
            return None

        wrong_result = first_difference(observed)
        if wrong_result and not random:
            steps = self._probe(arguments)
        if wrong_step := first_difference(steps.items()):
            raise self._error(*wrong_step, eager.env, "")
        if wrong_result:
            raise self._error(*wrong_result, eager.env, " It is right if every step is stored.")

    def _probe(self, arguments: list[Any]) -> dict[Node, Any]:
        """What braze computes for every op, from a copy of the graph that changes no input."""
        probe = Graph()
        copies: dict[Node, Node] = {}
        for node in self._module.graph.nodes:
            if node.op != "output" and node.target is not torch.ops.aten.copy_.default:
                copies[node] = probe.node_copy(node, copies.__getitem__)
        steps = [
            node
            for node in copies
            if node.op == "call_function" and isinstance(nodes.traced_value(node), torch.Tensor)
        ]
        probe.output([copies[node] for node in steps])
        values = self._compile_probe(GraphModule(self._module, probe))(list(arguments))
        return dict(zip(steps, values, strict=True))

    def _error(
        self, node: Node, difference: str, eager: Mapping[Node, Any], remark: str
    ) -> VerificationError:
        op = nodes.storage_owner(node)
        op = nodes.first_input(op) if nodes.is_item_of_tuple(op) else op
        origins = {k.name: {origin.name for origin in k.origins} for k in self._compiled.kernels}
        kernel = next((name for name in origins if op.name in origins[name]), None)
        script = self._write_reproducer(node, {op.name, *origins.get(kernel or "", ())}, eager)
        return VerificationError(
            f"{f'kernel {kernel}' if kernel else 'the compiled graph'} differs from eager, first in"
            f" {nodes.op_name(op)} at {nodes.location(op) or 'an unknown line'}: {difference}."
            f"{remark} To reproduce it, run {script}",
            script,
        )

    def _write_reproducer(
        self, result: Node, names: Collection[str], eager: Mapping[Node, Any]
    ) -> Path:
        """Writes the ops in `names` that lead to `result` as a script, with eager's inputs."""
        needed, inside = {result}, set()
        for node in reversed(self._module.graph.nodes):
            glue = nodes.is_view(node) or nodes.is_item_of_tuple(node)
            is_tuple = isinstance(eager.get(node), list | tuple)
            if node in needed and (glue or is_tuple or node.name in names):
                inside.add(node)
                needed.update(node.all_input_nodes)
        inputs = [node for node in self._module.graph.nodes if node in needed - inside]
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in self._module.graph.nodes:
            if node in inside:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(copies[result])

        folder = Path(tempfile.mkdtemp(prefix="braze-verify-", dir=self._dump_dir))
        saved = [eager[n].detach() if torch.is_tensor(eager[n]) else eager[n] for n in inputs]
        torch.save(saved, folder / "inputs.pt")
        code = (
            "from math import inf, nan\nfrom torch import device\n" + graph.python_code("self").src
        )
        script = folder / "reproduce.py"
        script.write_text(_REPRODUCER.format(code=code))
        return script


class _Reference(Interpreter):
    """Eager's value for every node. It changes no input."""

    def __init__(self, module: GraphModule, from_braze: Mapping[Node, Any]) -> None:
        super().__init__(module, garbage_collect_values=False)
        self._from_braze = from_braze

    def run_node(self, n: Node) -> Any:
        if n.target is torch.ops.aten.copy_.default:
            return self.fetch_args_kwargs_from_env(n)[0][1]
        if n in self._from_braze and _is_unrepeatable(n):
            return self._from_braze[n]
        return super().run_node(n)


def _is_unrepeatable(node: Node) -> bool:
    """Whether the node's value is random or uninitialised."""
    if nodes.is_item_of_tuple(node):
        return _is_unrepeatable(nodes.first_input(node))
    return nodes.is_random(node) or nodes.op_name(node).startswith(("aten.empty", "aten.new_empty"))


def _is_attention_seed(node: Node) -> bool:
    """Without dropout, the vendor's attention leaves these uninitialised."""
    return (
        nodes.is_item_of_tuple(node)
        and nodes.first_input(node).target in private.GPU_ATTENTION
        and node.args[1] not in (0, 1)
    )


def _snapshot(tensor: torch.Tensor) -> torch.Tensor:
    if tensors.why_opaque(tensor):
        return tensor.detach().clone()
    return tensors.conforming_copy(
        tensor, tensor.shape, tensor.stride(), tensor.dtype, tensor.device
    )


def _is_tf32_convolution(node: Node) -> bool:
    """On a GPU, PyTorch allows that by default."""
    cudnn: Any = torch.backends.cudnn
    is_on_gpu = any(devices.is_gpu(tensor.device) for tensor in nodes.tensors_of(node))
    return is_on_gpu and "convolution" in str(node.target) and cudnn.conv.fp32_precision == "tf32"


def _shake(value: Any, float32_error: float) -> Any:
    """A float tensor with each element moved by about one rounding error."""
    if not torch.is_tensor(value) or tensors.why_opaque(value):
        return value
    if value.dtype not in (torch.float32, torch.float64):
        return value  # Sums of 16-bit floats are made in float32, so their noise is far smaller.
    error = float32_error if value.dtype == torch.float32 else torch.finfo(value.dtype).eps
    change = torch.empty_like(value).uniform_(-1, 1) * error
    moved = value.detach() * (1 + 2 * change)
    return torch.where(moved.isfinite(), moved, value.detach())


def _typical(values: torch.Tensor) -> float:
    """A median, so that the huge values of a mask, or a few that cross a step, do not count."""
    return float(values.abs().nan_to_num(0).median()) if values.numel() else 0


def _difference(actual: object, expected: object, shaken: torch.Tensor | None = None) -> str | None:
    """How `actual` is wrong. `shaken` is what eager gives after _shake of the inputs."""
    if not isinstance(actual, torch.Tensor) or not isinstance(expected, torch.Tensor):
        return None
    if actual.shape != expected.shape:
        return f"the shape is {list(actual.shape)}, not {list(expected.shape)}"
    if tensors.why_opaque(expected):
        return None  # PyTorch computed it.
    actual, expected = actual.detach(), expected.detach().to(actual.dtype)
    if actual.is_floating_point():
        tolerance = _TOLERANCES.get(actual.dtype, _DEFAULT_TOLERANCE)
        actual, expected = actual.double(), expected.double()
        counted = expected.isfinite() & (expected != 0)
        allowed = tolerance * max(_typical(expected[counted]), 0.01)
        if shaken is not None and shaken.shape == expected.shape:
            allowed += _NOISE_ALLOWANCE * _typical((shaken.detach() - expected)[counted])
        same = torch.isclose(actual, expected, tolerance, allowed, equal_nan=True)
    else:
        same = actual == expected
    if same.all():
        return None
    wrong = (~same).nonzero()
    at = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {same.numel()} elements differ, and the one at {list(at)} is"
        f" {actual[at].item()}, not {expected[at].item()}"
    )
