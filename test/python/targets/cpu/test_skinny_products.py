"""A large matrix that few rows multiply is read row by row."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, normal


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7, 1031), (1031, 601)),
        pytest.param((2, 19, 523), (2, 523, 777), marks=pytest.mark.slow),
        pytest.param((4200,), (4200, 512), marks=pytest.mark.slow),
    ],
)
def test_products_stream_their_large_factor(left, right):
    def layer(a, b):
        return np.maximum(a @ b + 1, 0)

    a, b = normal(*left), normal(*right, seed=1)
    check(layer, a, b)
    assert "prefetch" in lg.jit(layer, target="avx2").lower(a, b).text("target")


def test_the_totals_of_many_short_tiles_keep_their_digits():
    a, b = np.full((3, 20_000), 0.1, np.float32), np.ones((20_000, 512), np.float32)
    exact = 20_000 * np.float64(a[0, 0])
    np.testing.assert_allclose(lg.jit(np.matmul)(a, b), exact, rtol=4 * np.finfo(np.float32).eps)


@pytest.mark.slow
def test_a_matrix_of_any_size_is_streamed():
    product = lg.jit(lambda a, b: a @ b, dynamic={"a": 1, "b": (0, 1)})
    for depth, width in (2, 3), (33, 257), (100, 1100):
        a, b = normal(5, depth), normal(depth, width)
        assert_same(product(a, b), a @ b)
    assert "prefetch" in product.lower(a, b).text("target")
