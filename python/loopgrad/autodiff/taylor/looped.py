"""Taylor mode in code whose size does not depend on the order."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from mlir import ir

from loopgrad.autodiff.forward import zero_like
from loopgrad.autodiff.taylor.orders import Linear, Nonlinear, Term
from loopgrad.autodiff.taylor.recurrences import Orders, Recurrences
from loopgrad.autodiff.taylor.stacks import Stacks
from loopgrad.autodiff.taylor.unrolled import TaylorMode, Values
from loopgrad.dtypes import DType, finfo
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index
from loopgrad.ir.types import (
    describe,
    element_of,
    is_tape,
    tape_entry,
    tape_type,
    tensor_type,
)
from loopgrad.ops import creation

_READS = ("tensor.extract", *tensor.VIEWS)
_ON_TAPES = ("diff.tape", "diff.push", "diff.pop", "diff.trim")


def _pascal(order: int, element: DType) -> np.ndarray:
    """The binomials. One that the type cannot hold is NaN, as infinity could pass for a result."""
    table = np.zeros((order + 1, order + 1))
    table[:, 0] = 1
    for k in range(order):
        table[k + 1, 1:] = table[k, 1:] + table[k, :-1]
    return np.where(table > finfo(element.numpy).max, np.nan, table).astype(element.numpy)


class Stacked(TaylorMode):
    """A value's derivatives are one tensor, a *stack*, whose first axis is the order.

    Each run of ops gets a loop over the orders. One inner loop sums all its recurrences.
    """

    def __init__(
        self, b: Builder, active: set[ir.Value], recurrences: Recurrences, orders: Orders
    ) -> None:
        super().__init__(b, active, recurrences, orders)
        self._stacks = Stacks(b, self.order)
        self._binomials = functools.cache(
            lambda element: creation.constant(b, _pascal(self.order, element))
        )

    def _stack(self, value: ir.Value) -> ir.Value:
        if value in self.parts:
            return self.parts[value][0]
        if is_tape(value):
            return self.b.value("diff.tape", [], *self.part_types(value.type))
        return self._stacks.pack(value)

    def derivatives(self, value: ir.Value) -> Values:
        return self._stacks.unpack(self.parts[value][0], value) if value in self.parts else []

    def assign(self, value: ir.Value, derivatives: Values) -> None:
        self.parts[value] = [self._stacks.pack(value, derivatives)]

    def part_types(self, type_: ir.Type) -> list[ir.Type]:
        kind, element, shape = describe(type_)
        if kind == "tape":
            return [tape_type(*self.part_types(tape_entry(type_)))]
        return [tensor_type((self.order, *shape), element)]

    def all_parts(self, value: ir.Value) -> Values:
        return [self._stack(value)]

    def _window(self, op: ir.Operation, indices: Values) -> tensor.Window:
        """The part of a stack that goes with the part of a tensor that an op reads or writes."""
        own = tensor.window_of(op) if op.name.endswith("slice") else map(tensor.Range, indices)
        return tensor.Range(0, self.order), *own

    def emit_alone(self, op: ir.Operation) -> bool:
        """A read, write or reshape is applied to whole stacks, so it costs only what it touches."""
        b, name, xs, y = self.b, op.name, walk.operands(op), op.results[0]
        if name not in (*_READS, *tensor.INSERTIONS, *_ON_TAPES):
            return False
        if name in _READS and xs[0] not in self.parts:  # It is made in the same run.
            return False
        with b.at(ir.InsertionPoint.after(op)):
            b.location = op.location
            if name in _ON_TAPES:
                types = [type_ for x in walk.results(op) for type_ in self.part_types(x.type)]
                made = walk.results(b.op(name, [self._stack(x) for x in xs], types))
                self.parts.update((x, [s]) for x, s in zip(walk.results(op), made, strict=True))
                return True
            if name in tensor.RESHAPES:
                stack = tensor.reshape(b, self._stack(xs[0]), self._stacks.extents(y))
            elif name in _READS:
                stack = tensor.extract_slice(b, self._stack(xs[0]), self._window(op, xs[1:]))
            else:
                part, target = map(self._stack, xs[:2])
                stack = tensor.insert_slice(b, part, target, self._window(op, xs[2:]))
            self.parts[y] = [self._stacks.typed(stack, y)]
        return True

    def _middles(
        self, k: ir.Value, nonlinear: Sequence[Nonlinear], stacks: dict[ir.Value, ir.Value]
    ) -> dict[ir.Value, ir.Value]:
        """For each recurrence, the sum of the terms that have only derivatives below `k`."""
        b = self.b

        def at(source: Input, order: Index) -> Input:
            return self._stacks.read(stacks[source[0]], source[0], order), source[1]

        def step(j: ir.Value, totals: Values) -> Values:
            found, rest = [], b.index.sub(k, j)
            for op, total in zip(nonlinear, totals, strict=True):
                b.location = op.result.location
                numbers = [b.index.sub(n, op.shift) for n in (k, j)]
                weight = tensor.extract(b, self._binomials(element_of(total)), numbers)
                pairs = [
                    (p, q) for p, q in op.recurrence.pairs if p[0] in stacks and q[0] in stacks
                ]
                terms = [Term(weight, at(p, j), at(q, rest)) for p, q in pairs]
                found.append(op.plus(total, terms))
            return found

        results = [op.result for op in nonlinear]
        totals = control.loop(b, (1, k, 1), [zero_like(b, y) for y in results], step)
        return dict(zip(results, totals, strict=True))

    def emit_run(self, run: Sequence[ir.Operation], nonlinear: dict[ir.Value, Nonlinear]) -> None:
        b, made = self.b, [op.result for op in run]
        given = {x: self.parts[x][0] for op in run for x in walk.reads(op) if x in self.parts}

        def step(k: ir.Value, carried: Values) -> Values:
            stacks = given | dict(zip(made, carried, strict=True))
            middles = self._middles(k, list(nonlinear.values()), stacks)
            current = {x: self._stacks.read(stack, x, k) for x, stack in given.items()}
            linear, written = Linear(b, self.active, current), []
            for op, y in zip(run, made, strict=True):
                b.location = op.location
                if y in nonlinear:
                    current[y] = nonlinear[y].derivative(current, [], middles[y])
                else:
                    linear.derive(op)
                written.append(self._stacks.write(stacks[y], y, k, current[y]))
            return written

        blanks = [self._stacks.blank(y) for y in made]
        filled = control.loop(b, (1, self.order + 1, 1), blanks, step)
        self.parts.update((y, [stack]) for y, stack in zip(made, filled, strict=True))
