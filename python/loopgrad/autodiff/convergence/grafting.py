"""Giving the values of the user's run of a loop the derivatives of a longer run."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.convergence import criteria
from loopgrad.autodiff.convergence.gauges import largest
from loopgrad.autodiff.convergence.iterations import Iteration, Role
from loopgrad.autodiff.solvers.formulas import Term
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info
from loopgrad.ops.elementwise import alike


def _fixed(b: Builder, value: ir.Value) -> ir.Value:
    return b.value("diff.stop_gradient", [value]) if info(value).is_differentiable else value


def _graft(b: Builder, value: ir.Value, longer: ir.Value) -> ir.Value:
    """`value`, to the bit, with the derivatives of `longer` wherever that is finite."""

    def element(x: ir.Value, y: ir.Value) -> ir.Value:
        zero = b.arith("subf", _fixed(b, y), y)
        return b.select(b.compare("eq", zero, 0), b.arith("subf", _fixed(b, x), zero), x)

    return alike(b, element, value, longer)


def _graft_if_alike(
    b: Builder, value: ir.Value, longer: ir.Value, condition: ir.Value, tol: Term | None
) -> ir.Value:
    """Graft if the extents agree. Given a `tol`, the values must agree too."""

    def graft() -> list[ir.Value]:
        if tol is None:
            return [_graft(b, value, longer)]
        change = alike(b, functools.partial(b.arith, "subf"), value, longer)
        sizes = [Term(b, b.convert(largest(b, x), element_of(tol.value))) for x in (change, value)]
        has_settled = criteria.has_settled(sizes[0], sizes[1], tol).value
        return control.branch(b, has_settled, lambda: [_graft(b, value, longer)], lambda: [value])

    for one, other in zip(tensor.extents(b, value), tensor.extents(b, longer), strict=True):
        condition = b.both(condition, b.index.compare("eq", one, other))
    return control.branch(b, condition, graft, lambda: [value])[0]


def results(
    b: Builder,
    iteration: Iteration,
    original: ir.Operation,
    longer: Sequence[ir.Value],
    has_converged: ir.Value,
    tol: Term,
) -> list[ir.Value]:
    """Run a copy of the original op. It keeps its own derivatives unless `has_converged`."""
    roles = iteration.active_results

    def run() -> list[ir.Value]:
        return walk.results(b.clone(original, {}))[: len(longer)]

    def undifferentiated() -> list[ir.Value]:
        values = [_fixed(b, x) if k in roles else x for k, x in enumerate(run())]
        return [_graft(b, x, longer[k]) if k in roles else x for k, x in enumerate(values)]

    if all(role is Role.LIMIT and info(longer[k]).is_static for k, role in roles.items()):
        return control.branch(b, has_converged, undifferentiated, run)
    values = run()
    for k, role in roles.items():
        if role is not Role.LOG:
            bound = tol if role is Role.TOTAL else None
            values[k] = _graft_if_alike(b, values[k], longer[k], has_converged, bound)
    return values
