"""Describes the values that Dynamo guards by their address, in terms that outlast a process."""

import enum
import hashlib
import marshal
import re
import sys
import types
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from braze._torch import private

_PLAIN = (bool, int, float, complex, str, bytes, types.NoneType, types.EllipsisType)
_PRINTED = (torch.dtype, torch.device, torch.layout, torch.memory_format, range, re.Pattern)
_PRINTED_MODULES = ("numpy", "typing")
_BUILT_IN = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
)
_IMMUTABLE_TYPE = 1 << 8
# Dynamo takes what these functions of PyTorch's return as a constant.
_QUERIES = ("is_available", "get_num_threads")


class NoFingerprintError(Exception):
    pass


class Fingerprints:
    """Equal fingerprints mean that Dynamo traces two values alike, if their own guards hold."""

    def __init__(self, traced: Collection[str]) -> None:
        """`traced` has the qualified names of the code that counts in a class."""
        self.codes: dict[types.CodeType, bytes] = {}
        self._traced = traced
        self._classes: dict[type, bytes] = {}
        self._versions: dict[str, str] = {}

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or kind in _PRINTED:
            return repr(value)
        if kind in (tuple, list, torch.Size):
            return kind.__name__, [self.of(item) for item in value]
        if kind in (set, frozenset):
            return kind.__name__, sorted(repr(self.of(item)) for item in value)
        if isinstance(value, type):
            return self.of_class(value)
        if kind is types.FunctionType:
            return self._of_function(value)
        if kind is types.CodeType:
            return self.of_code(value)
        if isinstance(value, types.ModuleType):
            return value.__name__, self._version(value.__name__)
        return self._of_other(value)

    def of_code(self, code: types.CodeType) -> bytes:
        """It leaves out where the code is."""
        if code not in self.codes:
            constants = [
                [self.of_code(x)] if type(x) is types.CodeType else x for x in code.co_consts
            ]
            names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
            form = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
            parts = code.co_qualname, code.co_code, code.co_exceptiontable, constants, names, form
            self.codes[code] = digest(parts)
        return self.codes[code]

    def of_class(self, kind: type) -> bytes:
        """Dynamo takes a class's methods on trust, so they all count."""
        if kind not in self._classes:
            members = [] if kind.__flags__ & _IMMUTABLE_TYPE else list(self._of_members(kind))
            bases = [self.of_class(base) for base in kind.__bases__]
            self._classes[kind] = digest((self._name(kind), bases, members))
        return self._classes[kind]

    def of_tensor(
        self, tensor: torch.Tensor, layout: Sequence[Sequence[int | None]] | None = None
    ) -> Any:
        """`layout` has the traced sizes and strides, with None for each that may vary."""
        numbers: Any = tuple(tensor.shape), tensor.stride()
        if layout is not None and len(layout[0]) == tensor.dim():
            numbers = [
                [None if traced is None else n for traced, n in zip(*pair, strict=True)]
                for pair in zip(layout, numbers, strict=True)
            ]
        offset = tensor.storage_offset()
        offset = min(offset, 1) if None in numbers[0] else offset
        marks = sorted((k, repr(x)) for k, x in vars(tensor).items() if k.endswith("_indices"))
        keys = torch._C._dispatch_keys(tensor).raw_repr()
        traits = str(tensor.dtype), tensor.get_device(), tensor.requires_grad, tensor.is_leaf, keys
        return self.of_class(type(tensor)), traits, numbers, offset, marks

    def _of_members(self, kind: type) -> Iterator[Any]:
        for name, member in vars(kind).items():
            form = type(member)
            if form is types.FunctionType:
                yield name, self._of_method(member)
            elif isinstance(member, property):
                yield name, [self._of_method(each) for each in (member.fget, member.fset)]
            elif form in (staticmethod, classmethod):
                yield name, form.__name__, self._of_method(member.__func__)
            elif hasattr(form, "__get__"):
                yield name, form.__name__
            elif _is_plain(member) and not name.startswith(("__", "_dynamo")):
                yield name, repr(member)
            elif name == "__dataclass_fields__":
                parts = [(x.name, x.default, *x.metadata.items()) for x in member.values()]
                yield [repr(part) for field in parts for part in field if _is_plain(part)]

    def _of_method(self, method: Any) -> Any:
        if type(method) is not types.FunctionType:
            return type(method).__name__
        name = method.__code__.co_qualname
        is_used = name in self._traced or hasattr(method, "_dynamo_marked_constant")
        return self._of_function(method) if is_used else name

    def _of_function(self, function: types.FunctionType) -> Any:
        if hasattr(function, "_dynamo_marked_constant"):
            raise ValueError(f"the result of {function.__qualname__} is assumed constant")
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        home = str(function.__globals__.get("__name__"))
        return (
            (home, self._version(home), self.of_code(function.__code__), _answer_of(function)),
            [repr(value) if _is_plain(value) else None for value in defaults],
        )

    def _of_other(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return self.of_class(kind), value.name, self.of(value.value)
        if private.is_operator_or_packet(value) or private.higher_order_name(value):
            return str(value)
        if kind in _BUILT_IN and _holds_no_state(getattr(value, "__self__", None)):
            return self._name(value), _answer_of(value)
        if kind.__module__ in _PRINTED_MODULES and not hasattr(value, "__len__"):
            return repr(value), self._version(kind.__module__)
        if kind.__name__ == "_lru_cache_wrapper":
            return "cached", self.of(value.__wrapped__)
        if kind.__basicsize__ == object.__basicsize__ and not getattr(value, "__dict__", None):
            return "sentinel", self.of_class(kind)
        raise NoFingerprintError(f"it depends on one particular {kind.__qualname__}")

    def _name(self, value: Any) -> tuple[str, str, str]:
        home = str(getattr(value, "__module__", None))
        return home, value.__qualname__, self._version(home)

    def _version(self, module: str) -> str:
        package = module.partition(".")[0]
        if package not in self._versions:
            self._versions[package] = str(getattr(sys.modules.get(package), "__version__", ""))
        return self._versions[package]


def _holds_no_state(owner: object) -> bool:
    """A function from pybind11 is bound to its own record."""
    is_record = type(owner).__name__.startswith(("PyCapsule", "pybind11"))
    return is_record or isinstance(owner, type | types.ModuleType | types.NoneType)


def _answer_of(function: Any) -> str:
    is_query = function.__name__ in _QUERIES and str(function.__module__).startswith("torch")
    return repr(function()) if is_query else ""


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in _PLAIN


def digest(parts: Any) -> bytes:
    return hashlib.blake2b(marshal.dumps(parts, 2), digest_size=16).digest()
