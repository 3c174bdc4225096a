"""The programs of `vmap`, `jacobian` and `hessian`."""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad.staging import Program


@Program.register
class Mapped(NamedTuple):
    function: Any
    in_axes: Any
    out_axes: Any


@Program.register
class Jacobian(NamedTuple):
    function: Any
    argnums: int | tuple[int, ...]
    has_aux: bool
    mode: str
    memory: int | None
    holomorphic: bool = False
