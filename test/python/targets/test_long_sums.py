"""Long float32 sums keep their digits on accelerators."""

import numpy as np
import pytest

import loopgrad as lg

EPS = np.finfo(np.float32).eps


def sums(rows, columns):
    return rows.mean(), rows.sum(1), columns.sum(0), rows @ rows[0], rows.max(1)


@pytest.mark.parametrize("length", [200_000, 200_003])
def test_equal_terms(accelerator, length):
    rows, columns = (np.full(shape, 0.1, np.float32) for shape in ((3, length), (length, 4)))
    found = lg.jit(sums, target=accelerator)(rows, columns)
    for ours, exact in zip(found, sums(np.float64(rows), np.float64(columns)), strict=True):
        np.testing.assert_allclose(ours, exact, rtol=4 * EPS)


def test_a_run_time_length(accelerator):
    total = lg.jit(lambda x: x[: int(x[0] * 19_990_000)].sum(), target=accelerator)
    np.testing.assert_allclose(total(np.full(2_000_000, 0.1, np.float32)), 199_900, rtol=4 * EPS)


@pytest.mark.parametrize("depth", [1500, 4096])
def test_products_of_attention_weights(accelerator, depth):
    """One accumulator would lose each term after the first, 6e-8 for each."""
    weights = np.full((64, depth), 5.9e-8, np.float32)
    weights[:, 0] = 1
    values = np.ones((depth, 64), np.float32)
    found = lg.jit(np.matmul, target=accelerator)(weights, values)
    np.testing.assert_allclose(found, np.float64(weights) @ values, rtol=256 * 6e-8)


def test_totals_that_are_not_finite(accelerator):
    rows = np.ones((5, 50_000), np.float32)
    rows[0, 7], rows[1, 7], rows[2, :2], rows[3] = np.inf, np.nan, (np.inf, -np.inf), -3e38
    found = lg.jit(lambda x: x.sum(1), target=accelerator)(rows)
    np.testing.assert_array_equal(found, [np.inf, np.nan, np.nan, -np.inf, 50_000])
