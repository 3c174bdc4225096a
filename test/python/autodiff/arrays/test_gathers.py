"""The gradients of indexing by arrays."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import normal

ROWS = np.array([[2, 0, 2], [-1, 2, 1]])


@pytest.mark.slow
def test_rows_columns_and_elements():
    def f(x, rows, n):
        picked = (
            x[rows],
            x[:, rows[:, :n]],
            x[rows, :, rows[::-1]],
            x[rows[:n], :, :n],
            np.take_along_axis(x[0, :2], rows, axis=1),
        )
        return sum(np.sum(np.sin(each) * each) for each in picked) + np.max(x[rows])

    for n in (0, 2):
        check_reverse(f, normal(4, 5, 3), ROWS, n)


def test_the_rows_of_an_embedding_are_added_whole():
    gradient = lg.grad(lambda table, rows: np.sum(np.tanh(table[rows])))
    text = gradient.lower(normal(4, 64), ROWS).text("differentiated")
    assert "tensor.insert_slice" in text
    assert "tensor.insert " not in text


@pytest.mark.slow
def test_many_terms_for_one_element_keep_their_digits():
    places, weights = np.zeros(10**6, np.int64), np.full(10**6, 0.1, np.float32)
    found = lg.grad(lambda x, k, w: x[k] @ w)(np.ones(3, np.float32), places, weights)
    np.testing.assert_allclose(found, [1e5, 0, 0], rtol=1e-6)
