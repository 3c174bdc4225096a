"""The calls of `fixed_point`, `reversible`, `custom_root` and `custom_linear_solve`."""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad.staging import Program


@Program.register
class FixedPoint(NamedTuple):
    """Takes the first guess, a tuple of parameters, the tolerance or None, and the step limit."""

    function: Any


@Program.register
class Reversible(NamedTuple):
    """Takes the state, a tuple of parameters, the tolerance or None, and the number of steps."""

    function: Any
    inverse: Any


@Program.register
class Root(NamedTuple):
    """Takes the first guess."""

    function: Any
    solve: Any
    tangent_solve: Any
    has_aux: bool


@Program.register
class LinearSolve(NamedTuple):
    """Takes the right side."""

    function: Any
    solve: Any
    transpose_solve: Any
    symmetric: bool
    has_aux: bool
