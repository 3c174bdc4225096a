import itertools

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
from helpers.oracle import assert_same, check

PLACES = np.array([[2, -1], [0, 2]], np.int32)


@table(
    basic=(
        lambda x: (
            x[1],
            x[..., -1],
            x[:, None, ::-2],
            x[1, 2, 3],
            x[:, 9:],
            x.T[1:, 0][::-1],
            x[None][0, 1],
        ),
        T,
    ),
    arrays=(
        lambda x, k: (
            x[:, k],
            x[[1, 0], k],
            x[[0, 1], :, [1, 1]],
            x[0, :, k],
            x[..., k, 1:],
            x[:, [], 0],
            x[None, [1], ..., None, 0],
        ),
        T,
        PLACES,
    ),
    masks=(
        lambda x, f: (x[:, f], x[x > 0], x[1, f[:, 0]], x[..., f[0]], x[:, f[:, 0], 1]),
        T,
        FLAGS,
    ),
    take=(
        lambda x, k: (
            x.take(k),
            np.take(x, k, 1),
            x.take(k * 5, 0, mode="wrap"),
            x.take(k * 9, mode="clip"),
            x.take(3),
            np.take_along_axis(x[:2], k, 1),
            x[np.ix_(k[0], [1, 3])],
        ),
        M,
        PLACES,
    ),
    delete=(
        lambda x, k: (
            np.delete(x, -2),
            np.delete(x, k[0, 0], 0),
            np.delete(x, k[0], 1),
            np.delete(x, slice(1), 0),
        ),
        M,
        PLACES,
    ),
    sort=(
        lambda x: (np.sort(x), np.sort(x, None), np.median(x, 0), np.median(x, keepdims=True)),
        M,
    ),
)
def test_reading(function, args):
    check_with_gradient(function, *args)


def _slices(y, k, f):
    y[1:] = y[:-1]
    y[:, ::-1] += y
    y.T[0] = [1, 2, y[2, 2]]
    y[0] = y[None, 1] * y[2]


def _arrays(y, k, f):
    y[k] = y[0] * y[1]
    y[:, k] += 1
    y[[]] = 1
    y[k[0], k[1]] = y[1, :2]
    np.add.at(y, (k, k), y[:2, :2] ** 2)
    np.multiply.at(y[1], k, y[0, 0])


def _masks(y, k, f):
    y[y > 1] = y[0, 0]
    y[f] *= y[f]
    y[f[:, 0]] = y[1]
    y[:, f[0]] -= 2


def _functions(y, k, f):
    np.fill_diagonal(y, y[0, 1:3])
    np.copyto(y, y[1] * 2, where=f)
    np.put_along_axis(y[:2], k, y[2, :2], 1)
    y[1].fill(y[0, 0])
    y[2].sort()


@pytest.mark.parametrize("write", [_slices, _arrays, _masks, _functions])
def test_writing(write):
    def function(x, k, f):
        y = x.copy()
        write(y, k, f)
        return (y,)

    check_with_gradient(function, M, PLACES, FLAGS)


def test_slices_whose_bounds_are_run_time_values():
    def function(x, start, stop, step):
        return x[start:stop:step], x[start::step], x[:stop:step], x[start:stop], x[5:stop]

    compiled, bounds = lg.jit(function), (-9, -5, -2, 0, 1, 4, 5, 9)
    for args in itertools.product(bounds, bounds, (-3, -1, 1, 2, 7)):
        assert_same(compiled(V, *args), function(V, *args))


@table(
    finding=(lambda f: (np.nonzero(f), np.where(f[0]), np.argwhere(f), np.flatnonzero(f)), FLAGS),
    counting=(lambda n, x: (np.bincount(abs(n[0])), np.bincount(abs(n[1]), x[0], 20)), INTEGERS, M),
    order=(
        lambda x: (np.argsort(x, kind="stable"), np.sort(x), np.median(x), np.sort(x[:0])),
        np.array([2, np.nan, -1, 2, np.inf, 0, 2]),
    ),
    search=(
        lambda x: (np.searchsorted(x, x), x.searchsorted([[1, 9]], "right"), np.searchsorted(x, 1)),
        np.array([0, 1, 1, 3, np.nan]),
    ),
)
def test_values(function, args):
    check(function, *args)


def test_dynamic_extents():
    check_dynamic(lambda x: (x[-1], x[[0, -1]], x[x > 0], x[::-2], np.sort(x, 0)), SQUARE)


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda x: x[3], IndexError, "index 3 is out of bounds for axis 0"),
        (lambda x: x[:, [0, -5]], IndexError, "index -5 is out of bounds for axis 1 with size 4"),
        (lambda x: np.add.at(x, [3], 1), IndexError, "out of bounds"),
        (lambda x: x[0, 0, 0], lg.CompileError, "too many indices"),
        (lambda x: x[x[0]], lg.CompileError, "must be an integer"),
        (lambda x: x[x[0] > 0], lg.CompileError, "does not match"),
        (lambda x: x.astype(int).fill(float(x[0, 0]) * np.nan), ValueError, "NaN"),
    ],
)
def test_refusals(function, error, match):
    check_refused(function, M.copy(), error=error, match=match)
