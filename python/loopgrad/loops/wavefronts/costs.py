"""How many rows a strip has, and whether strips are faster than the loops. Times are in cycles."""

from __future__ import annotations

import math
from dataclasses import dataclass

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import traits
from loopgrad.ir.index import Index, IndexMath, ceil_div
from loopgrad.ir.types import element_of
from loopgrad.loops.wavefronts import LEAST_ROWS
from loopgrad.loops.wavefronts.placements import placement
from loopgrad.loops.wavefronts.recurrence import Recurrence
from loopgrad.loops.wavefronts.terms import Term, under

_TYPICAL_EXTENT, _TYPICAL_TERMS = 256, 16  # For those that are known only at run time.
# A strip has as many vectors as stay in registers, and as a kernel's plan unrolls.
_LIGHT_OPS, _LIGHT_VECTORS, _HEAVY_VECTORS = 25, 4, 2
_SCALAR_OPS, _VECTOR_OPS = 4, 2.5  # In a cycle.
_SHIFT_LATENCY = 14
_FORWARDING = 6  # From a store to a load, which a sweep that also reads ahead does not avoid.
_TILE_BYTE = 0.3  # To move a byte between a tensor and a diagonal, if it is not in the first cache.
# A gradient multiplies the cost of a step by this much more than that of the loops.
_GRADIENT = 1.15
# The gradient of a linear sweep needs no tape as loops, so moving its cotangents counts too.
_LINEAR_GRADIENT = 2
_STRIP, _NEST = 300, 500
LONGEST_REDUCTION = 160
"""A longer one in a cell fills vectors by itself, and its operands would leave the cache."""
_LEAST_GAIN = 1.15
_SCALE = 16  # Run-time estimates are in integers, of this many to a cycle.
_FREE = ("number", "given", "counter", "state", "neighbour", "guard", "linear")
_DIVISIONS = ("arith.divf", "math.sqrt", *traits.INTEGER_DIVISIONS)


def _latency(term: Term) -> int:
    if term.name in _FREE:
        return 0
    if traits.is_costly(term.name):
        return 55
    if term.name in _DIVISIONS:
        return 14
    return 2 if any(x.element.is_float for x in term.operands) else 1


def _ops(term: Term, lanes: int) -> float:
    """The instructions for a term, in a scalar loop if there is one lane."""
    repeats = math.prod(
        x.data.data if x.data.name == "number" else _TYPICAL_TERMS
        for x in {*term.counters, *(term.operands[1:] if term.name == "reduction" else ())}
        if x.data is not None
    )
    if term.name == "neighbour":
        return 2 * (lanes > 1 and term.data.up > 0)
    if term.name in traits.INTEGER_DIVISIONS:
        return repeats * 16 * lanes
    if lanes == 1:  # A reduction has vectors of its own in the loops.
        repeats = min(repeats, 4 + repeats / 4)
    each = 25 if traits.is_costly(term.name) else 12 if term.name in _DIVISIONS else 1
    return repeats * each * (term.name not in _FREE)


def _needs_tape(term: Term) -> bool:
    """Whether it guards a nonlinear op, or compares floats."""
    compares = term.element == BOOL and any(x.element.is_float for x in term.operands)
    return compares or term.name == "guard"


@dataclass(frozen=True)
class Costs:
    rows: int
    """In a strip."""
    cell: float
    """For one iteration of the loops."""
    step: float
    """For one diagonal of a strip."""

    def gains(self, index: IndexMath, cells: Index, strips: Index, steps: Index) -> Index:
        """Not negative if so many strips, with so many steps in all, are worth it."""
        spent = index.sum(
            [
                index.mul(steps, round(self.step * _SCALE)),
                index.mul(strips, _STRIP * _SCALE),
                _NEST * _SCALE,
            ]
        )
        return index.sub(index.mul(cells, round(self.cell * _SCALE / _LEAST_GAIN)), spent)


def estimate(found: Recurrence, vector_bytes: int, rows: int | None, columns: int | None) -> Costs:
    """The costs for the fastest number of rows in a strip."""
    reader, t = found.reader, found.reader.t
    terms = [x for x in under(found.terms) if t.cell <= x.counters]
    varying = (x for x in under(found.terms) if x.counters)
    data = (x for x in varying if x.element != INDEX or x.name in ("load", "neighbour"))
    bits = max(32, *(x.element.bits for x in data))
    lanes = vector_bytes * 8 // bits

    # The longest chains from the last cell of the same row, and from any neighbour.
    chains: list[dict[Term, int]] = [{}, {}]
    for term in terms:
        for up, chain in enumerate(chains):
            before = [chain[x] for x in term.operands if x in chain]
            if before or term.name == "state" or (term.name == "neighbour" and term.data.up <= up):
                chain[term] = max(before, default=0) + _latency(term)
    in_row, in_strip = (max(chain.values(), default=0) for chain in chains)

    loads = [x for x in terms if x.name == "load"]
    tiled = {x for x in loads if placement(t, x.operands)}
    moved = [*{x.data for x in tiled}, *(x.variable.argument for x in found.arrays if x.keeps_rows)]
    gathers = sum(_ops(x, lanes) for x in loads if x not in tiled)
    work = sum(_ops(x, lanes) for x in terms) + 3 * lanes * gathers
    own = under(reader.iteration)
    scalar_ops = sum(_ops(x, 1) for x in own if t.column in x.counters) + 6
    reads_ahead = any(x.name == "load" and reader.planes(x.data) for x in own)
    cell = max(in_row + _FORWARDING * reads_ahead, scalar_ops / _SCALAR_OPS)

    is_linear = not any(map(_needs_tape, terms))
    byte = _TILE_BYTE * (_LINEAR_GRADIENT if reader.guards and is_linear else 1)

    height, width = (n or _TYPICAL_EXTENT for n in (rows, columns))

    def with_vectors(count: int) -> Costs:
        step = max(in_strip + _SHIFT_LATENCY, count * work / _VECTOR_OPS)
        step += count * lanes * sum(element_of(x).itemsize for x in moved) * byte
        return Costs(count * lanes, cell, step * (_GRADIENT if reader.guards else 1))

    def total(costs: Costs) -> float:
        steps = width + found.skew * (costs.rows - 1)
        return ceil_div(height, costs.rows) * (steps * costs.step + _STRIP)

    most = _LIGHT_VECTORS if work <= _LIGHT_OPS else _HEAVY_VECTORS
    return min(map(with_vectors, range(ceil_div(LEAST_ROWS, lanes), most + 1)), key=total)
