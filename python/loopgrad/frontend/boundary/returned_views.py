"""The recipes for returned arrays. Arrays that share memory under NumPy share it here too."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX, DType
from loopgrad.frontend.tracer import placements
from loopgrad.frontend.tracer.complex_values import ComplexArray, as_pairs
from loopgrad.frontend.tracer.objects import reachable
from loopgrad.frontend.tracer.storage import Aliasing, Storage, flag
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array
from loopgrad.frontend.tracer.views import COMPACT, Move
from loopgrad.ir import tensor
from loopgrad.runtime.results import Recipe

_MAX_COMPARED = 32  # More views of one storage than this are taken to overlap.


def _are_disjoint(one: tuple[Move, ...], other: tuple[Move, ...]) -> bool:
    windows = [moves[0].arguments for moves in (one, other) if moves and moves[0].name == "slice"]
    return len(windows) == 2 and tensor.disjoint(current().b, *windows)


def _last_write(storage: Storage) -> int:
    return max(part.last_write for part in storage.parts or [storage])


class ReturnedArrays:
    def __init__(
        self,
        inputs: Mapping[Storage, int],
        returned: Iterable[Any],
        output: Callable[[ir.Value, DType], int],
        *,
        has_views: bool,
    ) -> None:
        """`output` adds a result to the function. Without `has_views`, views are copied."""
        self._inputs, self._output, self._has_views = inputs, output, has_views
        self._shared: dict[Storage, bool] = {}
        self._numbers = dict(inputs)
        """For each storage, the number of the input or output that holds all of it."""
        arrays = list(self._chosen(x for x in reachable(returned) if isinstance(x, Array)))
        self._views: dict[Storage, list[tuple[Move, ...]]] = {}
        """For each storage, the views of it that are returned."""
        for storage, moves in map(self._route, arrays):
            self._views.setdefault(storage, []).append(moves)
        for storage in list(self._views):
            for other, _ in self._sources(storage):
                self._views.setdefault(other, []).append(())

    def _chosen(self, arrays: Iterable[Array]) -> Iterator[Array]:
        """Those of the returned arrays that this object makes the recipes for."""
        return (array for array in arrays if not isinstance(array, ComplexArray))

    def _sources(self, storage: Storage) -> list[tuple[Storage, Aliasing]]:
        """The inputs and older returned storages that `storage` may share memory with."""
        return [
            (other, aliasing)
            for other, aliasing in storage.may_alias.items()
            if other.birth < storage.birth
            if aliasing is not None or storage.is_merged
            if other in self._inputs or other in self._views
        ]

    def _route(self, array: Array) -> tuple[Storage, tuple[Move, ...]]:
        """The storage that an array would be a view of under NumPy, and the steps to that view."""
        own = array.storage
        if (
            own.made_from
            and _last_write(own) < 0
            and _last_write(own.made_from[0].storage) < own.birth
        ):
            source, moves = own.made_from
            storage, earlier = self._route(source)
            # Whether NumPy's reshape copies depends on the layout. Only an input is known to have
            # the same layout here as under NumPy.
            if storage in self._inputs or all(move.name != "reshape" for move in moves):
                return storage, (*earlier, *moves, *array.moves)
        return own, array.moves

    def _numbers_in(self, value: Any) -> Recipe:
        if isinstance(value, tuple):
            parts = [*map(self._numbers_in, value)]
            if all(part[0] == "constant" for part in parts):
                return "constant", tuple(part[1] for part in parts)
            return "group", tuple, list(range(len(parts))), parts
        value = value if value is None else current().b.index.fold(value)
        return (
            ("take", self._output(value, INDEX))
            if isinstance(value, ir.Value)
            else ("constant", value)
        )

    def _view(self, base: Recipe, moves: Iterable[Move]) -> Recipe:
        steps = [(move.name, self._numbers_in(move.arguments)) for move in moves]
        return ("view", base, steps) if steps else base

    def _copy(self, array: Array) -> Recipe:
        number = self._output(array.read(), array.element)
        return ("take", number) if array.extents else ("array", number, array.dtype.name)

    def _whole(self, storage: Storage) -> Recipe:
        if storage not in self._numbers:
            if not storage.extents:
                return self._copy(Array(storage))
            self._numbers[storage] = self._output(storage.read(), storage.element)
        return "take", self._numbers[storage]

    def _is_shared(self, storage: Storage) -> bool:
        """Whether its returned views may overlap. If not, only those parts need be computed."""
        if storage not in self._shared:
            views = self._views.get(storage, [])
            is_apart = len(views) <= _MAX_COMPARED and all(
                _are_disjoint(*pair) for pair in itertools.combinations(views, 2)
            )
            self._shared[storage] = storage in self._inputs or not is_apart
        return self._shared[storage]

    def recipe(self, array: Array) -> Recipe:
        if not self._has_views:
            found = self._copy(array) if array.steps else self._whole(array.storage)
            return found if array.steps else self._or_aliases(array.storage, (), found)
        array.storage.read()  # Raises if the array has missed a write to an alias.
        storage, moves = self._route(array)
        if self._is_shared(storage) or not moves:
            found = self._view(self._whole(storage), moves)
        else:
            found = self._copy(array)
        return self._or_aliases(storage, moves, found)

    def _or_aliases(self, storage: Storage, moves: tuple[Move, ...], found: Recipe) -> Recipe:
        """Extend a recipe to the paths on which `storage` is another storage, or a view of one.

        The oldest alias is tried first, since the others are then aliases of it too.
        """
        for other, aliasing in sorted(self._sources(storage), key=lambda pair: -pair[0].birth):
            if aliasing is not None:
                view = self._view(self._whole(other), moves)
                found = "either", self._output(flag(aliasing), BOOL), True, view, found
            elif self._has_views and not other.is_merged:
                placements.require()
                if storage.placement is not None:
                    root, offset, strides = storage.placement
                    place = Move("place", (offset, *zip(storage.extents, strides, strict=True)))
                    number, base = self._output(root, INDEX), self._whole(other)
                    for code, first in ((other.number, ()), (-other.number, (COMPACT,))):
                        view = self._view(base, (*first, place, *moves))
                        found = "either", number, code, view, found
        return found


class ReturnedComplexArrays(ReturnedArrays):
    """Each complex array is represented by its real part, whose views and aliases are its own."""

    def _chosen(self, arrays: Iterable[Array]) -> Iterator[Array]:
        return (array.real for array in arrays if isinstance(array, ComplexArray))

    def _pairs(self, real: Array) -> int:
        assert real.storage.parts
        pairs = as_pairs(ComplexArray(real, Array(real.storage.parts[1], real.steps)))
        return self._output(pairs.read(), pairs.element)

    def _copy(self, array: Array) -> Recipe:
        return "complex", self._pairs(array)

    def _whole(self, storage: Storage) -> Recipe:
        if storage not in self._numbers:
            self._numbers[storage] = self._pairs(Array(storage))
        return "complex", self._numbers[storage]

    def _route(self, array: Array) -> tuple[Storage, tuple[Move, ...]]:
        storage, moves = super()._route(array)
        is_real_part = storage.parts and storage.parts[0] is storage
        return (storage, moves) if is_real_part else (array.storage, array.moves)

    def recipe_of_part(self, array: Array) -> Recipe | None:
        """For a view of a part of a complex array that the caller has or gets. Otherwise None."""
        parts = array.storage.parts
        if not (
            self._has_views and parts and (parts[0] in self._inputs or parts[0] in self._views)
        ):
            return None
        array.storage.read()
        self._shared[parts[0]] = True
        part = Move("real" if array.storage is parts[0] else "imag")
        return self._view(self._whole(parts[0]), (part, *array.moves))
