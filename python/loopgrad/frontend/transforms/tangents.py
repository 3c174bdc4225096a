"""Giving the derivatives of a function's results the nesting of those results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mlir import ir

from loopgrad.frontend.tracer import abstract_values
from loopgrad.frontend.tracer.complex_values import flags_in, set_flags
from loopgrad.frontend.tracer.outlining import aval_of, flatten, unflatten
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Traced
from loopgrad.ir import generic, tensor
from loopgrad.ir.types import info, shape_of
from loopgrad.support import trees


def tangent_of(
    aval: abstract_values.AbstractValue, value: Any, derivatives: Iterable[ir.Value]
) -> Any:
    """A value like `value`, with the derivatives for its floats and zeros for its integers."""
    b, source = current().b, iter(derivatives)
    # The count of a list and the flag of an optional value are structure, which the tangent shares.
    leaves = (leaf for leaf in trees.leaves(value) if isinstance(leaf, Traced))
    numbers = {part for leaf in leaves for part in flatten(aval_of(leaf, "it"), leaf)}

    def tangent(part: ir.Value) -> ir.Value:
        if not info(part).is_differentiable:
            return generic.zeros_like(b, part) if part in numbers else part
        derivative = next(source)
        if None in shape_of(part):
            b.extents[derivative] = tensor.extents(b, part)
        return derivative

    found = unflatten(aval, value, [tangent(part) for part in flatten(aval, value)])
    return set_flags(found, flags_in(value))
