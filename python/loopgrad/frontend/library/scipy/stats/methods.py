"""The methods of distributions of one variable: `loc` and `scale`, supports and bad parameters."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from loopgrad.frontend.library import native
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.library.scipy.stats import continuous, discrete
from loopgrad.frontend.library.scipy.stats.family import Family, log_of_tail
from loopgrad.frontend.library.scipy.stats.frozen import Frozen, attribute
from loopgrad.frontend.library.special.rules import choose
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.values import Traced
from loopgrad.support import trees

_FAMILIES = {
    type(getattr(stats, name)): family
    for name, family in (continuous.FAMILIES | discrete.FAMILIES).items()
}


def _wide(value: Any) -> Any:
    return FUNCTIONS[np.float64](operand(value))


def _unless(condition: Any, instead: Any, value: Any) -> Any:
    """As `choose`, but most conditions here are constants."""
    return value if condition is np.False_ else choose(condition, instead, value)


def _is_infinite(bound: Any) -> bool:
    return isinstance(bound, float) and math.isinf(bound)


class _Distribution:
    """A family with its parameters. SciPy computes in float64, and gives NaN for bad parameters.

    Bad parameters and points outside the support are replaced before a formula sees them, so that
    they put no NaN into the derivatives of the other elements' results.
    """

    def __init__(self, dist: Any, family: Family, args: Any, kwargs: Any) -> None:
        self.family, self.is_discrete = family, isinstance(dist, stats.rv_discrete)
        shapes, loc, scale = dist._parse_args(*args, **kwargs)
        self.loc, scale, *shapes = map(_wide, (loc, scale, *shapes))
        is_misshapen = ~family.is_valid(*shapes)
        self.is_bad = is_misshapen | ~(scale > 0)
        self.scale = _unless(~(scale > 0), 1, scale)
        pairs = zip(family.valid_shapes, shapes, strict=False)
        self.shapes = [_unless(is_misshapen, *pair) for pair in pairs]
        self.low, self.high = family.support(*self.shapes)

    def _standard(self, x: Any) -> Any:
        return (_wide(x) - self.loc) / self.scale

    def _inside(self, z: Any, is_outside: Any) -> Any:
        if _is_infinite(self.low) or self.is_discrete:
            return _unless(is_outside, self.low if self.is_discrete else 0, z)
        start = choose(np.isinf(self.low), np.minimum(self.high, 0) - 1, self.low)
        return choose(is_outside, start + np.minimum(self.high - start, 1) / 2, z)

    def _checked(self, z: Any, found: Any) -> Any:
        """A product, unlike a choice, makes the derivatives NaN too."""
        return found * choose(self.is_bad | np.isnan(z), math.nan, 1.0)

    def density(self, x: Any, *, is_log: bool) -> Any:
        z, is_outside = self._standard(x), np.False_
        if not _is_infinite(self.low):
            is_outside = (z <= self.low if self.family.is_open else z < self.low) | (z > self.high)
        if self.is_discrete:
            is_outside |= z != np.floor(z)
        inside, factor = self._inside(z, is_outside), 1.0
        log = self.family.log_density(inside, *self.shapes) - np.log(self.scale)
        if self.family.powers:
            u, *exponents = self.family.powers(inside, *self.shapes)
            sides = (u, u, special.xlogy), (1 - u, -u, special.xlog1py)
            for exponent, (base, argument, term) in zip(exponents, sides, strict=False):
                if not is_log:
                    factor = factor * choose(base == 0, base, 1) ** exponent
                    exponent = choose(base == 0, 0, exponent)
                log = log + term(exponent, argument)
        found = log if is_log else factor * np.exp(log)
        return self._checked(z, _unless(is_outside, -math.inf if is_log else 0, found))

    def tail(self, x: Any, *, is_upper: bool, is_log: bool) -> Any:
        family, z = self.family, self._standard(x)
        is_below, is_above = z < self.low if self.is_discrete else z <= self.low, z >= self.high
        inside = self._inside(z, is_below | is_above)
        if self.is_discrete:  # As an integer, it needs no derivative.
            inside = np.minimum(choose(np.isnan(z), self.low, inside), 2.0**62).astype(np.int64)
        own, other = (family.sf, family.cdf) if is_upper else (family.cdf, family.sf)
        assert own and other
        if is_log and (log := family.logsf if is_upper else family.logcdf):
            found = log(inside, *self.shapes)
        else:
            found = own(inside, *self.shapes)
            found = log_of_tail(found, other(inside, *self.shapes)) if is_log else found
        ends = (-math.inf, 0.0) if is_log else (0.0, 1.0)
        found = choose(is_below, ends[is_upper], choose(is_above, ends[not is_upper], found))
        return self._checked(z, found)

    def quantile(self, q: Any, *, is_upper: bool) -> Any:
        q, formula = _wide(q), self.family.isf if is_upper else self.family.ppf
        assert formula
        is_inside, ends = (q > 0) & (q < 1), (self.low, self.high)
        edge = choose(q == 0, ends[is_upper], choose(q == 1, ends[not is_upper], math.nan))
        found = choose(is_inside, formula(choose(is_inside, q, 0.5), *self.shapes), edge)
        return self._checked(q, found * self.scale + self.loc)

    def median(self) -> Any:
        return self.quantile(0.5, is_upper=False)

    def interval(self, confidence: Any) -> Any:
        share = _wide(confidence)
        require(
            np.logical_not((share < 0) | (share > 1)),
            ValueError,
            "`confidence` must be from 0 to 1",
        )
        return tuple(self.quantile((1 + side * share) / 2, is_upper=False) for side in (-1, 1))

    def moment(self, *, name: str) -> Any:
        assert self.family.moments
        mean, variance = self.family.moments(*self.shapes)
        if name == "mean":
            return self._checked(self.loc, mean * self.scale + self.loc)
        spread = variance * self.scale**2 if name == "var" else np.sqrt(variance) * self.scale
        return self._checked(self.loc, spread)


_METHODS: dict[str, tuple[str, Callable[..., Any]]] = {
    **dict.fromkeys(
        ("pdf", "pmf"), ("log_density", functools.partial(_Distribution.density, is_log=False))
    ),
    **dict.fromkeys(
        ("logpdf", "logpmf"), ("log_density", functools.partial(_Distribution.density, is_log=True))
    ),
    **{
        log + name: (
            name,
            functools.partial(_Distribution.tail, is_upper=name == "sf", is_log=bool(log)),
        )
        for log in ("", "log")
        for name in ("cdf", "sf")
    },
    "ppf": ("ppf", functools.partial(_Distribution.quantile, is_upper=False)),
    "median": ("ppf", _Distribution.median),
    "interval": ("ppf", _Distribution.interval),
    "isf": ("isf", functools.partial(_Distribution.quantile, is_upper=True)),
    **{
        name: ("moments", functools.partial(_Distribution.moment, name=name))
        for name in ("mean", "var", "std")
    },
}
"""For each method, the formula that a family needs for it, and its code."""
_POINTS = {"ppf": "q", "isf": "q", "interval": "confidence"}
"""The name of the first parameter, where it is not the usual one."""


def _method(name: str, dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    (needed, code), family = _METHODS[name], _FAMILIES.get(type(dist))
    is_traced = any(isinstance(x, Traced) for x in trees.leaves((args, kwargs)))
    if not (family and getattr(family, needed) and is_traced):
        original = getattr(dist, name)
        return native.fold(original, args, kwargs, unsupported(original))
    point = _POINTS.get(name, "k" if isinstance(dist, stats.rv_discrete) else "x")
    count = int(needed != "moments" and name != "median")
    args = (kwargs.pop(point), *args) if count and point in kwargs else args
    with np.errstate(all="ignore"):
        return code(_Distribution(dist, family, args[count:], kwargs), *args[:count])


def _of_outside_object(name: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    dist, given, named = (attribute(frozen, part) for part in ("dist", "args", "kwds"))
    return Frozen.of(dist, *given, **named).call(name, *args, **kwargs)


for _name in _METHODS:
    for _dist in stats.norm, stats.poisson(1).dist:
        if _function := getattr(type(_dist), _name, None):
            FUNCTIONS[_function] = functools.partial(_method, _name)

for _frozen in type(stats.norm()), type(stats.poisson(1)):
    for _name in dir(_frozen):
        if not _name.startswith("_") and callable(_function := getattr(_frozen, _name)):
            FUNCTIONS[_function] = functools.partial(_of_outside_object, _name)

for _name in continuous.FAMILIES | discrete.FAMILIES:
    FUNCTIONS[getattr(stats, _name)] = functools.partial(Frozen.of, getattr(stats, _name))
