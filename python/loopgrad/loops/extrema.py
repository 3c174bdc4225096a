"""Running extrema that are written with the new value first, as in `top = max(x, top)`.

Python's `max` gives its first argument unless the second is greater. So a NaN replaces such a
maximum, and the next value replaces the NaN, which makes the order matter. Without a NaN it is
`if top <= x: top = x`. The loop runs in that form, and again as it was written if it met a NaN.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, integer_attr, is_tensor
from loopgrad.loops.dependence import selections
from loopgrad.loops.dependence.accesses import accesses
from loopgrad.loops.dependence.roles import analyze
from loopgrad.loops.shadows import Shadow

_OPPOSITE = {2: 5, 5: 2, 3: 4, 4: 3}
"""For each ordering predicate of `arith.cmpf`, the one that differs wherever there is no NaN."""


def _invert(tests: list[ir.Operation]) -> None:
    """Turn some comparisons round, and swap what their selects choose. Twice, it does nothing."""
    for test in tests:
        test.attributes["predicate"] = integer_attr(_OPPOSITE[test.attributes["predicate"].value])
        for choice, _ in walk.uses(test.result):
            _, first, second = walk.operands(choice)
            choice.operands[1], choice.operands[2] = second, first


def _tests(kept: selections.Kept) -> list[ir.Operation]:
    """A scalar's comparisons, if each keeps it only where it holds, and only selects use them."""
    for test, side in kept.comparisons:
        uses = walk.uses(test.result)
        if test.attributes["predicate"].value not in _OPPOSITE:
            return []
        if any(op.name != "arith.select" or k for op, k in uses):
            return []
        if not any(op.operands[1] == test.operands[side] for op, _ in uses):
            return []
    return [test for test, _ in kept.comparisons]


def _is_worth_inverting(loop: ir.Operation, numbers: list[int], tests: list[ir.Operation]) -> bool:
    """A second run must not need a copy of a tensor that the first has overwritten."""
    _invert(tests)
    found = analyze(loop)
    _invert(tests)
    leaders = [found.roles[k] for k in numbers]
    if not all(role and role.kind in ("argmax", "argmin") for role in leaders):
        return False
    return found.is_independent and all(
        access.is_write
        for k, role in enumerate(found.roles)
        if role and role.kind == "disjoint"
        for access in accesses(found.forms, loop, k) or ()
    )


def _rewrite(b: Builder, loop: ir.Operation, extrema: list[int]) -> None:
    again, count = b.block(), len(loop.results)
    scalars = [k for k, x in enumerate(walk.results(loop)) if not is_tensor(x)]
    with b.at(again):
        copy = marks.as_fallback(b.clone(loop, {}))
        b.op("scf.yield", [copy.results[k] for k in scalars])

    def met_nan(value: ir.Value, shadow: Shadow) -> ir.Value:
        _, candidate, best = walk.operands(value.owner.operation)
        return b.either(shadow[best], b.compare("nan", candidate, candidate))

    for number in extrema:
        kept = selections.kept(loop, number)
        assert kept is not None
        _invert(tests := _tests(kept))
        choices = {op.result for test in tests for op, _ in walk.uses(test.result)}
        with b.before(loop):
            first = b.compare("nan", *[loop.operands[number + 3]] * 2)
        loop = Shadow(b, kept.states, met_nan, derived=choices).carry(loop, number, first)
    uses = [walk.uses(loop.results[k]) for k in scalars]
    with b.at(ir.InsertionPoint.after(loop)):
        b.location, (has_nan, *flags), usual = loop.location, walk.results(loop)[count:], b.block()
        for flag in flags:
            has_nan = b.either(has_nan, flag)
        control.close(b, usual, [loop.results[k] for k in scalars])
        chosen = walk.results(control.if_op(b, has_nan, again, usual))
    for value, users in zip(chosen, uses, strict=True):
        for user, operand in users:
            user.operands[operand] = value


def _rewrite_one(function: ir.Operation) -> bool:
    for loop in walk.find(walk.body(function), "scf.for"):
        extrema = {
            k: kept
            for k, result in enumerate(walk.results(loop))
            if info(result).is_float and (kept := selections.kept(loop, k)) and _tests(kept)
        }
        tests = [test for kept in extrema.values() for test in _tests(kept)]
        if tests and not marks.is_fallback(loop) and _is_worth_inverting(loop, [*extrema], tests):
            with Builder(walk.body(function), function.location) as b:
                _rewrite(b, loop, list(extrema))
            return True
    return False


def reorder_extrema(function: ir.Operation) -> bool:
    """Rewrite each loop that such extrema alone keep in order. Returns whether there was one."""
    count = 0
    while _rewrite_one(function):
        count += 1
    return count > 0
