"""Calling a function of an MLIR module from a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad._programs import MlirFunction
from loopgrad.errors import CompileError
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import dtype_of, from_index, python_type, to_ir, wrap
from loopgrad.ir import generic, tensor, walk
from loopgrad.ir.passes import compile_error, run_pipeline
from loopgrad.ir.types import DTYPES, describe, element_of, is_tensor, shape_of
from loopgrad.ops import elementwise
from loopgrad.transforms.normalize import Normalize


def load(program: MlirFunction) -> tuple[ir.Module, ir.Operation]:
    """The module in normal form, and the function in it."""
    try:
        module = ir.Module.parse(program.text)
    except ir.MLIRError as error:
        raise compile_error(error) from None
    run_pipeline(module.operation, [Normalize.name, "differentiate"])
    functions = walk.functions(module.operation)
    if program.name not in functions:
        known = ", ".join(f"@{name}" for name in functions) or "none"
        raise CompileError(
            f"the module has no function @{program.name}", f"its functions are: {known}"
        )
    return module, functions[program.name]


def _argument(value: Any, type_: ir.Type, number: int) -> ir.Value:
    b, wanted = current().b, describe(type_)
    dtype, kind = DTYPES[wanted.element], python_type(value)
    fits = (
        "bif".index(dtype_of(value).kind) <= "bif".index(dtype.kind)
        if kind
        else dtype_of(value) == dtype
    )
    found = to_ir(value, wanted.element.replace("index", "i64") if wanted.shape else wanted.element)
    sizes = tensor.extents(b, found)
    problem = f"argument {number} must be {type_}, not {dtype_of(value)} of shape {elementwise.show_shape(sizes)}"
    if not fits or len(sizes) != len(wanted.shape) or wanted.kind == "tape":
        raise CompileError(problem, "convert it with `.astype` or `.reshape`")
    for size, expected in zip(sizes, wanted.shape, strict=True):
        elementwise.agree(b, [size if expected is None else expected, size], problem)
    if wanted.kind == "scalar":
        return found
    return (
        tensor.cast(b, elementwise.convert(b, found, wanted.element), wanted.shape)
        if sizes
        else generic.fill(b, found, [])
    )


def _result(value: ir.Value) -> Any:
    b = current().b
    if is_tensor(value) and not shape_of(value):
        value = tensor.extract(b, value, [])
    if element_of(value) == "index":
        return wrap(elementwise.convert(b, value, "i64")) if is_tensor(value) else from_index(value)
    return wrap(value)


def call(program: MlirFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    _module, function = load(program)
    types = walk.types(walk.arguments(walk.body(function)))
    if kwargs or len(args) != len(types):
        raise CompileError(
            f"@{program.name} takes {len(types)} positional arguments, not {len(args)}"
        )
    values = [_argument(value, types[k], k) for k, value in enumerate(args)]
    results = tuple(map(_result, current().b.inline(walk.body(function), values)))
    return results[0] if len(results) == 1 else results or None
