"""Loops whose iterations are independent and take their own paths, with arguments for each."""

import math

import numpy as np

from helpers.oracle import normal

COUNT = 37
"""It leaves a remainder for every number of lanes."""


def escape_times(xs, most):
    counts = np.zeros(len(xs), np.int64)
    for j in range(len(xs)):
        c, z, n = complex(xs[j], 0.4), 0j, 0
        while n < most and abs(z) <= 2.0:
            z = z * z + c
            n += 1
        counts[j] = n
    return counts


def collatz(starts):
    longest, best, total = 0, -1, 0
    for i, n in enumerate(starts):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > longest:
            longest, best = steps, i
    return longest, best, total


def paths(p, noise):
    total = 0.0
    for i in range(len(noise)):
        price, alive = p[0], True
        for t in range(noise.shape[1]):
            price *= math.exp(p[1] * noise[i, t] - 0.5 * p[1] ** 2)
            if price > 1.4:
                alive = False
                break
        if alive:
            total += max(price - 0.9, 0.0)
    return total / len(noise)


def cube_roots(a):
    out = np.empty_like(a)
    for i in range(len(a)):
        x, k = a[i], 0
        while k < 3 + int(a[i]) % 4:
            x -= (x**3 - a[i]) / (3 * x * x)
            k += 1
        out[i] = x
    return np.sum(out * out)


def ragged_recurrences(x, lengths):
    total = 0.0
    for i in range(len(x)):
        y = x[i, 0]
        for t in range(lengths[i]):
            y = np.tanh(y * x[i, t]) + 0.5
            for _ in range(lengths[t] % 3):
                y = y * np.cos(y)
        total += y
    return total


def ray_lengths(directions, centre):
    total = 0.0
    for d in directions:
        d = d / np.sqrt(d @ d)
        point, travelled = np.zeros(3), 0.0
        for _ in range(20):
            gap = np.linalg.norm(point - centre) - 1.0
            if gap < 1e-2 or travelled > 6.0:
                break
            point = point + gap * d
            travelled += gap
        total += travelled
    return total


def pair_energy(x):
    forces, energy = np.zeros_like(x), 0.0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            d = x[i] - x[j]
            squared = d @ d + 0.3
            while squared < 0.6:
                squared *= 1.5
            if squared < 4.0:
                sixth = 1.0 / squared**3
                energy += sixth * (sixth - 1)
                push = sixth * (2 * sixth - 1) / squared * d
                forces[i] += push
                forces[j] -= push
    return energy + np.sum(forces * forces)


def neighbour_forces(x, neighbours, counts):
    forces = np.zeros_like(x)
    for i in range(len(x)):
        for k in range(counts[i]):
            j = neighbours[i, k]
            dx, dy = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1]
            size = math.exp(-dx * dx - dy * dy)
            forces[i, 0] += size * dx
            forces[i, 1] += size * dy
            forces[j, 1] -= size * dy
            forces[j, 0] -= size * dx
    return np.sum(forces**3)


def weighted_bins(x):
    bins, tops = np.zeros(5), np.full(5, -np.inf)
    for value in x:
        y = value
        while abs(y) < 1.0:
            y = 2.0 * y + 0.1
        k = int(abs(y) * 7) % 5
        bins[k] += y * value
        tops[k] = np.maximum(tops[k], y)
    return np.sum(bins * bins) + np.sum(np.exp(tops))


def scratch_rows(x, weights):
    total = 0.0
    for i in range(len(x)):
        terms = np.empty(len(weights))
        for k in range(len(weights)):
            terms[k] = np.sin(weights[k] * x[i]) + (terms[k - 1] if k else 0.0)
        top = 0
        for k in range(len(weights)):
            if terms[k] > terms[top]:
                top = k
        total += terms[top] * terms[(top + 1) % len(weights)]
    return total


def stepped_in_place(state, rate):
    for i in range(len(state) - 1, 2, -2):
        while state[i, 0] ** 2 < 4.0:
            state[i, 1] += rate * state[i, 0]
            state[i, 0] = 2.0 * state[i, 0] + 0.3


def digit_sums(numbers, bases):
    out = np.zeros(len(numbers), numbers.dtype)
    for i in range(len(numbers)):
        n = numbers[i]
        while bases[i] > 1 and n > 0:
            out[i] += n % bases[i]
            n //= bases[i]
    return out


def _integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


VALUES = {
    escape_times: (np.linspace(-2, 0.6, COUNT), 30),
    collatz: (np.arange(1, COUNT + 1),),
    stepped_in_place: (normal(COUNT, 2), 0.1),
    digit_sums: (
        _integers(0, 999, COUNT).astype(np.int32),
        _integers(0, 9, COUNT).astype(np.int32),
    ),
}
DIFFERENTIABLE = {
    paths: (np.array([1.0, 0.06]), normal(COUNT, 41)),
    cube_roots: (np.linspace(1.1, 9.3, COUNT),),
    ragged_recurrences: (normal(COUNT, 9), _integers(0, 10, COUNT)),
    ray_lengths: (normal(COUNT, 3) + 1.0, np.array([1.5, 1.0, 2.0])),
    pair_energy: (normal(COUNT, 3),),
    neighbour_forces: (normal(COUNT, 2), _integers(0, COUNT, COUNT, 6), _integers(0, 7, COUNT)),
    weighted_bins: (normal(COUNT),),
    scratch_rows: (normal(COUNT), normal(6)),
}
