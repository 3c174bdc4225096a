"""The derivatives of scalar operations. To add one, add a row.

A rule takes a tangent, the result and the operands, and gives the tangent times the partial
derivative for one operand. A map from one number to one number is its own transpose, so reverse
mode applies the same rule to a cotangent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ops.terms import Term


def _signed(t: Term, x: Term) -> Term:
    """`t` times the sign of `x`, which is zero at zero and NaN at NaN."""
    rest = x.where(x.test("nan", x))
    return t.where(x.test("gt", 0), (-t).where(x.test("lt", 0), rest))


def _extremum(t: Term, y: Term, x: Term, other: Term) -> Term:
    """The share of `x` in a maximum or minimum `y`. A tie is split evenly."""
    share = (t * 0.5).where(x.test("eq", other), t)
    return share.where(x.test("eq", y), y.where(y.test("nan", y)))


def _over(t: Term, divisor: Term) -> Term:
    """`t / divisor`. All quotients by a square root share the division in that root's own rule.

    A root is never so near to zero that its reciprocal would overflow.
    """
    is_root = walk.definer(divisor.value, "math.sqrt") is not None
    return t * (0.5 / divisor * 2) if is_root else t / divisor


def _power_base(t: Term, y: Term, x: Term, n: Term) -> Term:
    known = t.b.known(n.value)
    if known is None:
        # With a zero exponent the derivative is 0 even at x == 0, where x ** -1 is infinite.
        singular = t.b.both(n.test("eq", 0), x.test("eq", 0))
        return t * (n * x.unless(singular, 1).call("powf", n - 1))
    if known in (0, 1):
        return t if known else Term(t.b, t.b.like(0, t.value))
    lower = x if known == 2 else x.call("powf", Term(t.b, t.b.like(known - 1, x.value)))
    return t * (lower * known)


def _over_squares(t: Term, side: Term, other: Term) -> Term:
    """`t * side / (side² + other²)`, without the squares, which can overflow or vanish."""
    leads = side.call("absf").test("gt", other.call("absf"))
    larger = side.where(leads, other)
    ratio = other.where(leads, side) / larger
    return t * (ratio.unless(leads, 1) / (larger * (ratio * ratio + 1)))


_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_EXTREMUM = _extremum, lambda t, y, u, v: _extremum(t, y, v, u)

RULES: dict[str, tuple[Callable[..., Term] | None, ...]] = {
    "arith.addf": (lambda t, *_: t, lambda t, *_: t),
    "arith.subf": (lambda t, *_: t, lambda t, *_: -t),
    "arith.negf": (lambda t, *_: -t,),
    "arith.mulf": (lambda t, y, u, v: t * v, lambda t, y, u, v: t * u),
    "arith.divf": (lambda t, y, u, v: _over(t, v), lambda t, y, u, v: -_over(t, v) * y),
    "arith.remf": (lambda t, *_: t, lambda t, y, u, v: t * ((y - u) / v).call("roundeven")),
    "arith.extf": (lambda t, *_: t,),
    "arith.truncf": (lambda t, *_: t,),
    "arith.select": (
        None,
        lambda t, y, c, *_: t.where(c.value),
        lambda t, y, c, *_: t.unless(c.value),
    ),
    **{f"arith.{name}": _EXTREMUM for name in ("maximumf", "minimumf", "maxnumf", "minnumf")},
    **{f"math.{name}": (None,) for name in ("floor", "ceil", "trunc", "round", "roundeven")},
    "diff.stop_gradient": (None,),
    "math.absf": (lambda t, y, x: _signed(t, x),),
    "math.copysign": (lambda t, y, u, v: _signed(_signed(t, u), y), None),
    "math.fma": (lambda t, y, u, v, w: t * v, lambda t, y, u, v, w: t * u, lambda t, *_: t),
    "math.sqrt": (lambda t, y, x: t * (0.5 / y),),
    "math.rsqrt": (lambda t, y, x: t * (y * -0.5 / x),),
    "math.cbrt": (lambda t, y, x: t / (y * y * 3),),
    "math.powf": (
        _power_base,
        lambda t, y, x, n: t * (y * x.unless(x.test("eq", 0), 1).call("log")),
    ),
    "math.exp": (lambda t, y, x: t * y,),
    "math.exp2": (lambda t, y, x: t * (y * _LN2),),
    "math.expm1": (lambda t, y, x: t * x.call("exp"),),
    "math.log": (lambda t, y, x: t / x,),
    "math.log2": (lambda t, y, x: t / (x * _LN2),),
    "math.log10": (lambda t, y, x: t / (x * _LN10),),
    "math.log1p": (lambda t, y, x: t / (x + 1),),
    "math.sin": (lambda t, y, x: t * x.call("cos"),),
    "math.cos": (lambda t, y, x: -t * x.call("sin"),),
    "math.tan": (lambda t, y, x: t * (y * y + 1),),
    "math.asin": (lambda t, y, x: t / ((1 - x) * (x + 1)).call("sqrt"),),
    "math.acos": (lambda t, y, x: -t / ((1 - x) * (x + 1)).call("sqrt"),),
    "math.atan": (lambda t, y, x: t / (x * x + 1),),
    "math.atan2": (
        lambda t, y, u, v: _over_squares(t, v, u),
        lambda t, y, u, v: _over_squares(-t, u, v),
    ),
    "math.sinh": (lambda t, y, x: t * x.call("cosh"),),
    "math.cosh": (lambda t, y, x: t * x.call("sinh"),),
    "math.tanh": (lambda t, y, x: t * ((1 - y) * (y + 1)),),
    "math.asinh": (lambda t, y, x: t / y.call("cosh"),),
    "math.acosh": (lambda t, y, x: t / y.call("sinh"),),
    "math.atanh": (lambda t, y, x: t / ((1 - x) * (x + 1)),),
    "math.erf": (lambda t, y, x: t * ((-(x * x)).call("exp") * _ERF),),
    "math.erfc": (lambda t, y, x: t * ((-(x * x)).call("exp") * -_ERF),),
}
"""A rule for each operand. None stands for a derivative of zero."""


def partial(
    b: Builder, name: str, number: int, t: ir.Value, result: ir.Value, operands: Sequence[ir.Value]
) -> ir.Value:
    """`t` times the derivative of an op's result by one operand. It has the type of `t`."""
    rule = RULES[name][number]
    assert rule is not None
    return rule(*(Term(b, value) for value in (t, result, *operands))).value
