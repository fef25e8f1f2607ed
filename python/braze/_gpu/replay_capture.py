"""One call of a compiled graph as a CUDA or HIP graph, with copies into and out of its memory."""

import contextlib
import gc
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from braze._torch import private, tensors
from braze._translate.slots import Boxed


class Aliases(NamedTuple):
    """In terms of the positions of a graph's arguments."""

    changed: set[int]
    sources: list[int | None]  # For each result, the argument that it is or views.


class Lane:
    """The captures on one GPU. They share their scratch memory, so they run one at a time."""

    def __init__(self, device: torch.device) -> None:
        self.lock = threading.RLock()
        self._device = device
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._side_stream = torch.cuda.Stream(device)
        self._last_stream: Any = None
        self._done = torch.cuda.Event()

    def enter(self) -> Any:
        """The current stream, which from here on runs after the last replay."""
        stream = torch.cuda.current_stream(self._device)
        if self._last_stream is not None and stream != self._last_stream:
            stream.wait_event(self._done)
        return stream

    def leave(self, stream: Any) -> None:
        self._done.record(stream)
        self._last_stream = stream

    def wait(self) -> None:
        self._done.synchronize()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[Any]:
        # A pool cannot be joined once its last graph has died.
        sibling = next(iter(self._graphs), None)
        pool = None if sibling is None else sibling.pool()
        graph = torch.cuda.CUDAGraph()
        with (
            _without_collection(),
            torch.cuda.device(self._device),
            torch.cuda.stream(self._side_stream),  # torch.cuda.graph leaves it set if it fails.
            torch.cuda.graph(graph, pool, self._side_stream, capture_error_mode="thread_local"),
        ):
            yield graph
        self._side_stream.synchronize()  # PyTorch has set up the graph's generator there.
        self._graphs.add(graph)


_lanes: dict[torch.device, Lane] = {}


def lane_of(device: torch.device) -> Lane:
    return _lanes.get(device) or _lanes.setdefault(device, Lane(device))


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The death of another graph would break the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Capture:
    """The lane's lock must be held to make one, and to replay it."""

    def __init__(
        self,
        lane: Lane,
        compiled: Boxed,
        examples: Sequence[Any],
        copied: Collection[int],
        aliases: Aliases,
    ) -> None:
        self._lane = lane
        self._streams: set[Any] = set()
        # Later calls may be outside inference mode, and could not write to its tensors.
        with torch.inference_mode(False), torch.no_grad():
            buffers = {k: _empty_like(examples[k]) for k in copied}
            arguments = [buffers.get(k, example) for k, example in enumerate(examples)]
            with lane.capturing() as self._graph:
                results = compiled(list(arguments))
            self._buffers = list(buffers.values())
            self._inputs = _Copies(buffers)
            self._changes = _Copies({k: buffers[k] for k in aliases.changed & buffers.keys()})
            self._results = _Results(results, arguments, aliases.sources)

    def replay(self, arguments: list[Any]) -> list[Any]:
        stream = self._lane.enter()
        try:
            if stream not in self._streams:
                self._streams.add(stream)
                for buffer in self._buffers:
                    buffer.record_stream(stream)
            self._inputs.fill_from(arguments)
            self._graph.replay()
            # AOTAutograd counts these writes itself.
            self._changes.empty_into({k: arguments[k].data for k in self._changes.positions})
            results = self._results.copy(arguments)
        finally:
            self._lane.leave(stream)
        arguments.clear()
        return results


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )


class _Copies:
    """Between a capture's own tensors and others with the same layouts, in few launches."""

    def __init__(self, own: dict[int, Tensor]) -> None:
        self.positions = list(own)
        batches: dict[object, dict[int, Tensor]] = defaultdict(dict)
        self._others: dict[int, Tensor] = {}
        for position, tensor in own.items():
            # PyTorch's one kernel for a list needs dense tensors of one of the common dtypes.
            if tensor.dtype.is_signed and private.is_surely_dense(tensor, in_any_order=True):
                batches[tensor.dtype, tensor.device][position] = tensor
            else:
                self._others[position] = tensor
        self._batches = [(list(batch), list(batch.values())) for batch in batches.values()]

    def fill_from(self, tensors_by_position: Any) -> None:
        for positions, own in self._batches:
            private.copy_each(own, [tensors_by_position[k] for k in positions])
        for position, tensor in self._others.items():
            tensors.copy_elements(tensor, tensors_by_position[position])

    def empty_into(self, tensors_by_position: Any) -> None:
        for positions, own in self._batches:
            private.copy_each([tensors_by_position[k] for k in positions], own)
        for position, tensor in self._others.items():
            tensors.copy_elements(tensors_by_position[position], tensor)


class _View(NamedTuple):
    """How to get a result from the tensor that it shares memory with."""

    dtype: torch.dtype
    sizes: Sequence[int]
    strides: Sequence[int]
    offset: int  # From that tensor's first element.
    has_base: bool

    @classmethod
    def of(cls, result: Tensor, source: Tensor) -> "_View | None":
        if result is source:
            return None
        if tensors.is_lazy(result) or result.element_size() != source.element_size():
            raise NotImplementedError("a result is a negated view, or one of another element size")
        offset = int(result.storage_offset() - source.storage_offset())
        has_base = private.base_of(result) is not result
        return cls(result.dtype, result.shape, result.stride(), offset, has_base)

    def into(self, source: Tensor) -> Tensor:
        view = source.as_strided(self.sizes, self.strides, source.storage_offset() + self.offset)
        view = view if view.dtype == self.dtype else view.view(self.dtype)
        return view if self.has_base else view.detach()


class _Results:
    """Makes results that outlive the next replay, and alias each other and the arguments alike."""

    def __init__(
        self, results: Sequence[Any], arguments: Sequence[Any], sources: Sequence[int | None]
    ) -> None:
        self._constants = [None if isinstance(x, Tensor) else x for x in results]
        self._of_arguments: list[tuple[int, int, _View | None]] = []
        self._of_storages: list[tuple[int, int, _View | None]] = []
        self._repeats: list[tuple[int, int]] = []
        firsts: dict[int, int] = {}
        sharers: dict[int, list[int]] = defaultdict(list)
        for k, (result, source) in enumerate(zip(results, sources, strict=True)):
            if not isinstance(result, Tensor):
                continue
            if source is not None and private.shares_storage(result, arguments[source]):
                self._of_arguments.append((k, source, _View.of(result, arguments[source])))
            elif firsts.setdefault(id(result), k) != k:
                self._repeats.append((k, firsts[id(result)]))
            else:
                sharers[private.storage_id(result)].append(k)
        self._storages = [_whole([results[k] for k in group]) for group in sharers.values()]
        for number, (whole, group) in enumerate(zip(self._storages, sharers.values(), strict=True)):
            self._of_storages += [(k, number, _View.of(results[k], whole)) for k in group]
        self._copies = _Copies(dict(enumerate(self._storages)))

    def copy(self, arguments: Sequence[Any]) -> list[Any]:
        storages = list(map(torch.empty_like, self._storages))
        self._copies.empty_into(storages)
        results = list(self._constants)
        for recipes, sources in ((self._of_arguments, arguments), (self._of_storages, storages)):
            for k, source, view in recipes:
                results[k] = sources[source] if view is None else view.into(sources[source])
        for k, first in self._repeats:
            results[k] = results[first]
        return results


def _whole(sharers: Sequence[Tensor]) -> Tensor:
    """A dense tensor of all of their storage: if possible one of them, and one that is no view."""
    size = sharers[0].untyped_storage().nbytes()
    for tensor in sorted(sharers, key=lambda x: private.base_of(x) is not x):
        is_dense = private.is_surely_dense(tensor, in_any_order=True)
        if is_dense and tensor.nbytes == size and not tensors.is_lazy(tensor):
            return tensor
    return sharers[0].as_strided((size // sharers[0].element_size(),), (1,), 0)
