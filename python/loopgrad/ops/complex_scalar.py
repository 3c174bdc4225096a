"""What each ufunc computes for one complex element, from its real and imaginary parts.

Derivatives are those of these real formulas. So each arm of a selection is an exact formula up to
and including the switch, and `_mirrored` stands in for `abs`, whose derivative is 0 at zero. The
sign of a zero part chooses the side of a branch cut, as it does in NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from mlir import ir

from loopgrad.ir.builder import Builder
from loopgrad.ops import scalar
from loopgrad.ops.terms import Term

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Pair(NamedTuple):
    """A complex number."""

    x: Term
    y: Term


UFUNCS: dict[str, Callable[..., Any]] = {}
"""For each ufunc's name, a function of pairs. It gives a pair, or a real or boolean term."""

_HUGE = 1e37
"""Stands for infinity where the result has a finite limit."""
_MAX_MULTIPLIED = 99
"""NumPy computes powers with integer exponents up to this size by repeated multiplication."""


def _ufunc(names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        UFUNCS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def apply(b: Builder, function: Callable[..., Any], *parts: ir.Value) -> Sequence[ir.Value]:
    """A function of `UFUNCS`, given the two parts of each operand. Returns one or two values."""
    terms = [Term(b, part) for part in parts]
    found = function(*map(Pair, terms[::2], terms[1::2]))
    return [term.value for term in (found if isinstance(found, Pair) else [found])]


def _choose(condition: Term, z: Pair, w: Pair) -> Pair:
    return Pair(condition.choose(z.x, w.x), condition.choose(z.y, w.y))


def _constant(model: Pair, real: float, imag: float = 0.0) -> Pair:
    return Pair(model.x.like(real), model.x.like(imag))


def _scaled(z: Pair, factor: Term | float) -> Pair:
    return Pair(z.x * factor, z.y * factor)


def _sign(x: Term) -> Term:
    """1 or -1, also for a zero."""
    return x.like(1).call("copysign", x)


def _mirrored(x: Term) -> Term:
    return x * _sign(x)


def _is_known(x: Term, number: float) -> bool:
    return x.b.known(x.value) == number


# Tests and order. Complex numbers are ordered by their real parts, and then by the imaginary ones.


@_ufunc("isnan")
def _isnan(z: Pair) -> Term:
    return Term(z.x.b, z.x.test("nan", z.y))


@_ufunc("isinf")
def _isinf(z: Pair) -> Term:
    return z.x.apply(scalar.isinf) | z.y.apply(scalar.isinf)


@_ufunc("isfinite")
def _isfinite(z: Pair) -> Term:
    return z.x.apply(scalar.isfinite) & z.y.apply(scalar.isfinite)


@_ufunc("logical_not")
def _is_zero(z: Pair) -> Term:
    return z.x.equals(0) & z.y.equals(0)


@_ufunc("equal")
def _equal(z: Pair, w: Pair) -> Term:
    return z.x.equals(w.x) & z.y.equals(w.y)


def _precedes(z: Pair, w: Pair, on_tie: Term) -> Term:
    return ((z.x < w.x) & ~_isnan(Pair(z.y, w.y))) | (z.x.equals(w.x) & on_tie)


@_ufunc("less")
def _less(z: Pair, w: Pair) -> Term:
    return _precedes(z, w, z.y < w.y)


@_ufunc("less_equal")
def _less_equal(z: Pair, w: Pair) -> Term:
    return _precedes(z, w, z.y <= w.y)


UFUNCS["not_equal"] = lambda z, w: ~_equal(z, w)
UFUNCS["greater"] = lambda z, w: _less(w, z)
UFUNCS["greater_equal"] = lambda z, w: _less_equal(w, z)
UFUNCS["maximum"] = lambda z, w: _choose(_isnan(z) | _less_equal(w, z), z, w)
UFUNCS["minimum"] = lambda z, w: _choose(_isnan(z) | _less_equal(z, w), z, w)
UFUNCS["fmax"] = lambda z, w: _choose(_isnan(w) | _less_equal(w, z), z, w)
UFUNCS["fmin"] = lambda z, w: _choose(_isnan(w) | _less_equal(z, w), z, w)
UFUNCS["logical_and"] = lambda z, w: ~(_is_zero(z) | _is_zero(w))
UFUNCS["logical_or"] = lambda z, w: ~(_is_zero(z) & _is_zero(w))
UFUNCS["logical_xor"] = lambda z, w: _is_zero(z).choose(~_is_zero(w), _is_zero(w))

# Arithmetic.

UFUNCS["add"] = lambda z, w: Pair(z.x + w.x, z.y + w.y)
UFUNCS["subtract"] = lambda z, w: Pair(z.x - w.x, z.y - w.y)
UFUNCS["negative"] = lambda z: Pair(-z.x, -z.y)
UFUNCS["positive"] = lambda z: z
UFUNCS["conjugate"] = lambda z: Pair(z.x, -z.y)
UFUNCS["rint"] = lambda z: Pair(z.x.call("roundeven"), z.y.call("roundeven"))


@_ufunc("multiply")
def _multiply(z: Pair, w: Pair) -> Pair:
    # A real factor's zero is multiplied too, since it decides the sign of a zero in the result.
    return Pair(z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x)


@_ufunc("square")
def _square(z: Pair) -> Pair:
    return Pair(z.x * z.x - z.y * z.y, z.x * z.y * 2)


@_ufunc("divide")
def _divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which divides by the larger part first and so does not overflow."""
    if _is_known(w.y, 0):
        slope, scale = _sign(w.x) * w.y, 1 / (w.x + 0)
        return Pair((z.x + z.y * slope) * scale, (z.y - z.x * slope) * scale)
    is_wide = w.x.call("absf") >= w.y.call("absf")
    larger, smaller = _choose(is_wide, w, Pair(w.y, w.x))
    ratio = smaller / larger.equals(0).choose(1, larger)
    scale = 1 / (larger + smaller * ratio)
    wide = Pair(z.x + z.y * ratio, z.y - z.x * ratio)
    tall = Pair(z.x * ratio + z.y, z.y * ratio - z.x)
    return _scaled(_choose(is_wide, wide, tall), scale)


@_ufunc("reciprocal")
def _reciprocal(z: Pair) -> Pair:
    is_wide = z.x.call("absf") >= z.y.call("absf")
    larger, smaller = _choose(is_wide, z, Pair(z.y, z.x))
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    return Pair(is_wide.choose(1, ratio) * scale, -is_wide.choose(ratio, 1) * scale)


@_ufunc("absolute")
def _absolute(z: Pair) -> Term:
    return z.x.apply(scalar.hypot, z.y)


@_ufunc("sign")
def _direction(z: Pair) -> Pair:
    size = _absolute(z)
    size = size.equals(0).choose(math.inf, size)
    is_wide, is_tall = (part.apply(scalar.isinf) for part in z)
    found = _choose(is_wide & ~is_tall, Pair(_sign(z.x), z.x.like(0)), Pair(z.x / size, z.y / size))
    return _choose(is_tall & ~is_wide, Pair(z.x.like(0), _sign(z.y)), found)


@_ufunc("sqrt")
def _sqrt(z: Pair) -> Pair:
    is_zero, is_tall = _is_zero(z), z.y.apply(scalar.isinf)
    larger = (_mirrored(z.x) * 0.5 + _absolute(z) * 0.5).call("sqrt")
    ratio = z.y / is_zero.choose(1, larger * 2)
    left = _scaled(Pair(ratio, larger), _sign(z.y))
    found = _choose(_sign(z.x) > 0, Pair(larger, ratio), left)
    return _choose(is_tall, Pair(z.x.like(math.inf), z.y), found)


# Exponentials and logarithms.


def _times(size: Term, factor: Term) -> Term:
    """A product that is zero if the factor is, even where the size has overflowed."""
    return (factor.equals(0) & ~size.apply(scalar.isfinite)).choose(1, size) * factor


@_ufunc("exp")
def _exp(z: Pair) -> Pair:
    size, angle = z.x.call("exp"), z.x.equals(-math.inf).choose(0, z.y)
    return Pair(size * angle.call("cos"), _times(size, angle.call("sin")))


@_ufunc("expm1")
def _expm1(z: Pair) -> Pair:
    half = (z.y * 0.5).call("sin")
    real = z.x.call("expm1") * z.y.call("cos") - half * half * 2
    return Pair(real, z.x.call("exp") * z.y.call("sin"))


def _logarithm(z: Pair, excess: Term) -> Pair:
    """`excess` is `z.x - 1`. With it, no digits are lost near 1."""
    size = _absolute(z)
    is_near = (size > 0.7) & (size < 1.5)
    gap = is_near.choose(excess * (z.x + 1) + z.y * z.y, 0)
    return Pair(is_near.choose(gap.call("log1p") * 0.5, size.call("log")), z.y.call("atan2", z.x))


@_ufunc("log")
def _log(z: Pair) -> Pair:
    return _logarithm(z, z.x - 1)


UFUNCS["log1p"] = lambda z: _logarithm(Pair(z.x + 1, z.y), z.x)
UFUNCS["log2"] = lambda z: _scaled(_log(z), 1 / math.log(2))
UFUNCS["log10"] = lambda z: _scaled(_log(z), 1 / math.log(10))
UFUNCS["exp2"] = lambda z: _exp(_scaled(z, math.log(2)))


# Powers.


def _constant_power(z: Pair, n: int) -> Pair:
    if n < 0:
        return _divide(_constant(z, 1), _constant_power(z, -n))
    if n < 2:
        return z if n else _constant(z, 1)
    square = _square(_constant_power(z, n // 2))
    return _multiply(z, square) if n % 2 else square


def _whole_power(z: Pair, n: Term) -> Pair:
    """By squaring, for a whole number `n` no larger than `_MAX_MULTIPLIED`."""
    one = found = _constant(z, 1)
    digits, rest = [], n.call("absf")
    for k in reversed(range(_MAX_MULTIPLIED.bit_length())):
        digits.append(rest >= 2**k)
        rest = rest - digits[-1].choose(rest.like(2**k), 0)
    for digit in digits:
        found = _multiply(_square(found), _choose(digit, z, one))
    return _choose(n < 0, _divide(one, _choose(n < 0, found, one)), found)


@_ufunc("power float_power")
def power(z: Pair, w: Pair, *, is_whole: bool = False) -> Pair:
    """`is_whole` says that the exponent has an integer type, and so has no derivative."""
    known = w.x.b.known(w.x.value) if _is_known(w.y, 0) else None
    if known is not None and known in range(-_MAX_MULTIPLIED, _MAX_MULTIPLIED + 1):
        return _constant_power(z, int(known))
    if known == 0.5:  # As NumPy's operator does.
        return _sqrt(z)
    is_zero, one = _is_zero(z), _constant(z, 1)
    found = _exp(_multiply(w, _log(_choose(is_zero, one, z))))
    at_zero = _choose(w.x > 0, _constant(z, 0), _constant(z, math.nan, math.nan))
    found = _choose(is_zero, at_zero, found)
    found = _choose(_is_zero(w) & ~_isfinite(z), one, found)
    has_constant_base = any(part.b.known(part.value) for part in z)  # It is then not zero.
    if known is not None or (has_constant_base and not is_whole):
        return found
    # At zero, multiplying gives the derivatives by the base, and the exponent has none.
    multiplies = w.y.equals(0) & w.x.equals(w.x.call("floor")) & (w.x <= _MAX_MULTIPLIED)
    multiplies &= w.x >= is_zero.choose(0, w.x.like(-_MAX_MULTIPLIED))
    multiplies = multiplies if is_whole else multiplies & is_zero
    return _choose(multiplies, _whole_power(z, multiplies.choose(w.x, 0)), found)


# Circular and hyperbolic functions.


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """`-i f(i z)`, which leads from an odd hyperbolic function to the circular one, and back."""

    def turned(z: Pair) -> Pair:
        found = function(Pair(-z.y, z.x))
        return Pair(found.y, -found.x)

    return turned


@_ufunc("sinh")
def _sinh(z: Pair) -> Pair:
    return Pair(z.x.call("sinh") * z.y.call("cos"), _times(z.x.call("cosh"), z.y.call("sin")))


@_ufunc("cosh")
def _cosh(z: Pair) -> Pair:
    return Pair(z.x.call("cosh") * z.y.call("cos"), _times(z.x.call("sinh"), z.y.call("sin")))


@_ufunc("tanh")
def _tanh(z: Pair) -> Pair:
    """No term overflows, and the denominator is a sum of squares, so nothing cancels."""
    z = Pair(z.x, (z.x.apply(scalar.isinf) & ~z.y.apply(scalar.isfinite)).choose(0, z.y))
    small, tanh, cos = (_mirrored(z.x) * -2).call("exp"), z.x.call("tanh"), z.y.call("cos")
    sech_squared = small * 4 / ((small + 1) * (small + 1))
    scale = 1 / (tanh * tanh + cos * cos * sech_squared)
    return Pair(tanh * scale, z.y.call("sin") * cos * sech_squared * scale)


# The inverses of sine and cosine are Kahan's products of two square roots.


def _far(z: Pair, sinh: Term, sign: Term) -> Term:
    """The part of such an inverse that is infinite where `z` is."""
    return _isinf(z).choose(sinh.like(math.inf).call("copysign", sign), sinh).call("asinh")


def _twice_angle(z: Pair, root: Pair, limit: Pair) -> Term:
    """Twice the angle of `root`, or that of `limit` where `z` is infinite."""
    chosen = _choose(_isinf(z), limit, root)
    return chosen.y.call("atan2", chosen.x) * _isinf(z).choose(z.x.like(1), 2)


@_ufunc("arcsin")
def _arcsin(z: Pair) -> Pair:
    u, v = _sqrt(Pair(1 - z.x, -z.y)), _sqrt(Pair(z.x + 1, z.y))
    side = _isinf(z).choose(_mirrored(z.y), u.x * v.x - u.y * v.y)
    return Pair(z.x.call("atan2", side), _far(z, u.x * v.y - u.y * v.x, _sign(z.y)))


@_ufunc("arccos")
def _arccos(z: Pair) -> Pair:
    u, v = _sqrt(Pair(1 - z.x, -z.y)), _sqrt(Pair(z.x + 1, z.y))
    angle = _twice_angle(z, Pair(v.x, u.x), Pair(z.x, _mirrored(z.y)))
    return Pair(angle, _far(z, v.x * u.y - v.y * u.x, -_sign(z.y)))


@_ufunc("arccosh")
def _arccosh(z: Pair) -> Pair:
    u, v = _sqrt(Pair(z.x - 1, z.y)), _sqrt(Pair(z.x + 1, z.y))
    return Pair(_far(z, u.x * v.x + u.y * v.y, z.x.like(1)), _twice_angle(z, Pair(v.x, u.y), z))


@_ufunc("arctanh")
def _arctanh(z: Pair) -> Pair:
    z = Pair((z.y.apply(scalar.isinf) & z.x.apply(scalar.isnan)).choose(0, z.x), z.y)
    z = Pair(*(part.apply(scalar.isinf).choose(_sign(part) * _HUGE, part) for part in z))
    x = _mirrored(z.x)
    distance = _absolute(Pair(1 - x, z.y))
    # With `q = |1 + z| / |1 - z|`, this is `q - 1`. No square of the distance can vanish in it.
    excess = x / (_absolute(Pair(x + 1, z.y)) + distance) * 4 / distance
    real = excess.call("log1p") * _sign(z.x) * 0.5
    return Pair(real, (z.y * 2).call("atan2", (1 - x) * (x + 1) - z.y * z.y) * 0.5)


UFUNCS["sin"] = _turned(_sinh)
UFUNCS["cos"] = lambda z: _cosh(Pair(-z.y, z.x))
UFUNCS["tan"] = _turned(_tanh)
UFUNCS["arcsinh"] = _turned(_arcsin)
UFUNCS["arctan"] = _turned(_arctanh)
