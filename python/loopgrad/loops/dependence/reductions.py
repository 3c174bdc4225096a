"""Carried values that a loop only combines terms into."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.types import element_of, shape_of
from loopgrad.loops.dependence.accesses import merged, passed_to
from loopgrad.loops.dependence.forms import Forms, alternatives

_KINDS = generic.KINDS | {"arith.subf": "add", "arith.subi": "add", "math.fma": "add"}
_ONLY_OPERAND = {"arith.subf": 0, "arith.subi": 0, "math.fma": 2}
_CASTS = ("arith.extf", "arith.truncf", "tensor.cast")

_Part = tuple[ir.Value, Hashable] | None
"""The tensor and the place in it that a running total was read from. None for the whole value."""


class _Stopped(Exception):
    def __init__(self, op: ir.Operation | None) -> None:
        self.op = op


class Accumulation:
    """Follows a carried value through an iteration, to see whether it is only a running total.

    A total is the carried value, or a part of it, combined with terms that are no totals. It may
    pass through branches and loops. A part must go back to the tensor and place it came from.
    """

    def __init__(
        self, forms: Forms, loop: ir.Operation, number: int, ignored: Sequence[ir.Operation] = ()
    ) -> None:
        self._forms, self._number = forms, number
        self._end = walk.terminator(walk.body(loop))
        self.totals: dict[ir.Value, _Part] = {walk.body(loop).arguments[number + 1]: None}
        self._pending = list(self.totals)
        self._combiners: list[ir.Operation] = []
        self._connectives: list[ir.Operation] = []
        self._merges: list[ir.Value] = []
        self._insertions: list[ir.Operation] = []
        self._kinds: set[str] = set()
        self.kind: str | None = None
        """How the terms are combined, if the value is a reduction."""
        self.reader: ir.Operation | None = None
        """Otherwise, an op that uses it in another way, if that is why."""
        try:
            while self._pending:
                value = self._pending.pop()
                for op, k in walk.uses(value):
                    if op not in ignored:
                        self._follow(value, op, k)
            self._check()
        except _Stopped as stopped:
            self.reader = stopped.op
        else:
            self.kind = next(iter(self._kinds), "or" if element_of(value) == BOOL else "add")

    def _add(self, value: ir.Value, part: _Part, op: ir.Operation) -> None:
        if value not in self.totals:
            self.totals[value] = part
            self._pending.append(value)
        elif self.totals[value] != part:
            raise _Stopped(op)

    def _combine(self, kind: str, op: ir.Operation) -> None:
        self._kinds.add(kind)
        if len(self._kinds) > 1:
            raise _Stopped(op)

    def _place(self, op: ir.Operation) -> Hashable:
        of = self._forms.of
        if op.name in ("tensor.extract", "tensor.insert"):
            return tuple(map(of, walk.operands(op)[1 + (op.name == "tensor.insert") :]))
        return tuple(tuple(x if x is None else of(x) for x in r) for r in tensor.window_of(op))

    def _follow(self, value: ir.Value, op: ir.Operation, k: int) -> None:
        name, part = op.name, self.totals[value]
        if op == self._end:
            if k != self._number or part is not None:
                raise _Stopped(op)
        elif name in _KINDS and _ONLY_OPERAND.get(name, k) == k:
            is_flag = element_of(value) == BOOL
            if is_flag and _KINDS[name] not in ("and", "or"):
                raise _Stopped(op)
            self._combine(_KINDS[name], op)
            self._combiners.append(op)
            self._add(op.result, part, op)
        elif name in _CASTS or (name == "arith.index_cast" and _keeps_bits(op)):
            self._add(op.result, part, op)
        elif name in ("tensor.extract", "tensor.extract_slice") and not k:
            self._add(op.result, (value, self._place(op)) if shape_of(value) else part, op)
        elif name in tensor.INSERTIONS and k < 2:
            self._insert(op, k, part)
        elif name == "linalg.generic":
            self._enter(op, k, part)
        elif name == "linalg.yield":
            owner = op.parent.operation
            if generic.reduced_dimensions(owner) and op.block.arguments[-1] not in self.totals:
                raise _Stopped(owner)
            self._add(owner.result, part, op)
        elif kind := _short_circuit(op, k, value):
            self._combine(kind, op)
            self._connectives.append(op)
            self._add(op.result, part, op)
        elif targets := passed_to(op, k):
            self._merges += targets
            for target in targets:
                self._add(target, part, op)
        elif name != "tensor.dim":
            raise _Stopped(op)

    def _insert(self, op: ir.Operation, k: int, part: _Part) -> None:
        if not shape_of(op.result):
            if not k:
                self._add(op.result, part, op)
        elif k:
            self._insertions.append(op)
            self._add(op.result, part, op)
        elif part is None or part != (op.operands[1], self._place(op)):
            raise _Stopped(op)

    def _enter(self, op: ir.Operation, k: int, part: _Part) -> None:
        """A total goes into a generic element by element, or as what its reduction starts from."""
        maps = affine.from_attribute(op.attributes["indexing_maps"])
        if maps is None or len(op.results) != 1:
            raise _Stopped(op)
        argument = walk.body(op).arguments[k]
        if walk.uses(argument):
            is_term = k < len(maps) - 1 and generic.reduced_dimensions(op)
            if is_term or maps[k] != maps[-1]:
                raise _Stopped(op)
            self._add(argument, part, op)

    def _check(self) -> None:
        """What following the uses cannot see: operands that ought to be totals, or ought not."""
        totals = self.totals
        if self._end.operands[self._number] not in totals:
            raise _Stopped(None)
        for op in self._combiners:
            if sum(x in totals for x in walk.operands(op)) > 1:
                raise _Stopped(op)
        connected = [op.result for op in self._connectives]
        sources = [each for x in self._merges if x not in connected for each in merged(x)]
        for op, k in (*sources, *((op, 0) for op in self._insertions)):
            if (source := op.operands[k]) not in totals:
                flag = walk.constant(source) if element_of(source) == BOOL else None
                if flag is None:
                    raise _Stopped(op)
                self._combine("or" if flag else "and", op)


def _short_circuit(op: ir.Operation, number: int, flag: ir.Value) -> str | None:
    """The kind of `flag and y` or `flag or y`, if `y` is safe to compute whatever the flag is."""
    if op.name not in ("scf.if", "arith.select") or number or len(op.results) != 1:
        return None
    inside = [inner for block in walk.blocks(op) for inner in walk.ops(block)[:-1]]
    if element_of(op.result) != BOOL or not all(map(traits.is_effect_free, inside)):
        return None
    for kind, arm, truth in zip(("or", "and"), alternatives(op.result), (True, False), strict=True):
        if arm == flag or walk.constant(arm) is truth:
            return kind
    return None


def _keeps_bits(cast: ir.Operation) -> bool:
    return {element_of(cast.operands[0]), element_of(cast.result)} == {INDEX, I64}
