"""Asks, in another process, what Dynamo's guards on a frame ask.

Those compare addresses, so these checks compare fingerprints instead. They are one generated
function that yields each guarded value, and a description of what each one was.
"""

import dataclasses
import marshal
import os
import re
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch._dynamo import guards as dynamo_guards
from torch._dynamo import source as sources
from torch._guards import ChainedSource

from braze._torch import private
from braze._torch.private import context
from braze._torch.private.fingerprints import Fingerprints, NoFingerprintError, digest
from braze._torch.private.frames import Frame, Outcome
from braze._torch.private.module_guards import Tree

# The key has what these guards read.
_IN_THE_KEY = {
    *("AUTOGRAD_SAVED_TENSORS_HOOKS", "DEFAULT_DEVICE", "DETERMINISTIC_ALGORITHMS", "DUAL_LEVEL"),
    *("FX_ANNOTATION", "GLOBAL_STATE", "GRAD_MODE", "NO_TANGENT_MATCH", "TORCH_FUNCTION_STATE"),
    "add_setting_guard",
}
# Dynamo follows these without tracing them.
_ALWAYS_TRACED = {"Module._wrapped_call_impl", "Module._call_impl", "Module.__getattr__"}
_STANDARD_LIBRARY, _TORCH = Path(os.__file__).parent, Path(torch.__file__).parent


class _Describer:
    def __init__(self, traced: set[str]) -> None:
        self.prints = Fingerprints(traced)
        self.sizes: list[int] = []  # The dynamic ones.
        self._first: dict[int, tuple[int, object]] = {}
        self._storages: dict[int, tuple[int, object]] = {}

    def __call__(self, question: str, detail: Any, value: Any) -> bytes:
        """A digest, so that the cache holds no value, such as that of a secret variable."""
        return digest(getattr(self, question)(value, *detail))

    def kind(self, value: Any) -> Any:
        return self.prints.of_class(type(value))

    def constant(self, value: Any) -> Any:
        return self.prints.of(value)

    def identity(self, value: Any) -> Any:
        return (self.keys if type(value) is dict else self.prints.of)(value), self.alias(value)

    def instance(self, value: Any) -> Any:
        """Dynamo has guards of their own on the attributes that it reads of such an object."""
        try:
            return self.identity(value)
        except NoFingerprintError:
            return self.kind(value), self.alias(value)

    def anything(self, value: Any) -> Any:
        """For a value with no guard. What Dynamo has read of its parts is asked of those."""
        if isinstance(value, dict | types.MappingProxyType):
            return self.kind(value), sorted(repr(self.anything(key)) for key in value)
        if isinstance(value, list | tuple):
            return self.length(value)
        if isinstance(value, types.MethodType):
            return self.anything(value.__func__)
        try:
            return self.prints.of(value)
        except NoFingerprintError:
            return self.kind(value)

    def addresses(self) -> set[str]:
        return set(map(str, self._first))

    def alias(self, value: Any) -> int:
        return self._first.setdefault(id(value), (len(self._first), value))[0]

    def length(self, value: Any) -> Any:
        return self.kind(value), len(value)

    def keys(self, value: Any) -> Any:
        keys = dict.keys(value) if type(value) is dict else value.keys()
        return self.kind(value), [self.prints.of(key) for key in keys]

    def has_attribute(self, value: Any, name: str) -> bool:
        return hasattr(value, name)

    def has_own_attribute(self, value: Any, name: str) -> bool:
        return name in value.__dict__

    def contains(self, value: Any, key: Any) -> bool:
        return dict.__contains__(value, key) if isinstance(value, dict) else key in value

    def is_none(self, value: Any) -> bool:
        return value is None

    def truth(self, value: Any) -> bool:
        return bool(value)

    def tensor(self, value: Any, layout: Any) -> Any:
        self.sizes += [n for n, size in zip(value.shape, layout[0], strict=False) if size is None]
        return self._of_tensor(value, layout), self.alias(value)

    def _of_tensor(self, value: torch.Tensor, layout: Any = None) -> Any:
        """Tracing also goes by which tensors share memory, though no guard does."""
        owner = self._storages.setdefault(private.storage_id(value), (len(self._storages), value))
        return self.prints.of_tensor(value, layout), owner[0]

    def tree(self, value: Any, tree: Tree) -> Any:
        if (reading := tree.read(value)) is None:
            return None
        numbers = {kind: k for k, kind in enumerate(dict.fromkeys(reading.types))}
        kinds = list(map(self.prints.of_class, numbers)), list(map(numbers.get, reading.types))
        return kinds, reading.facts, list(map(self._of_tensor, reading.tensors))


_QUESTIONS = {
    name: question
    for question, names in {
        "kind": "TYPE_MATCH",
        "constant": "BOOL_MATCH CLOSURE_MATCH CONSTANT_MATCH EQUALS_MATCH NONE_MATCH",
        "identity": "BUILTIN_MATCH CLASS_MATCH FUNCTION_MATCH ID_MATCH MODULE_MATCH",
        "alias": "DUPLICATE_INPUT",
        "length": "EMPTY_NN_MODULE_HOOKS_DICT SEQUENCE_LENGTH",
        "keys": "DICT_KEYS_MATCH MAPPING_KEYS_CHECK ORDERED_DICT_ORDER_MATCH",
        "has_attribute": "HASATTR",
        "has_own_attribute": "NOT_PRESENT_IN_GENERIC_DICT",
        "contains": "DICT_CONTAINS DICT_NOT_CONTAINS SET_CONTAINS SET_NOT_CONTAINS",
        "is_none": "NOT_NONE_MATCH",
        "tensor": "TENSOR_MATCH",
    }.items()
    for name in names.split()
}


class _Writer:
    """Writes the function that yields the values, in the order in which Dynamo met them."""

    def __init__(self, outcome: Outcome) -> None:
        self.questions: dict[tuple[str, str, str], tuple[str, Any]] = {}
        self._lines = ["def values(L, G):", "    yield from ()"]
        self._variables: dict[str, str] = {}
        self._objects = {x.name for x in outcome.guards if x.create_fn_name() == "TYPE_MATCH"}
        for guard in outcome.guards:
            self._add(guard, outcome.layouts)
        for source in outcome.ordered:
            self._ask(self._variable(source), "keys")
        for source in outcome.unguarded:
            self._ask(self._variable(source), "anything")
        for test in shape_tests(outcome):
            self._ask(f"({test})", "truth")

    def code(self) -> bytes:
        return marshal.dumps(compile("\n".join(self._lines), "<guards>", "exec"))

    def _add(self, guard: Any, layouts: Mapping[Any, Any]) -> None:
        name, source = guard.create_fn_name(), guard.originating_source
        keywords = getattr(guard.create_fn, "keywords", {})
        if isinstance(tree := getattr(guard.create_fn, "__self__", None), Tree):
            self._ask(self._variable(tree.root), "tree", tree)
        elif name == "TENSOR_MATCH":
            self._ask(self._variable(source), "tensor", layouts[source])
        elif name == "ID_MATCH" and source.name in self._objects:
            self._ask(self._variable(source), "instance")
        elif name in _QUESTIONS:
            detail = [keywords[key] for key in ("attr", "key") if key in keywords]
            marshal.dumps(detail)  # A copy of any other key may not be equal to it.
            for each in (source, *filter(None, [keywords.get("source_b")])):
                self._ask(self._variable(each), _QUESTIONS[name], *detail)
        elif name not in _IN_THE_KEY and name != "SHAPE_ENV":
            raise NoFingerprintError(f"it has a guard of the kind {name} on {source.name}")

    def _ask(self, value: str, question: str, *detail: Any) -> None:
        key = value, question, "" if question == "tree" else repr(detail)
        if key not in self.questions:
            self.questions[key] = question, detail
            self._lines.append(f"    yield {value}")

    def _variable(self, source: Any) -> str:
        if source.name not in self._variables:
            text = source.name
            if isinstance(source, ChainedSource):
                base = self._variable(source.base)
                text = text.replace(source.base.name, base)
                if type(source) is sources.DictGetItemSource and text.startswith(f"{base}["):
                    text = f"item({base}, {text[len(base) + 1 : -1]})"
            variable = self._variables.setdefault(source.name, f"v{len(self._variables)}")
            self._lines.append(f"    {variable} = {text}")
        return self._variables[source.name]

    def names(self) -> list[str]:
        names = {variable: name for name, variable in self._variables.items()}
        return [names.get(value, value) for value, _, _ in self.questions]


def _item(items: Any, key: Any) -> Any:
    """A defaultdict is left as it is."""
    if isinstance(items, dict) and not dict.__contains__(items, key):
        raise KeyError(key)
    return dict.__getitem__(items, key) if isinstance(items, dict) else items[key]


def shape_tests(outcome: Outcome) -> list[str]:
    guards = [guard for guard in outcome.guards if guard.create_fn_name() == "SHAPE_ENV"]
    return list(dict.fromkeys(test for guard in guards for test in guard.code_list or ()))


def helpers_of_guards() -> dict[str, Any]:
    return {**dynamo_guards.SYMPY_INTERP, **dynamo_guards._get_closure_vars()}  # type: ignore[attr-defined]


@dataclasses.dataclass
class _Scope:
    look_up: Callable[[str], Any]

    def __getitem__(self, name: str) -> Any:
        return self.look_up(name)


@dataclasses.dataclass
class SavedGuards:
    code: bytes
    traced: set[str]
    questions: list[tuple[str, Any]]
    names: str  # A line for each value, for the log.
    answers: list[bytes] = dataclasses.field(default_factory=list)
    sizes: list[int] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, frame: Frame, outcome: Outcome) -> "SavedGuards":
        """Before the frame has run."""
        writer = _Writer(outcome)
        traced = {code.co_qualname for code in outcome.traced} | _ALWAYS_TRACED
        names = "\n".join(writer.names())
        saved = cls(writer.code(), traced, list(writer.questions.values()), names)
        describer = _Describer(traced)
        saved.answers = list(saved._answers(frame, frame.scope.__getitem__, describer))
        saved.sizes = describer.sizes
        text = f"{names} {saved.questions} {outcome.code.co_consts}"
        if describer.addresses() & set(re.findall(r"\b\d+\b", text)):
            raise NoFingerprintError("it keeps the id() of an object, or looks it up")
        describer.prints.of_code(frame.code)  # The key has it.
        for code in outcome.traced:
            if code not in describer.prints.codes and not _follows_from_releases(code):
                raise NoFingerprintError(f"no guard leads to the code of {code.co_qualname}")
        return saved

    def why_unfit(
        self, frame: Frame, look_up: Callable[[str], Any], takes_any_size: bool
    ) -> str | None:
        """`look_up` gives the globals, with those that Dynamo had added."""
        describer = _Describer(self.traced)
        answers = self._answers(frame, look_up, describer)
        for k, expected in enumerate(self.answers):
            try:
                is_same = next(answers) == expected
            except Exception:
                is_same = False
            if not is_same:
                return f"{self.names.splitlines()[k]} has changed"
        if not takes_any_size and context.are_far_apart(self.sizes, describer.sizes):
            return f"its entry was tuned for the sizes {self.sizes}"
        return None

    def _answers(
        self, frame: Frame, look_up: Callable[[str], Any], describer: _Describer
    ) -> Iterator[bytes]:
        scope = helpers_of_guards() | {"item": _item}
        exec(marshal.loads(self.code), scope)
        values = scope["values"](frame.variables, _Scope(look_up))
        for (question, detail), value in zip(self.questions, values, strict=True):
            yield describer(question, detail, value)


def _follows_from_releases(code: types.CodeType) -> bool:
    file = Path(code.co_filename)
    is_standard = file.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in file.parts
    return is_standard or file.is_relative_to(_TORCH) or file.name.startswith("<frozen ")
