"""Python's own int, float and bool at run time, with the errors that Python raises for them.

An int has 64 bits here, so one that leaves them raises OverflowError.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from mlir import ir

from loopgrad.dtypes import F64, I64, INDEX
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.conversions import to_ir, truth
from loopgrad.frontend.tracer.trace import Limitation, current, natively
from loopgrad.frontend.tracer.values import TOO_WIDE, Traced, origins_of, python_scalar, python_type
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import HIGHEST, LOWEST, Index, fits, product_range
from loopgrad.ops import scalar

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIVISIONS = ("truediv", "floordiv", "mod")
NEGATIVE_POWER = Limitation(
    "an int to a negative power is a float; in compiled code, make the base a float"
)
_MAX_EXPANDED_POWER = 64


def _float(b: Builder, x: Index) -> ir.Value:
    return b.convert(b.index.value(x), F64)


def _sum(b: Builder, x: Index, y: Index, sign: int) -> Index:
    if not fits(b.index.span((1, x), (sign, y))):
        left, right = b.index.value(x), b.index.value(y)
        wrapped = b.arith("addi" if sign > 0 else "subi", left, right)
        # Adding a negative number must make it smaller, and any other must not.
        moved = b.compare("lt" if sign > 0 else "gt", wrapped, left)
        b.check(b.compare("eq", moved, b.index.compare("lt", y, 0)), OverflowError, TOO_WIDE)
    return b.index.add(x, y) if sign > 0 else b.index.sub(x, y)


def _check_wrapped(b: Builder, wrapped: ir.Value, estimate: ir.Value) -> None:
    """A result that wrapped around is at least 2**64 away from its floating-point estimate."""
    gap = scalar.absolute(b, b.arith("subf", estimate, _float(b, wrapped)))
    b.check(b.compare("lt", gap, 2.0**62), OverflowError, TOO_WIDE)


def _product(b: Builder, x: Index, y: Index) -> Index:
    if not fits(product_range(b.index.range(x), b.index.range(y))):
        wrapped = b.arith("muli", b.index.value(x), b.index.value(y))
        _check_wrapped(b, wrapped, b.arith("mulf", _float(b, x), _float(b, y)))
    return b.index.mul(x, y)


def _on_i64(b: Builder, function: scalar.Function, *xs: Index) -> ir.Value:
    return b.convert(function(b, *(b.convert(b.index.value(x), I64) for x in xs)), INDEX)


def _quotient(b: Builder, x: Index, y: Index) -> Index:
    ix = b.index
    b.check(ix.compare("ne", y, 0), ZeroDivisionError, "integer division by zero")
    if ix.decide("ge", x, 0) and ix.decide("gt", y, 0):
        return ix.divide(x, y)
    b.check(b.either(ix.compare("ne", x, LOWEST), ix.compare("ne", y, -1)), OverflowError, TOO_WIDE)
    found = _on_i64(b, scalar.floor_divide, x, y)
    return (
        ix.assume(found, *(n // y for n in ix.range(x))) if isinstance(y, int) and y > 0 else found
    )


def _modulo(b: Builder, x: Index, y: Index) -> Index:
    ix = b.index
    b.check(ix.compare("ne", y, 0), ZeroDivisionError, "integer modulo by zero")
    if ix.decide("ge", x, 0) and ix.decide("gt", y, 0):
        return ix.remainder(x, y)
    low, high = ix.range(y)
    return ix.assume(_on_i64(b, scalar.remainder, x, y), min(0, low + 1), max(0, high - 1))


def _integer_power(b: Builder, x: Index, n: Index) -> Index:
    if isinstance(n, int) and n <= _MAX_EXPANDED_POWER:
        if n < 2:
            return x if n else 1
        half = _integer_power(b, x, n // 2)
        square = _product(b, half, half)
        return _product(b, square, x) if n % 2 else square
    b.check(b.index.compare("ge", n, 0), ValueError, NEGATIVE_POWER)
    wrapped = _on_i64(b, scalar.power, x, n)
    _check_wrapped(b, wrapped, scalar.power(b, _float(b, x), _float(b, n)))
    return wrapped


def _shift(b: Builder, x: Index, n: Index, left: bool) -> Index:
    b.check(b.index.compare("ge", n, 0), ValueError, "negative shift count")
    back = scalar.right_shift
    if not left:
        return _on_i64(b, back, x, n)
    moved = _on_i64(b, scalar.left_shift, x, n)
    b.check(b.index.compare("eq", _on_i64(b, back, moved, n), x), OverflowError, TOO_WIDE)
    return moved


def _bitwise(name: str) -> Callable[[Builder, Index, Index], Index]:
    def emit(b: Builder, x: Index, y: Index) -> Index:
        found = b.arith(name, b.index.value(x), b.index.value(y))
        masks = [high for low, high in map(b.index.range, (x, y)) if low >= 0 and name == "andi"]
        return b.index.assume(found, 0, min(masks)) if masks else found

    return emit


_ON_INTEGERS: dict[str, Callable[[Builder, Index, Index], Index]] = {
    "add": lambda b, x, y: _sum(b, x, y, 1),
    "sub": lambda b, x, y: _sum(b, x, y, -1),
    "mul": _product,
    "floordiv": _quotient,
    "mod": _modulo,
    "pow": _integer_power,
    "lshift": lambda b, x, n: _shift(b, x, n, left=True),
    "rshift": lambda b, x, n: _shift(b, x, n, left=False),
    **{name: _bitwise(f"{name}i") for name in ("and", "or", "xor")},
}


def check_range(b: Builder, result: ir.Value, *inputs: ir.Value) -> None:
    """Raise OverflowError where finite inputs give an infinite result."""
    fine = b.negate(scalar.isinf(b, result))
    for value in inputs:
        if b.known(value) is None:
            fine = b.either(fine, b.negate(scalar.isfinite(b, value)))
    b.check(fine, OverflowError, "math range error")


def float_power(
    b: Builder, x: ir.Value, y: ir.Value, at_zero: type[Exception] = ZeroDivisionError
) -> ir.Value:
    known = b.known(y)
    if known is None or known < 0:
        negative = b.both(b.compare("lt", y, 0), scalar.isfinite(b, y))
        pole = b.both(b.compare("eq", x, 0), negative)
        b.check(b.negate(pole), at_zero, "0.0 cannot be raised to a negative power")
    if known is None or not float(known).is_integer():
        fraction = b.compare("lt", b.value("math.floor", [y]), y)
        complex_ = b.both(b.both(b.compare("lt", x, 0), scalar.isfinite(b, x)), fraction)
        problem = "a negative number to a fractional power is complex; write `complex(x) ** y`"
        is_of_math = at_zero is ValueError  # `math.pow` raises this too, and `**` does not.
        b.check(b.negate(complex_), ValueError, problem if is_of_math else Limitation(problem))
    result = scalar.power(b, x, y)
    check_range(b, result, x, y)
    return result


_ON_FLOATS: dict[str, scalar.Function] = {
    "add": scalar.add,
    "sub": scalar.subtract,
    "mul": scalar.multiply,
    "truediv": scalar.divide,
    "floordiv": scalar.floor_divide,
    "mod": scalar.remainder,
    "pow": float_power,
}


def _is_huge(number: Any) -> bool:
    return isinstance(number, int) and not LOWEST <= number <= HIGHEST


def _is_negative(exponent: Any) -> bool:
    """Whether an exponent is negative, or is a run-time int that may be but is never positive."""
    if not isinstance(exponent, Traced):
        return bool(exponent < 0)
    if python_type(exponent) is not int:
        return False
    low, high = current().b.index.range(exponent.read())
    return low < 0 and high <= 0


def _compare_exactly(name: str, x: Any, y: Any, left: ir.Value, right: ir.Value) -> ir.Value:
    """Compare two numbers, given as floats too. Python compares an int with a float exactly."""
    b, found = current().b, current().b.compare(name, left, right)
    integer, other = (x, right) if python_type(x) is int else (y, left)
    known = b.known(other)
    if python_type(integer) is not int or (
        known is not None and not 2**53 <= abs(known) < math.inf
    ):
        return found
    if isinstance(integer, Traced):
        low, high = b.index.range(integer.read())
        if max(-low, high) <= 2**53:
            return found
        # What the conversion has lost. Only the highest integers round up to 2**63.
        rounded = left if integer is x else right
        is_top = b.compare("eq", rounded, 2.0**63)
        back = scalar.cast(b, rounded, I64)
        lost = b.select(is_top, -1, b.arith("subi", to_ir(integer, I64), back))
    elif float(integer) == integer:
        return found
    else:
        lost = b.constant(1 if integer > float(integer) else -1, I64)
    sides = (lost, b.like(0, lost)) if integer is x else (b.like(0, lost), lost)
    return b.select(b.compare("eq", left, right), b.compare(name, *sides), found)


def binary(name: str, x: Any, y: Any) -> Any:
    """An operator, by its name in the `operator` module, on Python scalars that may be traced."""
    if not (isinstance(x, Traced) or isinstance(y, Traced)):
        return natively(getattr(operator, f"__{name}__"), x, y)
    b, kinds = current().b, {python_type(x), python_type(y)}
    if name in COMPARISONS and float not in kinds and (_is_huge(x) or _is_huge(y)):
        return binary(name, *(0 if isinstance(each, Traced) else each for each in (x, y)))
    negative_power = name == "pow" and _is_negative(y)
    if kinds == {bool} and name in ("and", "or", "xor"):
        result = b.arith(f"{name}i", to_ir(x), to_ir(y))
    elif float in kinds or name == "truediv" or negative_power:
        left, right = to_ir(x, F64), to_ir(y, F64)
        if name not in (*_ON_FLOATS, *COMPARISONS):
            raise CompileError(
                "this operator does not apply to floats", "convert them with `int(...)`"
            )
        if name in _DIVISIONS:
            b.check(truth(y), ZeroDivisionError, "division by zero")
        if name in COMPARISONS:
            result = _compare_exactly(name, x, y, left, right)
        else:
            result = _ON_FLOATS[name](b, left, right)
    else:
        left, right = (b.index.fold(to_ir(value, INDEX)) for value in (x, y))
        if name in COMPARISONS:
            result = b.index.compare(name, left, right)
        else:
            result = b.index.value(_ON_INTEGERS[name](b, left, right))
    return python_scalar(result, origins_of(x, y))


def unary(name: str, x: Traced) -> Any:
    b = current().b
    if python_type(x) is float:
        if name == "invert":
            raise CompileError("`~` does not apply to floats", "convert it with `int(...)`")
        function = {"neg": "negative", "pos": "positive", "abs": "absolute"}[name]
        return python_scalar(scalar.ufunc(function, F64)(b, x.read()), x.origins)
    if name == "abs":
        value, negated = (to_ir(each, INDEX) for each in (x, binary("sub", 0, x)))
        found = b.index.assume(b.index.max(value, negated), 0, HIGHEST)
        return python_scalar(b.index.value(found), x.origins)
    return binary(*{"neg": ("sub", 0), "pos": ("add", 0), "invert": ("sub", -1)}[name], x)


def to_integer(value: ir.Value, origins: Any, rounding: str | None = None) -> Any:
    """A float as a Python int, after an op of the math dialect if one is named."""
    b, value = current().b, current().b.convert(value, F64)
    b.check(b.negate(scalar.isnan(b, value)), ValueError, "cannot convert float NaN to integer")
    value = b.value(f"math.{rounding}", [value]) if rounding else value
    inside = b.both(b.compare("ge", value, -(2.0**63)), b.compare("lt", value, 2.0**63))
    if current().catching:  # Python raises only for an infinity.
        b.check(
            b.negate(scalar.isinf(b, value)), OverflowError, "cannot convert an infinity to int"
        )
    b.check(inside, OverflowError, Limitation("cannot convert this float to a 64-bit integer"))
    return python_scalar(b.convert(value, INDEX), origins)
