"""What a run-time loop carries from one iteration to the next, and in which forms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir

from loopgrad.frontend.syntax.frames import Cell, set_value, value_of
from loopgrad.frontend.tracer import abstract_values, flattening
from loopgrad.frontend.tracer.abstract_values import (
    ANY,
    SAME,
    ArrayForm,
    Conflict,
    Form,
    Poison,
    RowsForm,
)
from loopgrad.frontend.tracer.trace import Container, Origins, Region, Signal, current, refuse
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of

_Variable = Cell | Container


class Retry(Signal):
    """Trace the loop's body again, with what this attempt has learned."""


@dataclass
class Hint:
    """What is known of a loop from earlier attempts."""

    forms: dict[Hashable, Form] = field(default_factory=dict)
    growth: dict[Hashable, int | None] = field(default_factory=dict)
    """How many items each list gains in an iteration; None if that varies."""
    moves: set[tuple[int, int]] = field(default_factory=set)
    """Pairs of carried arrays, the first of which comes to be what the second was at the start."""
    peel: bool = False
    conflicts: dict[str, Conflict] = field(default_factory=dict)
    """How variables have changed form. The iterations after a peeled one share this."""


@dataclass
class Loop:
    hint: Hint
    body: Callable[[Index], ir.Value]
    """Traces an iteration, given its number. Gives whether to go on."""
    first: int
    end: Index | None
    """The number of the first iteration, and the one to stop at if there is one."""
    can_leave: bool
    """If so, the caller has made sure that the first iteration runs."""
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


def _is_growing(form: Form | None) -> bool:
    return isinstance(form, RowsForm) and form.length is None


def _changes(form: Form) -> bool:
    return (
        any(map(_changes, form.parts))
        if isinstance(form, abstract_values.GroupForm)
        else form is not SAME
    )


class Variables:
    """One attempt's guess at the variables, lists and dicts that pass through a loop."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._hint, self._index = loop, loop.hint, current().b.index
        self._forms: dict[_Variable, Form] = {}
        self._models: dict[_Variable, Any] = {}
        self._starts: dict[_Variable, Any] = {}
        self._ends: dict[_Variable, Any] = {}
        self.leaving: list[tuple[Form, Any]] = []
        """The form and first value of each that no iteration reads, but that is read afterwards."""
        hinted = {current().slot_for(key): form for key, form in self._hint.forms.items()}
        for slot in filter(None, dict.fromkeys([*loop.assigned, *hinted])):
            self._guess(slot, hinted.get(slot))

    @property
    def models(self) -> list[tuple[Form, Any]]:
        return [(form, self._models[slot]) for slot, form in self._forms.items()]

    @property
    def ends(self) -> list[tuple[Form, Any]]:
        """Each form, with the value at the end of an iteration."""
        return [(form, self._ends.get(slot, ANY)) for slot, form in self._forms.items()]

    @property
    def array_forms(self) -> list[ArrayForm]:
        return [leaf for form in self._forms.values() for leaf in flattening.array_forms(form)]

    def _guess(self, slot: _Variable, hinted: Form | None) -> None:
        model = value_of(slot)
        form = None if hinted is None else abstract_values.widen(hinted, model, model)
        if form is None or isinstance(form, Conflict):
            form = abstract_values.general(model)
        if isinstance(form, RowsForm) and form.length is None:
            form = replace(form, capacity=self._capacity(slot, model))
        if form not in (SAME, ANY) and not isinstance(form, Conflict):
            self._forms[slot], self._models[slot] = form, model

    def _capacity(self, slot: _Variable, items: Any) -> int | None:
        """Room for all that a list will hold, where that is known."""
        growth, trips = self._hint.growth.get(slot.key), self._loop.trips
        if growth is None or trips is None:
            return None
        count, rows = abstract_values.length_of(items), abstract_values.rows_of(items)
        needed = self._index.range(count)[1] + growth * trips
        present = None if rows is None else shape_of(rows.buffers[0])[0]
        if present is not None and present >= needed:
            return present
        return needed if isinstance(count, int) else None

    def assign(self, values: Sequence[Any], iterations: Index) -> None:
        """Give the variables the values that they have after so many iterations."""
        for (slot, form), value in zip(self._forms.items(), values, strict=True):
            rows, growth = abstract_values.rows_of(value), self._hint.growth.get(slot.key)
            if rows and growth is not None and _is_growing(form) and self._has_room(form):
                # The growth is steady, so the length is a formula.
                gained = self._index.mul(iterations, growth)
                count = self._index.add(abstract_values.length_of(self._models[slot]), gained)
                value = [replace(rows, count=count)]
            self._starts[slot] = value
            set_value(slot, value)

    def _has_room(self, form: Form) -> bool:
        return isinstance(form, RowsForm) and None not in (form.capacity, self._loop.trips)

    def review(self, region: Region) -> None:
        """Compare the end of an iteration with the guess, and retry if that was too narrow."""
        changed = [slot for slot in region.before if isinstance(slot, _Variable)]
        settled = True
        for slot in dict.fromkeys([*self._forms, *changed]):
            end = ANY if isinstance(slot, Cell) and self._loop.is_dead(slot) else value_of(slot)
            if slot in self._forms:
                seen = flattening.as_seen(self._models[slot], region.before, end, {})
                form = abstract_values.widen(self._forms[slot], *seen, is_guess=True)
                settled &= self._learn(slot, form, self._starts[slot], end)
                self._ends[slot] = end
            else:
                settled &= self._review_unexpected(slot, region, end)
        if not settled:
            raise Retry

    def _review_unexpected(self, slot: _Variable, region: Region, end: Any) -> bool:
        """Whether the attempt stands, though it changed something that it did not carry."""
        before = region.before[slot]
        start = before.value if isinstance(slot, Cell) else before
        was_read = isinstance(slot, Container) or before.last_read > region.start
        seen = flattening.as_seen(start, region.before, end, {})
        if was_read and start is not ANY and not isinstance(start, Poison):
            form = abstract_values.widen(SAME, *seen)
            return not _changes(form) or self._learn(slot, form, start, end)
        if abstract_values.is_same(start, end):
            return True
        if self._loop.runs_at_least_once or start is ANY or end is ANY:
            form, model, start = abstract_values.general(end), seen[1], ANY
        else:
            # With no iterations the old value passes through. To an outer loop, that is a read.
            form, model, before.last_read = (
                abstract_values.widen(SAME, *seen),
                seen[0],
                current().tick(),
            )
        self._forms[slot], self._models[slot], self._ends[slot] = form, model, end
        self.leaving.append((form, start))
        return True

    def _learn(self, slot: _Variable, form: Form, start: Any, end: Any) -> bool:
        """Record a carried variable's form. Returns whether this attempt had it right."""
        if isinstance(form, Conflict):
            self._refuse(slot, form)
        guessed = self._forms.get(slot)
        settled = form == guessed
        if isinstance(form, RowsForm):
            form.aliases.origins = self._loop.origins
        if isinstance(form, RowsForm) and form.length is None and isinstance(slot, Container):
            low, high = self._index.span(
                (1, abstract_values.length_of(end)), (-1, abstract_values.length_of(start))
            )
            overflowed = (
                isinstance(guessed, RowsForm)
                and guessed.length is None
                and guessed.element == form.element
                and not settled
            )
            steady = 0 <= low == high == self._hint.growth.get(slot.key, low) and not overflowed
            self._hint.growth[slot.key] = low if steady else None
            settled &= steady or form.capacity is None
        self._hint.forms[slot.key] = form
        return settled

    def _refuse(self, slot: _Variable, conflict: Conflict) -> None:
        name = f"`{slot.name}`" if isinstance(slot, Cell) else "a list, a dict or an item of one"
        # The first change is shown, as that starts from what the user wrote.
        shown = self._hint.conflicts.setdefault(name, conflict)
        if self._loop.may_peel:
            self._hint.peel = True
            raise Retry
        refuse(
            None if conflict.is_shape else self._loop.origins,
            f"this loop changes {name} from {shown.first} to {shown.second}",
            "keep its shape and kind the same in every iteration: allocate the full array before "
            "the loop and assign to slices of it, or append to a list and stack that afterwards",
        )
