"""What graphs were compiled to, for people."""

import weakref
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

from braze import _core
from braze._debug.report_page import page_of
from braze._translate.records import GraphRecord, GraphView, Kernel, distinct


@dataclass(frozen=True)
class Report:
    graphs: int
    kernels: list[Kernel]
    fallbacks: list[str]  # One entry for each op that runs in PyTorch.
    fallback_reasons: dict[str, str]
    library_calls: list[str]  # The ops that are left to PyTorch's libraries, as those are faster.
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
        return page_of(str(self).partition("\n")[0], self.views, self.library_calls)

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
            lines.append(f"runs in PyTorch's library, which is faster: {count} x {op}")
        lines += [f"not fused: {refusal}" for refusal in distinct(self.fusion_refusals)]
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
