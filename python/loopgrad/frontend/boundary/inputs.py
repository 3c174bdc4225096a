"""Making numbers and arrays inputs or constants, and writing the guards that this needs."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.errors import CompileError, Span
from loopgrad.frontend.boundary.binder import Change, Guard, Script
from loopgrad.frontend.boundary.places import Place, Role
from loopgrad.frontend.boundary.symbols import Symbols, shape_variable
from loopgrad.frontend.tracer import constants, views
from loopgrad.frontend.tracer.complex_values import (
    ComplexArray,
    ComplexScalar,
    parts_of,
)
from loopgrad.frontend.tracer.conversions import check_plain, to_array
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import Trace
from loopgrad.frontend.tracer.values import PYTHON_ELEMENTS, Array, Scalar, element_for
from loopgrad.ir import packed, walk
from loopgrad.ir.index import HIGHEST, LOWEST, dynamic
from loopgrad.ir.types import Shape, array_type
from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.runtime.pairs import as_pairs
from loopgrad.staging.assumptions import Assumption, History
from loopgrad.staging.extents import Axis, ExtentPolicy, Symbol

_MAX_CONSTANT_ELEMENTS = 64  # A larger array argument is never made a constant.


@dataclass(eq=False)
class Input:
    """An argument of the compiled function."""

    place: Place
    element: DType
    storage: Storage | None = None
    first: ir.Value | None = None
    """For an array: its storage, and its content on entry."""


class Inputs:
    def __init__(
        self,
        trace: Trace,
        entry: ir.Block,
        history: History,
        policy: ExtentPolicy,
        static_spans: Mapping[Hashable, Span | None],
    ) -> None:
        self._trace, self._entry, self._history = trace, entry, history
        self._static_spans = static_spans
        """For each path in `trace.static`, the line that needs its value when compiling."""
        self.script = Script()
        self._policy, self.symbols = policy, Symbols(trace, policy, self._require)
        self.has_device_arrays = False
        self.inputs: list[Input] = []
        self.complex_inputs: dict[Storage, ComplexArray] = {}
        """For each input that holds a complex array's pairs, the array that the trace uses."""

    # Guards.

    def _require(
        self,
        condition: str,
        assumption: Assumption,
        place: Place,
        problem: Change | str,
        note: str = "",
    ) -> None:
        spans = self._trace.spans
        span = self._static_spans.get(place.path) or (spans[-1] if spans else None)
        self.script.require(condition, Guard(assumption, place, problem, span, note))

    def _require_is(self, place: Place, value: Any, step: str = "") -> None:
        code = place.code + step
        condition = f"{code} is {self.script.constant(value)}"
        self._require(condition, Assumption.CONSTANT, place, Change("", value, code))

    def _require_equal(self, place: Place, step: str, value: Any, problem: str) -> None:
        condition = f"{place.code}{step} == {self.script.constant(value)}"
        self._require(condition, Assumption.CONSTANT, place, problem)

    def _require_type(self, place: Place, kind: type) -> None:
        code = f"type({place.code})"
        condition = f"{code} is {self.script.constant(kind)}"
        self._require(condition, Assumption.TYPE, place, Change("type", kind, code))

    def _require_identical(self, assumption: Assumption, place: Place, change: Change) -> None:
        """Require that `change.observed` still gives `change.expected`, which is a constant."""
        script, code, value = self.script, change.observed, change.expected
        if isinstance(value, set):
            code, value = f"list({code})", list(value)
            change = change._replace(expected=set(value))
        if all(type(x) is str for x in (value if isinstance(value, list) else [value])):
            condition = f"{code} == {script.constant(value)}"  # Much faster, and exact for strings.
        else:
            is_identical = script.constant(constants.is_identical)
            condition = f"{is_identical}({code}, {script.constant(value)})"
        self._require(condition, assumption, place, change)

    def _require_length(self, place: Place, length: int) -> None:
        code = f"len({place.code})"
        change = Change("length", length, code)
        self._require(f"{code} == {length}", Assumption.STRUCTURE, place, change)

    # Numbers.

    def _input(self, place: Place, element: DType, shape: Shape = ()) -> ir.Value:
        """Add an argument to the compiled function. A 16-bit scalar is passed in 32 bits."""
        passed = element if shape else element.computed_as
        self.inputs.append(Input(place, passed))
        found = self._entry.add_argument(array_type(shape, passed), ir.Location.unknown())
        if passed is element:
            return found
        with self._trace.b.prologue():
            return self._trace.b.convert(found, element)

    def _is_input(self, number: Any, place: Place) -> bool:
        if place.path in self._trace.static or place.role is Role.FIXED:
            return False
        if type(number) is int and not LOWEST <= number <= HIGHEST:
            return False
        if place.role is Role.ARGUMENT:
            return True
        first = self._history.numbers.setdefault(place.path, number)
        return not constants.is_same(first, number)

    def _static_note(self, place: Place) -> str:
        return (
            ", and its value is needed when compiling" if place.path in self._trace.static else ""
        )

    def _number(self, value: Any, place: Place) -> Any:
        script, variable, kind = self.script, place.code, type(value)
        if kind is int and place.path in self._trace.static and place.role is not Role.FIXED:
            if symbol := self._policy.symbol(Axis(place.path), value, place):
                return self._extent(value, place, symbol)
        if not self._is_input(value, place):
            constant, same = script.constant(value), script.constant(constants.is_same)
            condition = f"{variable} is {constant} or {same}({variable}, {constant})"
            change, note = Change("", value, variable), self._static_note(place)
            self._require(condition, Assumption.CONSTANT, place, change, note)
            return value
        self._require_type(place, kind)
        if kind is int:
            condition = f"{LOWEST} <= {variable} <= {HIGHEST}"
            self._require(condition, Assumption.TYPE, place, "no longer fits in 64 bits")
        weak = kind in PYTHON_ELEMENTS
        element = PYTHON_ELEMENTS[kind] if weak else element_for(value.dtype)

        def read(source: Place) -> Scalar:
            found = self._input(source, element.part)
            return Scalar(found, element.part, weak, frozenset([place.path]))

        if element.is_complex:
            return ComplexScalar(read(place.attribute(".real")), read(place.attribute(".imag")))
        return read(place)

    def _extent(self, value: int, place: Place, symbol: Symbol) -> Scalar:
        """An integer that would be a constant because it gives an extent, had it never changed."""
        self._require_type(place, int)
        given, number = self._input(place, INDEX), len(self.inputs) - 1
        return Scalar(self.symbols.bind_integer(place, value, symbol, given, number), INDEX, True)

    def _side(self, shape: tuple[int, ...], place: Place, axis: int) -> Any:
        if symbol := self._policy.symbol(Axis(place.path, axis, 2), shape[axis], place):
            own = self.script.assign(place.attribute(f".shape[{axis}]"))
            return self._extent(shape[axis], own, symbol)
        return int(shape[axis])

    # Arrays.

    def _array(self, value: Any, place: Place, symbols: Sequence[Symbol | None] = ()) -> Array:
        check_plain(value, DeviceArray)
        code = f"{place.code}.dtype"
        condition = f"{code} == {self.script.constant(value.dtype)}"
        self._require(condition, Assumption.DTYPE, place, Change("dtype", value.dtype, code))
        if place.path in self._trace.static:
            self._require_shape(place, value.shape, ())
            return self._constant_array(value, place)
        symbols = symbols or self.symbols.of_array(place, value.shape)
        shape = self._require_shape(place, value.shape, symbols)
        if place.spec.is_frozen:
            packed.freeze(self._entry.owner.operation, len(self.inputs))
        element = element_for(value.dtype)
        source = place
        if element.is_complex:  # The input is a real view, with a last axis for the two parts.
            code = f"{self.script.constant(as_pairs)}({place.code})"
            source = self.script.assign(place._replace(code=code))
            shape, symbols = (*shape, 2), [*symbols, None]
        first = self._input(source, element.part, shape)
        if None in shape:
            self.symbols.bind_array(place, value.shape, symbols, first, len(self.inputs) - 1)
        storage = Storage(first, element.part, outermost=True)
        self.has_device_arrays |= isinstance(value, DeviceArray)
        if isinstance(value, np.ndarray) and value.size <= _MAX_CONSTANT_ELEMENTS:
            self._trace.small_arguments[storage] = place.path
        if isinstance(value, np.ndarray) and place.role is not Role.ARGUMENT:
            self._trace.captured_arrays[first] = place.path
        self.inputs[-1].storage, self.inputs[-1].first = storage, first
        return self._taken_apart(Array(storage)) if element.is_complex else Array(storage)

    def _taken_apart(self, pairs: Any) -> ComplexArray:
        """The complex array that an input holds. Its parts are read on entry to the function."""
        b, first = self._trace.b, pairs.storage.state.value
        with b.after(functools.reduce(walk.later, [first, *dynamic(pairs.extents)])):
            parts = [views.read(b, first, pairs[..., k].steps) for k in range(2)]
            real, imag = (Array(Storage(x, pairs.element, outermost=True)) for x in parts)
        found = self.complex_inputs[pairs.storage] = ComplexArray(real, imag)
        return found

    def _require_shape(
        self, place: Place, shape: tuple[int, ...], symbols: Sequence[Symbol | None]
    ) -> tuple[int | None, ...]:
        """Guard the rank and the static extents. Returns the shape, with None for each symbol."""
        code = f"{place.code}.shape"
        change = Change("shape", shape, code)
        if not any(symbols):
            self._require(f"{code} == {shape}", Assumption.SHAPE, place, change)
            return shape
        static = tuple(None if symbol else n for n, symbol in zip(shape, symbols, strict=True))
        own = shape_variable(place)
        extents = (f"{own}[{axis}] == {n}" for axis, n in enumerate(static) if n is not None)
        condition = " and ".join([f"len({own} := {code}) == {len(shape)}", *extents])
        self._require(condition, Assumption.SHAPE, place, change)
        return static

    def _constant_array(self, value: Any, place: Place) -> Array:
        def show(content: bytes) -> str:
            return str(np.frombuffer(content, dtype).tolist())

        dtype, code = value.dtype, f"{place.code}.tobytes()"
        change = Change("", value.tobytes(), code, show)
        condition = f"{code} == {self.script.constant(change.expected)}"
        self._require(condition, Assumption.CONSTANT, place, change, self._static_note(place))
        found = to_array(np.asarray(value))
        for part in parts_of(found):
            part.storage.refusal = CompileError(
                "this array is needed when compiling, so it cannot be written",
                "write to a copy of it",
            )
        return found
