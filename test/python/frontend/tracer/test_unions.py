"""A number keeps its own type where paths meet."""

import itertools
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopgrad as lg
from helpers.frontend_checks import agrees, collector
from helpers.oracle import assert_same

PROGRAMS = []
STAMP = 1_700_000_000_123_456_789
SINGLE = [(np.float32([2, -1, 0.5]), 3), (np.float32([-3, 4, 1e-4]), 0), (np.float32([0, 0, 9]), 2)]
INTEGER = [(np.int32([5, 200_000, 1]), 2), (np.int32([300_000, 1, -7]), 0)]
STAMPS = [(np.array([STAMP + 9, STAMP, STAMP + 2]), 3)]


def program(calls):
    return lambda function: collector(PROGRAMS)(pytest.param(function, calls, id=function.__name__))


@program(SINGLE)
def steps_of_python_floats(x, n):
    t, step = 2.0**24, min(0.001, abs(x[0]) + 1)
    for _ in range(1000 * n):
        t += step
    return t - 2.0**24, step


@program(SINGLE)
def tiny_and_large_bounds(x, n):
    floor, ceiling = max(1e-60, x[1]), (x[0] if n > 2 else 1e60)
    return np.log(floor), math.sqrt(floor), ceiling * 2, 1 / floor, bool(floor), float(ceiling)


@program(SINGLE)
def a_loop_that_may_not_run(x, n):
    total, count = 0, 0.1
    for k in range(n):
        total += x[k]
        count = count * x[k] + 1
    return total, -count, abs(total) / 3, round(count), isinstance(total, int), x * total


@program(SINGLE)
def early_returns_and_connectives(x, n):
    def clipped(v):
        if v < 0:
            return 0
        return v if v < 3 else 3.3

    return [clipped(v) for v in x], x[0] or 1e-70, (n and x[2]) + 2**40, clipped(x[1]) // 2


@program(SINGLE)
def lists_of_several_types(x, n):
    items, table = [1e-60, 7], [0] * 3
    for k in range(n):
        items.append(x[k] if k else items[0] * 2)
        table[k] = items[-1] + table[k - 1]
    return items, table, (0.1, 2, x[0])[int(abs(x[0])) % 3], sum(items), np.array(items)


@program(SINGLE)
def through_a_recursion(x, n):
    def total(k):
        if k <= 0:
            return 1e-60 if x[0] > 1 else 1
        return total(k - 1) * (2 if x[1] < 0 else x[2])

    return total(int(x[0] + x[1]) + 2)


@program(INTEGER)
def python_ints_do_not_wrap(x, n):
    least = max(100_000, x[0]) if n else min(2**40, x[1])
    return least * least if n else least, max(2**40, x[1]) + 1, x[min(1, x[2] % 3)]


@program(INTEGER)
def booleans_add_up(x, n):
    flag = True if n else x[0] > 0
    return flag + flag, flag


@program(STAMPS)
def integers_beside_infinity(x, n):
    first, last, least = math.inf, -np.inf, 10**30
    for k in range(n):
        if x[k] < first:
            first = x[k]
        last, least = max(last, int(x[k])), min(least, x[k])
    return first, last, least, last - first, int(first) % 10, x == first, last % 7, x[0] > first


@program([(np.float16([200, 0.1]), 1), (np.array([200, 0.1], bfloat16), 1)])
def halves(x, n):
    return max(300.7, x[0]) ** 2, float(min(1e-9, x[1]) * 3)


@pytest.mark.parametrize("function, calls", PROGRAMS)
def test_values_and_types_are_as_in_python(function, calls):
    agrees(function, *calls, strict=function.__name__ != "lists_of_several_types")


def test_the_items_of_a_returned_list_keep_their_types():
    def mixed(x, n):
        items = [STAMP]
        for k in range(n):
            items.append(x[k] if k else 0.1)
        return items

    agrees(mixed, *SINGLE, strict=True)


def test_an_array_is_not_narrowed_either():
    def spread(x):
        floor = max(1e-60, x[0])
        return np.full(2, floor), np.array([floor]), np.where(x < 9, floor, 0.0)

    assert_same(lg.jit(spread)(np.float32([-1])), spread(np.float32([-1])))


def test_an_integer_is_never_rounded_to_share_an_array_type():
    def either(x, flag):
        return x if flag else x / 2

    def listed(x, flag):
        return np.array([x[0] if flag else 0.5])

    for function in (either, listed):
        agrees(function, (np.array([2**53]), True), (np.array([STAMP]), False))
        with pytest.raises(OverflowError, match=r"(?s)would round.*test_unions.py"):
            lg.jit(function)(np.array([STAMP]), True)


def test_an_int_is_compared_with_a_float_exactly():
    def compare(k, x):
        return k < x, k == x, x <= k, x != 2**53 + 1, k > 2.0**53

    integers, floats = (2**53 + 1, 2**53, -(2**53) - 1, 2**63 - 1), (2.0**53, -(2.0**53), 2.0**63)
    agrees(compare, *itertools.product(integers, (*floats, math.nan)), strict=True)


def stepped(x):
    t = 1.0
    for k in range(40):
        t = t + min(0.25, x[0] * k) * max(0, x[1]) * t / 8
    return t * x[1]


@pytest.mark.parametrize("point", [[0.021, 0.7], [3.0, 0.4]])
def test_derivatives_follow_the_path(point):
    single, double = np.float32(point), np.array(point)
    for derivative in (lg.grad(stepped), lg.grad(stepped, memory=4096), lg.hessian(stepped)):
        np.testing.assert_allclose(derivative(single), derivative(double), rtol=1e-4)
    lg.check_grad(stepped, double)


def test_each_element_of_a_batch_has_its_own_type():
    def level(v):
        return np.log(max(1e-60, v) * 2)

    x = np.float32([-1, 2, 0])
    np.testing.assert_allclose(lg.vmap(level)(x), [level(v) for v in x], rtol=1e-6)
    assert_same(lg.vmap(lg.grad(level))(x), np.float32([0, 0.5, 0]))


def test_a_sum_that_starts_from_zero_carries_nothing_more():
    def total(x, n):
        found = 0.0
        for k in range(n):
            found += max(0, x[k]) * 2
        return x * found

    text = lg.jit(total).lower(np.float32([1, 2]), 2).text("differentiated")
    assert "arith.extf" not in text and "scf.if" not in text and text.count("arith.select") == 1


@pytest.mark.parametrize("first", [0, 0.0])
@pytest.mark.parametrize(("start", "finish"), [(0, abs), (0.0, abs), (np.inf, abs), (0.0, np.sqrt)])
def test_a_sum_of_inner_sums_is_a_reduction(first, start, finish):
    def nested(x, n):
        total = first
        for i in range(n):
            inner = start
            for k in range(i):
                inner = min(inner, x[k]) if start else inner + x[k]
            total -= finish(inner)
        return total

    x, compiled = np.linspace(1, 2, 9, dtype=np.float32), lg.jit(nested)
    for n in (0, 1, 2, 9):
        found, expected = compiled(x, n), nested(x, n)
        assert found == pytest.approx(expected) and np.result_type(found) == np.result_type(
            expected
        )
    if finish is abs or type(first) is float:
        assert not compiled.profile(x, 9).loops[0].dependence
