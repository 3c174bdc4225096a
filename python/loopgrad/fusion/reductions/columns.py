"""The masks in the body of a loop over tiles, and the generics that run along their columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir

from loopgrad.fusion.reductions.formulas import is_ordering
from loopgrad.fusion.reductions.groups import cut_through
from loopgrad.fusion.reductions.intermediates import sources_of
from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of, is_tensor


class Columns(NamedTuple):
    mask: ir.Value
    axis: int
    extent: Index
    dims: dict[ir.Value, int]
    """For each generic that runs along the columns, in order, the dimension that does."""
    escaping: set[ir.Value]
    """Those results that other ops need whole."""


def longest(extent: Index) -> float:
    """The most that an extent can be. That of a last, shorter block is a `min`."""
    if isinstance(extent, int):
        return extent
    op = walk.definer(extent, "arith.minsi")
    bound = None if op is None else walk.constant(op.operands[1])
    return math.inf if bound is None else bound


class Body:
    def __init__(self, b: Builder, block: ir.Block) -> None:
        self._b, self.block = b, block
        found = (op for op in walk.ops(block) if op.name == "linalg.generic")
        self.parsed = {
            op.result: generic.parse(b, op) for op in found if tensor.filler(b, op.result) is None
        }
        works = (parsed.generic for parsed in self.parsed.values())
        self.length = max((longest(n) for work in works for n in work.extents), default=0)
        """Of the columns, which are the longest dimension."""
        self._masks: dict[ir.Value, bool] = {}
        """The tensors over rows and columns that only positions and given masks decide. Each comes
        with whether it may hide a run of columns."""
        for op in walk.ops(block):
            if op.name == "tensor.extract_slice":
                is_given = not walk.is_inside(op.operands[0], block.owner.operation)
                if is_given and self._columns_of(op.result) is not None:
                    self._masks[op.result] = True
            elif len(op.results) == 1 and op.result in self.parsed:
                work = self.parsed[op.result].generic
                inputs = [x for x, _ in work.inputs if is_tensor(x)]
                others = [x for x in inputs if x not in self._masks]
                if not (work.kind or any(element_of(x).is_float for x in others)):
                    if self._columns_of(op.result) is not None:
                        hides = is_ordering(op) or any(self._masks.get(x) for x in inputs)
                        self._masks[op.result] = hides

    def _columns_of(self, value: ir.Value) -> int | None:
        extents = tensor.extents(self._b, value)
        axes = [k for k, n in enumerate(extents) if longest(n) == self.length]
        return axes[0] if len(axes) == 1 and sum(not is_(n, 1) for n in extents) > 1 else None

    def is_mask(self, value: ir.Value) -> bool:
        return value in self._masks

    def candidates(self) -> Iterator[Columns]:
        """The masks that other work reads, with those that are computed before the given ones."""
        for mask in sorted(self._masks, key=lambda x: x not in self.parsed):
            users = (user for user, _ in walk.uses(mask) if user.name == "linalg.generic")
            if self._masks[mask] and any(user.result not in self._masks for user in users):
                if (found := self._follow(mask)) is not None:
                    yield found

    def _follow(self, mask: ir.Value) -> Columns | None:
        axis, dims = self._columns_of(mask), dict[ir.Value, int]()
        assert axis is not None
        axes, pending = {mask: axis}, [mask]

        def enter(value: ir.Value, d: int | None) -> bool:
            if d is None or value in dims:
                return d is not None and dims[value] == d
            dims[value], work = d, self.parsed[value].generic
            made = [(value, affine.identity(work.rank))]
            for source, access in (*sources_of(work), *made):
                if (cut := cut_through(access, (d,))) is None:
                    return False
                if cut[0] is not None and source in self.parsed:
                    pending.extend([] if source in axes else [source])
                    if axes.setdefault(source, cut[0]) != cut[0]:
                        return False
            return True

        for value in pending:
            if value in self.parsed and not enter(value, axes[value]):
                return None
            for user, _ in walk.uses(value):
                if user.name == "linalg.generic" and user.result in self.parsed:
                    for source, access in sources_of(self.parsed[user.result].generic):
                        if source == value and not enter(user.result, access[axes[value]].plain):
                            return None
        ordered = {value: dims[value] for value in self.parsed if value in dims}
        escaping = {
            value
            for value in dims.keys() - self._masks.keys()
            if any(x.name != "linalg.generic" or x.result not in dims for x, _ in walk.uses(value))
        }
        return Columns(mask, axis, tensor.extents(self._b, mask)[axis], ordered, escaping)
