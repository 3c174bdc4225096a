"""The table of lowerings.

A lowering takes the inputs by position and the attributes as keywords; a node with any other
attribute is refused. An input is a traced array, a real one if it is a constant, or None.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loopgrad.frontend.tracer.trace import prefer_static, refuse
from loopgrad.frontend.tracer.values import Traced
from loopgrad.ir.index import is_

_Function = TypeVar("_Function", bound=Callable[..., Any])

SMALL = 1024
"""The most elements of an array that is computed when compiling."""


class Application(NamedTuple):
    operator: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]


class Context(NamedTuple):
    """A lowering whose first parameter is called `op` is given this."""

    version: int
    """The opset in which the operator last changed."""
    outputs: int

    @staticmethod
    def maker(value: Any, operator: str) -> Application | None:
        """How a traced value came about, if it was by this operator."""
        found: Application | None = getattr(value, "made_by", None)
        return found if found and found.operator == operator else None


class Lowering(NamedTuple):
    function: Callable[..., Any]
    widens: bool
    takes_context: bool
    attributes: frozenset[str]


LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str, *, widens: bool = False) -> Callable[[_Function], _Function]:
    """With `widens`, 16-bit floats arrive as float32, and such results are rounded again."""

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        attributes = (x.name for x in parameters.values() if x.kind == x.KEYWORD_ONLY)
        lowering = Lowering(function, widens, [*parameters][:1] == ["op"], frozenset(attributes))
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return function

    return register


def constants(x: Any, default: Any = None) -> Any:
    """The numbers of an input that decides a shape. Small inputs of the model become constants."""
    if isinstance(x, Traced):
        if is_(x.size, 0):
            return []
        refuse(x.origins, "a shape or an axis depends on run-time data", "")
    return default if x is None else np.asarray(x).reshape(-1).tolist()


def extents(x: Any) -> list[Any]:
    """As `constants`, for numbers that may also be left to run time."""
    if not isinstance(x, Traced) or is_(x.size, 0):
        return list(constants(x))
    prefer_static(x.origins)
    flat = x.reshape(-1)
    return [flat[k] for k in range(len(flat))]
