"""Run-time loops.

The body is traced once, on a guess at the loop-carried values and their abstract values. If the
trace shows the guess too narrow, it is widened and the body traced again. The abstract values are
kept for when an outer loop retries, so nesting does not multiply the attempts.
"""

from __future__ import annotations

from typing import Any

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.errors import Span
from loopgrad.frontend.control.loop_aliases import Aliases, LearnedAliases
from loopgrad.frontend.control.loop_variables import Loop, Retrace, Variables
from loopgrad.frontend.tracer import alias_links, flattening
from loopgrad.frontend.tracer.flattening import Flattened
from loopgrad.frontend.tracer.storage import AliasError, Content, Storage, flag
from loopgrad.frontend.tracer.trace import Slot, Unreachable, current, refuse
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.index import HIGHEST, Index, dynamic
from loopgrad.ir.types import scalar_type, shape_of

_MAX_ATTEMPTS = 50


def _return_to(span: Span | None) -> None:
    """There is no span if the compiled function is itself one of NumPy's."""
    if span is not None:
        current().locate(span)


def trace_loop(loop: Loop) -> bool:
    """Emit a loop. Returns False, and emits nothing, if its first iteration must be peeled."""
    trace, learned = current(), LearnedAliases(loop.hint.moves)
    stale, span = set(trace.stale), next(reversed(trace.spans), None)
    for _ in range(_MAX_ATTEMPTS):
        if loop.hint.peel:
            return False
        attempt = _Attempt(loop, learned)
        try:
            attempt.run()
            return True
        except Retrace:
            pass
        except AliasError:
            # A view that enters the loop may be replaced by a new array in the first iteration.
            if not (loop.may_peel and attempt.aliases.enters_with_view):
                raise
            loop.hint.peel = True
        attempt.region.closed = True
        trace.stale = set(stale)
        _return_to(span)
    refuse(
        loop.origins,
        "the types of this loop's variables do not settle",
        "give each variable its final type before the loop",
    )


class _Attempt:
    def __init__(self, loop: Loop, learned: LearnedAliases) -> None:
        self._loop, self._trace, self._b = loop, current(), current().b
        self._variables = Variables(loop)
        # The variables before the loop, at the start of an iteration, and at its end.
        self._entry, self._inner, self._back = (Flattened.for_region() for _ in range(3))
        for aval, model in self._variables.models:
            self._entry.flatten(aval, model)
        self.region = self._trace.new_region(is_loop=True, types=(scalar_type(INDEX),))
        self.aliases = Aliases(learned, self._inner, self.region.start, self._carry)
        self._arguments: list[ir.Value] = []
        """The block argument for each of the variables' values."""
        self._firsts: dict[ir.Value, ir.Value] = {}
        self._nexts: dict[ir.Value, ir.Value] = {}
        """For each block argument, its initial value and its next one, which defaults to itself."""
        self._kept: dict[ir.Value, list[Index]] = {}
        """The block arguments that are guessed to keep their run-time extents, with those."""

    def run(self) -> None:
        trace, b, region = self._trace, self._b, self.region
        span, location = next(reversed(trace.spans), None), b.location
        changes: dict[Slot, Any] = {}
        go_on = b.constant(False, BOOL)
        self._carry_entry()
        with trace.inside(region, changes):
            go_on = self._loop.body(self._enter())
            _return_to(span)
            trace.catch_up()
            self._variables.review(region)
        for aval, first in self._variables.leaving:
            self._entry.flatten(aval, first)
        self._carry_entry()
        changes = changes if region.reachable else {}
        with trace.inside(region, changes):
            b.location = location
            self._take_back_edge()
        contents = {slot: state for slot, state in changes.items() if isinstance(slot, Storage)}
        self._finish(contents, go_on)

    def _carry(self, first: ir.Value) -> ir.Value:
        argument = self.region.block.add_argument(first.type, self._b.location)
        self._firsts[argument] = first
        return argument

    def _carry_entry(self) -> None:
        """Add block arguments for the values that were added to `_entry` since the last call."""
        self._arguments += map(self._carry, self._entry.values[len(self._arguments) :])
        alias_links.find_container_links(self._entry, self.region.start)
        self.aliases.at_entry = alias_links.array_links(
            self._entry, self.region.start, self._variables.array_avals
        )

    def _enter(self) -> ir.Value:
        """Start an iteration. Returns its number."""
        loop, ix, number = self._loop, self._b.index, self.region.block.arguments[0]
        ix.assume(number, loop.first, ix.range(HIGHEST if loop.end is None else loop.end)[1] - 1)
        if self._trace.symbolic_extents and isinstance(loop.end, ir.Value):
            ix.assume_below(number, loop.end)
        self._guess_extents()
        origins = flattening.merged_origins(loop.origins, self._entry)
        passed, given = self._variables.models, iter(self._arguments)
        values = flattening.unflatten_all(self._inner, passed, given, origins, None)
        alias_links.inherit(self._inner, [self._entry])
        self.aliases.enter()
        self._variables.assign(values, ix.sub(number, loop.first) if loop.hint.growth else 0)
        return number

    def _guess_extents(self) -> None:
        """Guess that an array of the data's size keeps it. Its uses then need no checks."""
        b = self._b
        for number, argument in enumerate(self._arguments if self._trace.symbolic_extents else ()):
            if None in shape_of(argument) and number not in self._loop.hint.resizes:
                extents = tensor.extents(b, self._firsts[argument])
                if all(b.known(n) is None for n in dynamic(extents)):  # Not a list's capacity.
                    b.extents[argument] = self._kept[argument] = extents

    def _check_extents(self) -> None:
        b, wrong = self._b, set()
        for argument, extents in self._kept.items():
            if not b.index.equal(tensor.extents(b, self._nexts[argument]), extents):
                wrong.add(self._arguments.index(argument))
        if wrong and self.region.reachable:
            self._loop.hint.resizes |= wrong
            raise Retrace

    def _take_back_edge(self) -> None:
        """End an iteration: find the next value of each variable and flag."""
        for aval, end in self._variables.ends:
            self._back.flatten(aval, end)
        alias_links.check_writes(self._inner, self._back)
        self.aliases.settle_container_links(self._entry, self._back)
        self.aliases.settle_links(self._back, self._variables.array_avals)
        self._nexts.update(zip(self._arguments, self._back.values, strict=True))
        self._check_extents()
        for link, argument in self.aliases.flags.items():
            if argument is not None:
                self._nexts[argument] = flag(self.aliases.at_end.get(link, False))

    def _finish(self, contents: dict[Storage, Content], go_on: ir.Value) -> None:
        """Emit the loop, given the state of each outer storage that an iteration changes."""
        region = self.region
        for storage, content in contents.items():
            if content.stale is not False and storage.last_read > region.start:
                raise AliasError(content.stale)
        written = [storage for storage, content in contents.items() if content.time > region.start]
        for storage, argument in region.placeholders.items():
            self._firsts[argument] = storage.raw()
            if storage in written:
                self._nexts[argument] = contents[storage].value
            else:
                argument.replace_all_uses_with(storage.raw())
        region.closed = True
        results = self._emit(go_on)
        self._b.extents.update((results[x], extents) for x, extents in self._kept.items())
        if not region.reachable and self._loop.runs_at_least_once:
            raise Unreachable
        self._leave(results)
        for storage, content in contents.items():
            if storage in written:
                storage.store(results[region.placeholders[storage]])
            if content.stale is not False:
                storage.invalidate(content.stale)

    def _emit(self, go_on: ir.Value) -> dict[ir.Value, ir.Value]:
        """Build the op. Returns the result for each block argument."""
        loop, b, block = self._loop, self._b, self.region.block
        number, *arguments = walk.arguments(block)
        firsts = [self._firsts[argument] for argument in arguments]
        nexts = [self._nexts.get(argument, argument) for argument in arguments]
        if not loop.can_leave:
            control.close(b, block, nexts)
            op = control.for_op(b, (loop.first, loop.end, 1), firsts, block)
            return dict(zip(arguments, walk.results(op), strict=True))
        with b.at(block):
            count = b.index.value(b.index.add(number, 1))
            if loop.end is not None:
                go_on = b.both(go_on, b.index.compare("lt", count, loop.end))
            b.op("scf.condition", [go_on, count, *nexts])
        again = b.block(walk.types([number, *arguments]))
        control.close(b, again, walk.arguments(again))
        op = control.while_op(b, [b.index.value(loop.first), *firsts], block, again)
        return dict(zip(arguments, walk.results(op)[1:], strict=True))

    def _final(self, argument: ir.Value, result: ir.Value) -> ir.Value:
        """A carried value after the loop. A flag that the body sets to a constant is known."""
        last = self._nexts.get(argument, argument)
        is_known = last.type == scalar_type(BOOL) and self._b.known(last) is not None
        return last if is_known and self._loop.runs_at_least_once else result

    def _leave(self, results: dict[ir.Value, ir.Value]) -> None:
        """Give the variables their values after the loop."""
        loop, made = self._loop, Flattened.for_region()
        sides = [self._back] if loop.runs_at_least_once else [self._entry, self._back]
        origins = flattening.merged_origins(loop.origins, self._entry, self._back)
        given = (self._final(argument, results[argument]) for argument in self._arguments)
        values = flattening.unflatten_all(
            made, self._variables.models, given, origins, loop.origins
        )
        alias_links.inherit(made, sides)
        for link, argument in self.aliases.flags.items():
            if link in self.aliases.at_end or not loop.runs_at_least_once:
                alias_links.connect(made, link, None if argument is None else results[argument])
        self._variables.assign(values, loop.trips or 0)
