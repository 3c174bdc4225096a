"""Calling a function of an MLIR module from a trace."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.errors import CompileError, Span
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import dtype_of, from_index, python_type, wrap
from loopgrad.ir import generic, parsing, tensor, traits, walk
from loopgrad.ir.context import recursion_limit
from loopgrad.ir.diff import recursion
from loopgrad.ir.passes import run_pipeline, span_of
from loopgrad.ir.types import describe, element_of, is_tensor, shape_of
from loopgrad.ops import elementwise
from loopgrad.staging import MlirFunction

_KINDS = "bif"
"""A Python scalar converts to a type of its own kind, or of a later one."""


@functools.lru_cache(maxsize=32)
def _checked_module(source: str | bytes, file: str, limit: int) -> ir.Module:
    """The module in normal form. It is shared, so callers only copy from it."""
    # Every trace loads this module, and few need these passes.
    from loopgrad.transforms.checks import InsertChecks
    from loopgrad.transforms.normalize import Normalize

    module = parsing.parse(source, file)
    normalizing = f"{Normalize.name}{{recursion_limit={limit}}}"
    run_pipeline(module.operation, [InsertChecks.name, normalizing])
    return module


def _place(op: ir.Operation) -> tuple[Span, ...]:
    span = span_of(op.location)
    return (span,) if span else ()


def functions_of(source: str | bytes, file: str) -> dict[str, ir.Operation]:
    """The functions in a module's text or bytecode, by name. They last until the next call."""
    module = _checked_module(*parsing.prepare(source, file), recursion_limit())
    return walk.functions(module.operation)


def load(program: MlirFunction) -> dict[str, ir.Operation]:
    """All functions of a program's module. Raises if Python cannot call the program's."""
    functions = functions_of(program.source, program.file)
    if program.name not in functions:
        known = ", ".join(f"@{name}" for name in functions) or "none"
        raise CompileError(
            f"the module has no function @{program.name}", f"its functions are: {known}"
        )
    function = functions[program.name]
    signature = function.attributes["function_type"].value
    if any(
        describe(each).kind in ("tape", "budget")
        for each in (*signature.inputs, *signature.results)
    ):
        raise CompileError(
            "a tape or a budget cannot be passed to or from Python", trace=_place(function)
        )
    return functions


def _calls(code: Sequence[ir.Operation]) -> list[ir.Operation]:
    inner = (each for op in code for block in walk.blocks(op) for each in walk.nested(block))
    return [op for op in (*code, *inner) if traits.is_call(op)]


def _copy_callees(calls: Sequence[ir.Operation], functions: dict[str, ir.Operation]) -> None:
    """Bring the functions that these ops name into the trace's module."""
    body, pending = walk.body(current().module), list(calls)
    names: dict[str, str] = {}
    while pending:
        op = pending.pop()
        current().recurses |= op.name == recursion.RECURSE
        for attribute, old in walk.symbols(op).items():
            if old not in names:
                names[old] = f"imported.{len(body.operations)}"
                copy = functions[old].clone(ir.InsertionPoint(body)).operation
                copy.attributes["sym_name"] = ir.StringAttr.get(names[old])
                copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
                pending += _calls([copy])
            op.attributes[attribute] = ir.FlatSymbolRefAttr.get(names[old])


def _argument(value: Any, type_: ir.Type, number: int) -> ir.Value:
    b, wanted = current().b, describe(type_)
    dtype, given = wanted.element.numpy, dtype_of(value)
    if python_type(value) and _KINDS.index(given.kind) <= _KINDS.index(dtype.kind):
        found, given = to_ir(value, wanted.element), dtype
    else:
        found = to_ir(value)
    sizes = tensor.extents(b, found)
    shown = f"{dtype_of(value)} of shape {elementwise.show_shape(sizes)}"
    problem = f"argument {number} must be {type_}, not {shown}"
    if given.newbyteorder("=") != dtype or len(sizes) != len(wanted.shape):
        raise CompileError(problem, "convert it with `.astype` or `.reshape`")
    for size, expected in zip(sizes, wanted.shape, strict=True):
        if expected is not None:
            elementwise.agree(b, [expected, size], problem)
    found = elementwise.convert(b, found, wanted.element)
    if wanted.kind == "scalar":
        return found
    return tensor.cast(b, found, wanted.shape) if sizes else generic.fill(b, found, [])


def _result(value: ir.Value) -> Any:
    b = current().b
    if is_tensor(value) and not shape_of(value):
        value = tensor.extract(b, value, [])
    if element_of(value) == INDEX:
        return (
            wrap(elementwise.convert(b, value, I64), I64) if is_tensor(value) else from_index(value)
        )
    return wrap(value, element_of(value))


@traces(MlirFunction)
def call(program: MlirFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    b, functions = current().b, load(program)
    function = functions[program.name]
    parameters = walk.arguments(walk.body(function))
    try:
        if kwargs:
            raise CompileError(f"@{program.name} takes no keyword arguments")
        if len(args) != len(parameters):
            raise CompileError(
                f"@{program.name} takes {len(parameters)} arguments, not {len(args)}"
            )
        mapping = {x: _argument(args[k], x.type, k) for k, x in enumerate(parameters)}
    except CompileError as error:
        error.trace = error.trace or tuple(current().spans) or _place(function)
        raise
    *code, end = walk.ops(walk.body(function))
    _copy_callees(_calls([b.clone(op, mapping) for op in code]), functions)
    results = tuple(_result(mapping[value]) for value in walk.operands(end))
    return results[0] if len(results) == 1 else results or None
