"""The names that a host program finds in its scope. Artifacts rely on each of them."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

import numpy as np

_DOUBLE, _LONG, _FLOAT, _INT = map(struct.Struct, "dqfi")


def _single(x: float) -> float:
    return ctypes.c_float(x).value


def _quotient(x: int, y: int) -> int:
    return (abs(x) // abs(y)) * (-1 if (x < 0) != (y < 0) else 1)


def _truncated(x: float) -> int:
    return int(x) if abs(x) < 2.0**63 else -(2**63)


SCOPE: dict[str, Any] = {
    "np": np,
    "inf": float("inf"),
    "nan": float("nan"),
    "single": _single,
    "quotient": _quotient,
    "truncated": _truncated,
    "f64_to_i64": lambda x: _LONG.unpack(_DOUBLE.pack(x))[0],
    "i64_to_f64": lambda x: _DOUBLE.unpack(_LONG.pack(x))[0],
    "f32_to_i32": lambda x: _INT.unpack(_FLOAT.pack(x))[0],
    "i32_to_f32": lambda x: _FLOAT.unpack(_INT.pack(x))[0],
}
