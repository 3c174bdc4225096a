"""Which function a program is: a key that outlasts making it again, and a name for the log."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from loopgrad.errors import Span
from loopgrad.staging import MlirFunction, Native, Program, Staged
from loopgrad.staging.arguments import Specified

_WRAPPERS = (Staged, Specified, functools.partial, types.MethodType, np.vectorize)
_NAMED = (types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum), type)
_EMPTY_CELL = types.CellType()

_TRANSFORMS = {
    "Gradient": "grad",
    "Mapped": "vmap",
    "CheckFinite": "check_finite",
    "CustomJvp": "custom_jvp",
    "CustomVjp": "custom_vjp",
}
"""The public name of each kind of program whose class has another."""
_OWN_PARAMETERS = {"Jvp": ("primals", "tangents"), "Taylor": ("x", "direction")}
"""The kinds of programs that do not take their function's arguments."""


def _is_program(value: object) -> bool:
    return isinstance(value, tuple) and isinstance(value, Program)


@functools.lru_cache(maxsize=256)  # `key_of` runs on each call of `lg.jvp` or `lg.vjp`.
def _is_function_type(kind: Any) -> bool:
    return issubclass(kind, (*_NAMED, *_WRAPPERS, Native, Program))


def _wrapped(program: Any) -> Any:
    """The callable that a wrapper or a transformation applies to, or None."""
    if isinstance(program, functools.partial):
        return program.func
    if _is_program(program) or isinstance(program, Specified):
        return getattr(program, "function", None)
    if isinstance(program, Staged):
        return program._program
    if isinstance(program, np.vectorize):
        return program.pyfunc
    return program.__func__ if isinstance(program, types.MethodType) else None


def innermost(program: Any) -> Any:
    """The callable inside all of a program's wrappers and transformations."""
    while (inner := _wrapped(program)) is not None:
        program = inner
    return program


def _functions_among(values: Iterable[Any]) -> list[Any]:
    return [x for x in values if _is_function_type(x.__class__)]


def _bound_functions(partial: functools.partial[Any]) -> list[Any]:
    return _functions_among((*partial.args, *partial.keywords.values()))


def key_of(program: Any) -> tuple[tuple[Hashable, ...], Native | None]:
    """A key that is equal for programs made from the same definitions in the same way.

    So `grad(lambda x: ...)` in a loop is one function. But `f` and `grad(f)` are two, and so are
    two functions that one decorator has wrapped. The key keeps no array alive.

    Also returns the program's first `Native`, if any, which the key stands for only by its `id`.
    """
    key: list[Any] = []
    first_native = None
    pending, visited = [program], set()
    while pending:
        part = pending.pop()
        if id(part) in visited:
            continue
        visited.add(id(part))
        if isinstance(part, types.FunctionType):
            # Code objects from different files can be equal.
            key += part.__code__, part.__code__.co_filename
            if part.__closure__:
                cells = [x.cell_contents for x in part.__closure__ if x != _EMPTY_CELL]
                pending += _functions_among(cells)
        elif isinstance(part, functools.partial):
            key.append(functools.partial)
            pending += *_bound_functions(part), part.func
        elif (inner := _wrapped(part)) is not None:
            if not isinstance(part, Staged):
                key.append(type(part))
            pending.append(inner)
        elif isinstance(part, Native):
            key.append(id(part))
            first_native = first_native or part
        elif isinstance(part, MlirFunction):
            key.append(part)
        else:
            key.append((type(part), _own_name(part)))
    return tuple(key), first_native


class Label(NamedTuple):
    """How the log refers to a program and to its arguments."""

    name: str
    """Such as "grad(loss)"."""
    span: Span | None = None
    parameters: tuple[str, ...] = ()
    variadic: str = "args"

    def __str__(self) -> str:
        return f"{self.name} ({self.span.file}:{self.span.line})" if self.span else self.name

    def argument(self, position: int) -> str:
        extra = position - len(self.parameters)
        return self.parameters[position] if extra < 0 else f"{self.variadic}[{extra}]"


def _own_name(function: Any) -> str:
    return str((function if isinstance(function, _NAMED) else type(function)).__name__)


def name_of(program: Any) -> str:
    """The name of the program's innermost function, or of its class if that is an object."""
    function = innermost(program)
    return function.name if isinstance(function, Native) else _own_name(function)


def _label_of_callable(function: Any) -> Label:
    name = _own_name(function)
    if not isinstance(function, types.FunctionType):
        method = inspect.getattr_static(type(function), "__call__", None)
        if not isinstance(method, types.FunctionType):
            return Label(name)
        label = _label_of_callable(method)
        return label._replace(name=name, parameters=label.parameters[1:])
    # A decorator's wrapper goes by the line and the parameters of the function that it wraps.
    if isinstance(original := inspect.unwrap(function), types.FunctionType):
        function = original
    code = function.__code__
    variadic = "args"
    if code.co_flags & inspect.CO_VARARGS:
        variadic = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
    return Label(
        name,
        Span(code.co_filename, code.co_firstlineno),
        code.co_varnames[: code.co_argcount],
        variadic,
    )


def accepts(program: Any, keyword: str) -> bool:
    """Whether the program's innermost function may take a keyword argument of this name."""
    function = inspect.unwrap(innermost(program))
    if not isinstance(function, types.FunctionType):
        return keyword in label_of(function).parameters
    code = function.__code__
    names = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    return keyword in names or bool(code.co_flags & inspect.CO_VARKEYWORDS)


def is_variadic(program: Any) -> bool:
    """Whether the program may take more positional arguments than its label names."""
    function = innermost(program)
    function = inspect.unwrap(function) if inspect.isfunction(function) else None
    return not inspect.isfunction(function) or bool(function.__code__.co_flags & inspect.CO_VARARGS)


def _is_ours(function: Any) -> bool:
    return inspect.isfunction(function) and str(function.__module__).startswith("loopgrad.")


def label_of(program: Any) -> Label:
    if isinstance(program, Native):
        return Label(program.name, program.span, program.parameters)
    if isinstance(program, MlirFunction):
        return Label(f"@{program.name}")
    if (inner := _wrapped(program)) is None:
        return _label_of_callable(program)
    label = label_of(inner)
    if _is_program(program):
        kind = type(program).__name__
        name = _TRANSFORMS.get(kind, kind.lower())
        if getattr(program, "with_value", False):
            name = f"value_and_{name}"
        parameters = _OWN_PARAMETERS.get(kind, label.parameters)
        return label._replace(name=f"{name}({label.name})", parameters=parameters)
    if isinstance(program, types.MethodType):
        name = f"{_own_name(program.__self__)}.{label.name}"
        return label._replace(name=name, parameters=label.parameters[1:])
    if (
        isinstance(program, functools.partial)
        and _is_ours(inner)
        and (held := _bound_functions(program))
    ):
        # A helper of `lg.vjp` or `lg.check_grad` goes by the user's function that it was given.
        first = label_of(held[0])
        label = label._replace(name=f"{label.name.lstrip('_')}({first.name})", span=first.span)
    if isinstance(program, functools.partial | Specified):
        return label._replace(parameters=label.parameters[len(program.args) :])
    return label
