"""Independent loops across SIMD lanes, against NumPy and against the scalar code."""

import math
import re

import numpy as np
import pytest

import loopgrad as lg
from helpers import lane_programs
from helpers.lane_programs import COUNT
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad.driver import specialization
from loopgrad.targets import registry
from loopgrad.targets.cpu.backend import CpuBackend
from loopgrad.targets.cpu.passes.nest import ApplyPlans
from loopgrad.targets.cpu.spmd.choose import ChooseLanes

PROGRAMS = lane_programs.VALUES | lane_programs.DIFFERENTIABLE


@pytest.fixture
def force(monkeypatch, tmp_path):
    """`force(n)` gives n lanes to each loop that can have any. `force(None)` gives them to none."""

    def choose(lanes):
        def passes(backend):
            return [
                ApplyPlans.name,
                *([backend.for_target(ChooseLanes, lanes=lanes)] if lanes else []),
            ]

        monkeypatch.setattr(CpuBackend, "showing_plans", passes)
        monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path / str(lanes)))
        specialization._shared_family.cache_clear()

    return choose


def lanes_in(compiled, *args):
    return [*map(int, re.findall(r"loop.lanes = (\d+)", compiled.lower(*args).text("scheduled")))]


def _name(function):
    return function.__name__


@pytest.mark.parametrize("target, lanes", [("sse4", 2), ("avx2", 8), ("avx512", 32)])
@pytest.mark.slow
def test_values_on_each_description(target, lanes, force):
    if not registry.resolve(target).runs_here():
        pytest.skip(f"this machine cannot run {target}")
    force(lanes)
    for function, args in PROGRAMS.items():
        check(function, *args, strict=False, target=target)


@pytest.mark.parametrize("function", PROGRAMS, ids=_name)
def test_a_program_gets_lanes(function, force):
    force(4)
    assert 4 in lanes_in(lg.jit(function), *PROGRAMS[function])


@pytest.mark.parametrize("function", lane_programs.DIFFERENTIABLE, ids=_name)
@pytest.mark.slow
def test_derivatives(function, force):
    force(8)
    check_gradient(function, *PROGRAMS[function], rtol=1e-5)


def _walk(x, steps):
    for t in range(steps):
        x = np.sin(x) + 0.3 * t
        if t % 2:
            while x > 0.5:
                x = 0.7 * x * np.tanh(x)
    return x


def _orbit(v):
    while v @ v < 9.0:
        v = 1.3 * v + 0.1 * np.sin(v[::-1]) + 0.05
    return np.sum(v * v)


def test_elements_keep_the_bits_of_scalar_code(force):
    args, found = (normal(COUNT), np.arange(COUNT) % 7), []
    for lanes in (None, 16):
        force(lanes)
        mapped = lg.vmap(lg.value_and_grad(_walk))
        assert lanes_in(mapped, *args) == ([lanes] if lanes else [])
        found.append(np.array(mapped(*args)))
    assert found[0].tobytes() == found[1].tobytes()


@pytest.mark.slow
def test_tapes_grow_and_hold_small_arrays(force):
    force(8)
    steps, vectors = np.arange(COUNT) ** 2 % 301, normal(COUNT, 3)
    for function, args in [(_walk, (normal(COUNT), steps)), (_orbit, (vectors,))]:
        mapped, single = lg.vmap(lg.grad(function)), lg.grad(function)
        assert lanes_in(mapped, *args) == [8]
        assert_same(mapped(*args), np.array([single(*each) for each in zip(*args, strict=True)]))


def _risky(x, places, table):
    for i in range(len(x)):
        x[i] -= 1.0
        while x[i] > 1.0:
            x[i] = math.sqrt(x[i] - 1.5)
        if places[i]:
            x[i] += table[places[i]] + table[int(table[0])]
            x[i] += 1 // (places[i] - 1 if places[i] > 1 else 1)
        x[i] += math.log(x[i] + 9.0)


@pytest.mark.parametrize(
    "numbers, places, first",
    [
        ({}, {}, 1.0),
        ({6: 2.25}, {}, 1.0),
        ({6: 2.25}, {3: 77, 4: -99}, 1.0),
        ({6: 2.25, 1: -30.0}, {3: 77}, 1.0),
        ({3: 2.25, 36: -30.0}, {2: 4, 9: 66}, 1.0),
        ({5: 2.25}, {4: 2}, 1e15),
        ({2: -30.0}, {4: 2}, 1e15),
        ({}, {}, 1e15),
    ],
)
def test_the_first_iteration_to_fail_gives_the_error(numbers, places, first, force):
    x, given, table = np.full(COUNT, 0.5), np.zeros(COUNT, int), np.array([first, 2, 3, 4, 5.0])
    x[list(numbers)], given[list(places)] = list(numbers.values()), list(places.values())
    outcomes = []
    for lanes in (None, 8):
        force(lanes)
        ours = x.copy()
        try:
            lg.jit(_risky)(ours, given, table)
            outcomes.append(ours.tobytes())
        except (ValueError, IndexError) as error:
            outcomes.append((type(error), str(error), getattr(error, "__notes__", None)))
            assert_same(ours, x)
    assert lanes_in(lg.jit(_risky), x, given, table) == [8]
    assert outcomes[0] == outcomes[1]
    assert isinstance(outcomes[0], tuple) == bool(numbers or places)


def test_run_time_sizes_from_none_to_several_groups(force):
    force(8)
    compiled = lg.jit(lane_programs.paths, dynamic=True)
    for count, steps in [(2, 2), (7, 40), (8, 17), (9, 3), (33, 70)]:
        args = np.array([1.0, 0.06]), normal(count, steps)
        assert_same(compiled(*args), lane_programs.paths(*args), strict=False)
    assert lanes_in(compiled, *args) == [8]


def _ring(x, shift):
    out, sums = np.zeros_like(x), np.zeros_like(x)
    for i in range(len(x)):
        y = x[i - 1] + x[(i + shift) % len(x)]
        while y < 1.0:
            y += abs(x[min(i + 1, len(x) - 1)]) + 0.2
        out[i] = y
        sums[i - 2] += y + x[shift]
    return out, sums


def test_indices_that_wrap_around_in_some_groups(force):
    force(8)
    assert lanes_in(lg.jit(_ring), normal(3000), 5) == [8]
    check(_ring, normal(3000), 5)
    with pytest.raises(IndexError, match="index 3000 is out of bounds"):
        lg.jit(_ring)(normal(3000), 3000)


def _least_factors(numbers):
    out, best, where = np.zeros(len(numbers), np.int64), 0, -1
    for i, n in enumerate(numbers):
        d = 2
        while d * d <= n:
            if n % d == 0:
                break
            d += 1
        out[i] = d
        if d > best:
            best, where = d, i
    return out, best, where


def test_uneven_searches_change_between_lanes_and_scalar_code(force):
    numbers = np.concatenate([np.arange(90_000, 90_700), [2**62 + 2, 2**53 + 1, -5, 90_697]])
    if registry.resolve("avx512").runs_here():
        compiled = lg.jit(_least_factors, target="avx512")
        assert "loop.least_lanes" in compiled.lower(numbers).text("scheduled")
        check(_least_factors, numbers, strict=False, target="avx512")
    force(8)
    check(_least_factors, numbers, strict=False)


def _trajectories(out, ends, state, first):
    for i in range(first, len(state) + first):
        if i < len(state):
            for t in range(1, ends[i]):
                out[i, t] = np.sin(out[i, t - 1]) + state[i, 0]
                state[i] = state[i, ::-1] * np.float32(0.9)
                state[i, 1] += out[i, t] if out[i, t] > 0 else math.sqrt(out[i, t] + 99)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_iterations_own_rows_are_written_back_or_not_at_all(dtype, force):
    force(16)
    args = normal(COUNT, 21, dtype=dtype), np.arange(COUNT) % 22, normal(COUNT, 2, dtype=dtype)
    compiled = lg.jit(lambda *args: _trajectories(*args, 3))
    assert "write_rows" in compiled.lower(*args).text("target")
    check(lambda *args: _trajectories(*args, 3), *args)
    args[2][30] = -500
    before = [each.copy() for each in args]
    with pytest.raises(ValueError, match="math domain"):
        compiled(*args)
    assert_same(list(args), before)


def test_a_profile_counts_for_each_lane(force):
    steps, found = np.arange(COUNT) % 5, []
    for lanes in (None, 8):
        force(lanes)
        profile = lg.vmap(lg.grad(_walk)).profile(normal(COUNT), steps)
        found.append(sorted((each.times, each.bytes) for each in profile.stored))
        assert any(loop.vectors for loop in profile.loops) == bool(lanes)
    assert found[0] == found[1] != []


def _relaxed(x, steps):
    total = 0.0
    for y in x:
        for _ in range(steps):
            y = y - 1e-6 * y * y
        total += y
    return total


def test_huge_stacks_run_as_scalar_code(force):
    force(32)
    x, compiled = np.linspace(0.5, 1, COUNT), lg.grad(_relaxed)
    assert "loop.least_trips" in compiled.lower(x, 40).text("scheduled")
    for steps in (40, 2**18 + 1):
        assert_same(compiled(x, steps), (1 + 1e-6 * steps * x) ** -2.0, rtol=1e-5)


def _with_scratch(x, sizes):
    total = 0.0
    for v in x:
        history = np.full(sizes[0], v)
        for k in range(1, 40):
            history[k] = np.sin(history[k - 1]) + history[k // 2]
        total += history[39]
    return total


def test_the_number_of_threads_does_not_decide_on_lanes(force, monkeypatch):
    force(8)
    found = set()
    for threads in "12":
        monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
        found.add(float(lg.jit(_with_scratch)(normal(370), np.array([50]))))
        assert not lanes_in(lg.jit(_with_scratch), normal(370), np.array([50]))
    assert len(found) == 1
