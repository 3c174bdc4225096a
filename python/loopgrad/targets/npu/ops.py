"""Building and reading the ops of the npu dialect."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import control, enums, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import info, named, scalar_type
from loopgrad.targets.npu.target import ALIGNMENTS

SHARED = "npu.shared"
"""Marks a loop over tiles, which `--split-cores` shares out."""
STAGED = "npu.staged"
"""Marks a buffer that `--double-buffer` doubles."""

_DMA_PIPES = {"global": "mte2", "l1": "mte1", "ub": "mte3", "l0c": "fix"}


class Side(NamedTuple):
    """Rows and columns in a buffer, or at a global address."""

    place: Index
    row: Index
    column: Index
    offset: Index = 0


def buffer(
    b: Builder, space: str, size: int, element: DType, *, is_staged: bool = False
) -> ir.Value:
    type_ = named(f"memref<{size}x{element}, #npu.space<{space}>>")
    return b.value("npu.buffer", [], type_, {STAGED: ir.UnitAttr.get()} if is_staged else None)


def space_of(place: ir.Value) -> str:
    return "global" if info(place).kind == "scalar" else enums.case(place.type.memory_space)


def buffer_bytes(op: ir.Operation) -> int:
    """The aligned size of one copy of a buffer."""
    unit = ALIGNMENTS[space_of(op.result)]
    return -(-info(op.result).bytes() // unit) * unit


def dma(
    b: Builder, source: Side, target: Side, rows: Index, columns: Index, element: DType
) -> None:
    """The columns are taken along whichever way global memory is contiguous."""
    outer = [x for x in (source, target) if space_of(b.index.value(x.place)) == "global"]
    if (
        outer
        and b.index.decide("eq", outer[0].row, 1)
        and not b.index.decide("eq", outer[0].column, 1)
    ):
        source, target = (x._replace(row=x.column, column=x.row) for x in (source, target))
        rows, columns = columns, rows
    numbers = [n for x in (source, target) for n in (x.place, x.offset, x.row, x.column)]
    operands = [*map(b.index.value, [*numbers, rows, columns])]
    b.op("npu.dma", operands, [], {"element": ir.TypeAttr.get(scalar_type(element))})


def pipe_of(op: ir.Operation) -> str:
    if op.name == "npu.dma":
        return _DMA_PIPES[space_of(op.operands[0])]
    if op.name == "npu.vector":
        return "mte2" if op.attributes["function"].value == "gather" else "vector"
    return {"npu.cube": "cube", "npu.clear": "mte2"}[op.name]


def over_tiles(b: Builder, count: Index, code: Callable[[Index], None]) -> None:
    block = b.block([scalar_type(INDEX)])
    (number,) = walk.arguments(block)
    b.index.assume(number, 0, b.index.range(count)[1] - 1)
    with b.at(block):
        code(number)
        b.op("scf.yield")
    control.for_op(b, (0, count, 1), [], block).attributes[SHARED] = ir.UnitAttr.get()


def programs_in(module: ir.Operation) -> list[ir.Operation]:
    return [op for op in walk.ops(walk.body(module)) if op.name == "npu.program"]


def named_ops(outer: ir.Operation, *names: str) -> list[ir.Operation]:
    return walk.find(walk.body(outer), *names)


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """The op, and those around it in its program."""
    while op.name != "npu.program":
        yield op
        op = op.parent.operation


def total_bytes(buffers: Sequence[ir.Operation]) -> int:
    return sum(buffer_bytes(op) * (1 + (STAGED in op.attributes)) for op in buffers)
