"""The pass that reads a large matrix once for sums along both of its axes."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import F64
from loopgrad.ir import affine, control, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import describe, element_of, info
from loopgrad.ops import elementwise
from loopgrad.transforms.simplify import simplify

_BLOCK_BYTES = 256 << 10  # A block stays in the second cache.
_ROW_GROUP = 4  # A register tile has this many rows.


class _Step(NamedTuple):
    op: ir.Operation
    work: generic.Generic
    rows: int
    """The dimension that runs over the matrix's rows."""


def _is_pointwise(parsed: generic.Parsed) -> bool:
    """Whether it can be cut along any dimension, by slicing its inputs."""
    exprs = (expr for _, access in parsed.generic.inputs for expr in access)
    has_positions = any(op.name == "linalg.index" for op in parsed.code)
    is_plain = all(expr.plain is not None or not expr.terms for expr in exprs)
    return is_plain and not (has_positions or parsed.gathers)


def _untransposed(b: Builder, source: generic.Input) -> generic.Input:
    value, access = source
    if (op := walk.definer(value, "linalg.generic")) is not None:
        parsed = generic.parse(b, op)
        if not parsed.generic.kind and parsed.arguments == [parsed.term]:
            ((value, inner),) = parsed.generic.inputs
            return value, affine.compose(inner, access)
    return source


def _passes_over(b: Builder, matrix: ir.Value) -> list[_Step]:
    """The sums along either axis of a matrix."""
    users = [user for user, _ in walk.uses(matrix) if user.name == "linalg.generic"]
    users += [user for op in users for user, _ in walk.uses(op.result) if user.name == op.name]
    found = []
    for op in dict.fromkeys(users):
        parsed = generic.parse(b, op)
        work = replace(parsed.generic, inputs=[_untransposed(b, x) for x in parsed.generic.inputs])
        if (
            work.kind == "add"
            and element_of(op.result).is_float
            and work.rank == work.reductions == 1
        ):
            for rows in (0, 1):
                access = affine.access([rows, 1 - rows])
                is_whole = work.extents[rows] == info(matrix).shape[0]
                if (
                    (matrix, access) in work.inputs
                    and is_whole
                    and _is_pointwise(replace(parsed, generic=work))
                ):
                    found.append(_Step(op, work, rows))
    return found


def _between(
    b: Builder, first: _Step, last: _Step
) -> tuple[list[_Step], list[ir.Operation]] | None:
    """The element-wise steps that lead from one sum to the other, and the ops that must wait."""
    code = walk.ops(first.op.block)
    later, waiting = {first.op.result}, []
    for op in code[code.index(first.op) + 1 : code.index(last.op)]:
        if not later.isdisjoint(walk.reads(op)):
            later.update(walk.results(op))
            waiting.append(op)
    needed, steps = later.intersection(walk.reads(last.op)), list[_Step]()
    for op in reversed(waiting):
        if not traits.is_effect_free(op):
            return None
        if not needed.isdisjoint(walk.results(op)):
            if op.name != "linalg.generic" or not _is_pointwise(parsed := generic.parse(b, op)):
                return None
            steps.insert(0, _Step(op, parsed.generic, 0))
            needed |= later.intersection(walk.reads(op))
    for _, work, rows in (*steps, last):
        own = [access for value, access in work.inputs if value in later]
        if work.init in later or any(access != (affine.dim(rows),) for access in own):
            return None
    if any(list(step.work.extents) != first.work.extents[:1] or step.work.kind for step in steps):
        return None
    if needed and first.rows:  # The first sum is complete only after the last block.
        return None
    return steps, [op for op in waiting if needed.isdisjoint(walk.results(op))]


def _on_block(
    b: Builder, step: _Step, rows: tensor.Range, parts: dict[ir.Value, ir.Value]
) -> ir.Value:
    """A step for some rows. A sum along the rows starts from zero."""

    def part(value: ir.Value, access: affine.Access) -> ir.Value:
        if value in parts or step.rows not in affine.dimensions(access):
            return parts.get(value, value)
        whole = zip(access, tensor.whole(tensor.extents(b, value)), strict=True)
        window = tuple(rows if expr.plain == step.rows else each for expr, each in whole)
        return tensor.extract_slice(b, value, window)

    work, b.location = step.work, step.op.location
    extents = [rows.size if d == step.rows else n for d, n in enumerate(work.extents)]
    inputs = [(part(value, access), access) for value, access in work.inputs]
    init = None if work.init is None or step.rows else part(work.init, affine.identity(1))
    return generic.emit(b, replace(work, extents=extents, inputs=inputs, init=init))


def _interleave(b: Builder, steps: list[_Step], height: int, size: int) -> list[ir.Value]:
    """The steps' results. The totals of the blocks are added in f64."""

    def block(start: Index, count: int, carried: list[ir.Value]) -> list[ir.Value]:
        rows, parts, found = tensor.Range(start, count), dict[ir.Value, ir.Value](), []
        for step, whole in zip(steps, carried, strict=True):
            part = parts[step.op.result] = _on_block(b, step, rows, parts)
            if step.rows:
                found.append(elementwise.alike(b, add, whole, part))
            else:
                found.append(tensor.insert_slice(b, part, whole, (rows,)))
        return found

    def add(total: ir.Value, term: ir.Value) -> ir.Value:
        return b.arith("addf", total, b.convert(term, F64))

    def start(step: _Step) -> ir.Value:
        if step.rows and step.work.init is not None:
            return elementwise.convert(b, step.work.init, F64)
        return tensor.empty(b, [height], element_of(step.op.result))

    count, rest = divmod(height, size)
    found = control.loop(
        b, (0, count, 1), [*map(start, steps)], lambda k, xs: block(b.index.mul(k, size), size, xs)
    )
    found = block(height - rest, rest, found) if rest else found
    pairs = zip(steps, found, strict=True)
    return [elementwise.convert(b, x, element_of(step.op.result)) for step, x in pairs]


def _share(b: Builder, matrix: ir.Value) -> bool:
    """Interleave one pair of sums, if there is one."""
    height = info(matrix).shape[0] or 1
    group_bytes = info(matrix).bytes() // height * _ROW_GROUP
    size = _ROW_GROUP * max(1, _BLOCK_BYTES // group_bytes)
    sums = _passes_over(b, matrix) if group_bytes <= 2 * _BLOCK_BYTES and size < height else []
    for first, last in itertools.permutations(sums, 2):
        if first.rows == last.rows or first.op.block != last.op.block:
            continue
        if first.op.is_before_in_block(last.op) and (found := _between(b, first, last)):
            steps = [first, *found[0], last]
            with b.before(last.op):
                results = _interleave(b, steps, height, size)
                for op in found[1]:
                    b.move(op)
            for step, value in reversed(list(zip(steps, results, strict=True))):
                b.replace(step.op, [value])
            return True
    return False


class ShareRowBlocks(Pass):
    """Compute `A @ x` and `y @ A` in one loop over blocks of rows, which stay in the cache.

    `y` may be an element-wise function of `A @ x`, as it is in the gradient of a regression. The
    loop's iterations are independent, so later passes share them among threads.
    """

    name = "share-row-blocks"
    cache_bytes: int = option(16 << 20, "a matrix up to this size stays in a cache anyway")

    def _is_large(self, type_: ir.Type) -> bool:
        found = describe(type_)
        is_matrix = found.kind == "tensor" and len(found.shape) == 2 and found.is_static
        return is_matrix and found.bytes() > self.cache_bytes

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            if not any(map(self._is_large, walk.types_under(function))):
                continue
            entry = walk.body(function)
            read = (x for op in walk.find(entry, "linalg.generic") for x in walk.operands(op))
            matrices = [x for x in dict.fromkeys(read) if self._is_large(x.type)]
            with Builder(entry, function.location) as b:
                is_changed = [_share(b, matrix) for matrix in matrices]
            if any(is_changed):
                simplify(function)
