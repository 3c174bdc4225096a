"""The state of a solver: a tree of numbers that its functions take, and return in like shape."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer import abstract_values
from loopgrad.frontend.tracer.abstract_values import AbstractArray, AbstractScalar
from loopgrad.frontend.tracer.outlining import Outlined, flatten, unflatten
from loopgrad.frontend.tracer.trace import current
from loopgrad.ir import functions, generic, walk
from loopgrad.ir.builder import Builder
from loopgrad.ops import elementwise
from loopgrad.staging import tolerances
from loopgrad.support import trees


def is_numeric(leaf: Any) -> bool:
    return isinstance(abstract_values.abstract(leaf), AbstractScalar | AbstractArray)


def converted(aval: abstract_values.AbstractValue, value: Any) -> Any:
    return unflatten(aval, value, flatten(aval, value))


def zero_like(leaf: Any) -> Any:
    aval = abstract_values.without_unions(abstract_values.abstract(leaf))
    zeros = [generic.zeros_like(current().b, value) for value in flatten(aval, leaf)]
    return unflatten(aval, leaf, zeros)


def _conform_leaf(old: Any, new: Any, role: str, promote: bool) -> Any:
    if old is None:
        return None
    b, new, aval = (
        current().b,
        materialize(new),
        abstract_values.without_unions(abstract_values.abstract(old)),
    )
    if not is_numeric(new):
        raise CompileError(tolerances.BAD_STATE, f"return only those from {role}")
    before, after = (getattr(leaf, "extents", []) for leaf in (old, new))
    problem = tolerances.changes_shape(role, *map(elementwise.show_shape, (before, after)))
    joined = abstract_values.promote(aval, abstract_values.abstract(new))
    if isinstance(joined, abstract_values.Conflict):
        problem = problem if joined.is_shape else f"{role} mixes booleans and numbers in the state"
        raise CompileError(problem, "start from a state with the shapes and types of the result")
    for pair in zip(before, after, strict=True):
        elementwise.agree(b, pair, problem)
    if isinstance(joined, AbstractArray) and isinstance(aval, AbstractArray):
        joined = dataclasses.replace(joined, shape=aval.shape)
    return converted(joined if promote else aval, new)


def conform(old: Any, new: Any, role: str, *, promote: bool) -> Any:
    """`new`, which must have the nesting and shapes of `old`, converted to the types of `old`.

    With `promote`, it is converted to types that hold both.
    """
    new = materialize(new)
    if not tolerances.is_nested_alike(old, new):
        raise CompileError(tolerances.changes_nesting(role), "use the same tuples, lists and dicts")
    found = trees.map_leaves(lambda x, y: _conform_leaf(x, y, role, promote), old, new)
    return current().register(found)


def with_shared_captures(parts: Sequence[Outlined]) -> tuple[list[ir.Value], list[ir.Operation]]:
    """Returns the union of the functions' captures, and a copy of each that takes all of those."""
    captured = list(dict.fromkeys(x for part in parts for x in part.operands[part.count :]))

    def taking_all(part: Outlined) -> ir.Operation:
        count = part.count

        def body(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
            own = [given[count + captured.index(value)] for value in part.operands[count:]]
            return functions.inline(b, part.function, [*given[:count], *own])

        types = walk.types([*part.operands[:count], *captured])
        return functions.define(part.function, "step", types, body)

    return captured, [taking_all(part) for part in parts]
