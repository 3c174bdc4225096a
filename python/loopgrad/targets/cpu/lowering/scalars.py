"""Lowering scalar arithmetic, loads and stores, for each copy of the loops around them."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, info, vector_type
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering import halves, mathlib
from loopgrad.targets.cpu.lowering.accesses import Accesses
from loopgrad.targets.cpu.lowering.lanes import (
    Copy,
    Group,
    Item,
    Items,
    Linear,
    Replicated,
    copies,
    is_irregular,
    is_vector,
    lanes_of,
    mask_of,
    replicate,
    uniform,
)
from loopgrad.targets.cpu.lowering.library import Library


class ScalarLowering:
    """Emits one new function. `values` and `arrays` say what each old value has become."""

    def __init__(self, b: Builder, library: Library) -> None:
        self.b, self.library, self.items = b, library, Items(b)
        self.accesses = Accesses(self.items, library.hardware.has_fast_masked_stores)
        self.values: dict[ir.Value, Replicated] = {}
        self.arrays: dict[ir.Value, Array] = {}
        self.groups: list[Group] = []
        """The groups of the loops around the code being emitted, from the outermost."""
        self.in_nest = False
        self.products: dict[ir.Value, list[ir.Value]] = {}
        """The factors of each product that goes straight into a sum, as a fused multiply-add."""

    def of(self, value: ir.Value) -> Replicated:
        if value not in self.values:  # Constants are made where they are needed.
            known = walk.constant(value)
            assert known is not None, "a value is lowered before it is used"
            self.values[value] = uniform(self.b.constant(known, value.type))
        return self.values[value]

    def single(self, value: ir.Value, user: ir.Operation) -> Item:
        """The one item of a value that must be the same for all copies."""
        found = self.of(value)
        if found.groups:
            raise InvalidIR(user, "this must not depend on an unrolled or vector loop's index")
        return found.items[()]

    def _groups_of(self, operands: list[Replicated]) -> list[Group]:
        return [g for g in self.groups if any(g in operand.groups for operand in operands)]

    def _formula(self, name: str, operands: list[Item]) -> Linear | None:
        if any(map(is_irregular, operands)):
            return None
        left, right = map(self.items.linear, operands)
        if name != "arith.muli":
            return left.plus(right, 1 if name == "arith.addi" else -1)
        factor, other = (left.constant, right) if right.constant is None else (right.constant, left)
        return None if factor is None else Linear().plus(other, factor)

    def find_products(self, op: ir.Operation) -> None:
        """Note the products that go straight into the sums of a `sched.loop`."""
        totals = walk.arguments(walk.body(op))[1:] if self.library.hardware.fma else []
        for total in totals:
            for user, number in walk.uses(total):
                product = walk.definer(user.operands[-1], "arith.mulf")
                if user.name == "arith.addf" and not number and product is not None:
                    if product.block == user.block and len(walk.uses(product.result)) == 1:
                        self.products[product.result] = walk.operands(product)

    def arithmetic(self, op: ir.Operation) -> None:
        b, name, result = self.b, op.name, op.results[0]
        element = element_of(result)
        if len(op.results) > 1 or info(result).kind != "scalar" or not element.is_supported:
            raise InvalidIR(op, f"'{name}' on the type {result.type} cannot be lowered")
        if not mathlib.is_supported(name):
            raise InvalidIR(op, f"'{name}' cannot be lowered")
        if name == "arith.constant" or result in self.products:
            return
        sources = walk.operands(op)
        attributes = {key: op.attributes[key] for key in op.attributes}
        if name == "arith.addf" and sources[1] in self.products:
            name, sources, attributes = "math.fma", [*self.products[sources[1]], sources[0]], {}
        operands = [self.of(value) for value in sources]
        is_formula = self.in_nest and element == INDEX and name[6:] in ("addi", "subi", "muli")

        def make(copy: Copy) -> Item:
            given = [operand.at(copy) for operand in operands]
            if is_formula and (formula := self._formula(name, given)) is not None:
                return formula
            lanes = lanes_of(copy) if any(map(is_vector, given)) else 0
            values = [self.items.value(item, lanes) for item in given]
            if halves.converts(op):
                return halves.convert(b, self.library.hardware, values[0], element)
            if traits.is_costly(name):
                return mathlib.lower(b, self.library, op, values)
            if name in traits.INTEGER_DIVISIONS and lanes and (mask := mask_of(copy)) is not None:
                values[1] = b.select(mask.value, values[1], 1)
            if lanes and mathlib.divides_by_floats(op):
                return mathlib.lower(b, self.library, op, values)
            return b.value(
                name, values, vector_type(lanes, element) if lanes else result.type, attributes
            )

        self.values[result] = replicate(self._groups_of(operands), make)

    def _prefetch(self, op: ir.Operation, array: Array, indices: list[Replicated]) -> None:
        if marks.PREFETCH in op.attributes:
            ahead = op.attributes[marks.PREFETCH].value
            self.accesses.prefetch(array, indices, self._groups_of(indices), ahead)

    def load(self, op: ir.Operation) -> None:
        source, *rest = walk.operands(op)
        array, indices = self.arrays[source], [self.of(index) for index in rest]
        if marks.PREFETCH not in op.attributes or walk.uses(op.result):
            self.values[op.result] = self.accesses.load(array, indices, self._groups_of(indices))
        self._prefetch(op, array, indices)

    def store(self, op: ir.Operation) -> None:
        scalar, target, *rest = walk.operands(op)
        value, indices = self.of(scalar), [self.of(index) for index in rest]
        self._prefetch(op, self.arrays[target], indices)
        for copy in copies(self._groups_of([value, *indices])):
            place = [index.at(copy) for index in indices]
            self.accesses.store(value.at(copy), self.arrays[target], place, copy)
