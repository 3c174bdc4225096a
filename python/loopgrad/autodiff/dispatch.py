"""Which kind of rule differentiates an op. Every mode asks here, so none can guess."""

from __future__ import annotations

import enum

from mlir import ir

from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.rules import RULES
from loopgrad.ir import control, traits
from loopgrad.ir.passes import InvalidIR


class Rule(enum.Enum):
    SCALAR = enum.auto()
    """A formula for each operand, in `rules.RULES`."""
    LINEAR = enum.auto()
    """The op itself on tangents, and its entry of `transpose.TRANSPOSES` on cotangents."""
    GENERIC = enum.auto()
    """The rules of the ops in its body."""
    CONTROL_FLOW = enum.auto()
    """The rules of the ops in its regions."""
    COMPOSITE = enum.auto()
    """The methods of its `Composite`."""


def find(name: str) -> Rule | None:
    if name in RULES:
        return Rule.SCALAR
    if name == "linalg.generic":
        return Rule.GENERIC
    if name in control.STRUCTURED:
        return Rule.CONTROL_FLOW
    if name in COMPOSITES:
        return Rule.COMPOSITE
    is_data_movement = traits.is_linear(name) and not traits.is_arithmetic(name)
    return Rule.LINEAR if is_data_movement else None


def is_covered(name: str) -> bool:
    """Whether an op has a rule, or is declared to need none."""
    needs_none = traits.Derivative.ZERO, traits.Derivative.EXPANDED
    return find(name) is not None or traits.of(name).derivative in needs_none


def missing(op: ir.Operation, mode: str = "") -> InvalidIR:
    if "refusal" in op.attributes:
        return InvalidIR(op, *op.attributes["refusal"].value.rsplit("\n", 1))
    return InvalidIR(op, f"'{op.name}' has no derivative rule" + (f" for {mode}" if mode else ""))


def rule_for(op: ir.Operation) -> Rule:
    """The kind of rule for an active op. It is an error, at the op's line, if there is none."""
    rule = find(op.name)
    if rule is None:
        raise missing(op)
    return rule
