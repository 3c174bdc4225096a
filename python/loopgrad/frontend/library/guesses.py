"""Working out an array of indices when compiling, although the program computes it.

The code that leads to the array is copied into a function of its own, and run on the integer inputs
of the call that is being compiled. That gives only a guess, since a later call may have other
inputs. So the program still computes the array, and compares. If they differ, the function is
compiled again without guesses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.errors import WrongGuess
from loopgrad.frontend.library.building import require
from loopgrad.frontend.tracer.conversions import constant_of, to_array
from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.ir import _compiler, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.invariants import is_speculatable

_MOST_RUNS = 12
"""Each is a small compile, and an unrolled loop could ask for thousands."""
_CHANGED = Limitation("the indices of a sparse matrix are not those that it was compiled for")


Evaluate = Callable[[ir.Module, list[Any]], list[Any] | None]
"""Compiles a module for the host and calls it. Gives None if a check fails."""


@dataclass
class Guesser:
    """What a trace needs in order to guess."""

    entry: ir.Block
    samples: Callable[[], dict[ir.Value, Any]]
    """The content, in the present call, of each input that holds integers or booleans."""
    evaluate: Evaluate
    runs: int = 0
    has_guessed: bool = False


def _is_plain(op: ir.Operation) -> bool:
    """Whether it needs no other function, and only computes."""
    calls = ("diff", "func")
    inner = (found for block in walk.blocks(op) for found in walk.find(block, *calls))
    return op.name.partition(".")[0] not in calls and next(inner, None) is None


class _Slice:
    """The operations of the open blocks that some values depend on."""

    def __init__(self, guesser: Guesser) -> None:
        trace = current()
        self._blocks = [guesser.entry, *(region.block for region in trace.regions)]
        outlined = enclosing_orders()
        self._arms = [x.block for x in trace.regions if not x.is_loop and x not in outlined]
        self.samples = guesser.samples()
        self._outer = {
            placeholder: storage
            for region in trace.regions
            for storage, placeholder in region.placeholders.items()
        }
        self._before = {
            storage: state.value
            for region in reversed(trace.regions)
            for storage, state in region.before.items()
            if storage in self._outer.values()
        }
        self._ops: set[ir.Operation] = set()
        self.sources: dict[ir.Value, None] = {}
        """The values that it does not compute."""

    def _resolved(self, value: ir.Value) -> ir.Value:
        """An array that a loop reads is taken to be what it was before the loop."""
        storage = self._outer.get(value)
        return value if storage is None else self._before.get(storage, storage.state.value)

    def _definer(self, value: ir.Value) -> ir.Operation | None:
        op = walk.definer(value)
        if op is None or op.block not in self._blocks or not _is_plain(op):
            return None
        # The slice lacks a branch's condition, which may be all that keeps an index in bounds.
        return None if op.block in self._arms and not is_speculatable(current().b, op) else op

    def _cone(self, values: list[ir.Value]) -> tuple[set[ir.Operation], list[ir.Value]]:
        ops, sources, pending = set(), [], list(values)
        while pending:
            value = self._resolved(pending.pop())
            if (op := self._definer(value)) is None:
                sources.append(value)
            elif op not in ops and op not in self._ops:
                ops.add(op)
                pending += walk.reads(op)
        return ops, sources

    def add(self, values: list[ir.Value]) -> None:
        """With the checks that guard them: those that need nothing that is unknown."""
        self._ops, sources = self._cone(values)
        self.sources = dict.fromkeys(sources)
        for op in self._in_order():
            if op.name == "cf.assert":
                ops, sources = self._cone(walk.operands(op))
                if all(x in self.samples for x in sources):
                    self._ops |= {op, *ops}
                    self.sources |= dict.fromkeys(sources)

    def _in_order(self) -> Iterator[ir.Operation]:
        return (op for block in self._blocks for op in walk.ops(block))

    def copy(self, module: ir.Module, values: list[ir.Value]) -> ir.Operation:
        """A function from the sources to the values."""
        function = add_function(module.operation, "entry", walk.types(self.sources))
        mapping = dict(zip(self.sources, walk.arguments(walk.body(function)), strict=True))
        with Builder(walk.body(function)) as b:
            for op in self._in_order():
                if op in self._ops:
                    mapping |= {x: mapping[self._resolved(x)] for x in walk.reads(op)}
                    b.clone(op, mapping)
            finish_function(b, function, [mapping[self._resolved(x)] for x in values])
        return function


def _drop_checks_of(unknown: list[ir.Value]) -> None:
    """Erase the checks that follow directly from some values, such as those of a loop's floats."""
    checks, seen, pending = [], set(unknown), list(unknown)
    while pending:
        for user, _ in walk.uses(pending.pop()):
            if user.name == "cf.assert":
                checks.append(user)
            elif user.name != "scf.for" and user.name != "scf.while":
                reached = [x for x in walk.results(user) if x not in seen]
                seen.update(reached)
                pending += reached
    for check in checks:
        check.erase()


def _evaluated(guesser: Guesser, values: list[ir.Value]) -> list[Any] | None:
    part, module = _Slice(guesser), ir.Module.create()
    part.add(values)
    function = part.copy(module, values)
    entry = walk.body(function)
    unknown = [k for k, source in enumerate(part.sources) if source not in part.samples]
    _drop_checks_of([entry.arguments[k] for k in unknown])
    remove_dead_code(function)
    if any(walk.uses(entry.arguments[k]) for k in unknown):
        _compiler.drop_references(module.operation)
        return None
    for k in reversed(unknown):
        entry.erase_argument(k)
    signature = walk.types(walk.arguments(entry)), walk.types(values)
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*signature))
    guesser.runs += 1
    return guesser.evaluate(module, [part.samples[x] for x in part.sources if x in part.samples])


def integers(*arrays: Any) -> list[Any] | None:
    """The contents of arrays of integers or booleans, unless they depend on floats or on a loop."""
    guesser, found = current().guesser, [*map(constant_of, arrays)]
    missing = [k for k, known in enumerate(found) if known is None]
    if not missing:
        return [*map(np.array, found)]
    if guesser is None or guesser.runs >= _MOST_RUNS:
        return None
    if (guessed := _evaluated(guesser, [arrays[k].read() for k in missing])) is None:
        return None
    guesser.has_guessed = True
    for k, content in zip(missing, guessed, strict=True):
        found[k] = content = content.view(arrays[k].dtype)
        require(np.array_equal(arrays[k], to_array(content)), WrongGuess, _CHANGED)
    return [*map(np.array, found)]
