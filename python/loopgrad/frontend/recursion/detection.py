"""Detecting recursion, and choosing between inlining it and emitting a run-time call.

Inlining comes first, since it keeps constants and shapes known. When it shows no sign of ending,
the trace restarts with that call outlined. If that is refused, the trace restarts once more to
inline after all, now with the arguments fixed that decide the depth.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopgrad.errors import CompileError, Span
from loopgrad.frontend.recursion import lifting
from loopgrad.frontend.recursion.recursive_calls import ArgumentsDiffer, Recursion
from loopgrad.frontend.syntax.frames import Closure
from loopgrad.frontend.tracer import constants
from loopgrad.frontend.tracer.objects import Object
from loopgrad.frontend.tracer.trace import MAX_CALL_DEPTH, MAX_DEPTH, MAX_STEPS, Signal, Trace
from loopgrad.frontend.tracer.values import Traced
from loopgrad.ir.index import static
from loopgrad.support import trees


class _Allowance(NamedTuple):
    """How far a function may be inlined into itself before it is outlined."""

    calls: int
    levels: int
    steps: int


_FREE = _Allowance(calls=256, levels=MAX_CALL_DEPTH, steps=MAX_STEPS // 4)
_GUARDED = _Allowance(calls=64, levels=16, steps=MAX_STEPS // 25)
"""For calls under a run-time condition, which seldom end on constants."""
_UNLIMITED = _Allowance(calls=MAX_STEPS, levels=MAX_CALL_DEPTH, steps=MAX_STEPS)
_ENDLESS_DEPTH = 32
"""A recursion on constants that is this deep and branches would never end at run time.

So it is inlined until the trace refuses it, and is not outlined.
"""


class Outline(Signal):
    """Restart the trace, since the plan has changed."""


class _Key(NamedTuple):
    path: Hashable
    site: tuple[Span | None, Hashable]
    """The place of the call, and the function."""

    @property
    def span(self) -> Span | None:
        return self.site[0]


@dataclass
class RecursionPlan:
    """What the attempts at one trace have decided."""

    outlined: set[Hashable] = field(default_factory=set)
    """The keys of single outlined calls, and the sites at which every call is outlined."""
    refused: dict[_Key, CompileError] = field(default_factory=dict)
    suspect: _Key | None = None
    """The outlined call that an error in this attempt may be due to."""
    may_outline: bool = True

    def outlines(self, key: _Key) -> bool:
        return key not in self.refused and not self.outlined.isdisjoint((key, key.site))

    def inline_suspect(self, error: CompileError) -> bool:
        """Inline the suspect call in later attempts. Returns whether there was a suspect."""
        if self.suspect is None:
            return False
        self.refused[self.suspect] = error
        return True


@dataclass(eq=False)
class _Call:
    function: Closure
    arguments: dict[str, Any]
    key: _Key
    regions: int
    steps: int
    level: int
    """The number of transformations, such as derivatives, around the call."""
    repeats: int = 0
    levels: int = 0
    """The number of its recursive calls, and their greatest depth."""
    recursion: Recursion | None = None

    @functools.cached_property
    def _leaves(self) -> list[Any]:
        return trees.leaves(self.arguments)

    @functools.cached_property
    def identity(self) -> list[int]:
        """Calls that get different functions or objects as arguments count as different callees."""
        fixed = [x for x in self._leaves if callable(x) or isinstance(x, Object)]
        return [*map(id, (self.function.original, self.function.parent, *fixed))]

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(leaf, Traced) for leaf in self._leaves)

    def has_same_constants(self, other: _Call) -> bool:
        """Whether the constants and shapes among their arguments are the same."""
        return len(self._leaves) == len(other._leaves) and all(
            static(x.extents) == static(y.extents)
            if isinstance(x, Traced) and isinstance(y, Traced)
            else constants.is_same(x, y)
            for x, y in zip(self._leaves, other._leaves, strict=True)
        )


class Recursions:
    """The calls of the user's functions that are in progress."""

    def __init__(self, trace: Trace, plan: RecursionPlan) -> None:
        self._trace, self._plan = trace, plan
        self._calls: list[_Call] = []
        self._level = self._made = 0
        self._traced: dict[str, Recursion] = {}

    @contextmanager
    def transformed(self) -> Iterator[None]:
        """Trace a transformation such as a derivative. No run-time recursion can cross one."""
        self._level += 1
        try:
            yield
        finally:
            self._level -= 1

    def call(
        self, function: Closure, arguments: dict[str, Any], run: Callable[[dict[str, Any]], Any]
    ) -> Any:
        """The result of a call. `run` inlines the function, for given arguments."""
        trace = self._trace
        key = _Key(trace.path, (trace.spans[-1] if trace.spans else None, function.node))
        new = _Call(function, arguments, key, len(trace.regions), trace.steps, self._level)
        same = [
            each
            for each in self._calls
            if each.function.node is function.node and each.identity == new.identity
        ]
        for each in same:
            if each.recursion:
                return self._call_again(each, each.recursion, arguments)
        if earlier := [each for each in same if each.level == new.level]:
            self._limit_inlining(earlier, new)
        self._calls.append(new)
        try:
            return self._outline(new, run) if self._plan.outlines(key) else run(arguments)
        finally:
            self._calls.pop()

    def _limit_inlining(self, earlier: list[_Call], new: _Call) -> None:
        """Restart the trace with the recursion outlined, if inlining has used up its allowance."""
        plan, first = self._plan, earlier[0]
        if isinstance(plan.refused.get(first.key), ArgumentsDiffer) and earlier[1:]:
            first = earlier[1]
        if first.key in plan.refused or not plan.may_outline:
            return
        first.repeats += 1
        first.levels = max(first.levels, len(earlier))
        allowed = _GUARDED if new.regions > first.regions else _FREE
        if allowed is _FREE and first.levels > _ENDLESS_DEPTH and new.is_constant:
            allowed = _UNLIMITED
        if (
            new.has_same_constants(earlier[-1])
            or first.repeats > allowed.calls
            or first.levels > allowed.levels
            or new.steps - first.steps > allowed.steps
            or new.regions > MAX_DEPTH * 0.75
            or len(self._trace.path) > MAX_CALL_DEPTH * 0.9
        ):
            plan.outlined.add(first.key.site if first is earlier[0] else first.key)
            raise Outline

    def _call_again(self, first: _Call, recursion: Recursion, arguments: dict[str, Any]) -> Any:
        if first.level != self._level:
            raise CompileError(
                "a function that calls itself at run time cannot do so through a derivative, a "
                "checkpoint or the like",
                "apply that to the outermost call instead",
            )
        frames = len(self._calls) - self._calls.index(first)
        return recursion.call(*recursion.operands(arguments), frames)

    def _outline(self, call: _Call, run: Callable[[dict[str, Any]], Any]) -> Any:
        self._made, self._trace.recurses = self._made + 1, True
        recursion = Recursion(f"recursive.{self._made}", call.arguments)
        self._plan.suspect = call.key
        self._traced[recursion.name] = call.recursion = recursion

        def body(arguments: dict[str, Any]) -> Any:
            found = run(arguments)
            self._plan.suspect = call.key
            return found

        with self._trace.uncaught():
            recursion.settle(body)
        given, operands = recursion.operands(call.arguments)
        unfinished = [each.recursion for each in self._calls[:-1] if each.recursion]
        captured = lifting.lift(recursion, self._traced, unfinished)
        result = recursion.call(given, [*operands, *captured])
        recursion.invalidate()
        return result
