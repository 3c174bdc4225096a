"""Variables, calls in progress, and functions as the interpreter sees them."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from loopgrad.errors import CompileError, Span
from loopgrad.frontend.syntax.desugaring import desugared
from loopgrad.frontend.syntax.liveness import Liveness, parameters_of, yields
from loopgrad.frontend.syntax.source import Definition, definition_of, library_of
from loopgrad.frontend.tracer.merged_values import ANY, UNBOUND, Exit
from loopgrad.frontend.tracer.trace import Container, current

NORMAL, CONTINUE, BREAK, RETURN, FIRST_ERROR = range(5)
"""The ways in which control can leave a block. Each caught exception has a number of its own."""


def leaving(way: int) -> Exit:
    return Exit(frozenset([way]))


def only(state: Exit, ways: frozenset[int]) -> Exit:
    """A state, on the paths that have left in these ways."""
    return Exit(ways, state.code if len(ways) > 1 else None)


@dataclass(eq=False)
class Binding:
    value: Any
    last_read: int = -1


class Cell:
    """The storage for one variable. Regions record and undo changes to it."""

    def __init__(
        self,
        name: str,
        value: Any = UNBOUND,
        *,
        place: Sequence[Span] = (),
        owner: Container | None = None,
    ) -> None:
        """A hidden variable, such as an iterator's position, is identified by its `place`.

        An attribute is as old as its `owner`, whenever the trace first meets it.
        """
        trace = current()
        self.name = name
        self.birth = owner.birth if owner else trace.tick()
        site = (*place, trace.number_here()) if place else ()
        self.key: Hashable = (
            (owner.key, name) if owner else (trace.path, trace.iterations, name, *site)
        )
        self.last_write = -1
        self.state = Binding(value)
        trace.announce(self.key, self, owner.region if owner else trace.innermost)

    def get(self) -> Any:
        trace = current()
        self.state.last_read = trace.tick()
        if trace.is_early:
            trace.read_early.append(self)
        return self.state.value

    def set(self, value: Any) -> None:
        self.last_write = current().tick()
        current().assign(self, Binding(value))


def value_of(slot: Cell | Container) -> Any:
    return slot.get() if isinstance(slot, Cell) else slot.state


def set_value(slot: Cell | Container, value: Any) -> None:
    if isinstance(slot, Cell):
        slot.set(value)
    elif not isinstance(value, list | dict):
        raise CompileError(
            "a run-time loop or branch changes the keys of a dict, or the kind of an item of a "
            "list or dict",
            "give it all its keys beforehand, and keep each item's shape the same",
        )
    else:
        current().assign(slot, value)


@dataclass(eq=False)
class Closure:
    """A function's syntax tree, with the frame that it was defined in, if that was traced."""

    node: Definition
    original: FunctionType
    """The real Python function: this one, or the one whose body defines it."""
    parent: Frame | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    _shown = "a function"

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    @property
    def is_ours(self) -> bool:
        """Whether it is loopgrad's own. Errors inside it point at the user's call."""
        return library_of(self.original) == "loopgrad"

    @property
    def _is_plain(self) -> bool:
        return self.parent is None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return current().call(self, args, kwargs)


class RealFunction(Closure):
    """A function from outside the trace. Its source is needed only once it is traced."""

    def __init__(self, original: FunctionType) -> None:
        self.original, self.defaults = original, {}

    @functools.cached_property
    def node(self) -> Definition:  # type: ignore[override]
        return definition_of(self.original)


@dataclass(eq=False)
class Partial:
    """A functools.partial, or a bound method."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    _shown = "a function"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return current().call(self.function, (*self.args, *args), self.kwargs | kwargs)


@functools.lru_cache(maxsize=4096)
def analyse(node: Definition) -> tuple[list[ast.stmt], Liveness]:
    """A function's statements, ending in a return, and its liveness."""
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        body = [*desugared(node.body), ast.copy_location(ast.Return(None), node.body[-1])]
    return body, Liveness(body, parameters_of(node))


@functools.lru_cache(maxsize=4096)
def is_generator(node: Definition) -> bool:
    return isinstance(node, ast.FunctionDef) and yields(node.body)


class Consumer(NamedTuple):
    """The loop that goes through a generator, or the `with` block that it manages."""

    take: Callable[[Any], Any]
    """Traces the body for an item. Returns whether to go on or, if it `throws`, its `Exit`."""
    may_stop: bool
    throws: bool
    """Whether the body's exceptions are raised at the `yield`."""
    is_dead: Callable[[Cell], bool]
    """Whether a variable of its frame is dead between items, and after the last one."""


class Frame:
    def __init__(self, function: Closure, arguments: dict[str, Any]) -> None:
        self.function = function
        self.body, self.liveness = analyse(function.node)
        self.cells = {
            name: Cell(name, arguments.get(name, UNBOUND)) for name in sorted(self.liveness.locals)
        }
        if keywords := function.node.args.kwarg:
            current().register(arguments[keywords.arg])
        self.exit = Cell("<exit>", leaving(NORMAL))
        self.result = Cell("the return value", ANY)
        self.loops: list[ast.stmt] = []
        self.consumer: Consumer | None = None
        self.handled: Any = None
        """The exception that a bare `raise` raises again."""

    def find(self, name: str) -> Cell | None:
        """Look up a variable in this frame, and then in the enclosing ones."""
        if name in self.liveness.globals:
            return None
        parent = self.function.parent
        return self.cells.get(name) or (parent.find(name) if parent else None)

    def is_dead(self, cell: Cell, following: frozenset[str]) -> bool:
        """Whether a variable is dead. `following` names what is live if the block ends normally."""
        name, liveness, ways = cell.name, self.liveness, self.exit.state.value.ways
        if self.cells.get(name) is not cell:
            return self.consumer is not None and self.consumer.is_dead(cell)
        if name in liveness.captured or name in liveness.rescued:
            return False
        return not (
            (NORMAL in ways and name in following)
            or (CONTINUE in ways and name in liveness.at_head[self.loops[-1]])
            or (BREAK in ways and name in liveness.after[self.loops[-1]])
        )
