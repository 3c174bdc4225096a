"""`rvs` of distributions of one variable, which makes the draws that SciPy makes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import stats

from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.library.random.numpy import Stream
from loopgrad.frontend.library.random.streams import extents_for, spread
from loopgrad.frontend.library.scipy.stats import continuous, discrete
from loopgrad.frontend.library.scipy.stats.family import Family, Formula
from loopgrad.frontend.library.scipy.stats.frozen import attribute
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import asarray, from_index

_DRAWS: dict[str, Formula] = {
    "norm": lambda draw: draw("standard_normal"),
    "halfnorm": lambda draw: abs(draw("standard_normal")),
    "lognorm": lambda draw, s: np.exp(s * draw("standard_normal")),
    "t": lambda draw, df: draw("standard_t", df),
    "laplace": lambda draw: draw("laplace"),
    "logistic": lambda draw: draw("logistic"),
    "uniform": lambda draw: draw("random"),
    "beta": lambda draw, a, b: draw("beta", a, b),
    "gamma": lambda draw, a: draw("standard_gamma", a),
    "chi2": lambda draw, df: draw("chisquare", df),
    "f": lambda draw, m, n: draw("f", m, n),
    "expon": lambda draw: draw("standard_exponential"),
    "rayleigh": lambda draw: np.sqrt(draw("chisquare", 2)),
    "poisson": lambda draw, mean: draw("poisson", mean),
    "bernoulli": lambda draw, p: draw("binomial", 1, p),
    "binom": lambda draw, n, p: draw("binomial", n, p),
    "nbinom": lambda draw, n, p: draw("negative_binomial", n, p),
    "geom": lambda draw, p: draw("geometric", p),
    "betabinom": lambda draw, n, a, b: draw("binomial", n, draw("beta", a, b)),
}
"""Samples of the standard form, from the shape parameters. `draw` calls a generator's method."""


def _by_inversion(family: Family, draw: Formula, *shapes: Any) -> Any:
    assert family.ppf
    return family.ppf(draw("random"), *(asarray(x).astype(np.float64) for x in shapes))


for _name in "cauchy", "halfcauchy", "invgamma", "gumbel_r", "weibull_min", "pareto":
    _DRAWS[_name] = functools.partial(_by_inversion, continuous.FAMILIES[_name])

_FAMILIES = continuous.FAMILIES | discrete.FAMILIES
_NAMES = {type(getattr(stats, name)): name for name in _DRAWS}


def _stream(dist: Any, given: Any) -> Any:
    if given is None:
        return attribute(dist, "_random_state")
    return given if isinstance(given, Stream) else FUNCTIONS[np.random.RandomState](given)


def _rvs(dist: Any, /, *args: Any, size: Any = None, random_state: Any = None, **named: Any) -> Any:
    if (name := _NAMES.get(type(dist))) is None:
        raise unsupported(dist.rvs)
    is_discrete = isinstance(dist, stats.rv_discrete)
    if size is None and len(args) == dist.numargs + (2 if is_discrete else 3):
        args, size = args[:-1], args[-1]
    shapes, loc, scale = dist._parse_args(*args, **named)
    loc, scale, *shapes = (asarray(operand(x))[()] for x in (loc, scale, *shapes))
    is_valid = _FAMILIES[name].is_valid(*shapes) & (scale >= 0)
    require(is_valid, ValueError, f"a parameter of `scipy.stats.{name}` is outside its domain")
    # SciPy then draws nothing, which would lose the derivative by the scale.
    require(np.any(scale != 0), ValueError, Limitation("`rvs` needs a `scale` that is not 0"))
    extents, stream = extents_for(size, loc, scale, *shapes), _stream(dist, random_state)

    def draw(method: str, *parameters: Any) -> Any:
        shape = tuple(map(from_index, extents))
        return current().call(getattr(stream, method), parameters, {"size": shape})

    for each in loc, scale, *shapes:  # None may be larger than `size`.
        spread(each, extents)
    found = _DRAWS[name](draw, *shapes) * scale + loc
    if not is_discrete:
        return found
    return found.astype(np.int64) if extents else FUNCTIONS[int](found)


FUNCTIONS[stats.rv_continuous.rvs] = FUNCTIONS[stats.rv_discrete.rvs] = _rvs
