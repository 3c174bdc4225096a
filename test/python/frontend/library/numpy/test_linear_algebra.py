import numpy as np
import pytest

import loopgrad as lg
from helpers.numpy_cases import (
    FLAGS,
    INTEGERS,
    SQUARE,
    M,
    T,
    V,
    check_dynamic,
    check_refused,
    check_with_gradient,
    table,
)
from helpers.oracle import assert_same, check, normal


@table(
    matmul=(
        lambda x: (x @ x[0].T, x[0, 0] @ x.mT, x @ x[0, 0], x[0, 0] @ x[1, 1], x[:, None] @ x.mT),
        T,
    ),
    dots=(
        lambda x: (
            x.dot(x.mT),
            np.dot(x[0], 2),
            np.inner(x, x[0]),
            np.vdot(x, x),
            np.outer(x[0], x[1, 0]),
            np.tensordot(x, x[0]),
            np.tensordot(x, x, ([0, 2], [0, 2])),
            np.vecdot(x, x[0]),
        ),
        T,
    ),
    others=(
        lambda x: (
            np.trace(x),
            x.trace(1),
            np.cross(x.T, x[:, 0]),
            np.cross(x, x[::-1], axis=0),
            np.kron(x, x[0]),
            np.linalg.multi_dot([x, x.T, x]),
        ),
        M,
    ),
    einsum=(
        lambda x: (
            np.einsum("ii", x),
            np.einsum("ii->i", x),
            np.einsum("ba", x),
            np.einsum("kj,ji", x, x),
            np.einsum("ij,jk,kl,l->i", x, x, x, x[0]),
            np.einsum("i,->", x[0], x[1, 1]),
            np.einsum("ij,ij,ij", x, x[:1], x),
        ),
        SQUARE,
    ),
    ellipsis=(
        lambda x: (
            np.einsum("...j,...j", x, x[0]),
            np.einsum("i...k->k...", x),
            np.einsum("b...i, bi -> ...", x, x[:, 0]),
        ),
        T,
    ),
    vector_norms=(
        lambda x: [np.linalg.norm(x, p) for p in (None, 0, 1, 3, -1.5, np.inf, -np.inf)],
        V,
    ),
    matrix_norms=(
        lambda x: (
            np.linalg.norm(x),
            np.linalg.norm(x, axis=1, keepdims=True),
            *[np.linalg.norm(x, p, (2, 1)) for p in ("fro", 1, -np.inf)],
        ),
        T,
    ),
    solve=(lambda x: (np.linalg.solve(x, x[0] ** 2), np.linalg.matrix_power(x, -3) / 100), SQUARE),
    determinant=(lambda x: (np.linalg.det(x), np.linalg.slogdet(x[0])[1]), normal(2, 3, 3)),
    cholesky=(lambda x: (np.linalg.cholesky(x @ x.T),), M),
)
def test_gradients(function, args):
    check_with_gradient(function, *args)


@table(
    types=(
        lambda x, n, f: (
            n @ n.T,
            f @ f.T,
            x @ n.T,
            np.dot(x, 2.0),
            np.trace(n),
            np.linalg.norm(n),
            np.linalg.norm(x),
            np.einsum("ij->", n),
        ),
        M.astype("f"),
        INTEGERS,
        FLAGS,
    ),
    empty=(lambda x: (x @ x.T, x.T @ x, np.linalg.norm(x)), np.zeros((0, 3))),
    batches=(lambda x: (np.linalg.inv(x), np.linalg.slogdet(x)), normal(2, 2, 3, 3, dtype="f")),
)
def test_values(function, args):
    check(function, *args)


@pytest.mark.slow
def test_dynamic_extents():
    def function(x):
        gram = x @ x.T
        return np.dot(x.T, x), np.einsum("ii", gram), np.linalg.norm(x), np.linalg.solve(gram, x)

    check_dynamic(function, M)


def test_a_second_derivative_through_solvers_in_a_loop():
    def likelihood(noise, readings):
        covariance, total = np.eye(2), 0.0
        for y in readings:
            covariance = np.linalg.inv(covariance + np.outer(y, y)) + noise * np.eye(2)
            total += np.linalg.det(covariance)
        return total

    readings, slope = normal(4, 2), lg.grad(likelihood)
    expected = (slope(0.30001, readings) - slope(0.29999, readings)) / 2e-5
    np.testing.assert_allclose(lg.grad(slope)(0.3, readings), expected, rtol=1e-6)


def test_einsum_never_forms_a_needless_outer_product():
    compiled = lg.jit(lambda x, m, y: np.einsum("i,j,ij", x, y, m))
    text = compiled.lower(normal(5), normal(5, 7), normal(7)).text("input")
    assert "tensor.empty() : tensor<5x7xf64>" not in text


def test_gradients_at_singular_points():
    singular = np.array([[0.0, 1], [0, 2]])
    assert_same(lg.grad(lambda x: np.linalg.det(x))(singular), np.array([[2.0, 0], [-1, 0]]))
    assert_same(lg.grad(lambda x: np.linalg.norm(x))(np.zeros(3)), np.zeros(3))


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda x: x @ x, lg.CompileError, "not aligned"),
        (lambda x: np.dot(x, x[:1]), lg.CompileError, "not aligned"),
        (lambda x: np.matmul(x, x.T, axes=[]), lg.CompileError, "`axes`"),
        (lambda x: np.einsum("i", x), lg.CompileError, "number of axes"),
        (lambda x: np.einsum("ij->k", x), lg.CompileError, "output subscript"),
        (lambda x: np.einsum("ii", x[:1]), lg.CompileError, "differ in length"),
        (lambda x: np.linalg.norm(x, 3), lg.CompileError, "ord=3"),
        (lambda x: np.linalg.qr(x, "raw"), lg.CompileError, "mode='raw'"),
        (lambda x: np.linalg.inv(x), lg.CompileError, "square"),
        (lambda x: np.linalg.inv(x[:, 1:] * 0), np.linalg.LinAlgError, "Singular"),
        (lambda x: np.linalg.cholesky(-x @ x.T), np.linalg.LinAlgError, "positive definite"),
    ],
)
def test_refusals(function, error, match):
    check_refused(function, M, error=error, match=match)
