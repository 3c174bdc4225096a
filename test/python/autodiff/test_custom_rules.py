"""custom_jvp and custom_vjp. Most rules here are untrue on purpose, to show that they are used."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad.driver import compiler


@lg.custom_jvp
def exp_j(x):
    """Its derivative of order n is 2**n times the true one."""
    return np.exp(x)


@exp_j.defjvp
def _(primals, tangents):
    y = exp_j(*primals)
    return y, 2 * y * tangents[0]


@lg.custom_vjp
def exp_v(x):
    return np.exp(x)


def _exp_fwd(x):
    y = exp_v(x)
    return y, y


exp_v.defvjp(_exp_fwd, lambda y, g: (2 * y * g,))

both = pytest.mark.parametrize("exp", [exp_j, exp_v], ids=["jvp", "vjp"])


def slope(function):
    return lambda x: lg.jvp(function, (x,), (1.0,))[1]


@both
def test_the_rule_is_used(exp):
    x = normal(2, 3, dtype=np.float32)
    assert_same(exp(x), np.exp(x))
    check(exp, x)
    assert_same(lg.grad(lambda x: np.sum(exp(x) * x))(x), np.exp(x) * (2 * x + 1))
    assert lg.value_and_grad(exp)(0.0) == (1, 2)
    assert exp.__name__.startswith("exp_")


@both
def test_a_plain_call_costs_nothing(exp):
    assert "diff." not in lg.jit(exp).lower(1.0).text("input")
    assert "diff.custom" in lg.grad(exp).lower(1.0).text("input")


@both
@pytest.mark.parametrize("modes", ["rr", "rf", "rfr", "rrff", "rrrrrr"])
def test_higher_orders_use_the_rule_again(exp, modes):
    for mode in modes:
        exp = lg.grad(exp) if mode == "r" else slope(exp)
    assert exp(0.5) == pytest.approx(2 ** len(modes) * math.exp(0.5))


def test_forward_mode():
    assert slope(exp_j)(0.0) == 2
    assert lg.grad(slope(slope(exp_j)))(0.0) == 8


def test_rules_that_call_each_other():
    sin, cos = lg.custom_jvp(np.sin), lg.custom_jvp(np.cos)
    sin.defjvp(lambda p, t: (sin(*p), 2 * cos(*p) * t[0]))
    cos.defjvp(lambda p, t: (cos(*p), -3 * sin(*p) * t[0]))
    assert lg.grad(lg.grad(lg.grad(sin)))(0.3) == pytest.approx(-12 * math.cos(0.3))


def test_a_rule_that_calls_a_new_function_at_each_order():
    @functools.partial(lg.custom_jvp, nondiff_argnums=(0,))
    def family(n, x):
        return n * x

    family.defjvp(lambda n, p, t: (family(n, *p), family(n + 1, *p) * t[0]))
    assert lg.grad(lg.grad(lg.grad(lambda x: family(1, x))))(2.0) == 8


def test_a_linear_function_is_its_own_rule():
    triple = lg.custom_jvp(lambda x: 3 * x)
    triple.defjvp(lambda p, t: (triple(*p), triple(*t)))
    assert lg.grad(lg.grad(lambda x: triple(x) ** 2))(1.0) == 18


@both
def test_loops_and_branches(exp):
    def run(x, n):
        for i in range(n):
            while np.sum(x) < i:
                x = x + exp(-x)
            x = exp(0.1 * x) if i % 2 else x * 0.5
        return np.sum(x)

    def expected(x, n):
        def twice(z):
            return np.exp(2 * z - lg.stop_gradient(z))

        for i in range(n):
            while np.sum(x) < i:
                x = x + twice(-x)
            x = twice(0.1 * x) if i % 2 else x * 0.5
        return np.sum(x)

    x = normal(3)
    assert_same(lg.value_and_grad(run)(x, 7), lg.value_and_grad(expected)(x, 7))


@both
def test_budgets_and_checkpoints(exp):
    def run(x, step):
        for _ in range(300):
            x = np.sin(x) + 0.1 * step(x)
        return np.sum(x)

    x = normal(3)
    expected = lg.value_and_grad(run)(x, exp)
    assert_same(lg.value_and_grad(run, memory="2KiB")(x, exp), expected)
    assert_same(lg.value_and_grad(run)(x, lg.checkpoint(exp)), expected)
    assert slope(lg.grad(lg.checkpoint(exp)))(0.0) == 4


@both
def test_the_other_transformations(exp):
    x = normal(3)
    assert_same(lg.vmap(lg.grad(exp))(x), 2 * np.exp(x))
    assert_same(lg.hessian(lambda x: np.sum(lg.vmap(exp)(x)))(x), np.diag(4 * np.exp(x)))
    assert lg.taylor(lg.grad(exp), 0.0, 3) == [2, 4, 8, 16]
    assert lg.grad(lambda a: lg.fixed_point(lambda x: x / 2 + exp(a), 0.0))(0.0) == pytest.approx(4)


@both
def test_run_time_shapes(exp):
    def run(x):
        total = 0.0
        for i in range(1, len(x) + 1):
            total += np.sum(exp(x[:i]))
        return total

    x, counts = normal(4), np.arange(4.0, 0, -1)
    assert_same(lg.grad(run)(x), 2 * counts * np.exp(x))
    assert_same(lg.jvp(lg.grad(run), (x,), (x,))[1], 4 * counts * np.exp(x) * x)


def test_the_rule_s_value_is_the_one_that_is_differentiated():
    f, g = lg.custom_jvp(lambda x: x), lg.custom_vjp(lambda x: x)
    f.defjvp(lambda p, t: (p[0] + 1, t[0]))
    g.defvjp(lambda x: (x + 1, None), lambda _, ct: (ct,))
    assert lg.jvp(lambda x: f(x) ** 2, (2.0,), (1.0,)) == (9, 6)
    assert lg.value_and_grad(lambda x: f(x) ** 2)(2.0) == (9, 6)
    assert lg.value_and_grad(lambda x: g(x) ** 2)(2.0) == (9, 6)


def test_an_implicit_rule_runs_its_solver_once():
    @lg.custom_jvp
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    root.defjvps(lambda t, x, a: t / (2 * x))
    gradient = lg.value_and_grad(root)
    assert gradient(4.0) == pytest.approx((2, 0.25))
    text = gradient.lower(4.0).text("differentiated")
    assert (text.count("scf.while"), text.count("diff.push")) == (1, 0)


def test_a_rule_that_is_plainly_linear_needs_no_check():
    f = lg.custom_jvp(lambda a, x: np.tanh(a @ x))
    f.defjvp(lambda p, t: (f(*p), np.where(p[1] > 0, t[0] @ p[1] + p[0] @ t[1], 0) / np.e))
    gradient = lg.grad(lambda a, x: np.sum(f(a, x)))
    assert "not linear" not in gradient.lower(normal(3, 3), normal(3)).text("differentiated")


def test_a_rule_that_solves_with_its_tangents():
    @lg.custom_jvp
    def solve(a, b):
        return np.linalg.solve(a, b)

    @solve.defjvp
    def _(primals, tangents):
        (a, b), (da, db) = primals, tangents
        x = solve(a, b)
        return x, solve(a, db - da @ x)

    check_gradient(lambda p: np.sum(np.sin(solve(*p))), (normal(3, 3) + 4 * np.eye(3), normal(3)))


def test_rules_made_of_derivatives():
    def body(x, w):
        for _ in range(3):
            x = np.tanh(w * x) + np.max(x)
        return x

    f, g = lg.custom_jvp(body), lg.custom_vjp(body)
    f.defjvp(lambda p, t: lg.jvp(body, p, t))
    g.defvjp(lambda *p: lg.vjp(body, *p), lambda pullback, ct: pullback(ct))
    for each in f, g:
        lg.check_grad(each, normal(3), 0.7, order=2, modes="reverse")


class Point(NamedTuple):
    x: float
    y: np.ndarray


def test_trees():
    def body(p, options):
        return {"sum": p.x + np.sum(p.y) * options["w"], "n": options["n"] + 1, "y": [p.y]}

    f, g = lg.custom_jvp(body), lg.custom_vjp(body)

    @f.defjvp
    def _(primals, tangents):
        dp, doptions = tangents
        total = 2 * dp.x + 3 * doptions["w"] + doptions["n"]
        return f(*primals), {"y": [5 * dp.y], "n": None, "sum": total}

    def backward(_, ct):
        return Point(2 * ct["sum"], 5 * ct["y"][0]), {"n": None, "w": 3 * ct["sum"], "name": None}

    g.defvjp(lambda *args: (g(*args), None), backward)

    def loss(p, w, function):
        found = function(p, {"w": w, "n": 2, "name": "a"})
        return found["sum"] * found["n"] + np.sum(found["y"][0])

    for each in f, g:
        found = lg.grad(loss, (0, 1))(Point(1.0, np.ones(2)), 2.0, each)
        assert_same(found, (Point(6.0, np.full(2, 5.0)), 9.0))


def test_lists_that_loops_build():
    def forward(xs, n):
        steps, x = [], sum(xs)
        for _ in range(n):
            steps.append(x)
            x = np.sin(x)
        return x, steps

    def backward(steps, ct):
        for k in range(len(steps) - 1, -1, -1):
            ct = ct * np.cos(steps[k])
        return [ct for _ in range(4)], None

    def run(x, n):
        xs = []
        for i in range(4):
            xs.append(x * i)
        return f(xs, n)

    f = lg.custom_vjp(lambda xs, n: forward(xs, n)[0])
    f.defvjp(forward, backward)
    lg.check_grad(run, 0.2, 5)


def test_none_is_a_zero_that_hides_an_infinite_slope():
    f, g = lg.custom_jvp(lambda x, y: x * y), lg.custom_vjp(lambda x, y: x * y)
    f.defjvps(lambda t, _, x, y: t * y, None)
    g.defvjp(lambda x, y: (x * y, y), lambda y, ct: (ct * y, None))
    for each in f, g:
        assert lg.grad(lambda x, f: f(x, np.sqrt(x - 1) + 3))(1.0, each) == 3
        assert lg.grad(lg.grad(each), 1)(2.0, 3.0) == 1


def test_keywords_and_defaults():
    def body(x, scale=2.0, axis=0, *, shift=0.0):
        return np.sum(x * scale, axis) + shift

    def backward(residuals, ct):
        x, scale, axis = residuals
        return np.ones_like(x) * np.expand_dims(ct, axis) * (10 * scale), 7.0, None

    f = lg.custom_vjp(body)
    f.defvjp(lambda x, s, axis, **more: (f(x, s, axis, **more), (x, s, axis)), backward)
    x = normal(2, 3)
    assert_same(lg.grad(lambda x: f(x)[0])(x)[0], np.array([20.0, 0, 0]))
    value, found = lg.value_and_grad(lambda p: f(axis=1, x=p[0], scale=p[1], shift=1.0)[0])(
        (x, 3.0)
    )
    assert_same(found, (np.array([[30.0] * 3, [0] * 3]), 7.0))
    assert value == pytest.approx(3 * x[0].sum() + 1)


def test_arguments_that_are_not_differentiable():
    @lg.custom_vjp(nondiff_argnums=(2, 0))
    def apply(function, x, n):
        return function(x) * np.sum(np.ones(n))

    apply.defvjp(lambda f, x, n: (apply(f, x, n), x), lambda f, n, x, ct: (f(x) * n * ct,))
    assert lg.grad(lambda x, n: apply(np.exp, x, n))(0.0, 3) == 3
    assert lg.grad(lambda x: apply(exp_j, x, 2))(0.0) == 2

    @lg.custom_jvp(nondiff_argnames="w")
    def scaled(x, w=4.0):
        return x * w

    scaled.defjvp(lambda w, p, t: (scaled(*p, w), w * t[0]))
    assert lg.grad(scaled)(1.0) == 4
    assert lg.grad(lambda x: scaled(x, x))(3.0) == 3


def test_methods_and_partials():
    class Layer:
        gain = np.array([2.0, 3.0])

        @functools.partial(lg.custom_jvp, nondiff_argnums=(0,))
        def apply(self, x):
            return x * self.gain

        apply.defjvp(lambda self, p, t: (self.apply(*p), -self.gain * t[0]))

    layer = Layer()
    assert lg.grad(lambda x: np.sum(layer.apply(x)))(1.0) == -5
    f = lg.custom_jvp(functools.partial(lambda a, x, b=2.0: a * x * b, 3.0))
    f.defjvps(lambda t, y, x, b: t * b, None)
    assert lg.value_and_grad(lambda x: f(x=x))(1.0) == (6, 2)


def test_defined_inside_compiled_code():
    def run(x, w, n):
        total = 0.0
        for i in range(n):

            @lg.custom_vjp
            def f(z):
                return z * w

            @functools.partial(lg.custom_jvp, nondiff_argnums=(1,))
            def g(z, k):
                return z

            @g.defjvp
            def _(k, p, t):
                return g(*p, k), t[0] * k

            f.defvjp(lambda z: (f(z), None), lambda _, ct: (ct * w * x,))
            total += g(f(x), i)
        return total

    check(run, 2.0, 3.0, 4)
    assert lg.grad(run)(2.0, 3.0, 4) == 36
    assert lg.grad(lg.grad(run))(2.0, 3.0, 4) == 18


def test_closures_that_are_constant():
    def run(x, w):
        f = lg.custom_jvp(lambda z: z * lg.stop_gradient(w) if w > 0 else z)
        f.defjvps(lambda t, y, z: t)
        return f(x) + w

    assert lg.grad(run, (0, 1))(2.0, 3.0) == (1, 1)


def test_arguments_and_residuals_are_copies():
    @lg.custom_vjp
    def double(x):
        x *= 2
        return x

    def backward(saved, ct):
        saved += 1
        ct *= saved
        return (ct,)

    def run(x):
        y = double(x)
        y[0] = 0
        return np.sum(y) + np.sum(x)

    double.defvjp(lambda x: (double(x), x), backward)
    x = np.array([1.0, 2.0])
    assert check(run, x) == 7
    assert_same(lg.value_and_grad(run)(x), (7.0, np.array([1.0, 4.0])), strict=False)
    assert_same(x, np.array([1.0, 2.0]))


def test_only_a_new_rule_compiles_again(monkeypatch):
    f, gain, traces = lg.custom_vjp(lambda x: x), np.array(2.0), []
    specialize, gradient = compiler.specialize, lg.grad(lambda x: f(x))
    monkeypatch.setattr(compiler, "specialize", lambda *xs: traces.append(1) or specialize(*xs))
    f.defvjp(lambda x: (x, None), lambda _, ct: (ct * gain,))
    assert gradient(1.0) == 2
    gain[...] = 3
    assert (gradient(5.0), len(traces)) == (3, 1)
    f.defvjp(lambda x: (x, None), lambda _, ct: (-ct,))
    assert (gradient(1.0), len(traces)) == (-1, 2)
