"""The pass that makes several updates of a large array in one loop over blocks of its rows."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.fusion.windows import box_of, held_by_arguments
from loopgrad.ir import affine, control, generic, tensor, traits, walk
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
_CACHE_LINE, _LINES_PER_ROW = 64, 8  # Shorter rows are not worth aligning.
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
    """The updates of a chain, and the element-wise work that only they need, for some rows.

    A block first computes the updates' *terms*, each into an array with margins. One generic then
    reads those at their shifts, and applies each update where its window is. So nothing needs to
    fill the margins.
    """

    def __init__(self, b: Builder, chain: dict[ir.Operation, _Update]) -> None:
        self._b, self._updates = b, list(chain.values())
        self._start = next(iter(chain)).operands[1]
        self._work: dict[ir.Value, generic.Generic] = {}
        users = {*chain, *(x.old.owner.operation for x in self._updates if x.old)}
        self._gather(next(reversed(chain)), users)
        starts = [[side.start for side in update.window] for update in self._updates]
        self._offsets = [max(axis) for axis in zip(*starts, strict=True)]
        """How far each term is shifted in its array."""
        lowest = [min(axis) for axis in zip(*starts, strict=True)]
        self.margins = [high - low for high, low in zip(self._offsets, lowest, strict=True)]
        """What those arrays have beyond a block. Two blocks both compute so many rows of a term."""
        line, width = _CACHE_LINE // element_of(self._start).itemsize, shape_of(self._start)[-1]
        if len(lowest) > 1 and width and width >= _LINES_PER_ROW * line:
            # Stores that straddle cache lines would be the slowest part.
            self._offsets[-1] += -self._offsets[-1] % line
            self.margins[-1] = self._offsets[-1] - lowest[-1]
            self.margins[-1] += -(width + self.margins[-1]) % line

    def _gather(self, last: ir.Operation, users: set[ir.Operation]) -> None:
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

    def _takes_rows(self, user: ir.Operation, value: ir.Value, users: Set[ir.Operation]) -> bool:
        if user not in users or user.name != "linalg.generic":
            return user in users
        work = self._work[user.result]
        return all(how == affine.identity(work.rank) for x, how in work.inputs if x == value)

    def _is_plain(self, update: _Update) -> bool:
        """Whether its formula can run at any point, on the old element and those of its terms."""
        if update.old is None:
            return True
        if update.part not in self._work or len(walk.uses(update.part)) > 1:
            return False
        op, work = update.part.owner.operation, self._work[update.part]
        is_aligned = all(how in ((), affine.identity(work.rank)) for _, how in work.inputs)
        uses_positions = walk.find(walk.body(op), "linalg.index")
        return is_aligned and not (uses_positions or traits.body_can_trap(op))

    def _terms(self, update: _Update) -> list[ir.Value]:
        if update.old is None:
            return [update.part]
        return [x for x, how in self._work[update.part].inputs if how and x != update.old]

    def is_possible(self) -> bool:
        return all(map(self._is_plain, self._updates))

    def shares_work(self) -> bool:
        return any(len(set(_users(value))) > 1 for value in self._work if value != self._start)

    def _rows(self, value: ir.Value, axes: Sequence[bool], rows: tensor.Range) -> ir.Value:
        whole = zip(axes, tensor.whole(tensor.extents(self._b, value)), strict=True)
        window = tuple(rows if is_cut else side for is_cut, side in whole)
        return tensor.extract_slice(self._b, value, window) if any(axes) else value

    def _part(
        self, source: generic.Input, rows: tensor.Range, made: dict[ir.Value, ir.Value]
    ) -> ir.Value:
        """What a generic reads of an input for some of its rows. `made` is for those rows."""
        b, (value, access) = self._b, source
        if value not in self._work:
            return self._rows(value, [expr.plain == 0 for expr in access], rows)
        if value not in made:
            work = self._work[value]
            inputs = [(self._part(each, rows, made), each[1]) for each in work.inputs]

            def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
                *given, first = elements
                return work.body(given, lambda d: at(d) if d else b.index.add(at(0), first))

            b.location = value.owner.location
            inputs.append((b.index.value(rows.start), ()))
            extents = [b.index.value(rows.size), *work.extents[1:]]
            made[value] = generic.emit(b, replace(work, extents=extents, inputs=inputs, body=body))
        return made[value]

    def _padded_terms(self, first: Index, size: int) -> dict[ir.Value, ir.Value]:
        """What a block needs of each term, in an array of which each update reads a slice."""
        b, ix, (top, *others) = self._b, self._b.index, self._offsets
        shape, origin = tensor.extents(b, self._start), ix.sub(first, top)
        sizes = [ix.add(n, m) for n, m in zip([size, *shape[1:]], self.margins, strict=True)]
        parts: dict[Index, tuple[tensor.Range, dict[ir.Value, ir.Value]]] = {}
        found = {}
        for term in dict.fromkeys(x for update in self._updates for x in self._terms(update)):
            height, *rest = tensor.extents(b, term)
            if height not in parts:
                low = ix.min(ix.max(origin, 0), height)
                high = ix.min(ix.add(origin, sizes[0]), height)
                parts[height] = tensor.Range(low, ix.max(ix.sub(high, low), 0)), {}
            rows, made = parts[height]
            place = tensor.Range(ix.max(ix.sub(rows.start, origin), 0), rows.size)
            part = self._part((term, affine.identity(len(shape))), rows, made)
            blank = tensor.empty(b, sizes, element_of(term))
            window = place, *map(tensor.Range, others, rest)
            found[term] = tensor.insert_slice(b, part, blank, window)
        return found

    def _covers(self, window: tensor.Window, position: Sequence[Index]) -> ir.Value:
        b, found = self._b, self._b.constant(True, BOOL)
        for side, place, size in zip(window, position, shape_of(self._start), strict=True):
            if side.size != size:
                inside = b.index.value(b.index.sub(place, side.start))
                found = b.both(found, b.compare("ult", inside, side.size))
        return found

    def _block(self, first: Index, size: int, array: ir.Value) -> ir.Value:
        b, ix, (height, *rest) = self._b, self._b.index, tensor.extents(self._b, array)
        count, own = ix.value(ix.min(ix.sub(height, first), size)), affine.identity(1 + len(rest))
        rows, padded = tensor.Range(first, count), self._padded_terms(first, size)
        start = self._start if self._start in self._work else array
        inputs = [(self._part((start, own), rows, {}), own), (ix.value(first), ())]

        def shifted(term: ir.Value, update: _Update) -> generic.Input:
            starts = (top - x.start for top, x in zip(self._offsets, update.window, strict=True))
            window = tuple(map(tensor.Range, starts, [count, *rest]))
            return tensor.extract_slice(b, padded[term], window), own

        for update in self._updates:
            sources = [(update.part, own)] if update.old is None else self._work[update.part].inputs
            others = (each for each in sources if update.old is None or each[0] != update.old)
            inputs += [shifted(x, update) if how else (x, how) for x, how in others]

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            given = iter(elements)
            value, position = (
                next(given),
                [ix.add(at(0), next(given)), *map(at, range(1, len(own)))],
            )
            for update in self._updates:
                if update.old is None:
                    new = next(given)
                else:
                    work = self._work[update.part]
                    read = [value if x == update.old else next(given) for x, _ in work.inputs]
                    new = work.body(read, at)
                value = b.select(self._covers(update.window, position), new, value)
            return value

        updated = generic.emit(b, generic.Generic([count, *rest], inputs, body))
        return tensor.insert_slice(b, updated, array, (rows, *tensor.whole(rest)))

    def emit(self, size: int) -> ir.Value:
        b, start, (height, *_) = self._b, self._start, tensor.extents(self._b, self._start)
        if start in self._work:
            start = tensor.empty(b, tensor.extents(b, start), element_of(start))

        def step(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            return [self._block(b.index.mul(number, size), size, *carried)]

        (found,) = control.loop(b, (0, b.index.ceil_divide(height, size), 1), [start], step)
        partials.mark(found.owner.operation, [partials.Role("disjoint")])
        return found


def _cut_up(b: Builder, chain: dict[ir.Operation, _Update], cache_bytes: int) -> None:
    last, blocks = next(reversed(chain)), _Blocks(b, chain)
    height, total = shape_of(last.result)[0] or 1, info(last.result).bytes()
    size = cache_bytes // _BLOCKS_IN_CACHE * height // total
    gains = blocks.shares_work() or total > _UNSHARED_SIZE * cache_bytes
    if gains and size >= max(1, _ROWS_PER_OVERLAP * blocks.margins[0]) and blocks.is_possible():
        with b.before(last):
            b.replace(last, [blocks.emit(size)])


class BlockUpdates(Pass):
    """Make consecutive updates of overlapping slices of a large array a block of rows at a time.

    The gradient of a nonlinear stencil adds a different term to each shifted slice, and would pass
    over memory once for each. A block's terms stay in the cache, and one generic applies them all.
    The blocks are independent, so later passes share them among threads.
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
