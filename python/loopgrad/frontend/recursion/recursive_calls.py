"""Tracing a function that calls itself at run time.

As with a loop, the body is traced on a guess at the abstract values of its arguments and results,
and again if the guess was too narrow. Until some path is known to return, a recursive call is
assumed not to return. The outer variables, lists, dicts and arrays that the function changes are
passed in and out too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.recursion import call_aliases, signatures
from loopgrad.frontend.recursion.call_aliases import Aliases, CallSite
from loopgrad.frontend.recursion.signatures import Passed
from loopgrad.frontend.syntax.frames import Cell, set_value, value_of
from loopgrad.frontend.tracer import abstract_values
from loopgrad.frontend.tracer.abstract_values import Conflict
from loopgrad.frontend.tracer.merged_values import SAME
from loopgrad.frontend.tracer.storage import AliasError, Storage
from loopgrad.frontend.tracer.trace import Container, Region, Slot, Unreachable, current
from loopgrad.ir import walk
from loopgrad.ir.diff import recursion

_MAX_ATTEMPTS = 50
_RESULT = "<result>"

_Key = str | Cell | Container
"""A parameter's name, the result, or something outside that the function changes."""


class ArgumentsDiffer(CompileError):
    """An argument's abstract values conflict. If only the first call differs, it can be inlined."""


def _refusal(key: _Key, conflict: Conflict) -> CompileError:
    name = key.name if isinstance(key, Cell) else key
    what = f"`{name}`" if isinstance(name, str) else "a list or dict"
    what = "the result" if key is _RESULT else what
    kind = ArgumentsDiffer if isinstance(key, str) and key is not _RESULT else CompileError
    return kind(
        f"{what} is {conflict.first} or {conflict.second}, depending on the call of this "
        "recursive function",
        "use numbers and arrays, or tuples, lists and dicts of them, with the same nesting and "
        "number of axes in every call",
    )


class Recursion:
    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self.name, self._trace = name, current()
        self._parameters = list(arguments)
        self._variables: list[Cell | Container] = []
        self._storages: list[Storage] = []
        self._models: dict[_Key, Any] = dict(arguments.items())
        self._avals: dict[_Key, Any] = dict.fromkeys(arguments, SAME)
        self._aliases = Aliases()
        self._is_settled = True
        self._invalidated: dict[Storage, Any] = {}
        self.sites: list[CallSite] = []
        self.read: set[Storage] = set()
        self.changed: set[Slot] = set()
        self.block: ir.Block
        self.count = 0
        """How many of the block's leading arguments a call passes."""

    # Abstract values.

    @property
    def _entering(self) -> list[_Key]:
        return [*self._parameters, *self._variables]

    @property
    def _leaving(self) -> list[_Key]:
        return [_RESULT, *self._variables]

    def _unsettle(self) -> None:
        self._is_settled, self._aliases = False, Aliases()

    def _widen(self, key: _Key, value: Any) -> None:
        old = self._avals.get(key)
        if old is None:
            new, self._models[key] = abstract_values.abstract(value), value
        else:
            new = signatures.widen(old, self._models[key], value)
        if isinstance(new, Conflict):
            raise _refusal(key, new)
        if new != old:
            self._avals[key] = new
            self._unsettle()

    def _forget_extents(self) -> bool:
        """Make the result's extents dynamic, as they may cause a conflict. False if all were."""
        aval = self._avals.get(_RESULT)
        if (loose := signatures.without_extents(aval)) != aval:
            self._avals[_RESULT] = loose
            self._unsettle()
        return bool(loose != aval)

    def _flatten(self, keys: Sequence[_Key], named: Mapping[str, Any]) -> Passed:
        """Flatten the values. If that widens the guess, end the path, as this attempt is void."""
        values = {key: named[key] if isinstance(key, str) else value_of(key) for key in keys}
        before, parts = dict(self._avals), Passed()
        for key, value in values.items():
            self._widen(key, value)
        if self._avals != before:
            raise Unreachable
        for key, value in values.items():
            parts.flatten(self._avals[key], value)
        return parts

    def _unflatten(
        self, keys: Sequence[_Key], values: Iterator[ir.Value]
    ) -> tuple[Passed, dict[str, Any]]:
        """Assign the outer variables. Returns the flattened values, and the other keys' values."""
        made, named = Passed(), {}
        for key in keys:
            value = made.unflatten(
                self._avals[key], self._models[key], values, itertools.repeat(None)
            )
            if isinstance(key, str):
                named[key] = value
            else:
                set_value(key, value)
        for k, container in enumerate(made.containers):
            self._trace.container(container, (self.name, k))
        return made, named

    def _array_avals(self, keys: Sequence[_Key]) -> list[abstract_values.AbstractArray]:
        return [leaf for key in keys for leaf in abstract_values.array_avals(self._avals[key])]

    # Calls.

    def operands(self, arguments: Mapping[str, Any]) -> tuple[Passed, list[ir.Value]]:
        given = self._flatten(self._entering, arguments)
        self.sites.append(CallSite(given, self._aliases.written))
        return given, [*given.values, *(storage.read() for storage in self._storages)]

    def call(self, given: Passed, operands: Sequence[ir.Value], frames: int = 1) -> Any:
        b = self._trace.b
        if _RESULT not in self._avals:
            recursion.call(b, self.name, operands, [], frames)
            raise Unreachable
        types = [each for key in self._leaving for each in signatures.types(self._avals[key])]
        types += walk.types(storage.raw() for storage in self._storages)
        arrays = self._array_avals(self._entering)
        types += self._aliases.types(arrays)
        results = iter(recursion.call(b, self.name, operands, types, frames))
        made, named = self._unflatten(self._leaving, results)
        for storage in self._storages:
            storage.write(next(results))
        self._aliases.apply(arrays, given, made, results)
        return named[_RESULT]

    def invalidate(self) -> None:
        """After the outermost call, invalidate the outer storages that it has left stale."""
        for storage, written_at in self._invalidated.items():
            storage.invalidate(written_at)

    # The body.

    def settle(self, run: Callable[[dict[str, Any]], Any]) -> None:
        """Trace the body, which `run` does for given arguments, until the guess holds."""
        trace, stale = self._trace, set(self._trace.stale)
        for _ in range(_MAX_ATTEMPTS):
            self._is_settled, self.sites = True, []
            region = trace.new_region(is_loop=True)
            try:
                self._attempt(region, run)
            except CompileError:
                if self._is_settled and not self._forget_extents():
                    raise
            region.closed = True
            if self._is_settled:
                return
            trace.stale = set(stale)
        raise CompileError(
            "the types of this recursive function's arguments and results do not settle",
            "give each its final type in the first call",
        )

    def _attempt(self, region: Region, run: Callable[[dict[str, Any]], Any]) -> None:
        trace, b = self._trace, self._trace.b
        changes: dict[Slot, Any] = {}
        self.block, outputs = region.block, None
        types = [each for key in self._entering for each in signatures.types(self._avals[key])]
        values = [region.block.add_argument(each, b.location) for each in types]
        self.count = len(values) + len(self._storages)
        with trace.inside(region, changes):
            for storage in self._storages:
                storage.raw()
            inner, arguments = self._unflatten(self._entering, iter(values))
            call_aliases.forget_layout(inner)
            for container in inner.containers:
                trace.container(container).refusal = call_aliases.refuse_change
            outputs = self._leave(inner, run(arguments), region.start)
        self._review(region, changes)
        if self._is_settled:
            with b.at(region.block):
                b.op("scf.yield", outputs or [])

    def _leave(self, inner: Passed, result: Any, start: int) -> list[ir.Value]:
        out = self._flatten(self._leaving, {_RESULT: result})
        shapes = self._array_avals([*self._entering, *self._leaving])
        more = self._aliases.learn(inner, out, shapes, start) if self._is_settled else None
        self._is_settled = more is not None
        return [*out.values, *(storage.read() for storage in self._storages), *(more or ())]

    def _review(self, region: Region, changes: Mapping[Slot, Any]) -> None:
        """Find what the attempt read and changed outside the function."""
        self._invalidated = {}
        for slot, state in changes.items():
            if isinstance(slot, Cell | Container) and slot not in self._avals:
                self._variables.append(slot)
                self._avals[slot], self._models[slot] = SAME, value_of(slot)
                self._widen(slot, value_of(slot))
                self._unsettle()
            elif isinstance(slot, Storage):
                if state.stale is not False:
                    if slot.last_read > region.start:
                        raise AliasError(state.stale)
                    self._invalidated[slot] = state.stale
                elif state.time > region.start and slot not in self._storages:
                    self._storages.append(slot)
                    self._is_settled = False
        self.read, self.changed = set(region.placeholders), {*self._variables, *self._storages}
        for storage, argument in region.placeholders.items():
            if self._is_settled and storage not in self._storages:
                argument.replace_all_uses_with(storage.raw())
