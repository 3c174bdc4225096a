"""Complex arrays and scalars, each of which is a pair of real ones.

So the IR has no complex type, and no later stage needs to know of one. Each part of an array has a
storage of its own, and a view takes the same steps into both. Code that asks a complex value for
its one IR value, or for its storage, is refused: nothing can drop the imaginary part by accident.

NumPy's value may be real on some paths, as a sum that starts from 0 is. The pair then has a
run-time flag, which operations pass on, and which dead code elimination removes if nothing asks.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, C64, C128, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.trace import Limitation, Trace, current
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    asarray,
    dtype_of,
    element_for,
    is_scalar,
    merge_origins,
    new_array,
    python_type,
)
from loopgrad.ir import generic
from loopgrad.ops import elementwise, layout
from loopgrad.support import trees

_Value = TypeVar("_Value")

MODULI: WeakKeyDictionary[Trace, dict[ir.Value, list[ir.Value]]] = WeakKeyDictionary()
"""The absolute values of complex numbers that a trace has made, each with the two parts."""


def not_real() -> CompileError:
    return CompileError(
        "this needs real numbers, and would drop the imaginary part of a complex one",
        "take `.real`, `.imag` or `abs(...)` of it; an array that is to hold it must be made with "
        "`dtype=complex`",
    )


class Complex(Traced):
    real: Any
    imag: Any
    real_flag: ir.Value | None = None
    """Where this holds and the imaginary part is zero, NumPy's value has a real type."""

    def _set_parts(self, real: Any, imag: Any) -> None:
        assert real.element == imag.element, (real.element, imag.element)
        self.real, self.imag, self.extents = real, imag, real.extents
        self.element = {C64.part: C64, C128.part: C128}[real.element]

    def read(self) -> NoReturn:
        raise not_real()

    def __getitem__(self, key: Any) -> Any:
        return flagged(join(self.real[key], self.imag[key]), self.real_flag)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.real[key], self.imag[key] = split(value if is_scalar(value) else asarray(value))


class ComplexScalar(Complex, Scalar):
    def __init__(self, real: Scalar, imag: Scalar) -> None:
        self._set_parts(real, imag)
        self.weak, self.origins = real.weak, merge_origins(real.origins, imag.origins)

    value = property(Complex.read)


class ComplexArray(Complex, Array):
    def __init__(self, real: Array, imag: Array) -> None:
        self._set_parts(real, imag)
        self.steps, self.moves = real.steps, real.moves
        real.storage.parts = imag.storage.parts = real.storage, imag.storage

    storage = property(Complex.read)

    def view(self, step: views.Step) -> ComplexArray:
        return flagged(ComplexArray(self.real.view(step), self.imag.view(step)), self.real_flag)

    def snapshot(self) -> ComplexArray:
        return flagged(ComplexArray(self.real.snapshot(), self.imag.snapshot()), self.real_flag)

    @property
    def row_major(self) -> bool:
        return bool(self.real.row_major)


@dataclass(frozen=True, eq=False)
class VaryingType:
    """The `.dtype` of a value that has a `real_flag`."""

    is_real: ir.Value
    complex: Any
    _shown = "a type that is complex in only some runs"


def is_complex(value: object) -> bool:
    """Whether it is a complex scalar or array, traced or not."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.kind == "c")
    return isinstance(value, Complex | complex | np.complexfloating)


def real_flag(value: object) -> ir.Value | None:
    return value.real_flag if isinstance(value, Complex) else None


def flagged(value: _Value, flag: ir.Value | None) -> _Value:
    """A value with another `real_flag`, if it is complex. An array keeps its memory."""
    if not isinstance(value, Complex) or value.real_flag is flag:
        return value
    made = copy.copy(value)
    made.real_flag = flag
    return made


def has_real_type(value: Any) -> Any:
    """Whether NumPy's number or array is real: a bool, which may be known only at run time."""
    if (flag := real_flag(value)) is None:
        return not is_complex(value)
    # A real infinity times the zero of another imaginary part has left a NaN.
    is_zero = ~asarray(abs(value.imag) > 0).any()
    return Scalar(current().b.both(flag, is_zero.read()), BOOL, weak=True)


def may_be_real(value: object) -> bool:
    """Whether it is a value, or the type of one, that is real in only some runs."""
    return isinstance(value, VaryingType) or real_flag(value) is not None


def require_complex(tree: Any, what: str) -> None:
    """Raise in the runs in which a complex value or type in a tree is real for NumPy."""
    problem = Limitation(
        f"{what} is not supported on a value that is real here and may be complex in other runs; "
        "add `0j` to it, or take its `.real`"
    )
    for leaf in filter(may_be_real, trees.leaves(tree)):
        is_real = leaf.is_real if isinstance(leaf, VaryingType) else has_real_type(leaf).value
        current().b.check(current().b.negate(is_real), TypeError, problem)


def require_stays_real(target: Any, value: Any) -> None:
    """Raise in the runs in which NumPy's array is real, and cannot hold a value."""
    if (flag := real_flag(target)) is not None and is_complex(value := asarray(value)):
        b, problem = current().b, "this array is real here, so it would drop an imaginary part"
        is_lost = b.both(flag, asarray(abs(value.imag) > 0).any().read())
        b.check(b.negate(is_lost), TypeError, Limitation(problem))


def flags_in(tree: Any) -> list[ir.Value | None]:
    """The `real_flag` of each complex leaf."""
    return [real_flag(leaf) for leaf in trees.leaves(tree) if is_complex(leaf)]


def set_flags(tree: _Value, flags: Iterable[ir.Value | None]) -> _Value:
    """The inverse of `flags_in`, for a tree that has just been rebuilt from IR values."""
    flags = list(flags)
    if any(flag is not None for flag in flags):
        for leaf, flag in zip(filter(is_complex, trees.leaves(tree)), flags, strict=True):
            leaf.real_flag = flag
    return tree


def in_own_type(value: Any) -> Any:
    """A value whose imaginary part is cleared where its `real_flag` holds."""
    if (flag := real_flag(value)) is None:
        return value
    imag = np.where(Scalar(flag, BOOL), value.imag.dtype.type(0), value.imag)
    return flagged(from_parts(value.real, imag[()] if is_scalar(value) else imag), flag)


def parts_of(value: Any) -> list[Any]:
    """The real values that hold a traced one: its two parts, or itself."""
    return [value.real, value.imag] if isinstance(value, Complex) else [value]


def map_parts(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to a real value, or to each part of a complex one."""
    if is_complex(value):
        return join(function(value.real), function(value.imag))
    return function(value)


def split(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of a scalar or an array. Those of a real array are copies."""
    if is_complex(value):
        return value.real, value.imag
    if isinstance(value, Array):
        real = value.snapshot()
        imag = new_array(generic.zeros_like(current().b, real.read()), real.element)
        real.storage.row_major = imag.storage.row_major = value.row_major
        return real, imag
    if isinstance(value, np.ndarray):
        return value, np.zeros_like(value)
    return value, (python_type(value) or dtype_of(value).type)(0)


def _converted(part: Any, element: DType, *, weak: bool) -> Any:
    b = current().b
    if not isinstance(part, Traced):
        return Scalar(
            b.constant(float(element.numpy.type(part)), element), element, weak, frozenset()
        )
    if isinstance(part, Array) and part.element == element:
        return part
    value = elementwise.convert(b, part.read(), element, part.element)
    if isinstance(part, Scalar):
        return Scalar(value, element, weak, part.origins)
    made = new_array(value, element)
    made.storage.row_major = asarray(part).row_major
    return made


def join(real: Any, imag: Any) -> Any:
    """The complex value whose parts are these very ones, so that views stay views.

    They must have been made in the same way, and must not be another value's. Otherwise use
    `from_parts`.
    """
    if isinstance(real, np.ndarray):
        real, imag = asarray(real), asarray(imag)
    weak = bool(python_type(real) and python_type(imag))
    dtype = np.result_type(1j, *(dtype_of(x) for x in (real, imag) if not python_type(x)))
    if not (isinstance(real, Traced) or isinstance(imag, Traced)):
        return complex(real, imag) if weak else dtype.type(complex(real, imag))
    parts = (_converted(x, element_for(dtype).part, weak=weak) for x in (real, imag))
    return (ComplexArray if isinstance(real, Array) else ComplexScalar)(*parts)


def from_parts(real: Any, imag: Any) -> Any:
    """A new complex array or scalar, from two real ones of the same shape."""
    if is_scalar(real) and is_scalar(imag):
        return join(real, imag)
    return join(asarray(real).snapshot(), asarray(imag).snapshot())


def standing_for(source: Array, made: Array) -> Any:
    """As `Array.detached`, for a copy that has been made. Either array may be complex."""
    for mine in parts_of(made):
        for part in parts_of(source):
            for other in (part.storage, *part.storage.may_alias):
                if other not in (mine.storage.parts or [mine.storage]):
                    mine.storage.link(other, None)
    return made


def as_pairs(array: ComplexArray) -> Array:
    """A real array with a last axis for the two parts, which is how NumPy stores them."""
    parts = [array.real.read(), array.imag.read()]
    return new_array(layout.stack(current().b, parts, array.ndim), array.real.element)


def from_pairs(pairs: Array) -> ComplexArray:
    """The inverse of `as_pairs`, in new storage."""
    return ComplexArray(*(pairs[..., k].snapshot() for k in range(2)))  # type: ignore[index]
