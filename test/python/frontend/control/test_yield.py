"""Generator functions, and classes that are iterators."""

import itertools

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from helpers.oracle import check_gradient, normal

PROGRAMS = []
program = collector(PROGRAMS)


def orbit(x):
    while True:
        yield x
        x = np.sin(x) + 0.1 * x[0]


def pairs(n):
    for i in range(n):
        for j in range(i):
            if (i + j) % 3:
                yield i, j


def batches(x, size):
    yield x[0] * size
    for start in range(1, len(x), size):
        yield x[start : start + size].sum()
    for k, (value, _) in enumerate(zip(x, range(5))):  # noqa: B905
        if value > 1 + k:
            return
        yield value


def logged(log, n):
    try:
        for k in range(n):
            log.append(k)
            yield k
    finally:
        log.append(-1)


@program
def loops_and_builtins(x, n):
    total = 0.0
    for i, j in pairs(n):
        if j == 2:
            continue
        total += x[i % 3] * j
    else:
        total += 1
    a, b = itertools.islice(batches(x, 2), 2)
    return total, list(pairs(n)), sum(x[j % 3] for _, j in pairs(n)), max(batches(x, 1)), a, b


@program
def an_endless_generator_is_left(x, n):
    for k, y in enumerate(orbit(x)):  # noqa: B007
        if k == n:
            break
    for z in orbit(y):
        if abs(z[0] - np.sin(z[0]) - 0.1 * z[0]) < 0.05:
            return y, z


@program
def code_runs_only_as_far_as_in_python(x, n):
    log = [9]
    for k in logged(log, 4):
        log.append(10 * k)
        if k == n:
            break
    return log


@program
def delegation_and_itertools(x, n):
    def both():
        yield from batches(x, 1)
        yield from (x[0] * k for k in range(n))

    first = [y[0] for y in itertools.islice(orbit(x), 1, n + 2, 2)]
    weighted = sum(k * y[1] * v for k, y, v in zip(range(n), orbit(x), x, strict=False))
    small = itertools.takewhile(lambda total: total < 2, itertools.accumulate(map(abs, both())))
    return first, weighted, sum(small, 0.0), sum(b - a for a, b in itertools.pairwise(both()))


@program
def item_by_item(x, n):
    states, values, total = orbit(x), batches(x, 2), 0.0
    next(states)
    for _ in range(n):
        total += next(states)[0] * next(values, 0.5)
    for y, z in zip(batches(x, 1), states, strict=False):
        total += y * z[1]
    return total + sum(values)


@program
def exceptions_pass_through(x, n):
    def checked():
        for k in range(n):
            yield x[k]

    total = 0.0
    try:
        for value in checked():
            total += value
            assert value < 1
    except IndexError:
        total += 10
    except AssertionError:
        total += 20
    return total


class Countdown:
    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left -= 1
        return self.left


class Rows:
    def __init__(self, data):
        self.data = data

    def __getitem__(self, k):
        return self.data[k]


class Tree:
    def __init__(self, value, *children):
        self.value, self.children = value, children

    def __iter__(self):
        yield self.value
        for child in self.children:
            yield from child


@program
def iterable_objects(x, n):
    count = Countdown(n)
    first = next(count, -1)
    tree = Tree(x[0], Tree(x[1], Tree(x[2])), Tree(x[0]))
    return first, sum(count), count.left, sum(Rows(x)), tuple(tree)


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_behaves_as_in_python(function):
    agrees(function, *((normal(3, seed=n), n) for n in range(6)))


def test_a_generators_loops_stay_counted_loops():
    text = lg.jit(lambda x, n: sum(x[j] for _, j in pairs(n))).lower(np.ones(9), 5).text()
    assert (text.count("scf.for"), text.count("scf.while")) == (2, 0)


@pytest.mark.slow
def test_derivatives():
    check_gradient(lambda x: item_by_item(x, 4) + delegation_and_itertools(x, 3)[1], normal(3))


def test_what_is_not_supported_is_refused():
    def sent(x):
        x = yield x  # here

    def keyed(x):
        for k in reversed(x):  # here
            yield 2 * k

    refused(sent, 1.0, match="value of a `yield`", transform=lambda f: lg.jit(lambda x: sum(f(x))))
    refused(
        keyed,
        np.ones(2),
        match="item by",
        transform=lambda f: lg.jit(lambda x: [*zip(f(x), f(x), strict=False)]),
    )
