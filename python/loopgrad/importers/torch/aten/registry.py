"""The table of lowerings.

A lowering takes the operator's arguments in its schema's order, with traced arrays for tensors.
Its results are converted to the types that PyTorch gives them, and their shapes are checked.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from loopgrad.importers.graph import Node

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Context(NamedTuple):
    """A lowering whose first parameter is called `op` is given this."""

    dtype: Any
    """That of the first result, or float32 if that has 16 bits."""
    examples: Sequence[Any]
    """The arguments, with tensors that have no data."""
    node: Node


class Lowering(NamedTuple):
    function: Callable[..., Any]
    widens: bool
    takes_context: bool


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    names: str, *, widens: bool = False, prefix: str = "aten"
) -> Callable[[_Function], _Function]:
    """`names` are separated by spaces. With `widens`, 16-bit floats arrive as float32."""

    def register(function: _Function) -> _Function:
        takes_context = next(iter(inspect.signature(function).parameters), None) == "op"
        for name in names.split():
            overload = ".default" * ("." not in name and prefix in ("aten", "loopgrad", "prims"))
            LOWERINGS[f"{prefix}.{name}{overload}"] = Lowering(function, widens, takes_context)
        return function

    return register


def axes_of(dims: Sequence[int] | int | None, rank: int) -> tuple[int, ...]:
    """None or no axis stands for all. A tensor without axes may still be given 0 or -1."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return tuple(dim % rank for dim in listed) if rank else ()
