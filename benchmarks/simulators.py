"""Gradients of simulators that are written with classes, beside JAX and NumPy's forward time."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import loopgrad as lg
import peer
from thresholds import at_least
from timing import assert_close, compare

_SIDE, _STEPS = 48, 300


def _laplacian(xp: Any, a: Any) -> Any:
    return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4 * a


class Reactor:
    """Two chemicals that react and diffuse on a torus."""

    def __init__(self, supply: Any, decay: Any, seed: Any) -> None:
        self.supply, self.decay = supply, decay
        self.food, self.catalyst = np.ones_like(seed), seed.copy()
        self.amounts: list[Any] = []

    def advance(self) -> None:
        eaten = self.food * self.catalyst**2
        self.food += 0.16 * _laplacian(np, self.food) - eaten + self.supply * (1 - self.food)
        self.catalyst += 0.08 * _laplacian(np, self.catalyst) + eaten - self.decay * self.catalyst
        self.amounts.append(self.catalyst.mean())


def reactor(rates: Any, seed: Any) -> Any:
    vessel = Reactor(rates[0], rates[1], seed)
    for _ in range(_STEPS):
        vessel.advance()
    return np.sum((vessel.catalyst - seed) ** 2)


def reactor_jax(rates: Any, seed: Any) -> Any:
    def advance(state: Any, _: None) -> Any:
        food, catalyst = state
        eaten = food * catalyst**2
        food += 0.16 * _laplacian(jnp, food) - eaten + rates[0] * (1 - food)
        catalyst += 0.08 * _laplacian(jnp, catalyst) + eaten - rates[1] * catalyst
        return (food, catalyst), catalyst.mean()

    (_, catalyst), _ = jax.lax.scan(advance, (jnp.ones_like(seed), seed), length=_STEPS)
    return jnp.sum((catalyst - seed) ** 2)


@dataclass
class Gas:
    """Atoms in a periodic box. The list of close pairs has a length that the data decides."""

    positions: Any
    velocities: Any
    side: float = 4.8

    def offset(self, i: int, j: int) -> Any:
        offset = self.positions[i] - self.positions[j]
        return offset - self.side * np.round(offset / self.side)

    def close_pairs(self) -> list[tuple[int, int]]:
        count = len(self.positions)
        return [
            (i, j) for i in range(count) for j in range(i) if np.sum(self.offset(i, j) ** 2) < 4.0
        ]

    def advance(self, pairs: list[tuple[int, int]], depth: Any, size: Any, rng: Any) -> Any:
        forces, energy = np.zeros_like(self.positions), 0.0
        for i, j in pairs:
            offset = self.offset(i, j)
            squared = offset @ offset
            attraction = (size**2 / squared) ** 3
            energy += 4 * depth * attraction * (attraction - 1)
            push = 24 * depth * attraction * (2 * attraction - 1) / squared * offset
            forces[i] += push
            forces[j] -= push
        kicks = 0.06 * rng.standard_normal(forces.shape)
        self.velocities = 0.996 * (self.velocities + 0.004 * forces) + kicks
        self.positions += 0.004 * self.velocities
        return energy


def gas(parameters: Any, start: Any) -> Any:
    atoms, rng, total = Gas(start.copy(), np.zeros_like(start)), np.random.default_rng(0), 0.0
    for _ in range(4):
        pairs = atoms.close_pairs()
        for _ in range(10):
            total += atoms.advance(pairs, parameters[0], parameters[1], rng)
    return total / 40


def gas_jax(parameters: Any, start: Any) -> Any:
    """A mask over all pairs stands for the list, and the kicks are drawn beforehand."""
    depth, size = parameters
    kicks = 0.06 * np.random.default_rng(0).standard_normal((4, 10, *start.shape))

    def offsets(positions: Any) -> Any:
        found = positions[:, None] - positions
        return found - Gas.side * jnp.round(found / Gas.side)

    def advance(is_close: Any, state: Any, kick: Any) -> Any:
        positions, velocities = state
        offset = offsets(positions)
        squared = jnp.where(is_close, jnp.sum(offset**2, -1), 1)
        attraction = jnp.where(is_close, (size**2 / squared) ** 3, 0)
        push = 24 * depth * attraction * (2 * attraction - 1) / squared
        velocities = 0.996 * (velocities + 0.004 * jnp.sum(push[..., None] * offset, 1)) + kick
        energy = 2 * depth * jnp.sum(attraction * (attraction - 1))
        return (positions + 0.004 * velocities, velocities), energy

    def with_one_list(state: Any, kicks: Any) -> Any:
        is_close = (jnp.sum(offsets(state[0]) ** 2, -1) < 4.0) & ~np.eye(len(start), dtype=bool)
        return jax.lax.scan(functools.partial(advance, is_close), state, kicks)

    return jax.lax.scan(with_one_list, (start, jnp.zeros_like(start)), kicks)[1].mean()


def _beside_numpy(point: Any, start: Any, rounds: int) -> float:
    gradient, forward, shifts = lg.grad(gas), lg.jit(gas), 1e-6 * np.eye(2)
    assert_close(forward(point, start), gas(point, start))
    slopes = [(forward(point + x, start) - forward(point - x, start)) / 2e-6 for x in shifts]
    np.testing.assert_allclose(gradient(point, start), slopes, rtol=1e-5)
    result = compare(lambda: gradient(point, start), lambda: gas(point, start), min(rounds, 3))
    print("\n| Program | loopgrad's gradient, ms | NumPy's forward run, ms | Speed-up |")
    print("|---|--:|--:|--:|")
    print(
        f"| `gas` | {result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} | {result.speedup:.2f} |\n"
    )
    return result.speedup


def run(rounds: int) -> bool:
    jax.config.update("jax_enable_x64", True)
    seed = np.zeros((_SIDE, _SIDE))
    seed[20:28, 20:28] = 0.5
    args = np.array([0.035, 0.095]), seed
    assert_close(lg.jit(reactor)(*args), reactor(*args))
    peer.start_table("Gradients")
    over_jax = peer.row("`reactor`", lg.grad(reactor), jax.grad(reactor_jax), args, rounds)
    lattice = 1.2 * np.indices((4, 4, 4)).reshape(3, -1).T
    atoms = np.ones(2), lattice + 0.03 * np.random.default_rng(1).normal(size=(64, 3))
    over_jax = min(over_jax, peer.row("`gas`", lg.grad(gas), jax.grad(gas_jax), atoms, rounds))
    met = [
        at_least("the least speed-up over JAX", over_jax, 2),
        at_least("the speed-up over NumPy's forward run", _beside_numpy(*atoms, rounds), 1 / 3),
    ]
    return all(met)
