"""Steers between compiled subgraphs that need Python. Each function takes the op's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from braze._translate.slots import Boxed


def _cond(predicate: object, if_true: Boxed, if_false: Boxed, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(list(operands))


def _while_loop(
    condition: Boxed, body: Boxed, initial: Sequence[Any], constants: Sequence[Any]
) -> Any:
    def holds(carried: Sequence[Any]) -> bool:
        answer = condition([*carried, *constants])
        return bool(answer[0] if isinstance(answer, list | tuple) else answer)

    carried = initial
    while holds(carried):
        carried = body([*carried, *constants])
    if carried is initial:
        return [value.clone() if isinstance(value, torch.Tensor) else value for value in initial]
    return carried


def _invoke_subgraph(subgraph: Boxed, _identifier: object, *operands: Any) -> Any:
    return subgraph(list(operands))


STEERING: dict[str | None, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "invoke_subgraph": _invoke_subgraph,
}
