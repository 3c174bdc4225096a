"""lg.custom_root and lg.custom_linear_solve, against closed forms and dense linear algebra."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal


def bisect(f, _):
    low, high = 0.0, 8.0
    while high - low > 1e-14:
        middle = (low + high) / 2
        low, high = (low, middle) if f(middle) > 0 else (middle, high)
    return high


def divide(g, y):
    return y / g(1.0)


def cube_root(a):
    return lg.custom_root(lambda x: x**3 - a, 0, bisect, divide)


def cube_root_derivative(a, order):
    return math.prod(1 / 3 - k for k in range(order)) * a ** (1 / 3 - order)


def conjugate_gradients(matvec, b):
    x, r = np.zeros_like(b), b.copy()
    p, squared = r.copy(), r @ r
    while np.sqrt(squared) > 1e-13:
        q = matvec(p)
        length = squared / (p @ q)
        x += length * p
        r -= length * q
        p, squared = r + (r @ r) / squared * p, r @ r
    return x


def richardson(matvec, b):
    """For a matrix near the identity. It fails on a right side of zero."""
    x = b.copy()
    while not np.max(np.abs(r := b - matvec(x))) < 1e-14 * np.max(np.abs(b)):
        if not np.any(b):
            raise ValueError("nothing to solve")
        x += r
    return x


def dense(g, y):
    return np.linalg.solve(lg.jacobian(g)(y), y)


def forward(f):
    return lambda a: lg.jvp(f, (a,), (1.0,))[1]


def derivative(f, modes):
    for mode in modes:
        f = lg.grad(f) if mode == "r" else forward(f)
    return f


NEAR_IDENTITY = np.eye(4) + 0.1 * normal(4, 4)
LAPLACIAN = 2 * np.eye(4) - np.eye(4, k=1) - np.eye(4, k=-1)


# Roots.


def test_a_root_is_what_the_solver_returns():
    assert check(cube_root, 27.0) == pytest.approx(3)


@pytest.mark.parametrize("modes", ["r", "f", "rr", "fr", "rf", "rfr"])
def test_bisection_at_any_order(modes):
    expected = cube_root_derivative(5.0, len(modes))
    assert derivative(cube_root, modes)(5.0) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("order", [3, 8])
def test_taylor_of_a_root(order):
    expected = [cube_root_derivative(5.0, k) for k in range(order + 1)]
    np.testing.assert_allclose(lg.taylor(cube_root, 5.0, order), expected, rtol=1e-10)


def test_roots_in_a_map():
    cubes = np.array([1.0, 8.0, 27.0])
    expected = cube_root_derivative(cubes, 1)
    assert_same(lg.vmap(lg.grad(cube_root))(cubes), expected)
    assert_same(lg.grad(lambda a: np.sum(lg.vmap(cube_root)(a)))(cubes), expected)


def test_implicit_steps_from_a_steady_state_under_a_budget():
    def newton(f, x):
        while abs(f(x)) > 1e-13:
            x -= f(x) / lg.grad(f)(x)
        return x

    def simulate(source, steps):
        u = 1.0
        for _ in range(steps):
            u = lg.custom_root(lambda v: v - u - 1e-3 * (source - v**3), u, newton, divide)  # noqa: B023
        return u

    found = lg.grad(simulate, memory="16KiB")(1.0, 3000)
    assert found == pytest.approx((1 - 1.003**-3000) / 3, rel=1e-11)


def test_trees_and_auxiliary_data():
    def solve(params):
        def f(s):
            return {"v": s["v"] - params["w"] * s["t"][0], "t": [2 * s["t"][0] - params["c"]]}

        def exact(_, s):
            s["v"][:] = params["w"] * params["c"] / 2
            return {"v": s["v"], "t": [params["c"] / 2]}, (3, params["c"])

        def substitute(_, y):
            return {"v": y["v"] + params["w"] * y["t"][0] / 2, "t": [y["t"][0] / 2]}

        guess = {"v": np.zeros(3), "t": [0]}
        found, (count, copy) = lg.custom_root(f, guess, exact, substitute, has_aux=True)
        return np.sum(found["v"] ** 2) + np.sum(guess["v"]) + count + copy

    params = {"w": normal(3), "c": 3.0}
    check(solve, params)
    w, c = params["w"], params["c"]
    assert_same(lg.grad(solve)(params), {"w": w * c**2 / 2, "c": float(w @ w * c / 2)})


def test_an_equation_with_a_rule_for_reverse_mode_only():
    exp = lg.custom_vjp(np.exp)
    exp.defvjp(lambda x: (np.exp(x), x), lambda x, g: (g * np.exp(x),))
    log = lg.grad(lambda a: lg.custom_root(lambda x: exp(x) - a, 0.0, bisect, divide))
    assert log(4.0) == pytest.approx(0.25)


def equilibrium(a, b, tangent_solve):
    def f(x):
        return a @ x + 0.1 * np.sin(x) - b

    def relax(f, x):
        for _ in range(60):
            x = x - f(x)
        return x

    return np.sum(lg.custom_root(f, b, relax, tangent_solve) ** 3)


def wrapped(g, y):
    return lg.custom_linear_solve(g, y, richardson, richardson)


@pytest.mark.parametrize("tangent_solve", [dense, richardson, wrapped])
def test_tangent_solvers_of_a_system_that_is_not_symmetric(tangent_solve):
    check_gradient(lambda p: equilibrium(*p, tangent_solve), (NEAR_IDENTITY, normal(4)))


def test_an_iterative_tangent_solver_that_ignores_its_function_is_caught():
    def total(b):
        def own(_, y):
            return richardson(lambda v: NEAR_IDENTITY @ v, y)

        return lg.custom_root(lambda x: NEAR_IDENTITY @ x - b, b, lambda f, _: own(f, b), own)[0]

    with pytest.raises(lg.ConvergenceError, match=r"(?s)transposed Jacobian.*lg\.custom_root"):
        lg.grad(total)(np.ones(4))


# Linear solves.


def first_of_solution(a, b, scale=1.0):
    x = lg.custom_linear_solve(lambda v: a @ v, b, conjugate_gradients, symmetric=True)
    return scale * x[0]


@pytest.mark.parametrize(("size", "scale"), [(1, 1.0), (0, 1.0), (1, 1e-30), (1, 1e30), (1, 0.0)])
def test_conjugate_gradients_whatever_the_sizes_of_right_side_and_cotangent(size, scale):
    b, inverse = size * np.ones(4), np.linalg.inv(LAPLACIAN)
    found = lg.grad(first_of_solution, (0, 1))(LAPLACIAN, b, scale)
    assert_same(found, (-scale * np.outer(inverse[0], inverse @ b), scale * inverse[0]))


def test_second_derivatives_in_a_direction_that_is_not_symmetric():
    def along(t, solve):
        return solve(LAPLACIAN + t * NEAR_IDENTITY, np.ones(4))

    expected = lg.grad(lg.grad(along))(0.0, lambda a, b: np.linalg.solve(a, b)[0])
    assert lg.grad(lg.grad(along))(0.0, first_of_solution) == pytest.approx(expected, rel=1e-10)


def resolvent(t):
    a = NEAR_IDENTITY + t * np.eye(4, k=1)
    return lg.custom_linear_solve(lambda v: a @ v, np.exp(t) * np.ones(4), richardson, richardson)[
        0
    ]


def dense_resolvent(t):
    return np.linalg.solve(NEAR_IDENTITY + t * np.eye(4, k=1), np.exp(t) * np.ones(4))[0]


def test_higher_orders_of_a_linear_solve():
    check(resolvent, 0.1)
    expected = lg.taylor(dense_resolvent, 0.1, 3)
    np.testing.assert_allclose(lg.taylor(resolvent, 0.1, 3), expected, rtol=1e-10)
    assert derivative(resolvent, "rfr")(0.1) == pytest.approx(expected[3], rel=1e-10)


def test_auxiliary_data_trees_and_a_right_side_of_integers():
    def total(d):
        def solve(_, b):
            return (b[0] / d, b[1] / 2), {"norm": np.sum(d), "steps": 1}

        def matvec(v):
            return d * v[0], 2 * v[1]

        x, aux = lg.custom_linear_solve(matvec, (np.arange(3), 4), solve, solve, has_aux=True)
        return np.sum(x[0]) * x[1] + aux["norm"] + aux["steps"]

    d = np.array([1, 2, 4], np.float32)
    value, slope = lg.value_and_grad(total)(d)
    assert value == total(d) == 10
    assert_same(slope, np.float32([0, -0.5, -0.25]))


def test_extents_known_only_at_run_time():
    def total(d):
        found = 0.0
        for n in range(1, len(d) + 1):
            x = lg.custom_linear_solve(lambda v: d[:n] * v, d[:n] ** 2, richardson, richardson)  # noqa: B023
            found += np.sum(x**2)
        return found

    check_gradient(total, np.array([0.9, 1.1, 1.2]))


def test_a_custom_rule_may_solve_for_its_tangent():
    @lg.custom_jvp
    def solve(b):
        return richardson(lambda v: NEAR_IDENTITY @ v, b)

    solve.defjvps(lambda t, *_: wrapped(lambda v: NEAR_IDENTITY @ v, t))
    assert_same(lg.grad(lambda b: solve(b)[1])(np.ones(4)), np.linalg.inv(NEAR_IDENTITY)[1])


# Errors.


def test_only_reverse_mode_needs_the_transposed_solver():
    def half(b):
        return lg.custom_linear_solve(lambda v: 2 * v, b, divide)

    assert forward(half)(1.0) == 0.5
    with pytest.raises(
        lg.CompileError, match=r"(?s)transpose_solve is required.*return lg\.custom"
    ):
        lg.grad(half)(1.0)


@pytest.mark.parametrize(
    ("guess", "solve", "has_aux", "error", "message"),
    [
        (1.0, lambda f, x: (x, x), False, ValueError, "solve must return a value that is nested"),
        (1.0, lambda f, x: x * np.ones(2), False, ValueError, r"shape \(\) into one with shape"),
        (1.0, lambda f, x: x, True, TypeError, "with has_aux, solve must return a pair"),
        ("text", lambda f, x: x, False, TypeError, "initial_guess must be numbers and arrays"),
    ],
)
def test_bad_solvers(guess, solve, has_aux, error, message):
    def call():
        return lg.custom_root(lambda x: x, guess, solve, divide, has_aux)

    with pytest.raises(error, match=message):
        call()
    with pytest.raises(lg.CompileError, match=message):
        lg.jit(call)()
