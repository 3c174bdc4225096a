"""Broadcasting, and applying a scalar function to each element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.errors import CompileError
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_, static
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.ops import dynamic_broadcasting, scalar


def show_shape(extents: Sequence[object]) -> str:
    sizes = [str(n) if isinstance(n, int) else "?" for n in extents]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _check_constants(sizes: Sequence[Index], problem: str) -> None:
    if len({n for n in sizes if isinstance(n, int)}) > 1:
        raise CompileError(problem, "reshape or slice the operands so that these extents agree")


def agree(b: Builder, sizes: Sequence[Index], problem: str) -> Index:
    """The one extent that all of `sizes` must be. Where that is not certain, it is checked."""
    _check_constants(sizes, problem)
    common = next((n for n in sizes if isinstance(n, int)), sizes[0])
    for n in sizes:
        b.check(
            b.index.compare("eq", n, common),
            ValueError,
            dynamic_broadcasting.run_time_message(problem),
        )
    return common


def broadcast_extents(b: Builder, shapes: Sequence[Sequence[Index]]) -> list[Index]:
    shown = " ".join(map(show_shape, shapes))
    problem = f"operands could not be broadcast together with shapes {shown}"
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = [s[-back] for s in shapes if len(s) >= back and not is_(s[-back], 1)]
        _check_constants(sizes, problem)
        result.append(
            functools.reduce(functools.partial(dynamic_broadcasting.common_extent, b), sizes or [1])
        )
        dynamic_broadcasting.check(b, sizes, result[-1], problem)
    return result


def broadcast_input(value: ir.Value, extents: Sequence[Index]) -> generic.Input:
    """`value` as an input that is broadcast over the trailing dimensions of `extents`."""
    shape = shape_of(value)
    first = len(extents) - len(shape)
    return value, tuple(
        affine.Expr() if n == 1 and not is_(extents[d], 1) else affine.dim(d)
        for d, n in enumerate(shape, first)
    )


def compute(b: Builder, work: generic.Generic) -> ir.Value:
    """Emit a generic, and give a scalar if its result has rank 0."""
    result = generic.emit(b, work)
    return result if work.rank else tensor.extract(b, result, [])


def apply(b: Builder, function: Callable[..., ir.Value], *values: ir.Value) -> ir.Value:
    """`function` of the corresponding elements of the broadcast values."""
    if not any(map(is_tensor, values)):
        return function(*values)
    extents = broadcast_extents(b, [tensor.extents(b, value) for value in values])
    inputs = [
        broadcast_input(dynamic_broadcasting.expand(b, value, extents), extents) for value in values
    ]
    return compute(b, generic.Generic(extents, inputs, lambda elements, _: function(*elements)))


def alike(b: Builder, function: Callable[..., ir.Value], *values: ir.Value) -> ir.Value:
    """As `apply`, for scalars and for tensors that are known to be equally large.

    Nothing is checked, and the result has the shape of the first tensor, even at rank 0.
    """
    model = next(filter(is_tensor, values), None)
    if model is None:
        return function(*values)
    inputs = [(x, affine.identity(len(shape_of(x)))) for x in values]
    work = generic.Generic(tensor.extents(b, model), inputs, lambda xs, _: function(*xs))
    return tensor.cast(b, generic.emit(b, work), shape_of(model))


def convert(b: Builder, value: ir.Value, element: DType, source: DType | None = None) -> ir.Value:
    """`scalar.cast` of each element."""
    if element_of(value) == element.signless:
        return value
    return apply(b, lambda x: scalar.cast(b, x, element, source), value)


def broadcast_to(b: Builder, value: ir.Value, extents: Sequence[Index]) -> ir.Value:
    if not is_tensor(value):
        return generic.fill(b, value, extents) if extents else value
    sizes = tensor.extents(b, value)
    problem = f"could not broadcast an array of shape {show_shape(sizes)} to {show_shape(extents)}"
    if len(sizes) > len(extents):
        raise CompileError(problem, "index or reshape it to drop the extra axes")
    for size, wanted in zip(reversed(sizes), reversed(extents), strict=False):
        if not is_(size, 1):
            _check_constants([wanted, size], problem)
            dynamic_broadcasting.check(b, [size], wanted, problem)
    value = dynamic_broadcasting.expand(b, value, extents)
    copy = generic.Generic(
        extents, [broadcast_input(value, extents)], lambda elements, _: elements[0]
    )
    return tensor.cast(b, compute(b, copy), static(extents))
