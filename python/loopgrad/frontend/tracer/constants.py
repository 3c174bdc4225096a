"""Which values are constants of a trace, and when two of them are the same."""

from __future__ import annotations

import enum
import math
import types
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.tracer.merged_values import Exit
from loopgrad.frontend.tracer.values import Traced, is_scalar

_PLAIN = (str, bytes, type, range, np.dtype, np.ufunc, enum.Enum, types.ModuleType)

_PLAIN_TYPES = (types.NoneType, types.EllipsisType, types.BuiltinFunctionType, types.FunctionType)


def is_plain(value: object) -> bool:
    """Whether a value that is not a number holds nothing traced, and cannot change."""
    return isinstance(value, _PLAIN + _PLAIN_TYPES) or getattr(value, "_is_plain", False) is True


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are known to be the same, so that paths need not be merged for them."""
    if one is other:
        return True
    if type(one) is not type(other) or isinstance(one, Traced):
        return False
    if isinstance(one, float) or (isinstance(one, np.generic) and is_float(one.dtype)):
        return bool(one == other) and math.copysign(1, one) == math.copysign(1, other)
    if isinstance(one, Exit):
        return one.code is None and one.ways == other.ways
    if isinstance(one, range | frozenset | complex | np.complexfloating):
        return is_identical(one, other)
    return (is_scalar(one) or isinstance(one, str)) and bool(one == other)


def is_identical(one: Any, other: Any) -> bool:
    """Whether no program can tell two constants apart. 1 and 1.0 differ, as do 0.0 and -0.0."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, range | slice):
        one, other = ((x.start, x.stop, x.step) for x in (one, other))
    elif isinstance(one, complex | np.complexfloating):
        one, other = ((x.real, x.imag) for x in (one, other))
    if isinstance(one, tuple | list | set | frozenset):
        return len(one) == len(other) and all(map(is_identical, one, other))
    return bool(one == other) if isinstance(one, bytes | np.dtype) else is_same(one, other)
