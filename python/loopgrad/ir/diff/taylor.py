"""diff.taylor, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import integer_attr, integers_attr, segments

Curves = dict[int, list[ir.Value]]
"""Derivatives from the first on, by argument or result number. Those that are missing are zero."""


class Taylor(NamedTuple):
    callee: ir.Operation
    inputs: Sequence[ir.Value]
    curves: Curves
    of: Sequence[int]
    order: int

    @property
    def operands(self) -> list[ir.Value]:
        return [*self.inputs, *flat(self.curves)]

    def on(self, operands: Sequence[ir.Value]) -> Taylor:
        """The same op, on other operands."""
        count = len(self.inputs)
        degrees = {k: len(curve) for k, curve in self.curves.items()}
        return self._replace(inputs=operands[:count], curves=grouped(operands[count:], degrees))

    def emit(self, b: Builder) -> tuple[list[ir.Value], Curves]:
        """Build the op. Gives the callee's results, and the derivatives of those in `of`."""
        types, seeds = functions.result_types(self.callee), flat(self.curves)
        attributes = segments(self.inputs, seeds) | {
            "callee": functions.symbol(self.callee),
            "order": integer_attr(self.order),
            "wrt": integers_attr(list(self.curves)),
            "degrees": integers_attr([len(curve) for curve in self.curves.values()]),
            "of": integers_attr(self.of),
        }
        derived = [types[k] for k in self.of for _ in range(self.order)]
        op = b.op("diff.taylor", self.operands, [*types, *derived], attributes)
        return self.split(walk.results(op))

    def split(self, outputs: Sequence[ir.Value]) -> tuple[list[ir.Value], Curves]:
        count = len(functions.result_types(self.callee))
        return list(outputs[:count]), grouped(outputs[count:], dict.fromkeys(self.of, self.order))


def flat(curves: Curves) -> list[ir.Value]:
    return [derivative for curve in curves.values() for derivative in curve]


def grouped(values: Sequence[ir.Value], degrees: dict[int, int]) -> Curves:
    source = iter(values)
    return {k: [next(source) for _ in range(degree)] for k, degree in degrees.items()}


def parse(op: ir.Operation) -> Taylor:
    callee, values = functions.callee(op), walk.operands(op)
    count = len(walk.body(callee).arguments)
    degrees = dict(zip(walk.integers(op, "wrt"), walk.integers(op, "degrees"), strict=True))
    curves, of = grouped(values[count:], degrees), walk.integers(op, "of")
    return Taylor(callee, values[:count], curves, of, op.attributes["order"].value)
