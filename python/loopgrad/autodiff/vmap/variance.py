"""Which values vary over the batch, and which ops must run for one batch element at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

from mlir import ir

from loopgrad.autodiff.vmap import masks
from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import dynamic
from loopgrad.ir.types import info, is_tape


def _deciders(op: ir.Operation) -> list[ir.Value]:
    """The operands that decide the shapes in an op, or which of its code runs."""
    if op.name in control.STRUCTURED:
        return control.controls(op)
    if op.name in ("tensor.extract_slice", "tensor.insert_slice"):
        return dynamic(tensor.window_extents(tensor.window_of(op)))
    if op.name == foreign.NAME and (batching := foreign.batching(op)):
        return walk.operands(op)[: batching.held]
    return walk.operands(op)[1:] if op.name == "tensor.expand_shape" else []


def _can_batch(op: ir.Operation) -> bool:
    if traits.is_call(op) and not all(info(result).is_static for result in walk.results(op)):
        return False
    if op.name == foreign.NAME:
        return foreign.batching(op) is not None
    return traits.of(op.name).batching is not traits.Batching.LOOP


class Variance:
    def __init__(self, entry: ir.Block, mapped: Iterable[ir.Value]) -> None:
        self.entry = entry
        self.varying = set(mapped)
        self.affected: set[ir.Operation] = set()
        """The ops that read, give or contain a varying value."""
        self.serial: set[ir.Operation] = set()
        """The affected ops that run in a loop over the batch. Their regions are not analysed."""
        self.tied: set[ir.Operation] = set()
        """The ops across which a private value is live, so no loop over the batch ends there."""
        self.private: set[ir.Value] = set()
        """The values that cannot be stacked: tapes, and tensors whose shape may vary."""
        self.reads = functools.cache(walk.reads)
        self.isolate([])

    def isolate(self, ops: Iterable[ir.Operation]) -> None:
        """Have some more ops run for one batch element at a time, and update the analysis."""
        for op in ops:
            self._serialize(op)
        before = None
        while before != (now := [*map(len, (self.varying, self.serial, self.private))]):
            before = now
            self._block(self.entry)

    def batched_ops(self, block: ir.Block) -> Iterator[ir.Operation]:
        """The affected ops under a block that no serial op contains, outer ones first."""
        for op in walk.ops(block):
            if op in self.affected:
                yield op
                if self.is_uniform(op):
                    for inner in walk.blocks(op):
                        yield from self.batched_ops(inner)

    def is_uniform(self, op: ir.Operation) -> bool:
        """Whether it is a loop or a branch whose control is the same for the whole batch."""
        return op.name in control.STRUCTURED and op not in self.serial and not self.is_masked(op)

    def is_masked(self, op: ir.Operation) -> bool:
        """Whether it is a branch whose condition varies, and that must be flattened."""
        return op.name == "scf.if" and op not in self.serial and op.operands[0] in self.varying

    def _serialize(self, op: ir.Operation) -> None:
        results = walk.results(op)
        self.affected.add(op)
        self.serial.add(op)
        own = [*filter(is_tape, self.reads(op) + results)]
        own += [result for result in results if not info(result).is_static]
        self.private.update(own)
        self.varying.update(own, results)

    def _block(self, block: ir.Block) -> bool:
        """Analyse a block, and return whether any of its ops is affected."""
        code = walk.ops(block)[:-1]
        for op in code:
            if op not in self.serial:
                self._op(op)
        if self.private:
            self._tie(code)
        return not self.affected.isdisjoint(code)

    def _tie(self, code: list[ir.Operation]) -> None:
        """Keep the ops from the definition to the last use of a private value in one loop."""
        needed: set[ir.Value] = set()
        for op in reversed(code):
            needed.difference_update(walk.results(op))
            if needed:
                self.tied.add(op)
                if op in self.affected and op not in self.serial:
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
        self.affected.add(op)
        shapes_vary = not self.varying.isdisjoint(_deciders(op))
        if shapes_vary or not _can_batch(op) or not self.private.isdisjoint(values):
            self._serialize(op)
        elif op.name != "tensor.dim":
            self.varying.update(results, filter(is_tape, values))

    def _structured(self, op: ir.Operation) -> None:
        if not self.varying.isdisjoint(_deciders(op)):
            if masks.can_flatten(op):
                self.affected.add(op)
                self.varying.update(walk.results(op))
            else:
                self._serialize(op)
            return
        self._mark_carries(op)
        if any([self._block(block) for block in walk.blocks(op)]):
            self.affected.add(op)
        passed = self._mark_carries(op)
        if self.private and not self.private.isdisjoint(passed + self.reads(op)):
            self._serialize(op)

    def _mark_carries(self, op: ir.Operation) -> list[ir.Value]:
        """Returns every value that an scf op carries, and marks those that vary over the batch."""
        passed = []
        for carry in control.carries(op):
            values = [*(source.operands[k] for source, k in carry.sources), *carry.targets]
            if not self.varying.isdisjoint(values):
                self.affected.add(op)
                self.varying.update(values if is_tape(values[0]) else carry.targets)
            passed += values
        return passed
