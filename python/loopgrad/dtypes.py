"""NumPy's types, and bfloat16, which NumPy lacks and does not count as a float."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopgrad.errors import Error


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error("bfloat16 needs the package ml_dtypes: install it") from None
    found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return found


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, which is "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def is_float(dtype: np.dtype[Any]) -> bool:
    return kind_of(dtype) == "f"


def is_number(value: object) -> bool:
    """Whether it is one of NumPy's scalars, and a number or a boolean."""
    return isinstance(value, np.generic) and kind_of(value.dtype) in "biufc"


def finfo(dtype: Any) -> np.finfo[Any]:
    if np.dtype(dtype).kind != "V":
        return np.finfo(dtype)
    import ml_dtypes

    found: np.finfo[Any] = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return found
