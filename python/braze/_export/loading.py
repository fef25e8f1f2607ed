"""Calls an exported model with PyTorch's tensors."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from braze import _core
from braze._export import nesting
from braze._torch import devices
from braze.options import encode_options


def load_model(path: Path, options: Mapping[str, object]) -> Callable[..., Any]:
    loaded = _core.LoadedModel.load(path, encode_options(options), torch.get_num_threads())
    device = devices.CPU if loaded.gpu is None else torch.device("cuda", loaded.gpu)
    run, framework = loaded.run, devices.framework_for(device)
    calling = json.loads(loaded.calling)
    parameters: dict[str, nesting.Form] = dict(calling["parameters"])
    result = calling["result"]
    changed = [k for k in range(loaded.input_count) if loaded.changes(k)]
    flat_count = len(parameters) if all(f == nesting.TENSOR for f in parameters.values()) else -1
    is_single = result == nesting.TENSOR

    def model(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != flat_count:
            args = _flattened(parameters, args, kwargs)
        tensors = run(args, framework, _draw_seed)
        if changed:
            torch.autograd.graph.increment_version([args[k] for k in changed])
        return tensors[0] if is_single else nesting.rebuild(result, iter(tensors))

    return model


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


def _draw_seed() -> int:
    return int(torch.empty((), dtype=torch.int64, device=devices.CPU).random_())
