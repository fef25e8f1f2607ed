"""Makes `generate()` of a compiled Hugging Face model call compiled code."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import torch

from braze import _core
from braze._torch import private
from braze._torch.growing_cache import GrowingCaches

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]

_TOKENS = ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds")
# These have positions along their second axis.
_SEQUENCES = {*_TOKENS, "attention_mask", "decoder_attention_mask", "position_ids"}


def generate(
    model: Any, compile: Compile, has_dynamic_length: bool, /, *args: Any, **kwargs: Any
) -> Any:
    """The model itself stays eager, also for other threads."""
    compiled, caches = compile(model.forward), GrowingCaches(has_dynamic_length)

    @functools.wraps(model.forward)  # generate() reads its signature.
    def forward(*args: Any, **kwargs: Any) -> Any:
        if has_dynamic_length:
            kwargs = {name: _with_dynamic_length(name, value) for name, value in kwargs.items()}
        tokens = next((kwargs[name] for name in _TOKENS if kwargs.get(name) is not None), None)
        is_decoding = tokens is not None and tokens.shape[1:2] == (1,)
        with caches.appending_to(kwargs.get("past_key_values") if is_decoding else None):
            return compiled(*args, **kwargs)

    def get_encoder(_: object, *args: Any, **kwargs: Any) -> Any:
        encoder = model.get_encoder(*args, **kwargs)
        return _stand_in(encoder, compile(encoder.forward))

    has_encoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    methods = {"get_encoder": get_encoder} if has_encoder else {}
    graphs = _core.stats()["graphs_compiled"]
    try:
        return _stand_in(model, forward, **methods).generate(*args, **kwargs)
    finally:
        caches.finish()
        if _core.stats()["graphs_compiled"] != graphs:
            gc.collect()  # Tracing leaves tens of MiB in cycles.
            _core.release_memory()


def _with_dynamic_length(name: str, value: Any) -> Any:
    """Dynamo would otherwise compile for the first length, and again for the second."""
    if name not in _SEQUENCES or type(value) is not torch.Tensor or value.dim() != 2:
        return value
    value = value.contiguous().detach()  # It may be the caller's own.
    private.prefer_dynamic(value, 1)
    return value


def _stand_in(module: torch.nn.Module, forward: Callable[..., Any], **methods: object) -> Any:
    """A second object with the very same attributes, so each sees what the other sets."""
    kind = type(module)
    members = {"__module__": kind.__module__, "forward": property(lambda _: forward), **methods}
    stand_in: Any = object.__new__(type(kind.__name__, (kind,), members))
    object.__setattr__(stand_in, "__dict__", vars(module))
    return stand_in
