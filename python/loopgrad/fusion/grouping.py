"""Grouping the stored generics of a block into kernels with several outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.fusion.inlining import Graph, Node
from loopgrad.ir import affine, control, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, dynamic
from loopgrad.ir.types import is_tensor

_LOOKBACK = 64  # How many steps back a kernel looks for another to fuse with.
_MAX_MEMBERS = 32
# A product with more results than this is tiled in registers, which unrolls its epilogue.
_SMALL_PRODUCT = 128


@dataclass(eq=False)
class Item:
    """A step of a block: an operation that stays, or the generics that become one kernel."""

    op: ir.Operation
    reads: set[ir.Value]
    writes: set[ir.Value]
    members: list[Node] = field(default_factory=list)
    """The kernel's stored generics. An op that stays has none."""
    leaves: set[generic.Input] = field(default_factory=set)
    """What the kernel reads from memory through indexing maps."""
    parallel: Sequence[Index] = ()
    """The extents of its parallel dimensions."""
    reduced: Sequence[Index] = ()
    """The extents of its reduced dimensions."""
    gathered: set[ir.Value] = field(default_factory=set)
    """The tensors that its body reads with `tensor.extract`."""
    is_costly: bool = False
    is_large_product: bool = False


def _kernel_item(graph: Graph, node: Node) -> Item:
    work = node.work
    leaves, is_costly = graph.expand(node)
    parallel, reduced = work.extents[: work.rank], work.extents[work.rank :]
    gathered = {op.operands[0] for op in node.parsed.code if op.name == "tensor.extract"}
    factors = sum(any(d >= work.rank for d in affine.dimensions(a)) for _, a in leaves)
    size = math.prod(n if isinstance(n, int) else _SMALL_PRODUCT + 1 for n in parallel)
    reads = {value for value, _ in leaves} | gathered | set(dynamic(work.extents))
    large = factors > 1 and size > _SMALL_PRODUCT
    return Item(
        node.op,
        reads,
        {node.op.result},
        [node],
        leaves,
        parallel,
        reduced,
        gathered,
        is_costly,
        large,
    )


def _can_fuse(b: Builder, first: Item, second: Item) -> bool:
    unrelated = second.reads.isdisjoint(first.reads) and second.reads.isdisjoint(first.writes)
    if not first.members or first.gathered or unrelated:
        return False
    if not b.index.equal(first.parallel, second.parallel):
        return False
    if len(first.members) + len(second.members) > _MAX_MEMBERS:
        return False
    own = affine.without_units(first.parallel)
    consumed = {(value, access) for value, access in second.leaves if value in first.writes}
    if any(access != own for _, access in consumed) or first.writes & second.gathered:
        return False
    large = first.is_large_product or second.is_large_product
    if first.reduced and second.reduced:
        if consumed or large or not b.index.equal(first.reduced, second.reduced):
            return False
    elif large and (first.is_costly or second.is_costly):
        return False
    if consumed:
        return True
    everything = affine.dimensions(affine.without_units([*first.parallel, *first.reduced]))
    return bool(first.reduced) == bool(second.reduced) and any(
        is_tensor(value) and affine.dimensions(access) == everything
        for value, access in first.leaves & second.leaves
    )


def _can_delay(item: Item, delayed: set[ir.Value]) -> bool:
    """Whether an item can run later. Delaying a small read of a large array could force a copy."""
    name = item.op.name
    if item.members:
        return not item.gathered
    if name in tensor.VIEWS or name == "tensor.extract":
        return item.op.operands[0] in delayed
    return name in ("tensor.insert", "tensor.insert_slice", "diff.push") or traits.is_arithmetic(
        name
    )


def _merge(items: list[Item], position: int, last: int) -> int | None:
    """Merge the kernel at `position` into the one at `last`, and move its users below that.

    Returns the merged kernel's position, or None if a user cannot be delayed.
    """
    first, second = items[position], items[last]
    delayed, staying, following = set(first.writes), [], []
    for item in items[position + 1 : last]:
        if delayed.isdisjoint(item.reads):
            staying.append(item)
        elif _can_delay(item, delayed) and second.reads.isdisjoint(item.writes):
            delayed |= item.writes
            following.append(item)
        else:
            return None
    second.members[:0] = first.members
    second.leaves = first.leaves | {leaf for leaf in second.leaves if leaf[0] not in first.writes}
    second.reads = first.reads | (second.reads - first.writes)
    second.writes |= first.writes
    second.reduced = second.reduced or first.reduced
    second.is_costly |= first.is_costly
    second.is_large_product |= first.is_large_product
    items[position : last + 1] = [*staying, second, *following]
    return position + len(staying)


def _sink_below_checks(items: list[Item]) -> None:
    """Move each kernel below the checks that follow it, so that it can write a checked slice."""
    for position in reversed(range(len(items))):
        item, last = items[position], position
        for later in range(position + 1, len(items)) if item.members else ():
            name = items[later].op.name
            passes = name == "cf.assert" or traits.is_arithmetic(name)
            if not passes or not item.writes.isdisjoint(items[later].reads):
                break
            last = later if name == "cf.assert" else last
        items.insert(last, items.pop(position))


def _can_clear(b: Builder, reader: Item, fill: Item, write: Item, old: set[ir.Value]) -> bool:
    """Whether a kernel reads each element of a slice only at the point where it would fill it."""
    own, window = affine.without_units(fill.parallel), tensor.window_of(write.op)
    if reader.reduced or reader.gathered or not reader.members:
        return False
    return b.index.equal(reader.parallel, fill.parallel) and all(
        access == own and tensor.same_window(b, tensor.window_of(value.owner.operation), window)
        for value, access in reader.leaves
        if value in old
    )


def _sink_fills(b: Builder, items: list[Item]) -> None:
    """Fill a slice only after the kernels that read its old elements, which then need no copy.

    The derivative of an assignment to a slice takes that slice's cotangent and clears it. If the
    last of those kernels ranges over just that slice, it makes the fill on its way.
    """
    for position in reversed(range(1, len(items))):
        fill, write = items[position - 1 : position + 1]
        if write.op.name != "tensor.insert_slice" or write.op.operands[0] not in fill.writes:
            continue
        if not fill.members or any(map(is_tensor, fill.reads)):
            continue
        made, later = fill.writes | write.writes, range(position + 1, len(items))
        user = next((k for k in later if not made.isdisjoint(items[k].reads)), None)
        # A kernel writes in place only if its own `tensor.insert_slice` comes next.
        if user is None or items[user].op.name == "tensor.insert_slice":
            continue
        passed, uses = items[position + 1 : user], walk.uses(write.op.operands[1])
        old = {op.result for op, _ in uses if op.name == "tensor.extract_slice"}
        working = (item for item in passed if item.members or item.op.name == "scf.for")
        readers = [item for item in working if not old.isdisjoint(item.reads)]
        if readers and _can_clear(b, readers[-1], fill, write, old):
            readers[-1].members += fill.members
            readers[-1].writes |= fill.writes
            readers[-1].reads |= fill.reads
            items[position - 1 : user] = [*passed, write]
        elif readers:
            items[position - 1 : user] = [*passed, fill, write]


def group(b: Builder, graph: Graph, block: ir.Block, found: list[list[Item]]) -> set[ir.Value]:
    """Add the items of this block and its inner ones to `found`. Returns all that they read."""
    items: list[Item] = []
    for op in walk.ops(block):
        node = graph.nodes.get(op.result) if op.name == "linalg.generic" else None
        if node is None:
            reads = set(walk.operands(op) if op.name in control.STRUCTURED else walk.reads(op))
            for inner in walk.blocks(op) if op.name in control.STRUCTURED else ():
                reads |= group(b, graph, inner, found)
            items.append(Item(op, reads, set(walk.results(op))))
        elif node.stored:
            items.append(_kernel_item(graph, node))
            last = len(items) - 1
            for position in reversed(range(max(0, last - _LOOKBACK), last)):
                if _can_fuse(b, items[position], items[last]):
                    moved = _merge(items, position, last)
                    last = last if moved is None else moved
    _sink_below_checks(items)
    _sink_fills(b, items)
    found.append(items)
    return set().union(*(item.reads for item in items))
