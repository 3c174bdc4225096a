"""Lists, dicts and tuples that loops and branches change."""

import collections
import copy
import functools
import itertools
import operator
from typing import NamedTuple

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from helpers.oracle import assert_same, check, check_gradient, normal

PROGRAMS, REFUSED = [], []
program, refusal = collector(PROGRAMS), collector(REFUSED)


@program
def prefix_table(x, n):
    best = [0] * 3000
    for i in range(1, 3000):
        best[i] = max(best[i - 1], best[i - 2] * 0.5 + x[i % 6] * n)
    return best[-1], sum(best), min(best[1:])


@program
def knapsack(x, n):
    weights, best = [3, 5, 7, 11], [0.0] * 101
    for item in range(4):
        for room in range(100, weights[item] - 1, -1):
            if best[room - weights[item]] + x[item] > best[room]:
                best[room] = best[room - weights[item]] + x[item]
    return best[n * 5], best


@program
def edit_distance(x, n):
    table = [[0] * 7 for _ in range(20)]
    for i in range(1, 20):
        for j in range(1, 7):
            change = table[i - 1][j - 1] + (x[i % 6] != x[(j + n) % 6])
            table[i][j] = min(table[i - 1][j] + 1, table[i][j - 1] + 1, change + 0)
    return table[-1][-1]


@program
def two_rows(x, n):
    previous, row = [0.0] * 6, [0.0] * 6
    for i in range(n):
        for j in range(1, 6):
            row[j] = max(previous[j], row[j - 1]) + x[j] * i
        previous, row = row, previous
    row[0] = 1.0
    return previous, row


@program
def fresh_rows(x, n):
    previous = list(range(7))
    for i in range(n):
        row = [i + 1]
        for j in range(6):
            row.append(min(previous[j + 1] + 1, row[j] + 1, previous[j] + int(x[j] > 0)))
        previous = row
    return previous


@program
def stacked_after_while(x, n):
    states = [x]
    while len(states) < 3 * n:
        states.append(states[-1] * 0.9 + 1)
    return np.stack(states)


@program
def stack_machine(x, n):
    stack = []
    for v in x:
        while stack and stack[-1] < v * n:
            stack.pop()
        stack.append(v)
    stack.reverse()
    return [0.0] + stack, stack == [], x[0] in stack  # noqa: RUF005


@program
def joined(x, n):
    one, other = [], [1.0]
    push = one.append
    for i in range(n):
        push(x[i])
    other += one
    other.extend(v * 2 for v in one)
    other.extend(other)
    return other + one


@program
def written_while_looped_over(x, n):
    values = [1.0] * 50
    for i, v in enumerate(values):
        values[(i + 1) % 50] += v * x[n]
    return values


@program
def methods_after_a_run_time_write(x, n):
    values = [1.0, 2.0, 3.0]
    for i in range(n):
        values[i % 3] = x[i]
    values.insert(1, 5.0)
    del values[0]
    first, *rest = values
    return first, rest * 2, tuple(values)


@program
def rows_changed_through_enumerate(x, n):
    rows = [[(0, 1), 2.0], [(3, 4), 5.0]]
    for k, row in enumerate(rows):
        row[1] = x[k + n]
    return rows


@program
def item_changed_after_the_loop(x, n):
    rows = []
    for i in range(3):
        rows.append([x[i], 0.0])
    rows[1][1] = x[n]
    return rows


@program
def appended_list_changed_later(x, n):
    rows, row = [], [0.0]
    for i in range(3):
        row[0] = x[i + n]
        rows.append(row)
    return np.array(rows)


@program
def rebound_in_one_arm_and_changed_in_the_other(x, n):
    one, other = [1.0, 2.0], [1.0, 2.0]
    if n > 1:
        one, other = [x[0], x[1]], [1.0, x[2]]
    else:
        one.append(x[3])
        other[0] = 5.0
    return one, other


@program
def changed_after_a_nested_rebinding(x, n):
    values = [1.0]
    if n:
        if n > 1:
            values = [x[0]]
        values[0] += 1
    return values


@program
def changed_under_its_old_name_in_a_loop(x, n):
    old = new = [1.0]
    for i in range(n):
        old.append(x[i])
        new = [x[i], 2.0]
    return new


@program
def counted_in_a_dict(x, n):
    counts = {"low": 0, "high": 0}
    for v in x:
        if v * n > 0.5:
            counts["high"] += 1
        else:
            counts["low"] += 1
    return counts


@program
def tuples_compared(x, n):
    best = min((x[0], 0), (x[n], 1), (x[2], 2))
    return best, (n, 1) == (2, 1), (n, 0) in [(1, 0), (3, 0)]


@program
def nones_in_a_list(x, n):
    found = [x[0] if n > 1 else None, 1.0]
    return len(found), [v is None for v in found], found[0] == 1, isinstance(found[0], float)


@program
def library_iterators(x, n):
    total = 0.0
    for i, j in itertools.product(range(2), range(3)):
        total += x[i] * x[j]
    for i, j in np.ndindex(2, 2):
        total *= x[i + j]
    for k in itertools.count(1):
        if k * k > n:
            break
    return total, k, functools.reduce(operator.mul, x, 1.0)


@program
def list_plus_array(x, n):
    values = [1.0] * 6
    values += x
    return values


@program
def deep_copy_keeps_sharing(x, n):
    one, other = copy.deepcopy([x, x])
    one[n] = 5.0
    return other


@program
def shape_edited_at_an_argument(x, n):
    shape = [1, 1, 1, 1]
    shape[n] = 6
    return x.reshape(shape)


@program
def errors_only_where_reached(x, n):
    if n == 1:
        return [1.0][2]
    if n == 2:
        return {"a": 1.0}["b"]
    return [x[0], x[1], x[2]][n]


@pytest.mark.parametrize("function", PROGRAMS)
def test_value(function):
    agrees(function, *((normal(6, seed=n), n) for n in range(4)))


def test_gradient_through_a_table():
    check_gradient(lambda x: knapsack(x, 9)[0] + sum(two_rows(x, 3)[0]), normal(6) ** 2)


@refusal
def grown_while_looped_over(x, n):
    queue = [x[0]]
    for v in queue:  # here
        queue.append(v)


@refusal
def one_of_two_lists_changed(x, n):
    one, other = [1.0], [2.0]
    chosen = one if x[0] > 0 else other
    chosen[0] = 3.0
    return one[0]  # here


@refusal
def rotated_lists(x, n):
    a, b, c = [1.0], [2.0], [3.0]
    kept = c
    for _ in range(n):
        a, b, c = b, c, a
    a[0] = 0.0
    return kept[0]  # here


@refusal
def item_of_a_list_of_unknown_length_changed(x, n):
    rows = [[0.0]]
    while rows[-1][0] < 5:
        rows.append([rows[-1][0] + abs(x[0]) + 1])
    rows[0][0] = 1.0  # here
    return rows


@refusal
def iterator_used_by_each_iteration(x, n):
    pairs, total = enumerate(x), 0.0
    for _ in range(n):
        for k, v in pairs:  # here
            total += k * v
    return total


@refusal
def in_place_operator_function(x, n):
    operator.iadd(x, 1.0)  # here


@pytest.mark.parametrize("function", REFUSED)
def test_refused(function):
    refused(function, normal(6), 2)


def change_arguments(values, table, n):
    for i in range(n):
        values.append(values[-1] * i)
        table["total"] += values[-1]


def test_list_and_dict_arguments_are_written_back():
    agrees(change_arguments, *(([1.5], {"total": 1.0}, n) for n in range(3)))


def test_same_list_passed_twice():
    def changed(one, other):
        one[0] = 5.0
        return other[0], one is other

    compiled, values = lg.jit(changed), [1.0]
    assert compiled([1.0], [1.0]) == (1.0, False)
    assert compiled(values, values) == (5.0, True)


class Point(NamedTuple):
    x: float
    y: float

    def larger(self):
        return self.x if self.x > self.y else self.y

    @property
    def total(self):
        return self.x + self.y


def test_named_tuples():
    def walked(p, n):
        for _ in range(n):
            p = Point(p.larger() * 0.5, p.total)._replace(y=p.x + 1)
        return p

    check(walked, Point(1.0, 2.0), 3)
    assert_same(lg.grad(Point.larger)(Point(1.0, 2.0)), Point(0.0, 1.0))


def test_ordered_dict():
    check(lambda d: collections.OrderedDict(b=d["a"] * 2), collections.OrderedDict(a=1.0))
