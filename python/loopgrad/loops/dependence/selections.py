"""Scalars that keep one iteration's value: the best so far, what goes with it, or the latest."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from loopgrad.ir import traits, walk
from loopgrad.ir.types import info
from loopgrad.loops.dependence.accesses import merged, passed_to
from loopgrad.loops.dependence.forms import Forms, alternatives

# For each ordering predicate of arith: whether the left operand is the greater, and strictly so.
_ORDERS = {
    "arith.cmpf": {2: (True, True), 3: (True, False), 4: (False, True), 5: (False, False)},
    "arith.cmpi": {4: (True, True), 5: (True, False), 2: (False, True), 3: (False, False)},
}


class Kept(NamedTuple):
    """A carried scalar that is only passed on, replaced or compared."""

    states: set[ir.Value]
    """The values that may still be the one that the iteration started with."""
    comparisons: list[tuple[ir.Operation, int]]
    last: ir.Value


class Selection(NamedTuple):
    is_greatest: bool
    keeps_first: bool
    """Whether a candidate that only equals the best so far is passed over."""
    followers: list[int]
    """The carried values that are replaced exactly when this one is."""


def kept(loop: ir.Operation, number: int) -> Kept | None:
    block = walk.body(loop)
    end, pending = walk.terminator(block), [block.arguments[number + 1]]
    found = Kept(set(pending), [], end.operands[number])
    if info(pending[0]).kind != "scalar":
        return None
    for value in pending:
        for op, k in walk.uses(value):
            if op.name in _ORDERS:
                found.comparisons.append((op, k))
            elif op == end:
                if k != number:
                    return None
            elif targets := passed_to(op, k):
                pending += [x for x in targets if x not in found.states]
                found.states.update(targets)
            else:
                return None
    return found


def _deciders(forms: Forms, comparison: ir.Operation, test: ir.Value) -> list[ir.Operation]:
    """The ops that use a comparison, alone or in a conjunction."""
    found = []
    for op, k in walk.uses(test):
        conjunction = op.result if op.name == "arith.andi" else None
        if op.name in ("scf.yield", "arith.select") and len(targets := passed_to(op, k)) == 1:
            arms = alternatives(targets[0])
            if any(walk.constant(x) is False for x in arms):
                conjunction = targets[0]
        is_choice = op.name in ("arith.select", "scf.if") and not k
        if is_choice and len(op.results) == 1 and _cannot_fail(forms, op, comparison):
            if walk.constant(alternatives(op.result)[1]) is False:
                conjunction = op.result
        if conjunction is not None:
            found += _deciders(forms, comparison, conjunction)
        else:
            found.append(op if is_choice else comparison)
    return found


def _cannot_fail(forms: Forms, op: ir.Operation, comparison: ir.Operation) -> bool:
    """Whether a branch only computes, and repeats checks that were made before a comparison.

    A partial result takes the branch more often than the whole loop does.
    """
    passed = [
        check.operands[0]
        for outer in (comparison, *walk.enclosing(comparison))
        for check in walk.ops(outer.block)
        if check.name in traits.CHECKS and check.is_before_in_block(outer)
    ]
    return all(
        any(forms.are_same(inner.operands[0], known) for known in passed)
        if inner.name in traits.CHECKS
        else inner.name in ("scf.yield", "scf.if", "linalg.yield") or traits.is_effect_free(inner)
        for block in walk.blocks(op)
        for inner in walk.nested(block)
    )


def _in_step(leader: Kept, other: Kept) -> bool:
    """Whether two values are replaced at the same places, and pass through the same choices."""
    pairs = [(leader.last, other.last)]
    for x, y in pairs:
        if (x in leader.states) != (y in other.states):
            return False
        if x not in leader.states:
            continue
        ours, theirs = (walk.definer(z) or z.owner.owner.operation for z in (x, y))
        if ours.name == theirs.name == "arith.select":
            if ours.operands[0] != theirs.operands[0]:
                return False
        elif ours != theirs or walk.block_of(x) != walk.block_of(y):
            return False
        if walk.block_of(x) == walk.block_of(leader.last) and walk.definer(x) is None:
            continue  # These are the loop's own arguments.
        for (p, j), (q, k) in zip(merged(x), merged(y), strict=True):
            if (pair := (p.operands[j], q.operands[k])) not in pairs:
                pairs.append(pair)
    return True


def selection(forms: Forms, number: int, scalars: dict[int, Kept]) -> Selection | None:
    """How a value is the best of some candidates, as in `if d < best: best = d; nearest = j`."""
    leader = scalars[number]
    followers = [k for k, x in scalars.items() if not x.comparisons and _in_step(leader, x)]
    allowed = leader.states.union(*(scalars[k].states for k in followers))
    orders, replacements = set(), set()
    for test, side in leader.comparisons:
        best, candidate = test.operands[side], test.operands[1 - side]
        order = _ORDERS[test.name].get(test.attributes["predicate"].value)
        if order is None or candidate in leader.states:
            return None
        orders.add((order[0] == bool(side), order[1]))
        for op in _deciders(forms, test, test.result):
            if not allowed.issuperset(walk.results(op)) or not _cannot_fail(forms, op, test):
                return None
            for result in leader.states.intersection(walk.results(op)):
                taken, otherwise = alternatives(result)
                if otherwise != best or not forms.are_same(taken, candidate):
                    return None
                replacements.add(result)
    for state in leader.states - replacements:
        is_argument = walk.definer(state) is None and state.owner == walk.block_of(leader.last)
        if not is_argument and any(op.operands[k] not in leader.states for op, k in merged(state)):
            return None
    if len(orders) != 1 or leader.last not in leader.states:
        return None
    return Selection(*orders.pop(), followers)
