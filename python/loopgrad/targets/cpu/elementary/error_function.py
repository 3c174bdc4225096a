"""erf."""

from __future__ import annotations

from loopgrad.targets.cpu.elementary.coefficients import ERF, ERF_TAIL
from loopgrad.targets.cpu.elementary.exponential import exponential
from loopgrad.targets.cpu.elementary.terms import Term, branch, evaluate

# From here on erf rounds to 1. The tail's polynomial is fitted up to this point.
_SATURATED = {"f32": 4, "f64": 6}


def _leading_last(x: Term, coefficients: tuple[float, ...]) -> Term:
    """A polynomial whose two largest terms are added last, by Horner's rule, to round less."""
    first, second, *rest = coefficients
    return x.times_plus(x.times_plus(evaluate(x, rest), second), first)


def _near_zero(size: Term) -> Term:
    return size.times_plus(_leading_last(size * size, ERF[size.element]), size)


def _tail(size: Term) -> Term:
    t = size.at_most(_SATURATED[size.element]) - 1
    return 1 - exponential(_leading_last(t, ERF_TAIL[size.element])).ordinary()


def erf(x: Term) -> Term:
    size = abs(x)
    if x.is_scalar:
        (found,) = branch(size < 1, lambda: [_near_zero(size)], lambda: [_tail(size)])
    else:
        found = _tail(size).unless(size < 1, _near_zero(size))
    return found.with_sign_of(x)
