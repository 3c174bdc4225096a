"""Building a call's result from a recipe, which is plain data so that an artifact can store it.

The numbers in a recipe index one list: the inputs, then the caller's lists, dicts and objects,
and then the compiled function's outputs. Negative numbers are the objects that the call has made.
"""

from __future__ import annotations

import collections
import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dtypes import dtype_named
from loopgrad.runtime import matrices, views
from loopgrad.runtime.pairs import from_pairs
from loopgrad.support import attributes, trees

Recipe = Sequence[Any]
"""The name of one of `_MAKERS`, and its arguments."""
Assignment = tuple[int, str, Recipe]
"""The number of an object, and the name and the new value of one of its attributes."""
Call = Callable[[list[Any]], list[Any]]
_Maker = Callable[[list[Any]], Any]


_UNSET = object()


def _array(number: int, name: str) -> _Maker:
    dtype = dtype_named(name)
    return lambda found: np.array(found[number], dtype)


def _scalar(number: int, name: str) -> _Maker:
    kind = dtype_named(name).type
    if issubclass(kind, np.integer):  # An addition is several times as fast as the constructor.
        zero = kind(0)
        return lambda found: zero + found[number]
    return lambda found: kind(found[number])


def _complex(number: int) -> _Maker:
    return lambda found: from_pairs(found[number])


def _complex_number(real: int, imag: int, name: str | None) -> _Maker:
    """Without the name of a dtype, it is Python's own."""
    kind = dtype_named(name).type if name else complex
    return lambda found: kind(complex(found[real], found[imag]))


def _complex_column(real: int, imag: int, is_weak: bool, flags: int | None = None) -> _Maker:
    """`flags` says which items were computed from real numbers alone."""

    def make(found: list[Any]) -> list[Any]:
        column = from_pairs(np.stack([found[real], found[imag]], -1))
        items = list(column.tolist() if is_weak else column)
        for k in () if flags is None else np.flatnonzero(found[flags]):
            items[k] = items[k] if np.any(items[k].imag) else items[k].real
        return items

    return make


def _group(kind: Any, keys: Sequence[Any], parts: Sequence[Recipe]) -> _Maker:
    makers = [*map(_maker, parts)]
    if kind in (tuple, list):
        return lambda found: kind([make(found) for make in makers])
    return lambda found: trees.build(kind, keys, [make(found) for make in makers])


def _column(number: int, is_weak: bool) -> _Maker:
    return lambda found: list(
        np.asarray(found[number]).tolist() if is_weak else np.asarray(found[number])
    )


def _ragged_column(number: int, bounds: int) -> _Maker:
    def make(found: list[Any]) -> list[Any]:
        whole, rows = np.asarray(found[number]), np.asarray(found[bounds]).tolist()
        return [whole[start : start + length] for start, length in rows]

    return make


def _rows(kind: Any, keys: Sequence[Any], parts: Sequence[Recipe]) -> _Maker:
    """Builds a list of containers from one list for each of their entries."""
    columns = _group(list, keys, parts)
    return lambda found: [trees.build(kind, keys, row) for row in zip(*columns(found), strict=True)]


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    """The class's own `__setattr__`, if any, was part of the compiled code."""
    if isinstance(owner, type):
        type.__setattr__(owner, name, value)
    elif value is not _UNSET:
        object.__setattr__(owner, name, value)
    else:
        attributes.discard(owner, name)


def _object_rows(kind: Any, names: Sequence[str], parts: Sequence[Recipe]) -> _Maker:
    """As `_rows`, for objects."""
    columns = _group(list, names, parts)
    return lambda found: [
        attributes.build(kind, names, x) for x in zip(*columns(found), strict=True)
    ]


def _chosen_column(number: int, codes: Sequence[int], options: Sequence[Recipe]) -> _Maker:
    """A list of objects, from an array of their codes."""
    makers = dict(zip(codes, map(_maker, options), strict=True))
    return lambda found: [makers[code](found) for code in np.asarray(found[number]).tolist()]


def _optional(flag: int, inner: Recipe) -> _Maker:
    make = _maker(inner)
    return lambda found: make(found) if found[flag] else None


def _union_column(flags: Sequence[int], sources: Sequence[int], types: Sequence[Any]) -> _Maker:
    """A list of numbers. Each type is a dtype's name, whether it is Python's, and any constant."""

    def make(found: list[Any]) -> list[Any]:
        columns = [np.asarray(found[number]) for number in sources]
        set_flags = [*(np.asarray(found[number]) for number in flags), np.ones(len(columns[0]))]
        items = []
        for row, case in enumerate(np.argmax(set_flags, axis=0)):
            name, is_weak, constant = types[case]
            number = columns[case][row].astype(dtype_named(name)) if constant is None else constant
            items.append(number.item() if is_weak and constant is None else number)
        return items

    return make


def _choice(number: int, codes: Sequence[int], values: Sequence[Any]) -> _Maker:
    options = dict(zip(codes, values, strict=True))
    return lambda found: options.get(found[number])


def _either(number: int, code: int, then: Recipe, otherwise: Recipe) -> _Maker:
    first, second = _maker(then), _maker(otherwise)
    return lambda found: (first if found[number] == code else second)(found)


def _view(base: Recipe, steps: Sequence[Sequence[Any]]) -> _Maker:
    """Each step is the name of one of `views.STEPS`, and a recipe for its arguments."""
    make = _maker(base)
    if all(arguments[0] == "constant" for _, arguments in steps):
        fixed = [views.STEPS[name](*arguments[1]) for name, arguments in steps]
        return lambda found: views.follow(make(found), fixed)
    makers = [(views.STEPS[name], _maker(arguments)) for name, arguments in steps]
    return lambda found: views.follow(make(found), [step(*get(found)) for step, get in makers])


def _global(name: str) -> _Maker:
    """What a name such as "sys:stdout" refers to at each call."""
    module, _, path = name.partition(":")
    get, owner = operator.attrgetter(path), importlib.import_module(module)
    return lambda found: get(owner)


def _apply(function: Recipe, args: Recipe, kwargs: Recipe) -> _Maker:
    callee, positional, keywords = map(_maker, (function, args, kwargs))
    if not kwargs[-1]:
        return lambda found: callee(found)(*positional(found))
    return lambda found: callee(found)(*positional(found), **keywords(found))


def _nested(numbers: Sequence[int], outcome: Sequence[Any]) -> _Maker:
    """The result of another outcome, whose inputs have these numbers."""
    make = Outcome(*outcome).wrap(lambda _: [])
    return lambda found: make([found[number] for number in numbers])


def _built(build: Callable[..., Any], arguments: Recipe) -> _Maker:
    make = _maker(arguments)
    return lambda found: build(*make(found))


def _generator(number: int, kind: str, engine: str) -> _Maker:
    from loopgrad.runtime.foreign.random import Owners

    def make(found: list[Any]) -> Any:
        if not isinstance(found[number], Owners):  # Later references get the same object.
            found[number] = Owners(found[number], engine)
        return found[number].of_kind(kind)

    return make


_MAKERS: dict[str, Callable[..., _Maker]] = {
    "take": operator.itemgetter,
    "unset": lambda: lambda found: _UNSET,
    "object_rows": _object_rows,
    "generator": _generator,
    "chosen_column": _chosen_column,
    "sparse": functools.partial(_built, matrices.sparse),
    "matrix": functools.partial(_built, matrices.dense),
    "deque": functools.partial(_built, collections.deque),
    "Counter": functools.partial(_built, collections.Counter),
    "defaultdict": functools.partial(
        _built, lambda items, factory: collections.defaultdict(factory, items)
    ),
    "union_column": _union_column,
    "ragged_column": _ragged_column,
    "complex": _complex,
    "complex_number": _complex_number,
    "complex_column": _complex_column,
    "global": _global,
    "apply": _apply,
    "nested": _nested,
    "constant": lambda value: lambda found: value,
    **{
        each.__name__[1:]: each
        for each in (_array, _scalar, _group, _column, _rows, _optional, _choice, _either, _view)
    },
}


def _maker(recipe: Recipe) -> _Maker:
    return _MAKERS[recipe[0]](*recipe[1:])


class Outcome(NamedTuple):
    """What a call returns, and how it changes its arguments."""

    result: Recipe
    inputs: int
    containers: int
    written: Sequence[tuple[int, int]]
    """The number of each input array that is written, and of the output with its content.

    The loaded code makes these writes, as its ports say.
    """
    refilled: Sequence[tuple[int, Recipe]]
    preconditions: Sequence[Any] = ()
    """The fields of its `Preconditions`."""
    classes: Sequence[Any] = ()
    """The class of each object that the call makes."""
    assigned: Sequence[Assignment] = ()
    extended: Sequence[tuple[int, Recipe]] = ()
    """The lists that the call only appends to, each with its new items."""

    def wrap(self, call: Call) -> Callable[[list[Any]], Any]:
        """A function from the inputs and containers to the result."""
        make, count = _maker(self.result), self.inputs
        refilled = [(number, _maker(recipe)) for number, recipe in self.refilled]
        assigned = [(number, name, _maker(recipe)) for number, name, recipe in self.assigned]
        extended = [(number, _maker(recipe)) for number, recipe in self.extended]
        classes = self.classes[::-1]
        if not (self.containers or classes):
            if self.result[0] == "take" and (output := self.result[1] - count) >= 0:
                return lambda given: call(given)[output]
            return lambda given: make(given + call(given))

        def run(given: list[Any]) -> Any:
            found = given + call(given[:count])
            found += [kind.__new__(kind) for kind in classes]
            for number, name, build in assigned:
                _set_attribute(found[number], name, build(found))
            for container, content in [(found[k], build(found)) for k, build in refilled]:
                trees.refill(container, content)
            for number, build in extended:
                found[number].extend(build(found))
            return make(found)

        return run
