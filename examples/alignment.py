"""Align two signals with soft dynamic time warping, written as plain scalar loops.

The gradient of the distance by each pair's cost is how likely that pair is to be matched.
"""

import math

import numpy as np

import loopgrad as lg


def soft_minimum(a, b, c, softness):
    low = min(a, b, c)
    total = sum([math.exp((low - x) / softness) for x in (a, b, c)])
    return low - softness * math.log(total)


def distance(costs, softness):
    rows, columns = costs.shape
    best = np.full((rows + 1, columns + 1), 1e30)
    best[0, 0] = 0.0
    for i in range(rows):
        for j in range(columns):
            before = soft_minimum(best[i, j], best[i, j + 1], best[i + 1, j], softness)
            best[i + 1, j + 1] = costs[i, j] + before
    return best[rows, columns]


def align(x, y):
    return lg.grad(distance)((x[:, None] - y) ** 2, 0.01)


if __name__ == "__main__":
    x, y = np.sin(6 * np.linspace(0, 1, 16)), np.sin(6 * np.linspace(0, 1, 60) ** 2)
    for row in align(x, y):
        print("".join(" .:#"[round(3 * p)] for p in row))
