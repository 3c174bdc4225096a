"""What the user's code may ask of, and do to, a value that is real in only some runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.tracer.complex_values import (
    ComplexArray,
    VaryingType,
    flagged,
    has_real_type,
    is_complex,
    real_flag,
    require_complex,
    require_stays_real,
)
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.trace import current


def _real_type(dtype: Any) -> Any:
    return np.finfo(dtype).dtype


def _for_both(kind: VaryingType, function: Callable[[Any], Any]) -> Any:
    arms = [functools.partial(function, x) for x in (_real_type(kind.complex), kind.complex)]
    return branch(kind.is_real, None, arms)


def _type_of(value: Any) -> VaryingType:
    return VaryingType(has_real_type(value).value, value.dtype)


def _view(value: Any, dtype: Any = None) -> Any:
    if dtype is not None:
        require_complex(value, "`.view` of another type")
    return flagged(METHODS["view"](flagged(value, None), dtype), None if dtype else value.real_flag)


def attribute(owner: Any, name: str) -> Any:
    """An attribute of such a value or of its type. NotImplemented if the type does not matter."""
    if isinstance(owner, VaryingType):
        if callable(getattr(owner.complex, name)):
            raise CompileError(
                f"`.{name}` is not supported on a type that is complex in only some runs",
                "pass the type itself as `dtype`, or make the array complex from the start",
            )
        return _for_both(owner, lambda dtype: getattr(dtype, name))
    if name in ("itemsize", "nbytes"):
        size = _for_both(_type_of(owner), lambda dtype: dtype.itemsize)
        return size * owner.size if name == "nbytes" else size
    if name == "view":
        return functools.partial(_view, owner)
    return _type_of(owner) if name == "dtype" else NotImplemented


def compare(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if isinstance(left, VaryingType):
        return _for_both(left, lambda dtype: compare(function, dtype, right))
    if isinstance(right, VaryingType):
        return _for_both(right, lambda dtype: function(left, dtype))
    return function(left, right)


def _result_type(run: Callable[..., Any], given: Sequence[Any]) -> Any:
    kinds = [_type_of(x) if real_flag(x) is not None else x for x in given]
    varying = [x.is_real for x in kinds if isinstance(x, VaryingType)]
    widest = run([x.complex if isinstance(x, VaryingType) else x for x in given], {})
    others = [x for x in kinds if not isinstance(x, VaryingType)]
    if others and run(others, {}).kind == "c":
        return widest
    return VaryingType(functools.reduce(current().b.both, varying), widest)


def call(
    run: Callable[..., Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Call a library function by `run(args, kwargs)`, with such values or types among those."""
    if function is np.result_type or function is np.promote_types:
        return _result_type(run, args)
    if isinstance(getattr(function, "__self__", None), list | dict):
        return run(args, kwargs)
    given = [*args, *kwargs.values()]
    if kind := next((x for x in given if isinstance(x, VaryingType)), None):
        return kind if function is np.dtype else _with_type(kind, run, function, args, kwargs)
    given += function.args if isinstance(function, functools.partial) else ()  # A method's array.
    arrays = [x for x in given if isinstance(x, ComplexArray) and x.real_flag is not None]
    start, found = current().tick(), run(args, kwargs)
    for array in arrays:
        if array.imag.storage.last_write > start:
            require_stays_real(array, array)
    return found


def _with_type(
    kind: VaryingType, run: Callable[..., Any], function: Any, args: Any, kwargs: Any
) -> Any:
    def given(dtype: Any) -> Any:
        named = {name: dtype if x is kind else x for name, x in kwargs.items()}
        return call(run, function, [dtype if x is kind else x for x in args], named)

    if function in (np.finfo, np.iinfo):
        return given(kind.complex)
    if function in (np.issubdtype, np.can_cast, str, repr):
        return _for_both(kind, given)
    # An array in the complex type can be written in place, which one from a branch cannot.
    if is_complex(found := given(kind.complex)):
        require_stays_real(made := flagged(found, kind.is_real), found)
        return made
    require_complex(kind, "this use of its type")
    return found
