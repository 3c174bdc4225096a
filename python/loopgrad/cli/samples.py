"""The programs that `loopgrad demo` and `loopgrad doctor` compile."""

import importlib.util
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

STEP = 2e-3
GRAVITY = 9.81


def landing(drag: float, wind: float, throw: Array) -> Any:
    """How far a ball flies. The number of steps depends on all three arguments."""
    position, velocity = np.array([0.0, 1.5]), throw
    while position[1] > 0:
        air = velocity - np.array([wind, 0.0])
        force = np.array([0.0, -GRAVITY]) - drag * np.sqrt(np.sum(air * air)) * air
        velocity = velocity + STEP * force
        position = position + STEP * velocity
    return position[0] - position[1] * velocity[0] / velocity[1]


def misfit(parameters: Array, throws: Array, observed: Array) -> Any:
    """The mean squared distance between simulated and observed landings."""
    total = 0.0
    for k in range(len(throws)):
        total += (landing(parameters[0], parameters[1], throws[k]) - observed[k]) ** 2
    return total / len(throws)


def cube(x: float) -> float:
    return x * x * x


def as_user_code() -> ModuleType:
    """A copy of this module under another name. The frontend treats `loopgrad.*` as library."""
    spec = importlib.util.spec_from_file_location("samples", __file__)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
