"""What each framework provides."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.importers.graph import Node, Ref
from loopgrad.targets.interface import Target


class Unsupported(Exception):
    """A lowering does not cover these arguments."""


class Refusal(CompileError):
    """An operator that has no generated code."""

    def __init__(self, node: Node, reason: str, hint: str | None = None) -> None:
        place = f" in {node.module}" if node.module else ""
        trace = (node.span,) if node.span else ()
        super().__init__(f"{node.operator}{place} cannot be compiled: {reason}", hint, trace)
        self.node, self.reason = node, reason


class Framework(abc.ABC):
    """Each method that takes a node also takes the values of its arguments."""

    name: str

    @abc.abstractmethod
    def objection(self, node: Node) -> str | None:
        """Why a node has no generated code, as far as that is known before it is traced."""

    @abc.abstractmethod
    def lower(self, node: Node, args: list[Any]) -> list[Any]:
        """Trace a node."""

    @abc.abstractmethod
    def run(self, node: Node, args: list[Any]) -> list[Any]:
        """Have the framework run a node."""

    @abc.abstractmethod
    def call(self, function: Callable[..., Any], node: Node, args: list[Any]) -> list[Any]:
        """Run a replacement."""

    @abc.abstractmethod
    def to_array(self, value: Any, ref: Ref, hardware: Target, freezes: bool) -> Any:
        """A value for compiled code, with its axes in the ref's order."""

    @abc.abstractmethod
    def from_array(self, array: Any, ref: Ref) -> Any: ...

    @abc.abstractmethod
    def is_literal(self, value: Any) -> bool:
        """Whether one of a graph's constants is to be a part of the code, and not an argument."""

    @abc.abstractmethod
    def literal(self, value: Any) -> Any:
        """A constant, as lowerings take it."""
