"""The derivatives of diff.custom_jvp and diff.custom_vjp."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.careful import nesting, strong_zeros
from loopgrad.autodiff.composites import Composite, Derivatives
from loopgrad.autodiff.expander import LowerComposites
from loopgrad.autodiff.forward import zero_like
from loopgrad.autodiff.linearity import is_strictly_linear
from loopgrad.ir import enums, functions, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops, output
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info, integers_attr
from loopgrad.staging.custom_rules import NO_FORWARD_MODE


def _float_results(op: ir.Operation) -> list[int]:
    return [k for k, value in enumerate(walk.results(op)) if info(value).is_differentiable]


def _covered(op: ir.Operation) -> list[int]:
    """The operands whose derivatives the rule decides."""
    return walk.integers(op, "wrt") + (walk.integers(op, "zero") if "zero" in op.attributes else [])


def _rule(op: ir.Operation, moving: Iterable[int]) -> ir.Operation:
    """The op's rule, which must suffice for a derivative by these operands."""
    if "rule" not in op.attributes:
        text = op.attributes["refusal"].value if "refusal" in op.attributes else "there is no rule"
        raise InvalidIR(op, *text.rsplit("\n", 1))
    entry = walk.body(functions.callee(op))
    others = [entry.arguments[k] for k in moving if k not in _covered(op)]
    if others and active_values(entry, others, walk.operands(walk.terminator(entry))):
        raise InvalidIR(
            op,
            "this function has a custom rule, but depends on a differentiated value that the rule "
            "does not cover, such as one from a closure",
            "pass that value as a differentiable argument, or through `lg.stop_gradient`",
        )
    return functions.callee(op, "rule")


def _transpose(
    b: Builder,
    op: ir.Operation,
    function: ir.Operation,
    models: Sequence[ir.Value],
    coefficients: Sequence[ir.Value],
    seeds: Derivatives,
    wanted: Sequence[int],
) -> list[ir.Value]:
    """Apply the transpose of a function that is linear in its first arguments, one per model."""
    operands = [*(zero_like(b, value) for value in models), *coefficients]
    function = output.silenced(function)  # It would show zeros.
    attributes = {"callee": functions.symbol(function), "wrt": integers_attr(range(len(models)))}

    def body(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        return walk.results(
            b.op("diff.linear", given, functions.result_types(function), attributes)
        )

    checked = functions.define(op, "linear", walk.types(operands), body)
    return derivative_ops.vjp(b, checked, operands, seeds, wanted)[1]


class _Custom(Composite):
    is_exact = False

    def flows(self, op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
        arguments, covered = walk.arguments(walk.body(functions.callee(op))), _covered(op)
        others = [k for k, x in enumerate(arguments) if k not in covered and walk.uses(x)]
        moving = [op.operands[k] for k in (*walk.integers(op, "wrt"), *others)]
        return ((x, y) for x in moving for y in walk.results(op))

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        return functions.inline(b, functions.callee(op), walk.operands(op))


def _is_blank(b: Builder, op: ir.Operation) -> bool:
    """Whether an op gives a constant or an empty tensor. As an argument, a zero would be hidden."""
    if op.name == "linalg.generic":
        return tensor.filler(b, op.result) is not None
    return op.name in ("arith.constant", "tensor.empty")


def _slice(
    code: Sequence[ir.Operation], outputs: Sequence[ir.Value], optional: set[ir.Operation]
) -> list[ir.Operation]:
    """Some code, without the optional ops that neither the rest nor the outputs need."""
    needed, kept = set(outputs), []
    for op in reversed(code):
        if op not in optional or not needed.isdisjoint(walk.results(op)):
            kept.append(op)
            needed.update(walk.reads(op))
    return kept[::-1]


class _CustomJvp(_Custom):
    names = ("diff.custom_jvp",)

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        rule, operands, count = _rule(op, tangents), walk.operands(op), len(op.results)
        seeds = [
            tangents[k] if k in tangents else zero_like(b, operands[k])
            for k in walk.integers(op, "wrt")
        ]
        found = functions.inline(b, rule, [*seeds, *operands])
        return found[:count], dict(zip(_float_results(op), found[count:], strict=True))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        """The part of the rule that reads no tangent moves to the forward code, and runs once."""
        entry, wrt, count = walk.body(_rule(op, wanted)), walk.integers(op, "wrt"), len(op.results)
        *code, end = walk.ops(entry)
        arguments, returned = walk.arguments(entry), walk.operands(end)
        tangents, primals = arguments[: len(wrt)], [op.operands[k] for k in wrt]
        outputs = [returned[count + _float_results(op).index(k)] for k in cotangents]
        moving, linear = set(tangents), set()
        for each in code:
            if not moving.isdisjoint(walk.reads(each)):
                moving.update(walk.results(each))
                linear.add(each)
        blanks = {each for each in code if each not in linear and _is_blank(b, each)}
        late = _slice([each for each in code if each in linear or each in blanks], outputs, blanks)
        own = {*tangents, *(value for each in late for value in walk.results(each))}
        read = [*(value for each in late for value in walk.reads(each)), *outputs]
        free = [value for value in dict.fromkeys(read) if value not in own]

        def body(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
            mapping = dict(zip([*tangents, *free], given, strict=True))
            for each in late:
                b.clone(each, mapping)
            return [mapping[value] for value in outputs]

        with b.before(op):
            zeros = [zero_like(b, value) for value in primals]
            early = dict(zip(arguments, [*zeros, *walk.operands(op)], strict=True))
            for each in _slice(code, returned[:count], linear):
                b.clone(each, early)
        function = functions.define(op, "tangents", walk.types([*tangents, *free]), body)
        by = [k for k, t in zip(wrt, tangents, strict=True) if k in wanted and t in read]
        seeds = dict(enumerate(cotangents.values()))
        coefficients, numbers = [early[value] for value in free], [wrt.index(k) for k in by]
        found = _transpose(b, op, function, primals, coefficients, seeds, numbers)
        b.replace(op, [early[value] for value in returned[:count]])
        return dict(zip(by, found, strict=True))


class _CustomVjp(_Custom):
    names = ("diff.custom_vjp",)

    def has_transposed_rules(self, op: ir.Operation) -> bool:
        if "pullback" not in op.attributes:
            return True
        if "tangents" in op.attributes and enums.get(op, "tangents") == "callee":
            return False
        pullback, count = functions.callee(op, "pullback"), len(_float_results(op))
        return is_strictly_linear(op, pullback, range(count))

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        rule, wrt, count = _rule(op, tangents), walk.integers(op, "wrt"), len(op.results)
        operands, floats = walk.operands(op), _float_results(op)
        seeds = {wrt.index(k): t for k, t in tangents.items() if k in wrt}
        if not seeds:
            return walk.results(b.clone(op, {})), {}
        if "tangents" not in op.attributes:
            raise InvalidIR(op, NO_FORWARD_MODE, "use reverse mode, or custom_jvp")
        if enums.get(op, "tangents") == "callee":
            callee = output.silenced(functions.callee(op))
            _, moved = derivative_ops.jvp(b, callee, operands, tangents, wanted)
            return walk.results(b.clone(op, {})), dict(zip(wanted, moved, strict=True))
        found, pullback = functions.inline(b, rule, operands), functions.callee(op, "pullback")
        models, numbers = [found[k] for k in floats], [floats.index(k) for k in wanted]
        moved = _transpose(b, op, pullback, models, found[count:], seeds, numbers)
        return found[:count], dict(zip(wanted, moved, strict=True))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        rule, count = _rule(op, wanted), len(op.results)
        with b.before(op):
            found = functions.inline(b, rule, walk.operands(op))
        seeds = [
            cotangents[k] if k in cotangents else zero_like(b, found[k]) for k in _float_results(op)
        ]
        pullback = functions.callee(op, "pullback")
        if nesting.is_careful(op):
            pullback = strong_zeros.respecting(pullback, len(seeds))
        moved = functions.inline(b, pullback, [*seeds, *found[count:]])
        pairs = zip(walk.integers(op, "wrt"), moved, strict=True)
        b.replace(op, found[:count])
        return {k: t for k, t in pairs if k in wanted}


class LowerCustomRules(LowerComposites):
    """Expand the derivative ops, then replace each call that has a custom rule by its callee.

    Derivatives are taken before `diff.custom_jvp` and `diff.custom_vjp` go, and so use their rules.
    """

    name = "lower-custom-rules"
    ops = ("diff.custom_jvp", "diff.custom_vjp")
