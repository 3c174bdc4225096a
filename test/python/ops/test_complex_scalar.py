"""The ufuncs on complex numbers: their accuracy, their branch cuts and their derivatives."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad.ops.complex_scalar import UFUNCS

ALL = [getattr(np, name) for name in UFUNCS]
UNARY = tuple(each for each in ALL if each.nin == 1 and each is not np.log1p)
BINARY = tuple(each for each in ALL if each.nin == 2)
TYPES = pytest.mark.parametrize(("dtype", "huge"), [(np.complex128, 1e200), (np.complex64, 1e25)])


def test_every_element_wise_ufunc_of_numpy_that_takes_complex_numbers_has_a_formula():
    ufuncs = {each for each in vars(np).values() if isinstance(each, np.ufunc)}
    taking = {x for x in ufuncs if not x.signature and any(t.startswith("D") for t in x.types)}
    assert taking == set(ALL)


def grid(sizes, dtype):
    """Every number whose parts have these sizes, with either sign."""
    parts = np.concatenate([sizes, np.negative(sizes)])
    points = np.empty((len(parts), len(parts)), dtype)
    points.real, points.imag = parts[:, None], parts
    return points.ravel()


def assert_close(ufunc, found, expected, roundings=16):
    """Relative to the size of each finite result. The others must not be finite either."""
    assert found.dtype == expected.dtype, ufunc
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(found), finite, str(ufunc))
    limits = np.finfo(np.result_type(expected.dtype, np.float32))
    rtol = roundings * limits.eps
    np.testing.assert_allclose(
        found[finite], expected[finite], rtol, limits.tiny, err_msg=str(ufunc)
    )


@pytest.mark.slow
@TYPES
def test_unary_ufuncs_on_both_sides_of_each_cut(dtype, huge):
    z = grid([0, 1 / huge, 1e-9, 0.3, 0.5, 1, 1.0001, np.pi / 2, 2, 30, huge], dtype)
    for ufunc, found in zip(UNARY, lg.jit(lambda: [f(z) for f in UNARY])(), strict=True):
        kept = abs(z) < 5 if ufunc is np.exp2 else slice(None)  # Its angle is rounded.
        with np.errstate(all="ignore"):
            assert_close(ufunc, found[kept], ufunc(z[kept]))


@pytest.mark.slow
@TYPES
def test_binary_ufuncs(dtype, huge):
    z = grid([0, 0.5, 1, 3], dtype)
    w = np.concatenate([z, [np.nan, complex(1, np.nan)]]).astype(dtype)[:, None]
    for ufunc, found in zip(BINARY, lg.jit(lambda: [f(z, w) for f in BINARY])(), strict=True):
        with np.errstate(all="ignore"):
            assert_close(ufunc, found, ufunc(z, w), 32)
    far = np.concatenate([grid([1, 3], dtype) * huge, grid([1, 3], dtype) / huge]).astype(dtype)
    assert_close(np.divide, lg.jit(lambda: far / np.roll(far, 1))()[1:16], far[1:16] / far[:15])


@pytest.mark.slow
def test_limits_at_infinity():
    z = grid([0, 2, np.inf, np.nan], np.complex128)
    z, ufuncs = z[~np.isfinite(z)], (np.arcsin, np.arccos, np.arccosh, np.arctanh, np.tanh, np.sign)
    for ufunc, found in zip(ufuncs, lg.jit(lambda: [f(z) for f in ufuncs])(), strict=True):
        with np.errstate(all="ignore"):
            expected = ufunc(z)
        expected[np.isnan(expected)] = np.nan
        found[np.isnan(found)] = np.nan
        np.testing.assert_allclose(found.view(float), expected.view(float), 1e-15, 1e-30)


def test_a_real_operand_picks_the_side_of_the_cut_as_in_numpy():
    def roots(z, x):
        return np.sqrt(-1.0 * z), np.sqrt(-z), np.sqrt(z / x), np.log(x * z), np.sqrt(x + 0j)

    z, x = np.array([4 + 0j, complex(4, -0.0)]), np.array([-1.0, -1.0])
    np.testing.assert_allclose(lg.jit(roots)(z, x), roots(z, x))


def test_log1p_keeps_the_digits_of_a_small_number():
    z = np.array([1e-9 + 2e-9j, 1e-9j])
    np.testing.assert_allclose(lg.jit(lambda: np.log1p(z))(), z - z * z / 2, 1e-15)


@pytest.mark.slow
def test_whole_powers_are_exact():
    def powers(z, n):
        return z**n, z**3, z**-2, z**0

    z, n = np.array([1j, -1, 1 + 1j, 2]), np.array([[0], [1], [7], [-5], [40], [99]])
    for found, expected in zip(lg.jit(powers)(z, n), powers(z, n), strict=True):
        np.testing.assert_array_equal(found, expected)


def reciprocal(z):
    return (2 + 1j) / (z + 2j - 1)


def power(z):
    return (z + 1) ** (z + 0.5j)


AT_ZERO = (
    *(np.exp, np.expm1, np.log1p, np.sin, np.cos, np.tanh, np.arcsin, np.arctanh),
    *(reciprocal, power),
)
OFF_ZERO = (np.sqrt, np.log, np.reciprocal, np.arccosh)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("functions", "points"),
    [
        (AT_ZERO, [0, 0.4, -0.4, 0.4j, -0.4j, 0.3 - 0.3j]),
        (OFF_ZERO, [1.5, 1j, -1j, 2j, 1 + 1j, -1 + 1j, -2 - 0.5j]),
    ],
    ids=["at_zero", "off_zero"],
)
def test_derivatives_on_the_axes_and_where_a_formula_switches(functions, points):
    def series(z):
        return [lg.taylor(f, z, 2, np.full_like(z, 1 + 2j)) for f in functions]

    def gradients(z):
        return [lg.grad(lambda u: f(u).sum(), holomorphic=True)(z) for f in functions]  # noqa: B023

    z = np.array(points, complex)
    for f, found, gradient in zip(functions, lg.jit(series)(z), lg.jit(gradients)(z), strict=True):
        circle = 0.1 * np.exp(2j * np.pi * np.arange(32) / 32)[:, None]
        first, second = (np.mean(f(z + circle) / circle**k, 0) * k for k in (1, 2))
        expected = f(z), first * (1 + 2j), second * (1 + 2j) ** 2
        np.testing.assert_allclose(found, expected, 1e-9, 1e-11, err_msg=f.__name__)
        np.testing.assert_allclose(gradient, first, 1e-9, 1e-11, err_msg=f.__name__)


@pytest.mark.slow
def test_powers_of_zero_have_derivatives():
    def terms(z, n, p):
        return lg.taylor(lambda u: (u**n, u**p), z, 2)

    n = np.arange(3)
    found = lg.jit(terms)(np.zeros(3, complex), n, n * 1.0)
    np.testing.assert_array_equal(found, np.stack([np.diag([1, 1, 2])] * 2, 1))
