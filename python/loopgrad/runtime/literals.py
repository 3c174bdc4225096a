"""The Python values in an artifact, as JSON. Nothing is pickled."""

from __future__ import annotations

import collections
import functools
from typing import Any

import numpy as np

from loopgrad.dtypes import dtype_named, is_number

_KINDS = {kind.__name__: kind for kind in (tuple, list, dict, collections.OrderedDict)}


def encode(value: Any) -> Any:
    """Raises TypeError for what cannot be stored."""
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return {"float": value.hex()}
    if type(value) is complex:
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if is_number(value):
        return {"numpy": [value.dtype.name, value.tobytes().hex()]}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, type) and value in _KINDS.values():
        return {"kind": value.__name__}
    if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        return {"namedtuple": [value.__name__, list(value._fields)]}
    if isinstance(value, tuple | list):
        items = [*map(encode, value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise TypeError(f"a value of type {type(value).__name__}")


@functools.cache
def _named_tuple(name: str, *fields: str) -> type:
    return collections.namedtuple(name, fields)


_DECODERS: dict[str, Any] = {
    "float": float.fromhex,
    "complex": lambda parts: complex(*map(float.fromhex, parts)),
    "numpy": lambda x: np.frombuffer(bytes.fromhex(x[1]), dtype_named(x[0]))[0],
    "dtype": dtype_named,
    "kind": _KINDS.__getitem__,
    "namedtuple": lambda x: _named_tuple(x[0], *x[1]),
    "tuple": lambda items: tuple(map(decode, items)),
}


def decode(data: Any) -> Any:
    if isinstance(data, dict):
        ((kind, content),) = data.items()
        return _DECODERS[kind](content)
    return [*map(decode, data)] if isinstance(data, list) else data
