"""Artifacts with known results, to check on a real GPU what the tests cannot run without one.

`export` writes each artifact beside a pickle of its arguments and its expected outcome. `verify`
needs no compiler.
"""

from __future__ import annotations

import copy
import gzip
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import loopgrad as lg
from loopgrad.support import trees

_EXACT = (
    "sqrt floor ceil rint trunc fix sign signbit isnan isinf isfinite reciprocal square abs "
    "negative add subtract multiply divide fmod remainder floor_divide copysign less equal"
).split()
_ROUNDED = (
    "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh arcsin arccos arctan "
    "arcsinh arccosh arctanh power arctan2 hypot maximum minimum fmax fmin"
).split()
_INTEGER = (
    "floor_divide remainder fmod left_shift right_shift maximum minimum bitwise_xor multiply abs "
    "sign invert"
).split()
_TOLERANCES = {2: 1e-2, 4: 1e-6, 8: 2e-15}


class Check(NamedTuple):
    program: Callable[..., Any]
    args: tuple[Any, ...]
    reference: Callable[..., Any]
    tolerance: float
    is_elementwise: bool = False
    """Whether the tolerance is relative to each element, and not to an array's largest."""


def _widened(x: Any) -> Any:
    return x.astype(np.float64) if getattr(x, "dtype", None) in ("f4", "f2", bfloat16) else x


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(_widened, args))


def _suite() -> Iterator[tuple[str, Check]]:
    sys.path.append(str(Path(__file__).parents[1] / "test" / "python"))
    from helpers.suite import CASES

    for name, (function, args, derive) in CASES.items():
        if derive is None:
            yield name, Check(function, args, function, 1e-5)
        else:
            roomy = lg.value_and_grad if name.startswith("budget") else derive
            yield name, Check(derive(function), args, _in_float64(lg.jit(roomy(function))), 1e-5)


def _applying(names: list[str]) -> Callable[..., Any]:
    functions = {name: getattr(np, name) for name in names}
    arity = {name: getattr(each, "nin", 1) for name, each in functions.items()}
    return lambda x, y: {name: f(*(x, y)[: arity[name]]) for name, f in functions.items()}


def _pairs(values: list[Any], drawn: Any, dtype: Any) -> tuple[Any, ...]:
    """Each pair of special values, and then ordinary ones."""
    grids = np.meshgrid(*[np.array(values).astype(dtype)] * 2)
    return tuple(np.append(x, y.astype(dtype)) for x, y in zip(grids, drawn, strict=True))


def _ufuncs() -> Iterator[tuple[str, Check]]:
    """The reference is the CPU target, which the tests hold to NumPy and to mpmath."""
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, 1, -1, 0.5, 2.5, -3, 100, 1e-40, 1e-310, 1e30, np.inf, -np.inf, np.nan]
    for dtype in map(np.dtype, (np.float16, bfloat16, np.float32, np.float64)):
        args = _pairs(special, 3 * rng.standard_normal((2, 2000)), dtype)
        for kind, names in (("exact", _EXACT), ("rounded", _ROUNDED)):
            program, tolerance = _applying(names), _TOLERANCES[dtype.itemsize] * (kind != "exact")
            yield f"{kind} ufuncs, {dtype}", Check(program, args, lg.jit(program), tolerance, True)
    for dtype in map(np.dtype, (np.int32, np.int64)):
        limits, program = np.iinfo(dtype), _applying(_INTEGER)
        values = [0, 1, -1, 7, -7, 31, 32, 63, 64, 65, limits.min, limits.min + 1, limits.max]
        args = _pairs(values, rng.integers(-70, 70, (2, 500)), dtype)
        yield f"ufuncs, {dtype}", Check(program, args, lg.jit(program), 0, True)


_PRODUCTS: dict[str, Callable[..., Any]] = {
    "a @ b": lambda a, b: a @ b,
    "a.T @ b": lambda a, b: a.T @ b,
    "a @ b.T": lambda a, b: a @ b.T,
    "a.T @ b.T": lambda a, b: a.T @ b.T,
}


def _sliced_product(a: Any, b: Any) -> Any:
    return a[1:, 3:-2] @ b[5:, 1:]


def _products() -> Iterator[tuple[str, Check]]:
    """Small integers make every sum exact, and keep the files small."""
    rng = np.random.default_rng(0)

    def check(program: Callable[..., Any], dtype: Any, *shapes: tuple[int, ...]) -> Check:
        args = tuple(rng.integers(-1, 2, shape).astype(dtype) for shape in shapes)
        return Check(program, args, lambda *x: _in_float64(program)(*x).astype(dtype), 0)

    for dtype in map(np.dtype, (np.float16, bfloat16, np.float32, np.float64)):
        for m, k, n in ((45, 70, 38), (200, 136, 264), (1544, 104, 1528)):
            for name, program in _PRODUCTS.items():
                if dtype == np.float16 or name == "a @ b":
                    shapes = (
                        (k, m) if "a.T" in name else (m, k),
                        (n, k) if "b.T" in name else (k, n),
                    )
                    yield f"{name}, {m}x{k}x{n}, {dtype}", check(program, dtype, *shapes)
        yield f"sliced product, {dtype}", check(_sliced_product, dtype, (130, 101), (101, 97))
        yield f"batched product, {dtype}", check(np.matmul, dtype, (5, 96, 72), (5, 72, 80))


def _read(x: Any, index: Any) -> Any:
    return x[index]


def _counted(x: Any, steps: int) -> Any:
    total = x[0] * 0
    for k in range(steps):
        total = total + x[k]
    return total


def _failures() -> Iterator[tuple[str, Check]]:
    x = np.ones(50, np.float32)
    yield "gather out of bounds", Check(_read, (x, np.arange(3000) % 51), _read, 0)
    yield "loop out of bounds", Check(_counted, (x, 51), _counted, 0)


def _outcome(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """The result and the arguments afterwards, or else the kind of failure."""
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except IndexError:
        return "IndexError"
    return result, args


def export(folder: Path, target: str, is_wanted: Callable[[str], Any]) -> None:
    with np.errstate(all="ignore"):
        checks = dict([*_suite(), *_ufuncs(), *_products(), *_failures()])
    for name, (program, args, reference, *limits) in checks.items():
        if is_wanted(name):
            lg.jit(program, target=target).export(folder / f"{name}.lgx", *args)
            with gzip.open(folder / f"{name}.expected", "wb", 3) as file:
                pickle.dump((args, _outcome(reference, args), *limits), file)


def _compare(found: Any, expected: Any, tolerance: float, is_elementwise: bool, place: str) -> None:
    if trees.is_container(expected):
        for key in trees.keys(expected):
            _compare(found[key], expected[key], tolerance, is_elementwise, f"{place}[{key!r}]")
        return
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype.kind in "biU":
        np.testing.assert_array_equal(found, expected, place)
        return
    least = float(np.nextafter(*np.array([0, 1], found.dtype)))
    found, expected = found.astype(float), expected.astype(float)
    largest = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    slack = 2 * least if is_elementwise else tolerance * largest
    np.testing.assert_allclose(found, expected, tolerance, slack * (tolerance > 0), err_msg=place)
    if is_elementwise and not tolerance:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), place)


def verify(path: Path) -> None:
    """Raises if the artifact is wrong. The second call reuses the memory of the first."""
    artifact = lg.runtime.load(path)
    with gzip.open(path.with_suffix(".expected")) as file:
        args, expected, tolerance, is_elementwise = pickle.load(file)
    for _ in range(2):
        _compare(_outcome(artifact, args), expected, tolerance, is_elementwise, "outcome")
