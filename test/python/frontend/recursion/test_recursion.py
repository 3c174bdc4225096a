"""Functions that call themselves, against the same functions under NumPy."""

import math
import sys
from typing import NamedTuple

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, marked_line, refused
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad.driver import compiler

PROGRAMS, SMOOTH = [], []
program, smooth = collector(PROGRAMS), collector(SMOOTH)
"""Both take an array of 7 floats and an integer. A smooth one gives a float."""

LEFT, RIGHT = np.array([1, 3, 5, -1, -1, -1, -1]), np.array([2, 4, -1, 6, -1, -1, -1])
EDGES = np.array([[(3 * i + 5 * j) % 7 < 2 for j in range(7)] for i in range(7)])


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def power(x, n):
    if n <= 0:
        return 1
    return x * power(x, n - 1)  # here


def count_down(n, total=0):
    if n == 0:
        return total
    if n % 2:
        return count_down(n - 1, total + 1)  # here
    return count_down(n - 1, total=total + 2)


@program
def several_calls(x, n):
    return fib(n), count_down(abs(n))


@program
def call_in_an_argument(x, n):
    def ackermann(m, k):
        if m == 0:
            return k + 1
        return ackermann(m - 1, 1 if k == 0 else ackermann(m, k - 1))

    return ackermann(2, abs(n))


def simpson(f, a, b, tolerance=1e-5, depth=40):
    def rule(low, high):
        return (high - low) / 6 * (f(low) + 4 * f((low + high) / 2) + f(high))

    middle = (a + b) / 2
    halves = rule(a, middle) + rule(middle, b)
    if depth == 0 or abs(halves - rule(a, b)) < tolerance:
        return halves
    return simpson(f, a, middle, tolerance / 2, depth - 1) + simpson(
        f, middle, b, depth=depth - 1, tolerance=tolerance / 2
    )


@smooth
def adaptive_quadrature(x, n):
    return simpson(lambda t: np.sin(x[0] * t) * np.exp(x[1] * t), x[2], 3.0)


@smooth
def tree_sum(x, n):
    def below(node, scale):
        if node < 0:
            return 0
        return np.sin(x[node] * scale + below(LEFT[node], scale / 2)) + below(RIGHT[node], scale)

    return below(0, x[3])


@smooth
def depth_first_search(x, n):
    seen = np.zeros(7, bool)

    def visit(node):
        seen[node], total = True, x[node]
        for other in range(7):
            if EDGES[node, other] and not seen[other]:
                total += np.tanh(visit(other)) * x[node]
        return total

    return visit(n % 7)


@program
def search_that_may_fail(x, n):
    def find(node):
        if x[node] > 0.5:
            return node
        for child in (LEFT[node], RIGHT[node]):
            found = find(child) if child >= 0 else None
            if found is not None:
                return found
        return None

    return find(np.int64(n % 3))


@program
def queens(x, n):
    def place(columns, row):
        if row == n:
            return 1
        count, column = 0, 0
        while column < n:
            if all(abs(columns[k] - column) not in (0, row - k) for k in range(row)):
                columns[row] = column
                count += place(columns, row + 1)
            column += 1
        return count

    return place(np.zeros(100, int), 0)


def ping(x, n):
    return x if n <= 0 else np.sin(pong(x * 1.1, n - 1)) + x


def pong(x, n):
    if n <= 0:
        return -x
    return pong(x + 1, n - 2) * x if n % 3 == 0 else ping(x[::-1], n - 1)


@smooth
def mutual(x, n):
    return np.sum(ping(x, 2 * n))


@smooth
def inner_recursion_captures_a_result(x, n):
    def outer(k):
        if k <= 0:
            return x[0]
        scale = np.sin(outer(k - 2))
        found = outer(k - 3)

        def inner(j):
            return outer(k - 1) if j <= 0 else np.cos(inner(j - 1)) * found + scale

        return inner(k)

    return outer(n)


class Halver:
    def __init__(self):
        self.weights = normal(7, 7) / 5

    def shrink(self, x):
        return x if np.sum(x * x) < 0.01 else x * self.shrink(np.tanh(self.weights @ x) / 2)


HALVER = Halver()


@smooth
def method(x, n):
    return np.sum(HALVER.shrink(x))


@lg.jit
def decorated(x, n):
    return x if n <= 0 else np.cos(decorated(x, n - 1)) * x


@smooth
def by_its_decorated_name(x, n):
    return np.sum(decorated(x, n))


class Pair(NamedTuple):
    low: float
    high: np.ndarray


@smooth
def containers(x, n):
    def step(state, options):
        if state["k"] <= 0:
            return Pair(0, state["v"]), "done"
        (low, high), word = step({"k": state["k"] - 1, "v": np.sin(state["v"])}, options)
        return Pair(low + high[0] * options["gain"], high * state["v"]), word

    (low, high), word = step({"k": n, "v": x}, {"gain": x[1], "name": "a"})
    return low + np.sum(high) * len(word)


@smooth
def shrinking_slices(x, n):
    def horner(rest):
        return 0.0 if len(rest) == 0 else 0.5 * horner(rest[1:]) + np.sum(rest * rest[0])

    def halves(part):
        if len(part) == 1:
            return part[0]
        return np.sin(halves(part[::2])) * 2 + halves(part[1::2])

    return horner(x[: n + 2]) + halves(x[: n + 3])


@smooth
def shrinking_arrays(x, n):
    def reduce(v):
        return v[0] if len(v) == 1 else np.sum(np.sin(v * reduce(v[1:] * v[:-1])))

    return reduce(x[: n + 3])


@smooth
def growing_result(x, n):
    def powers(k):
        if k <= 0:
            return np.zeros(0)
        return np.concatenate([powers(k - 1) * x[0], x[:1]])

    return np.sum(powers(n) ** 2) + x[1]


def sorted_copy(x):
    if len(x) <= 1:
        return x
    rest = x[1:]
    return np.concatenate([sorted_copy(rest[rest < x[0]]), x[:1], sorted_copy(rest[rest >= x[0]])])


@smooth
def sorting_by_masks(x, n):
    return sorted_copy(x) @ np.arange(7.0)


def partition(a, low, high):
    for j in range(low, high):
        if a[j] < a[high]:
            a[low], a[j] = a[j], a[low]
            low += 1
    a[low], a[high] = a[high], a[low]
    return low


def quicksort(a, low=0, high=None):
    if high is None:
        high = len(a) - 1
    if low < high:
        middle = partition(a, low, high)
        quicksort(a, low, middle - 1)
        quicksort(a, middle + 1, high)


@smooth
def sorting_in_place(x, n):
    quicksort(x)
    return x @ np.arange(7.0)


@program
def sorting_slices_in_place(x, n):
    def sort(a):
        if len(a) > 1:
            middle = partition(a, 0, len(a) - 1)
            sort(a[:middle])
            sort(a[middle + 1 :])

    sort(x[n % 3 :])


@program
def writes_to_arrays_that_differ(x, n):
    def smooth(source, target, k):
        if k > 0:
            target[1:] = source[1:] + source[:-1]
            smooth(target, source, k - 1)
            source[0] += target[2]

    other = np.zeros(7)
    smooth(x, other, n)
    return other


@program
def returns_its_argument(x, n):
    def bump(a, k):
        if k <= 0:
            return a
        a[k % 7] += 1
        return bump(a, k - 1) if k != 3 else bump(a.copy(), k - 1)

    found = bump(x, n)
    found[0] = 100.0
    x[1] = 50.0
    return found + 0


@program
def changes_variables_and_lists(x, n):
    calls, path, leaves = 0, [0.0], []

    def walk(node):
        nonlocal calls
        calls += 1
        if node >= 0:
            path.append(x[node])
            walk(LEFT[node])
            leaves.append(sum(path))
            walk(RIGHT[node])
            path.pop()

    walk(n % 4)
    return calls, path, leaves


@program
def builds_a_list(x, n):
    def digits(k):
        if k <= 0:
            return []
        found = digits(k // 2)
        found.append(k % 2)
        return found

    return digits(n * 37)


@smooth
def inside_a_loop(x, n):
    total = 0.0
    for k in range(n + 2):
        total = np.sin(total + power(x[k], k))
    return total


@smooth
def around_a_gradient(x, n):
    def descend(v, k):
        if k <= 0:
            return np.sum(v)
        return descend(v - 0.1 * lg.grad(lambda u: power(np.sum(np.sin(u)), k))(v), k - 1)

    return descend(x / 9, n % 3 + 1)


@program
def raises_at_the_bottom(x, n):
    def down(k):
        if k == 3:
            raise ValueError("three")
        return x[n + 4] if k <= 0 else down(k - 2) + 1

    return down(n)


@pytest.fixture
def compiles(monkeypatch):
    """A list that gains each program that is compiled."""
    found, specialize = [], compiler.specialize
    monkeypatch.setattr(compiler, "specialize", lambda *a: found.append(a[0]) or specialize(*a))
    return found


@pytest.fixture
def restored_limit():
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


def is_inlined(function, *args):
    return "diff.recurse" not in lg.jit(function).lower(*args).text()


@pytest.mark.parametrize("function", PROGRAMS + SMOOTH)
def test_program(function, compiles):
    agrees(function, *((normal(7, seed=n + 2), n) for n in range(-1, 6)))
    assert compiles.count(function) == 1


@pytest.mark.parametrize("function", SMOOTH)
def test_gradient(function):
    check_gradient(function, normal(7), 4, rtol=1e-5)


def test_high_orders():
    def sixth_power(x):
        return power(x, int(x) + 5)

    derivative = sixth_power
    for order in range(1, 4):
        derivative = lg.grad(derivative)
        assert derivative(1.5) == pytest.approx(math.perm(6, order) * 1.5 ** (6 - order))
    assert lg.jvp(derivative, (1.5,), (1.0,))[1] == pytest.approx(360 * 1.5**2)


def test_float32_stays_float32():
    check(power, np.float32(1.1), 5)


def test_a_constant_that_is_kept_across_a_call_has_no_derivative():
    def f(x, c, n):
        return x if n == 0 else f(x * 2, c * 2, n - 1) * (x + np.sqrt(c))

    assert lg.jvp(lambda x, n=2: f(x, 0.0, int(x) + 1), (1.0,), (1.0,))[1] == 24


def test_an_integral_of_an_integral():
    def integrate(f, a, b):
        middle = (a + b) / 2
        if b - a < 0.1:
            return (b - a) * f(middle)
        return integrate(f, a, middle) + integrate(f, middle, b)

    def volume(c):
        return integrate(lambda u: integrate(lambda v: np.exp(u * v), 0.0, c * u), 0.0, c)

    check(volume, 1.0)


# What is inlined.


def test_constants_end_a_recursion():
    def guarded(x, depth=3):
        if depth == 0:
            return x
        return guarded(x - 1, depth - 1) if x > 0 else guarded(x * 2, depth - 1)

    assert is_inlined(lambda x: power(x, 100) + np.zeros(fib(7)), 1.0)
    assert is_inlined(guarded, 1.0)


def test_constants_that_would_inline_too_much():
    def total(x):
        return x[0] if len(x) == 1 else total(x[: len(x) // 2]) + total(x[len(x) // 2 :])

    def product(x):
        return x[0] * product(x[1:]) if len(x) else 1.0

    check(total, normal(5000))
    check(product, 1 + normal(500) / 99)


def nested_lists(x, n):
    return x if n == 0 else [nested_lists(x + 1, n - 1)]


def more_axes(x, n):
    return x if n == 0 else more_axes(np.stack([x, -x]), n - 1)


def derivatives(x, n):
    return np.sum(x**5) if n == 0 else np.sum(lg.grad(derivatives)(x, n - 1))


@pytest.mark.parametrize("function", [nested_lists, more_axes, derivatives])
def test_an_integer_argument_is_fixed_where_nothing_else_works(function):
    agrees(function, (normal(2), 0), (normal(2), 2))


def test_a_result_that_must_be_a_constant():
    agrees(lambda x, n: (x, x[1:], x[2:])[fib(n)] @ np.ones(3 - fib(n)), (normal(3), 3))


def test_a_first_call_that_differs_from_the_rest():
    def total(x, so_far=0.0):
        return np.sum(so_far) if x[0] > 9 else total(x + 1, so_far + x)

    assert not is_inlined(total, normal(3))
    check(total, normal(3))


def test_integers_that_only_constants_can_hold(compiles):
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    compiled = lg.jit(lambda x, n: x / factorial(n))
    for n in (5, 25, 6, 25, 7):
        assert compiled(1.0, n) == pytest.approx(1 / math.factorial(n))
    assert len(compiles) == 2
    with pytest.raises(OverflowError, match="line"):
        compiled(1.0, 500)


def test_a_power_that_only_constants_can_take():
    def total(n):
        return 0 if n < -2 else 2**n + total(n - 1)

    check(total, 3)


# Depth.


def endless(x):
    return endless(x + 1) + endless(x)  # here


@pytest.mark.parametrize(
    ("function", "args"), [(power, (1.0, 10**9)), (count_down, (10**9 + 1,)), (endless, (1.0,))]
)
def test_too_deep(function, args):
    with pytest.raises(RecursionError, match=r"line \d+") as caught:
        lg.jit(function)(*args)
    assert function is count_down or f"line {marked_line(function)}" in str(caught.value)


@pytest.mark.usefixtures("restored_limit")
@pytest.mark.parametrize("compiled", [lg.jit(power), lg.grad(power)])
def test_the_limit_is_pythons(compiled, pytestconfig):
    # On a device the host drives each call, so a million would take ten minutes.
    for limit in (300, 10_000 if pytestconfig.getoption("--target") else 1_000_000, 300):
        sys.setrecursionlimit(limit)
        assert compiled(1.0, limit - 1)
        with pytest.raises(RecursionError):
            compiled(1.0, limit)
        assert sys.getrecursionlimit() == limit


def test_inlined_calls_count_towards_the_depth():
    def even(n):
        return n == 0 or odd(n - 1)

    def odd(n):
        return n != 0 and even(n - 1)

    assert lg.jit(even)(sys.getrecursionlimit() // 2 * 2 - 2)
    with pytest.raises(RecursionError):
        lg.jit(even)(sys.getrecursionlimit() + 2)


@pytest.mark.usefixtures("restored_limit")
def test_the_stack_does_not_depend_on_the_limit():
    sys.setrecursionlimit(2**31 - 1)
    x = normal(100_000)
    assert_same(lg.jit(lambda x, n: ping(x, n))(x, 5), ping(x, 5))


# Refusals.


def gains_an_axis(x):
    return x if x.sum() > 9 else gains_an_axis(np.stack([x + 1, x]))  # here


def writes_under_two_names(x):
    def step(a, b):
        a[0] += b[1]
        if a[0] < 9:
            step(b, a[::-1].copy())

    step(x, x)  # here


def changes_a_list_of_its_callers(x):
    def step(items):
        items.append(x[0])  # here
        if len(items) < x[1]:
            step(items[:])

    step([1.0])


def through_a_derivative(x):
    return x[0] if x[0] > 9 else through_a_derivative(x + 1) + inner_slope(x)


def inner_slope(x):
    return lg.grad(through_a_derivative)(x + 2)[0]  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (gains_an_axis, "depending on the call"),
        (writes_under_two_names, "another name"),
        (changes_a_list_of_its_callers, "not the same one"),
    ],
)
def test_refusal(function, message):
    refused(function, normal(3), match=message)


def test_a_cycle_through_a_derivative_is_refused():
    with pytest.raises(lg.CompileError, match="through a derivative") as caught:
        lg.jit(through_a_derivative)(normal(3))
    assert caught.value.lineno == marked_line(inner_slope)


def test_an_unrelated_refusal_is_shown():
    def f(x):
        found = ping(x, int(x[0]))
        found.shape = (3, 1)  # here

    refused(f, normal(3), match="cannot assign")
