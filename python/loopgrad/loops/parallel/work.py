"""Estimating a loop's work, from what is known in front of it. The unit is a scalar op."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, control, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import Index
from loopgrad.ir.types import is_tensor, shape_of
from loopgrad.loops.parallel.amounts import Amount
from loopgrad.runtime.foreign import lapack

CHUNK_WORK = 1 << 15
"""The least work that is worth handing to another thread."""
MANY_CHUNKS = 8
"""With fewer, threads are better used inside the iterations, if they can be."""

_COSTLY_OP = 20
_GENERIC_SHARE = 0.5  # A generic's ops are vectorized, and have no checks.
_LAPACK_CALL = 2000  # Beside the cube of an extent.
_LONGEST_LIST = 32  # The guess at the length of a list that fills part of a long axis.
_MAX_DEPTH = 16  # Of the arithmetic behind a bound.

_ARITHMETIC: dict[str, Callable[..., Amount]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    **dict.fromkeys(("arith.divui", "arith.divsi", "arith.floordivsi"), operator.truediv),
    "arith.maxsi": Amount.at_least,
    "arith.minsi": Amount.at_most,
    "arith.index_cast": lambda x: x,
}


def _total(amounts: Iterable[Amount]) -> Amount:
    """The static terms are added first, so that they make one constant."""
    return functools.reduce(operator.add, sorted(amounts, key=lambda x: not x.is_static))


class _Subscript(NamedTuple):
    op: ir.Operation
    array: ir.Value
    axis: int
    is_offset: bool = False
    """Whether a variable is added to the index."""


def _subscripts(index: ir.Value, depth: int = 0) -> Iterator[_Subscript]:
    """Where an index moves along a tensor."""
    for op, number in walk.uses(index):
        first = {"tensor.extract": 1, "tensor.insert": 2}.get(op.name)
        if first is not None and number >= first:
            yield _Subscript(op, op.operands[first - 1], number - first)
        elif op.name in ("arith.addi", "arith.select", "arith.index_cast") and depth < 3:
            is_offset = op.name == "arith.addi" and walk.constant(op.operands[1 - number]) is None
            for each in _subscripts(op.result, depth + 1):
                yield each if depth else each._replace(is_offset=is_offset)


class Estimate:
    """The work of one counted loop.

    An index of the nest counts as the middle of its range, so triangular loops come out right. A
    loop whose length depends on data runs `guess` times, unless its subscripts tell more.
    """

    def __init__(self, b: Builder, loop: ir.Operation, guess: float) -> None:
        self._b, self._loop, self._guess = b, loop, guess
        self._known: dict[ir.Value, Amount | None] = {}
        self.shared = 0.0
        """The least part of an iteration's work that threads could share without this loop."""
        self.in_kernels = Amount.of(0)
        """The part of the total that is in kernels which are large enough for threads."""
        self.has_vectors = False
        """Whether the body has work of its own for vector lanes, or keeps this loop from them."""
        self.trips = self._trips(loop, Amount.of(1))
        self.iteration = self._block(walk.body(loop), self.trips, 1.0)
        self.total = self.trips * self.iteration

    def _is_inside(self, value: ir.Value) -> bool:
        return walk.is_inside(value, self._loop)

    def _number(self, value: Index, depth: int = 0) -> Amount | None:
        """None if an integer depends on what the loop reads or carries."""
        if isinstance(value, int):
            return Amount.of(value)
        if value not in self._known:
            found = self._derive(value, depth) if depth < _MAX_DEPTH else None
            if not (found and found.is_static) and not self._is_inside(value):
                bounds = (found.low, found.high) if found else (-math.inf, math.inf)
                found = Amount.at_run_time(value, *bounds)
            self._known[value] = found
        return self._known[value]

    def _derive(self, value: ir.Value, depth: int) -> Amount | None:
        op = walk.definer(value)
        if op is None:
            loop = value.owner.owner.operation
            if loop.name != "scf.for" or value.arg_number:
                return None
            lower, upper = (self._number(x, depth + 1) for x in walk.operands(loop)[:2])
            if lower is None or upper is None:
                return None
            is_inside = self._is_inside(value)
            return (lower + upper) / 2 if is_inside else Amount(lower.low, upper.high)
        if (constant := walk.constant(value)) is not None:
            return Amount.of(constant)
        if op.name == "tensor.dim" and self._is_inside(value):
            axis = walk.constant(op.operands[1])
            return None if axis is None else self._extent(op.operands[0], int(axis), depth + 1)
        if op.name not in _ARITHMETIC:
            return None
        operands = [self._number(x, depth + 1) for x in walk.operands(op)]
        if op.name == "arith.minsi" and operands[0] is None and operands[1] is not None:
            if marks.is_over_tiles(op.parent.operation):  # The columns that a mask shows.
                return operands[1] / 2
        return None if None in operands else _ARITHMETIC[op.name](*operands)

    def _extent(self, array: ir.Value, axis: int, depth: int = 0) -> Amount | None:
        if (size := shape_of(array)[axis]) is not None:
            return Amount.of(size)
        # A loop seldom changes the extents of what it carries.
        while self._is_inside(array):
            op = walk.definer(array) or array.owner.owner.operation
            if op.name in control.STRUCTURED:
                user, number = next(x for x in control.carries(op) if array in x.targets).sources[0]
                array = user.operands[number]
            elif op.name in tensor.INSERTIONS:
                array = op.operands[1]
            elif op.name in tensor.SIZED:
                break
            else:
                return None
        found = self._number(tensor.extents(self._b, array)[axis], depth)
        return found and found.at_least(0)

    def size(self, array: ir.Value) -> Amount:
        """The number of a tensor's elements."""
        extents = (self._extent(array, axis) for axis in range(len(shape_of(array))))
        return math.prod((n or Amount.of(self._guess) for n in extents), start=Amount.of(1))

    def _trips(self, loop: ir.Operation, runs: Amount) -> Amount:
        """`runs` is how often the loop is reached in all."""
        if (known := control.static_trips(loop)) is not None:
            return Amount.of(known)
        lower, upper, step = map(self._number, control.controls(loop))
        subscripts = list(_subscripts(walk.body(loop).arguments[0]))
        if lower and upper and step:
            trips = ((upper - lower) / step).at_least(0)
            # A longer loop would fail a bounds check.
            always = (x for x in subscripts if x.op.block == walk.body(loop))
            most = min((shape_of(x.array)[x.axis] or math.inf for x in always), default=math.inf)
            return Amount(min(trips.low, most), min(trips.high, most), trips.value)
        for _, array, axis, is_offset in subscripts:
            if not self._is_inside(array) and (extent := self._extent(array, axis)):
                # Segments, as of a sparse matrix's rows, cover their array once.
                is_segment = is_offset or lower is None
                return extent / runs if is_segment else (extent / 2).at_most(_LONGEST_LIST)
        return Amount.of(self._guess)

    def _block(self, block: ir.Block, runs: Amount, weight: float) -> Amount:
        """The work of one run. The block runs at least `weight` times in an iteration."""
        plain, amounts = 0, []
        for op in walk.ops(block):
            if op.name in ("linalg.generic", "tensor.insert_slice", foreign.NAME) or op.regions:
                amounts.append(self._compound(op, runs, weight))
            elif not traits.of(op.name).is_instrumentation:
                plain += _COSTLY_OP if traits.is_costly(op.name) else 1
        return _total([Amount.of(plain), *amounts])

    def _compound(self, op: ir.Operation, runs: Amount, weight: float) -> Amount:
        if op.name == "scf.if":
            return _total(self._block(x, runs / 2, weight / 2) for x in walk.blocks(op)) / 2
        if op.name == "scf.while":
            inside = runs * self._guess, weight * self._guess
            return _total(self._block(x, *inside) for x in walk.blocks(op)) * self._guess
        if op.name == "scf.for":
            trips, shared = self._trips(op, runs), self.shared
            work = trips * self._block(walk.body(op), runs * trips, weight * trips.low)
            if marks.INDEPENDENT in op.attributes and trips.high >= MANY_CHUNKS:
                self.has_vectors = True
                if trips.low >= MANY_CHUNKS and work.low >= MANY_CHUNKS * CHUNK_WORK:
                    self.shared = shared + weight * work.low
            return work
        if op.name == "linalg.generic":
            points, code = self._points(op), walk.ops(walk.body(op))
            each = sum(_COSTLY_OP if traits.is_costly(x.name) else 1 for x in code)
            work = points * (_GENERIC_SHARE * (each + len(op.operands)))
            self.has_vectors |= points.high >= 4 * MANY_CHUNKS
            self.shared += weight * work.low if work.low >= MANY_CHUNKS * CHUNK_WORK else 0
            self.in_kernels += runs * (work - MANY_CHUNKS * CHUNK_WORK / 2).at_least(0)
            return work
        if op.name == foreign.NAME:
            self.has_vectors = True
            size = _total([Amount.of(0), *map(self.size, filter(is_tensor, walk.operands(op)))])
            if op.attributes["target"].value == lapack.RESOLVER:
                return size * size.root() + _LAPACK_CALL
            return size * _COSTLY_OP
        return self.size(op.operands[0]) * _GENERIC_SHARE if len(op.operands) else Amount.of(1)

    def _points(self, op: ir.Operation) -> Amount:
        accesses = affine.from_attribute(op.attributes["indexing_maps"])
        assert accesses is not None, "normalize leaves only linear maps"
        extents = map(self._number, generic.loop_extents(self._b, walk.operands(op), accesses))
        known = (Amount.of(self._guess) if n is None else n.at_least(0) for n in extents)
        return math.prod(known, start=Amount.of(1))
