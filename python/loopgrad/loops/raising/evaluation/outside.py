"""The terms and arrays that stand for values from outside a nest."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.ir import tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, Range
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.loops.raising.symbolic import arrays
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.arrays import Array
from loopgrad.loops.raising.symbolic.bounds import LARGE
from loopgrad.loops.raising.symbolic.terms import Refusal, Term

_INDEX_OPS = frozenset(f"arith.{x}" for x in "addi subi muli maxsi minsi index_cast".split())
_DEEPEST = 12  # How far back index arithmetic is followed.


def type_of(value: ir.Value) -> DType:
    """The type of a value's term, or of its elements."""
    element = element_of(value)
    if element.is_half or info(value).kind not in ("scalar", "tensor"):
        raise Refusal(f"it works on values of the type {value.type}")
    if element == INDEX and is_tensor(value):
        raise Refusal("it works on a list of Python integers")
    return I64 if element == INDEX else element


def is_index_arithmetic(op: ir.Operation) -> bool:
    return op.name in _INDEX_OPS and all(
        element_of(x) in (INDEX, I64) for x in (op.result, *walk.operands(op))
    )


class Outside:
    def __init__(self, b: Builder, a: Algebra) -> None:
        self._b, self._a = b, a
        self._terms: dict[ir.Value, Term] = {}
        self._arrays: dict[ir.Value, Array] = {}

    def term(self, value: Index, depth: int = 0) -> Term:
        """Index arithmetic is taken apart, which shows that `n - 1` is below `n`."""
        if isinstance(value, int):
            return self._a.const(value)
        if value not in self._terms:
            self._terms[value] = self._term(value, depth)
        return self._terms[value]

    def _term(self, value: ir.Value, depth: int) -> Term:
        a, b, type_, op = self._a, self._b, type_of(value), walk.definer(value)
        if (known := b.known(value)) is not None:
            return a.const(known, type_)
        span = None if op is not None else self._span_of_index(value, depth)
        if op is not None and op.name == "tensor.dim":
            axis, span = b.known(op.operands[1]), (0, LARGE)
            extent = value if axis is None else tensor.extents(b, op.operands[0])[int(axis)]
            if isinstance(extent, int) or extent != value:
                return self._extent(extent)
        elif op is not None and depth < _DEEPEST and is_index_arithmetic(op):
            args = [self.term(x, depth + 1) for x in walk.operands(op)]
            facts, a.facts = a.facts, []  # The term is kept, so it must be right everywhere.
            try:
                return a.operation(op.name, args, type_)
            finally:
                a.facts = facts
        symbol = a.make("outer", [], type_, value)
        if span:
            a.ranges[symbol] = span
        return symbol

    def _span_of_index(self, argument: ir.Value, depth: int) -> Range | None:
        """The range of an enclosing loop's induction variable."""
        loop = argument.owner.owner.operation
        if loop.name != "scf.for" or argument.arg_number:
            return None
        lower = self._b.known(loop.operands[0])
        if lower is None or abs(lower) >= LARGE:
            return None
        end = self._a.span(self.term(loop.operands[1], depth))[1]
        return int(lower), max(int(lower), min(end, LARGE) - 1)

    def _extent(self, size: Index) -> Term:
        """An extent of a tensor that exists, and so is neither negative nor huge."""
        extent = self.term(size)
        if extent.op == "outer":
            self._a.ranges.setdefault(extent, (0, LARGE))
        return extent

    def _over(self, source: Term, value: ir.Value) -> Array:
        extents = [self._extent(n) for n in tensor.extents(self._b, value)]
        return arrays.of_tensor(self._a, source, extents)

    def array(self, value: ir.Value) -> Array:
        if value not in self._arrays:
            a, type_ = self._a, type_of(value)
            array = self._over(self._source("outer", value, value), value)
            if (known := tensor.known_element(self._b, value)) is not None:
                array = Array(array.extents, type_, lambda _: a.const(known, type_))
            self._arrays[value] = array
        return self._arrays[value]

    def _source(self, op: str, data: object, value: ir.Value) -> Term:
        """A tensor's term. Its arguments are its extents."""
        extents = [self._extent(n) for n in tensor.extents(self._b, value)]
        return self._a.make(op, extents, type_of(value), data)

    def initial(self, number: int, value: ir.Value, *, is_bounded: bool) -> Term | Array:
        """What the outermost loop carries. If `is_bounded`, an integer keeps its range."""
        a = self._a
        if is_tensor(value):
            return self._over(self._source("initial", number, value), value)
        leaf = a.make("initial", [], type_of(value), number)
        if is_bounded and a.is_exact(self.term(value)):
            a.ranges[leaf] = a.span(self.term(value))
        return leaf
