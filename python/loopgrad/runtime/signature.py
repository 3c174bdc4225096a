"""Checking a call of an artifact against the call that it was exported for."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import _tree
from loopgrad._dtypes import dtype_named, is_float, is_number
from loopgrad.runtime.device.arrays import DeviceArray, adopt, is_foreign_array, shares_memory
from loopgrad.runtime.ports import Port

Pattern = Sequence[Any]
"""One of these. The numbers count as in a result's recipe.

- "input", its number
- "fixed", a value that the code assumes
- "group", whether it is a dict, its keys, their patterns, and its own number or None
"""


def _shown(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return (
        repr(value)
        if isinstance(value, numbers.Number | str | None)
        else f"a {type(value).__name__}"
    )


def _checked(value: Any, port: Port, name: str) -> Any:
    dtype = dtype_named(port.dtype)
    value = adopt(value) if is_foreign_array(value) else value
    is_array = isinstance(value, DeviceArray) or type(value) in (np.ndarray, np.memmap)
    if port.shape is not None:
        if not is_array or (value.dtype.name, list(value.shape)) != (dtype.name, list(port.shape)):
            raise TypeError(
                f"{name} must be an array of {dtype}{list(port.shape)}, not {_shown(value)}"
            )
        return value
    number = np.asarray(value)[()] if is_array and not value.shape else value
    kind = "a float" if is_float(dtype) else "a bool" if dtype.kind == "b" else "an integer"
    if not (is_number(number) or type(number) in (bool, int, float)) or (
        not np.can_cast(np.asarray(number).dtype, dtype, "same_kind")
    ):
        raise TypeError(f"{name} must be {kind}, not {_shown(value)}")
    if dtype.kind == "i" and not np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max:
        raise OverflowError(f"{name} is out of bounds for {dtype}")
    return value


def collect(
    pattern: Pattern, value: Any, name: str, ports: Sequence[Port], found: dict[int, Any]
) -> None:
    """Put the inputs and containers in a value into `found`."""
    kind, *parts = pattern
    if kind == "fixed":
        if type(value) is not type(parts[0]) or repr(value) != repr(parts[0]):
            raise TypeError(
                f"{name} was {parts[0]!r} when this was exported, and cannot be {_shown(value)}"
            )
    elif kind == "input":
        if parts[0] in found:
            if found[parts[0]] is not value:
                raise TypeError(
                    f"{name} must be the same array as another argument, as it was when exported"
                )
        else:
            found[parts[0]] = _checked(value, ports[parts[0]], name)
    else:
        is_dict, keys, patterns, number = parts
        if (
            not _tree.is_container(value)
            or isinstance(value, dict) != is_dict
            or set(_tree.keys(value)) != set(keys)
        ):
            wanted = (
                f"a dict with the keys {keys}"
                if is_dict
                else f"a tuple or list of length {len(keys)}"
            )
            raise TypeError(f"{name} must be {wanted}")
        if number is not None:
            found[number] = value
        for key, each in zip(keys, patterns, strict=True):
            collect(each, value[key], f"{name}[{key!r}]", ports, found)


def check_writes(inputs: Sequence[Any], targets: Sequence[int]) -> None:
    """The code assumes that no other array shares memory with one that it writes."""
    for number in targets:
        target, others = inputs[number], [x for k, x in enumerate(inputs) if k != number]
        on_host = isinstance(target, np.ndarray)
        if not (on_host or isinstance(target, DeviceArray)) or (
            on_host and not target.flags.writeable
        ):
            raise ValueError("an argument that is written in place is read-only")
        if any(x is target or shares_memory(x, target) for x in others):
            raise ValueError(
                "an array that is written in place shares memory with another argument"
            )
