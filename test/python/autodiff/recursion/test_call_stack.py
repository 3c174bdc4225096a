"""What a recursion's loop keeps and copies, and how it combines with other transformations."""

import math
import sys

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal

TREE = """
func.func @tree(%x: f64, %n: index) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%total = %x) -> f64 {
    %below = func.call @tree(%x, %k) : (f64, index) -> f64
    %term = arith.mulf %x, %below : f64
    %next = arith.addf %total, %term : f64
    scf.yield %next : f64
  }
  return %sum : f64
}
func.func @chain(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %more = arith.cmpi sgt, %n, %c0 : index
  scf.if %more {
    %m = arith.subi %n, %c1 : index
    %ignored = func.call @chain(%m) : (index) -> index
  }
  return %n : index
}
"""


def test_recursion_in_mlir():
    tree = lg.from_mlir(TREE, "tree")  # x * (1 + x) ** n
    assert tree(0.5, 6) == pytest.approx(0.5 * 1.5**6)
    assert lg.grad(tree)(0.5, 6) == pytest.approx(1.5**6 + 3 * 1.5**5)


def test_the_limit_holds_in_mlir():
    chain, limit = lg.from_mlir(TREE, "chain"), sys.getrecursionlimit()
    with pytest.raises(RecursionError, match="line 19"):
        chain(limit)
    sys.setrecursionlimit(limit + 1)
    try:
        assert chain(limit) == limit
    finally:
        sys.setrecursionlimit(limit)


def early_tail_call(x, n):
    if n > 5:
        return early_tail_call(x * 2, n - 2)
    if n > 0:
        return early_tail_call(x + 1, n - 1)
    return x


def test_tail_calls_have_no_stack():
    assert "tensor" not in lg.jit(early_tail_call).lower(1.0, 3).text("differentiated")


def test_invariants_and_their_slices_are_not_stacked():
    def f(w, n):
        return 1.0 if n == 0 else np.sum(w[n] * f(w, n - 1)) + np.sum(w[n] * f(w, n // 2))

    text = lg.jit(f).lower(normal(9, 11), 3).text("differentiated")
    assert "tensor<?x9x11" not in text
    assert "tensor<?x11" not in text


@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_no_step_copies_the_stack(memory):
    def f(x, n):
        return x if n == 0 else np.sin(f(x * 0.9, n - 1)) * x

    gradient = lg.grad(lambda x, n: np.sum(f(x, n)), memory=memory)
    steps = gradient.lower(normal(300), 3).text("scheduled").split("func.func")[-1]
    assert "memref<?x300xf64>" in steps
    assert "memref<?x300xf64> to memref<?x300xf64>" not in steps


def binomial(x, n):
    """(1 + x) ** n"""
    return 1.0 if n <= 0 else binomial(x, n - 1) + x * binomial(x, n - 1)


def test_a_budget():
    def f(x, n):
        return np.sum(binomial(np.sin(x[0]) * x[1], n) * x)

    x = normal(3) / 9
    assert_same(lg.grad(f, memory="16KiB")(x, 14), lg.grad(f)(x, 14))


def test_a_checkpoint_around_and_inside():
    def f(x, n):
        return x if n == 0 else lg.checkpoint(np.sin)(f(x, n - 1))

    expected = math.cos(math.sin(0.5)) * math.cos(0.5)
    assert lg.grad(lambda x, n: lg.checkpoint(f)(x, n))(0.5, 2) == pytest.approx(expected)


def test_taylor():
    found = lg.taylor(lambda x: binomial(x, int(x) + 7), 0.5, 8)
    np.testing.assert_allclose(found, [math.perm(7, k) * 1.5 ** (7 - k) for k in range(9)])


def test_lanes_of_different_depths():
    x, n = normal(5), np.array([3, 0, 9, 1, 4])
    np.testing.assert_allclose(lg.vmap(binomial)(x, n), (1 + x) ** n)
    np.testing.assert_allclose(lg.vmap(lg.grad(binomial))(x, n), n * (1 + x) ** (n - 1.0))


def test_check_finite_ignores_the_unused_part_of_the_stack():
    def f(x, n):
        return x if n == 0 else np.sqrt(f(x * x, n - 1)) * x

    checked = lg.grad(lambda x, n: np.sum(f(x, n)), check_finite=True)
    lg.jit(lambda x, n: f(x, n))(np.full(200, np.nan), 5)
    np.testing.assert_allclose(checked(np.ones(200), 5), 6)
    with pytest.raises(FloatingPointError, match="line"):
        checked(np.zeros(200), 5)
