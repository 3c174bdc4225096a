"""Moving a block's code into a function of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from mlir import ir

from loopgrad.ir import _compiler, traits, walk
from loopgrad.ir.index import dynamic, mixed, static
from loopgrad.targets.common.checks import report_of
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering.lanes import uniform
from loopgrad.targets.cpu.lowering.scalars import ScalarLowering


class Captures:
    """The free values of an op's block, as the scalars and pointers to pass to a function."""

    def __init__(
        self, outer: ScalarLowering, op: ir.Operation, *, with_extents: bool = False
    ) -> None:
        """A loop nest needs no array's extents, but other code does."""
        self._op, free = op, walk.free_values([walk.body(op)])
        # A check may report the operands of a comparison that has been hoisted out of the block.
        notes = (
            x for check in walk.find(walk.body(op), *traits.CHECKS) for x in report_of(check)[1]
        )
        free = [*dict.fromkeys([*free, *(x for x in notes if not walk.is_inside(x, op))])]
        self._arrays = {value: outer.arrays[value] for value in free if value in outer.arrays}
        if not with_extents:
            self._arrays = {x: array._replace(extents=()) for x, array in self._arrays.items()}
        self._scalars = [x for x in free if x not in self._arrays and walk.constant(x) is None]
        self.values = [outer.items.value(outer.single(x, op)) for x in self._scalars]
        for array in self._arrays.values():
            self.values += [array.pointer, *dynamic(array.strides), *dynamic(array.extents)]

    def bind_in(self, inner: ScalarLowering, given: Iterator[ir.Value]) -> None:
        """Define the free values in the outlined function, whose arguments are `given`."""
        inner.values.update((value, uniform(next(given))) for value in self._scalars)
        for value, array in self._arrays.items():
            pointer = next(given)
            strides = mixed(static(array.strides), given)
            extents = mixed(static(array.extents), given)
            inner.arrays[value] = Array(pointer, extents, strides, array.element)

    def fingerprint(self) -> Hashable:
        """A key that is equal only for blocks with the same code and types of free values."""
        arrays = ((array.element, static(array.strides)) for array in self._arrays.values())
        return _compiler.fingerprint(self._op), *walk.types(self._scalars), *arrays
