"""lg.fixed_point: its values, its derivatives, and when it stops."""

import math
import pickle
import re
import runpy

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal
from helpers.paths import EXAMPLES

both_ways = pytest.mark.parametrize("run", [lambda f: f, lg.jit], ids=["numpy", "compiled"])


def root(a, start=1.0):
    return lg.fixed_point(lambda x, a: (x + a / x) / 2, start, a)


def root_derivative(a, order):
    return math.prod(0.5 - k for k in range(order)) * a ** (0.5 - order)


def affine(rate, shift, start, tol=None, max_steps=10_000):
    return lg.fixed_point(lambda x: rate * x + shift, start, tol=tol, max_steps=max_steps)


def layer(w, u):
    return lg.fixed_point(lambda z, w: np.tanh(w @ z + u), np.zeros_like(u), w)


def forward(f):
    return lambda a: lg.jvp(f, (a,), (1.0,))[1]


# Values.


def test_trees_of_state_and_parameters():
    def step(state, params, act):
        z, (scale, _) = state["z"], state["rest"]
        z[:] = act(params["w"] @ z + scale)
        params["w"][0] = 0
        return {"rest": [0.1 * np.sum(z) + params["b"], None], "z": z}

    def solve(params, z):
        return lg.fixed_point(step, {"z": z, "rest": (0, None)}, params, np.tanh)

    params = {"w": 0.2 * normal(4, 4), "b": 0.3}
    check(solve, params, np.zeros(4))
    check_gradient(lambda params: np.sum(solve(params, np.zeros(4))["z"] ** 2), params)


def test_a_python_guess_takes_the_type_of_the_step():
    assert type(check(affine, np.float32(0.5), 1.0, 0)) is np.float32
    assert type(check(affine, 0.5, 1.0, 0)) is float


def test_integer_leaves_must_settle_too():
    def solve(costs):
        def step(state):
            value, _, wait = state
            options = costs + 0.5 * value
            return np.min(options), np.argmin(options), min(wait + 1, 200)

        return lg.fixed_point(step, (0.0, 0, 0))

    costs = np.array([3.0, 1.0, 2.0])
    assert check(solve, costs)[1:] == (1, 200)
    assert_same(lg.grad(lambda costs: solve(costs)[0])(costs), np.array([0.0, 2.0, 0.0]))


def test_extents_known_only_at_run_time():
    def total(a):
        found = 0.0
        for n in range(len(a) + 1):
            found += np.sum(lg.fixed_point(lambda x, p: np.cos(p * x), a[:n], a[:n]))
        return found

    check_gradient(total, np.array([0.3, 0.5, 0.7]))


# Derivatives.


def test_a_layer_s_gradient_is_the_implicit_one():
    w, u, weights = 0.2 * normal(6, 6), normal(6), normal(6, seed=1)
    z = check(layer, w, u)
    slopes = 1 - z**2
    by_u = slopes * np.linalg.solve(np.eye(6) - w.T * slopes, weights)
    found = lg.grad(lambda w, u: layer(w, u) @ weights, (0, 1))(w, u)
    assert_same(found, (np.outer(by_u, z), by_u))


def test_the_guess_has_no_derivative_even_if_it_is_the_solution():
    assert lg.grad(affine, (1, 2))(0.5, 1.0, 2.0) == (pytest.approx(2, rel=1e-11), 0)
    assert forward(lambda a: affine(0.5, 1.0, a))(2.0) == 0


@pytest.mark.slow
@pytest.mark.parametrize("modes", ["rr", "fr", "rf", "ff", "rfrfrf"])
def test_any_order_in_any_mix(modes):
    f = root
    for mode in modes:
        f = lg.grad(f) if mode == "r" else forward(f)
    assert f(2.0) == pytest.approx(root_derivative(2.0, len(modes)), rel=1e-10)


def test_third_order_of_a_slow_contraction_in_a_loop_under_a_budget():
    def total(a):
        found = 0.0
        for k in range(300):
            if k % 3:
                found += affine(a, 1.0, found)
        return found

    third = lg.grad(forward(lg.grad(total, memory="16KiB")))
    assert third(0.9) == pytest.approx(200 * 6 / 0.1**4, rel=1e-9)


def test_a_step_with_a_loop_a_gradient_and_a_solve_inside():
    def solve(a):
        def step(x):
            for _ in range(3):
                x = x - 0.3 * lg.grad(lambda y: (y - root(a)) ** 2)(x)
            return x

        return lg.fixed_point(step, 0.0)

    assert lg.grad(lg.grad(solve))(2.0) == pytest.approx(root_derivative(2.0, 2), rel=1e-9)


def test_a_step_that_needs_a_tape():
    def solve(a):
        def step(x):
            k = 0
            while k < 3 * a:
                x, k = 0.5 * np.sin(a * x) + a, k + 1
            return x

        return lg.fixed_point(step, 0.0)

    check_gradient(solve, 0.9)


def test_a_leaf_that_nothing_needs_is_not_differentiated():
    def solve(a):
        return lg.fixed_point(lambda s: (0.5 * s[0] + a, np.sqrt(0 * s[0])), (0.0, 0.0))[0]

    assert lg.grad(solve)(1.0) == forward(solve)(1.0) == pytest.approx(2)


@pytest.mark.slow
def test_the_adjoint_loop_has_no_nonlinear_work():
    def loss(u, neighbours):
        return np.sum(lg.fixed_point(lambda z: np.sin(0.5 * z[neighbours] + root(u[0]) * u), u))

    args = np.abs(normal(5)), np.array([1, 2, 3, 4, 0])
    check_gradient(loss, *args)
    text = lg.grad(loss).lower(*args).text("differentiated")
    loops = re.findall(r"(?s)scf\.while(.*?)scf\.condition", text)
    on_arrays = [loop for loop in loops if "tensor<5xf64>" in loop]
    assert [set(re.findall(r"math\.(?:sin|cos)|scf\.while", loop)) for loop in on_arrays] == [
        {"math.sin"},
        set(),
    ]


# When it stops.


@pytest.mark.parametrize("scale", [0.0, 1e-250, 1e250])
def test_the_scale_of_a_cotangent_does_not_matter(scale):
    found = lg.grad(lambda shift, scale: scale * affine(0.9, shift, 0.0))(1.0, scale)
    assert found == pytest.approx(10 * scale, rel=1e-11, abs=0)


def test_a_small_leaf_or_element_has_its_own_tolerance():
    rates, weights = np.array([0.1, 0.99]), np.array([1e20, 1e-20])

    def leaves(shift):
        a, b = lg.fixed_point(lambda s: (0.1 * s[0] + shift[0], 0.99 * s[1] + shift[1]), (0, 0))
        return weights[0] * a + weights[1] * b

    def elements(shift):
        return weights @ affine(rates, shift, np.zeros(2))

    for loss in leaves, elements:
        found = lg.grad(loss)(np.ones(2))
        np.testing.assert_allclose(found, weights / (1 - rates), rtol=1e-11)


@both_ways
@pytest.mark.parametrize(("a", "start"), [(1e-60, 1.0), (1e60, 1e60)])
def test_the_scale_of_the_guess_does_not_matter(run, a, start):
    assert run(root)(a, start) == pytest.approx(math.sqrt(a), rel=1e-12, abs=0)


@both_ways
@pytest.mark.parametrize("max_steps", [60, 10_000])
def test_a_solution_of_zero(run, max_steps):
    assert abs(run(affine)(0.5, 0.0, 1.0, 1e-12, max_steps)) < 1e-12


@pytest.mark.parametrize("start", [0.0, 9_999.0])
def test_tol_bounds_the_error_and_not_the_last_change(start):
    value, slope = lg.value_and_grad(affine, 1)(0.9999, 1.0, start, 1e-6, 10**6)
    assert value == pytest.approx(1e4, rel=1e-6)
    assert slope == pytest.approx(1e4, rel=1e-6)


TURN = np.array([[0.8, -0.6], [0.6, 0.8]])


def two_modes(rates, axes, target, start, tol=None, max_steps=10_000):
    """The solution is `target`. The error along each column of `axes` shrinks by its rate."""
    pull = axes * (1 - rates) @ axes.T
    return lg.fixed_point(lambda x: x + pull @ (target - x), start, tol=tol, max_steps=max_steps)


@both_ways
@pytest.mark.parametrize("axes", [np.eye(2), TURN], ids=["apart", "mixed"])
@pytest.mark.parametrize(
    ("dtype", "slow", "error", "tol"),
    [
        (np.float32, 0.9999, 5e-3, None),
        (np.float64, 0.9999, 1e-4, 1e-6),
        (float, 0.9999, 1e-9, None),
    ],
)
def test_a_slow_mode_behind_a_fast_one(run, axes, dtype, slow, error, tol):
    rates, axes, target = np.array([0.2, slow], dtype), axes.astype(dtype), np.ones(2, dtype)
    start = target + axes @ np.array([1, error], dtype)
    with pytest.raises(lg.ConvergenceError, match="within max_steps"):
        run(two_modes)(rates, axes, target, start, tol, 500)
    if run is lg.jit:
        found = run(two_modes)(rates, axes, target, start, tol, 10**6)
        rounding = 2 * np.finfo(dtype).eps / (1 - slow)
        assert_same(found, target, rtol=max(tol or 0, rounding))


@both_ways
def test_a_slow_mode_that_is_still_hidden_when_the_steps_run_out(run):
    rates, target = np.array([0.5, 1 - 1e-5]), np.ones(2)
    found = run(two_modes)(rates, TURN, target, target + TURN @ [1, 0], 1e-3, 15)
    assert_same(found, target, rtol=1e-3)
    with pytest.raises(lg.ConvergenceError, match="within max_steps"):
        run(two_modes)(rates, TURN, target, target + TURN @ [1, 0.1], 1e-3, 15)


@both_ways
def test_a_slow_element_below_the_rounding_of_a_large_one(run):
    rates, target = np.float32([0.2, 0.9999]), np.float32([1e4, 1])
    with pytest.raises(lg.ConvergenceError, match="within max_steps"):
        run(two_modes)(rates, np.eye(2, dtype=np.float32), target, np.float32([0, 1.02]), None, 500)


@pytest.mark.parametrize(
    ("dtype", "weight", "tol"), [(np.float32, 0.02, None), (np.float64, 1e-3, 1e-6)]
)
def test_a_slow_mode_of_a_derivative(dtype, weight, tol):
    rates, axes = np.array([0.2, 0.9999], dtype), TURN.astype(dtype)
    direction = axes @ np.array([1, weight], dtype)

    def tangent(target, max_steps):
        def solve(x):
            return two_modes(rates, axes, x, target, tol, max_steps)

        return lg.jvp(solve, (target,), (direction,))[1]

    with pytest.raises(lg.ConvergenceError, match="tangent solve"):
        lg.jit(tangent)(np.ones(2, dtype), 500)
    assert_same(lg.jit(tangent)(np.ones(2, dtype), 10**6), direction, rtol=tol or 2e-3)


@both_ways
def test_a_step_with_noise_of_its_own_stops_at_that_noise(run):
    def solve(shift):
        return lg.fixed_point(lambda x: x / 2 + shift + 1e-9 * np.sin(1e13 * x), shift, tol=1e-6)

    assert_same(run(solve)(1 + np.arange(50.0) / 50), 2 + np.arange(50.0) / 25, rtol=1e-8)


@both_ways
def test_the_estimate_is_enough_when_the_steps_run_out(run):
    assert run(affine)(0.5, 1.0, 0.0, 1e-6, 25) == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize(("rate", "start"), [(0.999, 0), (0.999, 1010), (-0.99, 0), (0.5, 2)])
def test_float32_gets_as_far_as_rounding_allows(rate, start):
    rate, one = np.float32(rate), np.float32(1)
    found = lg.value_and_grad(affine, 1)(rate, one, np.float32(start), None, 10**5)
    rounding = 2.0**-22 / (1 - abs(float(rate)))
    assert found == pytest.approx([1 / (1 - float(rate))] * 2, rel=rounding)


def test_a_wide_float32_layer_stops_at_its_rounding_noise():
    w, u = 0.05 * normal(200, 200), normal(200, 16)
    gradient = lg.grad(lambda w, u: np.sum(layer(w, u) ** 2))
    narrow = w.astype(np.float32), u.astype(np.float32)
    check(layer, *narrow)
    assert_same(gradient(*narrow), gradient(w, u).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_velocity_that_ends_as_noise(dtype):
    def descend(b, a):
        def step(state):
            v = 0.8 * state[1] - 0.3 * (a @ state[0] - b)
            return state[0] + v, v

        return np.sum(lg.fixed_point(step, (0 * b, 0 * b), max_steps=10**15)[0])

    a, b = np.eye(60) + 0.04 * normal(60, 60), 1e3 * normal(60)
    found = lg.value_and_grad(descend)(b.astype(dtype), a.astype(dtype))
    slopes = np.linalg.solve(a.T, np.ones(60))
    assert_same(found, (dtype(slopes @ b), slopes.astype(dtype)))


def test_solutions_that_are_free_in_scale():
    def transport(costs, solve):
        kernel = np.exp(-costs)
        v = solve(lambda v: 1 / (kernel.T @ (1 / (kernel @ v))), np.ones(5))
        return np.sum(kernel * v * costs / (kernel @ v)[:, None])

    def iterate(step, x):
        for _ in range(2000):
            x = step(x)
        return x

    for seed in range(40):
        costs = np.abs(normal(5, 5, seed=seed))
        found, expected = (lg.grad(transport)(costs, each) for each in (lg.fixed_point, iterate))
        assert_same(found, expected, rtol=1e-10)


# Errors.


@both_ways
@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((0.99, 1.0, 0.0, 1e-9, 50), lg.ConvergenceError, "forward solve .* within max_steps"),
        ((-1.0, 1.0, 0.0, 1e-9, 500), lg.ConvergenceError, "forward solve .* within max_steps"),
        ((1.0, 1e-9, 1.0, 1e-12, 500), lg.ConvergenceError, "forward solve .* within max_steps"),
        ((1e9, 1.0, 0.0, 1e-9, 50), lg.ConvergenceError, "forward solve .* NaN or an infinity"),
        ((0.5, math.nan, 0.0, 1e-9, 50), lg.ConvergenceError, "forward solve .* NaN"),
        ((0.5, 1.0, 0.0, -1.0, 50), ValueError, "tol must not be negative"),
        ((0.5, 1.0, 0.0, math.nan, 50), ValueError, "tol must not be negative or NaN"),
        ((0.5, 1.0, 0.0, 1e-9, 0), ValueError, "max_steps must be at least 1"),
    ],
)
def test_failures(run, args, error, message):
    with pytest.raises(error, match=message):
        run(affine)(*args)


def test_an_unstable_solution_fails_in_its_derivatives_at_the_user_s_line():
    def unstable(shift):
        return affine(1.01, shift, 0.0)

    assert lg.jit(unstable)(0.0) == 0
    for derivative, solve in (lg.grad(unstable), "adjoint"), (forward(unstable), "tangent"):
        with pytest.raises(lg.Error, match=f"(?s)the {solve} solve.*return lg.fixed_point") as info:
            derivative(0.0)
    assert type(pickle.loads(pickle.dumps(info.value))) is lg.ConvergenceError


@pytest.mark.parametrize(
    ("step", "start", "error", "message"),
    [
        (lambda x: (x, x), 1.0, ValueError, "nested as the one that it takes"),
        (lambda x: None, 1.0, ValueError, "nested as the one that it takes"),
        (lambda x: x * np.ones(3), 1.0, ValueError, r"shape \(\) into one with shape \(3,\)"),
        (lambda x: x[1:], np.ones(3), ValueError, r"shape \(3,\) into one with shape \(2,\)"),
        (lambda x: x, "text", TypeError, "the state must be numbers and arrays"),
        (lambda x: "text", 1.0, TypeError, "the state must be numbers and arrays"),
        (lambda x: x, (), TypeError, "the state must be numbers and arrays"),
    ],
)
def test_bad_states(step, start, error, message):
    with pytest.raises(error, match=message):
        lg.fixed_point(step, start)
    with pytest.raises(lg.CompileError, match=message):
        lg.jit(lambda: lg.fixed_point(step, start))()


def test_the_example_trains():
    example = runpy.run_path(str(EXAMPLES / "equilibrium.py"))
    assert example["train"]() > 0.95
