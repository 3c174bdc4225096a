"""Losses with loops whose iterations are independent. Each takes `X` and a run-time count."""

import math

import numpy as np

from helpers.oracle import normal

X = normal(40, 3)
NOISE = normal(40, 12)
NEIGHBOURS = (np.arange(40)[:, None] + [1, 3, 4, 9, 20]) % 40
STARTS = np.concatenate([[0], np.cumsum(np.arange(40) % 4)])
COLUMNS = np.arange(STARTS[-1]) * 7 % 40


def paths_with_a_barrier(x, n):
    total = 0.0
    for shocks in NOISE:
        price = 1.0
        for k in range(n):
            price *= math.exp(0.2 * x[0, 0] * shocks[k] + 0.01 * x[1, 1])
            if price > 1.2:
                break
        else:
            total += max(price - 0.7, 0.0)
    return np.exp(-x[2, 2]) * total / len(NOISE)


def pair_forces(x, n):
    forces = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            d = x[i] - x[j]
            squared = d @ d
            if squared > n:
                continue
            forces[i] += d / (1 + squared)
            forces[j] -= d / (1 + squared)
    return np.sum(forces**2)


def neighbour_lists(x, n):
    energy = 0.0
    for i, near in enumerate(NEIGHBOURS):
        density = 0.0
        for j in near:
            density += math.exp(-np.sum((x[i] - x[j]) ** 2))
        energy -= math.sqrt(n + density)
    return np.exp(energy / 100)


def sparse_rows(x, n):
    y = np.zeros(len(x))
    for row in range(len(x)):
        for k in range(STARTS[row], STARTS[row + 1]):
            y[row] += math.sin(x[COLUMNS[k], 0]) * x[k % 40, 1]
    return np.sum(np.cos(y))


def particles_in_place(x, n):
    u = x.copy()
    for i in range(len(u)):
        for _ in range(n):
            u[i, 0] += 0.1 * u[i, 1]
            u[i, 1] -= 0.1 * math.sin(u[i, 0]) * x[0, 2]
    return np.sum(u**3)


def rows_normalized_in_place(x, n):
    u = np.outer(x[:, 0], x[:, 1])
    for i in range(len(u)):
        total = 0.0
        for j in range(len(u)):
            u[i, j] = math.exp(u[i, j] / n)
            total += u[i, j]
        for j in range(len(u)):
            u[i, j] /= total
    return np.sum(u**2)


def scratch_and_counter(x, n):
    scratch, out, k = np.empty(3), np.zeros(80), 0
    for i in range(40):
        for d in range(3):
            scratch[d] = math.sin(x[i, d] * n)
        out[k] = scratch[0] * scratch[1]
        out[k + 1] = scratch[2] ** 2
        k += 2
    return np.sum(np.tanh(out))


def nearest_and_last(x, n):
    best, weight, seen = 10.0 + x[0, 0], x[0, 1], x[0, 2]
    for i in range(len(x)):
        for j in range(min(i, n * n)):
            distance = np.sum((x[i] - x[j]) ** 2)
            if distance < best:
                best, weight = distance, x[i, 0] * x[j, 1]
            if distance > 12:
                seen = math.log(distance)
    return best * weight + seen


def nearest_centres(x, n):
    total = 0.0
    for point in NOISE[:, :3]:
        total += min(np.sum((point - centre) ** 2) for centre in x)
    return total


def maximum_and_product(x, n):
    highest, product = x[0, 0], x[0, 1]
    for row in x:
        y = row[0]
        for _ in range(n):
            y = math.sin(y) + row[1]
        highest = np.maximum(highest, y)
        product *= 1 + y / 20
    return highest * product


def steps_of_a_crowd(x, n):
    u = x[:, 0].copy()
    for _ in range(n):
        pull = np.zeros(len(u))
        for i in range(len(u)):
            for j in COLUMNS[STARTS[i] : STARTS[i + 1]]:
                pull[i] += math.tanh(u[j] - u[i]) * x[j, 1]
        u += 0.01 * pull
    return np.sum(u**2)


def rows_of_a_table(x, n):
    table = np.zeros((n + 1, 40))
    table[0] = x[:, 0]
    for t in range(n):
        for i in range(1, 39):
            y = table[t, i]
            for d in range(3):
                y += 0.1 * math.sin(table[t, i + d - 1] * y)
            table[t + 1, i] = y
    return np.sum(table**2)


def roots_to_a_tolerance(x, n):
    total = 0.0
    for row in x:
        target, y = 2 + row[0] ** 2, 1.0
        while abs(y * y - target) > 1e-13:
            y = (y + target / y) / 2
        total += y * row[1]
    return total


def histogram_and_branch(x, n):
    bins = np.zeros(5)
    if n > 2:
        for i in range(len(x)):
            bins[i * n % 5] += math.exp(x[i, 0]) * x[i, 1]
    return np.sum(bins**2)


PROGRAMS = [
    paths_with_a_barrier,
    pair_forces,
    neighbour_lists,
    sparse_rows,
    particles_in_place,
    rows_normalized_in_place,
    scratch_and_counter,
    nearest_and_last,
    nearest_centres,
    maximum_and_product,
    steps_of_a_crowd,
    rows_of_a_table,
    roots_to_a_tolerance,
    histogram_and_branch,
]
