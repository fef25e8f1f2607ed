"""The foreach ops of optimizers and gradient clipping, as one op for each tensor."""

from collections.abc import Callable
from typing import Any

import torch

from braze._torch import private

aten = torch.ops.aten

# Where the op for one tensor has another name, or takes its arguments in another way.
_SINGLE: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: aten.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: aten.addcmul(x, a, b, value=value),
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": lambda x, order=2, dtype=None: aten.linalg_vector_norm(x, order, dtype=dtype),
    "zero": aten.zeros_like,
}


def list_op_rule(op: Any) -> Callable[..., Any] | None:
    name = str(op).removeprefix(private.LIST_OP_PREFIX).partition(".")[0]
    single = _SINGLE.get(name) or getattr(aten, name, None)
    if single is None:
        return None

    def rule(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
        columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
        return [single(*row, **kwargs) for row in zip(*columns, strict=True)]

    return rule
