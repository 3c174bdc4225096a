"""Lowering loop nests: unrolled and vector loops with their remainders, threads, and staging."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.ir import control, generic, memref, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, dynamic, mixed, static
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, info, named, vector_type
from loopgrad.targets.cpu import abi, pointers
from loopgrad.targets.cpu.lanes import (
    Group,
    Linear,
    Mask,
    Spread,
    copies,
    lanes_of,
    spread,
    uniform,
)
from loopgrad.targets.cpu.library import Library
from loopgrad.targets.cpu.pointers import Array, pointer_type
from loopgrad.targets.cpu.scalars import ScalarLowering

_TYPICAL_TRIPS = 64  # The guess at a trip count that is known only at run time.
_TINY_NEST = 512
_MAX_COPIES = 1024
_MAX_RESIDUES = 4
_STACK_STAGE_BYTES = 512
_LANE_KINDS = {"add": "add", "mul": "mul", "and": "and", "or": "or", "max": "maxsi", "min": "minsi"}
_FLOAT_LANE_KINDS = _LANE_KINDS | {"max": "maximumf", "min": "minimumf"}

_Values = list[ir.Value]


def _iterations(block: ir.Block) -> int:
    total = 0
    for op in walk.ops(block):
        if op.name == "sched.loop":
            lower, upper = map(walk.constant, walk.operands(op)[:2])
            trips = _TYPICAL_TRIPS if lower is None or upper is None else int(upper - lower)
            total += max(1, trips // op.attributes["step"].value) * _iterations(walk.body(op))
    return max(1, total)


def _residues(value: ir.Value, modulus: int) -> set[int] | None:
    """The remainders that an index can leave, if they are few."""
    if (known := walk.constant(value)) is not None:
        return {int(known) % modulus}
    op = walk.definer(value)
    if op is None:
        loop = value.owner.owner.operation
        whole_steps = loop.name == "sched.loop" and loop.attributes["step"].value % modulus == 0
        return (
            _residues(loop.operands[0], modulus) if whole_steps and not value.arg_number else None
        )
    if op.name not in ("arith.addi", "arith.muli", "arith.minsi"):
        return None
    left, right = (_residues(operand, modulus) for operand in walk.operands(op))
    if op.name == "arith.muli":
        return {0} if {0} in (left, right) else None
    if left is None or right is None:
        return None
    found = (
        left | right
        if op.name == "arith.minsi"
        else {(x + y) % modulus for x in left for y in right}
    )
    return found if len(found) <= _MAX_RESIDUES else None


class NestLowering(ScalarLowering):
    runtime: abi.Runtime | None = None
    """None inside a parallel loop, whose body cannot call the runtime."""

    def __init__(self, b: Builder, library: Library, scratch: Callable[[], ir.Value]) -> None:
        super().__init__(b, library)
        self._scratch = scratch
        self._scratch_used = 0

    def nest(self, op: ir.Operation) -> int:
        """Returns about how many iterations the nest's loops run."""
        work = _iterations(walk.body(op))
        self.in_nest, self._scratch_used = True, 0
        self.accesses.avoid_masks = work <= _TINY_NEST
        self._code(walk.ops(walk.body(op)))
        self.in_nest = False
        return work

    def _code(self, code: Sequence[ir.Operation]) -> None:
        handlers = {
            "memref.load": self.load,
            "memref.store": self.store,
            "sched.loop": self._loop,
            "sched.stage": self._stage,
        }
        for op in code:
            name = op.name
            if name not in handlers and not traits.is_arithmetic(name):
                raise InvalidIR(op, f"'{name}' cannot be in a loop nest")
            handlers.get(name, self.arithmetic)(op)

    def _stage(self, op: ir.Operation) -> None:
        b, described = self.b, info(op.result)
        if self.groups:
            raise InvalidIR(op, "staging cannot be inside an unrolled or vector loop")
        if described.bytes() <= _STACK_STAGE_BYTES:
            pointer = pointers.reserve(b, described.size(), described.element)
        else:
            pointer = pointers.advance(b, self._scratch(), self._scratch_used, "i1")
            self._scratch_used += -(-described.bytes() // 64) * 64
            if self._scratch_used > abi.SCRATCH_BYTES:
                raise InvalidIR(op, f"a nest can stage at most {abi.SCRATCH_BYTES:,} bytes")
        array = Array(
            pointer, described.shape, memref.row_major(b, described.shape), described.element
        )
        self.arrays[op.result] = self.arrays[walk.body(op).arguments[0]] = array
        self._code(walk.ops(walk.body(op))[:-1])

    # Loops.

    def flatten(self, spreads: Sequence[Spread], groups: Sequence[Group]) -> _Values:
        lanes = lanes_of(groups)
        return [
            self.items.value(each.at(copy), lanes) for each in spreads for copy in copies(groups)
        ]

    def unflatten(self, values: _Values, count: int, groups: Sequence[Group]) -> list[Spread]:
        source = iter(values)
        return [spread(groups, lambda _: next(source)) for _ in range(count)]

    def run_body(self, op: ir.Operation, index: Spread, carried: Sequence[Spread]) -> list[Spread]:
        block = walk.body(op)
        self.values.update(zip(walk.arguments(block), (index, *carried), strict=True))
        *code, end = walk.ops(block)
        self._code(code)
        return [self.of(value) for value in walk.operands(end)]

    def repeat(
        self, bounds: Sequence[Index], inits: _Values, body: Callable[[Index, _Values], _Values]
    ) -> _Values:
        b, (lower, upper, step) = self.b, bounds
        shortest, longest = b.index.span((1, upper), (-1, lower))
        if longest <= 0:
            return inits
        if shortest > 0 and b.index.decide("le", longest, step):
            return body(lower, inits)
        block = b.block([named("index"), *walk.types(inits)])
        index, *carried = walk.arguments(block)
        with self.items.inside(block):
            b.op("scf.yield", body(index, carried))
        return walk.results(control.for_op(b, bounds, inits, block))

    def _find_products(self, op: ir.Operation) -> None:
        totals = walk.arguments(walk.body(op))[1:] if self.library.hardware.fma else []
        for total in totals:
            for user, number in walk.uses(total):
                product = walk.definer(user.operands[-1], "arith.mulf")
                if user.name == "arith.addf" and not number and product is not None:
                    if len(walk.uses(product.result)) == 1:
                        self.products[product.result] = walk.operands(product)

    def _loop(self, op: ir.Operation) -> None:
        mapping, step = op.attributes["mapping"].value, op.attributes["step"].value
        lower, upper = (self.single(bound, op) for bound in walk.operands(op)[:2])
        inits = [self.of(value) for value in walk.operands(op)[2:]]
        self._find_products(op)
        length = self.items.index(self.items.linear(upper).plus(self.items.linear(lower), -1))
        start = self.items.linear(lower)
        if mapping == "parallel" and not inits:
            return self._parallel(op, start, self.b.index.trip_count(0, length, step))
        if mapping in ("vector", "unrolled"):
            totals = _GroupedLoop(self, op, start, length).emit(inits)
        else:

            def body(offset: Index, carried: _Values) -> _Values:
                index = uniform(start.plus(self.items.linear(offset)))
                given = self.unflatten(carried, len(inits), self.groups)
                return self.flatten(self.run_body(op, index, given), self.groups)

            found = self.repeat((0, length, step), self.flatten(inits, self.groups), body)
            totals = self.unflatten(found, len(inits), self.groups)
        self.values.update(zip(walk.results(op), totals, strict=True))

    def _parallel(self, op: ir.Operation, start: Linear, count: Index) -> None:
        """Move the loop's body into a function of its own, that the runtime's threads call."""
        b, free = self.b, walk.free_values([walk.body(op)])
        arrays = {value: self.arrays[value] for value in free if value in self.arrays}
        scalars = [x for x in free if x not in arrays and walk.constant(x) is None]
        passed = [
            self.items.value(item) for item in (start, *(self.single(x, op) for x in scalars))
        ]
        for array in arrays.values():
            passed += [array.pointer, *dynamic(array.strides)]
        captures = pointers.reserve(b, len(passed), "i64")
        for number, value in enumerate(passed):
            pointers.store_slot(b, captures, number, value)

        def task(b: Builder, slots: ir.Value, iteration: ir.Value, scratch: ir.Value) -> None:
            b.location = op.location
            inner = NestLowering(b, self.library, lambda: scratch)
            inner.in_nest, inner._scratch_used = True, self._scratch_used
            given = iter([pointers.load_slot(b, slots, k, x.type) for k, x in enumerate(passed)])
            first = inner.items.linear(next(given))
            inner.values.update((value, uniform(next(given))) for value in scalars)
            for value, array in arrays.items():
                pointer = next(given)
                strides = mixed(static(array.strides), given)
                inner.arrays[value] = Array(pointer, (), strides, array.element)
            moved = Linear(((b.convert(iteration, "index"), op.attributes["step"].value),))
            inner.run_body(op, uniform(moved.plus(first if start.terms else start)), [])

        name = f"loopgrad.task.{len(walk.body(self.library.module).operations)}"
        function = self.library.define(name, [pointer_type(), named("i64"), pointer_type()], task)
        assert self.runtime is not None, "a parallel loop is outermost"
        self.runtime.parallel(self.library.address_of(b, function), captures, count)


class _GroupedLoop:
    """An unrolled or vector loop. Each copy, and each lane, has partial results of its own."""

    def __init__(self, nest: NestLowering, op: ir.Operation, start: Linear, length: Index) -> None:
        self.nest, self.op, self.start, self.length = nest, op, start, length
        self.width = op.attributes["lanes"].value
        self.lanes = self.width if self.width > 1 else 0
        count = op.attributes["unroll"].value
        if isinstance(length, int):
            count = max(1, min(count, -(-length // self.width)))
        self.full = Group([None] * count, self.lanes)
        self.groups = [*nest.groups, self.full]
        self.kinds = [kind.value for kind in op.attributes["kinds"]]
        if math.prod(len(group.masks) for group in self.groups) > _MAX_COPIES:
            raise InvalidIR(op, f"the loops here unroll to more than {_MAX_COPIES} copies")

    def _step(self, group: Group, offset: Index, partial: _Values) -> _Values:
        """Run one group of iterations. It may have fewer copies than a full one."""
        nest, b = self.nest, self.nest.b
        first = self.start.plus(nest.items.linear(offset))
        steps = Linear(per_lane=int(self.lanes > 0))
        index = spread([group], lambda c: first.plus(steps._replace(offset=c[group] * self.width)))
        totals = nest.unflatten(partial, len(self.kinds), self.groups)
        own = (*nest.groups, group)
        nest.groups.append(group)
        updated = nest.run_body(self.op, index, [Spread(own, each.items) for each in totals])
        nest.groups.pop()
        for total, new in zip(totals, updated, strict=True):
            for copy in copies(own):
                key, mask = tuple(copy.values()), group.masks[copy[group]]
                value = nest.items.value(new.at(copy), lanes_of(own))
                total.items[key] = (
                    value if mask is None else b.select(mask.value, value, total.items[key])
                )
        return nest.flatten(totals, self.groups)

    def _short_group(self, iterations: int) -> Group:
        masks: list[Mask | None] = [None] * (iterations // self.width)
        if rest := iterations % self.width:
            type_ = vector_type(self.width, "i1")
            bits = ir.DenseElementsAttr.get(
                [ir.BoolAttr.get(k < rest) for k in range(self.width)], type_
            )
            value = self.nest.b.value("arith.constant", [], type_, {"value": bits})
            masks.append(Mask(value, rest))
        return Group(masks, self.lanes)

    def _remainder(self, done: Index, partial: _Values) -> _Values:
        nest, b, size = self.nest, self.nest.b, self.width * len(self.full.masks)
        if isinstance(self.length, int):
            rest = max(0, self.length) % size
            return self._step(self._short_group(rest), done, partial) if rest else partial
        starts, ends = (_residues(bound, size) for bound in walk.operands(self.op)[:2])
        if starts is not None and ends is not None:
            left = b.index.sub(self.length, done)
            for rest in sorted({(end - start) % size for start in starts for end in ends} - {0}):
                then, otherwise = b.block(), b.block()
                with nest.items.inside(then):
                    b.op("scf.yield", self._step(self._short_group(rest), done, partial))
                control.close(b, otherwise, partial)
                partial = walk.results(
                    control.if_op(b, b.index.compare("eq", left, rest), then, otherwise)
                )
            return partial

        def one(offset: Index, carried: _Values) -> _Values:
            mask = None
            if self.lanes:
                left = nest.items.value(b.index.value(b.index.sub(self.length, offset)), self.lanes)
                mask = Mask(b.compare("lt", nest.items.lane_numbers(self.lanes), left))
            return self._step(Group([mask], self.lanes), offset, carried)

        return nest.repeat((done, self.length, self.width), partial, one)

    def _collect(self, kind: str, parts: _Values) -> ir.Value:
        b = self.nest.b
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            parts = [
                *(generic.combine(b, kind, *pair) for pair in pairs),
                *parts[len(parts) & ~1 :],
            ]
        if not self.lanes:
            return parts[0]
        names = _FLOAT_LANE_KINDS if info(parts[0]).is_float else _LANE_KINDS
        attributes = {"kind": ir.Attribute.parse(f"#vector.kind<{names[kind]}>")}
        attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<reassoc>")
        return b.value("vector.reduction", parts, named(element_of(parts[0])), attributes)

    def emit(self, inits: Sequence[Spread]) -> list[Spread]:
        nest, b, count = self.nest, self.nest.b, len(self.full.masks)
        elements = [element_of(result) for result in walk.results(self.op)]
        neutrals = [
            uniform(b.constant(generic.neutral(kind, element), element))
            for kind, element in zip(self.kinds, elements, strict=True)
        ]
        size = self.width * count
        done = b.index.mul(b.index.divide(b.index.max(self.length, 0), size), size)
        partial = nest.repeat(
            (0, done, size),
            nest.flatten(neutrals, self.groups),
            lambda offset, carried: self._step(self.full, offset, carried),
        )
        source, lanes = iter(self._remainder(done, partial)), lanes_of(nest.groups)

        def total(kind: str, init: Spread) -> Spread:
            return spread(
                nest.groups,
                lambda copy: generic.combine(
                    b,
                    kind,
                    nest.items.value(init.at(copy), lanes),
                    self._collect(kind, [next(source) for _ in range(count)]),
                ),
            )

        return list(map(total, self.kinds, inits))
