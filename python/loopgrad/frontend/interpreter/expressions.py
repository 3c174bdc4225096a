"""Evaluating expressions: names, containers, conditions and calls."""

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
from loopgrad.frontend.control.instances import Attributes
from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import (
    for_each_key,
    for_each_label,
    for_each_object,
    is_run_time_key,
)
from loopgrad.frontend.foreign import strings
from loopgrad.frontend.interpreter import comprehensions
from loopgrad.frontend.interpreter.attributes import Super
from loopgrad.frontend.interpreter.calls import Calls
from loopgrad.frontend.library.native import adopt, materialize, materialize_all
from loopgrad.frontend.syntax.frames import Closure
from loopgrad.frontend.syntax.liveness import parameters_of
from loopgrad.frontend.syntax.parameters import default_expressions
from loopgrad.frontend.syntax.source import Definition, span_of
from loopgrad.frontend.tracer import foreign_arrays
from loopgrad.frontend.tracer.conversions import to_index, truth
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, load_deferred
from loopgrad.frontend.tracer.merged_values import UNBOUND, Choice, Merged, Optional
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.trace import MAX_STEPS, Origins, natively, prefer_static, too_large
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    from_index,
    origins_of,
    python_scalar,
)
from loopgrad.ops import indexing
from loopgrad.staging import Native
from loopgrad.support import trees

_INDEXED_FUNCTIONS = tuple(map(type, (np.r_, np.c_, np.mgrid, np.ogrid)))
_FUSED_BUILTINS = {sum: "sum", any: "any", all: "all"}
# These consume a whole generator before anything else, so a list can replace the generator.
_COLLECTORS = (list, tuple, dict, set, sorted, min, max)

Condition = tuple[ir.Value, Origins]


def _bounds(item: Any) -> Any:
    return (item.start, item.stop, item.step) if isinstance(item, slice) else item


def holds_run_time_values(*values: Any) -> bool:
    return any(isinstance(leaf, Traced | GrownList | Merged) for leaf in trees.leaves(values))


def _chooses_list(owner: Any, key: Any) -> bool:
    """Whether it is a run-time index into an ordinary sequence of lists."""
    if not (type(owner) in (list, tuple) and owner and isinstance(key, Scalar)):
        return False
    return all(isinstance(item, list) for item in owner)


class Expressions(Calls):
    def locate(self, node: ast.expr | ast.stmt) -> None:
        function = self.frame.function
        if not function.is_ours:
            self.trace.locate(span_of(function.original.__code__.co_filename, node))

    @property
    def is_in_our_code(self) -> bool:
        return self.frame.function.is_ours

    def raw(self, node: ast.expr) -> Any:
        """Evaluate an expression whose value is only passed on. It may be optional or poison."""
        self.trace.steps += 1
        if self.trace.steps > MAX_STEPS:
            raise too_large()
        handler = getattr(self, f"_{type(node).__name__}", None)
        if handler is None:
            self.locate(node)
            raise CompileError(
                "this kind of expression is not supported in compiled code", "move it outside"
            )
        return handler(node)

    def value(self, node: ast.expr, *, or_choice: bool = False) -> Any:
        """Evaluate an expression whose value is used, and so must be materialized."""
        found = self.raw(node)
        if or_choice and isinstance(found, Choice):
            prefer_static(found.origins)
        elif isinstance(found, Merged | list | dict):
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
        if isinstance(value, Object | Reference):
            return self.truth_of(for_each_object(value, self._truth_of_object))
        if isinstance(value, GrownList) or (
            isinstance(value, IndexedIterable) and not value.is_iterator
        ):
            return b.index.compare("gt", value.length, 0), None
        return truth(isinstance(value, IndexedIterable) or value), origins_of(value)

    def _truth_of_object(self, owner: Attributes) -> Any:
        for name in ("bool", "len"):
            if hasattr(owner.real_class, f"__{name}__"):
                return python_scalar(*self.truth_of(owner.special(name)))
        return True

    def condition(self, node: ast.expr) -> Condition:
        """Evaluate an expression's truth. Unlike its value, that has one type on every path."""
        if isinstance(node, ast.BoolOp):
            return self.truth_of(self._short_circuit(node, node.values, as_condition=True))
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

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return strings.joined([*map(self.raw, node.values)])

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        found, spec = self.raw(node.value), self.raw(node.format_spec) if node.format_spec else ""
        return strings.formatted(found, node.conversion, spec)

    # Containers.

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            found.extend(
                self.value(node.value) if isinstance(node, ast.Starred) else [self.raw(node)]
            )
        return found

    def _register(self, node: ast.expr, container: Any) -> Any:
        self.locate(node)
        # The node tells apart the lists of library code, which all have the caller's span.
        return self.trace.register(container, (node,))

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.items(node.elts))

    def _List(self, node: ast.List) -> Any:
        return self._register(node, self.items(node.elts))

    def _Set(self, node: ast.Set) -> Any:
        return frozenset(self.items(node.elts))

    def _Dict(self, node: ast.Dict) -> Any:
        found: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            found.update(self.value(value) if key is None else {self.value(key): self.raw(value)})
        return self._register(node, found)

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
        owner = materialize(owner)  # Evaluating the key may have made it a tensor list.
        if (found := self.special_method(owner, "getitem", key)) is not NotImplemented:
            return found
        if isinstance(owner, list | tuple) and isinstance(key, Scalar | Array):
            return lists.get_item(owner, key)
        if isinstance(owner, range) and isinstance(key, Scalar):
            prefer_static(key.origins)
            place = indexing.position(self.trace.b, to_index(key), len(owner), 0)
            return owner.start + owner.step * from_index(place)
        if is_run_time_key(owner, key):
            missing = functools.partial(self.trace.fail, KeyError, "the dict has no such key")
            return for_each_key(owner, key, functools.partial(self.get_item, owner), missing)
        if isinstance(owner, Array) and hasattr(owner.real_class, "untyped_storage"):
            return foreign_arrays.get_item(owner, key)
        if type(owner) in _INDEXED_FUNCTIONS and holds_run_time_values(
            trees.map_leaves(_bounds, key)
        ):
            load_deferred()
            return FUNCTIONS[type(owner)](materialize_all(key))
        return adopt(natively(operator.getitem, owner, key))

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.value(node.value), self.value(node.slice, or_choice=True)
        self.locate(node)
        if isinstance(key, Choice):
            return for_each_label(key, lambda label: self.get_item(owner, label))
        return self.get_item(owner, key)

    def _append_of_item(self, node: ast.Subscript) -> Any:
        """The method in `cells[i][j].append`. Merging the lists first would lose the change."""
        chain = [node]
        while isinstance(chain[0].value, ast.Subscript):
            chain.insert(0, chain[0].value)
        owner = self.value(chain[0].value)
        while chain:
            key = self.value(chain[0].slice, or_choice=True)
            self.locate(chain.pop(0))
            if isinstance(key, Choice) or _chooses_list(owner, key):
                keys = [key, *(self.value(each.slice, or_choice=True) for each in chain)]
                return Native(functools.partial(self._append_at, owner, keys))
            owner = self.get_item(owner, key)
            owner = owner if isinstance(owner, Choice) else materialize(owner)
        return self.attribute(owner, "append")

    def _append_at(self, owner: Any, keys: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        def within(item: Any) -> Any:
            return self._append_at(item, keys[1:], *args, **kwargs)

        owner = materialize(owner)
        if not keys:
            return self.call(self.attribute(owner, "append"), args, kwargs)
        if isinstance(keys[0], Choice):
            return for_each_label(keys[0], lambda label: within(self.get_item(owner, label)))
        if _chooses_list(owner, keys[0]):
            return lists.with_item(owner, keys[0], within)
        return within(self.get_item(owner, keys[0]))

    def _Attribute(self, node: ast.Attribute) -> Any:
        if node.attr == "append" and isinstance(node.value, ast.Subscript):
            return self._append_of_item(node.value)
        if node.attr in ("append", "extend") and isinstance(node.value, ast.Attribute):
            holder = self.value(node.value.value, or_choice=True)
            self.locate(node.value)
            owner = materialize(self.list_to_append_to(holder, node.value.attr))
        else:
            owner = self.value(node.value, or_choice=True)
        self.locate(node)
        return self.attribute(owner, node.attr)

    # Conditions.

    def _short_circuit(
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
        else:  # `or` returns its left operand only if that is true, and so is not None.
            stop = first.value if isinstance(first, Optional) and not is_and else first
        arms = [
            lambda: self._short_circuit(node, operands[1:], as_condition=as_condition),
            lambda: stop,
        ]
        return branch(*self.truth_of(first), arms if is_and else arms[::-1])

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node, node.values, as_condition=False)

    def _IfExp(self, node: ast.IfExp) -> Any:
        return branch(
            *self.condition(node.test), [lambda: self.raw(node.body), lambda: self.raw(node.orelse)]
        )

    # Functions.

    def closure(self, node: Definition) -> Closure:
        defaults = {name: self.raw(each) for name, each in default_expressions(node).items()}
        return Closure(node, self.frame.function.original, self.frame, defaults)

    def _Lambda(self, node: ast.Lambda) -> Closure:
        return self.closure(node)

    def _super(self) -> Super:
        """`super()` finds its class in a closure variable, and its object in the first argument."""
        function = self.frame.function
        first = self.frame.cells[parameters_of(function.node)[0]]
        return Super(self.guards.outer_name(function.original, "__class__"), first.get())

    def _Call(self, node: ast.Call) -> Any:
        function = self.value(node.func)
        if function is super and not node.args:
            return self._super()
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
