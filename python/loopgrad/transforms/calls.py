"""Removing `func.call`: by inlining, or as `diff.recurse` where the calls form a cycle."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.diff import recursion
from loopgrad.ir.functions import define
from loopgrad.ir.passes import InvalidIR, structured_functions

_MAX_INLINED = 100_000


def _outline_body(function: ir.Operation, limit: int) -> str:
    """Move a function's code into a new function, and call that. Returns the new name."""
    entry = walk.body(function)
    code, arguments = walk.ops(entry), walk.arguments(entry)
    stem, types = function.attributes["sym_name"].value, walk.types(walk.operands(code[-1]))
    made = define(function, stem, walk.types(arguments), lambda b, xs: b.inline(entry, xs))
    name: str = made.attributes["sym_name"].value
    with Builder(entry, function.location) as b:
        for op in code:
            b.discard(op)
        finish_function(b, function, recursion.call(b, name, arguments, types, limit=limit))
    return name


def _mark_recursion(module: ir.Operation, limit: int) -> None:
    """Make each call on a cycle a `diff.recurse`, of a function that nothing else names."""
    functions = walk.functions(module)

    @functools.cache
    def callees(name: str) -> list[str]:
        calls = recursion.calls_in(walk.body(functions[name]), "func.call")
        return [each for each in map(recursion.callee_name, calls) if each in functions]

    cycles = {name: cycle for name in functions if (cycle := recursion.cycle_of(name, callees))}
    inner = {name: _outline_body(functions[name], limit) for name in cycles}
    for name, cycle in cycles.items():
        function = walk.functions(module)[inner[name]]
        calls = recursion.calls_in(walk.body(function), "func.call")
        with Builder(walk.body(function), function.location) as b:
            for op in calls:
                if (callee := recursion.callee_name(op)) in cycle:
                    with b.before(op):
                        operands, types = walk.operands(op), walk.types(walk.results(op))
                        results = recursion.call(b, inner[callee], operands, types, limit=limit)
                        b.replace(op, results)


def inline_calls(module: ir.Operation, recursion_limit: int) -> None:
    """Replace each call by a copy of its callee, or by a `diff.recurse`."""
    structured_functions(module)
    _mark_recursion(module, recursion_limit)
    functions = walk.functions(module)
    sizes: dict[ir.Operation, int] = {}

    def expand(function: ir.Operation) -> int:
        code = list(walk.nested(walk.body(function)))
        size, calls = len(code), [op for op in code if op.name == "func.call"]
        for call in calls:
            callee = functions.get(call.attributes["callee"].value)
            if callee is None:
                raise InvalidIR(call, "the callee has no body")
            size += sizes[callee] if callee in sizes else expand(callee)
            if size > _MAX_INLINED:
                raise InvalidIR(call, f"inlining gives more than {_MAX_INLINED:,} operations")
        if calls:
            with Builder(walk.body(function), function.location) as b:
                for call in calls:
                    with b.before(call):
                        body = walk.body(functions[call.attributes["callee"].value])
                        b.replace(call, b.inline(body, walk.operands(call)))
        sizes[function] = size
        return size

    for function in structured_functions(module):
        if function not in sizes:
            expand(function)
