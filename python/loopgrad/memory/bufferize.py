"""The bufferization pass, and how buffers pass through loops, branches and returns.

A large tensor passes as a heap buffer, together with its ownership, so swapping two arrays swaps
two pointers. A small one has a fixed slot, and is copied there. One that a parallel loop carries
stays where it is, since the iterations share it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from mlir import ir

from loopgrad.ir import control, interface, marks, memref, packed, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.diff import invoke
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import Shape, describe, element_of, info, is_tensor, shape_of
from loopgrad.memory import buffers, strides
from loopgrad.memory.arrays import ArrayOps, buffer_type
from loopgrad.memory.buffers import Allocator, Buffer, View
from loopgrad.memory.scope import Scope
from loopgrad.memory.versions import carried_versions, find_versions
from loopgrad.runtime.ports import Update
from loopgrad.transforms.normalize import check_types

Slots = Sequence[View | None]
"""For each of some passed values, its slot if it is a small tensor."""


def _passed_types(values: Sequence[ir.Value], slots: Slots) -> list[ir.Type]:
    return [buffer_type(x.type) for x, slot in zip(values, slots, strict=True) if slot is None]


def _is_consumed(value: ir.Value) -> bool:
    """Whether some use of a tensor could take over its buffer."""
    return any(
        op.name.startswith("scf.") or (op.name.startswith("tensor.insert") and number == 1)
        for op, number in walk.uses(value)
    )


def _carrying_slots(
    b: Builder, bounds: Sequence[ir.Value], inits: Sequence[ir.Value], block: ir.Block, slots: Slots
) -> ir.Operation:
    """An scf.for around a block that carries only scalars. It also carries the slots, unchanged."""
    scalars = iter(inits)
    given = [slot.memory if slot else next(scalars) for slot in slots]
    body = b.block(walk.types([bounds[0], *given]))
    index, *carried = walk.arguments(body)
    pairs = list(zip(carried, slots, strict=True))
    with b.at(body):
        yielded = iter(b.splice(block, [index, *(x for x, slot in pairs if slot is None)]))
        b.op("scf.yield", [x if slot else next(yielded) for x, slot in pairs])
    return control.for_op(b, bounds, given, body)


class _Function(ArrayOps):
    def __init__(self, b: Builder, module: ir.Operation, keeps_marks: bool) -> None:
        super().__init__(b, module)
        self._keeps_marks = keeps_marks

    def _needs_slot(self, value: ir.Value) -> bool:
        return is_tensor(value) and self.scope.allocator.is_small(info(value))

    def _is_owned_by_callee(self, argument: ir.Value, number: int, owned: int) -> bool:
        """Whether a call transfers ownership of a buffer. The callee copies a small one instead."""
        return number < owned and is_tensor(argument) and not self._needs_slot(argument)

    def _place_versions(self, versions: Iterable[ir.Value], buffer: Buffer) -> None:
        views: dict[Shape, View] = {}
        for value in sorted(versions, key=lambda each: str(shape_of(each))):
            shape, memory = shape_of(value), buffer.memory
            if shape not in views:
                if shape != shape_of(memory):
                    memory = memref.reshaped(self.b, memory, [n or 0 for n in shape])
                views[shape] = self.whole(value, buffer, memory)
            self.versions[value] = views[shape]

    def run(
        self,
        old: ir.Operation,
        new: ir.Operation,
        owned: int,
        small: int,
        versions: dict[ir.Value, int],
        dropped: Collection[int],
    ) -> None:
        """The `dropped` results are the last versions of the arguments."""
        b, entry = self.b, walk.body(old)
        if interface.symbols(old):
            from loopgrad.memory.symbols import Symbols

            self.symbols = Symbols(b, old, new)
        self.scope = Scope(b, Allocator(b, small), entry)
        for number in dict.fromkeys(versions.values()):
            buffer = Buffer(
                walk.body(new).arguments[number], False, is_fixed=True, is_argument=True
            )
            self._place_versions((x for x, k in versions.items() if k == number), buffer)
        pairs = zip(walk.arguments(entry), walk.arguments(walk.body(new)), strict=True)
        for number, (value, given) in enumerate(pairs):
            if is_tensor(value) and not self._is_owned_by_callee(value, number, owned):
                view = self.versions.get(value) or self.whole(value, Buffer(given, on_heap=False))
                self.scope.bind(value, view)
            else:
                self._receive([value], [None], [given])
        outputs = [x for k, x in enumerate(walk.operands(self._code())) if k not in dropped]
        finish_function(b, new, self._leave(outputs, [None] * len(outputs)))

    def _code(self) -> ir.Operation:
        """Convert the current scope's block. Returns its terminator."""
        structured = {"scf.for": self._for, "scf.while": self._while, "scf.if": self._if}
        structured[invoke.NAME] = self._invoke
        for _ in self.scope.code[:-1]:
            op = self.scope.advance()
            self.b.location = op.location
            structured.get(op.name, self.convert)(op)
        return self.scope.advance()

    def _inner(self, block: ir.Block, slots: Slots = ()) -> Scope:
        scope = Scope(self.b, self.scope.allocator, block, self.scope)
        for slot in filter(None, slots):
            scope.own(slot, pinned=True)
        return scope

    def _slot_for(self, value: ir.Value) -> View | None:
        return (
            self.scope.allocate(View(shape_of(value), element_of(value)))
            if self._needs_slot(value)
            else None
        )

    def _receive(self, values: Sequence[ir.Value], slots: Slots, given: Sequence[ir.Value]) -> None:
        """Bind block arguments or results: to their slots, or else in order to `given`."""
        source = iter(given)
        for value, slot in zip(values, slots, strict=True):
            if slot is not None:
                self.scope.bind(value, self.scope.own(slot))
            elif is_tensor(value):
                view = self.whole(value, Buffer(next(source), True))
                self.scope.bind(value, self.scope.own(view))
            else:
                self.scalars[value] = next(source)

    def _transfer_ownership(
        self, views: Sequence[View], kept: set[Buffer | None]
    ) -> list[ir.Value]:
        """For each view, a heap buffer that this scope gives up: its own, or else a copy.

        The buffers in `kept` are still needed here, so they are copied.
        """
        scope, chosen = self.scope, {}
        for number, view in enumerate(views):
            usable = (
                view.is_whole and view.buffer not in kept and view.buffer and view.buffer.on_heap
            )
            if usable and view.buffer not in scope.pinned and scope.try_evict(view, view.size):
                chosen[number] = view
                kept.add(view.buffer)
        given = [
            chosen.get(k) or scope.duplicate(view, on_heap=True) for k, view in enumerate(views)
        ]
        for view in given:
            scope.disown(view.buffer)
        return [view.memory for view in given]

    def _pass_on(
        self, values: Sequence[ir.Value], slots: Slots, kept: set[Buffer | None]
    ) -> list[ir.Value]:
        """Copy the small tensors to their slots. Returns the operands for all other values."""
        b, scope = self.b, self.scope
        pairs = list(zip(values, slots, strict=True))
        views = {value: scope.view(value) for value in values if is_tensor(value)}
        moves = [
            (views[x], slot)
            for x, slot in pairs
            if slot and not slot.is_fixed and not buffers.coincide(b, views[x], slot)
        ]
        # A slot that is about to be overwritten may be the source of another move.
        written = {slot.buffer for _, slot in moves}
        moves = [(scope.duplicate(x) if x.buffer in written else x, slot) for x, slot in moves]
        kept = kept | {slot.buffer for slot in filter(None, slots)}
        large = [views[x] for x, slot in pairs if slot is None and x in views]
        memories = iter(self._transfer_ownership(large, kept))
        for source, slot in moves:
            buffers.copy(b, source, slot)
        return [
            next(memories) if x in views else self.scalars[x] for x, slot in pairs if slot is None
        ]

    def _leave(self, values: Sequence[ir.Value], slots: Slots) -> list[ir.Value]:
        """End the current scope."""
        passed = self._pass_on(values, slots, set())
        self.scope.release_unused()
        return passed

    def _invoke(self, op: ir.Operation) -> None:
        scope, values, owned = self.scope, walk.operands(op), op.attributes["owned"].value
        handed = {
            k: scope.view(x) for k, x in enumerate(values) if self._is_owned_by_callee(x, k, owned)
        }
        lent = {
            k: self.readable(x) for k, x in enumerate(values) if is_tensor(x) and k not in handed
        }
        lent = {
            k: view if view.is_contiguous else scope.duplicate(view) for k, view in lent.items()
        }
        given = self._transfer_ownership(
            list(handed.values()), {view.buffer for view in lent.values()}
        )
        memories = dict(zip(handed, given, strict=True)) | {k: x.memory for k, x in lent.items()}
        operands = [memories[k] if k in memories else self.scalars[x] for k, x in enumerate(values)]
        results, slots = walk.results(op), [None] * len(op.results)
        attributes = {name: op.attributes[name] for name in op.attributes}
        made = self.b.op(op.name, operands, _passed_types(results, slots), attributes)
        self._receive(results, slots, walk.results(made))

    # Loops.

    def _enter_loop(
        self, op: ir.Operation, inits: Sequence[ir.Value], staying: Collection[int] = ()
    ) -> tuple[Slots, list[ir.Value]]:
        """The inits whose numbers are in `staying` get slots, whatever their size."""
        scope = self.scope
        captured = [x for x in walk.free_values(walk.blocks(op)) if is_tensor(x)]
        arguments = walk.arguments(walk.body(op))
        fixed = [self.versions.get(x) for x in arguments[len(arguments) - len(inits) :]]
        for memory in filter(None, fixed):
            scope.evict(memory, also=captured)
        # Copy a small view that the loop only reads, so that it can update the array in place.
        for value in captured:
            view = scope.view(value)
            if (
                any(
                    is_tensor(x)
                    and buffers.overlap(self.b, view, scope.view(x))
                    and view.size < scope.view(x).size
                    for x in inits
                )
                and view.buffer in scope.aliases
            ):
                scope.bind(value, scope.duplicate(view))
        kept = {scope.view(value).buffer for value in captured}
        slots: list[View | None] = []
        for number, (value, in_fixed) in enumerate(zip(inits, fixed, strict=True)):
            own = scope.view(value) if number in staying or self._needs_slot(value) else None
            if in_fixed:
                slots.append(in_fixed)
            elif own and own.is_whole and own.buffer not in kept and scope.try_evict(own, own.size):
                kept.add(own.buffer)
                slots.append(own)
            else:
                slots.append(own and scope.allocate(own))
        return slots, self._pass_on(inits, slots, kept)

    def _loop_block(
        self,
        old: ir.Block,
        skip: int,
        entering: Slots,
        leaving: Slots,
        every: Slots,
        *,
        is_parallel: bool = False,
    ) -> ir.Block:
        """Convert a block of a loop. Its first `skip` arguments are not carried."""
        b, outer, values = self.b, self.scope, walk.arguments(old)
        entering = [*[None] * skip, *entering]
        block = b.block(_passed_types(values, entering))
        private = outer.allocator.private_to(block) if is_parallel else contextlib.nullcontext()
        with b.at(block), private:
            self.scope = self._inner(old, every)
            self._receive(values, entering, walk.arguments(block))
            end = self._code()
            yielded = walk.operands(end)
            passed = self._leave(yielded, [*[None] * (len(yielded) - len(leaving)), *leaving])
            b.op(end.name, passed)
        self.scope = outer
        return block

    def _staying(self, op: ir.Operation) -> dict[int, set[ir.Value]] | None:
        """The versions of each tensor that a parallel loop carries, unless it has a buffer already.

        None if one cannot stay in place. A small sum can do so in its slot, without versions.
        """
        found = {}
        roles = op.attributes[marks.INDEPENDENT] if marks.INDEPENDENT in op.attributes else None
        for number, value in enumerate(walk.arguments(walk.body(op))[1:]):
            if not is_tensor(value) or value in self.versions:
                continue
            if versions := carried_versions(op, number):
                found[number] = versions
            elif roles is None or roles[number].value == "disjoint" or not self._needs_slot(value):
                return None
        return found

    def _parallel_for(self, op: ir.Operation, staying: Mapping[int, set[ir.Value]]) -> None:
        """The body uses each buffer directly. The loop carries it unchanged, to give it a role."""
        b, values = self.b, walk.operands(op)
        slots, scalars = self._enter_loop(op, values[3:], staying)
        inside = list(slots)
        for number, versions in staying.items():
            slot = slots[number]
            assert slot is not None
            self._place_versions(versions, Buffer(slot.memory, False, is_fixed=True))
            inside[number] = self.versions[walk.body(op).arguments[number + 1]]
        block = self._loop_block(walk.body(op), 1, inside, inside, inside, is_parallel=True)
        made = _carrying_slots(b, [self.scalars[x] for x in values[:3]], scalars, block, inside)
        for name in op.attributes:
            made.attributes[name] = op.attributes[name]
        results = zip(walk.results(made), slots, strict=True)
        self._receive(walk.results(op), slots, [x for x, slot in results if slot is None])

    def _for(self, op: ir.Operation) -> None:
        is_parallel = self._keeps_marks and marks.is_parallel(op)
        if is_parallel and (staying := self._staying(op)) is not None:
            return self._parallel_for(op, staying)
        values = walk.operands(op)
        slots, inits = self._enter_loop(op, values[3:])
        block = self._loop_block(walk.body(op), 1, slots, slots, slots)
        made = control.for_op(self.b, [self.scalars[x] for x in values[:3]], inits, block)
        self._receive(walk.results(op), slots, walk.results(made))

    def _while(self, op: ir.Operation) -> None:
        values, results = walk.operands(op), walk.results(op)
        first, inits = self._enter_loop(op, values)
        entering = walk.arguments(walk.body(op))

        def is_like(k: int, result: ir.Value) -> bool:
            if k >= len(values) or result in self.versions or entering[k] in self.versions:
                return False
            return bool(values[k].type == result.type)

        second = [
            first[k] if is_like(k, x) else self.versions.get(x) or self._slot_for(x)
            for k, x in enumerate(results)
        ]
        test = self._loop_block(walk.body(op), 0, first, second, [*first, *second])
        body = self._loop_block(walk.body(op, 1), 0, second, first, [*first, *second])
        self._receive(results, second, walk.results(control.while_op(self.b, inits, test, body)))

    # Branches.

    def _if(self, op: ir.Operation) -> None:
        b, outer, results = self.b, self.scope, walk.results(op)
        captured = dict.fromkeys(outer.reads[outer.position])
        for memory in filter(None, map(self.versions.get, results)):
            outer.evict(memory)
        handed: dict[Buffer, View] = {}
        for value in captured:
            view = outer.view(value)
            if view.is_whole and _is_consumed(value) and outer.try_evict(view, view.size):
                assert view.buffer is not None
                handed[view.buffer] = view
        scopes = [self._inner(old) for old in walk.blocks(op)]
        blocks = [b.block() for _ in scopes]
        # A small result stays in the buffer that it updates, if the branches own that buffer.
        slots: list[View | None] = []
        taken: set[Buffer | None] = set()
        for number, result in enumerate(results):
            origins = (outer.find(_origin(scope.code[-1].operands[number])) for scope in scopes)
            usable = (
                view
                for view in filter(None, origins)
                if view.is_whole and view.buffer in handed.keys() - taken
            )
            slot = next(usable, None) if self._needs_slot(result) else None
            slots.append(self.versions.get(result) or slot or self._slot_for(result))
            taken.update(each.buffer for each in filter(None, slots[-1:]))
        passed_on = {
            buffer for buffer in handed if buffer.on_heap and buffer not in taken | outer.pinned
        }
        for scope, block in zip(scopes, blocks, strict=True):
            for view in (*handed.values(), *filter(None, slots)):
                scope.own(view, pinned=view.buffer not in passed_on)
            for value in captured:
                scope.bind(value, outer.view(value))
            self.scope = scope
            with b.at(block):
                b.op("scf.yield", self._leave(walk.operands(self._code()), slots))
        self.scope = outer
        for buffer in passed_on:
            outer.disown(buffer)
        made = control.if_op(b, self.scalars[op.operands[0]], *blocks)
        self._receive(results, slots, walk.results(made))


def _origin(value: ir.Value) -> ir.Value:
    """The tensor that a value is an update of."""
    while (op := walk.definer(value)) is not None and op.name.startswith("tensor.insert"):
        value = op.operands[1]
    return value


def _separate_empties(b: Builder, entry: ir.Block) -> None:
    """Give each use of a tensor.empty its own, so that each can be given memory early."""
    for op in walk.find(entry, "tensor.empty"):
        for user, number in walk.uses(op.result)[1:]:
            with b.before(op):
                user.operands[number] = b.clone(op, {}).result


def _renumbered(written: interface.Written, dropped: Sequence[int]) -> interface.Written:
    if written.result in dropped:
        return written._replace(update=Update.IN_PLACE, result=-1)
    return written._replace(result=written.result - sum(k < written.result for k in dropped))


class PlanBuffers(Pass):
    """Give each tensor a place in memory, and update in place wherever the old value is dead.

    A kernel writes straight into the slice that its result is inserted into, or over an input that
    dies there. Each array result is a new allocation. With `by_reference`, what the program
    inserts into an argument is stored in that, after a `sched.journal`. Otherwise none is written.

    With `keep_marks`, a loop with `loop.independent` or `loop.threads` keeps that mark if all its
    tensors can be updated in place. Its body then uses their buffers directly, and allocates all
    others that it writes.
    """

    name = "plan-buffers"
    small: int = option(buffers.SMALL_BYTES, "The most bytes of an array that is on the stack")
    by_reference: int = option(0, "1 to use arguments in the caller's memory and layout")
    keep_marks: int = option(0, "1 to keep the iterations of marked loops independent")

    def run(self, module: ir.Operation) -> None:
        check_types(module)
        every = structured_functions(module)
        owned = invoke.owned_arguments(every)
        for old in every:
            with Builder(walk.body(old), old.location) as b:
                _separate_empties(b, walk.body(old))
            self._convert(module, old, owned)

    def _convert(self, module: ir.Operation, old: ir.Operation, owned: dict[str, int]) -> None:
        name, written = old.attributes["sym_name"].value, interface.written(old)
        inputs = [buffer_type(value.type) for value in walk.arguments(walk.body(old))]
        versions: dict[ir.Value, int] = {}
        light: list[int] = []
        if self.by_reference and name not in owned:
            versions = find_versions(old, written)
            copied = {each.argument for each in written}.difference(versions.values())
            light = strides.lightly_used(old, versions, copied)
        for number, steps in interface.strides(old).items():
            if number in light and strides.is_worth(old, number, versions, steps):
                described = describe(inputs[number])
                inputs[number] = memref.strided_type(described.shape, described.element, steps, 0)
        in_place = set(versions.values())
        dropped = [each.result for each in written if each.argument in in_place]
        new = add_function(module, name, inputs, private=name in owned)
        packed.carry_over(old, new)
        interface.set_symbols(new, interface.symbols(old))
        interface.set_lightly_used(new, light)
        interface.set_written(new, [_renumbered(each, dropped) for each in written])
        with Builder(walk.body(new), old.location) as b:
            converter = _Function(b, module, bool(self.keep_marks))
            converter.run(old, new, owned.get(name, 0), self.small, versions, dropped)
            b.discard(old)
