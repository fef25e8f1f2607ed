"""Compiles a TorchScript module, which Dynamo cannot trace, through an FX graph."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from braze import _core
from braze._torch.private import torchscript
from braze._translate.records import report_fallback
from braze.errors import UnsupportedError

Function = Callable[..., Any]
_CANNOT_CONVERT = "braze cannot convert a TorchScript module"


class CompiledScript(torch.nn.Module):
    """It converts `model` again when an attribute changes, such as `training`."""

    def __init__(
        self,
        model: Any,
        compile_: Callable[[Function], Function],
        options: _core.Options,
    ) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        self._compile, self._may_fall_back = compile_, options.fallback
        schema = model.forward.schema
        self._signature = inspect.Signature(list(map(_parameter, schema.arguments[1:])))
        self._returns = schema.returns[0].type
        self._versions: list[tuple[list[tuple[Any, str, Any]], Function]] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._signature.parameters):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        for attributes, function in self._versions:
            if all(_is_same(owner.getattr(name), value) for owner, name, value in attributes):
                return function(*args)
        self._versions = [self._convert(), *self._versions[:1]]  # One for each mode.
        return self._versions[0][1](*args)

    def _convert(self) -> tuple[list[tuple[Any, str, Any]], Function]:
        try:
            compiled = self._compile(torchscript.to_fx(self.model))
        except torchscript.ConversionError as problem:
            if not self._may_fall_back:
                raise UnsupportedError(f"{_CANNOT_CONVERT}: {problem}") from problem
            report_fallback(f"{_CANNOT_CONVERT}, so it runs in PyTorch", str(problem), ["forward"])
            return [], self.model
        attributes = [
            (owner, name, owner.getattr(name))
            for _, owner, name in torchscript.attributes_read(self.model)
        ]
        return attributes, lambda *args: torchscript.with_tuples(compiled(*args), self._returns)


def _parameter(argument: Any) -> inspect.Parameter:
    default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(argument.name.replace(".", "_"), kind, default=default)


def _is_same(value: Any, before: Any) -> bool:
    """A list comes as a new copy each time, with the same tensors."""
    if isinstance(value, torch.Tensor) or type(value) is not type(before):
        return value is before
    if isinstance(value, dict):
        return _is_same(list(value.items()), list(before.items()))
    if isinstance(value, list | tuple):
        return len(value) == len(before) and all(map(_is_same, value, before))
    return bool(value == before)
