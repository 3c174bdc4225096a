"""`check_finite=True` names the line, the iteration, the order and the direction."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal


def failure(function, *args):
    with pytest.raises(lg.NonFiniteError) as caught:
        function(*args)
    heading, _, line, _ = str(caught.value).splitlines()
    return heading, line.strip()


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def squares(x, n):
    for _ in range(n):
        x = x * x
    return np.sum(x)


def touches_zero(x, n):
    total, k = 0.0, 0
    while k < n:
        for j in range(4):
            total += np.sum(np.sqrt(x * abs(4 * k + j - 30)) * x)
        k += 1
    return total


def sharp(x, n):
    total = 0.0
    for t in range(n):
        total += (x + abs(t - 3) - 1) ** 1.5
    return total


@pytest.mark.parametrize("x", [2.0, np.full(300, 2.0)])
@pytest.mark.parametrize("transform", [lg.jit, lg.grad, lg.value_and_grad])
def test_an_overflow_in_the_function(transform, x):
    assert failure(transform(squares, check_finite=True), x, 20) == (
        "an overflow or a division by zero at derivative order 0, forward pass, "
        f"in iteration 9 of the loop at line {line_of(squares, 1)}",
        "x = x * x",
    )


@pytest.mark.parametrize("memory", [None, 1500, "1MiB"])
def test_in_the_backward_pass_of_nested_loops(memory):
    slope = lg.grad(touches_zero, check_finite=True, memory=memory)
    assert_same(slope(np.ones(5), 7), lg.grad(touches_zero)(np.ones(5), 7))
    heading, line = failure(slope, np.ones(5), 100)
    assert line.startswith("total += np.sum(np.sqrt(")
    assert heading.endswith(
        "at derivative order 1, backward pass, "
        f"in iteration 2 of the loop at line {line_of(touches_zero, 3)}, "
        f"in iteration 7 of the loop at line {line_of(touches_zero, 2)}"
    )


def test_in_forward_mode():
    heading, _ = failure(
        lambda x: lg.jvp(lambda x: touches_zero(x, 9), (x,), (x,), check_finite=True), np.ones(2)
    )
    assert heading.startswith("NaN at derivative order 1, forward pass, in iteration 2 ")


def test_in_a_pullback():
    _, back = lg.vjp(lambda x: touches_zero(x, 9), np.ones(2), check_finite=True)
    assert "order 1, backward pass" in failure(back, 1.0)[0]


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("memory", [None, "4KiB"])
def test_at_the_second_order(inside, memory):
    assert math.isfinite(lg.grad(sharp, check_finite=True)(1.0, 9))
    twice = lg.grad(lg.grad(sharp, check_finite=inside, memory=memory), check_finite=not inside)
    heading, line = failure(twice, 1.0, 9)
    assert "derivative order 2, backward pass, in iteration 3 " in heading
    assert line.endswith("** 1.5")


def test_iterations_that_are_traced_one_by_one():
    def layers(weights, x):
        total = 0
        for k in range(9):  # Its first iteration turns a number into an array.
            for w in weights:
                total = total + np.sqrt(w * x + k)
        return np.sum(total)

    weights = [np.ones(2), np.ones(2), np.zeros(2)]
    heading, _ = failure(lg.grad(layers, check_finite=True), weights, np.ones(2))
    assert heading.endswith(
        f"order 1, backward pass, in iteration 2 of the loop at line {line_of(layers, 3)}, "
        f"in iteration 0 of the loop at line {line_of(layers, 2)}"
    )


def test_in_a_hessian():
    curvature = lg.hessian(lambda x: np.sum(x**1.5), check_finite=True)
    assert "derivative order 2" in failure(curvature, np.zeros(2))[0]


def test_a_value_that_the_gradient_does_not_need():
    heading, _ = failure(lg.grad(lambda x: np.sum(np.log(x)), check_finite=True), -np.ones(3))
    assert heading == "NaN at derivative order 0, forward pass"


def test_infinities_that_are_meant_pass():
    def masked(x):
        best = math.inf
        for t in range(3):
            best = min(best, x[t] ** 2)
        scores = np.where(x > 0, x, -np.inf) * 2
        return (
            best
            + np.sum(lg.nn.softmax(scores) * x)
            + np.sum(lg.nn.sigmoid(1e4 * x) + np.logaddexp(x, 2e3))
            + np.linalg.norm(0 * x)
        )

    x = normal(8)
    assert_same(lg.value_and_grad(masked, check_finite=True)(x), lg.value_and_grad(masked)(x))


def test_an_array_that_is_not_filled_yet_passes():
    def history(x, n):
        rows = np.full((50, 4), np.nan)
        for t in range(n):
            rows[t] = x = np.sin(x)
        return np.sum(rows[:n])

    x = normal(4)
    for memory in (None, "8KiB"):
        assert_same(
            lg.grad(history, check_finite=True, memory=memory)(x, 40), lg.grad(history)(x, 40)
        )


def test_nothing_is_checked_or_changed_unasked():
    assert lg.grad(squares)(2.0, 20) == math.inf
    assert issubclass(lg.NonFiniteError, FloatingPointError)
