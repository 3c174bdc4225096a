"""Smooth functions that are written through a kink, at that kink. True kinks keep their values."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.cauchy import assert_derivatives
from helpers.oracle import assert_same, normal
from loopgrad import nn

norm = np.linalg.norm
ZERO, DIRECTION, WEIGHTS = np.zeros((3, 2)), normal(3, 2), normal(3)


def cases(**rows):
    params = [pytest.param(*row, id=name) for name, row in rows.items()]
    return pytest.mark.parametrize(("kinked", "smooth"), params)


def check(kinked, smooth, x=ZERO, direction=DIRECTION, order=4):
    assert_derivatives(lg.taylor(kinked, x, order, direction), smooth, x, direction)


def squares(x, axis=None):
    return (x * x).sum(axis)


def reassociated(x):
    r = norm(x, axis=1)
    return (
        np.sum(0.5 * WEIGHTS * r / 3 * -r) + r @ r + (r * WEIGHTS) @ r + r[1] * r[1] * r[1] * r[1]
    )


def stored_in_a_loop(x):
    lengths = np.zeros(3)
    for k in range(3):
        if WEIGHTS[k] > -10:
            lengths[k] = 2 * norm(x[k])
    return np.sum(lengths**2)


def carried(x):
    r, steps = norm(x), 0
    while steps < 3:
        r, steps = r / 2, steps + 1
    return r * r


def huber(x):
    inside = np.minimum(abs(x), 0.5)
    return np.sum(0.5 * inside**2 + 0.5 * (abs(x) - inside))


def guarded(x):
    q = x.ravel() @ x.ravel()
    return np.where(q > 0, np.sqrt(np.where(q > 0, q, 1)), 0) ** 2


@cases(
    powers=(
        lambda x: np.exp(-np.square(norm(x) / 2)) + np.power(norm(x), 4) + norm(x, "fro") ** 2,
        lambda x: np.exp(-squares(x) / 4) + squares(x) ** 2 + squares(x),
    ),
    products=(
        reassociated,
        lambda x: squares(x, 1) @ (1 + WEIGHTS * 5 / 6) + squares(x[1]) ** 2,
    ),
    nested=(lambda x: norm(norm(abs(x), axis=0)) ** 2, squares),
    absolute=(
        lambda x: abs(np.sin(x)) ** 2 + 3 * np.fabs(x) * np.fabs(x) + abs(x) ** 4.0,
        lambda x: np.sin(x) ** 2 + 3 * x * x + x**4,
    ),
    hypot=(
        lambda x: np.hypot(*x.T) ** 2 + math.hypot(x[0, 0], x[1, 0], x[2, 0]) ** 2,
        lambda x: squares(x, 1) + squares(x[:, 0]),
    ),
    std=(lambda x: (x + 1).std(0, ddof=1) ** 2, lambda x: squares(x - x.mean(0), 0) / 2),
    by_hand=(
        lambda x: np.sqrt(squares(x)) ** 2 + (squares(x) ** 0.5) ** 2,
        lambda x: 2 * squares(x),
    ),
    guarded=(guarded, squares),
    joined=(
        lambda x: np.array([norm(x[0]), abs(x[1, 0])]) ** 2,
        lambda x: np.array([squares(x[0]), x[1, 0] ** 2]),
    ),
    gathered=(lambda x: norm(x, axis=1)[np.array([2, 0])] ** 2, lambda x: squares(x, 1)[[2, 0]]),
    stored=(stored_in_a_loop, lambda x: 4 * squares(x)),
    carried=(carried, lambda x: squares(x) / 64),
    mapped=(lambda x: lg.vmap(norm)(x) ** 2, lambda x: squares(x, 1)),
    from_zero=(lambda x: sum([np.copysign(x, -1)]) ** 2, np.square),
    clipped=(lambda x: np.clip(norm(x, axis=1), 0, 9) ** 2, lambda x: squares(x, 1)),
    higher_roots=(
        lambda x: norm(x.ravel(), 4) ** 4 + norm(x, 6, axis=1) ** 6 + ((1 + x[0, 0]) ** 0.2) ** 10,
        lambda x: (x**4).sum() + (x**6).sum(1) + (1 + x[0, 0]) ** 2,
    ),
    checkpointed=(
        lambda x: lg.checkpoint(lambda x: norm(x, axis=1))(x) ** 2,
        lambda x: squares(x, 1),
    ),
    huber=(huber, lambda x: squares(x) / 2),
    even=(
        lambda x: np.cos(2 * norm(x)) + np.cosh(abs(x)) + np.sinc(norm(x)),
        lambda x: np.cos(2 * np.sqrt(squares(x))) + np.cosh(x) + np.sinc(np.sqrt(squares(x))),
    ),
)
def test_squares(kinked, smooth):
    check(kinked, smooth)


def tail(x):
    return np.log1p(np.exp(-abs(x)))


def softplus(x):
    return np.log(1 + np.exp(x))


def with_branches(x):
    total = 0.0
    for z in x.ravel():
        small = math.exp(-abs(z))
        if z > 0:
            total += z + math.log1p(small)
        else:
            total += math.log(1 + small)
    return total


def with_returns(z):
    if z > 0:
        return z + tail(z)
    return tail(z)


def stable_tanh(x):
    small = np.exp(-2 * abs(x))
    return np.sign(x) * (1 - small) / (1 + small)


def stable_sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x >= 0, 1 / (1 + small), small / (1 + small))


@cases(
    maximum=(lambda x: np.maximum(x, 0) + tail(x), softplus),
    clip=(lambda x: np.log(1 + np.exp(-abs(x))) + x.clip(0), softplus),
    relu=(lambda x: nn.relu(x) + tail(x), softplus),
    mask=(lambda x: x * (x >= 0) + tail(-x), softplus),
    halves=(lambda x: (x + abs(x)) / 2 + tail(x), softplus),
    python=(
        lambda x: max(x[0, 0], 0) + tail(x[0, 0]) + (max(0, x[1, 0]) + tail(x[1, 0])),
        lambda x: softplus(x[0, 0]) + softplus(x[1, 0]),
    ),
    branches=(with_branches, lambda x: softplus(x).sum()),
    returns=(lambda x: with_returns(x[0, 0]), lambda x: softplus(x[0, 0])),
    sharpness=(lambda x: np.maximum(x, 0) + 0.1 * tail(10 * x), lambda x: softplus(10 * x) / 10),
    log_sigmoid=(lambda x: np.minimum(x, 0) - tail(x), lambda x: -softplus(-x)),
    logaddexp=(
        lambda x: np.maximum(*x.T) + tail(x[:, 1] - x[:, 0]),
        lambda x: np.log(np.exp(x).sum(1)),
    ),
    log_cosh=(lambda x: abs(x) + tail(2 * x) - math.log(2), lambda x: np.log(np.cosh(x))),
    composed=(lambda x: np.maximum(x, 0) + np.logaddexp(0, -abs(x)), softplus),
    extrema=(lambda x: np.maximum(x, -x) ** 4, lambda x: x**4),
    never_negative=(lambda x: abs(x * x) + np.maximum(0, squares(x)), lambda x: x * x + squares(x)),
    guarded=(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), lambda x: np.exp(x) - 1),
    sigmoid=(stable_sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    stacked=(
        lambda x: (
            np.max([x, np.zeros_like(x)], axis=0) + np.stack([0 * x, x], 2).max(2) + 2 * tail(x)
        ),
        lambda x: 2 * softplus(x),
    ),
    listed=(lambda x: np.max([0, x[0, 0]]) + tail(x[0, 0]), lambda x: softplus(x[0, 0])),
    both_extrema=(
        lambda x: x.max(1) + np.log1p(np.exp(x.min(1) - x.max(1))),
        lambda x: np.log(np.exp(x).sum(1)),
    ),
    shifted=(
        lambda x: x.max() + np.log(np.exp(x - x.max()).sum()),
        lambda x: np.log(np.exp(x).sum()),
    ),
    heaviside=(
        lambda x: x * np.heaviside(x, 0.5) + tail(x) + (tail(x) - x * np.heaviside(-x, 0)) * 3,
        lambda x: softplus(x) + 3 * softplus(-x),
    ),
    only_steps=(lambda x: x * np.heaviside(x, 1) + np.log1p(np.exp(-np.sign(x) * x)), softplus),
    odd=(
        lambda x: stable_tanh(x) * stable_tanh(x) + stable_tanh(x[0, 0]),
        lambda x: np.tanh(x) ** 2 + np.tanh(x[0, 0]),
    ),
    signed=(
        lambda x: np.sign(x) * abs(x) ** 3 + np.sin(abs(x)) * np.sign(-x),
        lambda x: x**3 - np.sin(x),
    ),
    separate_sums=(
        lambda x: np.maximum(x, 0).mean() - x[0, 0] + tail(x).sum() / 6,
        lambda x: softplus(x).mean() - x[0, 0],
    ),
)
def test_kinks_that_cancel(kinked, smooth):
    check(kinked, smooth)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hessians_of_regressions(dtype):
    a, labels = normal(9, 3, dtype=dtype), (normal(9) > 0).astype(dtype)

    def logistic(w):
        z = a @ w
        return np.sum(np.maximum(z, 0) - z * labels + tail(z))

    w = np.zeros(3, dtype)
    assert_same(lg.hessian(lambda w: norm(a @ w) ** 2)(w), 2 * a.T @ a)
    assert_same(lg.hessian(logistic)(w), a.T @ a / 4)


def test_rounding_error_in_place_of_zero_does_not_spoil_high_orders():
    check(lambda x: norm(x) ** 2, squares, 1e-17 * normal(3, 2, seed=1), order=7)


def test_a_run_time_exponent():
    curvature = lg.grad(lg.grad(lambda x, p: abs(x) ** p))
    assert [curvature(0.0, 2.0), curvature(0.0, 4.0), curvature(-2.0, 3.0)] == [2, 0, 12]


def test_odd_functions_have_a_slope_though_their_curvature_jumps():
    def function(x):
        return np.sum(np.sign(x) * np.log1p(3 * abs(x)) + np.sign(x) * np.minimum(abs(x), 0.5))

    assert_same(lg.grad(function)(np.array([0.0, -1.0, 1.0])), np.array([4, 0.75, 0.75]))


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (lambda r: (1 + 3 * r) * np.exp(-3 * r), [1, 0, -9]),
        (lambda r: (1 + r + r * r / 3) * np.exp(-r), [1, 0, -1 / 3, 0, 1]),
        (lambda r: r - np.log1p(r), [0, 0, 1]),
        (lambda r: r * np.tanh(r), [0, 0, 2, 0, -8]),
    ],
    ids=["matern 3/2", "matern 5/2", "fair", "even"],
)
def test_functions_of_a_distance_have_the_derivatives_that_exist(kernel, expected):
    order = len(expected) - 1
    found = lg.taylor(lambda x: kernel(abs(x - 1)), 1.0, order)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    points = np.array([0.0, 1.0])
    hessian = lg.hessian(lambda x: kernel(abs(x[:, None] - points)).diagonal().sum())(points)
    np.testing.assert_allclose(hessian, expected[2] * np.eye(2), atol=1e-12)


def test_steps_keep_their_values_at_a_tie():
    def function(x):
        sides = np.heaviside(x, 0) + np.heaviside(-x, 0)
        return np.array(
            [np.sign(x) * np.sign(x) * np.exp(x), sides * np.exp(x), np.sign(x) * np.exp(abs(x))]
        )

    assert not np.any(lg.taylor(function, 0.0, 1))
    assert np.isnan(lg.jvp(function, (np.nan,), (1.0,))[0]).all()


def test_springs_whose_rest_length_is_zero_at_run_time():
    def energy(x, rest):
        stretch = norm(x, axis=1) - rest
        return np.sum(0.5 * stretch * stretch) + (rest[0] - abs(x[0, 0])) ** 2

    x, rest = np.array([[0.0, 0], [3, 0], [0, 0]]), np.array([0.0, 0, 2])
    assert_same(lg.hessian(energy)(x, rest).reshape(6, 6), np.diag([3.0, 1, 1, 1, 0, 0]))
    assert_same(lg.grad(energy, 1)(x, rest), np.array([0.0, -3, 2]))
    assert_same(lg.hessian(energy, 1)(x, rest), np.diag([3.0, 1, 1]))


@pytest.mark.parametrize("memory", [None, "1MiB"])
def test_roots_in_checkpoints(memory):
    root = lg.checkpoint(lambda x: (x + 1, np.sqrt(x), np.sqrt(2 * x) ** 2))
    outer = lg.checkpoint(lambda x: 2 * root(x)[1])

    def function(x):
        more, r, square = root(x)
        return more + r * r + square + outer(x) ** 2

    slope = lg.grad(function, memory=memory)
    assert_same(np.array([slope(0.0), slope(2.0)]), np.full(2, 8.0))
    length = lg.checkpoint(lambda x: norm(x))
    gradient = lg.grad(lambda x: length(x) ** 2 + length(x), memory=memory)
    assert_same(lg.jvp(gradient, (ZERO,), (DIRECTION,))[1], 2 * DIRECTION)


def test_under_a_budget_and_a_map():
    def steps(x, n):
        for _ in range(n):
            x = abs(x) ** 2 + (max(x, 0) + tail(x)) - math.log(2)
        return x

    curvature = lg.vmap(lambda x, n: lg.grad(lg.grad(steps, memory="1MiB"))(x, n), (0, None))
    assert_same(curvature(np.zeros(2), 2), np.full(2, 2.25 * 0.75))


def test_values_keep_their_bits():
    def function(x):
        return np.hypot(x[0], x[1]) ** 2, np.sqrt(x[0]) ** 2, (abs(x[1]) * 1e-200) ** 2

    x = np.array([[1, 2, 0, -1, np.inf, 1e200], [1, 3, 0, 1, 1, 1e200]])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(lg.jvp(function, (x,), (x,))[0], lg.jit(function)(x))


def test_true_kinks_keep_their_derivatives():
    def function(x):
        size, ramp = abs(x), np.maximum(x, 0)
        return np.array(
            [
                norm(np.array([x, x])),
                np.exp(-size),
                x * size,
                ramp + size,
                max(x, 0) + size,
                1e20 + size + size,
                ramp + 2 * tail(x),
                ramp + tail(x) + size,
                ramp + tail(x) + ramp,
                np.maximum(abs(x + 1), abs(x - 1)) ** 2,
                np.where(x > 0, np.sqrt(x), 0) ** 2,
            ]
        )

    _, slopes, curvatures = lg.taylor(function, 0.0, 2)
    assert slopes.tolist() == [0, 0, 0, 0.5, 1, 0, 0.5, 0.5, 1, 0, 0]
    assert curvatures.tolist() == [0, 0, 0, 0, 0, 0, 0, 0.25, 0.25, 0, 0]


def test_the_square_of_a_sum_of_kinks_is_a_kink():
    assert not lg.hessian(lambda x: abs(x).sum() ** 2)(np.zeros(3)).any()


@pytest.mark.parametrize("root", [abs, lambda x: np.sqrt(x * x), lambda x: np.hypot(x, 0 * x)])
def test_the_square_of_a_leading_slice_of_a_root(root):
    def energy(x, n):
        r = root(x)
        return np.sum(r[:2] * r[:2]) + np.sum(r[:n] * r[:n]) + np.sum(r[:n, :1] ** 2)

    x, counts = np.array([[0.0, 1.0], [-2.0, 0.0], [3.0, 4.0]]), np.array([[3, 2], [1, 1], [0, 0]])
    assert_same(lg.value_and_grad(energy)(x, 1), (energy(x, 1), 2 * counts * x))
    assert_same(lg.hessian(energy)(x, 1).reshape(6, 6), np.diag(2.0 * counts.ravel()))
