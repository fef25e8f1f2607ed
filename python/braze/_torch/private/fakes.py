"""Lets braze check and correct what PyTorch's fake tensors say of an op."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch._guards import TracingContext

# It gets the op, its arguments and its fake result, and returns the result to go on with.
Correction = Callable[[Any, Any, Any, Any], Any]


@contextlib.contextmanager
def corrected(correct: Correction) -> Iterator[None]:
    """Only the fake mode of the graph that is being traced is changed, so no other thread is."""
    mode: Any = TracingContext.get().fake_mode
    usual, is_inside = mode.dispatch, False

    def dispatch(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        nonlocal is_inside
        if is_inside:
            return usual(op, types, args, kwargs or {})
        is_inside = True
        try:
            result = usual(op, types, args, kwargs or {})
            with mode:
                return correct(op, args, kwargs or {}, result)
        finally:
            is_inside = False

    mode.dispatch = dispatch
    try:
        yield
    finally:
        mode.dispatch = usual
