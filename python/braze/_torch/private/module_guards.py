"""Checks Dynamo's guards on a tree of modules only once something in that tree has changed.

A large model has thousands, which take longer than its kernels. Those that read nothing but the
modules' dicts move to a check of their own, and Python's dict watchers say when that must run.
"""

import collections
import dataclasses
import inspect
import marshal
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._dynamo import source as sources
from torch._guards import ChainedSource, Guard, GuardsSet

from braze import _core
from braze._torch import private
from braze._torch.private import missing_guards

# The kinds and depths of python/bindings/object_tree.h.
_OBJECT, _DICT, _TENSOR, _CONSTANT = range(4)
_TYPE, _LENGTH, _CONTENT = range(3)

_FEWEST_GUARDS = 24
_WORTHWHILE_HITS = 8
_CONSTANTS = (type(None), bool, int, float, str)
# For each kind of value, the guards that look no deeper than the watchers do.
_OF_MODULES = {"TYPE_MATCH": _TYPE, "NOT_PRESENT_IN_GENERIC_DICT": _TYPE}
_OF_SEQUENCES = {"TYPE_MATCH": _TYPE, "SEQUENCE_LENGTH": _LENGTH}
_OF_DICTS = _OF_SEQUENCES | {"DICT_CONTAINS": _TYPE, "DICT_NOT_CONTAINS": _TYPE}
_OF_CONSTANTS = {"TYPE_MATCH": _TYPE, "CONSTANT_MATCH": _CONTENT, "EQUALS_MATCH": _CONTENT}
_OF_TENSORS = {"TYPE_MATCH": _TYPE, "TENSOR_MATCH": _CONTENT}


def watch_modules() -> None:
    """For the frame that is being compiled, once the backend has added its own guards."""
    output = private.current_output()
    if output is None or output.export:
        return
    guards = missing_guards.completed(output)
    # Dynamo cannot save these guards in a package.
    may_watch = output.package is None and _core.WatchedObjects.are_supported()
    trees = _Trees(output)
    kept = [guard for guard in guards if not (may_watch and trees.take(guard))]
    for tree, taken in trees.guards.items():
        one = sources.GlobalStateSource().make_guard(tree.add_guard)
        kept += taken if len(taken) < _FEWEST_GUARDS else [one]
    output.tracing_context.guards_context.dynamo_guards = GuardsSet()
    for guard in kept:
        output.guards.add(guard)


class _Member(NamedTuple):
    holder: int
    key: str
    kind: int
    depth: int = _TYPE
    probes: tuple[str, ...] = ()


class Reading(NamedTuple):
    types: list[type]
    facts: bytes
    tensors: list[torch.Tensor]


@dataclasses.dataclass(eq=False)
class Tree:
    """The guards on one variable's modules. It holds none of their values."""

    root: Any  # A source.
    members: list[tuple[Any, ...]]  # Plain tuples load faster.

    def read(self, root: object) -> Reading | None:
        return _read(_core.ObjectTree(self.members), root)

    def add_guard(self, builder: Any, _guard: object) -> None:
        tree = _core.ObjectTree(self.members)
        reading = _read(tree, eval(self.root.name, dict(builder.scope)))
        if reading is None:
            raise RuntimeError(f"{self.root.name} was changed while it was being compiled")
        for kind in set(reading.types):  # A type that dies may leave its id to another.
            builder.id_ref(kind, kind.__qualname__)
        test = f"modules_are_as_traced({self.root.name})"
        scope = {"modules_are_as_traced": _Watcher(tree, reading).holds}
        builder.add_python_lambda_leaf_guard_to_root([test], [test], scope, is_epilogue=False)


def _read(tree: _core.ObjectTree, root: object) -> Reading | None:
    if (found := tree.read(root)) is None:
        return None
    try:
        # This version writes equal values alike, and tells 1 from 1.0.
        return Reading(found[0], marshal.dumps(found[1], 2), found[2])
    except ValueError:  # A dict has got a key that is no constant.
        return None


class _Place(NamedTuple):
    tree: Tree
    position: int  # Among its members.
    value: Any


class _Trees:
    """Sorts guards by the variable that holds their outermost module."""

    def __init__(self, output: Any) -> None:
        self.guards: dict[Tree, list[Guard]] = {}
        self._output = output
        self._ordered = {source.name for source in output.guard_on_key_order}
        self._places: dict[str, _Place | None] = {}

    def take(self, guard: Guard) -> bool:
        source = guard.originating_source
        place = self._place_of(source) if isinstance(source, ChainedSource) else None
        # Dynamo's cache goes by the guards of the variable itself.
        if place is None or place.position == 0:
            return False
        member = _Member(*place.tree.members[place.position])
        depth = self._depths(member.kind, place.value, source).get(guard.create_fn_name())
        keywords = getattr(guard.create_fn, "keywords", {})
        probes = tuple(keywords[name] for name in ("attr", "key") if name in keywords)
        if depth is None or not all(type(probe) is str for probe in probes):
            return False
        probes = tuple(dict.fromkeys(member.probes + probes))
        place.tree.members[place.position] = (*member[:3], max(depth, member.depth), probes)
        self.guards[place.tree].append(guard)
        return True

    def _depths(self, kind: int, value: Any, source: Any) -> dict[str, int]:
        if kind == _TENSOR:
            # Dynamo compares any other tensor with all the rest, which takes one check.
            is_builtin = sources.is_from_unspecialized_builtin_nn_module_source(source)
            is_weight = type(value) is torch.nn.Parameter or is_builtin
            layout = self._output.input_source_to_sizes_strides.get(source, {"": [None]})
            is_static = all(type(n) is int for numbers in layout.values() for n in numbers)
            return _OF_TENSORS if is_weight and is_static else {}
        if kind == _DICT and type(value) is dict:
            return _OF_DICTS | ({"DICT_KEYS_MATCH": _CONTENT} if _is_constant((*value,)) else {})
        if kind == _DICT:
            return _OF_SEQUENCES  # The order of an OrderedDict changes unseen.
        if kind == _CONSTANT:
            return _OF_CONSTANTS | (_OF_SEQUENCES if type(value) is tuple else {})
        return _OF_MODULES

    def _place_of(self, source: Any) -> _Place | None:
        while isinstance(source, ChainedSource) and source.name == source.base.name:
            source = source.base
        if source.name not in self._places:
            is_chained = isinstance(source, ChainedSource)
            self._places[source.name] = (self._member if is_chained else self._root)(source)
        return self._places[source.name]

    def _root(self, source: Any) -> _Place | None:
        value = None
        if type(source) is sources.LocalSource:
            value = self._output.local_scope.get(source.local_name)
        elif type(source) is sources.GlobalSource:
            value = self._output.global_scope.get(source.global_name)
        if _kind_of(value) != _OBJECT:
            return None
        tree = Tree(source, [tuple(_Member(0, "", _OBJECT))])
        self.guards[tree] = []
        return _Place(tree, 0, value)

    def _member(self, source: Any) -> _Place | None:
        holder = self._place_of(source.base)
        if holder is None:
            return None
        if isinstance(source, sources.AttrSource) and _kind_of(holder.value) == _OBJECT:
            key, items = source.member, vars(holder.value)
            if inspect.isdatadescriptor(inspect.getattr_static(type(holder.value), key, None)):
                return None
        elif type(source) is sources.DictGetItemSource and type(holder.value) is dict:
            key, items = source.index, holder.value
        else:
            return None
        if type(key) is not str or key not in items or (kind := _kind_of(items[key])) is None:
            return None
        depth = _TYPE
        if source.name in self._ordered and type(items[key]) is dict:
            if not _is_constant((*items[key],)):
                return None
            depth = _CONTENT
        holder.tree.members.append(tuple(_Member(holder.position, key, kind, depth)))
        return _Place(holder.tree, len(holder.tree.members) - 1, items[key])


def _kind_of(value: object) -> int | None:
    kind = type(value)
    if kind in (torch.nn.Parameter, torch.Tensor):
        return _TENSOR if value.layout == torch.strided else None  # type: ignore[attr-defined]
    if kind in (dict, collections.OrderedDict):
        return _DICT
    if issubclass(kind, torch.nn.Module):
        return _OBJECT if kind.__getattribute__ is object.__getattribute__ else None
    return _CONSTANT if _is_constant(value) else None


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _CONSTANTS


def _check_of(*tensors: torch.Tensor) -> Callable[..., bool]:
    kind: Any = torch._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = kind(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


class _Watcher:
    """Several modules may pass the same guards, as the layers of a model do."""

    def __init__(self, tree: _core.ObjectTree, traced: Reading) -> None:
        self._tree, self._facts = tree, traced.facts
        self._types, self._check_tensors = list(map(id, traced.types)), _check_of(*traced.tensors)
        self._watched: dict[int, _core.WatchedObjects] = {}
        self._misses = 0

    def holds(self, root: object) -> bool:
        watched = self._watched.get(id(root))
        if watched is not None and watched.are_unchanged(root):
            return True
        if not self._check(root):
            return False
        if watched is not None:
            del self._watched[id(root)]
            self._misses = 1 if watched.hits >= _WORTHWHILE_HITS else self._misses + 1
        # Watching a module that changes on each call would only add to the checks.
        if watched is None and self._misses > 2:
            self._misses += 1
        if self._misses & (self._misses - 1) == 0:
            self._watched = {k: x for k, x in self._watched.items() if not x.has_seen_change}
            watched = _core.WatchedObjects(root, self._tree, _check_of)
            if self._check(root):  # Another thread may have changed it since.
                self._watched[id(root)] = watched
        return True

    def _check(self, root: object) -> bool:
        now = _read(self._tree, root)
        return (
            now is not None
            and now.facts == self._facts
            and list(map(id, now.types)) == self._types
            and self._check_tensors(*now.tensors)
        )
