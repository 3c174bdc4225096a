"""Calling ufuncs. NumPy itself says which types they compute in."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, I32, U64, DType, NumpyDType, is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.control import union_dispatch
from loopgrad.frontend.library import native
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import (
    UFUNC_METHODS,
    call_checked,
    mentions_complex,
    provides,
)
from loopgrad.frontend.tracer import number_types
from loopgrad.frontend.tracer.complex_values import is_complex, split
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, load_deferred, method, unsupported
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    Union,
    asarray,
    dtype_of,
    element_for,
    element_type,
    is_scalar,
    origins_of,
    python_type,
    variant_of,
    wrap,
)
from loopgrad.ir.types import is_tensor
from loopgrad.ops import elementwise, scalar

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def operand(value: Any) -> Any:
    """Anything array-like, as a scalar or a traced array."""
    return value if is_scalar(value) or isinstance(value, Traced) else asarray(value)


def loop_types(ufunc: np.ufunc, operands: list[Any], dtype: Any = None) -> tuple[NumpyDType, ...]:
    """The type of each operand and result. A Python int or float is weak in promotion."""
    kinds = [k if (k := python_type(x)) in (int, float, complex) else dtype_of(x) for x in operands]
    if ufunc in _COMPARISONS and all(np.dtype(kind).kind in "iub" for kind in kinds):
        # A Python int can be compared with an array whose type cannot hold it.
        kinds = [
            np.dtype(np.int64) if _may_not_fit(x, other) else k
            for x, k, other in zip(operands, kinds, kinds[::-1], strict=True)
        ]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [dtype_of(x) for x in operands]
    unknown = (*kinds, *[None] * ufunc.nout)
    if dtype is None:
        return ufunc.resolve_dtypes(unknown)
    signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes(unknown, signature=signature)


def _common_loop(ufunc: np.ufunc, operands: list[Any], dtype: Any) -> tuple[NumpyDType, ...] | None:
    """As `loop_types`, for every type that a `Union` may have. None if no single loop fits."""
    has_arrays = any(getattr(x, "extents", None) for x in operands)

    def options(value: Any) -> list[Any]:
        if not isinstance(value, Union):
            return [value]
        numbers = [case.value for case in value.cases]
        variants = [*map(variant_of, numbers)]
        kept = number_types.deciding(variants, may_round=True) if has_arrays else variants
        return [x for x, variant in zip(numbers, variants, strict=True) if variant in kept]

    if any(isinstance(x, Union) and any(v.is_huge for v in x.variants) for x in operands):
        if ufunc in _COMPARISONS:
            return None
    loops = {loop_types(ufunc, [*xs], dtype) for xs in itertools.product(*map(options, operands))}
    if len(loops) == 1:
        return loops.pop()
    # An array has one type on all paths, so it is computed in the widest.
    if has_arrays and all(each.kind == "f" for loop in loops for each in loop):
        return max(loops, key=lambda loop: loop[-1].itemsize)
    return None


def _is_huge(value: Any) -> bool:
    return type(value) is int and variant_of(value).is_huge


def _may_not_fit(value: Any, other: Any) -> bool:
    """Whether a Python int may be outside the range of another operand's type."""
    if python_type(value) is not int:
        return False
    element = I32 if np.dtype(other).kind == "b" else element_for(other)
    return not (isinstance(value, int) and element.lowest <= value <= element.highest)


def _comparable(huge: int) -> Any:
    """What compares with every 64-bit integer as a Python int beyond int64 does."""
    return np.uint64(huge) if 0 < huge <= U64.highest else np.inf if huge > 0 else -np.inf


def store(result: Any, out: Any, where: Any, element: DType | None = None) -> Any:
    """Write a result, as `element` if given, to an `out` argument by NumPy's rule for casting."""
    b, element = current().b, element or element_type(result)
    dtype = element.numpy
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not isinstance(out, Array):
        raise CompileError("`out` must be an array", "assign the result to a variable instead")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise CompileError(
            f"a {dtype} result cannot be written in place to an array of {out.dtype}",
            f"make the array {dtype} from the start, or write `x = x + y` for `x += y`",
        )
    if is_complex(out):
        for part, target in zip(split(result), split(out), strict=True):
            store(part, target, where, element.part)
        return out
    value = elementwise.convert(b, to_ir(result, element), out.element, element)
    if where is True:
        out.write(elementwise.broadcast_to(b, value, out.extents))
    else:
        value = elementwise.apply(b, b.select, to_ir(where, BOOL), value, out.read())
        out.update(elementwise.broadcast_to(b, value, out.extents))
    return out


def check_combinable(ufunc: np.ufunc, dtype: NumpyDType) -> None:
    """Refuse a ufunc that `reduce`, `accumulate` and `at` cannot apply, or cannot check."""
    if ufunc.__name__ not in scalar.UFUNCS or ufunc.nin != 2:
        raise unsupported(ufunc)
    if ufunc is np.power and not is_float(dtype):
        raise CompileError("this method of np.power is not supported on integers", "write a loop")


def _check_exponent(exponent: ir.Value, element: DType) -> None:
    b = current().b
    known = b.known(exponent)
    if known is None or known < 0:
        problem = "integers to negative integer powers are not allowed"
        require(wrap(exponent, element) >= 0, ValueError, problem)


def _compute(ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    b, name, operands = current().b, ufunc.__name__, list(map(operand, inputs))
    if not any(isinstance(x, Traced) for x in operands):
        return ufunc(*operands, dtype=dtype)
    if any(map(mentions_complex, (*operands, dtype))):
        from loopgrad.frontend.library.complex_numbers.ufuncs import compute

        return compute(ufunc, operands, dtype)
    if name not in scalar.UFUNCS:
        real = functools.partial(ufunc, dtype=dtype)
        return native.adopt(native.fold(real, operands, {}, unsupported(ufunc)))
    if ufunc in _COMPARISONS and any(map(_is_huge, operands)):
        if not any(isinstance(x, Traced) and is_float(x.dtype) for x in operands):
            operands = [_comparable(x) if _is_huge(x) else x for x in operands]
    if (loop := _common_loop(ufunc, operands, dtype)) is None:
        if dtype is None and (op := {"add": "addf", "subtract": "subf"}.get(ufunc.__name__)):
            if (total := union_dispatch.wide_sum(op, *operands)) is not None:
                return total
        traced, real = (
            functools.partial(f, dtype=dtype) for f in (functools.partial(_compute, ufunc), ufunc)
        )
        return union_dispatch.apply(traced, real, operands)
    *elements, output = map(element_for, loop)
    if name in ("nextafter", "spacing") and output.is_half:
        raise CompileError(f"np.{name} is not supported on 16-bit floats", "convert to float32")
    values = [to_ir(x, element) for x, element in zip(operands, elements, strict=True)]
    if name == "power" and output.kind == "i":
        _check_exponent(values[1], elements[1])
    function = functools.partial(scalar.apply_ufunc, b, name, elements[0], output)
    if ufunc in _COMPARISONS and elements[0] != elements[1]:
        function = functools.partial(scalar.compare_mixed, b, name, 1 - elements.index(U64))
    result = elementwise.apply(b, function, *values)
    if not is_tensor(result) and b.known(result) is None:
        return Scalar(result, output, origins=origins_of(*operands))
    made = wrap(result, output)
    if isinstance(made, Array):
        made.storage.row_major = all(x.row_major for x in operands if isinstance(x, Array))
    return made


def call(ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    if len(args) < ufunc.nin:
        raise TypeError(f"np.{ufunc.__name__} takes {ufunc.nin} operands")
    if len(args) > ufunc.nin:
        args, out = args[: ufunc.nin], args[ufunc.nin :]
    if ufunc not in FUNCTIONS and ufunc.__name__ not in scalar.UFUNCS:
        load_deferred(ufunc)
    if ufunc in FUNCTIONS:
        found = FUNCTIONS[ufunc](*args, **options)
    else:
        found = call_checked(f"np.{ufunc.__name__}", _compute, ufunc, *args, **options)
    if out is not None:
        return store(found, out, where)
    if where is not True:
        raise CompileError(
            "`where` without `out` leaves elements undefined", "pass `out`, or use `np.where`"
        )
    return found


@provides(ufunc_method="outer", out=True)
def _outer(ufunc: np.ufunc, A: Any, B: Any, *, dtype: Any = None) -> Any:
    left, right = asarray(A), asarray(B)
    return call(ufunc, left[(..., *[None] * right.ndim)], right, dtype=dtype)


@method("__array_ufunc__")
def _dispatch(ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
    if how == "__call__":
        return call(ufunc, *args, **kwargs)
    if how not in UFUNC_METHODS and not (load_deferred() and how in UFUNC_METHODS):
        raise CompileError(
            f"np.{ufunc.__name__}.{how} is not supported in compiled code", "write it as a loop"
        )
    return UFUNC_METHODS[how](ufunc, *args, **kwargs)
