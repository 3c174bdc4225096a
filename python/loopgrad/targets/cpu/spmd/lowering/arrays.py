"""Lowering the ops without regions for all lanes at once: arithmetic, views, memory and tapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.ir import control, enums, memref, tensor, traits, walk
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.sched import journal, profile
from loopgrad.ir.types import element_of, info, optional, shape_of
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import (
    Group,
    Item,
    Linear,
    Mask,
    Replicated,
    is_vector,
    uniform,
)
from loopgrad.targets.cpu.lowering.scalars import ScalarLowering
from loopgrad.targets.cpu.spmd.analysis import patterns
from loopgrad.targets.cpu.spmd.analysis.divergence import RESHAPES, Divergence, accessed, is_data
from loopgrad.targets.cpu.spmd.lowering import divisions, masks, own_rows
from loopgrad.targets.cpu.spmd.lowering.hoisting import Hoisting
from loopgrad.targets.cpu.spmd.lowering.memory import Memory
from loopgrad.targets.cpu.spmd.lowering.places import Offset, Place
from loopgrad.targets.cpu.spmd.lowering.tapes import Tape

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_STACK_BYTES = 16 << 10  # For all the private arrays of one loop. The rest are on the heap.
_UNROLLED_COPY = 8
_TIMES = ("time", "overhead")

_Values = list[ir.Value]


class ArrayLowering(ScalarLowering):
    """It shares the scalars of the function around the loop. A value that varies is a vector."""

    mask: ir.Value
    """The active lanes. There is at least one, unless the code is harmless without."""

    def __init__(self, outer: FunctionLowering, facts: Divergence, width: int) -> None:
        super().__init__(outer.b, outer.library)
        self.outer, self.facts, self.width = outer, facts, width
        self.items, self.values, self.in_nest = outer.items, outer.values, True
        self._division_mask: list[Mask | None] = [None]
        self._group = Group(self._division_mask, width)
        self.groups = [self._group]
        self.entry = self.b.ip
        """In front of the loop."""
        self.memory = Memory(self.items, self.library, width, self.entry)
        self.hoisting = Hoisting(self.b, self.library, width)
        self.is_converged = True
        """Whether no divergent op is around the code."""
        self.allocated: list[ir.Value] = []
        """What to release at the end of the current block."""
        self._lasting: list[ir.Value] = []
        self._stack_bytes = 0
        self._tapes: dict[ir.Value, Tape] = {}
        self.own_rows: list[own_rows.OwnRows] = []
        self._places: dict[ir.Value, Place] = {}
        for value, buffer in facts.buffers.items():
            if not walk.is_inside(value, facts.loop):
                pointer, extents, strides, element = outer.arrays[value]
                place = Place(buffer, pointer, extents, strides, element)
                if buffer.is_replicated:
                    room = self._reserve(value, info(value).size() * (1 + buffer.keeps_errors))
                    place = self.memory.sums.replicate(place, room)
                elif buffer.row:
                    room = self._reserve(value, own_rows.room_for(buffer, width))
                    rows = own_rows.OwnRows(self.items, self.library, self.memory, place, room)
                    self.own_rows.append(rows)
                    place = rows.copy
                self._places[value] = place
        self.handlers: dict[str, Callable[[ir.Operation], None]] = {
            "memref.load": self.load,
            "memref.store": self.store,
            "memref.copy": self._copy,
            "memref.alloca": lambda op: self.bind_small(op.result),
            "memref.alloc": self._alloc,
            "memref.dealloc": lambda _: None,
            "memref.get_global": self._get_global,
            "memref.dim": self._dim,
            "memref.subview": self._subview,
            "memref.extract_strided_metadata": self._metadata,
            "memref.reinterpret_cast": self._reinterpret,
            **dict.fromkeys(RESHAPES, self._reshape),
            "diff.tape": self._tape,
            "diff.push": self._push,
            "diff.pop": self._pop,
            "diff.trim": lambda _: None,
            journal.NAME: self._journal,
            profile.CLOCK: outer.lower,
            **dict.fromkeys(profile.COUNTS, self._count),
        }

    def finish(self) -> None:
        """Release what the loop has held."""
        for tape in self._tapes.values():
            tape.release()
        for pointer in self._lasting:
            self.outer.runtime.release(pointer)

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        """Emit into a new block, which `leave` must end."""
        self.memory.flush()
        self.hoisting.open_blocks.append(block)
        with self.items.inside(block):
            yield
        self.hoisting.open_blocks.pop()

    def leave(self, values: Sequence[ir.Value], name: str = "scf.yield") -> None:
        self.memory.flush()
        self.b.op(name, values)

    def repeat(self, count: Index, code: Callable[[Item], None]) -> None:
        raise NotImplementedError

    # Scalars.

    def item(self, value: ir.Value) -> Item:
        return self.of(value).at({self._group: 0})

    def _number(self, value: Index) -> Item | int:
        return value if isinstance(value, int) else self.item(value)

    def _uniform(self, number: Item | int) -> Index:
        return number if isinstance(number, int) else self.items.index(number)

    def scalar(self, value: ir.Value) -> ir.Value:
        return self.items.value(self.item(value))

    def vector(self, value: ir.Value) -> ir.Value:
        return self.items.value(self.item(value), self.width)

    def define(self, value: ir.Value, item: Item | int) -> None:
        item = Linear(offset=item) if isinstance(item, int) else item
        varies = is_vector(item)
        self.values[value] = Replicated((self._group,), {(0,): item}) if varies else uniform(item)

    def early(self, index: Index) -> Item:
        """An index that the body computes later, by arithmetic that is safe anywhere."""
        if isinstance(index, int):
            return Linear(offset=index)
        if walk.is_inside(index, self.facts.loop) and (op := walk.definer(index)) is not None:
            for operand in walk.operands(op):
                self.early(operand)
            self.arithmetic(op)
        return self.item(index)

    def arithmetic(self, op: ir.Operation) -> None:
        if patterns.divides_by_floats(op) and self.facts.varies(op.result):
            given = self.b, self.library.hardware, op.name, self.mask
            return self.define(
                op.result, divisions.divide(*given, *map(self.vector, walk.operands(op)))
            )
        if op.name in traits.INTEGER_DIVISIONS:
            self._division_mask[0] = None if patterns.is_safe_division(op) else Mask(self.mask)
        super().arithmetic(op)
        if (result := op.results[0]) in self.values and result not in self.products:
            self.define(result, self.item(result))

    def _count(self, op: ir.Operation) -> None:
        """The lanes spend their time together. All else is counted for each."""
        b, amount = self.b, op.operands[0]
        if enums.get(op, "metric") in _TIMES:
            total = self.scalar(amount)
        else:
            total = masks.reduce(b, "add", b.index.value(0), self.vector(amount), self.mask)
        self.outer.runtime.count(self.outer.add_check(profile.counter_of(op), op.location), total)

    def _journal(self, op: ir.Operation) -> None:
        varying = [x for x in dict.fromkeys(walk.operands(op)) if self.facts.varies(x)]
        saved = {value: self.of(value) for value in varying}

        def one(*numbers: ir.Value) -> None:
            block = self.b.ip.block
            with self.items.inside(block):
                self.values.update(zip(varying, map(uniform, numbers), strict=True))
                self.outer.lower(op)

        masks.for_each(self.b, self.mask, [*map(self.vector, varying)], one)
        self.values.update(saved)

    # Buffers and views.

    def place(self, value: ir.Value) -> Place:
        return self._places[self.facts.same.get(value, value)]

    def _bind_dense(self, value: ir.Value, like: Place, extents: list[Item | int]) -> None:
        """Only the first extent may vary."""
        rest = [self._uniform(n) for n in extents[1:]]
        strides = memref.row_major(self.b, [1, *rest])[: len(extents)]
        self._places[value] = like._replace(extents=extents, strides=strides)

    def _bind_new(self, value: ir.Value, pointer: ir.Value, extents: list[Item | int]) -> None:
        like = Place(self.facts.buffers[value], pointer, (), (), element_of(value))
        self._bind_dense(value, like, extents)

    def _reserve(self, value: ir.Value, count: int | None = None) -> ir.Value:
        """Room for each lane's copy of a static array or of so many of its elements."""
        described = info(value)
        count = (described.size() if count is None else count) * self.width
        size = count * described.element.itemsize
        if self._stack_bytes + size <= _STACK_BYTES:
            self._stack_bytes += size
            return pointers.reserve(self.b, count, described.element)
        with self.b.at(self.entry):
            self._lasting.append(self.outer.runtime.allocate(size))
        return self._lasting[-1]

    def bind_small(self, value: ir.Value) -> None:
        self._bind_new(value, self._reserve(value), [n or 0 for n in shape_of(value)])

    def _alloc(self, op: ir.Operation) -> None:
        b, described = self.b, info(op.result)
        given = iter(walk.operands(op))
        extents = [self.item(next(given)) if n is None else n for n in described.shape]
        largest = [
            masks.reduce(b, "max", b.index.value(0), self.vector(x), self.mask)
            if is_vector(self.item(x))
            else self.scalar(x)
            for x in walk.operands(op)
        ]
        self.allocated.append(self.outer.allocate(described.bytes() * self.width, largest))
        self._bind_new(op.result, self.allocated[-1], extents)

    def _get_global(self, op: ir.Operation) -> None:
        self.outer.lower(op)
        array = self.outer.arrays[op.result]
        self._places[op.result] = Place(self.facts.buffers[op.result], *array)

    def _dim(self, op: ir.Operation) -> None:
        axis = int(walk.constant(op.operands[1]) or 0)
        self.define(op.result, self.place(op.operands[0]).extents[axis])

    def _subview(self, op: ir.Operation) -> None:
        source, window = self.place(op.operands[0]), tensor.window_of(op)
        starts = [self._number(part.start) for part in window]
        extents, strides = [], []
        for part, stride in zip(window, source.strides, strict=True):
            if part.size is not None:
                extents.append(self._number(part.size))
                strides.append(self.b.index.mul(self._uniform(self._number(part.step)), stride))
        moved = source.at(self.items, starts, self.width)
        self._places[op.result] = moved._replace(extents=extents, strides=strides)

    def _metadata(self, op: ir.Operation) -> None:
        source, (base, *numbers) = self.place(op.operands[0]), walk.results(op)
        self._places[base] = source._replace(extents=(), strides=())
        for value, number in zip(numbers, (0, *source.extents, *source.strides), strict=True):
            self.define(value, number)

    def _reinterpret(self, op: ir.Operation) -> None:
        source, *rest = walk.operands(op)
        given = iter(rest)
        (offset,), extents, strides = (
            [*map(self._number, mixed(optional(walk.integers(op, f"static_{name}")), given))]
            for name in ("offsets", "sizes", "strides")
        )
        moved = self.place(source).shifted(self.items, offset, self.width)
        strides = [*map(self._uniform, strides)]
        self._places[op.result] = moved._replace(extents=extents, strides=strides)

    def _reshape(self, op: ir.Operation) -> None:
        (value, *sizes), shape = walk.operands(op), shape_of(op.result)
        source = self.place(value)
        extents = list(source.extents)
        if op.name == "memref.expand_shape":
            given = mixed(optional(walk.integers(op, "static_output_shape")), sizes)
            extents = [*map(self._number, given)]
        elif op.name == "memref.collapse_shape":
            groups = ([self._uniform(extents[k]) for k in group] for group in tensor.groups_of(op))
            extents = [*map(self.b.index.product, groups)]
        known = [x if n is None else n for n, x in zip(shape, extents, strict=True)]
        self._bind_dense(op.result, source, known)

    # Loads and stores.

    def _element(self, op: ir.Operation) -> Place:
        view, indices = accessed(op)
        return self.place(view).at(self.items, [*map(self.item, indices)], self.width)

    def _load(self, place: Place) -> Item:
        buffer = place.buffer
        is_constant = not buffer.is_private and self.facts.is_constant(buffer)
        whole = self.place(buffer.value) if is_constant else None
        if whole and place.offset.per_lane != 0 and memref.is_dense(buffer.value.type):
            if (found := self.hoisting.load(place, whole)) is not None:
                return found
        return self.memory.load(place, self.mask, whole)

    def _store(self, item: Item, place: Place) -> None:
        self.memory.store(item, place, self.mask, is_converged=self.is_converged)

    def _speculating(self, place: Place, access: Callable[[Place], _Values]) -> _Values:
        """An access at irregular offsets, with a shortcut for when they turn out consecutive."""
        b, items, width = self.b, self.items, self.width
        offsets = place.offset.vector(items, width)
        linear = Linear(((masks.lane_of(b, offsets, b.index.value(0)), 1),), 0, 1)
        strays = masks.within(b, self.mask, b.compare("ne", offsets, items.value(linear, width)))
        blocks = b.block(), b.block()
        for block, offset in zip(
            blocks, (Offset(rest=offsets, unit=1), Offset(linear)), strict=True
        ):
            with self.inside(block):
                self.leave(access(place._replace(offset=offset)))
        return walk.results(control.if_op(b, masks.rarely(b, masks.any_of(b, strays)), *blocks))

    def load(self, op: ir.Operation) -> None:
        place = self._element(op)
        columns = patterns.tile_columns(self.facts, op, self.library.hardware)
        if columns and place.offset.rest is None:
            whole = self.place(place.buffer.value)
            self.define(op.result, self.memory.load_by_tiles(place, whole, columns))
        elif patterns.is_mostly_consecutive(self.facts, op) and not place.buffer.combiner:

            def read(each: Place) -> list[ir.Value]:
                return [self.items.value(self._load(each), self.width)]

            self.define(op.result, self._speculating(place, read)[0])
        else:
            if patterns.walks_down_columns(self.facts, op):
                self.memory.prefetch_next_group(place)
            self.define(op.result, self._load(place))

    def store(self, op: ir.Operation) -> None:
        item, place = self.item(op.operands[0]), self._element(op)
        is_update = place.buffer.combiner and not place.buffer.is_replicated
        if is_update and patterns.has_fixed_address(self.facts, op):
            self.memory.sums.accumulate(self.vector(op.operands[0]), place, self.mask)
        elif patterns.is_mostly_consecutive(self.facts, op):

            def write(each: Place) -> list[ir.Value]:
                self._store(item, each)
                return []

            self._speculating(place, write)
        else:
            self._store(item, place)

    def _each_element(self, place: Place, code: Callable[[Item], None]) -> None:
        """Run some code for each position in a dense view."""
        count = self.b.index.product(map(self._uniform, place.extents))
        if isinstance(count, int) and count <= _UNROLLED_COPY:
            for k in range(count):
                code(Linear(offset=k))
        else:
            self.repeat(count, code)

    def _copy(self, op: ir.Operation) -> None:
        source, target = map(self.place, walk.operands(op))

        def move(k: Item) -> None:
            item = self._load(source.shifted(self.items, k, self.width))
            self._store(item, target.shifted(self.items, k, self.width))

        self._each_element(source, move)

    # Tapes.

    def _tape(self, op: ir.Operation) -> None:
        if (name := self.facts.same.get(op.result, op.result)) not in self._tapes:
            with self.b.at(self.entry):
                given = self.b, self.library, self.outer.call, element_of(name), self.width
                self._tapes[name] = Tape(*given)
        self._tapes[name].clear(self.mask)

    def _push(self, op: ir.Operation) -> None:
        tape, entry = self._tapes[self.facts.same[op.result]], op.operands[1]
        if is_data(entry):
            return tape.push(self.vector(entry), self.mask)
        source = self.place(entry)

        def push(k: Item) -> None:
            item = self._load(source.shifted(self.items, k, self.width))
            tape.push(self.items.value(item, self.width), self.mask)

        self._each_element(source, push)

    def _pop(self, op: ir.Operation) -> None:
        rest, entry = walk.results(op)
        tape = self._tapes[self.facts.same[rest]]
        if is_data(entry):
            return self.define(entry, tape.pop(self.mask))
        self.bind_small(entry)
        target, last = self.place(entry), Linear(offset=info(entry).size() - 1)

        def pop(k: Item) -> None:
            position = last.plus(self.items.linear(k), -1)
            self._store(tape.pop(self.mask), target.shifted(self.items, position, self.width))

        self._each_element(target, pop)
