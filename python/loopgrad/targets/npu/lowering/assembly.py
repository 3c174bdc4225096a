"""From an `npu.program` to the instructions of lib/Simulator/Instructions.h.

Each value has a register of its own, and constants are there from the start.
"""

from __future__ import annotations

import base64
import json
import struct
from collections.abc import Sequence

import numpy as np
from mlir import ir

from loopgrad.dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, INDEX
from loopgrad.ir import control, enums, traits, walk
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import describe, element_of, info
from loopgrad.runtime import _simulator
from loopgrad.targets.npu import ops

_TYPES = {element: k for k, element in enumerate((BOOL, I32, I64, F16, BF16, F32, F64, I8, I16))}
_TYPES[INDEX] = _WORD = _TYPES[I64]
_NO_SPACE = len(_simulator.SPACES)
_LESS = 2  # The number of cmpi's predicate.


def _function(op: ir.Operation, name: str) -> list[int]:
    if name not in _simulator.FUNCTIONS:
        raise InvalidIR(op, f"an NPU has no instruction for '{name}'")
    return [
        _simulator.FUNCTIONS.index(name),
        op.attributes["predicate"].value if "predicate" in op.attributes else 0,
    ]


class _Assembler:
    def __init__(self, program: ir.Operation) -> None:
        self.code: list[list[int]] = []
        self.registers = [0, 0]
        self._numbers: dict[ir.Value, int] = {}
        self._constants: dict[int, int] = {}
        for word in walk.arguments(walk.body(program)):
            self._of(word)

    def _new(self, bits: int = 0) -> int:
        self.registers.append(bits)
        return len(self.registers) - 1

    def _constant(self, number: float) -> int:
        bits = (
            struct.unpack("q", struct.pack("d", number))[0]
            if isinstance(number, float)
            else int(number)
        )
        if bits not in self._constants:
            self._constants[bits] = self._new(bits)
        return self._constants[bits]

    def _of(self, value: ir.Value) -> int:
        if value not in self._numbers:
            known = walk.constant(value)
            self._numbers[value] = self._new() if known is None else self._constant(known)
        return self._numbers[value]

    def emit(
        self, name: str, immediates: Sequence[int] = (), registers: Sequence[int] = ()
    ) -> list[int]:
        padded = [*immediates, *[0] * (_simulator.IMMEDIATES - len(immediates)), *registers]
        self.code.append(
            [
                _simulator.OPCODES.index(name),
                *padded,
                *[0] * (_simulator.REGISTERS - len(registers)),
            ]
        )
        return self.code[-1]

    def _integer(
        self, name: str, *operands: int, into: int | None = None, predicate: int = 0
    ) -> int:
        result = self._new() if into is None else into
        self.emit(
            "compute", [_simulator.FUNCTIONS.index(name), predicate, _WORD, _WORD, result], operands
        )
        return result

    # Control flow.

    def _assign(self, targets: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        """A parallel assignment: all values are read before any target is written."""
        moves = [
            (x, y)
            for x, y in zip(map(self._of, targets), map(self._of, values), strict=True)
            if x != y
        ]
        written = {target for target, _ in moves}
        for target, source in [
            (x, self._integer("copy", y) if y in written else y) for x, y in moves
        ]:
            self._integer("copy", source, into=target)

    def _jump_unless(self, condition: int, target: int = 0) -> list[int]:
        return self.emit("jump", [target], [condition])

    def _patch_jump(self, jump: list[int]) -> None:
        jump[1] = len(self.code)

    def _structured(self, op: ir.Operation) -> None:
        given, results, blocks = walk.operands(op), walk.results(op), walk.blocks(op)
        first, never = walk.arguments(blocks[0]), self._constant(0)
        if op.name == "scf.if":
            leaving = self._jump_unless(self._of(given[0]))
            self._assign(results, self.block(blocks[0]))
            for other in blocks[1:]:
                skipped, leaving = leaving, self._jump_unless(never)
                self._patch_jump(skipped)
                self._assign(results, self.block(other))
        elif op.name == "scf.for":
            self._numbers.update(zip(first[1:], map(self._of, results), strict=True))
            self._assign(first, [given[0], *given[3:]])
            index, start = self._of(first[0]), len(self.code)
            leaving = self._jump_unless(
                self._integer("arith.cmpi", index, self._of(given[1]), predicate=_LESS)
            )
            self._assign(results, self.block(blocks[0]))
            self._integer("arith.addi", index, self._of(given[2]), into=index)
            self._jump_unless(never, start)
        else:
            self._numbers.update(
                zip(walk.arguments(blocks[1]), map(self._of, results), strict=True)
            )
            self._assign(first, given)
            start = len(self.code)
            goes_on, *passed = self.block(blocks[0])
            self._assign(results, passed)
            leaving = self._jump_unless(self._of(goes_on))
            self._assign(first, self.block(blocks[1]))
            self._jump_unless(never, start)
        self._patch_jump(leaving)

    # The pipes' instructions.

    def _buffer(self, op: ir.Operation) -> None:
        if "address" not in op.attributes:
            raise InvalidIR(op, "run --assign-addresses first")
        address = self._constant(op.attributes["address"].value)
        for turn in walk.operands(op):
            shift = self._integer(
                "arith.muli", self._of(turn), self._constant(ops.buffer_bytes(op))
            )
            address = self._integer("arith.addi", address, shift)
        self._numbers[op.result] = address

    def _dma(self, op: ir.Operation) -> None:
        *sides, rows, columns = walk.operands(op)
        spaces, types, registers = [], [], [self._of(rows), self._of(columns)]
        for place, offset, *strides in (sides[:4], sides[4:]):
            space, address = ops.space_of(place), self._of(place)
            element = describe(
                op.attributes["element"].value if space == "global" else place.type
            ).element
            if walk.constant(offset) != 0:
                shift = self._integer(
                    "arith.muli", self._of(offset), self._constant(element.itemsize)
                )
                address = self._integer("arith.addi", address, shift)
            spaces.append(_simulator.SPACES.index(space))
            types.append(_TYPES[element])
            registers += [address, *map(self._of, strides)]
        self.emit("dma", [*spaces, *types], registers)

    def _vector(self, op: ir.Operation) -> None:
        target, rows, columns, *inputs = walk.operands(op)
        name, strides, places = (
            op.attributes["function"].value,
            walk.integers(op, "strides"),
            [target, *inputs],
        )
        is_special, unused = name in ("iota", "gather"), 4 - len(places)
        types = [*(_TYPES[element_of(x)] for x in places), *[0] * unused]
        spaces = [
            _NO_SPACE if info(x).kind == "scalar" else _simulator.SPACES.index("ub") for x in places
        ]
        registers = [self._of(rows), self._of(columns)]
        for k, place in enumerate(places):
            registers += [self._of(place), *map(self._constant, strides[2 * k : 2 * k + 2])]
        function = [*_function(op, "copy" if is_special else name), "folds" in op.attributes]
        self.emit(
            name if is_special else "vector",
            [*function, *types, *spaces, *[_NO_SPACE] * unused],
            registers,
        )

    def _operation(self, op: ir.Operation) -> None:
        name, values = op.name, walk.operands(op)
        given, short = [*map(self._of, values)], name.partition(".")[2]
        if traits.is_arithmetic(name):
            types = [_TYPES[element_of(x)] for x in (op.result, values[0])]
            self.emit("compute", [*_function(op, name), *types, self._of(op.result)], given)
        elif name == "device.load":
            self.emit(short, [_TYPES[element_of(op.result)], self._of(op.result)], given)
        elif name in ("device.store", "npu.cube"):
            self.emit(short, [_TYPES[element_of(values[0])]], given)
        elif name in ("npu.set_flag", "npu.wait_flag"):
            self.emit(
                short,
                [_simulator.PIPES.index(enums.get(op, x)) for x in ("source", "destination")],
                given,
            )
        elif name == "npu.clear":
            self.emit(short, [], [*given, self._constant(info(values[0]).bytes())])
        elif name == "npu.core":
            self._numbers.update(zip(walk.results(op), (0, 1), strict=True))
        elif name == "npu.turn":
            self._integer(
                "arith.xori", self._of(op.result), self._constant(1), into=self._of(op.result)
            )
        elif name in ("npu.barrier", "npu.section"):
            for inner in walk.blocks(op):
                self.block(inner)
            self.emit("barrier")
        elif name == "device.stop":
            self.emit("halt")
        else:
            raise InvalidIR(op, f"an NPU cannot run '{name}'")

    def block(self, block: ir.Block) -> list[ir.Value]:
        """Returns what it yields."""
        handlers = {"npu.buffer": self._buffer, "npu.dma": self._dma, "npu.vector": self._vector}
        handlers |= dict.fromkeys(control.STRUCTURED, self._structured)
        for op in walk.ops(block):
            if op.name in ("scf.yield", "scf.condition"):
                return walk.operands(op)
            if op.name != "arith.constant":
                handlers.get(op.name, self._operation)(op)
        return []


def assemble(module: ir.Operation) -> str:
    """JSON with each program's instructions and first registers."""
    streams = {}
    for program in ops.programs_in(module):
        assembler = _Assembler(program)
        assembler.block(walk.body(program))
        assembler.emit("halt")
        parts = (np.array(each, "<i8").tobytes() for each in (assembler.code, assembler.registers))
        streams[program.attributes["sym_name"].value] = [
            base64.b64encode(x).decode() for x in parts
        ]
    return json.dumps(streams)
