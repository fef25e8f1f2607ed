"""The function that the backend gives Dynamo: a compiled graph, and the checks around it."""

import functools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule

from braze import _core
from braze._cache import saved_graphs
from braze._cache.traced import Traced
from braze._torch.private import autograd
from braze._tracing.aliasing import Assumptions
from braze._tracing.double_backward import CallTraits, DoubleBackward
from braze._translate.records import GraphRecord, report_fallback
from braze.errors import UnsupportedError
from braze.options import parse_options


@dataclass
class GraphFunction:
    traced: Traced
    options: _core.Options
    graph: Callable[[], GraphModule]  # Dynamo's, for the calls that run in PyTorch.
    traits: CallTraits | None
    assumptions: Assumptions | None

    @classmethod
    def of(
        cls, module: GraphModule, inputs: Sequence[Any], traced: Traced, options: _core.Options
    ) -> "GraphFunction":
        changed, merged = traced.changed, traced.merged
        traits = CallTraits.of(module, inputs, changed, traced.draws) if traced.trains else None
        assumptions = Assumptions(module, inputs, changed, merged) if changed or merged else None
        return cls(traced, options, lambda: module, traits, assumptions)

    def around(
        self,
        compiled: Callable[..., Any],
        on_graph: Callable[[GraphRecord], None] = lambda _record: None,
    ) -> Callable[..., Any]:
        reasons: set[str] = set()

        def call_in_pytorch(reason: str, args: Sequence[Any]) -> Any:
            if not self.options.fallback:
                raise UnsupportedError(
                    f"braze cannot run this call of a graph: {reason}."
                    " With fallback=True it runs in PyTorch."
                )
            if reason not in reasons:
                reasons.add(reason)
                summary = "braze runs some calls of a graph in PyTorch"
                on_graph(report_fallback(summary, reason, self.traced.ops))
            return self.graph().forward(*args)

        if self.traits is not None:
            again = DoubleBackward(self.traits, call_in_pytorch)
            compiled = autograd.with_hooks(compiled, self.traced.changed, again.prepare)
        if self.assumptions is not None:
            compiled = self.assumptions.guard(compiled, call_in_pytorch)
        for_tangents = functools.partial(call_in_pytorch, "an input has a forward-mode tangent")
        return autograd.unless_dual(compiled, for_tangents)

    def dumps(self) -> bytes:
        """Only this build can load it."""
        graph, options = saved_graphs.dumps(self.graph()), self.options.on_code()
        return pickle.dumps((self.traced.dumps(), options, graph, self.traits, self.assumptions))

    @classmethod
    def loads(cls, pickled: bytes, given: dict[str, object]) -> "GraphFunction":
        """Of the options `given`, only those count that do not act on code."""
        traced, on_code, graph, traits, assumptions = pickle.loads(pickled)
        options = parse_options(given | on_code)
        module = functools.cache(functools.partial(saved_graphs.loads, graph))
        return cls(Traced.loads(traced, options), options, module, traits, assumptions)

    def restored(self) -> Callable[..., Any]:
        _core.count_fallbacks(self.traced.fallbacks)
        return self.around(self.traced.function())
