"""Describing traced values as IR values, and as recipes from which Python builds them again."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.objects import is_library_function
from loopgrad.frontend.control.instances import Instance, is_model
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.syntax.frames import Closure
from loopgrad.frontend.tracer import abstract_values, constants, merged_values, unions
from loopgrad.frontend.tracer.complex_values import ComplexScalar, flagged, has_real_type, real_flag
from loopgrad.frontend.tracer.merged_values import UNBOUND, Optional
from loopgrad.frontend.tracer.objects import Reference
from loopgrad.frontend.tracer.storage import Stateful
from loopgrad.frontend.tracer.text import Template, Text
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Scalar, Union, is_scalar
from loopgrad.ir.types import is_tensor
from loopgrad.runtime.results import Assignment, Recipe
from loopgrad.support import trees
from loopgrad.support.attributes import Model


class Recipes(abc.ABC):
    def __init__(self, guards: Guards, start: int) -> None:
        """`start` is the number that the first output has in the recipes."""
        self._guards, self._start = guards, start
        self._made: dict[int, int] = {}
        self._classes: list[type] = []
        self._assigned: list[Assignment] = []
        self.outputs: list[ir.Value] = []
        self.elements: list[DType] = []
        """The type of each output."""

    @abc.abstractmethod
    def _array(self, value: Array) -> Recipe: ...

    @abc.abstractmethod
    def _own_recipe(self, value: Any) -> Recipe | None:
        """The recipe for a value that the subclass treats in a way of its own."""

    @abc.abstractmethod
    def _refusal(self, value: Any, name: str) -> CompileError: ...

    def _output(self, value: ir.Value, element: DType) -> int:
        """Add an IR value. A 16-bit scalar is passed in 32 bits."""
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
            return _rows(container[0].item, numbers, self._recipe)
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
            return _rows(aval, number, self._recipe)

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

    def _collection(self, model: Instance) -> Recipe:
        name, (items, *options) = type(model).__name__, materialize(model).contents().values()
        if any(isinstance(option, Array) for option in options):
            raise CompileError(f"a batch of {name}s cannot be returned", "convert it with `list`")
        return name, self._content((items, *options))

    def _text(self, text: Text) -> Recipe:
        def made_by(option: Template | str) -> Recipe:
            if isinstance(option, str):
                return "constant", option
            numbers = [*map(self._output, text.options[option], option.elements)]
            return "nested", numbers, list(option.outcome)

        first, *others = text.options
        chosen = made_by(first)
        if others:
            number = self._output(current().b.index.value(text.code), INDEX)
            for each in others:
                chosen = "either", number, merged_values.code_for(each), made_by(each), chosen
        return chosen

    def _recipe(self, value: Any, name: str = "the result") -> Recipe:
        if (own := self._own_recipe(value)) is not None:
            return own
        if is_model(value):
            return self._collection(value)
        if isinstance(value, Instance):
            return self._new_object(value)
        if isinstance(value, LibraryRecord):
            maker, parts = materialize(value).described()
            return maker, self._content(tuple(parts))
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
        if real_flag(value) is not None:
            number = self._output(has_real_type(value).value, BOOL)
            real = self._recipe(value.real.snapshot() if isinstance(value, Array) else value.real)
            return "either", number, True, real, self._recipe(flagged(value, None))
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Text):
            return self._text(value)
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
        if trees.is_container(value):
            return self._content(value)
        if isinstance(value, Closure) and value.parent is None:
            return "constant", self._guards.pin(value)
        is_constant = constants.is_plain(value) and not isinstance(value, Stateful)
        if is_scalar(value) or is_constant or is_library_function(value):
            return "constant", value
        raise self._refusal(value, name)


def _rows(aval: Any, numbers: Any, recipe: Callable[[Any], Recipe]) -> Recipe:
    if isinstance(aval, abstract_values.AbstractUnion):
        flags, sources = unions.sources(aval, numbers)
        types = [(x.element.name, x.weak, x.constant) for x in aval.variants]
        return "union_column", flags, sources, types
    if isinstance(aval, abstract_values.AbstractReference):
        codes = [merged_values.code_for(slot) for slot in aval.options]
        return "chosen_column", numbers, codes, [recipe(slot.target) for slot in aval.options]
    if not isinstance(aval, abstract_values.AbstractContainer):
        is_weak = getattr(aval, "weak", False)
        if aval.element.is_complex:
            return "complex_column", *numbers[:2], is_weak, *numbers[2:]
        return "column", numbers, is_weak
    parts = [
        _rows(part, numbers[key], recipe) for key, part in zip(aval.keys, aval.parts, strict=True)
    ]
    if issubclass(aval.kind, Instance):
        if issubclass(aval.kind.real_class, Model):
            raise CompileError(
                f"compiled code cannot return a {aval.kind.__name__} in a list that a loop builds",
                "convert it with `list` or `dict` before you append it",
            )
        return "object_rows", aval.kind.real_class, [*map(str, aval.keys)], parts
    return "rows", aval.kind, list(aval.keys), parts
