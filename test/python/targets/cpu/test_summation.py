"""Long float32 sums keep their digits, under default plans and under any other."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad.schedule.plan import Plan
from loopgrad.targets.cpu.target import Cpu

EPS = np.finfo(np.float32).eps


def tenths(*shape):
    """Equal terms all round the same way, so the error of one accumulator grows fastest."""
    return np.full(shape, 0.1, np.float32)


def error(function, *args):
    exact = function(*map(np.float64, args))
    return np.max(np.abs(np.divide(lg.jit(function)(*args), exact) - 1))


def of_prefix(x):
    return x[: int(x[0] * 9_999_000)].sum()


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (np.sum, (4099,)),
        (np.mean, (1_000_003,)),
        (of_prefix, (1_000_000,)),
        (lambda x: x.sum(0), (20_001, 37)),
        (lambda x: x.sum(1), (5, 50_001)),
        (lambda x: x[:, :3].sum(), (30_000, 7)),
        (lambda x: (x * x[0]).sum(1), (5, 50_001)),
        (lambda x: x @ x, (100_001,)),
    ],
)
def test_sums_are_as_good_as_pairwise_ones(function, shape):
    assert error(function, tenths(*shape)) < 4 * EPS


def test_small_terms_survive_a_large_one_in_a_product():
    weights = np.full((13, 3001), EPS / 3, np.float32)
    weights[:, 0] = 1
    values = np.ones((3001, 70), np.float32)
    assert (
        error(lambda p, v: (p @ v, np.einsum("ik,jk->ij", p, v.T.copy())), weights, values) < 1e-5
    )


@pytest.mark.parametrize(
    "plan",
    [
        Plan((0, 1, 2), (0, 0, 0), (1, 1, 1)),
        Plan((0, 2, 1), (0, 0, 0), (2, 3, 2), 0, 4),
        Plan((0, 1, 2), (2, 7, 100), (1, 1, 3), 2, 4, (0,)),
        Plan((0, 1, 2), (0, 3, 0), (1, 1, 1), 2, 8, (1,)),
    ],
)
def test_whatever_the_plan(plan, monkeypatch, empty_store):
    monkeypatch.setattr(Cpu, "default_plan", lambda *_: plan)
    assert error(lambda x: x[:, :, :301].sum((1, 2)), tenths(5, 203, 310)) < 4 * EPS


def test_a_product_does_not_overflow_where_numpys_does_not():
    x = np.tile(np.float32([4, 0.25]), (3, 20_000))
    assert error(lambda x: (x.prod(), x.prod(1)[2], x.T.prod(0)[1]), x) == 0
