"""Stands in for torch.cuda's streams and graphs, so that replays give real values on the CPU.

As on a GPU, a capture runs nothing, and a replay reads and writes the memory that its capture saw.
"""

import contextlib
import threading
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_map_only

from braze import _core
from braze._gpu import replay, replay_capture


@dataclass(eq=False)
class Stream:
    device: object = None
    awaited: list = field(default_factory=list)

    def wait_event(self, event):
        self.awaited.append(event.stream)

    def synchronize(self):
        pass


class Event:
    stream = None

    def record(self, stream):
        self.stream = stream

    def synchronize(self):
        pass


class _Thread(threading.local):
    stream = Stream()
    capturing = None


class Double:
    def __init__(self, patch):
        self.captures = self.replays = 0
        self.pools = []  # That each capture asked to join.
        self.failure = None
        self.thread = _Thread()
        self._call = _core.CompiledGraph.__call__
        double = self

        class Graph:
            def pool(self):
                return id(self)

            def replay(self):
                double.replays += 1
                double._replay(*self.work)

        replacements = {
            "CUDAGraph": Graph,
            "Event": Event,
            "Stream": Stream,
            "current_stream": lambda device: self.thread.stream,
            "device": contextlib.nullcontext,
            "graph": self.graph,
            "is_current_stream_capturing": lambda: self.thread.capturing is not None,
            "stream": self.stream,
        }
        cuda = type("cuda", (), {name: staticmethod(x) for name, x in replacements.items()})
        for module in (replay, replay_capture):
            patch.setattr(module, "torch", _TorchWith(cuda))
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None, raising=False)
        patch.setattr(_core.CompiledGraph, "__call__", lambda *args: self._launch(*args))
        patch.setattr(replay, "can_replay", lambda device: True)
        patch.setattr(replay_capture, "_lanes", {})

    @contextlib.contextmanager
    def stream(self, stream):
        previous, self.thread.stream = self.thread.stream, stream
        try:
            yield
        finally:
            self.thread.stream = previous

    @contextlib.contextmanager
    def graph(self, graph, pool, stream, capture_error_mode):
        self.pools.append(pool)
        self.thread.capturing = graph
        try:
            yield
        finally:
            self.thread.capturing = None
        if self.failure:
            raise self.failure
        self.captures += 1

    def _launch(self, compiled, arguments):
        graph = self.thread.capturing
        if graph is None or not hasattr(graph, "replay"):
            return self._call(compiled, arguments)
        # These keep their memory even if the caller's tensors get other memory.
        pinned = tree_map_only(torch.Tensor, lambda x: x.data, arguments)
        storages = [x.untyped_storage() for x in pinned if isinstance(x, torch.Tensor)]
        contents = [storage.clone() for storage in storages]
        for x in pinned:
            if isinstance(x, torch.Tensor) and x.dtype == torch.int64:
                x.untyped_storage().fill_(0)  # This run only makes results, from any valid indices.
        with torch.random.fork_rng(devices=[]):
            results = self._call(compiled, arguments)
        for storage, content in zip(storages, contents, strict=True):
            storage.copy_(content)
        given = {storage.data_ptr() for storage in storages}
        own = {
            k: result.untyped_storage()
            for k, result in enumerate(results)
            if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() not in given
        }
        for storage in own.values():
            storage.fill_(0xFF)
        graph.work = compiled, pinned, own
        return results

    def _replay(self, compiled, pinned, own):
        results = self._call(compiled, list(pinned))
        for k, storage in own.items():
            storage.copy_(results[k].untyped_storage())


class _TorchWith:
    """Dynamo uses torch.cuda too, so only braze gets the double."""

    def __init__(self, cuda):
        self.cuda = cuda

    def __getattr__(self, name):
        return getattr(torch, name)
