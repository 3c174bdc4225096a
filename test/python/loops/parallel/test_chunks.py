"""Loops on threads give the serial loop's results, and the same bits on any number of threads."""

import copy
import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad.runtime import load


def task_loops(compiled, *args):
    return compiled.lower(*args).text("scheduled").count("loop.threads")


def pairs(x):
    forces = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            gap = x[i] - x[j]
            push = gap / (gap @ gap + 1)
            forces[i] += push
            forces[j] -= push
    return np.sum(forces**2)


def orbits(rates):
    total, longest = 0.0, 0
    for rate in rates:
        x, steps = 1.0, 0
        while x < 20:
            x, steps = x * (1.1 + 0.05 * math.sin(rate * x)), steps + 1
        total, longest = total + x, max(longest, steps)
    return total * longest


def nearest(x):
    best, where = np.inf, -1
    for i in range(len(x)):
        gap = 0.0
        while gap < abs(x[i]):
            gap += 0.5
        if gap < best:
            best, where = gap, i
    return where


def histogram(x, counts):
    for value in x:
        counts[int(math.tanh(value) * 50)] += 1


def several(x, rates, samples, counts):
    histogram(samples, counts)
    return pairs(x), orbits(rates), nearest(rates)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    given = normal(150, 3), normal(500), normal(50_000), np.zeros(100, np.int32)
    theirs = copy.deepcopy(given)
    expected, found = several(*theirs), []
    for threads in "1237":
        monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
        for _ in range(3):
            ours = copy.deepcopy(given)
            found.append((*lg.jit(several)(*ours), *ours[-1]))
    assert task_loops(lg.jit(several), *given) == 4
    assert_same(found[0], (*expected, *theirs[-1]), strict=False)
    assert len(set(found)) == 1


def sparse_product(x, values, columns, starts):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        for k in range(starts[row], starts[row + 1]):
            y[row] += values[k] * x[columns[k]]
    return y @ y


def sparse_matrix(rows, columns):
    rng = np.random.default_rng(0)
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 40, rows))])
    return normal(starts[-1]), rng.integers(-columns, columns, starts[-1]), starts


def solves(a, b):
    total = 0.0
    for matrix, side in zip(a, b, strict=True):
        total += np.sum(np.tanh(np.linalg.solve(matrix, side)))
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (pairs, [normal(150, 3)]),
        (orbits, [normal(300) / 10]),
        (sparse_product, [normal(400), *sparse_matrix(1000, 400)]),
        (solves, [normal(40, 20, 20) + 9 * np.eye(20), normal(40, 20)]),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_gradients_are_on_threads_too(function, args, monkeypatch):
    found = []
    for threads in "13":
        monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
        found.append(lg.grad(function)(*args))
    np.testing.assert_array_equal(*found)
    assert task_loops(lg.grad(function), *args)
    check_gradient(function, *args, rtol=1e-5)


@pytest.mark.slow
def test_a_few_chunks_of_large_kernels_give_the_same_bits_in_turn_as_at_once(monkeypatch):
    def settled(rows, count):
        total = 0.0
        for k in range(count):
            x = rows[k]
            while x[0] > 0.5:
                x = np.tanh(x)
            total += x.sum()
        return total

    rows, found = normal(9, 100_000), []
    rows[:, 0] = 0.6
    for threads in "27":
        monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
        found.append([lg.jit(settled)(rows, count) for count in (0, 3, 9)])
    assert task_loops(lg.jit(settled), rows, 9) == 1
    assert found[0] == found[1]
    assert_same(found[0], [settled(rows, count) for count in (0, 3, 9)], strict=False)


def strided(out, x, first, end, step, repeats):
    total = -0.0
    for _ in range(repeats):
        for i in range(first, end, step):
            y = x[i]
            while y * y > 0.01:
                y *= 0.5
            out[i] += y
            total += y
    return total


def test_any_bounds_at_run_time_give_the_serial_result():
    x = normal(9000)
    for bounds in [(0, 0, 1), (5, 3, 1), (7, 8, 1), (0, 63, 1), (3, 9000, 1), (8999, -1, -7)]:
        check(strided, np.ones(9000), x, *bounds, 2, strict=False)
    assert np.signbit(lg.jit(strided)(np.ones(9000), np.full(9000, -0.0), 0, 9000, 1, 1))


def test_a_loop_may_be_longer_than_the_array_that_it_reads():
    def halved(x, first, end):
        total = 0.0
        for i in range(first, end):
            y = x[i]
            while y > 1:
                y /= 2
            total += y
        return total

    x = np.full(200, 4.0)
    assert task_loops(lg.jit(halved), x, 0, 5)
    assert lg.jit(halved)(x, -200, 200) == 400
    with pytest.raises(IndexError, match="index 200 is out of bounds"):
        lg.jit(halved)(x, 0, 10**12)


def deposit(grid, x, count):
    for k in range(count):
        grid[int(abs(x[k]) * 100)] += math.exp(-x[k] * x[k])


@pytest.mark.slow
def test_a_sum_in_a_large_argument_touches_only_its_own_elements():
    x = normal(200_000)
    for count in (0, 3, len(x)):
        ours, theirs = np.full(9000, -0.0), np.full(9000, -0.0)
        lg.jit(deposit)(ours, x, count)
        deposit(theirs, x, count)
        assert_same(ours, theirs)
        assert np.array_equal(np.signbit(ours), np.signbit(theirs))
    text = lg.jit(deposit).lower(ours, x, 3).text("scheduled")
    assert "loop.threads" in text and "sched.journal" in text


@pytest.mark.slow
def test_a_long_float32_sum_is_no_less_accurate():
    def total(x):
        found = np.float32(0)
        for value in x:
            while value > 1:
                value /= 2
            found += value
        return found

    x = np.random.default_rng(0).random(300_000, np.float32)
    exact = x.sum(dtype=np.float64)
    assert task_loops(lg.jit(total), x)
    assert abs(lg.jit(total)(x) - exact) <= abs(np.cumsum(x)[-1] - exact)


@pytest.mark.slow
def test_an_artifact_runs_its_tasks(tmp_path):
    x = normal(150, 3)
    lg.jit(pairs).export(tmp_path / "pairs.lgx", x)
    assert load(tmp_path / "pairs.lgx")(x) == lg.jit(pairs)(x)


def normalized(values, starts, ends):
    out = np.zeros_like(values)
    for row in range(len(starts)):
        total = 1.0
        for k in range(starts[row], ends[row]):
            total += abs(values[k] + out[k])
        for k in range(starts[row], ends[row]):
            out[k] = values[k] / total
    return out


@pytest.mark.slow
def test_segments_run_at_once_only_if_they_do_not_overlap(monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "3")
    values, _, bounds = sparse_matrix(1500, 1)
    starts, ends = bounds[:-1].astype(np.int32), bounds[1:]
    assert task_loops(lg.jit(normalized), values, starts, ends) == 1
    for first, last in [
        (starts, ends),
        (starts, ends - 1),
        (starts, np.minimum(ends + 9, len(values))),
        (starts[::-1].copy(), ends[::-1].copy()),
        (starts % 100, starts % 100 + np.int64(20)),
        (starts - 300, ends - 300),
    ]:
        check(normalized, values, first, last)


@pytest.mark.slow
def test_the_gradient_by_a_sparse_matrix_needs_no_copies_of_it():
    args = normal(50), *sparse_matrix(1500, 50)
    text = lg.grad(sparse_product, argnums=1).lower(*args).text("scheduled")
    assert "loop.threads" in text and f"x{len(args[1])}x" not in text
    check_gradient(sparse_product, *args, argnums=1)
