"""All that comes of tracing and compiling one graph of Dynamo's, and its pickle."""

import importlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch.fx import GraphModule

from braze import _core
from braze._torch import devices, private
from braze._torch.private.context import SizeGuards
from braze._torch.private.wrappers import Wrappers
from braze._translate.slots import Boxed

_OWN_OPS = "braze._torch.training_ops"


@dataclass
class Traced:
    """It fills up while tracing goes on, and at the first backward pass."""

    forward: Boxed | None = None
    backward: Boxed | None = None
    trains: bool = False
    draws: bool = False
    wrappers: Wrappers | None = None
    guards: SizeGuards | None = None  # None if no key can stand for the graph.
    changed: set[int] = field(default_factory=set)  # From `tracing.changed_inputs`.
    merged: set[int] = field(default_factory=set)
    ops: list[str] = field(default_factory=list)
    fallbacks: int = 0
    # These are no part of the pickle.
    graphs: list[_core.CompiledGraph] = field(default_factory=list)  # All that the pickle holds.
    pickled: bytes | None = None
    waiting: list[Callable[[], None]] = field(default_factory=list)

    def when_whole(self, action: Callable[[], None]) -> None:
        if self.trains and self.backward is None:
            self.waiting.append(action)
        else:
            action()

    def add_backward(self, backward: Boxed) -> None:
        self.backward = backward
        while self.waiting:
            self.waiting.pop(0)()

    def function(self) -> Callable[..., Any]:
        assert self.wrappers is not None and self.forward is not None
        return self.wrappers.around(self.forward, self.backward)

    def dumps(self) -> bytes:
        if self.wrappers is None:
            raise pickle.PicklingError("AOTAutograd's wrappers are not known")
        if self.pickled is None:
            with private.outside_tracing():
                pickler = _Pickler(file := io.BytesIO())
                pickler.dump(replace(self, wrappers=self.wrappers.for_pickling(), waiting=[]))
            self.pickled, self.graphs = file.getvalue(), pickler.graphs
        return self.pickled

    @staticmethod
    def loads(pickled: bytes, options: _core.Options) -> "Traced":
        with private.outside_tracing():
            unpickler = _Unpickler(io.BytesIO(pickled), options)
            traced: Traced = unpickler.load()
        if traced.trains:
            importlib.import_module(_OWN_OPS)  # Compiled autograd traces through them.
        traced.pickled, traced.graphs = pickled, unpickler.graphs
        return traced


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.graphs: list[_core.CompiledGraph] = []

    def persistent_id(self, value: object) -> str | None:
        return "unpickler" if value is _Unpickler else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _core.CompiledGraph):
            self.graphs.append(value)
            return _restore_graph, (_Unpickler, value.loops, value.signature, value.script)
        if private.is_operator(value):
            return _operator_named, (str(value),)
        if isinstance(value, GraphModule):
            raise pickle.PicklingError("a subgraph runs in PyTorch")
        return NotImplemented


def _restore_graph(unpickler: "_Unpickler", *parts: Any) -> _core.CompiledGraph:
    return unpickler.restore(*parts)


def _operator_named(name: str) -> Any:
    if name.startswith("braze."):
        importlib.import_module(_OWN_OPS)
    return private.operator_named(name)


class _Unpickler(pickle.Unpickler):
    """Where the pickle names this class, it gives itself, which has this process's options."""

    def __init__(self, file: io.BytesIO, options: _core.Options) -> None:
        super().__init__(file)
        self.graphs: list[_core.CompiledGraph] = []
        self._options = options

    def persistent_load(self, _name: object) -> "_Unpickler":
        return self

    def restore(self, loops: str, signature: object, script: Any) -> _core.CompiledGraph:
        framework = devices.framework_for(script.device)
        graph = _core.CompiledGraph.restore(loops, signature, script, framework, self._options)
        self.graphs.append(graph)
        return graph
