"""The reads and writes of a tensor that a loop carries."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, control, tensor, walk
from loopgrad.ir.types import shape_of
from loopgrad.loops.dependence.forms import Forms, depth_of, next_value
from loopgrad.loops.dependence.polynomials import Polynomial


class Access(NamedTuple):
    op: ir.Operation
    version: ir.Value
    """The tensor that it reads, or inserts into."""
    is_write: bool
    subscripts: tuple[Polynomial, ...]
    """One for each axis. Where it touches many elements, an atom of its own runs over them."""


def merged(value: ir.Value) -> list[tuple[ir.Operation, int]]:
    """The operands that a select, a branch or a loop passes on as this value."""
    op = walk.definer(value) or value.owner.owner.operation
    if op.name == "arith.select":
        return [(op, 1), (op, 2)]
    if op.name not in control.STRUCTURED:
        return []
    return next((each.sources for each in control.carries(op) if value in each.targets), [])


def passed_to(op: ir.Operation, number: int) -> list[ir.Value]:
    """The inverse of `merged`: the values that an operand is passed on as."""
    if op.name == "arith.select":
        return [op.result] if number else []
    owner = op.parent.operation if op.name in ("scf.yield", "scf.condition") else op
    if owner.name not in control.STRUCTURED:
        return []
    return next((x.targets for x in control.carries(owner) if (op, number) in x.sources), [])


def versions(loop: ir.Operation, number: int) -> list[ir.Value] | None:
    """The states of a carried tensor in an iteration. None unless insertions alone change it."""
    block = walk.body(loop)
    first = block.arguments[number + (loop.name == "scf.for")]
    if (last := next_value(first)) is None:
        return None
    found, pending = dict.fromkeys([first]), [last]
    while pending:
        if (value := pending.pop()) in found:
            continue
        found[value], op = None, walk.definer(value)
        if op is not None and op.name in (*tensor.INSERTIONS, "tensor.cast"):
            sources = [op.operands[op.name != "tensor.cast"]]
        elif op is None and value.owner == block:
            return None
        else:
            sources = [user.operands[k] for user, k in merged(value)]
        if not sources or not walk.is_inside(value, loop):
            return None
        pending += sources
    return list(found)


def subscripts(forms: Forms, op: ir.Operation, number: int) -> tuple[Polynomial, ...]:
    """The elements of one of its operands that an op touches."""
    value, depth = op.operands[number], depth_of(op) + 1
    is_target = number == 1 and op.name in tensor.INSERTIONS
    if op.name == "tensor.extract" or (is_target and op.name == "tensor.insert"):
        return tuple(map(forms.of, walk.operands(op)[number + 1 :]))
    if op.name == "tensor.extract_slice" or is_target:
        return tuple(
            forms.of(start)
            if size is None
            else forms.of(start) + forms.counter(depth, forms.of(size)) * forms.of(step)
            for start, size, step in tensor.window_of(op)
        )
    maps = op.name == "linalg.generic" and affine.from_attribute(op.attributes["indexing_maps"])
    if not maps:
        return _whole(forms, op, value)
    sizes = {
        expr.plain: (operand, axis)
        for operand, access in zip(walk.operands(op), maps, strict=True)
        for axis, expr in enumerate(access)
    }
    point = {
        d: forms.counter(depth, forms.extent(*sizes[d])) for d in affine.dimensions(maps[number])
    }
    return tuple(
        sum((point[d] * factor for d, factor in expr.terms), forms.of(expr.offset))
        for expr in maps[number]
    )


def accesses(forms: Forms, loop: ir.Operation, number: int) -> list[Access] | None:
    """All that an iteration does to a carried tensor. None unless insertions alone change it."""
    if (states := versions(loop, number)) is None:
        return None
    known, end, found = set(states), walk.terminator(walk.body(loop)), []
    for version in states:
        for op, k in walk.uses(version):
            if op.name == "tensor.dim" or (op == end and k == number):
                continue
            if op.name in tensor.INSERTIONS and k == 1 and op.result in known:
                found.append(Access(op, version, True, subscripts(forms, op, k)))
                continue
            targets = [op.result] if op.name == "tensor.cast" else passed_to(op, k)
            used = [x for x in targets if x in known or walk.uses(x)]
            if op != end and targets and known.issuperset(used):
                continue
            # An insertion that leads elsewhere makes a copy, and so reads every element.
            is_copy = op.name in tensor.INSERTIONS
            touched = _whole(forms, op, version) if is_copy else subscripts(forms, op, k)
            found.append(Access(op, version, False, touched))
    return found


def _whole(forms: Forms, op: ir.Operation, value: ir.Value) -> tuple[Polynomial, ...]:
    axes = range(len(shape_of(value)))
    return tuple(forms.counter(depth_of(op) + 1, forms.extent(value, axis)) for axis in axes)
