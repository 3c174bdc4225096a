"""Building IR."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F32, I64, INDEX, DType, from_numpy
from loopgrad.ir import _compiler, headroom, walk
from loopgrad.ir.index import IndexMath
from loopgrad.ir.types import (
    describe,
    element_of,
    integer_attr,
    scalar_type,
    tensor_type,
    with_element,
)

Attributes = Mapping[str, ir.Attribute]
Number = int | float | bool

# The values of arith's predicate enumerations. Only "ne" and "nan" hold when an operand is NaN.
_INT_PREDICATES = {"eq": 0, "ne": 1, "lt": 2, "le": 3, "gt": 4, "ge": 5, "ult": 6, "ule": 7}
_FLOAT_PREDICATES = {"eq": 1, "gt": 2, "ge": 3, "lt": 4, "le": 5, "ne": 13, "nan": 14}

operations_built = 0
"""How many ops all builders have added to programs so far."""


def _count_operation() -> None:
    global operations_built
    operations_built += 1
    if not operations_built % headroom.OPERATIONS_BETWEEN_CHECKS:
        headroom.require()


class _Moved:
    """Moves a builder's insertion point for a `with` block. A generator is twice as slow."""

    __slots__ = ("_b", "_ip", "_location")

    def __init__(self, b: Builder, ip: ir.InsertionPoint, location: ir.Location) -> None:
        self._b, self._ip, self._location = b, ip, location

    def __enter__(self) -> None:
        b = self._b
        b.ip, b.location, self._ip, self._location = self._ip, self._location, b.ip, b.location

    def __exit__(self, *_: object) -> None:
        self._b.ip, self._b.location = self._ip, self._location


class Builder:
    """Adds operations to one function. Use it in a `with` statement.

    Values are dictionary keys throughout the compiler, and hash by address. So nothing is erased
    while a builder is open: `discard` only unlinks, and closing the builder erases. Until then
    the discarded operations are in the function, without operands, so do not walk it again.
    """

    def __init__(self, entry: ir.Block, location: ir.Location | None = None) -> None:
        self.location = location or ir.Location.unknown()
        self.ip = ir.InsertionPoint.at_block_begin(entry)
        # The scratch region holds blocks under construction, and discarded operations. Constants
        # go in front of it.
        self._scratch = ir.Operation.create(
            "scf.execute_region", regions=1, loc=self.location, ip=self.ip
        ).operation
        self._prologue = ir.InsertionPoint(self._scratch)
        self._discarded = self.block()
        self._constants: dict[tuple[ir.Type, object], ir.Value] = {}
        self._numbers: dict[ir.Value, Number | None] = {}
        self._replacements: dict[ir.Value, ir.Value] = {}
        self.ip = ir.InsertionPoint(entry)
        self.index = IndexMath(self)
        self.extents: dict[ir.Value, list[int | ir.Value]] = {}
        """Known extents of tensors with dynamic shapes."""
        self.fills: dict[ir.Value, ir.Value | None] = {}
        """What `tensor.filler` has found."""
        self.on_check: Callable[[ir.Value, type[BaseException], Any], Any] | None = None
        """Sees each check first. It returns the message, or None if it has handled the check."""
        self.broadcast_sites: frozenset[str] = frozenset()
        """The locations at which `ops.dynamic_broadcasting` broadcasts a run-time extent of 1."""
        self.no_broadcast_sites: set[str] = set()
        """The locations at which it has emitted a check that there is no such extent."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        # After a failure, half-built code may still use what is in the scratch region. That goes
        # with the module, which drops all references first.
        if failure is None:
            _compiler.drop_references(self._scratch)
            self._scratch.erase()

    # Where operations go.

    def at(self, place: ir.Block | ir.InsertionPoint) -> AbstractContextManager[None]:
        """Insert at an insertion point, or at the end of a block."""
        ip = ir.InsertionPoint(place) if isinstance(place, ir.Block) else place
        return _Moved(self, ip, self.location)

    def before(self, op: ir.Operation) -> AbstractContextManager[None]:
        """Insert in front of `op`, with its location."""
        return _Moved(self, ir.InsertionPoint(op), op.location)

    def prologue(self) -> Any:
        """Insert at the start of the function."""
        return self.at(self._prologue)

    def after(self, value: ir.Value) -> Any:
        """Insert as early as `value` is available."""
        op = walk.definer(value)
        if op is None and value.owner == self._scratch.block:
            return self.at(ir.InsertionPoint.after(self._scratch))
        if op is None:
            return self.at(ir.InsertionPoint.at_block_begin(value.owner))
        in_prologue = op.block == self._scratch.block and op.is_before_in_block(self._scratch)
        return self.at(ir.InsertionPoint.after(self._scratch if in_prologue else op))

    # Operations and blocks.

    def op(
        self,
        name: str,
        operands: Sequence[ir.Value] = (),
        types: Sequence[ir.Type] = (),
        attributes: Attributes | None = None,
        regions: int = 0,
    ) -> ir.Operation:
        _count_operation()
        made = ir.Operation.create(
            name, types, operands, attributes, None, regions, self.location, self.ip
        )
        return made.operation

    def value(
        self,
        name: str,
        operands: Sequence[ir.Value],
        type_: ir.Type | None = None,
        attributes: Attributes | None = None,
    ) -> ir.Value:
        """The one result of a new operation. Its type defaults to the last operand's."""
        _count_operation()
        types = [type_ or operands[-1].type]
        return ir.Operation.create(
            name, types, operands, attributes, None, 0, self.location, self.ip
        ).result

    def block(self, types: Sequence[ir.Type] = ()) -> ir.Block:
        """A block that belongs to no operation yet. Fill it, then hand it to `adopt`."""
        return ir.Block.create_at_start(
            self._scratch.regions[0], list(types), [self.location] * len(types)
        )

    def adopt(
        self,
        name: str,
        operands: Sequence[ir.Value],
        types: Sequence[ir.Type],
        blocks: Sequence[ir.Block],
        attributes: Attributes | None = None,
    ) -> ir.Operation:
        """A new operation whose regions are these blocks, taken from wherever they are."""
        op = self.op(name, operands, types, attributes, len(blocks))
        for number, block in enumerate(blocks):
            block.append_to(op.regions[number])
        return op

    def move(self, op: ir.Operation) -> None:
        """Move `op` to the insertion point."""
        anchor = self.ip.ref_operation
        if anchor is None:
            self.ip.block.append(op)
        else:
            op.move_before(anchor)

    def clone(self, op: ir.Operation, mapping: dict[ir.Value, ir.Value]) -> ir.Operation:
        """Copy `op`, reading its inputs through `mapping`, which then gets its results."""
        _count_operation()
        copy = op.clone(self.ip).operation
        remap(copy, mapping)
        mapping.update(zip(walk.results(op), walk.results(copy), strict=True))
        return copy

    def inline(self, block: ir.Block, values: Sequence[ir.Value]) -> list[ir.Value]:
        """Copy a block's code, with `values` as its arguments. Returns what it would yield."""
        mapping = dict(zip(walk.arguments(block), values, strict=True))
        *code, end = walk.ops(block)
        for op in code:
            self.clone(op, mapping)
        return [mapping.get(value, value) for value in walk.operands(end)]

    def placeholder(self, type_: ir.Type) -> ir.Value:
        """A value to use until the real one exists. Replace all its uses before closing."""
        with self.at(self._discarded):
            return self.value("builtin.unrealized_conversion_cast", [], type_)

    def splice(self, block: ir.Block, values: Sequence[ir.Value] = ()) -> list[ir.Value]:
        """As `inline`, but moving the code out of the block."""
        for argument, value in zip(walk.arguments(block), values, strict=True):
            argument.replace_all_uses_with(value)
        *code, end = walk.ops(block)
        for op in code:
            self.move(op)
        return walk.operands(end)

    def discard(self, op: ir.Operation) -> None:
        _compiler.drop_references(op)
        self._discarded.append(op)

    def replace(self, op: ir.Operation, values: Sequence[ir.Value]) -> None:
        for old, new in zip(walk.results(op), values, strict=True):
            old.replace_all_uses_with(new)
            if new != old:
                self._replacements[old] = new
        self.discard(op)

    def latest(self, value: ir.Value) -> ir.Value:
        """What stands for a remembered value, whose op `replace` may since have discarded."""
        while value in self._replacements:
            value = self._replacements[value]
        return value

    # Scalars and vectors.

    def constant(self, number: Number, type_: ir.Type | DType) -> ir.Value:
        """A scalar constant, or a vector with it in each SIMD lane."""
        if isinstance(type_, DType):
            number, type_ = type_.to_signless(number), scalar_type(type_)
        described = describe(type_)
        # The bits tell 0.0 from -0.0, and let NaN equal itself.
        key = type_, struct.pack("d", number) if described.is_float else int(number)
        found = self._constants.get(key)
        if found is None:
            element = scalar_type(described.element)
            if described.is_float:
                attribute = ir.FloatAttr.get(element, float(number))
            elif described.element == BOOL:
                attribute = ir.BoolAttr.get(bool(number))
            else:
                attribute = ir.IntegerAttr.get(element, int(number))
            if described.shape:
                attribute = ir.DenseElementsAttr.get_splat(type_, attribute)
            found = self._constants[key] = self._literal(attribute, type_)
        return found

    def array(self, data: np.ndarray[Any, Any]) -> ir.Value:
        """A constant tensor."""
        element = from_numpy(data.dtype)
        assert not element.is_half, "see `ops.creation.constant`"
        type_ = tensor_type(data.shape, element)
        headroom.require_for_constant(data.nbytes)
        return self._literal(
            ir.DenseElementsAttr.get(np.ascontiguousarray(data).view(element.signless.numpy)), type_
        )

    def _literal(self, attribute: ir.Attribute, type_: ir.Type) -> ir.Value:
        place, value = ir.Location.unknown(), {"value": attribute}
        made = ir.Operation.create(
            "arith.constant", [type_], (), value, None, 0, place, self._prologue
        )
        return made.result

    def known(self, value: ir.Value) -> Number | None:
        """The value of a scalar constant."""
        if isinstance(
            value, ir.BlockArgument
        ):  # Not cached, since an erased argument's address is reused.
            return None
        try:
            return self._numbers[value]
        except KeyError:
            return self._numbers.setdefault(value, walk.constant(value))

    def like(self, value: ir.Value | Number, model: ir.Value) -> ir.Value:
        """`value`, which becomes a constant of `model`'s type if it is a Python number."""
        return value if isinstance(value, ir.Value) else self.constant(value, model.type)

    def arith(self, name: str, left: ir.Value | Number, right: ir.Value | Number) -> ir.Value:
        """A binary op of the arith dialect. One operand may be a Python number."""
        model = left if isinstance(left, ir.Value) else right
        return self.value("arith." + name, [self.like(left, model), self.like(right, model)])

    def compare(self, predicate: str, left: ir.Value, right: ir.Value | Number) -> ir.Value:
        floats = describe(left.type).is_float
        number = (_FLOAT_PREDICATES if floats else _INT_PREDICATES)[predicate]
        return self.value(
            "arith.cmpf" if floats else "arith.cmpi",
            [left, self.like(right, left)],
            with_element(left.type, BOOL),
            {"predicate": integer_attr(number)},
        )

    def select(
        self, condition: ir.Value, chosen: ir.Value | Number, otherwise: ir.Value | Number
    ) -> ir.Value:
        model = chosen if isinstance(chosen, ir.Value) else otherwise
        chosen, otherwise = self.like(chosen, model), self.like(otherwise, model)
        known = self.known(condition)
        if known is not None or chosen == otherwise:
            return chosen if known else otherwise
        return self.value("arith.select", [condition, chosen, otherwise])

    def both(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self._connect("andi", True, left, right)

    def either(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self._connect("ori", False, left, right)

    def _connect(self, name: str, neutral: bool, left: ir.Value, right: ir.Value) -> ir.Value:
        for one, other in ((left, right), (right, left)):
            known = self.known(one)
            if known is not None:
                return other if bool(known) == neutral else one
        return self.arith(name, left, right)

    def negate(self, condition: ir.Value) -> ir.Value:
        known = self.known(condition)
        if known is not None:
            return self.constant(not known, BOOL)
        return self.arith("xori", condition, True)

    def convert(self, value: ir.Value, element: DType, source: DType | None = None) -> ir.Value:
        """Convert a scalar or a vector to another element type, as a C cast does.

        `source` is the value's own type. Without it, an integer is taken to be signed.
        """
        source = source or element_of(value)
        if source.signless == element.signless:
            return value
        known = self.known(value)
        if known is not None and (element.is_float or not source.is_float):
            with np.errstate(all="ignore"):
                exact = np.array(source.from_signless(known))
                return self.constant(exact.astype(element.numpy).item(), element)
        if element == BOOL:
            return self.compare("ne", value, 0)
        if INDEX in (source, element):
            if I64 not in (source.signless, element.signless):
                return self.convert(self.convert(value, I64, source), element)
            name = "index_cast"
        elif source.is_half and element.is_half:
            return self.convert(self.convert(value, F32), element)
        elif source.is_float and element.is_float:
            name = "extf" if element.bits > source.bits else "truncf"
        elif source.is_float:
            name = "fptoui" if element.is_unsigned else "fptosi"
        elif element.is_float:
            name = "uitofp" if source.is_unsigned else "sitofp"
        elif element.bits < source.bits:
            name = "trunci"
        else:
            name = "extui" if source.is_unsigned else "extsi"
        return self.value("arith." + name, [value], with_element(value.type, element))

    def check(
        self,
        condition: ir.Value,
        error: type[BaseException],
        message: str,
        notes: Sequence[ir.Value] = (),
    ) -> None:
        """Raise `error` at run time unless `condition` holds. The message may show the `notes`."""
        if not self.known(condition):
            if self.on_check and (message := self.on_check(condition, error, message)) is None:
                return
            text = ir.StringAttr.get(f"{error.__name__}: {message}")
            self.op(
                "diff.require" if notes else "cf.assert", [condition, *notes], [], {"msg": text}
            )


def remap(op: ir.Operation, mapping: Mapping[ir.Value, ir.Value]) -> None:
    """Make `op`, and the operations inside it, use the mapped values for those from outside."""
    if len(op.regions):
        return _compiler.replace_operands(
            op, {x: mapping[x] for x in walk.reads(op) if x in mapping}
        )
    listed = op.operands
    for number in range(len(listed)):
        new = mapping.get(listed[number])
        if new is not None:
            listed[number] = new


def add_function(
    module: ir.Operation, name: str, inputs: Sequence[ir.Type], *, private: bool = False
) -> ir.Operation:
    """A function at the end of the module. `finish_function` settles its type."""
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(inputs), [])),
    }
    if private:
        attributes["sym_visibility"] = ir.StringAttr.get("private")
    place = ir.InsertionPoint(walk.body(module))
    function = ir.Operation.create(
        "func.func", attributes=attributes, regions=1, ip=place
    ).operation
    ir.Block.create_at_start(function.regions[0], list(inputs))
    return function


def finish_function(b: Builder, function: ir.Operation, outputs: Sequence[ir.Value]) -> None:
    b.op("func.return", outputs)
    inputs = walk.types(walk.arguments(walk.body(function)))
    signature = ir.FunctionType.get(inputs, walk.types(outputs))
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
