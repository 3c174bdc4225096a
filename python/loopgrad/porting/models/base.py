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
"""Under these, a model's graphs are only captured. The phases intercept their calls."""


class Model(abc.ABC):
    framework: Framework
    name: str
    inputs: list[Any]
    """Its tensors, as the framework has them."""
    packages: Sequence[str]
    device = "cpu"
    origin: tuple[str, str] | None = None
    """The file and the function that gave it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.notes: list[str] = []
        self.graph_breaks: dict[str, int] = {}

    @abc.abstractmethod
    def native(self) -> list[Any]:
        """Run it as its framework does. Gives the tensors among its results."""

    @abc.abstractmethod
    def captured(self) -> list[Any]:
        """Run it through its graphs' runners."""

    def inferring(self) -> contextlib.AbstractContextManager[Any]:
        """The mode in which the framework runs its operators."""
        return contextlib.nullcontext()

    def reset(self) -> None:  # noqa: B027
        """Make the next run give what the first one gave."""

    def wait(self) -> None:  # noqa: B027
        """Until the framework's device has finished."""

    @abc.abstractmethod
    def weights(self) -> Iterable[NDArray[Any]]: ...

    @abc.abstractmethod
    def array(self, value: Any) -> NDArray[Any] | None:
        """A value's numbers, if it has any."""

    @abc.abstractmethod
    def like(self, array: NDArray[Any], model: Any) -> Any:
        """These numbers as a value of the framework, with another's type."""

    @abc.abstractmethod
    def widened(self, value: Any) -> Any:
        """In float64, if it holds floats."""

    @abc.abstractmethod
    def narrowed(self, value: Any, meta: Any) -> Any:
        """In the type of the graph's value that it stands for."""

    @abc.abstractmethod
    def run_widened(self, node: Node, args: list[Any]) -> list[Any]:
        """Have the framework run a node in float64."""

    @abc.abstractmethod
    def is_elementwise(self, node: Node) -> bool: ...

    @abc.abstractmethod
    def reproducer(
        self, node: Node, args: list[Any], stem: str
    ) -> tuple[str, dict[str, bytes]] | None:
        """Python that sets `found` and `exact` from `HERE` and `OPTIONS`, and its files."""

    def use_inputs(self, arrays: Sequence[NDArray[Any]]) -> None:
        self.inputs = [*map(self.like, arrays, self.inputs)]

    def arrays(self, values: Iterable[Any]) -> list[NDArray[Any]]:
        return [found for found in map(self.array, values) if found is not None]

    def fingerprint(self) -> str:
        """Of its weights."""
        digest = hashlib.sha256()
        for each in self.weights():
            digest.update(f"{each.dtype}{each.shape}".encode())
            digest.update(
                repr(each).encode() if each.dtype.hasobject else np.ravel(each).view(np.uint8).data
            )
        return digest.hexdigest()
