"""Appends to Hugging Face's default cache in place, where it would copy all keys for each token.

Before each call, a layer's keys and values get a longer view of their memory. The compiled call
fills its last position. Earlier views end before that, so they never change.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch

from braze._torch import private

_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")
_LEAST_SPARE = 64


class _Growing:
    """One tensor, whose positions lie along its last axis but one."""

    def __init__(self) -> None:
        self._memory = self._given = torch.empty(0)
        self._end = 0

    def with_room(self, current: torch.Tensor) -> torch.Tensor:
        length = current.shape[-2]
        # A view that filled all of the memory would have other strides, and so another graph.
        if current is not self._given or self._end + 1 == self._memory.shape[-2]:
            capacity = length + max(length // 2, _LEAST_SPARE)
            self._memory = current.new_empty(*current.shape[:-2], capacity, current.shape[-1])
            self._memory[..., :length, :] = current
            self._end = length
        self._end += 1
        # Dynamo would also trace a view's base, and guard on it.
        self._given = self._memory.narrow(-2, self._end - length - 1, length + 1).detach()
        return self._given

    def keep_last(self, count: int) -> torch.Tensor:
        self._given = self._given[..., -count:, :].detach()
        return self._given


def _held(k: int) -> property:
    """The keys or the values. As tensors of their own, they would be a second input of the graph
    in the same memory, which PyTorch cannot trace with dynamic sizes."""

    def read(self: Any) -> Any:
        return self.held[k][..., :-1, :] if self.has_room else self.held[k]

    def write(self: Any, value: torch.Tensor) -> None:
        self.held = (value, self.values) if k == 0 else (self.keys, value)
        self.has_room = False

    return property(read, write)


@functools.cache
def _appending(kind: type[Any]) -> type[Any]:
    def update(self: Any, keys: torch.Tensor, values: torch.Tensor, *args: Any, **more: Any) -> Any:
        if not (self.has_room and _fits(keys, self.held[0]) and _fits(values, self.held[1])):
            return kind.update(self, keys, values, *args, **more)
        self.held[0][..., -1:, :], self.held[1][..., -1:, :] = keys, values
        self.has_room = False
        if self.is_sliding:
            self.cumulative_length += 1
        return self.held

    members = {"keys": _held(0), "values": _held(1), "update": update, "_layer_type": None}
    return type(kind.__name__, (kind,), members)


def _fits(new: torch.Tensor, room: torch.Tensor) -> bool:
    return new.dtype == room.dtype and new.shape == (*room.shape[:-2], 1, room.shape[-1])


def _layers_of(cache: Any) -> list[Any]:
    """Those that have tokens, and whose way of adding more is known."""
    module = sys.modules.get("transformers.cache_utils")
    kinds = [getattr(module, name, None) for name in _LAYERS]
    cache = getattr(cache, "self_attention_cache", cache)
    layers = () if getattr(cache, "offloading", False) else getattr(cache, "layers", ())
    return [x for x in layers if type(x) in kinds and x.keys is not None and x.keys.dim() == 4]


class GrowingCaches:
    """For one call of `generate()`."""

    def __init__(self, has_dynamic_length: bool) -> None:
        self._has_dynamic_length = has_dynamic_length
        self._tensors: dict[Any, tuple[_Growing, _Growing]] = {}

    @contextlib.contextmanager
    def appending_to(self, cache: Any) -> Iterator[None]:
        """Around a call that is likely to add one token."""
        prepared = [] if torch.is_grad_enabled() else list(map(self._prepare, _layers_of(cache)))
        try:
            yield
        finally:
            for layer, kind, given in prepared:
                layer.__class__ = kind
                held = vars(layer).pop("held")
                if vars(layer).pop("has_room"):
                    continue
                slides = layer.is_sliding and not getattr(layer, "record_past", False)
                if slides and held[0] is given:
                    held = [x.keep_last(layer.sliding_window - 1) for x in self._tensors[layer]]
                layer.keys, layer.values = held

    def _prepare(self, layer: Any) -> tuple[Any, type[Any], torch.Tensor]:
        if is_new := layer not in self._tensors:
            self._tensors[layer] = _Growing(), _Growing()
        keys, values = self._tensors[layer]
        kind: Any = type(layer)
        layer.held = keys.with_room(layer.keys), values.with_room(layer.values)
        layer.has_room = True
        for tensor in layer.held if is_new and self._has_dynamic_length else ():
            private.prefer_dynamic(tensor, 2)
        layer.__class__ = _appending(kind)
        return layer, kind, layer.held[0]

    def finish(self) -> None:
        """A cache that outlives the call has the strides that it would have in eager."""
        for layer in self._tensors:
            layer.keys, layer.values = layer.keys.contiguous(), layer.values.contiguous()
