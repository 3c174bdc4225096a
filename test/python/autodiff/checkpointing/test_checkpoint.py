"""`lg.checkpoint` changes what is stored, and nothing else."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal


@lg.checkpoint
def layer(x, w, *, gain=1.0):
    return np.tanh(gain * np.exp(np.sin(w @ x)) - 1)


@lg.checkpoint
def relax(x, n):
    k = 0
    while k < n:
        if x[0] > 0:
            x = np.sin(2 * x)
        x, k = x - 0.1 * np.cos(x), k + 1
    return x, x.shape[0]


@lg.checkpoint
def write(x, y):
    x[1:] = np.sin(x[:-1] * y[1:])
    return x[::2]


def in_a_row(x, w):
    return np.sum(layer(layer(x, w), w.T, gain=x[0]))


def in_a_loop(x, w):
    for t in range(40):
        x = layer(x, w) + w[t % 3]
    return np.sum(x)


def with_a_loop(x, w):
    for _ in range(3):
        x, size = relax(x * w[0], 5)
        x = x + np.ones(size)
    return np.sum(x)


def nested(x, w):
    @lg.checkpoint
    def block(x):
        if x[0] > 100:
            return x
        return layer(relax(layer(x, w), 3)[0], w)

    return np.sum(block(block(x)) * x)


def writing(x, w):
    view = write(x, w[0])
    view *= 2
    return np.sum(x * x)


def with_a_product(x, w):
    return lg.checkpoint(lambda x: np.prod(x) * x[[1, 1, 4]])(x) @ w[0, :3]


PROGRAMS = [with_a_product, in_a_row, in_a_loop, with_a_loop, nested, writing]


@pytest.mark.parametrize("function", PROGRAMS)
def test_values_and_gradients(function):
    x, w = normal(6), normal(6, 6) / 3
    check(function, x, w)
    expected = check_gradient(function, x, w), check_gradient(function, x, w, argnums=1)
    assert_same(lg.grad(function, (0, 1), memory="4KiB")(x, w), expected)


@pytest.mark.parametrize("function", [in_a_loop, nested])
def test_second_derivatives(function):
    check_gradient(lambda x, w: np.sum(lg.grad(function)(x, w) ** 2), normal(6), normal(6, 6) / 3)


def test_large_arrays():
    check_gradient(in_a_loop, normal(200), normal(200, 200) / 30, argnums=1)


def test_only_the_inputs_are_stored():
    text = lg.grad(in_a_loop).lower(normal(6), normal(6, 6)).text("differentiated")
    assert text.count("tensor.empty() : tensor<40x6xf64>") == 1
    assert text.count("diff.invoke") == 2


def test_a_method_and_a_failure():
    class Model:
        @lg.checkpoint
        def pick(self, x, k):
            if k < 0:
                raise ValueError("negative")
            return x[k] ** 2

    slope = lg.grad(lambda x, k: Model.pick(None, x, k))
    assert Model().pick(np.arange(3.0), 2) == 4
    np.testing.assert_array_equal(slope(np.arange(3.0), 2), [0, 0, 4])
    with pytest.raises(ValueError, match="negative"):
        slope(np.arange(3.0), -1)
    with pytest.raises(IndexError):
        slope(np.arange(3.0), 3)
