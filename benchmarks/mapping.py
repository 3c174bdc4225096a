"""Maps, Jacobians and Hessians beside jitted JAX, and compile time against branch depth."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import loopgrad as lg
import peer
from thresholds import at_most
from timing import once

_STEPS, _DT = 500, 1e-3


def _normal(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def network(weights, x, xp=np):
    for w in weights:
        x = xp.tanh(w @ x)
    return x


def network_loss(weights, x, xp=np):
    return xp.sum(network(weights, x, xp) ** 2)


def recurrent(w, xs):
    h = np.zeros(len(w), w.dtype)
    for x in xs:
        h = np.tanh(w @ h + x)
    return h


def recurrent_jax(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(w @ h + x), None), jnp.zeros(len(w), w.dtype), xs)[0]


def _lorenz_step(u, xp):
    x, y, z = u[0], u[1], u[2]
    return u + _DT * xp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def lorenz(u):
    for _ in range(_STEPS):
        u = _lorenz_step(u, np)
    return u


def lorenz_jax(u):
    return lax.fori_loop(0, _STEPS, lambda _, u: _lorenz_step(u, jnp), u)


def kepler(mean):
    angle = mean
    while abs(error := angle - 0.9 * math.sin(angle) - mean) > 1e-12:
        angle -= error / (1 - 0.9 * math.cos(angle)) / 2
    return angle


def kepler_jax(mean):
    def error(angle):
        return angle - 0.9 * jnp.sin(angle) - mean

    def step(angle):
        return angle - error(angle) / (1 - 0.9 * jnp.cos(angle)) / 2

    return lax.while_loop(lambda angle: abs(error(angle)) > 1e-12, step, mean)


def bouncing(v):
    x = 1.0
    for _ in range(_STEPS):
        x, v = x + 0.01 * v, v - 0.098
        if x < 0:
            x, v = -x, -0.9 * v
    return x


def bouncing_jax(v):
    def step(_, state):
        x, v = state[0] + 0.01 * state[1], state[1] - 0.098
        return lax.cond(x < 0, lambda: (-x, -0.9 * v), lambda: (x, v))

    return lax.fori_loop(0, _STEPS, step, (jnp.ones_like(v), v))[0]


def _diffuse(u, xp):
    return u + 0.1 * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1) + xp.sin(u))


def diffusion(u):
    for _ in range(100):
        u = _diffuse(u, np)
    return u


def diffusion_jax(u):
    return lax.fori_loop(0, 100, lambda _, u: _diffuse(u, jnp), u)


def energy(u):
    return np.sum(diffusion(u) ** 2)


def _cases() -> Iterator[tuple[str, Callable[..., Any], Callable[..., Any], tuple[Any, ...]]]:
    single = functools.partial(_normal, dtype=np.float32)
    weights, rows = [single(128, 128) / 11] * 3, (None, 0)
    network_jax, loss_jax = (functools.partial(f, xp=jnp) for f in (network, network_loss))
    yield (
        "network",
        lg.vmap(network, rows),
        jax.vmap(network_jax, rows),
        (weights, single(512, 128)),
    )
    yield (
        "per-example gradients",
        lg.vmap(lg.grad(network_loss), rows),
        jax.vmap(jax.grad(loss_jax), rows),
        (weights, single(64, 128)),
    )
    series = weights[0], single(64, 100, 128)
    yield "recurrent", lg.vmap(recurrent, rows), jax.vmap(recurrent_jax, rows), series
    yield "Lorenz ensemble", lg.vmap(lorenz), jax.vmap(lorenz_jax), (_normal(4096, 3),)
    yield "bouncing balls", lg.vmap(bouncing), jax.vmap(bouncing_jax), (_normal(4096),)
    yield "Kepler's equation", lg.vmap(kepler), jax.vmap(kepler_jax), (2 + _normal(4096) / 4,)
    yield "Jacobian, diffusion", lg.jacobian(diffusion), jax.jacfwd(diffusion_jax), (_normal(128),)
    yield (
        "Jacobian, network",
        lg.jacobian(network, 1, mode="reverse"),
        jax.jacrev(network_jax, 1),
        (weights, single(128)),
    )
    hessian_jax = jax.hessian(lambda u: jnp.sum(diffusion_jax(u) ** 2))
    yield "Hessian, diffusion", lg.hessian(energy), hessian_jax, (_normal(64),)


def _nested(depth: int) -> Callable[..., Any]:
    if not depth:
        return lambda x: x
    inner = _nested(depth - 1)
    return lambda x: inner(x) if x > -depth else x * depth


def _nested_jax(depth: int) -> Callable[..., Any]:
    if not depth:
        return lambda x: x
    inner = _nested_jax(depth - 1)
    return lambda x: lax.cond(x > -depth, inner, lambda x: x * depth, x)


def run(rounds: int) -> bool:
    peer.start_table("Maps and Jacobians")
    with jax.enable_x64():
        for case in _cases():
            peer.row(*case, rounds)
    print("\n| Nested branches | First call, s | JAX's first call, s |\n|--:|--:|--:|")
    xs, first = _normal(64, dtype=np.float32), {}
    for depth in (10, 20, 40):
        first[depth] = once(functools.partial(lg.vmap(_nested(depth)), xs))
        theirs = once(functools.partial(jax.jit(jax.vmap(_nested_jax(depth))), xs))
        print(f"| {depth} | {first[depth]:.3f} | {theirs:.3f} |")
    growth = first[40] / first[20]
    print(f"\nTwice the depth takes {growth:.2f} times as long.\n")
    return at_most("the growth of the first call from depth 20 to 40", growth, 2.5)
