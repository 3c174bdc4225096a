"""Calls from compiled code into the runtime. lib/Runtime/Abi.h is the other side."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, DType
from loopgrad.ir import control, memref, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import named, scalar_type
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.lowering.pointers import load_slot, pointer_type, store_slot

SCRATCH_BYTES = 4 << 20
POLL_PERIOD = 1 << 22
"""About how many operations run between two polls for Ctrl-C."""

_SERVICES = """
    allocate release fail poll parallel resetTape advanceTape retreatTape scratch trimTape note
    openBudget enter report rewind save restore clock count journal foreign runTasks
    beginTiles beginStep flush defer deferCopy await obtain retire
""".split()
_RESULTS = {
    **dict.fromkeys("allocate openBudget save restore journal obtain".split(), "!llvm.ptr"),
    **dict.fromkeys(("enter", "report", "rewind", "clock"), "i64"),
}
_CURSOR, _BEGIN, _END = range(3)
_TAPE_SLOTS = 4
_RARE = ("noinline", "cold")


def rarely(b: Builder, condition: ir.Value) -> ir.Value:
    """The condition, with a hint that it seldom holds."""
    return b.value("llvm.intr.expect", [condition, b.constant(False, BOOL)])


def _unlikely(b: Builder, condition: ir.Value, code: Callable[[], object]) -> None:
    def run() -> None:
        code()

    control.branch(b, rarely(b, condition), run)


def _address(b: Builder, tape: ir.Value, slot: int) -> ir.Value:
    return b.value("llvm.ptrtoint", [load_slot(b, tape, slot, pointer_type())], scalar_type(I64))


class Runtime:
    """The runtime's services, as one function sees them."""

    def __init__(self, b: Builder, library: Library, call: ir.Value) -> None:
        self._b, self._library, self._call = b, library, call
        self._fuel: ir.Value | None = None

    def _service(self, name: str, *operands: ir.Value, hints: Sequence[str] = ()) -> list[ir.Value]:
        def body(b: Builder, call: ir.Value, *rest: ir.Value) -> list[ir.Value]:
            target = load_slot(b, call, _SERVICES.index(name), pointer_type())
            attributes = {
                "operandSegmentSizes": ir.DenseI32ArrayAttr.get([2 + len(rest), 0]),
                "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
            }
            if name == "allocate":
                promises = {"llvm.noalias": ir.UnitAttr.get()}
                attributes["res_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(promises)])
            types = [named(_RESULTS[name])] if name in _RESULTS else []
            return walk.results(b.op("llvm.call", [target, call, *rest], types, attributes))

        return self._library.call(self._b, name, [self._call, *operands], body, hints)

    def _integer(self, value: Index) -> ir.Value:
        return self._b.convert(self._b.index.value(value), I64)

    def scratch(self) -> ir.Value:
        return load_slot(self._b, self._call, _SERVICES.index("scratch"), pointer_type())

    def allocate(self, size: Index) -> ir.Value:
        return self._service("allocate", self._integer(size))[0]

    def release(self, pointer: ir.Value) -> None:
        self._service("release", pointer)

    def check(self, condition: ir.Value, number: int, notes: Sequence[ir.Value] = ()) -> None:
        hints = "noreturn", *_RARE

        def with_notes(b: Builder, call: ir.Value, check: ir.Value, *words: ir.Value) -> None:
            runtime = Runtime(b, self._library, call)
            for word in words:
                runtime._service("note", word, hints=_RARE)
            runtime._service("fail", check, hints=hints)

        def fail() -> None:
            words = [self._integer(each) for each in (number, *notes)]
            if notes:
                name = f"fail.{len(notes)}"
                self._library.call(self._b, name, [self._call, *words], with_notes, hints)
            else:
                self._service("fail", *words, hints=hints)

        _unlikely(self._b, self._b.negate(condition), fail)

    def clock(self) -> ir.Value:
        return self._service("clock")[0]

    def count(self, counter: int, amount: Index) -> None:
        self._service("count", self._integer(counter), self._integer(amount))

    def open_budget(self, settings: Sequence[int]) -> ir.Value:
        place = pointers.reserve(self._b, len(settings), I64)
        for slot, number in enumerate(settings):
            store_slot(self._b, place, slot, self._integer(number))
        return self._service("openBudget", place)[0]

    def journal(self, data: ir.Value, element: DType, axes: Sequence[Sequence[Index]]) -> ir.Value:
        """Save a window of an argument. `axes` has the fields of each `WindowAxis`."""
        b, fields = self._b, [element.itemsize, len(axes), *(n for axis in axes for n in axis)]
        window = pointers.reserve(b, 1 + len(fields), I64)
        store_slot(b, window, 0, data)
        for slot, field in enumerate(fields, 1):
            store_slot(b, window, slot, self._integer(field))
        return self._service("journal", window)[0]

    def journal_element(self, array: Array, point: Sequence[Index]) -> None:
        """Save one element. Once the array has a shadow copy, this needs no runtime call."""
        b, ix, element = self._b, self._b.index, array.element
        known = pointers.reserve(b, 1, I64)
        with b.prologue():
            store_slot(b, known, 0, self._integer(0))
        number, offset = (
            ix.sum(map(ix.mul, point, strides))
            for strides in (memref.row_major(b, array.extents), array.strides)
        )

        def in_runtime() -> None:
            axes = zip(array.extents, array.strides, point, strict=True)
            shadow = self.journal(array.pointer, element, [(*axis, 1, 1) for axis in axes])
            store_slot(b, known, 0, shadow)

        def in_shadow() -> None:
            shadow = load_slot(b, known, 0, pointer_type())
            flags = pointers.advance(b, shadow, ix.product(array.extents), element)
            flag = pointers.advance(b, flags, number, BOOL)

            def save() -> None:
                source = pointers.advance(b, array.pointer, offset, element)
                target = pointers.advance(b, shadow, number, element)
                pointers.copy_bytes(b, source, target, element.itemsize)
                pointers.store(b, b.constant(True, BOOL), flag)

            control.branch(b, b.negate(pointers.load(b, flag, BOOL)), save)

        has_none = b.compare("eq", _address(b, known, 0), 0)
        control.branch(b, rarely(b, has_none), in_runtime, in_shadow)

    def foreign(
        self, check: int, given: Sequence[ir.Value], types: Sequence[ir.Type]
    ) -> list[ir.Value]:
        """Make the foreign call that a check describes. Returns its scalar results."""
        b = self._b
        frame = pointers.reserve(b, max(1, len(given) + len(types)), I64)
        for slot, value in enumerate(given):
            store_slot(b, frame, slot, value)
        self._service("foreign", self._integer(check), frame)
        return [load_slot(b, frame, slot, type_) for slot, type_ in enumerate(types, len(given))]

    def call_budget(self, name: str, budget: ir.Value, *numbers: Index) -> ir.Value:
        """Call one of the runtime's services for budgets."""
        return self._service(name, budget, *map(self._integer, numbers))[0]

    def call_queue(self, name: str, *operands: Index) -> list[ir.Value]:
        """Call one of the runtime's services for tiled loops, with pointers and integers."""
        given = map(self._b.index.value, operands)
        return self._service(
            name, *(x if x.type == pointer_type() else self._integer(x) for x in given)
        )

    def parallel(self, task: ir.Value, captures: ir.Value, count: Index) -> None:
        self._service("parallel", task, captures, self._integer(count))

    def run_tasks(self, job: ir.Value, captures: ir.Value, count: Index) -> None:
        """As `parallel`, for a body that uses the runtime itself."""
        self._service("runTasks", job, captures, self._integer(count))

    def count_work(self, operations: Index) -> None:
        """Count work towards the next poll for Ctrl-C."""
        b, period = self._b, self._integer(POLL_PERIOD)
        if self._fuel is None:
            self._fuel = pointers.reserve(b, 1, I64)
            with b.prologue():
                pointers.store(b, period, self._fuel)
        fuel = self._fuel
        left = b.arith("subi", pointers.load(b, fuel, I64), self._integer(operations))
        pointers.store(b, left, fuel)

        def refuel() -> None:
            self._service("poll", hints=_RARE)
            pointers.store(b, period, fuel)

        _unlikely(b, b.compare("lt", left, 0), refuel)

    def new_tape(self) -> ir.Value:
        """An empty tape. It keeps the memory that it had when this code last ran."""
        b = self._b
        tape, zero = pointers.reserve(b, _TAPE_SLOTS, I64), self._integer(0)
        with b.prologue():
            for slot in range(_TAPE_SLOTS):
                store_slot(b, tape, slot, zero)
        self._service("resetTape", tape)
        return tape

    def trim(self, tape: ir.Value) -> None:
        self._service("trimTape", tape)

    def push(self, tape: ir.Value, size: Index) -> ir.Value:
        """The address of `size` new bytes on a tape."""

        def body(b: Builder, call: ir.Value, tape: ir.Value, size: ir.Value) -> list[ir.Value]:
            runtime = Runtime(b, self._library, call)
            room = b.arith("subi", _address(b, tape, _END), _address(b, tape, _CURSOR))
            full = b.compare("lt", room, size)
            _unlikely(b, full, lambda: runtime._service("advanceTape", tape, size, hints=_RARE))
            place = load_slot(b, tape, _CURSOR, pointer_type())
            store_slot(b, tape, _CURSOR, pointers.advance(b, place, size, BOOL))
            return [place]

        return self._library.call(self._b, "push", [self._call, tape, self._integer(size)], body)[0]

    def pop(self, tape: ir.Value, size: Index) -> ir.Value:
        """The address of the last `size` bytes, which must be at least one."""

        def body(b: Builder, call: ir.Value, tape: ir.Value, size: ir.Value) -> list[ir.Value]:
            runtime = Runtime(b, self._library, call)
            empty = b.compare("eq", _address(b, tape, _CURSOR), _address(b, tape, _BEGIN))
            _unlikely(b, empty, lambda: runtime._service("retreatTape", tape, hints=_RARE))
            cursor = load_slot(b, tape, _CURSOR, pointer_type())
            place = pointers.advance(b, cursor, b.arith("subi", 0, size), BOOL)
            store_slot(b, tape, _CURSOR, place)
            return [place]

        return self._library.call(self._b, "pop", [self._call, tape, self._integer(size)], body)[0]
