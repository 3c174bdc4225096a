"""The model that is being ported, whatever its framework."""

from __future__ import annotations

import abc
import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.importers.framework import Framework
from loopgrad.importers.graph import Node
from loopgrad.importers.settings import Settings

CAPTURING = Settings(exclude=("*",))
"""With these settings, a model's graphs are only captured. The phases intercept their calls."""


class Model(abc.ABC):
    framework: Framework
    name: str
    inputs: list[Any]
    """The input tensors, as values of the framework."""
    packages: Sequence[str]
    """The packages whose versions the report and the lock file name."""
    device = "cpu"
    origin: tuple[str, str] | None = None
    """The file and the function that returned the model, if it came from a function."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.notes: list[str] = []
        self.graph_breaks: dict[str, int] = {}

    @abc.abstractmethod
    def native(self) -> list[Any]:
        """Run the model in its framework. Returns the tensors among its results."""

    @abc.abstractmethod
    def captured(self) -> list[Any]:
        """Run the model through the runners of its captured graphs."""

    def inferring(self) -> contextlib.AbstractContextManager[Any]:
        """The mode in which the framework runs its operators."""
        return contextlib.nullcontext()

    def reset(self) -> None:  # noqa: B027
        """Make the next run give what the first one gave."""

    def wait(self) -> None:  # noqa: B027
        """Wait until the framework's device has finished."""

    @abc.abstractmethod
    def weights(self) -> Iterable[NDArray[Any]]: ...

    @abc.abstractmethod
    def array(self, value: Any) -> NDArray[Any] | None:
        """A value of the framework as an array, or None if it is not numeric."""

    @abc.abstractmethod
    def like(self, array: NDArray[Any], example: Any) -> Any:
        """An array as a value of the framework, with the type and device of `example`."""

    @abc.abstractmethod
    def widened(self, value: Any) -> Any:
        """The value in float64 if it holds floats, and otherwise unchanged."""

    @abc.abstractmethod
    def narrowed(self, value: Any, meta: Any) -> Any:
        """A widened value back in the type that the graph's `meta` gives it."""

    @abc.abstractmethod
    def run_widened(self, node: Node, args: list[Any]) -> list[Any]:
        """Have the framework run a node in float64."""

    @abc.abstractmethod
    def is_elementwise(self, node: Node) -> bool: ...

    @abc.abstractmethod
    def reproducer(
        self, node: Node, args: list[Any], stem: str
    ) -> tuple[str, dict[str, bytes]] | None:
        """The body of a reproducer, and its data files; None if the node cannot run alone.

        The body reads the variables `HERE` and `OPTIONS`, and sets `found` and `exact`.
        """

    def use_inputs(self, arrays: Sequence[NDArray[Any]]) -> None:
        self.inputs = [*map(self.like, arrays, self.inputs)]

    def arrays(self, values: Iterable[Any]) -> list[NDArray[Any]]:
        return [found for found in map(self.array, values) if found is not None]

    def fingerprint(self) -> str:
        """A hash of the weights."""
        digest = hashlib.sha256()
        for each in self.weights():
            digest.update(f"{each.dtype}{each.shape}".encode())
            digest.update(
                repr(each).encode() if each.dtype.hasobject else np.ravel(each).view(np.uint8).data
            )
        return digest.hexdigest()
