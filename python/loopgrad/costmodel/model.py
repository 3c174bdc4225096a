"""What a cost model is, and what it learns from."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Arrays = Mapping[str, NDArray[Any]]


class Features(NamedTuple):
    names: tuple[str, ...]
    values: Matrix
    """A row for each candidate."""

    def select(self, names: tuple[str, ...]) -> Matrix:
        return (
            self.values if names == self.names else self.values[:, [*map(self.names.index, names)]]
        )

    def take(self, rows: Any) -> Features:
        return Features(self.names, self.values[rows])


class Group(NamedTuple):
    """Trials of one kernel on one machine. Only times within a group are compared."""

    features: Features
    seconds: NDArray[np.float64]
    """Infinite for a trial that failed."""

    def speeds(self) -> Matrix:
        """Relative to the group's best. A failure counts as a little worse than the slowest."""
        ran = np.isfinite(self.seconds)
        if not ran.any():
            return np.zeros(len(ran), np.float32)
        speeds = self.seconds.min() / self.seconds
        return np.where(ran, speeds, 0.9 * speeds[ran].min()).astype(np.float32)


class Samples:
    """Several groups, concatenated into one training set."""

    def __init__(self, groups: Sequence[Group]) -> None:
        names = groups[0].features.names
        self.features = Features(names, np.concatenate([x.features.values for x in groups]))
        self.speeds = np.concatenate([x.speeds() for x in groups])
        self.sizes = [len(x.seconds) for x in groups]
        self.group = np.repeat(np.arange(len(groups)), self.sizes)

    def split(self, values: NDArray[Any]) -> Iterator[NDArray[Any]]:
        yield from np.split(values, np.cumsum(self.sizes)[:-1])


class Prediction(NamedTuple):
    mean: Matrix
    """Higher is faster. Only the order within a group has a meaning."""
    uncertainty: Matrix


class Model(abc.ABC):
    """A trained model. It never changes: learning gives another."""

    kind: ClassVar[str]
    names: tuple[str, ...]
    """The features that it reads."""

    @classmethod
    @abc.abstractmethod
    def train(cls, samples: Samples, seed: int, *, quickly: bool = False) -> Self:
        """Train from scratch. The groups may be of any kernels and machines.

        `quickly` is for learning between two batches, however many trials there are by then.
        """

    @abc.abstractmethod
    def adapt(self, samples: Samples, trust: float, seed: int) -> Self:
        """A model for a new target. The higher `trust` is, from 0 to 1, the less it changes."""

    @abc.abstractmethod
    def predict(self, features: Features) -> Prediction: ...

    @abc.abstractmethod
    def to_arrays(self) -> Arrays: ...

    @classmethod
    @abc.abstractmethod
    def from_arrays(cls, names: tuple[str, ...], arrays: Arrays) -> Self:
        """Raises ValueError or KeyError if they are not a model's."""
