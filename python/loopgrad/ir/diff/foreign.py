"""diff.foreign, the call of a native function or of Python. `runtime.foreign` links it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import enums, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, integer_attr, is_tensor, scalar_type, segments
from loopgrad.runtime.foreign import Site

NAME = "diff.foreign"

Effect = Literal["pure", "state", "output"]


class Batching(NamedTuple):
    """How `vmap` may make one call for a whole batch. The op must have no scalar results."""

    method: str
    """What an input that is not mapped gets: as `vmap_method` of `lg.pure_callback` says."""
    held: int
    """How many of the first inputs are passed as they are. If one varies, the call is a loop."""


def call(
    b: Builder,
    target: str,
    inputs: Sequence[ir.Value],
    outs: Sequence[ir.Value] = (),
    scalars: Sequence[DType] = (),
    *,
    config: Sequence[Any] = (),
    effect: Effect = "pure",
    refusal: str | None = None,
    batching: Batching | None = None,
) -> list[ir.Value]:
    """Returns the new content of each of `outs`, and then the scalars.

    `refusal` is the error for a derivative: a message, and a hint on its last line.
    """
    attributes = {"target": ir.StringAttr.get(target), **segments(inputs, outs)}
    if config:
        attributes["config"] = ir.StringAttr.get(json.dumps(list(config)))
    if effect != "pure":
        attributes["effect"] = enums.attribute("diff.effect", effect)
    if refusal is not None:
        attributes["refusal"] = ir.StringAttr.get(refusal)
    if batching is not None:
        parts = [ir.StringAttr.get(batching.method), integer_attr(batching.held)]
        attributes[marks.VECTORIZED] = ir.ArrayAttr.get(parts)
    types = [*walk.types(outs), *map(scalar_type, scalars)]
    return walk.results(b.op(NAME, [*inputs, *outs], types, attributes))


def operands(op: ir.Operation) -> tuple[list[ir.Value], list[ir.Value]]:
    """The inputs and the outs."""
    values, count = walk.operands(op), op.attributes["operandSegmentSizes"][0]
    return values[:count], values[count:]


def scalar_results(op: ir.Operation) -> list[ir.Value]:
    return [value for value in walk.results(op) if not is_tensor(value)]


def batching(op: ir.Operation) -> Batching | None:
    if marks.VECTORIZED not in op.attributes:
        return None
    return Batching(*(part.value for part in op.attributes[marks.VECTORIZED]))


def has_effect(op: ir.Operation) -> bool:
    return op.name == NAME and "effect" in op.attributes


def is_output(op: ir.Operation) -> bool:
    return has_effect(op) and enums.get(op, "effect") == "output"


def site_of(op: ir.Operation) -> Site:
    def types(values: Sequence[ir.Value]) -> list[tuple[str, int | None]]:
        return [
            (x.element.name, None if x.kind == "scalar" else len(x.shape))
            for x in map(info, values)
        ]

    (inputs, outs), given = operands(op), op.attributes
    config = json.loads(given["config"].value) if "config" in given else []
    frame = types(inputs), types(outs), types(scalar_results(op))
    return Site(given["target"].value, config, is_output(op), *frame)
