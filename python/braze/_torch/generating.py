"""Makes `generate()` of a compiled Hugging Face model call compiled code."""

from collections.abc import Callable
from typing import Any

import torch

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


def generate(model: Any, compile: Compile, /, *args: Any, **kwargs: Any) -> Any:
    """The model itself stays eager, also for other threads."""

    def get_encoder(_: object, *args: Any, **kwargs: Any) -> Any:
        return _with_compiled_forward(model.get_encoder(*args, **kwargs), compile)

    has_encoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    methods = {"get_encoder": get_encoder} if has_encoder else {}
    return _with_compiled_forward(model, compile, **methods).generate(*args, **kwargs)


def _with_compiled_forward(module: torch.nn.Module, compile: Compile, **methods: object) -> Any:
    """A second object with the very same attributes, so each sees what the other sets."""
    kind, forward = type(module), compile(module.forward)
    members = {"__module__": kind.__module__, "forward": property(lambda _: forward), **methods}
    stand_in: Any = object.__new__(type(kind.__name__, (kind,), members))
    object.__setattr__(stand_in, "__dict__", vars(module))
    return stand_in
