"""The pass that marks the loops whose iterations are independent."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import HIGHEST, LOWEST
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import is_tensor
from loopgrad.loops import remarks
from loopgrad.loops.dependence import partials, selections
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.partials import Role
from loopgrad.loops.dependence.roles import Analysis, analyze
from loopgrad.loops.extrema import reorder_extrema
from loopgrad.loops.privatization import privatize
from loopgrad.loops.shadows import Shadow
from loopgrad.transforms.dead_code import remove_dead_code

_ORDERED = ("argmax", "argmin", "last", "private")
_REWRITTEN = (*_ORDERED, "induction")


def _order(b: Builder, loop: ir.Operation, number: int, is_rising: bool) -> ir.Operation:
    """Make a loop carry the iteration that last replaced a scalar, or its complement."""
    index, kept = walk.body(loop).arguments[0], selections.kept(loop, number)
    assert kept is not None
    with b.after(index):
        stamp = index if is_rising else b.arith("subi", -1, index)
    shadow = Shadow(b, kept.states, lambda *_: stamp)
    return shadow.carry(loop, number, b.index.value(LOWEST if is_rising else HIGHEST))


def _keep_alive(b: Builder, loop: ir.Operation, numbers: list[int]) -> None:
    """Make some results use the last, an order. While that is as it started, so are they."""
    uses = [walk.uses(loop.results[k]) for k in numbers]
    with b.at(ir.InsertionPoint.after(loop)):
        is_unchanged = b.compare("eq", walk.results(loop)[-1], walk.operands(loop)[-1])
        for k, users in zip(numbers, uses, strict=True):
            chosen = b.select(is_unchanged, loop.operands[k + 3], loop.results[k])
            for user, operand in users:
                user.operands[operand] = chosen


def _mark(b: Builder, loop: ir.Operation, analysis: Analysis) -> None:
    """Mark a loop, which first gets the orders that its selections need."""
    roles = [role for role in analysis.roles if role]
    if any(role.kind == "induction" for role in roles):
        return
    for k, role in enumerate(roles[:]):
        if role.kind in _ORDERED:
            loop = _order(b, loop, k, role.keeps_first)
            group = [j for j, each in enumerate(roles) if k in (j, each.leader)]
            _keep_alive(b, loop, group)
            if role.kind in ("last", "private"):
                roles[k] = Role("with", len(roles))
                roles.append(Role("argmax"))
            else:
                roles.append(Role("order", k))
    partials.mark(loop, roles)


def _mark_again(function: ir.Operation, proven: dict[ir.Block, dict[ir.Value, Role]]) -> None:
    """Mark the loops that have these bodies, outermost first, given the roles of their tensors."""
    bodies = [walk.body(loop) for loop in walk.find(walk.body(function), "scf.for")]
    with Builder(walk.body(function), function.location) as b:
        for body in filter(proven.__contains__, bodies):
            loop, tensors = walk.terminator(body).parent.operation, proven[body]
            carried = enumerate(walk.arguments(walk.body(loop))[1:])
            analysis = analyze(loop, known={k: tensors[x] for k, x in carried if is_tensor(x)})
            if analysis.is_independent:
                _mark(b, loop, analysis)


def _mark_loops(function: ir.Operation) -> None:
    forms, found = Forms(), []
    for loop in walk.find(walk.body(function), "scf.for"):
        # Threads would only cost compile time, since the one seldom runs and the other is brief.
        if marks.is_fallback(loop) or marks.is_skewed(loop):
            continue
        if marks.is_ordered(loop) or partials.roles_of(loop) is not None:
            continue
        if (analysis := analyze(loop, forms)).is_independent:
            found.append((loop, analysis))
    if not any(role and role.kind in _REWRITTEN for _, each in found for role in each.roles):
        for loop, analysis in found:
            partials.mark(loop, [role for role in analysis.roles if role])
        return
    # A closed form hides how a counter grows, so what is proved of the tensors is remembered.
    proven = {}
    for loop, analysis in found:
        pairs = zip(walk.arguments(walk.body(loop))[1:], analysis.roles, strict=True)
        proven[walk.body(loop)] = {carried: role for carried, role in pairs if role}
    with Builder(walk.body(function), function.location) as b:
        for loop, analysis in reversed(found):
            privatize(b, loop, analysis)
    remove_dead_code(function)
    _mark_again(function, proven)


def _explain(function: ir.Operation) -> None:
    from loopgrad.loops.explanations import Explainer

    explainer = Explainer(Forms())
    for loop in walk.find(walk.body(function), *control.LOOPS):
        if marks.is_skewed(loop):
            remarks.record(loop, "skewed")
        elif not any(map(marks.is_fallback, (loop, *walk.enclosing(loop)))):
            is_marked = partials.roles_of(loop) is not None
            remarks.record(loop, "independent", "" if is_marked else explainer.obstacle(loop))


class MarkParallelLoops(Pass):
    """Mark each counted loop whose iterations may run in any order, with its values' roles.

    Such a loop loses its counters, which get closed forms, and its scratch tensors, which each
    iteration makes for itself. A scalar that keeps the best or the latest of some values gets the
    number of the iteration beside it, by which partial results are combined. One that is written
    as `max(x, top)` is turned round, and the loop runs again as written if it meets a NaN.
    """

    name = "mark-parallel-loops"

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            if reorder_extrema(function):
                remove_dead_code(function)
            if remarks.are_wanted(function):
                _explain(function)
            _mark_loops(function)
