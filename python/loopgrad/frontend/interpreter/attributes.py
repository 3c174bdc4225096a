"""Reading attributes, by Python's rules of lookup."""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Callable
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
from loopgrad.frontend.control.instances import Attributes, is_model
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import for_each_label, for_each_object
from loopgrad.frontend.foreign import printing
from loopgrad.frontend.interpreter import dataclass_methods
from loopgrad.frontend.interpreter.special_methods import (
    MISSING,
    SpecialMethods,
    is_users,
    lookup,
)
from loopgrad.frontend.library.callbacks import Vectorized
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.source import library_of
from loopgrad.frontend.tracer import foreign_arrays
from loopgrad.frontend.tracer.complex_values import may_be_real
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.merged_values import UNBOUND, Choice, Optional
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.text import Text
from loopgrad.frontend.tracer.trace import Trace
from loopgrad.frontend.tracer.values import Scalar, Traced, python_scalar, python_type
from loopgrad.support import trees
from loopgrad.support.attributes import own_names

_FUNCTIONS = (Closure, Partial, Vectorized, staging.Staged, staging.Program)
METHOD_TYPES = (types.FunctionType, staging.Staged)
_SIMPLE_DESCRIPTORS = (*METHOD_TYPES, staticmethod, classmethod, types.MemberDescriptorType)


def class_of(value: Traced) -> type:
    return python_type(value) or (value.dtype.type if isinstance(value, Scalar) else np.ndarray)


def _no_attributes() -> CompileError:
    return CompileError("attributes of functions are not supported", "use a global or an argument")


def is_computed(member: Any) -> bool:
    """Whether a class's member runs code of its own when it is read from an instance."""
    return hasattr(type(member), "__get__") and not isinstance(member, _SIMPLE_DESCRIPTORS)


def is_data_descriptor(member: Any) -> bool:
    return is_computed(member) and hasattr(type(member), "__set__")


def is_unsure(value: Any) -> bool:
    return isinstance(value, Optional) and value.absent is UNBOUND


@dataclass(eq=False)
class Super:
    """What `super()` gives."""

    after: type
    owner: Any
    """An object, or a class in a class method."""
    _shown = "the result of `super()`"


class AttributeAccess(SpecialMethods):
    def __init__(self, trace: Trace, guards: Guards) -> None:
        super().__init__(trace, guards)
        self._views: dict[int, Attributes] = {}
        """The object of each dict that `vars` has given."""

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
        if name == "sort" and isinstance(owner, GrownList):
            return Partial(prelude.sort_grown, (owner.target,), {})
        if name == "update" and id(owner) in self._views:
            return staging.Native(
                functools.partial(self._update_attributes, self._views[id(owner)])
            )
        if isinstance(owner, Super):
            return self._of_super(owner, name)
        if isinstance(owner, enum.Enum) or (trees.is_container(owner) and is_users(type(owner))):
            return self._of_constant(owner, name)
        if isinstance(owner, types.ModuleType | type) and is_users(owner):
            if not (name.startswith("_") and hasattr(owner, "_fields")):
                return self._member(owner, name, getattr(owner, name))
        if isinstance(owner, types.ModuleType) and not self.is_in_our_code:
            return self.guards.library_member(owner, name)
        if name == "_random_state" and library_of(type(owner)) == "scipy":
            return self.guards.attribute(owner, name)  # What a distribution's `rvs` draws from.
        if isinstance(owner, np.generic) and name in METHODS:
            return functools.partial(METHODS[name], owner)
        if may_be_real(owner) and not self.is_in_our_code:
            from loopgrad.frontend.library.complex_numbers import varying_types

            if (found := varying_types.attribute(owner, name)) is not NotImplemented:
                return found
        if isinstance(owner, Traced) and not self.is_in_our_code:
            return foreign_arrays.attribute(owner, name)
        return getattr(owner.target if isinstance(owner, GrownList) else owner, name)

    def _call_on_label(self, owner: Choice, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return for_each_label(owner, lambda x: self.call(self.attribute(x, name), args, kwargs))

    def list_to_append_to(self, owner: Any, name: str) -> Any:
        """As `attribute`, for `owner.name.append(...)`, which need not capture the list."""
        if isinstance(owner, Foreign) and not is_computed(
            lookup(owner.real_class.__mro__, name)[1]
        ):
            if (tail := owner.tail(name)) is not None:
                return tail
        return self.attribute(owner, name)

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
        if is_model(owner) and not (hasattr(kind, name) or name in owner.cells):
            raise CompileError(
                f"`{type(owner).__name__}.{name}` is not supported in compiled code",
                "docs/language.md lists the methods; a list or a dict has more",
            )
        if name == "__class__":
            return self.call(type, (owner,), {}) if is_model(owner) else kind
        if name == "__dict__":
            return self.vars(owner)
        _, member = lookup(kind.__mro__, name)
        if isinstance(owner, Foreign) and not isinstance(member, property):
            if self._is_read_from_real(owner, name, member):
                return self.guards.attribute(owner._real, name)
        if is_data_descriptor(member):
            return self._bound(owner, kind, name, member)
        own = owner.read(name)
        inherited = functools.partial(self._inherited, owner, name, member)
        if is_unsure(own):
            return branch(own.present, None, [lambda: own.value, inherited])
        return inherited() if own is UNBOUND else own

    def _is_read_from_real(self, owner: Foreign, name: str, member: Any) -> bool:
        """Whether the real object's own lookup gives an attribute that it does not hold."""
        if owner.is_assigned(name) or name in own_names(owner._real):
            return False
        if isinstance(member, METHOD_TYPES):
            return not dataclass_methods.is_generated(member)
        if member is MISSING:
            return hasattr(owner._real, name) and owner.may_compute()
        return is_computed(member) and owner.may_compute()

    def _inherited(self, owner: Attributes, name: str, member: Any) -> Any:
        """An attribute that the object does not hold itself."""
        kind = owner.real_class
        if member is not MISSING and not isinstance(member, types.MemberDescriptorType):
            return self._bound(owner, kind, name, member)
        if (found := self.special_method(owner, "getattr", name)) is not NotImplemented:
            return found
        self._lacks(owner, name)

    def _lacks(self, owner: Attributes, name: str) -> NoReturn:
        self.trace.fail(
            AttributeError, f"{owner.real_class.__name__!r} object has no attribute {name!r}"
        )

    def _bound(self, owner: Any, kind: Any, name: str, member: Any, value: Any = MISSING) -> Any:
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
        if is_computed(member):
            return self._descriptor(kind, name, member, "get", owner, owner.real_class)
        found = self._member(kind, name, getattr(kind, name) if value is MISSING else value)
        is_method = isinstance(member, METHOD_TYPES) and not isinstance(owner, type)
        return Partial(found, (owner,), {}) if is_method else found

    def _descriptor(self, kind: type, name: str, member: Any, action: str, *args: Any) -> Any:
        base, _ = lookup(kind.__mro__, name)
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
            base, member = lookup(classes[classes.index(parent.after) + 1 :], name)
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
        members = [lookup(each.real_class.__mro__, name)[1] for each in owner.objects]
        if not all(isinstance(x, (*METHOD_TYPES, staticmethod, classmethod)) for x in members):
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
        _, member = lookup(owner.real_class.__mro__, name)
        if member is not MISSING and not isinstance(member, types.MemberDescriptorType):
            return True
        own = owner.read(name)
        if (own is UNBOUND or is_unsure(own)) and hasattr(owner.real_class, "__getattr__"):
            raise CompileError(
                "`hasattr` is not supported for a class with `__getattr__`", "read the attribute"
            )
        return python_scalar(own.present) if is_unsure(own) else own is not UNBOUND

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
        if any(map(is_unsure, found.values())):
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


def _refuse_change_of_vars() -> NoReturn:
    raise CompileError(
        "compiled code cannot change an object through its `__dict__` this way", "use `setattr`"
    )
