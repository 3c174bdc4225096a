"""Tiling one function: finding its groups, choosing their tiles, and replacing their sinks."""

from __future__ import annotations

from mlir import ir

from loopgrad.choices.chooser import Chooser
from loopgrad.fusion.reductions.costs import Costs, wanted_bytes
from loopgrad.fusion.reductions.emission import Emitter
from loopgrad.fusion.reductions.groups import Group, Grouper
from loopgrad.fusion.reductions.intermediates import Intermediates
from loopgrad.fusion.reductions.limits import FORCED, KIND, Expanded, Limits, size_of
from loopgrad.fusion.reductions.reshapes import move_reshapes
from loopgrad.fusion.reductions.rewrites import rewrite_as_generics
from loopgrad.fusion.reductions.versions import Versions
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, shape_of
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.simplify import simplify

_MOST_STEPS = 400
"""The most that the groups of one place may compute. More would take too long to compile."""


def _places(graph: Intermediates, groups: list[Group]) -> list[list[Group]]:
    """The groups that share intermediates. Tiling only some of them would save no memory."""
    found: list[tuple[set[ir.Value], list[Group]]] = []
    for group in groups:
        values, members = {x for x, _ in group.steps if x in graph}, [group]
        for place in [x for x in found if not values.isdisjoint(x[0])]:
            found = [x for x in found if x is not place]
            values, members = values | place[0], place[1] + members
        found.append((values, members))
    return [members for _, members in found]


def _choose(
    graph: Intermediates, groups: list[Group], costs: Costs, chooser: Chooser, is_derived: bool
) -> tuple[int, ...]:
    largest = max(costs.intermediates, key=size_of)
    steps = [graph.step(x) for x in costs.intermediates]
    sinks = [[graph.step(x).work.kind for x in group.sinks] for group in groups]
    structure = [(x.work.kind, x.names) for x in steps], sinks, element_of(largest).name, is_derived
    place = graph.step(largest).op.location
    return chooser.choose(KIND, structure, shape_of(largest), place, costs.candidates()).knobs


def tile(function: ir.Operation, chooser: Chooser, limits: Limits, *, is_derived: bool) -> None:
    entry, replacements = walk.body(function), list[tuple[ir.Value, ir.Value]]()
    with Builder(entry, function.location) as b:
        expanded, least = Expanded(limits), 0 if limits == FORCED else chooser.chip.last_bytes
        changes = move_reshapes(b, entry, expanded), rewrite_as_generics(b, entry, expanded, least)
    if any(changes):
        simplify(function)
    with Builder(entry, function.location) as b:
        graph = Intermediates(b, entry, limits)
        found = Grouper(graph, wanted_bytes(chooser.chip), is_derived).groups()
        moving = {x for group in found for op in group.waiting for x in walk.results(op)}
        for groups in _places(graph, found):
            costs = Costs(graph, groups, chooser.chip, is_derived)
            if not costs.stored or sum(len(x.steps) for x in groups) > _MOST_STEPS:
                continue
            if not (knobs := _choose(graph, groups, costs, chooser, is_derived)):
                continue
            rows, rows_last = knobs[0], bool(knobs[1])
            versions = Versions(b, graph, groups, moving, costs.least_bytes())
            for group in groups:
                with b.before(graph.step(list(group.sinks)[-1]).op):
                    emitter = Emitter(
                        b, graph, group, costs.sizes(group, rows, rows_last), rows_last
                    )
                    replacements += zip(group.sinks, versions.of(group, emitter.emit), strict=True)
                    for op in group.waiting:
                        b.move(op)
        for old, new in replacements:
            old.replace_all_uses_with(new)
        for old, _ in replacements:
            b.discard(old.owner.operation)
    if replacements:
        simplify(function)
    else:
        remove_dead_code(function)
