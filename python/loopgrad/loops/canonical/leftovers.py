"""Variables that keep an earlier iteration's value only on a path that no iteration leaves.

After `for n in range(most): ...`, `n` is what it was before if `most` is zero. So a loop around
that carries `n`. But where `most` is zero in one of its iterations, it is in all of them, and `n`
is still what it was before that loop.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, walk
from loopgrad.ir.types import info
from loopgrad.loops.dependence.accesses import merged
from loopgrad.loops.dependence.forms import Forms, depth_of


def _choice(op: ir.Operation, number: int) -> tuple[ir.Value, list[ir.Value]] | None:
    """If an operand only matters as one outcome of a choice: the outcome, and what decides it."""
    if op.name == "scf.yield" and (branch := op.parent.operation).name == "scf.if":
        return branch.results[number], control.controls(branch)
    if op.name == "arith.select" and number:
        return op.result, [op.operands[0]]
    if op.name == "scf.for" and number > 2 and not walk.uses(walk.body(op).arguments[number - 2]):
        return op.results[number - 3], control.controls(op)
    return None


def _stays(carried: ir.Value, outcome: ir.Value, chosen: ir.Value) -> bool:
    """Whether a loop's argument never changes, if one outcome is always the chosen value."""
    loop = carried.owner.owner.operation
    found = [walk.terminator(carried.owner).operands[carried.arg_number - 1]]
    for value in found:
        if value != carried:
            sources = [chosen] if value == outcome else [x.operands[k] for x, k in merged(value)]
            if not sources or not walk.is_inside(value, loop) or _is_argument(value, loop):
                return False
            found += [x for x in sources if x not in found]
    return True


def _is_argument(value: ir.Value, loop: ir.Operation) -> bool:
    return walk.definer(value) is None and value.owner == walk.body(loop)


def _origin(carried: ir.Value, outcome: ir.Value, depth: int) -> ir.Value:
    """The outermost initial value that an argument equals, if a choice of some depth takes it."""
    value = carried
    while walk.definer(value) is None and value.arg_number:
        loop = value.owner.owner.operation
        if loop.name != "scf.for" or depth >= depth_of(loop) or not _stays(value, outcome, carried):
            break
        value = loop.operands[value.arg_number + 2]
    return value


def bypass_leftovers(forms: Forms, loop: ir.Operation) -> bool:
    """Use a scalar's initial value on each such path. Returns whether there was one."""
    changed = False
    for carried in walk.arguments(walk.body(loop))[1:]:
        for op, k in walk.uses(carried) if info(carried).kind == "scalar" else ():
            if (choice := _choice(op, k)) is not None:
                outcome, deciders = choice
                origin = _origin(carried, outcome, max(map(forms.variation, deciders)))
                op.operands[k], changed = origin, changed or origin != carried
    return changed
