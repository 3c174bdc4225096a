"""`memory=`: the same gradient from any budget that is large enough."""

import re

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal


def least(function, *args, **options):
    with pytest.raises(lg.BudgetError) as caught:
        lg.grad(function, memory=0, **options)(*args)
    return int(re.search(r"the least that works is (\d+) bytes", str(caught.value))[1])


def counted(x, n):
    for t in range(2, n, 3):
        x = x + 0.01 * np.sin(x * t)
    return np.sum(x * x)


def backwards(x, n):
    for t in range(n, 0, -2):
        x = x + 0.01 * np.sin(x * t)
    return np.sum(x * x)


def until(x, n):
    t = 0.0
    while t < 0.01 * n:
        x = x + 0.01 * np.tanh(x[::-1])
        t += 0.005 + 0.005 * np.cos(x[0]) ** 2
    return np.sum(x) * t


def leaves_early(x, n):
    for t in range(10 * n):
        if t % 7 == 3:
            continue
        x = np.cos(x) * 1.3
        if t > n:
            return np.sum(x)
    return 0.0


def nested(x, n):
    for i in range(n // 30):
        w = np.exp(-x * x)
        for j in range(10 * i):
            x = x + 0.01 * np.sin(x * w + j)
        x = x * 0.99
    return np.sum(x)


def long_inner(x, n):
    for _ in range(3):
        k = 0
        while k < n:
            for j in range(n // 100):
                x = x + 0.001 * np.sin(x + j)
            k += 1
    return np.sum(x)


def one_after_another(x, n):
    y = x[:5]
    for _ in range(n):
        y = np.sin(y) + 0.1
    for _ in range(n):
        x = x + 0.01 * np.sin(x * y[0])
    if n > 3:
        scale = np.exp(-x)
        for _ in range(n // 2):
            x = x + 0.01 * np.cos(x * scale)
    return np.sum(x)


def with_outputs(x, n):
    rows = np.zeros((300, x.size))
    for t in range(n):
        x = np.tanh(1.1 * x + 0.1)
        rows[t] = x
    return np.sum(rows * rows)


def in_place(x, n):
    for _ in range(n // 30):
        for i in range(1, x.size - n % 2):
            total = 0.0
            for j in range(i):
                total += np.sin(x[j])
            x[i] = np.cos(x[i] * total / i)
    return np.sum(x)


def changing_shapes(x, n):
    total = 0.0
    for t in range(n):
        part = np.sin(x[: 2 + t % (x.size - 1)] * total)
        total = np.cos(total + np.sum(part * part) / 40)
    return total


def swapping(x, n):
    before = 0.5 * x
    for _ in range(n):
        x, before = 2 * x - before - 0.01 * np.sin(x), x
    return np.sum(x * before)


def recurrent(x, n):
    w, h = np.outer(x, np.cos(x)) / 9, np.zeros(x.size)
    for t in range(n):
        h = np.tanh(w @ h + x * np.sin(t))
    return h @ h


PROGRAMS = [
    *(counted, backwards, until, leaves_early, nested, long_inner, one_after_another),
    *(with_outputs, in_place, changing_shapes, swapping, recurrent),
]


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.parametrize("size", [20, 160])  # On the stack, and on the heap.
def test_any_budget_gives_the_same_gradient(function, size):
    x = normal(size)
    smallest = least(function, x, 300)
    for memory in (smallest, 5 * smallest):
        for n in (300, 0, 1, 61):
            found = lg.value_and_grad(function, memory=memory)(x, n)
            assert_same(found, lg.value_and_grad(function)(x, n))
    if size == 20:
        with pytest.raises(lg.BudgetError, match=f" {smallest} bytes"):
            lg.grad(function, memory=smallest - 1)(x, 300)


def chaotic(x, w, n):
    """The last bits of a sum choose the branch, so any change of rounding shows in every digit."""
    total, k = 0.0, 0
    while k < n:
        pull = np.tanh(w @ x)
        if np.sum(x * pull) / (64 * np.finfo(x.dtype).eps) % 1 > 0.5:
            x = np.sin(x + 0.3 * pull)
            while np.linalg.norm(x) < 3:
                x = x * 1.07
        else:
            x = np.cos(1.5 * x - np.mean(pull))
        total += np.sum(x * x)
        k += 1
    return total


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_replay_is_bit_identical(dtype):
    x, w, n = normal(37, dtype=dtype), normal(37, 37, dtype=dtype) / 9, 2000
    value, gradients = lg.value_and_grad(chaotic, (0, 1))(x, w, n)
    nudged = lg.grad(chaotic)(x * (1 + np.finfo(dtype).eps), w, n)
    assert np.all(np.isfinite(gradients[0])) and not np.allclose(nudged, gradients[0], 0.1, 0)
    for memory in (least(chaotic, x, w, n, argnums=(0, 1)), "16KiB", "100KB", "1GiB"):
        found, slopes = lg.value_and_grad(chaotic, (0, 1), memory=memory)(x, w, n)
        assert found == value
        np.testing.assert_array_equal(slopes[0], gradients[0])
        np.testing.assert_array_equal(slopes[1], gradients[1])


@pytest.mark.parametrize("memory", [1000, 2000, "1MiB"])
def test_checkpoints_and_the_index(memory):
    def loss(a, state, y):
        total = 0.0
        for t in range(20):
            state = a * state + 0.1
            total += y[t] * np.sum(state)
        return total

    a, start, y = 0.9, normal(12), normal(20)
    state, slope, expected = start, np.zeros(12), 0.0
    for t in range(20):
        state, slope = a * state + 0.1, a * slope + state
        expected += y[t] * np.sum(slope)
    assert lg.grad(loss, memory=memory)(a, start, y) == pytest.approx(expected, rel=1e-13)


def decay(z, n):
    y, k = 2.0, 0
    while k < n:
        y, k = y - z * y / n, k + 1
    return y


def slope_of_decay(z, n, order):
    return 2 * np.prod(-(n - np.arange(order)) / n) * (1 - z / n) ** (n - order)


def forward(function):
    return lambda z, n: lg.jvp(lambda z: function(z, n), (z,), (1.0,))[1]


def budgeted(function):
    return lg.grad(function, memory="8KiB")


def pulled_back(function):
    return lambda z, n: lg.vjp(lambda z: function(z, n), z, memory="8KiB")[1](1.0)[0]


@pytest.mark.parametrize("modes", ["bf", "bg", "fb", "gb", "bb", "pg", "bfg", "gbf", "bgbf"])
def test_budgets_nest_with_any_mode(modes):
    function = decay
    for mode in modes:
        function = {"b": budgeted, "f": forward, "g": lg.grad, "p": pulled_back}[mode](function)
    assert function(0.7, 5000) == pytest.approx(slope_of_decay(0.7, 5000, len(modes)), rel=1e-10)


def test_every_input_of_a_pullback_has_derivatives():
    def outer(x, scale, seed, memory):
        value, back = lg.vjp(lambda x: x * counted(x * scale, 200), x, memory=memory)
        return np.sum(np.sin(back(seed)[0]) * value)

    point, along = (normal(6), 0.8, normal(6, seed=1)), (normal(6, seed=2), 0.3, normal(6, seed=3))
    for derivative in (
        lambda memory: lg.grad(lambda *xs: outer(*xs, memory), (0, 1, 2))(*point),
        lambda memory: lg.grad(lambda *xs: outer(*xs, memory), 2)(*point),
        lambda memory: lg.jvp(lambda *xs: outer(*xs, memory), point, along),
    ):
        assert_same(derivative(3000), derivative(None))


def clipped(x, n):
    y, k = np.cos(x), 0
    while k < n:
        for _ in range(n // 20):
            x = np.sin(lg.clip_gradient(x, 0.8) * y) + 0.5
        y, k = np.ones_like(y) if k % 9 == 0 else lg.checkpoint(np.tanh)(x), k + 1
    return np.sum(x * x)


def test_forward_mode_keeps_the_budget_of_a_gradient_with_custom_rules():
    def derivatives(memory):
        def second(x):
            return lg.jvp(lambda x: lg.grad(clipped, memory=memory)(x, n), (x,), (x,))[1]

        return lg.jit(lambda x: lg.jvp(second, (x,), (x * x,))).profile(normal(10))

    n = 101
    bounded, whole = derivatives("16KiB"), derivatives(None)
    assert_same(bounded.result, whole.result)
    assert bounded.budgets[0].peak_bytes <= 16 << 10 < sum(x.bytes for x in whole.stored) / 10


def test_reverse_mode_over_a_gradient_with_custom_rules():
    def norm(x, memory):
        return np.sum(lg.grad(clipped, memory=memory)(x, 41) ** 2)

    assert_same(lg.grad(norm)(normal(10), "16KiB"), lg.grad(norm)(normal(10), None))


def test_whole_tapes_that_outgrow_a_budget_raise():
    def first(x, n):
        return np.sum(lg.grad(clipped, memory="16KiB")(x, n) ** 2)

    for derivative in lg.grad(first), lg.grad(first, memory="16KiB"):
        with pytest.raises(lg.BudgetError, match=r"(?s)budget of 16.0 KiB.*test_budgets"):
            derivative(normal(10), 200)


def untrue_sines():
    """Sines whose rules are linear, but not their derivatives."""
    by_jvp, by_vjp = lg.custom_jvp(np.sin), lg.custom_vjp(np.sin)
    by_jvp.defjvps(lambda t, y, x: t * (y + x))
    by_vjp.defvjp(lambda x: (by_vjp(x), x), lambda x, g: (g * (np.sin(x) + x[::-1]),))
    return by_jvp, by_vjp


@pytest.mark.parametrize("sine", untrue_sines(), ids=["jvp", "vjp"])
@pytest.mark.parametrize("outer", [lg.grad, lambda f: lambda x: lg.taylor(f, x, 2)])
def test_derivatives_of_a_gradient_with_linear_rules_keep_its_budget(sine, outer):
    def run(x):
        for _ in range(2000):
            x = x + 1e-4 * sine(x)
        return np.sum(x * x)

    def profile(memory):
        def norm(x):
            value, slope = lg.value_and_grad(run, memory=memory)(x)
            return value + np.sum(slope**2)

        return lg.jit(outer(norm)).profile(normal(10))

    bounded, whole = profile("16KiB"), profile(None)
    assert_same(bounded.result, whole.result)
    assert bounded.budgets and max(each.peak_bytes for each in bounded.budgets) <= 16 << 10


def descent(rate, x, n):
    for _ in range(n):
        x = x - rate * lg.grad(counted)(x, n)
    return np.sum(np.cos(x))


def test_a_budget_covers_the_gradients_inside():
    x = normal(8)
    smallest = least(descent, 0.01, x, 90)
    assert_same(lg.grad(descent, memory=smallest)(0.01, x, 90), lg.grad(descent)(0.01, x, 90))
    with pytest.raises(lg.BudgetError):
        lg.grad(descent, memory=smallest - 1)(0.01, x, 90)


TEST_FIRST = """
func.func @f(%x: tensor<300xf64>, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y, %k, %last = scf.while (%i = %c1, %a = %x) : (index, tensor<300xf64>)
      -> (tensor<300xf64>, index, f64) {
    %more = arith.cmpi slt, %i, %n : index
    %before = arith.subi %i, %c1 : index
    %v = tensor.extract %a[%before] : tensor<300xf64>
    scf.condition(%more) %a, %i, %v : tensor<300xf64>, index, f64
  } do {
  ^bb0(%a: tensor<300xf64>, %i: index, %v: f64):
    %s = math.sin %v : f64
    %b = tensor.insert %s into %a[%i] : tensor<300xf64>
    %j = arith.addi %i, %c1 : index
    scf.yield %j, %b : index, tensor<300xf64>
  }
  %first = tensor.extract %y[%c0] : tensor<300xf64>
  %product = arith.mulf %first, %last : f64
  return %product : f64
}
"""


@pytest.mark.parametrize("n", [0, 2, 300])
def test_a_loop_that_tests_before_its_body(n):
    function = lg.from_mlir(TEST_FIRST, "f")
    found = lg.grad(function, memory="8KiB").profile(normal(300), n)
    assert_same(found.result, lg.grad(function)(normal(300), n))
    assert found.budgets[0].loops[0].checkpoint_bytes < 2500  # The array is there once.


def test_the_error_points_at_a_loop():
    with pytest.raises(lg.Error, match=r"too small.*\n.*test_budgets.py.*\n +for t in range"):
        lg.grad(counted, memory="1KiB")(normal(100), 1000)


def test_checks_fail_as_without_a_budget():
    with pytest.raises(IndexError, match=r"rows\[t\] = x"):
        lg.grad(with_outputs, memory="1MiB")(normal(20), 301)


def test_a_loop_that_stores_nothing_needs_no_budget():
    def linear(x, n):
        for _ in range(n):
            x = 0.5 * x
        return np.sum(x)

    np.testing.assert_array_equal(lg.grad(linear, memory=0)(normal(500), 3), 0.125)


def test_tapes_that_certainly_fit_are_not_replayed():
    def short(x):
        return counted(x, 100)

    assert "diff.budget" not in lg.grad(short, memory="1MiB").lower(normal(9)).text(
        "differentiated"
    )
    assert "diff.budget" in lg.grad(short, memory="1KiB").lower(normal(9)).text("differentiated")


@pytest.mark.parametrize(
    "memory, count",
    [("64MiB", 1 << 26), (" 1.5 kb", 1500), ("4096", 4096), ("12 bytes", 12), (2e6, 2_000_000)],
)
def test_spellings(memory, count):
    assert f"memory = {count} " in lg.grad(counted, memory=memory).lower(normal(2), 5).text()


@pytest.mark.parametrize("memory", ["", "lots", "64M", "-1KiB", "1,5GB", -1, np.nan, True, [64]])
def test_bad_budgets(memory):
    with pytest.raises((ValueError, TypeError), match='such as "64MiB"'):
        lg.grad(counted, memory=memory)
