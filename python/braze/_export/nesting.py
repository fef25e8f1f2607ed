"""How an exported model's tensors sit in its arguments and results, in a form that JSON holds.

A form is ["tensor"], ["value", constant], ["tuple" or "list", forms], or ["dict", "record" or
"named", pairs of a key and a form]. The last is a named tuple.
"""

import collections
import dataclasses
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from braze.errors import UnsupportedError

Form = list[Any]

TENSOR: Form = ["tensor"]


class Record(dict[str, Any]):
    """Stands for a dataclass, or a model's own class of outputs."""

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def is_tensor(value: object) -> bool:
    """It does not import PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def form_of(value: object, name: str, tensors: list[tuple[str, Any]]) -> Form:
    """Also appends each tensor to `tensors`, under a dotted path that starts with `name`."""

    def inner(key: object, item: object) -> Form:
        return form_of(item, f"{name}.{key}" if name else str(key), tensors)

    if is_tensor(value):
        tensors.append((name, value))
        return TENSOR
    if value is None or isinstance(value, bool | int | float | str):
        return ["value", value]
    fields = _fields_of(value)
    if fields is not None and all(isinstance(key, str | int) for key in fields):
        kind = "named" if isinstance(value, tuple) else "dict" if type(value) is dict else "record"
        return [kind, [[key, inner(key, item)] for key, item in fields.items()]]
    if isinstance(value, tuple | list):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [inner(k, item) for k, item in enumerate(value)]]
    raise UnsupportedError(
        f"braze cannot export {name or 'a result'}, a {type(value).__name__}: a model takes and"
        " returns tensors and constants, in tuples, lists, dicts and dataclasses"
    )


def gather(form: Form, value: Any, name: str, tensors: list[Any]) -> None:
    """Appends the tensors in `value`, which must have this form."""
    kind = form[0]
    if kind == "tensor":
        tensors.append(value)
    elif kind == "value":
        if is_tensor(value) or value != form[1]:
            raise ValueError(f"{name} is {value!r}, but the model was exported for {form[1]!r}")
    elif kind in ("tuple", "list"):
        if not isinstance(value, tuple | list) or len(value) != len(form[1]):
            raise TypeError(f"{name} must be a {kind} of {len(form[1])}")
        for k, (inner, item) in enumerate(zip(form[1], value, strict=True)):
            gather(inner, item, f"{name}.{k}", tensors)
    else:
        fields, forms = _fields_of(value), dict(form[1])
        if fields is None or fields.keys() != forms.keys():
            raise TypeError(f"{name} must have the keys {list(forms)}")
        for key, inner in forms.items():
            gather(inner, fields[key], f"{name}.{key}", tensors)


def rebuild(form: Form, tensors: Iterator[Any]) -> Any:
    kind = form[0]
    if kind == "tensor":
        return next(tensors)
    if kind == "value":
        return form[1]
    if kind in ("tuple", "list"):
        items = [rebuild(inner, tensors) for inner in form[1]]
        return items if kind == "list" else tuple(items)
    if kind == "named":
        items = [rebuild(inner, tensors) for _, inner in form[1]]
        return _named_tuple(tuple(key for key, _ in form[1]))(*items)
    fields = {key: rebuild(inner, tensors) for key, inner in form[1]}
    return fields if kind == "dict" else Record(fields)


@functools.cache
def _named_tuple(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Result", names, rename=True)


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # PyTorch's own, such as the result of max, have these names but no _fields.
    if isinstance(value, tuple) and (names := getattr(value, "__match_args__", None)):
        return dict(zip(names, value, strict=True))
    return None
