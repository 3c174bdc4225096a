"""Loop programs whose gradients other tools have got wrong. Each has a known answer."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check_gradient, normal


@pytest.mark.parametrize("bounds", [(9, 0, -4), (9, 1, -4), (0, 9, -4), (-1, -11, -3), (2, 10, 7)])
def test_any_step(bounds):
    def f(x, start, stop, step):
        total = 0.0
        for i in range(start, stop, step):
            total += x[i]
        return total

    expected = np.zeros(10)
    expected[list(range(*bounds))] = 1
    assert_same(lg.grad(f)(np.ones(10), *bounds), expected)


def test_negative_constant_step():
    def f(x):
        total = 0.0
        for i in range(9, 0, -4):
            total += x[i]
        return total

    assert list(lg.grad(f)(np.ones(10))) == [0, 1, 0, 0, 0, 1, 0, 0, 0, 1]


def test_ragged_nest():
    def f(x):
        total = 0.0
        for i in range(5):
            for j in range(i):
                for k in range(j):
                    total += x[j] * x[k]
        return total

    value, gradient = lg.value_and_grad(f)(np.arange(5.0))
    assert (value, list(gradient)) == (13, [10, 7, 5, 3, 0])


@pytest.mark.parametrize("trips", [500, 300_000])
def test_long_inner_loop(trips):
    def added(x, n):
        total = 0.0
        for _ in range(1):
            for _ in range(n):
                total += x
        return total

    def multiplied(x, n):
        product = 1.0
        for _ in range(1):
            i = 0
            while i < n:
                product, i = product * x, i + 1
        return product

    assert lg.grad(added)(0.5, trips) == trips
    assert lg.grad(multiplied)(1.0, trips) == trips


@pytest.mark.parametrize("shape", [(), (3,), (300,)])
def test_swap(shape):
    def f(x):
        a, b = x * 1, 2 * x
        for _ in range(3):
            a, b = b, a
        return np.sum(a)

    assert_same(lg.grad(f)(np.ones(shape)), np.full(shape, 2.0), strict=False)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_dead_carry(shape):
    def counted(x):
        a, b = x * 1, x * 2
        for _ in range(3):
            a, b = a * 1, math.nan * a * b
        return np.sum(a), b

    def conditional(x):
        a, b, i = x * 1, x * 2, 0
        while i < 3 and not np.sum(b) > 100:
            a, b, i = a * 1, math.nan * a * b, i + 1
        return np.sum(a), b

    for f in (counted, conditional):
        gradient, _ = lg.grad(f, has_aux=True)(np.ones(shape))
        assert np.all(gradient == 1)


def test_a_carry_that_no_input_reaches_has_no_tangent():
    def f(x):
        a, b = x, 0.0
        for _ in range(3):
            a, b = a + np.sqrt(b), b * b
        return a

    assert lg.jvp(f, (2.0,), (1.0,)) == (2, 1)
    assert lg.grad(f)(2.0) == 1


def test_element_writes():
    def f(rows):
        for i in range(1, len(rows)):
            for j in range(rows.shape[1]):
                rows[i, j] = rows[i - 1, j]
        return np.sum(rows[-1])

    expected = np.zeros((2000, 50))
    expected[0] = 1
    assert_same(lg.grad(f)(normal(2000, 50)), expected)


@pytest.mark.parametrize("size", [3, 300])
def test_no_trips(size):
    def f(x, n):
        y = x * 1
        for _ in range(n):
            y = np.sin(y)
        y[0] = 5.0
        return np.sum(y * x)

    x = normal(size)
    assert_same(lg.grad(f)(x, 0), np.r_[5, 2 * x[1:]])


def test_scratch_array():
    def f(k, u):
        t, out = np.zeros(4), np.zeros(4)
        for _ in range(3):
            t[:] = -k
            out += t * u
        return out

    u = normal(4)
    assert_same(lg.jvp(lambda k: f(k, u), (2.0,), (1.0,))[1], -3 * u)
    assert_same(lg.vjp(f, 2.0, u)[1](np.ones(4)), (-3 * u.sum(), np.full(4, -6.0)), strict=False)


def test_the_index_picks_each_steps_weight():
    def f(a, x, y):
        loss = 0.0
        for t in range(20):
            x = a * x + 0.1
            loss += y[t] * np.sum(x)
        return loss

    check_gradient(f, 0.9, normal(3), normal(20))


def adaptive_decay(z):
    """y(1) for y' = -z y and y(0) = 2, by Heun's method with Euler's as the error estimate."""
    t, y, step = 0.0, 2.0, 0.1
    while t < 1:
        step = min(step, 1 - t)
        euler = y - step * z * y
        heun = y - step * z * (y + euler) / 2
        error = lg.stop_gradient(abs(heun - euler)) / 1e-7
        if error <= 1:
            t, y = t + step, heun
        step *= min(2.0, 0.9 / math.sqrt(error + 1e-12))
    return y


def test_second_order_through_an_adaptive_solver():
    assert lg.grad(lg.grad(adaptive_decay))(0.7) == pytest.approx(2 * math.exp(-0.7), rel=1e-5)
