"""What a trace takes from outside: arguments, globals, closure variables and attributes.

Each is reached by a path from the call. Arrays and numbers become inputs of the compiled function,
and the rest is assumed. A generated function follows the paths again at each call: it checks the
assumptions and collects the inputs, so a changed global gives the new result.
"""

from __future__ import annotations

import builtins
import enum
import functools
import pickle
import sys
import types
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from mlir import ir

from loopgrad import staging
from loopgrad.dtypes import is_number
from loopgrad.errors import CompileError, Error
from loopgrad.frontend.boundary.binder import Binder, Script
from loopgrad.frontend.library.callbacks import Vectorized, python_function_of
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.source import definition_of, library_of
from loopgrad.frontend.tracer import abstract_values, foreign_arrays
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import Trace, refuse
from loopgrad.frontend.tracer.values import (
    FUNCTIONS,
    PYTHON_ELEMENTS,
    Array,
    Scalar,
    Traced,
    check_plain,
    element_for,
    new_array,
    to_ir,
)
from loopgrad.ir import packed
from loopgrad.ir.index import HIGHEST, LOWEST
from loopgrad.ir.types import HALVES, array_type, named
from loopgrad.runtime.device.arrays import DeviceArray, adopt, is_foreign_array
from loopgrad.runtime.frozen import AnyLength, Frozen
from loopgrad.support import trees

__all__ = ["LIBRARIES", "Binder", "Foreign", "Guards", "is_known"]

LIBRARIES = frozenset(
    "numpy math builtins scipy operator _operator itertools functools _functools copy".split()
)
"""The packages whose functions are taken never to change, and whose source is not traced."""
MAX_NESTING = 100
MAX_VALUES = 50_000
_MAX_CONSTANT = 64  # The elements of an argument that can be taken as a constant.
_BY_VALUE = (str, bytes, range, slice, complex, np.dtype, set, frozenset)
_BY_IDENTITY = (types.NoneType, types.EllipsisType, type, enum.Enum, types.ModuleType, np.ufunc)
_STATELESS = (*_BY_IDENTITY, types.FunctionType)


def is_known(function: Any) -> bool:
    """Whether a call of it needs no source."""
    try:
        return function in FUNCTIONS or staging.is_native(function)
    except TypeError:
        return False


class Foreign:
    """One of the user's own objects. Only its attributes can be used."""

    _is_plain = True

    def __init__(self, real: Any) -> None:
        self._real, self._shown = real, f"an object of type {type(real).__name__}"

    def __bool__(self) -> bool:
        kind = type(self._real)
        if hasattr(kind, "__bool__") or hasattr(kind, "__len__"):
            self._refuse()
        return True

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise CompileError(
            f"{self._shown} cannot be used this way in compiled code",
            "pass arrays, numbers, and tuples, lists or dicts of them; of other objects, use the "
            "attributes and methods",
        )

    __eq__ = __ne__ = __hash__ = __str__ = __format__ = __array__ = _refuse
    __iter__ = __getitem__ = __setitem__ = __len__ = _refuse


class _Role(enum.Enum):
    ARGUMENT = "a number is an input, and a list or dict can be changed"
    CAPTURED = "a number is assumed until it has been seen to change"
    FIXED = "a number is assumed"


class _Place(NamedTuple):
    """Where a value is found at each call."""

    code: str
    """The binder's expression for it."""
    path: str
    """Its name, which is the same in every trace."""
    role: _Role = _Role.CAPTURED
    depth: int = 0

    def then(self, step: str, role: _Role = _Role.CAPTURED, *, code: str = "") -> _Place:
        return _Place(self.code + (code or step), self.path + step, role, self.depth + 1)


class _Seen(NamedTuple):
    place: _Place
    real: Any
    traced: Any


@dataclass(eq=False)
class Input:
    variable: str
    path: str
    storage: Storage | None = None
    first: ir.Value | None = None


class Given(NamedTuple):
    """A list or dict among the arguments."""

    variable: str
    traced: Any
    first: Any
    path: str


class Guards:
    def __init__(self, trace: Trace, entry: ir.Block, history: dict[str, Any]) -> None:
        self._trace, self._entry, self._script = trace, entry, Script()
        self._history = history
        """The value that each captured number had in earlier traces."""
        self._by_path: dict[str, Any] = {}
        self._seen: dict[int, _Seen] = {}
        """The objects that have an identity."""
        self.keeps_apart = False
        self.has_device_arrays = False
        self.inputs: list[Input] = []
        self.containers: list[Given] = []

    # Where paths start.

    def call(
        self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """A call as the trace sees it. The first argument's arrays are the first inputs."""
        self._script.require(f"len(args) == {len(args)}")
        self._script.require(f"list(kwargs) == {list(kwargs)!r}" if kwargs else "not kwargs")

        def argument(value: Any, path: str) -> Any:
            return self._capture(value, _Place(path, path, _Role.ARGUMENT))

        given = [argument(value, f"args[{k}]") for k, value in enumerate(args)]
        keywords = {name: argument(value, f"kwargs[{name!r}]") for name, value in kwargs.items()}
        return self._capture(program, _Place("program", "program")), given, keywords

    def _place_of(self, owner: Any) -> _Place:
        if id(owner) not in self._seen:
            # It cannot have come from the call, so it is always this one.
            place = _Place(self._script.constant(owner), f"<{id(owner)}>")
            self._seen[id(owner)] = _Seen(place, owner, owner)
        return self._seen[id(owner)].place

    def member(self, owner: Any, step: str, value: Any) -> Any:
        """What a step such as `.name` reaches from a real object."""
        return self._capture(value, self._place_of(owner).then(step))

    def library_member(self, module: types.ModuleType, name: str) -> Any:
        """An attribute of a library's module, which a test or a plug-in may have replaced."""
        value = getattr(module, name)
        if library_of(value) in (*LIBRARIES, "loopgrad") or value is NotImplemented:
            if not isinstance(value, np.ndarray | np.vectorize | staging.Staged):
                self._script.require_is(f"{self._script.constant(module)}.{name}", value)
                return value
        return self.member(module, f".{name}", value)

    def module(self, name: str) -> types.ModuleType:
        """A module that has been imported."""
        self._script.require_is(
            f"{self._script.constant(sys)}.modules[{name!r}]", sys.modules[name]
        )
        return sys.modules[name]

    def outer_name(self, function: types.FunctionType, name: str) -> Any:
        """A function's closure variable, global or builtin."""
        free, scope = function.__code__.co_freevars, function.__globals__
        if name in free:
            number = free.index(name)
            cell = (function.__closure__ or ())[number]
            if cell != types.CellType():
                return self.member(
                    function, f".__closure__[{number}].cell_contents", cell.cell_contents
                )
        elif name in scope:
            place = _Place(self._script.constant(scope), f"<{id(scope)}>")
            return self._capture(scope[name], place.then(f"[{name!r}]"))
        elif hasattr(builtins, name):
            if library_of(function) == "loopgrad":
                return getattr(builtins, name)
            self._script.require(f"{name!r} not in {self._script.constant(scope)}")
            return self.library_member(builtins, name)
        raise CompileError(f"the name `{name}` is not defined", "define or import it")

    # Further assumptions.

    def has(self, owner: Any, name: str) -> bool:
        found = hasattr(owner, name)
        self._script.require(f"hasattr({self._place_of(owner).code}, {name!r}) is {found}")
        return found

    def pin(self, value: Any) -> Any:
        """The real object, which must be the very same at each call."""
        if isinstance(value, Closure) and value.parent is None:
            real = value.original
        elif isinstance(value, Foreign):
            real = value._real
        else:
            return value
        self._script.require_is(self._place_of(real).code, real)
        return real

    def assume_outer_names(self, function: Any) -> None:
        """Assume the globals and closure variables of a function that is run rather than traced."""
        if not isinstance(function, types.FunctionType):
            return
        code = function.__code__
        for name in (*code.co_freevars, *(x for x in code.co_names if x in function.__globals__)):
            for leaf in trees.leaves(self.outer_name(function, name)):
                is_library = isinstance(leaf, types.ModuleType) and library_of(leaf) in LIBRARIES
                if (
                    isinstance(leaf, Traced | Foreign | Closure | types.ModuleType)
                    and not is_library
                ):
                    refuse(
                        leaf.origins if isinstance(leaf, Traced) else None,
                        f"{function.__qualname__} is not compiled, so it cannot read `{name}`",
                        "make the tuple in an ordinary function, which can",
                    )

    def keep_apart(self) -> None:
        """Assume that lists and dicts that are different objects now always are."""
        self.keeps_apart = True

    def binder(self, extra: list[str]) -> Binder:
        """The generated function. After the inputs, it gives the `extra` variables."""
        listed = [x.place.code for x in self._seen.values() if isinstance(x.traced, list | dict)]
        if self.keeps_apart and len(listed) > 1:
            self._script.require(f"len(set(map(id, [{', '.join(listed)}]))) == {len(listed)}")
        return self._script.finish([*(each.variable for each in self.inputs), *extra])

    # Each kind of value.

    def _capture(self, value: Any, place: _Place) -> Any:
        if place.path in self._by_path:
            return self._by_path[place.path]
        if place.depth > MAX_NESTING or len(self._by_path) > MAX_VALUES:
            raise CompileError(
                f"the arguments and globals nest more than {MAX_NESTING} deep, or hold more than "
                f"{MAX_VALUES:,} values",
                "put long lists of numbers into arrays",
            )
        found = self._by_path[place.path] = self._value(value, place)
        return found

    def _value(self, value: Any, place: _Place) -> Any:
        script = self._script
        if id(value) in self._seen:
            seen = self._seen[id(value)]
            script.require(f"{place.code} is {seen.place.code}")
            return seen.traced
        if isinstance(value, np.ufunc) and (function := python_function_of(value)):
            script.require_is(place.code, value)
            inner = self._capture(function, _Place(script.constant(function), f"<{id(function)}>"))
            return Vectorized(inner, lambda each: np.frompyfunc(each, value.nin, value.nout))
        if isinstance(value, _BY_IDENTITY) or _is_library_function(value):
            script.require_is(place.code, value)
            self._keep_state(value)
            return value
        place = place._replace(code=script.assign(place.code))
        if type(value) in PYTHON_ELEMENTS or is_number(value):
            return self._number(value, place)
        script.require_is(f"type({place.code})", type(value))
        if isinstance(value, _BY_VALUE):
            self._require_identical(place.code, value)
            return frozenset(value) if isinstance(value, set) else value
        found = self._object(value, place)
        if not isinstance(value, tuple):
            self._seen[id(value)] = _Seen(place, value, found)
        return found

    def _require_identical(self, code: str, value: Any) -> None:
        """Assume a constant. Where `==` says enough, it is much faster."""
        script = self._script
        if isinstance(value, set):
            code, value = f"list({code})", list(value)
        if all(type(x) is str for x in (value if isinstance(value, list) else [value])):
            script.require(f"{code} == {script.constant(value)}")
        else:
            script.require(
                f"{script.constant(abstract_values.is_identical)}({code}, {script.constant(value)})"
            )

    def _keep_state(self, function: Any) -> None:
        """Assume that a library's callable object, such as a polynomial, is not changed."""
        if (
            isinstance(function, _STATELESS)
            or is_known(function)
            or not hasattr(function, "__dict__")
        ):
            return
        if library_of(type(function)) in ("numpy", "scipy") and not hasattr(
            function, "__wrapped__"
        ):
            script = self._script
            state = f"{script.constant(_state_of)}({script.constant(function)})"
            script.require(f"{state} == {script.constant(_state_of(function))}")

    def _input(self, place: _Place, type_: ir.Type) -> ir.Value:
        """A scalar of 16 bits is passed in 32."""
        self.inputs.append(Input(place.code, place.path))
        is_half = str(type_) in HALVES
        found = self._entry.add_argument(named("f32") if is_half else type_, ir.Location.unknown())
        with self._trace.b.prologue():
            return self._trace.b.convert(found, str(type_)) if is_half else found

    def _varies(self, number: Any, place: _Place) -> bool:
        if place.path in self._trace.static or place.role is _Role.FIXED:
            return False
        if type(number) is int and not LOWEST <= number <= HIGHEST:
            return False
        if place.role is _Role.ARGUMENT:
            return True
        return not abstract_values.is_same(self._history.setdefault(place.path, number), number)

    def _number(self, value: Any, place: _Place) -> Any:
        script, variable, kind = self._script, place.code, type(value)
        if not self._varies(value, place):
            constant, same = script.constant(value), script.constant(abstract_values.is_same)
            script.require(f"{variable} is {constant} or {same}({variable}, {constant})")
            return value
        script.require_is(f"type({variable})", kind)
        if kind is int:
            script.require(f"{LOWEST} <= {variable} <= {HIGHEST}")
        weak = kind in PYTHON_ELEMENTS
        element = PYTHON_ELEMENTS[kind] if weak else element_for(value.dtype)
        return Scalar(self._input(place, named(element)), weak, frozenset([place.path]))

    def _object(self, value: Any, place: _Place) -> Any:
        def part(name: str, role: _Role = _Role.CAPTURED) -> Any:
            return self._capture(getattr(value, name), place.then(f".{name}", role))

        if isinstance(value, np.ndarray | DeviceArray):
            return self._array(value, place)
        if is_foreign_array(value):
            return self._adopted(value, place)
        if trees.is_container(value):
            return self._container(value, place)
        if isinstance(value, types.FunctionType):
            self._script.require_is(f"{place.code}.__code__", value.__code__)
            self._script.require_is(f"{place.code}.__globals__", value.__globals__)
            return Closure(definition_of(value), value)
        if isinstance(value, staging.Staged):
            return part("_program", _Role.FIXED)
        if isinstance(value, types.MethodType):
            return Partial(part("__func__"), (part("__self__"),), {})
        if isinstance(value, functools.partial):
            return Partial(part("func"), part("args"), part("keywords"))
        if isinstance(value, np.vectorize):
            options = {
                name: part(name, _Role.FIXED) for name in ("otypes", "excluded", "signature")
            }
            return Vectorized(part("pyfunc"), functools.partial(np.vectorize, **options))
        if _is_method_of_data(value):
            return getattr(part("__self__"), part("__name__"))
        return Foreign(value)

    def _adopted(self, value: Any, place: _Place) -> Any:
        """Another library's array. If it cannot be borrowed, its attributes can still be used."""
        try:
            array = adopt(value)
            element_for(array.dtype)
        except (BufferError, Error) as error:
            found = Foreign(value)
            found._shown += f", which cannot be borrowed ({str(error).splitlines()[0]}),"
            return found
        code = self._script.assign(f"{self._script.constant(adopt)}({place.code})")
        traced = self._array(array, place._replace(code=code))
        foreign_arrays.note(value, traced)
        return traced

    def _array(self, value: Any, place: _Place) -> Array:
        check_plain(value, DeviceArray, Frozen, AnyLength)
        self._script.require(f"{place.code}.dtype == {self._script.constant(value.dtype)}")
        shape = (None,) if isinstance(value, AnyLength) else value.shape
        if None not in shape:
            self._script.require(f"{place.code}.shape == {shape}")
        if place.path in self._trace.static:
            return self._constant_array(value, place)
        if isinstance(value, Frozen):
            packed.freeze(self._entry.owner.operation, len(self.inputs))
        first = self._input(place, array_type(shape, element_for(value.dtype)))
        storage = Storage(first, outermost=True)
        self.has_device_arrays |= isinstance(value, DeviceArray)
        if isinstance(value, np.ndarray) and value.size <= _MAX_CONSTANT:
            self._trace.small_arguments[storage] = place.path
        self.inputs[-1].storage, self.inputs[-1].first = storage, first
        return Array(storage)

    def _constant_array(self, value: Any, place: _Place) -> Array:
        self._script.require(f"{place.code}.tobytes() == {self._script.constant(value.tobytes())}")
        found = new_array(to_ir(np.asarray(value)))
        found.storage.refusal = CompileError(
            "this array decides a shape, so it cannot be written", "write to a copy of it"
        )
        return found

    def _container(self, value: Any, place: _Place) -> Any:
        script, keys = self._script, trees.keys(value)
        if isinstance(value, dict):
            self._require_identical(f"list({place.code})", keys)
        else:
            script.require(f"len({place.code}) == {len(keys)}")
        role = _Role.FIXED if isinstance(value, staging.Program) else place.role
        children = [
            self._capture(value[k], place.then(f"[{k!r}]", role, code=f"[{script.constant(k)}]"))
            for k in keys
        ]
        made = trees.build(type(value), keys, children)
        if not isinstance(made, tuple):
            slot = self._trace.container(made, (place.path,), outermost=True)
            if role is _Role.ARGUMENT:
                self.containers.append(Given(place.code, made, made.copy(), place.path))
            else:
                slot.refusal = _refuse_change
        return made


def _refuse_change() -> NoReturn:
    raise CompileError(
        "compiled code cannot change a global or captured list or dict",
        "change a copy of it, or pass it as an argument",
    )


def _state_of(value: Any) -> bytes | None:
    """None for an object that holds the user's functions, which compiled code cannot call."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def _is_method_of_data(value: Any) -> bool:
    is_builtin = isinstance(value, types.BuiltinMethodType)
    return is_builtin and isinstance(value.__self__, list | dict | np.ndarray)


def _is_library_function(value: Any) -> bool:
    holds_values = (staging.Staged, functools.partial, types.MethodType, np.vectorize)
    if not callable(value) or isinstance(value, holds_values) or _is_method_of_data(value):
        return False
    is_builtin = isinstance(value, types.BuiltinFunctionType)
    return is_builtin or is_known(value) or _is_from_library(value)


def _is_from_library(value: Any) -> bool:
    is_users = library_of(value) == "builtins" and library_of(type(value)) != "builtins"
    return library_of(value) in LIBRARIES and not is_users
