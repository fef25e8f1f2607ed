"""Replaces functions of PyTorch's for a while, and for one thread only."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import torch

Function = Callable[..., Any]
# Each override takes the function that it replaces as its first argument.
Overrides = Mapping[Any, Function]

_LOCK = threading.RLock()  # Overlapping replacements would be undone in the wrong order.


def _for_this_thread(override: Function, usual: Function) -> Function:
    owner = threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != owner:
            return usual(*args, **kwargs)
        return override(usual, *args, **kwargs)

    return call


@contextlib.contextmanager
def in_module(module: ModuleType, overrides: Overrides) -> Iterator[None]:
    """A name that the module lacks is an error."""
    with _LOCK:
        usual = {name: getattr(module, name) for name in overrides}
        vars(module).update(
            {name: _for_this_thread(overrides[name], usual[name]) for name in usual}
        )
        try:
            yield
        finally:
            vars(module).update(usual)


@contextlib.contextmanager
def in_dispatcher(overrides: Overrides) -> Iterator[None]:
    """Replaces the kernel of each pair of an op and a dispatch key."""
    with _LOCK:
        saved = {(op, key): op.py_kernels.get(key) for op, key in overrides}
        for (op, key), override in overrides.items():
            # In C++, one kernel serves the autograd keys of all devices.
            in_cpp = torch._C.DispatchKey.Autograd if key.name.startswith("Autograd") else key
            usual = saved[op, key] or functools.partial(op._op_dk, in_cpp)
            op.py_kernels[key] = _for_this_thread(override, usual)
            op._dispatch_cache.clear()
        try:
            yield
        finally:
            for (op, key), kernel in saved.items():
                del op.py_kernels[key]
                op.py_kernels.update({key: kernel} if kernel else {})
                op._dispatch_cache.clear()
