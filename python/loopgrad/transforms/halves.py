"""The pass after which 16-bit floats are only stored, selected and converted."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import F16, F32, F64, I32
from loopgrad.ir import traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import element_of, info, scalar_type

_NOT_WIDENED = "arith.constant", "arith.select", "arith.bitcast"
_NATIVE = "arith.addf", "arith.subf", "arith.mulf"


def _is_half(value: ir.Value) -> bool:
    return info(value).kind == "scalar" and element_of(value).is_half


def _needs_widening(op: ir.Operation) -> bool:
    name = op.name
    if not (traits.is_arithmetic(name) or name == "sched.reduce") or name in _NOT_WIDENED:
        return False
    values = [*walk.operands(op), *walk.results(op)]
    is_plain = name in ("arith.extf", "arith.truncf") and F32 in map(element_of, values)
    return not is_plain and any(map(_is_half, values))


def _is_native(op: ir.Operation) -> bool:
    """Whether hardware with f16 arithmetic can run the op. A reduction's terms stay in f32."""
    is_term = any(user.name == "sched.reduce" for user, _ in walk.uses(op.result))
    return op.name in _NATIVE and element_of(op.result) == F16 and not is_term


def _round_to_odd(b: Builder, x: ir.Value) -> ir.Value:
    """Round an f64 to f32, and set the last bit if that is inexact. This avoids double rounding."""
    near = b.convert(x, F32)
    bits, back = b.value("arith.bitcast", [near], scalar_type(I32)), b.convert(near, F64)
    is_above = b.compare("gt", *(b.value("math.absf", [each]) for each in (back, x)))
    odd = b.arith("ori", b.arith("subi", bits, b.convert(is_above, I32)), 1)
    return b.value("arith.bitcast", [b.select(b.compare("ne", back, x), odd, bits)], near.type)


def _widen(b: Builder, op: ir.Operation, unrounded: dict[ir.Value, ir.Value]) -> ir.Value:
    element = element_of(op.result)
    # The terms of a sum are not rounded, as in NumPy's products.
    given = [unrounded.get(x, x) if op.name == "sched.reduce" else x for x in walk.operands(op)]
    wide = [b.convert(x, F32) if _is_half(x) else x for x in given]
    if op.name == "arith.extf":
        return b.convert(wide[0], element)
    if op.name == "arith.truncf":
        return b.convert(_round_to_odd(b, wide[0]), element)
    attributes = {name: op.attributes[name] for name in op.attributes}
    found = b.value(op.name, wide, scalar_type(element.computed_as), attributes)
    rounded = b.convert(found, element)
    if op.name == "arith.mulf":
        unrounded[rounded] = found
    return rounded


class WidenHalves(Pass):
    """Compute with f16 and bf16 in f32, and round each result, as NumPy does.

    A reduction keeps its total in f32 throughout.
    """

    name = "widen-halves"
    native: int = option(0, "1 if the hardware adds and multiplies f16, with the same results")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            if not any(x.is_half for x in walk.elements_under(function)):
                continue
            found = [op for op in walk.nested(walk.body(function)) if _needs_widening(op)]
            found = [op for op in found if not (self.native and _is_native(op))]
            unrounded: dict[ir.Value, ir.Value] = {}
            with Builder(walk.body(function), function.location) as b:
                for op in found:
                    with b.before(op):
                        b.replace(op, [_widen(b, op, unrounded)])
                for rounded in unrounded:
                    if not walk.uses(rounded):
                        b.discard(rounded.owner.operation)
