"""The batching rules: copying a function's code so that it works on stacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff.vmap.stacks import Stacks, Values
from loopgrad.autodiff.vmap.variance import Variance
from loopgrad.ir import affine, control, functions, generic, tensor, traits, walk
from loopgrad.ir.diff import fft, foreign, maps
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import describe, info, is_tensor, shape_of
from loopgrad.ops import layout, reduce


class Batcher:
    """`values` has a stack for each varying value of the old code, and a copy of each other one."""

    def __init__(
        self, stacks: Stacks, variance: Variance, values: dict[ir.Value, ir.Value]
    ) -> None:
        self.b, self.stacks, self.variance, self.values = stacks.b, stacks, variance, values
        self._rules: dict[str, Callable[[ir.Operation], Values]] = {
            **dict.fromkeys(control.STRUCTURED, self._structured),
            **dict.fromkeys(tensor.RESHAPES, self._reshape),
            **dict.fromkeys(("tensor.extract", "tensor.extract_slice"), self._read),
            **dict.fromkeys(("tensor.insert", "tensor.insert_slice"), self._write),
            "tensor.dim": self._dim,
            "linalg.generic": self._generic,
            "cf.assert": self._assert,
            "diff.require": self._require,
            foreign.NAME: self._foreign,
            "diff.checkpoint": self._checkpoint,
            fft.NAME: self._fft,
        }

    def _varies(self, value: Index) -> bool:
        return value in self.variance.varying

    def stack(self, value: ir.Value) -> ir.Value:
        found = self.values[value]
        return found if self._varies(value) else self.stacks.repeat(found)

    def _for_element(self, value: Index, number: Index) -> Index:
        if isinstance(value, int):
            return value
        found = self.values[value]
        return self.stacks.element(found, number, value.type) if self._varies(value) else found

    def _extents(self, value: ir.Value) -> list[Index]:
        found = self.values[value]
        return self.stacks.extents(found) if self._varies(value) else tensor.extents(self.b, found)

    def run(self, code: Sequence[ir.Operation]) -> None:
        b, variance = self.b, self.variance
        serial: list[ir.Operation] = []
        for op in code:
            if op in variance.serial:
                serial.append(op)
                continue
            if op not in variance.tied and (
                op in variance.affected or not traits.is_effect_free(op)
            ):
                self._run_serially(serial)
                serial = []
            b.location = op.location
            if op not in variance.affected:
                b.clone(op, self.values)
                continue
            for old, new in zip(walk.results(op), self._batched(op), strict=True):
                if self._varies(old) and is_tensor(new):
                    new = tensor.cast(b, new, describe(self.stacks.type_for(old.type)).shape)
                self.values[old] = new
        self._run_serially(serial)

    def _batched(self, op: ir.Operation) -> Values:
        batching = traits.of(op.name).batching
        if batching is traits.Batching.ELEMENTWISE:
            return self._scalar(op)
        if batching is traits.Batching.SAME_OP:
            return self._same(op)
        if op.name not in self._rules:
            raise InvalidIR(op, f"'{op.name}' has no rule for vmap")
        return self._rules[op.name](op)

    def _run_serially(self, code: list[ir.Operation]) -> None:
        """Run some ops in one loop over the batch."""
        if not code:
            return
        b, inside = self.b, set(code)
        made = dict.fromkeys(result for op in code for result in walk.results(op))
        inputs = dict.fromkeys(x for op in code for x in self.variance.reads(op) if x not in made)
        outputs = [
            value
            for value in made
            if any(inside.isdisjoint([op, *walk.enclosing(op)]) for op, _ in walk.uses(value))
        ]

        def step(number: Index) -> Values:
            own = {value: self._for_element(value, number) for value in inputs}
            for op in code:
                b.clone(op, own)
            return [own[value] for value in outputs]

        b.location = code[-1].location
        found = self.stacks.collect(walk.types(outputs), step)
        self.values.update(zip(outputs, found, strict=True))

    def _types(self, values: Sequence[ir.Value]) -> list[ir.Type]:
        return [self.stacks.type_for(x.type) if self._varies(x) else x.type for x in values]

    def _same(self, op: ir.Operation) -> Values:
        """Batch an op that works on any shape, such as a push: the same op, on stacks."""
        operands = [self.stack(value) for value in walk.operands(op)]
        return walk.results(self.b.op(op.name, operands, self._types(walk.results(op))))

    def _structured(self, op: ir.Operation) -> Values:
        b, carries = self.b, control.carries(op)
        wide = {
            source for each in carries if self._varies(each.targets[0]) for source in each.sources
        }

        def passed_by(source: ir.Operation) -> Values:
            numbered = enumerate(walk.operands(source))
            return [self.stack(x) if (source, k) in wide else self.values[x] for k, x in numbered]

        operands, blocks = passed_by(op), []
        for old in walk.blocks(op):
            *code, end = walk.ops(old)
            blocks.append(b.block(self._types(walk.arguments(old))))
            self.values.update(zip(walk.arguments(old), walk.arguments(blocks[-1]), strict=True))
            with b.at(blocks[-1]):
                self.run(code)
                b.op(end.name, passed_by(end))
        return walk.results(b.adopt(op.name, operands, self._types(walk.results(op)), blocks))

    def _pointwise(self, values: Sequence[ir.Value], body: generic.Body) -> ir.Value:
        """The stack of a scalar function of some scalars, which may vary."""
        inputs = [(self.values[x], affine.identity(self._varies(x))) for x in values]
        return generic.emit(self.b, generic.Generic([self.stacks.count], inputs, body))

    def _scalar(self, op: ir.Operation) -> Values:
        operands = walk.operands(op)

        def body(elements: Values, _: generic.Position) -> ir.Value:
            return self.b.clone(op, dict(zip(operands, elements, strict=True))).result

        return [self._pointwise(operands, body)]

    def _assert(self, op: ir.Operation) -> Values:
        (holds,) = walk.operands(op)
        self.b.clone(op, {holds: reduce.reduce(self.b, "and", self.values[holds], [0])})
        return []

    def _require(self, op: ir.Operation) -> Values:
        """The notes are those of the first batch element that fails."""
        b, holds = self.b, op.operands[0]
        all_hold = reduce.reduce(b, "and", self.stack(holds), [0])
        control.branch(b, b.negate(all_hold), lambda: self._run_serially([op]))
        return []

    def _foreign(self, op: ir.Operation) -> Values:
        """One call for the whole batch, whose axis comes first in its arguments and results."""
        b, batching, (inputs, outs) = self.b, foreign.batching(op), foreign.operands(op)
        assert batching is not None, "other calls run in a loop"
        method, held = batching

        def argument(value: ir.Value) -> ir.Value:
            if self._varies(value) or method == "broadcast_all":
                return self.stacks.to_leading(self.stack(value))
            own = self.values[value]
            return Stacks(b, 1).repeat(own) if method == "expand_dims" else own

        given = [*(self.values[x] for x in inputs[:held]), *map(argument, inputs[held:])]
        leading = Stacks(b, self.stacks.count)
        blanks = [leading.empty(self._extents(x), info(x).element) for x in outs]
        attributes = {name: op.attributes[name] for name in op.attributes}
        made = b.op(op.name, [*given, *blanks], walk.types(blanks), attributes)
        return [*map(self.stacks.from_leading, walk.results(made))]

    def _dim(self, op: ir.Operation) -> Values:
        source, axis = walk.operands(op)
        return [self.b.index.value(self._extents(source)[int(walk.constant(axis) or 0)])]

    def _reshape(self, op: ir.Operation) -> Values:
        ix, (source, *given) = self.b.index, walk.operands(op)
        if op.name == "tensor.cast":
            return [self.values[source]]
        if op.name == "tensor.expand_shape":
            sizes = mixed(shape_of(op.result), (self.values[n] for n in given))
        else:
            old = self._extents(source)
            sizes = [ix.product(old[axis] for axis in group) for group in tensor.groups_of(op)]
        extents = self.stacks.join(self.stacks.count, sizes)
        return [tensor.reshape(self.b, self.values[source], extents)]

    def _window(self, own: tensor.Window, number: Index = 0) -> tensor.Window:
        """A window of the unbatched code, with the offsets of one batch element."""
        return tuple(
            tensor.Range(*(None if n is None else self._for_element(n, number) for n in part))
            for part in own
        )

    def _read(self, op: ir.Operation) -> Values:
        b, stacks, (source, *indices) = self.b, self.stacks, walk.operands(op)
        found, own = self.values[source], _place(op)
        if not any(map(self._varies, indices)):
            return [layout.read(b, found, stacks.window(self._window(own)))]

        def element(place: Values, at: generic.Position) -> ir.Value:
            return tensor.extract(b, found, stacks.join(at(0), place) if is_stack else place)

        def part(number: Index) -> Values:
            window = self._window(own, number)
            window = stacks.join(tensor.Range(number), window) if is_stack else window
            return [layout.read(b, found, window)]

        is_stack = self._varies(source)
        if op.name == "tensor.extract":
            return [self._pointwise(indices, element)]
        return stacks.collect([op.result.type], part)

    def _write(self, op: ir.Operation) -> Values:
        b, stacks, (part, target, *indices) = self.b, self.stacks, walk.operands(op)
        found, own = self.stack(target), _place(op)
        if not any(map(self._varies, indices)):
            return [layout.write(b, found, stacks.window(self._window(own)), self.stack(part))]

        def step(number: ir.Value, carried: Values) -> Values:
            window = stacks.join(tensor.Range(number), self._window(own, number))
            return [layout.write(b, carried[0], window, self._for_element(part, number))]

        return control.loop(b, (0, stacks.count, 1), [found], step)

    def _generic(self, op: ir.Operation) -> Values:
        b, stacks = self.b, self.stacks
        # Parsing would otherwise ask the old tensors for their extents.
        b.extents.update((value, self._extents(value)) for value in walk.operands(op))
        parsed = generic.parse(b, op)
        work = parsed.generic
        batch_axis = work.rank if stacks.last else 0
        moved = affine.access(d + (d >= batch_axis) for d in range(len(work.extents)))

        def batched(value: ir.Value, access: affine.Access) -> generic.Input:
            own = affine.compose(access, moved)
            whole = stacks.join(affine.dim(batch_axis), own) if self._varies(value) else own
            return self.values[value], whole

        def body(elements: Values, at: generic.Position) -> ir.Value:
            own = {value: self.values[value] for value in self.variance.reads(op)}
            own.update(zip(parsed.arguments, elements, strict=True))
            for inner in parsed.code:
                if inner.name == "tensor.extract" and self._varies(inner.operands[0]):
                    source, *place = (own[value] for value in walk.operands(inner))
                    own[inner.result] = tensor.extract(
                        b, source, stacks.join(at(batch_axis), place)
                    )
                else:
                    generic.evaluate(b, [inner], own, lambda d: at(d + (d >= batch_axis)))
            return own[parsed.term]

        wide = replace(
            work,
            extents=[*work.extents[:batch_axis], stacks.count, *work.extents[batch_axis:]],
            inputs=[batched(*source) for source in work.inputs],
            body=body,
            init=None if work.init is None else self.stack(work.init),
        )
        return [generic.emit(b, wide)]

    def _fft(self, op: ir.Operation) -> Values:
        work, parts = fft.parse(op), [self.stack(part) for part in walk.operands(op)]
        return work._replace(axis=work.axis + (not self.stacks.last)).emit(self.b, parts)

    def _checkpoint(self, op: ir.Operation) -> Values:
        """A checkpoint of the map, in place of a map of the checkpoint."""
        stacks, old = self.stacks, walk.operands(op)
        mapped = [k for k, value in enumerate(old) if self._varies(value)]
        inputs = [self.values[value] for value in old]
        inputs = [stacks.to_leading(x) if k in mapped else x for k, x in enumerate(inputs)]
        callee = functions.define(
            op,
            "batched",
            walk.types(inputs),
            lambda b, given: maps.Map(functions.callee(op), given, mapped).emit(b),
        )
        attributes = {"callee": functions.symbol(callee)}
        made = self.b.op(op.name, inputs, functions.result_types(callee), attributes)
        return [stacks.from_leading(result) for result in walk.results(made)]


def _place(op: ir.Operation) -> tensor.Window:
    """What an op reads or writes, be that a slice or one element."""
    if op.name.endswith("_slice"):
        return tensor.window_of(op)
    return tuple(map(tensor.Range, walk.operands(op)[1 + (op.name == "tensor.insert") :]))
