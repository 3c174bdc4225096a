"""The schedule of lib/Runtime/Budget.h, which explains it, for the host of a device.

It is written twice because a CUDA artifact must run with Python files alone. A test holds the two
to the same decisions.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from loopgrad.runtime.device import binomial
from loopgrad.runtime.device.checkpoints import ENTRY_BYTES, Checkpoints

if TYPE_CHECKING:
    from loopgrad.runtime.device.call import Call

_MOST_REPETITIONS = 32
_FAR = 1 << 60

_Mode = enum.Enum("_Mode", "PLAIN TAPED SCHEDULED")
_Phase = enum.Enum("_Phase", "IDLE DIRECT FIRST_SWEEP SWEPT ADVANCING TAPING")


class Settings(NamedTuple):
    check: int
    memory: int
    shares: int
    is_soft: int
    segment: int
    is_alone: int
    parents: Sequence[int]


@dataclass
class Usage:
    steps: int = 0
    replayed: int = 0
    checkpoints: int = 0
    checkpoint_bytes: int = 0
    tape_bytes: int = 0


@dataclass
class _Sizes:
    trips: int = 0
    fixed: int = 0
    state: int = 0
    step: int = 0
    whole: int = 0


@dataclass(eq=False)
class _Loop:
    number: int
    parent: _Loop | None
    children: list[_Loop] = field(default_factory=list)
    largest: _Sizes = field(default_factory=_Sizes)
    usage: Usage = field(default_factory=Usage)
    phase = _Phase.IDLE
    inner = _Mode.PLAIN
    trips = position = taped = end = end_taped = taped_inside = 0
    held = ceiling = reserve = segment = 0
    stride = 1

    @property
    def outer(self) -> _Loop:
        assert self.parent is not None, "it is a loop, and not the function around the loops"
        return self.parent

    @property
    def slot(self) -> int:
        return self.largest.state + ENTRY_BYTES

    @property
    def hold(self) -> int:
        return self.largest.fixed + ENTRY_BYTES + self.slot if self.largest.trips else 0

    @property
    def spare(self) -> int:
        slots = 1
        while binomial.reach(slots, _MOST_REPETITIONS) < self.largest.trips:
            slots += 1
        return (slots - 1) * self.slot

    @property
    def taped_step(self) -> int:
        return self.largest.step + sum(child.largest.whole for child in self.children)

    @property
    def scheduled_step(self) -> int:
        held = sum(child.hold for child in self.children)
        return self.largest.step + held + max((child.work for child in self.children), default=0)

    @property
    def work(self) -> int:
        return min(self.largest.whole, self.spare + min(self.taped_step, self.scheduled_step))

    def steps_per_segment(self, steps: int, size: int) -> int:
        return int(min(max(self.segment * steps / max(size, 1), 1), 1e12))


class Budget:
    def __init__(self, call: Call, settings: Settings) -> None:
        self._call, self._settings, self.checkpoints = call, settings, Checkpoints(call)
        self._root = _Loop(-1, None)
        self._root.inner = _Mode.SCHEDULED
        self._loops: list[_Loop] = []
        for number, parent in enumerate(settings.parents):
            self._loops.append(loop := _Loop(number, [*self._loops, self._root][parent]))
            loop.outer.children.append(loop)
        self.usage = [loop.usage for loop in self._loops]
        self.task = False, 0, 0, False
        self.peak = self.least = self._limit = 0
        self._is_reversing = False

    def open(self) -> None:
        for loop in self._loops:
            loop.largest = _Sizes()
        self._limit = min(self._settings.memory // self._settings.shares, _FAR)
        self._is_reversing = False

    def _check_limit(self) -> None:
        needed, settings = self._root.scheduled_step, self._settings
        self.least = max(self.least, needed * settings.shares)
        if needed > self._limit and not settings.is_soft:
            self._call.exceed(settings, needed * settings.shares)
        self._limit, self._is_reversing = max(self._limit, needed), True

    # Sharing out the bytes.

    def _ceiling_inside(self, parent: _Loop) -> int:
        return parent.ceiling - parent.largest.step if parent.parent else self._limit

    def _own_bytes(self, loop: _Loop) -> int:
        own = self.checkpoints.list[-loop.held :] if loop.held > 0 else ()
        return sum(each.size + ENTRY_BYTES for each in own)

    def _free_slots(self, loop: _Loop) -> int:
        return max(0, loop.ceiling - loop.reserve - self.checkpoints.bytes) // loop.slot

    def _plan(self, loop: _Loop) -> None:
        room = loop.ceiling - self.checkpoints.bytes + self._own_bytes(loop)
        most, taped = room - loop.spare, loop.taped_step
        step = min(taped, loop.scheduled_step)
        if most < step:
            loop.segment = loop.reserve = max(room, 1)
            return
        worthwhile = max(self._settings.segment, 2 * (loop.largest.state + loop.largest.fixed))
        loop.segment = min(worthwhile, room // 8, most)
        loop.reserve = min(max(loop.segment, min(taped, room // 2), step), most)

    def _thin(self, loop: _Loop, stride: int) -> None:
        self.checkpoints.thin(loop.number, stride)
        loop.held //= stride

    def _make_room(self, loop: _Loop, size: int) -> None:
        while self.checkpoints.bytes + size > self._ceiling_inside(loop.outer):
            others = [
                other for other in loop.outer.children if other is not loop and other.held > 0
            ]
            if not others:
                return
            self._thin(max(others, key=lambda other: other.held * other.slot), 2)

    def _keep_cheapest(self, loop: _Loop) -> None:
        starts = [each.step for each in self.checkpoints.list[-1 - loop.held :]]
        room = loop.ceiling - loop.reserve - self.checkpoints.bytes + self._own_bytes(loop)
        slots, steps = (
            1 + max(0, room) // loop.slot,
            loop.steps_per_segment(loop.end, loop.end_taped),
        )
        lowest, best, stride = math.inf, 1, 1
        while stride <= 2 * loop.held and lowest > 0:
            if loop.held // stride < slots:
                kept = starts[::stride]
                spans = enumerate(zip(kept, [*kept[1:], loop.end], strict=True))
                cost = sum(binomial.cost(-((x - y) // steps), slots - k) for k, (x, y) in spans)
                if cost < lowest:
                    lowest, best = cost, stride
            stride *= 2
        if best > 1:
            self._thin(loop, best)

    # Tasks.

    def _assign(self, loop: _Loop, saves: bool, last: int, inner: _Mode) -> None:
        if saves:
            self.checkpoints.begin(loop.number, loop.position, loop.taped)
            loop.held += 1
            loop.usage.checkpoints = max(loop.usage.checkpoints, loop.held + 1)
            self.peak = max(self.peak, self.checkpoints.bytes + loop.largest.state)
        loop.inner, loop.taped_inside = inner, 0
        self.task = saves, loop.position, last, inner is not _Mode.PLAIN

    def _continue_first_sweep(self, loop: _Loop) -> None:
        self._plan(loop)
        steps = loop.steps_per_segment(loop.position, loop.taped)

        def after(step: int, free: int) -> int:
            if loop.trips < 0:
                return step + min(steps * loop.stride, _FAR)
            segments = -((step - loop.trips) // steps)
            if not free or segments <= 1:
                return loop.trips
            return step + steps * binomial.advance(segments, free + 1)

        def following() -> int:
            return after(self.checkpoints.list[-1].step, self._free_slots(loop))

        if loop.trips < 0 and loop.position >= following() and not self._free_slots(loop):
            self._thin(loop, 2)
            loop.stride = min(2 * loop.stride, _FAR)
        saves = loop.position >= following() and self._free_slots(loop) > 0
        last = after(loop.position, self._free_slots(loop) - 1) if saves else following()
        trusted = min(2 * loop.position, _FAR if loop.trips < 0 else loop.trips)
        self._assign(
            loop, saves, min(last, trusted) if last > loop.position else trusted, _Mode.PLAIN
        )

    def _replay(self, loop: _Loop) -> None:
        checkpoints = self.checkpoints
        steps, size = loop.end - loop.position, loop.end_taped - loop.taped
        is_saved = checkpoints.list[-1].step == loop.position
        if steps > 1 and size > loop.segment:
            each, free = min(loop.steps_per_segment(steps, size), steps - 1), self._free_slots(loop)
            saves = not is_saved and free > 0
            ahead = each * binomial.advance(-(-steps // each), 1 + free - saves)
            loop.phase = _Phase.ADVANCING
            return self._assign(loop, saves, loop.position + ahead, _Mode.PLAIN)
        if is_saved:
            checkpoints.drop()
        if not loop.position:  # The loop's fixed inputs go with its first state.
            checkpoints.drop()
        if is_saved and loop.position > 0:
            loop.held -= 1
        inner = _Mode.TAPED
        if size > loop.segment and loop.children:
            room, scheduled = loop.ceiling - checkpoints.bytes, loop.scheduled_step
            if scheduled <= room and size > min(room, 4 * max(scheduled, self._settings.segment)):
                inner, size = _Mode.SCHEDULED, loop.largest.step
        self.peak = max(self.peak, checkpoints.bytes + self._limit - loop.ceiling + size)
        loop.usage.tape_bytes = max(loop.usage.tape_bytes, size)
        loop.phase = _Phase.TAPING
        self._assign(loop, False, loop.end, inner)
        loop.end, loop.end_taped = loop.position, loop.taped

    # The protocol.

    def enter(self, number: int, trips: int, fixed: int, state: int) -> bool:
        loop = self._loops[number]
        mode, largest = loop.outer.inner, loop.largest
        loop.trips, loop.position, loop.taped = trips, 0, 0
        if trips:
            largest.trips, largest.fixed = max(largest.trips, 1), max(largest.fixed, fixed)
            largest.state = max(largest.state, state)
        if mode is not _Mode.SCHEDULED or not trips:
            loop.phase = _Phase.DIRECT
            inner = mode if mode is _Mode.TAPED else _Mode.PLAIN
            self._assign(loop, False, _FAR if trips < 0 else trips, inner)
            return False
        self._make_room(loop, loop.hold)
        siblings, used = loop.outer.children, self.checkpoints.bytes
        sharing = len(siblings) - siblings.index(loop)
        loop.ceiling = used + int((self._ceiling_inside(loop.outer) - used) / sharing)
        loop.phase, loop.stride, loop.held = _Phase.FIRST_SWEEP, 1, -1
        self.checkpoints.begin_fixed(number, fixed)
        self._assign(loop, True, 1, _Mode.PLAIN)
        return True

    def report(
        self, number: int, reached: int, is_running: int, size: int, most: int, state: int
    ) -> bool:
        loop = self._loops[number]
        used, largest = loop.usage, loop.largest
        self.checkpoints.release_dropped()
        if self._is_reversing:
            used.replayed += reached - loop.position
        else:
            used.steps += reached - loop.position
        loop.position = reached
        loop.taped += size + loop.taped_inside
        if loop.phase is _Phase.ADVANCING:
            self._replay(loop)
            return True
        if loop.phase is _Phase.TAPING:
            loop.phase = _Phase.ADVANCING if loop.end else _Phase.IDLE
            return False
        largest.trips, largest.state = (
            max(largest.trips, reached, loop.trips),
            max(largest.state, state),
        )
        largest.step, largest.whole = max(largest.step, most), max(largest.whole, loop.taped)
        used.checkpoint_bytes = max(used.checkpoint_bytes, largest.state)
        if loop.phase is _Phase.FIRST_SWEEP and is_running and reached != loop.trips:
            self._continue_first_sweep(loop)
            self.checkpoints.release_dropped()
            return True
        loop.outer.taped_inside += loop.taped
        loop.end, loop.end_taped = reached, loop.taped
        loop.phase = _Phase.SWEPT if loop.phase is _Phase.FIRST_SWEEP else _Phase.IDLE
        return False

    def rewind(self, number: int) -> bool:
        loop, checkpoints = self._loops[number], self.checkpoints
        if loop.phase is _Phase.IDLE:
            return False
        if loop.phase is _Phase.SWEPT:
            if not self._is_reversing:
                self._check_limit()
            self._make_room(loop, loop.work - self._own_bytes(loop))
            loop.ceiling = self._ceiling_inside(loop.outer)
            self._plan(loop)
            self._keep_cheapest(loop)
            checkpoints.release_dropped()
        last = checkpoints.list[-1]
        checkpoints.start_restoring(checkpoints.list[-2 - loop.held], last)
        loop.position, loop.taped = last.step, last.taped
        self._replay(loop)
        return True
