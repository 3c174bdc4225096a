"""The pass that makes several updates of a large array in one loop over blocks of its rows."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.fusion.windows import box_of, held_by_arguments
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import describe, element_of, info, shape_of
from loopgrad.loops import time_loops
from loopgrad.loops.dependence import partials
from loopgrad.transforms.dead_code import remove_dead_code

_LEAST_WINDOWS = 3
_LEAST_ARRAYS = 3  # Such updates need their target, a cotangent and a residual.
_ROWS_PER_OVERLAP = 8  # What neighbouring blocks both compute is at most this small a part.
_UNSHARED_SIZE = 8  # Updates that share no work gain only if the array is so many times as large.
_BLOCKS_IN_CACHE = 16  # Updates and their operands, beside what is on its way from memory.


class _Update(NamedTuple):
    """A write to most of a tensor."""

    part: ir.Value
    window: tensor.Window
    old: ir.Value | None = None
    """The elements that it replaces, if the generic that gives `part` reads them."""


def _users(value: ir.Value) -> list[ir.Operation]:
    return [user for user, _ in walk.uses(value)]


def _update(op: ir.Operation) -> _Update | None:
    """An insertion, if nothing else needs the content that it changes."""
    (part, target, *_), box = walk.operands(op), box_of(op)
    if box is None or len(shape_of(part)) < len(box) or 2 * info(part).size() < info(target).size():
        return None
    window = tensor.window_of(op)
    readers = [user for user in _users(target) if user != op]
    if not readers:
        return _Update(part, window)
    old, *others = readers
    if others or old.name != "tensor.extract_slice" or tensor.window_of(old) != window:
        return None
    is_private = all(part in walk.results(user) for user in _users(old.result))
    return _Update(part, window, old.result) if is_private else None


def _chain(last: ir.Operation) -> dict[ir.Operation, _Update]:
    """The consecutive updates that end with an insertion, from the first."""
    found, op = {}, last
    while op is not None and op.block == last.block and (update := _update(op)):
        found[op] = update
        op = walk.definer(op.operands[1], "tensor.insert_slice")
    return dict(reversed(found.items()))


class _Blocks:
    """The updates of a chain, and the element-wise work that only they need, for some rows."""

    def __init__(self, b: Builder, chain: dict[ir.Operation, _Update]) -> None:
        self._b, self._insertions = b, chain
        self._updates, self._start = list(chain.values()), next(iter(chain)).operands[1]
        self._work: dict[ir.Value, generic.Generic] = {}
        self._shifts: dict[ir.Value, set[int]] = {}
        """For each value, the rows of the array at which its first row is used."""
        for update in self._updates:
            self._shifts.setdefault(update.part, set()).add(update.window[0].start)
        self._shifts[self._start] = {0}
        self._gather({*chain, *(x.old.owner.operation for x in self._updates if x.old)})
        self._spread_shifts()
        self._join_streams()
        self._spread_shifts()
        if self._start in self._work:
            self._updates.insert(0, _Update(self._start, tensor.whole(shape_of(self._start))))

    def _gather(self, users: set[ir.Operation]) -> None:
        last = next(reversed(self._insertions))
        code = walk.ops(last.block)
        for op in reversed(code[: code.index(last)]):
            if op.name != "linalg.generic" or not users.intersection(_users(op.result)):
                continue
            parsed = generic.parse(self._b, op)
            work = parsed.generic
            along = (x for _, access in work.inputs for x in access if 0 in dict(x.terms))
            if work.kind or parsed.gathers or any(expr.plain is None for expr in along):
                continue
            if all(self._takes_rows(user, op.result, users) for user in _users(op.result)):
                self._work[op.result] = work
                users.add(op)

    def _spread_shifts(self) -> None:
        for result, work in self._work.items():
            for value in (value for value, _ in work.inputs if value in self._work):
                self._shifts.setdefault(value, set()).update(self._shifts[result])

    def _arrays_read(self, result: ir.Value) -> set[ir.Value]:
        """The large tensors from outside the loop that a generic reads, or reads slices of."""
        work = self._work[result]
        whole = (x for x, how in work.inputs if len(how) == work.rank and x not in self._work)
        olds = {update.old for update in self._updates}
        slices = ((x, walk.definer(x, "tensor.extract_slice")) for x in whole if x not in olds)
        return {x if op is None else op.operands[0] for x, op in slices}

    def _join_streams(self) -> None:
        """Give a term that reads a further array the rows of the shared work that it uses.

        The two are then fused, and the wait for that array overlaps with the shared work.
        """
        for result, work in self._work.items():
            for shared, _ in work.inputs:
                if shared in self._work and self._arrays_read(result) - self._arrays_read(shared):
                    if not any(x.old is not None and x.part == result for x in self._updates):
                        self._shifts[result] |= self._shifts[shared]

    def _takes_rows(self, user: ir.Operation, value: ir.Value, users: Set[ir.Operation]) -> bool:
        if user not in users or user.name != "linalg.generic":
            return user in users
        return self._is_aligned(user.result, value)

    def _is_aligned(self, result: ir.Value, value: ir.Value) -> bool:
        """Whether each element of a generic's result reads only the same element of a value."""
        work = self._work[result]
        return all(how == affine.identity(work.rank) for x, how in work.inputs if x == value)

    def overlap(self) -> int | None:
        """The most rows that two blocks both compute. None if the chain cannot be cut up."""
        for update in self._updates:
            is_own = update.part in self._work and len(walk.uses(update.part)) == 1
            if update.old is not None and not (
                is_own and self._is_aligned(update.part, update.old)
            ):
                return None
        spans = (max(self._shifts[x]) - min(self._shifts[x]) for x in self._work)
        return max(spans, default=0)

    def _block(self, first: Index, end: Index, array: ir.Value) -> ir.Value:
        b, ix = self._b, self._b.index
        made: dict[ir.Value, tuple[tensor.Range, ir.Value]] = {}

        def rows_for(value: ir.Value, shifts: Set[int]) -> tensor.Range:
            count = shape_of(value)[0] or 0
            low = ix.min(ix.max(ix.sub(first, max(shifts)), 0), count)
            high = ix.min(ix.sub(end, min(shifts)), count)
            return tensor.Range(low, ix.max(ix.sub(high, low), 0))

        def cut(value: ir.Value, axes: Sequence[bool], rows: tensor.Range) -> ir.Value:
            whole = zip(axes, tensor.whole(tensor.extents(b, value)), strict=True)
            return tensor.extract_slice(b, value, tuple(rows if x else all_ for x, all_ in whole))

        def part(source: generic.Input, rows: tensor.Range) -> ir.Value:
            value, axes = source[0], [expr.plain == 0 for expr in source[1]]
            if value not in self._work and value not in made:
                return cut(value, axes, rows) if any(axes) else value
            if value not in made:
                own = ranges(value, frozenset(self._shifts[value]))
                made[value] = own, compute(value, own)
            own, found = made[value]
            inside = tensor.Range(ix.sub(rows.start, own.start), rows.size)
            return found if own is rows else cut(found, axes, inside)

        def compute(value: ir.Value, rows: tensor.Range) -> ir.Value:
            work = self._work[value]
            inputs = [(part(source, rows), source[1]) for source in work.inputs]

            def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
                *given, start = elements
                return work.body(given, lambda d: at(d) if d else ix.add(at(0), start))

            inputs.append((ix.value(rows.start), ()))
            b.location = value.owner.location
            extents = [ix.value(rows.size), *work.extents[1:]]
            return generic.emit(b, replace(work, extents=extents, inputs=inputs, body=body))

        known: dict[tuple[int | None, Set[int]], tensor.Range] = {}

        def ranges(value: ir.Value, shifts: frozenset[int]) -> tensor.Range:
            key = shape_of(value)[0], shifts
            return known[key] if key in known else known.setdefault(key, rows_for(value, shifts))

        for update in self._updates:
            (shift, *_), *rest = update.window
            rows = ranges(update.part, frozenset([shift]))
            window = tensor.Range(ix.add(rows.start, shift), rows.size), *rest
            if update.old is not None:
                made[update.old] = rows, tensor.extract_slice(b, array, window)
            new = part((update.part, affine.identity(len(window))), rows)
            array = tensor.insert_slice(b, new, array, window)
        return array

    def emit(self, size: int) -> ir.Value:
        b, start, (height, *_) = self._b, self._start, tensor.extents(self._b, self._start)
        if start in self._work:
            start = tensor.empty(b, tensor.extents(b, start), element_of(start))

        def step(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            first = b.index.mul(number, size)
            return [self._block(first, b.index.add(first, size), *carried)]

        (found,) = control.loop(b, (0, b.index.ceil_divide(height, size), 1), [start], step)
        partials.mark(found.owner.operation, [partials.Role("disjoint")])
        return found


def _cut_up(b: Builder, chain: dict[ir.Operation, _Update], cache_bytes: int) -> None:
    last, blocks = next(reversed(chain)), _Blocks(b, chain)
    height, overlap = shape_of(last.result)[0] or 1, blocks.overlap()
    size = cache_bytes // _BLOCKS_IN_CACHE * height // info(last.result).bytes()
    if not overlap and info(last.result).bytes() <= _UNSHARED_SIZE * cache_bytes:
        return
    if overlap is not None and size >= max(1, _ROWS_PER_OVERLAP * overlap):
        with b.before(last):
            b.replace(last, [blocks.emit(size)])


class BlockUpdates(Pass):
    """Make consecutive updates of overlapping slices of a large array a block of rows at a time.

    The gradient of a nonlinear stencil adds a different term to each shifted slice, and would pass
    over memory once for each. A block stays in the cache, with the element-wise work that only the
    updates need. The blocks are independent, so later passes share them among threads.
    Unless `--tile-time` is off, the updates in a time loop are left to that, which does more.
    """

    name = "block-updates"
    cache_bytes: int = option(2 << 20, "an array up to this size stays in a cache anyway")
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def _is_for_time_tiles(self, module: ir.Operation, op: ir.Operation) -> bool:
        from loopgrad.choices.chooser import Chooser

        chooser = Chooser(module, self.choices)
        is_large = _LEAST_ARRAYS * info(op.result).bytes() >= time_loops.least_bytes(chooser.chip)
        return is_large and not chooser.is_off(time_loops.KIND) and time_loops.is_in_time_loop(op)

    def _is_large(self, type_: ir.Type) -> bool:
        found = describe(type_)
        return found.kind == "tensor" and found.is_static and found.bytes() > self.cache_bytes

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            entry, seen = walk.body(function), set[ir.Operation]()
            insertions = walk.find(entry, "tensor.insert_slice")
            large = [op for op in insertions if self._is_large(op.result.type)]
            if len(large) < _LEAST_WINDOWS:
                continue
            held = held_by_arguments(function)
            for op in reversed(large):
                if op not in seen and op.result not in held:
                    seen.update(chain := _chain(op))
                    windows = {update.window for update in chain.values()}
                    if len(windows) >= _LEAST_WINDOWS and not self._is_for_time_tiles(module, op):
                        with Builder(entry, function.location) as b:
                            _cut_up(b, chain, self.cache_bytes)
            remove_dead_code(function)
