"""Converting between the program's values and IR values, with NumPy's rules for their types."""

from __future__ import annotations

from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F64, I64, INDEX, U64, DType, NumpyDType, is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import number_types
from loopgrad.frontend.tracer.complex_values import ComplexArray, is_complex, not_real, split
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import (
    ROUNDED,
    TOO_WIDE,
    Array,
    Scalar,
    Traced,
    Union,
    asarray,
    dtype_of,
    element_for,
    element_type,
    fits,
    is_scalar,
    new_array,
    origins_of,
    out_of_bounds,
    python_type,
)
from loopgrad.ir import tensor, walk
from loopgrad.ir.index import HIGHEST, LOWEST, Index, is_
from loopgrad.ir.types import shape_of
from loopgrad.ops import creation, elementwise
from loopgrad.runtime.pairs import from_pairs


def inferred_dtype(value: Any) -> NumpyDType:
    """As `dtype_of`, for a value that decides the type of a new array."""
    if isinstance(value, Union):
        value.check_not_rounded()
    if isinstance(value, Scalar) and value.weak:
        current().reads_number_types = True
    return dtype_of(value)


def result_type(*values: Any) -> NumpyDType:
    """NumPy's promotion, in which Python scalars yield to the other operands' precision."""
    options = [*map(_stand_ins, values)]
    found = np.result_type(*(each for listed in options for each in listed))
    unions = [value for value in values if isinstance(value, Union)]
    if not unions:
        return found
    if not any(is_float(dtype_of(v)) for v in values if not isinstance(v, Union)):
        for union in unions:
            union.check_not_rounded()
    weak = [[each for each in listed if not isinstance(each, np.dtype)] for listed in options]
    if all(weak):  # On some path, all operands may be Python numbers.
        return np.result_type(found, np.result_type(*(each for listed in weak for each in listed)))
    return found


def _stand_ins(value: Any) -> list[Any]:
    """What to pass to `np.result_type` for each type that a value may have."""
    if isinstance(value, Union):
        deciding = number_types.deciding(value.variants)
        return [each.stand_in if each.weak else each.element.numpy for each in deciding]
    return [kind() if (kind := python_type(value)) else dtype_of(value)]


def check_plain(array: Any, *allowed: type) -> None:
    """Refuse a subclass of ndarray, such as a masked array: its operations differ."""
    if type(array) not in (np.ndarray, np.memmap, *allowed):
        is_masked = hasattr(array, "filled")
        raise CompileError(
            f"a {type(array).__name__} is not supported",
            "use its `.filled(...)` data and its mask as plain arrays, made outside compiled code"
            if is_masked
            else "convert it with `np.asarray`, outside compiled code",
        )


def to_ir(value: Any, element: DType | None = None) -> ir.Value:
    """Anything array-like as a tensor or scalar, converted to `element` if that is given."""
    b = current().b
    if isinstance(value, Union) and not (element and element.is_complex):
        return (
            value.checked(element)
            if element
            else b.convert(value.read(), element_type(value), value.element)
        )
    kind = python_type(value)
    element = element or element_type(value)
    if element.is_complex or is_complex(value):
        raise not_real()
    if kind is int and element.is_integer:
        inside = fits(value, element)
        if not isinstance(value, Scalar) and not b.known(inside):
            current().fail(OverflowError, out_of_bounds(element))
        b.check(inside, OverflowError, out_of_bounds(element))
    if isinstance(value, Traced):
        return elementwise.convert(b, value.read(), element, value.element)
    if not (is_scalar(value) or isinstance(value, np.ndarray)):
        return to_ir(asarray(value), element)
    if isinstance(value, np.ndarray):
        check_plain(value)
    if not kind:
        element_for(value.dtype if isinstance(value, np.generic | np.ndarray) else type(value))
    with np.errstate(all="ignore"):
        data = np.asarray(value).astype(element.numpy)
    if not data.ndim or not data.size:
        only = b.constant(data.item() if data.size else 0, element)
        return elementwise.broadcast_to(b, only, data.shape)
    return creation.constant(b, data)


def to_array(value: Any, element: DType | None = None) -> Array:
    """Anything array-like as a new array, converted to `element` if that is given."""
    element = element or element_type(value)
    if element.is_complex:
        if isinstance(value, np.ndarray):
            check_plain(value)
        parts = split(
            value if is_scalar(value) or isinstance(value, np.ndarray) else asarray(value)
        )
        return ComplexArray(*(to_array(part, element.part) for part in parts))
    return new_array(to_ir(value, element), element)


def to_index(value: Any) -> Index:
    """An integer, as an index or an extent."""
    if (
        isinstance(value, Traced)
        and not value.extents
        and (value.element.is_integer or value.element.is_bool)
    ):
        b, element = current().b, value.element
        index = b.index.fold(b.convert(value.read(), INDEX, element))
        if element == U64:
            b.check(b.index.compare("ge", index, 0), OverflowError, TOO_WIDE)
        elif element.is_integer and (element.is_unsigned or element.bits < 32):
            b.index.assume(index, element.lowest, element.highest)
        return index
    if isinstance(value, int | np.integer):
        return max(LOWEST, min(int(value), HIGHEST))
    shown = dtype_of(value) if isinstance(value, Traced) else type(value).__name__
    shown = f"an array of {shown}" if isinstance(value, Array) else shown
    raise CompileError(f"expected an integer here, not {shown}", "convert it with `int(...)`")


def to_extent(value: Any) -> Index:
    """An integer as a new array's extent. If only arguments decide it, they become constants."""
    origins = origins_of(value)
    if origins and all(isinstance(origin, str) for origin in origins - current().static):
        prefer_static(origins)
    return to_index(value)


def truth(value: Any) -> ir.Value:
    """Whether a number, or an array of one element, counts as true."""
    b = current().b
    if not isinstance(value, Traced):
        return b.constant(bool(value), BOOL)
    if isinstance(value, Union):
        return value.cast(BOOL)
    if any(not is_(n, 1) for n in value.extents):
        is_many = all(isinstance(n, int) and n for n in value.extents)
        which = "with more than one element" if is_many else "that may not have exactly one element"
        raise CompileError(
            f"the truth value of an array {which} is ambiguous",
            "use `.any()` or `.all()`; or, element by element, `np.where`, `np.maximum`, "
            "`np.minimum`, `&` and `|`",
        )
    if is_complex(value):
        return truth(np.not_equal(value, 0))
    found = value.read()
    found = tensor.extract(b, found, [0] * value.ndim) if value.ndim else found
    return b.index.compare("ne", found, 0) if value.element == INDEX else b.convert(found, BOOL)


def constant_of(value: Any) -> Any:
    """The content of a traced array as an ndarray, if it is known. Otherwise None."""
    if not isinstance(value, Array) or value.steps:
        return None
    if isinstance(value, ComplexArray):
        real, imag = constant_of(value.real), constant_of(value.imag)
        return None if real is None or imag is None else from_pairs(np.stack([real, imag], -1))
    b, content = current().b, value.read()
    known = tensor.known_element(b, content)
    if known is not None and None not in shape_of(content):
        return np.broadcast_to(
            np.array(value.element.from_signless(known), value.dtype), value.shape
        )
    op = walk.definer(content, "arith.constant")
    if op is None:
        return None
    data = op.attributes["value"]
    if data.is_splat:
        known = value.element.from_signless(data.get_splat_value().value)
        return np.full(value.shape, known, value.dtype)
    return np.array(data, value.dtype)


def check_not_rounded(value: Any, element: DType) -> None:
    """Raise if an integer array would be rounded only because another path has floats."""
    if isinstance(value, Array) and value.element.signless == I64 and element == F64:
        kept = value.astype(np.float64).astype(value.dtype) == value
        current().b.check(truth(kept.all()), OverflowError, ROUNDED)
