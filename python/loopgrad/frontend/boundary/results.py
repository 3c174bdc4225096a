"""What a call returns: its results as Python objects, and its writes to its arguments."""

from __future__ import annotations

from typing import Any

from loopgrad.errors import CompileError, Span
from loopgrad.frontend.boundary import long_lists
from loopgrad.frontend.boundary.capture import ContainerArgument
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.boundary.recipes import Recipes
from loopgrad.frontend.boundary.returned_views import ReturnedArrays, ReturnedComplexArrays
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer.complex_values import ComplexArray, as_pairs
from loopgrad.frontend.tracer.objects import reachable
from loopgrad.frontend.tracer.storage import AliasError, Stateful, Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array
from loopgrad.ir.interface import Written
from loopgrad.runtime.ports import Update
from loopgrad.runtime.preconditions import Place, Preconditions
from loopgrad.runtime.results import Outcome, Recipe
from loopgrad.support import trees


class Results(Recipes):
    def __init__(self, guards: Guards, value: Any) -> None:
        self._inputs, self._value = guards.inputs, value
        guards.containers += _needed(guards, value)
        self._given = {id(x.traced): k for k, x in enumerate(guards.containers, len(self._inputs))}
        super().__init__(guards, len(self._inputs) + len(self._given))
        self._storages = {each.storage: k for k, each in enumerate(self._inputs) if each.storage}
        self.written: list[Written] = []
        self._generators: dict[Storage, int] = {}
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
        changed = [
            (self._given[id(made)], self._content(made))
            for _, made, first in guards.containers
            if not isinstance(made, Foreign) and _is_changed(made, first)
        ]
        tails = {self._given.get(id(tail)) for _, tail in guards.tails.values()}
        self.refilled = [each for each in changed if each[0] not in tails]
        self._extended = [each for each in changed if each[0] in tails]
        if changed:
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
        return Outcome(
            result,
            *counts,
            written,
            self.refilled,
            preconditions,
            self._classes,
            self._assigned,
            self._extended,
        )

    def _preconditions(self) -> Preconditions:
        targets = [
            (k, storage.last_write > 0, storage.reshaped, _place(storage.written_at))
            for storage, k in self._storages.items()
            if storage.must_be_apart
        ]
        ordered_at = _place(current().needs_row_major)
        return Preconditions(list(self._storages.values()), targets, ordered_at)

    def _array(self, value: Array) -> Recipe:
        if isinstance(value, ComplexArray):
            value.imag.storage.read()  # Raises if it has missed a write to an alias.
            return self._complex.recipe(value.real)
        return self._complex.recipe_of_part(value) or self._arrays.recipe(value)

    def _own_recipe(self, value: Any) -> Recipe | None:
        if isinstance(value, Stateful):
            return self._generator(value)
        return ("take", self._given[id(value)]) if id(value) in self._given else None

    def _generator(self, value: Stateful) -> Recipe:
        """The caller's own generator, or else one that is made from the last state."""
        storage, (kind, engine) = value.open_storage(), value.description()
        if storage in self._storages:
            return "generator", self._storages[storage], kind, engine
        if storage not in self._generators:
            self._generators[storage] = self._output(storage.read(), storage.element)
        return "generator", self._generators[storage], kind, engine

    def _refusal(self, value: Any, name: str) -> CompileError:
        return CompileError(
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


def _place(span: Span | None) -> Place:
    return span and tuple(span)


def _update(storage: Storage) -> Update:
    if storage.is_overwritten:
        return Update.WHOLE
    return Update.INSERTIONS if storage.has_exact_writes else Update.CHANGES
