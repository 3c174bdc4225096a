"""Run-time loops.

The body is traced once, on a guess at what the loop carries and in which forms. If the trace shows
the guess too narrow, it is widened and the body traced again. What was learned is kept for when an
outer loop retries, so nesting does not multiply the attempts.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend import crossing, forms
from loopgrad.frontend.crossing import Link, Parts
from loopgrad.frontend.forms import ANY, SAME, Conflict, Form, Poison, RowsForm
from loopgrad.frontend.frames import Cell, set_value, value_of
from loopgrad.frontend.storage import AliasError, Sameness, Storage, flag
from loopgrad.frontend.trace import (
    Container,
    Origins,
    Region,
    Slot,
    Unreachable,
    current,
    refuse,
    stale_container,
)
from loopgrad.ir import control, walk
from loopgrad.ir.index import Index
from loopgrad.ir.types import named

_MAX_ATTEMPTS = 50

_Variable = Cell | Container


@dataclass
class Hint:
    """What is known of a loop from earlier attempts."""

    forms: dict[Hashable, Form] = field(default_factory=dict)
    growth: dict[Hashable, int | None] = field(default_factory=dict)
    """How many items each list gains in an iteration; None if that varies."""
    peel: bool = False


class FirstIterationDiffers(Exception):
    """Trace the first iteration on its own, and then the loop."""


class _Retry(Exception):
    pass


def _length(items: Any) -> Index:
    rows = forms.rows_of(items)
    return len(items) if rows is None else rows.count


@dataclass
class Loop:
    hint: Hint
    body: Callable[[Index], ir.Value | None]
    """Traces an iteration, given its number. If it can end the loop, it gives whether to go on."""
    first: Index
    end: Index | None
    """The number of the first iteration, and the one to stop at if there is one."""
    can_leave: bool
    """If so, the caller has made sure that the first iteration runs."""
    assigned: Iterable[Cell]
    """The variables that an iteration probably passes to the next."""
    is_dead: Callable[[Cell], bool]
    origins: Origins
    may_peel: bool
    links: dict[Link, bool] = field(default_factory=dict)

    def run(self) -> None:
        trace = current()
        stale, span = set(trace.stale), trace.spans[-1]
        for _ in range(_MAX_ATTEMPTS):
            attempt = _Attempt(self)
            try:
                return attempt.run()
            except _Retry:
                pass
            except AliasError:
                # A view that enters the loop may be replaced by a new array in the first iteration.
                if not (self.may_peel and None in attempt.entry_links.values()):
                    raise
                self.hint.peel = True
            attempt.abandon()
            trace.stale = set(stale)
            trace.locate(span)
            if self.hint.peel and self.may_peel:
                raise FirstIterationDiffers
        raise CompileError("the types of this loop's variables do not settle", "simplify the loop")

    @property
    def trips(self) -> int | None:
        if self.can_leave or not (isinstance(self.first, int) and isinstance(self.end, int)):
            return None
        return self.end - self.first

    @property
    def runs_at_least_once(self) -> bool:
        return self.can_leave or bool(current().b.index.decide("lt", self.first, self.end))


class _Attempt:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.hint, self.trace, self.b = loop, loop.hint, current(), current().b
        self.region: Region | None = None
        self.forms: dict[_Variable, Form] = {}
        self.models: dict[_Variable, Any] = {}
        self.entry, self.inner, self.back = Parts(), Parts(), Parts()
        self.entry_links: dict[Link, Sameness] = {}
        self.flags: dict[Link, ir.Value | None] = {}
        self.lanes: dict[ir.Value, list[ir.Value]] = {}
        """For each block argument, its first value and its next."""

    def abandon(self) -> None:
        if self.region is not None:
            self.region.closed = True

    # Before the body.

    def _guess(self) -> None:
        hinted = {self.trace.slot_for(key): form for key, form in self.hint.forms.items()}
        for slot in {**dict.fromkeys(self.loop.assigned), **hinted}:
            if slot is None:
                continue
            model = value_of(slot)
            form = forms.widen(hinted[slot], model, model) if slot in hinted else None
            if form is None or isinstance(form, Conflict):
                form = forms.general(model)
            if isinstance(form, RowsForm):
                form = replace(form, capacity=self._capacity(slot, model))
            if form not in (SAME, ANY) and not isinstance(form, Conflict):
                self.forms[slot], self.models[slot] = form, model

    def _capacity(self, slot: _Variable, items: Any) -> int | None:
        """Room for all that a list will hold, where that is known."""
        growth, trips = self.hint.growth.get(slot.key), self.loop.trips
        if growth is None or trips is None:
            return None
        count, rows = _length(items), forms.rows_of(items)
        needed = self.b.index.range(count)[1] + growth * trips
        present = None if rows is None else forms.general(items).capacity  # type: ignore[union-attr]
        if present is not None and present >= needed:
            return int(present)
        return needed if isinstance(count, int) else None

    def _counted(self, slot: _Variable, value: Any, iterations: Index) -> Any:
        """A list whose growth is steady, with its length as a formula."""
        form, rows = self.forms.get(slot), forms.rows_of(value)
        if rows is None or not isinstance(form, RowsForm) or form.capacity is None:
            return value
        gained = self.b.index.mul(iterations, self.hint.growth[slot.key] or 0)
        return [replace(rows, count=self.b.index.add(_length(self.models[slot]), gained))]

    def _argument(self, start: ir.Value) -> ir.Value:
        assert self.region is not None
        argument = self.region.block.add_argument(start.type, self.b.location)
        self.lanes[argument] = [start]
        return argument

    def _add_link(self, link: Link, exact: bool) -> tuple[Storage, Storage]:
        start = self.entry_links.get(link, False)
        self.flags[link] = self._argument(flag(start)) if exact and start is not None else None
        if link[0] >= len(self.inner.arrays):  # It only leaves the loop.
            return ()  # type: ignore[return-value]
        return crossing.connect(self.inner, link, self.flags[link])

    def _shapes(self) -> list[forms.ArrayForm]:
        return [leaf for form in self.forms.values() for leaf in crossing.array_forms(form)]

    def _enter(self, index: ir.Value) -> dict[_Variable, Any]:
        """Give the carried variables their values at the start of an iteration."""
        self.arguments = [self._argument(value) for value in self.entry.values]
        passed = [(form, self.models[slot]) for slot, form in self.forms.items()]
        origins = crossing.merged_origins(self.loop.origins, self.entry)
        values = crossing.build_all(self.inner, passed, iter(self.arguments), origins, None)
        crossing.inherit(self.inner, [self.entry])
        for link, exact in (crossing.flagged([self.entry_links]) | self.loop.links).items():
            self._add_link(link, exact)
        done = self.b.index.sub(index, self.loop.first) if self.hint.growth else 0
        starts = {
            slot: self._counted(slot, value, done)
            for slot, value in zip(self.forms, values, strict=True)
        }
        for slot, value in starts.items():
            set_value(slot, value)
        return starts

    # After the body.

    def _refuse(self, slot: _Variable, conflict: Conflict) -> None:
        if self.loop.may_peel:
            self.hint.peel = True
            raise _Retry
        name = f"`{slot.name}`" if isinstance(slot, Cell) else "an item of a list or dict"
        refuse(
            None if conflict.is_shape else self.loop.origins,
            f"this loop changes {name} from {conflict.first} to {conflict.second}",
            "keep its shape and kind the same in every iteration: allocate the full array before "
            "the loop and assign to slices of it, or append to a list and stack that afterwards",
        )

    def _learn(self, slot: _Variable, form: Form, start: Any, end: Any) -> bool:
        """Record a carried variable's form. Returns whether this attempt had it right."""
        if isinstance(form, Conflict):
            self._refuse(slot, form)
        settled = form == self.forms.get(slot)
        if isinstance(form, RowsForm) and isinstance(slot, Container):
            low, high = self.b.index.span((1, _length(end)), (-1, _length(start)))
            known = self.hint.growth.get(slot.key, low)
            had_room = (
                not isinstance(self.forms.get(slot), RowsForm)
                or settled
                or form.element != self.forms[slot].element
            )  # type: ignore[union-attr]
            self.hint.growth[slot.key] = low if 0 <= low == high == known and had_room else None
            settled &= form.capacity is None or self.hint.growth[slot.key] is not None
        self.hint.forms[slot.key] = form
        return settled

    def _review(self, region: Region, starts: dict[_Variable, Any]) -> dict[_Variable, Any]:
        """Compare the iteration's end with the guess. Gives the end value of all that must leave."""
        ends, settled, carried = {}, True, dict(self.forms)
        slots: list[Any] = [
            *carried,
            *(s for s in region.before if s not in carried and not isinstance(s, Storage)),
        ]
        for slot in slots:
            end = ANY if isinstance(slot, Cell) and self.loop.is_dead(slot) else value_of(slot)
            if slot in carried:
                form = forms.widen(carried[slot], self.models[slot], end)
                settled &= self._learn(slot, form, starts[slot], end)
                ends[slot] = end
                continue
            before = region.before[slot]
            start = before.value if isinstance(slot, Cell) else before
            was_read = isinstance(slot, Container) or (
                before.last_read > region.start and start is not ANY
            )
            if was_read and not isinstance(start, Poison):
                form = forms.widen(SAME, start, end)
                if _changes(form):
                    settled &= self._learn(slot, form, start, end)
            elif not forms.is_same(start, end):
                certain = self.loop.runs_at_least_once or start is ANY or end is ANY
                self.forms[slot] = forms.general(end) if certain else forms.widen(SAME, start, end)
                self.models[slot], ends[slot] = end if certain else start, end
                self.leaving[slot] = ANY if certain else start
        if not settled:
            raise _Retry
        return ends

    def _check_containers(self, region: Region) -> None:
        """Refuse a change to a list or dict that a later iteration could see under another name."""
        trace = self.trace
        for k, (mine, source) in enumerate(
            zip(self.inner.containers, self.back.containers, strict=False)
        ):
            known, own = trace.known_container(source), trace.container(mine)
            outer = known is not None and known.birth < region.start
            twice = any(other is source for j, other in enumerate(self.back.containers) if j != k)
            changed = (
                max(own.last_write, known.last_write if known and outer else -1) > region.start
            )
            if changed and source is not ANY and (outer or twice):
                raise stale_container()

    def _settle_links(self, region: Region) -> dict[Link, Sameness]:
        """Add the links that only later iterations have. If a write missed one, try again."""
        while True:
            found = self.back.links(region.start, self._shapes())
            wanted = crossing.flagged([dict.fromkeys(self.flags, False), self.entry_links, found])
            new = {
                k: v
                for k, v in wanted.items()
                if k not in self.flags or (not v and self.flags[k] is not None)
            }
            if not new:
                return found
            missed = False
            for link, exact in new.items():
                if link in self.flags and (old := self.flags[link]) is not None:
                    self.lanes[old].append(old)
                pair = self._add_link(link, exact)
                missed |= any(storage.last_write > region.start for storage in pair)
                if pair:
                    self.loop.links[link] = exact
            if missed:
                raise _Retry

    def run(self) -> None:
        loop, trace, b, location = self.loop, self.trace, self.b, self.b.location
        self._guess()
        for slot, form in self.forms.items():
            self.entry.add(form, self.models[slot])
        region = self.region = trace.new_region(is_loop=True, types=(named("index"),))
        self.entry_links = self.entry.links(region.start, self._shapes())
        self.leaving: dict[_Variable, Any] = {}
        index, span = region.block.arguments[0], trace.spans[-1]
        last = b.index.range(2**63 - 1 if loop.end is None else loop.end)[1] - 1
        b.index.assume(index, b.index.range(loop.first)[0], last)
        changes: dict[Slot, Any] = {}
        go_on, ends = None, {}
        with trace.inside(region, changes):
            starts = self._enter(index)
            go_on = loop.body(index)
            trace.locate(span)
            trace.catch_up()
            ends = self._review(region, starts)
        for slot, start in self.leaving.items():
            self.entry.add(self.forms[slot], start)
        self.entry_links = self.entry.links(region.start, self._shapes())
        self.arguments += [self._argument(x) for x in self.entry.values[len(self.arguments) :]]

        changes = changes if region.reachable else {}
        with trace.inside(region, changes):
            b.location = location
            for slot, form in self.forms.items():
                self.back.add(form, ends.get(slot, ANY))
            self._check_containers(region)
            back_links = self._settle_links(region)
            for argument, value in zip(self.arguments, self.back.values, strict=True):
                self.lanes[argument].append(value)
            for link, argument in self.flags.items():
                if argument is not None:
                    self.lanes[argument].append(flag(back_links.get(link, False)))
            storages = [slot for slot in changes if isinstance(slot, Storage)]
            contents = {s: s.state for s in storages}
        for storage, content in contents.items():
            if content.stale is not False and storage.last_read > region.start:
                raise AliasError(content.stale)
        written = {s: c.value for s, c in contents.items() if c.time > region.start}
        for storage, argument in region.placeholders.items():
            self.lanes[argument] = [storage.raw(), written.get(storage, argument)]
            if storage not in written:
                argument.replace_all_uses_with(storage.raw())
        region.closed = True
        results = self._emit(region, go_on)
        if not region.reachable and loop.runs_at_least_once:
            raise Unreachable
        self._leave(results, back_links)
        for storage, content in contents.items():
            if storage in written:
                storage.store(results[region.placeholders[storage]])
            if content.stale is not False:
                storage.spoil(content.stale)

    def _emit(self, region: Region, go_on: ir.Value | None) -> dict[ir.Value, ir.Value]:
        """Build the op. Returns the result for each block argument."""
        loop, b, block = self.loop, self.b, region.block
        index, *arguments = walk.arguments(block)
        starts, following = ([self.lanes[argument][k] for argument in arguments] for k in (0, 1))
        if not loop.can_leave:
            control.close(b, block, following)
            op = control.for_op(b, (loop.first, loop.end, 1), starts, block)
            return dict(zip(arguments, walk.results(op), strict=True))
        with b.at(block):
            go_on = b.constant(False, "i1") if go_on is None else go_on
            count = b.index.value(b.index.add(index, 1))
            if loop.end is not None:
                go_on = b.both(go_on, b.index.compare("lt", count, loop.end))
            b.op("scf.condition", [go_on, count, *following])
        again = b.block(walk.types([index, *arguments]))
        control.close(b, again, walk.arguments(again))
        op = control.while_op(b, [b.index.value(loop.first), *starts], block, again)
        return dict(zip(arguments, walk.results(op)[1:], strict=True))

    def _leave(self, results: dict[ir.Value, ir.Value], back_links: dict[Link, Sameness]) -> None:
        loop, made = self.loop, Parts()
        sides = [self.back] if loop.runs_at_least_once else [self.entry, self.back]
        passed = [(form, self.models[slot]) for slot, form in self.forms.items()]
        origins = crossing.merged_origins(loop.origins, self.entry, self.back)
        given = (results[argument] for argument in self.arguments)
        values = crossing.build_all(made, passed, given, origins, loop.origins)
        crossing.inherit(made, sides)
        for link, argument in self.flags.items():
            if link in back_links or not loop.runs_at_least_once:
                crossing.connect(made, link, None if argument is None else results[argument])
        for slot, value in zip(self.forms, values, strict=True):
            set_value(slot, self._counted(slot, value, loop.trips or 0))


def _changes(form: Form) -> bool:
    return any(map(_changes, form.parts)) if isinstance(form, forms.GroupForm) else form is not SAME
