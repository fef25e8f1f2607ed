"""Records the Python values that a model holds, to tell what a call changes and to undo that."""

import inspect
import sys
import types
from collections import Counter, deque
from typing import Any

import torch

from braze._torch import private, tensors

_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))


class Snapshot:
    """What a model holds, in itself, its helper objects and the variables of its `forward`."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.values: dict[str, object] = {}  # By path.
        self._places: dict[str, tuple[Any, Any]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._visit(vars(model), "self")
        if inspect.isfunction(model.forward) or inspect.ismethod(model.forward):
            variables = inspect.getclosurevars(model.forward)
            for name, value in {**variables.globals, **variables.nonlocals}.items():
                self._visit(value, name)
            self._visit(getattr(model.forward, "__self__", None), "self")

    def _visit(self, value: Any, path: str) -> None:
        self.values.setdefault(path, value)
        if _is_users_object(value):
            value = vars(value)
        if isinstance(value, dict | list | deque | set) and id(value) not in self._containers:
            self._containers[id(value)] = value, (dict if isinstance(value, dict) else list)(value)
        elif not isinstance(value, tuple):
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("_modules", "_parameters", "_buffers"):
                self._visit(item, path)
            elif not (isinstance(key, str) and "_hooks" in key):
                inner = f"{path}.{key}" if isinstance(key, str) else f"{path}[{key!r}]"
                self._places[inner] = value, key
                self._visit(item, inner)

    def changes_since(self, earlier: "Snapshot") -> dict[str, str]:
        """For each path with a new value, a description that holds in any trace."""
        origins = {id(x): path for path, x in earlier.values.items() if torch.is_tensor(x)}

        def described(value: object) -> str:
            if isinstance(value, _CONSTANTS):
                return repr(value)
            return origins.get(id(value), type(value).__name__)

        return {
            path: described(value)
            for path in self.values | earlier.values
            if (value := self.values.get(path, ...)) is not earlier.values.get(path, ...)
        }

    def unshared_tensors(self) -> dict[str, torch.Tensor]:
        """Those whose storage no other path leads to."""
        found = {
            p: x for p, x in self.values.items() if torch.is_tensor(x) and tensors.is_strided(x)
        }
        sharers = Counter(map(private.storage_id, found.values()))
        return {path: x for path, x in found.items() if sharers[private.storage_id(x)] == 1}

    def put(self, path: str, value: object) -> None:
        container, key = self._places[path]
        container[key] = value

    def can_put(self, path: str) -> bool:
        return path in self._places and isinstance(self._places[path][0], dict | list)

    def restore(self) -> None:
        for container, items in self._containers.values():
            now = container.values() if isinstance(items, dict) else container
            then = items.values() if isinstance(items, dict) else items
            if list(map(id, now)) != list(map(id, then)):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(items)


def _is_users_object(value: object) -> bool:
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    return (
        hasattr(value, "__dict__")
        and not isinstance(value, torch.Tensor | type | types.ModuleType)
        and (isinstance(value, types.SimpleNamespace) or not is_standard)
    )
