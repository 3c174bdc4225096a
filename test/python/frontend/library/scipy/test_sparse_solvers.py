"""scipy.sparse.linalg's solvers and their derivatives, against SciPy and differences."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.numpy_cases import score
from helpers.oracle import assert_same, check, check_gradient, normal

K, LOAD = 1 + normal(7) ** 2, normal(6)
D = sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(7, 6)).tocsr()
DRIFT = 0.3 * sp.eye_array(6, k=1, format="csr")


def stiffness(k):
    return D.T @ sp.diags_array(k) @ D


def direct(k):
    return score([linalg.spsolve(stiffness(k) + DRIFT, LOAD * k[:6])])


def test_spsolve_in_both_modes():
    check_gradient(direct, K)


@pytest.mark.slow
def test_spsolve_at_second_order_and_under_vmap():
    gradient, direction = lg.grad(direct), normal(7, seed=1)
    ahead, behind = (gradient(K + step * direction) for step in (1e-6, -1e-6))
    assert_same(lg.hessian(direct)(K) @ direction, (ahead - behind) / 2e-6, rtol=1e-6)
    assert_same(lg.vmap(direct)(np.stack([K, 2 * K])), np.array([direct(K), direct(2 * K)]))


@pytest.mark.slow
def test_implicit_steps_under_a_budget():
    def cooled(k, n):
        solve = linalg.factorized((sp.eye_array(6) + 0.1 * stiffness(k)).tocsc())
        u = LOAD
        for _ in range(n):
            u = solve(np.sin(u) + 0.1)
        return score([u])

    check_reverse(cooled, K, 30)
    assert_same(lg.grad(cooled, memory="2KiB")(K, 100), lg.grad(cooled)(K, 100))


def test_other_direct_solves():
    def program(k):
        a = (stiffness(k) + DRIFT).tocsc()
        return (
            linalg.splu(a).solve(np.outer(LOAD, k[:2]), "T"),
            linalg.spsolve(a + 1j * sp.eye_array(6), LOAD),
            linalg.spsolve(a.astype(np.float32), LOAD.astype(np.float32)[:, None]),
            linalg.spsolve_triangular(sp.tril(a, format="csr"), LOAD),
            linalg.norm(a),
        )

    check(program, K)


def test_a_singular_matrix_warns_as_in_scipy():
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(lg.jit(lambda k: linalg.spsolve(stiffness(k), LOAD))(0 * K)).all()


def test_cg_takes_scipys_steps():
    def program(k, steps):
        a = stiffness(k)
        return linalg.cg(a, LOAD, k[:6], maxiter=steps, M=sp.diags_array(1 / a.diagonal()))

    check(program, K, 3)
    check(program, K, 30)


@pytest.mark.slow
def test_derivatives_of_iterative_solves():
    def program(k):
        a = stiffness(k)
        free = linalg.LinearOperator((6, 6), lambda x: a @ x + k[0] * x, dtype=float)
        found = linalg.cg(a, LOAD, rtol=1e-12), linalg.cg(free, k[1:], rtol=1e-12)
        return score([found[0][0], found[1][0], linalg.bicgstab(a + DRIFT, LOAD, rtol=1e-12)[0]])

    check_gradient(program, K)


def test_an_unconverged_solve_has_no_derivative():
    with pytest.raises(lg.ConvergenceError, match=r"raise `maxiter`(.|\n)*line \d+"):
        lg.grad(lambda k: linalg.cg(stiffness(k), LOAD, maxiter=2)[0].sum())(K)


@pytest.mark.slow
def test_solvers_on_accelerators(accelerator):
    d, load = D.astype(np.float32), LOAD.astype(np.float32)

    def loss(k):
        a = d.T @ sp.diags_array(k) @ d
        return linalg.spsolve(a, load) @ linalg.cg(a, load, rtol=1e-6)[0]

    k = K.astype(np.float32)
    assert_same(lg.grad(loss, target=accelerator)(k), lg.grad(loss)(k), rtol=1e-4)


@pytest.mark.slow
def test_a_probe_of_an_upwind_scheme_does_not_break_bicgstab_down():
    def probe(speed):
        a = sp.diags([1 + speed, -speed[1:]], [0, -1]).tocsr()
        return linalg.bicgstab(a, np.cos(np.arange(20.0)), rtol=1e-13)[0][15]

    speed = np.linspace(0.5, 1, 20)
    check_gradient(probe, speed, rtol=1e-5)
    np.testing.assert_allclose(
        lg.jvp(probe, (speed,), (np.eye(20)[9],))[1], lg.grad(probe)(speed)[9]
    )


@pytest.mark.slow
def test_gmres_takes_scipys_steps():
    def drifting(k):
        return stiffness(k) + sp.diags_array(k[:5], offsets=1)

    def solves(k):
        scaled = {"M": sp.diags_array(k[:6]), "restart": 2, "maxiter": 2}
        early = linalg.gmres(drifting(k) * (1 + 0.3j), LOAD, k[1:], **scaled)
        return linalg.gmres(drifting(k), LOAD, restart=4), early

    check(solves, K, rtol=1e-9)
    check_gradient(lambda k: score(linalg.gmres(drifting(k), LOAD, rtol=1e-12)[:1]), K)
