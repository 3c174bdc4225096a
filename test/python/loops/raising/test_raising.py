"""Raised nests give what their loops give, in every mode, and store no more."""

import math
import re

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import assert_same, check, normal
from helpers.raised_programs import PROGRAMS, SIDE, masks, temporaries
from loopgrad.loops.raising import nests

A, B = normal(SIDE, SIDE), normal(SIDE, SIDE, seed=1)


def summed(program):
    return lambda a, b: np.sum(np.sin(program(a, b)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_values(program, outcomes):
    check(program, A, B)
    assert outcomes and not any(outcomes)


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients(program, outcomes, caplog):
    with caplog.at_level("INFO", "loopgrad"):
        check_reverse(summed(program), A, B)
    assert outcomes and not any(outcomes)
    assert "careful" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("target", ["opencl", "npu"])
def test_accelerators(target, outcomes):
    def both(a, b):
        out = np.zeros_like(a)
        for i in range(SIDE):
            for j in range(SIDE):
                top = a[i, 0]
                for k in range(i + 1):
                    out[i, j] += a[i, k] * b[k, j]
                    top = max(top, b[j, k])
                out[i, j] -= top
        return out

    check(both, np.float32(A), np.float32(B), target=target)
    assert outcomes == [None]


def test_a_triple_loop_is_the_kernel_of_a_product():
    def loops(a, b):
        c = np.zeros((40, 60))
        for k in range(50):
            for j in range(60):
                for i in range(40):
                    c[i, j] += a[i, k] * b[k, j]
        return c

    def code(function):
        text = lg.jit(function).lower(normal(40, 50), normal(50, 60)).text("scheduled")
        return [re.sub(r"%\w+", "", line) for line in text.splitlines() if "sched." in line]

    assert code(loops) == code(lambda a, b: a @ b)


def test_near_misses_stay_loops(outcomes):
    def misses(x):
        y, z, scratch, total, last = x.copy(), x.copy(), np.zeros(2), 0.0, 0.0
        for i in range(1, len(x)):
            y[i] += y[i - 1]
        for i in range(len(x)):
            z[i] = z[len(x) - 1 - i] * 2
        for i in range(len(x)):
            total += x[i]
            z[i] += total
        for i in range(len(x)):
            if x[i] > 0:
                scratch[0] = x[i]
            y[i] *= scratch[0]
        for i in range(len(x)):
            z[i] -= last
            last = z[i]
        return y, z

    check(misses, normal(100))
    assert len(outcomes) == 5 and all(outcomes)


def test_ties_and_nan_go_as_in_python(outcomes):
    def extremes(x):
        low, high, fresh, first, last, again = 0.0, -np.inf, 0.0, -1, -1, -1
        for i, row in enumerate(x):
            for j, value in enumerate(row):
                if value < low:
                    low, first = value, 10 * i + j
                if value >= high:
                    high, last = value, 10 * i + j
                if not fresh > value:
                    fresh, again = value, 10 * i + j
        return low, high, fresh, first, last, again

    compiled, x = lg.jit(extremes), np.round(normal(10, 10))
    for place in [(), (3, 4), (9, 9), 9, slice(None)]:
        y = x.copy()
        y[place] = np.nan if place != () else y
        assert_same(compiled(y), extremes(y), strict=False)
    assert outcomes == [None]
    slopes = lg.grad(lambda x: extremes(x)[0] + 2 * extremes(x)[1])(x).ravel()
    expected = np.zeros(100)
    expected[list(extremes(x)[3:5])] = 1, 2
    assert_same(slopes, expected)


def test_run_time_bounds_and_their_errors(outcomes):
    def window(x, y, start, stop, width):
        total = 0.0
        for i in range(start, stop):
            for j in range(width):
                total += math.sqrt(y[j] + 5) * x[i + j]
        return total

    compiled, x, y = lg.jit(window), normal(100), normal(20)
    for bounds in [(0, 80, 20), (3, 4, 1), (-30, 50, 20), (0, 500, 0), (7, 2, 999), (0, 9, -3)]:
        assert compiled(x, y, *bounds) == pytest.approx(window(x, y, *bounds))
    y[5] = -9
    for bounds, error, message in [
        ((0, 80, 20), ValueError, "math domain"),
        ((97, 99, 20), IndexError, "size 100"),
        ((0, 99, 5), IndexError, "size 100"),
        ((0, 99, 30), ValueError, "math domain"),
    ]:
        with pytest.raises(error, match=message):
            compiled(x, y, *bounds)
    assert outcomes == [None]


def test_a_check_fails_even_if_its_sum_would_hide_it(outcomes):
    def logistic(x, rows, divisors):
        total, whole = 0.0, 0
        for i in range(len(rows)):
            if divisors[i] != 0:
                whole += rows[i] // divisors[i]
                total += 1 / (1 + math.exp(x[rows[i]]))
        return total, whole

    compiled, x, rows, divisors = lg.jit(logistic), normal(9), np.arange(90) % 9, np.arange(90) % 3
    x[0], rows[3] = 1000, 77  # Both are masked.
    assert_same(compiled(x, rows, divisors), logistic(x, rows, divisors), strict=False)
    x[2], rows[4] = 1000, 77
    with pytest.raises(OverflowError):
        compiled(x, rows, divisors)
    rows[1] = -10
    with pytest.raises(IndexError):
        compiled(x, rows, divisors)
    assert outcomes == [None]


def test_a_product_overflows_only_if_the_loop_does(outcomes):
    def product(x):
        found = 1.0
        for factor in x:
            found *= factor
        return found

    check(product, np.tile([1e200, 1e-200], 128), strict=False)
    assert outcomes == [None]


def test_rows_of_a_dynamic_program(outcomes):
    def knapsack(values, weights):
        best = np.zeros((len(values) + 1, 100))
        for i in range(len(values)):
            for room in range(100):
                best[i + 1, room] = best[i, room]
                if weights[i] <= room:
                    taken = best[i, room - weights[i]] + values[i]
                    best[i + 1, room] = max(best[i, room], taken)
        return best

    check(knapsack, normal(6) ** 2, np.array([30, 0, 99, 250, 41, 7]))
    assert [bool(reason) for reason in outcomes] == [True, False]


def triangular(b, a):
    c = np.zeros_like(b)
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(i + 1):
                c[i, j] += a[i, k] * b[k, j]
    return c


@pytest.mark.slow
def test_a_masked_term_adds_nothing(outcomes):
    a, b = np.where(np.tri(32), normal(32, 32), np.nan), normal(32, 20)
    check(triangular, b, a)
    b[-1, 3] = np.inf
    check(triangular, b, a)
    by_b, by_a = lg.grad(lambda b, a: np.sum(triangular(b, a)[:-1]), (0, 1))(b, a)
    used = np.tri(32, dtype=bool) & (np.arange(32) < 31)[:, None]
    assert_same(by_b, np.outer(np.where(used, a, 0).sum(0), np.ones(20)))
    assert_same(by_a, np.where(used, b.sum(1), 0))
    assert outcomes[:2] == [None, None]


def mixture(x, centres):
    shares, total, best, where = np.zeros(len(centres)), 0.0, -np.inf, -1
    logs, flat = np.empty(len(x)), np.empty(2 * len(x))
    for i in range(len(x)):
        weights = np.exp(-np.sum((x[i] - centres) ** 2, axis=1) / 8)
        logs[i] = math.log(weights.sum())
        shares += weights / weights.sum()
        total += logs[i]
        for k in range(2):
            flat[k * len(x) + i] = weights[k]
        if logs[i] > best:
            best, where = logs[i], i
    return (
        np.sum(np.sin(shares))
        + np.sum(logs**2)
        + total
        + best * where
        + flat @ np.arange(len(flat))
    )


@pytest.mark.slow
@pytest.mark.parametrize("rows", [64, 59])
def test_blocks_of_rows(rows, outcomes, monkeypatch):
    monkeypatch.setattr(nests, "_LARGE", 200)
    monkeypatch.setattr(nests, "_BLOCK", 100)
    x, centres = normal(rows, 6), normal(60, 6)
    check_reverse(mixture, x, centres)
    assert outcomes == [None]
    assert f"{rows}x60" not in lg.jit(mixture).lower(x, centres).text("differentiated")


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gradient_does_not_store_the_pairs(dynamic, outcomes):
    def density(x, y):
        total = 0.0
        for u in x:
            total += math.log(sum(math.exp(-((u - v) ** 2)) for v in y))
        return total

    gradient = lg.jit(lg.grad(density), dynamic=dynamic)
    text = gradient.lower(normal(3000), normal(2000)).text("differentiated")
    shapes = {tuple(shape.split("x")) for shape in re.findall(r"tensor<([\d?x]+)xf64>", text)}
    assert "scf.for" in text and "diff.push" not in text and outcomes == [None]
    assert all(len(shape) < 3 and shape != ("3000", "2000") for shape in shapes)


@pytest.mark.slow
def test_other_transformations(outcomes):
    loss, direction = summed(masks), normal(SIDE, SIDE, seed=2)

    def along(t):
        return loss(A + t * direction, B)

    step = 1e-5
    curvature = (along(step) - 2 * along(0.0) + along(-step)) / step**2
    assert lg.taylor(along, 0.0, 2)[2] == pytest.approx(curvature, rel=1e-3)
    batch = lg.vmap(temporaries, (0, None))(np.stack([A, B]), B)
    assert_same(batch, np.stack([temporaries(A, B), temporaries(B, B)]))
    assert outcomes and not any(outcomes)


@pytest.mark.slow
def test_a_nest_in_a_time_loop_under_a_budget(outcomes):
    def heat(u, steps):
        for _ in range(steps):
            v = u.copy()
            for i in range(1, SIDE - 1):
                for j in range(1, SIDE - 1):
                    v[i, j] += 0.1 * np.sin(u[i - 1, j] + u[i, j + 1] - 2 * u[i, j])
            u = v
        return np.sum(u * u)

    check_reverse(heat, A, 50)
    assert [bool(reason) for reason in outcomes] == [True, False]
    assert_same(lg.grad(heat, memory="16KiB")(A, 50), lg.grad(heat)(A, 50))


@pytest.mark.slow
def test_kinks_and_tolerances_are_found_first(outcomes):
    def squares(x):
        sizes = np.empty(100)
        for i in range(100):
            sizes[i] = abs(x[i]) if i % 2 else math.sqrt(x[i] * x[i])
        return np.sum(sizes**2)

    assert_same(lg.jvp(lg.grad(squares), (np.zeros(100),), (np.ones(100),))[1], np.full(100, 2.0))
    assert None in outcomes

    def solve(f):
        u, change = np.zeros(100), 1.0
        while change > 1e-10:
            v, change = np.empty(100), 0.0
            for i in range(100):
                v[i] = 0.5 * u[i] + f[i]
                change = max(change, abs(v[i] - u[i]))
            u = v
        return np.sum(u)

    outcomes.clear()
    assert_same(lg.grad(solve)(np.zeros(100)), np.full(100, 2.0), rtol=1e-8)
    assert None in outcomes
