"""The networks of examples/, with arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import alphafold
import gnmt
import pangu
import programs
import training

NETWORKS = {"gnmt": gnmt, "alphafold": alphafold, "pangu": pangu}
RATE = 1e-7  # So small that recycling takes as many cycles in each step that is timed.


def loss_arguments(name: str, **size: int) -> tuple[Any, ...]:
    network, rng = NETWORKS[name], np.random.default_rng(0)
    chosen = network.Size(**size)
    return network.parameters(chosen, rng), *network.batch(chosen, rng)


def step(name: str) -> Any:
    network = NETWORKS[name]
    return training.adam(network.loss, getattr(network.Size(), "memory", None))


def step_arguments(name: str) -> tuple[Any, ...]:
    params, *batch = loss_arguments(name)
    return params, training.no_moments(params), 1, RATE, *batch


def sized(name: str, size: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A loss and its arguments, with `size` time steps, or `size` layers for PanGu."""
    if name == "lstm":
        params, inputs = programs.PROGRAMS[name][1]()
        return programs.lstm, (params, np.resize(inputs, (size, *inputs.shape[1:])))
    field = "length" if name == "gnmt" else "layers"
    return NETWORKS[name].loss, loss_arguments(name, **{field: size})
