"""The pass that splits a program into tasks for the device and a host program that starts them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.index import Index, dynamic
from loopgrad.ir.passes import InvalidIR, Pass, option, structured_functions
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of
from loopgrad.runtime.device.program import HEADER_BYTES, WORD
from loopgrad.schedule import plan
from loopgrad.targets.device import host_ops, loop_placement, ops, tasks
from loopgrad.targets.device.layout import Layout
from loopgrad.targets.device.scalar_placement import ScalarPlacement
from loopgrad.targets.device.target import Accelerator, accelerator_named
from loopgrad.targets.device.tasks import Tasks, Work
from loopgrad.transforms.dead_code import remove_dead_code

_MAX_WORDS = 96  # OpenCL promises 1,024 bytes of parameters.
_MAX_KERNELS = 16  # In a task, outside its loops.


_Move = tuple[ir.Value, ir.Value]
"""A value, and the argument or result that it passes to."""


class _ScalarSlots(dict[ir.Value, int]):
    """The offset of the slot in which each of the device's scalars is kept between tasks."""

    def __init__(self, layout: Layout, placement: ScalarPlacement) -> None:
        self._layout = layout
        layout.reserve("cells", HEADER_BYTES)
        for value in placement.fetched:  # They come first, so that a fetch is short.
            self[value] = self.new()
        for op in placement.host_driven:
            carries = [carry.targets for carry in control.carries(op)]
            # The blocks of a while never run at once, so they can use the same slots.
            count = len(op.operands) if op.name == "scf.while" else 0
            pairs = [[*x, *y] for x, y in zip(carries[:count], carries[count:], strict=False)]
            for values in filter(placement.on_device.issuperset, [*carries, *pairs]):
                self.update(dict.fromkeys(values, min(self[value] for value in values)))

    def new(self) -> int:
        return self._layout.reserve("cells", WORD)

    def __missing__(self, value: ir.Value) -> int:
        self[value] = self.new()
        return self[value]


class _Outliner:
    """Emits one host function. Small work waits in a queue, so that a run of it is one task."""

    def __init__(
        self,
        b: Builder,
        placement: ScalarPlacement,
        slots: _ScalarSlots,
        made: Tasks,
        hardware: Accelerator,
    ) -> None:
        self._b, self._placement, self._slots, self._tasks = b, placement, slots, made
        self._hardware, self._areas, self._reads = hardware, ops.Areas(b), walk.Reads()
        self._known: dict[ir.Value, ir.Value] = {}
        self._queue: list[ir.Operation] = []
        self._releases: list[ir.Value] = []

    def _on_host(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return [value for value in values if value not in self._placement.on_device]

    def _value(self, value: ir.Value) -> ir.Value:
        known = walk.constant(value)
        return self._known[value] if known is None else self._b.constant(known, value.type)

    # Launching.

    def _launch(self, work: Work, tiles: Index = 1) -> None:
        b, inputs = self._b, tasks.inputs_of(work)
        given = self._on_host(inputs)
        slots = {x: self._slots[x] for x in inputs if x in self._placement.on_device}
        while len(given) > _MAX_WORDS:
            spilled, given = {x: self._slots.new() for x in given[:_MAX_WORDS]}, given[_MAX_WORDS:]
            self._launch(Work([], [*spilled.items()]))
            slots |= spilled
        task = self._tasks.add(work, given, slots)
        words = [ops.to_word(b, x) for x in (self._areas["cells"], *map(self._value, given))]
        host_ops.launch(b, task, tiles, words)

    def _escapes(self, value: ir.Value, inside: set[ir.Operation]) -> bool:
        return any(
            self._escapes(user.result, inside)
            if user.name == "device.view"
            else inside.isdisjoint([user, *walk.enclosing(user)])
            for user, _ in walk.uses(value)
        )

    def _flush(self, moves: Sequence[_Move] = (), end: ir.Operation | None = None) -> None:
        """Launch the queue. `end` is a terminator whose device values are all among the moves."""
        code, self._queue, placement, slots = self._queue, [], self._placement, self._slots
        inside = set(code) if end is None else {*code, end}
        computed = [x for op in code for x in walk.results(op)]
        stores = [
            (x, slots[x]) for x in computed if x in placement.fetched or self._escapes(x, inside)
        ]
        for source, target in moves:
            is_there = source not in computed and slots.get(source) == slots[target]
            if not is_there:
                stores.append((source, slots[target]))
        if stores or any(not traits.is_dead_if_unused(op) for op in code):
            self._launch(Work(code, list(dict.fromkeys(stores))))
        while self._releases:
            host_ops.release(self._b, self._releases.pop(0))

    def _fetch(self, values: Iterable[ir.Value], *, always: bool = False) -> None:
        """Download those of these values that the host needs and does not yet know."""
        b, fetched = self._b, self._placement.fetched
        missing = [x for x in dict.fromkeys(values) if x in fetched and x not in self._known]
        missing = [x for x in missing if x in self._placement.on_device]
        if missing or always:
            self._flush()
            words = host_ops.fetch(b, [self._slots[x] for x in missing])
            for value, word in zip(missing, words, strict=True):
                self._known[value] = ops.from_word(b, word, element_of(value))

    def _values(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        self._fetch(values)
        return [*map(self._value, values)]

    def _pass(self, moves: Sequence[_Move], end: ir.Operation | None = None) -> list[ir.Value]:
        """Fill the slots of the targets on the device. Returns what the host passes."""
        flag = [end.operands[0]] if end is not None and end.name == "scf.condition" else []
        on_device = self._placement.on_device
        controls = [*flag, *(x for x, target in moves if target not in on_device)]
        # The slots of a block's arguments are about to be overwritten.
        self._fetch(x for x in controls if walk.definer(x) is None)
        self._flush([move for move in moves if move[1] in on_device], end)
        return self._values(controls)

    def _receive(self, values: Sequence[ir.Value], given: Sequence[ir.Value]) -> None:
        self._known.update(zip(self._on_host(values), given, strict=True))

    # Operations.

    def _enqueue(self, op: ir.Operation) -> None:
        """A scalar loop shares no task with wide kernels, all of whose threads would run it."""
        queue = self._queue
        if op.name == "sched.kernel" or op.name in control.STRUCTURED:
            if loop_placement.is_wide(op):
                clashes = any(
                    x.name in control.LOOPS and not loop_placement.is_wide(x) for x in queue
                )
            else:
                clashes = op.name in control.LOOPS and any(map(loop_placement.is_wide, queue))
            if clashes or sum(x.name == "sched.kernel" for x in queue) >= _MAX_KERNELS:
                self._flush()
        self._queue.append(op)

    def _kernel(self, op: ir.Operation) -> None:
        if not loop_placement.needs_grid(op, self._hardware):
            return self._enqueue(op)
        ix, work = self._b.index, kernel.parse(op)
        self._fetch(dynamic(work.extents[: work.rank]))
        self._flush()
        extents = [n if isinstance(n, int) else self._value(n) for n in work.extents[: work.rank]]
        sizes = plan.from_attribute(work.plan).tiles
        self._launch(Work([op], [], True), ix.product(map(ix.ceil_divide, extents, sizes)))

    def _check(self, op: ir.Operation) -> None:
        if self._placement.is_remote(*walk.operands(op)):
            return self._enqueue(op)
        b, (condition, *notes) = self._b, self._values(walk.operands(op))
        # The first error is the one to raise, so the device's earlier checks must have started.
        earlier = (x for op in self._queue for x in (op, *loop_placement.inside(op)))
        if any(each.name == "device.check" for each in earlier):
            self._flush()
        number = op.attributes["number"].value
        control.branch(b, b.negate(condition), lambda: host_ops.fail(b, number, notes))

    def _on_the_host(self, op: ir.Operation) -> None:
        operands = walk.operands(op)
        given = self._values(operands)
        if op.name == "device.release" and self._queue:
            self._releases += given
            return
        if op.name in host_ops.AFTER_QUEUED_WORK:
            self._flush()
        made = self._b.clone(op, dict(zip(operands, given, strict=True)))
        self._receive(walk.results(op), walk.results(made))

    def _call(self, op: ir.Operation) -> None:
        body, results = self._placement.callee(op), walk.results(op)
        given = self._pass([*zip(walk.operands(op), walk.arguments(body), strict=True)])
        types = walk.types(self._on_host(results))
        made = self._b.op("func.call", given, types, {"callee": op.attributes["callee"]})
        self._receive(results, walk.results(made))
        # The next call would overwrite the callee's own slots.
        pairs = zip(walk.operands(walk.terminator(body)), results, strict=True)
        self._flush([pair for pair in pairs if pair[1] in self._placement.on_device])

    def _structured(self, op: ir.Operation) -> None:
        b, carries = self._b, control.carries(op)

        def passed(source: ir.Operation) -> list[ir.Value]:
            moves = [
                (x.operands[k], y.targets[0]) for y in carries for x, k in y.sources if x == source
            ]
            return self._pass(moves, None if source == op else source)

        self._fetch(self._reads[op])
        controls = [] if op.name == "scf.while" else self._values(control.controls(op))
        inits, blocks, known = passed(op), [], self._known
        for old in walk.blocks(op):
            self._known, end = dict(known), walk.terminator(old)
            blocks.append(block := b.block(walk.types(self._on_host(walk.arguments(old)))))
            with b.at(block):
                self._receive(walk.arguments(old), walk.arguments(block))
                self._code(old)
                b.op(end.name, passed(end))
        self._known, results = known, walk.results(op)
        made = b.adopt(op.name, [*controls, *inits], walk.types(self._on_host(results)), blocks)
        self._receive(results, walk.results(made))

    def _code(self, block: ir.Block) -> None:
        placement = self._placement
        for op in walk.ops(block)[:-1]:
            name, self._b.location = op.name, op.location
            if name in ("arith.constant", "device.view"):
                continue
            if op in placement.resident or name in ("device.load", "device.store"):
                self._enqueue(op)
            elif name in control.STRUCTURED:
                self._structured(op)
            elif name == "sched.kernel":
                self._kernel(op)
            elif name == "device.check":
                self._check(op)
            elif name == "func.call":
                self._call(op)
            elif name not in host_ops.SERVICES and not traits.is_arithmetic(name):
                raise InvalidIR(op, f"'{name}' cannot be lowered; run the earlier passes first")
            elif placement.on_device.isdisjoint(walk.results(op)):
                self._on_the_host(op)
            else:
                self._enqueue(op)

    def run(self, old: ir.Operation, new: ir.Operation) -> None:
        entry, placement = walk.body(old), self._placement
        self._receive(walk.arguments(entry), walk.arguments(walk.body(new)))
        self._code(entry)
        outputs = walk.operands(walk.terminator(entry))
        if walk.visibility(old) == "private":
            outputs = [x for x in outputs if not placement.is_remote(x)]
        else:
            self._fetch(outputs, always=placement.has_checks)
        self._flush()
        finish_function(self._b, new, self._values(outputs))


class OutlineTasks(Pass):
    """Move the device's work into functions marked `device.task`, which the host launches.

    A large kernel is a task of its own. Each run of small kernels, scalar code and resident loops
    is one task. A scalar that passes between tasks stays in a slot in the device's memory, and the
    host fetches only those that its control flow, allocations or launches depend on.
    """

    name = "outline-tasks"
    target: str = option("opencl-generic", "The accelerator's description")

    def run(self, module: ir.Operation) -> None:
        hardware, layout = accelerator_named(self.target), Layout.read(module)
        kernel.require_plans(module)
        if ops.tasks_in(module):
            return
        listed = structured_functions(module)
        placement = ScalarPlacement(listed, hardware)
        slots = _ScalarSlots(layout, placement)
        made, hosts = Tasks(module, placement.has_checks), []
        for old in listed:
            name, is_private = old.attributes["sym_name"].value, walk.visibility(old) == "private"
            given = [x for x in walk.arguments(walk.body(old)) if x not in placement.on_device]
            hosts.append(new := add_function(module, name, walk.types(given), private=is_private))
            with Builder(walk.body(new), old.location) as b:
                _Outliner(b, placement, slots, made, hardware).run(old, new)
        for old in listed:
            old.erase()
        for new in hosts:
            remove_dead_code(new)
        layout.write(module)
