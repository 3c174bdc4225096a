"""What a trace reads from outside: arguments, globals, closure variables and attributes.

Each is reached by a path from the call. Arrays and numbers become inputs of the compiled function,
and everything else is assumed not to change. At each call the binder follows the paths again: it
checks the assumptions and collects the inputs, so a changed global gives the new result.
"""

from __future__ import annotations

import builtins
import keyword
import sys
import types
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary import long_lists
from loopgrad.frontend.boundary.binder import Binder, Change
from loopgrad.frontend.boundary.capture import Capture, Captured, ContainerArgument
from loopgrad.frontend.boundary.objects import LIBRARIES, is_method_of_generator
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.boundary.places import Place, Role
from loopgrad.frontend.syntax.frames import Closure
from loopgrad.frontend.syntax.source import library_of
from loopgrad.frontend.tracer.complex_values import ComplexArray
from loopgrad.frontend.tracer.trace import refuse
from loopgrad.frontend.tracer.values import Traced
from loopgrad.runtime.stacking import is_apart
from loopgrad.staging.arguments import STATIC, ArraySpec, Specified, spec_at
from loopgrad.staging.assumptions import Assumption
from loopgrad.staging.identity import Label, name_of
from loopgrad.support import trees
from loopgrad.support.attributes import own_names


class Guards(Capture):
    needs_distinct_containers = False
    """Whether the trace assumes that distinct lists, dicts and objects stay distinct."""
    assigns_attributes = computes_attributes = False
    """Whether it assigns to a real object, and whether it has run a real object's `__getattr__`."""

    # Where paths start.

    def call(
        self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any], label: Label
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """A call as the trace sees it. The first argument's arrays are the first inputs."""
        count = Place("args", "args", "number of positional arguments", "")
        change = Change("", len(args), "len(args)")
        self._require(f"len(args) == {len(args)}", Assumption.STRUCTURE, count, change)
        names = Place("kwargs", "kwargs", "keyword arguments", "")
        condition = f"list(kwargs) == {list(kwargs)!r}" if kwargs else "not kwargs"
        change = Change("", list(kwargs), "list(kwargs)")
        self._require(condition, Assumption.STRUCTURE, names, change)

        def argument(value: Any, path: str, name: str, spec: ArraySpec = STATIC) -> Any:
            return self._capture(value, Place(path, path, "argument", name, Role.ARGUMENT, spec))

        spec = program.spec[len(program.args) :] if isinstance(program, Specified) else ()
        positional = [
            argument(x, f"args[{k}]", label.argument(k), spec_at(spec, k))
            for k, x in enumerate(args)
        ]
        keywords = {name: argument(x, f"kwargs[{name!r}]", name) for name, x in kwargs.items()}
        root = Place("program", "program", "function", name_of(program))
        return self._capture(program, root), positional, keywords

    def _place_of(self, owner: Any) -> Place:
        if id(owner) not in self._by_id:
            # No path from the call leads to it, so it is the same object at every call.
            is_named = isinstance(owner, type | types.ModuleType | types.FunctionType)
            name = (owner if is_named else type(owner)).__name__
            place = Place(self.script.constant(owner), f"<{id(owner)}>", "object", name)
            self._by_id[id(owner)] = Captured(place, owner, owner)
        return self._by_id[id(owner)].place

    def member(self, owner: Any, step: str, value: Any, role: Role = Role.CAPTURED) -> Any:
        """Capture `value`, which a step such as `.name` reaches from a real object."""
        base = self._place_of(owner)
        name = ("self" if base.kind == "function" else base.name) + step
        return self._capture(value, base.attribute(step, role).called("attribute", name))

    def attribute(self, real: Any, name: str) -> Any:
        """Capture an attribute of one of the user's objects."""
        is_name = name.isidentifier() and not keyword.iskeyword(name)
        step = f".{name}" if is_name else f".__dict__[{name!r}]"
        return self.member(real, step, getattr(real, name), Role.ATTRIBUTE)

    def tail(self, real: Any, name: str) -> list[Any] | None:
        """An empty list that collects what is appended to an attribute, if nothing reads that.

        The real list's items and length are then no part of the trace.
        """
        items, place = getattr(real, name), self._place_of(real).attribute(f".{name}")
        if type(items) is not list or id(items) in self._by_id or not name.isidentifier():
            return None
        if id(items) not in self.tails:
            if (list, place.path) in self._trace.static:
                return None
            place, made = self.script.assign(place), list[Any]()
            self._require_type(place, list)
            self._trace.container(made, (place.path,), outermost=True)
            self.held.append(ContainerArgument(place, made, []))
            self.tails[id(items)] = place, made
        first, found = self.tails[id(items)]
        return found if first.path == place.path else None

    def proxy(self, real: Any) -> Foreign:
        """The proxy for a real object that the trace holds, such as a key of a dict."""
        return self._proxy(real, self._place_of(real))

    def default(self, function: types.FunctionType, name: str) -> Any:
        """The default value of a function's parameter."""
        keywords, code = function.__kwdefaults__ or {}, function.__code__
        if name in keywords:
            step, value = f".__kwdefaults__[{name!r}]", keywords[name]
        else:
            back = code.co_varnames.index(name) - code.co_argcount
            step, value = f".__defaults__[{back}]", (function.__defaults__ or ())[back]
        place = self._place_of(function).attribute(step)
        return self._capture(value, place.called("default of", name))

    def library_member(self, module: types.ModuleType, name: str) -> Any:
        """An attribute of a library's module, which a test or a plug-in may have replaced."""
        value = getattr(module, name)
        is_library = library_of(value) in (*LIBRARIES, "loopgrad") or value is NotImplemented
        if is_library and not is_method_of_generator(value):
            if not isinstance(value, np.ndarray | np.vectorize | staging.Staged):
                code, path = f"{self.script.constant(module)}.{name}", f"<{id(module)}>.{name}"
                self._require_is(Place(code, path, "attribute", f"{module.__name__}.{name}"), value)
                return value
        return self.member(module, f".{name}", value)

    def module(self, name: str) -> types.ModuleType:
        """A module that has been imported."""
        code = f"{self.script.constant(sys)}.modules[{name!r}]"
        self._require_is(Place(code, f"<module {name}>", "module", name), sys.modules[name])
        return sys.modules[name]

    def outer_name(self, function: types.FunctionType, name: str) -> Any:
        """A function's closure variable, global or builtin."""
        free, scope = function.__code__.co_freevars, function.__globals__
        if name in free:
            number = free.index(name)
            cell = (function.__closure__ or ())[number]
            if cell != types.CellType():
                place = self._place_of(function).attribute(f".__closure__[{number}].cell_contents")
                return self._capture(cell.cell_contents, place.called("closure variable", name))
        elif name in scope:
            return self._capture(scope[name], self._global(scope, name))
        elif hasattr(builtins, name):
            if library_of(function) == "loopgrad":
                return getattr(builtins, name)
            condition = f"{name!r} not in {self.script.constant(scope)}"
            place = self._global(scope, name)
            self._require(condition, Assumption.STRUCTURE, place, "now hides the builtin")
            return self.library_member(builtins, name)
        raise CompileError(f"the name `{name}` is not defined", "define or import it")

    def _global(self, scope: dict[str, Any], name: str) -> Place:
        code, path = f"{self.script.constant(scope)}[{name!r}]", f"<{id(scope)}>[{name!r}]"
        return Place(code, path, "global", name, depth=1)

    # Further assumptions.

    def has(self, owner: Any, name: str) -> bool:
        found, place = hasattr(owner, name), self._place_of(owner)
        problem = f"{'no longer has' if found else 'now has'} the attribute `{name}`"
        condition = f"hasattr({place.code}, {name!r}) is {found}"
        self._require(condition, Assumption.STRUCTURE, place, problem)
        return found

    def assume_not_held(self, real: Any, name: str) -> None:
        """Assume that an object has no attribute of this name, other than through its class."""
        if not hasattr(real, name):
            self.has(real, name)
        elif hasattr(real, "__dict__"):
            place = self._place_of(real)
            condition = f"{name!r} not in {place.code}.__dict__"
            self._require(condition, Assumption.STRUCTURE, place, f"now has the attribute `{name}`")

    def assume_attributes(self, real: Any) -> None:
        """Assume which attributes an object holds."""
        place, names = self._place_of(real), own_names(real)
        code = f"list({place.code}.__dict__)"
        if any(vars(base).get("__slots__") for base in type(real).__mro__) or not names:
            code = f"{self.script.constant(own_names)}({place.code})"
        self._require_identical(Assumption.STRUCTURE, place, Change("attributes", names, code))

    def assume_member(self, owner: type, name: str, value: Any) -> None:
        self._require_is(self._place_of(owner).attribute(f".{name}"), value)

    def pin(self, value: Any) -> Any:
        """The real object behind a traced one. It must be the very same object at each call."""
        if isinstance(value, Closure) and value.parent is None:
            real = value.original
        elif isinstance(value, Foreign):
            real = value._real
        else:
            return value
        self._require_is(self._place_of(real), real)
        return real

    def pin_wrapper(self, value: Any) -> Any:
        """As `pin`, for the compiled or vectorized function that a value stands for. Else None."""
        for each in self._by_id.values():
            if each.traced is value and isinstance(each.real, staging.Staged | np.vectorize):
                self._require_is(each.place, each.real)
                return each.real
        return None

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

    @property
    def bound_places(self) -> list[Place]:
        """What the binder returns: the inputs, and then the `containers`."""
        return [*(x.place for x in self.inputs), *(x.place for x in self.containers)]

    def _require_stacked_lists_apart(self) -> None:
        """A write to an input would not reach the copy of an array that shares its memory."""
        written = [x.place for x in self.inputs if x.storage and x.storage.must_be_apart]
        for each in self.stacked:
            for place in written if long_lists.holds_arrays(each.form) else ():
                condition = f"{self.script.constant(is_apart)}({place.code}, {each.place.code})"
                problem = f"is written in place, and may share memory with {each.place}"
                self._require(condition, Assumption.ALIASING, place, problem)

    def _require_complex_arrays_distinct(self) -> None:
        """Their inputs are new views, so `Preconditions` cannot tell that two are one array."""
        codes = [x.place.code for x in self._by_id.values() if isinstance(x.traced, ComplexArray)]
        if len(codes) > 1 and any(storage.must_be_apart for storage in self.complex_inputs):
            condition = f"len(set(map(id, [{', '.join(codes)}]))) == {len(codes)}"
            problem = "has one complex array in two places, which held two before"
            self._require(condition, Assumption.ALIASING, Place("", "<call>", "call", ""), problem)

    def binder(self) -> Binder:
        self._require_stacked_lists_apart()
        listed = [
            x.place.code
            for x in self._by_id.values()
            if isinstance(x.traced, list | dict) or id(x.real) in self._proxies
        ]
        listed += [place.code for place, _ in self.tails.values()]
        if self.needs_distinct_containers and len(listed) > 1:
            condition = f"len(set(map(id, [{', '.join(listed)}]))) == {len(listed)}"
            problem = "has one list, dict or object in two places, which held two before"
            self._require(condition, Assumption.ALIASING, Place("", "<call>", "call", ""), problem)
        self._require_complex_arrays_distinct()
        self.symbols.leave_out_fixed_calls(self.script)
        return self.script.finish([place.code for place in self.bound_places])
