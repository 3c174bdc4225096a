"""Rewrites that come before differentiation, so that the rules meet fewer cases."""

from __future__ import annotations

from collections.abc import Set

from mlir import ir

from loopgrad.autodiff.arrays import gathers, products
from loopgrad.dtypes import INDEX
from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tape, scalar_type


def _is_in_branch_of(op: ir.Operation, block: ir.Block) -> bool:
    """Whether an op is nested in a block through branches only."""
    parent = op.parent.operation
    return parent.name == "scf.if" and (parent.block == block or _is_in_branch_of(parent, block))


def sink_reshapes(b: Builder, block: ir.Block) -> None:
    """Give each branch its own copy of the reshapes that it reads.

    It then captures a tensor under one shape, and needs one cotangent for it. A reshape can be a
    copy, so none moves into a loop.
    """
    for op in reversed(walk.find(block, *tensor.RESHAPES)):
        for user, number in walk.uses(op.result):
            if _is_in_branch_of(user, op.block):
                with b.before(user):
                    user.operands[number] = b.clone(op, {}).result


def _with_rules(
    b: Builder, op: ir.Operation, active: Set[ir.Value], is_reverse: bool
) -> ir.Value | None:
    """A generic's result in a form that has rules, or None if it has that form."""
    parsed = generic.parse(b, op)
    work = parsed.generic
    if not (is_reverse and gathers.samples_state(parsed, active)):
        if is_reverse and work.kind == "mul" and products.is_long(work, op.result):
            return products.from_one(b, work)
        if work.kind != "mul" and not (work.kind in ("max", "min") and work.init in active):
            return None
    return generic.as_loops(b, work, element_of(op.result))


def expand_into_loops(
    b: Builder, block: ir.Block, active: Set[ir.Value], *, is_reverse: bool = False
) -> bool:
    """Turn into loops the active generics that have no rule, and say whether anything changed.

    Those are products, and extrema with an active start. Reverse mode has a rule for long products,
    and none for a gather of a few elements from the state of a loop.
    """
    changed = False
    products.close_shortcuts(b, block)
    for op in walk.find(block, "linalg.generic"):
        if op.result in active:
            with b.before(op):
                if (found := _with_rules(b, op, active, is_reverse)) is not None:
                    b.replace(op, [found])
                    changed = True
    return changed


def _next_or_last(
    b: Builder, goes_on: ir.Value, second: ir.Block, results: list[ir.Value]
) -> tuple[list[ir.Value], list[int]]:
    """A while loop's next inputs, or else its results. Also returns the position of each result.

    Inputs and results share carried values. Otherwise the second block could not update an array
    in place.
    """
    types, places = walk.types(walk.operands(walk.terminator(second))), []
    count = len(types)
    for value in results:
        free = (k for k, type_ in enumerate(types) if type_ == value.type and k not in places)
        places.append(next(free, len(types)))
        types += [value.type] * (places[-1] == len(types))
    last = dict(zip(places, results, strict=True))
    carries = control.branch(
        b,
        goes_on,
        lambda: [*b.splice(second, results), *(tensor.blank(b, t) for t in types[count:])],
        lambda: [last[k] if k in last else tensor.blank(b, t) for k, t in enumerate(types)],
    )
    return carries, places


def as_steps(b: Builder, op: ir.Operation) -> ir.Block:
    """Rebuild a while loop with all its code in the first block, and a final step counter."""
    (first, second), inits = walk.blocks(op), walk.operands(op)
    block = b.block(walk.types(inits))
    with b.at(block):
        goes_on, *results = b.splice(first, walk.arguments(block))
        if len(second.operations) == 1:
            carries = b.splice(second, results)
            carries += [value for value in dict.fromkeys(results) if value not in carries]
            places = list(map(carries.index, results))
        else:
            carries, places = _next_or_last(b, goes_on, second, results)
        others = carries[len(inits) :]
        for value in others:
            block.add_argument(value.type, op.location)
        carries.append(b.arith("addi", block.add_argument(scalar_type(INDEX), op.location), 1))
        b.op("scf.condition", [goes_on, *carries])
    again = b.block(walk.types(carries))
    control.close(b, again, walk.arguments(again))
    starts = [*inits, *(tensor.blank(b, value.type) for value in others), b.index.value(0)]
    made = control.while_op(b, starts, block, again)
    b.replace(op, [made.results[k] for k in places])
    return block


def count_steps(function: ir.Operation) -> dict[ir.Block, int]:
    """Make each while loop a run of whole steps, which can stop and resume between any two.

    Returns each loop's first block, with the position of its step counter. A loop that carries
    tapes is left as it is.
    """
    found = {}
    loops = walk.find(walk.body(function), "scf.while")
    with Builder(walk.body(function), function.location) as b:
        for op in reversed(loops):
            if not any(map(is_tape, (*walk.operands(op), *walk.results(op)))):
                with b.before(op):
                    block = as_steps(b, op)
                found[block] = len(block.arguments) - 1
    return found
