"""vmap of each kind of code, and its derivatives, against a Python loop over the batch."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal
from loopgrad.autodiff.vmap import costs

W = normal(4, 4, seed=3) / 2
TABLE = normal(7, seed=4)


def looped(function, *args):
    return np.stack([function(*(np.copy(x)[()] for x in each)) for each in zip(*args, strict=True)])


def layer(x):
    return np.tanh(W @ x + np.sin(W[0])) / np.linalg.norm(x)


def reshaped(x):
    return np.concatenate([x.reshape(2, 2).T.ravel()[::-1], np.cumsum(x), [x.max(), x.prod()]])


def recurrent(x):
    h = np.zeros(4)
    for k in range(6):
        h = np.tanh(W @ h + x * k) if k % 2 else h * x[k % 4]
    return h


def sweep(x):
    for _ in range(3):
        for i in range(1, 4):
            x[i] = np.sin(x[i - 1] + x[i])
    return x


def newton(x):
    a = np.sum(x * x) + 1
    r = a
    while abs(r * r - a) > 1e-12:
        r = (r + a / r) / 2
    return r * x


def short_branch(x):
    total = 0.0
    for v in x:
        total += math.sqrt(v) if v > 0 else (math.log(-v) if v < -0.5 else v)
    return total


def array_branch(x):
    h = x
    for _ in range(3):
        h = W @ h
        if h[0] > 0:
            h = np.sqrt(h[0]) * h
    return h


def gather(x):
    k = np.argmax(x)
    return x[k] * TABLE[k + 1] + np.sort(x) * TABLE[k : k + 4] + TABLE[np.argsort(x)]


def scatter(x):
    out = np.ones((4, 2))
    out[np.argmin(x), 1] = x[0] ** 2
    out[np.argmax(x)] += x[:2]
    return out


def ragged(x):
    return np.sum(np.exp(x[x > 0])) + np.sum(x[: np.argmax(x)]) * x


def same_length(x):
    return np.concatenate([x[x > 0], x[x <= 0] ** 2])


def triangle(x):
    total = 0.0
    for i in range(4):
        total += np.sum(np.sin(x[: i + 1])) * x[i]
    return total


def steps_by_lane(x):
    y = x
    for _ in range(int(abs(x[0]) * 3)):
        y = np.sin(y) + 0.1 * x
    return y


def shared_while(x):
    t, y = 0.0, x
    while t < W[0, 0] ** 2 + 0.5:
        t, y = t + 0.2, np.cos(y) * x
    return y


def solved(x):
    return np.linalg.solve(W + np.diag(x), x)


PROGRAMS = [
    layer,
    reshaped,
    recurrent,
    sweep,
    newton,
    short_branch,
    array_branch,
    gather,
    scatter,
    ragged,
    same_length,
    triangle,
    steps_by_lane,
    shared_while,
    solved,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_values(function):
    xs = normal(9, 4)
    assert_same(lg.vmap(function)(xs), looped(function, xs))


@pytest.mark.parametrize("function", PROGRAMS)
def test_gradients_commute_with_the_map(function):
    def loss(x):
        return np.sum(np.sin(function(x.copy())))

    xs, direction = normal(9, 4), normal(9, 4, seed=1)
    found = lg.vmap(lg.grad(loss))(xs)
    ahead, behind = (looped(loss, xs + step * direction) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(np.sum(found * direction, 1), (ahead - behind) / 2e-6, 1e-5, 1e-7)
    assert_same(lg.grad(lambda xs: np.sum(lg.vmap(loss)(xs)))(xs), found, rtol=1e-9)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("function", [layer, reshaped, recurrent, gather, scatter, shared_while])
def test_groups_of_a_run_time_batch_in_each_layout(function, last, monkeypatch):
    monkeypatch.setattr(costs, "group_size", lambda _: 3)
    monkeypatch.setattr(costs, "batch_axis_last", lambda *_: last)
    monkeypatch.setattr(costs, "isolate_loops", lambda _: None)

    def chosen(xs):
        return lg.vmap(function)(xs[xs[:, 0] < 9 + last])  # The compile cache must tell them apart.

    xs = normal(8, 4)
    assert_same(lg.jit(chosen)(xs), looped(function, xs))


def stages(function, *args):
    return function.lower(*args).text("differentiated")


def test_shared_work_is_done_once_and_a_product_takes_all_lanes():
    text = stages(lg.vmap(layer), normal(9, 4))
    assert "scf.for" not in text
    assert text.split("math.sin")[1].split("->")[1].split()[0] == "tensor<4xf64>"
    assert stages(lg.vmap(recurrent), normal(9, 4)).count("scf.for") == 1
    assert "scf.if" not in stages(lg.vmap(short_branch), normal(9, 4))


@pytest.mark.parametrize(("count", "size"), [(23, 10_000), (3, 200_000), (5, 40_000)])
def test_a_batch_with_much_state_runs_in_groups(count, size):
    def f(x):
        u = np.full(size, x)
        for _ in range(3):
            u = np.sin(u[::-1]) * x
        return u[0]

    xs = normal(count)
    assert f"tensor<{count}x{size}x" not in stages(lg.vmap(f), xs)
    assert_same(lg.vmap(f)(xs), looped(f, xs))
    assert_same(lg.grad(lambda xs: np.sum(lg.vmap(f)(xs)))(xs), looped(lg.grad(f), xs))


def test_stop_gradient():
    xs = normal(5)
    mapped = lg.vmap(lambda x: x * lg.stop_gradient(x))
    assert_same(lg.jacobian(mapped)(xs), np.diag(xs))


def long_loop(x):
    y = x
    for _ in range(200 + int(abs(x) * 100)):
        y = np.sin(y) + 0.01 * x
    return y


@pytest.mark.parametrize("inner", [lambda x: x, lambda x: lg.clip_gradient(x, 9.0)])
def test_a_gradient_keeps_its_budget(inner):
    def f(x):
        return long_loop(inner(x))

    xs = normal(5)
    expected = looped(lg.grad(f), xs)
    assert_same(lg.vmap(lg.grad(f, memory=1024))(xs), expected)
    assert_same(lg.grad(lambda xs: np.sum(lg.vmap(f)(xs)), memory=4096)(xs), expected)
    with pytest.raises(lg.Error, match="budget is too small"):
        lg.vmap(lg.grad(f, memory=8))(xs)


def test_a_shared_result_of_a_gradient_with_a_budget():
    both = lg.grad(lambda x, w: (long_loop(x * w), w * 2), has_aux=True, memory=1024)
    xs = normal(3)
    found = lg.vmap(both, (0, None), (0, None))(xs, 1.0)
    assert_same(found, (looped(lg.grad(long_loop), xs), 2.0))


def test_a_checkpoint_takes_all_lanes():
    def total(xs):
        return np.sum(lg.vmap(lg.checkpoint(layer))(xs))

    xs = normal(9, 4)
    assert_same(lg.grad(total)(xs), looped(lg.grad(lambda x: np.sum(layer(x))), xs))
    text = stages(lg.grad(total), xs)
    assert "diff.invoke" in text and "scf.for" not in text


def root(a):
    return lg.fixed_point(lambda x, a: (x + a / x) / 2, 1.0, a, tol=1e-13, max_steps=100)


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def test_ops_with_rules_of_their_own():
    xs, ns = np.linspace(0.5, 2, 4), np.arange(4)
    assert_same(lg.hessian(lambda a: np.sum(lg.vmap(root)(a)))(xs), np.diag(-0.25 / xs**1.5))
    assert_same(lg.vmap(lg.grad(power))(xs, ns), ns * xs ** (ns - 1))


def test_check_finite_names_the_lane_and_ignores_a_branch_not_taken():
    def total(xs):
        return np.sum(lg.vmap(lambda x: np.log(x - 2) if x > 1 else x)(xs))

    checked = lg.grad(total, check_finite=True)
    assert_same(checked(np.array([0.0, 3.0])), np.ones(2))
    with pytest.raises(lg.Error, match=r"NaN.*in iteration 2"):
        checked(np.array([0.0, 3.0, 1.5]))


def _shrink(x):
    while x @ x > 1:
        x = 0.9 * np.sin(x)
    return x


def test_the_loop_over_the_batch_is_independent_with_run_time_extents():
    x = normal(40, 5)
    mapped = lg.jit(lambda x: lg.vmap(_shrink)(x), dynamic=True)
    assert_same(mapped(x), np.stack([_shrink(row) for row in x]))
    assert "loop.independent" in mapped.lower(x).text("scheduled")


def test_a_result_may_have_the_smaller_of_two_shared_extents():
    def either(k, few, many):
        return k * few if k > 0 else -many

    def mapped(ks, x):
        return lg.vmap(either, (0, None, None))(ks, x[x > 1], x[x > 0])

    compiled, x = lg.jit(mapped), np.array([0.5, 2.0, -1.0, 3.0])
    assert_same(compiled(np.array([1, 2]), x), np.array([[2.0, 3.0], [4.0, 6.0]]))
    assert_same(compiled(np.array([0, 0]), x), np.array([[-0.5, -2.0, -3.0]] * 2))
    with pytest.raises(ValueError, match="differs in shape"):
        compiled(np.array([1, 0]), x)
