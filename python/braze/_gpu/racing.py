"""Times a function in PyTorch against one that braze compiles, on example data."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from braze._torch import devices, private
from braze._translate import sizes
from braze._translate.slots import Boxed

_ROUNDS = 3
_CALLS_IN_ROUND = 5


class Example(NamedTuple):
    dtype: torch.dtype
    sizes: tuple[int, ...]
    strides: tuple[int, ...] | None  # None for row-major.

    def __repr__(self) -> str:
        return repr(tuple(self))

    def make(self, device: torch.device) -> torch.Tensor:
        """Floats are random, as a GPU throttles less on constant data. A mask hides nothing."""
        strides = self.strides or torch.empty(self.sizes, device="meta").stride()
        last = sum((size - 1) * stride for size, stride in zip(self.sizes, strides, strict=True))
        flat = torch.ones(max(last, 0) + 1, dtype=self.dtype, device=device)
        return (flat.normal_() if flat.is_floating_point() else flat).as_strided(
            self.sizes, strides
        )


def hinted(value: Any) -> Any:
    """A traced value at the sizes of the first call."""
    if isinstance(value, torch.Tensor):
        shape, strides = map(sizes.hint, value.shape), map(sizes.hint, value.stride())
        return Example(value.dtype, tuple(shape), tuple(strides))
    if isinstance(value, torch.SymInt):
        return sizes.hint(value)
    return 1.0 if isinstance(value, torch.SymFloat) else value


def race(
    theirs: Callable[..., Any],
    ours: Callable[..., Any],
    operands: Sequence[Any],
    device: torch.device,
    compile_natively: Callable[[GraphModule], Boxed],
) -> tuple[float, float]:
    """The seconds that each takes. `operands` come from `hinted`."""

    def run() -> tuple[float, float]:
        # The caller may be autograd's thread for this GPU, which then cannot do a backward pass.
        torch.autograd.set_multithreading_enabled(False)
        values = [x.make(device) if isinstance(x, Example) else x for x in operands]
        tensors = [value for value in values if isinstance(value, torch.Tensor)]

        def of_tensors(*traced: torch.Tensor) -> list[torch.Tensor]:
            rest = iter(traced)
            results = ours(*(next(rest) if isinstance(x, Example) else x for x in operands))
            return [result for result in private.leaves(results) if result is not None]

        compiled = compile_natively(private.trace_alone(of_tensors, tensors))
        return (
            _seconds(lambda: theirs(*values), device),
            _seconds(lambda: compiled(list(tensors)), device),
        )

    # The caller is in the middle of tracing, and a new thread has none of that state.
    gpus = [device] if devices.is_gpu(device) else []
    with torch.random.fork_rng(devices=gpus), ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    def one_round() -> float:
        devices.wait_for(device)
        start = time.perf_counter()
        for _ in range(_CALLS_IN_ROUND):
            call()
        devices.wait_for(device)
        return time.perf_counter() - start

    call()
    return min(one_round() for _ in range(_ROUNDS)) / _CALLS_IN_ROUND
