"""Turns PyTorch's symbolic numbers into the core's, without adding a guard."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from braze import _core
from braze._torch import private, tensors
from braze._translate.slots import ScriptBuilder, Slot

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_HINT_FOR_UNKNOWN_SIZES = 64

Size = int | _core.Expr


class UnknownSizeError(NotImplementedError):
    pass


def numel(factors: Sequence[Size]) -> _core.Expr:
    result = _core.Expr(1)
    for factor in factors:
        result *= factor
    return result


def hint(size: int | torch.SymInt) -> int:
    if isinstance(size, int):
        return size
    environment, expr = private.shape_environment(size), private.expression(size)
    return private.typical_value(environment, expr, _HINT_FOR_UNKNOWN_SIZES)


def _layout(
    dtype: torch.dtype, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> _core.Layout:
    part = dtype.to_real() if dtype.is_complex else dtype
    return _core.Layout(tensors.DTYPES[part], shape, strides, offset, dtype.is_complex)


class _Formula:
    """A function that can be pickled as its source."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._function = eval(source, {"math": math, "torch": torch})

    def __call__(self, *numbers: Any) -> Any:
        return self._function(*numbers)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Formula, (self._source,)


class Sizes:
    """Knows where each symbol's value can be found during a call."""

    def __init__(self, builder: _core.GraphBuilder, script: ScriptBuilder) -> None:
        self._builder = builder
        self._script = script
        self._environment: Any = None
        self._sources: dict[sympy.Basic, Callable[[], Slot]] = {}
        self._slots: dict[sympy.Basic, Slot] = {}
        self._converted: dict[sympy.Basic, _core.Expr] = {}

    def learn(self, slot: Slot, value: object) -> None:
        """Notes the symbols that can be read from `slot`, whose traced value is `value`."""
        if isinstance(value, SYMBOLIC):
            expr = self._expression(value)
            self._sources.setdefault(expr, lambda: slot)
            # A bool read from a tensor is traced as `symbol == 1`.
            if isinstance(expr, sympy.Eq) and expr.rhs == 1 and expr.lhs.is_Symbol:
                self._add_source(expr.lhs, int, slot)
        elif isinstance(value, torch.Tensor) and not value.is_nested:
            queries: list[tuple[Any, ...]] = [
                (size, torch.Tensor.size, slot, axis) for axis, size in enumerate(value.shape)
            ]
            if tensors.is_strided(value):
                queries += [
                    (stride, torch.Tensor.stride, slot, axis)
                    for axis, stride in enumerate(value.stride())
                ]
                queries.append((value.storage_offset(), torch.Tensor.storage_offset, slot))
            for size, *query in queries:
                if isinstance(size, torch.SymInt):
                    self._add_source(self._expression(size), *query)

    def in_python(self, value: Any) -> Slot:
        """A slot with this number's value."""
        if isinstance(value, SYMBOLIC):
            return self._evaluate(self._expression(value))
        return self._script.slot(initial=value)

    def in_core(self, size: int | torch.SymInt | torch.SymBool) -> Size:
        return size if isinstance(size, int) else self._convert(self._expression(size))

    def layout(self, tensor: torch.Tensor) -> _core.Layout:
        return _layout(
            tensor.dtype,
            [self.in_core(size) for size in tensor.shape],
            [self.in_core(stride) for stride in tensor.stride()],
            self.in_core(tensor.storage_offset()),
        )

    def row_major_layout(self, tensor: torch.Tensor) -> _core.Layout:
        shape = [self.in_core(size) for size in tensor.shape]
        strides = [numel(shape[axis + 1 :]) for axis in range(len(shape))]
        return _layout(tensor.dtype, shape, strides, 0)

    def _expression(self, value: private.Symbolic) -> sympy.Basic:
        self._environment = private.shape_environment(value)
        return private.expression(value)

    def _hint(self, expr: sympy.Basic) -> int:
        return private.typical_value(self._environment, expr, _HINT_FOR_UNKNOWN_SIZES)

    def _add_source(self, expr: sympy.Basic, function: Callable[..., Any], *args: Any) -> None:
        self._sources.setdefault(expr, lambda: self._script.call(function, args))

    def _evaluate(self, expr: sympy.Basic) -> Slot:
        if expr not in self._slots:
            if expr in self._sources:
                self._slots[expr] = self._sources[expr]()
            elif expr.is_Symbol:
                self._slots[expr] = self._solve(expr)
            else:
                symbols = sorted(expr.free_symbols, key=str)
                source = f"lambda {', '.join(map(str, symbols))}: {private.python_source(expr)}"
                self._slots[expr] = self._script.call(
                    _Formula(source),
                    [self._evaluate(symbol) for symbol in symbols],
                )
        return self._slots[expr]

    def _solve(self, symbol: sympy.Basic) -> Slot:
        """Recovers a symbol that occurs only inside a known number, such as 2*s0 + 1."""
        for known in self._sources:
            if isinstance(known, sympy.Expr):
                constant, term = known.as_coeff_Add()
                factor, rest = term.as_coeff_Mul()
                if rest == symbol and constant.is_Integer and factor.is_Integer:
                    multiple = self._script.call(
                        operator.sub, [self._evaluate(known), int(constant)]
                    )
                    return self._script.call(operator.floordiv, [multiple, int(factor)])
        raise UnknownSizeError(f"no input or result gives the value of the size {symbol}")

    def _convert(self, expr: sympy.Basic) -> _core.Expr:
        if expr not in self._converted:
            self._converted[expr] = self._convert_arithmetic(expr) or self._new_symbol(expr)
        return self._converted[expr]

    def _convert_arithmetic(self, expr: sympy.Basic) -> _core.Expr | None:
        """`expr` in terms of its parts, if the core has that operation."""
        if expr.is_Integer or expr in (sympy.true, sympy.false):
            return _core.Expr(int(expr) if expr.is_Integer else int(bool(expr)))
        # Guards can pin a size such as s0 // 31 to 1, which then broadcasts like any other 1.
        is_derived = bool(expr.args) and getattr(expr, "is_integer", False)
        if is_derived and private.is_guarded_to_be_one(self._environment, expr):
            return _core.Expr(1)
        if not all(getattr(part, "is_integer", False) for part in expr.args):
            return None
        if expr in self._sources and not expr.free_symbols <= self._sources.keys():
            return None
        for kinds, combine in (
            (sympy.Add, operator.add),
            (sympy.Mul, operator.mul),
            (private.MINIMA, _core.Expr.min),
            (private.MAXIMA, _core.Expr.max),
        ):
            if isinstance(expr, kinds):
                return functools.reduce(combine, map(self._convert, expr.args))
        if isinstance(expr, private.POWERS):
            base, exponent = expr.args
            if exponent.is_Integer and exponent > 0:
                return functools.reduce(operator.mul, [self._convert(base)] * int(exponent))
        if isinstance(expr, private.FLOOR_DIVISIONS + private.REMAINDERS):
            dividend, divisor = map(self._convert, expr.args)
            if divisor.is_positive():
                is_remainder = isinstance(expr, private.REMAINDERS)
                return dividend % divisor if is_remainder else dividend // divisor
        return None

    def _new_symbol(self, expr: sympy.Basic) -> _core.Expr:
        """A symbol of the core for a value that Python provides."""
        index, late = self._script.hand_over(self._evaluate(expr))
        if not getattr(expr, "is_integer", False):
            return self._builder.read_symbol(index, late, 1, 0)  # A bool.
        least = private.lower_bound(self._environment, expr)
        typical = self._hint(expr) if least is None else max(least, self._hint(expr))
        return self._builder.read_symbol(index, late, typical, least)
