"""Element types.

A `DType` describes one element type to every layer, from tracing to the runtime. There is one
object for each, so they compare and hash by identity.

The functions at the end take NumPy's own dtypes, supported or not. They add bfloat16, which NumPy
lacks and does not count as a float.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from loopgrad.errors import Error

NumpyDType: TypeAlias = np.dtype[Any]
Kind: TypeAlias = Literal["b", "i", "u", "f", "c", "V"]
"""NumPy's codes: boolean, signed integer, unsigned integer, float, complex, and opaque."""

_Number = TypeVar("_Number", bound=float)
_DIFFERENTIABLE_KINDS = ("f", "c")

_by_name: dict[str, DType] = {}
_by_spelling: dict[str, DType] = {}


class DType:
    """An element type.

    MLIR's integers are signless, so several DTypes can have one spelling. An IR value reads as the
    first that was defined. Code that needs the exact type must carry it beside the value.
    """

    def __init__(self, name: str, spelling: str, kind: Kind, bits: int) -> None:
        self.name = name
        """NumPy's name, which messages show and artifacts store."""
        self.spelling = spelling
        """MLIR's name, which is also what `str` gives. Stored kernel keys hash it."""
        self.kind, self.bits = kind, bits
        self.itemsize = -(-bits // 8)
        self.is_bool = kind == "b"
        self.is_integer = kind in ("i", "u")
        self.is_unsigned = kind in ("b", "u")
        """Whether widening it adds zeros, rather than copies of the top bit."""
        self.is_float = kind == "f"
        self.is_half = self.is_float and bits == 16
        """A 16-bit float only stores numbers. Arithmetic on it is done in float32."""
        self.is_complex = kind == "c"
        """Only traced values have such a type. In the IR, each is a pair of floats."""
        self.is_differentiable = kind in _DIFFERENTIABLE_KINDS
        """Whether values of this type have tangents and cotangents."""
        self.signless = _by_spelling.setdefault(spelling, self)
        """What an IR value of this type reads as."""
        _by_name.setdefault(name, self)

    def __str__(self) -> str:
        return self.spelling

    def __repr__(self) -> str:
        return f"<DType {self.name}: {self.spelling}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (spelled, (self.spelling,)) if self.signless is self else (named, (self.name,))

    @functools.cached_property
    def numpy(self) -> NumpyDType:
        """It is made on first use, since importing ml_dtypes for bfloat16 can take a second."""
        return dtype_named(self.name)

    @property
    def is_loaded(self) -> bool:
        """Whether NumPy knows the type yet. Until it does, no program can have a value of it."""
        return self is not BF16 or "ml_dtypes" in sys.modules

    @property
    def is_supported(self) -> bool:
        """Whether a program can have values of this type."""
        return self in SUPPORTED or self is INDEX

    @property
    def finfo(self) -> np.finfo[Any]:
        """The precision and limits of a float."""
        return finfo(self.numpy)

    @property
    def lowest(self) -> int:
        """The least value of an integer or a boolean."""
        assert not self.is_float, self
        return 0 if self.is_unsigned else -(1 << self.bits - 1)

    @property
    def highest(self) -> int:
        """The greatest value of an integer or a boolean."""
        return self.lowest + (1 << self.bits) - 1

    @property
    def computed_as(self) -> DType:
        """The type in which arithmetic on this one is done."""
        return F32 if self.is_half else self

    @property
    def part(self) -> DType:
        """The type of the real part."""
        return {C64: F32, C128: F64}[self] if self.is_complex else self

    @property
    def stored_as(self) -> DType:
        """The type that stands for this one in memory."""
        return I8 if self is BOOL else I64 if self is INDEX else self

    def to_signless(self, number: _Number) -> _Number | int:
        """The number that has the same bits in an IR constant, which reads as signed."""
        if self.kind == "u" and number > self.signless.highest:
            return int(number) - (1 << self.bits)
        return number

    def from_signless(self, number: _Number) -> _Number | int:
        """The inverse of `to_signless`."""
        return int(number) + (1 << self.bits) if self.kind == "u" and number < 0 else number

    def with_kind(self, kind: Kind) -> DType:
        """The type of another kind with as many bits, as a bit cast needs."""
        return next(x for x in _by_name.values() if x.kind == kind and x.bits == self.bits)


BOOL = DType("bool", "i1", "b", 1)
I8 = DType("int8", "i8", "i", 8)
I16 = DType("int16", "i16", "i", 16)
I32 = DType("int32", "i32", "i", 32)
I64 = DType("int64", "i64", "i", 64)
INDEX = DType("int64", "index", "i", 64)
"""A position, an extent, or Python's own int."""
U8 = DType("uint8", "i8", "u", 8)
U16 = DType("uint16", "i16", "u", 16)
U32 = DType("uint32", "i32", "u", 32)
U64 = DType("uint64", "i64", "u", 64)
F16 = DType("float16", "f16", "f", 16)
BF16 = DType("bfloat16", "bf16", "f", 16)
F32 = DType("float32", "f32", "f", 32)
F64 = DType("float64", "f64", "f", 64)
C64 = DType("complex64", "complex<f32>", "c", 64)
C128 = DType("complex128", "complex<f64>", "c", 128)

SUPPORTED = (F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, BOOL)
"""The types that a program's arrays can have."""
COMPLEX = (C64, C128)
"""The types that the frontend adds to those, and takes apart into floats."""


def named(name: str) -> DType:
    """The type with a NumPy name. Raises KeyError if there is none."""
    return _by_name[name]


def spelled(spelling: str) -> DType:
    """What an MLIR type reads as. One that is not in the table, such as a pointer, is opaque."""
    return _by_spelling.get(spelling) or DType(spelling, spelling, "V", 0)


@functools.cache
def from_numpy(dtype: NumpyDType) -> DType:
    """The supported type for a dtype in native byte order. Raises KeyError if there is none."""
    found = _by_name[dtype.name]
    if found not in SUPPORTED or dtype != found.numpy:
        raise KeyError(dtype)
    return found


def promote(*operands: DType | bool | int | float) -> DType:
    """NumPy's promotion, in which a Python number yields to the other operands' precision."""
    return from_numpy(np.result_type(*(x.numpy if isinstance(x, DType) else x for x in operands)))


# NumPy's own dtypes.


@functools.cache
def dtype_named(name: str) -> NumpyDType:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error("bfloat16 needs the package ml_dtypes: install it") from None
    found: NumpyDType = np.dtype(ml_dtypes.bfloat16)
    return found


def kind_of(dtype: NumpyDType) -> str:
    """`dtype.kind`, which is "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def is_float(dtype: NumpyDType) -> bool:
    return kind_of(dtype) == "f"


def is_integer(dtype: NumpyDType) -> bool:
    return dtype.kind in ("i", "u")


def is_differentiable(dtype: NumpyDType) -> bool:
    return kind_of(dtype) in _DIFFERENTIABLE_KINDS


def is_number(value: object) -> bool:
    """Whether it is one of NumPy's scalars, and a number or a boolean."""
    return isinstance(value, np.generic) and kind_of(value.dtype) in "biufc"


def finfo(dtype: Any) -> np.finfo[Any]:
    if np.dtype(dtype).kind != "V":
        return np.finfo(dtype)
    import ml_dtypes

    found: np.finfo[Any] = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return found
