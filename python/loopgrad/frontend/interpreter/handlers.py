"""Executing `try` and `with`. `control/exceptions.py` turns the checks inside them into exits."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.control.exceptions import Site
from loopgrad.frontend.control.generators import Generator
from loopgrad.frontend.control.instances import Attributes
from loopgrad.frontend.interpreter.yielding import Yielding
from loopgrad.frontend.syntax import liveness
from loopgrad.frontend.syntax.frames import (
    FIRST_ERROR,
    NORMAL,
    Cell,
    Closure,
    Partial,
    leaving,
    only,
)
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.dispatch import implements
from loopgrad.frontend.tracer.merged_values import ANY, UNBOUND, Exit
from loopgrad.frontend.tracer.objects import Reference
from loopgrad.support.attributes import is_plain_class

_Code = Callable[[], Any]


@dataclass
class _Suppress:
    """A context manager that at most swallows some exceptions."""

    classes: tuple[type, ...]
    value: Any = None


@dataclass
class _FromGenerator:
    """What a function under `@contextlib.contextmanager` returns."""

    generator: Generator


@implements(np.errstate)
def _errstate(**settings: Any) -> _Suppress:
    """It may silence warnings, which compiled code never gives anyway."""
    if any(each not in ("ignore", "warn") for each in settings.values()):
        raise CompileError(
            "compiled code cannot turn floating-point warnings into errors or calls",
            "test the result with `np.isfinite`, and `raise`",
        )
    return _Suppress(())


@implements(contextlib.suppress)
def _suppress(*exceptions: type) -> _Suppress:
    return _Suppress(exceptions)


@implements(staging.native(contextlib.nullcontext))
def _nullcontext(enter_result: Any = None) -> _Suppress:
    return _Suppress((), enter_result)


@implements(staging.native(type(contextlib.contextmanager(lambda: iter(()))())))
def _from_generator(function: Any, args: Any, kwargs: Any) -> _FromGenerator:
    return _FromGenerator(function(*args, **kwargs))


def _may_swallow(method: Any) -> bool:
    """Whether an `__exit__` may return a true value."""
    while isinstance(method, Partial):
        method = method.function
    if not isinstance(method, Closure):
        return False
    return isinstance(method.node, ast.Lambda) or any(
        isinstance(node, ast.Return)
        and node.value is not None
        and not (isinstance(node.value, ast.Constant) and not node.value.value)
        for node in liveness.in_scope(method.node.body)
    )


def _needs_the_exception(handler: ast.ExceptHandler) -> bool:
    return handler.name in liveness.read(*handler.body) or any(
        isinstance(node, ast.Raise) and node.exc is None for node in liveness.in_scope(handler.body)
    )


class Handlers(Yielding):
    def _sites(self, classes: tuple[type, ...] = (BaseException,)) -> dict[int, Site]:
        """The exceptions of these classes with which control may have left the current block."""
        return {
            way: site
            for site, way in self.catching.sites.items()
            if way in self.ways and issubclass(site.error, classes)
        }

    def _dispatch(
        self, node: ast.stmt, cases: Sequence[tuple[frozenset[int], _Code]], otherwise: _Code
    ) -> None:
        """Resume with a case's code on the paths that left the block in one of its ways."""
        b, frame, state = self.trace.b, self.frame, self.frame.exit.get()
        if not cases:
            otherwise()
            return
        (ways, code), *later = cases

        def following() -> liveness.Names:
            return frame.liveness.after[node]

        def handle() -> None:
            frame.exit.set(leaving(NORMAL))
            frame.result.set(ANY)
            self.unless_left(code, following)

        def go_on() -> None:
            frame.exit.set(only(state, state.ways - ways))
            self._dispatch(node, later, otherwise)

        if state.ways <= ways:
            handle()
        else:
            holds = functools.reduce(b.either, (b.compare("eq", state.code, x) for x in ways))
            self.choose((holds, None), [handle, go_on], following)

    def _finally(self, node: ast.stmt, code: _Code) -> None:
        """Run `code` however the block was left, and then go on leaving in that way."""
        frame = self.frame
        state, result = frame.exit.get(), frame.result.get()

        def go_on_leaving() -> None:
            frame.exit.set(state)
            frame.result.set(result)

        frame.exit.set(leaving(NORMAL))
        frame.result.set(ANY)
        for each in (code, go_on_leaving):
            self.unless_left(each, lambda: frame.liveness.after[node])

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None and self.frame.handled:
            self._raise_again(self.frame.handled)
        super()._Raise(node)

    def _raise_again(self, site: Site) -> NoReturn:
        if site.span:
            self.trace.locate(site.span)
        self.raise_(self.catching.exception(site))

    # `try`.

    def _classes(self, handler: ast.ExceptHandler) -> tuple[type, ...]:
        found = BaseException if handler.type is None else self.value(handler.type)
        classes = found if isinstance(found, tuple) else (found,)
        if not all(isinstance(x, type) and issubclass(x, BaseException) for x in classes):
            raise TypeError("`except` needs a class of exceptions, or a tuple of them")
        return classes

    def _handle(self, handler: ast.ExceptHandler, site: Site | None) -> None:
        frame = self.frame
        if handler.name and site:
            self.assign_name(handler.name, self.catching.exception(site))
        saved, frame.handled = frame.handled, site
        try:
            self.block(handler.body)
        finally:
            frame.handled = saved
        if handler.name and site:
            self.assign_name(handler.name, UNBOUND)

    def _Try(self, node: ast.Try) -> None:
        classes = [self._classes(handler) for handler in node.handlers]
        with self.catching.catch(sum(classes, ())):
            self.block(node.body)
        cases: list[tuple[frozenset[int], _Code]] = []
        taken: set[int] = set()
        for handler, own in zip(node.handlers, classes, strict=True):
            sites = {way: site for way, site in self._sites(own).items() if way not in taken}
            taken |= sites.keys()
            handle = functools.partial(self._handle, handler)
            if _needs_the_exception(handler):
                cases += [(frozenset([k]), functools.partial(handle, x)) for k, x in sites.items()]
            elif sites:
                cases.append((frozenset(sites), functools.partial(handle, None)))
        self._dispatch(node, cases, lambda: self.block(node.orelse))
        if node.finalbody:
            self._finally(node, lambda: self.block(node.finalbody))

    # `with`.

    def _With(self, node: ast.With, number: int = 0) -> None:
        if number == len(node.items):
            return self.block(node.body)
        item = node.items[number]

        def inside(value: Any) -> None:
            def code() -> None:
                if item.optional_vars:
                    self.assign(item.optional_vars, value)
                self._With(node, number + 1)

            self.unless_left(code, lambda: self.frame.liveness.after[node])

        manager = self.value(item.context_expr)
        self.locate(item.context_expr)
        if isinstance(manager, _Suppress):
            with self.catching.catch(manager.classes):
                inside(manager.value)
            ways = frozenset(self._sites(manager.classes))
            self._dispatch(node, [(ways, lambda: None)] if ways else [], lambda: None)
        elif isinstance(manager, _FromGenerator):
            self._with_generator(manager.generator, inside)
        else:
            self._with_methods(node, manager, inside)

    def _with_methods(self, node: ast.With, manager: Any, inside: Callable[[Any], None]) -> None:
        if isinstance(manager, Attributes) and not is_plain_class(manager.real_class):
            raise CompileError(
                f"`with` is not supported for {manager._shown}", "move it outside compiled code"
            )
        enter, leave = (self.attribute(manager, name) for name in ("__enter__", "__exit__"))
        value = self.call(enter, (), {})
        swallows = isinstance(manager, Reference) or _may_swallow(leave)
        with self.catching.catch((BaseException,) if swallows else ()):
            inside(value)

        def handle(site: Site) -> None:
            self.locate(node)
            found = self.call(leave, (site.error, self.catching.exception(site), None), {})
            arms = [lambda: None, lambda: self._raise_again(site)]
            self.choose(self.truth_of(found), arms, lambda: self.frame.liveness.after[node])

        cases = [(frozenset([k]), functools.partial(handle, x)) for k, x in self._sites().items()]
        self.locate(node)
        self._dispatch(
            node, cases, lambda: self._finally(node, lambda: self.call(leave, (None,) * 3, {}))
        )

    def _with_generator(self, generator: Generator, inside: Callable[[Any], None]) -> None:
        """The block runs at the `yield`, and its exceptions are raised there."""
        frame, b = self.frame, self.trace.b
        has_run = Cell("whether a context manager has yielded", False, place=self.trace.spans[-1:])

        def at_yield(value: Any) -> Exit:
            b.check(b.negate(truth(has_run.get())), RuntimeError, "generator didn't stop")
            has_run.set(True)
            inside(value)
            state: Exit = frame.exit.get()
            for way in sorted(state.ways):
                if way >= FIRST_ERROR:
                    self.resume(way)
            return state

        self.consume(generator.whole, at_yield, may_stop=False, throws=True)
        with self.catching.suspended():
            b.check(truth(has_run.get()), RuntimeError, "generator didn't yield")
