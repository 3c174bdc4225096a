"""Evaluating expressions."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.control import lists, prelude
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.interpreter import comprehensions
from loopgrad.frontend.interpreter.calls import Calls
from loopgrad.frontend.library.native import adopt, check_printable, materialize, materialize_all
from loopgrad.frontend.syntax.frames import Closure, Frame
from loopgrad.frontend.syntax.parameters import default_expressions
from loopgrad.frontend.syntax.source import Definition, span_of
from loopgrad.frontend.tracer import abstract_values, foreign_arrays
from loopgrad.frontend.tracer.abstract_values import UNBOUND, Choice, Merged, Optional
from loopgrad.frontend.tracer.trace import (
    MAX_STEPS,
    Origins,
    natively,
    refuse,
    stale_container,
    too_large,
)
from loopgrad.frontend.tracer.values import (
    FUNCTIONS,
    Array,
    Scalar,
    Traced,
    is_scalar,
    origins_of,
    python_scalar,
    python_type,
    truth,
)
from loopgrad.support import trees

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
_FUSED_BUILTINS = {sum: "sum", any: "any", all: "all"}
# These take all of a generator's items before they do anything else, so a list does as well.
_COLLECTORS = (list, tuple, dict, set, sorted, min, max)
_LISTS = (list, GrownList)
_NOT_SUPPORTED = {"Yield": "`yield`", "YieldFrom": "`yield from`", "Await": "`await`"}

Condition = tuple[ir.Value, Origins]


def apply(name: str, *operands: Any) -> Any:
    """An operator, by its name in the `operator` module."""
    if name in ("mul", "imul"):
        for items, count in (operands, operands[::-1]):
            if isinstance(items, list | tuple) and isinstance(count, int | Scalar):
                if isinstance(count, int) or not count.element.is_float:
                    lists.check_length(len(items) * int(count))
    if name == "mod" and isinstance(operands[0], str):
        check_printable(operands[1])
    return adopt(natively(getattr(operator, f"__{name}__"), *operands))


def _are_traced_sequences(left: Any, right: Any) -> bool:
    """Whether comparing two tuples or two lists takes a run-time decision."""
    if not any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, _LISTS)):
        return False
    return _holds_run_time_values(left, right)


def _is_reciprocal_power(node: ast.BinOp) -> bool:
    """Whether it is written as `2 ** -k` or `2 ** (-k - 1)` is, and so is meant to be a float."""
    first = node.right
    while isinstance(first, ast.BinOp) and isinstance(first.op, ast.Sub | ast.Mult):
        first = first.left
    is_negated = isinstance(first, ast.UnaryOp) and isinstance(first.op, ast.USub)
    return isinstance(node.op, ast.Pow) and is_negated


def _holds_run_time_values(*values: Any) -> bool:
    return any(isinstance(leaf, Traced | GrownList | Merged) for leaf in trees.leaves(values))


class Expressions(Calls):
    frame: Frame

    def locate(self, node: ast.expr | ast.stmt) -> None:
        function = self.frame.function
        if not function.is_ours:
            self.trace.locate(span_of(function.original.__code__.co_filename, node))

    @property
    def is_in_our_code(self) -> bool:
        return self.frame.function.is_ours

    def operate(self, name: str, *operands: Any) -> Any:
        found = self.overload(name, *operands)
        return apply(name, *operands) if found is NotImplemented else found

    def raw(self, node: ast.expr) -> Any:
        """An expression's value, to be passed on. It may be None on some paths, or poison."""
        self.trace.steps += 1
        if self.trace.steps > MAX_STEPS:
            raise too_large()
        handler = getattr(self, f"_{type(node).__name__}", None)
        if handler is None:
            self.locate(node)
            name = _NOT_SUPPORTED.get(type(node).__name__, "this kind of expression")
            raise CompileError(
                f"{name} is not supported in compiled code", "append to a list, and return that"
            )
        return handler(node)

    def value(self, node: ast.expr) -> Any:
        """An expression's value, to be used."""
        found = self.raw(node)
        if isinstance(found, Merged | list | dict):
            self.locate(node)
            is_container = isinstance(found, list | dict)
            return (
                materialize(found) if is_container else materialize(found, f"`{ast.unparse(node)}`")
            )
        return found

    def truth_of(self, value: Any) -> Condition:
        b = self.trace.b
        if isinstance(value, Optional):
            arms = [lambda: python_scalar(self.truth_of(value.value)[0]), lambda: False]
            return truth(branch(value.present, None, arms)), None
        value = materialize(value)
        if isinstance(value, GrownList) or (
            isinstance(value, IndexedIterable) and not value.is_iterator
        ):
            return b.index.compare("gt", value.length, 0), None
        return truth(isinstance(value, IndexedIterable) or value), origins_of(value)

    def condition(self, node: ast.expr) -> Condition:
        """Whether an expression is true. Unlike its value, that has one type on every path."""
        if isinstance(node, ast.BoolOp):
            return self.truth_of(self._connective(node, node.values, as_condition=True))
        found = self.raw(node)
        self.locate(node)
        return self.truth_of(found)

    # Names and constants.

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        name, cell = node.id, self.frame.find(node.id)
        if cell is None:
            self.locate(node)
            return self.guards.outer_name(self.frame.function.original, name)
        found = cell.get()
        is_unsure = isinstance(found, Optional) and found.absent is UNBOUND
        if found is not UNBOUND and not is_unsure:
            return found
        self.locate(node)
        problem = f"the local variable '{name}' has no value here"
        if not isinstance(found, Optional):
            self.trace.fail(UnboundLocalError, problem)
        self.trace.b.check(found.present, UnboundLocalError, problem)
        return found.value

    def assign_name(self, name: str, value: Any) -> None:
        cell = self.frame.find(name)
        if cell is None:
            raise CompileError(
                f"compiled code cannot assign to `{name}`, which is outside it",
                "return the new value instead",
            )
        cell.set(value)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        found = self.raw(node.value)
        self.locate(node)
        self.assign_name(node.target.id, found)
        return found

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.value, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        found = self.value(node.value)
        check_printable(found)
        convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion)
        if convert and not isinstance(found, Traced):
            found = convert(found)
        return format(found, self.value(node.format_spec) if node.format_spec else "")

    # Containers.

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            found.extend(
                self.value(node.value) if isinstance(node, ast.Starred) else [self.raw(node)]
            )
        return found

    def _made(self, node: ast.expr, container: Any) -> Any:
        self.locate(node)
        return self.trace.register(container)

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.items(node.elts))

    def _List(self, node: ast.List) -> Any:
        return self._made(node, self.items(node.elts))

    def _Set(self, node: ast.Set) -> Any:
        return frozenset(self.items(node.elts))

    def _Dict(self, node: ast.Dict) -> Any:
        found: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            found.update(self.value(value) if key is None else {self.value(key): self.raw(value)})
        return self._made(node, found)

    def _comprehension(self, node: comprehensions.Comprehension, use: str) -> Any:
        if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
            self.locate(node)
            raise CompileError("`:=` is not supported in a comprehension", "write a `for` loop")
        source = self.raw(node.generators[0].iter)
        self.locate(node)
        if isinstance(node, ast.GeneratorExp) and use == "generator":
            definition, source = comprehensions.as_generator(node), materialize(source)
        else:
            definition = comprehensions.as_function(node, use)
        function = Closure(definition, self.frame.function.original, self.frame)
        return self.run(function, {comprehensions.SOURCE: source})

    def _ListComp(self, node: ast.ListComp) -> Any:
        return self._comprehension(node, "list")

    def _GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        return self._comprehension(node, "generator")

    def _DictComp(self, node: ast.DictComp) -> Any:
        return self._comprehension(node, "dict")

    def _SetComp(self, node: ast.SetComp) -> Any:
        return frozenset(materialize(self._comprehension(node, "list")))

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.raw(part) for part in (node.lower, node.upper, node.step)))

    def get_item(self, owner: Any, key: Any) -> Any:
        owner = materialize(owner)  # Evaluating the key may have changed a list's abstract value.
        if (found := self.special_method(owner, "getitem", key)) is not NotImplemented:
            return found
        if isinstance(owner, list | tuple) and isinstance(key, Scalar | Array):
            return lists.get_item(owner, key)
        if isinstance(owner, Array) and hasattr(owner.real_class, "untyped_storage"):
            return foreign_arrays.get_item(owner, key)
        if (owner is np.r_ or owner is np.c_) and _holds_run_time_values(key):
            return FUNCTIONS[type(owner)](materialize_all(key))
        return adopt(natively(operator.getitem, owner, key))

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.value(node.value), self.value(node.slice)
        self.locate(node)
        return self.get_item(owner, key)

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.value(node.value)
        self.locate(node)
        return self.attribute(owner, node.attr)

    # Operators.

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

    def _connective(
        self, node: ast.BoolOp, operands: Sequence[ast.expr], *, as_condition: bool
    ) -> Any:
        first = (
            python_scalar(*self.condition(operands[0])) if as_condition else self.raw(operands[0])
        )
        if len(operands) == 1:
            return first
        self.locate(operands[0])
        is_and = isinstance(node.op, ast.And)
        if as_condition:
            stop = not is_and
        else:  # `or` gives its operand only if that is true, and so not None.
            stop = first.value if isinstance(first, Optional) and not is_and else first
        arms = [
            lambda: self._connective(node, operands[1:], as_condition=as_condition),
            lambda: stop,
        ]
        return branch(*self.truth_of(first), arms if is_and else arms[::-1])

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._connective(node, node.values, as_condition=False)

    def _IfExp(self, node: ast.IfExp) -> Any:
        return branch(
            *self.condition(node.test), [lambda: self.raw(node.body), lambda: self.raw(node.orelse)]
        )

    def _is(self, left: Any, right: Any) -> Any:
        for one, other in ((left, right), (right, left)):
            if other is None and isinstance(one, Optional):
                return python_scalar(self.trace.b.negate(one.present))
            if other is None and isinstance(one, Choice):
                return False
            if (
                isinstance(one, Choice)
                and abstract_values.is_label(other)
                and not isinstance(other, str)
            ):
                return self._order("eq", one, other)
        if left is None or right is None:
            return materialize(left) is materialize(right)
        if isinstance(left, list | dict) and isinstance(right, list | dict):
            if self.trace.container(left) in self.trace.container(right).may_alias:
                raise stale_container()
            self.guards.needs_distinct_containers = True
            return left is right
        for one, other in ((left, right), (right, left)):
            if isinstance(other, bool) and python_type(one) is bool:
                return one == other
        left, right = (self.guards.pin(materialize(value)) for value in (left, right))
        arrays = isinstance(left, Array) and isinstance(right, Array)
        if left is not right and (arrays or isinstance(left, Scalar) or isinstance(right, Scalar)):
            refuse(origins_of(left, right), "`is` cannot compare run-time values", "use `==`")
        return left is right

    def _contains(self, container: Any, item: Any) -> Any:
        if not isinstance(container, list | tuple | frozenset):
            item = materialize(item)
        if isinstance(container, Array):
            return (container == item).any()
        if isinstance(container, list | tuple | frozenset):
            if is_scalar(item) and all(map(is_scalar, container)):
                found = functools.reduce(operator.or_, (item == x for x in container), False)
                return python_scalar(truth(found), origins_of(found))
        is_traced = _holds_run_time_values(container, item)
        if isinstance(container, GrownList | IndexedIterable) or (
            is_traced and not isinstance(container, dict)
        ):
            return self.call(prelude.contains, (container, item), {})
        return item in container

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            found = self._is(left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            found = self._contains(materialize(right), left)
        else:
            return self._order(OPERATORS[type(op)], left, right)
        return found ^ True if isinstance(op, ast.IsNot | ast.NotIn) else found

    def _order(self, name: str, left: Any, right: Any) -> Any:
        if name in ("eq", "ne"):
            for one, other in ((left, right), (right, left)):
                if isinstance(one, Optional):
                    arms = [
                        functools.partial(self._order, name, x, other) for x in (one.value, None)
                    ]
                    return branch(one.present, None, arms)
                if isinstance(one, Choice) and (
                    isinstance(other, str) or abstract_values.is_label(other)
                ):
                    found = self.trace.b.compare(name, one.code, abstract_values.code_for(other))
                    return python_scalar(found, one.origins)
        left, right = materialize(left), materialize(right)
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

    # Functions.

    def closure(self, node: Definition) -> Closure:
        defaults = {name: self.raw(each) for name, each in default_expressions(node).items()}
        return Closure(node, self.frame.function.original, self.frame, defaults)

    def _Lambda(self, node: ast.Lambda) -> Closure:
        return self.closure(node)

    def _Call(self, node: ast.Call) -> Any:
        function = self.value(node.func)
        use = next((name for each, name in _FUSED_BUILTINS.items() if each is function), None)
        if (
            use
            and len(node.args) == 1
            and not node.keywords
            and isinstance(node.args[0], ast.GeneratorExp)
        ):
            return self._comprehension(node.args[0], use)
        if function is next and node.args and isinstance(node.args[0], ast.GeneratorExp):
            default = self.items(node.args[1:])
            found = self._comprehension(node.args[0], "next")
            return self.call(prelude.found_or, (found, *default), {})
        is_collected = any(function is each for each in _COLLECTORS) and not node.keywords
        if is_collected and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
            args = [self._comprehension(node.args[0], "list")]
        else:
            args = self.items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            kwargs.update(
                self.value(keyword.value)
                if keyword.arg is None
                else {keyword.arg: self.raw(keyword.value)}
            )
        self.locate(node)
        return self.call(function, args, kwargs)
