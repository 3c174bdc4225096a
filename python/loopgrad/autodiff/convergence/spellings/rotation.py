"""Bringing a hand-written `scf.while` to the frontend's form, with its step before its test."""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, exits
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder


def tests_first(loop: ir.Operation) -> bool:
    """Whether a loop tests a tolerance, and then takes a step in its second region."""
    if loop.name != "scf.while" or dataflow.is_bottom_tested(loop):
        return False
    return bool(exits.comparisons(control.controls(loop)[0], False, {}))


def _rotated(b: Builder, loop: ir.Operation) -> list[ir.Value]:
    test, body = walk.blocks(loop)

    def step(carried: list[ir.Value]) -> tuple[ir.Value, list[ir.Value]]:
        goes_on, *passed = b.inline(test, b.inline(body, carried))
        return goes_on, passed

    enters, *first = b.inline(test, walk.operands(loop))
    return control.branch(b, enters, lambda: control.repeat(b, first, step), lambda: first)


def rotate_loops(function: ir.Operation) -> None:
    entry = walk.body(function)
    while loop := next(filter(tests_first, walk.find(entry, "scf.while")), None):
        with Builder(entry, function.location) as b, b.before(loop):
            b.replace(loop, _rotated(b, loop))
