"""Learning the weights of the model of choices from whole programs' times.

A program's time is its place's time, an unknown number of times, and a rest that no candidate
changes. So only the ratios within a group are fitted, and each group has a rest of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad.choices import model
from loopgrad.choices.candidates import Candidate
from loopgrad.choices.chip import Chip
from loopgrad.choices.estimate import Terms
from loopgrad.choices.model import Weights

_Array = NDArray[np.float64]

_TERMS = len(Terms._fields)
_STEPS, _DAMPING = 8, 0.7
_NOISE = 0.12
"""The deviation of the errors that no weight explains. Larger errors count less, as in Huber's."""
# The deviations of the Gaussian priors. A layer's weights may also move all together.
_SHARED, _OWN, _TOGETHER = 0.7, 0.35, 0.3
_USUAL_REST, _REST = np.log(0.1), 1.5  # The logarithm of the rest over the place's time.


class Timed(NamedTuple):
    """One program's times on one machine, with each of some candidates at one place."""

    kind: str
    chip: Chip
    candidates: Sequence[Candidate]
    seconds: Sequence[float]


class _Linearized(NamedTuple):
    errors: _Array
    by_weights: _Array
    by_rest: _Array


def _linearize(group: Timed, weights: Weights, rest: float) -> _Linearized:
    """The errors of the logarithms of a group's times, less their mean, and their derivatives."""
    names, count = list(weights), len(group.candidates)
    layered = np.zeros((count, len(names), _TERMS))
    own = np.zeros(count)
    for k, candidate in enumerate(group.candidates):
        found = model.predict(group.kind, candidate, group.chip, weights)
        layered[k, [*map(names.index, model.layers(group.kind, candidate))]] = found
        own[k] = found.seconds
    terms = layered.reshape(count, -1)
    whole = own + np.exp(rest) * own.mean() + 1e-12
    columns = (
        np.log(whole / group.seconds),
        (terms + np.exp(rest) * terms.mean(axis=0)) / whole[:, None],
        np.exp(rest) * own.mean() / whole,
    )
    return _Linearized(*(each - each.mean(axis=0) for each in columns))


def _precision(names: Sequence[str]) -> _Array:
    deviations = [_SHARED if name == model.SHARED else _OWN for name in names]
    together = np.kron(np.eye(len(names)), np.full((_TERMS, _TERMS), _TOGETHER**2))
    return np.linalg.inv(np.diag(np.repeat(deviations, _TERMS) ** 2) + together)


def fit(groups: Sequence[Timed], prior: Weights) -> Weights:
    """The most probable weights, by Gauss-Newton steps from `prior`."""
    if not (groups := [each for each in groups if len(each.seconds) > 1]):
        return prior
    used = (model.layers(x.kind, each) for x in groups for each in x.candidates)
    names = sorted({*prior, *(name for each in used for name in each)})
    start = np.concatenate([prior.get(name, np.zeros(_TERMS)) for name in names])
    flat, rests, precision = start.copy(), np.full(len(groups), _USUAL_REST), _precision(names)

    def named() -> Weights:
        return dict(zip(names, map(tuple, flat.reshape(-1, _TERMS).tolist()), strict=True))

    for _ in range(_STEPS):
        size, weights = len(flat), named()
        curvature = np.eye(size + len(groups)) / _REST**2
        curvature[:size, :size] = precision
        slope = curvature @ np.concatenate([flat - start, rests - _USUAL_REST])
        for k, group in enumerate(groups):
            errors, *derivatives = _linearize(group, weights, rests[k])
            jacobian, at = np.column_stack(derivatives), [*range(size), size + k]
            trust = 1 / (_NOISE * np.maximum(_NOISE, np.abs(errors)))
            curvature[np.ix_(at, at)] += jacobian.T @ (trust[:, None] * jacobian)
            slope[at] += jacobian.T @ (trust * errors)
        step = np.clip(_DAMPING * np.linalg.solve(curvature, slope), -1, 1)
        flat, rests = flat - step[:size], rests - step[size:]
    return named()
