"""What a trace takes from outside: arguments, globals, closure variables and attributes.

Each is reached by a path from the call. Arrays and numbers become inputs of the compiled function,
and the rest is assumed. A generated function follows the paths again at each call: it checks the
assumptions and collects the inputs, so a changed global gives the new result.
"""

from __future__ import annotations

import builtins
import enum
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import _programs, _tree
from loopgrad.errors import CompileError
from loopgrad.frontend import forms
from loopgrad.frontend.frames import Closure, Partial
from loopgrad.frontend.source import definition_of
from loopgrad.frontend.storage import Storage
from loopgrad.frontend.trace import Trace
from loopgrad.frontend.values import FUNCTIONS, PYTHON_ELEMENTS, Array, Scalar, element_for
from loopgrad.ir.index import fits
from loopgrad.ir.types import array_type, named

Binder = Callable[[Any, tuple[Any, ...], dict[str, Any]], list[Any] | None]
"""Takes the program and its arguments. Gives the inputs, or None if an assumption does not hold."""

LIBRARIES = (
    "numpy",
    "math",
    "builtins",
    "scipy",
    "operator",
    "_operator",
    "itertools",
    "functools",
    "_functools",
    "copy",
)
_MAX_NESTING = 100
_MAX_VALUES = 50_000
_BY_VALUE = (str, bytes, range, slice, complex, np.dtype)


def library_of(value: Any) -> str:
    name = (
        value.__name__
        if isinstance(value, types.ModuleType)
        else getattr(value, "__module__", None)
    )
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_known(function: Any) -> bool:
    try:
        return function in FUNCTIONS or function in _programs.NATIVE
    except TypeError:
        return False


@dataclass(eq=False)
class Foreign:
    """One of the user's own objects. Only its attributes can be used."""

    _real: Any
    _is_plain = True

    def __bool__(self) -> bool:
        kind = type(self._real)
        if hasattr(kind, "__bool__") or hasattr(kind, "__len__"):
            self._refuse()
        return True

    def _refuse(self, *_: Any) -> Any:
        raise CompileError(
            f"an object of type {type(self._real).__name__} cannot be used this way in compiled code",
            "pass arrays, numbers, and tuples, lists or dicts of them; of other objects, read attributes",
        )

    __eq__ = __ne__ = __iter__ = __getitem__ = __len__ = __array__ = __format__ = _refuse
    __hash__ = _refuse


@dataclass(eq=False)
class Input:
    variable: str
    storage: Storage | None = None
    first: ir.Value | None = None


class Guards:
    def __init__(self, trace: Trace, entry: ir.Block, history: dict[str, Any]) -> None:
        self._trace, self._entry = trace, entry
        self._history = history
        """The value that each captured number had in earlier traces."""
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {"same": forms.is_same}
        self._by_path: dict[str, Any] = {}
        self._seen: dict[int, tuple[str, str, Any, Any]] = {}
        """For each object with an identity: its variable, its path, itself and its traced form."""
        self.inputs: list[Input] = []
        self.containers: list[tuple[str, Any, Any]] = []
        """The lists and dicts among the arguments: a variable, the traced one and its first content."""

    def _constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return None")

    def _input(self, variable: str, type_: ir.Type) -> ir.Value:
        self.inputs.append(Input(variable))
        return self._entry.add_argument(type_, ir.Location.unknown())

    def capture(
        self, value: Any, source: str, path: str, *, mode: str = "captured", depth: int = 0
    ) -> Any:
        """A value as the trace sees it. `source` is the code that gets it, and `path` names it.

        An "argument" number is an input, a "fixed" one is assumed, and a "captured" one is assumed
        until it has been seen to change.
        """
        if path in self._by_path:
            return self._by_path[path]
        if depth > _MAX_NESTING or len(self._by_path) > _MAX_VALUES:
            raise CompileError(
                f"the arguments and globals nest more than {_MAX_NESTING} deep, or hold more than {_MAX_VALUES:,} values",
                "put long lists of numbers into arrays",
            )
        variable = f"v{len(self._lines)}"
        self._lines.append(f"{variable} = {source}")
        if type(value) in PYTHON_ELEMENTS or isinstance(value, np.number | np.bool_):
            found = self._number(value, variable, path, mode)
        elif id(value) in self._seen:
            self._require(f"{variable} is {self._seen[id(value)][0]}")
            found = self._seen[id(value)][3]
        else:
            found = self._object(value, variable, path, mode, depth)
        self._by_path[path] = found
        return found

    def _number(self, value: Any, variable: str, path: str, mode: str) -> Any:
        weak = type(value) in PYTHON_ELEMENTS
        varies = mode == "argument" or (
            mode == "captured" and not forms.is_same(self._history.setdefault(path, value), value)
        )
        too_large = type(value) is int and not fits((value, value))
        if not varies or too_large or path in self._trace.static:
            self._require(f"same({variable}, {self._constant(value)})")
            return value
        self._require(f"type({variable}) is {self._constant(type(value))}")
        if type(value) is int:
            self._require(f"{-(2**63)} <= {variable} < {2**63}")
        element = PYTHON_ELEMENTS[type(value)] if weak else element_for(value.dtype)
        return Scalar(self._input(variable, named(element)), weak, frozenset([path]))

    def _array(self, value: Any, variable: str) -> Array:
        if type(value) not in (np.ndarray, np.memmap):
            raise CompileError(
                f"a {type(value).__name__} is not supported", "convert it with `np.asarray`"
            )
        described = f"{variable}.dtype == {self._constant(value.dtype)} and {variable}.shape == {value.shape}"
        self._require(f"type({variable}) is {self._constant(type(value))} and {described}")
        first = self._input(variable, array_type(value.shape, element_for(value.dtype)))
        storage = Storage(first)
        storage.birth, storage.region, storage.state = 0, None, storage.state._replace(time=0)
        self.inputs[-1].storage, self.inputs[-1].first = storage, first
        return Array(storage)

    def _container(self, value: Any, variable: str, path: str, mode: str, depth: int) -> Any:
        keys, kind = _tree.keys(value), type(value)
        shape = (
            f"list({variable}) == {self._constant(keys)}"
            if isinstance(value, dict)
            else f"len({variable}) == {len(keys)}"
        )
        self._require(f"type({variable}) is {self._constant(kind)} and {shape}")
        mode = "fixed" if isinstance(value, _programs.PROGRAMS) else mode
        children = [
            self.capture(
                value[k],
                f"{variable}[{self._constant(k)}]",
                f"{path}[{k!r}]",
                mode=mode,
                depth=depth + 1,
            )
            for k in keys
        ]
        made = _tree.build(kind, keys, children)
        if not isinstance(made, tuple):
            slot = self._trace.container(made, (path,))
            slot.birth = 0
            self._trace.announce(slot.key, slot, outermost=True)
            if mode == "argument":
                self.containers.append((variable, made, made.copy()))
            else:
                slot.refusal = "compiled code cannot change a global or captured list or dict"
        return made

    def _function(self, value: types.FunctionType, variable: str, path: str) -> Closure:
        code, scope = self._constant(value.__code__), self._constant(value.__globals__)
        self._require(f"{variable}.__code__ is {code} and {variable}.__globals__ is {scope}")
        return Closure(definition_of(value), value)

    def _object(self, value: Any, variable: str, path: str, mode: str, depth: int) -> Any:
        def part(name: str, mode: str = "captured") -> Any:
            return self.capture(
                getattr(value, name),
                f"{variable}.{name}",
                f"{path}.{name}",
                mode=mode,
                depth=depth + 1,
            )

        if isinstance(value, _BY_VALUE + (set, frozenset)):
            copy = frozenset(value) if isinstance(value, set) else value
            self._require(
                f"type({variable}) is {self._constant(type(value))} and {variable} == {self._constant(copy)}"
            )
            return copy
        fixed = (
            value is None
            or value is ...
            or isinstance(value, type | enum.Enum | types.ModuleType | np.ufunc)
        )
        is_ours = isinstance(
            value, _programs.Staged | functools.partial | np.ndarray | types.MethodType
        )
        from_library = (
            not is_ours
            and callable(value)
            and (
                is_known(value)
                or library_of(value) in LIBRARIES
                or isinstance(value, types.BuiltinFunctionType)
            )
        )
        if isinstance(value, np.ndarray):
            found: Any = self._array(value, variable)
        elif _tree.is_container(value):
            found = self._container(value, variable, path, mode, depth)
            if isinstance(value, tuple):
                return found
        elif fixed or from_library:
            self._require(f"{variable} is {self._constant(value)}")
            found = value
            if value is None:
                return None
        else:
            self._require(f"type({variable}) is {self._constant(type(value))}")
            if isinstance(value, types.FunctionType):
                found = self._function(value, variable, path)
            elif isinstance(value, _programs.Staged):
                found = part("_program", "fixed")
            elif isinstance(value, types.MethodType):
                found = Partial(part("__func__"), (part("__self__"),), {})
            elif isinstance(value, functools.partial):
                found = Partial(part("func"), part("args"), part("keywords"))
            else:
                found = Foreign(value)
        self._seen[id(value)] = variable, path, value, found
        return found

    def keywords(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        self._require(f"list(kwargs) == {list(kwargs)!r}" if kwargs else "not kwargs")
        paths = {name: f"kwargs[{name!r}]" for name in kwargs}
        return {
            name: self.capture(kwargs[name], path, path, mode="argument")
            for name, path in paths.items()
        }

    def member(self, owner: Any, code: str, value: Any) -> Any:
        """Something reached from an object that was captured before, such as `.name`."""
        if (
            id(owner) not in self._seen
        ):  # It cannot have come from the call, so it is always this one.
            self._seen[id(owner)] = self._constant(owner), f"<{id(owner)}>", owner, owner
        variable, path, _, _ = self._seen[id(owner)]
        return self.capture(value, variable + code, path + code)

    def pin(self, value: Any) -> Any:
        """The real object, which must be the very same at each call."""
        if not isinstance(value, Foreign):
            return value
        self._require(f"{self._seen[id(value._real)][0]} is {self._constant(value._real)}")
        return value._real

    def outer_name(self, function: types.FunctionType, name: str) -> Any:
        """A function's closure variable, global or builtin. A KeyError if it has none of the name."""
        free = function.__code__.co_freevars
        if name in free:
            number = free.index(name)
            try:
                value = (function.__closure__ or ())[number].cell_contents
            except ValueError:
                raise KeyError(name) from None
            return self.member(function, f".__closure__[{number}].cell_contents", value)
        scope = function.__globals__
        if name in scope:
            return self.member(scope, f"[{name!r}]", scope[name])
        if f"<{id(scope)}> lacks {name}" not in self._by_path:
            self._by_path[f"<{id(scope)}> lacks {name}"] = None
            self._require(f"{name!r} not in {self._constant(scope)}")
        return vars(builtins)[name]

    def binder(self, extra: list[str]) -> Binder:
        """The generated function. After the inputs, it gives the values of the `extra` variables."""
        listed = ", ".join([*(each.variable for each in self.inputs), *extra])
        body = "\n".join(f"        {line}" for line in (*self._lines, f"return [{listed}]"))
        code = f"def bind(program, args, kwargs):\n    try:\n{body}\n    except (LookupError, AttributeError, ValueError):\n        return None"
        scope = dict(self._constants)
        exec(compile(code, "<loopgrad guards>", "exec"), scope)
        found: Binder = scope["bind"]
        return found
