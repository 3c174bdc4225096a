"""Any legal plan gives the same numbers, and so does the default one on each kind of CPU."""

import random

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, normal
from loopgrad.driver import cache
from loopgrad.schedule.plan import Plan, parse
from loopgrad.targets import registry
from loopgrad.targets.cpu.lowering import functions
from loopgrad.targets.cpu.target import Cpu

TARGETS = [name for name in registry.files() if registry.resolve(name).runs_here()]


def random_plan(shape, rng):
    count, kept, reduced = len(shape.extents), list(shape.kept), list(shape.reduced)
    rng.shuffle(kept)
    rng.shuffle(reduced)
    tiles = [rng.choice([0, 0, 1, 3, 8, 16]) for _ in range(count)]
    tiles = [size or 5 * (n is None) for size, n in zip(tiles, shape.extents, strict=True)]
    parallel = [d for d in kept if tiles[d] and rng.random() < 0.6]
    if reduced and None not in shape.extents[: shape.rank] and rng.random() < 0.25:
        parallel = [rng.choice(reduced)]
        tiles = [4 * (d in parallel) for d in range(count)]
    inputs = [k for k, operand in enumerate(shape.operands) if not operand.is_output]
    if None in (n for n, size in zip(shape.extents, tiles, strict=True) if not size):
        inputs = []
    return Plan(
        (*kept, *reduced),
        tuple(tiles),
        tuple(rng.choice([1, 1, 2, 3]) for _ in range(count)),
        rng.randrange(count) if count else 0,
        rng.choice([1, 2, 4, 16]) if count else 1,
        tuple(parallel),
        tuple(k for k in inputs if rng.random() < 0.3),
    )


def product_with_epilogue(a, b, v):
    return np.maximum(a @ b + v, 0.1) * 2


def strided_views(a, b, v):
    return a[::-1, 1::2].T * b[::-2, :13][:9] + np.sum(b[3:], axis=0)[-13:]


def interleaved(a, b, v):
    return (b * 1j + v).view(float)[:, ::2] + 1j


def reductions(a, b, v):
    return np.max(a, axis=0), np.sum(a * a), np.min(b * v, axis=1), np.any(a > 2, axis=1)


def dynamic_extents(a, b, v):
    total = np.zeros(b.shape[1])
    for i in range(0, 13, 4):
        total += np.sum(a[:i, : i + 3] @ b[: i + 3], axis=0)
    return total


def gathers(a, b, v):
    rows = (np.abs(v) * 7).astype(np.int64) % 13
    return a[rows] * (rows // 3)[:, None], a > 0


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "program",
    [product_with_epilogue, strided_views, interleaved, reductions, dynamic_extents, gathers],
)
def test_random_plans(program, seed, monkeypatch):
    rng = random.Random(seed)
    chosen = []

    def plan(_, shape, threads):
        chosen.append(random_plan(shape, rng))
        return chosen[-1]

    monkeypatch.setattr(Cpu, "default_plan", plan)
    monkeypatch.setattr(cache, "load", lambda key: None)
    monkeypatch.setattr(cache, "store", lambda key, executable: None)
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "3")
    check(program, normal(13, 19), normal(19, 21 + seed), normal(21 + seed))
    assert chosen


def test_staging_in_a_shared_sum_of_a_run_time_length(monkeypatch):
    default = Cpu.default_plan

    def plan(cpu, shape, threads):
        if shape.extents[shape.rank :] != (None,):
            return default(cpu, shape, threads)
        return Plan((0, 1), (0, 1), (1, 1), 1, 16, (1,), (0, 1))

    monkeypatch.setattr(Cpu, "default_plan", plan)
    check(lambda v, a, n: v[: n + 1] @ a[: n + 1], normal(40), normal(40, 8), 36)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "m, k, n",
    [
        (1, 1, 1),
        (3, 2, 3),
        (1, 67, 131),
        (131, 67, 1),
        (37, 41, 43),
        (97, 301, 203),
        (13, 9001, 5),
        (50, 4099, 130),
    ],
)
def test_matmul(m, k, n, target):
    def products(a, b, at, bt):
        return a @ b, at.T @ b, a @ bt.T

    a, b = normal(m, k, dtype=np.float32), normal(k, n, dtype=np.float32, seed=1)
    check(products, a, b, a.T.copy(), b.T.copy(), target=target)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64, np.bool_])
def test_batched_matmul_in_other_types(dtype):
    a, b = (normal(3, 29, 17) * 2).astype(dtype), (normal(3, 17, 35) * 2).astype(dtype)
    check(lambda x, y: x @ y, a, b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "m, k, n, batch", [(5, 3, 7, 9), (32, 32, 32, 32), (67, 301, 131, 19), (9, 2003, 70, 8)]
)
def test_products_whose_batch_is_the_last_axis(m, k, n, batch, target):
    def products(a, b, at, rows):
        some = np.einsum("ikc,jkc->ijc", a[: rows[0]], b)
        return np.einsum("ikc,jkc->ijc", a, b), np.einsum("kic,jkc->ijc", at, b), some

    a, b = normal(m, k, batch, dtype=np.float32), normal(n, k, batch, dtype=np.float32, seed=1)
    check(products, a, b, a.transpose(1, 0, 2).copy(), np.array([m - 2]), target=target)


def test_both_factors_of_such_a_product_are_reused():
    a = normal(100, 100, 32, dtype=np.float32)
    (kernel,) = lg.kernels(lambda x, y: np.einsum("ikc,jkc->ijc", x, y), a, a)
    plan = parse(kernel.plan)
    assert plan.vector == 2 and min(plan.unroll[:2]) > 1 and min(plan.tiles[:2]) >= 32


@pytest.mark.parametrize("target", TARGETS)
def test_distances_between_all_pairs(target):
    def distances(x, y):
        gaps = x[:, None] - y
        return np.sum(gaps**2, axis=-1), np.max(np.abs(gaps), axis=-1)

    x, y = normal(131, 67, dtype=np.float32), normal(203, 67, dtype=np.float32, seed=1)
    check(distances, x, y, target=target)


def test_a_long_sum_keeps_its_precision():
    x = np.full(20_000_003, 0.1, np.float32)
    found = lg.jit(lambda v: (np.sum(v), v @ v))(x)
    exact = np.float64(x[0]) * len(x)
    np.testing.assert_allclose(found, [exact, exact * np.float64(x[0])], rtol=1e-5)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    def program(a, b):
        return np.sum(a * a), a @ b, np.sum(a, axis=0), a.T @ a[:, :3]

    a, b, found = normal(1500, 300), normal(300, 70), []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
        found.append(lg.jit(program)(a, b))
    for other in found[1:]:
        for x, y in zip(found[0], other, strict=True):
            np.testing.assert_array_equal(x, y)


@pytest.mark.parametrize("target, vector", [("sse4", 4), ("avx2", 8), ("avx512", 16), ("neon", 4)])
def test_products_are_vectorized_and_threaded_code(target, vector, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "2")
    a = np.zeros((251, 251), np.float32)
    lowered = lg.jit(lambda x, y: x @ y, target=target).lower(a, a)
    assert "sched.loop parallel" in lowered.text("scheduled")
    assert f"vector<{vector}xf32>" in lowered.text("target")
    assert ("llvm.intr.fma" in lowered.text("target")) == (target != "sse4")


def test_the_parts_of_a_very_long_sum_fit_the_scratch_memory():
    tall, wide = (np.broadcast_to(0.0, (2**25, n)) for n in (6, 96))
    lowered = lg.jit(lambda a, b: a.T @ b, target="avx512").lower(tall, wide)
    assert "llvm.intr.fma" in lowered.text("target")


def test_a_long_product_is_summed_in_two_levels():
    a, n = np.full((1 << 21, 2), 0.1, np.float32), np.array([1 << 21])
    check(lambda a, n: a[: n[0]].T @ a[: n[0]], a, n, rtol=1e-3)


def test_kernels_that_share_code_share_no_assumption_about_their_extents(monkeypatch, empty_store):
    """One extent is a multiple of every vector's width, and the other is not."""
    monkeypatch.setitem(functions._MAX_INLINED, False, 0)

    def both(x, y):
        whole, rest = np.repeat(x[x > 0], 256), y[y > 0]
        return np.sum(np.sin(whole)), np.sum(np.sin(rest))

    check(both, normal(9), np.arange(1.0, 8.0))
