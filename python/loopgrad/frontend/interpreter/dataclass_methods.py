"""The methods that `@dataclass` writes, which have no source, and the module's functions."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from loopgrad import staging
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.control import lists
from loopgrad.frontend.control.references import for_each_object
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer.dispatch import implements
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.trace import current
from loopgrad.support import trees


def is_generated(method: Any) -> bool:
    if not isinstance(method, types.FunctionType):
        return False
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is not None and code.co_qualname.startswith("__create_fn__.")


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().call(function, args, kwargs)


def _initialize(guards: Guards, base: Any, owner: Any, /, *args: Any, **kwargs: Any) -> None:
    try:
        given = inspect.signature(base.__init__).bind(owner, *args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{base.__name__}(): {error}") from None

    def value_of(field: dataclasses.Field[Any]) -> Any:
        step = f".__dataclass_fields__[{field.name!r}]"
        if field.init and field.name in given:
            return given[field.name]
        if field.default_factory is dataclasses.MISSING:
            return guards.member(base, f"{step}.default", field.default)
        factory = guards.member(base, f"{step}.default_factory", field.default_factory)
        if factory is list or factory is dict:  # Each field's container needs a key of its own.
            return current().register(factory(), (owner.slot.key, field.name))
        return _call(factory)

    assign = object.__setattr__ if base.__dataclass_params__.frozen else setattr
    fields = dataclasses.fields(base)
    for field in fields:
        has_default = field.default is not dataclasses.MISSING and "__slots__" in vars(base)
        if field.init or has_default or field.default_factory is not dataclasses.MISSING:
            _call(assign, owner, field.name, value_of(field))
    if hasattr(base, "__post_init__"):
        parameters = inspect.signature(base.__init__).parameters
        variables = [
            value_of(field)
            for name, field in base.__dataclass_fields__.items()
            if name in parameters and field not in fields
        ]
        _call(_call(getattr, owner, "__post_init__"), *variables)


def _compare(name: str, base: Any, owner: Any, other: Any) -> Any:
    def against(one: Any) -> Any:
        if not isinstance(one, Object) or one.real_class is not owner.real_class:
            return NotImplemented
        names = [field.name for field in dataclasses.fields(base) if field.compare]
        pairs = [(_call(getattr, owner, each), _call(getattr, one, each)) for each in names]
        differing = [pair for pair in pairs if pair[0] is not pair[1]]
        return lists.compare(name, *(tuple(pair[k] for pair in differing) for k in range(2)))

    return for_each_object(other, against)


def _assign_frozen(base: Any, plain: Any, owner: Any, name: str, *value: Any) -> None:
    if owner.real_class is base or name in base.__dataclass_fields__:
        current().fail(dataclasses.FrozenInstanceError, f"cannot assign to field {name!r}")
    _call(plain, owner, name, *value)


def _show(base: Any, owner: Any) -> Any:
    names = [field.name for field in dataclasses.fields(base) if field.repr]
    text = f"{owner.real_class.__qualname__}({', '.join(f'{name}={{!r}}' for name in names)})"
    return _call(text.format, *(_call(getattr, owner, name) for name in names))


def generated(guards: Guards, base: type, name: str) -> Callable[..., Any]:
    """The traced version of a method for which `is_generated` holds. It takes the object first."""
    methods: dict[str, Callable[..., Any]] = {
        "__init__": functools.partial(_initialize, guards, base),
        "__setattr__": functools.partial(_assign_frozen, base, object.__setattr__),
        "__delattr__": functools.partial(_assign_frozen, base, object.__delattr__),
        "__repr__": functools.partial(_show, base),
        "__hash__": hash,
    }
    return staging.Native(methods.get(name) or functools.partial(_compare, name.strip("_"), base))


def _class_of(value: Any) -> Any:
    return _call(type, value) if isinstance(value, Object | Reference) else value


@implements(dataclasses.is_dataclass)
def _is_dataclass(obj: Any) -> bool:
    return dataclasses.is_dataclass(_class_of(obj))


@implements(dataclasses.fields)
def _fields(class_or_instance: Any) -> Any:
    return dataclasses.fields(_class_of(class_or_instance))


@implements(staging.native(dataclasses.replace))  # Its arguments are only passed on.
def _replace(obj: Any, /, **changes: Any) -> Any:
    for field in _fields(obj):
        if not field.init and field.name in changes:
            raise ValueError(f"field {field.name} has init=False, so replace() cannot set it")
        if field.init and field.name not in changes:
            changes[field.name] = _call(getattr, obj, field.name)
    return _call(_class_of(obj), **changes)


def _unpacked(value: Any, build: Callable[[dict[str, Any]], Any]) -> Any:
    value = materialize(value)
    if isinstance(value, Object | Reference) and _is_dataclass(value):
        names = [field.name for field in _fields(value)]
        return build({name: _unpacked(_call(getattr, value, name), build) for name in names})
    if isinstance(value, tuple | list | dict):
        keys = trees.keys(value)
        return trees.build(type(value), keys, [_unpacked(value[key], build) for key in keys])
    return _call(copy.deepcopy, value)


@implements(dataclasses.asdict)
def _asdict(obj: Any) -> Any:
    _fields(obj)  # Raises TypeError for another object.
    return _unpacked(obj, dict)


@implements(dataclasses.astuple)
def _astuple(obj: Any) -> Any:
    _fields(obj)
    return _unpacked(obj, lambda fields: tuple(fields.values()))
