"""Functions whose kink cancels only in their Taylor series, or only for some run-time values."""

import numpy as np
import pytest

import loopgrad as lg

norm = np.linalg.norm
ZERO, EYE = np.zeros(2), np.eye(2)


def matern(r):
    return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r)


def wendland(r):
    return (1 - r) ** 4 * (4 * r + 1) if r < 1 else 0.0


def of_stored_roots(x):
    lengths = norm(np.stack([x, x + 1]), axis=1)
    return sum(np.tanh(lengths[k]) ** 2 * (1 - k) for k in range(2))


def curvatures(x):
    """Each is a constant, plus `x @ x`, plus higher terms."""
    r, rows = norm(x), np.stack([x, 2 * x])
    return np.array(
        [
            -1.2 * matern(r),
            -0.24 * matern(norm(rows, axis=1)).sum(),
            -0.24 * lg.vmap(matern)(norm(rows, axis=1)).sum(),
            -1.2 * matern(np.hypot(x[0], x[1])),
            -2 * (1 + r) * np.exp(-r),
            -0.1 * wendland(r),
            -0.1 * np.maximum(1 - r, 0) ** 4 * (4 * r + 1),
            (1 - np.exp(-r)) ** 2,
            r * np.sin(r),
            r * norm(-x),
            of_stored_roots(x),
            lg.checkpoint(lambda r, s: (r * s) ** 2)(r, 1.0),
        ]
    )


@pytest.mark.slow
def test_functions_of_a_root_keep_their_curvature_and_their_values():
    found = lg.hessian(curvatures)(ZERO)
    np.testing.assert_allclose(found, np.broadcast_to(2 * EYE, found.shape), atol=1e-12)
    value, slope = lg.jit(lambda x: lg.jvp(curvatures, (x,), (np.ones(2),)))(ZERO)
    np.testing.assert_array_equal(value, lg.jit(curvatures)(ZERO))
    np.testing.assert_array_equal(slope, 0)


@pytest.mark.slow
def test_a_kernel_of_a_written_out_norm_keeps_its_curvature():
    found = lg.hessian(lambda x: -1.2 * matern(np.sqrt(np.sum(x**2))))(ZERO)
    np.testing.assert_allclose(found, 2 * EYE, atol=1e-12)


def test_a_matern_kernel_has_its_fourth_and_mixed_derivatives():
    def kernel(x):
        return matern(norm(x[:2]) / x[2])

    point = np.array([0.0, 0.0, 1.0])
    along = lg.taylor(kernel, point, 4, np.array([0.6, 0.8, 0.0]))
    np.testing.assert_allclose(along, [1, 0, -5 / 3, 0, 25], atol=1e-12)
    # The third has the curvature's derivative by the length, three times.
    assert lg.taylor(kernel, point, 3, np.array([1.0, 0.0, 1.0]))[3] == pytest.approx(10)


def test_a_scaled_higher_root():
    found = lg.taylor(lambda x: (norm(x, 4) / 2) ** 4, ZERO, 4)
    np.testing.assert_allclose(found, [0, 0, 0, 0, 3], atol=1e-12)


def test_a_true_kink_keeps_its_values():
    def kinked(x):
        return np.exp(-norm(x)) + norm(x) * norm(x * [1, 2])

    np.testing.assert_array_equal(lg.hessian(kinked)(ZERO), 0)


def test_copysign_of_a_function_of_abs():
    def odd(x):
        return np.copysign(np.log1p(abs(x)), x) + np.copysign(np.expm1(-2 * abs(x)), x)

    x = np.array([0.0, -0.0, 1.0])
    value, slope = lg.jit(lambda x: lg.jvp(odd, (x,), (np.ones(3),)))(x)
    np.testing.assert_allclose(slope, [3, 3, 0.5 + 2 * np.exp(-2)])
    np.testing.assert_array_equal(np.signbit(value), np.signbit(x))
    assert lg.taylor(odd, 0.0, 3) == pytest.approx([0, 3, -5, 10])


def test_a_soft_threshold_of_zero_is_the_identity():
    def shrunk(x, threshold):
        return np.sum(np.sign(x) * np.maximum(np.abs(x) - threshold, 0))

    slopes, x = lg.grad(shrunk, (0, 1)), np.array([0.0, 2.0, -0.5])
    np.testing.assert_equal(slopes(x, 0.0), ([1, 1, 1], 0))
    np.testing.assert_equal(slopes(x, 1.0), ([0, 1, 0], -1))


@pytest.mark.slow
def test_a_zero_root_that_a_solver_squares_is_an_error():
    def solved(x):
        return lg.fixed_point(lambda y, r: 0.5 * y + r * r, 0.0, norm(x))

    curvature = lg.hessian(solved)
    np.testing.assert_allclose(curvature(np.ones(2)), 4 * EYE, atol=1e-9)
    with pytest.raises(FloatingPointError, match="on the side that squares it"):
        curvature(ZERO)
