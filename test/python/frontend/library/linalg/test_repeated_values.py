"""Repeated eigenvalues and singular values give the right derivative, or an error."""

import numpy as np
import pytest
from numpy import linalg

import loopgrad as lg
from helpers.oracle import assert_same, check_gradient, normal

ROTATION = linalg.qr(normal(4, 4))[0]
CHANGE = normal(4, 4, seed=1) + normal(4, 4, seed=1).T


def with_values(*values):
    return ROTATION * values @ ROTATION.T


def slopes(function, a):
    """The derivative along `CHANGE`, as a call for each mode."""
    return (
        lambda: np.sum(lg.grad(function)(a) * CHANGE),
        lambda: lg.jvp(function, (a,), (CHANGE,))[1],
    )


def difference(function, a, step=1e-6):
    return (function(a + step * CHANGE) - function(a - step * CHANGE)) / (2 * step)


def logarithm_corner(a):
    w, v = linalg.eigh(a)
    return (v * np.log(w) @ v.T)[0, 1]


def test_symmetric_functions_of_the_values():
    def function(a):
        return np.log(linalg.eigh(a)[0]).sum() + linalg.norm(a, "nuc")

    for a in [np.eye(4), with_values(1, 1, 2, 3), with_values(1, 2, 2, 2 + 1e-11)]:
        for slope in slopes(function, a):
            assert slope() == pytest.approx(difference(function, a), rel=1e-6)


def test_one_of_equal_values_gets_the_mean_of_its_one_sided_slopes():
    def second(a):
        return linalg.eigvalsh(a)[1]

    pair, triple = with_values(1, 2, 2, 3), with_values(2, 2, 2, 3)
    for slope in slopes(second, pair):
        assert slope() == pytest.approx(difference(second, pair), rel=1e-4)
    reverse, forward = slopes(second, triple)
    assert forward() == pytest.approx(difference(second, triple), rel=1e-4)
    with pytest.raises(linalg.LinAlgError, match="in the middle of three"):
        reverse()
    assert lg.grad(lambda x: linalg.eigvalsh(x * np.eye(3))[0])(1.0) == pytest.approx(1)


def test_small_values_beside_a_large_one_are_not_tied():
    values = np.array([1e20, 1, 2])
    found = lg.grad(lambda x: np.log(linalg.eigvalsh(np.diag(x))).sum())(values)
    np.testing.assert_allclose(found, 1 / values)


def test_a_matrix_function_through_eigh():
    """At the identity every cotangent is zero, but the derivative is not."""
    for a in [np.eye(4), with_values(1, 2, 2, 3), with_values(1, 2, 2 + 1e-12, 3)]:
        for slope in slopes(logarithm_corner, a):
            with pytest.raises(linalg.LinAlgError, match="eigenvalues are repeated") as caught:
                slope()
            assert "linalg.eigh(a)" in str(caught.value)
    with pytest.raises(linalg.LinAlgError, match="eigenvalues are repeated"):
        lg.grad(logarithm_corner)(1e-16 * with_values(1, 2, 3, 4))
    near = with_values(1, 2, 2 + 1e-8, 3)
    for slope in slopes(logarithm_corner, near):
        assert slope() == pytest.approx(difference(logarithm_corner, near), rel=1e-5)


@pytest.mark.slow
def test_the_vectors_of_simple_values_beside_repeated_ones():
    def leading(a):
        return linalg.eigh(a)[1][0, -1] ** 2 + linalg.svd(a)[2][0, 1] ** 2

    a = with_values(0, 0, 0, 3)
    for slope in slopes(leading, a):
        assert slope() == pytest.approx(difference(leading, a), rel=1e-6)
    top = lg.taylor(lambda a: linalg.eigvalsh(a)[-1], a, 2, CHANGE)[2]
    across = ROTATION[:, :3].T @ CHANGE @ ROTATION[:, 3]
    assert top == pytest.approx(2 * across @ across / 3)


@pytest.mark.slow
def test_second_derivatives_of_repeated_values_are_errors():
    hessian = lg.hessian(lambda a: np.sum(linalg.eigvalsh(a) ** 2))
    assert hessian(with_values(1, 2, 3, 4))[1, 0, 1, 0] == pytest.approx(4)
    with pytest.raises(linalg.LinAlgError, match="eigenvalues are repeated"):
        hessian(np.eye(4))
    with pytest.raises(linalg.LinAlgError, match="singular values are zero"):
        lg.taylor(lambda a: np.sum(linalg.svdvals(a) ** 2), with_values(0, 1, 2, 3), 2, CHANGE)


@pytest.mark.slow
def test_the_pseudoinverse_needs_no_gaps():
    def function(a):
        return np.sum(linalg.pinv(a[:, :3], 1e-3) * CHANGE[:3])

    for a in [np.eye(4), np.diag([2.0, 2, 0, 0]), np.diag([2.0, 2, 1e-4, 0])]:
        check_gradient(function, a)


@pytest.mark.slow
def test_a_defective_eigenvalue_is_an_error():
    slope = lg.grad(lambda a: np.sum(linalg.eigvals(a) ** 2).real)
    assert_same(slope(np.eye(2)), 2 * np.eye(2))
    assert_same(lg.grad(lambda a: linalg.eigvals(a)[0].real)(np.eye(2)), np.eye(2) / 2)
    with pytest.raises(linalg.LinAlgError, match="defective"):
        slope(np.array([[1.0, 1], [0, 1]]))


@pytest.mark.slow
def test_a_simple_eigenvalue_beside_a_defective_one():
    companion = np.eye(4, k=-1) + np.diag([0.9, 0, 0, 0])
    check_gradient(lambda a: abs(linalg.eigvals(a)).max(), companion)


@pytest.mark.slow
def test_columns_that_only_complete_a_basis():
    def rebuilt(a, count):
        u = linalg.svd(a[:, :2])[0]
        return np.sum(u[0, :2] ** 2) + (u[0, 3] if count == 4 else 0)

    check_gradient(lambda a: rebuilt(a, 2), CHANGE)
    for slope in slopes(lambda a: rebuilt(a, 4), CHANGE):
        with pytest.raises(linalg.LinAlgError, match="full_matrices=False"):
            slope()


@pytest.mark.slow
def test_dependent_columns_have_no_derivative_of_qr():
    with pytest.raises(linalg.LinAlgError, match="linearly dependent"):
        lg.grad(lambda a: linalg.qr(a)[0].sum())(np.outer(CHANGE[0], CHANGE[1, :2]))
