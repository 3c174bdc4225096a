"""The pass that raises nests of element loops to generics."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, functions, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import integer_attr
from loopgrad.loops import remarks
from loopgrad.loops.raising import candidates
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form


def _raise(b: Builder, loop: ir.Operation, is_derived: bool, least: int) -> str | None:
    """Raise a nest, or else say why not."""
    if reason := candidates.obstacle(loop, least):
        return reason
    # Most programs have no loop that gets this far, and need not import these.
    from loopgrad.loops.raising.nests import Nest
    from loopgrad.loops.raising.symbolic.terms import Refusal

    try:
        Nest(b, loop, is_derived=is_derived, least=least).replace()
    except Refusal as refusal:
        return str(refusal)
    return None


def _raise_among(b: Builder, code: list[ir.Operation], is_derived: bool, least: int) -> None:
    """Raise the largest nests that can be."""
    for op in code:
        if op.name not in control.STRUCTURED or marks.is_fallback(op):
            continue
        reason = _raise(b, op, is_derived, least) if op.name == "scf.for" else "it is no for loop"
        if reason and op.name == "scf.for":
            remarks.record(op, "kernel", reason)
        if reason:
            for inner in walk.blocks(op):
                _raise_among(b, walk.ops(inner), is_derived, least)


def _derived(every: list[ir.Operation]) -> set[ir.Operation]:
    """The functions that will be differentiated."""
    calls = (op for each in every for op in functions.calls(each))
    callees = [functions.callee(op) for op in calls if op.name in traits.DIFFERENTIATING]
    return set(functions.reachable(callees))


def _may_test_tolerance(function: ir.Operation) -> bool:
    """Whether it has a loop that stays, and that compares floats."""
    body = walk.body(function)
    return bool(walk.find(body, "diff.recurse")) or any(
        walk.find(block, "arith.cmpf") and (op.name != "scf.for" or candidates.obstacle(op, 0))
        for op in walk.find(body, *control.LOOPS)
        for block in walk.blocks(op)
    )


def _with_candidates(module: ir.Operation, least: int) -> list[ir.Operation]:
    return [
        function
        for function in structured_functions(module)
        if not all(candidates.obstacle(x, least) for x in walk.find(walk.body(function), "scf.for"))
    ]


def _raise_all(module: ir.Operation, least: int) -> None:
    derived = _derived(structured_functions(module))
    for function in _with_candidates(module, least):
        remove_dead_code(function)
        entry = walk.body(function)
        outermost = [op for op in walk.ops(entry) if op.name in control.STRUCTURED]
        with Builder(entry, function.location) as b:
            _raise_among(b, outermost, function in derived, least)
        remove_dead_code(function)


def raise_deferred(module: ir.Operation) -> None:
    """Do what `--raise-loops` has left until the loops that stop on a tolerance are found."""
    if marks.RAISES_LATER in module.attributes:
        least = module.attributes[marks.RAISES_LATER].value
        del module.attributes[marks.RAISES_LATER]
        _raise_all(module, least)


class RaiseLoops(Pass):
    """Turn nests of `scf.for` over elements into generics.

    A nest is raised if each value that it carries is a reduction, a selection such as an argmin, a
    counter, a temporary, or a tensor of which iterations write different elements. Branches and
    triangular bounds become masks. Where a temporary would be large, the generics run on blocks of
    rows. If a nest cannot be raised, the nests inside it are tried.

    The nest's checks become one test. If that fails, a copy of the loops runs for its checks alone,
    so the error is the same. Another copy runs in place of the generics if run-time bounds turn out
    not to suit them. The locations of both are named `loop.fallback`.

    In a module whose derivatives may pass through a loop that stops on a tolerance, the pass only
    leaves a mark. `--differentiate` then raises the nests, once it has found such loops.
    """

    name = "raise-loops"
    least: int = option(64, "The fewest iterations, of all its loops, for which a nest is raised")

    def run(self, module: ir.Operation) -> None:
        # A check for NaN names the iteration in which it fails.
        if marks.CHECKS_FINITE in module.attributes or not _with_candidates(module, self.least):
            return
        require_normal_form(module)
        if any(_may_test_tolerance(x) for x in _derived(structured_functions(module))):
            module.attributes[marks.RAISES_LATER] = integer_attr(self.least)
        else:
            _raise_all(module, self.least)
