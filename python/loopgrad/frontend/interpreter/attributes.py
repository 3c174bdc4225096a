"""Reading and assigning attributes, special methods, and making objects, by Python's rules."""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary import objects
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.control import prelude
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.instances import Attributes, kind_for
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import for_each_label, for_each_object, is_same_object
from loopgrad.frontend.foreign import printing
from loopgrad.frontend.interpreter import dataclass_methods
from loopgrad.frontend.library.callbacks import Vectorized
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.source import library_of
from loopgrad.frontend.tracer import foreign_arrays
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.merged_values import UNBOUND, Choice, Merged, Optional
from loopgrad.frontend.tracer.objects import Object, Reference, reachable
from loopgrad.frontend.tracer.text import Text
from loopgrad.frontend.tracer.trace import Trace, prefer_static
from loopgrad.frontend.tracer.values import Array, Scalar, Traced, python_scalar, python_type
from loopgrad.support import trees
from loopgrad.support.attributes import is_plain_class, own_names

_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_FUNCTIONS = (Closure, Partial, Vectorized, staging.Staged, staging.Program)
_METHODS = (types.FunctionType, staging.Staged)
_SIMPLE_DESCRIPTORS = (*_METHODS, staticmethod, classmethod, types.MemberDescriptorType)
_MISSING = object()


def _is_users(owner: Any) -> bool:
    return library_of(owner) not in (*objects.LIBRARIES, "loopgrad", "collections", "enum")


def _is_users_object(value: Any) -> bool:
    """Whether it is a real object whose attributes can change, such as a key of a dict."""
    if isinstance(value, types.ModuleType | type) or trees.is_container(value):
        return False
    return isinstance(value, enum.Enum | types.SimpleNamespace) or _is_users(type(value))


def class_of(value: Traced) -> type:
    return python_type(value) or (value.dtype.type if isinstance(value, Scalar) else np.ndarray)


def _no_attributes() -> CompileError:
    return CompileError("attributes of functions are not supported", "use a global or an argument")


def _lookup(classes: Sequence[type], name: str) -> tuple[Any, Any]:
    """The first of some classes that defines a name, and its definition."""
    return next(((x, vars(x)[name]) for x in classes if name in vars(x)), (None, _MISSING))


def _is_computed(member: Any) -> bool:
    """Whether a class's member runs code of its own when it is read from an instance."""
    return hasattr(type(member), "__get__") and not isinstance(member, _SIMPLE_DESCRIPTORS)


def _is_data_descriptor(member: Any) -> bool:
    return _is_computed(member) and hasattr(type(member), "__set__")


def _class_variable(kind: type, name: str) -> frozenset[Hashable]:
    """If this is in `Trace.static`, the program assigns to that attribute of a class."""
    return frozenset([(kind, name)])


def _is_unsure(value: Any) -> bool:
    return isinstance(value, Optional) and value.absent is UNBOUND


@dataclass(eq=False)
class Super:
    """What `super()` gives."""

    after: type
    owner: Any
    """An object, or a class in a class method."""
    _shown = "the result of `super()`"


class AttributeAccess:
    """The lowest layer of the interpreter."""

    def __init__(self, trace: Trace, guards: Guards) -> None:
        self.trace, self.guards = trace, guards
        trace.special_method = self.special_method
        self._views: dict[int, Attributes] = {}
        """The object of each dict that `vars` has given."""

    @property
    def is_in_our_code(self) -> bool:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _proxy(self, owner: Any) -> Any:
        is_real = _is_users_object(owner) and not isinstance(owner, enum.Enum)
        return self.guards.proxy(owner) if is_real else owner

    # Reading.

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(name, Text):
            name.not_known()
        if (found := printing.attribute(owner, name)) is not None:
            return found
        if isinstance(owner, staging.Staged):
            method = getattr(type(owner), name, None)
            if objects.is_known(method):  # Such as `defvjp`, of a function that compiled code made.
                return Partial(method, (owner,), {})
        if isinstance(owner, _FUNCTIONS):
            raise _no_attributes()
        if isinstance(owner, BaseException) and (name == "args" or name in vars(owner)):
            return getattr(owner, name)  # The trace has made it. One from outside has a proxy.
        if isinstance(owner := self._proxy(owner), Attributes):
            return self._of_object(owner, name)
        if isinstance(owner, Reference):
            return self._of_reference(owner, name)
        if isinstance(owner, Choice):
            if any(callable(getattr(label, name, None)) for label in owner.options):
                return staging.Native(functools.partial(self._call_on_label, owner, name))
            return for_each_label(owner, lambda label: self.attribute(label, name))
        if name == "sort" and isinstance(owner, list):
            return Partial(prelude.sort, (owner,), {})
        if name == "update" and id(owner) in self._views:
            return staging.Native(
                functools.partial(self._update_attributes, self._views[id(owner)])
            )
        if isinstance(owner, Super):
            return self._of_super(owner, name)
        if isinstance(owner, enum.Enum) or (trees.is_container(owner) and _is_users(type(owner))):
            return self._of_constant(owner, name)
        if isinstance(owner, types.ModuleType | type) and _is_users(owner):
            if not (name.startswith("_") and hasattr(owner, "_fields")):
                return self._member(owner, name, getattr(owner, name))
        if isinstance(owner, types.ModuleType) and not self.is_in_our_code:
            return self.guards.library_member(owner, name)
        if isinstance(owner, np.generic) and name in METHODS:
            return functools.partial(METHODS[name], owner)
        if isinstance(owner, Traced) and not self.is_in_our_code:
            return foreign_arrays.attribute(owner, name)
        return getattr(owner.target if isinstance(owner, GrownList) else owner, name)

    def _call_on_label(self, owner: Choice, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return for_each_label(owner, lambda x: self.call(self.attribute(x, name), args, kwargs))

    def list_to_append_to(self, owner: Any, name: str) -> Any:
        """As `attribute`, for `owner.name.append(...)`, which need not capture the list."""
        if isinstance(owner, Foreign) and not _is_computed(
            _lookup(owner.real_class.__mro__, name)[1]
        ):
            if (tail := owner.tail(name)) is not None:
                return tail
        return self.attribute(owner, name)

    def _member(self, owner: Any, name: str, value: Any) -> Any:
        """Capture a member of a class or a module."""
        if isinstance(owner, type):
            base, _ = _lookup(owner.__mro__, name)
            if _class_variable(base, name) <= self.trace.static:
                return self.guards.proxy(base).read(name)
        if not dataclass_methods.is_generated(value):
            return self.guards.member(owner, f".{name}", value)
        self.guards.assume_member(owner, name, value)
        return dataclass_methods.generated(self.guards, _lookup(owner.__mro__, name)[0], name)

    def _of_constant(self, owner: Any, name: str) -> Any:
        """An attribute of one of the user's named tuples or enums, whose methods are traced."""
        kind = type(owner)
        found = inspect.getattr_static(kind, name, None)
        if isinstance(found, property):
            return self._bound(owner, kind, name, found)
        if not isinstance(owner, tuple):
            return self.guards.member(owner, f".{name}", getattr(owner, name))
        if name in kind._fields or name.startswith("_") or hasattr(tuple, name):
            return getattr(owner, name)
        return self._bound(owner, kind, name, found, getattr(kind, name))

    def _of_object(self, owner: Attributes, name: str) -> Any:
        kind = owner.real_class
        if name == "__class__":
            return kind
        if name == "__dict__":
            return self.vars(owner)
        _, member = _lookup(kind.__mro__, name)
        if isinstance(owner, Foreign) and not isinstance(member, property):
            if self._is_read_from_real(owner, name, member):
                return self.guards.attribute(owner._real, name)
        if _is_data_descriptor(member):
            return self._bound(owner, kind, name, member)
        own = owner.read(name)
        inherited = functools.partial(self._inherited, owner, name, member)
        if _is_unsure(own):
            return branch(own.present, None, [lambda: own.value, inherited])
        return inherited() if own is UNBOUND else own

    def _is_read_from_real(self, owner: Foreign, name: str, member: Any) -> bool:
        """Whether the real object's own lookup gives an attribute that it does not hold."""
        if owner.is_assigned(name) or name in own_names(owner._real):
            return False
        if isinstance(member, _METHODS):
            return not dataclass_methods.is_generated(member)
        if member is _MISSING:
            return hasattr(owner._real, name) and owner.may_compute()
        return _is_computed(member) and owner.may_compute()

    def _inherited(self, owner: Attributes, name: str, member: Any) -> Any:
        """An attribute that the object does not hold itself."""
        kind = owner.real_class
        if member is not _MISSING and not isinstance(member, types.MemberDescriptorType):
            return self._bound(owner, kind, name, member)
        if (found := self.special_method(owner, "getattr", name)) is not NotImplemented:
            return found
        self._lacks(owner, name)

    def _lacks(self, owner: Attributes, name: str) -> NoReturn:
        self.trace.fail(
            AttributeError, f"{owner.real_class.__name__!r} object has no attribute {name!r}"
        )

    def _bound(self, owner: Any, kind: Any, name: str, member: Any, value: Any = _MISSING) -> Any:
        """What a member of the class `kind` gives when it is read from `owner`."""
        if isinstance(member, property):
            return self.call(self.guards.member(kind, f".{name}.fget", member.fget), (owner,), {})
        if isinstance(member, functools.cached_property):
            found = self.call(self.guards.member(kind, f".{name}.func", member.func), (owner,), {})
            owner.write(name, found)
            return found
        if isinstance(member, types.WrapperDescriptorType):  # Such as `object.__init__`.
            return Partial(member, (owner,), {})
        if isinstance(member, classmethod) and isinstance(owner, Object | type):
            function = self.guards.member(kind, f".{name}.__func__", member.__func__)
            return Partial(function, (getattr(owner, "real_class", owner),), {})
        if _is_computed(member):
            return self._descriptor(kind, name, member, "get", owner, owner.real_class)
        found = self._member(kind, name, getattr(kind, name) if value is _MISSING else value)
        is_method = isinstance(member, _METHODS) and not isinstance(owner, type)
        return Partial(found, (owner,), {}) if is_method else found

    def _descriptor(self, kind: type, name: str, member: Any, action: str, *args: Any) -> Any:
        base, _ = _lookup(kind.__mro__, name)
        descriptor = self.guards.member(base, f".__dict__[{name!r}]", member)
        found = self.special_method(descriptor, action, *args)
        if found is NotImplemented:
            raise CompileError(
                f"`{kind.__name__}.{name}` is a {type(member).__name__}, which is not supported",
                "make it a plain method, a property or an attribute",
            )
        return found

    def _of_super(self, parent: Super, name: str) -> Any:
        def of(owner: Any) -> Any:
            classes = (owner if isinstance(owner, type) else self.call(type, (owner,), {})).__mro__
            base, member = _lookup(classes[classes.index(parent.after) + 1 :], name)
            if base is None:
                raise AttributeError(f"'super' object has no attribute {name!r}")
            return self._bound(owner, base, name, member)

        return self._dispatched(parent.owner, name, of)

    def _of_reference(self, owner: Reference, name: str) -> Any:
        return self._dispatched(owner, name, lambda each: self._of_object(each, name))

    def _dispatched(self, owner: Any, name: str, read: Callable[[Any], Any]) -> Any:
        """Read an attribute of each object that a reference may be. Paths cannot merge methods."""
        if not isinstance(owner, Reference):
            return read(owner)
        members = [_lookup(each.real_class.__mro__, name)[1] for each in owner.objects]
        if not all(isinstance(x, (*_METHODS, staticmethod, classmethod)) for x in members):
            return for_each_object(owner, read)

        def call(*args: Any, **kwargs: Any) -> Any:
            return for_each_object(owner, lambda each: self.call(read(each), args, kwargs))

        return staging.Native(call)

    def hasattr(self, owner: Any, name: str) -> Any:
        if isinstance(name, Text):
            name.not_known()
        owner = self._proxy(materialize(owner))
        if isinstance(owner, Reference):
            return for_each_object(owner, lambda each: self.hasattr(each, name))
        if isinstance(owner, Attributes):
            return self._object_has(owner, name)
        if isinstance(owner, types.ModuleType | type | enum.Enum):
            return self.guards.has(owner, name)
        if isinstance(owner, _FUNCTIONS):
            raise _no_attributes()
        if isinstance(owner, Traced):
            found = hasattr(class_of(owner), name)
            if not self.is_in_our_code:
                foreign_arrays.check_type_test(owner, lambda other: hasattr(other, name) == found)
            return found
        return hasattr([] if isinstance(owner, GrownList) else owner, name)

    def _object_has(self, owner: Attributes, name: str) -> Any:
        if isinstance(owner, Foreign) and not owner.is_assigned(name):
            return owner.holds(name)
        _, member = _lookup(owner.real_class.__mro__, name)
        if member is not _MISSING and not isinstance(member, types.MemberDescriptorType):
            return True
        own = owner.read(name)
        if (own is UNBOUND or _is_unsure(own)) and hasattr(owner.real_class, "__getattr__"):
            raise CompileError(
                "`hasattr` is not supported for a class with `__getattr__`", "read the attribute"
            )
        return python_scalar(own.present) if _is_unsure(own) else own is not UNBOUND

    def getattr(self, owner: Any, name: str, *default: Any) -> Any:
        def read() -> Any:
            return self.attribute(materialize(owner), materialize(name))

        if not default:
            return read()
        return branch(truth(self.hasattr(owner, name)), None, [read, lambda: default[0]])

    def vars(self, owner: Any) -> dict[str, Any]:
        if not isinstance(owner := self._proxy(materialize(owner)), Attributes):
            raise CompileError("`vars` needs one of your own objects", "read the attributes")
        found = owner.contents()
        if any(map(_is_unsure, found.values())):
            raise CompileError(
                "which attributes this object has depends on the path taken at run time",
                "set them all in `__init__`",
            )
        view = self.trace.container(found)
        view.refusal = _refuse_change_of_vars
        view.link(owner.slot)  # It is a copy, which a change to the object makes stale.
        self._views[id(found)] = owner
        return found

    def _update_attributes(self, owner: Attributes, others: Any = (), /, **named: Any) -> None:
        for name, value in dict(materialize(others), **named).items():
            owner.write(name, value)

    # Assigning. The value UNBOUND deletes.

    def setattr(self, owner: Any, name: str, value: Any = UNBOUND) -> None:
        def assign(each: Any) -> None:
            hook = ("delattr", name) if value is UNBOUND else ("setattr", name, value)
            if self.special_method(each, *hook) is NotImplemented:
                self.set_plainly(each, name, value)

        for_each_object(self._proxy(materialize(owner)), assign)

    def set_plainly(self, owner: Any, name: str, value: Any = UNBOUND) -> None:
        """`object.__setattr__`, which passes over the class's own `__setattr__`."""
        if isinstance(owner, Reference):
            for_each_object(owner, lambda each: self.set_plainly(each, name, value))
            return
        if isinstance(owner, LibraryRecord):
            owner.assign(name, materialize(value))
            return
        if is_plain_class(owner) and value is not UNBOUND:
            if name in vars(owner) and not hasattr(type(vars(owner)[name]), "__get__"):
                prefer_static(_class_variable(owner, name))
                return self.guards.proxy(owner).write(name, value)
        if not isinstance(owner, Attributes) or name in ("__class__", "__dict__"):
            _refuse_assignment(owner, name)
        kind = owner.real_class
        _, member = _lookup(kind.__mro__, name)
        given = (owner,) if value is UNBOUND else (owner, value)
        if isinstance(member, property):
            part = "fdel" if value is UNBOUND else "fset"
            if (method := getattr(member, part)) is None:
                self.trace.fail(AttributeError, f"property {name!r} cannot be changed")
            self.call(self.guards.member(kind, f".{name}.{part}", method), given, {})
        elif _is_data_descriptor(member):
            self._descriptor(kind, name, member, "delete" if value is UNBOUND else "set", *given)
        elif not (kind.__dictoffset__ or isinstance(member, types.MemberDescriptorType)):
            self._lacks(owner, name)
        elif isinstance(owner, Foreign) and isinstance(member, _METHODS):
            _refuse_assignment(owner, name)
        else:
            if value is UNBOUND:
                old = owner.read(name)
                is_there = old.present if _is_unsure(old) else truth(old is not UNBOUND)
                self.trace.b.check(is_there, AttributeError, name)
            owner.write(name, value)

    # Special methods.

    def special_method(self, owner: Any, name: str, *args: Any) -> Any:
        """Trace a special method of one of the user's classes, or return NotImplemented."""
        if isinstance(owner, Reference):
            return for_each_object(owner, lambda each: self.special_method(each, name, *args))
        if isinstance(owner, LibraryRecord) and name in ("iadd", "isub", "imul", "itruediv"):
            return owner.in_place(name, *args)
        if isinstance(owner, Object):
            kind = owner.real_class
        elif not (isinstance(owner, tuple | enum.Enum) and _is_users(kind := type(owner))):
            return NotImplemented
        method = getattr(kind, f"__{name}__", None)
        if isinstance(method, staging.Staged) or (
            isinstance(method, types.FunctionType)
            and (isinstance(owner, Object) or _is_users(method))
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

    # Making objects.

    def instantiate(self, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        made = kind_for(kind)()
        _, initializer = _lookup(kind.__mro__, "__init__")
        self.call(self._bound(made, kind, "__init__", initializer), args, kwargs)
        return made

    def make_exception(self, kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A real exception that holds traced values, if its class's `__init__` must be traced."""
        is_traced = any(isinstance(x, Traced | Merged | Object) for x in reachable([args, kwargs]))
        if not (is_traced and isinstance(kind.__init__, types.FunctionType)):
            return NotImplemented
        attributes, made = self.instantiate(kind, args, kwargs).contents(), kind.__new__(kind)
        made.args = attributes.pop("args", tuple(args))
        vars(made).update(attributes)
        return made

    def initialize_object(self, owner: Any, /, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            raise TypeError(f"{owner.real_class.__name__}() takes no such arguments")

    def initialize_namespace(self, owner: Any, /, **attributes: Any) -> None:
        for name, value in attributes.items():
            owner.write(name, value)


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
    if is_numpys and (left.ndim or is_sequence or hasattr(kind, "__array__")):
        raise CompileError(
            f"NumPy would make an array of this {kind.__name__} rather than call its operator",
            "set `__array_ufunc__ = None` in the class, or put the object on the left",
        )


def _refuse_assignment(owner: Any, name: str) -> NoReturn:
    hint = "assign to the attributes of your own objects, or return the value"
    if isinstance(owner, Traced):
        hint = "assign to its elements with `[...]`, or bind the name to a new array"
    elif isinstance(owner, type | types.ModuleType):
        hint = "keep the value in an instance; a class's attribute must be set in that class's body"
    elif isinstance(owner, tuple):
        hint = "make a new named tuple with `_replace`"
    raise CompileError(f"compiled code cannot assign to the attribute `{name}` of this", hint)


def _refuse_change_of_vars() -> NoReturn:
    raise CompileError(
        "compiled code cannot change an object through its `__dict__` this way", "use `setattr`"
    )
