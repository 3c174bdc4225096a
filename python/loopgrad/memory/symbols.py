"""The symbolic extents of a function that is being bufferized, as values of the new function."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import interface, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, wrapped
from loopgrad.ir.types import scalar_type
from loopgrad.transforms.extents.analysis import Atom, Extents, Form


class Symbols:
    """`Builder.index` knows how these values are related, so windows can be proved disjoint."""

    def __init__(self, b: Builder, old: ir.Operation, new: ir.Operation) -> None:
        self._b, self._extents = b, Extents(old)
        self._values: dict[tuple[Atom, int], ir.Value] = {}
        for least, most, ((number, axis), *_) in interface.symbols(old):
            value = walk.body(new).arguments[number]
            if axis is not None:
                value = b.value("memref.dim", [value, b.index.value(axis)], scalar_type(INDEX))
            b.index.assume(value, least, most)
            self._values[Atom(walk.body(old).arguments[number], axis), 0] = value

    def _value(self, form: Form, otherwise: Index) -> Index:
        if isinstance(otherwise, int) or len(form.terms) != 1:
            return otherwise
        ((atom, factor),) = form.terms
        if factor != 1 or (symbol := self._values.get((atom, 0))) is None:
            return otherwise
        if (atom, form.constant) not in self._values:
            with self._b.after(symbol):
                shifted = self._b.index.add(symbol, wrapped(form.constant), exact=False)
            self._values[atom, form.constant] = shifted
        return self._values[atom, form.constant]

    def index(self, old: ir.Value, new: ir.Value) -> Index:
        """The best value for an old index, whose plain copy is `new`."""
        return self._value(self._extents.form(old), new)

    def extents(self, old: ir.Value, new: list[Index]) -> list[Index]:
        """The same for the extents of an old tensor."""
        return [self._value(self._extents.extent(old, axis), n) for axis, n in enumerate(new)]
