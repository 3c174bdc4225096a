"""cbrt, from a guess that divides the bits of its argument by 3."""

from __future__ import annotations

import math

from loopgrad.dtypes import F64
from loopgrad.targets.cpu.elementary.terms import Term, evaluate, product_and_error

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


def cbrt(x: Term) -> Term:
    # Scaling towards 1 keeps cubes and their differences far from overflow and underflow.
    is_small, scale = (size := abs(x)) < 1, 2.0**x.format.precision
    cube = size * x.like(scale**-3).unless(is_small, scale**3)
    root = _guess(cube)
    if x.element == F64:
        rough = root * root * root
        root = _corrected(root, (cube - rough) / (cube + rough), 3)
    rough, low = product_and_error(root * root, root)
    root = _corrected(root, ((cube - rough) - low) / (cube + rough), 2 if x.element == F64 else 5)
    found = root * x.like(scale).unless(is_small, 1 / scale).with_sign_of(x)
    return x.unless((size > 0) & (size < math.inf), found)
