"""Keeping a program untiled for small calls, if only the run knows its extents."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from mlir import ir

from loopgrad.dtypes import F32
from loopgrad.fusion.reductions.groups import Group
from loopgrad.fusion.reductions.intermediates import Intermediates
from loopgrad.fusion.reductions.limits import size_of
from loopgrad.ir import control, generic, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import dynamic
from loopgrad.ir.types import element_of, info, shape_of


def _dominates(value: ir.Value, op: ir.Operation) -> bool:
    outer = next((x for x in (op, *walk.enclosing(op)) if x.block == walk.block_of(value)), None)
    maker = walk.definer(value)
    return outer is not None and (maker is None or maker.is_before_in_block(outer))


class Versions:
    """Each group of a place becomes a branch, whose other arm has the group's steps untiled.

    An intermediate that several groups read, or that a loop reads, is still computed only once in a
    small call. In a large one it is empty.
    """

    def __init__(
        self,
        b: Builder,
        graph: Intermediates,
        groups: Sequence[Group],
        moving: Set[ir.Value],
        least: int,
    ) -> None:
        """`moving` has the results of all ops that wait for a group. A call is small if its largest
        intermediate has fewer than `least` bytes."""
        self._b, self._graph, self._least = b, graph, least
        sinks = [sink for group in groups for sink in group.sinks]
        every = graph.cone(sinks)
        self._largest = max(every, key=size_of)
        readers, shared = Counter[ir.Value](), set[ir.Value]()
        for group in groups:
            readers.update(cone := graph.cone(group.sinks))
            block = walk.block_of(next(iter(group.sinks)))
            shared.update(x for x in cone if walk.block_of(x) != block)
        shared = shared.union(x for x, count in readers.items() if count > 1) - moving
        shared &= {x for y in (*every, *sinks) if y not in shared for x in graph.inputs(y)}
        extents = dynamic(tensor.extents(b, self._largest))
        is_known = all(_dominates(n, x.owner.operation) for n in extents for x in (*shared, *sinks))
        self._may_be_small = is_known and info(self._largest).bytes() < least and bool(extents)
        self._once: dict[ir.Value, ir.Value] = {}
        for value in graph.in_order(shared) if self._may_be_small else ():
            with b.before(value.owner.operation):
                blank = [tensor.blank(b, value.type)]
                (self._once[value],) = self._branch(blank.copy, [value], set())

    def of(self, group: Group, tiled: Callable[[], list[ir.Value]]) -> list[ir.Value]:
        """The sinks' results, from `tiled` unless the call is small."""
        if not self._may_be_small:
            return tiled()
        return self._branch(tiled, list(group.sinks), {value for value, _ in group.steps})

    def _branch(
        self, if_large: Callable[[], list[ir.Value]], values: list[ir.Value], own: Set[ir.Value]
    ) -> list[ir.Value]:
        b, least = self._b, self._least / element_of(self._largest).itemsize
        # A product of floats cannot wrap around.
        sizes = (b.convert(b.index.value(n), F32) for n in tensor.extents(b, self._largest))
        is_large = b.compare(
            "ge", functools.reduce(functools.partial(b.arith, "mulf"), sizes), least
        )
        results = control.branch(b, is_large, if_large, lambda: self._untiled(values, own))
        marks.as_over_tiles(results[0].owner.operation)
        return results

    def _untiled(self, values: list[ir.Value], own: Set[ir.Value]) -> list[ir.Value]:
        """Some values, from copies of their steps and of the intermediates and `own` behind."""
        b, graph, needed, made = self._b, self._graph, list(values), dict(self._once)
        for value in needed:
            for source, _ in graph.step(value).sources:
                if source in own or source in graph or graph.is_formula(source):
                    needed += [] if source in made or source in needed else [source]
        place = b.location
        for step in map(graph.step, graph.in_order(needed)):
            work, b.location = step.work, step.op.location
            if step.is_formula or step.op.name == "linalg.generic":
                inputs = [(made.get(x, x), access) for x, access in work.inputs]
                init = work.init and made.get(work.init, work.init)
                found = generic.emit(b, replace(work, inputs=inputs, init=init))
                made[step.op.result] = tensor.cast(b, found, shape_of(step.op.result))
            else:
                b.clone(step.op, made)
        b.location = place
        return [made[value] for value in values]
