"""Finds the tensors of a call that `dynamic_shapes` speaks of."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim

from braze._torch import private
from braze._torch.private import ranges
from braze._torch.private.frames import Frame, Outcome

_LEAST_TYPICAL, _UNBOUNDED = 2, 4096
_Found = tuple[torch.Tensor, dict[int, int]]  # With the size to tune each dynamic axis for.


class DeclaredSizes:
    def __init__(self, model: Any, dynamic_shapes: Any) -> None:
        self._model = model
        self._declared = _plain(dynamic_shapes)
        if not isinstance(self._declared, dict | list):
            raise ValueError("dynamic_shapes must be a dict by argument name, or a tuple")
        parameters = self._signature().parameters
        if isinstance(self._declared, dict):
            takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
            for name in self._declared:
                if name not in parameters and not (takes_any and isinstance(name, str)):
                    known = ", ".join(parameters)
                    raise ValueError(f"dynamic_shapes names {name!r}, but the model takes {known}")

    def __str__(self) -> str:
        return str(self._declared)

    def compile(self, frame: Frame) -> tuple[Any, Outcome | None]:
        """As `Frame.compile`. After a graph break, sizes come from the graph before."""
        tensors = [found for argument in self._arguments(frame) for found in _tensors(*argument)]
        ones = sorted({axis for x, typical in tensors for axis in typical if x.shape[axis] == 1})
        # A model's branch for a size of 1 may not trace while that size is dynamic.
        for first_static in range(len(ones), 0, -1):
            with contextlib.suppress(private.GraphBreak):
                result, outcome = _compile(frame, tensors, ones[first_static:])
                if outcome is not None:
                    return result, outcome
        return _compile(frame, tensors, ones)

    def _function(self) -> Any:
        return self._model.forward if isinstance(self._model, torch.nn.Module) else self._model

    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function())

    def _arguments(self, frame: Frame) -> Iterator[tuple[str, Any, Any]]:
        function, variables = self._function(), frame.variables
        if frame.code is getattr(function, "__code__", None):
            args, kwargs = _call_of(frame)
            args = args[inspect.ismethod(function) :]
        elif (
            variables.get("fn") is self._model
        ):  # The frame that Dynamo puts around PyTorch's code.
            args, kwargs = _call_of(frame)
        else:
            return
        given: dict[str, Any] = {}
        signature = self._signature()
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            is_starred = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            given |= value if is_starred else {name: value}
        if isinstance(self._declared, list):
            for k, (value, declared) in enumerate(zip(args, self._declared, strict=False)):
                yield f"argument {k}", value, declared
        else:
            yield from ((name, given.get(name), x) for name, x in self._declared.items())


def _compile(frame: Frame, tensors: list[_Found], ones: list[int]) -> tuple[Any, Outcome | None]:
    """Those of the axes `ones` that have a size of 1 are static."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(ranges.sizes_of_one_allowed())
        for tensor, typical in tensors:
            static = [axis for axis in ones if axis in typical and tensor.shape[axis] == 1]
            stack.enter_context(ranges.marked(tensor, typical, static))
        return frame.compile()


def _call_of(frame: Frame) -> tuple[list[Any], dict[str, Any]]:
    code, variables = frame.code, frame.variables
    names = iter(code.co_varnames)
    args = [variables[next(names)] for _ in range(code.co_argcount)]
    kwargs = {
        name: variables[name] for _, name in zip(range(code.co_kwonlyargcount), names, strict=False)
    }
    if code.co_flags & inspect.CO_VARARGS:
        args += variables[next(names)]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        kwargs |= variables[next(names)]
    return args, kwargs


def _plain(declared: Any) -> Any:
    """Each dynamic axis becomes the range of its sizes, and each other one None."""
    if isinstance(declared, Mapping):
        return {key: _plain(item) for key, item in declared.items()}
    if isinstance(declared, list | tuple):
        return [_plain(item) for item in declared]
    if declared is None or isinstance(declared, int) or declared == Dim.STATIC:
        return None
    if not isinstance(declared, Dim | type(Dim.AUTO)):
        raise ValueError(f"dynamic_shapes has {declared!r}, where it needs a torch.export.Dim")
    most = declared.max if isinstance(declared.max, int) else _UNBOUNDED
    return range(declared.min or 0, most + 1)


def _tensors(name: str, value: Any, declared: Any) -> Iterator[_Found]:
    if value is None or declared is None:
        return
    if isinstance(declared, range):
        raise ValueError(f"dynamic_shapes gives {name} a Dim, where it needs one for each axis")
    items = declared.items() if isinstance(declared, dict) else enumerate(declared)
    if not isinstance(value, torch.Tensor):
        for key, item in items:
            try:
                part = value[key]
            except (LookupError, TypeError):
                raise ValueError(
                    f"dynamic_shapes names {name}[{key!r}], which is not there"
                ) from None
            yield from _tensors(f"{name}[{key!r}]", part, item)
        return
    typical = {}
    for axis, sizes in items:
        if not isinstance(axis, int) or not -value.dim() <= axis < value.dim():
            raise ValueError(
                f"dynamic_shapes names axis {axis!r} of {name}, which has {value.dim()}"
            )
        if isinstance(sizes, range):
            middle = math.isqrt(max(sizes.start, 1) * (sizes.stop - 1))
            typical[axis % value.dim()] = max(middle, _LEAST_TYPICAL)
    yield value, typical
