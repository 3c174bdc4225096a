"""Deques, default dicts, heaps, cached helpers and the like, as simulators use them."""

import bisect
import functools
import heapq
import math
import statistics
from collections import Counter, defaultdict, deque

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, refused
from helpers.oracle import check_gradient

X = np.array([0.71, 0.93, 0.82, 0.15, 2.4, 1.3, 0.82])


def moving_average(x):
    window, total = deque(maxlen=3), 0.0
    for each in x:
        window.append(each * each)
        total += sum(window) / len(window) + np.mean(window) * window[0] + max(window)
    return total


def logged(x):
    history = defaultdict(list)
    for each in x:
        history["square"].append(each * each)
        history["sine"].append(np.sin(each))
    return sum(sum(values) for values in history.values()) * len(history)


def events(x):
    queue, total = [], 0.0
    for k in range(len(x)):
        heapq.heappush(queue, (x[k], k))
    while queue:
        time, k = heapq.heappop(queue)
        total = 0.9 * total + time * k
        if time < 2:
            heapq.heappush(queue, (time + 1 + x[k], k))
    return total


def cell_lists(x):
    cells = [[[] for _ in range(2)] for _ in range(3)]
    for k in range(len(x)):
        cells[int(x[k])][k % 2].append(k)
    return sum(x[i] * x[j] for row in cells for cell in row for i in cell for j in cell if i < j)


def by_label(x):
    totals, members = {"low": 0.0, "high": 0.0}, {"low": [], "high": []}
    for each in x:
        label = "high" if each > 0.9 else "low"
        totals[label] += each * each
        members[label].append(each)
    return totals["high"] * len(members["low"]) + sum(members["high"])


def ranked(x):
    found = [(np.sin(3 * x[k]), k) for k in range(len(x)) if x[k] > 0.85]
    found.sort(key=lambda pair: pair[0], reverse=True)
    return found[0][0] * found[-1][1] + sorted([pair[0] for pair in found])[1]


def measured(x):
    edges = [0.0, 0.5, 0.8, 1.0]
    nearest = edges[bisect.bisect(edges, x[0])]
    return math.fsum(each**3 for each in x) * nearest + math.dist(x[:2], (1, 2))


@pytest.mark.parametrize(
    "function", [moving_average, logged, events, cell_lists, by_label, ranked, measured]
)
def test_values_and_gradients(function):
    agrees(function, (X,), (X[::-1].copy() * 1.01,))
    check_gradient(function, X + np.arange(7) / 1000)


def test_collections_are_returned_as_themselves():
    def function(x):
        recent, history = deque([0.0, 1.0, 2.0, 3.0], 3), defaultdict(list)
        for each in x:
            recent.appendleft(each)
            history["in"].append(recent.pop())
            recent.extend([each, -each])
        return recent, history, {**history}, dict(history), isinstance(recent, deque)

    found, expected = lg.jit(function)(X), function(X)
    assert found == expected
    assert [*map(type, found)] == [*map(type, expected)]
    assert (found[0].maxlen, found[1].default_factory) == (3, list)


def test_an_empty_deque_raises():
    def function(x):
        queue = deque(each for each in x if each > 1)
        return queue.popleft()

    agrees(function, (X,), (X / 10,))


def test_a_heap_is_laid_out_as_in_python():
    def function(x):
        heap = [each for each in x if each > 0]
        heapq.heapify(heap)
        return heapq.heappushpop(heap, x[0]), heapq.heapreplace(heap, x[4]), heap

    agrees(function, (X,), (X - 0.8,), (-X,))


def test_bisection_places_ties():
    def function(a, x):
        return bisect.bisect_left(a, x), bisect.bisect_right(a, x), bisect.bisect(a, x, 1, 3)

    agrees(function, *((np.sort(X), x) for x in (0.0, 0.82, 9.0)))


def test_fsum_cancels_exactly():
    def function(x):
        return math.fsum(x)

    rows = [1e100, 1e50, 1, -1e100, -1e50], [1, np.inf, 2, np.inf, 3], [np.inf, -np.inf, 0, 0, 0]
    agrees(function, *((np.array(row, float),) for row in rows))


def test_fsum_of_a_short_list():
    def function(x):
        return math.fsum([1e100, x[0] ** 2, -1e100, 2, x[1]])

    agrees(function, (X,))
    check_gradient(function, X)


def test_a_cached_helper_can_call_compiled_code():
    slope = functools.cache(lambda n: lg.grad(lambda x: x**3)(float(n)))
    assert lg.jit(lambda x: x * slope(2))(2.0) == 24
    assert slope(2) == 12


def test_a_cached_helper_gives_what_its_cache_holds():
    draws = iter([2.0, 3.0, 5.0])

    @functools.cache
    def weights(n):
        return np.full(n, next(draws))

    compiled = lg.jit(lambda n: weights(n).sum())
    assert [compiled(2), compiled(2), compiled(4)] == [4, 4, 12]
    weights.cache_clear()
    assert compiled(2) == 10


def test_a_cached_helper_of_data_is_refused():
    square = functools.lru_cache(lambda x: x * x)

    def function(x):
        return square(x)  # here

    refused(function, 2.0, match="functools.cache", transform=lg.grad)


def test_a_missing_method_is_refused():
    def function(x):
        deque([x]).rotate()  # here

    refused(function, 2.0, match="deque.rotate")


def test_a_run_time_number_chooses_among_the_keys_of_a_dict():
    def tally(x):
        masses, totals = {1: 1.0, 6: 12.0, 8: 16.0}, {1: 0.0, 6: 0.0, 8: 0.0}
        for v in x:
            totals[int(v)] += masses[int(v)] * v
        return totals, masses.get(int(x[0]) + 2, -1.0), x[1] in masses

    agrees(tally, (np.array([6.5, 1.0, 8.2, 6.0]),), (np.array([1.5, 8.5, 1, 1]),), (np.zeros(4),))


def test_a_key_that_depends_on_the_data_cannot_be_added():
    def from_nothing(x):
        counts = {}
        for v in x:
            counts[int(v)] = 1  # here
        return counts

    def beyond(x):
        counts = {0: 0}
        counts[int(x[0])] = 1
        return counts

    refused(from_nothing, np.ones(50), match="cannot become a key of a dict")
    with pytest.raises(KeyError, match="cannot add one"):
        lg.jit(beyond)(np.ones(1))


def test_counter():
    def census(x):
        letters, signs = Counter("abca"), Counter(low=0, high=0)
        for v in x:
            signs["high" if v > 0 else "low"] += 1
        letters.subtract(c=2)
        return letters, letters["z"], signs, signs.total(), signs.most_common(1)

    agrees(census, (np.array([1.0, -2.0, 3.0]),), (-np.ones(3),), strict=True)


def test_statistics():
    def summaries(x):
        grown = [float(v) for v in x if v > 0]
        spreads = (
            statistics.stdev(grown),
            statistics.pvariance(x),
            statistics.variance([x[0], x[1]]),
        )
        return (
            statistics.mean(x),
            statistics.fmean(v * v for v in x),
            statistics.median(grown),
            spreads,
        )

    agrees(summaries, (np.array([1.0, -2.0, 3.5]),), (np.array([1.0, -2.0, -3.5]),), strict=True)


def test_filter():
    agrees(lambda x: (sum(filter(lambda v: v > 0.8, x)), list(filter(None, [0, 2]))), (X,))
