"""Loops in which each iteration writes its own segment of an array, such as a sparse row.

The segments' bounds are data, so only the run can tell that they do not overlap. A pass over the
bounds does so before the loop. If they may overlap, the whole loop is one chunk.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info, is_tensor, shape_of
from loopgrad.loops.dependence.accesses import accesses
from loopgrad.loops.dependence.forms import Forms, is_integer
from loopgrad.loops.dependence.partials import REDUCTIONS, Role
from loopgrad.loops.dependence.polynomials import at_least, below
from loopgrad.loops.dependence.roles import analyze

_MOST_BOUNDS = 4
# A smaller sum is cheap to copy. Vector lanes may also do that, and then write all its elements.
_LEAST_SUM = 1 << 12
_WIDENINGS = ("arith.index_cast", "arith.extsi", "arith.extui")


class _Bound(NamedTuple):
    """An index that each iteration reads from `array[counter + shift]`."""

    array: ir.Value
    shift: int
    casts: tuple[ir.Operation, ...]
    value: ir.Value


class Segments(NamedTuple):
    roles: list[Role]
    """The loop's roles, if the segments do not overlap."""
    bounds: list[tuple[_Bound, _Bound]]

    def are_disjoint(self, b: Builder, first: Index, trips: Index) -> ir.Value:
        """Whether the bounds that the loop will read are in range, not negative, and in order."""
        ix = b.index
        tests = [ix.compare("gt", trips, 1)]
        for each in itertools.chain.from_iterable(self.bounds):
            start, extent = ix.add(first, each.shift, exact=False), tensor.extents(b, each.array)[0]
            room = ix.sub(extent, start, exact=False)
            tests += [ix.compare("ge", start, 0), ix.compare("le", trips, room)]

        def inspect() -> list[ir.Value]:
            found = (_are_ordered(b, *pair, first, trips) for pair in self.bounds)
            return [functools.reduce(b.both, found)]

        is_readable = functools.reduce(b.both, tests)
        return control.branch(b, is_readable, inspect, lambda: [b.like(False, is_readable)])[0]


def _holds_for_all(
    b: Builder,
    sides: Sequence[tuple[_Bound, Index]],
    count: Index,
    test: Callable[..., ir.Value],
) -> ir.Value:
    """`sides` has some bounds, each with the first iteration whose value is tested."""
    windows = [(x.array, tensor.Range(b.index.add(first, x.shift), count)) for x, first in sides]
    inputs = [(tensor.extract_slice(b, x, (part,)), affine.identity(1)) for x, part in windows]

    def widened(bound: _Bound, element: ir.Value) -> ir.Value:
        for op in bound.casts:
            element = b.value(op.name, [element], op.result.type)
        return element

    def body(elements: list[ir.Value], _: generic.Position) -> ir.Value:
        return test(*map(widened, (x for x, _ in sides), elements))

    return tensor.extract(b, generic.emit(b, generic.Generic([count], inputs, body, "and", 1)), [])


def _are_ordered(b: Builder, low: _Bound, high: _Bound, first: Index, trips: Index) -> ir.Value:
    def is_range(start: ir.Value, end: ir.Value) -> ir.Value:
        return b.both(b.compare("ge", start, 0), b.compare("le", start, end))

    found = _holds_for_all(b, [(low, first), (high, first)], trips, is_range)
    if (low.array, low.shift + 1) == (high.array, high.shift):
        return found
    sides, gaps = [(high, first), (low, b.index.add(first, 1))], b.index.sub(trips, 1)
    return b.both(found, _holds_for_all(b, sides, gaps, is_range))


def _bounds(forms: Forms, loop: ir.Operation) -> Iterator[_Bound]:
    block = walk.body(loop)
    for op in walk.ops(block):
        if op.name != "arith.index_cast" or element_of(op.result) != INDEX:
            continue
        casts, source = [op], walk.definer(op.operands[0])
        while source is not None and source.name in _WIDENINGS:
            casts, source = [source, *casts], walk.definer(source.operands[0])
        if source is None or source.name != "tensor.extract" or len(source.operands) != 2:
            continue
        array, index = walk.operands(source)
        if is_integer(source.result) and not walk.is_inside(array, loop):
            shift = (forms.of(index) - forms.of(block.arguments[0])).number
            if shift is not None:
                yield _Bound(array, shift, tuple(casts), op.result)


def _stays_between(
    forms: Forms, loop: ir.Operation, number: int, low: _Bound, high: _Bound
) -> bool:
    """Whether an iteration touches a carried tensor only between two bounds, along some axis."""
    found = accesses(forms, loop, number)
    start, end = forms.of(low.value), forms.of(high.value)
    given = at_least(start, 0), at_least(end, start)
    return found is not None and any(
        not any(
            forms.is_possible(each.op, *given, outside)
            for each in found
            for outside in (
                below(each.subscripts[axis], start),
                at_least(each.subscripts[axis], end),
            )
        )
        for axis in range(len(shape_of(loop.results[number])))
    )


def find_segments(loop: ir.Operation, marked: Sequence[Role] | None) -> Segments | None:
    """How a loop does without large private sums, or is independent although it has no mark."""
    results = walk.results(loop)
    candidates = [
        k
        for k, x in enumerate(results)
        if is_tensor(x) and info(x).size(unknown=_LEAST_SUM) >= _LEAST_SUM
        if marked is None or marked[k].kind != "disjoint"
    ]
    if not candidates or walk.constant(loop.operands[2]) != 1:
        return None
    forms = Forms()
    pairs = list(itertools.permutations(list(_bounds(forms, loop))[:_MOST_BOUNDS], 2))
    found = {}
    for k in candidates:
        fitting = (pair for pair in pairs if _stays_between(forms, loop, k, *pair))
        if (pair := next(fitting, None)) is not None:
            found[k] = pair
    if not found:
        return None
    known = dict.fromkeys(found, Role("disjoint"))
    if marked is None:
        analysis = analyze(loop, forms, known=known)
        roles = [x for x in analysis.roles if x and x.kind in ("disjoint", *REDUCTIONS)]
        if not analysis.is_independent or len(roles) < len(results):
            return None
    else:
        roles = [known.get(k, role) for k, role in enumerate(marked)]
    return Segments(roles, list(dict.fromkeys(found.values())))
