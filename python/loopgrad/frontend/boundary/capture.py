"""Capturing a value from outside a trace, by its kind. Numbers and arrays go to `inputs`."""

from __future__ import annotations

import functools
import types
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import numpy as np
from mlir import ir

from loopgrad import staging
from loopgrad.dtypes import I64, is_number
from loopgrad.errors import CompileError, Error, Span
from loopgrad.frontend.boundary import long_lists, objects
from loopgrad.frontend.boundary.binder import Change
from loopgrad.frontend.boundary.inputs import Inputs
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.boundary.places import Place, Role
from loopgrad.frontend.library.callbacks import Vectorized, python_function_of
from loopgrad.frontend.library.records import is_sparse
from loopgrad.frontend.syntax.frames import Partial, RealFunction
from loopgrad.frontend.tracer import foreign_arrays
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import TooLarge, Trace, prefer_static
from loopgrad.frontend.tracer.values import PYTHON_ELEMENTS, element_for
from loopgrad.runtime import generators, stacking
from loopgrad.runtime.device.arrays import DeviceArray, adopt, is_foreign_array
from loopgrad.staging.arguments import STATIC, ArgumentSpec, Specified, spec_at
from loopgrad.staging.assumptions import Assumption, History
from loopgrad.staging.extents import ExtentPolicy
from loopgrad.staging.identity import Label, label_of, name_of
from loopgrad.support import trees

if TYPE_CHECKING:
    from loopgrad.frontend.boundary.guards import Guards

MAX_NESTING = 100
MAX_VALUES = 50_000


class Captured(NamedTuple):
    place: Place
    real: Any
    traced: Any


class ContainerArgument(NamedTuple):
    """A list, dict or object from outside, which the function may change or return."""

    place: Place
    traced: Any
    first: Any
    """A copy of `traced` as it was on entry, or None for an object."""


class Capture(Inputs):
    def __init__(
        self,
        trace: Trace,
        entry: ir.Block,
        history: History,
        policy: ExtentPolicy,
        static_spans: Mapping[Hashable, Span | None],
    ) -> None:
        super().__init__(trace, entry, history, policy, static_spans)
        self._by_path: dict[str, Any] = {}
        self._by_id: dict[int, Captured] = {}
        """The objects whose identity matters."""
        self.containers: list[ContainerArgument] = []
        self.held: list[ContainerArgument] = []
        """The objects, and their lists and dicts. Those that a call needs join `containers`."""
        self.stacked: list[long_lists.StackedList] = []
        self.tails: dict[int, tuple[Place, list[Any]]] = {}
        """For the id of each real list that is only appended to, its place and the new items."""
        self._proxies: dict[int, Foreign] = {}
        self._bit_generators: list[tuple[Place, Any, str]] = []
        """For each random generator: its place, its bit generator, and the code that gives that."""

    def integer_inputs(self) -> dict[ir.Value, Any]:
        """The content, in the present call, of each array of integers or booleans so far."""
        arrays = (x for x in self._by_id.values() if isinstance(x.real, np.ndarray))
        return {x.traced.storage.initial: x.real for x in arrays if x.real.dtype.kind in "biu"}

    def _capture(self, value: Any, place: Place) -> Any:
        """What the trace uses in place of `value`."""
        if place.path in self._by_path:
            return self._by_path[place.path]
        if place.depth > MAX_NESTING or len(self._by_path) > MAX_VALUES:
            raise TooLarge(
                f"the arguments and globals nest more than {MAX_NESTING} deep, or hold more than "
                f"{MAX_VALUES:,} values",
                "put long lists of numbers into arrays",
            )
        found = self._by_path[place.path] = self._value(value, place)
        return found

    def _value(self, value: Any, place: Place) -> Any:
        script = self.script
        if id(value) in self.tails:  # The list is read after all.
            prefer_static(frozenset([(list, self.tails[id(value)][0].path)]))
        if earlier := self._by_id.get(id(value)):
            problem = f"is no longer the same object as {earlier.place}"
            condition = f"{place.code} is {earlier.place.code}"
            self._require(condition, Assumption.ALIASING, place, problem)
            return earlier.traced
        if isinstance(value, np.ufunc) and (function := python_function_of(value)):
            self._require_is(place, value)
            root = Place(script.constant(function), f"<{id(function)}>", place.kind, place.name)
            inner = self._capture(function, root)
            return Vectorized(inner, lambda each: np.frompyfunc(each, value.nin, value.nout))
        if isinstance(value, objects.BY_IDENTITY) or objects.is_library_function(value):
            self._require_is(place, value)
            if objects.has_state(value):
                state = f"{script.constant(objects.state_of)}({script.constant(value)})"
                condition = f"{state} == {script.constant(objects.state_of(value))}"
                self._require(condition, Assumption.CONSTANT, place, "was changed in place")
            return value
        place = script.assign(place)
        if type(value) in PYTHON_ELEMENTS or is_number(value):
            return self._number(value, place)
        self._require_type(place, type(value))
        if isinstance(value, objects.BY_VALUE):
            self._require_identical(Assumption.CONSTANT, place, Change("", value, place.code))
            return frozenset(value) if isinstance(value, set) else value
        found = self._object(value, place)
        if not isinstance(value, tuple):
            self._by_id[id(value)] = Captured(place, value, found)
        return found

    def _object(self, value: Any, place: Place) -> Any:
        def part(name: str, role: Role = Role.CAPTURED) -> Any:
            return self._capture(getattr(value, name), place.attribute(f".{name}", role))

        def wrapped(name: str, role: Role = Role.CAPTURED) -> Any:
            """As `part`, for a function that the user knows by its wrapper's name."""
            inner = place.attribute(f".{name}", role).called(place.kind, place.name)
            return self._capture(getattr(value, name), inner)

        if isinstance(value, np.ndarray | DeviceArray):
            return self._array(value, place)
        if is_foreign_array(value):
            return self._foreign_array(value, place)
        if type(value) is list and place.role is not Role.FIXED and place.spec == STATIC:
            if form := long_lists.form_of(value, place, self._policy):
                return self._stacked(value, place, form)
        if trees.is_container(value):
            return self._container(value, place)
        if is_sparse(value):
            from loopgrad.frontend.boundary import sparse  # It imports SciPy.

            assume = functools.partial(self._require_equal, place)
            side = functools.partial(self._side, value.shape, place)
            return sparse.capture(value, place, self._history, self._policy, part, assume, side)
        if isinstance(value, types.FunctionType):
            self._require_is(place, value.__code__, ".__code__")
            condition = f"{place.code}.__globals__ is {self.script.constant(value.__globals__)}"
            self._require(condition, Assumption.CONSTANT, place, "has other globals")
            return RealFunction(value)
        if isinstance(value, staging.Staged):
            return wrapped("_program", Role.FIXED)
        if isinstance(value, Specified):
            return self._specified(value, wrapped("function"), place)
        if objects.is_generator(value):
            return self._generator(value, place)
        if objects.is_method_of_data(value):
            return getattr(part("__self__"), part("__name__"))
        if isinstance(value, types.MethodType):
            function = wrapped("__func__")
            owner = place.attribute(".__self__").called("object", "self")
            return Partial(function, (self._capture(value.__self__, owner),), {})
        if isinstance(value, functools.partial):
            return Partial(wrapped("func"), part("args"), part("keywords"))
        if isinstance(value, np.vectorize):
            options = {name: part(name, Role.FIXED) for name in ("otypes", "excluded", "signature")}
            return Vectorized(wrapped("pyfunc"), functools.partial(np.vectorize, **options))
        return self._proxy(value, place)

    def _generator(self, value: Any, place: Place) -> Any:
        """A random generator. Its state is an input, which the code updates."""
        from loopgrad.frontend.library.random.numpy import Stream

        script, bits = self.script, generators.bits_of(value)
        own = f"{script.constant(generators.bits_of)}({place.code})"
        self._require_type(place._replace(code=own), type(bits))
        for other, its, code in self._bit_generators:
            if its is bits:
                raise CompileError(
                    f"{place} and {other} share a bit generator", "use only one of them"
                )
            problem = f"now shares a bit generator with {other}"
            self._require(f"{own} is not {code}", Assumption.ALIASING, place, problem)
        self._bit_generators.append((place, bits, own))
        code = f"{script.constant(generators.State.of)}({place.code})"
        state = place._replace(code=code, path=f"{place.path}.state")
        first = self._input(state, I64, generators.read(value).shape)
        storage = Storage(first, I64, outermost=True)
        self.inputs[-1].storage, self.inputs[-1].first = storage, first
        return Stream(type(value), generators.engine_of(value), storage)

    def _proxy(self, real: Any, place: Place) -> Foreign:
        if id(real) not in self._proxies:
            self._proxies[id(real)] = Foreign(real, place.path, cast("Guards", self))
            self.held.append(ContainerArgument(place, self._proxies[id(real)], None))
        return self._proxies[id(real)]

    def _specified(self, value: Specified, function: Any, place: Place) -> Any:
        code, show = f"{place.code}.spec", functools.partial(_show_spec, label_of(value.function))
        change = Change("its argument specification", value.spec, code, show)
        condition = f"{code} == {self.script.constant(value.spec)}"
        self._require(condition, Assumption.ARGUMENT_SPEC, place, change)
        bound = self.script.assign(place.attribute(".args"))
        self._require_length(bound, len(value.args))
        args = [
            self._capture(
                x, bound.item(k, str(k), bound.role)._replace(spec=spec_at(value.spec, k))
            )
            for k, x in enumerate(value.args)
        ]
        return Partial(function, tuple(args), {})

    def _foreign_array(self, value: Any, place: Place) -> Any:
        """Another library's array. If it cannot be borrowed, its attributes can still be used."""
        try:
            array = adopt(value)
            element_for(array.dtype)
        except (BufferError, Error) as error:
            found = self._proxy(value, place)
            found._shown += f", which cannot be borrowed ({str(error).splitlines()[0]}),"
            return found
        borrowed = place._replace(code=f"{self.script.constant(adopt)}({place.code})")
        traced = self._array(array, self.script.assign(borrowed))
        foreign_arrays.note(value, traced)
        return traced

    def _item_place(self, container: Any, place: Place, key: Any, role: Role) -> Place:
        item = place.item(key, self.script.constant(key), role)
        if not (fields := getattr(type(container), "_fields", ())):
            return item
        if not isinstance(container, staging.Program):
            return item.called(place.kind, f"{place.name}.{fields[key]}")
        if fields[key] == "function":
            is_root = place.kind == "function"
            return item.called(place.kind, name_of(container) if is_root else place.name)
        return item.called("option", fields[key])

    def _stacked(self, value: list[Any], place: Place, form: stacking.Form) -> list[Any]:
        script = self.script
        code = f"{script.constant(stacking.try_stack)}({script.constant(form)}, {place.code})"
        whole = script.assign(place._replace(code=code))
        problem = "no longer holds items of the same types and shapes"
        self._require(whole.code, Assumption.STRUCTURE, place, problem)
        copy = place.called("stacked copy of", place.name)
        parts = (
            (x, copy._replace(code=f"{whole.code}[{k}]", path=f"{place.path}[:]#{k}"))
            for k, x in enumerate(stacking.stack(form, value))
        )
        arrays = [
            self._array(x, script.assign(own), self.symbols.of_column(own, x.shape))
            for x, own in parts
        ]
        made = [long_lists.as_tensor_list(form, value[0], arrays)]
        self.stacked.append(long_lists.StackedList(place, value, form, made[0].token))
        slot = self._trace.container(made, (place.path,), outermost=True)
        slot.refusal = long_lists.refuse_change
        if place.role is not Role.CAPTURED:
            given = self.containers if place.role is Role.ARGUMENT else self.held
            given.append(ContainerArgument(place, made, made.copy()))
        return made

    def _container(self, value: Any, place: Place) -> Any:
        keys = trees.keys(value)
        if isinstance(value, dict):
            change = Change("keys", keys, f"list({place.code})")
            self._require_identical(Assumption.STRUCTURE, place, change)
        else:
            self._require_length(place, len(keys))
        role = Role.FIXED if isinstance(value, staging.Program) else place.role
        children = [self._capture(value[k], self._item_place(value, place, k, role)) for k in keys]
        made = trees.build(type(value), keys, children)
        if not isinstance(made, tuple):
            slot = self._trace.container(made, (place.path,), outermost=True)
            if role is Role.ARGUMENT:
                self.containers.append(ContainerArgument(place, made, made.copy()))
            elif role is Role.ATTRIBUTE:
                self.held.append(ContainerArgument(place, made, made.copy()))
            else:
                slot.refusal = _refuse_change
        return made


def _show_spec(label: Label, spec: ArgumentSpec) -> str:
    frozen = [label.argument(k) for k, each in enumerate(spec) if each.is_frozen]
    shown = [f"frozen {', '.join(frozen) or 'nothing'}"]
    for k, each in enumerate(spec):
        if each.symbols:
            shown.append(f"{label.argument(k)}[{', '.join(x or '_' for x in each.symbols)}]")
    return f"({', '.join(shown)})"


def _refuse_change() -> NoReturn:
    raise CompileError(
        "compiled code cannot change a global or captured list or dict",
        "change a copy of it, or pass it as an argument",
    )
