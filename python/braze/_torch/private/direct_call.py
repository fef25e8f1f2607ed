"""Runs a call that has compiled whole without Dynamo's wrappers and its hook on Python's frames.

The guards and the rewritten code are those of Dynamo's own cache. Any other call goes to Dynamo.
"""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._dynamo import eval_frame
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as modules

from braze._core import DirectCall

_STALE, _MISS = object(), object()
_MARK, _PLAN = "_braze_options", "_braze_plan"
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# Under these, a call that is in the cache runs from there.
_STANCES = ("default", "fail_on_recompile", "eager_on_recompile")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_COMPILED = "_compiled_call_impl"
_OFFERS = types.SimpleNamespace(count=0)


class _Plan(NamedTuple):
    """What `DirectCall` takes. Each row starts with a dict and a key, or an object and a name."""

    stale: object = _STALE  # Its result once `expected` or `empty` no longer holds.
    miss: object = _MISS  # Its result if the call is Dynamo's.
    outer_call: Callable[[], object] = get_eval_frame_callback
    expected: tuple[tuple[object, str, object], ...] = (({}, "", _STALE),)
    empty: tuple[tuple[object, str], ...] = ()
    bind: Callable[..., dict[str, Any]] | None = None
    cells: tuple[tuple[object, str, str], ...] = ()  # With the names of their variables.
    entries: tuple[tuple[Callable[..., bool], Callable[..., Any]], ...] = ()  # Guards and code.


_NO_PLAN = DirectCall(_Plan())


def offer(compiled: Any, options: object) -> None:
    """For a compiled graph that is all of its frame."""
    if isinstance(compiled, types.FunctionType):
        setattr(compiled, _MARK, options)
        _OFFERS.count += 1


def with_direct_calls(compiled: Any, options: object) -> Any:
    """Takes what `torch.compile` gave for these options."""
    if type(compiled) is eval_frame.OptimizedModule:
        compiled.__class__ = OptimizedModule
        vars(compiled)[_MARK] = options
        return compiled
    if not isinstance(compiled, types.FunctionType) or "_torchdynamo_inline" not in vars(compiled):
        return compiled
    plan = _NO_PLAN

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal plan
        if (result := plan.call(args, kwargs, {})) is _STALE:
            plan = DirectCall(_plan_for(vars(compiled)["_torchdynamo_inline"], options))
            result = plan.call(args, kwargs, {})
        return compiled(*args, **kwargs) if result is _MISS or result is _STALE else result

    eval_frame.skip_code(call.__code__)
    return functools.update_wrapper(call, compiled)


class OptimizedModule(eval_frame.OptimizedModule):
    """Dynamo looks through its own class, but traces this one, where it may not trace the base."""

    training = property(
        lambda self: self._orig_mod.training, vars(eval_frame.OptimizedModule)["training"].fset
    )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self._orig_mod(*args, **kwargs)
        own = self.__dict__
        if (result := own.get(_PLAN, _NO_PLAN).call(args, kwargs, own)) is _STALE:
            own[_PLAN] = _plan_for_module(own)
            result = own[_PLAN].call(args, kwargs, own)
        return super().__call__(*args, **kwargs) if result is _MISS or result is _STALE else result

    def __getattr__(self, name: str) -> Any:
        model = self._modules["_orig_mod"]
        return model if name == "_orig_mod" else getattr(model, name)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state.pop(_PLAN, None)
        return state


eval_frame.skip_code(OptimizedModule.__call__.__code__)


def _plan_for_module(own: dict[str, Any]) -> DirectCall:
    """In its rows, None stands for `own`, which would otherwise hold itself."""
    target = getattr(own["forward"], "_torchdynamo_inline", None)
    called: list[dict[str, Any] | None] = [None]
    rows: list[tuple[Any, str]] = []
    if getattr(target, "__func__", None) is torch.nn.Module.__call__:
        model = target.__self__  # type: ignore[union-attr]
        called.append(vars(model))
        rows = [(model, "__dict__"), (model, "__class__"), (type(model), "forward")]
        target = model.forward
    # Calling a module with none of these is calling its `forward`.
    empty = [(x, name) for x in called for name in _HOOKS]
    empty += [(vars(modules), sys.intern(f"_global{name}")) for name in _HOOKS]
    if any((x or own).get(name) for x, name in empty + [(x, _COMPILED) for x in called]):
        return _NO_PLAN
    plan = _plan_for(target, own.get(_MARK))
    members = [(x, name, (x or own).get(name)) for x in called for name in ("forward", _COMPILED)]
    expected = (*plan.expected, *_as_they_are(rows), *members)
    return DirectCall(plan._replace(expected=expected, empty=tuple(empty)))


def _as_they_are(rows: list[tuple[Any, str]]) -> tuple[tuple[object, str, object], ...]:
    return tuple(
        (vars(holder) if inspect.ismodule(holder) else holder, name, getattr(holder, name))
        for holder, name in rows
    )


def _plan_for(target: Any, options: object) -> _Plan:
    function = target.__func__ if type(target) is types.MethodType else target
    rows: list[tuple[Any, str]] = [(eval_frame, "_stance"), (_OFFERS, "count")]
    rows.append((forward_ad, "_current_level"))
    stance = eval_frame._stance
    is_usual = stance.stance in _STANCES and not stance.backend and forward_ad._current_level < 0
    if type(function) is not types.FunctionType or not is_usual:
        return _Plan(expected=_as_they_are(rows))
    rows += [(function, name) for name in ("__code__", "__defaults__", "__kwdefaults__")]
    expected, code, entries = _as_they_are(rows), function.__code__, []
    for entry in eval_frame._debug_get_cache_entry_list(code):
        names = [x for x in getattr(entry.code, "co_names", ()) if x.startswith("__compiled_fn")]
        if len(names) == 1 and (run := _runner(entry.code, names[0], function, options)):
            entries.append((entry.guard_manager.root.check, run))
            # Dynamo removes this global when it drops the entry.
            expected += ((function.__globals__, names[0], function.__globals__[names[0]]),)
    bind = _binder(function)
    cells = zip(function.__closure__ or (), code.co_freevars, strict=True)
    return _Plan(
        expected=expected,
        bind=bind if function is target else types.MethodType(bind, target.__self__),
        cells=tuple((cell, "cell_contents", name) for cell, name in cells),
        entries=tuple(entries),
    )


def _parameters(code: types.CodeType) -> tuple[str, ...]:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARS).bit_count()
    return code.co_varnames[:count]


def _variables() -> dict[str, Any]:
    return locals()


def _binder(function: types.FunctionType) -> Callable[..., dict[str, Any]]:
    """Takes what `function` takes, and gives its parameters by name, in their order."""
    code, names = function.__code__, _parameters(function.__code__)
    own = _variables.__code__.replace(
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_flags=_variables.__code__.co_flags | code.co_flags & _STARS,
        co_varnames=names,
        co_nlocals=len(names),
        co_qualname=code.co_qualname,
    )
    bind = types.FunctionType(own, globals(), argdefs=function.__defaults__)
    bind.__kwdefaults__ = function.__kwdefaults__
    return bind


def _runner(
    code: types.CodeType, name: str, function: types.FunctionType, options: object
) -> Callable[..., Any] | None:
    """Dynamo's rewritten code, as a function of one value for each parameter."""
    scope = function.__globals__
    compiled = inspect.unwrap(scope[name]) if name in scope else None
    if getattr(compiled, _MARK, _MISS) != options:
        return None
    if code.co_freevars != function.__code__.co_freevars:
        return None
    if not any("_GLOBAL" in step.opname and step.argval != name for step in dis.Bytecode(code)):
        # Without the wrapper that hides it from Dynamo.
        scope = {name: getattr(compiled, "without_tangents", compiled)}
    flat = code.replace(
        co_argcount=len(_parameters(code)),
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~_STARS,
    )
    return types.FunctionType(flat, scope, closure=function.__closure__)
