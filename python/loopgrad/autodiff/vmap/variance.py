"""Which values differ between lanes, and which operations must run one lane at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

from mlir import ir

from loopgrad.autodiff.vmap import masks
from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.index import dynamic
from loopgrad.ir.types import info, is_tape


def _deciders(op: ir.Operation) -> list[ir.Value]:
    """The operands that decide the shapes in an op, or which of its code runs."""
    if op.name in control.STRUCTURED:
        return control.controls(op)
    if op.name in ("tensor.extract_slice", "tensor.insert_slice"):
        return dynamic(tensor.window_extents(tensor.window_of(op)))
    return walk.operands(op)[1:] if op.name == "tensor.expand_shape" else []


def _can_widen(op: ir.Operation) -> bool:
    if traits.is_call(op) and not all(info(result).is_static for result in walk.results(op)):
        return False
    return traits.of(op.name).batching is not traits.Batching.LOOP


class Variance:
    def __init__(self, entry: ir.Block, mapped: Iterable[ir.Value]) -> None:
        self.entry = entry
        self.varying = set(mapped)
        self.touched: set[ir.Operation] = set()
        """The ops that have to do with a varying value."""
        self.serial: set[ir.Operation] = set()
        """Those of them that run in a loop over the lanes. What is inside them is not analysed."""
        self.tied: set[ir.Operation] = set()
        """The ops at which such a loop cannot end, since a later op needs a private value."""
        self.private: set[ir.Value] = set()
        """What has no stack: a lane's own tapes, and tensors whose shape may be its own."""
        self.reads = functools.cache(walk.reads)
        self.isolate([])

    def isolate(self, ops: Iterable[ir.Operation]) -> None:
        """Have some more ops run one lane at a time, and follow the consequences."""
        for op in ops:
            self._serialize(op)
        before = None
        while before != (now := [*map(len, (self.varying, self.serial, self.private))]):
            before = now
            self._block(self.entry)

    def wide(self, block: ir.Block) -> Iterator[ir.Operation]:
        """The touched ops under a block that no serial op contains, outer ones first."""
        for op in walk.ops(block):
            if op in self.touched:
                yield op
                if self.is_open(op):
                    for inner in walk.blocks(op):
                        yield from self.wide(inner)

    def is_open(self, op: ir.Operation) -> bool:
        """Whether it is a loop or a branch that all lanes go through together."""
        return op.name in control.STRUCTURED and op not in self.serial and not self.is_masked(op)

    def is_masked(self, op: ir.Operation) -> bool:
        """Whether it is a branch that lanes take differently, and that must be flattened."""
        return op.name == "scf.if" and op not in self.serial and op.operands[0] in self.varying

    def _serialize(self, op: ir.Operation) -> None:
        results = walk.results(op)
        self.touched.add(op)
        self.serial.add(op)
        own = [*filter(is_tape, self.reads(op) + results)]
        own += [result for result in results if not info(result).is_static]
        self.private.update(own)
        self.varying.update(own, results)

    def _block(self, block: ir.Block) -> bool:
        """Says whether any of its ops is touched."""
        code = walk.ops(block)[:-1]
        for op in code:
            if op not in self.serial:
                self._op(op)
        if self.private:
            self._tie(code)
        return not self.touched.isdisjoint(code)

    def _tie(self, code: list[ir.Operation]) -> None:
        """Put all that comes between the making and the last use of a private value in one loop."""
        needed: set[ir.Value] = set()
        for op in reversed(code):
            needed.difference_update(walk.results(op))
            if needed:
                self.tied.add(op)
                if op in self.touched and op not in self.serial:
                    self._serialize(op)
            if op in self.serial:
                needed.update(self.private.intersection(self.reads(op)))

    def _op(self, op: ir.Operation) -> None:
        results = walk.results(op)
        if op.name in control.STRUCTURED:
            self._structured(op)
            return
        values = self.reads(op) + results
        if self.varying.isdisjoint(values):
            return
        self.touched.add(op)
        shapes_vary = not self.varying.isdisjoint(_deciders(op))
        if shapes_vary or not _can_widen(op) or not self.private.isdisjoint(values):
            self._serialize(op)
        elif op.name != "tensor.dim":
            self.varying.update(results, filter(is_tape, values))

    def _structured(self, op: ir.Operation) -> None:
        if not self.varying.isdisjoint(_deciders(op)):
            if masks.can_flatten(op):
                self.touched.add(op)
                self.varying.update(walk.results(op))
            else:
                self._serialize(op)
            return
        self._pass_lanes(op)
        if any([self._block(block) for block in walk.blocks(op)]):
            self.touched.add(op)
        passed = self._pass_lanes(op)
        if self.private and not self.private.isdisjoint(passed + self.reads(op)):
            self._serialize(op)

    def _pass_lanes(self, op: ir.Operation) -> list[ir.Value]:
        """Gives all that passes through a structured op."""
        passed = []
        for lane in control.lanes(op):
            values = [*(source.operands[k] for source, k in lane.sources), *lane.targets]
            if not self.varying.isdisjoint(values):
                self.touched.add(op)
                self.varying.update(values if is_tape(values[0]) else lane.targets)
            passed += values
        return passed
