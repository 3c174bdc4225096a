import numpy as np
import pytest

import loopgrad as lg
from helpers.numpy_cases import (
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
from helpers.oracle import check


@table(
    filled=(
        lambda n: (
            np.zeros(n),
            np.ones((n, 2), int),
            np.full([2, n], 7),
            np.full((), 1.5),
            np.zeros((0, n), bool),
        ),
        3,
    ),
    like=(
        lambda n: (
            np.ones_like(n),
            np.full_like(n, 2.7),
            np.zeros_like(n, float),
            np.ones_like(n, shape=2),
            np.zeros_like(n[0, 0]),
        ),
        INTEGERS,
    ),
    arange=(
        lambda n: (
            np.arange(n),
            np.arange(2, n),
            np.arange(n, -3, -2),
            np.arange(n, 0),
            np.arange(n, dtype=np.float32),
            np.arange(0, n, 0.7),
            np.arange(0.5, n, 1.5, int),
        ),
        5,
    ),
    arange_of_data=(
        lambda x, n: (np.arange(0, x, 0.1), np.arange(n[0, 0] + 20), np.array(range(3))),
        0.95,
        INTEGERS,
    ),
    linspace=(
        lambda n: (
            np.linspace(0, 1, n),
            np.linspace(1, 2, n, False, True),
            np.linspace(2, 3, 1, retstep=True),
            np.linspace(0, 1, 0),
            np.linspace(-3, 9, n, dtype=int),
            np.linspace(np.float32(0), 1, n),
            np.logspace(0, 2, n),
        ),
        6,
    ),
    matrices=(
        lambda n: (
            np.eye(n),
            np.eye(n, 4, 1, int),
            np.eye(2, k=-5),
            np.identity(n, bool),
            np.tri(n, 2, -1),
            np.indices((2, n)),
        ),
        3,
    ),
    array=(
        lambda x, k: (
            np.array([x[0], 1]),
            np.array([[k, 2], [3, 4]]),
            np.array([x, x], int),
            np.array(k),
            np.array(x, ndmin=2),
            np.array([]),
            np.array([True, x[0] > 0]),
        ),
        V.astype("f"),
        2,
    ),
    scalars=(
        lambda x, k: (
            np.float32(x[0]),
            np.int64(x[1] * 9),
            np.float64(k),
            np.bool_(k),
            np.int32(x),
            x.dtype.type(2),
            x[0].astype(np.float32),
        ),
        V,
        3,
    ),
    astype=(lambda x: (x.astype(int), x.astype("float32"), x.astype(bool).astype(float)), M * 4),
    python_values=(
        lambda x, n: (
            x.item(2),
            n.item(1, 2),
            x[:1].item(),
            x[0].item(),
            n[:2, :2].tolist(),
            (x[0] > 0).item(),
        ),
        V,
        INTEGERS,
    ),
    descriptions=(
        lambda x: (
            np.shape(x),
            np.ndim(x[0, 0]),
            np.size(x),
            np.size(x, 1),
            x.nbytes,
            np.finfo(x.dtype).eps,
            np.zeros(np.prod(x.shape), np.result_type(x, 1.0)),
        ),
        M.astype("f"),
    ),
)
def test_values(function, args):
    check(function, *args)


@table(
    full=(lambda x: (np.full((2, 5), x), np.full(3, x[0]), np.array([[x[0], 1], [2, x[1]]])), V),
    linspace=(lambda x: (np.linspace(x[0], x[1], 4), np.linspace(x, 2, 3, axis=1)), V),
    meshgrid=(
        lambda x: (
            *np.meshgrid(x, x[:2]),
            *np.meshgrid(x, x[:2], x[:3], indexing="ij", sparse=True),
        ),
        V,
    ),
    diagonals=(
        lambda x: (
            np.diag(x),
            np.diag(x, 2),
            np.diag(x, -9),
            np.diag(x[0], -1),
            np.diag(x[0], 2),
            np.tril(x),
            np.triu(x, 1),
            np.tril(x[0]),
        ),
        M,
    ),
    diagonal_axes=(lambda x: (x.diagonal(-1, 2, 0), np.triu(x)), T),
)
def test_gradients(function, args):
    check_with_gradient(function, *args)


def test_dynamic_extents():
    def function(x):
        n = len(x)
        return (
            np.ones_like(x) * x,
            np.eye(n) @ x,
            np.diag(x),
            np.diag(x[0, :n]),
            np.tril(x),
            np.linspace(0, x[0, 0], n),
        )

    check_dynamic(function, SQUARE)


def test_array_copies_and_asarray_does_not():
    def function(x):
        np.array(x)[0] = 1
        x.astype(float)[1] = 2
        np.asarray(x)[2] = 3
        x.astype(float, copy=False)[3] = 4
        np.array(x, copy=None)[4] = 5

    check(function, V)


def test_the_size_of_the_code_does_not_depend_on_the_size_of_arrays():
    def function(x):
        n = len(x)
        made = np.eye(n) @ np.arange(n) + np.linspace(0, 1, n) + np.cumsum(np.roll(x, 2))
        return np.pad(np.tile(np.sort(made), n), n, "wrap"), np.repeat([1, 2], n)

    small, large = (lg.jit(function).lower(np.zeros(n)).text("input") for n in (50, 90))
    assert len(small.splitlines()) == len(large.splitlines())
    assert len(large) < 1.05 * len(small)


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda x: np.zeros(3, like=x), lg.CompileError, "np.zeros.*`like`"),
        (lambda x: np.zeros(3, object), lg.CompileError, "object is not supported"),
        (lambda x: np.array([x[0], x]), lg.CompileError, "cannot be joined"),
        (lambda x: x.item(), lg.CompileError, "cannot reshape"),
        (lambda x: np.diag(x).fill(0), lg.CompileError, "read-only"),
        (lambda x: np.ones(int(x[0, 0]) - 9), ValueError, "negative dimensions"),
    ],
)
def test_refusals(function, error, match):
    check_refused(function, M, error=error, match=match)
