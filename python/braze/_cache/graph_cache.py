"""Keeps all that comes of one graph of Dynamo's, so that a later process need not trace it."""

import pickle
import time
from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

from braze import _core
from braze._cache.entries import Entry, digest, explain
from braze._cache.graph_key import key_parts
from braze._cache.traced import Traced
from braze._torch import private
from braze._torch.private.context import Guards, Restart
from braze._tracing.quantization import names_in


class GraphEntry:
    """No fault of the cache, or of what it holds, gets past these methods."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], options: _core.Options, is_used: bool
    ) -> None:
        self._options = options
        self._name = private.function_being_traced()
        self._entry: Entry | None = None
        self._start = time.perf_counter()
        if not is_used:
            return
        try:
            parts = key_parts(module, inputs)
            if options.quantize_skip:
                parts["names of layers"] = digest(" ".join(names_in(module)).encode())
            self._guards = Guards(inputs)
            self._entry = Entry("graph", self._name, parts, options)
        except Exception as problem:
            explain(self._name, "only its kernels are cached", problem)

    def load(self) -> tuple[Any, Traced] | None:
        """The function that stands for the graph, and what is known of it."""
        if self._entry is None:
            return None
        found = None
        try:
            if payload := self._entry.load():
                found = self._restore(payload)
        except Exception as problem:
            explain(self._name, "its entry cannot be used", problem)
        _core.GraphEntry.count(found is not None)
        if found is not None:
            self._entry.add_to_artifacts(() if isinstance(found, Restart) else found[1].graphs)
        if isinstance(found, Restart):
            self._entry = None  # It is stored already.
            found.ask_again()
        return found

    def note_failure(self, problem: Exception) -> None:
        if self._entry is not None and (restart := Restart.asked_by(problem)):
            details = {"ops": "none: it tells Dynamo which floats to take as constants"}
            self._entry.save(pickle.dumps(restart), time.perf_counter() - self._start, details)
            self._entry.add_to_artifacts(())

    def finish_tracing(self, traced: Traced) -> None:
        entry, seconds = self._entry, time.perf_counter() - self._start
        try:
            if entry is not None and traced.wrappers is not None and not traced.merged:
                traced.guards = self._guards.save()
        except Exception as problem:
            explain(self._name, "only its kernels are cached", problem)
        if entry is not None and traced.guards is not None:
            traced.when_whole(lambda: self._save(entry, traced, seconds))

    def _save(self, entry: Entry, traced: Traced, seconds: float) -> None:
        try:
            payload = pickle.dumps((traced.guards, traced.dumps()))
            entry.save(payload, seconds, _details(traced.graphs))
            entry.add_to_artifacts(traced.graphs)
        except Exception as problem:
            traced.guards = None
            explain(self._name, "only its kernels are cached", problem)

    def _restore(self, payload: bytes) -> tuple[Any, Traced] | Restart | None:
        found = pickle.loads(payload)
        if isinstance(found, Restart):
            return None if found.is_done() else found
        guards, pickled = found
        if reason := self._guards.why_unfit(guards):
            explain(self._name, "miss", reason)
            return None
        traced = Traced.loads(pickled, self._options)
        function = traced.function()
        self._guards.add(guards)
        _core.count_fallbacks(traced.fallbacks)
        return function, traced


def _details(graphs: Sequence[_core.CompiledGraph]) -> dict[str, str]:
    kernels = [kernel for graph in graphs for kernel in graph.kernels]
    origins = [origin for kernel in kernels for origin in kernel.origins]
    return {
        "ops": ", ".join({origin.op: None for origin in origins}),
        "lines": ", ".join({origin.location: None for origin in origins if origin.location}),
        "loops": "".join({f"# {kernel.name}\n{kernel.loops}": None for kernel in kernels}),
        "source": "".join({kernel.source: None for kernel in kernels}),
    }
