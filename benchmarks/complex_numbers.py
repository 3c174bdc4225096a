"""Gradients of programs that compute with complex numbers, beside jitted JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import loopgrad as lg
import peer
from thresholds import at_least

jax.config.update("jax_enable_x64", True)

_QUBITS = 10
_X = np.linspace(-10, 10, 512, endpoint=False)
_KINETIC = np.exp(-0.005j * (2 * np.pi * np.fft.fftfreq(len(_X), _X[1] - _X[0])) ** 2)
_WAVENUMBERS = 2 * np.pi / np.linspace(0.4, 0.8, 400)
_PAULI_X, _PAULI_Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
_SPINS = 1 - 2 * (np.arange(2**_QUBITS)[:, None] >> np.arange(_QUBITS) & 1)
_COUPLING = np.sum(_SPINS * np.roll(_SPINS, 1, 1), 1) * 1.0

_Step = Callable[[Any, Any], Any]


def _loop(step: _Step, state: Any, inputs: Any) -> Any:
    for each in inputs:
        state = step(state, each)
    return state


def _scan(step: _Step, state: Any, inputs: Any) -> Any:
    return jax.lax.scan(lambda state, each: (step(state, each), None), state, inputs)[0]


def split_step(xp: Any, loop: Any, positions: Any) -> Any:
    """The nonlinear Schrödinger equation, in a trap that moves."""

    def step(psi: Any, position: Any) -> Any:
        psi = psi * xp.exp(-0.01j * ((_X - position) ** 2 / 2 + xp.abs(psi) ** 2))
        return xp.fft.ifft(_KINETIC * xp.fft.fft(psi))

    return xp.sum(_X * xp.abs(loop(step, xp.exp(-(_X**2) / 2) + 0j, positions)) ** 2)


def thin_films(xp: Any, loop: Any, layers: Any) -> Any:
    """Transfer matrices, at many wavelengths. A layer has an index and a thickness."""

    def step(fields: Any, layer: Any) -> Any:
        (electric, magnetic), index = fields, layer[0] + 0.01j
        cos, sin = (f(_WAVENUMBERS * index * layer[1]) for f in (xp.cos, xp.sin))
        return (
            cos * electric - 1j * sin / index * magnetic,
            cos * magnetic - 1j * index * sin * electric,
        )

    ones = xp.ones(len(_WAVENUMBERS), complex)
    electric, magnetic = loop(step, (ones, 1.5 * ones), layers)
    return xp.mean(xp.abs((electric - magnetic) / (electric + magnetic)) ** 2)


def circuit(xp: Any, loop: Any, angles: Any) -> Any:
    """The energy of a ring of spins after a QAOA circuit."""

    def step(psi: Any, pair: Any) -> Any:
        psi = psi * xp.exp(-1j * pair[0] * _COUPLING)
        gate = xp.cos(pair[1]) * np.eye(2) - 1j * xp.sin(pair[1]) * _PAULI_X
        for _ in range(_QUBITS):
            psi = (gate @ psi.reshape(2, -1)).T.reshape(-1)
        return psi

    psi = loop(step, xp.full(2**_QUBITS, 2 ** (-_QUBITS / 2), complex), angles)
    return xp.vdot(psi, _COUPLING * psi).real


def driven_qubit(xp: Any, loop: Any, pulse: Any) -> Any:
    """The Lindblad equation for a qubit that dephases."""

    def step(rho: Any, drive: Any) -> Any:
        energy = drive * _PAULI_X + 0.5 * _PAULI_Z
        decay = 0.1 * (_PAULI_Z @ rho @ _PAULI_Z - rho)
        return rho + 0.002 * (decay - 1j * (energy @ rho - rho @ energy))

    return loop(step, xp.array([[1, 0], [0, 0j]]), pulse)[1, 1].real


def _speedup(program: Callable[..., Any], x: Any, rounds: int) -> float:
    ours = lg.grad(lambda x: program(np, _loop, x))
    theirs = jax.grad(lambda x: program(jnp, _scan, x))
    return peer.row(f"`{program.__name__}`", ours, theirs, (x,), rounds)


def run(rounds: int) -> bool:
    peer.start_table("Gradients")
    draw = np.random.default_rng(0).uniform
    inputs = {
        split_step: draw(-1, 1, 200),
        thin_films: draw([1.4, 0.05], [2.3, 0.15], (40, 2)),
        circuit: draw(0, 1, (10, 2)),
        driven_qubit: draw(0, 2, 2000),
    }
    speedups = [_speedup(program, x, rounds) for program, x in inputs.items()]
    print()
    return at_least("the least speed-up", min(speedups), 1)
