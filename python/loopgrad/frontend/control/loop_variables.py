"""The loop-carried values of a run-time loop, and their abstract values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir

from loopgrad.frontend.syntax.frames import Cell, set_value, value_of
from loopgrad.frontend.tracer import abstract_values, constants, hints, merged_values
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractTensorList,
    AbstractValue,
    Conflict,
)
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.merged_values import ANY, SAME, Poison
from loopgrad.frontend.tracer.objects import Object, as_references
from loopgrad.frontend.tracer.trace import Container, Origins, Region, Signal, current, refuse
from loopgrad.frontend.tracer.values import Traced
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of

_Variable = Cell | Container


class Retrace(Signal):
    """Trace the loop's body again, with what this attempt has learned."""


@dataclass
class Hint:
    """What is known of a loop from earlier attempts."""

    avals: dict[Hashable, AbstractValue] = field(default_factory=dict)
    growth: dict[Hashable, int | None] = field(default_factory=dict)
    """How many items each list gains in an iteration; None if that varies."""
    moves: set[tuple[int, int]] = field(default_factory=set)
    """Pairs of carried arrays. After an iteration, the first is what the second was before it."""
    resizes: set[int] = field(default_factory=set)
    """The numbers of the carried tensors whose run-time extents an iteration may change."""
    peel: bool = False
    conflicts: dict[str, Conflict] = field(default_factory=dict)
    """The first conflict of each variable. The iterations after a peeled one share this dict."""


@dataclass
class Loop:
    hint: Hint
    body: Callable[[Index], ir.Value]
    """Traces an iteration, given its number. Returns whether the loop continues."""
    first: int
    end: Index | None
    """The number of the first iteration, and the one to stop at if there is one."""
    can_leave: bool
    """Whether it can exit early. If so, the caller has ensured that the first iteration runs."""
    assigned: Sequence[Cell]
    """The variables that an iteration probably passes to the next."""
    is_dead: Callable[[Cell], bool]
    origins: Origins

    @property
    def may_peel(self) -> bool:
        return self.first == 0

    @property
    def trips(self) -> int | None:
        return self.end - self.first if isinstance(self.end, int) and not self.can_leave else None

    @property
    def runs_at_least_once(self) -> bool:
        if self.can_leave or self.end is None:
            return True
        return bool(current().b.index.decide("lt", self.first, self.end))


def _is_growing(aval: AbstractValue | None) -> bool:
    return isinstance(aval, AbstractTensorList) and aval.length is None


def _changes(aval: AbstractValue) -> bool:
    return (
        any(map(_changes, aval.parts))
        if isinstance(aval, abstract_values.AbstractContainer)
        else aval is not SAME
    )


class Variables:
    """One attempt's guess at which variables, lists and dicts are loop-carried."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._hint, self._index = loop, loop.hint, current().b.index
        self._avals: dict[_Variable, AbstractValue] = {}
        self._models: dict[_Variable, Any] = {}
        self._starts: dict[_Variable, Any] = {}
        self._ends: dict[_Variable, Any] = {}
        self.leaving: list[tuple[AbstractValue, Any]] = []
        """The abstract value and initial value of each variable that only later code reads."""
        hinted = {current().slot_for(key): aval for key, aval in self._hint.avals.items()}
        for slot in filter(None, dict.fromkeys([*loop.assigned, *hinted])):
            self._guess(slot, hinted.get(slot))

    @property
    def models(self) -> list[tuple[AbstractValue, Any]]:
        return [(aval, self._models[slot]) for slot, aval in self._avals.items()]

    @property
    def ends(self) -> list[tuple[AbstractValue, Any]]:
        """Each abstract value, with the value at the end of an iteration."""
        return [(aval, self._ends.get(slot, ANY)) for slot, aval in self._avals.items()]

    @property
    def array_avals(self) -> list[AbstractArray]:
        return [leaf for aval in self._avals.values() for leaf in abstract_values.array_avals(aval)]

    def _guess(self, slot: _Variable, hinted: AbstractValue | None) -> None:
        model = value_of(slot)
        if hinted is None and isinstance(model, Object) and model.prefers_reference:
            return  # Only the end of an iteration shows which objects it may be.
        aval = None if hinted is None else abstract_values.widen(hinted, model, model)
        if aval is None or isinstance(aval, Conflict):
            aval = abstract_values.abstract(as_references(model, lambda x: x.needs_reference))
        if isinstance(aval, AbstractTensorList) and aval.length is None:
            aval = replace(aval, capacity=self._capacity(slot, model))
        if aval not in (SAME, ANY) and not isinstance(aval, Conflict):
            self._avals[slot], self._models[slot] = aval, model

    def _capacity(self, slot: _Variable, items: Any) -> int | None:
        """The capacity for all the items that a list will hold, where that is known."""
        growth, trips = self._hint.growth.get(slot.key), self._loop.trips
        if growth is None or trips is None:
            return None
        count, tensors = merged_values.length_of(items), merged_values.tensor_list_of(items)
        needed = self._index.range(count)[1] + growth * trips
        present = None if tensors is None else shape_of(tensors.buffers[0])[0]
        if present is not None and present >= needed:
            return present
        return needed if isinstance(count, int) else None

    def assign(self, values: Sequence[Any], iterations: Index) -> None:
        """Give the variables the values that they have after so many iterations."""
        for (slot, aval), value in zip(self._avals.items(), values, strict=True):
            tensors, growth = merged_values.tensor_list_of(value), self._hint.growth.get(slot.key)
            if tensors and growth is not None and _is_growing(aval) and self._has_capacity(aval):
                # Every iteration adds as many items, so compute the length from the iteration's
                # number.
                gained = self._index.mul(iterations, growth)
                count = self._index.add(merged_values.length_of(self._models[slot]), gained)
                value = [replace(tensors, count=count)]
            self._starts[slot] = value
            set_value(slot, value)

    def _has_capacity(self, aval: AbstractValue) -> bool:
        has_capacity = isinstance(aval, AbstractTensorList) and aval.capacity is not None
        return has_capacity and self._loop.trips is not None

    def review(self, region: Region) -> None:
        """Compare the end of an iteration with the guess, and retry if that was too narrow."""
        changed = [slot for slot in region.before if isinstance(slot, _Variable)]
        settled = True
        for slot in dict.fromkeys([*self._avals, *changed]):
            end = ANY if isinstance(slot, Cell) and self._loop.is_dead(slot) else value_of(slot)
            if slot in self._avals:
                seen = abstract_values.as_seen(
                    self._models[slot], region.before, end, {}, region.start
                )
                aval = abstract_values.widen(self._avals[slot], *seen, is_guess=True)
                self._peel_if_it_becomes_real(*seen)
                settled &= self._learn(slot, aval, self._starts[slot], end)
                self._ends[slot] = end
            else:
                settled &= self._review_unexpected(slot, region, end)
        if not settled:
            raise Retrace

    def _peel_if_it_becomes_real(self, model: Any, end: Any) -> None:
        """Otherwise a variable that is complex only on entry would be complex after the loop."""
        if is_complex(model) and isinstance(end, Traced) and not is_complex(end):
            if self._loop.may_peel and self._loop.runs_at_least_once:
                self._hint.peel = True
                raise Retrace

    def _review_unexpected(self, slot: _Variable, region: Region, end: Any) -> bool:
        """Handle a change to a slot that was not carried. Returns whether the attempt is valid."""
        before = region.before[slot]
        start = before.value if isinstance(slot, Cell) else before
        was_read = isinstance(slot, Container) or before.last_read > region.start
        seen = abstract_values.as_seen(start, region.before, end, {}, region.start)
        if was_read and start is not ANY and not isinstance(start, Poison):
            aval = abstract_values.widen(SAME, *seen)
            return not _changes(aval) or self._learn(slot, aval, start, end)
        if constants.is_same(start, end):
            return True
        if self._loop.runs_at_least_once or start is ANY or end is ANY:
            aval, model, start = abstract_values.abstract(seen[1]), seen[1], ANY
        else:
            # With no iterations the old value passes through. To an outer loop, that is a read.
            aval, model = abstract_values.widen(SAME, *seen), seen[0]
            before.last_read = current().tick()
        self._avals[slot], self._models[slot], self._ends[slot] = aval, model, end
        self.leaving.append((aval, start))
        return True

    def _learn(self, slot: _Variable, aval: AbstractValue, start: Any, end: Any) -> bool:
        """Record a carried variable's abstract value. Returns whether this attempt had it right."""
        if isinstance(aval, Conflict):
            self._refuse(slot, aval)
        guessed = self._avals.get(slot)
        settled = aval == guessed
        if isinstance(aval, AbstractTensorList):
            aval.token.origins = self._loop.origins
        if (
            isinstance(aval, AbstractTensorList)
            and aval.length is None
            and isinstance(slot, Container)
        ):
            low, high = self._index.span(
                (1, merged_values.length_of(end)), (-1, merged_values.length_of(start))
            )
            overflowed = (
                isinstance(guessed, AbstractTensorList)
                and guessed.length is None
                and guessed.item == aval.item
                and not settled
            )
            steady = 0 <= low == high == self._hint.growth.get(slot.key, low) and not overflowed
            self._hint.growth[slot.key] = low if steady else None
            settled &= steady or aval.capacity is None
        self._hint.avals[slot.key] = aval
        return settled

    def _refuse(self, slot: _Variable, conflict: Conflict) -> None:
        name = f"`{slot.name}`" if isinstance(slot, Cell) else "a list, a dict or an item of one"
        # Show the first conflict, since that starts from the value that the user wrote.
        shown = self._hint.conflicts.setdefault(name, conflict)
        if self._loop.may_peel:
            self._hint.peel = True
            raise Retrace
        refuse(
            None if conflict.is_shape else self._loop.origins,
            f"this loop changes {name} from {shown.first} to {shown.second}",
            hints.for_loop(shown.first, shown.second),
        )
