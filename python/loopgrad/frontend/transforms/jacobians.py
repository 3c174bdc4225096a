"""Jacobians inside a trace: a map of a jvp or a vjp over the rows of an identity matrix."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.complex_values import (
    flagged,
    from_parts,
    is_complex,
    real_flag,
    require_complex,
)
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.outlining import Outlined
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import dtype_of, element_type, wrap
from loopgrad.frontend.transforms import conjugation, derivatives
from loopgrad.frontend.transforms.argnums import Chosen
from loopgrad.frontend.transforms.fixed_trees import fixed_tree, is_numeric
from loopgrad.ir import functions, generic, tensor, walk
from loopgrad.ir.builder import Attributes, Builder
from loopgrad.ir.diff import derivative_ops, maps, output
from loopgrad.ir.index import HIGHEST, Index, dynamic, mixed, static
from loopgrad.ir.types import describe, element_of, integer_attr, scalar_type
from loopgrad.ops import creation, elementwise, layout
from loopgrad.staging.vmap import Jacobian
from loopgrad.support import trees

_Shapes = list[list[Index]]


def _parts(b: Builder, shapes: _Shapes) -> list[tensor.Range]:
    """The range of each array within the concatenation of all of them, flattened."""
    found = []
    start: Index = 0
    for sizes in shapes:
        found.append(tensor.Range(start, b.index.product(sizes)))
        start = b.index.add(start, b.index.product(sizes))
    return found


def _size(b: Builder, shapes: _Shapes) -> Index:
    return b.index.sum(map(b.index.product, shapes))


def _unit(b: Builder, position: Index, sizes: Sequence[Index], element: DType) -> ir.Value:
    """A one-hot array, which is 1 at a flat position. It is all 0 if that is out of range."""

    def body(given: list[ir.Value], at: generic.Position) -> ir.Value:
        flat: Index = 0
        for d, size in enumerate(given[1:]):
            flat = b.index.add(b.index.mul(flat, size), at(d))
        return b.select(b.compare("eq", given[0], b.index.value(flat)), b.constant(1, element), 0)

    scalars = [b.index.value(n) for n in (position, *sizes)]
    if not sizes:
        return body(scalars, b.index.fold)
    return generic.emit(b, generic.Generic(sizes, [(x, ()) for x in scalars], body))


def _derivatives(
    outlined: Outlined, name: str, seeded: _Shapes, options: Attributes
) -> list[ir.Value]:
    """The stacked results of a derivative op, for each element of its seeds set to 1."""
    outer, operands = current().b, outlined.operands
    own = [outlined.types[k] for k in outlined.floats]
    own = walk.types(operands[: outlined.count]) if name == "diff.jvp" else own
    extents = [n for sizes in seeded for n in dynamic(sizes)]

    def row(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        number, *given = given
        inputs, rest = given[: len(operands)], iter(given[len(operands) :])
        shapes = [mixed(describe(type_).shape, rest) for type_ in own]
        seeds = [
            _unit(b, b.index.sub(number, part.start), sizes, describe(type_).element)
            for part, sizes, type_ in zip(_parts(b, shapes), shapes, own, strict=True)
        ]
        wrt, of = range(outlined.count), outlined.floats
        return derivative_ops.DerivativeOp(name, outlined.function, inputs, wrt, of, seeds).emit(
            b, options
        )[1]

    types = [scalar_type(INDEX), *walk.types([*operands, *extents])]
    callee = functions.define(outlined.function, "row", types, row)
    numbers = creation.iota(outer, [_size(outer, seeded)], 0, INDEX)
    return maps.Map(callee, [numbers, *operands, *extents], [0]).emit(outer)


def _is_forward(mode: str, function: ir.Operation, inputs: Index, outputs: Index) -> bool:
    if mode != "auto":
        return mode == "forward"
    for each in functions.reachable([function]):
        if any(op.name == "diff.custom_vjp" for op in functions.calls(each)):
            return False
    columns, rows = (HIGHEST if n is None else n for n in static([inputs, outputs]))
    return columns <= rows


def _blocks(program: Jacobian, outlined: Outlined, outputs: _Shapes) -> Iterator[ir.Value]:
    """For each output, its derivative by each input."""
    b, given = current().b, outlined.operands[: outlined.count]
    inputs = [tensor.extents(b, value) for value in given]
    is_forward = _is_forward(program.mode, outlined.function, _size(b, inputs), _size(b, outputs))
    seeded = inputs if is_forward else outputs
    options = {} if program.memory is None else {"memory": integer_attr(program.memory)}
    stacks = _derivatives(outlined, "diff.jvp" if is_forward else "diff.vjp", seeded, options)
    parts = _parts(b, seeded)
    for i, rows in enumerate(outputs):
        for j, columns in enumerate(inputs):
            if is_forward:
                block = layout.read(b, stacks[i], (parts[j], *tensor.whole(rows)))
                block = layout.rearrange(b, block, [*range(1, len(rows) + 1), 0])
            else:
                block = layout.read(b, stacks[j], (parts[i], *tensor.whole(columns)))
            block = layout.reshape(b, block, [*rows, *columns])
            yield elementwise.convert(b, block, element_of(given[j]))


def _block(argument: Any, rows: Sequence[Iterator[ir.Value]]) -> Any:
    """A result's derivative by an argument. Each part of the result has a row of real blocks."""
    element, count = element_type(argument).part, 1 + is_complex(argument)
    blocks = [[wrap(next(row), element) for _ in range(count)] for row in rows]
    if len(rows) == 2:
        return from_parts(blocks[0][0], blocks[1][0])
    return from_parts(blocks[0][0], -blocks[0][1]) if count == 2 else blocks[0][0]


@traces(Jacobian)
def _jacobian(program: Jacobian, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    b, chosen = current().b, Chosen(program.argnums, args, kwargs)

    def call(values: Any, others: Any) -> Any:
        found = chosen.call(program.function, values, others)
        if program.has_aux and isinstance(found, tuple | list) and len(found) == 2:
            return fixed_tree(found[0], "the result"), found[1]
        return fixed_tree(found, "the result")

    inputs = fixed_tree(chosen.values, "an argument")
    outlined = derivatives.outline_floats(
        program.function, call, inputs, chosen.others, program.has_aux
    )
    value, inputs = outlined.output[0], outlined.inputs
    require_complex(inputs, "a Jacobian")
    kinds = {dtype_of(leaf).kind for leaf in trees.leaves(value) if is_numeric(leaf)}
    if not kinds or not kinds <= {"f", "c"}:
        raise CompileError(
            "a Jacobian needs a function that returns floating-point numbers, and no others",
            "return the others as auxiliary data, with `has_aux=True`",
        )
    if program.holomorphic:
        conjugation.check_holomorphic(outlined.input_aval, outlined.output_aval.parts[0])
    elif "c" in kinds and any(conjugation.imaginary(outlined.input_aval)):
        raise CompileError(
            "a complex function of complex arguments has a Jacobian only if it is holomorphic",
            "pass `holomorphic=True` if it is; otherwise differentiate by the real and imaginary "
            "parts, or use `lg.jvp` or `lg.vjp`",
        )
    shapes = [describe(outlined.types[k]).shape for k in outlined.floats]
    outputs, aux = [list(shape) for shape in shapes], None
    silent = replace(outlined, function=output.silenced(outlined.function))
    has_effects = outlined.threaded or silent.function is not outlined.function
    has_flags = any(k is not None for k in outlined.flags)
    if program.has_aux or has_effects or has_flags or any(None in shape for shape in shapes):
        results = functions.inline(b, outlined.function, outlined.operands)
        outputs = [tensor.extents(b, results[k]) for k in outlined.floats]
        rebuilt, aux = outlined.rebuild(results)
        value = rebuilt if has_flags else value
        outlined.advance(results)
    blocks = _blocks(program, silent, outputs)

    def by_inputs(leaf: Any) -> Any:
        if not is_numeric(leaf):
            return leaf
        rows = [
            iter([*itertools.islice(blocks, outlined.count)]) for _ in range(1 + is_complex(leaf))
        ]
        flag = real_flag(leaf)
        found = trees.map_leaves(
            lambda x: flagged(_block(x, rows), flag) if is_numeric(x) else x, inputs
        )
        return chosen.arrange(found)

    jacobian = current().register(trees.map_leaves(by_inputs, value))
    return (jacobian, aux) if program.has_aux else jacobian
