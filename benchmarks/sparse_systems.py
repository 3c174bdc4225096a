"""Gradients of programs that use scipy.sparse, beside the time of the program itself in SciPy.

JAX has no reverse mode for a `while` loop, and no product of sparse matrices with a known pattern.
It can express the heat sink with no matrix and its own `cg`, which it differentiates implicitly.
That is timed beside SciPy's `cg`, which has the same rule, and beside the loop, which is taped.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy import ndimage
from scipy.sparse import linalg

import loopgrad as lg
import peer
from thresholds import at_most
from timing import compare

Case = tuple[Callable[[Any], Any], Any]


def _differences(n: int) -> Any:
    """From the cells of an n by n grid to the faces between them."""
    along = sp.diags([-1.0, 1.0], [0, 1], shape=(n - 1, n))
    return sp.vstack([sp.kron(sp.eye(n), along), sp.kron(along, sp.eye(n))]).tocsr()


def written_cg(matrix: Any, source: Any) -> Any:
    scale = matrix.diagonal()
    u, residual = np.zeros(len(source)), source.copy()
    direction = residual / scale
    size = residual @ direction
    while np.linalg.norm(residual) > 1e-10 * np.linalg.norm(source):
        image = matrix @ direction
        step = size / (direction @ image)
        u += step * direction
        residual -= step * image
        scaled = residual / scale
        size, last = residual @ scaled, size
        direction = scaled + size / last * direction
    return u


def scipy_cg(matrix: Any, source: Any) -> Any:
    return linalg.cg(matrix, source, rtol=1e-10, M=sp.diags(1 / matrix.diagonal()))[0]


def heat_sink(n: int, solve: Callable[[Any, Any], Any] = written_cg) -> Case:
    """The mean temperature of a plate, by finite volumes and conjugate gradients."""
    faces = _differences(n)
    means, source = abs(faces) / 2, np.full(n * n, 1 / n**2)
    cooling = np.where(abs(np.arange(n * n) - n // 2) < n // 16, 10.0, 0.0)

    def temperature(density: Any) -> Any:
        conductivity = 1e-3 + ndimage.gaussian_filter(density, 1.0).ravel() ** 3
        matrix = faces.T @ sp.diags(means @ conductivity) @ faces + sp.diags(cooling)
        return source @ solve(matrix, source)

    return temperature, np.random.default_rng(0).uniform(0.3, 0.5, (n, n))


def heat_sink_jax(density: Any) -> Any:
    n, weights = len(density), np.exp(-0.5 * np.arange(-4, 5) ** 2)
    cooling = np.where(abs(np.arange(n * n) - n // 2) < n // 16, 10.0, 0.0).reshape(n, n)
    source, padded = np.full((n, n), 1 / n**2), jnp.pad(density, 4, "symmetric")
    for _ in range(2):
        padded = sum(w * padded[k : k + n] for k, w in enumerate(weights / weights.sum())).T
    k = 1e-3 + padded**3
    down, across = (k[1:] + k[:-1]) / 2, (k[:, 1:] + k[:, :-1]) / 2

    def at_cells(down: Any, across: Any, sign: int) -> Any:
        down, across = jnp.pad(down, ((1, 1), (0, 0))), jnp.pad(across, ((0, 0), (1, 1)))
        return down[:-1] + across[:, :-1] + sign * (down[1:] + across[:, 1:])

    def outflow(u: Any) -> Any:
        return at_cells(down * jnp.diff(u, axis=0), across * jnp.diff(u, axis=1), -1) + cooling * u

    scale = at_cells(down, across, 1) + cooling
    u, _ = jax.scipy.sparse.linalg.cg(outflow, source, tol=1e-10, M=lambda r: r / scale)
    return jnp.sum(source * u)


def elements(n: int) -> Case:
    """The compliance of bilinear finite elements, assembled from triplets and solved directly."""
    corner = (np.arange(n)[:, None] * (n + 1) + np.arange(n)).ravel()
    nodes = corner[:, None] + np.array([0, 1, n + 2, n + 1])
    local = np.array([np.roll([4.0, -1.0, -2.0, -1.0], k) for k in range(4)]) / 6
    count = (n + 1) ** 2
    free, load = np.arange(n + 1, count), np.ones(count) / count

    def compliance(density: Any) -> Any:
        rows, columns = np.repeat(nodes, 4, axis=1).ravel(), np.tile(nodes, 4).ravel()
        values = np.outer(density**3, local).ravel()
        matrix = sp.coo_matrix((values, (rows, columns)), shape=(count, count)).tocsc()
        return load[free] @ linalg.spsolve(matrix[free][:, free], load[free])

    return compliance, np.random.default_rng(0).uniform(0.3, 0.9, n * n)


def page_rank(n: int) -> Case:
    """The rank of some pages, by the weights of the links. A few pages have most links."""
    rng = np.random.default_rng(0)
    sources, targets = np.arange(n).repeat(8), (n * rng.random(8 * n) ** 3).astype(int)

    def rank(weights: Any) -> Any:
        links = sp.csr_array((weights, (targets, sources)), shape=(n, n))
        moves = links @ sp.diags_array(1 / links.sum(axis=0))
        share = np.full(n, 1 / n)
        for _ in range(50):
            share = 0.85 * (moves @ share) + 0.15 / n
        return share[:10].sum()

    return rank, rng.uniform(0.5, 1.5, 8 * n)


def implicit_heat(n: int) -> Case:
    """100 backward Euler steps, each a direct solve with the same matrix."""
    faces, start = _differences(n), np.sin(np.arange(n * n) / n)

    def energy(conductivity: Any) -> Any:
        matrix = sp.eye(n * n) + 0.1 * faces.T @ sp.diags(conductivity) @ faces
        solve, u = linalg.factorized(matrix.tocsc()), start
        for _ in range(100):
            u = solve(u)
        return u @ u

    return energy, np.random.default_rng(0).uniform(0.5, 1.5, faces.shape[0])


CASES = [(heat_sink, 32), (heat_sink, 96), (elements, 64), (page_rank, 20_000), (implicit_heat, 48)]


def _ratio(make: Callable[[int], Case], n: int, rounds: int) -> float:
    function, x = make(n)
    gradient, direction = lg.value_and_grad(function), np.random.default_rng(1).normal(size=x.shape)
    value, slopes = gradient(x)
    slope = (function(x + 1e-5 * direction) - function(x - 1e-5 * direction)) / 2e-5
    np.testing.assert_allclose([value, np.sum(slopes * direction)], [function(x), slope], rtol=1e-4)
    # Each call has new values, so that no factorization is left over from an earlier one.
    points = (x * (1 + 1e-9 * k) for k in itertools.count(1))
    result = compare(lambda: gradient(next(points)), lambda: function(next(points)), rounds)
    times = f"{result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} | {1 / result.speedup:.2f}"
    print(f"| `{make.__name__}` | {n:,} | {times} |")
    return 1 / result.speedup


def _over_jax(n: int, solve: Callable[[Any, Any], Any], rounds: int) -> float:
    function, x = heat_sink(n, solve)
    name = f"`heat_sink`, `{solve.__name__}`, n = {n}"
    return peer.row(name, lg.grad(function), jax.grad(heat_sink_jax), (x,), rounds, False)


def run(rounds: int) -> bool:
    print("| Program | n | Value and gradient, ms | Value in SciPy, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    ratios = [_ratio(make, n, rounds) for make, n in CASES]
    jax.config.update("jax_enable_x64", True)
    print()
    peer.start_table("Gradients", first_calls=False)
    for solve, n in itertools.product((scipy_cg, written_cg), (32, 96)):
        _over_jax(n, solve, rounds)
    return at_most("the largest ratio", max(ratios), 3)
