"""Loop programs in plain NumPy. Each gives a loss, to differentiate by the first argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Arguments = tuple[Any, ...]

PENDULUM_STEPS, WAVE_STEPS, BURGERS_STEPS, SWEEPS = 100_000, 400, 2000, 10


def pendulum(params: Any, theta: Any, omega: Any) -> Any:
    gravity, damping, dt = params[0], params[1], 1e-3

    def acceleration(angle: Any, speed: Any) -> Any:
        return -gravity * np.sin(angle) - damping * speed

    for _ in range(PENDULUM_STEPS):
        v1, a1 = omega, acceleration(theta, omega)
        v2 = omega + 0.5 * dt * a1
        a2 = acceleration(theta + 0.5 * dt * v1, v2)
        v3 = omega + 0.5 * dt * a2
        a3 = acceleration(theta + 0.5 * dt * v2, v3)
        v4 = omega + dt * a3
        a4 = acceleration(theta + dt * v3, v4)
        theta = theta + dt / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
        omega = omega + dt / 6 * (a1 + 2 * a2 + 2 * a3 + a4)
    return theta**2 + omega**2


def rnn(params: Any, inputs: Any) -> Any:
    recurrent, projection, bias = params
    h, loss = np.zeros_like(bias), 0.0
    for x in inputs:
        h = np.tanh(recurrent @ h + projection @ x + bias)
        loss += np.sum(h * h)
    return loss


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def lstm(params: Any, inputs: Any) -> Any:
    recurrent, projection, bias = params
    n = len(recurrent)
    h = np.zeros((inputs.shape[1], n), inputs.dtype)
    c, loss = np.zeros_like(h), 0.0
    for x in inputs:
        z = x @ projection + h @ recurrent + bias
        c = sigmoid(z[:, n : 2 * n]) * c + sigmoid(z[:, :n]) * np.tanh(z[:, 2 * n : 3 * n])
        h = sigmoid(z[:, 3 * n :]) * np.tanh(c)
        loss += np.sum(h * h)
    return loss


def wave(speed: Any, start: Any) -> Any:
    previous, u = start, start
    for _ in range(WAVE_STEPS):
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        following = np.zeros_like(u)
        following[1:-1, 1:-1] = (
            2 * inner - previous[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian
        )
        previous, u = u, following
    return np.sum(u**2)


def soft_dtw(x: Any, y: Any, gamma: float) -> Any:
    table = np.full((len(x) + 1, len(y) + 1), 1e10)
    table[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            a, b, c = table[i - 1, j - 1], table[i - 1, j], table[i, j - 1]
            low = min(a, b, c)
            total = (
                np.exp((low - a) / gamma) + np.exp((low - b) / gamma) + np.exp((low - c) / gamma)
            )
            table[i, j] = (x[i - 1] - y[j - 1]) ** 2 + low - gamma * np.log(total)
    return table[-1, -1]


def kalman(params: Any, sensor: Any, measurements: Any) -> Any:
    transition, noise = params
    x, covariance, loss = np.zeros(len(sensor)), np.eye(len(sensor)), 0.0
    for y in measurements:
        x = transition @ x
        covariance = transition @ covariance @ transition.T + noise
        cross = covariance @ sensor
        variance, error = sensor @ cross + 0.1, y - sensor @ x
        gain = cross / variance
        x = x + gain * error
        covariance = covariance - np.outer(gain, cross)
        loss += 0.5 * (np.log(variance) + error**2 / variance)
    return loss


def burgers(start: Any, viscosity: float) -> Any:
    u = start.copy()
    for _ in range(BURGERS_STEPS):
        flux = 0.25 * (u[1:] ** 2 + u[:-1] ** 2) - viscosity * (u[1:] - u[:-1])
        u[1:-1] -= 0.2 * (flux[1:] - flux[:-1])
    return np.sum(u**2)


def hidden_markov(params: Any, symbols: Any) -> Any:
    transition, emission = params
    alpha = emission[symbols[0]]
    for symbol in symbols[1:]:
        paths = alpha[:, None] + transition
        top = np.max(paths, axis=0)
        alpha = top + np.log(np.sum(np.exp(paths - top), axis=0)) + emission[symbol]
    return -np.max(alpha) - np.log(np.sum(np.exp(alpha - np.max(alpha))))


def gauss_seidel(source: Any, start: Any) -> Any:
    u = start.copy()
    for _ in range(SWEEPS):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j]) / 4
    return np.sum(u**2)


def _normal(*shape: int, scale: float = 1.0, dtype: Any = np.float64, seed: int = 0) -> Any:
    return (scale * np.random.default_rng([seed, *shape]).normal(size=shape)).astype(dtype)


def _layer(rows: int, columns: int, bias: int) -> Arguments:
    matrices = (
        _normal(rows, columns, scale=0.5 / rows**0.5, dtype=np.float32, seed=k) for k in (0, 1)
    )
    return *matrices, _normal(bias, scale=0.1, dtype=np.float32)


def _bump(n: int) -> Any:
    line = np.exp(-(np.linspace(-6, 6, n) ** 2))
    return np.outer(line, line)


PROGRAMS: dict[str, tuple[Callable[..., Any], Callable[[], Arguments]]] = {
    "pendulum": (pendulum, lambda: (np.array([9.8, 0.02]), np.float64(1.0), np.float64(0.0))),
    "rnn": (rnn, lambda: (_layer(32, 32, 32), _normal(2000, 32, dtype=np.float32))),
    "lstm": (lstm, lambda: (_layer(256, 1024, 1024), _normal(100, 32, 256, dtype=np.float32))),
    "wave": (wave, lambda: (0.5 + _normal(128, 128, scale=0.02), _bump(128))),
    "soft_dtw": (soft_dtw, lambda: (_normal(200), _normal(200, seed=1), 0.1)),
    "kalman": (
        kalman,
        lambda: (
            (0.8 * np.eye(8) + _normal(8, 8, scale=0.04), 0.1 * np.eye(8)),
            _normal(8),
            _normal(5000),
        ),
    ),
}

# The compiler's defaults were settled before these were written.
OTHER_KINDS: dict[str, tuple[Callable[..., Any], Callable[[], Arguments]]] = {
    "burgers": (burgers, lambda: (np.sin(np.linspace(0, 2 * np.pi, 1024)), 0.6)),
    "hidden_markov": (
        hidden_markov,
        lambda: (
            (_normal(32, 32) - 4, _normal(20, 32) - 3),
            np.random.default_rng(0).integers(20, size=2000),
        ),
    ),
    "gauss_seidel": (gauss_seidel, lambda: (_normal(48, 48), _bump(48))),
}
