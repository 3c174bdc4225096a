"""The rewrites of this package, applied to the function that a derivative is taken of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set

from mlir import ir

from loopgrad.autodiff import scopes
from loopgrad.autodiff.activity import Flow, active_values
from loopgrad.autodiff.kinks import boundaries, odd, radial
from loopgrad.autodiff.kinks.reading import find_steps
from loopgrad.autodiff.kinks.roots import Roots, has_roots
from loopgrad.autodiff.kinks.squares import may_have_roots, smooth_squares
from loopgrad.autodiff.kinks.ties import has_ties, smooth_ties
from loopgrad.ir import functions, traits, walk
from loopgrad.transforms.simplify import simplify

_REWRITES = (smooth_squares, may_have_roots), (smooth_ties, has_ties)
"""Each with a quick test for the ops that it starts from."""


def smooth(function: ir.Operation, wrt: Sequence[int]) -> None:
    """Remove the kinks that do not show in the results. Every value stays as it is."""
    entry = walk.body(function)
    for rewrite, applies in _REWRITES:
        if applies(entry):
            inputs = [entry.arguments[k] for k in wrt]
            active = active_values(entry, inputs, walk.operands(walk.terminator(entry)))
            if rewrite(function, active):
                simplify(function)


def smooth_loops(roots: Sequence[ir.Operation]) -> None:
    """Smooth the functions that have loops ahead of time, since raising those would hide kinks."""
    for function, scope in scopes.find(roots).items():
        entry = walk.body(function)
        if scope.order and walk.find(entry, "scf.for"):
            if any(applies(entry) for _, applies in _REWRITES):
                simplify(function)
                smooth(function, sorted(scope.wrt))


def _has_signs(entry: ir.Block) -> bool:
    return bool(walk.find(entry, "math.absf")) and bool(
        walk.find(entry, "math.copysign") or find_steps(entry)
    )


def _pass_on_roots(
    function: ir.Operation, known: Roots, received: dict[ir.Operation, set[ir.Value]]
) -> None:
    calls = functions.calls(function)
    for op in (op for op in calls if traits.of(op.name).calling is not traits.Calling.BY_RULE):
        pairs = zip(
            walk.operands(op), walk.arguments(walk.body(functions.callee(op))), strict=False
        )
        received[functions.callee(op)].update(inner for x, inner in pairs if x in known.rounded)


def prepare(roots: Sequence[ir.Operation]) -> None:
    """The rewrites that depend on the total order. They come before any op is expanded."""
    every = [walk.body(function) for function in functions.reachable(roots)]
    has_abs = any(walk.find(entry, "math.absf") for entry in every)
    if not any(
        has_roots(x) or _has_signs(x) or (has_abs and boundaries.has_calls(x)) for x in every
    ):
        return
    found = [(function, x) for function, x in reversed(scopes.find(roots).items()) if x.order]
    received: dict[ir.Operation, set[ir.Value]] = defaultdict(set)
    for function, scope in found:
        entry = walk.body(function)

        def moving(entry: ir.Block = entry, wrt: Set[int] = scope.wrt) -> set[ir.Value]:
            return Flow(entry).after(entry.arguments[k] for k in wrt)

        if received[function] or has_roots(entry, guarded=scope.order > 1):
            simplify(function)
            known = Roots(entry, active := moving(), received[function])
            _pass_on_roots(function, known, received)
            radial.expand(function, active, known, scope.order)
        if _has_signs(entry):
            simplify(function)
            odd.expand(function, moving(), scope.order)
    for function, scope in reversed(found):
        if scope.order > 1:
            boundaries.close(function, scope.wrt)
