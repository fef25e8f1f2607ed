"""What graphs were compiled to, for people."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from braze import _core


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
    seconds: float | None  # The mean over the profiled calls.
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
        refusals = _distinct(self.compiled.fusion_refusals)
        return GraphView(self.ops(), list(_kernels(self.compiled)), self.fallbacks, refusals)

    def forget_times(self) -> None:
        if self.compiled is not None:
            self.compiled.step_seconds = []
            self.compiled.profiled_calls = 0


@dataclass(frozen=True)
class Report:
    graphs: int
    kernels: list[Kernel]
    fallbacks: list[str]  # One entry for each op that runs in PyTorch.
    fallback_reasons: dict[str, str]
    library_calls: list[str]  # On a GPU, the ops that the vendor's libraries run.
    fusion_refusals: list[str]
    compile_seconds: float
    views: list[GraphView] = field(repr=False)

    @classmethod
    def of(cls, records: list[GraphRecord]) -> Self:
        graphs = [record.compiled for record in records if record.compiled is not None]
        fallbacks = [fallback for record in records for fallback in record.fallbacks]
        views = [record.view() for record in records]
        return cls(
            graphs=len(records),
            kernels=[kernel for view in views for kernel in view.kernels],
            fallbacks=[fallback.op for fallback in fallbacks],
            fallback_reasons={fallback.op: fallback.reason for fallback in fallbacks},
            library_calls=[op for record in records for op in record.library_calls],
            fusion_refusals=[refusal for graph in graphs for refusal in graph.fusion_refusals],
            compile_seconds=sum(graph.seconds for graph in graphs),
            views=views,
        )

    def html(self) -> str:
        """One page that needs no other file."""
        from braze.report_page import page_of

        return page_of(self)

    def __str__(self) -> str:
        lines = [
            f"graphs: {self.graphs}, kernels: {len(self.kernels)},"
            f" fallbacks: {len(self.fallbacks)}, compiled in {self.compile_seconds:.2f} s"
        ]
        if total := sum(kernel.seconds or 0 for kernel in self.kernels):
            lines.append(f"time in kernels: {total * 1e6:.1f} us")
        lines += map(str, self.kernels)
        for op, count in Counter(self.fallbacks).items():
            lines.append(f"runs in PyTorch: {count} x {op}: {self.fallback_reasons[op]}")
        for op, count in Counter(self.library_calls).items():
            lines.append(f"runs in the vendor's library, through PyTorch: {count} x {op}")
        lines += [f"not fused: {refusal}" for refusal in _distinct(self.fusion_refusals)]
        return "\n".join(lines)


_profiled: weakref.WeakKeyDictionary[_core.CompiledGraph, GraphRecord] = weakref.WeakKeyDictionary()


def add_to_profile(record: GraphRecord) -> None:
    if record.compiled is not None:
        ops = record.ops()
        # It must hold neither its key nor the traced graph.
        _profiled[record.compiled] = replace(record, compiled=None, ops=lambda: ops)


def profile() -> Report:
    """The kernels of every living graph compiled with `profile=True`, with their times so far."""
    return Report.of([replace(record, compiled=graph) for graph, record in list(_profiled.items())])


def _kernels(graph: _core.CompiledGraph) -> Iterable[Kernel]:
    calls, seconds = graph.profiled_calls, graph.step_seconds
    for kernel in graph.kernels:
        yield Kernel(
            name=kernel.name,
            kind=kernel.kind,
            schedule=kernel.schedule,
            ops=_distinct(origin.op for origin in kernel.origins),
            locations=_distinct(origin.location for origin in kernel.origins),
            flops=kernel.flops,
            bytes=kernel.bytes,
            seconds=seconds[kernel.step] / calls if calls else None,
            loops=kernel.loops,
            source=kernel.source,
            op_names=_distinct(origin.name for origin in kernel.origins),
        )


def _distinct(texts: Iterable[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text]
