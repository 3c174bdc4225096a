"""What each carried value is to a counted loop, or the dependence that orders its iterations."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import walk
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.loops.dependence import counters, selections
from loopgrad.loops.dependence.accesses import Access, accesses, versions
from loopgrad.loops.dependence.effects import ordered_effect
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.overlap import Pair
from loopgrad.loops.dependence.partials import Role
from loopgrad.loops.dependence.reductions import Accumulation
from loopgrad.loops.dependence.scratch import is_scratch

_MOST_PAIRS = 2000


class Obstacle(NamedTuple):
    """Why the iterations must run in order."""

    kind: str
    """"recurrence", "overlap", "tape" or "effect"."""
    number: int | None = None
    """The carried value."""
    op: ir.Operation | None = None
    """What reads the recurrence, or has the effect. Of an overlap, the write."""
    other: Access | None = None
    """The access that an overlapping write may meet in another iteration."""


class Analysis(NamedTuple):
    roles: list[Role | None]
    """For each carried value. None if it has no role, or if the analysis stopped before it."""
    obstacle: Obstacle | None
    forms: Forms

    @property
    def is_independent(self) -> bool:
        return self.obstacle is None


def _overlap(forms: Forms, loop: ir.Operation, number: int) -> Obstacle | None:
    found = accesses(forms, loop, number) or []
    found = list({(x.is_write, x.subscripts, x.op.block): x for x in found}.values())
    writes, reads = ([x for x in found if x.is_write == kind] for kind in (True, False))
    if len(writes) * len(found) > _MOST_PAIRS:
        return Obstacle("overlap", number, writes[0].op, found[0])
    for write, read in itertools.product(writes, reads):
        if Pair(forms, write, read, loop).is_carried():
            return Obstacle("overlap", number, write.op, read)
    for write, other in itertools.product(writes, found):
        if Pair(forms, other, write, loop).is_carried():
            return Obstacle("overlap", number, write.op, other)
    return None


def _tensor_role(forms: Forms, loop: ir.Operation, number: int) -> Role | Obstacle:
    obstacle = None
    if versions(loop, number) and (obstacle := _overlap(forms, loop, number)) is None:
        return Role("disjoint")
    total = Accumulation(forms, loop, number)
    if total.kind:
        return Role(total.kind)
    if obstacle and is_scratch(forms, loop, number):
        return Role("private")
    return obstacle or Obstacle("recurrence", number, total.reader)


def _scalar_role(forms: Forms, loop: ir.Operation, number: int) -> Role | Obstacle:
    block = walk.body(loop)
    carried, last = block.arguments[number + 1], walk.terminator(block).operands[number]
    if not walk.uses(carried):
        return Role("private")
    if last == carried:
        return Role("induction")
    if element_of(carried) in (INDEX, I64) and counters.has_closed_form(forms, loop, number):
        return Role("induction")
    total = Accumulation(forms, loop, number)
    if total.kind:
        return Role(total.kind)
    kept = selections.kept(loop, number)
    if kept is not None and not kept.comparisons:
        return Role("last")
    return Obstacle("recurrence", number, total.reader)


def _selected(forms: Forms, loop: ir.Operation, number: int) -> dict[int, Role]:
    """The roles of a best value so far and of those that go with it."""
    leader = selections.kept(loop, number)
    if leader is None:
        return {}
    scalars = {k: x for k in range(len(loop.results)) if (x := selections.kept(loop, k))}
    found = selections.selection(forms, number, scalars)
    if found is None:
        return {}
    role = Role("argmax" if found.is_greatest else "argmin", keeps_first=found.keeps_first)
    return {number: role} | {k: Role("with", number) for k in found.followers}


def analyze(
    loop: ir.Operation,
    forms: Forms | None = None,
    *,
    whole: bool = False,
    known: Mapping[int, Role] | None = None,
) -> Analysis:
    """Analyze an `scf.for` on tensors. Unless `whole`, it stops at the first obstacle.

    `known` has the roles of any carried values that need no proof.
    """
    forms, carried, roles = forms or Forms(), walk.results(loop), dict(known or {})
    obstacles: list[Obstacle] = []

    def cost(k: int) -> int:
        """A time loop should be turned down before any subscript is looked at."""
        if is_tensor(carried[k]):
            return 3 if versions(loop, k) else 1
        return 0 if info(carried[k]).kind != "scalar" else 1 if info(carried[k]).is_float else 2

    for k in sorted(range(len(carried)), key=cost):
        if k in roles:
            continue
        if info(carried[k]).kind not in ("scalar", "tensor"):
            found: Role | Obstacle = Obstacle("tape", k)
        else:
            found = (_tensor_role if is_tensor(carried[k]) else _scalar_role)(forms, loop, k)
        if isinstance(found, Role):
            roles[k] = found
        elif group := _selected(forms, loop, k):
            roles |= group
        else:
            obstacles.append(found)
            if not whole:
                break
    if (whole or not obstacles) and (op := ordered_effect(loop)) is not None:
        obstacles.insert(0, Obstacle("tape" if op == loop else "effect", op=op))
    obstacles.sort(key=lambda each: each.kind == "tape")  # A tape is only a consequence.
    return Analysis([roles.get(k) for k in range(len(carried))], next(iter(obstacles), None), forms)
