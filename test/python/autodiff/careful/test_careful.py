"""An infinity or a NaN that does not reach the result leaves the derivative finite."""

import math
import re

import numpy as np
import pytest
from scipy.special import logsumexp

import loopgrad as lg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TIMES = np.array([0.0, 0.5, 2.0])
OBSERVED = np.array([0.3, np.nan, 1.7])
FEATURES = np.array([[1.0, 2.0, 0.5], [np.nan, 1.0, np.inf], [0.0, -1.0, 3.0]])
POINT = np.array([0.7, 1.3, 2.1])


def where(x):
    return np.sum(np.where(x > 1, np.log(x - 1) * np.sqrt(x - 1), x**2))


def nansum(x):
    return np.nansum(np.sin(x * TIMES - OBSERVED))


def mask(x):
    return np.sum(((x - OBSERVED) ** 3)[np.isfinite(OBSERVED)])


def where_argument(x):
    return np.sum(np.sqrt(x - 1), where=x > 1)


def overwritten(x):
    y = np.sqrt(x - 1)
    y[0] = x[1]
    z = 1 / (x - x[2])
    z[2:] = 0
    return y @ z


def indexed(x):
    y = np.sqrt(x - 1)
    return y[1] + np.sum(y[2:]) + np.sum(y[np.array([2, 2, 1])] ** 3)


def skipped(x):
    total = 0.0
    for k in range(3):
        residual = (x[k] * x[0] - OBSERVED[k]) ** 2
        if np.isnan(residual):
            continue
        total += residual
    return total


def rejected(x):
    y, step, taken = x[0], 8.0, 0
    while taken < 3:
        trial = np.sqrt(y * x[2] + 1 - step * x[1])
        if trial > 0:
            y, taken = trial, taken + 1
        step /= 4
    return y


def last_carry(x):
    y, total = x[0], 0.0
    for _ in range(2):
        total += y * y
        y = np.log(y) * x[1]
    return total


def clamped(x):
    y = np.maximum(x - 1, 0)
    return np.sum(np.sqrt(y) + np.clip(np.log(y), -5, 5) + np.fmax(np.sqrt(x - 1), x / 9))


def largest(x):
    return np.max(np.log(np.maximum(x - 1, 0))) + np.nansum(np.min(np.outer(x * OBSERVED, x), 1))


def masked_product(x):
    y = np.tanh(FEATURES @ np.outer(x, x) / 9)
    return np.sum(y[::2] @ x)


def zeros_in_a_product(x):
    triangle = np.triu(np.ones((3, 3)), 1)
    return np.sum(triangle @ np.cbrt(x - POINT[0]) + np.sqrt(triangle @ x))


def zero_factor(x):
    return np.sum(np.sqrt(x[0] * TIMES / x[1] * x[2])) + np.sqrt(np.prod(x * TIMES))


def zero_start(x):
    u, total = np.zeros(3), 0.0
    for _ in range(3):
        total += np.sum(np.sqrt(u * x))
        u = u + x
    return total


def saturated(x):
    z = x * np.array([-1200.0, 1.0, 500.0])
    return np.sum(1 / (1 + np.exp(-z)) + np.sqrt(np.exp(-z * z)) + (x - POINT) / np.cosh(z))


def unreachable_states(x):
    moves = np.array([[-0.5, -1, -np.inf], [-np.inf, -0.2, -2], [-np.inf, -np.inf, 0]])
    alpha = np.array([0, -np.inf, -np.inf])
    for _ in range(3):
        paths = alpha[:, None] + moves
        top = np.max(paths, axis=0)
        top = np.where(np.isfinite(top), top, 0)
        alpha = top + np.log(np.sum(np.exp(paths - top), axis=0)) - x**2
    return logsumexp(alpha)


FINITE = [
    *(where, nansum, mask, where_argument, overwritten, indexed, skipped, rejected, last_carry),
    *(clamped, largest, masked_product, zero_factor, zero_start, saturated, unreachable_states),
    zeros_in_a_product,
]


def differences(f, x, h=1e-5):
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def assert_close(found, expected, tolerance=1e-6):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("f", FINITE)
def test_both_modes_are_finite(f):
    def both(x):
        return lg.grad(f)(x), lg.jvp(f, (x,), (TIMES,))[1]

    gradient, tangent = lg.jit(both)(POINT)
    assert_close(gradient, differences(f, POINT))
    assert_close(tangent, gradient @ TIMES)


@pytest.mark.slow
@pytest.mark.parametrize("f", [where, skipped, masked_product, saturated, zero_start])
def test_second_derivatives_are_finite(f):
    def three_ways(x):
        by_reverse = lg.grad(lambda y: lg.grad(f)(y) @ TIMES)(x)
        return lg.hessian(f)(x), by_reverse, lg.taylor(f, x, 2, TIMES)[2]

    expected = differences(lambda x: differences(f, x, 1e-4), POINT, 1e-4)
    hessian, product, curvature = lg.jit(three_ways)(POINT)
    assert_close(hessian, expected, 1e-4)
    assert_close(product, hessian @ TIMES)
    assert_close(curvature, TIMES @ hessian @ TIMES)


def cube(y):
    return y * y * y


def solved_root(x):
    def residual(y):
        return y - np.cbrt(x)

    return lg.custom_root(residual, 0.0, lambda f, y: -f(y), lambda g, b: b / g(1.0))


UNDECIDED = {
    "through a solve": (lambda x: cube(solved_root(x)), 0, 1),
    "product of roots": (lambda x: cube(np.cbrt(x)), 0, 1),
    "negative factor": (lambda x: -cube(np.cbrt(x)), 0, -1),
    "root of a cube": (lambda x: np.cbrt(cube(x)), 0, 1),
    "cancelling cotangents": (lambda x: np.sin(1 + np.sqrt(x)) + np.sin(1 - np.sqrt(x)), 0, -0.841),
    "cancelling in a sum": (lambda x: np.sum(np.exp(np.sqrt(x) * np.array([1.0, -1.0]))), 0, 1),
    "in a matrix product": (lambda x: np.cbrt(x + TIMES[:1]) @ np.cbrt(x + TIMES[:1]) ** 2, 0, 1),
    "through a pole": (lambda x: 1 / (1 + 1 / x), 0, 1),
    "through a logarithm": (lambda x: np.exp(logsumexp(np.log(x * np.ones(2)))), 0, 2),
    "logarithm of an overflow": (lambda x: np.log(2 + np.exp(x)), 800, 1),
    "logarithm of a saturation": (lambda x: np.log(1 / (2 + np.exp(-x))), -800, 1),
}


@pytest.mark.parametrize("name", UNDECIDED)
def test_an_undecided_product_is_right_or_not_finite(name):
    f, at, truth = UNDECIDED[name]
    for found in lg.jit(lambda x: (lg.grad(f)(x), lg.jvp(f, (x,), (1.0,))[1]))(np.float64(at)):
        assert not np.isfinite(found) or found == pytest.approx(truth, 1e-3)


def test_an_infinite_slope_stays_infinite_beside_zeros():
    for mode in ("forward", "reverse"):
        found = lg.jacobian(np.sqrt, mode=mode)(np.array([0.0, 4.0]))
        np.testing.assert_array_equal(found, [[np.inf, 0], [0, 0.25]])
        assert not np.signbit(found).any()


def test_a_fixed_exponent_leaves_the_slope_by_a_negative_base():
    assert lg.jvp(lambda x, n: x**n, (-2.0, 2.0), (1.0, 0.0))[1] == -4


def test_a_zero_that_an_outer_derivative_varies_is_no_constant():
    def slope(t, f):
        return lg.grad(lambda a: f(a, t) + np.nansum(a * OBSERVED))(2.0)

    assert lg.grad(lambda t: slope(t, lambda a, t: np.sin(a * t)))(0.0) == 1
    assert not math.isfinite(lg.grad(lambda t: slope(t, lambda a, t: np.sqrt(a * t)))(0.0))


def test_a_pullback_is_linear_at_a_zero_cotangent():
    def pulled(seed):
        return lg.vjp(lambda x: np.where(x > 1, np.sqrt(x - 1), x), POINT)[1](seed)[0]

    assert_close(lg.jvp(pulled, (np.zeros(3),), (np.ones(3),))[1], pulled(np.ones(3)))


@pytest.mark.parametrize("f", [where, rejected])
def test_under_vmap(f):
    points = np.stack([POINT, POINT + 0.5, POINT / 3])
    expected = [differences(f, x) for x in points]
    assert_close(lg.vmap(lg.grad(f))(points), expected)
    assert_close(lg.grad(lambda xs: np.sum(lg.vmap(f)(xs)))(points), expected)


def long_fit(x, times, n):
    y = x.copy()
    for _ in range(n):
        y = np.sin(y) + np.sqrt(x * times) + np.where(np.isnan(OBSERVED), 0, y * OBSERVED) / 9
    return np.sum(y)


@pytest.mark.slow
def test_under_a_budget():
    gradient = lg.grad(long_fit, memory="16KB")
    assert_close(gradient(POINT, TIMES, 900), differences(lambda x: long_fit(x, TIMES, 900), POINT))
    found = lg.jvp(lambda x: gradient(x, TIMES, 900), (POINT,), (np.ones(3),))[1]
    assert_close(found, differences(lambda x: gradient(x, TIMES, 900), POINT).sum(0))


def test_a_budget_too_small_for_careful_code_says_so():
    def run(memory):
        return lg.grad(long_fit, memory=memory)(POINT, TIMES, 50)

    def least(memory, reason):
        with pytest.raises(lg.BudgetError, match=rf"works is \d+ bytes{reason}") as caught:
            run(memory)
        return int(re.search(r"works is (\d+)", str(caught.value))[1])

    found = run(least(least(1, "\n"), ", since this call meets a NaN"))
    assert_close(found, differences(lambda x: long_fit(x, TIMES, 50), POINT))


def test_through_a_checkpoint():
    def f(x):
        return np.nansum(lg.checkpoint(lambda y: np.sqrt(y - 1) + np.sqrt(y * TIMES))(x))

    assert_close(lg.grad(f)(POINT), differences(f, POINT))


def test_through_a_fixed_point():
    def f(x):
        def step(y, x):
            return np.where(x > 1, np.sqrt(x - 1 + y / 4), y / 2 - 1)

        return np.sum(lg.fixed_point(step, np.zeros(3), x))

    assert_close(lg.grad(f)(POINT), differences(f, POINT), 1e-4)


@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp"])
def test_through_a_custom_rule(kind):
    root = getattr(lg, kind)(lambda x: np.sqrt(x))
    if kind == "custom_jvp":
        root.defjvp(lambda xs, ts: (np.sqrt(xs[0]), ts[0] / (2 * np.sqrt(xs[0]))))
    else:
        root.defvjp(lambda x: (np.sqrt(x), np.sqrt(x)), lambda y, t: (-(-t / (2 * y)),))

    def f(x):
        return np.nansum(root(x - 1))

    assert_close(lg.grad(f)(POINT), differences(f, POINT))
    assert np.isnan(lg.grad(lambda x: -(root(x) ** 2))(0.0))


def test_a_gradient_that_only_steers_a_loop():
    def steps(x):
        count = 0
        while np.max(np.abs(slope := lg.grad(lambda y: np.nansum((y - OBSERVED) ** 2))(x))) > 1e-3:
            x, count = x - slope / 4, count + 1
        return count

    assert lg.jit(steps)(POINT) == 10


def test_arguments_are_written_once():
    def train(x, counts):
        for _ in range(2):
            counts += 1
            x -= lg.grad(lambda y: np.nansum((y - OBSERVED) ** 2))(x) / 4

    x, counts = POINT.copy(), np.zeros(2)
    lg.jit(train)(x, counts)
    assert_close(x, [0.4, 1.3, 1.8])
    assert_close(counts, [2, 2])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_narrow_types(dtype):
    def f(x):
        return np.sum(np.where(x > 1, np.sqrt(x - 1), 1 / (1 + np.exp(-x))))

    assert_close(lg.grad(f)(np.array([-100, 0, 5], dtype)), [0, 0.25, 0.25], 1e-3)


def test_in_an_artifact(tmp_path):
    gradient = lg.grad(masked_product)
    gradient.export(tmp_path / "gradient.lg", POINT)
    found = lg.runtime.load(tmp_path / "gradient.lg")(POINT)
    assert_close(found, differences(masked_product, POINT))


def test_on_an_accelerator(accelerator, tmp_path):
    def f(x, features):
        y = features @ x
        return np.nansum(np.sqrt(y)) + np.sum(1 / (1 + np.exp(-200 * x)))

    x, features = np.float32([1, -1]), np.float32([[5, 1], [np.nan, 0], [0, 1]])
    gradient = lg.grad(f, target=accelerator)
    assert_close(gradient(x, features), [1.25, 0.25])
    gradient.export(tmp_path / "gradient.lg", x, features)
    assert_close(lg.runtime.load(tmp_path / "gradient.lg")(x, features), [1.25, 0.25])


def test_logsumexp_of_an_empty_row():
    x = np.array([[-np.inf, -np.inf], [0.0, -np.inf]])
    value, gradient = lg.value_and_grad(lambda x: np.sum(logsumexp(x, axis=1)))(x)
    assert value == -np.inf
    np.testing.assert_array_equal(gradient, [[0, 0], [1, 0]])


def test_logsumexp_with_weights():
    a = np.array([[0.5, 900, -1], [np.nan, 1, 2], [-np.inf, 5, -np.inf]])
    b = np.array([[1, 0, 2.0], [0, 1, -3], [1, 0, 1]])

    def f(a, b):
        return logsumexp(a, 1, b, return_sign=True), logsumexp(a, b=b[0], axis=1, keepdims=True)

    for found, expected in zip(lg.jit(f)(a, b), f(a, b), strict=True):
        np.testing.assert_allclose(found, expected)
    by_a, by_b = lg.grad(lambda a, b: logsumexp(a, b=b), (0, 1))(POINT, b[0])
    assert_close(by_a, differences(lambda a: logsumexp(a, b=b[0]), POINT))
    assert_close(by_b, differences(lambda b: logsumexp(POINT, b=b), b[0]))


@pytest.mark.parametrize("radius", [lambda x: abs(x[0] + 1j * x[1]), np.linalg.norm])
def test_a_radius_of_zero_does_not_hide_that_its_angle_has_no_derivative(radius):
    slope = lg.grad(lambda x: radius(x) * np.cos(np.arctan2(x[1], x[0])))
    assert np.isnan(slope(np.zeros(2))).all()
