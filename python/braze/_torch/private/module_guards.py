"""Checks Dynamo's guards on a tree of modules only once something in that tree has changed.

A large model has thousands, which take longer than its kernels. Those that read nothing but the
modules' dicts move to a check of their own, and Python's dict watchers say when that must run.
"""

import collections
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo import guards as dynamo_guards
from torch._dynamo import source as sources
from torch._guards import ChainedSource, Guard, GuardsSet

from braze import _core
from braze._torch import private

_Kind = _core.MemberKind

_FEWEST_GUARDS = 24
_WORTHWHILE_HITS = 8
_CONSTANTS = (type(None), bool, int, float, str)
# For each kind of value, the guards that look no deeper than the watchers do.
_OF_MODULES = {"TYPE_MATCH", "NOT_PRESENT_IN_GENERIC_DICT"}
_OF_ORDERED_DICTS = {"TYPE_MATCH", "SEQUENCE_LENGTH"}  # Their order changes unseen.
_OF_DICTS = {*_OF_ORDERED_DICTS, "DICT_KEYS_MATCH", "DICT_CONTAINS", "DICT_NOT_CONTAINS"}
_OF_CONSTANTS = {"TYPE_MATCH", "SEQUENCE_LENGTH", "CONSTANT_MATCH", "EQUALS_MATCH"}
_OF_TENSORS = {"TYPE_MATCH", "TENSOR_MATCH"}


def watch_modules() -> None:
    """For the frame that is being compiled, once the backend has added its own guards."""
    output = private.current_output()
    if output is None or output.export:
        return
    guards = list(map(_minding_hooks, output.guards))
    # Guards that are saved in a file cannot hold a watcher.
    may_watch = output.package is None and _core.WatchedObjects.are_supported()
    trees = _Trees(output.local_scope, output.global_scope)
    kept = [guard for guard in guards if not (may_watch and trees.take(guard))]
    for tree in trees.all:
        kept += tree.guards if len(tree.guards) < _FEWEST_GUARDS else [tree.as_one_guard()]
    output.tracing_context.guards_context.dynamo_guards = GuardsSet()
    for guard in kept:
        output.guards.add(guard)


def _minding_hooks(guard: Guard) -> Guard:
    """By default, Dynamo would go on ignoring a hook that is added later."""
    if guard.create_fn_name() != "EMPTY_NN_MODULE_HOOKS_DICT":
        return guard
    check = dynamo_guards.GuardBuilder.SEQUENCE_LENGTH
    return dataclasses.replace(guard, create_fn=check, _hash=None)


@dataclasses.dataclass
class _Tree:
    root: Any  # A source.
    members: list[_core.Member] = dataclasses.field(default_factory=list)
    types: set[type] = dataclasses.field(default_factory=set)
    guards: list[Guard] = dataclasses.field(default_factory=list)

    def as_one_guard(self) -> Guard:
        def add(builder: Any, _guard: object) -> None:
            for kind in self.types:  # A type that dies may leave its id to another.
                builder.id_ref(kind, kind.__qualname__)
            output = _WithGuards(builder.check_fn_manager.output_graph, self.guards)
            manager: Any = dynamo_guards.CheckFunctionManager(builder.f_code, output)  # type: ignore[arg-type]
            name = getattr(self.root, "local_name", None)
            holds = _Watcher(self.members, manager.guard_manager.check, name).holds
            test = f"modules_are_as_traced({self.root.name})"
            builder.add_python_lambda_leaf_guard_to_root(
                [test], [test], {"modules_are_as_traced": holds}, is_epilogue=False
            )

        return sources.GlobalStateSource().make_guard(add)


class _WithGuards:
    """Dynamo's record of a frame, but for its guards."""

    aotautograd_guards = ()

    def __init__(self, output: Any, guards: Sequence[Guard]) -> None:
        self._output, self.guards = output, GuardsSet()
        for guard in guards:
            self.guards.add(guard)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._output, name)


class _Place(NamedTuple):
    tree: _Tree
    position: int  # As `_core.Member` counts its holder.
    value: Any


class _Trees:
    """Sorts guards by the variable that holds their outermost module."""

    def __init__(self, local_scope: dict[str, Any], global_scope: dict[str, Any]) -> None:
        self.all: list[_Tree] = []
        self._locals, self._globals = local_scope, global_scope
        self._places: dict[str, _Place | None] = {}

    def take(self, guard: Guard) -> bool:
        source = guard.originating_source
        place = self._place_of(source) if isinstance(source, ChainedSource) else None
        # Dynamo's cache goes by the guards of the variable itself.
        if place is None or place.position == 0:
            return False
        if is_taken := guard.create_fn_name() in _movable(place.value, source):
            place.tree.guards.append(guard)
        return is_taken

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
            value = self._locals.get(source.local_name)
        elif type(source) is sources.GlobalSource:
            value = self._globals.get(source.global_name)
        if _kind_of(value) != _Kind.OBJECT:
            return None
        self.all.append(_Tree(source))
        return _Place(self.all[-1], 0, value)

    def _member(self, source: Any) -> _Place | None:
        holder = self._place_of(source.base)
        if holder is None:
            return None
        if isinstance(source, sources.AttrSource) and _kind_of(holder.value) == _Kind.OBJECT:
            key, items = source.member, vars(holder.value)
            if inspect.isdatadescriptor(inspect.getattr_static(type(holder.value), key, None)):
                return None
        elif type(source) is sources.DictGetItemSource and type(holder.value) is dict:
            key, items = source.index, holder.value
        else:
            return None
        if type(key) is not str or key not in items:
            return None
        tree, value = holder.tree, items[key]
        if (kind := _kind_of(value)) is None:
            return _Place(tree, -1, value) if _is_constant(value) else None
        tree.members.append(_core.Member(holder.position, key, kind))
        tree.types.add(type(value))
        return _Place(tree, len(tree.members), value)


def _kind_of(value: object) -> _Kind | None:
    kind = type(value)
    if kind in (torch.nn.Parameter, torch.Tensor):
        return _Kind.TENSOR if value.layout == torch.strided else None  # type: ignore[attr-defined]
    if kind in (dict, collections.OrderedDict):
        return _Kind.DICT
    is_plain = kind.__getattribute__ is object.__getattribute__
    return _Kind.OBJECT if issubclass(kind, torch.nn.Module) and is_plain else None


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _CONSTANTS


def _movable(value: object, source: Any) -> set[str]:
    kind = _kind_of(value)
    if kind == _Kind.TENSOR:
        # Dynamo compares any other tensor with all the rest, which takes one check.
        is_builtin = sources.is_from_unspecialized_builtin_nn_module_source(source)
        return _OF_TENSORS if type(value) is torch.nn.Parameter or is_builtin else set()
    if kind == _Kind.DICT:
        return _OF_DICTS if type(value) is dict else _OF_ORDERED_DICTS
    return _OF_MODULES if kind == _Kind.OBJECT else _OF_CONSTANTS


def _check_of(*tensors: torch.Tensor) -> Callable[..., bool]:
    kind: Any = torch._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = kind(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


class _Watcher:
    """Several modules may pass the same guards, as the layers of a model do."""

    def __init__(
        self, members: list[_core.Member], check: Callable[[Any], bool], name: str | None
    ) -> None:
        self._members, self._check, self._name = members, check, name
        self._watched: dict[int, _core.WatchedObjects] = {}
        self._misses = 0

    def holds(self, root: object) -> bool:
        watched = self._watched.get(id(root))
        if watched is not None and watched.are_unchanged(root):
            return True
        variables = {self._name: root}
        if not self._check(variables):
            return False
        if watched is not None:
            del self._watched[id(root)]
            self._misses = 1 if watched.hits >= _WORTHWHILE_HITS else self._misses + 1
        # Watching a module that changes on each call would only add to the checks.
        if watched is None and self._misses > 2:
            self._misses += 1
        if self._misses & (self._misses - 1) == 0:
            self._watched = {k: x for k, x in self._watched.items() if not x.has_seen_change}
            watched = _core.WatchedObjects(root, self._members, _check_of)
            if self._check(variables):  # Another thread may have changed it since.
                self._watched[id(root)] = watched
        return True
