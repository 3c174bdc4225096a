"""Adding the products of several iterations at once, in loops that cannot stack all their factors.

The factors wait in buffers of a fixed number of rows. One product empties those when they are full,
and another after the loop. So the memory does not depend on the trip count, and the segments of a
replayed loop can be of any length.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mlir import ir

from loopgrad.fusion import sums
from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info
from loopgrad.loops.dependence.accesses import merged, passed_to
from loopgrad.ops import layout

_LEAST_ROWS, _MOST_ROWS = 4, 64
_SMALL = 64 << 10
"""The bytes that buffers may always take. Beyond that, they take no more than twice the sums."""


class _Product(NamedTuple):
    addition: ir.Operation
    position: int
    """The number of the operand that is the sum."""
    work: generic.Generic
    passed: int
    """The number of the sum among the operands of its block's terminator."""
    result: int
    """The number of the sum among the results of the outermost loop."""


def _cycle(b: Builder, start: ir.Value, loop: ir.Operation) -> set[ir.Value] | None:
    """The states of a sum up to its result, if nothing in a loop does more than add to it."""
    states = [start]
    for value in states:
        if value in walk.results(loop):
            continue
        if len(users := walk.uses(value)) != 1:
            return None
        ((user, k),) = users
        owner = user.parent.operation if user.name in ("scf.yield", "scf.condition") else user
        if owner.name in control.LOOPS:
            states += [x for x in passed_to(user, k) if x not in states]
        elif sums.adds_to(b, user, value):
            states += [user.result] * (user.result not in states)
        else:
            return None
    sources = (user.operands[k] for value in states for user, k in merged(value) if user != loop)
    is_closed = set(states).issuperset(sources)
    return set(states) if is_closed and len(set(states) & set(walk.results(loop))) == 1 else None


def _nests(op: ir.Operation) -> list[ir.Operation]:
    """The loop that an op is in, and the while loops right around it, such as a budget's."""
    found: list[ir.Operation] = []
    for outer in walk.enclosing(op):
        if outer.name != "scf.while" and (found or outer.name != "scf.for"):
            break
        found.append(outer)
    return found


def _find(b: Builder, op: ir.Operation) -> tuple[ir.Operation, _Product] | None:
    """The product that a generic adds, and the outermost loop that can wait for it."""
    for loop in reversed(_nests(op)):
        if (states := _cycle(b, op.result, loop)) is None:
            continue
        position = next((k for k, x in enumerate(walk.operands(op)) if x in states), None)
        if position is None:
            continue
        if work := sums.term(b, op, position, partial(walk.is_inside, op=loop)):
            ends = walk.operands(walk.terminator(op.block)), walk.results(loop)
            passed, result = ([x in states for x in each].index(True) for each in ends)
            return loop, _Product(op, position, work, passed, result)
    return None


def _carry(
    b: Builder,
    block: ir.Block,
    outermost: ir.Operation,
    starts: list[ir.Value],
    given: list[ir.Value],
    passed: list[ir.Value],
) -> tuple[ir.Operation, list[ir.Value]]:
    """Carry values from `starts` through all loops around a block, and give the last of each.

    The block has the arguments `given` for them already, and yields `passed`.
    """
    loop = block.owner.operation

    def arguments(of: ir.Block) -> list[ir.Value]:
        return [of.add_argument(x.type, loop.location) for x in given]

    yields = [passed if each == block else arguments(each) for each in walk.blocks(loop)]
    if loop == outermost:
        return control.extend(b, loop, starts, yields)
    outer, inits = loop.block, arguments(loop.block)
    return _carry(b, outer, outermost, starts, inits, control.extend(b, loop, inits, yields)[1])


def _buffer(b: Builder, block: ir.Block, loop: ir.Operation, products: list[_Product]) -> None:
    inputs = (value for each in products for value, _ in each.work.inputs)
    factors = [value for value in dict.fromkeys(inputs) if walk.is_inside(value, loop)]
    room = max(_SMALL, 2 * sum(info(each.addition.result).bytes() for each in products))
    rows = min(_MOST_ROWS, room // sum(info(x).bytes() for x in factors))
    if rows < _LEAST_ROWS or (control.static_trips(loop) or _MOST_ROWS) < rows:
        return
    rows = 1 << (rows.bit_length() - 1)

    def emptied(
        totals: dict[int, ir.Value], numbers: list[int], buffers: list[ir.Value], count: Index
    ) -> list[ir.Value]:
        stacks = {}
        for x, buffer in zip(factors, buffers, strict=True):
            window = tensor.whole([count, *tensor.extents(b, x)])
            stacks[x] = tensor.extract_slice(b, buffer, window), 0
        for k, each in zip(numbers, products, strict=True):
            work = sums.batched(each.work, each.work.rank, count, stacks.get)
            b.location = each.addition.location
            added = replace(work, kind="add", reductions=work.reductions + 1, init=totals[k])
            totals[k] = generic.emit(b, added)
        return list(totals.values())

    with b.before(loop):
        blanks = [tensor.empty(b, [rows, *tensor.extents(b, x)], element_of(x)) for x in factors]
    starts = [b.index.value(0), *blanks]
    count, *given = (block.add_argument(x.type, loop.location) for x in starts)
    buffers, end = [], walk.terminator(block)
    for each in products:  # The op stays, dead: the product's body is still to be copied from it.
        each.addition.result.replace_all_uses_with(each.addition.operands[each.position])
    with b.before(products[-1].addition):
        for x, buffer in zip(factors, given, strict=True):
            window = (tensor.Range(count), *tensor.whole(tensor.extents(b, x)))
            buffers.append(layout.write(b, buffer, window, x))
    with b.before(end):
        numbers, filled = [each.passed for each in products], b.arith("addi", count, 1)
        totals, is_full = {k: end.operands[k] for k in numbers}, b.compare("eq", filled, rows)
        found = control.branch(
            b,
            is_full,
            lambda: emptied(dict(totals), numbers, buffers, rows),
            lambda: list(totals.values()),
        )
        for k, total in zip(totals, found, strict=True):
            end.operands[k] = total
        passed = [b.select(is_full, 0, filled), *buffers]
    loop, (left, *buffers) = _carry(b, block, loop, starts, [count, *given], passed)
    numbers = [each.result for each in products]
    totals = {k: loop.results[k] for k in numbers}
    users = [walk.uses(total) for total in totals.values()]
    with b.after(left):
        b.location = loop.location
        found = control.branch(
            b,
            b.compare("gt", left, 0),
            lambda: emptied(dict(totals), numbers, buffers, left),
            lambda: list(totals.values()),
        )
    for total, uses in zip(found, users, strict=True):
        for user, position in uses:
            user.operands[position] = total


def buffer_sums(b: Builder, block: ir.Block) -> None:
    """Batch the sums of products in one block of a loop."""
    groups: dict[ir.Operation, list[_Product]] = defaultdict(list)
    for op in walk.ops(block):
        is_large = op.name == "linalg.generic" and info(op.result).size() >= sums.MIN_ELEMENTS
        if is_large and len(op.operands) > 2 and (found := _find(b, op)):
            groups[found[0]].append(found[1])
    if groups:
        _buffer(b, block, *max(groups.items(), key=lambda group: len(group[1])))
