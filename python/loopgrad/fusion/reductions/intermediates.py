"""The tensors that need never be stored, and the ops that can compute a tile of one.

An *intermediate* is a large tensor that is computed from much smaller ones, and that only such ops
read. A *sink* reads an intermediate, and gives a result that is stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mlir import ir

from loopgrad.fusion.reductions.formulas import Formulas
from loopgrad.fusion.reductions.limits import TYPICAL_EXTENT, Limits, size_of
from loopgrad.ir import affine, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, dynamic, is_
from loopgrad.ir.types import element_of, is_tensor, shape_of

_STEPS = ("linalg.generic", "tensor.extract_slice", "diff.stop_gradient")


def typical(extent: Index) -> int:
    return extent if isinstance(extent, int) else TYPICAL_EXTENT


def sources_of(work: generic.Generic) -> list[generic.Input]:
    """The tensors that a generic reads through accesses, with a reduction's initial value."""
    start = [] if work.init is None else [(work.init, affine.identity(work.rank))]
    return [source for source in (*work.inputs, *start) if is_tensor(source[0])]


@dataclass(frozen=True, eq=False)
class Step:
    """An op as a generic. That of a slice or a stopped gradient only shows what it reads."""

    op: ir.Operation
    work: generic.Generic
    others: list[ir.Value]
    """The scalars that it needs, and the tensors that it gathers from."""
    names: list[str]
    """Those of the ops in its body."""
    is_formula: bool = False
    is_linear: bool = True
    """If not, its derivative reads its inputs."""

    @property
    def sources(self) -> list[generic.Input]:
        return sources_of(self.work)

    @property
    def points(self) -> int:
        return math.prod(map(typical, self.work.extents))

    @property
    def is_costly(self) -> bool:
        return any(map(traits.is_costly, self.names))

    @property
    def is_product(self) -> bool:
        return self.work.kind == "add" and self.names == ["arith.mulf"] and len(self.sources) > 1

    @property
    def is_reordered(self) -> bool:
        """Whether its bits depend on the order that a kernel's plan gives to its terms."""
        return self.work.kind in ("add", "mul") and element_of(self.op.result).is_float

    def is_spanned_by(self, access: affine.Access) -> bool:
        """Whether an input has both of its longest dimensions, as a mask over pairs has."""
        extents = self.work.extents
        longest = sorted(range(len(extents)), key=lambda d: (typical(extents[d]), d))[-2:]
        return affine.dimensions(access).issuperset(longest)


def _slice_access(b: Builder, op: ir.Operation) -> affine.Access:
    """Only an axis that is taken whole, or from its start to a constant, has a plain expression."""
    access, kept, extents = [], 0, tensor.extents(b, op.operands[0])
    for (start, size, step), extent in zip(tensor.window_of(op), extents, strict=True):
        if size is None:
            access.append(affine.Expr((), start if isinstance(start, int) else 0))
        else:
            is_known = isinstance(size, int) or b.index.equal([size], [extent])
            is_plain = is_(start, 0) and is_(step, 1) and is_known
            access.append(affine.Expr(((kept, 1),), 0 if is_plain else 1))
            kept += 1
    return tuple(access)


def _is_linear(op: ir.Operation) -> bool:
    is_scaling = (
        op.name in ("arith.mulf", "arith.divf") and walk.constant(op.operands[1]) is not None
    )
    return is_scaling or traits.is_linear(op.name)


def _is_direct(access: affine.Access) -> bool:
    return all(expr.plain is not None or not expr.terms for expr in access)


class Intermediates:
    """Those of one function. `store` takes some back, and `update` then finds the rest again."""

    def __init__(self, b: Builder, entry: ir.Block, limits: Limits) -> None:
        self._b, self.limits, self._formulas = b, limits, Formulas(b)
        found = [op.result for op in walk.find(entry, *_STEPS) if is_tensor(op.result)]
        self._positions = {value: k for k, value in enumerate(found)}
        self._large = [x for x in found if limits.is_large(x.type) and not _is_in_tile(x)]
        self._steps: dict[ir.Value, Step | None] = {}
        self._stored: set[ir.Value] = set()
        self._origins: dict[ir.Value, int] = {}
        """For each intermediate, the size of the largest tensor that it is computed from."""
        self.sinks: list[ir.Value] = []
        self.update()

    def __contains__(self, value: ir.Value) -> bool:
        return value in self._origins

    def in_order(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        return sorted(values, key=self._positions.__getitem__)

    def is_formula(self, value: ir.Value) -> bool:
        """Whether a tensor is a large formula, of which any tile can be made for little."""
        is_made = value in self._positions
        return is_made and self.limits.is_large(value.type) and value in self._formulas

    def has_step(self, value: ir.Value) -> bool:
        if value not in self._steps:
            self._steps[value] = self._describe(value) if value in self._positions else None
        return self._steps[value] is not None

    def step(self, value: ir.Value) -> Step:
        found = self._steps[value] if self.has_step(value) else None
        assert found is not None
        return found

    def _describe(self, value: ir.Value) -> Step | None:
        b, op = self._b, value.owner.operation
        if op.name == "diff.stop_gradient":
            b.extents[value] = tensor.extents(b, op.operands[0])
        if self.is_formula(value):
            names = sorted(traits.body_names(op)) if op.name == "linalg.generic" else []
            return Step(
                op, self._formulas.as_generic(value), self._formulas.scalars(value), names, True
            )
        if op.name != "linalg.generic":
            extents, is_slice = tensor.extents(b, value), op.name == "tensor.extract_slice"
            access = _slice_access(b, op) if is_slice else affine.identity(len(extents))
            work = generic.Generic(extents, [(op.operands[0], access)], lambda xs, _: xs[0])
            return Step(op, work, [*walk.operands(op)[1:], *dynamic(extents)], [])
        parsed = generic.parse(b, op)
        work = replace(parsed.generic, inputs=list(map(self._unmoved, parsed.generic.inputs)))
        if not all(_is_direct(access) for _, access in work.inputs):
            return None
        if marks.LOOP_SUM in op.attributes and self.limits.is_large(value.type):
            return None
        if work.kind and work.init is not None:
            if tensor.known_element(b, work.init) == generic.neutral(work.kind, element_of(value)):
                work = replace(work, init=None)
        others = [x for x, _ in work.inputs if not is_tensor(x)] + dynamic(work.extents)
        others += walk.free_values([walk.body(op)])
        is_linear = all(map(_is_linear, parsed.code))
        return Step(op, work, others, [x.name for x in parsed.code], is_linear=is_linear)

    def _unmoved(self, source: generic.Input) -> generic.Input:
        """Read through transpositions and broadcasts, so that they are not stored."""
        value, access = source
        while (op := walk.definer(value, "linalg.generic")) is not None:
            if len(op.operands) != 2 or len(walk.body(op).operations) != 1:
                break
            parsed = generic.parse(self._b, op)
            if parsed.arguments != [parsed.term]:
                break
            ((inner, how),) = parsed.generic.inputs
            if not (is_tensor(inner) and _is_direct(how)) or size_of(inner) > size_of(value):
                break
            value, access = inner, affine.compose(how, access)
        return value, access

    def inputs(self, value: ir.Value) -> list[ir.Value]:
        """The intermediates that a step reads."""
        return [x for x, _ in self.step(value).sources if x in self]

    def cone(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        """The intermediates that some steps are computed from."""
        found = list(dict.fromkeys(x for value in values for x in self.inputs(value)))
        seen = set(found)
        for value in found:
            found += (new := [x for x in dict.fromkeys(self.inputs(value)) if x not in seen])
            seen.update(new)
        return self.in_order(found)

    def store(self, values: Iterable[ir.Value]) -> None:
        """Nothing is then gained by tiling what they come from, unless that is far larger."""
        pending = list(values)
        for value in pending:
            if value not in self._stored:
                self._stored.add(value)
                most = self.limits.ratio * size_of(value)
                pending += [x for x in self.inputs(value) if size_of(x) < most]

    def update(self) -> None:
        while True:
            self._origins = {}
            for value in self._large:
                if (origin := self._origin(value)) is not None:
                    self._origins[value] = origin
            if not (escaping := list(filter(self._escapes, self._origins))):
                break
            self.store(escaping)
        for value in reversed(self._large):
            if self._only_feeds_intermediates(value):
                self._origins[value] = size_of(value)
        users = {user.result for x in self._origins for user, _ in walk.uses(x)}
        self.sinks = self.in_order(x for x in users if x not in self and self.inputs(x))

    def _is_eligible(self, value: ir.Value) -> bool:
        return value not in self._stored and not self.is_formula(value) and self.has_step(value)

    def _origin(self, value: ir.Value) -> int | None:
        if not self._is_eligible(value):
            return None
        step, follows = self.step(value), bool(self.inputs(value))
        sizes = [size_of(x) for x in step.others if is_tensor(x)]
        for source, access in step.sources:
            if source in self:
                sizes.append(self._origins[source])
            elif not (self.is_formula(source) or (follows and step.is_spanned_by(access))):
                sizes.append(size_of(source))
        origin = max(sizes, default=1)
        return origin if self.limits.ratio * origin <= size_of(value) else None

    def _escapes(self, value: ir.Value) -> bool:
        return any(
            user.name not in _STEPS or not self.has_step(user.result)
            for user, _ in walk.uses(value)
        )

    def _only_feeds_intermediates(self, value: ir.Value) -> bool:
        """Whether it is cheap work on a given mask, which is as well done a tile at a time."""
        if value in self or not self._is_eligible(value) or self._escapes(value):
            return False
        step, users = self.step(value), [user.result for user, _ in walk.uses(value)]
        if step.work.kind or step.is_costly or step.op.name != "linalg.generic":
            return False
        if self.inputs(value) or not all(x in self for x in users):
            return False
        reads = [(self.step(x), *source) for x in users for source in self.step(x).sources]
        spans = [user.is_spanned_by(access) for user, x, access in reads if x == value]
        return bool(spans) and all(spans) and len(shape_of(value)) > 1


def _is_in_tile(value: ir.Value) -> bool:
    around = walk.enclosing(value.owner.operation)
    return any(marks.is_over_tiles(op) or marks.is_fallback(op) for op in around)
