"""Calling ufuncs. NumPy itself says which types they compute in."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.numpy_library.signatures import UFUNC_METHODS, call_checked, provides
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import (
    FUNCTIONS,
    Array,
    DType,
    Scalar,
    Traced,
    asarray,
    dtype_of,
    element_for,
    is_scalar,
    method,
    origins_of,
    python_type,
    to_ir,
    unsupported,
    wrap,
)
from loopgrad.ir.types import is_tensor, shape_of
from loopgrad.ops import elementwise, reduce, scalar


def operand(value: Any) -> Any:
    """Anything array-like, as a scalar or a traced array."""
    return value if is_scalar(value) or isinstance(value, Traced) else asarray(value)


def loop_types(ufunc: np.ufunc, operands: list[Any], dtype: Any = None) -> tuple[DType, ...]:
    """The type of each operand and result. A Python int or float yields to the other operands."""
    kinds = [k if (k := python_type(x)) in (int, float) else dtype_of(x) for x in operands]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [dtype_of(x) for x in operands]
    signature = (
        {}
        if dtype is None
        else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    )
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), **signature)


def store_result(value: ir.Value, dtype: DType, out: Any) -> Any:
    """Write a result to an `out` argument, with NumPy's rule for casting."""
    b = current().b
    (out,) = out if isinstance(out, tuple) else (out,)
    if not isinstance(out, Array):
        raise CompileError("`out` must be an array", "assign the result to a variable instead")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise CompileError(
            f"a {dtype} result cannot be written in place to an array of {out.dtype}",
            f"make the array {dtype} from the start, or write `x = x + y` for `x += y`",
        )
    out.write(elementwise.broadcast_to(b, elementwise.convert(b, value, out.element), out.extents))
    return out


def _check_exponent(exponent: ir.Value) -> None:
    b = current().b
    fine = elementwise.apply(b, lambda n: b.compare("ge", n, 0), exponent)
    if b.known(exponent) is None or (b.known(exponent) or 0) < 0:
        everywhere = reduce.reduce(b, "and", fine, range(len(shape_of(fine))))
        b.check(everywhere, ValueError, "integers to negative integer powers are not allowed")


def call(ufunc: np.ufunc, *args: Any, out: Any = None, dtype: Any = None, where: Any = True) -> Any:
    b, name = current().b, ufunc.__name__
    if len(args) > ufunc.nin:
        args, out = args[: ufunc.nin], args[ufunc.nin :]
    if ufunc in FUNCTIONS:
        found = FUNCTIONS[ufunc](*args)
        return found if out is None else store_result(to_ir(found), dtype_of(found), out)
    operands = list(map(operand, args))
    if out is None and where is True and not any(isinstance(x, Traced) for x in operands):
        return ufunc(*operands, dtype=dtype)
    if name not in scalar.UFUNCS:
        raise unsupported(ufunc)
    *inputs, output = loop_types(ufunc, operands, dtype)
    element_for(output)
    values = [to_ir(x, element_for(each)) for x, each in zip(operands, inputs, strict=True)]
    if name == "power" and output.kind == "i":
        _check_exponent(values[1])
    result = elementwise.apply(b, functools.partial(scalar.UFUNCS[name], b), *values)
    if where is not True:
        if out is None:
            raise CompileError(
                "`where` without `out` leaves elements undefined", "pass `out`, or use `np.where`"
            )
        old = to_ir(out[0] if isinstance(out, tuple) else out, element_for(output))
        result = elementwise.apply(b, b.select, to_ir(where, "i1"), result, old)
    if out is not None:
        return store_result(result, output, out)
    if not is_tensor(result) and b.known(result) is None:
        return Scalar(result, origins=origins_of(*operands))
    made = wrap(result)
    if isinstance(made, Array):
        made.storage.row_major = all(x.row_major for x in operands if isinstance(x, Array))
    return made


@provides(ufunc_method="outer", out=True)
def _outer(ufunc: np.ufunc, A: Any, B: Any, *, dtype: Any = None) -> Any:
    left, right = asarray(A), asarray(B)
    return call(ufunc, left[(..., *[None] * right.ndim)], right, dtype=dtype)


@method("__array_ufunc__")
def _dispatch(ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
    if how == "__call__":
        return call_checked(f"np.{ufunc.__name__}", call, ufunc, *args, **kwargs)
    if how not in UFUNC_METHODS:
        raise CompileError(
            f"np.{ufunc.__name__}.{how} is not supported in compiled code", "write it as a loop"
        )
    return UFUNC_METHODS[how](ufunc, *args, **kwargs)
