"""The gradient of an independent loop is right, is parallel, and stores one iteration."""

import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from helpers import independent_programs as programs
from helpers.differences import check_reverse
from helpers.independent_programs import PROGRAMS, X
from helpers.oracle import assert_same, normal
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.ir.types import is_tape
from loopgrad.loops.dependence.roles import analyze

QUICK = (programs.paths_with_a_barrier, programs.particles_in_place, programs.nearest_and_last)


def outer_loops(function, *args):
    """For each outermost counted loop: whether it is independent, and carries no tape or stack."""
    text = function.lower(*args).text("differentiated")
    with compiling():
        module = ir.Module.parse(text)
        loops = walk.find(walk.body(walk.functions(module.operation)["entry"]), "scf.for")
        return [
            analyze(op).is_independent and not any(map(is_tape, walk.results(op)))
            for op in loops
            if not list(walk.enclosing(op))
        ]


def orbits(x, n):
    total = 0.0
    for start in x:
        y = start
        for _ in range(n):
            y = 0.999 * y + 0.001 * np.sin(y + start)
        total += y
    return total


@pytest.mark.parametrize(
    "program", [pytest.param(f, marks=[] if f in QUICK else pytest.mark.slow) for f in PROGRAMS]
)
def test_gradient(program):
    check_reverse(program, X, 6)


@pytest.mark.parametrize("program", [programs.sparse_rows, programs.particles_in_place])
def test_both_loops_are_independent(program):
    assert outer_loops(lg.grad(program), X, 6) == [True, True]


def test_one_loop_gives_a_sum_and_its_gradient():
    assert outer_loops(lg.value_and_grad(programs.paths_with_a_barrier), X, 6) == [True]


def squared_errors(x, n):
    out = np.zeros((len(x) + 1, 2))
    for i in range(len(x)):
        y = x[i, 0]
        for _ in range(n):
            y = np.sin(y * x[0, 1])
        out[i, 0], out[i, 1] = y, y * x[i, 2]
    return np.mean((out - np.array([0.1, 0.2])) ** 2 * np.arange(len(out))[:, None]) + x[1, 1]


def pixels(x, n):
    image, glow = np.zeros((9, 40)), 0.0
    for row in range(8):
        for column in range(40):
            y = x[column, 0] * x[row, 1]
            for _ in range(n):
                y = np.sin(y + x[0, 2])
            image[row, column] = y
            glow += y * y
    return np.mean((image - np.arange(40) / 40) ** 2) + glow / 100


def final_positions(x, n):
    out = np.empty_like(x)
    for i, start in enumerate(x):
        y = start
        for _ in range(n):
            y = np.sin(y * x[0, 1] + start[::-1])
        out[i] = y
    return np.sum((out - programs.NOISE[:, 2:5]) ** 2 * np.arange(3) * np.arange(40)[:, None]) / 40


def rows_with_a_nonlinear_sum(x, n):
    image, total = np.zeros((8, 40)), 0.0
    for row in range(8):
        light = 0.0
        for column in range(40):
            y = x[column, 0] * x[row, 1]
            for _ in range(n):
                y = np.sin(y + x[0, 2])
            image[row, column] = y
            light += y
        total += np.cos(light / 9)
    return np.sum(np.tanh(image)) + total


def calibration(x, n):
    return (orbits(x[:, 0], n) * x[0, 1] - 1) ** 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", [calibration, squared_errors, pixels, final_positions, rows_with_a_nonlinear_sum]
)
def test_one_loop_serves_a_loss_that_is_not_linear(program):
    assert outer_loops(lg.value_and_grad(program), X, 6) == [True]
    check_reverse(program, X, 6)


def test_no_iteration_wins():
    gradient = lg.grad(programs.nearest_and_last)(X, 0)
    expected = np.zeros_like(X)
    expected[0] = X[0, 1], 10 + X[0, 0], 1
    assert_same(gradient, expected)


def test_only_one_iteration_is_stored():
    x = normal(50)
    stored = lg.grad(orbits).lower(x, 100).text("differentiated")
    assert "tensor<?xf64>" in stored
    assert "tensor<50x?xf64>" not in stored


@pytest.mark.slow
def test_a_long_iteration_keeps_its_budget():
    x = normal(40)
    profile = lg.grad(orbits, memory="256KiB").profile(x, 20_000)
    assert 0 < profile.budgets[0].peak_bytes <= 256 << 10
    assert_same(profile.result, lg.grad(orbits)(x, 20_000))


@pytest.mark.slow
@pytest.mark.parametrize("program", [programs.paths_with_a_barrier, programs.particles_in_place])
def test_short_iterations_take_no_checkpoints(program):
    profile = lg.grad(program, memory="64MiB").profile(X, 6)
    assert not any(loop.steps for budget in profile.budgets for loop in budget.loops)
    assert_same(profile.result, lg.grad(program)(X, 6))


@pytest.mark.slow
def test_the_default_budget_rescues_a_long_iteration(monkeypatch):
    x = normal(33)
    monkeypatch.setenv("LOOPGRAD_MEMORY", "1MiB")
    gradient = lg.grad(orbits)
    found = gradient(x, 200_000)
    assert gradient.profile(x, 200_000).budgets[0].peak_bytes <= 1 << 20
    assert_same(
        found,
        lg.jvp(
            lambda y: lg.vmap(orbits, (0, None))(y, 200_000), (x[:, None],), (np.ones((33, 1)),)
        )[1],
    )


@pytest.mark.slow
def test_a_budget_leaves_the_loops_of_a_step_independent():
    program = programs.steps_of_a_crowd
    profile = lg.grad(program, memory="8KiB").profile(X, 50)
    (loop,) = profile.budgets[0].loops
    assert loop.steps == 50
    assert_same(profile.result, lg.grad(program)(X, 50))


@pytest.mark.slow
@pytest.mark.parametrize("program", [programs.particles_in_place, programs.nearest_and_last])
def test_second_order(program):
    d, slope = normal(40, 3, seed=1), lg.grad(program)

    def products(x, n):
        forward = lg.jvp(lambda y: slope(y, n), (x,), (d,))[1]
        return forward, lg.grad(lambda y: np.sum(slope(y, n) * d))(x)

    expected = (slope(X + 1e-6 * d, 6) - slope(X - 1e-6 * d, 6)) / 2e-6
    for found in lg.jit(products)(X, 6):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_the_pairs_of_each_step_are_not_stored():
    def crowd(x, n):
        for _ in range(n):
            x = x + np.tanh(x[:, None] - x).mean(axis=1)
        return np.sum(x**3)

    x = normal(300)
    assert sum(each.bytes for each in lg.grad(crowd).profile(x, 3).stored) <= 4 * x.nbytes
    check_reverse(crowd, x, 3)


@pytest.mark.slow
def test_a_masked_sum_under_vmap_stores_nothing():
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i):
                gap = x[i] - x[j]
                if gap > 0:
                    total += np.sqrt(gap)
        return total

    def loss(xs):
        return np.sum(np.sin(lg.vmap(energy)(xs)))

    xs = normal(16, 12)
    assert "diff.tape" not in lg.grad(loss).lower(xs).text("differentiated")
    expected = [np.cos(energy(x)) * lg.grad(energy)(x) for x in xs]
    assert_same(lg.grad(loss)(xs), np.array(expected))
