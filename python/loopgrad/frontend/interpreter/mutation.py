"""Assigning and deleting attributes, and making objects."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any, NoReturn

from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.control.instances import Attributes, kind_for
from loopgrad.frontend.control.references import for_each_object
from loopgrad.frontend.interpreter.attributes import (
    METHOD_TYPES,
    AttributeAccess,
    is_data_descriptor,
    is_unsure,
)
from loopgrad.frontend.interpreter.special_methods import (
    class_variable,
    lookup,
)
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.merged_values import UNBOUND, Merged
from loopgrad.frontend.tracer.objects import Object, Reference, reachable
from loopgrad.frontend.tracer.trace import prefer_static
from loopgrad.frontend.tracer.values import Traced
from loopgrad.support.attributes import is_plain_class


class Mutation(AttributeAccess):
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
                prefer_static(class_variable(owner, name))
                return self.guards.proxy(owner).write(name, value)
        if not isinstance(owner, Attributes) or name in ("__class__", "__dict__"):
            _refuse_assignment(owner, name)
        kind = owner.real_class
        _, member = lookup(kind.__mro__, name)
        given = (owner,) if value is UNBOUND else (owner, value)
        if isinstance(member, property):
            part = "fdel" if value is UNBOUND else "fset"
            if (method := getattr(member, part)) is None:
                self.trace.fail(AttributeError, f"property {name!r} cannot be changed")
            self.call(self.guards.member(kind, f".{name}.{part}", method), given, {})
        elif is_data_descriptor(member):
            self._descriptor(kind, name, member, "delete" if value is UNBOUND else "set", *given)
        elif not (kind.__dictoffset__ or isinstance(member, types.MemberDescriptorType)):
            self._lacks(owner, name)
        elif isinstance(owner, Foreign) and isinstance(member, METHOD_TYPES):
            _refuse_assignment(owner, name)
        else:
            if value is UNBOUND:
                old = owner.read(name)
                is_there = old.present if is_unsure(old) else truth(old is not UNBOUND)
                self.trace.b.check(is_there, AttributeError, name)
            owner.write(name, value)

    # Making objects.

    def instantiate(self, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        made = kind_for(kind)()
        _, initializer = lookup(kind.__mro__, "__init__")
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


def _refuse_assignment(owner: Any, name: str) -> NoReturn:
    hint = "assign to the attributes of your own objects, or return the value"
    if isinstance(owner, Traced):
        hint = "assign to its elements with `[...]`, or bind the name to a new array"
    elif isinstance(owner, type | types.ModuleType):
        hint = "keep the value in an instance; a class's attribute must be set in that class's body"
    elif isinstance(owner, tuple):
        hint = "make a new named tuple with `_replace`"
    raise CompileError(f"compiled code cannot assign to the attribute `{name}` of this", hint)
