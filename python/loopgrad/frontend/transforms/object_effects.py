"""What a function that is differentiated does to objects that are not its arguments.

The function is outlined, so the new values leave it as further results. They are then assigned in
its caller.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.control.instances import Instance
from loopgrad.frontend.syntax.frames import Cell
from loopgrad.frontend.tracer import abstract_values, merged_values
from loopgrad.frontend.tracer.complex_values import ComplexArray
from loopgrad.frontend.tracer.flattening import Flattened
from loopgrad.frontend.tracer.objects import Object, reachable
from loopgrad.frontend.tracer.outlining import aval_of
from loopgrad.frontend.tracer.storage import Stateful, Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array
from loopgrad.support import trees

_Maker = Callable[[], Any]


class ObjectEffects:
    """Values keep their identity: each part is passed once, and an outer one is not passed."""

    def __init__(self) -> None:
        self._start, self._flat = 0, Flattened()
        self._passed: list[tuple[abstract_values.AbstractValue, Any]] = []
        self._makers: dict[int, tuple[Any, _Maker]] = {}
        self._changes: list[tuple[Any, _Maker]] = []
        self._received: list[Any] = []
        self._made: dict[int, Any] = {}

    def export(self, slots: Sequence[Any], start: int) -> list[ir.Value]:
        """At the end of the function: the results that hold the last states of these slots."""
        self._start = start
        for slot in slots:
            if isinstance(slot, Storage):
                self._changes.append((slot, self._pass(Array(slot))))
            else:
                content = slot.get() if isinstance(slot, Cell) else slot.state
                self._changes.append((slot, self._maker(content)))
        return self._flat.values

    def apply(self, results: Sequence[ir.Value]) -> None:
        """In the caller: make the changes, given results that end with those."""
        origins, trace = itertools.repeat(None), current()
        own = iter(results[len(results) - len(self._flat.values) :])
        self._received = [Flattened().unflatten(*x, own, origins) for x in self._passed]
        for slot, make in self._changes:
            if isinstance(slot, Storage):
                Array(slot).update(make().read())
            elif isinstance(slot, Cell):
                slot.set(trace.register(make(), (slot.key,)))
            else:
                trace.mutate(slot.target)
                slot.state = trace.register(make(), (slot.key,))

    def _pass(self, value: Any) -> _Maker:
        aval, number = aval_of(value, "an attribute that is assigned here"), len(self._passed)
        self._flat.flatten(aval, value)
        self._passed.append((aval, value))
        return lambda: self._received[number]

    def _maker(self, value: Any) -> _Maker:
        """A function that gives, in the caller, what stands for a value."""
        key = id(value)
        if key not in self._makers:
            self._makers[key] = value, lambda: self._made[key]  # For a cycle through it.
            build = self._builder(value)
            self._makers[key] = value, lambda: self._once(key, build)
        return self._makers[key][1]

    def _once(self, key: int, build: _Maker) -> Any:
        if key not in self._made:
            self._made[key] = build()
        return self._made[key]

    def _builder(self, value: Any) -> _Maker:
        slot = current().known_container(value)
        if (born := value if isinstance(value, Storage) else slot) and born.birth < self._start:
            return lambda: value
        if isinstance(value, Storage):
            whole = self._pass(Array(value))
            return lambda: whole().storage
        if isinstance(value, Stateful) and value.open_storage().birth > self._start:
            state = self._maker(value.open_storage())
            return lambda: value.move_to(state())
        if isinstance(value, Instance):
            return self._object_builder(value)
        if isinstance(value, Array):
            return self._array_builder(value)
        if trees.is_container(value) and not merged_values.tensor_list_of(value):
            keys = trees.keys(value)
            parts = [self._maker(value[key]) for key in keys]
            return lambda: trees.build(type(value), keys, [part() for part in parts])
        return self._pass(value)

    def _object_builder(self, value: Instance) -> _Maker:
        parts = {name: self._maker(part) for name, part in value.contents().items()}

        def build() -> Object:
            made = self._made[id(value)] = type(value)()
            for name, part in parts.items():
                made.write(name, current().register(part(), (made.slot.key, name)))
            return made

        return build

    def _array_builder(self, value: Array) -> _Maker:
        if isinstance(value, ComplexArray):
            real, imag = self._maker(value.real), self._maker(value.imag)
            return lambda: ComplexArray(real(), imag())
        if any(isinstance(x, ir.Value) for x in reachable(x.arguments for x in value.moves)):
            raise CompileError(
                "a function that is differentiated puts a view with run-time bounds into an object "
                "from outside it",
                "store a copy of the view",
            )
        storage = self._maker(value.storage)
        return lambda: Array(storage(), value.steps, value.moves)
