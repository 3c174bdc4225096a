"""Every plan in a kernel's space can be applied, and gives the default plan's numbers."""

import contextlib
import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.tuning_cases import RATES, arrays, product, stencil, task, uses
from loopgrad import nn
from loopgrad.schedule import plan
from loopgrad.schedule.batch import rows_of
from loopgrad.targets import registry
from loopgrad.tuning import tasks
from loopgrad.tuning.bench import LocalBench


def triangle(a, b):
    total = np.zeros(b.shape[1], a.dtype)
    for i in range(20, 60, 7):
        total += np.sum(a[:i, : i + 3] @ b[: i + 3], axis=0)
    return total


PROGRAMS = {
    "prime product": (product, (61, 83), (83, 97)),
    "long product": (product, (5, 70001), (70001, 3)),
    "transposed with epilogue": (lambda a, b, v: nn.relu(a.T @ b.T + v), (70, 33), (45, 70), (45,)),
    "batched": (product, (3, 20, 70), (3, 70, 40)),
    "strided convolution": (lambda x, w: nn.conv2d(x, w, stride=2), (2, 9, 21, 40), (10, 9, 3, 3)),
    "reversed views": (lambda a, b: a[::-1, 1::2].T * b[::-2], (50, 140), (140, 50)),
    "two sums": (lambda a: (np.sum(np.log(a * a)), np.max(a)), (300, 700)),
    "integers": (
        lambda a: ((a * 9).astype(np.int32) // (a * a + 1).astype(np.int32), a > 0),
        (90, 70),
    ),
    "stencil": (stencil, (130, 75)),
    "run-time extents": (triangle, (61, 83), (83, 97)),
}


def spaces(name, **machine):
    function, *shapes = PROGRAMS[name]
    found = [use.task for use in uses(function, *arrays(*shapes), **machine) if use.task]
    assert found
    return [(each, each.space(RATES)) for each in found]


def drawn(space, count):
    return space.decode(space.sample(np.random.default_rng(0), count))


@pytest.fixture(scope="module")
def bench():
    with contextlib.closing(LocalBench(registry.host(), 2)) as made:
        yield made


@pytest.mark.parametrize("name", PROGRAMS)
def test_plans_give_the_right_numbers(name, bench):
    for each, space in spaces(name):
        plans = space.plans(drawn(space, 6))
        timings = bench.measure(each, plans, 1, None, math.inf).timings
        assert [(x, y.failure) for x, y in zip(plans, timings, strict=True) if y.failure] == []


@pytest.mark.parametrize(("target", "threads"), [("sse4", 1), ("avx2", 2), ("neon", 8)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_plans_are_legal_and_have_features(name, target, threads):
    for each, space in spaces(name, target=target, threads=threads):
        rows = drawn(space, 200)
        plans = space.plans(rows)
        assert len(plans) == 200
        assert {each.machine.plan_problem(x, each.shape) for x in [each.default, *plans]} == {None}
        assert threads > 1 or not any(x.parallel for x in plans)
        np.testing.assert_array_equal(rows_of(plans, each.shape), rows)
        assert np.isfinite(space.features(rows).values).all()


def test_tiles_need_not_divide():
    ((_, space),) = spaces("prime product")
    assert len({x.tiles for x in space.plans(drawn(space, 200))}) > 50


def test_hopeless_plans_are_left_out():
    ((each, space),) = spaces("prime product", target="avx2")
    no_reuse = plan.changed(each.default, "unroll = [1, 1, 4], tiles = [0, 0, 0], stage = []")
    points = space.encode(space.rows([each.default, no_reuse]))
    assert space.contains(points).tolist() == [True, False]
    assert 0.01 < space.contains(space.scatter(np.random.default_rng(1), 1000)).mean() < 0.5


def test_a_point_is_found_again_from_its_plan():
    ((_, space),) = spaces("prime product")
    rows = drawn(space, 200)
    np.testing.assert_array_equal(space.decode(space.encode(rows)), rows)


def test_legality_agrees_with_the_compiler():
    rng, verdicts = np.random.default_rng(1), set()
    for each, _ in spaces("run-time extents") + spaces("long product"):
        count = len(each.shape.extents)
        for _ in range(12):
            tiles = [int(n) for n in rng.choice([0, 0, 8], count)]
            parallel = [d for d in range(count) if tiles[d] and rng.random() < 0.5]
            changes = {
                "tiles": tiles,
                "parallel": parallel,
                "unroll": [1] * count,
                "stage": [0][: rng.integers(2) * (count > 1)],
            }
            chosen = plan.changed(each.default, changes)
            is_legal = each.machine.plan_problem(chosen, each.shape) is None
            with contextlib.nullcontext() if is_legal else pytest.raises(lg.CompileError):
                tasks.build(each, chosen)
            verdicts.add(is_legal)
    assert verdicts == {True, False}


def test_a_stencil_is_timed_on_one_array():
    assert len(task(stencil, *arrays((130, 75))).arguments) == 2
