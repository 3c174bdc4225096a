"""Which sinks share a loop over tiles, and along which dimensions they are cut.

A group has one or more *levels*, each a loop along one dimension. The first is that over blocks of
rows. An intermediate that several groups need is computed again in each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.fusion.reductions.intermediates import Intermediates, typical
from loopgrad.fusion.reductions.limits import bytes_of
from loopgrad.ir import affine, control, marks, traits, walk
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of

Cut = tuple[int | None, ...]
"""For each level, the dimension of a step or the axis of a tensor that it runs along, if any."""

_TYPICAL_ROWS = 64
_HUGE = 32
"""A tile of so many times the wanted size is worth a second loop to avoid."""


def cut_through(access: affine.Access, cut: Cut) -> Cut | None:
    """An input's cut, from that of its step. None if the step's tile reads more than a tile."""
    found: list[int | None] = []
    for d in cut:
        axes = [k for k, expr in enumerate(access) if d in dict(expr.terms)]
        if len(axes) > 1 or any(access[k].plain is None for k in axes):
            return None
        found.append(axes[0] if axes else None)
    return tuple(found)


@dataclass
class Group:
    extents: list[Index]
    """Of each level."""
    sinks: dict[ir.Value, Cut] = field(default_factory=dict)
    steps: dict[tuple[ir.Value, Cut], None] = field(default_factory=dict)
    """All that the loop computes."""
    waiting: list[ir.Operation] = field(default_factory=list)
    """The ops between the sinks that depend on them, and so must follow the loop."""

    def tile_bytes(self, graph: Intermediates, sizes: Sequence[int]) -> float:
        """Of the largest intermediate, with blocks of these sizes."""
        return max(
            bytes_of(value) * self.share(cut, sizes) for value, cut in self.steps if value in graph
        )

    def share(self, cut: Cut, sizes: Sequence[int]) -> float:
        """The part of a tensor or of a step that one tile is."""
        levels = zip(cut, sizes, map(typical, self.extents), strict=True)
        return math.prod(min(size / max(n, 1), 1) for d, size, n in levels if d is not None)

    def sizes(self, graph: Intermediates, rows: int, wanted: int) -> list[int]:
        """The size of each level's blocks. Only the last of the further levels may exceed 1."""
        sizes = [rows] + [1] * (len(self.extents) - 1)
        if len(sizes) > 1:
            sizes[-1] = 1 << max(0, int(math.log2(wanted / 2 / self.tile_bytes(graph, sizes))))
        return sizes


class Grouper:
    def __init__(self, graph: Intermediates, tile_bytes: int, is_derived: bool) -> None:
        self._graph, self._tile_bytes, self._is_derived = graph, tile_bytes, is_derived
        self._code: dict[ir.Block, list[ir.Operation]] = {}

    def groups(self) -> list[Group]:
        """The groups of all sinks. An intermediate that does not fit into any is stored."""
        graph = self._graph
        while True:
            by_block: dict[ir.Block, list[ir.Value]] = {}
            for sink in graph.sinks:
                by_block.setdefault(walk.block_of(sink), []).append(sink)
            found, stored = list[Group](), list[ir.Value]()
            for sinks in by_block.values():
                while sinks:
                    if (group := self._best(sinks)) is None:
                        stored += graph.inputs(sinks[0])
                    else:
                        found.append(group)
                        stored += self._compared_across_loops(group)
                    sinks = sinks[len(group.sinks) if group else 1 :]
            if not stored:
                return found
            graph.store(stored)
            graph.update()

    def _best(self, sinks: list[ir.Value]) -> Group | None:
        """The group that starts with the first of some sinks."""
        graph, extents = self._graph, self._graph.step(sinks[0]).work.extents
        long = [d for d, n in enumerate(extents) if typical(n) >= graph.limits.extent]
        options = [group for d in long if (group := self._gather(sinks, (d,))).sinks]
        return max((self._with_levels(x) for x in options), key=self._merit, default=None)

    def _merit(self, group: Group) -> tuple[int, ...]:
        graph = self._graph
        rows = [_TYPICAL_ROWS] + [1] * (len(group.extents) - 1)
        fits = group.tile_bytes(graph, rows) <= _HUGE * self._tile_bytes
        # Rows share what they are paired with, whereas the elements of a batch share nothing.
        is_paired = any(
            cut[0] not in affine.dimensions(access)
            for value, cut in group.steps
            if value in graph and not graph.inputs(value)
            for _, access in graph.step(value).sources
        )
        whole = sum(not is_partial(graph, x, cut[0]) for x, cut in group.sinks.items())
        return fits, len(group.sinks), is_paired, whole, typical(group.extents[0])

    def _with_levels(self, group: Group) -> Group:
        """Add levels until a tile is small enough, as long as they repeat no real work."""
        graph, sinks = self._graph, list(group.sinks)
        for d, n in enumerate(graph.step(sinks[0]).work.extents):
            dims = group.sinks[sinks[0]]
            sizes = [_TYPICAL_ROWS] + [1] * (len(dims) - 1)
            if d in dims or typical(n) == 1 or group.tile_bytes(graph, sizes) <= self._tile_bytes:
                continue
            wider = self._gather(sinks, (*dims, d))
            lacking = (graph.step(value) for value, cut in wider.steps if cut[-1] is None)
            if len(wider.sinks) == len(sinks):
                if not any(step.work.kind or step.is_costly for step in lacking):
                    group = wider
        return group

    def _gather(self, sinks: list[ir.Value], dims: Cut) -> Group:
        """As many consecutive sinks as can share a loop along some dimensions of the first."""
        extents, block = self._graph.step(sinks[0]).work.extents, walk.block_of(sinks[0])
        group, later = Group([extents[d] for d in dims if d is not None]), set[ir.Value]()
        if block not in self._code:
            self._code[block] = walk.ops(block)
        code = self._code[block]
        ops = iter(code[code.index(sinks[0].owner.operation) :])
        for sink in sinks:
            waiting = []
            while (op := next(ops)) != sink.owner.operation:
                if not later.isdisjoint(walk.reads(op)):
                    later.update(walk.results(op))
                    waiting.append(op)
            if not all(map(traits.is_effect_free, waiting)):
                break
            cut = self._follow(group, sink, later) if group.sinks else dims
            if cut is None or not self._add(group, sink, cut, later):
                break
            group.waiting += waiting
            later.add(sink)
        return group

    def _follow(self, group: Group, sink: ir.Value, later: set[ir.Value]) -> Cut | None:
        """The cut that a sink gets from the intermediates that it shares with a group."""
        graph, cuts = self._graph, dict(reversed(list(group.steps)))
        cone = graph.cone([sink])
        if cuts.keys().isdisjoint(cone):
            return None
        for value in (x for x in (*cone, sink) if x not in cuts):
            dims: list[int | None] = [None] * len(group.extents)
            for source, access in graph.step(value).sources:
                for level, axis in enumerate(cuts.get(source, ())):
                    if dims[level] is None and axis is not None and axis < len(access):
                        dims[level] = access[axis].plain
            cuts[value] = tuple(dims)
        return None if None in cuts[sink] else cuts[sink]

    def _add(self, group: Group, sink: ir.Value, cut: Cut, later: set[ir.Value]) -> bool:
        """Add a sink, with all that its tile needs. `later` has what depends on the group."""
        graph, step = self._graph, self._graph.step(sink)
        if len(set(cut)) < len(cut) or marks.LOOP_SUM in step.op.attributes:
            return False
        if any(is_partial(graph, sink, d) for d in cut):
            if not self._can_run(sink) or step.work.init in later or step.work.init in graph:
                return False
        if not all(
            _same(step.work.extents[d or 0], n) for d, n in zip(cut, group.extents, strict=True)
        ):
            return False
        found = [(sink, cut)]
        for value, dims in found:
            if not graph.has_step(value) or not later.isdisjoint(graph.step(value).others):
                return False
            for source, access in graph.step(value).sources:
                inner = cut_through(access, dims)
                if inner is None or group.sinks.get(source, inner) != inner:
                    return False
                if source in graph and inner[0] is None:
                    return False
                is_tiled = source in graph or graph.is_formula(source)
                if not is_tiled and source in later and None in inner:
                    return False
                is_new = (source, inner) not in group.steps and (source, inner) not in found
                if is_new and (is_tiled or source in later):
                    found.append((source, inner))
        group.sinks[sink] = cut
        group.steps.update(dict.fromkeys(found))
        return True

    def _can_run(self, sink: ir.Value) -> bool:
        """Whether a reduction can be a running one, to which each block contributes."""
        graph = self._graph
        step = graph.step(sink)
        if step.work.kind not in ("max", "min"):
            # A partial product could overflow, and a 16-bit partial sum would be rounded.
            return step.work.kind != "mul" and not element_of(sink).is_half
        # A derivative is shared evenly among the terms that tie, of which a block sees only some.
        if self._is_derived and _may_be_differentiated(sink):
            return False
        return not any(graph.step(x).is_reordered for x in graph.cone([sink]))

    def _compared_across_loops(self, group: Group) -> list[ir.Value]:
        """The sums that would meet an extremum of themselves from another loop.

        Two loops may round a sum differently, and `x == x.max()` would then hold nowhere.
        """
        graph, inside = self._graph, {value for value, _ in group.steps}
        sums = {x for x in inside if x in graph and graph.step(x).is_reordered}
        found: list[ir.Value] = []
        for value in graph.in_order(inside) if sums else ():
            step = graph.step(value)
            for source in (*(x for x, _ in step.sources), *step.others):
                behind = [] if source in inside else list(self._sinks_behind(source))
                if all(graph.step(x).work.kind != "add" for x in behind):
                    found += [x for x in graph.cone(behind) if x in sums]
        return found

    def _sinks_behind(self, value: ir.Value) -> Iterator[ir.Value]:
        """The nearest sinks that a value is computed from."""
        sinks, seen, pending = set(self._graph.sinks), {value}, [value]
        for each in pending:
            if each in sinks:
                yield each
            elif (op := walk.definer(each)) is not None and op.name not in control.LOOPS:
                pending += (new := [x for x in walk.reads(op) if x not in seen])
                seen.update(new)


def is_partial(graph: Intermediates, sink: ir.Value, d: int | None) -> bool:
    """Whether a sink reduces along a dimension, so that a block of that gives a partial result."""
    return d is not None and d >= graph.step(sink).work.rank


def _same(one: Index, other: Index) -> bool:
    """Two run-time extents that index one axis have been checked to agree."""
    return isinstance(one, int) == isinstance(other, int) and typical(one) == typical(other)


def _may_be_differentiated(value: ir.Value) -> bool:
    """False if all paths from a value lead to `diff.stop_gradient`."""
    pending = [value]
    for each in pending:
        for user, _ in walk.uses(each):
            if user.name == "linalg.generic" and len(pending) < 8:
                pending.append(user.result)
            elif user.name != "diff.stop_gradient":
                return True
    return False
