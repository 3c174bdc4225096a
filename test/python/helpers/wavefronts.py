"""Dynamic programs and sweeps as people write them. Each takes two arrays."""

import math

import numpy as np


def soft_minimum(a, b, c):
    low = min(a, b, c)
    return low - 0.5 * math.log(sum(math.exp((low - each) / 0.5) for each in (a, b, c)))


def start_table(x, y):
    table = np.full((len(x) + 1, len(y) + 1), np.inf, x.dtype)
    table[0, 0] = 0.0
    return table


# Two series.


def dtw(x, y):
    d = start_table(x, y)
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            d[i, j] = (x[i - 1] - y[j - 1]) ** 2 + min(d[i - 1, j - 1], d[i - 1, j], d[i, j - 1])
    return d[-1, -1]


def soft_dtw(x, y):
    d = start_table(x, y)
    for i, a in enumerate(x):
        for j, b in enumerate(y):
            d[i + 1, j + 1] = (a - b) ** 2 + soft_minimum(d[i, j], d[i, j + 1], d[i + 1, j])
    return d[len(x), len(y)]


def banded(x, y):
    d, width = start_table(x, y), abs(len(x) - len(y)) + 3
    for i in range(1, len(x) + 1):
        for j in range(max(1, i - width), min(len(y), i + width) + 1):
            before = soft_minimum(d[i - 1, j - 1], d[i - 1, j], d[i, j - 1])
            d[i, j] = (x[i - 1] - y[j - 1]) ** 2 + before
    return d[-1, -1]


def two_rows(x, y):
    last, row = start_table(x, y)[0].copy(), np.zeros(len(y) + 1)
    for a in x:
        row[0] = np.inf
        for j in range(1, len(y) + 1):
            row[j] = abs(a - y[j - 1]) + min(last[j], last[j - 1], row[j - 1])
        last, row = row, last
    return last[-1] + row[-1]


def frechet(x, y):
    c = np.empty((len(x), len(y)))
    for i in range(len(x)):
        for j in range(len(y)):
            gap = abs(x[i] - y[j])
            if i == 0 and j == 0:
                c[i, j] = gap
            elif i == 0:
                c[i, j] = max(c[i, j - 1], gap)
            elif j == 0:
                c[i, j] = max(c[i - 1, j], gap)
            else:
                c[i, j] = max(min(c[i - 1, j], c[i - 1, j - 1], c[i, j - 1]), gap)
    return c.sum()


def local_alignment(x, y):
    h, e, f = (np.zeros((len(x) + 1, len(y) + 1)) for _ in range(3))
    best, place = 0, (0, 0)
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            e[i, j] = max(e[i, j - 1] - 0.11, h[i, j - 1] - 0.7)
            f[i, j] = max(f[i - 1, j] - 0.13, h[i - 1, j] - 0.9)
            h[i, j] = max(0, h[i - 1, j - 1] + x[i - 1] * y[j - 1], e[i, j], f[i, j])
            if h[i, j] > best:
                best, place = h[i, j], (i, j)
    return best + place[0] + 0.01 * place[1]


def by_parity(x, y):
    d = start_table(x[:1], y)
    for i in range(1, len(x) + 1):
        d[i % 2, 0] = np.inf
        for j in range(1, len(y) + 1):
            before = min(d[1 - i % 2, j], d[(i - 1) % 2, j - 1], d[i % 2, j - 1])
            d[i % 2, j] = abs(x[i - 1] - y[j - 1]) + before
    return d[len(x) % 2, -1] + 2 * d[0, -2]


def three_states(x, y):
    v = np.ones((len(x) + 3, len(y) + 3, 3))
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            v[i, j, 0] = x[i - 1] * y[j - 1] + np.log(np.exp(v[i - 1, j - 1]).sum())
            v[i, j, 1] = max(v[i - 1, j, 0] - 2, v[i - 1, j, 1] - 0.5)
            v[i, j, 2] = max(v[i, j - 1, 0] - 2, v[i, j - 1, 2] - 0.5)
    return v.mean()


# Two series of vectors.


def features(x, y):
    d = start_table(x, y)
    for i in range(len(x)):
        for j in range(len(y)):
            d[i + 1, j + 1] = np.linalg.norm(x[i] - y[j]) + min(d[i, j], d[i, j + 1], d[i + 1, j])
    return d[-1, -1]


def feature_loop(x, y):
    d = start_table(x, y)
    for j in range(len(y)):
        for i in range(len(x)):
            cost = 0.0
            for k in range(3):
                cost += (x[i, k] - y[j, k]) ** 2
            d[i + 1, j + 1] = cost + np.min(np.array([d[i, j], d[i, j + 1], d[i + 1, j]]))
    return d[1:, 1:].mean()


# Two strings.


def edit_distance(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    d[0] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        d[i, 0] = d[i - 1, 0] + 1
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                d[i, j] = d[i - 1, j - 1]
            else:
                d[i, j] = 1 + min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1])
    return d


def one_row(a, b):
    row = np.arange(len(b) + 1)
    for i, letter in enumerate(a, 1):
        corner, row[0] = row[0], i
        for j, other in enumerate(b, 1):
            corner, row[j] = row[j], min(row[j] + 1, row[j - 1] + 1, corner + (letter != other))
    return row


def common_suffixes(a, b):
    longest = np.zeros((len(a) + 1, len(b) + 1), np.int16)
    for i in range(len(a) - 1, -1, -1):
        for j in reversed(range(len(b))):
            same = longest[i + 1, j + 1] + 1 if a[i] == b[j] else 0
            longest[i, j] = max(same, longest[i + 1, j], longest[i, j + 1])
    return longest[0, 0]


SCORES = np.array([[3, -1, -2, 0], [-1, 2, -3, -1], [-2, -3, 4, 1], [0, -1, 1, 2]])


def global_alignment(a, b):
    score, move = np.zeros((len(a) + 1, len(b) + 1), int), np.zeros((len(a), len(b)), np.int8)
    score[:, 0], score[0] = -2 * np.arange(len(a) + 1), -2 * np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            both = score[i - 1, j - 1] + SCORES[a[i - 1], b[j - 1]]
            up, left = score[i - 1, j] - 2, score[i, j - 1] - 2
            score[i, j] = max(both, up, left)
            move[i - 1, j - 1] = 0 if score[i, j] == both else 1 if up >= left else 2
    return score[-1], move


# Two grids.


def gauss_seidel(start, f):
    u, change = start.copy(), 0.0
    for i in range(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            new = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j])
            change = max(change, abs(new - u[i, j]))
            u[i, j] = new
    return change + np.sum(u * u)


def nine_points(start, f):
    u, squares = start.copy(), 0.0
    for i in range(len(u) - 2, 0, -1):
        for j in range(1, u.shape[1] - 1):
            sides = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            corners = u[i - 1, j - 1] + u[i - 1, j + 1] + u[i + 1, j - 1] + u[i + 1, j + 1]
            step = 1.3 * ((4 * sides + corners - f[i, j]) / 20 - u[i, j])
            u[i, j] += step
            squares += step**2
    return squares + np.sum(u * f)


def fast_sweeping(start, f):
    t, slowness = 5 * np.abs(start), 1 + f * f
    for i in range(1, len(t) - 1):
        for j in range(t.shape[1] - 2, 0, -1):
            a, b, h = min(t[i - 1, j], t[i + 1, j]), min(t[i, j - 1], t[i, j + 1]), slowness[i, j]
            if abs(a - b) >= h:
                arrival = min(a, b) + h
            else:
                arrival = (a + b + math.sqrt(2 * h * h - (a - b) ** 2)) / 2
            if arrival < t[i, j]:
                t[i, j] = arrival
    return t.sum()


def planes(start, f):
    u = np.stack([start, f, start * f, start - f])
    for i in range(1, 3):
        for j in range(2, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 2, k] + u[i, j + 1, k]
                u[i, j, k] = np.tanh(around + u[i, j, k - 1] * u[i, j, k + 1])
    return np.sum(u * f)


def clamped(start, f):
    u, (n, m) = start.copy(), start.shape
    for i in range(n):
        for j in range(m):
            vertical = u[max(i - 1, 0), j] + u[min(i + 1, n - 1), j]
            u[i, j] = (vertical + u[i, max(j - 2, 0)] - u[i, min(j + 1, m - 1)]) / 4 + f[i, j]
    return np.sum(u * u)


def upper_triangle(start, f):
    u, n = start.copy(), min(start.shape)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            u[i, j] = np.sin(u[i + 1, j] + u[i, j - 1]) - u[i + 1, j - 1] * f[j, i]
    return np.sum(u * f)


def series(rng, n, m):
    return rng.normal(size=n), rng.normal(size=m)


def vectors(rng, n, m):
    return rng.normal(size=(n, 3)), rng.normal(size=(m, 3))


def strings(rng, n, m):
    return rng.integers(0, 4, n), rng.integers(0, 4, m)


def grids(rng, n, m):
    return rng.normal(size=(n, m)), rng.normal(size=(n, m))


INPUTS = {
    **dict.fromkeys([dtw, soft_dtw, banded, two_rows, frechet, local_alignment], series),
    **dict.fromkeys([by_parity, three_states], series),
    clamped: grids,
    **dict.fromkeys([features, feature_loop], vectors),
    **dict.fromkeys([edit_distance, one_row, common_suffixes, global_alignment], strings),
    **dict.fromkeys([gauss_seidel, nine_points, fast_sweeping, planes, upper_triangle], grids),
}


def arguments(program, n=19, m=21):
    return INPUTS[program](np.random.default_rng([n, m]), n, m)
