"""Keeps all that comes of one graph of Dynamo's, so that a later process need not trace it."""

import io
import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch.fx import GraphModule

from braze import _core
from braze._cache.graph_key import digest, key_parts
from braze._torch import devices, private
from braze._torch.private.context import Guards, Restart, SavedGuards
from braze._torch.private.wrappers import Wrappers
from braze._tracing.quantization import names_in
from braze._translate.slots import Boxed


@dataclass
class Traced:
    """It fills up while tracing goes on, and at the first backward pass."""

    forward: Boxed | None = None
    backward: Boxed | None = None
    trains: bool = False
    draws: bool = False
    wrappers: Wrappers | None = None
    guards: SavedGuards | None = None
    changed: set[int] = field(default_factory=set)  # From `tracing.changed_inputs`.
    merged: set[int] = field(default_factory=set)
    ops: list[str] = field(default_factory=list)
    fallbacks: int = 0


class GraphEntry:
    """No fault of the cache, or of what it holds, gets past these methods."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], options: _core.Options, is_used: bool
    ) -> None:
        self._options = options
        self._name = private.function_being_traced()
        self._entry: _core.GraphEntry | None = None
        self._start = time.perf_counter()
        self._seconds = 0.0
        if not is_used:
            return
        try:
            parts = key_parts(module, inputs)
            if options.quantize_skip:
                parts["names of layers"] = digest(" ".join(names_in(module)).encode())
            self._guards = Guards(inputs)
            self._entry = _core.GraphEntry(self._name, parts, options)
        except Exception as problem:
            self._explain("only its kernels are cached", problem)

    def load(self) -> tuple[Any, Traced] | None:
        """The function that stands for the graph, and what is known of it."""
        if self._entry is None:
            return None
        found = None
        try:
            if payload := self._entry.load():
                found = self._restore(payload)
        except Exception as problem:
            self._explain("its entry cannot be used", problem)
        _core.GraphEntry.count(found is not None)
        if isinstance(found, Restart):
            self._entry = None  # It is stored already.
            found.ask_again()
        return found

    def note_failure(self, problem: Exception) -> None:
        if self._entry is not None and (restart := Restart.asked_by(problem)):
            details = {"ops": "none: it tells Dynamo which floats to take as constants"}
            self._entry.save(pickle.dumps(restart), time.perf_counter() - self._start, details)

    def finish_tracing(self, traced: Traced) -> None:
        self._seconds = time.perf_counter() - self._start
        try:
            if self._entry is not None and not traced.merged:
                traced.guards = self._guards.save()
        except Exception as problem:
            self._explain("only its kernels are cached", problem)
        self.save_if_whole(traced)

    def save_if_whole(self, traced: Traced) -> None:
        wrappers = traced.wrappers
        if self._entry is None or wrappers is None or traced.guards is None:
            return
        if wrappers.needs_backward and traced.backward is None:
            return
        try:
            with private.outside_tracing():
                pickler = _Pickler(file := io.BytesIO())
                pickler.dump(traced.guards)
                pickler.clear_memo()
                pickler.dump(replace(traced, wrappers=wrappers.for_pickling()))
            self._entry.save(file.getvalue(), self._seconds, _details(pickler.graphs))
        except Exception as problem:
            self._explain("only its kernels are cached", problem)

    def _restore(self, payload: bytes) -> tuple[Any, Traced] | Restart | None:
        file = io.BytesIO(payload)
        guards = _Unpickler(file, self._options).load()
        if isinstance(guards, Restart):
            return None if guards.is_done() else guards
        if reason := self._guards.why_unfit(guards):
            self._explain("miss", reason)
            return None
        with private.outside_tracing():
            traced = _Unpickler(file, self._options).load()
        function = traced.wrappers.around(traced.forward, traced.backward)
        self._guards.add(guards)
        _core.count_fallbacks(traced.fallbacks)
        return function, traced

    def _explain(self, outcome: str, reason: object) -> None:
        message = f"{self._name}: {outcome}: {str(reason) or repr(reason)}"
        _core.log_info("cache", message.encode(errors="replace").decode())


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.graphs: list[_core.CompiledGraph] = []

    def persistent_id(self, value: object) -> str | None:
        return "options" if value is _core.Options else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _core.CompiledGraph):
            self.graphs.append(value)
            return _restore_graph, (value.loops, value.signature, value.script, _core.Options)
        if private.is_operator(value):
            return private.operator_named, (str(value),)
        if isinstance(value, GraphModule):
            raise pickle.PicklingError("a subgraph runs in PyTorch")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Where the pickle names the class of the options, it gives this process's."""

    def __init__(self, file: io.BytesIO, options: _core.Options) -> None:
        super().__init__(file)
        self._options = options

    def persistent_load(self, _name: object) -> _core.Options:
        return self._options


def _restore_graph(
    loops: str, signature: object, script: Any, options: _core.Options
) -> _core.CompiledGraph:
    framework = devices.framework_for(script.device)
    return _core.CompiledGraph.restore(loops, signature, script, framework, options)


def _details(graphs: Sequence[_core.CompiledGraph]) -> dict[str, str]:
    kernels = [kernel for graph in graphs for kernel in graph.kernels]
    origins = [origin for kernel in kernels for origin in kernel.origins]
    return {
        "ops": ", ".join({origin.op: None for origin in origins}),
        "lines": ", ".join({origin.location: None for origin in origins if origin.location}),
        "loops": "".join({f"# {kernel.name}\n{kernel.loops}": None for kernel in kernels}),
        "source": "".join({kernel.source: None for kernel in kernels}),
    }
