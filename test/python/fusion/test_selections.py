"""Masked selections that are only reduced or written back are not made compact."""

import warnings

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import assert_same, check, normal

X, ROWS = normal(37), normal(37, 3, seed=1)


def compactions(compiled, *args):
    """How many are left in a CPU's code."""
    return lg.jit(compiled, target="avx2").lower(*args).text("scheduled").count("nonzero")


def moments(x, rows):
    found = np.zeros(3)
    for k in range(4):
        mask = x > k / 4
        chosen = x[mask]
        found += chosen.mean() + chosen.max() * len(chosen) + np.log(chosen).std()
        if len(chosen) > 3:
            found += rows[mask].mean(axis=0)
    return found + rows[rows < 0].min() + np.sum(x[x < 0] * x[::-1][x < 0])


def updates(x, rows):
    x, rows = x.copy(), rows.copy()
    x[x > 0] = np.sqrt(x[x > 0])
    rows[rows < 0] *= x.sum()
    return np.sum(x * rows[:, 1])


@pytest.mark.parametrize("function", [moments, updates])
def test_reductions_and_updates_need_no_compaction(function):
    check(function, X, ROWS)
    assert not compactions(function, X, ROWS)


def entropy(x, w):
    return np.mean(w * np.log(x[x > 0]))


def test_elements_that_are_left_out_have_no_derivative():
    gradient = lg.grad(entropy, (0, 1), check_finite=True)
    mask = X > 0
    expected = np.where(mask, 2 / X, 0) / mask.sum(), np.log(X[mask]).mean()
    assert_same(gradient(X, 2.0), expected, strict=False)
    assert not compactions(lg.grad(entropy, (0, 1)), X, 2.0)


@pytest.mark.slow
def test_gradients_in_loops():
    check_reverse(lambda x: moments(x, ROWS).sum() + updates(x, ROWS), X)


def test_an_empty_selection_gives_what_numpy_gives():
    def program(x, level):
        chosen = x[x > level]
        return chosen.sum(), chosen.mean(), chosen.std(), chosen.prod(), chosen.all(), len(chosen)

    with warnings.catch_warnings(action="ignore"):
        check(program, X, 9.0)
    with pytest.raises(ValueError, match="zero-size array has no maximum"):
        lg.jit(lambda x: x[x > 9].max())(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0].argmax() + x[x > 0].sum(),
        lambda x: np.sum(x[x > 0] * np.arange(np.sum(x > 0))),
        lambda x: np.diff(x[x > 0]).sum(),
        lambda x: np.outer(x[x > 0], x[x > 0]).sum(),
        lambda x: np.sum(x[x > 0] * x[: np.sum(x > 0)]),
        lambda x: np.sum(x[x > 0] * x[::-1][x[::-1] > 0]),
        lambda x: x[:20][np.flatnonzero((x > 0) & (np.arange(37) < 20))].sum(),
        lambda x: np.outer(x, x)[x > 0].sum(),
    ],
)
def test_a_selection_stays_compact_where_positions_matter_or_rows_are_long(function):
    check(function, X)
    assert compactions(function, X)


def test_an_argument_is_written_only_where_it_is_selected():
    def halve(x):
        x[x > 0] /= 2

    check(halve, X.copy())
