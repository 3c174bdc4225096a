"""Jacobians and Hessians, against closed forms and differences."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal

MODES = ["forward", "reverse"]


def differences(function, x, step=1e-6):
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = [(function(x + move) - function(x - move)) / (2 * step) for move in moves]
    return np.stack(columns, -1).reshape(*np.shape(columns[0]), *x.shape)


def relax(x):
    y = np.outer(x[0], x[1]).T
    while np.sum(y * y) > 0.1:
        y = 0.7 * np.sin(y) if y[0, 0] > 0 else 0.5 * y * np.cos(x[0])
    return y[:2]


@pytest.mark.parametrize("mode", MODES)
def test_through_loops_and_branches(mode):
    x = normal(2, 3)
    assert_same(lg.jacobian(relax, mode=mode)(x), differences(relax, x), rtol=1e-7)


@pytest.mark.parametrize("mode", MODES)
def test_the_result_is_nested_as_outputs_then_inputs(mode):
    def f(p, n, s, *, shift):
        return {"v": p["a"] * s + shift, "t": (np.sum(p["a"]) * p["b"] * n, None)}, n + 1

    a, b, s = normal(2), 3.0, 0.5
    found = lg.jacobian(f, (-1, 0), True, mode=mode)({"a": a, "b": b}, 2, s, shift=1.0)
    expected = {
        "v": (a, {"a": s * np.eye(2), "b": np.zeros(2)}),
        "t": ((0.0, {"a": np.full(2, 2 * b), "b": 2 * a.sum()}), None),
    }
    assert_same(found, (expected, 3), strict=False)


@pytest.mark.parametrize("mode", MODES)
def test_a_block_has_its_argument_s_type(mode):
    x = normal(3, dtype=np.float32)
    found = lg.jacobian(lambda x: x.astype(np.float64) ** 2, mode=mode)(x)
    assert_same(found, np.diag(2 * x))


@pytest.mark.parametrize("mode", MODES)
def test_sizes_that_are_zero_or_known_only_at_run_time(mode):
    def f(x):
        return lg.jacobian(lambda y: np.outer(y, y[y > 1]), mode=mode)(x[x > 0])

    for x in np.array([[2.0, -1, 0.5, 3], [0.5, -1, -1, 0.7], [-1, -1, -1, -1]]):
        y = x[x > 0]
        unit = np.eye(len(y))
        expected = unit[:, None] * y[y > 1, None] + y[:, None, None] * unit[y > 1]
        assert_same(lg.jit(f)(x), expected)
    assert lg.jacobian(lambda x: np.ones(2) * x.sum(), mode=mode)(np.zeros(0)).shape == (2, 0)


def test_the_mode_takes_the_fewest_passes():
    def mode(function, **options):
        text = lg.jacobian(function, **options).lower(np.ones(3)).text()
        return {name for name in ("jvp", "vjp") if f"diff.{name}" in text}

    assert mode(lambda x: np.outer(x, x)) == mode(np.sin) == {"jvp"}
    assert mode(lambda x: x[:2]) == mode(np.sin, mode="reverse") == {"vjp"}


@pytest.mark.parametrize("mode", MODES)
def test_the_function_runs_once_for_all_rows(mode):
    def f(x):
        for _ in range(5):
            x = np.tanh(x[::-1])
        return x

    text = lg.jacobian(f, mode=mode).lower(np.ones(7)).text("differentiated")
    assert text.count("math.tanh") == 1
    assert text.split("math.tanh")[1].split("->")[1].split()[0] == "tensor<7xf64>"


def test_hessian_through_a_loop():
    def f(x):
        return np.sum(relax(x) ** 2)

    x = normal(2, 3)
    assert_same(lg.hessian(f)(x), differences(lg.grad(f), x), rtol=1e-6)


def test_hessian_of_several_arguments_and_results():
    def f(x, s):
        return x**3 * s, s

    x, s = normal(2), 2.0
    xx, xs = np.einsum("i,ij,ik->ijk", 6 * x * s, np.eye(2), np.eye(2)), np.diag(3 * x * x)
    expected = ((xx, xs), (xs, np.zeros(2))), s
    assert_same(lg.hessian(f, (0, 1), has_aux=True)(x, s), expected, strict=False)
    assert lg.hessian(lambda x: x**3)(2.0) == 12


def test_inside_other_transformations():
    def newton_step(x):
        def f(y):
            return np.cosh(y) * x[0]

        return np.linalg.solve(lg.jacobian(f)(x), f(x))

    xs = normal(4, 3)
    assert_same(lg.vmap(newton_step)(xs), 1 / np.tanh(xs))
    assert_same(lg.grad(lambda x: np.sum(newton_step(x)))(xs[0]), -1 / np.sinh(xs[0]) ** 2)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: x, np.arange(3), "floating-point numbers, and nothing else"),
        (lambda x: (x, x > 0), np.ones(3), "has_aux"),
        (lambda x: None, 1.0, "returns floating-point"),
        (lambda x: [v for v in x if v > 0], np.ones(3), "list"),
    ],
)
def test_refusals(function, x, message):
    with pytest.raises(lg.CompileError, match=message):
        lg.jacobian(function)(x)


def test_bad_options():
    with pytest.raises(ValueError, match="mode must be"):
        lg.jacobian(np.sin, mode="fwd")
    with pytest.raises(lg.CompileError, match="argnums is 1"):
        lg.hessian(np.sin, 1)(1.0)


def test_a_custom_vjp_takes_reverse_mode():
    @lg.custom_vjp
    def f(x):
        return np.sin(x)

    f.defvjp(lambda x: (f(x), x), lambda x, t: (2 * t * np.cos(x),))
    x = normal(3)
    assert_same(lg.jacobian(f)(x), np.diag(2 * np.cos(x)))
    assert_same(lg.hessian(lambda x: np.sum(f(x)))(x), np.diag(-2 * np.sin(x)))


def test_budgets():
    def f(x):
        y = x
        for _ in range(400):
            y = np.sin(y) + 0.01 * x[::-1]
        return y[:2]

    x = normal(3)
    assert_same(lg.jacobian(f, memory="2KiB")(x), lg.jacobian(f, mode="forward")(x))
    assert_same(lg.hessian(f, memory="4KiB")(x), lg.hessian(f)(x))
    with pytest.raises(lg.Error, match="budget is too small"):
        lg.hessian(f, memory=8)(x)
