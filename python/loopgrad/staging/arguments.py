"""Argument specifications: what a program declares about its arrays, beyond an example call.

Without one, code is specialized on the dtype and the whole shape of every array.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple


class ArraySpec(NamedTuple):
    """The specification of one positional argument. It covers every array nested in it."""

    symbols: tuple[str | None, ...] = ()
    """For each axis, a name if its extent is symbolic, and None if it is static. May be empty.

    One compile serves every value of a symbolic extent. Extents with the same name are equal.
    """
    is_frozen: bool = False
    """A promise that the array's content never changes, so packed copies of it can be kept."""


STATIC = ArraySpec()
FROZEN = ArraySpec(is_frozen=True)

ArgumentSpec = tuple[ArraySpec, ...]
"""By position. Further arguments, and keywords, are `STATIC`."""


@dataclass(frozen=True, eq=False)
class Specified:
    """A program with an argument specification.

    As in `functools.partial`, `args` are passed before the call's own, and count in `spec`. The
    rest of `spec` applies only when this is the outermost program, since the arguments of an inner
    call are traced values that already have their shapes.
    """

    function: Any
    spec: ArgumentSpec
    args: tuple[Any, ...] = ()


def spec_at(spec: ArgumentSpec, position: int) -> ArraySpec:
    return spec[position] if position < len(spec) else STATIC
