"""Lowering an unrolled or vector loop: whole groups of iterations, then a remainder."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, enums, generic, marks, walk
from loopgrad.ir.index import Index, ceil_div
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, info, scalar_type, vector_type
from loopgrad.targets.common import compensation
from loopgrad.targets.common.compensation import Compensated
from loopgrad.targets.cpu.lowering.lanes import (
    Copy,
    Group,
    Linear,
    Mask,
    Replicated,
    copies,
    lanes_of,
    replicate,
    uniform,
)

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.nests import NestLowering

_MAX_COPIES = 1024
_MAX_RESIDUES = 4
_LANE_KINDS = {"add": "add", "mul": "mul", "and": "and", "or": "or", "max": "maxsi", "min": "minsi"}
_FLOAT_LANE_KINDS = _LANE_KINDS | {"max": "maximumf", "min": "minimumf"}

_Values = list[ir.Value]


def _residues(value: ir.Value, modulus: int) -> set[int] | None:
    """The remainders that an index can leave, if they are few.

    Equal nests share their code, so nothing may be learned from the code around one.
    """
    if (known := walk.constant(value)) is not None:
        return {int(known) % modulus}
    if not walk.block_of(value).owner.operation.name.startswith("sched."):
        return None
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


class GroupedLoop:
    """An unrolled or vector loop. Each copy, and each lane, has partial results of its own."""

    def __init__(self, nest: NestLowering, op: ir.Operation, start: Linear, length: Index) -> None:
        self.nest, self.op, self.start, self.length = nest, op, start, length
        self.width = op.attributes["lanes"].value
        self.lanes = self.width if self.width > 1 else 0
        count = op.attributes["unroll"].value
        if isinstance(length, int):
            count = max(1, min(count, ceil_div(length, self.width)))
        self.full = Group([None] * count, self.lanes)
        self.groups = [*nest.groups, self.full]
        self.kinds = [enums.case(kind) for kind in op.attributes["kinds"]]
        is_marked = marks.COMPENSATED in op.attributes
        self.compensated = walk.integers(op, marks.COMPENSATED) if is_marked else []
        """The numbers of the sums that keep their errors. Those follow the partial results."""
        if math.prod(len(group.masks) for group in self.groups) > _MAX_COPIES:
            raise InvalidIR(op, f"the loops here unroll to more than {_MAX_COPIES} copies")

    def _step(self, group: Group, offset: Index, partial: _Values) -> _Values:
        """Run one group of iterations. It may have fewer copies than a full one."""
        nest, b = self.nest, self.nest.b
        first = self.start.plus(nest.items.linear(offset))
        steps = Linear(per_lane=int(self.lanes > 0))
        index = replicate(
            [group], lambda c: first.plus(steps._replace(offset=c[group] * self.width))
        )
        count = len(self.kinds)
        totals = nest.unflatten(partial, count + len(self.compensated), self.groups)
        errors = dict(zip(self.compensated, totals[count:], strict=True))
        own = (*nest.groups, group)
        given = [
            uniform(b.constant(-0.0, self.op.results[k].type))
            if k in errors
            else Replicated(own, totals[k].items)
            for k in range(count)
        ]
        nest.groups.append(group)
        updated = nest.run_body(self.op, index, given)
        nest.groups.pop()
        for k, new in enumerate(updated):
            for copy in copies(own):
                key, mask = tuple(copy.values()), group.masks[copy[group]]
                value, total = nest.items.value(new.at(copy), lanes_of(own)), totals[k].items
                if k in errors:
                    term = value if mask is None else b.select(mask.value, value, 0.0)
                    error = errors[k].items
                    total[key], error[key] = Compensated(total[key], error[key]).plus_quickly(
                        b, term
                    )
                else:
                    total[key] = value if mask is None else b.select(mask.value, value, total[key])
        return nest.flatten(totals, self.groups)

    def _short_group(self, iterations: int) -> Group:
        masks: list[Mask | None] = [None] * (iterations // self.width)
        if rest := iterations % self.width:
            type_ = vector_type(self.width, BOOL)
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
        return b.value("vector.reduction", parts, scalar_type(element_of(parts[0])), attributes)

    def emit(self, inits: Sequence[Replicated]) -> list[Replicated]:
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
            nest.flatten([*neutrals, *(neutrals[k] for k in self.compensated)], self.groups),
            lambda offset, carried: self._step(self.full, offset, carried),
        )
        ends, lanes = self._remainder(done, partial), lanes_of(nest.groups)
        each = len(ends) // max(1, len(neutrals) + len(self.compensated))
        sources = [iter(ends[k : k + each]) for k in range(0, len(ends), each or 1)]
        errors = dict(zip(self.compensated, sources[len(neutrals) :], strict=True))

        def total(k: int, copy: Copy) -> ir.Value:
            init, parts = nest.items.value(inits[k].at(copy), lanes), [*islice(sources[k], count)]
            if k not in errors:
                return generic.combine(b, self.kinds[k], init, self._collect(self.kinds[k], parts))
            found = compensation.joined(b, [Compensated(x, next(errors[k])) for x in parts])
            found = found.across_lanes(b) if self.lanes else found
            reordered.append(found.total)
            return found.plus(b, init).rounded(b)

        reordered: _Values = []
        totals = [replicate(nest.groups, functools.partial(total, k)) for k in range(len(inits))]
        return self._unless_overflowed(reordered, totals, inits) if reordered else totals

    def _unless_overflowed(
        self, sums: _Values, totals: list[Replicated], inits: Sequence[Replicated]
    ) -> list[Replicated]:
        """The totals, or those of the loop's own order if one of some sums is not finite.

        Terms that cancel in that order may have overflowed in a lane.
        """
        nest, b = self.nest, self.nest.b
        tests = []
        for each in sums:
            is_odd = b.compare("nan", *[b.arith("subf", each, each)] * 2)
            if info(each).shape:
                is_odd = b.value("llvm.intr.vector.reduce.or", [is_odd], scalar_type(BOOL))
            tests.append(is_odd)
        usual, blocks = nest.flatten(totals, nest.groups), (b.block(), b.block())
        with nest.items.inside(blocks[0]):
            b.op("scf.yield", nest.in_order(self.op, self.start, self.length, inits))
        control.close(b, blocks[1], usual)
        rarely = [functools.reduce(b.either, tests), b.constant(False, BOOL)]
        found = control.if_op(b, b.value("llvm.intr.expect", rarely), *blocks)
        return nest.unflatten(walk.results(found), len(inits), nest.groups)
