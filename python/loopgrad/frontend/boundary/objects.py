"""Classifying the objects that a trace meets: a library's functions, and the user's own objects."""

from __future__ import annotations

import enum
import functools
import pickle
import random
import types
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.frontend.syntax.source import library_of
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, load_deferred
from loopgrad.runtime import generators

LIBRARIES = frozenset(
    """numpy math cmath builtins scipy operator _operator itertools functools _functools copy
    tqdm""".split()
)
"""The packages whose functions are assumed never to change, and whose source is not traced."""

BY_VALUE = (str, bytes, range, slice, np.dtype, set, frozenset)
BY_IDENTITY = (types.NoneType, types.EllipsisType, type, enum.Enum, types.ModuleType, np.ufunc)
"""The types of the constants that a guard compares by value, and by identity."""


def is_known(function: Any) -> bool:
    """Whether a call of it can be traced without its source."""
    try:
        return function in FUNCTIONS or staging.is_native(function)
    except TypeError:
        return False


def has_state(function: Any) -> bool:
    """Whether it is a library's callable object that can be changed, such as a polynomial."""
    if isinstance(function, (*BY_IDENTITY, types.FunctionType)) or is_known(function):
        return False
    if "_random_state" in getattr(function, "__dict__", ()):
        # A distribution. Its generator changes with each draw, so `rvs` captures that by itself.
        return any(isinstance(part, np.ndarray) for part in vars(function).values())
    return (
        hasattr(function, "__dict__")
        and library_of(type(function)) in ("numpy", "scipy")
        and not hasattr(function, "__wrapped__")
    )


def state_of(value: Any) -> bytes | None:
    """None for an object that holds the user's functions, which compiled code cannot call."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def is_generator(value: Any) -> bool:
    """Whether it is a random generator of NumPy's or Python's own, whose state can be taken."""
    if type(value) is random.Random:
        return True
    if not type(value).__module__.startswith("numpy.random"):  # Importing that is slow.
        return False
    kind = type(generators.bits_of(value))
    return any(kind is getattr(np.random, name) for name in generators.ENGINES)


def is_method_of_generator(value: Any) -> bool:
    is_method = isinstance(value, types.MethodType | types.BuiltinMethodType)
    return is_method and is_generator(value.__self__)


def is_method_of_data(value: Any) -> bool:
    if is_method_of_generator(value):
        return True
    is_builtin = isinstance(value, types.BuiltinMethodType)
    return is_builtin and isinstance(value.__self__, list | dict | np.ndarray)


def is_library_function(value: Any) -> bool:
    holds_values = (staging.Staged, functools.partial, types.MethodType, np.vectorize)
    if not callable(value) or isinstance(value, holds_values) or is_method_of_data(value):
        return False
    if library_of(value) == "statistics":  # The rest of that module is traced from its source.
        load_deferred(value)
    is_builtin = isinstance(value, types.BuiltinFunctionType)
    return is_builtin or is_known(value) or _is_from_library(value)


def _is_from_library(value: Any) -> bool:
    is_users = library_of(value) == "builtins" and library_of(type(value)) != "builtins"
    return library_of(value) in LIBRARIES and not is_users
