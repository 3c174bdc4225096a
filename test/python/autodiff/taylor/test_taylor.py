"""Taylor mode. Up to order 6 it is unrolled and above it is loops, so most tests take both."""

import math
import runpy

import numpy as np
import pytest

import loopgrad as lg
from helpers.cauchy import assert_derivatives
from helpers.oracle import assert_same, normal
from helpers.paths import EXAMPLES

both_forms = pytest.mark.parametrize("order", [3, 7])


def test_order_sixteen_through_a_loop():
    def continued_fraction(x, n):
        for _ in range(n):
            x = x / (1 + x)
        return x

    found = lg.taylor(lambda x: continued_fraction(x, 5), 0.2, 16)
    expected = [(-5) ** (k - 1) * math.factorial(k) / 2 ** (k + 1) for k in range(1, 17)]
    assert type(found) is list
    assert found == pytest.approx([0.1, *expected], rel=1e-12)


def test_the_size_of_the_code_grows_only_with_the_number_of_results():
    def lines(order):
        lowered = lg.jit(lambda x: lg.taylor(control_flow, x, order)[-1]).lower(normal(3))
        return lowered.text("differentiated").count("\n")

    assert lines(64) == lines(8)


def control_flow(x):
    y, s = x * 1, x[0] * 0.5
    for i in range(3):
        j = 0
        while j < i:
            if (i + j) % 2:
                y = np.sin(y * s) + x
            else:
                s = np.exp(-s * y[j])
            j += 1
    while (norm := np.sum(y * y)).real < 9:
        y = y * 3
    return y / norm * s


def in_place(x):
    u = np.outer(x, x)
    for i in range(1, 3):
        for j in range(1, 3):
            u[i, j] = np.tanh(u[i - 1, j] * u[i, j - 1]) + 1
        u[0, ::2] *= u[i, :2]
    flat = u.reshape(9)
    flat[np.array([4, 1])] = x[np.array([2, 2])] * flat[-1]
    return np.concatenate([u.T[1], np.cumsum(x) ** 3])


def products(x):
    m = np.outer(np.cos(x), x) + np.eye(3)
    total = np.prod(m[0]) + np.sum(m * m) + np.einsum("ij,j,i", m, x, x) + np.max(x * x)
    return np.tanh(m @ m @ x / 9) * total + np.cumprod(x) + np.convolve(x, x * x)[1:4]


def run_time_shapes(x):
    total = x[0] * 0
    for i in range(len(x) + 1):
        y = np.exp(x[:i] * total / 4)
        y[1:] *= x[1:i]
        total = np.sin(total) + y @ x[:i] + np.sum(y.reshape(-1, 1) / (3 + y))
    return total


@both_forms
@pytest.mark.parametrize("f", [control_flow, in_place, products, run_time_shapes])
def test_programs(f, order):
    x, direction = np.array([0.7, -0.4, 1.1]), np.array([0.3, 0.5, -0.2])
    assert_derivatives(lg.taylor(f, x, order, direction), f, x, direction)


@both_forms
def test_generics_with_several_ops(order):
    def f(x):
        return np.hypot(x, 2 * x[0]) + np.logaddexp(x, x * x)

    def continued(x):
        return np.sqrt(x * x + 4 * x[0] ** 2) + np.log(np.exp(x) + np.exp(x * x))

    x = np.array([1.0, -0.4])
    assert_derivatives(lg.taylor(f, x, order), continued, x)


@both_forms
def test_powers_at_zero(order):
    def powers(x, n):
        return [x**0, x**1, x**2, x**3, np.power(x, 6.0), x**n]

    for n in (0, 1, 3, 9):
        found = lg.jit(lambda x, n: lg.taylor(lambda x: powers(x, n), x, order))(0.0, n)
        for k, row in enumerate(found):
            assert row == [math.factorial(k) * (k == p) for p in (0, 1, 2, 3, 6, n)]


@both_forms
def test_where_there_is_no_derivative_there_is_no_number(order):
    def f(x):
        return np.array([np.sqrt(x), np.sqrt(x * x), x**0.25, np.log(x), 1 / x, x**-1.5])

    assert not np.isfinite(lg.taylor(f, np.float64(0), order)[1:]).any()


@both_forms
def test_kinks_and_ties_are_as_for_nested_derivatives(order):
    def f(x):
        e = np.exp(x)
        pair = np.array([e, e * e])
        chosen = np.where(x > 0, np.sqrt(x), e)
        return np.array([abs(e - 1), np.maximum(e, 1), np.max(pair), max(e, e * e), chosen])

    expected = [[0, 0.5, (1 + 2**k) / 2, 1, 1] for k in range(1, order + 1)]
    assert_same(np.array(lg.taylor(f, 0.0, order)[1:]), np.array(expected))


@both_forms
def test_a_fractional_power_has_the_derivatives_that_exist_at_zero(order):
    found = np.array(lg.taylor(lambda x: x + x**2.5 + (2 * x) ** 3.25, np.array([0.0, 1.0]), order))
    assert found[:4, 0].tolist() == [0, 1, 0, np.inf]
    assert_derivatives(found[:, 1], lambda x: x + x**2.5 + (2 * x) ** 3.25, 1.0, radius=0.5)


@both_forms
def test_what_does_not_move_has_no_derivative(order):
    def f(x):
        a, dead = x, x
        for _ in range(3):
            a, dead = a * lg.stop_gradient(x), dead * math.nan
        return a + np.sqrt(np.floor(x) - 2)

    assert lg.taylor(f, 2.0, order) == [16, 8] + [0] * (order - 1)


@both_forms
def test_trees_and_types(order):
    def f(p):
        y = np.exp(p["a"][0] * np.float32(2))
        return {"y": y, "z": (p["b"] ** 2, int(p["b"]), y > 0, None)}

    x = {"a": [np.float32([0, 1])], "b": 3.0}
    found = lg.taylor(f, x, order, {"a": [np.array([1, 0])], "b": 2})
    assert_same(found[0], f(x))
    for k, square in zip(range(1, order + 1), [12.0, 8.0] + [0.0] * order, strict=False):
        zeros = 0, np.zeros(2, bool), None
        assert_same(found[k], {"y": np.float32([2**k, 0]), "z": (square, *zeros)})


@pytest.mark.parametrize("order", [0, 1, 7])
def test_arguments_are_not_changed_and_results_share_nothing(order):
    def f(x):
        x += 1
        return x

    x, direction = np.zeros(2), np.array([2.0, 3.0])
    found = lg.taylor(f, x, order, direction)
    assert_same(found, [np.ones(2), np.array([2.0, 3.0]), *np.zeros((6, 2))][: order + 1])
    every = [x, direction, *found]
    assert not x.any()
    assert sum(np.shares_memory(u, v) for u in every for v in every) == len(every)


def test_on_a_closure_in_a_compiled_loop():
    @lg.jit
    def halley(a, x, order):
        for _ in range(5):
            value, slope, curvature = lg.taylor(lambda y: y**3 - a, x, order)
            x -= 2 * value * slope / (2 * slope * slope - value * curvature)
        return x

    assert halley(5.0, 1.0, 2) == pytest.approx(5 ** (1 / 3), rel=1e-14)


def waves(x):
    y, n = x, 0
    while n < 3:
        y, n = np.sin(y) * x + 0.5, n + 1
    return np.sum(y * y)


@both_forms
def test_under_and_over_other_derivatives(order):
    def every_way(x):
        return (
            lg.grad(lambda y: lg.taylor(waves, y, order)[-1])(x),
            lg.taylor(lg.grad(waves), x, order)[-1],
            lg.jvp(lambda y: lg.taylor(waves, y, order)[-1], (x,), (1.0,))[1],
            lg.taylor(lambda y: lg.taylor(waves, y, order)[-1], x, 1)[-1],
        )

    expected = lg.taylor(waves, 0.4, order + 1)
    assert_derivatives(expected, waves, 0.4, radius=0.3)
    assert lg.jit(every_way)(0.4) == pytest.approx([expected[-1]] * 4, rel=1e-11)


@both_forms
def test_levels_of_closures_are_not_confused(order):
    def f(x):
        return lg.taylor(lambda y: np.exp(x * y), x, 2, x)[2]

    assert_derivatives(lg.taylor(f, 0.5, order), lambda x: x**4 * np.exp(x * x), 0.5, radius=0.5)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_check_finite_names_the_order(shape):
    def series(x, order):
        def f(y):
            for _ in range(2):
                y = np.exp(y * 1e50) - 1
            return y

        return lg.taylor(f, x, order)[-1]

    checked = lg.jit(series, check_finite=True)
    assert np.isfinite(checked(np.zeros(shape), 3)).all()
    with pytest.raises(lg.NonFiniteError, match=r"overflow.* order 4, .* iteration 1"):
        checked(np.zeros(shape), 5)


def test_checks_stay():
    with pytest.raises(IndexError):
        lg.taylor(lambda x: x[int(x[0])], np.array([7.0]), 5)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((np.sin, 1.0, -1), ValueError, "order must be from 0"),
        ((np.sin, 1.0, 2.0), TypeError, "integer"),
        ((1.0, 1.0, 2), TypeError, "expected a function"),
        ((np.sin, 1, 2), lg.CompileError, "must hold floating-point"),
        ((np.sin, np.ones(2), 2, np.ones(3)), lg.CompileError, "a direction has shape"),
        ((sum, (1.0, 2.0), 2, (1.0,)), lg.CompileError, "not nested as"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=message):
        lg.taylor(*args)


def test_the_beam_example():
    example = runpy.run_path(str(EXAMPLES / "beam.py"))
    x = np.linspace(0, 1, 11)
    found = example["deflection"](example["fit"](), x)
    np.testing.assert_allclose(found, example["exact"](x), atol=1e-2 * example["exact"](0.5))
