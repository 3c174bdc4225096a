"""Python's own numbers, their errors, and the variables that hold them."""

import itertools
import math
import operator

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, marked_line
from helpers.oracle import normal

INTEGERS = [0, 1, -1, 3, -7, 10]
FLOATS = [0.0, -0.0, 1.0, -2.0, 0.5, 7.25, 1e308, math.inf, -math.inf, math.nan]
ARITHMETIC = "add sub mul truediv floordiv mod lt eq".split()


@pytest.mark.parametrize("name", [*ARITHMETIC, "and_", "xor", "lshift", "rshift"])
def test_integer_operators(name):
    function = getattr(operator, name)
    agrees(lambda x, y: function(x, y), *itertools.product(INTEGERS, INTEGERS), strict=True)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_float_operators(name):
    function = getattr(operator, name)
    agrees(lambda x, y: function(x, y), *itertools.product(FLOATS, FLOATS), strict=True)


@pytest.mark.parametrize("function", [min, max, math.pow, math.fmod, math.atan2, math.isclose])
def test_functions_of_two_floats(function):
    agrees(lambda x, y: function(x, y), *itertools.product(FLOATS, FLOATS), strict=True)


@pytest.mark.parametrize(
    "name", "sqrt log log1p exp sinh tanh asin acosh atanh fabs isfinite".split()
)
def test_math(name):
    function = getattr(math, name)
    agrees(lambda x: function(x), *zip([*FLOATS, -1.0]), strict=True)


@pytest.mark.parametrize("function", [int, round, math.floor, math.ceil, abs, bool, float])
def test_conversions(function):
    values = [2.5, -2.5, 3.5, -0.2, math.inf, math.nan, -3, True]
    agrees(lambda x: function(x), *zip(values), strict=True)


def test_powers_and_gcd():
    agrees(lambda x, n: (x**n, x**3, math.gcd(x, n)), (3, 4), (-2, 6), (0, 0), strict=True)
    agrees(lambda x: x**-1 + x**2.0, (2.0,), (0.0,), (1e200,), (-4.0,), strict=True)


@pytest.mark.parametrize(
    "function",
    [lambda n: n + n, lambda n: -n - n - 1, lambda n: n * 3, lambda n: n**2, lambda n: n << 1],
)
def test_integers_have_64_bits(function):
    assert lg.jit(function)(2**30) == function(2**30)
    with pytest.raises(OverflowError, match="line"):
        lg.jit(function)(2**62)


def test_comparison_with_a_huge_constant():
    agrees(lambda n: (n < 10**30, -(10**30) >= n), (5,))


PROGRAMS = []
program = collector(PROGRAMS)


@program
def any_range(x, n):
    total = 0
    for step in (-2, -1, 1, 3, n):
        for i in range(n, 2 * step, step):
            total = total * 3 % 1009 + i
    return total


@program
def range_of_a_peeled_loop_says_nothing_outside_it(x, n):
    n = max(min(n, 5), -5)
    total = 0
    for i in reversed(range(1, n + 1)):
        total = total + x * i
    return n > 0, x[n - 1]


@program
def loop_variable_after_an_empty_loop(x, n):
    for i in range(n):
        x[i] += 1
    return i


@program
def bound_on_one_path(x, n):
    if n > 1:
        y = x * n
    if n:
        return y
    return x


@program
def none_until_found(x, n):
    found = None
    for i in range(n):
        if x[i] > 0:
            found = i
            break
    return found, (found or -1)


@program
def none_is_used(x, n):
    found = x[0] if n > 1 else None
    return found + 1


@program
def index_out_of_range(x, n):
    total = 0.0
    for i in range(n * 2):
        total += x[i] + x[-i - 1]
    return total


@program
def asserted(x, n):
    for i in range(n):
        assert i < 2, f"{i} is too large"
    if n < 0:
        raise ValueError("negative")
    return n


@program
def break_in_an_else_clause(x, n):
    total = 0
    for i in range(4):
        j = 0
        while j < n:
            j += 1
            if j == i:
                break
            if j == 3:
                return -total
        else:
            total += 10
            if i > 1:
                break
            continue
        total += 1
    else:
        total += 100
    return total


@program
def exits_from_an_unrolled_loop(x, n):
    total = 0.0
    for part in (x[:1], x[:2], x[:3], x):
        if len(part) == n:
            continue
        if part.sum() * n > 1:
            break
        total += part.sum()
    else:
        total -= 1
    return total


@program
def short_circuit(x, n):
    return n != 0 and 6 // n, n < 0 or x[n] > 0, 0 < n < 3, (n > 1) is True


@program
def status_string(x, n):
    status = "empty"
    for i in range(n):
        status = "rising" if status != "rising" else "falling"
        if x[i] > 1:
            return x[i], "found", True
    return x[0], status, status in ("empty", "other")


def test_a_constant_that_does_not_fit_raises_only_on_its_path():
    compiled = lg.jit(lambda n: (3 if n else 2**40) + np.int32(0))
    assert compiled(1) == 3
    with pytest.raises(OverflowError, match="int32"):
        compiled(0)


def power(x, n):
    return 1.0 if n <= 0 else x * power(x, n - 1)


@program
def recursion_on_an_argument(x, n):
    return power(x[0], n)


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    agrees(function, *((normal(5, seed=n + 2), n) for n in range(-2, 5)))


def test_an_error_shows_its_line():
    def divide(x, n):
        for i in range(n, -1, -1):
            x = x / i  # here
        return x

    with pytest.raises(ZeroDivisionError, match=rf"(?s)line {marked_line(divide)}\n.*x / i.*\^"):
        lg.jit(divide)(1.0, 3)


def test_the_users_exception_class_is_raised():
    class Diverged(Exception):
        pass

    def checked(x):
        if x > 1:
            raise Diverged("too large")
        return x

    with pytest.raises(Diverged, match="too large"):
        lg.jit(checked)(2.0)


def test_ranges_remove_checks():
    def safe(a, x):
        for i in range(1, len(x) - 1):
            x[i] = x[i - 1] + x[i + 1] + x[-i] + x[i * i % 8] + x[i // 2] + 1 / i
            for j in reversed(range(i)):
                a[i, j] = a[j, i] + x[j + 1]

    assert "cf.assert" not in lg.jit(safe).lower(np.ones((8, 8)), np.ones(8)).text()
