"""A generator expression computes each item when that is asked for, as in Python."""

import itertools

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from helpers.oracle import check_gradient

PROGRAMS = []
program = collector(PROGRAMS)
CALLS = [(np.array([1.0, -2.0, 3.0, 0.0, 5.0]), 4), (np.array([-1.0, 2.0, 2.0, 4.0, 0.0]), 0)]


@program
def extends_the_list_that_it_reads(x, n):
    short, long, unique = [x[0], x[1]], [x[0], x[1]], [x[2]]
    short.extend(short[-1] * short[-2] for _ in range(3))
    long += (long[-1] - long[-2] for _ in range(n + 20))
    unique.extend(v for v in x if v not in unique)
    return short, long, unique


@program
def updates_the_dict_that_it_reads(x, n):
    table = {0: x[0]}
    table.update((k, table[k - 1] * 2) for k in range(1, 20))
    return table


@program
def sees_changes_made_before_it_starts(x, n):
    gain, items = 1.0, [x[0]]
    scaled, listed = (gain * x[k] for k in range(n)), (v + 1 for v in items)
    for _ in range(n):
        gain += 2
    x[1] = 10
    items.append(x[2])
    return sum(scaled), list(listed)


@program
def sees_what_the_loop_over_it_does(x, n):
    level, total = 0.0, 0.0
    for k, (v, w) in enumerate(zip((x[j] + level for j in range(4)), x, strict=False)):
        x[k + 1] += v * w
        level += 1
    records = (v for v in x if v > level)
    for k, v in enumerate(map(abs, records), 1):
        level, total = v, total + k * v
    return total


@program
def several_clauses_and_a_break(x, n):
    pairs = ((i, j) for i in range(5) if x[i] for j in range(i + n) if x[j % 5] < x[i])
    total = 0
    for i, j in pairs:
        x[i] -= 1
        if j == 1:
            continue
        total += i * j
        if total > 5:
            break
    else:
        total = -1
    return total


def first_over(values, limit):
    for value in values:
        if value > limit:
            return value
    return 0.0


@program
def stops_before_an_item_that_would_fail(x, n):
    beyond = (x[k] > 1 for k in range(99))
    _unused = (1 // (n - n) for _ in range(3))
    endless = (k * k * 1.0 for k in itertools.count())
    some = list(itertools.islice((x[k] for k in itertools.count()), 3))
    return any(beyond), first_over(endless, 40 + n), some


@program
def is_cut_short(x, n):
    state = x[0]
    for value in itertools.islice((state * 0.5 + k for k in itertools.count()), n + 30):
        state = value
    return state, list(itertools.islice(x, 1, n, 2))


@program
def is_used_up(x, n):
    squares, doubles = (v * v for v in x), (2 * v for v in x)
    first, second = next(squares), next(squares)
    taken = [next(doubles, -x[0]) for _ in range(n + 18)]
    return first, second, sum(squares), sum(squares), next(squares, None), taken


@program
def is_used_on_either_path(x, n):
    values = (v + 1 for v in (2 * w for w in x if w))
    return max(values) if n else sum(values, x[0])


@program
def has_effects_only_when_asked(x, n):
    stack = [1.0, 2.0, 3.0]
    popped = (stack.pop() for _ in range(3))
    return len(stack), next(popped), len(stack)


@program
def shares_its_variable_with_its_lambdas(x, n):
    made = (lambda: k for k in range(3))  # noqa: B023
    rows = (((i + j) * x[0] for j in range(2)) for i in range(3))
    return [f() for f in list(made)], [sum(row) for row in list(rows)]


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda f: f.__name__)
def test_as_in_python(function):
    agrees(function, *CALLS)


def test_gradient():
    def recurrence(x):
        terms = [x[0], x[1]]
        terms.extend(np.sin(terms[-1]) * terms[-2] + v for v in x if v > 0)
        return sum(terms)

    check_gradient(recurrence, np.array([0.5, -1.0, 2.0, 0.7]))


def test_a_long_generator_stays_a_loop():
    def total(x):
        squares = (v * v for v in x if v > 0)
        return sum(squares)

    assert lg.jit(total).lower(np.ones(5000)).text().count("arith.mulf") == 1


def test_an_iterator_that_was_run_early_is_refused_if_that_shows():
    def stored(x):
        sums = itertools.accumulate(x)
        x[0] = 5
        return list(sums)  # here

    def rebound(x):
        gain = 1
        joined = itertools.chain((gain * v for v in x), [0.0])
        gain = 2
        return sum(joined)  # here

    def listed(x):
        items = [x[0], x[1], x[2]]
        for k, (a, b) in enumerate(itertools.pairwise(items)):  # here
            items[(k + 2) % 3] = a + b

    for function in (stored, rebound, listed):
        refused(function, np.ones(3), match="its iterator reads")
