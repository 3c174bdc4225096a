"""Executing statements.

After a `break`, `continue` or `return` under a run-time condition, the frame's exit is a run-time
value, and the statements that follow run in a branch on it.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

from loopgrad.errors import CompileError, Span
from loopgrad.frontend.control import lists
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.exceptions import Site
from loopgrad.frontend.control.generators import has_generator
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import (
    for_each_key,
    for_each_label,
    for_each_object,
    is_run_time_key,
)
from loopgrad.frontend.foreign import messages
from loopgrad.frontend.interpreter.expressions import Condition
from loopgrad.frontend.interpreter.operators import OPERATORS, Operators, apply
from loopgrad.frontend.library.native import materialize, materialize_all
from loopgrad.frontend.library.numpy import conversion
from loopgrad.frontend.syntax.frames import (
    BREAK,
    CONTINUE,
    NORMAL,
    RETURN,
    Closure,
    Consumer,
    Frame,
    leaving,
    only,
)
from loopgrad.frontend.syntax.liveness import Names
from loopgrad.frontend.tracer import hints
from loopgrad.frontend.tracer.complex_values import parts_of, require_stays_real
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.merged_values import ANY, UNBOUND, Choice, Exit
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.text import Text
from loopgrad.frontend.tracer.trace import MAX_CALL_DEPTH, Limitation, Signal, natively
from loopgrad.frontend.tracer.values import Array, Scalar

_INSTEAD = {
    "TryStar": ("`except*`", "catch one exception at a time, with `except`"),
    "ClassDef": ("`class`", "define the class outside the compiled function"),
}


def _import(name: str) -> None:
    importlib.import_module(name)
    conversion.register_scalar_types()  # This may have been the first import of ml_dtypes.


_NEW_KEY = Limitation(
    "the dict has no such key, and compiled code cannot add one that depends on run-time data"
)


class Statements(Operators):
    def run(
        self, function: Closure, arguments: dict[str, Any], consumer: Consumer | None = None
    ) -> Any:
        trace, catching = self.trace, self.catching
        outer: Any = getattr(self, "frame", None)
        if len(trace.path) >= MAX_CALL_DEPTH:
            trace.too_deep(f"calls are nested more than {MAX_CALL_DEPTH} deep")
        saved, depth = (trace.path, trace.b.location), len(trace.spans)
        trace.path += ((trace.spans[-1] if trace.spans else None, function.node),)
        if not function.is_ours:
            trace.spans.append(Span(function.original.__code__.co_filename, function.node.lineno))
        frame = self.frame = Frame(function, arguments)
        frame.consumer = consumer
        is_cut_off = catching.handlers and not catching.can_split
        try:
            with catching.suspended() if is_cut_off else nullcontext():
                self.block(frame.body)
        except CompileError as error:
            error.trace = error.trace or tuple(trace.spans)
            raise
        finally:
            self.frame, (trace.path, trace.b.location) = outer, saved
            del trace.spans[depth:]
        if catching.handlers:
            catching.propagate(frame.exit.get())
        return frame.result.get()

    # Blocks.

    @property
    def ways(self) -> frozenset[int]:
        """The ways in which control may have left the current block."""
        found: frozenset[int] = self.frame.exit.state.value.ways
        return found

    def choose(
        self,
        condition: Condition,
        arms: Sequence[Callable[[], Any]],
        following: Callable[[], Names],
    ) -> Any:
        """Branch between blocks. `following` returns what is live if an arm ends normally."""
        frame = self.frame
        return branch(*condition, arms, lambda cell: frame.is_dead(cell, following()))

    def unless_left(self, code: Callable[[], Any], following: Callable[[], Names]) -> Any:
        """Run `code` on the paths that have not left the block. On the others, return False."""
        frame, state = self.frame, self.frame.exit.get()

        def scoped() -> Any:
            return self.catching.scope(code, lambda cell: frame.is_dead(cell, following()), False)

        if state.ways == {NORMAL} or NORMAL not in state.ways:
            return NORMAL in state.ways and scoped()

        def go_on() -> Any:
            frame.exit.set(leaving(NORMAL))
            frame.result.set(ANY)
            return scoped()

        def skip() -> bool:
            frame.exit.set(only(state, state.ways - {NORMAL}))
            return False

        return self.choose(
            (self.trace.b.compare("eq", state.code, NORMAL), None), [go_on, skip], following
        )

    def resume(self, way: int) -> None:
        """Resume normal execution on the paths that left the block in this way."""
        b, state = self.trace.b, self.frame.exit.get()
        if way in state.ways:
            ways = state.ways - {way} | {NORMAL}
            code = (
                b.select(b.compare("eq", state.code, way), NORMAL, state.code)
                if len(ways) > 1
                else None
            )
            self.frame.exit.set(Exit(ways, code))

    def block(self, statements: Sequence[ast.stmt]) -> None:
        position = 0

        def run_until_exit() -> bool:
            nonlocal position
            while position < len(statements) and self.ways == {NORMAL}:
                position += 1
                self.statement(statements[position - 1])
                if self.catching.is_deep:
                    break
            return False

        while position < len(statements) and NORMAL in self.ways:
            self.unless_left(
                run_until_exit, lambda: self.frame.liveness.after[statements[position - 1]]
            )

    def statement(self, node: ast.stmt) -> None:
        self.locate(node)
        kind = "For" if isinstance(node, ast.For) else type(node).__name__
        try:
            getattr(self, f"_{kind}", self._unsupported)(node)
        except (CompileError, Signal, MemoryError):
            raise
        except OverflowError as error:  # A constant does not fit its type.
            self.trace.fail(OverflowError, str(error))
        except Exception as error:
            raise hints.explain(error) from error

    def _unsupported(self, node: ast.stmt) -> None:
        name, hint = _INSTEAD.get(type(node).__name__, ("this statement", "move it outside"))
        raise CompileError(f"{name} is not supported in compiled code", hint)

    # Assignment.

    def _set_item(self, owner: Any, key: Any, value: Any) -> None:
        # Evaluating the value or the key may have turned a list into a tensor list.
        owner = materialize(owner)
        if isinstance(owner, Reference):
            for_each_object(owner, lambda each: self._set_item(each, key, value))
            return None
        if isinstance(owner, list) and isinstance(key, Scalar | Array):
            return lists.set_item(owner, key, value)
        if isinstance(owner, list | dict):
            self.trace.mutate(owner)
        if isinstance(owner, Array):
            value = materialize_all(value)
            if not self.is_in_our_code:
                require_stays_real(owner, value)
        natively(
            operator.setitem, owner, key, materialize(value) if isinstance(key, slice) else value
        )

    def _for_each_key(self, target: ast.Subscript, change: Callable[[Any, Any], None]) -> None:
        """Change an item, whose key may depend on the path, or be a run-time number."""
        owner, key = self.value(target.value), self.value(target.slice, or_choice=True)
        self.locate(target)
        if isinstance(key, Choice):
            for_each_label(key, functools.partial(change, owner))
        elif is_run_time_key(owner, key):
            missing = functools.partial(self.trace.fail, KeyError, _NEW_KEY)
            for_each_key(owner, key, functools.partial(change, owner), missing)
        else:
            change(owner, key)

    def _unpack(self, targets: Sequence[ast.expr], value: Any) -> list[Any]:
        value = materialize(value)
        star = next((k for k, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if isinstance(value, Object | Reference) or has_generator([value]):
            value = materialize(self.call(list, (value,), {}))
        if isinstance(value, GrownList) and star is None and not isinstance(value.length, int):
            fits = self.trace.b.index.compare("eq", value.length, len(targets))
            self.trace.b.check(fits, ValueError, f"expected {len(targets)} values to unpack")
            return [*map(value.at, range(len(targets)))]
        items = list(value)
        if star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - star - 1)
            items[star:end] = [self.trace.register(items[star:end])]
        if len(items) != len(targets):
            raise CompileError(
                f"{len(items)} values cannot be unpacked into {len(targets)} names",
                "make the numbers agree",
            )
        return items

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.assign_name(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self.locate(target)
            for inner, item in zip(target.elts, self._unpack(target.elts, value), strict=True):
                self.assign(inner.value if isinstance(inner, ast.Starred) else inner, item)
        elif isinstance(target, ast.Subscript):
            self._for_each_key(target, lambda owner, key: self._set_item(owner, key, value))
        else:
            assert isinstance(target, ast.Attribute)
            owner = self.value(target.value)
            self.locate(target)
            if isinstance(owner, Array) and target.attr in ("real", "imag"):
                return self._set_item(getattr(owner, target.attr), ..., value)
            self.setattr(owner, target.attr, value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.raw(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.raw(node.value))

    def _update(self, node: ast.AugAssign, old: Any) -> Any:
        """The new value of the target of `+=` or the like; `old` if that changed in place."""
        name, used, other = OPERATORS[type(node.op)], materialize(old), self.value(node.value)
        self.locate(node)
        if isinstance(used, Array):
            METHODS["__inplace__"](name, used, other)
            if not self.is_in_our_code:
                require_stays_real(used, used)
            return used
        if isinstance(used, list | GrownList) and name == "add" and not isinstance(other, Array):
            lists.extend(used.target if isinstance(used, GrownList) else used, other)
            return old
        if isinstance(used, GrownList) and name == "mul":
            used = used.to_list("`*=`")
        if isinstance(used, list | dict) and not isinstance(other, Array):
            self.trace.mutate(used)
            apply(f"i{name}", used, other)
            return old
        found = self.special_method(used, f"i{name}", other)
        return self.operate(name, used, other) if found is NotImplemented else found

    def _update_attribute(self, node: ast.AugAssign, owner: Any) -> None:
        assert isinstance(node.target, ast.Attribute)
        self.locate(node.target)
        old = self.attribute(owner, node.target.attr)
        new = self._update(node, old)
        if new is not old or isinstance(owner, Object):
            self.setattr(owner, node.target.attr, new)

    def _update_item(self, node: ast.AugAssign, owner: Any, key: Any) -> None:
        old = self.get_item(owner, key)
        new = self._update(node, old)
        # Indexing by an array gives a copy, which must be written back. A view needs no write.
        is_view = (
            isinstance(old, Array)
            and isinstance(owner, Array)
            and parts_of(old)[0].storage is parts_of(owner)[0].storage
        )
        if not (new is old and (is_view or isinstance(owner, list | dict))):
            self._set_item(owner, key, new)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            self._for_each_key(target, functools.partial(self._update_item, node))
        elif isinstance(target, ast.Attribute):
            for_each_object(
                self.value(target.value), functools.partial(self._update_attribute, node)
            )
        else:
            old = self.raw(target)
            new = self._update(node, old)
            if new is not old:
                self.assign(target, new)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                owner, key = self.value(target.value), self.value(target.slice)
                if isinstance(owner, list | dict):
                    self.trace.mutate(owner)
                natively(operator.delitem, owner, key)
            else:
                self.assign(target, UNBOUND)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = [self.value(each) for each in node.decorator_list]
        function = self.closure(node)
        made = functools.reduce(
            lambda f, wrap: self.call(wrap, (f,), {}), decorators[::-1], function
        )
        self.assign_name(node.name, made)

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            _import(alias.name)
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self.assign_name(alias.asname or name, self.guards.module(name))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        package = self.frame.function.original.__globals__.get("__package__")
        name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        _import(name)
        module = self.guards.module(name)
        for alias in node.names:
            self.assign_name(alias.asname or alias.name, self.attribute(module, alias.name))

    # The rest.

    def _Expr(self, node: ast.Expr) -> None:
        self.raw(node.value)

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Global = _Nonlocal = _Pass

    def _If(self, node: ast.If) -> None:
        arms = [functools.partial(self.block, arm) for arm in (node.body, node.orelse)]
        self.choose(self.condition(node.test), arms, lambda: self.frame.liveness.after[node])

    def _Return(self, node: ast.Return) -> None:
        self.frame.result.set(self.raw(node.value) if node.value else None)
        self.frame.exit.set(leaving(RETURN))
        if len(self.trace.path) == 1 and self.trace.spans:
            self.locate(node)
            self.trace.returned_at = self.trace.spans[-1]

    def _Break(self, node: ast.Break) -> None:
        self.frame.exit.set(leaving(BREAK))

    def _Continue(self, node: ast.Continue) -> None:
        self.frame.exit.set(leaving(CONTINUE))

    def _Raise(self, node: ast.Raise) -> None:
        error = self.value(node.exc) if node.exc else None
        error = error() if isinstance(error, type) else error
        self.locate(node)
        if not isinstance(error, BaseException):
            raise CompileError(
                "only an exception that is made here can be raised",
                'write `raise ValueError("...")`',
            )
        self.raise_(error)

    def raise_(self, error: BaseException) -> NoReturn:
        kind, message = type(error), messages.message_of(error.args)
        is_detailed = vars(error) or not all(isinstance(x, str | Text) for x in error.args)
        if (is_detailed or error.args[1:]) and (cell := self.catching.message_cell(kind)):
            cell.set(message)
            self.catching.keep_details(Site(kind, cell, self.trace.spans[-1]), error)
            self.trace.fail(kind, cell)
        try:
            if not self.catching.message_cell(kind):
                kind("")
        except TypeError:
            raise CompileError(
                f"{type(error).__name__} cannot be raised here, as it needs more than a message",
                "raise an exception that takes one string",
            ) from None
        messages.fail(kind, message, self.catching)

    def _Assert(self, node: ast.Assert) -> None:
        if not __debug__:
            return
        holds, _ = self.condition(node.test)

        def fail() -> None:
            text = messages.message_of((self.raw(node.msg),)) if node.msg else "assertion failed"
            self.locate(node)
            messages.fail(AssertionError, text, self.catching)

        branch(holds, None, [lambda: None, fail])
