"""What a call returns: its results as Python objects, and its writes to its arguments."""

from __future__ import annotations

from typing import Any

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX, DType
from loopgrad.errors import CompileError, Span
from loopgrad.frontend.boundary import long_lists
from loopgrad.frontend.boundary.capture import ContainerArgument
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.objects import is_library_function
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.boundary.returned_views import ReturnedArrays, ReturnedComplexArrays
from loopgrad.frontend.control.instances import Instance
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.syntax.frames import Closure
from loopgrad.frontend.tracer import abstract_values, constants, merged_values, unions
from loopgrad.frontend.tracer.complex_values import ComplexArray, ComplexScalar, as_pairs
from loopgrad.frontend.tracer.merged_values import UNBOUND, Optional
from loopgrad.frontend.tracer.objects import Reference, reachable
from loopgrad.frontend.tracer.storage import AliasError, Stateful, Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Scalar, Union, is_scalar
from loopgrad.ir.interface import Written
from loopgrad.ir.types import is_tensor
from loopgrad.runtime.ports import Update
from loopgrad.runtime.preconditions import Place, Preconditions
from loopgrad.runtime.results import Assignment, Outcome, Recipe
from loopgrad.support import trees


class Results:
    def __init__(self, guards: Guards, value: Any) -> None:
        self._inputs, self._value = guards.inputs, value
        self._guards = guards
        guards.containers += _needed(guards, value)
        self._given = {id(x.traced): k for k, x in enumerate(guards.containers, len(self._inputs))}
        self._start = len(self._inputs) + len(self._given)
        self._storages = {each.storage: k for k, each in enumerate(self._inputs) if each.storage}
        self._made: dict[int, int] = {}
        self._classes: list[type] = []
        self._assigned: list[Assignment] = []
        self.outputs: list[ir.Value] = []
        self.elements: list[DType] = []
        """The type of each output."""
        self.written: list[Written] = []
        for storage in self._storages:
            _check_valid(storage)
        for storage, array in guards.complex_inputs.items():
            _write_back(storage, array)
        returned = [value, *(given.traced for given in guards.containers)]
        has_views = not guards.has_device_arrays
        reals = {x.real.storage: self._storages[k] for k, x in guards.complex_inputs.items()}
        self._arrays = ReturnedArrays(self._storages, returned, self._output, has_views=has_views)
        self._complex = ReturnedComplexArrays(reals, returned, self._output, has_views=has_views)
        for given in guards.containers:
            materialize(given.traced)
        for _, proxy, _ in guards.containers:
            if isinstance(proxy, Foreign):
                self._assign(self._given[id(proxy)], proxy.assigned())
        self.refilled = [
            (self._given[id(made)], self._content(made))
            for _, made, first in guards.containers
            if not isinstance(made, Foreign) and _is_changed(made, first)
        ]
        if self.refilled:
            guards.needs_distinct_containers = True
        long_lists.check_uses(guards.stacked, returned, guards.needs_distinct_containers)

    def outcome(self) -> Outcome:
        """Build the outcome, only once: it appends the written arrays' contents to the outputs."""
        result = self._recipe(self._value)
        for storage, k in self._storages.items():
            if (content := storage.read()) != self._inputs[k].first:
                self.written.append(Written(k, _update(storage), len(self.outputs)))
                self._output(content, storage.element)
        written = [(each.argument, self._start + each.result) for each in self.written]
        counts = len(self._inputs), len(self._given)
        preconditions = tuple(self._preconditions())
        objects = self._classes, self._assigned
        return Outcome(result, *counts, written, self.refilled, preconditions, *objects)

    def _preconditions(self) -> Preconditions:
        targets = [
            (k, storage.last_write > 0, storage.reshaped, _place(storage.written_at))
            for storage, k in self._storages.items()
            if storage.must_be_apart
        ]
        ordered_at = _place(current().needs_row_major)
        return Preconditions(list(self._storages.values()), targets, ordered_at)

    def _output(self, value: ir.Value, element: DType) -> int:
        """Add a result to the compiled function. A 16-bit scalar is passed in 32 bits."""
        passed = element if is_tensor(value) else element.computed_as
        self.outputs.append(current().b.convert(value, passed))
        self.elements.append(passed)
        return self._start + len(self.outputs) - 1

    def _content(self, container: Any) -> Recipe:
        used = materialize(container)
        if isinstance(used, GrownList) and abstract_values.is_ragged(container[0].item):
            return self._ragged_rows(container[0])
        if isinstance(used, GrownList):
            columns = used.columns(keep_unions=True)
            numbers = trees.map_leaves(lambda x: self._output(x.value, x.element), columns)
            return _rows(container[0].item, numbers)
        keys = trees.keys(container)
        return "group", type(container), keys, [self._recipe(container[key]) for key in keys]

    def _ragged_rows(self, tensors: merged_values.TensorList) -> Recipe:
        """A list that is shaped as a stacked one with arrays of different lengths: its gradient."""
        if not tensors.is_full:
            raise CompileError("this returns part of a list from outside", "return all of it")
        buffers = iter(tensors.buffers)

        def recipe(aval: Any) -> Recipe:
            if isinstance(aval, abstract_values.AbstractContainer):
                return "rows", aval.kind, list(aval.keys), [*map(recipe, aval.parts)]
            number = self._output(next(buffers), aval.element)
            if isinstance(aval, abstract_values.AbstractRagged):
                return "ragged_column", number, self._output(aval.bounds, I64)
            return _rows(aval, number)

        return recipe(tensors.item)

    def _assign(self, number: int, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            recipe: Recipe = ("unset",)
            if isinstance(value, Optional) and value.absent is UNBOUND:
                flag = self._output(value.present, BOOL)
                recipe = "either", flag, True, self._recipe(value.value), recipe
            elif value is not UNBOUND:
                recipe = self._recipe(value, f"the attribute `{name}`")
            self._assigned.append((number, name, recipe))

    def _new_object(self, made: Instance) -> Recipe:
        """Objects are made before their attributes, which keeps their identity, even in cycles."""
        if id(made) not in self._made:
            self._classes.append(made.real_class)
            self._made[id(made)] = -len(self._classes)
            self._assign(self._made[id(made)], materialize(made).contents())
        return "take", self._made[id(made)]

    def _recipe(self, value: Any, name: str = "the result") -> Recipe:
        if isinstance(value, Instance):
            return self._new_object(value)
        if isinstance(value, Reference):
            number = self._output(current().b.index.value(value.code), INDEX)
            first, *others = value.objects
            chosen = self._recipe(first)
            for each in others:
                code = merged_values.code_for(each.slot)
                chosen = "either", number, code, self._recipe(each), chosen
            return chosen
        if isinstance(value, Optional):
            return "optional", self._output(value.present, BOOL), self._recipe(value.value)
        if isinstance(value, merged_values.Choice):
            options = list(value.options)
            return (
                "choice",
                self._output(value.code, INDEX),
                [*map(merged_values.code_for, options)],
                options,
            )
        if isinstance(value, merged_values.Poison):
            materialize(value, name)
        if isinstance(value, ComplexArray):
            value.imag.storage.read()  # Raises if it has missed a write to an alias.
            return self._complex.recipe(value.real)
        if isinstance(value, Array):
            return self._complex.recipe_of_part(value) or self._arrays.recipe(value)
        if isinstance(value, ComplexScalar):
            numbers = (self._output(x.value, x.element) for x in (value.real, value.imag))
            return "complex_number", *numbers, None if value.weak else value.dtype.name
        if isinstance(value, Union):
            found = self._recipe(value.cases[-1].value)
            for holds, number in value.cases[:-1]:
                found = "either", self._output(holds, BOOL), True, self._recipe(number), found
            return found
        if isinstance(value, Scalar):
            number = self._output(value.value, value.element)
            return ("take", number) if value.weak else ("scalar", number, value.dtype.name)
        if id(value) in self._given:
            return "take", self._given[id(value)]
        if trees.is_container(value):
            return self._content(value)
        if isinstance(value, Closure) and value.parent is None:
            return "constant", self._guards.pin(value)
        if isinstance(value, Stateful):
            raise CompileError(
                "compiled code cannot return a random generator, or store one in an outer object",
                "make it outside and pass it in: each call advances it, as NumPy would",
            )
        if is_scalar(value) or constants.is_plain(value) or is_library_function(value):
            return "constant", value
        raise CompileError(
            f"compiled code cannot return {getattr(value, '_shown', 'this kind of object')}"
            + ("" if name == "the result" else f" as {name}"),
            "return arrays and numbers, and tuples, lists, dicts and objects that hold them",
        )


def _check_valid(storage: Storage) -> None:
    if storage.state.stale is not False:
        error = AliasError(storage.state.stale)
        error.trace = (storage.written_at,) if storage.written_at else ()
        raise error


def _write_back(pairs: Storage, array: ComplexArray) -> None:
    """Pass on to an input what has been done to the parts of the complex array that it holds."""
    parts = [array.real.storage, array.imag.storage]
    for part in parts:
        _check_valid(part)
    if any(part.last_write > 0 for part in parts):
        Array(pairs).update(as_pairs(array).read())
    pairs.is_overwritten = all(part.is_overwritten for part in parts)
    pairs.must_be_apart = any(part.must_be_apart for part in parts)
    pairs.reshaped = any(part.reshaped for part in parts)
    pairs.written_at = parts[0].written_at or parts[1].written_at


def _is_changed(traced: Any, first: Any) -> bool:
    if isinstance(traced, Foreign):
        return bool(traced.assigned())
    keys = trees.keys(traced)
    return keys != trees.keys(first) or any(traced[k] is not first[k] for k in keys)


def _needed(guards: Guards, result: Any) -> list[ContainerArgument]:
    """The objects from outside, and their lists and dicts, that a call changes or hands on."""
    changed = {id(x.traced): x for x in (*guards.containers, *guards.held) if _is_changed(*x[1:])}
    new = [x.assigned() if isinstance(x, Foreign) else x for _, x, _ in changed.values()]
    used = {id(x) for x in reachable([result, *new])} | changed.keys()
    return [
        x
        for x in guards.held
        if id(x.traced) in used or current().container(x.traced) in current().stale
    ]


def _rows(aval: Any, numbers: Any) -> Recipe:
    if isinstance(aval, abstract_values.AbstractUnion):
        flags, sources = unions.sources(aval, numbers)
        types = [(x.element.name, x.weak, x.constant) for x in aval.variants]
        return "union_column", flags, sources, types
    if not isinstance(aval, abstract_values.AbstractContainer):
        is_weak = getattr(aval, "weak", False)
        if aval.element.is_complex:
            return "complex_column", *numbers, is_weak
        return "column", numbers, is_weak
    parts = [_rows(part, numbers[key]) for key, part in zip(aval.keys, aval.parts, strict=True)]
    if issubclass(aval.kind, Instance):
        return "object_rows", aval.kind.real_class, [*map(str, aval.keys)], parts
    return "rows", aval.kind, list(aval.keys), parts


def _place(span: Span | None) -> Place:
    return span and tuple(span)


def _update(storage: Storage) -> Update:
    if storage.is_overwritten:
        return Update.WHOLE
    return Update.INSERTIONS if storage.has_exact_writes else Update.CHANGES
