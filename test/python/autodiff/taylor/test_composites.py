"""Taylor mode through the ops that have derivative rules of their own."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.cauchy import assert_derivatives
from helpers.oracle import assert_same

both_forms = pytest.mark.parametrize("order", [2, 7])


def root(a):
    return lg.fixed_point(lambda x, a: 0.5 * x + 0.25 * (x + a / x), a * 0 + 1, a)


@pytest.mark.parametrize("order", [1, 16])
def test_a_fixed_point(order):
    a = np.array([2.0, 3.0])
    expected = [math.prod(0.5 - j for j in range(k)) * a ** (0.5 - k) for k in range(order + 1)]
    assert_same(lg.taylor(root, a, order), expected, rtol=1e-8)


def kick(state, k):
    q, p = state
    p = p - 0.1 * k * np.sin(q)
    return q + 0.1 * p, p


def unkick(state, k):
    q, p = state
    q = q - 0.1 * p
    return q, p + 0.1 * k * np.sin(q)


def pendulum(x):
    return lg.reversible(kick, unkick, (x, 0 * x), 10, x * x)[0]


def plain_pendulum(x):
    state = x, 0 * x
    for _ in range(10):
        state = kick(state, x * x)
    return state[0]


def recomputed(x):
    state = x, 0 * x
    for _ in range(10):
        state = lg.checkpoint(kick)(state, x * x)
    return state[0]


@both_forms
@pytest.mark.parametrize(
    ("f", "plain"), [(root, np.sqrt), (pendulum, plain_pendulum), (recomputed, plain_pendulum)]
)
def test_alone_and_under_and_over_a_gradient(f, plain, order):
    def every_way(x):
        under = lg.grad(lambda y: lg.taylor(f, y, order)[-1])(x)
        return lg.taylor(f, x, order), lg.taylor(lg.grad(f), x, order), under

    alone, over, under = lg.jit(every_way)(0.8)
    assert_derivatives([*alone, under], plain, 0.8, radius=0.4)
    assert_derivatives([alone[0], *over], plain, 0.8, radius=0.4)


def test_the_gradient_of_a_series_through_a_reversible_loop_has_no_tape():
    gradient = lg.grad(lambda x: lg.taylor(pendulum, x, 3)[-1])
    assert "diff.push" not in gradient.lower(0.8).text("differentiated")


def spiral(x, scale, n):
    y = x
    for _ in range(n):
        y = y + 0.01 * np.sin(y[::-1] * scale)
    return np.sum(y * y)


@both_forms
def test_a_gradient_keeps_its_budget(order):
    def series(x, n, memory):
        def f(p):
            value, gradient = lg.value_and_grad(spiral, memory=memory)(*p, n)
            return np.append(gradient, value)

        return lg.taylor(f, (x, 0.7), order, (x * x, 0.3))

    x = np.array([0.3, 0.9])
    assert_same(lg.jit(series)(x, 300, "64KiB"), lg.jit(series)(x, 300, None), rtol=1e-9)
    with pytest.raises(lg.Error, match="budget"):
        lg.jit(series)(x, 300, "8B")


@lg.custom_jvp
def doubling(x):
    """Its rule says that it solves y' = 2y, which it does not."""
    return np.exp(x)


@doubling.defjvp
def _(primals, tangents):
    y = doubling(*primals)
    return y, 2 * y * tangents[0]


@both_forms
def test_a_custom_rule_holds_at_every_order(order):
    found = lg.taylor(lambda x: doubling(np.sin(x)), 0.0, order)
    assert_derivatives(found, lambda x: np.exp(2 * np.sin(x)), 0.0, radius=0.5)


def test_a_rule_for_reverse_mode_is_refused_but_its_gradient_is_not():
    f = lg.custom_vjp(lambda x: x * x)
    f.defvjp(lambda x: (x * x, x), lambda x, t: (t * np.exp(x),))
    with pytest.raises(lg.CompileError, match="forward mode"):
        lg.taylor(f, 0.0, 3)
    assert lg.taylor(lg.grad(f), 0.0, 5) == [1] * 6


@both_forms
def test_under_and_over_vmap(order):
    def f(x):
        y = x
        while y < 3:
            y = y * (1 + x)
        return y

    x = np.array([0.5, 1.0, 4.0])
    expected = list(np.transpose([lg.taylor(f, each, order) for each in x]))
    assert_same(lg.vmap(lambda x: lg.taylor(f, x, order))(x), expected)
    assert_same(lg.taylor(lg.vmap(f), x, order), expected)


def test_a_fixed_point_of_run_time_size():
    def f(x):
        total = 0.0
        for i in range(3):
            total += np.sum(root(x[:i]))
        return total

    x = np.array([2.0, 3.0])
    found = lg.taylor(f, x, 7)
    assert_derivatives(found, lambda x: np.sqrt(x) @ [2, 1], x, np.ones(2), radius=1)
