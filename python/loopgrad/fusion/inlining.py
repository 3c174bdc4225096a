"""Which generics are computed where they are read, rather than stored."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of, is_tensor

# This bounds the size of a kernel, and the depth of recursion in building it.
_MAX_DEPTH = 100
_MAX_SITES = 16


@dataclass(eq=False)
class Node:
    op: ir.Operation
    parsed: generic.Parsed
    stored: bool = True
    inlined: bool = False
    """A generic that only rearranges is inlined even where it must be stored for other users."""
    sites: set[Site] = field(default_factory=set)
    """Where its body is evaluated."""
    depth: int = 0
    """The length of the longest chain of inlined generics from it to a stored one."""

    @property
    def work(self) -> generic.Generic:
        return self.parsed.generic

    @property
    def is_costly(self) -> bool:
        return any(traits.is_costly(op.name) for op in self.parsed.code)

    @property
    def is_trivial(self) -> bool:
        """Whether it only rearranges or broadcasts, or computes a little from positions."""
        if self.work.kind or self.parsed.gathers or self.is_costly:
            return False
        reads = any(is_tensor(value) for value, _ in self.work.inputs)
        # Reading a 16-bit float and widening it costs no more than reading it widened.
        code = [
            op
            for op in self.parsed.code
            if op.name != "arith.extf" or not element_of(op.operands[0]).is_half
        ]
        return len(code) <= (0 if reads else 4)

    def sources(self) -> Iterator[tuple[ir.Value, Access, bool]]:
        """Each operand with its access, and whether it is a reduction's initial value."""
        work = self.work
        yield from ((value, access, False) for value, access in work.inputs)
        if work.init is not None:
            yield work.init, affine.identity(work.rank), True


class Site(NamedTuple):
    """A place in a stored generic that reads a value."""

    root: Node
    access: Access
    is_init: bool

    @property
    def extents(self) -> list[Index]:
        work = self.root.work
        return list(work.extents[: work.rank] if self.is_init else work.extents)


def _static_slice(b: Builder, value: ir.Value) -> tuple[ir.Value, Access] | None:
    """For a slice with constant offsets and strides: its source, and the access to that."""
    op = walk.definer(value, "tensor.extract_slice")
    if op is None:
        return None
    access, kept = [], 0
    for part in tensor.window_of(op):
        start, step = b.index.fold(part.start), b.index.fold(part.step)
        if not (isinstance(start, int) and isinstance(step, int)):
            return None
        access.append(affine.Expr(() if part.size is None else ((kept, step),), start))
        kept += part.size is not None
    return op.operands[0], tuple(access)


def _evaluated_once(node: Node) -> bool:
    """Whether inlining at all of a node's sites computes no element twice."""
    boxes = [list(node.work.extents), *(site.extents for site in node.sites)]
    if all(isinstance(n, int) for box in boxes for n in box):
        own, *others = map(math.prod, boxes)
        return bool(sum(others) <= own)
    site, *more = node.sites
    moving = {d for d, n in enumerate(site.extents) if not is_(n, 1)}
    distinct = all(len(expr.terms) <= 1 for expr in site.access)
    return not more and distinct and moving <= affine.dimensions(site.access)


class Graph:
    """The generics of a function, each with the decision to store it or to inline it."""

    def __init__(self, b: Builder, entry: ir.Block) -> None:
        self._b = b
        found = walk.find(entry, "linalg.generic")
        self.nodes = {op.result: Node(op, generic.parse(b, op)) for op in found}
        self._readers: dict[ir.Value, list[tuple[Node, Access, bool]]] = {}
        for node in self.nodes.values():
            for value, access, is_init in node.sources():
                value, access = self._under_slices(value, access)
                self._readers.setdefault(value, []).append((node, access, is_init))
        for node in reversed(self.nodes.values()):
            self._decide(node)

    def _under_slices(self, value: ir.Value, access: Access) -> tuple[ir.Value, Access]:
        while found := _static_slice(self._b, value):
            value, access = found[0], affine.compose(found[1], access)
        return value, access

    def escapes(self, value: ir.Value) -> bool:
        """Whether something other than a generic reads a value, directly or through slices."""
        return any(
            user.name != "linalg.generic"
            and (
                user.name != "tensor.extract_slice"
                or not _static_slice(self._b, user.result)
                or self.escapes(user.result)
            )
            for user, _ in walk.uses(value)
        )

    def _decide(self, node: Node) -> None:
        readers = self._readers.get(node.op.result, [])
        for reader, access, is_init in readers:
            node.depth = max(node.depth, reader.depth + 1)
            for site in reader.sites:
                inner = affine.compose(access, site.access)
                node.sites.add(Site(site.root, inner, is_init or site.is_init))
        escapes = self.escapes(node.op.result)
        if node.depth <= _MAX_DEPTH and node.is_trivial:
            node.inlined, node.stored = True, escapes
        elif node.depth <= _MAX_DEPTH and not (escapes or node.work.kind or node.parsed.gathers):
            nearby = all(site.root.op.block == node.op.block for site in node.sites)
            node.inlined = 0 < len(node.sites) <= _MAX_SITES and nearby and _evaluated_once(node)
            node.stored = not node.inlined
        if not node.inlined:
            node.sites, node.depth = set(), 0
        if node.stored:
            node.sites.add(Site(node, affine.without_units(node.work.extents), False))

    def inlined_at(self, value: ir.Value, access: Access) -> tuple[Node, Access] | None:
        """The inlined generic that computes these elements, and the access to its points."""
        value, access = self._under_slices(value, access)
        node = self.nodes.get(value)
        return (node, access) if node and node.inlined else None

    def expand(self, root: Node) -> tuple[set[generic.Input], bool]:
        """What a stored generic reads from memory, and whether it runs a costly op."""
        leaves: set[generic.Input] = set()
        seen = {(root, affine.without_units(root.work.extents))}
        pending = list(seen)
        while pending:
            node, point = pending.pop()
            for value, access, _ in node.sources():
                source = value, affine.compose(access, point)
                found = self.inlined_at(*source)
                if found is None:
                    leaves.add(source)
                elif found not in seen:
                    seen.add(found)
                    pending.append(found)
        return leaves, any(node.is_costly for node, _ in seen)
