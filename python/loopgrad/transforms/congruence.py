"""Optimistic value numbering, for congruent values that CSE misses.

The usual case is an `scf.for` that carries one value twice. That arises in a second derivative,
which stores again much of what the first derivative has stored.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from mlir import ir

from loopgrad.ir import control, traits, walk

_Pairs = list[tuple[ir.Value, ir.Value]]
"""Redundant values, each with the congruent value that replaces it."""


def _leaders(keys: Sequence[Hashable]) -> list[int]:
    """For each key, the position of the first that equals it."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, k) for k, key in enumerate(keys)]


def _congruent_carried_values(loop: ir.Operation) -> _Pairs:
    """Assume that carried values with equal initial values are congruent, and refine that."""
    leaders = _leaders(walk.operands(loop)[3:])
    if len(set(leaders)) == len(leaders):
        return []
    carried = walk.arguments(walk.body(loop))[1:]
    *code, end = walk.ops(walk.body(loop))
    pure_ops = [
        (
            op.result,
            walk.operands(op),
            (op.name, op.result.type, *(op.attributes[k] for k in op.attributes)),
        )
        for op in code
        if traits.is_arithmetic(name := op.name) or name.startswith("tensor.")
        if len(op.results) == 1
    ]
    while True:
        representative = {value: carried[k] for value, k in zip(carried, leaders, strict=True)}
        seen: dict[Hashable, ir.Value] = {}
        for result, operands, kind in pure_ops:
            representative[result] = seen.setdefault(
                (kind, *(representative.get(x, x) for x in operands)), result
            )
        yielded = (representative.get(x, x) for x in walk.operands(end))
        refined = _leaders(list(zip(leaders, yielded, strict=True)))
        if refined == leaders:
            break
        leaders = refined
    lists = carried, walk.results(loop)
    return [(values[n], values[k]) for values in lists for n, k in enumerate(leaders) if n != k]


def _congruent_index(op: ir.Operation) -> _Pairs:
    """`max(max(x, y), y)` and `x - (x - y)`, which reversing a reversed loop gives."""
    left, right = walk.operands(op)
    if op.name == "arith.maxsi":
        inner = walk.definer(left, op.name)
        return [(op.result, left)] if inner is not None and inner.operands[1] == right else []
    inner = walk.definer(right, op.name)
    if inner is None or inner.operands[0] != left:
        return []
    return [(op.result, inner.operands[1])]


_FINDERS = {
    "scf.for": _congruent_carried_values,
    "arith.maxsi": _congruent_index,
    "arith.subi": _congruent_index,
}


def merge_congruent_values(block: ir.Block) -> bool:
    """Replace each class of congruent values by its first. Returns whether anything changed."""
    changed = False
    for op in walk.ops(block):
        name = op.name
        for redundant, value in _FINDERS[name](op) if name in _FINDERS else ():
            changed = changed or bool(walk.uses(redundant))
            redundant.replace_all_uses_with(value)
        if name in control.STRUCTURED:
            for inner in walk.blocks(op):
                changed |= merge_congruent_values(inner)
    return changed
