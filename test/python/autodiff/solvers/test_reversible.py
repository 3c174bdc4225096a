"""lg.reversible, against the same loop differentiated with tapes."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal
from helpers.processes import run, script


def leapfrog(state, k, dt=0.01):
    q, v = state
    q = q + dt * v
    return q, v - dt * k * np.sin(q)


def leap_back(state, k, dt=0.01):
    q, v = state
    v = v + dt * k * np.sin(q)
    return q - dt * v, v


def swing(k, q, n, inverse=leap_back, tol=None):
    q, v = lg.reversible(leapfrog, inverse, (q, np.zeros_like(q)), n, k, tol=tol)
    return np.sum(q * q + v)


def plain_swing(k, q, n):
    state = q, np.zeros_like(q)
    for _ in range(n):
        state = leapfrog(state, k)
    return np.sum(state[0] * state[0] + state[1])


def forward(f):
    return lambda a, *rest: lg.jvp(lambda a: f(a, *rest), (a,), (1.0,))[1]


def derivative(f, modes):
    for mode in modes:
        f = lg.grad(f) if mode == "r" else forward(f)
    return f


@pytest.mark.parametrize("n", [0, 1, 2000])
def test_value_and_gradient(n):
    args = 1.3, normal(5), n
    check(swing, *args)
    assert_same(lg.grad(swing, (0, 1))(*args), lg.grad(plain_swing, (0, 1))(*args), rtol=1e-10)


def test_float32_with_the_default_tolerance():
    args = np.float32(1.3), normal(5, dtype=np.float32), 1000
    assert_same(lg.grad(swing, 1)(*args), lg.grad(plain_swing, 1)(*args), rtol=1e-3)


@pytest.mark.parametrize("modes", ["fr", "rf", "rr"])
def test_higher_orders(modes):
    args = 1.3, normal(3), 200
    found, expected = (derivative(f, modes)(*args) for f in (swing, plain_swing))
    assert found == pytest.approx(expected, rel=1e-9)


def test_fourth_order_against_a_closed_form():
    def power(a):
        return lg.reversible(lambda x: x * a, lambda x: x / a, a, 9)

    assert derivative(power, "rrfr")(1.1) == pytest.approx(math.perm(10, 4) * 1.1**6)


@pytest.mark.parametrize("modes", ["fr", "rr"])
def test_an_inverse_with_a_parameter_of_its_own(modes):
    def power(a, reciprocal):
        return lg.reversible(lambda x: x * a, lambda x: x * reciprocal, 1.0, 6)

    assert derivative(power, modes)(2.0, 0.5) == pytest.approx(30 * 2.0**4)


@pytest.mark.slow
def test_a_counter_picks_each_layer_s_weights():
    def block(state, weights):
        state["y"] += np.tanh(weights[state["layer"]] @ state["x"])
        return {"x": state["y"], "y": state["x"], "layer": state["layer"] + 1}

    def unblock(state, weights):
        layer, x = state["layer"] - 1, state["y"]
        return {"layer": layer, "x": x, "y": state["x"] - np.tanh(weights[layer] @ x)}

    def loss(weights, x):
        end = lg.reversible(block, unblock, {"x": x, "y": 2 * x, "layer": 0}, len(weights), weights)
        return np.sum(end["x"] * end["y"]) / end["layer"]

    def size_of_gradient(weights, x):
        return np.sum(lg.grad(loss)(weights, x) ** 2)

    check_gradient(loss, 0.3 * normal(6, 3, 3), normal(3))
    check_gradient(size_of_gradient, 0.3 * normal(6, 3, 3), normal(3))


def test_a_clock_is_not_differentiated():
    def travel(a):
        def step(s):
            return s[0] + a * np.sqrt(s[1]), s[1] + 1

        def back(s):
            return s[0] - a * np.sqrt(s[1] - 1), s[1] - 1

        return lg.reversible(step, back, (0.0, 0.0), 3)[0]

    assert forward(travel)(2.0) == lg.grad(travel)(2.0) == pytest.approx(1 + math.sqrt(2))


@pytest.mark.slow
def test_in_a_loop_with_run_time_extents_under_a_budget():
    def total(k, q):
        found = 0.0
        for n in range(40):
            found += swing(k + 0.01 * found, q[: n % 4], n)
        return found

    expected = check_gradient(total, 1.3, normal(3))
    assert lg.grad(total, memory="16KiB")(1.3, normal(3)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_start_of_zero_at_any_scale(scale):
    def push(force):
        def step(s):
            q = s[0] + 0.1 * s[1]
            return q, s[1] + 0.1 * (force - q)

        def back(s):
            v = s[1] - 0.1 * (force - s[0])
            return s[0] - 0.1 * v, v

        return lg.reversible(step, back, (0.0, 0.0), 1000)[0]

    assert lg.grad(push)(scale) == pytest.approx(push(1.0))


@pytest.mark.parametrize("modes", ["fr", "rr"])
def test_a_derivative_that_stays_zero_has_not_drifted(modes):
    def end(a):
        def step(s):
            q = a * s[0] + 0.123 * s[1] + 1
            return q, a * s[1] + np.sin(q)

        def back(s):
            v = (s[1] - np.sin(s[0])) / a
            return (s[0] - 1 - 0.123 * v) / a, v

        q, v = lg.reversible(step, back, (0.0, -0.485), 1)
        return q**3 + v**2

    assert derivative(end, modes)(0.7) == pytest.approx(2 * 0.485**2)


def almost_back(state, k):
    return leap_back(state, 1.001 * k)


@pytest.mark.parametrize("modes", ["r", "fr", "rf", "rr"])
def test_a_wrong_inverse_raises_at_the_user_s_line(modes):
    with pytest.raises(lg.DriftError, match=r"(?s)drifted past tol.*lg\.reversible\(leapfrog"):
        derivative(swing, modes)(1.3, normal(3), 200, almost_back)


def test_tol_can_allow_a_rough_inverse():
    found = lg.grad(swing)(1.3, normal(3), 200, almost_back, 0.1)
    assert found == pytest.approx(lg.grad(plain_swing)(1.3, normal(3), 200), rel=0.01)


@pytest.mark.parametrize(
    ("step", "inverse", "start"),
    [
        (lambda x, a: a * x + 1, lambda x, a: (x - 1) / a, 0.3),
        (lambda x, a: x / a + 1, lambda x, a: (x - 1) * a * 1.001, 0.3),
        (lambda x, a: x / a + 1, lambda x, a: (x - 1.01) * a, 0.0),
        (lambda x, a: x + a, lambda x, a: 0.5 * x, 0.0),
        (lambda x, a: x + a, lambda x, a: np.sqrt(-x), 1.0),
    ],
    ids=["damped", "growing", "growing from zero", "drawn to the start", "NaN"],
)
def test_drift(step, inverse, start):
    def end(a):
        return lg.reversible(step, inverse, start, 100, a)

    check(end, 0.5)
    with pytest.raises(lg.DriftError):
        lg.grad(end)(0.5)


def test_each_leaf_is_checked_by_itself():
    def end(a, small, back):
        def undo(s):
            return s[0] - a, s[1] - small * a, s[2] - back

        def step(s):
            return s[0] + a, s[1] + 1e-20 * a, s[2] + 1

        return lg.reversible(step, undo, (1, 1e-20, 0), 9)[0]

    assert lg.grad(end)(1.0, 1e-20, 1) == 9
    for wrong in (2e-20, 1), (1e-20, 2):
        with pytest.raises(lg.DriftError):
            lg.grad(end)(1.0, *wrong)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("large", [1e4, 1e10])
def test_each_element_is_checked_at_its_own_scale(dtype, large):
    def end(rate, start, is_exact):
        def step(s):
            s[1] /= 1 + rate * s[1] * s[0] / start[0]
            return s

        def back(s):
            change = rate * s[1] * s[0] / start[0]
            s[1] = s[1] / (1 - change) if is_exact else s[1] * (1 + change)
            return s

        return lg.reversible(step, back, start, 30)[1]

    start = np.array([large, 0.01], dtype)
    assert lg.grad(end)(10.0, start, True) == pytest.approx(-30e-4 / 4**2, rel=1e-4)
    with pytest.raises(lg.DriftError):
        lg.grad(end)(10.0, start, False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_errors_that_spread_to_small_elements_are_no_drift(dtype):
    def step(s, c):
        return s[1], 2 * s[1] - s[0] + c * (np.roll(s[1], 1) - 2 * s[1] + np.roll(s[1], -1))

    def back(s, c):
        return step(s[::-1], c)[::-1]

    def wave(c, pulse, n):
        return np.sum(lg.reversible(step, back, (pulse, pulse), n, c)[1][:210] ** 2)

    def plain(c, pulse, n):
        state = pulse, pulse
        for _ in range(n):
            state = step(state, c)
        return np.sum(state[1][:210] ** 2)

    pulse = np.exp(-(np.linspace(-25, 25, 400) ** 2)).astype(dtype)
    for n in 3, 40, 300:
        assert_same(*(lg.grad(f)(0.3, pulse, n) for f in (wave, plain)), rtol=1e-3)


@pytest.mark.parametrize("modes", ["fr", "rf", "rr"])
def test_derivatives_are_checked_too(modes):
    """The state rests at 1, where undoing is exact. Its derivatives lose their digits."""

    def end(a):
        return lg.reversible(lambda x: x**0.5 * a, lambda x: (x / a) ** 2, a, 100) ** 3

    assert lg.grad(end)(1.0) == pytest.approx(6)
    with pytest.raises(lg.DriftError):
        derivative(end, modes)(1.0)


@pytest.mark.parametrize("run", [lambda f: f, lg.jit], ids=["numpy", "compiled"])
def test_bad_arguments(run):
    with pytest.raises(ValueError, match="number of steps must not be negative"):
        run(swing)(1.0, normal(3), -1)
    with pytest.raises(ValueError, match="tol must not be negative"):
        run(swing)(1.0, normal(3), 1, tol=-1.0)
    with pytest.raises((TypeError, lg.CompileError), match="integer"):
        run(swing)(1.0, normal(3), 2.5)
    with pytest.raises((TypeError, lg.CompileError), match="expected a function"):
        run(swing)(1.0, normal(3), 1, None)


def test_an_inverse_of_another_shape_is_refused():
    with pytest.raises(lg.CompileError, match="the inverse must return a value that is nested"):
        lg.jit(swing)(1.0, normal(3), 1, lambda state, k: state[0])


@pytest.mark.slow
def test_second_derivatives_of_both_solvers_store_no_states(tmp_path):
    code = """
    import resource

    def f(a, x, n):
        x = lg.reversible(lambda x: x + a, lambda x: x - a, x, n)
        rate = 1 - 10 / n
        return np.sum(lg.fixed_point(lambda y: rate * y + a * x, x, tol=1e-3, max_steps=2 * n))

    second = lg.grad(lg.grad(f))
    for n in 20, 20_000:
        print(second(0.5, np.ones(500), n) / n**2, resource.getrusage(0).ru_maxrss)
    """
    _, before, found, after = map(float, run(script(tmp_path, code)))
    assert found == pytest.approx(100, rel=1e-2)
    assert after - before < 8_000  # In KiB. The states take 80,000.
