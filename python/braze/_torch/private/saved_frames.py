"""Makes an entry of Dynamo's cache from what another process has traced."""

import builtins
import collections
import dataclasses
import functools
import io
import marshal
import pickle
import pkgutil
import re
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import convert_frame, utils
from torch._dynamo import guards as dynamo_guards
from torch._dynamo import source as sources
from torch._dynamo.output_graph import OutputGraphGuardsState
from torch._dynamo.types import GuardedCode, wrap_guarded_code
from torch._guards import Guard, GuardsSet
from torch.utils._ordered_set import OrderedSet

from braze._torch.private import saved_guards
from braze._torch.private.fingerprints import NoFingerprintError
from braze._torch.private.frames import Frame, Outcome

_GLOBAL = re.compile(r"\bG\['(\w+)'\]")
_COMPILED, _IMPORTED, _BUILTINS = "__compiled_fn", "__import_", "builtins:__dict__"
_NAMEDTUPLE = collections.namedtuple("_NAMEDTUPLE", ())  # All have such globals of their own.
_VALUE_TYPES = (
    int,
    float,
    complex,
    str,
    bytes,
    slice,
    range,
    types.CodeType,
    torch.Size,
    torch.device,
)


@dataclasses.dataclass
class SavedFrame:
    checks: saved_guards.SavedGuards
    added: dict[str, str]  # For each global that Dynamo had added, where its value is.
    rest: bytes  # What only a hit needs.

    @classmethod
    def of(cls, frame: Frame, outcome: Outcome) -> "SavedFrame":
        """Before the frame has run."""
        checks = saved_guards.SavedGuards.of(frame, outcome)
        added = {}
        for name in {*_GLOBAL.findall(checks.names), *outcome.code.co_names}:
            is_added = name in outcome.installed or name.startswith(_IMPORTED)
            if is_added and not name.startswith(_COMPILED):
                added[name] = _home_of(name, frame.scope)
        renamed = {name: _lasting_name(name, home) for name, home in added.items()}
        tests = [
            _GLOBAL.sub(lambda found: f"G[{renamed.get(found[1], found[1])!r}]", test)
            for test in saved_guards.shape_tests(outcome)
        ]
        guards = [_portable(guard, tests) for guard in outcome.guards]
        guarded = {source for source, _ in guards}
        layouts = {source: x for source, x in outcome.layouts.items() if source in guarded}
        names = tuple(renamed.get(name, name) for name in outcome.code.co_names)
        rest = guards, layouts, list(outcome.ordered), outcome.code.replace(co_names=names)
        _Pickler(file := io.BytesIO(), renamed).dump(rest)
        return cls(checks, added, file.getvalue())

    def why_unfit(self, frame: Frame, takes_any_size: bool) -> str | None:
        return self.checks.why_unfit(frame, functools.partial(self._global, frame), takes_any_size)

    def install(self, frame: Frame, compiled: Callable[..., Any]) -> Any:
        """What Dynamo's own compilation of the frame would return."""
        for name, home in self.added.items():
            frame.scope[_lasting_name(name, home)] = self._global(frame, name)
        guards, layouts, ordered, code = pickle.loads(self.rest)
        manager = _guard_manager(frame, guards, layouts, set(ordered))
        # An entry that fails its own guards would be loaded again for each call.
        if not manager.check(frame.variables):
            raise NoFingerprintError("its guards do not hold")
        own = f"{_COMPILED}_{uuid.uuid4().hex}"
        code = code.replace(
            co_names=tuple(own if name.startswith(_COMPILED) else name for name in code.co_names),
            co_filename=frame.code.co_filename,
            co_firstlineno=frame.code.co_firstlineno,
        )
        hidden = torch._dynamo.disable(compiled)
        utils.CleanupManager.instance[code] = [utils.CleanupHook.create(frame.scope, own, hidden)]
        utils.orig_code_map[code] = frame.code
        convert_frame.output_codes.add(code)
        number = convert_frame.get_compile_id(frame.state)
        label = f"Torch-Compiled Region: {number}"
        return wrap_guarded_code(GuardedCode(code, manager, number, label))

    def _global(self, frame: Frame, name: str) -> Any:
        return pkgutil.resolve_name(self.added[name]) if name in self.added else frame.scope[name]


def _home_of(name: str, scope: dict[str, Any]) -> str:
    value = scope[name]
    if value is vars(builtins):
        return _BUILTINS
    if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
        return f"{value.__name__}:"
    if type(value) is dict and value.keys() == _NAMEDTUPLE.__new__.__globals__.keys():
        return f"{__name__}:_NAMEDTUPLE.__new__.__globals__"
    raise NoFingerprintError(f"it needs a {type(value).__name__} that Dynamo has kept as {name}")


def _lasting_name(name: str, home: str) -> str:
    """Dynamo removes its other globals, and may use their names again."""
    return name if name.startswith(_IMPORTED) else re.sub(r"\W", "_", f"__braze_{home}")


def _portable(guard: Guard, shape_tests: list[str]) -> tuple[Any, Any]:
    create: Any = guard.create_fn
    if guard.create_fn_name() == "SHAPE_ENV":
        create = functools.partial(_add_shape_guards, shape_tests)
    elif guard.create_fn_name() == "TENSOR_MATCH":
        create = dynamo_guards.GuardBuilder.TENSOR_MATCH  # Without the traced tensor.
    return guard.originating_source, create


def _add_shape_guards(tests: list[str], builder: Any, _guard: object) -> None:
    if tests:
        builder.add_python_lambda_leaf_guard_to_root(tests, tests, saved_guards.helpers_of_guards())


def _guard_manager(
    frame: Frame, guards: list[tuple[Any, Any]], layouts: dict[Any, Any], ordered: set[Any]
) -> Any:
    state: Any = OutputGraphGuardsState(
        local_scope=frame.variables,
        global_scope=frame.scope,
        torch_function_mode_stack=[],
        guard_on_key_order=ordered,
        input_source_to_sizes_strides={
            source: {"size": sizes, "stride": strides}
            for source, (sizes, strides) in layouts.items()
        },
        dual_level=-1,
        functorch_layers=[],
        current_device=None,
        global_state_guard=torch._C._dynamo.guards.GlobalStateGuard(),
        _guards=GuardsSet(OrderedSet(Guard(*parts) for parts in guards)),
        _aotautograd_guards=[],
        skip_guards_check=True,
        name_of_builtins_dict_key_in_fglobals=_lasting_name("", _BUILTINS),
    )
    return dynamo_guards.CheckFunctionManager(frame.code, state).guard_manager


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, renamed: dict[str, str]) -> None:
        super().__init__(file)
        self._renamed = renamed

    def reducer_override(self, value: Any) -> Any:
        if type(value) is sources.GlobalSource:
            return sources.GlobalSource, (self._renamed.get(value.global_name, value.global_name),)
        if type(value) is types.CodeType:
            _refuse_objects(value.co_consts)
            return _code, (marshal.dumps(value.replace(co_consts=())), value.co_consts)
        return NotImplemented


def _code(bare: bytes, constants: tuple[Any, ...]) -> Any:
    return marshal.loads(bare).replace(co_consts=constants)


def _refuse_objects(constant: Any) -> None:
    """A copy of an object cannot stand for it."""
    if type(constant) in (tuple, frozenset):
        for item in constant:
            _refuse_objects(item)
        return
    is_value = type(constant) in _VALUE_TYPES
    if not is_value and pickle.loads(pickle.dumps(constant)) is not constant:
        raise NoFingerprintError(f"its code holds a {type(constant).__name__}")
