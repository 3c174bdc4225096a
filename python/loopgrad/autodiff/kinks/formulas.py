"""Deciding whether the kinks in a formula cancel, as those of the stable softplus do.

A *switch* is a quantity whose sign decides a piece: the operand of `abs`, or the difference that a
maximum or a comparison looks at. With the side of each switch fixed, a formula is analytic. It is
smooth across a switch if the pieces for both sides are one function, and two analytic functions
that agree at random points are the same (identity testing). The points come from a fixed seed.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from loopgrad.autodiff.kinks.elements import Element

_Samples = np.ndarray[Any, np.dtype[np.float64]]

_SAMPLES, _WITNESSES = 64, 4
_TOLERANCE = 1e-6  # Constants such as 0.1 and 10 are each other's inverse only up to rounding.
_NOISE = 1e-13
_NEAR, _SLOPE_TOLERANCE = 1e-8, 1e-3  # For difference quotients beside a tie.
_RADIUS, _AROUND = 3e-3, 16  # The circle on which a formula is sampled for its Taylor coefficients.
_SMALL = 1e-3  # Its square is still well above the rounding error.

_NAMES = {name: name for name in "exp exp2 expm1 log log2 log10 log1p sqrt".split()}
_NAMES |= {name: name for name in "sin cos tan sinh cosh tanh".split()} | {"powf": "power"}
_NAMES |= {f"a{name}": f"arc{name}" for name in "sin tan sinh tanh".split()}
ANALYTIC: dict[str, Callable[..., Any]] = {
    **{f"math.{name}": getattr(np, ufunc) for name, ufunc in _NAMES.items()},
    **dict.fromkeys(("arith.extf", "arith.truncf", "arith.uitofp"), np.positive),
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.andi": np.minimum,
    "arith.ori": np.maximum,
    "arith.cmpi": lambda x, y: 1.0 * (x == y),
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "arith.select": np.where,
}
MAXIMA, MINIMA = ("arith.maximumf", "arith.maxnumf"), ("arith.minimumf", "arith.minnumf")
KINKS = ("math.absf", *MAXIMA, *MINIMA)
STEPS = "sign", "heaviside"
"""At a tie, these have a third value, which is that of neither side."""
ORDERINGS = "gt", "ge", "lt", "le"


@dataclass(eq=False)
class Term:
    """One number in a formula. Without a `name`, it is a constant or an unknown."""

    name: str | None = None
    """That of an op, one of `STEPS` or `ORDERINGS`, or "sum" for a sum over `key`."""
    operands: Sequence[Term] = ()
    op: ir.Operation | None = None
    key: object = None
    constant: float | None = None
    is_boolean: bool = False
    through: list[ir.Operation] = field(default_factory=list)
    """The ops that hand on or hold its value."""
    element: Element = field(init=False)
    """The earliest name of its value."""


class _State(enum.Enum):
    CONSTANT = "does not depend on the switch's side"
    KINKED = "differs between the sides"
    SMOOTH = "depends on kinks that cancel"


class _Switch(NamedTuple):
    values: _Samples
    sides: _Samples
    """The side that each sample takes, as 1 or -1. It need not be the sign of the value."""


class Smoothing(NamedTuple):
    """How to rewrite a formula that is smooth across a switch."""

    sides: dict[ir.Operation, bool]
    """For each kink, whether a tie must count as a positive value of its own switch."""
    terms: list[Term]
    """The terms that depend on those kinks."""

    @property
    def has_steps(self) -> bool:
        return any(term.name in STEPS and term.op in self.sides for term in self.terms)


def _is_multiple(values: _Samples, of: _Samples) -> int:
    """The sign of the constant ratio between two switches, or 0 if there is none."""
    ratios = (values / of)[np.isfinite(values / of)]
    if len(ratios) < _WITNESSES or not np.allclose(ratios, ratios[0], rtol=_TOLERANCE, atol=0):
        return 0
    return int(np.sign(ratios[0]))


class Formula:
    def __init__(self, root: Term) -> None:
        self._random = np.random.default_rng(0)
        self._values: dict[Term, _Samples] = {}
        """Each term comes after its operands."""
        self._switches: list[_Switch] = []
        self._switch_of: dict[Term, tuple[int, int]] = {}
        """The number of a term's switch, and -1 if the term looks at its negative."""
        self._weights: dict[object, _Samples] = {}
        self._root = root
        with np.errstate(all="ignore"):
            self._sample(root)

    def _signs(self) -> _Samples:
        return self._random.choice([-1.0, 1.0], _SAMPLES)

    def _unknown(self) -> _Samples:
        """Half of the samples are positive throughout, for the sake of roots and logarithms."""
        sizes = 10 ** self._random.uniform(-1.5, 0.3, _SAMPLES)
        return np.where(np.arange(_SAMPLES) % 2, sizes, sizes * self._signs())

    def _find_switch(self, values: _Samples) -> tuple[int, int]:
        for number, switch in enumerate(self._switches):
            if sign := _is_multiple(values, switch.values):
                return number, sign
        self._switches.append(_Switch(values, self._signs()))
        return len(self._switches) - 1, 1

    def _sample(self, term: Term) -> _Samples:
        if term not in self._values:
            given = list(map(self._sample, term.operands))
            if term.name in (*KINKS, *STEPS, *ORDERINGS):
                self._switch_of[term] = self._find_switch(given[0] - sum(given[1:]))
            elif term.name == "sum" and term.key not in self._weights:
                self._weights[term.key] = self._unknown()
            if term.name is not None:
                found = self._apply(term, given)
            elif term.constant is not None:
                found = np.full(_SAMPLES, float(term.constant))
            else:
                found = (self._signs() + 1) / 2 if term.is_boolean else self._unknown()
            self._values[term] = found
        return self._values[term]

    def _apply(self, term: Term, given: Sequence[_Samples], flipped: int | None = None) -> Any:
        """A term from its operands, with one switch on the other side."""
        if term.name == "sum":  # All that matters is that it is linear.
            return self._weights[term.key] * given[0]
        if term.name in ANALYTIC:
            return ANALYTIC[term.name](*given)
        number, sign = self._switch_of[term]
        sides = self._switches[number].sides * (-sign if number == flipped else sign)
        if term.name == "math.absf":
            return sides * given[0]
        if term.name == "sign":
            return sides
        if term.name in (*ORDERINGS, "heaviside"):
            return (1 + sides if term.name in ("gt", "ge", "heaviside") else 1 - sides) / 2
        return np.where((sides > 0) == (term.name in MAXIMA), *given)

    def _cancels(self, term: Term, other: dict[Term, _Samples], kinked: Term) -> bool:
        """Whether a term is the same on both sides, although its operand `kinked` is not.

        The change is measured against what that operand alone would cause, so that a small kink
        beside a large value does not pass for none.
        """
        given = [self._values[x] for x in term.operands]
        exponent = term.operands[-1].constant if term.name == "math.powf" else None
        if term.name in ("math.cos", "math.cosh") or (exponent is not None and exponent % 2 == 0):
            change, effect = abs(given[0] + other[kinked]), abs(given[0])
        else:
            alone = [*given]
            alone[term.operands.index(kinked)] = other[kinked]
            change, effect = (
                abs(x - self._values[term]) for x in (other[term], self._apply(term, alone))
            )
        noise = _NOISE * (abs(self._values[term]) + sum(map(abs, given)))
        valid = np.isfinite(change + effect + noise)
        agrees = np.all(change <= _TOLERANCE * effect + noise, where=valid)
        return bool(agrees and np.sum(valid & (_TOLERANCE * effect > noise)) >= _WITNESSES)

    def _beside_tie(self, number: int, scale: float, *, is_flipped: bool = False) -> _Samples:
        """The formula's values with the absolute values of one switch scaled down."""
        found: dict[Term, _Samples] = {}
        for term, values in self._values.items():
            given = [found[x] for x in term.operands]
            if term.name == "math.absf" and self._switch_of[term][0] == number:
                values = scale * abs(given[0])
            elif term.name is not None:
                values = self._apply(term, given, number if is_flipped else None)
            found[term] = values
        return found[self._root]

    def _is_odd_with_slope(self, number: int, own: Collection[Term]) -> bool:
        """Whether it is `sign(x) * f(abs(x))`, where `f` passes through 0 with a slope.

        Its first derivative then exists, even if a higher one jumps, as that of `log1p` does.
        """
        if self._root.name != "arith.mulf" or {x.name for x in own} != {"sign", "math.absf"}:
            return False
        near, farther = (self._beside_tie(number, k * _NEAR) for k in (1, 2))
        opposite = self._beside_tie(number, _NEAR, is_flipped=True)
        is_odd = np.allclose(opposite, -near, rtol=_TOLERANCE, atol=0, equal_nan=True)
        has_slope = abs(farther - 2 * near) < _SLOPE_TOLERANCE * abs(near)
        return bool(is_odd and has_slope.sum() >= _WITNESSES)

    def _near_zero(self, switch: Term, side: int) -> _Samples:
        """The formula's values with a switch scaled down, and `abs` of it as `side` times it."""
        found: dict[Term, _Samples] = {}
        for term, values in self._values.items():
            given = [found[x] for x in term.operands]
            if term.name == "math.absf" and term.operands[0] is switch:
                values = side * given[0]
            elif term.name is not None:
                values = self._apply(term, given)
            found[term] = _SMALL * values if term is switch else values
        return found[self._root]

    def _is_smoother_than_rule(self, own: Collection[Term]) -> bool:
        """Whether the sides agree to a higher order than the rule for `abs` at 0 gets right.

        That rule takes `abs` for a constant. It makes the curvature of `(1 + r) * exp(-r)` zero,
        although only the third derivative jumps.
        """
        switch, *others = {x.operands[0] for x in own}
        if others or {x.name for x in own} != {"math.absf"}:
            return False
        above, ruled, below = (self._near_zero(switch, side) for side in (1, 0, -1))
        error, jump = abs(above - ruled), abs(above - below)
        seen = error > 1e3 * _NOISE * abs(above)
        return bool(seen.sum() >= _WITNESSES and np.all(jump < 0.1 * error, where=seen))

    def _across(self, number: int, partly: bool) -> Smoothing | None:
        own = {term: sign for term, (k, sign) in self._switch_of.items() if k == number}
        other, states = dict(self._values), dict.fromkeys(self._values, _State.CONSTANT)
        for term in self._values:
            moving = [x for x in term.operands if states[x] != _State.CONSTANT]
            if term in own or moving:
                other[term] = self._apply(term, [other[x] for x in term.operands], number)
                kinked = [x for x in moving if states[x] == _State.KINKED]
                remains = term in own or (kinked and not self._cancels(term, other, kinked[0]))
                states[term] = _State.KINKED if remains else _State.SMOOTH
        # The kinks must take the side that the comparisons take at a tie, since those stay.
        taken = {(x.name in ("ge", "lt")) == (own[x] > 0) for x in own if x.name in ORDERINGS}
        # In `where(x > 0, x, expm1(minimum(x, 0)))`, the kink is seen from one side only.
        test, *choices = self._root.operands
        is_guarded = self._root.name == "arith.select" and test in own
        is_guarded = is_guarded and [states[x] for x in choices].count(_State.KINKED) == 1
        is_smooth = states[self._root] == _State.SMOOTH
        is_smooth = is_smooth or (partly and self._is_odd_with_slope(number, own))
        is_smooth = is_smooth or (partly and self._is_smoother_than_rule(own))
        if not (is_smooth or is_guarded) or len(taken) > 1:
            return None
        side = taken != {False}
        sides = {x.op: side == (sign > 0) for x, sign in own.items() if x.name not in ORDERINGS}
        return Smoothing(sides, [x for x, state in states.items() if state != _State.CONSTANT])

    def values_of(self, term: Term) -> _Samples:
        return self._values[term]

    def smoothings(self, *, partly: bool = False) -> list[Smoothing]:
        """One for each switch whose kinks cancel. `partly` adds those of low orders."""
        numbers = {k for term, (k, _) in self._switch_of.items() if term.name not in ORDERINGS}
        with np.errstate(all="ignore"):
            found = [self._across(k, partly) for k in sorted(numbers)]
        return [each for each in found if each is not None]


def are_equal(terms: Sequence[Term]) -> bool:
    """Whether some formulas are one function."""
    first, *others = terms
    differences = [Term("arith.subf", [x, first]) for x in others]
    for difference in differences:
        formula = Formula(difference)
        error, size = abs(formula.values_of(difference)), abs(formula.values_of(first))
        valid = np.isfinite(error + size)
        if valid.sum() < _WITNESSES or not np.all(error <= _NOISE * size, where=valid):
            return False
    return True


def _piece(term: Term, given: Sequence[Any], at_zero: Sequence[Any]) -> Any:
    """A term from its operands, on the side of its switch that the operands `at_zero` choose."""
    if term.name in ("arith.andi", "arith.ori", "arith.cmpi"):
        return ANALYTIC[term.name](*at_zero)
    if term.name in ANALYTIC:
        return ANALYTIC[term.name](*given)
    side = np.sign(at_zero[0] - sum(at_zero[1:]))
    side = np.where(side == 0, np.nan, side)
    if term.name in ("math.absf", "sign"):
        return side * (1 if term.name == "sign" else given[0])
    if term.name in (*ORDERINGS, "heaviside"):
        return (1 + side if term.name in ("gt", "ge", "heaviside") else 1 - side) / 2
    return np.where((side > 0) == (term.name in MAXIMA), *given) * abs(side)


def lowest_power(terms: Sequence[Term], variables: Collection[Term]) -> int | None:
    """The first power in the last term's Taylor series, as the variables all leave 0 together.

    The coefficients come from Cauchy's integral formula. `terms` are in order.
    """
    formula, circle = Formula(terms[-1]), np.exp(2j * np.pi * np.arange(_AROUND) / _AROUND)
    at_zero: dict[Term, Any] = dict.fromkeys(variables, np.zeros(_SAMPLES))
    around: dict[Term, Any] = dict.fromkeys(variables, _RADIUS * np.outer(circle, [1] * _SAMPLES))
    with np.errstate(all="ignore"):
        for term in terms:
            if any(x in around for x in term.operands):
                fixed = [at_zero.get(x, formula.values_of(x)) for x in term.operands]
                given = [around.get(x, y) for x, y in zip(term.operands, fixed, strict=True)]
                at_zero[term] = _piece(term, fixed, fixed)
                around[term] = _piece(term, given, fixed) + 0 * around[next(iter(variables))]
        sizes = abs(np.fft.fft(around[terms[-1]] - at_zero[terms[-1]], axis=0)) / _AROUND
        noise = _NOISE * sum(abs(x).max(axis=0) for x in around.values())
        sizes[1] -= _TOLERANCE * sum(abs(x[0] - x[_AROUND // 2]) for x in around.values())
        # Negative powers show a pole or a branch point.
        valid = np.isfinite(sizes.sum(axis=0) + noise) & (sizes[[0, -1]].max(axis=0) <= noise)
        seen = ((sizes > noise) & valid)[1 : _AROUND // 2].sum(axis=1)
    first = int(np.argmax(seen > 0))
    return first + 1 if seen[first] >= _WITNESSES else None
