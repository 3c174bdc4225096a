"""The pass that takes buffers, tapes and budgets to addresses in a device's memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import affine, control, interface, marks, memref, traits, walk
from loopgrad.ir.builder import Builder, add_function, finish_function, remap
from loopgrad.ir.diff import foreign, invoke
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.passes import InvalidIR, Pass, structured_functions
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import info, integer_attr, is_tape, scalar_type, shape_of
from loopgrad.runtime.foreign.messages import NO_TICKET
from loopgrad.targets.common import budgets, checks, powers
from loopgrad.targets.common.views import Array, Views, content_of, passed_types
from loopgrad.targets.device import host_ops, ops, tapes
from loopgrad.targets.device.layout import ALIGNMENT, Layout, padded
from loopgrad.transforms.simplify import simplify


def _parts(op: ir.Operation, values: Sequence[ir.Value]) -> list[ir.Type]:
    return passed_types(op, walk.types(values), scalar_type(INDEX), len(tapes.Tape._fields))


class AddressLowering(Views):
    """Emits one new function."""

    def __init__(
        self,
        b: Builder,
        layout: Layout,
        constants: dict[str, int],
        growth_groups: dict[ir.Value, int],
    ) -> None:
        self.b, self.layout, self.growth_groups, self._constants = (
            b,
            layout,
            growth_groups,
            constants,
        )
        self.arrays, self._areas = {}, ops.Areas(b)
        self.tapes: dict[ir.Value, tapes.Tape] = {}
        self._values: dict[ir.Value, ir.Value] = {}
        self.factors: dict[ir.Value, int] = {}
        """What some addresses and offsets are known to be multiples of."""
        self._handlers: dict[str, Callable[[ir.Operation], None]] = {
            **dict.fromkeys(control.STRUCTURED, self._structured),
            **dict.fromkeys(traits.CHECKS, self._assert),
            "arith.constant": lambda op: None,
            "sched.kernel": self._kernel,
            "memref.load": self._load,
            "memref.store": self._store,
            "memref.alloc": self._alloc,
            "memref.alloca": self._alloca,
            "memref.dealloc": self._dealloc,
            "memref.get_global": self._get_global,
            "memref.copy": self._copy,
            invoke.NAME: self._invoke,
            foreign.NAME: self._foreign,
            **self.view_handlers(),
            **{name: functools.partial(lower, self) for name, lower in tapes.LOWERINGS.items()},
        }

    def scalar(self, value: ir.Value) -> ir.Value:
        known = walk.constant(value)
        return self._values[value] if known is None else self.b.constant(known, value.type)

    def define(self, value: ir.Value, new: ir.Value) -> None:
        self._values[value] = new

    def _factor(self, number: Index) -> int:
        number = self.b.index.fold(number)
        if isinstance(number, int):
            return math.gcd(number, ALIGNMENT)
        if number not in self.factors:
            op, found = walk.definer(number), 1
            if op is not None and op.name in ("arith.muli", "arith.addi"):
                left, right = map(self._factor, walk.operands(op))
                found = left * right if op.name == "arith.muli" else min(left, right)
            self.factors[number] = min(found, ALIGNMENT)
        return self.factors[number]

    def advance(self, pointer: ir.Value, offset: Index, element: DType) -> ir.Value:
        ix = self.b.index
        return ix.value(ix.add(pointer, ix.mul(offset, element.itemsize)))

    def bind_whole(self, pointer: ir.Value, extents: Sequence[Index], like: ir.Value) -> None:
        self.factors[pointer] = ALIGNMENT
        self.bind_dense(pointer, extents, like)

    def parts_of(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        parts = super().parts_of
        return [
            x for each in values for x in (self.tapes[each] if is_tape(each) else parts([each]))
        ]

    def receive(self, values: Sequence[ir.Value], given: Iterator[ir.Value]) -> None:
        for value in values:
            if is_tape(value):
                self.tapes[value] = tapes.Tape._make(next(given) for _ in tapes.Tape._fields)
            elif info(value).kind == "memref":
                self.bind_whole(next(given), mixed(shape_of(value), given), value)
            else:
                self.define(value, next(given))

    # Control flow.

    def block(self, old: ir.Block, given: Sequence[ir.Value]) -> list[ir.Value]:
        """Lower a block's code. Returns what its terminator passes."""
        self.receive(walk.arguments(old), iter(given))
        *code, end = walk.ops(old)
        for op in code:
            name, self.b.location = op.name, op.location
            if name in self._handlers:
                self._handlers[name](op)
            elif traits.is_arithmetic(name) or traits.of(name).is_instrumentation:
                mapping = {x: self.scalar(x) for x in walk.operands(op)}
                self.receive(walk.results(op), iter(walk.results(self.b.clone(op, mapping))))
            else:
                raise InvalidIR(op, f"'{name}' cannot be lowered; run the earlier passes first")
        _parts(end, walk.operands(end))
        return self.parts_of(walk.operands(end))

    def _structured(self, op: ir.Operation) -> None:
        b, given, blocks = self.b, self.parts_of(walk.operands(op)), []
        for old in walk.blocks(op):
            blocks.append(block := b.block(_parts(op, walk.arguments(old))))
            with b.at(block):
                b.op(walk.terminator(old).name, self.block(old, walk.arguments(block)))
        if len(blocks) < len(op.regions):
            blocks.append(b.block())
            control.close(b, blocks[-1], [])
        made = b.adopt(op.name, given, _parts(op, walk.results(op)), blocks)
        self.receive(walk.results(op), iter(walk.results(made)))

    def _assert(self, op: ir.Operation) -> None:
        message, notes = checks.report_of(op)
        number = self.layout.add_check(message, op.location)
        ops.check(self.b, self.scalar(op.operands[0]), number, [*map(self.scalar, notes)])

    def _invoke(self, op: ir.Operation) -> None:
        given, types = self.parts_of(walk.operands(op)), _parts(op, walk.results(op))
        made = self.b.op("func.call", given, types, {"callee": op.attributes["callee"]})
        self.receive(walk.results(op), iter(walk.results(made)))

    def _foreign(self, op: ir.Operation) -> None:
        if marks.FOR_MESSAGE in op.attributes:
            return self.define(op.result, self.b.index.value(NO_TICKET))
        number = self.layout.add_check(foreign.site_of(op).message(), op.location)
        results = walk.results(op)
        found = host_ops.foreign(
            self.b, number, self.frame_of(op), [info(x).element for x in results]
        )
        self.receive(results, iter(found))

    # Buffers.

    def _alloc(self, op: ir.Operation) -> None:
        described = info(op.result)
        _parts(op, [op.result])
        extents = mixed(described.shape, map(self.index, walk.operands(op)))
        factors = [described.element.itemsize, *extents]
        self.bind_whole(host_ops.allocate(self.b, factors), extents, op.result)

    def _alloca(self, op: ir.Operation) -> None:
        if not (described := info(op.result)).is_static:
            raise InvalidIR(op, "memory on the stack must have a static size")
        offset = self.layout.reserve("stack", padded(described.bytes()))
        self.bind_whole(self._areas.at("stack", offset), described.shape, op.result)

    def _dealloc(self, op: ir.Operation) -> None:
        host_ops.release(self.b, self.arrays[op.operands[0]].pointer)

    def _get_global(self, op: ir.Operation) -> None:
        address = self._areas.at("constants", self._constants[op.attributes["name"].value])
        self.bind_whole(address, shape_of(op.result), op.result)

    def _address(self, source: ir.Value, *indices: ir.Value) -> ir.Value:
        ix, array = self.b.index, self.arrays[source]
        steps = zip(indices, array.strides, strict=True)
        offset = ix.sum(ix.mul(self.index(k), stride) for k, stride in steps)
        return self.advance(array.pointer, offset, array.element)

    def _load(self, op: ir.Operation) -> None:
        address = self._address(*walk.operands(op))
        self.define(op.result, ops.load(self.b, address, info(op.result).element))

    def _store(self, op: ir.Operation) -> None:
        value, *place = walk.operands(op)
        ops.store(self.b, self.scalar(value), self._address(*place))

    # Kernels.

    def _view(
        self, array: Array, shape: Sequence[int | None], strides: Sequence[int | None]
    ) -> ir.Value:
        given = zip(array.strides, strides, strict=True)
        dynamic = [self.b.index.value(stride) for stride, known in given if known is None]
        type_ = memref.strided_type(tuple(shape), array.element, tuple(strides), 0)
        alignment = integer_attr(max(self._factor(array.pointer), array.element.itemsize))
        return self.b.value(
            "device.view", [array.pointer, *dynamic], type_, {"alignment": alignment}
        )

    def _operand(self, value: ir.Value) -> ir.Value:
        if value not in self.arrays:
            return self.scalar(value)
        return self._view(self.arrays[value], shape_of(value), memref.layout(value.type)[0])

    def _kernel(self, op: ir.Operation) -> None:
        if len(op.results):
            raise InvalidIR(op, "this kernel is on tensors: run --plan-buffers first")
        work = kernel.parse(op)
        if any(isinstance(n, int) and not n for n in work.extents[: work.rank]):
            return
        new = {value: self._operand(value) for value in dict.fromkeys(walk.reads(op))}
        for inner in walk.ops(work.block):
            remap(inner, new)
        inputs, outputs = (
            [(new[x], how) for x, how in each] for each in (work.inputs, work.outputs)
        )
        extents = [n if isinstance(n, int) else new[n] for n in work.extents]
        kernel.emit(self.b, replace(work, extents=extents, inputs=inputs, outputs=outputs))

    def copy(self, array: Array, target: ir.Value) -> None:
        """Copy a dense array to an address."""
        size = self.b.index.product(array.extents)
        if isinstance(size, int) and not size:
            return
        shape = [size if isinstance(size, int) else None]
        source, sink = (
            (self._view(Array(pointer, [size], [1], array.element), shape, [1]), affine.identity(1))
            for pointer in (array.pointer, target)
        )
        kernel.copy(self.b, [size], source, sink)

    def dense(self, op: ir.Operation, value: ir.Value) -> Array:
        if not memref.is_dense(value.type):
            raise InvalidIR(op, "only dense buffers can be copied this way; use a kernel")
        return self.arrays[value]

    def _copy(self, op: ir.Operation) -> None:
        source, target = (self.dense(op, value) for value in walk.operands(op))
        self.copy(source, target.pointer)


def _expand_powers(function: ir.Operation) -> None:
    found = walk.find(walk.body(function), "math.powf")
    with Builder(walk.body(function), function.location) as b:
        for op in found:
            if (exponent := powers.plain_exponent(op)) is not None:
                with b.before(op):
                    b.replace(op, [powers.expanded_power(b, op.operands[0], exponent)])


class LowerToAddresses(Pass):
    """Lower buffers, tapes, budgets and checks to the `device` dialect.

    A buffer becomes an address, and a tape a cursor between two others. Each copy becomes a kernel,
    which has no plan yet.
    """

    name = "lower-to-addresses"

    def run(self, module: ir.Operation) -> None:
        if marks.LAYOUT in module.attributes:
            return
        layout, constants, functions = Layout(), {}, structured_functions(module)
        globals_ = [op for op in walk.ops(walk.body(module)) if op.name == "memref.global"]
        for op in globals_:
            data = content_of(op).tobytes()
            constants[op.attributes["sym_name"].value] = len(layout.constants)
            layout.constants += data.ljust(padded(len(data)), b"\0")
        budgets.mark_lone_budget(functions)
        growth_groups, made = tapes.growth_groups(functions), []
        for old in functions:
            _expand_powers(old)
            name, is_private = old.attributes["sym_name"].value, walk.visibility(old) == "private"
            inputs = _parts(old, walk.arguments(walk.body(old)))
            made.append(new := add_function(module, name, inputs, private=is_private))
            if not is_private:
                new.attributes[marks.SIGNATURE] = old.attributes["function_type"]
                interface.set_written(new, interface.written(old))
            with Builder(walk.body(new), old.location) as b:
                lowering = AddressLowering(b, layout, constants, growth_groups)
                finish_function(
                    b, new, lowering.block(walk.body(old), walk.arguments(walk.body(new)))
                )
        for op in (*functions, *globals_):
            op.erase()
        for new in made:
            simplify(new)
        layout.write(module)
