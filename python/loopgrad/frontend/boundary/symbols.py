"""The symbolic extents of a trace: one IR value for each symbol, and the guards that it needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.frontend.boundary.binder import Change, Script
from loopgrad.frontend.boundary.places import Place
from loopgrad.frontend.tracer.trace import Trace
from loopgrad.ir import interface, marks, tensor
from loopgrad.staging.assumptions import Assumption
from loopgrad.staging.dynamic import BrokenDeclaration
from loopgrad.staging.extents import LONGEST, Axis, ExtentPolicy, Symbol

_LARGE = 1 << 21  # The elements of an array for which code is worth tiling.

Require = Callable[[str, Assumption, Place, Change | str], None]

Position = tuple[int, int | None]
"""The number of an input, and one of its axes. An integer input has None for that."""


class _Extent(NamedTuple):
    place: Place
    axis: Axis
    code: str
    extent: int
    value: ir.Value


def shape_variable(place: Place) -> str:
    """Where the binder keeps a shape that has symbols. Each `.shape` would make a new tuple."""
    return f"{place.code}_shape"


class Symbols:
    def __init__(self, trace: Trace, policy: ExtentPolicy, require: Require) -> None:
        self._trace, self._policy, self._require = trace, policy, require
        self._firsts: dict[Hashable, _Extent] = {}
        self.positions: dict[Hashable, list[Position]] = {}
        """For each symbol, where the inputs have it."""

    def of_array(self, place: Place, shape: Sequence[int]) -> list[Symbol | None]:
        """The symbol of each axis, or None if its extent is fixed."""
        if given := place.spec.symbols:
            if len(given) != len(shape):
                raise TypeError(f"{place} must have {len(given)} axes, but has shape {shape}")
            return [
                Symbol(name, Axis(place.path, k), 0, name) if name else None
                for k, name in enumerate(given)
            ]
        if place.spec.is_frozen:
            return [None] * len(shape)
        symbol, path, rank = self._policy.symbol, place.path, len(shape)
        return [symbol(Axis(path, k, rank), n, place) for k, n in enumerate(shape)]

    def of_column(self, place: Place, shape: Sequence[int]) -> list[Symbol | None]:
        """As `of_array`, for an array of a stacked list. The list's form fixes its other axes."""
        first = self._policy.symbol(Axis(place.path, 0, 1), shape[0], place, may_name=False)
        return [first, *[None] * (len(shape) - 1)]

    def _share(self, symbol: Symbol, own: _Extent, position: Position) -> ir.Value:
        """The one IR value for the extents that have this symbol."""
        place, code = own.place, own.code
        self.positions.setdefault(symbol.key, []).append(position)
        first = self._firsts.setdefault(symbol.key, own)
        if first is not own:
            which = f"`{symbol.name}`" if symbol.name else f"on axis {own.axis.number}"
            problem = f"has another extent {which} than {first.place}"
            if first.extent != own.extent:
                raise BrokenDeclaration(f"{place} {problem}: {own.extent}, not {first.extent}")
            self._require(f"{code} == {first.code}", Assumption.SHAPE, place, problem)
            return first.value
        self._trace.symbolic_extents.add(own.value)
        if symbol.least:
            problem = f"has an extent under {symbol.least}, or a huge one, which gets its own code"
            self._require(
                f"{symbol.least} <= {code} <= {LONGEST}", Assumption.SHAPE, place, problem
            )
            self._trace.b.index.assume(own.value, symbol.least, LONGEST)
        return own.value

    def bind_array(
        self,
        place: Place,
        shape: Sequence[int],
        symbols: Sequence[Symbol | None],
        value: ir.Value,
        number: int,
    ) -> None:
        """Give the input `value` the extents that its symbols stand for."""
        b = self._trace.b
        extents = tensor.extents(b, value)
        for k, (symbol, extent) in enumerate(zip(symbols, extents, strict=True)):
            if symbol and not isinstance(extent, int):
                axis, code = symbol.axis, f"{shape_variable(place)}[{k}]"
                extents[k] = self._share(
                    symbol, _Extent(place, axis, code, shape[k], extent), (number, k)
                )
        b.extents[value] = extents
        if any(symbols) and math.prod(shape) >= _LARGE:
            self._trace.module.attributes[marks.LARGE_INPUTS] = ir.UnitAttr.get()

    def bind_integer(
        self, place: Place, integer: int, symbol: Symbol, value: ir.Value, number: int
    ) -> ir.Value:
        own = _Extent(place, symbol.axis, place.code, integer, value)
        return self._share(symbol, own, (number, None))

    def described(self) -> list[interface.Symbol]:
        ranges = (self._trace.b.index.range(self._firsts[key].value) for key in self.positions)
        pairs = zip(ranges, self.positions.values(), strict=True)
        return [interface.Symbol(*span, places) for span, places in pairs]

    def leave_out_fixed_calls(self, script: Script) -> None:
        """Reject the extents for which the function has had code compiled with no symbol."""
        firsts = [x for x in self._firsts.values() if x.axis in self._policy.symbolic]
        if firsts and (fixed := self._policy.fixed_calls([x.axis for x in firsts])):
            values = f"({', '.join(x.code for x in firsts)},)"
            problem = "has a shape that gets its own code"
            condition = f"{values} not in {script.constant(fixed)}"
            self._require(condition, Assumption.SHAPE, firsts[0].place, problem)
