"""Removing unused code, including loop-carried values and branch results that nothing needs."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import _compiler, walk


def remove_dead_code(function: ir.Operation) -> None:
    """This erases, so no builder may be open on the function."""
    _compiler.remove_dead_code(walk.body(function))
