"""Traced scalars and arrays.

Their operators and methods, and the NumPy functions that take them, are looked up in `dispatch`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from mlir import ir

from loopgrad.dtypes import (
    BOOL,
    C128,
    COMPLEX,
    F64,
    INDEX,
    SUPPORTED,
    DType,
    NumpyDType,
    from_numpy,
    is_float,
    is_number,
)
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import number_types, views
from loopgrad.frontend.tracer.dispatch import (
    FUNCTIONS,
    METHODS,
    PROPERTIES,
    load_deferred,
    unsupported,
)
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.storage import Aliasing, Storage
from loopgrad.frontend.tracer.trace import Limitation, Origins, current, refuse
from loopgrad.ir.index import HIGHEST, Index
from loopgrad.ir.types import element_of, is_tensor
from loopgrad.ops import scalar

PYTHON_ELEMENTS: dict[type, DType] = {bool: BOOL, int: INDEX, float: F64, complex: C128}
_PYTHON_TYPES = {element: kind for kind, element in PYTHON_ELEMENTS.items()}
TOO_WIDE = Limitation("a Python integer does not fit in 64 bits")
ROUNDED = Limitation(
    "an integer that float64 would round has to share one type with the floats of another path; "
    "make it an integer on all paths, or convert it to a float"
)


def element_for(dtype: Any) -> DType:
    """The element type for a NumPy dtype, or for anything that names one."""
    try:
        return from_numpy(np.dtype(dtype).newbyteorder("="))
    except KeyError:
        for element in COMPLEX:
            if np.dtype(dtype).name == element.name:
                return element
        *others, last = (element.name for element in (*SUPPORTED, *COMPLEX))
        raise CompileError(
            f"the type {np.dtype(dtype)} is not supported",
            f"use {', '.join(others)} or {last}, converting with `.astype(...)`",
        ) from None


class Traced:
    """A value that is known only at run time."""

    origins: Origins = None
    element: DType
    """Its exact type, which the signless IR type may not tell. `dtype` gives it as NumPy's."""
    extents: list[Index]

    def read(self) -> ir.Value:
        raise NotImplementedError

    @property
    def dtype(self) -> NumpyDType:
        return self.element.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_index, self.extents))

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return from_index(current().b.index.product(self.extents))

    def __getattr__(self, name: str) -> Any:
        if name in PROPERTIES:
            return PROPERTIES[name](self)
        if name in METHODS:
            return functools.partial(METHODS[name], self)
        if not name.startswith("_") and hasattr(np.ndarray, name) and load_deferred():
            return getattr(self, name)
        raise AttributeError(f"compiled arrays and scalars have no attribute '{name}'")

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
        return METHODS["__array_ufunc__"](ufunc, how, *args, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS and not (load_deferred(function) and function in FUNCTIONS):
            raise unsupported(function)
        return FUNCTIONS[function](*args, **kwargs)

    def _not_known(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            self.origins,
            "this needs a value that is known when compiling, but it depends on run-time data",
            "compute it from shapes, constants and integer arguments only",
        )

    __bool__ = __index__ = __int__ = __float__ = __array__ = _not_known

    def __hash__(self) -> NoReturn:
        refuse(
            self.origins,
            "a value that depends on run-time data cannot become a key of a dict, or join a set",
            "give the dict all its keys first, or index an array by it, as `np.bincount` does",
        )

    def __repr__(self) -> str:
        return "<run-time value>"

    def __format__(self, _: str = "") -> NoReturn:
        refuse(
            self.origins,
            "this cannot make a string of run-time data",
            "use an f-string, `str`, `%` or `.format`",
        )

    __str__ = __format__


def _special(name: str) -> Callable[..., Any]:
    return lambda *args: METHODS[name](*args)


_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split()
for _name in [
    *_ARITHMETIC,
    *(f"r{name}" for name in _ARITHMETIC),
    *"eq ne lt le gt ge neg pos abs invert getitem setitem".split(),
]:
    setattr(Traced, f"__{_name}__", _special(f"__{_name}__"))


class Scalar(Traced):
    """A NumPy scalar, or a Python one if `weak`. A Python int has the IR type `index`."""

    def __init__(
        self, value: ir.Value, element: DType, weak: bool = False, origins: Origins = None
    ) -> None:
        assert element_of(value) == element.signless, (value.type, element)
        self.value, self.element, self.weak, self.origins = value, element, weak, origins
        self.extents = []

    def read(self) -> ir.Value:
        return self.value


class Case(NamedTuple):
    holds: ir.Value
    value: Any
    """A constant or a plain `Scalar`. It means nothing unless the case holds."""


class Union(Scalar):
    """A number whose type depends on the path taken at run time: a tagged union.

    Exactly one of its cases holds. Operators and ufuncs follow each, in `union_dispatch`. To other
    code it is a `Scalar` of a type that narrows none of them.
    """

    def __init__(self, cases: Sequence[Case], promoted: Scalar, origins: Origins) -> None:
        self.cases, self.origins, self.extents = cases, origins, []
        self.promoted = promoted
        """The number in NumPy's promotion of the cases' types, which may round it."""
        self.as_float: ir.Value | None = None
        """If it is at hand: the number as a float, wherever its type is one of Python's."""
        self.variants = number_types.merged(variant_of(case.value) for case in cases)
        single = number_types.single(self.variants)
        self.element, self.weak = single.element, single.weak

    @staticmethod
    def select(cases: Sequence[Case], element: DType) -> ir.Value:
        """The value of the case that holds, converted to `element` without a range check."""
        b = current().b

        def converted(value: Any) -> ir.Value:
            if isinstance(value, Scalar):
                return scalar.cast(b, value.value, element, value.element)
            return b.constant(number_types.cast(value, element).item(), element)

        found = converted(cases[-1].value if cases else 0)
        for case in cases[:-1]:
            found = b.select(case.holds, converted(case.value), found)
        return found

    def cast(self, element: DType) -> ir.Value:
        own = self.promoted.element
        if element == own or all(number_types.holds(own, each) for each in self.variants):
            return scalar.cast(current().b, self.promoted.value, element, own)
        return self.select(self.cases, element)

    def checked(self, element: DType) -> ir.Value:
        """As `cast`, but raise OverflowError for a Python int that does not fit."""
        b = current().b
        for holds, value in self.cases:
            if python_type(value) is int and element.is_integer:
                fine = b.either(b.negate(holds), fits(value, element))
                b.check(fine, OverflowError, out_of_bounds(element))
        return self.cast(element)

    def check_not_rounded(self) -> None:
        """Raise if an integer case would be rounded only because another path has a float."""
        b = current().b
        for case in self.cases:
            if is_float(self.dtype) and variant_of(case.value).is_wide_integer:
                own = variant_of(case.value).element.stored_as
                exact = self.select([case], own)
                kept = b.compare("eq", scalar.cast(b, b.convert(exact, F64, own), own), exact)
                b.check(b.either(b.negate(case.holds), kept), OverflowError, ROUNDED)

    def read(self) -> ir.Value:
        self.check_not_rounded()
        return self.checked(self.element)

    value = property(read)


def cases_of(number: Any) -> Sequence[Case]:
    if isinstance(number, Union):
        return number.cases
    return [Case(current().b.constant(True, BOOL), number)]


def variant_of(number: Any) -> Variant:
    """The type of a constant or a plain `Scalar`."""
    if isinstance(number, Traced):
        return Variant(number.element, getattr(number, "weak", False))
    if kind := python_type(number):
        return Variant(PYTHON_ELEMENTS[kind], True, number)
    dtype = dtype_of(number)
    return Variant(element_for(dtype), False, dtype.type(number))


class Array(Traced):
    """A view of a storage."""

    real_class: type | None = None
    """The array's class in uncompiled code, if it is known to matter (see `foreign_arrays`)."""

    def __init__(
        self, storage: Storage, steps: views.Steps = (), moves: tuple[views.Move, ...] | None = None
    ) -> None:
        self.storage, self.steps = storage, steps
        self.moves = tuple(map(views.move_for, steps)) if moves is None else moves
        """How NumPy would make this view. Unlike `steps`, these hold for an input in any layout."""
        self.element = storage.element
        self.extents = functools.reduce(lambda n, step: step.extents(n), steps, storage.extents)

    def view(self, step: views.Step) -> Array:
        steps = views.then(current().b, self.steps, step)
        if any(move is views.COMPACT for move in self.moves):
            return Array(self.storage, steps, (*self.moves, views.move_for(step)))
        return Array(self.storage, steps)

    def read(self) -> ir.Value:
        return views.read(current().b, self.storage.read(), self.steps)

    def snapshot(self) -> Array:
        """A new array with the present content."""
        return new_array(self.read(), self.element)

    def write(self, value: ir.Value) -> None:
        """Replace the elements by `value`, which has this view's shape and element type."""
        slices = views.slices_in(self.steps)
        self.update(value, has_exact_writes=slices < 2)
        self.storage.is_overwritten |= not slices and not current().regions

    def update(self, value: ir.Value, *, has_exact_writes: bool = False) -> None:
        """As `write`, where the program writes some elements and `value` repeats the others."""
        self.storage.has_exact_writes &= has_exact_writes
        self.storage.write(views.write(current().b, self.storage.read(), self.steps, value))

    def aliasing(self, other: Storage) -> Aliasing:
        found = self.storage.aliasing(other)
        return None if self.steps and found is not False else found

    def detached(self, value: ir.Value, element: DType | None = None) -> Array:
        """A copy where NumPy may give a view. A write to one invalidates the other."""
        result = new_array(value, element or self.element)
        for other in (self.storage, *self.storage.may_alias):
            result.storage.link(other, None)
        return result

    @property
    def row_major(self) -> bool:
        return self.ndim < 2 or (self.storage.row_major and views.keeps_order(self.steps))

    def __len__(self) -> int:
        if not self.extents:
            raise TypeError("a 0-d array has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = METHODS["__iter__"](self)
        return items


def new_array(value: ir.Value, element: DType) -> Array:
    return Array(Storage(value, element))


def wrap(value: ir.Value, element: DType) -> Any:
    """A new array for a tensor, or a NumPy scalar."""
    if is_tensor(value):
        return new_array(value, element)
    known = current().b.known(value)
    return (
        Scalar(value, element)
        if known is None
        else element.numpy.type(element.from_signless(known))
    )


def python_scalar(value: ir.Value, origins: Origins = None) -> Any:
    """Python's bool, int or float. Each has an IR type of its own, which says which it is."""
    known, element = current().b.known(value), element_of(value)
    return Scalar(value, element, True, origins) if known is None else _PYTHON_TYPES[element](known)


def from_index(index: Index, origins: Origins = None) -> Any:
    return index if isinstance(index, int) else python_scalar(index, origins)


def python_type(value: object) -> type | None:
    """bool, int, float or complex, for a Python scalar whether traced or not."""
    if isinstance(value, Scalar):
        return _PYTHON_TYPES[value.element] if value.weak else None
    return type(value) if type(value) in PYTHON_ELEMENTS else None


def is_scalar(value: object) -> bool:
    return isinstance(value, Scalar | bool | int | float | complex) or is_number(value)


def merge_origins(*every: Origins) -> Origins:
    """The origins of a value that is computed from values with these origins."""
    known = [origins for origins in every if origins is not None]
    return frozenset().union(*known) if len(known) == len(every) else None


def origins_of(*values: object) -> Origins:
    return merge_origins(*(value.origins for value in values if isinstance(value, Traced)))


def dtype_of(value: Any) -> NumpyDType:
    if isinstance(value, Traced | np.generic | np.ndarray):
        return value.dtype
    return np.dtype(type(value)) if python_type(value) else asarray(value).dtype


def element_type(value: Any) -> DType:
    """The type that anything array-like has as an array."""
    if isinstance(value, Traced) and value.element != INDEX:
        return value.element
    return element_for(dtype_of(value))


def asarray(value: Any) -> Any:
    return FUNCTIONS[np.asarray](value)


def out_of_bounds(element: DType) -> str:
    return f"a Python integer is out of bounds for {element.name}"


def fits(integer: Any, element: DType) -> ir.Value:
    """Whether a Python int, traced or not, is in the range of an integer type."""
    b = current().b
    low, high = element.lowest, element.highest
    if not isinstance(integer, Scalar):
        return b.constant(low <= integer <= high, BOOL)
    index = b.index.fold(integer.value)
    high = min(high, HIGHEST)
    return b.both(b.index.compare("ge", index, low), b.index.compare("le", index, high))
