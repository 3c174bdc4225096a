"""Loops that are tiled in time give what they gave before. Tiles are forced on small arrays."""

import numpy as np
import pytest

import loopgrad as lg
from helpers import time_loops
from helpers.time_loops import PROGRAMS, laplacian, summed_loss, wave, wave_in_a_box

TILED = "time-tiles: 4,256"


@pytest.fixture
def run(monkeypatch):
    """Call a new compile of a function, under some choices and on some threads."""

    def call(function, *args, choices=TILED, threads=3, **options):
        monkeypatch.setenv("LOOPGRAD_CHOICES", choices)
        monkeypatch.setenv("LOOPGRAD_NUM_THREADS", str(threads))
        return lg.jit(function, **options)(*args)

    return call


def fields(shape=(150, 37)):
    rng = np.random.default_rng(0)
    return rng.random(shape), 0.05 + 0.1 * rng.random(shape)


def taken(function, *args):
    return [x.knobs for x in lg.list_choices(function, *args) if x.key.startswith("time-tiles")]


def squared(program):
    return lambda u, c, steps: np.sum(program(u, c, steps) ** 2)


def quick_first(programs, count):
    slow = [pytest.param(each, marks=pytest.mark.slow) for each in programs[count:]]
    return [*programs[:count], *slow]


@pytest.mark.parametrize("program", quick_first(PROGRAMS, 6))
def test_each_element_has_the_bits_that_numpy_gives(run, program):
    u, c = fields()
    np.testing.assert_array_equal(run(program, u, c, 11), program(u, c, 11))
    assert "loop.tiled" in lg.jit(program).lower(u, c, 11).text("scheduled")


@pytest.mark.parametrize("program", quick_first([PROGRAMS[k] for k in (0, 2, 3, 4, 5)], 1))
def test_gradients_keep_their_bits(run, program):
    gradient, args = lg.grad(squared(program), argnums=(0, 1)), (*fields(), 11)
    np.testing.assert_array_equal(run(gradient, *args), run(gradient, *args, choices="all: none"))


def test_planes_are_cut_into_strips(run):
    args = *fields((64, 20, 12)), 11
    np.testing.assert_array_equal(run(wave_in_a_box, *args), wave_in_a_box(*args))


@pytest.mark.slow
def test_a_profile_counts_each_line_of_a_plane_once(monkeypatch):
    monkeypatch.setenv("LOOPGRAD_CHOICES", TILED)
    kernels = lg.jit(wave_in_a_box).profile(*fields((64, 20, 12)), 11).kernels
    stencil = max(kernels, key=lambda each: each.flops)
    assert stencil.calls == 11 * 62 * 18 and stencil.seconds > 0


@pytest.mark.slow
def test_strips_serve_a_gradient_under_a_budget(run):
    u, c = fields((64, 20, 12))
    budgeted = lg.grad(squared(wave_in_a_box), argnums=1, memory=12 * u.nbytes)
    expected = run(budgeted, u, c, 20, choices="all: none")
    np.testing.assert_array_equal(run(budgeted, u, c, 20), expected)


@pytest.mark.slow
def test_a_replay_is_tiled_and_gives_the_same_gradient(run):
    u, c = fields()
    budgeted = lg.grad(squared(wave), argnums=1, memory=12 * u.nbytes)
    expected = run(budgeted, u, c, 30, choices="all: none")
    np.testing.assert_array_equal(run(budgeted, u, c, 30), expected)
    assert lg.jit(budgeted).lower(u, c, 30).text("scheduled").count("loop.tiled") == 2


def test_a_sum_in_each_step_depends_on_neither_threads_nor_tiles(run):
    args = *fields(), 11
    found = run(summed_loss, *args, threads=1)
    assert found == run(summed_loss, *args, choices="time-tiles: 8,16384", threads=5)
    assert found == pytest.approx(summed_loss(*args), rel=1e-13)


def test_a_failed_step_leaves_the_argument_as_it_was(run):
    def heat(u, weights, steps):
        for t in range(steps):
            u[1:-1, 1:-1] += weights[t] * laplacian(u)

    (u, _), (expected, _), weights = fields(), fields(), np.full(9, 0.1)
    with pytest.raises(IndexError):
        run(heat, u, weights, 10)
    np.testing.assert_array_equal(u, expected)
    run(heat, u, weights, 9), heat(expected, weights, 9)
    np.testing.assert_array_equal(u, expected)


@pytest.mark.slow
def test_a_batch_of_directional_derivatives(run):
    def slopes(us, c):
        return lg.vmap(lambda u: lg.jvp(lambda x: wave(u, x, 9), (c,), (u,))[1])(us)

    u, c = fields()
    us = np.stack([u, c, u * c])
    np.testing.assert_array_equal(run(slopes, us, c), run(slopes, us, c, choices="all: none"))


def test_only_arrays_that_leave_the_cache_are_tiled():
    small, large = np.zeros((256, 256), np.float32), np.zeros((6000, 6000), np.float32)
    assert taken(wave, small, small, 100) == []
    (knobs,) = taken(wave, large, large, 100)
    assert int(knobs.split(",")[0]) > 1


def test_rows_that_depend_on_distant_rows_are_not_tiled():
    def halves(u, steps):
        for _ in range(steps):
            u = u + np.roll(u, len(u) // 2, 0)
        return u

    assert taken(halves, np.zeros((6000, 6000), np.float32), 100) == ["none"]


def test_the_walls_of_a_square_are_not_copies_of_each_other():
    def heat(u, steps):
        u = u.copy()
        for _ in range(steps):
            u[1:-1, 1:-1] += 0.1 * laplacian(u)
            u[:, 0] = u[0] = 0
        return u

    assert "memref.copy" not in lg.jit(heat).lower(np.zeros((1000, 1000)), 9).text("scheduled")


@pytest.mark.slow
def test_the_gradient_of_a_nonlinear_stencil_is_tiled_too():
    def burgers(u, steps):
        for _ in range(steps):
            u, middle = u.copy(), u[1:-1, 1:-1]
            slopes = u[2:, 1:-1] - u[:-2, 1:-1] + u[1:-1, 2:] - u[1:-1, :-2]
            u[1:-1, 1:-1] += 0.1 * (laplacian(u) - middle * slopes)
        return np.sum(u * u)

    lowered = lg.grad(burgers).lower(np.zeros((20_000, 1000), np.float32), 9)
    assert lowered.text("scheduled").count("loop.tiled") == 2


@pytest.mark.slow
def test_code_for_run_time_sizes_has_tiles_only_if_it_has_seen_a_large_array():
    general = lg.jit(wave, dynamic=True)
    small, large = fields((40, 50)), fields((2000, 1100))
    assert "loop.tiled" not in general.lower(*small, 3).text("scheduled")
    assert "loop.tiled" in general.lower(*large, 3).text("scheduled")
    for u, c in (large, small):
        np.testing.assert_array_equal(general(u, c, 3), wave(u, c, 3))


@pytest.mark.slow
def test_random_loops(run, sample_size, tmp_path):
    for seed in range(sample_size(8, 400)):
        rng = np.random.default_rng(seed)
        shape = rng.integers((48, 6, 8), (200, 40, 20))[: 2 + seed % 2]
        loop = time_loops.random_loop(rng, path := tmp_path / f"loop{seed}.py", len(shape))
        args = *rng.random((3, *shape)), int(rng.integers(20))
        choices = f"time-tiles: {rng.choice([1, 3, 8, 32])},{rng.choice([256, 256, 16384])}"
        options = {"threads": rng.choice([1, 2, 3, 7]), "dynamic": bool(seed % 5 == 4)}
        found = run(loop, *(np.copy(x) for x in args[:3]), args[3], choices=choices, **options)
        for ours, expected in zip(found, loop(*args), strict=True):
            np.testing.assert_array_equal(ours, expected, path.read_text())
