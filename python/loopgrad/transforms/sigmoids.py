"""The pass that gives a sigmoid four operations in place of seven."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import F32, F64
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of, info

_SATURATED = 40  # From here on, the sigmoid rounds to 1 in f32 and in f64.
_AT_LEAST = 3  # The predicate `oge`.
_PARTS = "arith.addf", "arith.cmpf", "arith.negf", "arith.select", "math.exp"


def _operands(value: ir.Value, name: str) -> list[ir.Value]:
    op = walk.definer(value, name)
    return [] if op is None else walk.operands(op)


def _argument(division: ir.Operation) -> ir.Value | None:
    """`x`, if the division is the last op of `ops.scalar.sigmoid(x)`."""
    above, below = walk.operands(division)
    match _operands(above, "arith.select"), _operands(below, "arith.addf"):
        case [positive, one, small], [same, unit] if same == small:
            pass
        case _:
            return None
    exponents, test = _operands(small, "math.exp"), walk.definer(positive, "arith.cmpf")
    if not exponents or test is None or test.attributes["predicate"].value != _AT_LEAST:
        return None
    x, zero = walk.operands(test)
    match _operands(exponents[0], "arith.select"):
        case [sign, negated, plain] if (sign, plain) == (positive, x):
            numbers = [*map(walk.constant, (zero, one, unit))]
            return x if numbers == [0, 1, 1] and _operands(negated, "arith.negf") == [x] else None
    return None


def _erase_dead_parts(block: ir.Block) -> None:
    """Erase what is left of the old sigmoids. `remove_dead_code` does not look inside kernels."""
    for op in reversed(walk.ops(block)):
        if op.name in _PARTS and not walk.uses(op.result):
            op.erase()


class ShortenSigmoids(Pass):
    """Compute each sigmoid as `e / (e + 1)`, with `e = exp(min(x, 40))`.

    Its value is as accurate as before, but its derivatives would not be for a large `x`. So a
    module with any op of the `diff` dialect is left alone.
    """

    name = "shorten-sigmoids"

    def run(self, module: ir.Operation) -> None:
        code = {x: [*walk.nested(walk.body(x))] for x in structured_functions(module)}
        if any(op.name.startswith("diff.") for each in code.values() for op in each):
            return
        for function, ops in code.items():
            changed = set()
            with Builder(walk.body(function), function.location) as b:
                for op in [each for each in ops if each.name == "arith.divf"]:
                    x = _argument(op)
                    if x is None or info(x).kind != "scalar" or element_of(x) not in (F32, F64):
                        continue
                    changed.add(walk.block_of(op.result))
                    with b.before(op):
                        grown = b.value("math.exp", [b.arith("minimumf", x, _SATURATED)])
                        b.replace(op, [b.arith("divf", grown, b.arith("addf", grown, 1))])
            for block in changed:
                _erase_dead_parts(block)
