"""The derivatives of det are those of a polynomial, whatever the rank."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import normal


def of_rank(n, rank):
    """Rounding leaves its last pivots tiny, but not zero."""
    return normal(n, rank) @ normal(rank, n, seed=1)


def along(a, direction, order):
    """The derivatives of det(a + t * direction), from its values at the roots of unity."""
    count = max(len(a), order) + 1
    values = [
        np.linalg.det(a + t * direction) for t in np.exp(2j * np.pi * np.arange(count) / count)
    ]
    return (np.fft.fft(values).real / count * [math.factorial(k) for k in range(count)])[
        : order + 1
    ]


@pytest.mark.parametrize("order", [3, 7])
def test_taylor_at_every_rank(order):
    direction = normal(5, 5, seed=2)
    series = lg.jit(lambda a: np.array(lg.taylor(np.linalg.det, a, order, direction)))
    for a in [
        *(of_rank(5, rank) for rank in range(6)),
        np.ones((5, 5)),
        np.diag([1.0, 0, 2, 0, 0]),
    ]:
        np.testing.assert_allclose(series(a), along(a, direction, order), rtol=1e-9, atol=1e-9)


def test_hessians_of_a_stack():
    stack, direction = np.stack([of_rank(3, rank) for rank in range(4)]), normal(3, 3, seed=2)
    hessian = lg.hessian(lambda a: np.linalg.det(a).sum())(stack)
    found = np.einsum("aijakl,ij,kl->a", hessian, direction, direction)
    np.testing.assert_allclose(found, [along(a, direction, 2)[2] for a in stack], atol=1e-12)


def test_nested_gradients_with_a_run_time_size():
    b = normal(3, 3)

    def blocks(t):
        total = 0.0
        for n in range(1, 4):
            total += np.linalg.det(t * b[:n, :n])
        return total

    assert lg.grad(lg.grad(blocks))(0.0) == pytest.approx(2 * np.linalg.det(b[:2, :2]))


def test_an_ill_conditioned_matrix_keeps_its_digits():
    hilbert = 1 / (np.arange(7.0) + np.arange(1, 8)[:, None])
    found = lg.taylor(lambda t: np.linalg.det((1 + t) * hilbert), 0.0, 7)
    expected = np.linalg.det(hilbert) * np.array([1, 7])
    np.testing.assert_allclose(found[:2], expected, rtol=1e-6)


def test_too_many_missing_rows_for_the_order_is_an_error():
    with pytest.raises(np.linalg.LinAlgError, match="above order 12"):
        lg.taylor(lambda t: np.linalg.det(t * np.eye(13)), 0.0, 13)


@pytest.mark.slow
def test_a_large_matrix_of_low_rank():
    direction = normal(10, 10, seed=2)
    slope, series = (
        lg.grad(np.linalg.det),
        lg.jit(lambda a: lg.taylor(np.linalg.det, a, 3, direction)),
    )
    exact = [np.diag(np.arange(10.0).clip(k) - k) for k in (0, 1, 2, 5)]
    for a in [*(of_rank(10, rank) / 3 for rank in (10, 9, 8, 7, 3)), *exact]:
        expected = along(a, direction, 3)
        limit = 1e-12 * abs(along(a, direction, 10) / [math.factorial(k) for k in range(11)]).max()
        np.testing.assert_allclose(series(a), expected, rtol=1e-9, atol=100 * limit)
        assert np.sum(slope(a) * direction) == pytest.approx(expected[1], rel=1e-9, abs=limit)
