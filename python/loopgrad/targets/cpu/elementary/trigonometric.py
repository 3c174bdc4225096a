"""sin, cos and tan. The first two come from one function, so that they share their reduction."""

from __future__ import annotations

from loopgrad.dtypes import F32, F64
from loopgrad.targets.cpu.elementary.coefficients import COS, COT, HALF_PI, SIN
from loopgrad.targets.cpu.elementary.terms import Term, branch, evaluate, split
from loopgrad.targets.cpu.lowering import libm

# Where the nearest multiple of pi / 2 is the zeroth, or the first, however the quotient rounds.
_ZEROTH_UNTIL, _FIRST_FROM, _FIRST_UNTIL = 0.785, 0.786, 2.356


def _limit(x: Term) -> float:
    """The size up to which `_reduce` is accurate, even next to a multiple of pi / 2."""
    if x.element == F32:
        return 2.0**16
    return 2.0**32 if x.has_fma else 2.0**20


def _reduce(x: Term, k: Term) -> tuple[Term, Term]:
    """x - k pi / 2 with one rounding, and a far smaller term to add to it."""
    if x.has_fma:
        parts = split(HALF_PI, *[x.format.precision] * 3)
    elif x.element == F64:  # Each product is exact, and so are the first two differences.
        parts = split(HALF_PI, 33, 19, 33, 53)
    else:
        r, small = _reduce(x.to(F64), k.to(F64))
        return r.to(F32), small.to(F32)
    for part in parts[:-1]:
        x = k.times_plus(-part, x)
    return x, k * -parts[-1]


def _near_zero(r: Term, small: Term) -> list[Term]:
    """The sine and the cosine of r + small, for |r| up to about pi / 4."""
    sines, cosines = SIN[r.element], COS[r.element]
    square = r * r
    cube, fourth = r * square, square * square
    low = cube.times_plus(evaluate(square, sines[:2]), small)
    sine = r + (cube * fourth).times_plus(evaluate(square, sines[2:]), low)
    low = fourth.times_plus(evaluate(square, cosines[:2]), square * -0.5)
    cosine = (fourth * fourth).times_plus(evaluate(square, cosines[2:]), low) + 1
    return [sine, cosine]


def _flipped(x: Term, sign: Term) -> Term:
    """x, negated where the top bit of `sign` is set."""
    return (x.reinterpreted() ^ (sign & -(1 << (x.format.width - 1)))).reinterpreted()


def _by_quadrant(x: Term) -> list[Term]:
    form = x.format
    rounded = x.times_plus(float(1 / HALF_PI), form.rounder)
    sine, cosine = _near_zero(*_reduce(x, rounded - form.rounder))
    quadrant = rounded.reinterpreted() << (form.width - 2)
    is_odd = (quadrant << 1) < 0
    return [
        _flipped(sine.unless(is_odd, cosine), quadrant),
        _flipped(cosine.unless(is_odd, sine), quadrant + (1 << (form.width - 2))),
    ]


def _mended(name: str, x: Term, found: Term) -> list[Term]:
    """Replace the lanes beyond the limit by the C library's results.

    Each has a function of its own, or LLVM would call sincos, which may round differently.
    """

    def mend(x: Term, found: Term) -> list[Term]:
        exact = x.of(libm.call(x.b, x.library, f"math.{name}", [x.value]))
        return [found.unless(abs(x) > _limit(x), exact)]

    return x.call(f"{name}.huge", mend, found, inline=False)


def _mend_huge(x: Term, sine: Term, cosine: Term) -> list[Term]:
    return [*_mended("sin", x, sine), *_mended("cos", x, cosine)]


def _of_vector(x: Term) -> list[Term]:
    sine, cosine = _by_quadrant(x)
    found = [sine.unless(x.compare("eq", 0), x), cosine]  # The polynomial loses the sign of zero.
    is_huge = (abs(x) > _limit(x)).anywhere()
    return branch(is_huge.expecting(False), lambda: _mend_huge(x, *found), lambda: found)


def _of_scalar(x: Term) -> list[Term]:
    """As `_of_vector`. Most angles are small, and predicted branches find their quadrant."""
    size = abs(x)

    def zeroth() -> list[Term]:
        is_zero = x.compare("eq", 0).expecting(False)
        return branch(is_zero, lambda: [x, x.like(1)], lambda: _near_zero(x, x.like(-0.0)))

    def first() -> list[Term]:
        sine, cosine = _near_zero(*_reduce(size, x.like(1)))
        return [cosine.with_sign_of(x), -sine]

    def other() -> list[Term]:
        is_huge = (size > _limit(x)).expecting(False)
        return branch(is_huge, lambda: _mend_huge(x, x, x), lambda: _by_quadrant(x))

    is_first = (size > _FIRST_FROM) & (size < _FIRST_UNTIL)
    return branch(size < _ZEROTH_UNTIL, zeroth, lambda: branch(is_first, first, other))


def _both(x: Term) -> list[Term]:
    return x.call("sincos", _of_scalar if x.is_scalar else _of_vector, inline=True)


def sin(x: Term) -> Term:
    return _both(x)[0]


def cos(x: Term) -> Term:
    return _both(x)[1]


def tan(x: Term) -> Term:
    """With cot r = 1 / r + c, it is r - r^2 c / (1 + r c) in an even quadrant, or else -cot r."""
    rounded = x.times_plus(float(1 / HALF_PI), x.format.rounder)
    r, small = _reduce(x, rounded - x.format.rounder)
    r = r + small
    is_odd, square = (rounded.reinterpreted() << (x.format.width - 1)) < 0, r * r
    first, *others = COT[x.element]
    minus_c = -r * square.times_plus(evaluate(square, others), first)
    quotient = (square * minus_c).unless(is_odd, -1) / minus_c.times_plus(-r, 1).unless(is_odd, r)
    found = (quotient + r.unless(is_odd, minus_c)).unless(x.compare("eq", 0), x)
    is_huge = (abs(x) > _limit(x)).anywhere()
    return branch(is_huge.expecting(False), lambda: _mended("tan", x, found), lambda: [found])[0]
