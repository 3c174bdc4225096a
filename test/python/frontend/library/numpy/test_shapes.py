import numpy as np
import pytest

import loopgrad as lg
from helpers.numpy_cases import (
    INTEGERS,
    M,
    T,
    check_dynamic,
    check_refused,
    check_with_gradient,
    table,
)
from helpers.oracle import check, normal


@table(
    reshape=(
        lambda x: (
            x.reshape(4, -1),
            x.reshape((6, 1, 4)),
            x.T.reshape(-1),
            x.reshape(4, 6, order="F"),
            x[:, 1:].ravel(),
            x.flatten("F"),
            x[:1, :1, :1].reshape(()),
        ),
        T,
    ),
    axes=(
        lambda x: (
            x.transpose(1, 0, 2),
            x.swapaxes(0, -1),
            np.moveaxis(x, (0, 1), (2, 0)),
            x.mT,
            np.expand_dims(x, (0, -1)),
            x[:1, :, :1].squeeze(),
            np.atleast_3d(x[0, 0]),
        ),
        T,
    ),
    flips=(
        lambda x: (np.flip(x), np.fliplr(x), np.rot90(x, 3), np.broadcast_to(x[:, :1], (2, 3, 5))),
        M,
    ),
    concatenate=(
        lambda x: (
            np.concatenate([x, x[:1], x[:0]]),
            np.concatenate((x, x), None),
            np.concatenate(x),
            np.hstack([x[0], 1, x[1, 1]]),
            np.vstack([x, x[0]]),
            np.dstack([x, x]),
            np.append(x, 1),
        ),
        M,
    ),
    stack=(
        lambda x: (
            np.stack([x, x * 2], -1),
            np.stack(x, 1),
            np.column_stack([x[:, 0], x]),
            np.block([[x, x[:, :1]], [x[0], 7]]),
        ),
        M,
    ),
    split=(lambda x: (*np.split(x, 2, 1), *np.split(x, [1, 9]), *np.array_split(x, 3, -1)), M),
    repeat=(
        lambda x: (
            np.tile(x, 2),
            np.tile(x[0], (2, 1, 3)),
            x.repeat(2),
            x.repeat(3, 0),
            np.repeat(x, [2, 0, 1], 0),
            np.tile(x[0, 0], 2),
        ),
        M,
    ),
    roll=(
        lambda x, k: (
            np.roll(x, 1),
            np.roll(x, -5, 1),
            np.roll(x, (1, 2), (0, 1)),
            np.roll(x, k, 0),
            np.roll(x, 3, 0),
        ),
        M,
        -4,
    ),
    pad=(
        lambda x: (
            np.pad(x, 1),
            np.pad(x, ((1, 0), (2, 1)), constant_values=((1, 2), (3, x[0, 0]))),
            np.pad(x, (0, 2), "edge"),
            np.pad(x[0], (9, 5), "wrap"),
            np.pad(x, (7, 1), "reflect"),
            np.pad(x[0], 9, "symmetric"),
            np.pad(x[0, :1], 2, "reflect"),
            *(np.pad(x[0], (3, 2), mode) for mode in ("wrap", "reflect", "symmetric")),
        ),
        M,
    ),
)
def test_gradients(function, args):
    check_with_gradient(function, *args)


@table(
    types=(
        lambda x, n: (
            np.concatenate([x, n]),
            np.stack([n, n > 0]),
            np.hstack([x[0], 1.0]),
            np.pad(n, 1, constant_values=2.5),
            np.stack([n, n], dtype=float),
        ),
        M.astype("f"),
        INTEGERS,
    ),
    empty=(
        lambda x: (
            x.reshape(3, 0),
            x.reshape(-1, 1),
            np.roll(x, 1, 0),
            np.tile(x, 2),
            np.pad(x, 1),
        ),
        np.zeros((0, 3)),
    ),
    scalars=(
        lambda a, b: [
            (np.squeeze(x), np.transpose(x), np.reshape(x, ()), np.ravel(x)) for x in (a, b)
        ],
        1.5,
        np.float32(2),
    ),
    integer_arguments=(
        lambda x, n: (
            x.reshape(n, -1),
            np.split(x, n, 1),
            np.tile(x, n),
            np.pad(x, n),
            np.unravel_index(x.argmax(), x.shape),
        ),
        M,
        2,
    ),
)
def test_values(function, args):
    check(function, *args)


@table(
    views=(
        lambda x: (
            x.reshape(-1, 2),
            x.T.ravel(),
            np.flip(x),
            x[:, :1].squeeze(),
            *np.array_split(x, 2),
        ),
        M,
    ),
    copies=(
        lambda x: (
            np.concatenate([x, x[1:]]),
            np.stack([x, x], 1),
            np.roll(x, 1, 0),
            np.tile(x, (2, 2)),
            x.repeat(2, 0),
            np.pad(x, 1),
            np.pad(x, 2, "reflect"),
        ),
        M,
    ),
)
def test_dynamic_extents(function, args):
    check_dynamic(function, *args)


def test_joining_a_list_that_grows_in_a_loop():
    def function(x):
        rows, numbers = [], []
        while np.sum(x * x) < 100:
            x = 1.5 * x
            rows.append(x)
            numbers.append(x[0, 0])
        joined = np.concatenate(rows), np.hstack(rows), np.concatenate(rows, None)
        return *joined, np.stack(rows, 1), np.vstack(numbers), np.array(numbers), np.mean(numbers)

    check_with_gradient(function, M)
    check_refused(function, M * 100, error=ValueError, match="at least one array")


VIEWS_AND_COPIES = [
    lambda x: x.reshape(-1),
    lambda x: x[1].reshape(2, 3),
    lambda x: x[1:3].ravel(),
    lambda x: x[:, ::2].reshape(-1),
    lambda x: x[:, ::2].ravel(),
    lambda x: x[:, 1:].reshape(-1),
    lambda x: x[:, 1:].reshape(2, 2, 5),
    lambda x: x[::-1, ::-1].reshape(3, 8),
    lambda x: x[:, 2].ravel(),
    lambda x: x[:, 2].reshape(2, 2),
    lambda x: x.T.reshape(2, 3, 4),
    lambda x: x.flatten(),
    lambda x: np.ascontiguousarray(x[1:]),
    lambda x: np.ascontiguousarray(x[:, 1:]),
    lambda x: np.split(x, 2)[1],
    lambda x: np.flip(x, 1)[:, :2],
    lambda x: np.moveaxis(x[None], 0, 2).squeeze()[0],
    lambda x: np.einsum("ij->ji", x)[0],
    lambda x: np.roll(x, 0),
    lambda x: np.tile(x, 1),
    lambda x: np.concatenate([x]),
    lambda x: np.take(x, 1, 0),
    lambda x: x.sum(()),
]


def test_a_write_reaches_the_original_exactly_when_numpy_gives_a_view():
    def function(x):
        results = []
        for derive in VIEWS_AND_COPIES:
            original = x.copy()
            derived = derive(original)
            derived[...] = 7
            results.append(original)
        return results

    check(function, normal(4, 6))


@pytest.mark.parametrize(
    ("make", "derive"),
    [
        (lambda x: x, lambda y: y.T.reshape(-1)),
        (lambda x: x, lambda y: np.einsum("ii->i", y)),
        (lambda x: np.exp(x.T), lambda y: y.reshape(-1)),
        (lambda x: np.where(x.T > 0, x.T, 0), lambda y: y.ravel()),
        (lambda x: x[:, [0, 1]], lambda y: y.ravel()),
    ],
)
def test_a_write_is_refused_where_that_depends_on_the_layout(make, derive):
    def function(x):
        y = make(x)
        derive(y)[0] = 1
        return y

    check_refused(function, normal(3, 3), match="may share memory")


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda x: x.reshape(5, -1), lg.CompileError, r"shape \(3, 4\) into \(5, -1\)"),
        (lambda x: x[x > -9].reshape(5, -1), ValueError, "cannot reshape"),
        (lambda x: x.squeeze(0), lg.CompileError, "length 1"),
        (lambda x: x[x == x[0, 0]].squeeze(), ValueError, "needs `axis`"),
        (lambda x: np.split(x, 2), lg.CompileError, "equal parts"),
        (lambda x: np.concatenate([x, x.T]), lg.CompileError, "cannot be joined"),
        (lambda x: np.pad(x, 1, "empty"), lg.CompileError, "mode='empty'"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), lg.CompileError, "reflect_type"),
        (lambda x: np.broadcast_to(x, (2, 3, 4)).fill(0), lg.CompileError, "read-only"),
    ],
)
def test_refusals(function, error, match):
    check_refused(function, M, error=error, match=match)
