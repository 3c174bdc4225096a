"""The ops of sched that measure a program as it runs."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import enums
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import describe, integer_attr, scalar_type
from loopgrad.runtime.profile import counter_name

CLOCK = "sched.clock"
COUNTS = ("sched.count_kernel", "sched.count_residual")


def clock(b: Builder) -> ir.Value:
    return b.value(CLOCK, [], scalar_type(INDEX))


def count_kernel(
    b: Builder, number: int, label: str, metric: str, amount: Index, dimension: int | None = None
) -> None:
    attributes = {
        "number": integer_attr(number),
        "label": ir.StringAttr.get(label),
        "metric": enums.attribute("sched.kernel_metric", metric),
    }
    if dimension is not None:
        attributes["dimension"] = integer_attr(dimension)
    b.op("sched.count_kernel", [b.index.value(amount)], [], attributes)


def count_residual(b: Builder, residual: str, type_: ir.Type, metric: str, amount: Index) -> None:
    attributes = {
        "residual": enums.attribute("sched.residual", residual),
        "type": ir.TypeAttr.get(type_),
        "metric": enums.attribute("sched.residual_metric", metric),
    }
    b.op("sched.count_residual", [b.index.value(amount)], [], attributes)


def _shown(type_: ir.Type) -> str:
    described = describe(type_)
    extents = ",".join("?" if n is None else str(n) for n in described.shape)
    return described.element.name + (f"[{extents}]" if described.shape else "")


def counter_of(op: ir.Operation) -> str:
    """The name by which the runtime knows the counter that one of `COUNTS` adds to."""
    given, metric = op.attributes, enums.get(op, "metric")
    if op.name == "sched.count_residual":
        return counter_name(enums.get(op, "residual"), _shown(given["type"].value), metric)
    if "dimension" in given:
        metric += f" {given['dimension'].value}"
    return counter_name("kernel", f"{given['number'].value} {given['label'].value}", metric)
