"""`profile`: the kernels, and what a gradient stored and recomputed."""

import math

import numpy as np

import loopgrad as lg
from helpers.oracle import assert_same, normal


def network(x, w, n):
    for _ in range(n):
        h = np.tanh(w @ x)
        x = x + h * (h + 1)
    return np.sum(x)


FIRST = network.__code__.co_firstlineno
X, W = normal(200), normal(200, 200) / 99


def test_what_follows_a_sum_is_counted_once_for_each_result():
    (only,) = lg.jit(lambda w, x: 2 * (w @ x) + 1).profile(W, X).kernels
    assert only.flops == 200 * (2 * 200 + 2)


def test_kernels():
    profile = lg.jit(network).profile(X, W, 30)
    assert_same(profile.result, network(X, W, 30))
    (product,) = [each for each in profile.kernels if each.flops >= 30 * 2 * 200 * 200]
    assert (product.calls, product.span.file) == (30, __file__)
    assert product.bytes >= 30 * W.nbytes
    assert sum(each.seconds for each in profile.kernels) <= profile.seconds
    assert not (profile.stored or profile.recomputed or profile.budgets)
    assert "GFLOP/s" in str(profile) and "Stored" not in str(profile)


def test_what_whole_tapes_hold():
    profile = lg.grad(network).profile(X, W, 30)
    assert [(x.span.line - FIRST, *x[1:]) for x in profile.stored] == [
        (2, "float64[200]", 30, 30 * X.nbytes)
    ]
    assert [(x.span.line - FIRST, x.times) for x in profile.recomputed] == [(3, 30)]
    assert "np.tanh(w @ x)" in str(profile).partition("Stored")[2]
    assert "h + 1" in str(profile).partition("Recomputed")[2]


def test_what_a_budget_replays():
    profile = lg.grad(network, memory="16KiB").profile(X, W, 300)
    assert_same(profile.result, lg.grad(network)(X, W, 300))
    (budget,) = profile.budgets
    (loop,) = budget.loops
    assert budget.least_bytes < budget.peak_bytes <= 16 << 10
    assert (loop.span.line - FIRST, loop.steps, loop.checkpoint_bytes) == (1, 300, X.nbytes)
    assert [each.times for each in profile.stored] == [300]
    assert "Run again" in str(profile)


def test_the_schedule_is_binomial():
    (loop,) = lg.grad(network, memory="16KiB").profile(X, W, 300).budgets[0].loops
    slots = loop.checkpoints
    most = next(r for r in range(300) if math.comb(slots + r, r) >= 300)
    optimal = most * 300 - math.comb(slots + most, most - 1) + 300
    assert slots >= 8
    assert optimal <= loop.steps + loop.replayed <= 1.02 * optimal


def test_a_profile_is_one_call():
    def bump(x):
        x += 1

    x = np.zeros(3)
    assert lg.jit(bump).profile(x).result is None
    np.testing.assert_array_equal(x, 1)
