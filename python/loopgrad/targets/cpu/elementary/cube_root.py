"""cbrt, from a guess that divides the bits of its argument by 3."""

from __future__ import annotations

import math

from loopgrad.dtypes import F64
from loopgrad.targets.cpu.elementary.terms import Term, branch, evaluate, product_and_error

_SERIES = 2 / 3, 2 / 9, 22 / 81, 38 / 243, 134 / 729
"""cbrt((1 + e) / (1 - e)) = 1 + e P(e)"""
_CENTRING = 0.0337  # In units of the exponent. The guess is then off by at most 3.2% either way.


def _guess(x: Term) -> Term:
    """The leading bits are divided as the low bits of a float, since vectors may not divide."""
    form = x.format
    carrier, shift = 2.0**form.fraction_bits, form.width - form.fraction_bits
    leading = ((x.reinterpreted() >> shift) | x.like(carrier).reinterpreted()).reinterpreted()
    offset = (2 * form.bias / 3 - _CENTRING) * 2.0 ** (form.fraction_bits - shift)
    return (
        leading.times_plus(1 / 3, 2 * carrier / 3 + offset).reinterpreted() << shift
    ).reinterpreted()


def _corrected(root: Term, e: Term, terms: int) -> Term:
    return (root * e).times_plus(evaluate(e, _SERIES[:terms]), root)


def _of_ordinary(cube: Term) -> Term:
    """The root of a positive number, whose cubes and their differences are far from the limits."""
    root = _guess(cube)
    if cube.element == F64:
        rough = root * root * root
        root = _corrected(root, (cube - rough) / (cube + rough), 3)
    square = root * root
    if cube.has_fma:
        excess, total = square.times_plus(-root, cube), square.times_plus(root, cube)
    else:
        rough, low = product_and_error(square, root)
        excess, total = (cube - rough) - low, cube + rough
    return _corrected(root, excess / total, 2 if cube.element == F64 else 5)


def _is_extreme(size: Term) -> Term:
    """Whether a number is huge, tiny or NaN. Its bits are in the same order as it is."""
    limit = 2.0 ** (size.format.bias - 2 * size.format.precision)
    low, high = (size.like(x).reinterpreted() for x in (1 / limit, limit))
    return (high - low).compare("ult", size.reinterpreted() - low)


def _mended(x: Term, found: Term) -> list[Term]:
    """Compute the extreme lanes again, scaled towards 1."""
    is_small, scale = (size := abs(x)) < 1, 2.0**x.format.precision
    root = _of_ordinary(size * x.like(scale**-3).unless(is_small, scale**3))
    root = root * x.like(scale).unless(is_small, 1 / scale).with_sign_of(x)
    return [found.unless(_is_extreme(size), x.unless((size > 0) & (size < math.inf), root))]


def cbrt(x: Term) -> Term:
    size, is_nonzero = abs(x), x.compare("ne", 0)
    found = x.unless(is_nonzero, _of_ordinary(size).with_sign_of(x))
    return branch(
        (_is_extreme(size) & is_nonzero).anywhere().expecting(False),
        lambda: x.call("cbrt.extreme", _mended, found, inline=False),
        lambda: [found],
    )[0]
