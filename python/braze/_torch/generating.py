"""Makes `generate()` of a compiled Hugging Face model call compiled code."""

from collections.abc import Callable
from typing import Any

import torch

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


def generate(model: torch.nn.Module, compile: Compile, /, *args: Any, **kwargs: Any) -> Any:
    """The model itself stays eager, also for other threads."""
    stand_in = _with_compiled_forward(model, compile)
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        stand_in.get_encoder = lambda *args, **kwargs: _with_compiled_forward(
            model.get_encoder(*args, **kwargs),  # type: ignore[operator]
            compile,
        )
    return stand_in.generate(*args, **kwargs)


def _with_compiled_forward(module: torch.nn.Module, compile: Compile) -> Any:
    """A module with the same class, parameters, layers and hooks."""
    stand_in = object.__new__(type(module))
    vars(stand_in).update(vars(module), forward=compile(module.forward))
    return stand_in
