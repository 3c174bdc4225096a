"""Derivatives of loops that stop on a tolerance, started where the value has already converged."""

import inspect
import math

import numpy as np
import pytest

import loopgrad as lg

by_name = {"ids": lambda f: f.__name__}


def cube_root_derivative(a, order):
    return math.prod(1 / 3 - k for k in range(order)) * a ** (1 / 3 - order)


def forward(f):
    return lg.jit(lambda a: lg.jvp(f, (a,), (1.0,))[1])


# Each of these finds a cube root, from the guess 2.


def newton(a):
    x = 2.0
    while abs(x * x * x - a) > 1e-13:
        x -= (x * x * x - a) / (3 * x * x)
    return x


def relaxed(x, a):
    return x - 0.05 * (x * x * x - a)


def residual_after_the_step(a):
    x = 2.0
    while True:
        x = relaxed(x, a)
        if (x * x * x - a) ** 2 < 1e-24:
            return x


def relative_change(a):
    x = 2.0
    for _ in range(100):
        new = relaxed(x, a)
        if abs(new - x) <= 1e-13 * abs(new):
            break
        x = new
    return x


def change_read_a_step_later(a):
    x, change = 2.0, math.inf
    for _ in range(100):
        if change < 1e-13:
            break
        x, change = relaxed(x, a), abs(relaxed(x, a) - x)
    return x


def two_ways_out(a):
    x = 2.0
    for _ in range(100):
        if x * x * x == a:
            return x
        x, old = relaxed(x, a), x
        if abs(x - old) < 1e-13:
            break
    return x


def returns_before_the_loop(a):
    x = 2.0
    if abs(x * x * x - a) < 1e-12:
        return x
    for _ in range(100):
        x = relaxed(x, a)
        if abs(x * x * x - a) < 1e-12:
            return x
    raise RuntimeError("no convergence")


def is_close(a):
    x = 2.0
    while not math.isclose(x * x * x, a, rel_tol=1e-13):
        x = relaxed(x, a)
    return x


def slope_by_grad(a):
    x = 2.0
    while abs(x * x * x - a) > 1e-13:
        x -= (x * x * x - a) / lg.grad(lambda y: y * y * y)(x)
    return x


def keeps_its_iterates(a):
    xs = [2.0]
    while abs(xs[-1] ** 3 - a) > 1e-12:
        xs.append(relaxed(xs[-1], a))
    return xs[-1]


def idles_once_converged(a):
    x = 2.0
    for _ in range(60):
        if abs(x * x * x - a) > 1e-12:
            x = relaxed(x, a)
    return x


def returns_or_recurs(a, x=2.0):
    if abs(x * x * x - a) < 1e-13:
        return x
    return returns_or_recurs(a, relaxed(x, a))


def recurs_while_it_changes(a):
    def improve(x):
        new = x - (x * x * x - a) / (3 * x * x)
        return improve(new) if abs(new - x) > 1e-14 else new

    return improve(2.0)


def recurs_through_a_helper(a):
    def attempt(x, left):
        if left == 0:
            raise RuntimeError("no convergence")
        if abs(x * x * x - a) > 1e-13:
            return step(x, left)
        return x

    def step(x, left):
        return attempt(relaxed(x, a), left - 1)

    return attempt(2.0, 400)


def equal_at_last(a):
    x, old = 2.0, 0.0
    while x != old:
        x, old = x - (x * x * x - a) / (3 * x * x), x
    return x


def equal_or_close(a):
    x = 2.0
    while not (x * x * x == a or abs(x * x * x / a - 1) < 1e-13):
        x = relaxed(x, a)
    return x


SPELLINGS = [
    returns_or_recurs,
    recurs_while_it_changes,
    recurs_through_a_helper,
    equal_at_last,
    equal_or_close,
    idles_once_converged,
    newton,
    residual_after_the_step,
    relative_change,
    change_read_a_step_later,
    two_ways_out,
    returns_before_the_loop,
    is_close,
    slope_by_grad,
    keeps_its_iterates,
]


@pytest.mark.parametrize("solve", SPELLINGS, **by_name)
def test_at_near_and_far_from_the_solution(solve):
    reverse, tangent = lg.value_and_grad(solve), forward(solve)
    for a in (8.0, 8 + 1e-10, 8.001, 11.0):
        value, slope = reverse(a)
        assert value == pytest.approx(solve(a), rel=1e-15, abs=0)
        assert slope == pytest.approx(cube_root_derivative(a, 1), rel=1e-7)
        assert tangent(a) == pytest.approx(cube_root_derivative(a, 1), rel=1e-7)


@pytest.mark.parametrize("solve", [newton, relative_change], **by_name)
def test_higher_orders(solve):
    expected = [cube_root_derivative(8.0, order) for order in range(9)]
    assert lg.grad(lg.grad(solve))(8.0) == pytest.approx(expected[2], rel=1e-7)
    assert lg.grad(forward(lg.grad(solve)))(8.0) == pytest.approx(expected[3], rel=1e-7)
    np.testing.assert_allclose(lg.taylor(solve, 8.0, 8), expected, rtol=1e-6)


def test_an_outer_derivative_reaches_what_an_inner_one_holds_constant():
    def inner_slope(a):
        return lg.grad(lambda scale: newton(a) * newton(8 * scale))(1.0)

    assert lg.grad(inner_slope)(8.0) == pytest.approx(1 / 12 * 2 / 3)


def test_values_and_counts_are_those_of_the_function():
    def solve(a):
        x, steps = 2.0, 0
        while abs(x * x * x - a) > 1e-6:
            x, steps = relaxed(x, a), steps + 1
        return x, steps

    (value, steps), slope = lg.value_and_grad(solve, has_aux=True)(8 + 1e-7)
    assert (value, steps) == (2.0, 0)
    assert slope == pytest.approx(1 / 12, rel=1e-5)


def test_the_further_steps_do_not_enter_a_log():
    def solve(a):
        x, steps, log = 2.0, 0, np.zeros(3)
        while abs(x * x * x - a) > 1e-12 and steps < 3:
            x = log[steps] = relaxed(x, a)
            steps += 1
        return x + np.sum(log)

    assert lg.grad(solve)(8.0) == pytest.approx(1 / 12)


def test_a_loop_that_runs_out_of_steps_has_the_derivative_of_those_steps():
    def solve(a):
        x = 2.0
        for _ in range(2):
            x = relaxed(x, a)
            if abs(x * x * x - a) < 1e-12:
                break
        return x

    two_steps = lg.grad(lambda a: relaxed(relaxed(2.0, a), a))
    assert lg.grad(solve)(9.0) == pytest.approx(two_steps(9.0), rel=1e-14)


def leaves_when_steady(source):
    y = 2.0
    for _ in range(10):
        change = 0.01 * (source - y * y * y)
        if abs(change) < 1e-14:
            break
        y += change
    return y


def leaves_when_steady_or_late(source):
    y, t = 2.0, 0.0
    while t < 0.095 and abs(source - y * y * y) > 1e-12:
        y, t = y + 0.01 * (source - y * y * y), t + 0.01
    return y


@pytest.mark.parametrize("run", [leaves_when_steady, leaves_when_steady_or_late], **by_name)
def test_the_further_steps_end_where_those_of_a_nearby_input_would(run):
    assert lg.grad(run)(8.0) == pytest.approx((1 - 0.88**10) / 12)


def test_a_limit_that_would_raise_is_lifted():
    def solve(a):
        x, steps = 2.0, 0
        while abs(x * x * x - a) > 1e-12:
            x, steps = relaxed(x, a), steps + 1
            if steps > 3:
                raise RuntimeError("no convergence")
        return x

    assert lg.grad(solve)(8.0) == pytest.approx(1 / 12)


def test_one_step_lands_on_the_value_but_not_on_the_derivative():
    def solve(e):
        angle = 0.0
        while abs(1 + e * np.sin(angle) - angle) > 1e-12:
            angle = 1 + e * np.sin(angle)
        return angle

    assert lg.grad(solve)(0.0) == pytest.approx(math.sin(1))


def test_a_descent_that_stops_when_its_objective_does():
    def fit(a):
        x, last = 1.0, math.inf
        while abs((loss := (x - a * a) ** 2) - last) > 1e-18:
            x, last = x - 0.3 * (x - a * a), loss
        return x

    assert lg.grad(fit)(1.0) == pytest.approx(2, rel=1e-5)


def test_a_tiny_tangent_converges_too():
    assert lg.jvp(relative_change, (8.0,), (1e-30,))[1] * 1e30 == pytest.approx(1 / 12)


def test_a_series_whose_first_term_is_zero():
    def sine(x):
        term, total, k = x, 0.0, 1
        while abs(term) > 1e-16:
            total, term, k = total + term, -term * (x * x / (k + 1) / (k + 2)), k + 2
        return total

    assert lg.grad(sine)(0.0) == 1


# Arrays.

ROOTS = np.array([1.0, 1.5, 2.0])
ARRAY_TESTS = {
    "norm": lambda y, a, tol: np.linalg.norm(y - a) / np.linalg.norm(a) < tol,
    "max": lambda y, a, tol: np.abs(y - a).max() < tol,
    "dot": lambda y, a, tol: (y - a) @ (y - a) < tol * tol,
    "allclose": lambda y, a, tol: np.allclose(y, a, rtol=0, atol=tol),
    "any": lambda y, a, tol: not np.any(abs(y - a) > tol),
    "count": lambda y, a, tol: np.sum(abs(y - a) > tol) == 0,
    "weighted": lambda y, a, tol: np.sqrt(np.mean(((y - a) / (tol + tol * abs(a))) ** 2)) < 1,
    "hypot": lambda y, a, tol: math.hypot(y[0] - a[0], y[2] - a[2]) < tol,
    "each": lambda y, a, tol: abs(y[2] - a[2]) < tol and abs(y[0] - a[0]) < tol,
}


def sweeps(a, tol, is_done=ARRAY_TESTS["max"]):
    x = ROOTS.astype(a.dtype)
    while not is_done(x * x * x, a, tol):
        x = x - 0.1 * (x * x * x - a)
    return np.sum(x)


@pytest.mark.parametrize("name", ARRAY_TESTS)
def test_measures_of_an_array(name):
    slope = lg.grad(lambda a, tol: sweeps(a, tol, ARRAY_TESTS[name]))(ROOTS**3, 1e-12)
    np.testing.assert_allclose(slope, 1 / (3 * ROOTS**2), rtol=1e-9)


def test_hessian():
    expected = np.diag(cube_root_derivative(ROOTS**3, 2))
    np.testing.assert_allclose(lg.hessian(sweeps)(ROOTS**3, 1e-12), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "tol", "rtol"),
    [("float64", 0.0, 1e-12), ("float32", 1e-5, 1e-4), ("float16", 1e-2, 0.15)],
)
def test_types_and_a_tolerance_of_zero(dtype, tol, rtol):
    slope = lg.grad(sweeps)((ROOTS**3).astype(dtype), tol + 1e-300)
    np.testing.assert_allclose(slope, 1 / (3 * ROOTS**2), rtol=rtol)


def test_with_check_finite():
    slope = lg.grad(sweeps, check_finite=True)(ROOTS**3, 1e-12)
    np.testing.assert_allclose(slope, 1 / (3 * ROOTS**2))


def test_elements_that_stop_one_by_one():
    def solve(a):
        x = ROOTS.copy()
        while np.any(moving := abs(x * x * x - a) > 1e-12):
            x = np.where(moving, x - (x * x * x - a) / (3 * x * x), x)
        return np.sum(x)

    a = ROOTS**3 + [0, 1, 0]
    np.testing.assert_allclose(lg.grad(solve)(a), cube_root_derivative(a, 1))


def test_elements_that_idle_in_a_counted_loop():
    def solve(a):
        x = ROOTS.copy()
        for _ in range(20):
            residual = x * x * x - a
            x = np.where(abs(residual) < 1e-12, x, x - residual / (3 * x * x))
        return np.sum(x)

    a = ROOTS**3 + [0, 1, 0]
    np.testing.assert_allclose(lg.grad(solve)(a), cube_root_derivative(a, 1))


def test_power_iteration_that_stops_on_a_cosine():
    def tilt(coupling):
        matrix, v = np.array([[3.0, coupling], [coupling, 1.0]]), np.array([1.0, 0.0])
        while True:
            old, v = v, matrix @ v / np.linalg.norm(matrix @ v)
            if 1 - v @ old < 1e-14:
                return v[1]

    assert lg.grad(tilt)(0.0) == pytest.approx(0.5, rel=1e-6)


def largest_change(source):
    u, change = np.zeros(7), 1.0
    while change > 1e-12:
        change = 0.0
        for i in range(1, 6):
            new = (u[i - 1] + u[i + 1] + source[i - 1]) / 2
            change, u[i] = max(change, abs(new - u[i])), new
    return u[3]


def cleared_flag(source):
    u, is_done = np.zeros(7), False
    while not is_done:
        is_done = True
        for i in range(1, 6):
            new = (u[i - 1] + u[i + 1] + source[i - 1]) / 2
            if abs(new - u[i]) > 1e-12:
                is_done = False
            u[i] = new
    return u[3]


@pytest.mark.parametrize("solve", [largest_change, cleared_flag], **by_name)
def test_gauss_seidel_from_rest(solve):
    np.testing.assert_allclose(lg.grad(solve)(np.zeros(5)), [0.5, 1, 1.5, 1, 0.5], rtol=1e-9)


def test_an_iteration_that_has_a_solution_only_for_some_inputs():
    kernel = np.exp(-(np.arange(9.0).reshape(3, 3) ** 2) / 30)

    def cost(rows, tol):
        u = np.ones(3)
        for _ in range(100):
            v = 1 / (u @ kernel)
            u, old = rows / (kernel @ v), u
            if np.abs(u - old).max() < tol:
                break
        return u[0] * v[0]

    rows, along = np.array([0.5, 1.0, 1.5]), np.array([1e-6, 0, -1e-6])
    difference = (cost(rows + along, 0) - cost(rows - along, 0)) / 2
    assert lg.grad(cost)(rows, 1e-12) @ along == pytest.approx(difference, rel=1e-6)


# Under other transformations.


def implicit_euler(source):
    y = 2.0
    for _ in range(30):
        z = y
        while abs(residual := z - y - 0.01 * (source - z * z * z)) > 1e-12:
            z -= residual / (1 + 0.03 * z * z)
        y = z
    return y


@pytest.mark.parametrize("memory", [None, "2KiB"])
def test_a_time_loop_in_a_steady_state(memory):
    assert lg.grad(implicit_euler, memory=memory)(8.0) == pytest.approx((1 - 1.12**-30) / 12)


def test_one_iteration_inside_another():
    def ninth_root(a):
        y = 2.0
        while abs((new := relaxed(y, 4 * newton(a))) - y) > 1e-13:
            y = new
        return y

    assert lg.grad(ninth_root)(8.0) == pytest.approx(4 / 12 / 12)


def test_vmap_inside_and_outside():
    a = np.array([8.0, 27.0, 8 + 1e-14])
    expected = cube_root_derivative(a, 1)
    np.testing.assert_allclose(lg.vmap(lg.grad(newton))(a), expected)
    np.testing.assert_allclose(lg.grad(lambda a: np.sum(lg.vmap(newton)(a)))(a), expected)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_large_matrix_whose_product_is_all_that_varies(side):
    def solve(weights, z):
        while (
            np.max(np.abs((new := 1 + (weights @ z if side == "left" else z @ weights)) - z))
            > 1e-12
        ):
            z = new
        return z[0]

    cycle = (np.roll(np.eye(70), 1, axis=0) - np.eye(70)) / 4  # The guess is the solution.
    inverse = np.linalg.inv(np.eye(70) - cycle)
    expected = inverse[0][:, None] if side == "left" else inverse[:, 0]
    expected, guess = np.broadcast_to(expected, (70, 70)), np.ones(70)
    for dynamic in (False, True):
        found = lg.grad(solve, dynamic=dynamic)(cycle, guess)
        np.testing.assert_allclose(found, expected, atol=1e-9)
    curvature = lg.taylor(lambda w: solve(w, guess), cycle, 2, np.eye(70))[2]
    assert curvature == pytest.approx(2)


def test_in_a_checkpoint():
    assert lg.grad(lambda a: lg.checkpoint(newton)(a * a))(8**0.5) == pytest.approx(8**0.5 / 6)


# Loops that have no such derivative.


def bisection(a):
    low, high = 0.0, a
    while high - low > 1e-9:  # here
        middle = (low + high) / 2
        low, high = (low, middle) if middle**3 > a else (middle, high)
    return low


def counted_bisection(a):
    low, high = np.zeros(2), np.full(2, 9.0)
    for _ in range(40):  # here
        middle = (low + high) / 2
        is_above = middle**3 > a
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return np.sum(low)


def masked_bisection(a):
    low, high = np.zeros(2), np.full(2, 9.0)
    while np.max(high - low) > 1e-9:  # here
        middle = (low + high) / 2
        is_above = middle**3 > a
        high[is_above], low[~is_above] = middle[is_above], middle[~is_above]
    return np.sum(low)


def halving_steps(a):
    x, step = 0.0, 8.0
    while step > 1e-9:  # here
        step /= 2
        if (x + step) ** 3 <= a:
            x += step
    return x


def halving_to_an_event(a):
    y, t, h = 1.0, 0.0, 0.1
    while h > 1e-9:  # here
        if y - h * a * y < 0.5:
            h /= 2
        else:
            y, t = y - h * a * y, t + h
    return t


def golden_section(a):
    low, left, right, high = 0.0, 3.82, 6.18, 10.0
    while high - low > 1e-6:  # here
        if np.cosh(left - a) < np.cosh(right - a):
            high, right, left = right, left, right - 0.618 * (right - low)
        else:
            low, left, right = left, right, left + 0.618 * (high - left)
    return low


def repelling(a):
    x = 2.0
    while abs(x * x * x - a) > 1e-12:  # here
        x += x * x * x - a
    return x


def divides_by_its_residual(a):
    x = 2.0
    while abs(residual := x * x * x - a) > 1e-12:  # here
        x -= residual * residual / ((x + residual) ** 3 - a - residual)
    return x


@pytest.mark.parametrize(
    "solve",
    [
        bisection,
        counted_bisection,
        masked_bisection,
        halving_steps,
        halving_to_an_event,
        golden_section,
        repelling,
        divides_by_its_residual,
    ],
    **by_name,
)
def test_the_error_is_at_the_loop_and_names_the_remedy(solve):
    lines, first = inspect.getsourcelines(solve)
    line = first + next(k for k, text in enumerate(lines) if "# here" in text)
    with pytest.raises(lg.ConvergenceError, match=rf"(?s)lg\.custom_root.*line {line}\n"):
        lg.grad(solve)(8.0)


@pytest.fixture
def no_careful_code(monkeypatch):
    monkeypatch.setattr(
        "loopgrad.driver.loading.careful_module", lambda _: pytest.fail("it was compiled again")
    )


@pytest.mark.usefixtures("no_careful_code")
@pytest.mark.parametrize("solve", [bisection, repelling], **by_name)
def test_an_error_that_no_nan_caused_needs_no_second_compile(solve):
    with pytest.raises(lg.ConvergenceError):
        lg.grad(solve)(8.0)


def test_a_nan_in_the_further_steps_that_does_not_matter_is_no_error():
    def solve(a):
        x = 2.0
        while abs(x * x * x - a) > 1e-12:
            x = relaxed(x, a) + np.sqrt(np.maximum(x - 5, 0))
        return x

    assert lg.jvp(solve, (8.0,), (1.0,))[1] == pytest.approx(1 / 12)


@pytest.mark.usefixtures("no_careful_code")
def test_conjugate_gradients_is_right_or_raises():
    matrix = 2 * np.eye(8) - np.eye(8, k=1) - np.eye(8, k=-1)

    def solve(b):
        x, r, p = np.zeros(8), b.copy(), b.copy()
        while (squares := r @ r) > 1e-24:
            length = squares / (p @ matrix @ p)
            x, r = x + length * p, r - length * (matrix @ p)
            p = r + (r @ r) / squares * p
        return x[0]

    slope = lg.grad(solve)
    np.testing.assert_allclose(slope(np.cos(np.arange(8.0) ** 2)), np.linalg.inv(matrix)[0])
    with pytest.raises(lg.ConvergenceError, match=r"lg\.custom_linear_solve"):
        slope(np.zeros(8))


def test_a_search_that_needs_no_derivative_is_no_error():
    def polished(a):
        x = bisection(a)
        while abs(x * x * x - a) > 1e-6:
            x = relaxed(x, a)
        return x

    assert lg.grad(polished)(11.0) == pytest.approx(cube_root_derivative(11.0, 1), rel=1e-5)
    assert lg.grad(lambda a: a * lg.stop_gradient(bisection(a)))(8.0) == pytest.approx(2)
    assert lg.grad(lambda scale: scale * bisection(8.0))(1.0) == pytest.approx(2)


# Loops that end on something else. Each also takes the number of steps, for an unconditional run.


def passes_a_target(pull, steps=None):
    x, v, k = 0.0, 0.0, 0
    while abs(x - 1) > 1e-3 if steps is None else k < steps:
        v += 1e-3 * (pull - 0.1 * x)
        x, k = x + 1e-3 * v, k + 1
    return x + v, k


def swings_through_rest(rest, steps=None):
    x, v, k = 0.95, 0.0, 0
    while abs(x - 1) > 1e-3 if steps is None else k < steps:
        v += 0.01 * (rest - x - 0.5 * v)
        x, k = x + 0.01 * v, k + 1
    return v, k


def collides(mass, steps=None):
    x, v, k = np.array([0.0, 1.0]), np.zeros(2), 0
    while abs(x[1] - x[0]) > 1e-2 if steps is None else k < steps:
        v = v + 1e-4 * np.array([mass, -1.0]) / (x[1] - x[0]) ** 2
        x, k = x + 1e-4 * v, k + 1
    return x[0], k


def coasts_to_a_halt(drag, steps=None):
    x, v, k = 0.0, 1.0, 0
    while abs(v) > 1e-4 if steps is None else k < steps:
        x, v, k = x + 0.01 * v, v - 0.01 * drag * v, k + 1
    return x + v, k


def lands_exactly(brake, steps=None):
    x, v, k = 0.0, 1.0, 0
    while abs(v) > 1e-9 if steps is None else k < steps:
        x, v, k = x + v, v - 0.125 * brake * (1 + 0 * x), k + 1
    return x, k


def measures_its_time(rate, steps=None):
    heat, k = 301.0, 0
    while heat - 300 > 1e-3 if steps is None else k < steps:
        heat, k = heat - 0.1 * (heat - 300 * rate), k + 1
    return 0.1 * k + heat, k


def sums_a_series(x, steps=None):
    term, total, k = 1.0, 1.0, 0
    while abs(term) > 1e-4 if steps is None else k < steps:
        k += 1
        term *= x / k
        total += term
    return total, k


def shrinks_its_step(y, steps=None):
    h, error, k = 0.5, 1.0, 0
    while error > 1e-6 if steps is None else k < steps:
        error = abs(h * h * (y - 1))
        h, k = h * min(2.0, 0.9 * (1e-6 / (error + 1e-30)) ** 0.5), k + 1
    return h * y, k


def halves_a_rejected_step(rate, steps=None):
    y, t, h, k = 1.0, 0.0, 0.1, 0
    while t < 1 if steps is None else k < steps:
        if abs(h * h * rate * y) < 1e-3:
            y, t, h = y - h * rate * y, t + h, 1.2 * h
        else:
            h *= 0.5
        k += 1
    return y, k


@pytest.mark.parametrize(
    "run",
    [
        halves_a_rejected_step,
        passes_a_target,
        swings_through_rest,
        collides,
        coasts_to_a_halt,
        lands_exactly,
        measures_its_time,
        sums_a_series,
        shrinks_its_step,
    ],
    **by_name,
)
def test_other_loops_keep_the_derivative_of_the_steps_taken(run):
    slope, steps = lg.grad(run, has_aux=True)(1.0)
    assert steps == run(1.0)[1]
    assert slope == pytest.approx(lg.grad(run, has_aux=True)(1.0, steps)[0], rel=1e-12)


def falls(gravity):
    y, v = 1.0, 0.0
    while y > 1e-9:
        v -= 0.01 * gravity
        y += 0.01 * v
    return v


def decays(rate):
    x = 1.0
    while abs(x) > 1e-6:
        x *= rate
    return x


def ignores_its_solver(a):
    return a * newton(8.0) + lg.stop_gradient(newton(a))


@pytest.mark.parametrize("run", [falls, decays, ignores_its_solver], **by_name)
def test_a_program_with_no_such_derivative_gets_no_code_for_it(run):
    assert "custom_root" not in lg.grad(run).lower(0.5).text("differentiated")
    assert "custom_root" in lg.grad(newton).lower(0.5).text("differentiated")


@pytest.mark.parametrize("order", [1, 2])
def test_isclose_of_scalars_that_start_equal(order):
    def curve(y):
        return y + 0.3 * np.sin(y)

    def solve(x, newton):
        y, goal = 0.0, curve(np.sin(x[0]) + x[1] * x[2])
        for _ in range(200):
            y = y - (curve(y) - goal) / (1 + 0.3 * np.cos(y) if newton else 2)
            if np.allclose(curve(y), goal, rtol=0, atol=1e-10):
                break
        return y

    x, derive = np.array([0.0, 0.0, -0.5]), (lg.grad, lg.hessian)[order - 1]
    expected = derive(lambda x: np.sin(x[0]) + x[1] * x[2])(x)
    for newton in (True, False):
        np.testing.assert_allclose(derive(solve)(x, newton), expected, atol=1e-6)


@pytest.mark.parametrize("is_difference", [False, True])
def test_a_bare_equality_whose_tangent_is_a_rounding_error(is_difference):
    def solve(x):
        y, goal = 0.0, 1.3 * (np.sin(x[0]) + x[1] * x[2])
        for _ in range(200):
            y = y - (y + 0.3 * np.sin(y) - goal) / (1 + 0.3 * np.cos(y))
            found = y + 0.3 * np.sin(y)
            if found - goal == 0 if is_difference else found == goal:
                return y
        raise RuntimeError("no convergence")

    for x in ([0.0, 0.0, z] for z in np.linspace(-2, 2, 41)):
        np.testing.assert_allclose(lg.grad(solve)(np.array(x)), [1, x[2], 0], atol=1e-12)
