"""Sums that keep their rounding errors, so that the order of their terms hardly matters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, integers_attr, scalar_type, vector_type


class Compensated(NamedTuple):
    """A rounded sum, and the sum of what the roundings lost. Both are scalars, or both vectors."""

    total: ir.Value
    error: ir.Value

    def plus(self, b: Builder, term: ir.Value) -> Compensated:
        """Knuth's TwoSum."""
        total = b.arith("addf", self.total, term)
        added = b.arith("subf", total, self.total)
        kept = b.arith("subf", total, added)
        lost = b.arith("addf", b.arith("subf", self.total, kept), b.arith("subf", term, added))
        return Compensated(total, b.arith("addf", self.error, lost))

    def plus_quickly(self, b: Builder, term: ir.Value) -> Compensated:
        """Dekker's Fast2Sum. It is exact unless the term is the larger, and then within its ulp."""
        total = b.arith("addf", self.total, term)
        lost = b.arith("subf", term, b.arith("subf", total, self.total))
        return Compensated(total, b.arith("addf", self.error, lost))

    def joined(self, b: Builder, other: Compensated) -> Compensated:
        return Compensated(self.total, b.arith("addf", self.error, other.error)).plus(
            b, other.total
        )

    def across_lanes(self, b: Builder) -> Compensated:
        element, found, width = element_of(self.total), self, info(self.total).size()

        def lanes(start: int) -> Compensated:
            type_, mask = vector_type(width, element), integers_attr(range(start, start + width))
            return Compensated(
                *(b.value("vector.shuffle", [x, x], type_, {"mask": mask}) for x in found)
            )

        while width := width // 2:
            found = lanes(0).joined(b, lanes(width))
        first = {"static_position": integers_attr([0])}
        return Compensated(
            *(b.value("vector.extract", [x], scalar_type(element), first) for x in found)
        )

    def rounded(self, b: Builder) -> ir.Value:
        """The sum. Where the total is infinite, the error is NaN."""
        size = b.value("math.absf", [self.error])
        has_error = b.both(b.compare("gt", size, 0), b.compare("lt", size, math.inf))
        return b.select(has_error, b.arith("addf", self.total, self.error), self.total)


def joined(b: Builder, parts: Sequence[Compensated]) -> Compensated:
    half = len(parts) // 2
    return joined(b, parts[:half]).joined(b, joined(b, parts[half:])) if half else parts[0]
