"""Finding the functions that ops name, and adding new ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from mlir import ir

from loopgrad.ir import traits, walk
from loopgrad.ir.builder import Builder, add_function, finish_function


def module_of(op: ir.Operation) -> ir.Operation:
    while op.name != "builtin.module":
        op = op.parent.operation
    return op


def callee(op: ir.Operation, attribute: str = "callee") -> ir.Operation:
    return ir.SymbolTable(module_of(op))[op.attributes[attribute].value].operation


def symbol(function: ir.Operation) -> ir.Attribute:
    return ir.FlatSymbolRefAttr.get(function.attributes["sym_name"].value)


def result_types(function: ir.Operation) -> list[ir.Type]:
    return list(function.attributes["function_type"].value.results)


def calls(function: ir.Operation) -> list[ir.Operation]:
    """The ops of `diff` in a function that run other functions."""
    return [op for op in walk.find(walk.body(function), "diff") if traits.is_call(op)]


def reachable(starts: Sequence[ir.Operation]) -> Iterator[ir.Operation]:
    """Some functions, then all that they refer to, transitively.

    No builder may be open on any of them.
    """
    found = list(dict.fromkeys(starts))
    for function in found:
        yield function
        for op in calls(function):
            named = dict.fromkeys(callee(op, attribute) for attribute in walk.symbols(op))
            found += [each for each in named if each not in found]


def differentiates(function: ir.Operation) -> bool:
    """Whether a function, or one that it refers to, has a derivative op or a `diff.taylor`."""
    return any(
        op.name in traits.DIFFERENTIATING for each in reachable([function]) for op in calls(each)
    )


def _new_name(module: ir.Operation, stem: str) -> str:
    table, start = ir.SymbolTable(module), len(walk.body(module).operations)
    return next(each for k in itertools.count(start) if (each := f"{stem}.{k}") not in table)


def define(
    near: ir.Operation,
    stem: str,
    inputs: Sequence[ir.Type],
    body: Callable[[Builder, list[ir.Value]], Sequence[ir.Value]],
) -> ir.Operation:
    """A private function with a new name, in the module of `near` and with its location."""
    module = module_of(near)
    function = add_function(module, _new_name(module, stem), inputs, private=True)
    with Builder(walk.body(function), near.location) as b:
        finish_function(b, function, body(b, walk.arguments(walk.body(function))))
    return function


def duplicate(function: ir.Operation, stem: str) -> ir.Operation:
    """A private copy of a function, with its attributes and a new name."""
    module = module_of(function)
    name, copy = _new_name(module, stem), function.clone(ir.InsertionPoint(walk.body(module)))
    copy.attributes["sym_name"] = ir.StringAttr.get(name)
    copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
    return copy.operation


def add_arguments(function: ir.Operation, types: Sequence[ir.Type]) -> None:
    """Make a function take more arguments, which it does not use."""
    entry = walk.body(function)
    for type_ in types:
        entry.add_argument(type_, function.location)
    signature = ir.FunctionType.get(walk.types(walk.arguments(entry)), result_types(function))
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


def inline(b: Builder, function: ir.Operation, values: Sequence[ir.Value]) -> list[ir.Value]:
    return b.inline(walk.body(function), values)


def add_argument(function: ir.Operation, type_: ir.Type, location: ir.Location) -> ir.Value:
    old = function.attributes["function_type"].value
    signature = ir.FunctionType.get([*old.inputs, type_], old.results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    return walk.body(function).add_argument(type_, location)
