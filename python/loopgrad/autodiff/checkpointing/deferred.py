"""The derivatives of checkpoints, and of the requests that replay their callee.

Taping a replay would lose its bound on memory. So each derivative of such a request is again one
such request, on the callee's forward derivative, and a schedule is never differentiated. In forward
mode that needs true derivatives, so with a custom rule forward mode waits until there are tapes.
Reverse mode only needs each rule to have a transpose. The other cases are left to `limits`.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.careful import nesting
from loopgrad.autodiff.checkpointing.budgets import WAITS, budget_of
from loopgrad.autodiff.composites import COMPOSITES, Composite, Derivatives
from loopgrad.autodiff.forward import zero_like
from loopgrad.ir import functions, marks, traits, walk
from loopgrad.ir.builder import Attributes, Builder
from loopgrad.ir.diff import derivative_ops, taylor

_MOST_NESTED = 3
"""The highest order for which Taylor mode nests forward mode, which doubles the code each time."""


def _composites(request: ir.Operation) -> list[ir.Operation]:
    reached = functions.reachable([functions.callee(request)])
    return [op for function in reached for op in functions.calls(function) if op.name in COMPOSITES]


def is_exact(request: ir.Operation) -> bool:
    return all(COMPOSITES[op.name].is_exact for op in _composites(request))


def can_wait(request: ir.Operation, outer: ir.Operation) -> bool:
    """Whether a replayed request has a rule for the op that is about to transform it."""
    if is_exact(request):
        return True
    if WAITS not in request.attributes and budget_of(request) is None:
        return False
    if outer.name == "diff.taylor":
        return taylor.parse(outer).order <= _MOST_NESTED
    return outer.name == "diff.jvp" or (
        WAITS not in request.attributes
        and all(COMPOSITES[op.name].has_transposed_rules(op) for op in _composites(request))
    )


def _forward_later(
    b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
) -> tuple[Sequence[ir.Value], Derivatives]:
    def body(inner: Builder, given: list[ir.Value]) -> list[ir.Value]:
        attributes = {name: op.attributes[name] for name in op.attributes}
        return walk.results(inner.op(op.name, given, walk.types(walk.results(op)), attributes))

    callee = functions.define(op, "request", walk.types(walk.operands(op)), body)
    seeds = list(tangents.values())
    request = derivative_ops.Request(
        "diff.jvp", callee, walk.operands(op), list(tangents), wanted, seeds
    )
    results, moved = request.emit(b, {WAITS: ir.UnitAttr.get()})
    return results, dict(zip(wanted, moved, strict=True))


def with_tangents(op: ir.Operation, wrt: Sequence[int], of: Sequence[int]) -> ir.Operation:
    """An op's callee, also taking a tangent for each of `wrt` and giving one for each of `of`."""
    callee = functions.callee(op)
    types = walk.types(walk.arguments(walk.body(callee)))

    def body(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        tangents = dict(zip(wrt, given[len(types) :], strict=True))
        results, moved = derivative_ops.jvp(b, callee, given[: len(types)], tangents, of)
        return [*results, *moved]

    wider = functions.define(op, "tangents", [*types, *(types[k] for k in wrt)], body)
    if nesting.is_careful(op):
        tangents = range(len(types), len(types) + len(wrt))
        nesting.set_varied(wider, [*nesting.varied(callee), *tangents])
    return wider


class _Checkpoint(Composite):
    """Reverse mode has no rule here: `reversal` opens the op."""

    names = ("diff.checkpoint",)

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        wider, count = with_tangents(op, list(tangents), wanted), len(op.results)
        operands, callee = [*walk.operands(op), *tangents.values()], functions.symbol(wider)
        made = b.op(op.name, operands, functions.result_types(wider), {"callee": callee})
        results = walk.results(made)
        return results[:count], dict(zip(wanted, results[count:], strict=True))

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        return functions.inline(b, functions.callee(op), walk.operands(op))


def _options(op: ir.Operation) -> Attributes:
    budget = budget_of(op)
    return {} if budget is None else budget.attributes


def _split(derivatives: Derivatives, count: int) -> tuple[Derivatives, Derivatives]:
    """Those numbered below `count`, and the rest numbered from zero."""
    return (
        {k: t for k, t in derivatives.items() if k < count},
        {k - count: t for k, t in derivatives.items() if k >= count},
    )


class _Replayed(Composite):
    """A request gives `y = f(x)` and `g = Jᵀs`. For any `v`, the product `⟨v, g⟩` is `⟨Jv, s⟩`."""

    names = traits.REQUESTS

    @staticmethod
    def _seeds(b: Builder, op: ir.Operation, request: derivative_ops.Request) -> list[ir.Value]:
        return [b.like(1, op.results[0])] if op.name == "diff.grad" else list(request.seeds)

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        """Second derivatives are symmetric, so `g` moves by the gradient of `⟨Jẋ, s⟩ + ⟨y, ṡ⟩`.

        The gradient of that by `ẋ` is `g` itself.
        """
        if op.name == "diff.jvp" or not is_exact(op):
            return _forward_later(b, op, tangents, wanted)
        request, count = derivative_ops.parse(op), len(op.results) - len(walk.integers(op, "wrt"))
        inputs, wrt = request.inputs, request.wrt
        moving, seed_tangents = _split(tangents, len(inputs))
        moving = {k: zero_like(b, inputs[k]) for k in wrt if k not in moving} | moving
        of = list(dict.fromkeys([*request.of, *(k for k in wanted if k < count)]))
        seeds = {request.of[k]: t for k, t in seed_tangents.items()}
        seeds |= dict(enumerate(self._seeds(b, op, request), count))
        by = [*(len(inputs) + list(moving).index(k) for k in wrt), *wrt]
        wider, operands = with_tangents(op, list(moving), of), [*inputs, *moving.values()]
        results, found = derivative_ops.vjp(b, wider, operands, seeds, by, _options(op))
        moved = dict(zip(of, results[count:], strict=True))
        moved |= dict(enumerate(found[len(wrt) :], count))
        return [*results[:count], *found[: len(wrt)]], moved

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        request, count = derivative_ops.parse(op), len(op.results) - len(walk.integers(op, "wrt"))
        callee, inputs = request.callee, list(request.inputs)
        seeds, directions = _split(cotangents, count)
        by = [k for k in wanted if k < len(inputs)]
        operands, moved = inputs, {}
        if is_exact(op):
            op.attributes[marks.REPEATED] = ir.UnitAttr.get()
        else:  # The request itself stays, to refuse a rule that it cannot transpose.
            for each in _composites(op):
                if each.name == "diff.custom_vjp":
                    each.attributes["tangents"] = ir.StringAttr.get("pullback")
            # All the rules that the request runs must run again, since they also give its values.
            directions = {
                n: directions[n] if n in directions else zero_like(b, inputs[k])
                for n, k in enumerate(request.wrt)
            }
        if directions:
            callee = with_tangents(op, [request.wrt[k] for k in directions], request.of)
            operands = [*inputs, *directions.values()]
            seeds |= dict(enumerate(self._seeds(b, op, request), count))
        if by:
            results, found = derivative_ops.vjp(b, callee, operands, seeds, by, _options(op))
            moved = dict(zip(by, found, strict=True))
        else:
            results = functions.inline(b, callee, operands)
        of_seeds = enumerate(results[count:], len(inputs))
        return moved | {k: t for k, t in of_seeds if k in wanted}

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        raise AssertionError("the expander derives a request itself")
