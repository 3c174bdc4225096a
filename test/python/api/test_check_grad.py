"""check_grad."""

import contextlib
import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal


def sine(factor, second=1.0):
    """A sine whose first and second derivatives are off by these factors."""
    sin, cos = lg.custom_jvp(np.sin), lg.custom_jvp(np.cos)
    sin.defjvps(lambda t, y, x: t * factor * cos(x))
    cos.defjvps(lambda t, y, x: t * -second * sin(x))
    return sin


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (np.sin, [0.0, 1e-300, 1e-9, math.pi / 2, 1e8, normal(50) * 1e5, np.float32(300)]),
        (lambda x: math.log(x), [1e-200, 1e200]),
        (np.exp, [700.0, np.linspace(-30, 30, 9), np.zeros(())]),
        (lambda x: 1e12 + np.sin(x), [1.0]),
        (lambda x: np.sin(1e6 * x), [1.0]),
        (lambda x: math.sqrt(1 - x), [1 - 1e-7]),
        (lambda x: np.sum(x - np.mean(x)), [normal(7), normal(7, dtype=np.float32)]),
        (lambda x: np.sum(np.tanh(x) ** 2), [normal(10_000, dtype=np.float32)]),
        (lambda x: x + np.sin(x.astype(np.float32)), [normal(3)]),
        (lambda x: np.log(1 + x * x), [1e-6, np.float32(1e-3), normal(9, dtype=np.float32) * 1e-6]),
        (np.abs, [1e-9]),
    ],
)
def test_true_derivatives_pass(function, points):
    for x in points:
        lg.check_grad(function, x)


@pytest.mark.parametrize(
    ("factor", "x"),
    [
        (1.0001, 1.0),
        (1.01, 1e8),
        (0.0, 1e8),
        (2.0, 0.0),
        (1.05, normal(100, dtype=np.float32)),
        (np.where(np.arange(1000) == 7, 1.1, 1), normal(1000)),
        (np.nan, 1.0),
    ],
)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_wrong_derivatives_fail(factor, x, mode):
    with pytest.raises(AssertionError, match=f"order 1.* argument 0 .* in {mode} mode"):
        lg.check_grad(sine(factor), x, modes=mode)


def test_what_the_error_says():
    def run(a, n, p):
        return {"fine": a * n, "loss": a + wrong(p["w"][1]) + p["w"][0] * p["count"]}

    wrong, args = sine(2.0), (1.0, 3, {"count": 2, "w": [1.0, 0.0]})
    with pytest.raises(AssertionError) as caught:
        lg.check_grad(run, *args)
    assert str(caught.value).startswith(
        "at order 1, the derivative of the result['loss'] by argument 2['w'][1] is 2 in reverse "
        "mode, but finite differences give 1 "
    )
    assert "differ by 1, or 0.5 of the larger" in str(caught.value)
    lg.check_grad(run, *args, argnums=0)


def test_a_small_result_is_not_hidden_by_a_large_one():
    wrong = sine(1.01)
    with pytest.raises(AssertionError):
        lg.check_grad(lambda x: np.stack([1e6 * x, wrong(x)]), 1.0)


def test_tiny_units():
    for factor, error in (1.0, contextlib.nullcontext()), (1.01, pytest.raises(AssertionError)):
        with error:
            lg.check_grad(lambda x, sin: 1e-19 * sin(x * 1e10), 3e-10, sine(factor))


def test_a_straight_through_rule_is_not_a_derivative():
    rounded = lg.custom_jvp(np.round)
    rounded.defjvps(lambda t, y, x: t)
    for x in 0.3, normal(100):
        with pytest.raises(AssertionError):
            lg.check_grad(rounded, x)


def through_iterations(solve, slopes):
    """`solve`, with the wrong derivative that differentiating its iterations gives."""
    wrapped = lg.custom_jvp(solve)
    wrapped.defjvps(lambda t, y, x: np.sum(slopes * t))
    return wrapped


def halving(a, tol):
    low, width = 0.0, 4.0
    while width > tol:
        width /= 2
        low += width * ((low + width) ** 3 < a)
    return low


def newton_from_rest(load, tol):
    u = 1.0
    while abs(residual := u**3 - load) > tol:
        u -= residual / (3 * u * u)
    return u


def steepest_descent(b):
    """It is exact after one step if `b` is uniform."""
    a, x = np.array([[3.0, 1.0], [1.0, 3.0]]), np.zeros(2)
    while (r := b - a @ x) @ r > 1e-18:
        x += (r @ r) / (r @ a @ r) * r
    return x[0]


@pytest.mark.parametrize(
    ("solve", "x", "wrong", "right"),
    [
        (lambda a: halving(a, 1e-9), 5.0, 0.0, 5 ** (-2 / 3) / 3),
        (lambda load: newton_from_rest(load, 1e-7), 1.0, 0.0, 1 / 3),
        (steepest_descent, np.ones(2), np.array([0.25, 0.0]), np.array([0.375, -0.125])),
    ],
)
def test_a_derivative_that_holds_only_within_a_loop_s_tolerance(solve, x, wrong, right):
    lg.check_grad(through_iterations(solve, right), x)
    with pytest.raises(AssertionError, match=r"where the function jumps.*lg\.custom_root"):
        lg.check_grad(through_iterations(solve, wrong), x)


def test_a_true_derivative_passes_where_a_loose_tolerance_hides_small_steps():
    lg.check_grad(through_iterations(lambda load: newton_from_rest(load, 3e-3), 1 / 3), 1.0)


def test_a_tolerance_among_the_arguments_never_turns_negative():
    """The loop would never end."""
    wrapped = lg.custom_jvp(halving)
    wrapped.defjvps(lambda t, y, *_: t / (3 * y * y), None)
    for tol in 1e-7, 2.0**-30, 1e-13:
        lg.check_grad(wrapped, 5.0, tol)


def distance_to_landing(speed):
    x, y, up = 0.0, 0.0, speed
    while y >= 0:
        x, y, up = x + 1e-4 * speed, y + 1e-4 * up, up - 1e-4 * 9.81
    return x


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (distance_to_landing, 3.3),
        (lambda x: x + 1e-6 * np.sin(1e6 * x), 1.0),
        (lambda x: np.sign(x) * np.maximum(abs(x) - 1e-6, 0), 0.0),
        (lambda x: np.where(x > 1, x, 2 * x - 1 - 1e-7), 1.0001),
    ],
    ids=["an event", "ripples", "a narrow plateau", "one jump"],
)
def test_a_fine_structure_that_is_the_function_s_own(function, x):
    lg.check_grad(function, x)


def test_orders():
    lg.check_grad(sine(1.0, 2.0), 1.0)
    with pytest.raises(AssertionError, match=r"order 2.* reverse over reverse mode"):
        lg.check_grad(sine(1.0, 2.0), 1.0, order=2)
    lg.check_grad(lambda x: x * x / 3, 0.7, order=3, modes="forward")


def test_forward_mode_is_skipped_only_where_it_is_refused():
    f = lg.custom_vjp(np.sin)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (g * np.cos(x),))
    lg.check_grad(f, 1.0, order=2)
    with pytest.raises(lg.CompileError, match="forward mode"):
        lg.check_grad(f, 1.0, modes=["reverse", "forward"])
    f.defvjp(lambda x: (f(x) + 1, x), lambda x, g: (g * np.cos(x),))
    with pytest.raises(AssertionError, match="the result itself differs by 1 "):
        lg.check_grad(f, 1.0)


def test_a_function_that_writes_to_its_arguments():
    def run(u, scratch, activation, n):
        for _ in range(n):
            scratch += activation(u)
            u[1:] += 0.1 * scratch[:-1]
        return u, n

    u, scratch = normal(4), np.zeros(4)
    lg.check_grad(lg.jit(run), u, scratch, sine(1.0), 3, argnums=[0])
    assert_same((u, scratch), (normal(4), np.zeros(4)))


def test_a_function_that_runs_only_compiled():
    text = "func.func @f(%x: f64) -> f64 { %y = math.sin %x : f64  return %y : f64 }"
    lg.check_grad(lg.from_mlir(text, "f"), 1.0)


def test_a_function_that_is_not_finite():
    with pytest.raises(AssertionError, match="not finite"):
        lg.check_grad(np.log, -1.0)


@pytest.mark.parametrize(
    ("args", "options", "error"),
    [
        ((1,), {}, TypeError),
        ((1.0,), {"argnums": 1}, ValueError),
        ((1.0,), {"order": 0}, ValueError),
        ((1.0,), {"modes": ["rev"]}, ValueError),
        ((1.0,), {"rtol": -1}, ValueError),
    ],
)
def test_bad_arguments(args, options, error):
    with pytest.raises(error):
        lg.check_grad(np.sin, *args, **options)
