"""The enum attributes of our dialects. In Python, a case is its keyword."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir.context import cached


@cached
def attribute(enum: str, case: str) -> ir.Attribute:
    """`attribute("sched.kind", "add")` is `#sched.kind<add>`. MLIR refuses an unknown case."""
    return ir.Attribute.parse(f"#{enum}<{case}>")


@cached
def case(value: ir.Attribute) -> str:
    return str(value).partition("<")[2].removesuffix(">")


def get(op: ir.Operation, name: str) -> str:
    """The case that an op's attribute has."""
    return case(op.attributes[name])
