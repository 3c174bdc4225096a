"""Looking through what hides a residual from its tolerance, such as a logarithm or rounding."""

from __future__ import annotations

import math
from collections.abc import Set

from mlir import ir

from loopgrad.autodiff.convergence import dataflow
from loopgrad.ir import traits, walk

_LOGARITHMS = {"math.log": 1.0, "math.log2": math.log(2), "math.log10": math.log(10)}
_ROUNDINGS = "math.roundeven", "math.round", "math.floor", "math.ceil", "math.trunc"
_KINKS = "arith.cmpf", "math.sqrt", "diff.root", *traits.EXTREMA
_FARTHEST = 200
"""The most values to visit between a quantity and its residuals."""


def logarithm(value: ir.Value) -> tuple[ir.Value, float] | None:
    """The `q` and the `rate` for which `q` is `exp(rate * value)`."""
    op = dataflow.formula(value)
    if op is not None and op.name in _LOGARITHMS:
        return dataflow.inputs_of(op)[0], _LOGARITHMS[op.name]
    inner, factor = dataflow.scaling(value)
    found = None if inner == value else logarithm(inner)
    return found and (found[0], found[1] / factor)


def rounded(value: ir.Value) -> tuple[ir.Value, float] | None:
    """What a value is rounded from, and the multiples of what it is rounded to."""
    for option in dataflow.alternatives(value):
        whole, unit = dataflow.scaling(option)
        for op in map(dataflow.formula, dataflow.alternatives(whole)) if unit != 1 else ():
            if op is not None and op.name in _ROUNDINGS:
                exact, factor = dataflow.scaling(dataflow.inputs_of(op)[0])
                if math.isclose(factor * unit, 1, rel_tol=1e-6):
                    return exact, unit
    return None


def _has_kink(op: ir.Operation) -> bool:
    return op.name in _KINKS or any(walk.find(block, *_KINKS) for block in walk.blocks(op))


def behind_kinks(quantity: ir.Value, varied: Set[ir.Value]) -> list[ir.Value]:
    """What may be the residuals of a measure that is not known, as a percentile is not.

    Those are the nearest operands of `abs`, and the nearest differences beyond any other kink.
    Where they are zero, the kink may hide their tangents from the quantity's.
    """
    found, pending = [], [(quantity, False)]
    for value, is_hidden in pending:
        if (op := walk.definer(value)) is None or len(pending) > _FARTHEST:
            continue
        made = dataflow.formula(value) or op
        inputs = dataflow.inputs_of(made) if made.name == "math.absf" else []
        if inputs and inputs[0] in walk.operands(op):
            found += inputs
        elif is_hidden and made.name == "arith.subf":
            found.append(value)
        else:
            earlier = ((x, is_hidden or _has_kink(op)) for x in walk.reads(op) if x in varied)
            pending += [each for each in earlier if each not in pending]
    return [x for x in dict.fromkeys(found) if x in varied]
