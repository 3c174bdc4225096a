"""An ensemble of small networks. Where its members disagree, it is uncertain.

It transfers by fine-tuning, with a penalty on the distance from the pretrained weights.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple, Self

import numpy as np

from loopgrad.costmodel.model import Arrays, Features, Matrix, Model, Prediction, Samples

_MEMBERS, _WIDTHS = 6, (64, 32)
_CLIP = 6  # Features are clipped to this many deviations, so that a strange one cannot dominate.
_HUBER_DELTA = 0.3
_MANY_TRIALS = 1000
_LEAST_TRUST = 0.02


class _Schedule(NamedTuple):
    steps: int
    batch: int
    rate: float
    penalty: float


_PRETRAINING, _FROM_SCRATCH = _Schedule(10_000, 128, 4e-3, 2e-4), _Schedule(100, 64, 5e-3, 2e-3)
_FINE_TUNING = _Schedule(60, 64, 2e-3, 2.0)


def _forward(weights: list[Matrix], x: Matrix) -> list[Matrix]:
    """Each layer's input, then the output. The weights are a matrix and a bias for each layer."""
    layers = [x]
    for k in range(0, len(weights), 2):
        y = layers[-1] @ weights[k] + weights[k + 1]
        layers.append(np.maximum(y, 0) if k + 2 < len(weights) else y)
    return layers


def _backward(weights: list[Matrix], layers: list[Matrix], error: Matrix) -> list[Matrix]:
    gradients: list[Matrix] = []
    for k in reversed(range(len(weights) // 2)):
        gradients[:0] = layers[k].swapaxes(1, 2) @ error, error.sum(axis=1, keepdims=True)
        if k:
            error = (error @ weights[2 * k].swapaxes(1, 2)) * (layers[k] > 0)
    return gradients


def _batches(samples: Samples, size: int, rng: np.random.Generator) -> np.ndarray:
    """A minibatch of row numbers for each member. Each run of eight is from one group."""
    sizes = np.array(samples.sizes)
    group = samples.group[rng.integers(len(samples.group), size=(_MEMBERS, size // 8, 1))]
    starts = np.cumsum(sizes) - sizes
    rows: np.ndarray = starts[group] + rng.integers(sizes[group], size=(_MEMBERS, size // 8, 8))
    return rows.reshape(_MEMBERS, size)


class Mlp(Model):
    kind = "mlp"

    def __init__(
        self, names: tuple[str, ...], scaling: Matrix, weights: list[Matrix], unit: float
    ) -> None:
        self.names, self._scaling, self._weights = names, scaling, weights
        self._unit = unit
        """The difference in speed that an output of 1 stands for."""

    def _inputs(self, features: Features) -> Matrix:
        centre, spread = self._scaling
        found: Matrix = np.clip((features.select(self.names) - centre) / spread, -_CLIP, _CLIP)
        return found

    def _fit(self, samples: Samples, schedule: _Schedule, rng: np.random.Generator) -> Self:
        """Adam on the squared error, plus the penalty times the squared distance from the start.

        A group's best speed is unknown, so each error is taken relative to the mean of its run.
        """
        inputs, wanted = self._inputs(samples.features), samples.speeds / np.float32(self._unit)
        ends = np.cumsum([each.size for each in self._weights])[:-1]
        start = np.concatenate(self._weights, axis=None)
        flat, first, second = start.copy(), np.zeros_like(start), np.zeros_like(start)
        weights = [
            x.reshape(y.shape) for x, y in zip(np.split(flat, ends), self._weights, strict=True)
        ]
        for step in range(1, schedule.steps + 1):
            rows = _batches(samples, schedule.batch, rng)
            layers = _forward(weights, inputs[rows])
            error = (layers[-1][..., 0] - wanted[rows]).reshape(_MEMBERS, -1, 8)
            # Clipping makes it Huber's loss. Noise puts some times off by half.
            error = np.clip(error - error.mean(axis=2, keepdims=True), -_HUBER_DELTA, _HUBER_DELTA)
            error = (error - error.mean(axis=2, keepdims=True)).reshape(_MEMBERS, -1, 1)
            gradient = np.concatenate(_backward(weights, layers, error / schedule.batch), axis=None)
            gradient += schedule.penalty * (flat - start)
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient * gradient - second)
            rate = schedule.rate * min(1, 2 - 2 * step / (schedule.steps + 1))
            rate *= (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            flat -= rate * first / (np.sqrt(second) + 1e-6)
        return type(self)(self.names, self._scaling, weights, self._unit)

    @classmethod
    def train(cls, samples: Samples, seed: int, *, quickly: bool = False) -> Self:
        rng, (names, values) = np.random.default_rng(seed), samples.features
        spread = values.std(axis=0)
        varies = spread > 1e-3
        scaling = np.stack([values.mean(axis=0), np.where(varies, spread, 1)])
        weights = []
        for m, n in itertools.pairwise((len(names), *_WIDTHS, 1)):
            matrix = rng.standard_normal((_MEMBERS, m, n), np.float32) / m**0.5
            weights += [matrix, np.zeros((_MEMBERS, 1, n), np.float32)]
        # A constant feature carries no information, so its weights stay zero until fine-tuning.
        weights[0][:, ~varies] = 0
        blank = cls(names, scaling, weights, max(1e-3, float(samples.speeds.std())))
        schedule = _FROM_SCRATCH if quickly or len(values) <= _MANY_TRIALS else _PRETRAINING
        return blank._fit(samples, schedule, rng)

    def adapt(self, samples: Samples, trust: float, seed: int) -> Self:
        penalty = _FINE_TUNING.penalty * max(trust, _LEAST_TRUST) / len(samples.speeds)
        schedule = _FINE_TUNING._replace(penalty=penalty)
        return self._fit(samples, schedule, np.random.default_rng(seed))

    def predict(self, features: Features) -> Prediction:
        outputs = _forward(self._weights, self._inputs(features))[-1][..., 0] * np.float32(
            self._unit
        )
        # Each member's scores have an arbitrary offset, which must not count as disagreement.
        levels = outputs.mean(axis=1, keepdims=True) if outputs.size else 0
        return Prediction(outputs.mean(axis=0), (outputs - levels).std(axis=0))

    def to_arrays(self) -> Arrays:
        weights = {f"weights{k}": each for k, each in enumerate(self._weights)}
        return {"scaling": self._scaling, "unit": np.array(self._unit), **weights}

    @classmethod
    def from_arrays(cls, names: tuple[str, ...], arrays: Arrays) -> Self:
        weights = [arrays[f"weights{k}"].astype(np.float32) for k in range(2 * len(_WIDTHS) + 2)]
        if any(each.ndim != 3 or len(each) != _MEMBERS for each in weights):
            raise ValueError(f"it does not have {_MEMBERS} members")
        if arrays["scaling"].shape != (2, len(names)):
            raise ValueError("its weights do not suit its features")
        return cls(names, arrays["scaling"].astype(np.float32), weights, float(arrays["unit"]))
