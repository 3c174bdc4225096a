"""Finding the members of the user's classes, and tracing the special methods among them."""

from __future__ import annotations

import enum
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary import objects
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.control.references import for_each_object, is_same_object
from loopgrad.frontend.interpreter import dataclass_methods
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.syntax.source import library_of
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.trace import Trace
from loopgrad.frontend.tracer.values import Array, Traced, python_type
from loopgrad.support import trees
from loopgrad.support.attributes import Model, is_plain_class

_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
MISSING = object()


def is_users(owner: Any) -> bool:
    return library_of(owner) not in (*objects.LIBRARIES, "loopgrad", "collections", "enum")


def is_users_object(value: Any) -> bool:
    """Whether it is a real object whose attributes can change, such as a key of a dict."""
    if isinstance(value, types.ModuleType | type) or trees.is_container(value):
        return False
    return isinstance(value, enum.Enum | types.SimpleNamespace) or is_users(type(value))


def lookup(classes: Sequence[type], name: str) -> tuple[Any, Any]:
    """The first of some classes that defines a name, and its definition."""
    return next(((x, vars(x)[name]) for x in classes if name in vars(x)), (None, MISSING))


def class_variable(kind: type, name: str) -> frozenset[Hashable]:
    """If this is in `Trace.static`, the program assigns to that attribute of a class."""
    return frozenset([(kind, name)])


class SpecialMethods:
    """The lowest layer of the interpreter."""

    def __init__(self, trace: Trace, guards: Guards) -> None:
        self.trace, self.guards = trace, guards
        trace.special_method = self.special_method

    @property
    def is_in_our_code(self) -> bool:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _proxy(self, owner: Any) -> Any:
        is_real = is_users_object(owner) and not isinstance(owner, enum.Enum)
        return self.guards.proxy(owner) if is_real else owner

    def _member(self, owner: Any, name: str, value: Any) -> Any:
        """Capture a member of a class or a module."""
        if isinstance(owner, type):
            base, _ = lookup(owner.__mro__, name)
            if class_variable(base, name) <= self.trace.static:
                return self.guards.proxy(base).read(name)
        if not dataclass_methods.is_generated(value):
            return self.guards.member(owner, f".{name}", value)
        self.guards.assume_member(owner, name, value)
        return dataclass_methods.generated(self.guards, lookup(owner.__mro__, name)[0], name)

    def special_method(self, owner: Any, name: str, *args: Any) -> Any:
        """Trace a special method of one of the user's classes, or return NotImplemented."""
        if isinstance(owner, Reference):
            return for_each_object(owner, lambda each: self.special_method(each, name, *args))
        if isinstance(owner, LibraryRecord) and name in ("iadd", "isub", "imul", "itruediv"):
            return owner.in_place(name, *args)
        if not isinstance(owner, Traced) and is_plain_class(type(owner)):  # Such as a dict's key.
            owner = self.guards.proxy(owner)
        if isinstance(owner, Object):
            kind = owner.real_class
        elif not (isinstance(owner, tuple | enum.Enum) and is_users(kind := type(owner))):
            return NotImplemented
        method = getattr(kind, f"__{name}__", None)
        if isinstance(method, staging.Staged) or (
            isinstance(method, types.FunctionType)
            and (isinstance(owner, Object) or is_users(method))
        ):
            return self.call(self._member(kind, f"__{name}__", method), (owner, *args), {})
        if isinstance(owner, Object) and name in ("eq", "ne"):
            return self._default_equality(owner, name, *args)
        return NotImplemented

    def _default_equality(self, owner: Any, name: str, other: Any) -> Any:
        if name == "ne":
            equal = self.special_method(owner, "eq", other)
            return equal if equal is NotImplemented else self.call(bool, (equal,), {}) ^ True
        if owner.real_class.__eq__ is not object.__eq__:
            owner._refuse()
        if isinstance(other, Object) and other.real_class.__eq__ is not object.__eq__:
            return NotImplemented
        return (
            self.is_same(owner, other) if isinstance(other, Object | Reference) else NotImplemented
        )

    def is_same(self, left: Any, right: Any) -> Any:
        """The value of `left is right`, where one is an object or a reference."""
        left, right = map(self._proxy, (left, right))
        if not all(isinstance(each, Object | Reference) for each in (left, right)):
            return False
        self.guards.needs_distinct_containers = True
        return is_same_object(left, right)

    def overload(self, name: str, left: Any, *right: Any) -> Any:
        """As `special_method`, for an operator that either operand may define."""
        if not right:
            return self.special_method(left, name)
        (other,) = right
        if isinstance(other, Reference):
            return for_each_object(other, lambda each: self.overload(name, left, each))
        reflected = _REFLECTED.get(name, f"r{name}")
        tries = [(left, name, other), (other, reflected, left)]
        if isinstance(other, Object):
            _check_numpy_defers(left, other)
            if _overrides(other, left, reflected):
                tries.reverse()
        for each in tries:
            if (found := self.special_method(*each)) is not NotImplemented:
                return found
        if name in ("eq", "ne") and any(isinstance(x, Object | Reference) for x in (left, other)):
            if not any(isinstance(x, Array) for x in (left, other)):
                return self.is_same(left, other) ^ (name == "ne")
        return NotImplemented


def _overrides(owner: Object, other: Any, name: str) -> bool:
    """Whether Python tries a right operand's method first, since it is of a subclass."""
    if not isinstance(other, Object) or owner.real_class is other.real_class:
        return False
    own, theirs = (getattr(each.real_class, f"__{name}__", None) for each in (owner, other))
    is_new = own is not theirs or name in _REFLECTED
    return is_new and issubclass(owner.real_class, other.real_class)


def _check_numpy_defers(left: Any, right: Object) -> None:
    """NumPy applies an operator to each element in turn, unless the other operand opts out."""
    kind = right.real_class
    if getattr(kind, "__array_ufunc__", True) is None or hasattr(kind, "__array_priority__"):
        return
    is_numpys = isinstance(left, Traced | np.generic) and not python_type(left)
    is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    if is_numpys and issubclass(kind, Model):
        raise CompileError(
            f"a {type(right).__name__} cannot be an operand", "convert it with `np.array`"
        )
    if is_numpys and (left.ndim or is_sequence or hasattr(kind, "__array__")):
        raise CompileError(
            f"NumPy would make an array of this {kind.__name__} rather than call its operator",
            "set `__array_ufunc__ = None` in the class, or put the object on the left",
        )
