"""Nests of element loops that `--raise-loops` turns into kernels.

Each function takes two square matrices, and each of its outermost loops is raised.
"""

import math

import numpy as np

SIDE = 12


def products(a, b):
    first, second, lower = np.zeros((SIDE, SIDE)), np.ones((SIDE, SIDE)), 0.0
    for k in range(SIDE):
        for j in range(SIDE):
            for i in range(SIDE):
                first[i, j] += a[i, k] * b[k, j]
    for i in range(SIDE):
        for j in range(SIDE):
            second[j, i] *= 0.5
            for k in range(SIDE):
                second[j, i] = second[j, i] - 2 * a[i, k] * b[j, k]
    for i, row in enumerate(a):
        for j in range(SIDE):
            lower += sum(row[k] * b[k, j] for k in range(i + 1)) ** 2
    return first + second + lower


def _kernel(u, v):
    gap = u - v
    return math.exp(-(gap @ gap) / 8)


def rows_and_helpers(a, b):
    density, mean, moments = np.empty(SIDE), np.zeros(SIDE), np.zeros((SIDE, SIDE))
    for i, u in enumerate(a):
        near = 0.0
        for v in b:
            near += _kernel(u[:3], v[:3])
        density[i] = math.log(near)
    for u, v in zip(a, b, strict=True):
        mean += u / SIDE
        moments += np.outer(u, v)
    return density + mean + moments


def temporaries(a, b):
    out, scores = np.zeros((SIDE, SIDE)), np.zeros(SIDE)
    for i in range(SIDE):
        top, total = -np.inf, 0.0
        for j in range(i + 1):
            scores[j] = 0.0
            for d in range(SIDE):
                scores[j] += a[i, d] * b[j, d]
            top = max(top, scores[j])
        for j in range(i + 1):
            scores[j] = math.exp(scores[j] - top)
            total += scores[j]
        for j in range(i + 1):
            out[i] += scores[j] / total * b[j]
    return out


def masks(a, b):
    energy, out, product = 0.0, np.zeros((SIDE, SIDE)), 1.0
    for i in range(SIDE):
        for j in range(SIDE):
            if i == j:
                continue
            energy += 1 / math.sqrt((a[i, 0] - a[j, 0]) ** 2 + (a[i, 1] - a[j, 1]) ** 2)
            if a[i, j] > 0:
                out[i, j] = math.log(a[i, j])
                product *= 1 + 0.01 * b[i, j]
            elif b[i, j] < 0:
                out[i, j] = math.sqrt(-b[i, j])
    return out + energy + product


def counters(a, b):
    packed, flat, out, k = a.ravel(), np.zeros(SIDE * SIDE), np.zeros((SIDE, SIDE)), 0
    for p in range(SIDE):
        c = 0
        for i in range(SIDE):
            for j in range(i + 1, SIDE):
                out[p, j] += packed[c] * b[p, i]
                c += 1
    for i in range(SIDE):
        for j in range(SIDE):
            flat[k] = a[j, i] * i
            k += 1
    return out + flat.reshape(SIDE, SIDE) + k


def selections(a, b):
    sums, counts, cost = np.zeros((5, SIDE)), np.zeros(5), 0.0
    for point in a:
        best, nearest = np.inf, -1
        for k in range(5):
            distance = np.sum((point - b[k]) ** 2)
            if distance < best:
                best, nearest = distance, k
        sums[nearest] += point
        counts[nearest] += 1
        cost += best
    paths = np.full((SIDE, SIDE), np.inf)
    for k in range(SIDE):
        for i in range(SIDE):
            for j in range(SIDE):
                paths[i, j] = min(paths[i, j], a[i, k] + b[k, j])
    return counts @ sums + cost + paths


def stencils(a, b):
    interior, torus, blurred = a.copy(), np.empty_like(a), np.zeros_like(a)
    for i in range(SIDE):
        for j in range(SIDE):
            if 0 < i < SIDE - 1 and 0 < j < SIDE - 1:
                interior[i, j] = a[i - 1, j] * a[i + 1, j] + a[i, j - 1] - a[i, j + 1]
    for i in range(SIDE):
        for j in range(SIDE):
            torus[i, j] = a[i - 1, (j + 1) % SIDE] * b[max(i - 1, 0), min(j + 2, SIDE - 1)]
    for i in range(SIDE):
        for j in range(SIDE):
            for p in range(max(0, i - 2), min(SIDE, i + 3)):
                for q in range(-1, 2):
                    if 0 <= j + q < SIDE:
                        blurred[i, j] += a[p, j + q] * b[p - i + 2, q + 1]
    return interior + torus + blurred


def other_writes(a, b):
    polynomial, symmetric, x, v = np.zeros(2 * SIDE - 1), np.zeros((SIDE, SIDE)), a.copy(), b.copy()
    for i in range(SIDE):
        for j in range(SIDE):
            polynomial[i + j] += a[0, i] * b[0, j]
    for i in range(SIDE):
        for j in range(i + 1, SIDE):
            symmetric[i, j] = symmetric[j, i] = a[i] @ a[j]
    for i in range(SIDE - 1, -1, -1):
        for j in range(0, SIDE, 2):
            v[i, j] -= 0.1 * np.sin(x[i, j])
            x[i, j] += 0.1 * v[i, j]
    return polynomial[::2] + symmetric + x * v


def short_recurrences(a, b):
    out = np.empty_like(a)
    for i in range(SIDE):
        for j in range(SIDE):
            value = 0.0
            for coefficient in b[0, :4]:
                value = value * a[i, j] + coefficient
            out[i, j] = value
    return out


def first_and_previous(a, b):
    out, area, previous = np.empty(SIDE), 0.0, 1.0
    for i, row in enumerate(a):
        best = None
        for other in b:
            if best is None or row @ other < best:
                best = row @ other
        out[i] = best
    for value in a.ravel():
        area += previous * value
        previous = value
    return out + area + max(b.ravel())


def growing_slices(a, b):
    out = np.zeros((SIDE, SIDE))
    for i in range(SIDE):
        out[i, :i] = a[i, :i] * np.dot(a[i, : i + 1], b[0, : i + 1])
        out[i, i:] += np.exp(b[i, i:]) + a[max(0, i - 3) : i + 1, 0].mean()
    return out


PROGRAMS = [
    *(products, rows_and_helpers, temporaries, masks, counters),
    *(selections, stencils, other_writes, short_recurrences, first_and_previous, growing_slices),
]
