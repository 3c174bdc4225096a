import math
import threading

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad.driver import compiler


def flight_time(drag, v):
    x, t = np.array([0.0, 1.0]), 0.0
    while x[1] > 0:
        v = v + 1e-3 * (np.array([0.0, -9.8]) - drag * np.linalg.norm(v) * v)
        x = x + 1e-3 * v
        t += 1e-3
    return t - x[1] / v[1]


def test_flight_time():
    check_gradient(flight_time, 0.1, np.array([10.0, 10.0]), rtol=1e-5)


def product(x, y, *, gain=1.0):
    return x * y * y * gain


def test_argnums_and_keywords():
    assert lg.grad(product)(2.0, 3.0) == 9
    assert lg.grad(product, -1)(2.0, 3.0, gain=2.0) == 24
    assert lg.grad(product, [1, 0, 1])(2.0, 3.0) == (12, 9, 12)
    assert lg.value_and_grad(product, (0,))(2.0, y=3.0) == (18, (9,))
    assert lg.jit(lambda self, *rest, **named: self + rest[0] + named["z"])(1, 2, z=3) == 6
    assert lg.jit(lambda self: self)(self=1) == 1


def test_has_aux():
    def counted(x):
        steps = 0
        while x < 10:
            x, steps = x * 2, steps + 1
        return x, {"steps": steps, "name": "doubling"}

    aux = {"steps": 2, "name": "doubling"}
    assert lg.grad(counted, has_aux=True)(3.0) == (4, aux)
    assert lg.value_and_grad(counted, has_aux=True)(3.0) == ((12, aux), 4)
    assert lg.jvp(counted, (3.0,), (0.5,), has_aux=True) == (12, 2, aux)
    value, pullback, found = lg.vjp(counted, 3.0, has_aux=True)
    assert (value, pullback(1.0), found) == (12, (4,), aux)


def test_trees():
    def loss(p):
        return sum(np.sum(w * b) for w, b in p["layers"]) * p["gain"]

    x = np.ones(2, np.float32)
    found = lg.grad(loss)({"layers": [(x, 2.0), (x, np.float32(3))], "gain": 2.0, "spare": None})
    layers = [(x * 4, 4.0), (x * 6, np.float32(4))]
    assert_same(found, {"layers": layers, "gain": 10.0, "spare": None})


def test_results_keep_their_types():
    check(
        lambda x, n: [x[0], {"n": n, "flag": n > 1}, (x, None, "text", 2.5, x[0] > 0)], normal(2), 3
    )


def test_results_are_fresh():
    compiled = lg.jit(lambda: (np.zeros(1000), [1]))
    first = compiled()
    first[0][0] = first[1][0] = 5
    assert_same(compiled(), (np.zeros(1000), [1]))


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: lg.grad(lambda x: x)(np.ones(2)), "scalar"),
        (lambda: lg.grad(lambda x: None)(1.0), "scalar"),
        (lambda: lg.grad(lambda x: x * 1.0)(1), "floating-point"),
        (lambda: lg.grad(product, 2)(1.0, 2.0), "argnums"),
        (lambda: lg.grad(product, has_aux=True)(1.0, 2.0), "pair"),
        (lambda: lg.jvp(product, (1.0, 2.0), (1.0,)), "nested"),
        (lambda: lg.jvp(lambda x: x, (np.ones(2),), (np.ones(3),)), "shape"),
    ],
)
def test_misuse(call, problem):
    with pytest.raises(lg.CompileError, match=problem) as caught:
        call()
    assert caught.value.hint
    assert caught.value.filename == __file__


def test_wrong_arguments():
    with pytest.raises(TypeError, match="expected a function"):
        lg.jit(3)
    with pytest.raises(TypeError, match="product"):
        lg.jit(product)(1.0)


def test_library_functions_are_programs():
    assert lg.grad(math.sin)(0.0) == lg.grad(np.tanh)(0.0) == 1
    assert_same(lg.grad(np.sum)(normal(3)), np.ones(3))


def test_jvp():
    x, direction = normal(3), normal(3, seed=1)
    value, tangent = lg.jvp(lambda x: {"y": np.sin(x)}, (x,), (direction,))
    assert_same((value, tangent), ({"y": np.sin(x)}, {"y": np.cos(x) * direction}))


def test_pullback_is_reusable_and_its_inputs_are_frozen():
    x, weights = normal(3), normal(3, seed=1)
    expected = np.cos(x) * weights
    value, pullback = lg.vjp(lambda x: (np.sin(x) * weights, 3), x)
    assert_same(value, (np.sin(x) * weights, 3))
    x[:] = weights[:] = 0
    for gain in (1.0, 2.0):
        assert_same(pullback((np.full(3, gain), None)), (expected * gain,))
    with pytest.raises(ValueError, match="shape"):
        pullback((np.ones(2), None))


def test_stop_gradient():
    def half_frozen(x):
        return x * lg.stop_gradient({"x": x * x})["x"]

    assert half_frozen(2.0) == 8
    assert lg.grad(half_frozen)(2.0) == 4
    assert lg.grad(lg.grad(half_frozen))(2.0) == 0


def test_decorators():
    @lg.jit(target="cpu")
    def cube(x):
        """Its cube."""
        return x**3

    @lg.grad
    def slope(x):
        return cube(x)

    assert (cube.__name__, cube.__doc__, cube.__wrapped__(2)) == ("cube", "Its cube.", 8)
    assert (cube(2.0), slope(2.0), lg.jit(lg.grad(slope))(2.0)) == (8, 12, 12)


def test_lower():
    lowered = lg.grad(flight_time).lower(0.1, np.ones(2))
    assert "diff.grad" in lowered.text("input")
    assert "diff.grad" not in lowered.text("differentiated")
    assert "llvm.func" in lowered.text("target")
    with pytest.raises(ValueError, match="stage"):
        lowered.text("other")


def test_derivatives_of_closures_in_loops():
    def descend(x, target, steps):
        for i in range(steps):

            def loss(y, i=i):
                return np.sum((y - target) ** 2) / (i + 1)

            slope = lg.jvp(loss, (x,), (target,))[1]
            _, pullback = lg.vjp(loss, x)
            x = x - 0.1 * lg.grad(loss)(x) + 0.01 * slope * pullback(2.0)[0]
        return np.sum(x * x)

    def by_hand(x, target, steps):
        for i in range(steps):
            gradient = 2 * (x - target) / (i + 1)
            x = x - 0.1 * gradient + 0.02 * (gradient @ target) * gradient
        return np.sum(x * x)

    args = normal(3), normal(3, seed=1), 4
    assert_same(lg.value_and_grad(descend, 1)(*args), lg.value_and_grad(by_hand, 1)(*args))


def test_nested_gradients_keep_their_variables_apart():
    assert lg.grad(lambda x: x * lg.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_run_time_values_do_not_recompile(monkeypatch):
    compiles, specialize = [], compiler.specialize
    monkeypatch.setattr(compiler, "specialize", lambda *x: compiles.append(x) or specialize(*x))
    weights = np.ones(2)

    def repeated(x, n, flag):
        for _ in range(n):
            x = x * rate * weights if flag else -x
        return x.sum()

    rate = 1.0
    for n in range(4):
        weights = weights + 1
        check(repeated, normal(2, seed=n), n, n > 1)
    assert len(compiles) == 1
    for rate in (2.0, 3.0, 4.0):  # noqa: B007  Once seen to change, it becomes an input.
        check(repeated, normal(2), 2, True)
    assert len(compiles) == 2


def test_an_integer_that_gives_a_shape():
    for n in (2, 3, 2):
        check(lambda n: np.ones(n) * n, n)


def test_threads_compile_at_once():
    found = {}

    def work(n):
        found[n] = lg.jit(lambda: np.ones(n).sum())()

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {n: n for n in range(4)}
