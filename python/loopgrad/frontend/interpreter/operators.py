"""Evaluating arithmetic operators and comparisons."""

from __future__ import annotations

import ast
import functools
import operator
from typing import Any

from loopgrad.frontend.control import lists, prelude
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import is_run_time_key
from loopgrad.frontend.foreign import printing, strings
from loopgrad.frontend.interpreter.expressions import Expressions, holds_run_time_values
from loopgrad.frontend.library.native import adopt, materialize
from loopgrad.frontend.tracer import merged_values
from loopgrad.frontend.tracer.complex_values import VaryingType
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.merged_values import Choice, Optional
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.trace import natively, refuse, stale_container
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    is_scalar,
    origins_of,
    python_scalar,
    python_type,
)

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_LISTS = (list, GrownList)


def apply(name: str, *operands: Any) -> Any:
    """An operator, by its name in the `operator` module."""
    if name in ("mul", "imul"):
        for items, count in (operands, operands[::-1]):
            if isinstance(items, list | tuple) and isinstance(count, int | Scalar):
                if isinstance(count, int) or not count.element.is_float:
                    lists.check_length(len(items) * int(count))
    if strings.is_operator(name, operands):
        return strings.operate(name, *operands)
    return adopt(natively(getattr(operator, f"__{name}__"), *operands))


def _are_traced_sequences(left: Any, right: Any) -> bool:
    """Whether both are tuples, or both lists, and comparing them needs run-time values."""
    if not any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, _LISTS)):
        return False
    return holds_run_time_values(left, right)


def _is_reciprocal_power(node: ast.BinOp) -> bool:
    """Whether it has the form `2 ** -k` or `2 ** (-k - 1)`, whose result is meant to be a float."""
    first = node.right
    while isinstance(first, ast.BinOp) and isinstance(first.op, ast.Sub | ast.Mult):
        first = first.left
    is_negated = isinstance(first, ast.UnaryOp) and isinstance(first.op, ast.USub)
    return isinstance(node.op, ast.Pow) and is_negated


class Operators(Expressions):
    def operate(self, name: str, *operands: Any) -> Any:
        found = self.overload(name, *operands)
        return apply(name, *operands) if found is NotImplemented else found

    def _BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.value(node.left), self.value(node.right)
        self.locate(node)
        if _is_reciprocal_power(node) and isinstance(right, Scalar):
            if python_type(left) is python_type(right) is int:
                left = FUNCTIONS[float](left)
        return self.operate(OPERATORS[type(node.op)], left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            condition, origins = self.condition(node.operand)
            return python_scalar(self.trace.b.negate(condition), origins)
        operand = self.value(node.operand)
        self.locate(node)
        return self.operate(OPERATORS[type(node.op)], operand)

    # Comparisons.

    def _is(self, left: Any, right: Any) -> Any:
        for one, other in ((left, right), (right, left)):
            if other is None and isinstance(one, Optional):
                return python_scalar(self.trace.b.negate(one.present))
            if other is None and isinstance(one, Choice):
                return False
            if (
                isinstance(one, Choice)
                and merged_values.is_label(other)
                and not isinstance(other, str)
            ):
                return self._rich_compare("eq", one, other)
        if left is None or right is None:
            return materialize(left) is materialize(right)
        if any(isinstance(x, Object | Reference) for x in (left, right)):
            for one, other in ((left, right), (right, left)):
                if isinstance(one, Optional):
                    if_present = functools.partial(self._is, one.value, other)
                    return branch(one.present, None, [if_present, lambda: False])
            return self.is_same(materialize(left), materialize(right))
        if isinstance(left, list | dict) and isinstance(right, list | dict):
            if self.trace.container(left) in self.trace.container(right).may_alias:
                raise stale_container(self.trace.container(left))
            self.guards.needs_distinct_containers = True
            return left is right
        for one, other in ((left, right), (right, left)):
            if isinstance(other, bool) and python_type(one) is bool:
                return one == other
        if VaryingType in (type(left), type(right)):
            refuse(None, "`is` cannot compare a type that is complex in only some runs", "use `==`")
        left, right = (self.guards.pin(materialize(value)) for value in (left, right))
        arrays = isinstance(left, Array) and isinstance(right, Array)
        if left is not right and (arrays or isinstance(left, Scalar) or isinstance(right, Scalar)):
            refuse(origins_of(left, right), "`is` cannot compare run-time values", "use `==`")
        return left is right

    def _contains(self, container: Any, item: Any) -> Any:
        if isinstance(container, Object | Reference):
            found = self.special_method(container, "contains", item)
            if found is not NotImplemented:
                return python_scalar(*self.truth_of(found))
            return self.call(prelude.contains, (container, item), {})
        if isinstance(item, Object | Reference) and isinstance(container, list | tuple):
            return self.call(prelude.contains_object, (container, item), {})
        if not isinstance(container, list | tuple | frozenset):
            item = materialize(item)
        if isinstance(container, Array):
            return (container == item).any()
        if isinstance(container, list | tuple | frozenset):
            if is_scalar(item) and all(map(is_scalar, container)):
                found = functools.reduce(operator.or_, (item == x for x in container), False)
                return python_scalar(truth(found), origins_of(found))
        if is_run_time_key(container, item):
            return self._contains(tuple(filter(is_scalar, container)), item)
        is_traced = holds_run_time_values(container, item)
        if isinstance(container, GrownList | IndexedIterable) or (
            is_traced and not isinstance(container, dict)
        ):
            return self.call(prelude.contains, (container, item), {})
        return item in container

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        left, right = printing.comparable(left), printing.comparable(right)
        if isinstance(op, ast.Is | ast.IsNot):
            found = self._is(left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            found = self._contains(materialize(right), left)
        else:
            return self._rich_compare(OPERATORS[type(op)], left, right)
        return found ^ True if isinstance(op, ast.IsNot | ast.NotIn) else found

    def _rich_compare(self, name: str, left: Any, right: Any) -> Any:
        if name in ("eq", "ne"):
            for one, other in ((left, right), (right, left)):
                if isinstance(one, Optional):
                    arms = [
                        functools.partial(self._rich_compare, name, x, other)
                        for x in (one.value, None)
                    ]
                    return branch(one.present, None, arms)
                if isinstance(one, Scalar) and merged_values.is_label(other):
                    return name == "ne"
                if isinstance(one, Choice) and (
                    isinstance(other, str) or merged_values.is_label(other)
                ):
                    found = self.trace.b.compare(name, one.code, merged_values.code_for(other))
                    return python_scalar(found, one.origins)
        left, right = materialize(left), materialize(right)
        if VaryingType in (type(left), type(right)):
            from loopgrad.frontend.library.complex_numbers import varying_types

            return varying_types.compare(functools.partial(apply, name), left, right)
        if (found := self.overload(name, left, right)) is not NotImplemented:
            return found
        if _are_traced_sequences(left, right):
            return lists.compare(name, left, right)
        return apply(name, left, right)

    def _Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, position: int) -> Any:
            right = self.raw(node.comparators[position])
            self.locate(node)
            found = self._compare(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return found
            return branch(
                *self.truth_of(found), [lambda: chain(right, position + 1), lambda: found]
            )

        return chain(self.raw(node.left), 0)
