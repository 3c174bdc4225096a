"""asin, acos, atan and atan2. Each is some right angles, plus an odd polynomial."""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad.targets.cpu.elementary.coefficients import ASIN, ATAN, HALF_PI
from loopgrad.targets.cpu.elementary.terms import Term, evaluate, split


def _angle(right_angles: Term, t: Term, square: Term, coefficients: Sequence[float]) -> Term:
    """right_angles pi / 2 + t + t square P(square), for 0, 1 or 2 right angles."""
    high, low = split(HALF_PI, *[t.format.precision] * 2)
    first, *others = coefficients
    series = square.times_plus(evaluate(square, others), first)
    head = right_angles.times_plus(high, t)
    lost = t - right_angles.times_plus(-high, head)
    return head + (t * square).times_plus(series, right_angles.times_plus(low, lost))


def _halved(size: Term) -> tuple[Term, Term, Term]:
    """From 1/2 on, acos(size) = 2 asin(s). Returns where that is used, 2 s, and the square."""
    is_large, square = size > 0.5, size.times_plus(-0.5, 0.5)
    return is_large, square.apply("math.sqrt") * 2, (size * size).unless(is_large, square)


def asin(x: Term) -> Term:
    is_large, chord, square = _halved(size := abs(x))
    right_angles, t = x.like(0).unless(is_large, 1), size.unless(is_large, -chord)
    return _angle(right_angles, t, square, ASIN[x.element]).with_sign_of(x)


def acos(x: Term) -> Term:
    is_large, chord, square = _halved(abs(x))
    right_angles = x.like(1).unless(is_large, 1 - x.like(1).with_sign_of(x))
    t = (-x).unless(is_large, chord.with_sign_of(x))
    return _angle(right_angles, t, square, ASIN[x.element])


def atan(x: Term) -> Term:
    is_steep = (size := abs(x)) > 1
    t = size.unless(is_steep, -1 / size)
    return _angle(x.like(0).unless(is_steep, 1), t, t * t, ATAN[x.element]).with_sign_of(x)


def atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    is_steep, is_left = rise > run, x.reinterpreted() < 0
    t = rise.unless(is_steep, run) / run.unless(is_steep, rise)
    t = t.unless(rise.compare("eq", run), x.like(0).unless(run > 0, 1))  # Zeros or infinities.
    right_angles = x.like(0).unless(is_left, 2).unless(is_steep, 1)
    t = t.unless(is_steep ^ is_left, -t)
    return _angle(right_angles, t, t * t, ATAN[x.element]).with_sign_of(y)
