"""The pass that raises nests of element loops to generics."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, functions, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import integers_attr
from loopgrad.loops import remarks
from loopgrad.loops.raising import candidates
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

_SUITS_LANES = "it runs faster as a loop, across vector lanes"
_SWITCHES = (
    *("arith.cmpf", "math.absf", "math.copysign", "math.sqrt", "math.powf"),
    *traits.EXTREMA,
)
"""The ops that every test of a tolerance and every kink starts from."""


def _raise(b: Builder, loop: ir.Operation, is_derived: bool, settings: RaiseLoops) -> str | None:
    """Raise a nest, or else say why not."""
    if reason := candidates.obstacle(loop, settings.least):
        return reason
    # Most programs have no loop that gets this far, and need not import these.
    from loopgrad.loops.raising.nests import Nest
    from loopgrad.loops.raising.symbolic.terms import Refusal

    try:
        nest = Nest(b, loop, is_derived=is_derived, least=settings.least)
        if settings.lanes and nest.suits_lanes():
            return _SUITS_LANES
        nest.replace()
    except Refusal as refusal:
        return str(refusal)
    return None


def _raise_among(
    b: Builder, code: list[ir.Operation], is_derived: bool, settings: RaiseLoops
) -> None:
    """Raise the largest nests that can be."""
    for op in code:
        if op.name not in control.STRUCTURED or marks.is_fallback(op):
            continue
        if op.name == "scf.for":
            reason = _raise(b, op, is_derived, settings)
            if reason:
                remarks.record(op, "kernel", reason)
            if reason in (None, _SUITS_LANES):
                continue
        for inner in walk.blocks(op):
            _raise_among(b, walk.ops(inner), is_derived, settings)


def _derived(every: list[ir.Operation]) -> set[ir.Operation]:
    """The functions that will be differentiated."""
    calls = (op for each in every for op in functions.calls(each))
    callees = [functions.callee(op) for op in calls if op.name in traits.DIFFERENTIATING]
    return set(functions.reachable(callees))


def _with_candidates(module: ir.Operation, least: int) -> list[ir.Operation]:
    return [
        function
        for function in structured_functions(module)
        if not all(candidates.obstacle(x, least) for x in walk.find(walk.body(function), "scf.for"))
    ]


def _raise_all(module: ir.Operation, settings: RaiseLoops) -> None:
    derived = _derived(structured_functions(module))
    for function in _with_candidates(module, settings.least):
        remove_dead_code(function)
        entry = walk.body(function)
        outermost = [op for op in walk.ops(entry) if op.name in control.STRUCTURED]
        with Builder(entry, function.location) as b:
            _raise_among(b, outermost, function in derived, settings)
        remove_dead_code(function)


def raise_deferred(module: ir.Operation) -> None:
    """Do what `--raise-loops` has left for later, in a module that has its mark."""
    least, lanes = walk.integers(module, marks.RAISES_LATER)
    del module.attributes[marks.RAISES_LATER]
    _raise_all(module, RaiseLoops(least, bool(lanes)))


class RaiseLoops(Pass):
    """Turn nests of `scf.for` over elements into generics.

    A nest is raised if each value that it carries is a reduction, a selection such as an argmin, a
    counter, a temporary, or a tensor of which iterations write different elements. Branches and
    triangular bounds become masks. Where a temporary would be large, the generics run on blocks of
    rows. If a nest cannot be raised, the nests inside it are tried.

    The nest's checks become one test. If that fails, a copy of the loops runs for its checks alone,
    so the error is the same. Another copy runs in place of the generics if run-time bounds turn out
    not to suit them. The locations of both are named `loop.fallback`.

    If a derivative may pass through a kink, or through a loop that stops on a tolerance, the pass
    only leaves a mark. `--differentiate` finds those in the loops as they were written, and raises
    the nests before it expands anything.
    """

    name = "raise-loops"
    least: int = option(64, "The fewest iterations, of all its loops, for which a nest is raised")
    lanes: bool = option(False, "Leave the nests that run faster on threads and across SIMD lanes")

    def run(self, module: ir.Operation) -> None:
        # A check for NaN names the iteration in which it fails.
        if marks.CHECKS_FINITE in module.attributes or not _with_candidates(module, self.least):
            return
        require_normal_form(module)
        if any(walk.find(walk.body(x), *_SWITCHES) for x in _derived(structured_functions(module))):
            module.attributes[marks.RAISES_LATER] = integers_attr([self.least, int(self.lanes)])
        else:
            _raise_all(module, self)
