"""Building the function of one task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.types import element_of, scalar_type
from loopgrad.runtime.device.program import WORD, status_of
from loopgrad.runtime.executable import MAX_NOTES
from loopgrad.targets.device import host_ops, loop_placement, ops

_AREAS = "stack", "constants", "counters"


class Work(NamedTuple):
    code: Sequence[ir.Operation]
    stores: Sequence[tuple[ir.Value, int]]
    """Values to leave in scalar slots. All slots are read before any is written."""
    is_grid: bool = False


def _is_rebuilt(value: ir.Value, work: Work) -> bool:
    """Whether a task recomputes a value. A grid is passed addresses, so equal tasks merge."""
    op = walk.definer(value)
    if op is None or op.name != "arith.addi":
        return op is not None and op.name == "device.view"
    base, offset = walk.operands(op)
    is_fixed = host_ops.area_of(walk.definer(base)) in _AREAS and walk.constant(offset) is not None
    return is_fixed and not work.is_grid


def inputs_of(work: Work) -> list[ir.Value]:
    """What a task must be given or find in scalar slots."""
    known = {x for op in work.code for x in walk.results(op)}
    pending = [*(x for op in work.code for x in walk.reads(op)), *(x for x, _ in work.stores)]
    found = []
    for value in pending:
        if value not in known and walk.constant(value) is None:
            known.add(value)
            if _is_rebuilt(value, work):
                pending += walk.operands(value.owner.operation)
            else:
                found.append(value)
    return found


def _lower_check(b: Builder, op: ir.Operation, slots: ir.Value) -> None:
    condition, *notes = walk.operands(op)

    def fail() -> None:
        status = b.index.value(status_of(op.attributes["number"].value))
        for k, value in enumerate([status, *notes[:MAX_NOTES]]):
            ops.store(b, value, b.index.add(slots, WORD * k))
        b.op("device.stop")

    with b.before(op):
        # The branch stays even if it is certain, since a stop ends its block.
        control.branch(b, b.arith("xori", condition, True), fail)
    b.discard(op)


def _stop_after_failure(b: Builder, slots: ir.Value) -> None:
    def stop() -> None:
        b.op("device.stop")

    control.branch(b, b.compare("ne", ops.load(b, slots, I64), 0), stop)


class Tasks:
    """Adds tasks to a module. A task's first word is the address of the scalar slots."""

    def __init__(self, module: ir.Operation, has_checks: bool) -> None:
        self._module, self._has_checks = module, has_checks
        self._names: dict[str, str] = {}

    def add(self, work: Work, given: Sequence[ir.Value], slots: Mapping[ir.Value, int]) -> str:
        """The name of a task that does this. Its other inputs are in scalar slots."""
        function = add_function(
            self._module, "task", [scalar_type(I64)] * (1 + len(given)), private=True
        )
        ops.set_task_kind(function, is_grid=work.is_grid)
        with Builder(walk.body(function)) as b:
            self._fill(b, work, walk.arguments(walk.body(function)), given, slots)
            finish_function(b, function, [])
        text = function.get_asm(assume_verified=True, use_local_scope=True)
        if text in self._names:
            function.erase()
        else:
            self._names[text] = f"task{len(self._names)}"
            function.attributes["sym_name"] = ir.StringAttr.get(self._names[text])
        return self._names[text]

    def _fill(
        self,
        b: Builder,
        work: Work,
        words: Sequence[ir.Value],
        given: Sequence[ir.Value],
        slots: Mapping[ir.Value, int],
    ) -> None:
        base = b.convert(words[0], INDEX)
        if self._has_checks:
            _stop_after_failure(b, base)
        new = {x: ops.from_word(b, w, element_of(x)) for x, w in zip(given, words[1:], strict=True)}
        for value in inputs_of(work):
            if value not in new:
                word = ops.load(b, b.index.add(base, slots[value]), I64)
                new[value] = ops.from_word(b, word, element_of(value))

        def provide(value: ir.Value) -> ir.Value:
            if value not in new:
                if (known := walk.constant(value)) is None:
                    copy(value.owner.operation)
                else:
                    new[value] = b.constant(known, value.type)
            return new[value]

        def copy(op: ir.Operation) -> ir.Operation:
            for value in walk.reads(op):
                provide(value)
            return b.clone(op, new)

        for op in [*map(copy, work.code)]:
            for check in [
                each for each in (op, *loop_placement.inside(op)) if each.name == "device.check"
            ]:
                _lower_check(b, check, base)
        for value, offset in work.stores:
            ops.store(b, ops.to_word(b, provide(value)), b.index.add(base, offset))
