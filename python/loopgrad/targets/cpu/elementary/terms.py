"""Scalars and vectors with Python's operators, so that an algorithm reads as its formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from mlir import ir

from loopgrad.dtypes import BOOL, F32, F64, DType
from loopgrad.ir import control
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, scalar_type, shape_of, with_element
from loopgrad.targets.cpu.lowering.library import Library

Operand: TypeAlias = "Term | float"


class Format(NamedTuple):
    """A binary floating-point format."""

    width: int
    fraction_bits: int
    bias: int

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a small number rounds it to an integer, which lands in the low bits."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {F32: Format(32, 23, 127), F64: Format(64, 52, 1023)}


@dataclass(frozen=True, eq=False)
class Term:
    """A value being computed. `>>` shifts zeros in, and a comparison gives a term of booleans."""

    b: Builder
    library: Library
    value: ir.Value

    @property
    def element(self) -> DType:
        return element_of(self.value)

    @property
    def format(self) -> Format:
        return _FORMATS[self.element]

    @property
    def is_scalar(self) -> bool:
        return not shape_of(self.value)

    @property
    def has_fma(self) -> bool:
        return self.library.hardware.fma

    def of(self, value: ir.Value) -> Term:
        return Term(self.b, self.library, value)

    def like(self, other: Operand) -> Term:
        return other if isinstance(other, Term) else self.of(self.b.like(other, self.value))

    def apply(self, name: str, *others: Operand) -> Term:
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.of(self.b.value(name, operands))

    def _arith(self, stem: str, other: Operand) -> Term:
        return self.apply(f"arith.{stem}{'f' if info(self.value).is_float else 'i'}", other)

    def __add__(self, other: Operand) -> Term:
        return self._arith("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self._arith("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self._arith("mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self._arith("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __and__(self, other: Term | int) -> Term:
        return self._arith("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self._arith("or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self._arith("xor", other)

    def __lshift__(self, count: int) -> Term:
        return self.apply("arith.shli", count)

    def __rshift__(self, count: int) -> Term:
        return self.apply("arith.shrui", count)

    def __neg__(self) -> Term:
        return self.apply("arith.negf")

    def __abs__(self) -> Term:
        return self.apply("math.absf")

    def compare(self, predicate: str, other: Operand) -> Term:
        return self.of(self.b.compare(predicate, self.value, self.like(other).value))

    def __lt__(self, other: Operand) -> Term:
        return self.compare("lt", other)

    def __gt__(self, other: Operand) -> Term:
        return self.compare("gt", other)

    def unless(self, condition: Term, instead: Operand) -> Term:
        return self.of(self.b.select(condition.value, self.like(instead).value, self.value))

    def at_most(self, limit: float) -> Term:
        """The minimum. NaN stays NaN."""
        return self.unless(self > limit, limit)

    def at_least(self, limit: float) -> Term:
        return self.unless(self < limit, limit)

    def with_sign_of(self, other: Term) -> Term:
        return self.apply("math.copysign", other)

    def times_plus(self, factor: Operand, addend: Operand) -> Term:
        """`self * factor + addend`, with one rounding where the hardware has FMA."""
        return self.apply("math.fma", factor, addend) if self.has_fma else self * factor + addend

    def to(self, element: DType) -> Term:
        return self.of(self.b.convert(self.value, element))

    def reinterpreted(self) -> Term:
        """The bits of a float as an integer, or the reverse."""
        element = self.element.with_kind("i" if self.element.is_float else "f")
        type_ = with_element(self.value.type, element)
        return self.of(self.b.value("arith.bitcast", [self.value], type_))

    def upper_half(self) -> Term:
        """The first half of the significant bits. The product of two such terms is exact."""
        dropped = (self.format.precision + 1) // 2
        return (self.reinterpreted() & -(1 << dropped)).reinterpreted()

    def anywhere(self) -> Term:
        """Whether a condition holds in some lane."""
        if self.is_scalar:
            return self
        return self.of(self.b.value("llvm.intr.vector.reduce.or", [self.value], scalar_type(BOOL)))

    def expecting(self, outcome: bool) -> Term:
        """A scalar condition, marked as nearly always having this outcome."""
        return self.apply("llvm.intr.expect", outcome)

    def call(
        self, name: str, body: Callable[..., Sequence[Term]], *others: Term, inline: bool
    ) -> list[Term]:
        """`body(self, *others)`, as a function that is defined once for each type."""

        def define(b: Builder, *arguments: ir.Value) -> list[ir.Value]:
            return [term.value for term in body(*(Term(b, self.library, x) for x in arguments))]

        suffix = "" if self.is_scalar else f".x{info(self.value).size()}"
        hints = "willreturn", "alwaysinline" if inline else "noinline"
        operands = [term.value for term in (self, *others)]
        found = self.library.call(
            self.b, f"{name}.{self.element}{suffix}", operands, define, hints, pure=True
        )
        return list(map(self.of, found))


def branch(
    condition: Term, then: Callable[[], Sequence[Term]], otherwise: Callable[[], Sequence[Term]]
) -> list[Term]:
    found = control.branch(
        condition.b,
        condition.value,
        lambda: [term.value for term in then()],
        lambda: [term.value for term in otherwise()],
    )
    return list(map(condition.of, found))


def with_shortcut(
    name: str,
    x: Term,
    is_ordinary: Callable[[Term], Term],
    ordinary: Callable[[Term], Term],
    general: Callable[[Term], Term],
) -> Term:
    """`general(x)`. A scalar branches to `ordinary(x)`, which must give the same bits, if it can.

    A predicted branch adds nothing to a chain of dependent operations, while a select does.
    """
    if not x.is_scalar:
        return general(x)
    return branch(
        is_ordinary(x).expecting(True),
        lambda: [ordinary(x)],
        lambda: x.call(f"{name}.general", lambda x: [general(x)], inline=False),
    )[0]


def evaluate(x: Term, coefficients: Sequence[Operand]) -> Term:
    """A polynomial by Estrin's scheme, whose depth is the logarithm of the degree."""
    level = list(coefficients)
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        unpaired = level[-1:] if len(level) % 2 else []
        level = [*(x.times_plus(high, low) for low, high in pairs), *unpaired]
        x = x * x if len(level) > 1 else x
    return x.like(level[0])


def split(number: Fraction, *widths: int) -> list[float]:
    """Floats with at most these numbers of significant bits, whose sum approaches `number`."""
    parts = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        part = round(number / unit) * unit
        parts.append(float(part))
        number -= part
    return parts


def sum_and_error(larger: Operand, smaller: Term) -> tuple[Term, Term]:
    """A rounded sum, and exactly what the rounding lost. `larger` may also be zero."""
    total = smaller + larger
    return total, (larger - total) + smaller


def product_and_error(x: Term, factor: Operand) -> tuple[Term, Term]:
    """A rounded product, and what the rounding lost: exactly with FMA, and very nearly without."""
    y = x.like(factor)
    product = x * y
    if x.has_fma:
        return product, x.times_plus(y, -product)
    x_high, y_high = x.upper_half(), y.upper_half()
    x_low, y_low = x - x_high, y - y_high
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
