"""Factorizations in loops, in batches, under budgets, and where there is no LAPACK."""

import zipfile

import numpy as np
import pytest
import scipy.linalg as sl

import loopgrad as lg
from helpers.oracle import assert_same, check_gradient, normal
from loopgrad import runtime
from loopgrad.frontend.library.linalg import fortran


def diffusion(rate, u, steps):
    """Crank-Nicolson steps, with a rate that depends on the state."""
    for _ in range(steps):
        r = rate * (1 + u**2)
        bands = np.zeros((3, len(u)))
        bands[0, 1:], bands[1], bands[2, :-1] = -r[:-1], 1 + 2 * r, -r[1:]
        right = (1 - 2 * r) * u
        right[1:] += r[1:] * u[:-1]
        right[:-1] += r[:-1] * u[1:]
        u = sl.solve_banded((1, 1), bands, right)
    return u @ u


def smoothing(noise, readings):
    """A Kalman filter's negative log-likelihood."""
    n = readings.shape[1]
    mean, spread, total = np.zeros(n), np.eye(n), 0.0
    for y in readings:
        factor = sl.cho_factor(spread + noise * np.eye(n), lower=True)
        gain, surprise = sl.cho_solve(factor, spread).T, y - mean
        total += surprise @ sl.cho_solve(factor, surprise) / 2 + np.log(np.diag(factor[0])).sum()
        mean, spread = mean + gain @ surprise, spread - gain @ spread + np.outer(y, y)
    return total


def likelihood(a):
    gram = a @ a.T
    return np.linalg.solve(gram, a[0]).sum() + np.linalg.cholesky(gram).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "args"), [(diffusion, (normal(30), 200)), (smoothing, (normal(60, 10),))]
)
def test_a_loop_under_a_budget(function, args):
    expected = check_gradient(function, 0.3, *args)
    assert_same(lg.grad(function, memory="32KiB")(0.3, *args), expected, rtol=1e-9)


@pytest.mark.slow
def test_a_batch_of_gradients_with_a_run_time_size():
    def leading(a, count):
        return likelihood(a[:count, :count])

    stack, counts = normal(3, 11, 11), np.array([1, 2, 11])
    found = lg.vmap(lg.grad(leading))(stack, counts)
    for a, count, slope in zip(stack, counts, found, strict=True):
        change = 1e-7 * normal(11, 11)
        expected = (leading(a + change, count) - leading(a - change, count)) / 2
        assert np.sum(slope * change) == pytest.approx(expected, rel=1e-5)


def test_a_gradient_stores_no_steps_of_a_factorization():
    text = lg.grad(likelihood).lower(normal(40, 40)).text("differentiated")
    assert "dpotrf" in text and "dgetrf" in text and "scf." not in text


def test_an_artifact_calls_lapack_only_for_what_loops_cannot_do(tmp_path):
    a = normal(12, 12)
    for function, needs_lapack in [(likelihood, False), (lambda a: np.linalg.svd(a)[1][0], True)]:
        lg.grad(function).export(tmp_path / "slope.lga", a)
        assert_same(runtime.load(tmp_path / "slope.lga")(a), lg.grad(function)(a), rtol=1e-8)
        with zipfile.ZipFile(tmp_path / "slope.lga") as archive:
            assert (b"foreign.lapack" in archive.read("manifest.json")) == needs_lapack


def test_without_scipy(monkeypatch):
    monkeypatch.setattr(fortran, "is_installed", lambda: False)
    check_gradient(lambda a: likelihood(a), normal(12, 12), rtol=1e-5)
    with pytest.raises(lg.CompileError, match="pip install scipy"):
        lg.jit(lambda a: np.linalg.eigh(a))(normal(3, 3))
