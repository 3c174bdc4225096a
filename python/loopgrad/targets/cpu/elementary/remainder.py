"""fmod, whose result is exact."""

from __future__ import annotations

from loopgrad.targets.cpu.elementary.terms import Term, branch
from loopgrad.targets.cpu.lowering import libm


def _by_library(x: Term, y: Term) -> list[Term]:
    return [x.of(libm.call(x.b, x.library, "arith.remf", [x.value, y.value]))]


def fmod(x: Term, y: Term) -> Term:
    """While the rounded quotient is at most 1 too large, an FMA gives the remainder exactly."""
    if not x.has_fma:
        return _by_library(x, y)[0]
    size, divisor = abs(x), abs(y)
    quotient = (size / divisor).apply("math.trunc")
    rest = quotient.times_plus(-divisor, size)
    found = rest.unless(rest < 0, rest + divisor).unless(size < divisor, size).with_sign_of(x)
    is_huge = (quotient > 2.0**x.format.fraction_bits).anywhere()
    return branch(is_huge.expecting(False), lambda: _by_library(x, y), lambda: [found])[0]
