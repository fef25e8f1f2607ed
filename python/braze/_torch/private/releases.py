"""What PyTorch 2.13 has and 2.11 lacks. GPU machines often come with the older release."""

import contextlib
import inspect
from typing import Any, NoReturn
from unittest import mock

import sympy
import torch
from torch._functorch._aot_autograd import graph_compile

# Arguments of torch.compile, with which a function does not use up its limit of recompilations.
ISOLATED: dict[str, Any] = dict.fromkeys(
    inspect.signature(torch.compile).parameters.keys() & {"isolate_recompiles"}, True
)


def typical_value(environment: Any, expr: sympy.Basic, default: int) -> int:
    if hasattr(environment, "optimization_hint"):
        return int(environment.optimization_hint(expr, fallback=default))
    hint = environment.size_hint(expr, allow_none=True)
    return default if hint is None else int(hint)


def error_on_new_guards(environment: Any) -> contextlib.AbstractContextManager[Any]:
    def refuse(expr: sympy.Basic, value: sympy.Basic) -> NoReturn:
        raise RuntimeError(f"tracing needs the guard {expr} == {value}")

    own = getattr(environment, "error_on_new_guards", None)
    return own() if own else mock.patch.object(environment, "_check_frozen", refuse)


def cacheable(aot_config: Any) -> Any:
    sanitize = getattr(graph_compile, "sanitize_aot_config", None)
    return sanitize(aot_config) if sanitize else aot_config.to_cacheable()
