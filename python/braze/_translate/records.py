"""What became of a graph, as plain data. It does not import PyTorch."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from braze import _core
from braze.errors import FallbackWarning


@dataclass(frozen=True)
class Kernel:
    """One native step. `flops` and `bytes` are for the sizes that the graph was traced with."""

    name: str
    kind: str
    schedule: str
    ops: list[str]
    locations: list[str]
    flops: int
    bytes: int
    seconds: float | None  # The mean over the profiled calls. Control flow has that of its kernels.
    loops: str = field(repr=False)
    source: str = field(repr=False)
    op_names: list[str] = field(repr=False)  # Those of the nodes of the graph.

    def timing(self) -> str:
        if not self.seconds:
            return ""
        return (
            f"{self.seconds * 1e6:.1f} us, {self.flops / self.seconds / 1e9:.1f} GFLOP/s,"
            f" {self.bytes / self.seconds / 1e9:.1f} GB/s"
        )

    def __str__(self) -> str:
        heading = f"{self.name} ({self.kind}){': ' if self.seconds else ''}{self.timing()}"
        details = {
            "ops": ", ".join(self.ops),
            "from": ", ".join(self.locations),
            "schedule": self.schedule,
        }
        return heading + "".join(f"\n  {key}: {text}" for key, text in details.items() if text)


@dataclass(frozen=True)
class Fallback:
    op: str
    reason: str
    name: str = ""  # Of its node. Empty if the whole graph runs in PyTorch.
    location: str = ""


@dataclass(frozen=True)
class Op:
    name: str
    op: str
    result: str
    inputs: list[str]
    location: str


@dataclass(frozen=True)
class GraphView:
    """One graph's part of a report."""

    ops: list[Op]
    kernels: list[Kernel]
    fallbacks: list[Fallback]
    fusion_refusals: list[str]


@dataclass(frozen=True)
class GraphRecord:
    """What became of one graph. `compiled` is None if all of it runs in PyTorch."""

    compiled: _core.CompiledGraph | None
    fallbacks: list[Fallback]
    library_calls: list[str] = field(default_factory=list)
    ops: Callable[[], list[Op]] = list

    def view(self) -> GraphView:
        if self.compiled is None:
            return GraphView([], [], self.fallbacks, [])
        refusals = distinct(self.compiled.fusion_refusals)
        return GraphView(self.ops(), list(_kernels(self.compiled)), self.fallbacks, refusals)

    def forget_times(self) -> None:
        if self.compiled is not None:
            self.compiled.step_seconds = []
            self.compiled.profiled_calls = 0


def report_fallback(summary: str, reason: str, ops: Sequence[str]) -> GraphRecord:
    """For a graph, or some of its calls, that runs in PyTorch."""
    warnings.warn(f"{summary}: {reason}", FallbackWarning, stacklevel=1)
    _core.count_fallbacks(len(ops))
    return GraphRecord(None, [Fallback(op, reason) for op in ops])


def _kernels(graph: _core.CompiledGraph) -> Iterable[Kernel]:
    calls, seconds = graph.profiled_calls, graph.step_seconds
    for kernel in graph.kernels:
        yield Kernel(
            name=kernel.name,
            kind=kernel.kind,
            schedule=kernel.schedule,
            ops=distinct(origin.op for origin in kernel.origins),
            locations=distinct(origin.location for origin in kernel.origins),
            flops=kernel.flops,
            bytes=kernel.bytes,
            seconds=seconds[kernel.step] / calls if calls and kernel.step >= 0 else None,
            loops=kernel.loops,
            source=kernel.source,
            op_names=distinct(origin.name for origin in kernel.origins),
        )


def distinct(texts: Iterable[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text]
