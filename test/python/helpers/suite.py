"""The differential suite of the accelerators: float32 programs, and derivatives of them.

A program's oracle is NumPy. A derivative's is the CPU target in float64, which the other tests hold
to finite differences.
"""

from typing import NamedTuple

import numpy as np

import loopgrad as lg
from helpers.oracle import normal
from loopgrad import nn

F32 = np.float32


def floats(*shape, seed=0, scale=1.0):
    return normal(*shape, dtype=F32, seed=seed) * F32(scale)


def places(count, limit):
    return np.random.default_rng(count).integers(-limit, limit, count)


class Case(NamedTuple):
    function: object
    args: tuple
    derive: object = None
    """From the function to the one that is compiled."""


# Kernels.


def elementwise(x, y):
    return np.where(x > 0, np.tanh(x) * y, np.exp(-np.abs(y))) + 0.5 * x**2, x < y


def functions(x):
    unit, size = np.tanh(x) * F32(0.9), np.abs(x) + F32(0.1)
    return (
        (
            np.sin(x),
            np.cos(x),
            np.tan(unit),
            np.arcsin(unit),
            np.arctan2(x, size),
            np.arctanh(unit),
        ),
        (np.log(size), np.log1p(size), np.expm1(x), np.cbrt(x), size**x, np.sqrt(size), np.sinh(x)),
        (np.floor(x), np.rint(x), np.sign(x), x % size, np.copysign(size, x), np.hypot(x, size)),
    )


def integers(a, b):
    wide = a.astype(np.int64)
    return (
        a // b,
        a % b,
        a * a * a * a,
        wide << 33,
        a >> 2,
        np.abs(a) ** (b & 3),
        (a & 1 == 0) ^ (b > 0),
    )


def special_values(x, y):
    return np.maximum(x, y), np.fmin(x, y), np.isnan(x), x != y, x / y, np.max(x), np.argmin(y)


def reductions(x):
    return (
        np.sum(x * x),
        x.max(axis=0),
        x.mean(axis=1),
        np.argmax(x, axis=-1),
        np.any(x > 2, axis=0),
    )


def layouts(x, y):
    return x.T + y, x[::-1, 1::2] * 2, np.concatenate([x, y.T]), np.roll(x, 3, axis=1), np.triu(x)


def layer(x, w, bias):
    return nn.gelu(np.tanh(x) @ w + bias)


def attention(q, k, v):
    return nn.softmax(q @ np.swapaxes(k, -1, -2) / 4) @ v


def gathers(table, rows, x):
    return table[rows] * 2, x[rows % 7] + table[rows, 0]


def scatters(table, rows, x):
    counts = np.zeros(len(table), np.int64)
    np.add.at(counts, rows, 1)
    np.add.at(table, rows, x)
    return counts


def masked(x):
    chosen = x[x > 0.5]
    return chosen * 2, np.cumsum(chosen), np.sum(chosen), len(chosen)


def stencil(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


# Loops and branches.


def pendulum(state, steps):
    for _ in range(steps):
        slope = np.array([state[1], -np.sin(state[0]) - F32(0.1) * state[1]])
        state = state + 0.01 * slope
    return np.sum(state**2)


def flight(drag, v):
    x, t = np.array([0.0, 1.0], v.dtype), 0.0
    while x[1] > 0:
        v = v + 0.02 * (np.array([0.0, -9.8], v.dtype) - drag * np.linalg.norm(v) * v)
        x = x + 0.02 * v
        t += 0.02
    return t - x[1] / v[1]


def rnn(w, u, xs):
    h = np.zeros((xs.shape[1], len(w)), w.dtype)
    for x in xs:
        h = np.tanh(h @ w + x @ u)
    return np.sum(h * h)


def lstm(w, xs):
    size = w.shape[1] // 4
    h, c = (np.zeros((xs.shape[1], size), w.dtype) for _ in range(2))
    for x in xs:
        i, f, g, o = np.split(np.concatenate([x, h], axis=1) @ w, 4, axis=1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * np.tanh(g)
        h = nn.sigmoid(o) * np.tanh(c)
    return np.sum(h * h)


def relax(x, tolerance):
    steps = 0
    while np.max(np.abs(x)) > tolerance and steps < 50:
        x, steps = 0.7 * np.sin(x), steps + 1
    return np.sum(x * x) * steps


def branching(x, steps):
    total = x[0] * 0
    for k in range(steps):
        if k % 3 == 0:
            x = np.cos(x)
        elif np.mean(x) > 0.6:
            x = x * x
        else:
            x, total = x + 0.1, total + x[k]
    return total + np.mean(x)


def ragged(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / (4 + a[i, i] ** 2)
    return np.sum(x * x)


def growing(x):
    total = x[0] * 0
    for i in range(1, 6):
        total = total + np.sum(np.sin(x[:i] * total + x[-i:]) ** 2)
    return total


def prefixes(x):
    total = x[0, 0] * 0
    for i in (3, 70):
        part = x[: int(x[0, 0] * 0) + i]
        total = total + np.sum(np.sin(part @ part.T @ part[:, :4])) + np.sum(np.cos(part.T @ part))
    return total


def nested(x, outer):
    for i in range(outer):
        for _ in range(i % 4):
            x = x + 0.1 * np.sin(x[::-1])
    return np.sum(x * x)


def wave(speed, u, steps):
    old = u.copy()
    for _ in range(steps):
        new = 2 * u - old
        new[1:-1] += 0.1 * speed[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        old, u = u, new
    return np.sum(u * u)


def collatz(n):
    steps, path = 0, []
    while n != 1:
        n, steps = (n // 2 if n % 2 == 0 else 3 * n + 1), steps + 1
        path.append(n / 3)
    return steps, path[-3], 2**62 + steps


def embedding(table, rows):
    return np.sum(np.tanh(table[rows]) ** 2) + np.sum(table[rows, 1] ** 3)


def convolution(w, x):
    return np.sum(nn.max_pool2d(nn.relu(nn.conv2d(x, w, padding=1)), 2) ** 2)


def equilibrium(w, x):
    return np.sum(lg.fixed_point(lambda z, w: np.tanh(z @ w + x), np.zeros_like(x), w, tol=1e-6))


def checkpointed(w, x):
    for _ in range(3):
        x = lg.checkpoint(lambda x: np.sin(np.tanh(x @ w)))(x)
    return np.sum(x * x)


def within(memory):
    return lambda function: lg.value_and_grad(function, memory=memory)


def curvature(memory=None):
    def derive(function):
        slope = lg.grad(function, memory=memory)
        return lg.grad(lambda *args: np.sum(slope(*args) ** 2), memory=memory)

    return derive


def forward(function):
    return lambda x, *rest: lg.jvp(lambda x: function(x, *rest), (x,), (np.cos(x),))


_ODD = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1.5, -2.0, 3e-30] * 5, F32)
_INTEGERS = np.arange(-40, 40, dtype=np.int32) * 97, np.resize(np.int32([3, -7, 1, 12]), 80)
_SMALL_RNN = floats(12, 12, scale=0.2), floats(5, 12, scale=0.3), floats(30, 1, 5)
_LARGE_RNN = floats(72, 72, scale=0.1), floats(40, 72, scale=0.1), floats(9, 24, 40)
_LARGE = floats(70_000)
_PENDULUM = F32([1.0, 0.0]), 300
_FLIGHT = F32(0.1), F32([10.0, 10.0])
_WAVE = 1 + floats(300, 230, scale=0.1), floats(300, 230, seed=1), 12
_GRADIENT = lg.value_and_grad

CASES = {
    "elementwise, small": Case(elementwise, (floats(3, 5), floats(5))),
    "elementwise, large": Case(elementwise, (floats(301, 260), floats(301, 1))),
    "functions": Case(functions, (floats(100),)),
    "integers": Case(integers, _INTEGERS),
    "special values": Case(special_values, (_ODD, np.sort(_ODD))),
    "reductions, small": Case(reductions, (floats(7, 9),)),
    "reductions, wide": Case(reductions, (floats(5, 40_003) + 1,)),
    "reductions, tall": Case(reductions, (floats(30_001, 6) + 1,)),
    "layouts": Case(layouts, (floats(270, 250), floats(250, 270))),
    "product": Case(np.matmul, (floats(128, 96), floats(96, 64))),
    "product, prime": Case(np.matmul, (floats(67, 283), floats(283, 101))),
    "product, transposed": Case(lambda a, b: a.T @ b.T, (floats(50, 70), floats(90, 50))),
    "product, with a vector": Case(lambda a, v: (a @ v, v @ a), (floats(300, 300), floats(300))),
    "layer": Case(layer, (floats(40, 100), floats(100, 72, scale=0.1), floats(72))),
    "attention": Case(attention, tuple(floats(3, 50, 16, seed=k) for k in range(3))),
    "layer norm": Case(nn.layer_norm, (floats(130, 600),)),
    "gathers": Case(gathers, (floats(50, 33), places(2100, 50), floats(7))),
    "scatters": Case(scatters, (floats(20, 9), places(1100, 20), floats(1100, 9))),
    "masked": Case(masked, (floats(300),)),
    "stencil, small": Case(stencil, (floats(20, 21), 7)),
    "stencil, large": Case(stencil, (floats(280, 270), 3)),
    "python scalars": Case(collatz, (27,)),
    "pendulum": Case(pendulum, _PENDULUM, _GRADIENT),
    "flight": Case(flight, _FLIGHT, _GRADIENT),
    "rnn, small": Case(rnn, _SMALL_RNN, _GRADIENT),
    "rnn, large": Case(rnn, _LARGE_RNN, _GRADIENT),
    "lstm": Case(lstm, (floats(80, 192, scale=0.1), floats(5, 16, 32)), _GRADIENT),
    "while, small": Case(relax, (floats(40), 0.1), _GRADIENT),
    "while, large": Case(relax, (_LARGE, 0.1), _GRADIENT),
    "branches, small": Case(branching, (floats(40), 8), _GRADIENT),
    "branches, large": Case(branching, (_LARGE, 8), _GRADIENT),
    "ragged": Case(ragged, (floats(20, 20), floats(20)), _GRADIENT),
    "run-time shapes": Case(growing, (floats(9, scale=0.3),), _GRADIENT),
    "run-time products": Case(prefixes, (floats(80, 40, scale=0.1),), _GRADIENT),
    "nested": Case(nested, (floats(30), 9), _GRADIENT),
    "wave": Case(wave, _WAVE, _GRADIENT),
    "embedding": Case(embedding, (floats(40, 8), places(1500, 40)), _GRADIENT),
    "convolution": Case(
        convolution, (floats(8, 8, 3, 3, scale=0.1), floats(2, 8, 10, 12)), _GRADIENT
    ),
    "fixed point": Case(equilibrium, (floats(10, 10, scale=0.05), floats(10)), _GRADIENT),
    "checkpoint": Case(checkpointed, (floats(20, 20, scale=0.2), floats(6, 20)), _GRADIENT),
    "forward mode": Case(rnn, _SMALL_RNN, forward),
    "vmap": Case(lambda x: pendulum(x, 20), (floats(33, 2),), lambda f: lg.vmap(lg.grad(f))),
    "taylor": Case(
        lambda x: pendulum(x, 10), _PENDULUM[:1], lambda f: lambda x: lg.taylor(f, x, 3, x)
    ),
    "budget, counted": Case(pendulum, _PENDULUM, within(1024)),
    "budget, while": Case(flight, _FLIGHT, within(1024)),
    "budget, nested": Case(nested, (floats(30), 17), within(2048)),
    "budget, large": Case(wave, _WAVE, within("3MiB")),
    "second order, counted": Case(pendulum, (_PENDULUM[0], 50), curvature()),
    "second order, while": Case(relax, (floats(40), 0.1), curvature()),
    "second order, large": Case(rnn, _LARGE_RNN, curvature()),
    "second order, budget": Case(pendulum, (_PENDULUM[0], 80), curvature(2048)),
}
