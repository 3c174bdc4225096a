"""Skewed nests give what their loops give, in every mode."""

import math
import re

import numpy as np
import pytest

import loopgrad as lg
from helpers import wavefronts as programs
from helpers.oracle import assert_same, check, check_gradient, normal
from helpers.wavefronts import INPUTS, arguments
from loopgrad.targets.cpu.target import Cpu

SMOOTH = [program for program, make in INPUTS.items() if make is not programs.strings]


@pytest.mark.parametrize("program", INPUTS)
def test_values(program, forced):
    check(program, *arguments(program), strict=False)
    assert forced


@pytest.mark.slow
@pytest.mark.parametrize("program", SMOOTH)
def test_gradients(program, forced, caplog):
    x, y = arguments(program)
    with caplog.at_level("INFO", "loopgrad"):
        gradient = lg.grad(program, (0, 1))(x, y)
    assert forced
    assert "NaN" not in caplog.text
    dx, dy, step = normal(*x.shape, seed=1), normal(*y.shape, seed=2), 1e-7
    above, below = (program(x + h * dx, y + h * dy) for h in (step, -step))
    slope = np.sum(gradient[0] * dx) + np.sum(gradient[1] * dy)
    assert slope == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("program", [programs.banded, programs.one_row, programs.nine_points])
def test_sizes_that_only_the_run_knows(program, forced):
    compiled = lg.jit(program, dynamic=True)
    for n, m in [(19, 21), (2, 3), (3, 40), (40, 3), (8, 8), (10, 9), (16, 17), (18, 18)]:
        assert_same(compiled(*arguments(program, n, m)), program(*arguments(program, n, m)))
    assert len(forced) == 1


def test_a_cell_keeps_its_bits(skewed, monkeypatch, tmp_path):
    def table(x, y):
        d = programs.start_table(x, y)
        for i in range(len(x)):
            for j in range(len(y)):
                before = programs.soft_minimum(d[i, j], d[i, j + 1], d[i + 1, j])
                d[i + 1, j + 1] = x[i] * y[j] + before
        return d

    x, y = normal(70), normal(90)
    found = lg.jit(table)(x, y)
    monkeypatch.setattr(Cpu, "simd_bytes", 0)
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path / "other"))
    np.testing.assert_array_equal(found, lg.jit(lambda x, y: table(x, y))(x, y))
    assert len(skewed) == 1


@pytest.mark.slow
def test_other_transformations(forced):
    x, y = arguments(programs.soft_dtw, 11, 12)
    gradient, direction = check_gradient(programs.soft_dtw, x, y), normal(11, seed=3)
    slope = lg.grad(programs.soft_dtw)
    curvature = (slope(x + 1e-6 * direction, y) - slope(x - 1e-6 * direction, y)) / 2e-6

    def modes(x):
        return {
            "forward": lg.jvp(lambda z: slope(z, y), (x,), (direction,))[1],
            "reverse": lg.grad(lambda z: slope(z, y) @ direction)(x),
            "mapped": lg.vmap(lambda z: slope(z, y))(np.stack([-x, x]))[1],
            "budgeted": lg.grad(programs.soft_dtw, memory="16KiB")(x, y),
        }

    expected = {
        "forward": curvature,
        "reverse": curvature,
        "mapped": gradient,
        "budgeted": gradient,
    }
    assert_same(lg.jit(modes)(x), expected, rtol=1e-6)


@pytest.mark.slow
def test_a_tolerance_loop_still_waits_for_its_derivative(forced):
    def solve(f):
        u, change = np.zeros_like(f), 1.0
        while change > 1e-10:
            change = 0.0
            for i in range(1, len(u) - 1):
                for j in range(1, u.shape[1] - 1):
                    new = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + f[i, j]) / 5
                    change = max(change, abs(new - u[i, j]))
                    u[i, j] = new
        return u

    # At zero the value has converged after one sweep. The system is symmetric.
    found = lg.grad(lambda f: solve(f).sum())(np.zeros((11, 12)))
    assert_same(found, solve(np.ones((11, 12))), rtol=1e-7)
    assert forced


def test_every_way_to_keep_the_best_cell(forced):
    def sweep(x):
        u = np.zeros((len(x) + 1, x.shape[1] + 1))
        first = last = restarted = -1.0
        first_at = last_at = latest = -1
        lowest, total = np.float64(9.0), 0.0
        for i in range(len(x)):
            for j in range(x.shape[1]):
                u[i + 1, j + 1] = 0.5 * (u[i, j + 1] + u[i + 1, j]) + 1
                if x[i, j] > first:
                    first, first_at = x[i, j], 100 * i + j
                if j > 1 and x[i, j] >= last:
                    last, last_at = x[i, j], 100 * i + j
                restarted, lowest = max(x[i, j], restarted), np.minimum(lowest, x[i, j])
                if x[i, j] == 2:
                    latest, total = 100 * i + j, total - u[i + 1, j + 1]
        return first, first_at, last, last_at, restarted, lowest, latest, total

    compiled, rng = lg.jit(sweep), np.random.default_rng(0)
    for holes in (0, 0, 1, 3, 20, 100, 400):
        x = rng.integers(-3, 4, (19, 6)).astype(float)
        x.flat[rng.integers(0, x.size, holes)] = np.nan
        assert_same(compiled(x), sweep(x), strict=False)
    assert forced


def test_the_first_error_is_the_loops_own(forced):
    def sweep(x, picks, weights, n):
        u = np.ones((20, 12))
        for i in range(1, n):
            for j in range(1, 12):
                u[i, j] = weights[picks[i, j]] * u[i - 1, j] + u[i, j - 1] / float(j) + 0 * i
                u[i, j] += 7 // int(x[i, j])
        return u

    compiled, weights = lg.jit(sweep), normal(3)
    x, picks = np.ones((20, 12)), np.full((20, 12), -1)
    x[0], picks[:, 0] = 0, 10**15  # No cell reads these.
    assert_same(compiled(x, picks, weights, 20), sweep(x, picks, weights, 20))
    with pytest.raises(IndexError, match="size 20"):
        compiled(x, picks, weights, 10**12)
    x[10, 11], picks[11, 1] = 0, 10**15  # The second is on an earlier diagonal.
    with pytest.raises(ZeroDivisionError):
        compiled(x, picks, weights, 20)
    picks[10, 11] = 3
    with pytest.raises(IndexError, match="size 3"):
        compiled(x, picks, weights, 20)
    assert_same(compiled(x, picks, weights, 10), sweep(x, picks, weights, 10))
    assert len(forced) == 1


def test_what_is_no_wavefront_stays(forced):
    def sweeps(x):
        wraps, far, fed, spread = (x.copy() for _ in range(4))
        for i in range(1, 12):
            for j in range(12):
                wraps[i, j] = wraps[i, j - 1] - wraps[i - 1, j]
        for i in range(1, 12):
            for j in range(1, 12):
                far[i, j] = far[i, j - 1] - far[i - 1, 11 - j]
        total = 0.0
        for i in range(1, 12):
            for j in range(1, 12):
                fed[i, j] = np.sin(fed[i, j - 1] - fed[i - 1, j] + total)
                total += fed[i, j]
        for i in range(1, 11):
            for j in range(1, 11):
                spread[i, j] = np.sin(spread[i, j - 1] - spread[i - 1, j])
                spread[i + 1, j - 1] += spread[i, j]
        return wraps, far, fed, spread

    check(sweeps, normal(12, 12), rtol=1e-7)
    assert not forced


def test_a_nest_that_would_not_gain_stays(skewed):
    for n, m in [(4, 5), (2, 5000), (5000, 2)]:
        lg.jit(programs.dtw, dynamic=False).lower(*arguments(programs.dtw, n, m)).text("scheduled")
    lg.jit(programs.features).lower(normal(99, 500), normal(99, 500)).text("scheduled")
    assert not skewed


def test_a_profile_names_both_loops(skewed):
    profile = lg.grad(programs.dtw).profile(*arguments(programs.dtw, 100, 100))
    assert [(x.is_backward, x.skewed) for x in profile.loops] == [(0, 1), (0, 1), (1, 1)]


def test_buffers_do_not_grow_with_a_tables_width(skewed):
    def buffers(program, n, m):
        text = lg.jit(program).lower(*arguments(program, n, m)).text("scheduled")
        shapes = re.findall(r"memref.alloc\(\) : memref<([\dx]+)x[fi]", text)
        return sorted(math.prod(map(int, shape.split("x"))) for shape in shapes)

    assert buffers(programs.two_rows, 3000, 3000)[-2] < 4000  # The last is its `start_table`.
    *others, table = buffers(programs.fast_sweeping, 34, 30_000)
    assert sum(n for n in others if n < table) < table / 10
    assert len(skewed) == 2


@pytest.mark.slow
def test_a_small_batch_is_skewed(forced):
    xs, y = normal(2, 19), normal(21)
    found = lg.jit(lg.vmap(lambda x: programs.banded(x, y)), target="avx2")(xs)
    assert_same(found, np.array([programs.banded(x, y) for x in xs]))
    assert forced
