"""The distributions of `Generator` and `RandomState`.

A location and a scale are applied here, as NumPy applies them, so derivatives pass through them.
The common distributions are drawn natively, and their parameters are checked here.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from loopgrad.dtypes import F32, F64, I64
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.random.streams import (
    Stream,
    by_method,
    extents_for,
    finished,
    is_legacy,
    natively,
    spread,
)
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.values import Array, asarray, element_for
from loopgrad.ir.index import Index
from loopgrad.staging import Native

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Extents = Sequence[Index]

_LARGEST_RATE = 2.0**63 - 10 * 2.0**31.5


def methods(*names: str, takes_complex: bool = False) -> Callable[[_Function], _Function]:
    """Trace these methods of both classes, where they have them, with the decorated function."""
    kinds = np.random.Generator, np.random.RandomState
    originals = [getattr(kind, x) for kind in kinds for x in names if hasattr(kind, x)]
    return provides(*originals, takes_complex=takes_complex)


def _non_negative(name: str, x: Any) -> Any:
    require(~np.signbit(x) | np.isnan(x), ValueError, f"{name} < 0")
    return x


def _positive(name: str, x: Any) -> Any:
    require(~(x <= 0), ValueError, f"{name} <= 0")
    return x


# Standard forms.


def _standard(self: Stream, name: str, extents: _Extents, dtype: Any = np.float64) -> Any:
    """`name` is "uniform", "normal", "exponential" or "exponential_inv"."""
    if (element := element_for(dtype)) not in ((F64,) if is_legacy(self) else (F32, F64)):
        raise CompileError(
            f"random numbers cannot be drawn as {element.name}", "use `.astype(...)`"
        )
    if is_legacy(self) and name != "uniform":
        return natively(self, name, f"legacy_{name}", None, [], extents)
    sampler = f"standard_{name}_fill{'_f' * (element == F32)}"
    return natively(self, name, "fill", sampler, [], extents, element)


def _filled(draw: Callable[[_Extents], Any], size: Any, out: Any, *parameters: Any) -> Any:
    """For the methods that take `out`, whose shape then stands for `size`."""
    if out is None:
        return finished(draw(extents_for(size, *parameters)), size)
    found = asarray(draw(extents_for(out.shape if size is None else size)))
    if not (isinstance(out, Array) and out.row_major and out.dtype == found.dtype and out.ndim < 2):
        raise CompileError(
            f"`out` must be a vector of {found.dtype} here",
            "assign the result instead, as in `out[...] = result`",
        )
    require(out.shape == () or out.shape[0] == found.size, ValueError, "size must match out.shape")
    out[...] = found
    return out


@methods("random", "random_sample")
def _random(self: Stream, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
    return _filled(lambda extents: _standard(self, "uniform", extents, dtype), size, out)


@methods("standard_normal")
def _standard_normal(
    self: Stream, size: Any = None, dtype: Any = np.float64, out: Any = None
) -> Any:
    return _filled(lambda extents: _standard(self, "normal", extents, dtype), size, out)


@methods("standard_exponential")
def _standard_exponential(
    self: Stream, size: Any = None, dtype: Any = np.float64, method: Any = "zig", out: Any = None
) -> Any:
    one_of("method", method, "zig", "inv")
    name = "exponential" if method == "zig" else "exponential_inv"
    return _filled(lambda extents: _standard(self, name, extents, dtype), size, out)


@methods("rand")
def _rand(self: Stream, *shape: Any) -> Any:
    return _random(self, shape or None)


@methods("randn")
def _randn(self: Stream, *shape: Any) -> Any:
    return _standard_normal(self, shape or None)


def _shaped(self: Stream, name: str, extents: _Extents, *parameters: Any) -> Any:
    """Real samples whose sampler `RandomState` does not share with `Generator`."""
    if is_legacy(self):
        return natively(self, name, f"legacy_{name}", None, parameters, extents)
    return natively(self, name, f"real{len(parameters)}", name, parameters, extents)


def _gamma_of(self: Stream, shape: Any, extents: _Extents, dtype: Any = np.float64) -> Any:
    shape, element = _non_negative("shape", spread(shape, extents)), element_for(dtype)
    if element == F64:
        return _shaped(self, "standard_gamma", extents, shape)
    return by_method(self, "standard_gamma", {"shape": shape}, extents, element, dtype=element.name)


@methods("standard_gamma")
def _standard_gamma(
    self: Stream, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
) -> Any:
    return _filled(lambda extents: _gamma_of(self, shape, extents, dtype), size, out, shape)


# Locations and scales.


def _affine(draw: Callable[[_Extents], Any], loc: Any, scale: Any, size: Any, *others: Any) -> Any:
    extents = extents_for(size, loc, scale, *others)
    scale = _non_negative("scale", spread(scale, extents))
    return spread(loc, extents) + scale * draw(extents)


@methods("normal")
def _normal(self: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return finished(_affine(lambda n: _standard(self, "normal", n), loc, scale, size), size)


@methods("lognormal")
def _lognormal(self: Stream, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return finished(np.exp(_normal(self, mean, sigma, size)), size)


@methods("uniform")
def _uniform(self: Stream, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    extents = extents_for(size, low, high)
    low = spread(low, extents)
    width = spread(high, extents) - low
    require(np.isfinite(width), OverflowError, "high - low range exceeds valid bounds")
    width = width if is_legacy(self) else _non_negative("high - low", width)
    return finished(low + width * _standard(self, "uniform", extents), size)


@methods("exponential")
def _exponential(self: Stream, scale: Any = 1.0, size: Any = None) -> Any:
    return finished(_affine(lambda n: _standard(self, "exponential", n), 0.0, scale, size), size)


@methods("gamma")
def _gamma(self: Stream, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return finished(_affine(lambda n: _gamma_of(self, shape, n), 0.0, scale, size, shape), size)


@methods("rayleigh")
def _rayleigh(self: Stream, scale: Any = 1.0, size: Any = None) -> Any:
    def draw(extents: _Extents) -> Any:
        return np.sqrt(2 * _standard(self, "exponential", extents))

    return finished(_affine(draw, 0.0, scale, size), size)


def _register_located(name: str) -> None:
    @methods(name)
    def located(self: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        def draw(extents: _Extents) -> Any:
            return natively(self, name, "real2", name, [0.0, 1.0], extents)

        return finished(_affine(draw, loc, scale, size), size)


for _name in ("laplace", "gumbel", "logistic"):
    _register_located(_name)


@methods("multivariate_normal")
def _multivariate_normal(
    self: Stream,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: Any = "warn",
    tol: Any = 1e-8,
    *,
    method: Any = "svd",
) -> Any:
    mean, cov = (asarray(x).astype(np.float64) for x in (mean, cov))
    if (mean.ndim, cov.ndim) != (1, 2):
        raise CompileError("`mean` must have one axis, and `cov` two", "reshape them")
    one_of("method", method, "svd", "eigh", "cholesky")
    extents = extents_for(size)
    if method == "cholesky":
        return (
            mean + _standard(self, "normal", [*extents, *mean.extents]) @ np.linalg.cholesky(cov).T
        )
    # The signs of the other factors are arbitrary, so only NumPy's own give its samples.
    options = {"check_valid": check_valid, **({} if is_legacy(self) else {"method": method})}
    parameters = {"mean": np.zeros_like(mean), "cov": cov, "tol": tol}
    name = "multivariate_normal"
    return mean + by_method(self, name, parameters, extents, F64, mean.extents, **options)


# Distributions with no derivative.


@methods("beta")
def _beta(self: Stream, a: Any, b: Any, size: Any = None) -> Any:
    extents = extents_for(size, a, b)
    a, b = _positive("a", spread(a, extents)), _positive("b", spread(b, extents))
    return finished(_shaped(self, "beta", extents, a, b), size)


def _register_with_degrees(name: str) -> None:
    @methods(name)
    def with_degrees(self: Stream, df: Any, size: Any = None) -> Any:
        extents = extents_for(size, df)
        return finished(_shaped(self, name, extents, _positive("df", spread(df, extents))), size)


for _name in ("chisquare", "standard_t"):
    _register_with_degrees(_name)


@methods("poisson")
def _poisson(self: Stream, lam: Any = 1.0, size: Any = None) -> Any:
    extents = extents_for(size, lam)
    lam = spread(lam, extents)
    require(lam >= 0, ValueError, "lam < 0 or lam is NaN")
    require(lam <= _LARGEST_RATE, ValueError, "lam value too large")
    return finished(natively(self, "poisson", "count1", "poisson", [lam], extents, I64), size)


def _legacy_binomial(is_small: Any, natively: Any, by_method: Any) -> Any:
    """This is traced."""
    return natively() if is_small else by_method()


@methods("binomial")
def _binomial(self: Stream, n: Any, p: Any, size: Any = None) -> Any:
    extents = extents_for(size, n, p)
    n, p = spread(n, extents, I64), spread(p, extents)
    require((p >= 0) & (p <= 1), ValueError, "p < 0, p > 1 or p is NaN")
    require(n >= 0, ValueError, "n < 0")
    if not is_legacy(self):
        return finished(
            natively(self, "binomial", "binomial", "binomial", [n, p], extents, I64), size
        )
    found = run(
        _legacy_binomial,
        np.all((n * np.minimum(p, 1 - p) <= 30) & (n < 2**53)),
        Native(lambda: _shaped(self, "binomial", extents, n * 1.0, p).astype(np.int64)),
        Native(lambda: by_method(self, "binomial", {"n": n, "p": p}, extents, I64)),
    )
    return finished(found, size)


_RARE = {
    F64: {
        "f": "dfnum dfden",
        "noncentral_chisquare": "df nonc",
        "noncentral_f": "dfnum dfden nonc",
        "pareto": "a",
        "power": "a",
        "standard_cauchy": "",
        "triangular": "left mode right",
        "vonmises": "mu kappa",
        "wald": "mean scale",
        "weibull": "a",
    },
    I64: {
        "geometric": "p",
        "hypergeometric": "ngood nbad nsample",
        "logseries": "p",
        "negative_binomial": "n p",
        "zipf": "a",
    },
}
"""For each type of sample, the other element-wise distributions and their parameters."""


def _register_rare(name: str, keywords: list[str], element: Any) -> None:
    def rare(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        self, size = given.pop("self"), given.pop("size", None)
        found = by_method(self, name, given, extents_for(size, *given.values()), element)
        return finished(found, size)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = [inspect.Parameter(each, kind) for each in ("self", *keywords)]
    signature = inspect.Signature([*required, inspect.Parameter("size", kind, default=None)])
    rare.__signature__ = signature  # type: ignore[attr-defined]
    methods(name)(rare)


for _element, _rows in _RARE.items():
    for _name, _keywords in _rows.items():
        _register_rare(_name, _keywords.split(), _element)


@methods("dirichlet")
def _dirichlet(self: Stream, alpha: Any, size: Any = None) -> Any:
    alpha = asarray(alpha)
    return by_method(self, "dirichlet", {"alpha": alpha}, extents_for(size), F64, alpha.extents[:1])


@methods("multinomial")
def _multinomial(self: Stream, n: Any, pvals: Any, size: Any = None) -> Any:
    pvals = asarray(pvals)
    extents = extents_for(size, n, pvals[..., 0])
    return by_method(
        self, "multinomial", {"n": n, "pvals": pvals}, extents, I64, pvals.extents[-1:]
    )
