"""The derivatives of checkpoints, and of the derivative ops that replay their callee.

Taping a replay would lose its bound on memory. So each derivative of a replayed op is again one
replayed op, on the callee's forward derivative, and a schedule is never differentiated. In forward
mode that identity needs true derivatives. So with a custom rule, forward mode is deferred: it is
applied to the taped loops, just before they are scheduled. Reverse mode only needs each rule to
have a transpose. `limits` handles the other cases.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.careful import nesting
from loopgrad.autodiff.checkpointing.budgets import DEFERRED, budget_of
from loopgrad.autodiff.composites import COMPOSITES, Composite, Derivatives
from loopgrad.autodiff.forward import zero_like
from loopgrad.ir import enums, functions, marks, traits, walk
from loopgrad.ir.builder import Attributes, Builder
from loopgrad.ir.diff import derivative_ops, output, taylor

_MOST_NESTED = 3
"""The highest order for which Taylor mode nests forward mode, which doubles the code each time."""


def _composites(diff_op: ir.Operation) -> list[ir.Operation]:
    reached = functions.reachable([functions.callee(diff_op)])
    return [op for function in reached for op in functions.calls(function) if op.name in COMPOSITES]


def is_exact(diff_op: ir.Operation) -> bool:
    return all(COMPOSITES[op.name].is_exact for op in _composites(diff_op))


def can_defer(diff_op: ir.Operation, outer: ir.Operation) -> bool:
    """Whether a replayed op has a rule for `outer`, so that its own expansion can be deferred."""
    if is_exact(diff_op):
        return True
    if DEFERRED not in diff_op.attributes and budget_of(diff_op) is None:
        return False
    if outer.name == "diff.taylor":
        return taylor.parse(outer).order <= _MOST_NESTED
    return outer.name == "diff.jvp" or (
        DEFERRED not in diff_op.attributes
        and all(COMPOSITES[op.name].has_transposed_rules(op) for op in _composites(diff_op))
    )


def _defer_forward(
    b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
) -> tuple[Sequence[ir.Value], Derivatives]:
    def body(inner: Builder, given: list[ir.Value]) -> list[ir.Value]:
        attributes = {name: op.attributes[name] for name in op.attributes}
        return walk.results(inner.op(op.name, given, walk.types(walk.results(op)), attributes))

    callee = functions.define(op, "deferred", walk.types(walk.operands(op)), body)
    seeds = list(tangents.values())
    diff_op = derivative_ops.DerivativeOp(
        "diff.jvp", callee, walk.operands(op), list(tangents), wanted, seeds
    )
    results, moved = diff_op.emit(b, {DEFERRED: ir.UnitAttr.get()})
    return results, dict(zip(wanted, moved, strict=True))


def with_tangents(
    op: ir.Operation, wrt: Sequence[int], of: Sequence[int], *, is_repeated: bool = False
) -> ir.Operation:
    """An op's callee, also taking a tangent for each of `wrt` and giving one for each of `of`."""
    callee = output.silenced(functions.callee(op)) if is_repeated else functions.callee(op)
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
    """Reverse mode has no rule here: `reversal` inlines the op."""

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
    """The op gives `y = f(x)` and `g = Jᵀs`. For any `v`, the product `⟨v, g⟩` is `⟨Jv, s⟩`."""

    names = traits.DERIVATIVE_OPS

    @staticmethod
    def _seeds(
        b: Builder, op: ir.Operation, diff_op: derivative_ops.DerivativeOp
    ) -> list[ir.Value]:
        return [b.like(1, op.results[0])] if op.name == "diff.grad" else list(diff_op.seeds)

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        """Second derivatives are symmetric, so `ġ` is the gradient of `⟨Jẋ, s⟩ + ⟨y, ṡ⟩`.

        The gradient of that by `ẋ` is `g` itself.
        """
        if op.name == "diff.jvp" or not is_exact(op):
            return _defer_forward(b, op, tangents, wanted)
        diff_op, count = derivative_ops.parse(op), len(op.results) - len(walk.integers(op, "wrt"))
        inputs, wrt = diff_op.inputs, diff_op.wrt
        moving, seed_tangents = _split(tangents, len(inputs))
        moving = {k: zero_like(b, inputs[k]) for k in wrt if k not in moving} | moving
        of = list(dict.fromkeys([*diff_op.of, *(k for k in wanted if k < count)]))
        seeds = {diff_op.of[k]: t for k, t in seed_tangents.items()}
        seeds |= dict(enumerate(self._seeds(b, op, diff_op), count))
        by = [*(len(inputs) + list(moving).index(k) for k in wrt), *wrt]
        wider, operands = with_tangents(op, list(moving), of), [*inputs, *moving.values()]
        results, found = derivative_ops.vjp(b, wider, operands, seeds, by, _options(op))
        moved = dict(zip(of, results[count:], strict=True))
        moved |= dict(enumerate(found[len(wrt) :], count))
        return [*results[:count], *found[: len(wrt)]], moved

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        diff_op, count = derivative_ops.parse(op), len(op.results) - len(walk.integers(op, "wrt"))
        inputs = list(diff_op.inputs)
        seeds, directions = _split(cotangents, count)
        by = [k for k in wanted if k < len(inputs)]
        operands, moved = inputs, {}
        if is_exact(op):
            if not output.is_reached(op):
                op.attributes[marks.REPEATED] = ir.UnitAttr.get()
        else:  # The op itself stays, and refuses a rule that it cannot transpose.
            for each in _composites(op):
                if each.name == "diff.custom_vjp":
                    each.attributes["tangents"] = enums.attribute("diff.tangents", "pullback")
            # All the rules that the op runs must run again, since they also give its values.
            directions = {
                n: directions[n] if n in directions else zero_like(b, inputs[k])
                for n, k in enumerate(diff_op.wrt)
            }
        if directions:
            moving = [diff_op.wrt[k] for k in directions]
            callee = with_tangents(op, moving, diff_op.of, is_repeated=True)
            operands = [*inputs, *directions.values()]
            seeds |= dict(enumerate(self._seeds(b, op, diff_op), count))
        else:
            callee = output.silenced(diff_op.callee)
        if by:
            results, found = derivative_ops.vjp(b, callee, operands, seeds, by, _options(op))
            moved = dict(zip(by, found, strict=True))
        else:
            results = functions.inline(b, callee, operands)
        of_seeds = enumerate(results[count:], len(inputs))
        return moved | {k: t for k, t in of_seeds if k in wanted}

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        raise AssertionError("the expander expands a derivative op itself")
