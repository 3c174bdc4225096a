"""Programs where reusing a buffer too early, or copying too late, would change the answer."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import check, normal
from helpers.ownership import check_ownership


def rotation(u, v, trips):
    w = u * v
    for _ in range(trips):
        u, v, w = v, w, np.sin(u + w[::-1])
    return u, v, w


def one_value_for_two_carries(u, v, trips):
    for i in range(trips):
        u[i] = v[i] * u[-1]
        v = np.sin(u + v)
        u = v.copy()
    return u, v


def old_value_outlives_the_loop(u, v, trips):
    before = u.copy()
    for i in range(trips):
        u[i] = before[i - 1] * u[i - 1]
    return u, before


def old_part_outlives_a_write(u, v, trips):
    for i in range(trips):
        kept = u[:2].copy()
        u[1:] = np.sin(u[:-1] * v[1:])
        v[i : i + 2] *= kept
    return u, v


def overlapping_shifts(u, v, trips):
    for _ in range(trips):
        u[1:] += u[:-1]
        u[:-1] *= np.cos(u[1:])
        v[:] = v[::-1] * u
    return u, v


def stencil_with_borders(u, v, trips):
    for _ in range(trips):
        new = np.zeros_like(u)
        new[1:-1] = u[2:] * v[1:-1] + u[:-2]
        new[0], new[-1] = new[1], u[0]
        u, v = np.tanh(new), u
    return u, v


def branches_pass_update_or_replace(u, v, trips):
    for i in range(trips):
        if i % 3 == 0:
            u[i] *= v[0]
        elif i % 3 == 1:
            u, v = v, u
        else:
            v = np.concatenate([u[1:], v[:1]]) * v
    return u, v


def the_test_of_a_while_loop_writes(u, v, trips):
    i = 0
    while True:
        u[i] = np.sum(v * u) / len(u)
        if i >= trips:
            break
        u, v, i = np.sin(v), u, i + 1
    return u, v


def rebinding_in_an_inner_loop_that_may_not_run(u, v, trips):
    for i in range(trips, -1, -1):
        for _ in range(i):
            v = np.concatenate([u[2:], u[:2]])
    return u, v


def an_invariant_becomes_the_carry(u, v, trips):
    for i in range(trips):
        u[i] *= u[-1]
        v = v * u
        if i == 1:
            u = np.ones_like(v)
    return u, v


PROGRAMS = [
    rotation,
    one_value_for_two_carries,
    old_value_outlives_the_loop,
    old_part_outlives_a_write,
    overlapping_shifts,
    stencil_with_borders,
    branches_pass_update_or_replace,
    the_test_of_a_while_loop_writes,
    rebinding_in_an_inner_loop_that_may_not_run,
    an_invariant_becomes_the_carry,
]


@pytest.mark.parametrize("place", ["stack", "heap", "dynamic"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_gradients_and_ownership(program, place):
    def f(x, size, trips):
        x = x[:, :size] if place == "dynamic" else x
        return program(x[0].copy(), x[1].copy(), trips)

    def loss(x, size, trips):
        first, *rest = f(x, size, trips)
        return np.sum(np.sin(first) * rest[-1])

    x = normal(2, 6 if place == "stack" else 150)
    for trips in (0, 4):
        check(f, x, 7, trips)
        check_reverse(loss, x, 7, trips)
    check_ownership(lg.value_and_grad(loss), x, 7, 4)


def test_only_a_large_copy_is_a_kernel_that_threads_can_share():
    def first_cleared(u):
        v = u.copy()
        v[0, 0] = 0
        return v

    for rows, is_kernel in (3, False), (301, True):
        u = normal(rows, 101)
        check(first_cleared, u)
        text = lg.jit(first_cleared).lower(u).text("scheduled")
        assert ("sched.nest" in text, "memref.copy" in text) == (is_kernel, not is_kernel)
