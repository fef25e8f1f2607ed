"""Calls a model from a file with PyTorch's tensors, or with NumPy's arrays and no PyTorch."""

import functools
import importlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from braze import _core
from braze._export import nesting
from braze.options import encode_options

Run = Callable[[tuple[Any, ...]], list[Any]]


def load_model(path: Path, options: Mapping[str, object]) -> Callable[..., Any]:
    if not _core.is_onnx_file(path):
        importlib.import_module("torch")  # The core then takes the GPU's libraries from it.
    loaded = _core.LoadedModel.load(path, encode_options(options))
    calling = json.loads(loaded.calling) if loaded.calling else _flat_calling(loaded)
    parameters: dict[str, nesting.Form] = dict(calling["parameters"])
    result = calling["result"]
    flat_count = len(parameters) if all(f == nesting.TENSOR for f in parameters.values()) else -1
    is_single = result == nesting.TENSOR
    with_tensors = functools.cache(lambda: _with_tensors(loaded))

    def model(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != flat_count:
            args = _flattened(parameters, args, kwargs)
        if "torch" not in sys.modules or (args and type(args[0]).__module__ == "numpy"):
            tensors = _run_arrays(loaded, args)
        else:
            tensors = with_tensors()(args)
        return tensors[0] if is_single else nesting.rebuild(result, iter(tensors))

    return model


def _flat_calling(loaded: _core.LoadedModel) -> dict[str, Any]:
    inputs, outputs = (
        [[os.fsdecode(name), nesting.TENSOR] for name in names]
        for names in (loaded.inputs, loaded.outputs)
    )
    return {
        "parameters": inputs,
        "result": nesting.TENSOR if len(outputs) == 1 else ["named", outputs],
    }


def _with_tensors(loaded: _core.LoadedModel) -> Run:
    import torch

    from braze._torch import devices

    device = devices.CPU if loaded.gpu is None else torch.device("cuda", loaded.gpu)
    call, framework = loaded.run, devices.framework_for(device)
    changed = [k for k in range(len(loaded.inputs)) if loaded.changes(k)]

    def draw_seed() -> int:
        return int(torch.empty((), dtype=torch.int64, device=devices.CPU).random_())

    def run(args: tuple[Any, ...]) -> list[Any]:
        tensors = call(args, framework, draw_seed)
        if changed:
            torch.autograd.graph.increment_version([args[k] for k in changed])
        return tensors

    return run


def _run_arrays(loaded: _core.LoadedModel, args: tuple[Any, ...]) -> list[Any]:
    import numpy

    for k, each in enumerate(args):
        if not isinstance(each, numpy.ndarray | numpy.generic) or each.dtype.kind not in "biuf":
            raise TypeError(f"input {k} is no array of numbers, as all must be if any is")
    return loaded.run_arrays(
        [numpy.require(each, each.dtype.newbyteorder("="), ["A", "E"]) for each in args]
    )


def _flattened(
    parameters: Mapping[str, nesting.Form], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Any, ...]:
    given = dict(zip(parameters, args, strict=False)) | dict(kwargs)
    if given.keys() != parameters.keys() or len(args) + len(kwargs) != len(parameters):
        raise TypeError(
            f"the model takes ({', '.join(parameters)}), but got {len(args)} arguments by"
            f" position and {list(kwargs)} by name"
        )
    tensors: list[Any] = []
    for name, form in parameters.items():
        nesting.gather(form, given[name], name, tensors)
    return tuple(tensors)
