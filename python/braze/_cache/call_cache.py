"""Keeps all that comes of a frame that compiled whole, so that a later process need not trace it.

Only guards can say whether an entry fits, so a key has what is known without tracing, and several
entries.
"""

import pickle
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from braze import _core
from braze._cache.entries import Entry, digest, explain
from braze._cache.graph_function import GraphFunction
from braze._torch import devices, private
from braze._torch.private import direct_call, frames
from braze._torch.private.fingerprints import Fingerprints
from braze._torch.private.saved_frames import SavedFrame

_ENTRIES_OF_A_KEY = 8
_TRACED = "Dynamo traces it in each process"


class CallEntry:
    """No fault of the cache, or of what it holds, gets past these methods."""

    def __init__(
        self, frame: frames.Frame, given: dict[str, object], options: _core.Options, ranges: str
    ) -> None:
        self._frame, self._given, self._options, self._ranges = frame, given, options, ranges
        self._name = frame.code.co_qualname
        self._start = time.perf_counter()
        self._parts: dict[str, str] | None = None
        self._free: Entry | None = None
        self._sizes_seen: list[bytes] = []
        is_watched = options.verify or options.profile or options.dump_dir is not None
        # The backend warns that it does not quantize.
        warns = options.quantizes and torch.is_grad_enabled()
        if not options.cache or options.disable or is_watched or warns:
            return
        try:
            if reason := frames.why_unrepeatable():
                explain(self._name, _TRACED, reason)
            else:
                self._parts = _key_parts(frame) | {"ranges": ranges}
        except Exception as problem:
            explain(self._name, _TRACED, problem)

    @property
    def key(self) -> str | None:
        """None if the cache is not used."""
        return None if self._parts is None else digest(ascii(self._parts).encode())

    def load(self) -> Any:
        """What Dynamo would have made of the frame, or None."""
        for entry in self._entries():
            try:
                if (payload := entry.load()) is None:
                    self._free = entry
                    break
                if result := self._restore(entry, payload):
                    return result
            except Exception as problem:
                explain(self._name, "an entry of its call cannot be used", problem)
        return None

    def learn_sizes(self) -> None:
        """Has Dynamo go on as if it had compiled the entries that did not fit."""
        for seen in self._sizes_seen:
            self._frame.add_sizes_seen(seen)

    def save(self, outcome: frames.Outcome, on_saved: Callable[[], None]) -> None:
        """Before the frame runs. A graph for training is written after its first backward pass."""
        function: GraphFunction | None = outcome.compiled
        if self._parts is None or function is None or function.traced.guards is None:
            return
        name, seconds = self._name, time.perf_counter() - self._start
        entry = self._free or random.Random().choice(list(self._entries()))
        try:
            saved, seen = SavedFrame.of(self._frame, outcome), self._frame.sizes_seen()
        except Exception as problem:
            explain(name, _TRACED, problem)
            return

        def write() -> None:
            try:
                entry.save(pickle.dumps((saved, seen, function.dumps())), seconds, {})
                entry.add_to_artifacts(function.traced.graphs)
                on_saved()
            except Exception as problem:
                explain(name, _TRACED, problem)

        function.traced.when_whole(write)

    def _entries(self) -> Iterator[Entry]:
        for k in range(_ENTRIES_OF_A_KEY if self._parts else 0):
            parts = (self._parts or {}) | {"entry": str(k)}
            yield Entry("call", self._name, parts, self._options)

    def _restore(self, entry: Entry, payload: bytes) -> Any:
        saved, seen, pickled = pickle.loads(payload)
        if reason := saved.why_unfit(self._frame, takes_any_size=bool(self._ranges)):
            explain(self._name, "an entry of its call does not fit", reason)
            self._sizes_seen.append(seen)
            return None
        function = GraphFunction.loads(pickled, self._given)
        compiled = function.restored()
        result = saved.install(self._frame, compiled)
        self._frame.add_sizes_seen(seen)
        direct_call.offer(compiled, self._given)
        entry.add_to_artifacts(function.traced.graphs)
        _core.GraphEntry.count(True)
        _core.count_call_cache_hit()
        return result


def _key_parts(frame: frames.Frame) -> dict[str, str]:
    parts = {name: str(value) for name, value in frames.settings().items()}
    parts["matmul precision"] = private.cpu_matmul_precision()
    if torch.cuda.is_initialized():
        gpus = (torch.device("cuda", k) for k in range(torch.cuda.device_count()))
        parts["gpus"] = str((torch.cuda.current_device(), *map(devices.describe, gpus)))
    parts["code"] = Fingerprints(()).of_code(frame.code).hex()
    for name, value in frame.variables.items():
        parts[f"argument {name}"] = _sketch(value, depth=2)
    return parts


def _sketch(value: Any, depth: int) -> str:
    """It only keeps unrelated calls apart."""
    if isinstance(value, torch.Tensor):
        return f"{value.dtype} with {value.dim()} axes"
    if isinstance(value, torch.nn.Module):
        kinds = [type(module).__name__ for module in value.modules()]
        shapes = [getattr(weight, "shape", None) for weight in value.parameters()]
        return f"{kinds[0]} {digest(str((kinds, shapes)).encode())}"
    if type(value) in (tuple, list, dict) and depth > 0:
        items = value.values() if type(value) is dict else value
        return f"({', '.join(_sketch(item, depth - 1) for item in items)})"
    return type(value).__name__
