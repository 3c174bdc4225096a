"""Checks that a `try` catches, as control flow.

An uncaught check aborts the call. A caught one is a branch instead: one arm leaves the block, as
`break` would, in a way that stands for that exception. The other arm holds all that follows the
check. A check can come in the middle of any operation, so that arm cannot be a callback. It stays
open, and the *scope* around the check merges it when the scope's code ends.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from mlir import ir

from loopgrad.errors import CompileError, ComplexEigenvalues, Span, UnitExtent
from loopgrad.frontend.control.branches import Arm, merge
from loopgrad.frontend.control.instances import Instance, kind_for
from loopgrad.frontend.syntax.frames import FIRST_ERROR, NORMAL, Cell, Frame, leaving, only
from loopgrad.frontend.tracer.merged_values import ANY, UNBOUND, Exit, Optional, Poison
from loopgrad.frontend.tracer.trace import Limitation, Signal, current, prefer_static

_MAX_OPEN_ARMS = 16


class Raised(Signal):
    """The path being traced has left its block, with an exception that is caught."""


class Site(NamedTuple):
    """A place that raises an exception. Each is a way of leaving a block."""

    error: type[BaseException]
    message: Any
    """A string, or the `Cell` with one that depends on run-time values."""
    span: Span | None


class _Handler(NamedTuple):
    classes: tuple[type, ...]
    loops: int
    """How many run-time loops were open when its `try` began."""
    message: Cell
    """That of the exception that it has caught, if it depends on run-time values."""
    is_reachable: bool = True


@dataclass
class _Scope:
    frame: Frame
    block: ir.Block
    """Where its code goes now."""
    is_dead: Callable[[Cell], bool] | None
    if_raised: Any
    value: Any
    arms: ExitStack = field(default_factory=ExitStack)
    depth: int = 0


class Catching:
    """The `try` statements in progress."""

    def __init__(self, frame: Callable[[], Frame]) -> None:
        self._frame = frame
        self.handlers: tuple[_Handler, ...] = ()
        self.sites: dict[Site, int] = {}
        """The way of leaving for each site."""
        self._details: dict[Cell, Instance] = {}
        """For each handler's message, what else its exceptions hold, in an attribute for each."""
        self._scopes: list[_Scope] = []
        self._loops: list[Hashable] = []

    @contextmanager
    def using(self, handlers: tuple[_Handler, ...]) -> Iterator[None]:
        trace, saved = current(), self.handlers

        def install(found: tuple[_Handler, ...]) -> None:
            self.handlers = found
            trace.catching = self if found else None
            trace.b.on_check = self._on_check if found else None

        install(handlers)
        try:
            yield
        finally:
            install(saved)

    def catch(self, classes: tuple[type, ...]) -> Any:
        """Turn the checks for these exceptions into control flow."""
        if not classes:
            return self.using(self.handlers)
        message = Cell("an exception's message", ANY, place=current().spans[-1:])
        self._details[message] = kind_for(types.SimpleNamespace)()
        return self.using((*self.handlers, _Handler(classes, len(self._loops), message)))

    def keep_details(self, site: Site, error: BaseException) -> None:
        """Pass an exception's arguments and attributes to its handler."""
        content = error.args, current().register(dict(vars(error)))
        self._details[site.message].write(f"{site.error.__name__} at {site.span}", content)

    def exception(self, site: Site) -> BaseException:
        """The exception that a handler has caught. Its class's `__init__` has run already."""
        made = site.error.__new__(site.error)
        if not isinstance(site.message, Cell):
            made.args = (site.message,) if site.message else ()
            return made
        kept = self._details[site.message].read(f"{site.error.__name__} at {site.span}")
        if kept is UNBOUND:
            made.args = (site.message.get(),)
        else:
            content = kept.value if isinstance(kept, Optional) else kept
            if isinstance(content, Poison):
                raise CompileError(
                    f"this exception holds {content.conflict.first}, which a handler cannot read",
                    "give it only numbers, arrays and strings, and containers and objects of them",
                )
            made.args, attributes = content
            vars(made).update(attributes)
        return made

    def message_cell(self, error: type[BaseException]) -> Cell | None:
        """Where the handler that would catch an exception here reads its message."""
        matching = [each for each in self.handlers if issubclass(error, each.classes)]
        is_caught = matching and matching[-1].is_reachable and self.can_split
        return matching[-1].message if is_caught else None

    def suspended(self) -> Any:
        """Trace a function of its own, which cannot leave for a handler outside it."""
        return self.using(tuple(each._replace(is_reachable=False) for each in self.handlers))

    @contextmanager
    def in_loop(self, key: Hashable) -> Iterator[None]:
        """If an exception leaves this run-time loop, the trace restarts with `key` static.

        The key is None if the loop can exit early anyway.
        """
        self._loops.append(key)
        try:
            yield
        finally:
            self._loops.pop()

    def scope(
        self,
        code: Callable[[], Any],
        is_dead: Callable[[Cell], bool] | None = None,
        if_raised: Any = ANY,
    ) -> Any:
        """Run `code`, and merge the paths that its caught checks have split off."""
        if not self.handlers:
            return code()
        block = current().b.ip.block
        scope = _Scope(self._frame(), block, is_dead, if_raised, if_raised)
        self._scopes.append(scope)
        try:
            with scope.arms:
                try:
                    scope.value = code()
                except Raised:
                    pass
        finally:
            self._scopes.pop()
        return scope.value

    @property
    def is_deep(self) -> bool:
        """Whether the innermost scope should end soon, so that branches do not nest too deep."""
        return bool(self.handlers and self._scopes) and self._scopes[-1].depth > _MAX_OPEN_ARMS

    def _on_check(self, holds: ir.Value, error: type[BaseException], message: Any) -> Any:
        """Handle a check if it is caught. Otherwise return the message for it to abort with."""
        trace = current()
        matching = [each for each in self.handlers if issubclass(error, each.classes)]
        if not matching or error in (UnitExtent, ComplexEigenvalues):
            return message
        if isinstance(message, Limitation) or not (matching[-1].is_reachable and self.can_split):
            return message + "\nCompiled code cannot catch this error here."
        prefer_static(frozenset(filter(None, self._loops[matching[-1].loops :])))
        site = Site(error, message, trace.spans[-1] if trace.spans else None)
        way = self.sites.setdefault(site, FIRST_ERROR + len(self.sites))
        self._split(holds, leaving(way))
        return None

    def propagate(self, state: Exit) -> None:
        """Go on with an expression, on the paths where a call or a branch did not raise."""
        b, errors = current().b, frozenset(way for way in state.ways if way >= FIRST_ERROR)
        if errors == state.ways:
            self._leave(state)
        if errors:
            self._split(b.compare("lt", state.code, FIRST_ERROR), only(state, errors))

    @contextmanager
    def within_expression(self) -> Iterator[None]:
        """As `propagate`, around a branch that is only a part of a statement."""
        cell = self._frame().exit
        before = cell.state.value
        yield
        if (state := cell.get()) is not before and max(state.ways) >= FIRST_ERROR:
            self.propagate(state)
            cell.set(leaving(NORMAL))

    @property
    def can_split(self) -> bool:
        """Whether code now goes straight into a scope, and not into a block of some array op."""
        return bool(self._scopes) and self._scopes[-1].block == current().b.ip.block

    def _leave(self, state: Exit) -> NoReturn:
        self._scopes[-1].frame.exit.set(state)
        raise Raised

    def _split(self, holds: ir.Value, otherwise: Exit) -> None:
        scope = self._scopes[-1]
        if current().b.known(holds) is not None:
            self._leave(otherwise)

        @contextmanager
        def remainder() -> Iterator[None]:
            rest, failed = Arm(None), Arm(None)
            with failed.inside():
                scope.frame.exit.set(otherwise)
                failed.ends = [scope.if_raised]
            with rest.inside():
                scope.block, scope.depth = rest.region.block, scope.depth + 1
                yield
                rest.ends = [scope.value]
            scope.value = merge([rest, failed], holds, None, scope.is_dead)

        scope.arms.enter_context(remainder())
