"""Code for symbolic extents is fused and updated in place as code for fixed ones is."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal

SQUARES = {k: {0: "n", 1: "n"} for k in (0, 1)}


def diffuse(rate, u):
    before = u
    for _ in range(3):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        after = np.zeros_like(u)
        after[1:-1, 1:-1] = before[1:-1, 1:-1] + rate[1:-1, 1:-1] * around
        before, u = u, after
    return np.sum(u**2)


def test_a_stencil_has_the_passes_over_memory_of_fixed_code():
    args = normal(40, 40), normal(40, 40, seed=1)
    text = lg.grad(diffuse, dynamic=SQUARES, target="avx2").lower(*args).text("scheduled")
    backward = text[text.rindex("scf.for") :]
    assert "xindex>" not in text  # No extent is stored for each step.
    assert "memref.copy" not in backward
    assert "sched.prefetch = 0" in backward


@pytest.mark.slow
def test_merged_windows_hold_at_every_size():
    slope = lg.grad(diffuse, (0, 1), dynamic=SQUARES)
    for n in (2, 3, 4, 5, 33, 70):
        args = normal(n, n), normal(n, n, seed=1)
        ways = normal(n, n, seed=2), normal(n, n, seed=3)
        ahead = diffuse(*(x + 1e-30j * way for x, way in zip(args, ways, strict=True)))
        assert_same(np.sum(np.multiply(slope(*args), ways)), np.float64(ahead.imag * 1e30))


def test_a_kernel_on_part_of_each_row_is_not_flattened():
    def parts(x, y):
        return (x * y + 1)[:, :-1] * 2, np.sum(x * y), np.tanh(x)[:-1] + 1

    compiled = lg.jit(parts, dynamic=SQUARES)
    for n in (5, 70):
        args = normal(n, n), normal(n, n, seed=1)
        assert_same(compiled(*args), parts(*args))
