"""Building and reshaping the loops and branches of the scf dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import scalar_type

Values = list[ir.Value]

LOOPS = ("scf.for", "scf.while")
STRUCTURED = (*LOOPS, "scf.if")


def close(b: Builder, block: ir.Block, values: Sequence[ir.Value], name: str = "scf.yield") -> None:
    with b.at(block):
        b.op(name, values)


def for_op(
    b: Builder, bounds: Sequence[Index], inits: Sequence[ir.Value], block: ir.Block
) -> ir.Operation:
    """An scf.for around a finished block. `bounds` are the lower, the upper and the step."""
    limits = [b.index.value(bound) for bound in bounds]
    return b.adopt("scf.for", [*limits, *inits], walk.types(inits), [block])


def while_op(b: Builder, inits: Sequence[ir.Value], test: ir.Block, body: ir.Block) -> ir.Operation:
    return b.adopt("scf.while", inits, walk.types(walk.arguments(body)), [test, body])


def if_op(b: Builder, condition: ir.Value, then: ir.Block, otherwise: ir.Block) -> ir.Operation:
    types = walk.types(walk.operands(walk.terminator(then)))
    return b.adopt("scf.if", [condition], types, [then, otherwise])


def loop(
    b: Builder,
    bounds: Sequence[Index],
    inits: Sequence[ir.Value],
    step: Callable[[ir.Value, Values], Sequence[ir.Value]],
) -> Values:
    """A counted loop whose body is `step(index, carried)`."""
    block = b.block([scalar_type(INDEX), *walk.types(inits)])
    index, *carried = walk.arguments(block)
    b.index.assume(index, b.index.range(bounds[0])[0], b.index.range(bounds[1])[1] - 1)
    with b.at(block):
        b.op("scf.yield", step(index, carried))
    return walk.results(for_op(b, bounds, inits, block))


def repeat(
    b: Builder,
    inits: Sequence[ir.Value],
    step: Callable[[Values], tuple[ir.Value, Sequence[ir.Value]]],
) -> Values:
    """A loop that runs at least once. `step(carried)` returns a condition and the next values."""
    first, again = (b.block(walk.types(inits)) for _ in range(2))
    with b.at(first):
        goes_on, passed = step(walk.arguments(first))
        b.op("scf.condition", [goes_on, *passed])
    close(b, again, walk.arguments(again))
    return walk.results(while_op(b, inits, first, again))


def branch(
    b: Builder,
    condition: ir.Value,
    then: Callable[[], Sequence[ir.Value] | None],
    otherwise: Callable[[], Sequence[ir.Value] | None] = list,
) -> Values:
    known = b.known(condition)
    if known is not None:
        return list((then if known else otherwise)() or ())
    blocks = b.block(), b.block()
    for block, code in zip(blocks, (then, otherwise), strict=True):
        with b.at(block):
            b.op("scf.yield", code() or ())
    return walk.results(if_op(b, condition, *blocks))


class Carry(NamedTuple):
    """A loop-carried value or a result of a branch: one position in the values that scf passes."""

    sources: list[tuple[ir.Operation, int]]
    """The operands that flow in: an operation and an operand number each."""
    targets: Values
    """The block arguments and results that they flow to."""


def carries(op: ir.Operation) -> list[Carry]:
    """The values that an scf op carries. A while lists those of its inputs, then of its results."""
    blocks, results = walk.blocks(op), walk.results(op)
    ends = [walk.terminator(block) for block in blocks]
    if op.name == "scf.if":
        return [Carry([(end, k) for end in ends], [result]) for k, result in enumerate(results)]
    first = walk.arguments(blocks[0])
    if op.name == "scf.for":
        return [
            Carry([(op, k + 3), (ends[0], k)], [first[k + 1], result])
            for k, result in enumerate(results)
        ]
    second = walk.arguments(blocks[1])
    return [Carry([(op, k), (ends[1], k)], [argument]) for k, argument in enumerate(first)] + [
        Carry([(ends[0], k + 1)], [second[k], result]) for k, result in enumerate(results)
    ]


def controls(op: ir.Operation) -> Values:
    """The values that decide how often a structured op's regions run."""
    if op.name == "scf.while":
        return [walk.terminator(walk.body(op)).operands[0]]
    return walk.operands(op)[: 3 if op.name == "scf.for" else 1]


def extend(
    b: Builder, op: ir.Operation, inits: Sequence[ir.Value], yields: Sequence[Sequence[ir.Value]]
) -> tuple[ir.Operation, Values]:
    """Replace a structured op by one that passes more values. Returns it and the new results.

    A loop's blocks must have their new arguments already. `yields` has a list for each block.
    """
    blocks, old = walk.blocks(op), walk.results(op)
    for block, more in zip(blocks, yields, strict=True):
        end = walk.terminator(block)
        with b.before(end):
            b.op(end.name, [*walk.operands(end), *more])
        b.discard(end)
    with b.before(op):
        types = walk.types([*old, *yields[0]])
        new = b.adopt(op.name, [*walk.operands(op), *inits], types, blocks)
    results = walk.results(new)
    b.replace(op, results[: len(old)])
    return new, results[len(old) :]


def count_trips(b: Builder, op: ir.Operation) -> tuple[ir.Value, ir.Operation]:
    """Give a while loop one more carried value, which counts the runs of its second block.

    Returns that count as the first block sees it, and the new op.
    """
    first, second = (
        block.add_argument(scalar_type(INDEX), op.location) for block in walk.blocks(op)
    )
    with b.after(second):
        following = b.arith("addi", second, 1)
    return first, extend(b, op, [b.index.value(0)], [[first], [following]])[0]


def static_trips(op: ir.Operation) -> int | None:
    """The trip count of a counted loop with constant bounds."""
    if op.name != "scf.for":
        return None
    lower, upper, step = map(walk.constant, controls(op))
    if lower is None or upper is None or step is None:
        return None
    return max(0, -int((lower - upper) // step))
