"""The ops of `diff` that are differentiated as a whole, by rules of their own.

A rule emits ordinary code, derivative ops and more composites, which the expander then expands.
"""

from __future__ import annotations

import abc
import importlib
from collections.abc import Iterable, Sequence
from typing import ClassVar

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR

Derivatives = dict[int, ir.Value]
"""Tangents or cotangents, by operand or result number. One that is missing is zero."""

COMPOSITES: dict[str, Composite] = {}

_RULE_MODULES = {
    "custom_rules": "custom_jvp custom_vjp linear",
    "recursion.expand_recursion": "recurse",
    "solvers.passes": "fixed_point reversible undo root linear_solve",
    "taylor.expand_taylor": "taylor",
    "vmap.expand_maps": "map",
}
_DEFERRED = {f"diff.{op}": name for name, ops in _RULE_MODULES.items() for op in ops.split()}
"""For the ops that most programs lack, the module that has each one's rules and its pass."""


def load_rules(ops: Iterable[str] = _DEFERRED) -> None:
    """Import the rules of the ops with these names. By default, those of all ops."""
    for name in dict.fromkeys(_DEFERRED[op] for op in ops if op in _DEFERRED):
        importlib.import_module(f"loopgrad.autodiff.{name}")


def load_rules_for(module: ir.Operation) -> None:
    load_rules(op.name for op in walk.find(walk.body(module), *_DEFERRED))


class Composite(abc.ABC):
    """Defining a subclass registers it. `forward` and `lower` insert their code before the op."""

    names: ClassVar[tuple[str, ...]] = ()
    is_exact: ClassVar[bool] = True
    """Whether its rules are the true derivatives, so that their order does not matter."""

    def __init_subclass__(cls) -> None:
        if "names" in vars(cls):
            COMPOSITES.update(dict.fromkeys(cls.names, cls()))

    def flows(self, op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
        """Each pair of an operand and a result whose derivative depends on it."""
        return ((x, y) for y in walk.results(op) for x in walk.operands(op))

    def has_transposed_rules(self, op: ir.Operation) -> bool:
        """Whether forward mode can give the exact transpose of what reverse mode gives."""
        return True

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        """The values that replace the op's results, and the tangents of the `wanted` ones."""
        raise InvalidIR(op, f"'{op.name}' has no rule for forward mode")

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        """The cotangents of the `wanted` operands, emitted in the backward code.

        That code may use any value of the forward code. The rule may replace the op there.
        """
        raise InvalidIR(op, f"'{op.name}' has no rule for reverse mode")

    @abc.abstractmethod
    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        """The op's results without the op, once nothing is left to differentiate it."""
