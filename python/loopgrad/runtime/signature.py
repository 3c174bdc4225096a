"""Checking a call of an artifact against the call that it was exported for."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import COMPLEX, is_integer, is_number, kind_of
from loopgrad.runtime.device.arrays import DeviceArray, adopt, is_foreign_array, shares_memory
from loopgrad.runtime.interchange import follows_numpy
from loopgrad.runtime.pairs import as_pairs
from loopgrad.runtime.ports import Port
from loopgrad.runtime.stacking import Unlike, stack, type_name
from loopgrad.support import trees

_NAMES = "args", "kwargs"
_PYTHON_NUMBERS = {"bool": "a bool", "int": "an integer", "float": "a float"}

Pattern = Sequence[Any]
"""The pattern of one argument. Numbers index the same list as in a result's recipe.

- "input", its number, and the `type_name` that it had
- "pairs", as "input", for a complex array that the code takes as pairs of floats
- "complex", the numbers of a complex scalar's two parts, and its `type_name`
- "stacked", the `stacking.Form` of a long list, the numbers of its arrays, and its own number
- "fixed", a value that the code assumes
- "group", whether it is a dict, its keys, their patterns, its own number or None, and its
  `type_name`, which is None for keywords that may come in any order

The first artifacts of version 1 have no type names.
"""


class Requirement(enum.StrEnum):
    """What the code assumes, beyond the patterns. An artifact stores the members' names."""

    NDARRAYS = "arrays have NumPy's methods"
    NUMBER_TYPES = "numbers keep their exact types"
    DISTINCT = "different lists and dicts stay different"


def _is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap, DeviceArray)


def _shown(value: Any) -> str:
    if _is_plain_array(value):
        return (
            f"{value.dtype}{list(value.shape)}" if value.shape else f"a 0-d array of {value.dtype}"
        )
    if is_number(value) or type(value) in (bool, int, float, complex, str, np.str_, type(None)):
        return repr(value)
    return f"a {type_name(value)}"


def _complex_port(pairs: Port) -> Port:
    assert pairs.shape
    return Port(next(each for each in COMPLEX if each.part == pairs.element), pairs.shape[:-1])


def _fits(array: Any, shape: Sequence[int]) -> bool:
    pairs = zip(shape, array.shape, strict=False)
    return len(shape) == len(array.shape) and all(wanted in (-1, n) for wanted, n in pairs)


def _is_fixed(value: Any, expected: Any) -> bool:
    return type(value) is type(expected) and repr(value) == repr(expected)


class Signature:
    def __init__(
        self, patterns: Sequence[Pattern], ports: Sequence[Port], requirements: Sequence[str]
    ) -> None:
        self._patterns, self._ports = patterns, ports
        self._requirements = {Requirement[name] for name in requirements}
        self._narrow = {
            kind_of(dtype) for dtype in (port.element.numpy for port in ports) if dtype.itemsize < 8
        } - {"b"}
        """The dtype kinds of the inputs that have fewer than 64 bits."""

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, Any]:
        """The inputs, lists and dicts of a call, by their numbers."""
        found: dict[int, Any] = {}
        given: dict[int, tuple[Any, str]] = {}
        for pattern, value, name in zip(self._patterns, (args, kwargs), _NAMES, strict=True):
            self._collect(pattern, value, name, found, given)
        if Requirement.DISTINCT in self._requirements:
            names: dict[int, str] = {}
            for value, name in given.values():
                if isinstance(value, list | dict) and names.setdefault(id(value), name) != name:
                    raise TypeError(
                        f"{name} cannot be the same object as {names[id(value)]}, "
                        "which it was not when exported"
                    )
        return found

    def _collect(
        self,
        pattern: Pattern,
        value: Any,
        name: str,
        found: dict[int, Any],
        given: dict[int, tuple[Any, str]],
    ) -> None:
        """Fill `found`, and `given` with each value as it was passed and its first name."""
        kind, *parts = pattern
        if kind == "fixed":
            if not _is_fixed(value, parts[0]):
                was, kinds = repr(parts[0]), (type_name(parts[0]), type_name(value))
                was = was if kinds[0] == kinds[1] else f"the {kinds[0]} {was}"
                raise TypeError(
                    f"{name} was {was} when this was exported, and cannot be {_shown(value)}"
                )
            return
        if kind == "stacked":
            found |= self._stacked(value, name, *parts)
            return
        if kind == "complex":
            if type_name(value) != parts[2]:
                raise TypeError(f"{name} must be a number of type {parts[2]}, not {_shown(value)}")
            found[parts[0]], found[parts[1]] = value.real, value.imag
            return
        number = parts[3 if kind == "group" else 0]
        if number in given:
            if given[number][0] is not value:
                what = "object" if kind == "group" else "array"
                raise TypeError(
                    f"{name} must be the same {what} as {given[number][1]}, as it was when exported"
                )
            return
        if number is not None:
            given[number], found[number] = (value, name), value
        if kind != "group":
            port = _complex_port(self._ports[number]) if kind == "pairs" else self._ports[number]
            checked = self._input(value, name, port, *parts[1:])
            found[number] = as_pairs(checked) if kind == "pairs" else checked
            return
        is_dict, keys, patterns, _, *exported = parts
        _check_group(value, name, is_dict, keys, *exported)
        for key, each in zip(keys, patterns, strict=True):
            self._collect(each, value[key], f"{name}[{key!r}]", found, given)

    def _stacked(
        self, value: Any, name: str, form: Any, numbers: Sequence[int], own: int
    ) -> dict[int, Any]:
        if type(value) is not list:
            raise TypeError(f"{name} must be a list, not {_shown(value)}")
        try:
            arrays = dict(zip(numbers, stack(form, value), strict=True))
        except Unlike as error:
            raise TypeError(f"{name} {error}") from None
        if not all(_fits(x, self._ports[k].shape or ()) for k, x in arrays.items()):
            raise TypeError(
                f"{name} must be as long as it was when exported, and so must its items"
            )
        return arrays | {own: value}

    def _input(self, value: Any, name: str, port: Port, exported: str = "") -> Any:
        dtype = port.element.numpy
        if is_foreign_array(value):
            differs = type_name(value) != exported and not follows_numpy(value)
            if differs and Requirement.NDARRAYS in self._requirements:
                raise TypeError(
                    f"{name} cannot be {_shown(value)}, since the function uses methods that may "
                    "mean something else for it; convert it with `np.asarray`"
                )
            value = adopt(value)
        was_number = exported in _PYTHON_NUMBERS or exported.startswith("np.")
        if port.shape is None and (was_number or not _is_plain_array(value)):
            return self._number(value, name, dtype, exported if was_number else f"np.{dtype}")
        shape = list(port.shape or ())
        if not (_is_plain_array(value) and value.dtype.name == dtype.name and _fits(value, shape)):
            wanted = f"{dtype}{shape}".replace("-1", "?")
            raise TypeError(f"{name} must be an array of {wanted}, not {_shown(value)}")
        return value

    def _number(self, value: Any, name: str, dtype: np.dtype[Any], exported: str) -> Any:
        if type(value) is int and is_integer(dtype):
            if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                raise OverflowError(f"{name} is out of bounds for {dtype}")
        if type_name(value) != exported and not self._can_stand_in(value, dtype, exported):
            wanted = _PYTHON_NUMBERS.get(exported, f"a number of type {exported}")
            if is_number(value) and exported in _PYTHON_NUMBERS:
                wanted = f"Python's own {exported}"
            raise TypeError(f"{name} must be {wanted}, not {_shown(value)}")
        return value

    def _can_stand_in(self, value: Any, dtype: np.dtype[Any], exported: str) -> bool:
        """Whether a number of another type than the exported one gives the same result."""
        if Requirement.NUMBER_TYPES in self._requirements or dtype.itemsize < 8:
            return False
        if isinstance(value, np.generic):
            # A Python number takes on the type of a narrower array, and a NumPy scalar does not.
            is_safe = not (exported in _PYTHON_NUMBERS and self._narrow)
            return value.dtype == dtype and is_safe
        if type(value) is int and dtype.kind == "f":
            return abs(value) <= 2**53 and self._narrow.isdisjoint("iu")
        return type(value) is type(dtype.type(0).item())


def _check_group(
    value: Any, name: str, is_dict: bool, keys: Sequence[Any], exported: str | None = ""
) -> None:
    is_like = trees.is_container(value) and isinstance(value, dict) == is_dict
    if not is_like or (exported and type_name(value) != exported):
        wanted = exported or ("dict" if is_dict else "tuple or list")
        raise TypeError(f"{name} must be a {wanted}, not {_shown(value)}")
    own = trees.keys(value)
    if not is_dict:
        if len(own) != len(keys):
            raise TypeError(f"{name} must have length {len(keys)}, not {len(own)}")
    elif own != keys or not all(map(_is_fixed, own, keys)):
        is_permuted = sorted(map(repr, own)) == sorted(map(repr, keys))
        if not (is_permuted and name == "kwargs" and not exported):
            order = " in that order" if is_permuted else ""
            raise TypeError(f"{name} must be a dict with the keys {keys}{order}, not {own}")


def check_symbols(inputs: Sequence[Any], symbols: Sequence[Sequence[Sequence[Any]]]) -> None:
    """Each symbol lists the inputs and axes that have it. An integer's axis is None."""
    for positions in symbols:
        extents = [inputs[k] if axis is None else inputs[k].shape[axis] for k, axis in positions]
        if len(set(extents)) > 1:
            raise TypeError(f"extents that have one name in `dynamic` must be equal, not {extents}")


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
