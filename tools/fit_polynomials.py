"""Fit the polynomials of the elementary and the special functions, and write their coefficients.

Run it with no arguments after changing a row of FITS or SPECIAL_FITS. It prints the error of each
polynomial, with its coefficients rounded, in units of the type's largest relative rounding error.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
"""An mpmath number."""

SOURCE = Path(__file__).parents[1] / "python/loopgrad"
PRECISIONS = {"f32": 24, "f64": 53}
GRID_POINTS = 1000
MAX_EXCHANGES = 30

mp.mp.dps = 80


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    """The relative error in the final result that a unit of error in the polynomial causes."""
    domains: dict[str, tuple[float, float, int]]
    """For each type, the ends of the interval and the number of coefficients."""


def _of_square(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: function(mp.sqrt(z))


def _scaled_erfc(x: Real) -> Real:
    return mp.erfc(x) * mp.exp(x**2) * (1 + 2 * x)


# The intervals of reduced arguments have a margin, since a quotient may round the wrong way.
FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        {"f32": (-0.347, 0.347, 5), "f64": (-0.3466, 0.3466, 10)},
    ),
    Fit(
        "COTH",
        "r coth(r) = 1 + r^2 P(r^2)",
        _of_square(lambda r: (r * mp.coth(r) - 1) / r**2),
        lambda z: z,
        {"f32": (0, 0.1734**2, 2), "f64": (0, 0.1734**2, 5)},
    ),
    Fit(
        "SINH",
        "sinh(x) = x + x^3 P(x^2)",
        _of_square(lambda x: (mp.sinh(x) - x) / x**3),
        _of_square(lambda x: x**3 / mp.sinh(x)),
        {"f32": (0, 1, 4), "f64": (0, 1, 7)},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2)",
        _of_square(lambda r: (mp.sin(r) - r) / r**3),
        _of_square(lambda r: r**3 / mp.sin(r)),
        {"f32": (0, 0.79**2, 3), "f64": (0, 0.7855**2, 6)},
    ),
    Fit(
        "COS",
        "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)",
        _of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
        _of_square(lambda r: r**4 / mp.cos(r)),
        {"f32": (0, 0.79**2, 3), "f64": (0, 0.7855**2, 6)},
    ),
    Fit(
        "COT",
        "cot(r) = 1 / r + r P(r^2)",
        _of_square(lambda r: (mp.cot(r) - 1 / r) / r),
        _of_square(lambda r: r * mp.tan(r)),
        {"f32": (0, 0.79**2, 4), "f64": (0, 0.7855**2, 9)},
    ),
    Fit(
        "ASIN",
        "asin(x) = x + x^3 P(x^2)",
        _of_square(lambda x: (mp.asin(x) - x) / x**3),
        _of_square(lambda x: x**3 / mp.asin(x)),
        {"f32": (0, 0.25, 5), "f64": (0, 0.25, 12)},
    ),
    Fit(
        "ATAN",
        "atan(x) = x + x^3 P(x^2)",
        _of_square(lambda x: (mp.atan(x) - x) / x**3),
        _of_square(lambda x: x**3 / mp.atan(x)),
        {"f32": (0, 1, 9), "f64": (0, 1, 20)},
    ),
    Fit(
        "ARTANH",
        "atanh(x) = x + x^3 P(x^2)",
        _of_square(lambda x: (mp.atanh(x) - x) / x**3),
        _of_square(lambda x: x**3 / mp.atanh(x)),
        {"f32": (0, 0.25, 6), "f64": (0, 0.25, 13)},
    ),
    Fit(
        "LOG",
        "log(1 + f) = f - f^2 / 2 + f^3 P(f)",
        lambda f: (mp.log1p(f) - f + f**2 / 2) / f**3,
        lambda f: abs(f**3 / mp.log1p(f)),
        {"f32": (-0.2929, 0.4143, 8), "f64": (-0.2929, 0.4143, 20)},
    ),
    Fit(
        "ATANH",
        "2 atanh(s / 2) = s + s^3 / 12 + s^5 P(s^2)",
        _of_square(lambda s: (2 * mp.atanh(s / 2) - s - s**3 / 12) / s**5),
        lambda z: 2**10 * z**2,  # pow magnifies the error by up to this much.
        {"f32": (0, 0.3432**2, 4), "f64": (0, 0.3432**2, 8)},
    ),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2)",
        _of_square(lambda x: mp.erf(x) / x - 1),
        _of_square(lambda x: x / mp.erf(x)),
        {"f32": (0, 1, 7), "f64": (0, 1, 12)},
    ),
    Fit(
        "ERF_TAIL",
        "erf(1 + t) = 1 - exp(P(t))",
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t) / mp.erf(1 + t),
        {"f32": (0, 3, 7), "f64": (0, 5, 18)},
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x^2) (1 + P(t)) / (1 + 2 x), with t = (x - 1) / (x + 3)",
        lambda t: _scaled_erfc((1 + 3 * t) / (1 - t)) - 1,
        lambda t: 1 / _scaled_erfc((1 + 3 * t) / (1 - t)),
        {"f32": (-1 / 3, 9.1 / 13.1, 11), "f64": (-1 / 3, 26.3 / 30.3, 24)},
    ),
]

CONSTANTS = {"HALF_PI": mp.pi / 2, "LN2": mp.log(2), "LN10": mp.log(10)}

DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def _relative(name: str, meaning: str, function: Callable[[Real], Real], **domains: Any) -> Fit:
    """A polynomial that is a factor of the result."""
    return Fit(name, meaning, function, lambda x: 1 / abs(function(x)), domains)


@functools.cache
def _erfinv_at(w: Real) -> Real:
    """erfinv(y), where w = -log(1 - y^2)."""
    log_complement = -w - mp.log1p(mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_complement, mp.sqrt(w))


def _erfinv_by_root(v: Real) -> Real:
    return _erfinv_at((4 / v) ** 4) * (v / 4) ** 2


SPECIAL_FITS = [
    _relative(
        "LOG_GAMMA",
        "lgamma(2 + t) = t P(t)",
        lambda t: mp.loggamma(2 + t) / t,
        f32=(-0.5, 0.5, 9),
        f64=(-0.5, 0.5, 18),
    ),
    _relative(
        "DIGAMMA",
        "digamma(x) = (x - DIGAMMA_ROOT) P(x - 1.5)",
        lambda t: mp.digamma(t + 1.5) / (t + 1.5 - DIGAMMA_ROOT),
        f32=(-0.5, 0.5, 10),
        f64=(-0.5, 0.5, 22),
    ),
    Fit(
        "ERFCX",
        "erfcx(x) = (1 + P(t)) / (1 + 2 x), with t = (x - 4) / (x + 4)",
        lambda t: _scaled_erfc(4 * (1 + t) / (1 - t)) - 1,
        lambda t: 1 / _scaled_erfc(4 * (1 + t) / (1 - t)),
        {"f32": (-1, 1, 12), "f64": (-1, 1, 24)},
    ),
    _relative(
        "ERFINV",
        "erfinv(y) = y P(w / 3 - 1), with w = -log(1 - y^2)",
        lambda t: _erfinv_at(3 * t + 3) / mp.sqrt(-mp.expm1(-3 * t - 3)),
        f32=(-1, 1, 11),
        f64=(-1, 1, 25),
    ),
    _relative(
        "ERFINV_TAIL",
        "erfinv(y) = sqrt(w) P(4 w^(-1/4) - 2.125), for w from 6 to 30",
        lambda t: _erfinv_by_root(t + 2.125),
        f32=(-0.42, 0.44, 7),
        f64=(-0.42, 0.44, 21),
    ),
    _relative(
        "ERFINV_FAR",
        "erfinv(y) = sqrt(w) P(4 w^(-1/4) - 1.25), for w from 30",
        lambda t: _erfinv_by_root(t + 1.25),
        f32=(0, 0.47, 5),
        f64=(-0.49, 0.47, 18),
    ),
]


class Sample(NamedTuple):
    x: Real
    value: Real
    weight: Real

    def error(self, coefficients: Sequence[Real]) -> Real:
        total = 0
        for coefficient in reversed(coefficients):
            total = total * self.x + coefficient
        return (total - self.value) * self.weight


def _level(reference: Sequence[Sample]) -> list[Real]:
    """The polynomial whose errors at these points are equal in size and alternate in sign."""
    powers = range(len(reference) - 1)
    rows = [[*(s.x**n for n in powers), (-1) ** k / s.weight] for k, s in enumerate(reference)]
    return list(mp.lu_solve(rows, [s.value for s in reference]))[:-1]


def _peaks(errors: Sequence[Real], count: int) -> list[int]:
    """Where the errors peak with alternating signs."""
    runs = itertools.groupby(range(len(errors)), lambda k: errors[k] > 0)
    peaks = [max(run, key=lambda k: abs(errors[k])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def minimax(samples: Sequence[Sample], terms: int) -> list[Real]:
    """Remez's exchange algorithm, on a grid."""
    chosen = [(2 * k + 1) * len(samples) // (2 * terms + 2) for k in range(terms + 1)]
    for _ in range(MAX_EXCHANGES):
        coefficients = _level([samples[k] for k in chosen])
        peaks = _peaks([sample.error(coefficients) for sample in samples], terms + 1)
        if peaks == chosen:
            return coefficients
        chosen = peaks
    raise ArithmeticError("the exchange does not settle")


def solve(fit: Fit, element: str) -> list[float]:
    low, high, terms = fit.domains[element]
    angles = [mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS)]
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    samples = [Sample(x, fit.function(x), fit.weight(x)) for x in grid]
    exact = minimax(samples, terms)
    with mp.workprec(PRECISIONS[element]):
        rounded = [float(+coefficient) for coefficient in exact]
    worst = max(abs(sample.error(rounded)) for sample in samples) * 2 ** PRECISIONS[element]
    print(f"{fit.name:9} {element} {terms:3} terms, error {float(worst):.3f}")
    return rounded


def write(path: Path, fits: Sequence[Fit], constants: dict[str, Real]) -> None:
    lines = [
        '"""Written by tools/fit_polynomials.py. Coefficients start with the constant term."""',
        "",
        "from fractions import Fraction",
        "",
        "from loopgrad.dtypes import F32, F64",
        "",
        *(f'{name} = Fraction("{mp.nstr(value, 60)}")' for name, value in constants.items()),
    ]
    for fit in fits:
        lines += ["", f"# {fit.meaning}", f"{fit.name} = {{"]
        for element in fit.domains:
            numbers = [f"        {number!r}," for number in solve(fit, element)]
            lines += [f"    {element.upper()}: (", *numbers, "    ),"]
        lines.append("}")
    path.write_text("\n".join(lines) + "\n")


def main() -> None:
    write(SOURCE / "targets/cpu/elementary/coefficients.py", FITS, CONSTANTS)
    write(SOURCE / "ops/special/coefficients.py", SPECIAL_FITS, {"DIGAMMA_ROOT": DIGAMMA_ROOT})


if __name__ == "__main__":
    main()
