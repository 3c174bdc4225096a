"""The same programs for JAX, with `lax.scan`."""

from __future__ import annotations

import os
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from programs import BURGERS_STEPS, PENDULUM_STEPS, SWEEPS, WAVE_STEPS

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))


def pendulum(params: Any, theta: Any, omega: Any) -> Any:
    gravity, damping, dt = params[0], params[1], 1e-3

    def slope(angle: Any, speed: Any) -> Any:
        return speed, -gravity * jnp.sin(angle) - damping * speed

    def step(state: Any, _: None) -> Any:
        slopes = [slope(*state)]
        for size in (0.5 * dt, 0.5 * dt, dt):
            slopes.append(slope(*(x + size * k for x, k in zip(state, slopes[-1], strict=True))))
        parts = zip(state, *slopes, strict=True)
        return tuple(x + dt / 6 * (a + 2 * b + 2 * c + d) for x, a, b, c, d in parts), None

    (theta, omega), _ = lax.scan(step, (theta, omega), length=PENDULUM_STEPS)
    return theta**2 + omega**2


def rnn(params: Any, inputs: Any) -> Any:
    recurrent, projection, bias = params

    def step(h: Any, x: Any) -> Any:
        h = jnp.tanh(recurrent @ h + projection @ x + bias)
        return h, jnp.sum(h * h)

    return lax.scan(step, jnp.zeros_like(bias), inputs)[1].sum()


def lstm(params: Any, inputs: Any) -> Any:
    recurrent, projection, bias = params

    def step(state: Any, x: Any) -> Any:
        h, c = state
        i, f, g, o = jnp.split(x @ projection + h @ recurrent + bias, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), jnp.sum(h * h)

    zeros = jnp.zeros((inputs.shape[1], len(recurrent)), inputs.dtype)
    return lax.scan(step, (zeros, zeros), inputs)[1].sum()


def wave(speed: Any, start: Any) -> Any:
    def step(state: Any, _: None) -> Any:
        previous, u = state
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        values = 2 * inner - previous[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian
        return (u, jnp.zeros_like(u).at[1:-1, 1:-1].set(values)), None

    (_, u), _ = lax.scan(step, (start, start), length=WAVE_STEPS)
    return jnp.sum(u**2)


def soft_dtw(x: Any, y: Any, gamma: float) -> Any:
    def row(above: Any, here: Any) -> Any:
        def cell(c: Any, given: Any) -> Any:
            a, b, other = given
            low = jnp.minimum(jnp.minimum(a, b), c)
            total = sum(jnp.exp((low - each) / gamma) for each in (a, b, c))
            value = (here - other) ** 2 + low - gamma * jnp.log(total)
            return value, value

        _, values = lax.scan(cell, jnp.float64(1e10), (above[:-1], above[1:], y))
        return jnp.concatenate([jnp.full(1, 1e10), values]), None

    return lax.scan(row, jnp.full(len(y) + 1, 1e10).at[0].set(0.0), x)[0][-1]


def kalman(params: Any, sensor: Any, measurements: Any) -> Any:
    transition, noise = params

    def step(state: Any, y: Any) -> Any:
        x, covariance = transition @ state[0], transition @ state[1] @ transition.T + noise
        cross = covariance @ sensor
        variance, error = sensor @ cross + 0.1, y - sensor @ x
        gain = cross / variance
        following = x + gain * error, covariance - jnp.outer(gain, cross)
        return following, 0.5 * (jnp.log(variance) + error**2 / variance)

    return lax.scan(step, (jnp.zeros(len(sensor)), jnp.eye(len(sensor))), measurements)[1].sum()


def burgers(start: Any, viscosity: float) -> Any:
    def step(u: Any, _: None) -> Any:
        flux = 0.25 * (u[1:] ** 2 + u[:-1] ** 2) - viscosity * (u[1:] - u[:-1])
        return u.at[1:-1].add(-0.2 * (flux[1:] - flux[:-1])), None

    return jnp.sum(lax.scan(step, start, length=BURGERS_STEPS)[0] ** 2)


def hidden_markov(params: Any, symbols: Any) -> Any:
    transition, emission = params

    def step(alpha: Any, emitted: Any) -> Any:
        return jax.nn.logsumexp(alpha[:, None] + transition, axis=0) + emitted, None

    return -jax.nn.logsumexp(lax.scan(step, emission[symbols[0]], emission[symbols[1:]])[0])


def gauss_seidel(source: Any, start: Any) -> Any:
    """Uses scans over rows and elements, since JAX reverses single writes far more slowly."""

    def cell(left: Any, others: Any) -> Any:
        return ((left + others) / 4,) * 2

    def row(above: Any, given: Any) -> Any:
        old, below, added = given
        _, inner = lax.scan(cell, old[0], above[1:-1] + below[1:-1] + old[2:] + added[1:-1])
        return (old.at[1:-1].set(inner),) * 2

    def sweep(u: Any, _: None) -> Any:
        return u.at[1:-1].set(lax.scan(row, u[0], (u[1:-1], u[2:], source[1:-1]))[1]), None

    return jnp.sum(lax.scan(sweep, start, length=SWEEPS)[0] ** 2)
