"""The symbols of a graph that is being exported, and the conditions on them."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import sympy
import torch

from braze import _core
from braze._torch import private
from braze._torch.private import exported
from braze._translate.sizes import Sizes
from braze._translate.slots import ScriptBuilder
from braze.errors import UnsupportedError


class ClosedSizes(Sizes):
    """The core reads each symbol off the arguments, and works out all other sizes itself."""

    def __init__(self, builder: _core.GraphBuilder, script: ScriptBuilder) -> None:
        super().__init__(builder, script)
        self._names: dict[sympy.Basic, sympy.Basic] = {}  # For people: x.shape[0].
        self._conditions: list[sympy.Basic] = []

    def declare(self, arguments: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in arguments.items():
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, torch.SymInt):
                    self._declare(self._expression(size), sympy.Symbol(f"{name}.shape[{axis}]"))

    def require(self, condition: torch.SymBool) -> None:
        self._conditions.append(self._expression(condition))

    def guards(self) -> list[tuple[_core.Expr, str]]:
        """For each condition, a number that is not negative where it holds, and its text."""
        if self._environment is None:
            return []
        conditions = self._all_conditions()
        for symbol in self._names:
            if (upper := exported.upper_bound(self._environment, symbol)) is not None:
                conditions.insert(0, sympy.Le(symbol, upper))
        return [(self._margin(each), self._text(each)) for each in dict.fromkeys(conditions)]

    def axes_that_cannot_be(self, arguments: Sequence[torch.Tensor], n: int) -> list[exported.Axes]:
        """For each symbol that may not be `n`, the axes that have it as their size."""
        sizes = {
            (k, axis): self._expression(size)
            for k, tensor in enumerate(arguments)
            for axis, size in enumerate[object](tensor.shape)
            if isinstance(size, torch.SymInt)
        }
        hints = {symbol: self._hint(symbol) for symbol in self._names}
        return [
            [place for place, size in sizes.items() if size == symbol]
            for symbol in self._names
            if all(size == symbol or not size.has(symbol) for size in sizes.values())
            and (
                max(1, private.lower_bound(self._environment, symbol) or 0) > n
                or not all(each.subs(hints | {symbol: n}) for each in self._all_conditions())
            )
        ]

    def _all_conditions(self) -> list[sympy.Basic]:
        return exported.assumptions(self._environment) + self._conditions

    def in_python(self, value: Any) -> NoReturn:
        self._refuse(self._expression(value))

    def _declare(self, size: sympy.Basic, name: sympy.Symbol) -> None:
        for symbol in sorted(size.free_symbols - self._names.keys(), key=str):
            least = max(1, private.lower_bound(self._environment, symbol) or 1)
            self._converted[symbol] = self._builder.read_symbol(0, False, self._hint(symbol), least)
            self._names[symbol] = name if size == symbol else sympy.solve(size - name, symbol)[0]

    def _new_symbol(self, expr: sympy.Basic) -> _core.Expr:
        if not expr.free_symbols <= self._names.keys():
            return super()._new_symbol(expr)  # It finds no source, and says so.
        if isinstance(expr, sympy.logic.boolalg.Boolean):
            return (self._margin(expr) + 1).max(0).min(1)
        self._refuse(expr)

    def _refuse(self, expr: sympy.Basic) -> NoReturn:
        raise UnsupportedError(
            f"braze cannot export the number {self._text(expr)}: only +, -, *, //, %, min and max"
            " of dynamic sizes work without Python"
        )

    def _margin(self, condition: sympy.Basic) -> _core.Expr:
        if condition in (sympy.true, sympy.false):
            return _core.Expr(0 if condition else -1)
        if isinstance(condition, sympy.Not):
            return _core.Expr(-1) - self._margin(condition.args[0])
        if isinstance(condition, sympy.And | sympy.Or):
            combine = _core.Expr.min if isinstance(condition, sympy.And) else _core.Expr.max
            return functools.reduce(combine, map(self._margin, condition.args))
        if not isinstance(condition, sympy.Rel):
            self._refuse(condition)
        left, right = map(self._convert, condition.args)
        over, under = left - right, right - left
        return {
            "==": over.min(under),
            "!=": over.max(under) - 1,
            ">=": over,
            ">": over - 1,
            "<=": under,
            "<": under - 1,
        }[condition.rel_op]

    def _text(self, expr: sympy.Basic) -> str:
        names = {str(s): str(n) if n.is_Symbol else f"({n})" for s, n in self._names.items()}
        source = private.python_source(expr)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), source)
