"""vmap of each kind of code, and its derivatives, against a Python loop over the lanes."""

import math

import numpy as np
import pytest

import loopgrad as lg
from oracle import assert_same, normal

W = normal(4, 4, seed=3) / 2
TABLE = normal(7, seed=4)


def looped(function, *args):
    return np.stack([function(*(np.copy(x)[()] for x in lane)) for lane in zip(*args, strict=True)])


def layer(x):
    return np.tanh(W @ x + np.sin(W[0])) / np.linalg.norm(x)


def reshaped(x):
    return np.concatenate([x.reshape(2, 2).T.ravel()[::-1], np.cumsum(x), [x.max(), x.prod()]])


def recurrent(x):
    h = np.zeros(4)
    for k in range(6):
        h = np.tanh(W @ h + x * k) if k % 2 else h * x[k % 4]
    return h


def sweep(x):
    for _ in range(3):
        for i in range(1, 4):
            x[i] = np.sin(x[i - 1] + x[i])
    return x


def newton(x):
    a = np.sum(x * x) + 1
    r = a
    while abs(r * r - a) > 1e-12:
        r = (r + a / r) / 2
    return r * x


def short_branch(x):
    total = 0.0
    for v in x:
        total += math.sqrt(v) if v > 0 else (math.log(-v) if v < -0.5 else v)
    return total


def array_branch(x):
    h = x
    for _ in range(3):
        h = W @ h
        if h[0] > 0:
            h = np.sqrt(h[0]) * h
    return h


def gather(x):
    k = np.argmax(x)
    return x[k] * TABLE[k + 1] + np.sort(x) * TABLE[k : k + 4] + TABLE[np.argsort(x)]


def scatter(x):
    out = np.ones((4, 2))
    out[np.argmin(x), 1] = x[0] ** 2
    out[np.argmax(x)] += x[:2]
    return out


def ragged(x):
    return np.sum(np.exp(x[x > 0])) + np.sum(x[: np.argmax(x)]) * x


def same_length(x):
    return np.concatenate([x[x > 0], x[x <= 0] ** 2])


def triangle(x):
    total = 0.0
    for i in range(4):
        total += np.sum(np.sin(x[: i + 1])) * x[i]
    return total


def steps_by_lane(x):
    y = x
    for _ in range(int(abs(x[0]) * 3)):
        y = np.sin(y) + 0.1 * x
    return y


def shared_while(x):
    t, y = 0.0, x
    while t < W[0, 0] ** 2 + 0.5:
        t, y = t + 0.2, np.cos(y) * x
    return y


def stopped(x):
    return x * np.array(lg.stop_gradient(W[0, 0])) + np.linalg.solve(W + np.diag(x), x)


PROGRAMS = [
    layer,
    reshaped,
    recurrent,
    sweep,
    newton,
    short_branch,
    array_branch,
    gather,
    scatter,
    ragged,
    same_length,
    triangle,
    steps_by_lane,
    shared_while,
    stopped,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_values(function):
    xs = normal(9, 4)
    assert_same(lg.vmap(function)(xs), looped(function, xs))


@pytest.mark.parametrize("function", PROGRAMS)
def test_gradients_commute_with_the_map(function):
    def loss(x):
        return np.sum(np.sin(function(x.copy())))

    xs, direction = normal(9, 4), normal(9, 4, seed=1)
    found = lg.vmap(lg.grad(loss))(xs)
    ahead, behind = (looped(loss, xs + step * direction) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(np.sum(found * direction, 1), (ahead - behind) / 2e-6, 1e-5, 1e-7)
    assert_same(lg.grad(lambda xs: np.sum(lg.vmap(loss)(xs)))(xs), found, rtol=1e-9)
