"""Overlapping updates of a large array, as in the gradient of a nonlinear stencil."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, normal
from loopgrad.fusion import updates

SHAPE = (701, 403)


def variation_loops(u, data):
    cost = 0.0
    for y in range(len(u) - 1):
        for x in range(u.shape[1] - 1):
            down, right = u[y + 1, x] - u[y, x], u[y, x + 1] - u[y, x]
            cost += (u[y, x] - data[y, x]) ** 2 + math.sqrt(down * down + right * right + 0.1)
    return cost


def variation_arrays(u, data):
    down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return np.sum((u - data)[:-1, :-1] ** 2 + np.sqrt(down * down + right * right + 0.1))


def variation_slope(u, data):
    down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    size, found = np.sqrt(down * down + right * right + 0.1), np.zeros_like(u)
    found[:-1, :-1] = 2 * (u - data)[:-1, :-1] - (down + right) / size
    found[1:, :-1] += down / size
    found[:-1, 1:] += right / size
    return found


def scheduled(compiled, *args):
    return compiled.lower(*args).text("scheduled")


@pytest.mark.parametrize("function", [variation_loops, variation_arrays])
def test_a_stencils_gradient_is_right(function):
    u, data = normal(2, *SHAPE)
    np.testing.assert_allclose(lg.grad(function)(u, data), variation_slope(u, data), atol=1e-12)


def test_a_stencils_gradient_takes_each_root_once_in_a_loop_over_blocks():
    text = scheduled(lg.grad(variation_loops, target="avx2"), *normal(2, *SHAPE))
    assert text.count("math.sqrt") == 1
    assert text.index("scf.for") < text.index("math.sqrt")


def of_many_sizes(a, column):
    out = np.cos(a)
    out[3:] += a[:-3] * column[3:, None]
    out[:-150, 3:] *= np.arange(len(a) - 150)[:, None] - a[0, 3:]
    out[4:, :-1] = np.maximum(out[4:, :-1], a[::-1][4:, 1:])
    out[1:-99, 2:] = a[100:, :-2]
    return out


def with_shared_terms(a, column):
    flux, kept = np.exp(a[1:-1]), a[2:] + 1
    out = np.zeros_like(a)
    out[2:] += flux * kept
    out[:-2] -= flux
    out[1:-1] += flux * a[1:-1]
    return out, kept


def far_from_the_top(a, column):
    out, term = a * 2, np.sin(a[:-203])
    out[200:-3] += term
    out[201:-2] -= term
    out[203:] = np.minimum(out[203:], term)
    return out


def with_old_rows(a, column):
    out = a + 1
    out[1:] += a[:-1]
    out[2:] += out[2:][::-1]
    out[:-1] += out[1:]
    out[:, 1:] *= 2
    return out


@pytest.mark.parametrize(
    "function",
    [
        of_many_sizes,
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in (with_shared_terms, far_from_the_top, with_old_rows)
        ),
    ],
)
def test_updates_in_blocks_agree_with_numpy(function, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(updates, "_UNSHARED_SIZE", 1)
    arguments = normal(*SHAPE), normal(SHAPE[0])
    is_blocked = "scf.for" in scheduled(lg.jit(function, target="avx2"), *arguments)
    assert is_blocked == (function is not with_old_rows)
    check(function, *arguments)
