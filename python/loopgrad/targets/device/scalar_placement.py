"""Which scalars are computed on the device, and which of those the host must fetch.

A scalar that depends on an array's content is computed on the device. The host fetches it if it
decides the host's control flow, or sizes an allocation or a launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.index import dynamic
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.sched import kernel
from loopgrad.targets.device import host, host_ops, loop_placement
from loopgrad.targets.device.target import Accelerator


class ScalarPlacement:
    def __init__(self, listed: Sequence[ir.Operation], hardware: Accelerator) -> None:
        self._hardware = hardware
        self._bodies = {each.attributes["sym_name"].value: walk.body(each) for each in listed}
        self._flows: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._sources: list[ir.Value] = []
        self._needs: list[tuple[ir.Operation, list[ir.Value]]] = []
        self._branches: list[ir.Operation] = []
        self._checks: list[ir.Operation] = []
        self.resident: set[ir.Operation] = set()
        """The loops and branches that run inside a task."""
        self.fetched: dict[ir.Value, None] = {}
        for function in listed:
            self._scan(walk.body(function))
            if walk.visibility(function) != "private":
                end = walk.terminator(walk.body(function))
                self._needs.append((end, walk.operands(end)))
        self._spread()
        for op in self._branches:
            if op.operands[0] in self.on_device:
                self.resident.add(op)
                self._sources += walk.results(op)
        for op, values in self._needs:
            if self.resident.isdisjoint([op, *walk.enclosing(op)]):
                for value in values:
                    self._fetch_for_host(value)
        self._spread()
        self.host_driven = [op for op, _ in self._needs if op.name in control.STRUCTURED]
        """The loops and branches that the host may run."""
        self.has_checks = any(
            self.is_remote(*walk.operands(op)) or not self.resident.isdisjoint(walk.enclosing(op))
            for op in self._checks
        )
        """Whether any check runs on the device."""

    def callee(self, call: ir.Operation) -> ir.Block:
        return self._bodies[call.attributes["callee"].value]

    def is_remote(self, *values: ir.Value) -> bool:
        """Whether the host cannot know one of these."""
        return any(x in self.on_device and x not in self.fetched for x in values)

    def _flow(self, sources: Sequence[ir.Value], targets: Sequence[ir.Value]) -> None:
        for source in sources:
            self._flows[source] += targets

    def _scan(self, block: ir.Block) -> None:
        for op in walk.ops(block)[:-1]:
            name, operands, results = op.name, walk.operands(op), walk.results(op)
            if marks.RESIDENT in op.attributes:
                if not loop_placement.is_small(op, self._hardware):
                    raise InvalidIR(
                        op, "a resident loop can hold only small kernels and scalar code"
                    )
                self.resident.add(op)
                self._sources += results
                self._checks += [
                    each for each in loop_placement.inside(op) if each.name == "device.check"
                ]
            elif name in control.STRUCTURED:
                self._scan_structured(op)
            elif name == "func.call":
                body = self.callee(op)
                sources = [*operands, *walk.operands(walk.terminator(body))]
                for source, target in zip(sources, [*walk.arguments(body), *results], strict=True):
                    self._flow([source], [target])
            elif name in host_ops.SERVICES:
                self._needs.append((op, operands))
            elif name == "sched.kernel":
                work = kernel.parse(op)
                self._needs.append((op, dynamic(work.extents[: work.rank])))
            elif name == "device.check":
                self._checks.append(op)
            elif host.can_compute(op):
                self._flow(operands, results)
            elif name != "device.view":
                self._sources += results

    def _scan_structured(self, op: ir.Operation) -> None:
        for inner in walk.blocks(op):
            self._scan(inner)
        for carry in control.carries(op):
            self._flow([source.operands[k] for source, k in carry.sources], carry.targets)
        self._needs.append((op, control.controls(op)))
        if op.name == "scf.if" and loop_placement.is_small(op, self._hardware):
            self._branches.append(op)
            self._flow(control.controls(op), walk.results(op))

    def _spread(self) -> None:
        self.on_device: set[ir.Value] = set()
        pending = list(self._sources)
        while pending:
            if (value := pending.pop()) not in self.on_device:
                self.on_device.add(value)
                pending += () if value in self.fetched else self._flows.get(value, ())

    def _invariants(self, value: ir.Value, loop: ir.Operation) -> list[ir.Value] | None:
        """The device's values from outside a loop that the host could compute this one from."""
        found, seen, pending = [], set(), [value]
        while pending:
            if (value := pending.pop()) in seen or value not in self.on_device:
                continue
            seen.add(value)
            if not walk.is_inside(value, loop):
                found.append(value)
            elif (op := walk.definer(value)) is not None and host.can_compute(op):
                pending += walk.operands(op)
            else:
                return None
        return found

    def _fetch_for_host(self, value: ir.Value) -> None:
        """Mark a value, or its loop-invariant inputs, so that the fetch is in the fewest loops."""
        if value not in self.on_device:
            return
        op = walk.definer(value)
        loop = (
            next((x for x in walk.enclosing(op) if x.name in control.LOOPS), None) if op else None
        )
        earlier = None if loop is None else self._invariants(value, loop)
        if earlier is None:
            self.fetched[value] = None
        for each in earlier or ():
            self._fetch_for_host(each)
