"""Programs written as element loops. Most are also written with whole arrays.

`outer` is `range`. It marks the loop that a user of Numba would write with `prange`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

outer = range
_Function = Callable[..., Any]


def density_loops(points: Any, data: Any, width: float) -> Any:
    total = 0.0
    for i in outer(len(points)):
        near = 0.0
        for j in range(len(data)):
            u = (points[i] - data[j]) / width
            near += math.exp(-0.5 * u * u)
        total += math.log(near / (len(data) * width))
    return total


def density_arrays(points: Any, data: Any, width: float) -> Any:
    u = (points[:, None] - data) / width
    return np.log(np.exp(-0.5 * u * u).sum(axis=1) / (len(data) * width)).sum()


def contraction_loops(a: Any, b: Any) -> Any:
    c = np.zeros((a.shape[0], b.shape[2]))
    for i in outer(a.shape[0]):
        for j in range(b.shape[2]):
            for p in range(a.shape[1]):
                for q in range(a.shape[2]):
                    c[i, j] += a[i, p, q] * b[p, q, j]
    return np.sum(c * c)


def contraction_arrays(a: Any, b: Any) -> Any:
    c = np.einsum("ipq,pqj->ij", a, b)
    return np.sum(c * c)


def triangular_loops(a: Any, b: Any) -> Any:
    total = 0.0
    for i in outer(len(a)):
        for j in range(b.shape[1]):
            entry = 0.0
            for k in range(i + 1):
                entry += a[i, k] * b[k, j]
            total += entry * entry
    return total


def triangular_arrays(a: Any, b: Any) -> Any:
    c = np.tril(a) @ b
    return np.sum(c * c)


def barrier_loops(volatility: float, noise: Any, level: float) -> Any:
    total = 0.0
    for path in outer(len(noise)):
        price, alive = 1.0, True
        for step in range(noise.shape[1]):
            price *= math.exp(volatility * noise[path, step] - 0.5 * volatility**2)
            if price > level:
                alive = False
                break
        if alive:
            total += max(price - 1.0, 0.0)
    return total / len(noise)


def barrier_arrays(volatility: float, noise: Any, level: float) -> Any:
    price, alive = np.ones(len(noise)), np.ones(len(noise), bool)
    for step in range(noise.shape[1]):
        price = price * np.exp(volatility * noise[:, step] - 0.5 * volatility**2)
        alive = alive & (price <= level)
    return np.where(alive, np.maximum(price - 1.0, 0.0), 0.0).mean()


def convolution_loops(weights: Any, image: Any) -> Any:
    filters, channels, size, _ = weights.shape
    height, width = image.shape[1] - size + 1, image.shape[2] - size + 1
    out = np.zeros((filters, height, width))
    for f in outer(filters):
        for y in range(height):
            for x in range(width):
                value = 0.0
                for c in range(channels):
                    for dy in range(size):
                        for dx in range(size):
                            value += weights[f, c, dy, dx] * image[c, y + dy, x + dx]
                out[f, y, x] = max(value, 0.0)
    return np.sum(out * out)


def convolution_arrays(weights: Any, image: Any) -> Any:
    windows = sliding_window_view(image, weights.shape[2:], axis=(1, 2))
    out = np.maximum(np.einsum("fcuv,cyxuv->fyx", weights, windows), 0.0)
    return np.sum(out * out)


def kmeans_loops(centres: Any, data: Any) -> Any:
    total = 0.0
    for i in outer(len(data)):
        best = np.inf
        for k in range(len(centres)):
            distance = 0.0
            for d in range(data.shape[1]):
                distance += (data[i, d] - centres[k, d]) ** 2
            if distance < best:
                best = distance
        total += best
    return total


def kmeans_arrays(centres: Any, data: Any) -> Any:
    return ((data[:, None] - centres) ** 2).sum(axis=2).min(axis=1).sum()


def mixture_loops(means: Any, log_scales: Any, log_weights: Any, data: Any) -> Any:
    total, precisions = 0.0, np.exp(-log_scales)
    for i in outer(len(data)):
        terms = np.empty(len(means))
        for k in range(len(means)):
            term = log_weights[k]
            for d in range(data.shape[1]):
                z = (data[i, d] - means[k, d]) * precisions[k, d]
                term -= 0.5 * z * z + log_scales[k, d]
            terms[k] = term
        top = terms[0]
        for k in range(1, len(means)):
            top = max(top, terms[k])
        summed = 0.0
        for k in range(len(means)):
            summed += math.exp(terms[k] - top)
        total += top + math.log(summed)
    return total


def mixture_arrays(means: Any, log_scales: Any, log_weights: Any, data: Any) -> Any:
    z = (data[:, None] - means) * np.exp(-log_scales)
    terms = log_weights - (0.5 * z * z + log_scales).sum(axis=2)
    top = terms.max(axis=1)
    return np.sum(top + np.log(np.exp(terms - top[:, None]).sum(axis=1)))


def stencil_loops(start: Any, rate: float, steps: int) -> Any:
    u, v, n = start.copy(), start.copy(), len(start)
    for _ in range(steps):
        for i in outer(1, n - 1):
            for j in range(1, n - 1):
                for k in range(1, n - 1):
                    around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    around += u[i, j, k - 1] + u[i, j, k + 1]
                    v[i, j, k] = u[i, j, k] + rate * (around - 6 * u[i, j, k])
        u, v = v, u
    return np.sum(u * u)


def stencil_arrays(start: Any, rate: float, steps: int) -> Any:
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        around += u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        v[1:-1, 1:-1, 1:-1] = u[1:-1, 1:-1, 1:-1] + rate * (around - 6 * u[1:-1, 1:-1, 1:-1])
        u, v = v, u
    return np.sum(u * u)


def classifier_loops(weights: Any, features: Any, labels: Any) -> Any:
    loss = 0.0
    for i in outer(len(features)):
        logits = np.zeros(weights.shape[1])
        for d in range(weights.shape[0]):
            for c in range(weights.shape[1]):
                logits[c] += features[i, d] * weights[d, c]
        normalizer = 0.0
        for logit in logits:
            normalizer += math.exp(logit)
        loss += math.log(normalizer) - logits[labels[i]]
    return loss / len(features)


def classifier_arrays(weights: Any, features: Any, labels: Any) -> Any:
    logits = features @ weights
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels])


def potential_loops(x: Any, masses: Any) -> Any:
    energy = 0.0
    for i in outer(len(x)):
        for j in range(len(x)):
            if i == j:
                continue
            squared = 0.01
            for axis in range(3):
                squared += (x[i, axis] - x[j, axis]) ** 2
            energy -= 0.5 * masses[i] * masses[j] / math.sqrt(squared)
    return energy


def potential_arrays(x: Any, masses: Any) -> Any:
    squared = 0.01 + ((x[:, None] - x) ** 2).sum(axis=2)
    pairs = -0.5 * masses[:, None] * masses / np.sqrt(squared)
    return np.where(np.eye(len(x), dtype=bool), 0.0, pairs).sum()


def denoising_loops(u: Any, noisy: Any, weight: float) -> Any:
    height, width = u.shape
    cost = 0.0
    for y in outer(height):
        for x in range(width):
            cost += (u[y, x] - noisy[y, x]) ** 2
            if y + 1 < height and x + 1 < width:
                down, right = u[y + 1, x] - u[y, x], u[y, x + 1] - u[y, x]
                cost += weight * math.sqrt(down * down + right * right + 1e-6)
    return cost


def denoising_arrays(u: Any, noisy: Any, weight: float) -> Any:
    down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return np.sum((u - noisy) ** 2) + weight * np.sqrt(down * down + right * right + 1e-6).sum()


def pair_forces(x: Any, cutoff: float) -> Any:
    """Lennard-Jones forces, from each pair once."""
    forces = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            if squared < cutoff * cutoff:
                sixth = 1 / squared**3
                size = 24 * sixth * (2 * sixth - 1) / squared
                forces[i, 0] += size * dx
                forces[i, 1] += size * dy
                forces[i, 2] += size * dz
                forces[j, 0] -= size * dx
                forces[j, 1] -= size * dy
                forces[j, 2] -= size * dz
    return np.sum(forces * forces)


def pair_forces_twice(x: Any, cutoff: float) -> Any:
    """The same from each pair twice, since `prange` would race on `forces[j]`."""
    total = 0.0
    for i in outer(len(x)):
        fx = fy = fz = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            if j != i and squared < cutoff * cutoff:
                sixth = 1 / squared**3
                size = 24 * sixth * (2 * sixth - 1) / squared
                fx, fy, fz = fx + size * dx, fy + size * dy, fz + size * dz
        total += fx * fx + fy * fy + fz * fz
    return total


def fractal(reals: Any, imaginaries: Any, most: int) -> Any:
    counts = np.zeros((len(imaginaries), len(reals)), np.int64)
    for row in outer(len(imaginaries)):
        for column in range(len(reals)):
            x, y, count = 0.0, 0.0, 0
            while count < most and x * x + y * y <= 4.0:
                x, y = x * x - y * y + reals[column], 2 * x * y + imaginaries[row]
                count += 1
            counts[row, column] = count
    return counts


def csr_product(values: Any, columns: Any, starts: Any, x: Any) -> Any:
    total = 0.0
    for row in outer(len(starts) - 1):
        entry = 0.0
        for k in range(starts[row], starts[row + 1]):
            entry += values[k] * x[columns[k]]
        total += entry * entry
    return total


class Program(NamedTuple):
    loops: _Function
    arguments: Callable[[np.random.Generator], tuple[Any, ...]]
    arrays: _Function | None = None
    for_numba: _Function | None = None
    """Another way to write it that suits `prange`."""
    has_gradient: bool = True


def _normal(*shapes: Any) -> Callable[[np.random.Generator], tuple[Any, ...]]:
    return lambda rng: tuple(rng.normal(size=shape) for shape in shapes)


def _liquid(rng: np.random.Generator) -> tuple[Any, ...]:
    lattice = np.indices((12, 12, 12)).reshape(3, -1).T * 1.1
    return lattice + rng.uniform(-0.05, 0.05, lattice.shape), 2.5


def _sparse(rng: np.random.Generator) -> tuple[Any, ...]:
    rows = 50_000
    starts = np.concatenate([[0], np.cumsum(rng.integers(8, 40, rows))])
    count = starts[-1]
    return rng.normal(size=count), rng.integers(0, rows, count), starts, rng.normal(size=rows)


PROGRAMS = {
    "Kernel density": Program(
        density_loops, lambda rng: (*_normal(2000, 2000)(rng), 0.3), density_arrays
    ),
    "Contraction": Program(
        contraction_loops, _normal((256, 24, 24), (24, 24, 256)), contraction_arrays
    ),
    "Triangular product": Program(
        triangular_loops, _normal((384, 384), (384, 384)), triangular_arrays
    ),
    "Paths with a barrier": Program(
        barrier_loops, lambda rng: (0.02, rng.normal(size=(20_000, 100)), 1.3), barrier_arrays
    ),
    "Convolution": Program(
        convolution_loops, _normal((32, 16, 3, 3), (16, 66, 66)), convolution_arrays
    ),
    "k-means": Program(kmeans_loops, _normal((32, 16), (20_000, 16)), kmeans_arrays),
    "Gaussian mixture": Program(
        mixture_loops, _normal((16, 8), (16, 8), 16, (20_000, 8)), mixture_arrays
    ),
    "3-D stencil": Program(
        stencil_loops, lambda rng: (rng.random((64, 64, 64)), 0.1, 20), stencil_arrays
    ),
    "Softmax classifier": Program(
        classifier_loops,
        lambda rng: (*_normal((64, 10), (10_000, 64))(rng), rng.integers(0, 10, 10_000)),
        classifier_arrays,
    ),
    "Gravitational potential": Program(
        potential_loops,
        lambda rng: (rng.normal(size=(1500, 3)), rng.random(1500)),
        potential_arrays,
    ),
    "Total variation": Program(
        denoising_loops, lambda rng: (*_normal((700, 700), (700, 700))(rng), 0.1), denoising_arrays
    ),
    "Lennard-Jones pairs": Program(pair_forces, _liquid, for_numba=pair_forces_twice),
    "Escape-time fractal": Program(
        fractal,
        lambda _: (np.linspace(-2, 0.6, 512), np.linspace(-1.2, 1.2, 384), 100),
        has_gradient=False,
    ),
    "CSR product": Program(csr_product, _sparse),
}
