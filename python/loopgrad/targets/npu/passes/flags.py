"""The pass that orders an NPU's pipes.

A buffer that one pipe fills and another then uses passes between them through a channel: a flag
that says it is full, and one back that says it is free. Buffers that pass together share one.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from loopgrad.ir import enums, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR, Pass
from loopgrad.targets.npu import ops

_IDS = 8


@dataclass
class _Channel:
    pipes: tuple[str, str]
    turn: list[ir.Value]
    filling: list[ir.Operation]
    using: list[ir.Operation]
    """The operations of the buffers' block in which each pipe touches them."""
    accesses: list[ir.Operation]


def _in_order(listed: Sequence[ir.Operation]) -> list[ir.Operation]:
    places = {op: k for k, op in enumerate(walk.ops(listed[0].block))}
    return sorted(listed, key=places.__getitem__)


def _are_in_turn(filling: Sequence[ir.Operation], using: Sequence[ir.Operation]) -> bool:
    return bool(_in_order(filling)[-1].is_before_in_block(_in_order(using)[0]))


def _channel(buffer: ir.Operation, accesses: list[ir.Operation]) -> _Channel | None:
    steps: dict[str, list[ir.Operation]] = {}
    for op in accesses:
        outermost = next(each for each in ops.ancestors(op) if each.block == buffer.block)
        steps.setdefault(ops.pipe_of(op), []).append(outermost)
    for first, second in itertools.permutations(steps) if len(steps) == 2 else ():
        if _are_in_turn(steps[first], steps[second]):
            return _Channel(
                (first, second), walk.operands(buffer), steps[first], steps[second], accesses
            )
    return None


def _merge(known: _Channel, new: _Channel) -> bool:
    is_alike = (known.pipes, known.turn, known.using[0].block) == (
        new.pipes,
        new.turn,
        new.using[0].block,
    )
    if not (is_alike and _are_in_turn(known.filling + new.filling, known.using + new.using)):
        return False
    known.filling += new.filling
    known.using += new.using
    known.accesses += new.accesses
    return True


def _connect(b: Builder, section: ir.Operation, channel: _Channel, first_id: int) -> None:
    def flag(
        name: str, place: ir.InsertionPoint, pipes: Sequence[str], number: Index | None = None
    ) -> None:
        source, destination = (enums.attribute("npu.pipe", pipe) for pipe in pipes)
        attributes = {"source": source, "destination": destination}
        with b.at(place):
            number = b.index.sum([first_id, *channel.turn]) if number is None else number
            b.op(f"npu.{name}_flag", [b.index.value(number)], [], attributes)

    full, free, block = channel.pipes, channel.pipes[::-1], walk.body(section)
    for steps, awaited, raised in ((channel.filling, free, full), (channel.using, full, free)):
        flag("wait", ir.InsertionPoint(_in_order(steps)[0]), awaited)
        flag("set", ir.InsertionPoint.after(_in_order(steps)[-1]), raised)
    for number in range(first_id, first_id + 1 + len(channel.turn)):
        flag("set", ir.InsertionPoint.at_block_begin(block), free, number)
        flag("wait", ir.InsertionPoint(block), free, number)


def _order(b: Builder, section: ir.Operation) -> None:
    channels: list[_Channel] = []
    unordered: list[ir.Operation] = []
    for buffer in ops.named_ops(section, "npu.buffer"):
        accesses = [user for user, _ in walk.uses(buffer.result)]
        if len(set(map(ops.pipe_of, accesses))) < 2:
            continue
        if (new := _channel(buffer, accesses)) is None:
            unordered += accesses
        elif not any(_merge(known, new) for known in channels):
            channels.append(new)
    taken = Counter[frozenset[str]]()
    for channel in channels:
        pair, count = frozenset(channel.pipes), 1 + len(channel.turn)
        if taken[pair] + count > _IDS:
            unordered += channel.accesses
        else:
            _connect(b, section, channel, taken[pair])
            taken[pair] += count
    for op in dict.fromkeys(unordered):
        with b.before(op):
            b.op("npu.barrier")


class InsertFlags(Pass):
    """Order the pipes that share a buffer by flags, or by barriers where flags cannot serve."""

    name = "insert-flags"

    def run(self, module: ir.Operation) -> None:
        for program in ops.programs_in(module):
            for op in ops.named_ops(program, "npu.set_flag", "npu.wait_flag"):
                raise InvalidIR(op, "this program has flags already")
            sections = ops.named_ops(program, "npu.section")
            with Builder(walk.body(program)) as b:
                for section in sections:
                    b.location = section.location
                    _order(b, section)
