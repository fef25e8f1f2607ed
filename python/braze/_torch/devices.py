"""Which device a graph is compiled for, and how the core gets memory and numbers there."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.fx import Graph, GraphModule, Node

from braze import _core
from braze._torch import nodes, private, tensors

CPU = torch.device("cpu")


def is_gpu(device: torch.device) -> bool:
    """A ROCm build of PyTorch calls its GPUs "cuda" too."""
    return device.type == "cuda"


def device_of(graph: Graph) -> torch.device:
    """The one GPU that the graph has tensors on, or else the CPU."""
    found = {tensor.device for node in graph.nodes for tensor in nodes.tensors_of(node)} - {CPU}
    if other := next((device for device in found if not is_gpu(device)), None):
        raise NotImplementedError(
            f"it has a tensor on {other}, and braze targets the CPU, and AMD's and NVIDIA's GPUs"
        )
    if len(found) > 1:
        raise NotImplementedError("it has tensors on more than one GPU")
    return found.pop() if found else CPU


def gpu_of(module: GraphModule) -> torch.device | None:
    """A GPU that Dynamo's graph has tensors on."""
    values = private.leaves(list(map(private.dynamo_value, module.graph.nodes)))
    return next(
        (x.device for x in values if isinstance(x, torch.Tensor) and is_gpu(x.device)), None
    )


def describe(device: torch.device) -> str:
    """The model of a GPU, with all that its kernels and their timings depend on."""
    if not is_gpu(device):
        return device.type
    card = torch.cuda.get_device_properties(device)
    architecture = card.gcnArchName if torch.version.hip else f"sm_{card.major}{card.minor}"
    return f"{card.name} ({architecture}, {card.multi_processor_count} compute units)"


def native_target() -> str:
    """The target for the GPUs of this build of PyTorch."""
    return "hip" if torch.version.hip else "cuda"


@functools.cache
def framework_for(device: torch.device) -> _core.Framework:
    if device == CPU:
        return tensors.FRAMEWORK

    def empty_strided(
        sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype
    ) -> torch.Tensor:
        return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

    return _core.Framework(
        tensors.Functions(
            gpu=device.index,
            is_rocm=torch.version.hip is not None,
            stream=functools.partial(private.current_stream, device.index),
            empty_strided=empty_strided,
            conforming_copy=functools.partial(tensors.conforming_copy, device=device),
        )
    )


def is_on_host_numbers(node: Node, device: torch.device) -> bool:
    """In a GPU's graph, whether all of the node's tensors are single numbers on the CPU."""
    around = nodes.tensors_around(node) if device != CPU else []
    return bool(around) and all(tensor.is_cpu and tensor.dim() == 0 for tensor in around)


def why_out_of_reach(node: Node, device: torch.device, takes_complex: bool = False) -> str | None:
    """Why kernels on `device` cannot do this node. They can read a number from the CPU."""
    if reason := nodes.why_opaque(node, takes_complex):
        return reason
    if device != CPU and (
        any(tensor.is_cpu for tensor in nodes.tensors_of(node))
        or any(tensor.is_cpu and tensor.dim() > 0 for tensor in nodes.tensors_around(node))
    ):
        return "it has tensors on the CPU"
    return None


def upload(number: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Unlike a copy, a fill does not wait for the stream."""
    return torch.full((), number.item(), dtype=number.dtype, device=device)


def wait_for(device: torch.device) -> None:
    if device != CPU:
        torch.cuda.synchronize(device)


def remember_generator(
    device: torch.device,
) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Returns a context in which the device's random generator is back where it is now."""
    gpus = [] if device == CPU else [device.index]
    generator = torch.cuda.default_generators[device.index] if gpus else torch.default_generator
    state = generator.get_state()

    @contextlib.contextmanager
    def rewound() -> Iterator[None]:
        with torch.random.fork_rng(devices=gpus):
            generator.set_state(state)
            yield

    return rewound
