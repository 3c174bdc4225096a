"""The pass that turns a nest of loops whose iterations are independent into one kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import F32, F64, I32, I64, INDEX
from loopgrad.ir import affine, control, memref, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, info, integer_attr, scalar_type, shape_of

_LEAST_POINTS, _LEAST_ATOMIC_POINTS = 64, 1024
_ATOMIC_KINDS = {"arith.addf": 0, "arith.addi": 1}
_ATOMIC_ELEMENTS = F32, F64, I32, I64
_LINEAR = {"arith.addi": "add", "arith.subi": "sub", "arith.muli": "mul"}


class _NotMergeable(Exception):
    pass


class _ElementAccess(NamedTuple):
    """A read or a write of one element of an array from outside the loops."""

    op: ir.Operation
    array: ir.Value
    indices: list[ir.Value]
    depth: int


def _root(view: ir.Value) -> ir.Value:
    while (op := walk.definer(view)) is not None and op.name.startswith("memref."):
        if not len(op.operands) or info(op.operands[0]).kind != "memref":
            break
        view = op.operands[0]
    return view


def _is_plain(op: ir.Operation) -> bool:
    is_arithmetic = traits.is_speculatable_arithmetic(op.name)
    return is_arithmetic or op.name in (
        "memref.load",
        "memref.store",
        "memref.subview",
        "sched.index",
    )


def _levels(op: ir.Operation) -> tuple[list[ir.Operation], list[int]] | None:
    """The loops of a perfect nest and perhaps a kernel in them, and their extents."""
    code, trips = walk.ops(walk.body(op))[:-1], control.static_trips(op)
    inner = [each for each in code if not _is_plain(each)]
    if op.name == "sched.kernel":
        extents = walk.integers(op, "static_extents")
        is_plain = (
            not inner and min(extents, default=1) > 0 and not op.attributes["reductions"].value
        )
        return ([op], extents) if is_plain else None
    carried, passed = (
        walk.arguments(walk.body(op))[1:],
        walk.operands(walk.terminator(walk.body(op))),
    )
    if not trips or any(info(x).kind != "memref" for x in carried):
        return None
    if inner and inner[0].name == "scf.for":
        same = dict(zip(walk.results(inner[0]), walk.operands(inner[0])[3:], strict=True))
        passed = [same.get(x, x) for x in passed]
    if passed != carried or not inner:
        return ([op], [trips]) if passed == carried else None
    is_nest = len(inner) == 1 and inner[0].name in ("scf.for", "sched.kernel")
    found = _levels(inner[0]) if is_nest and all(x.name != "memref.store" for x in code) else None
    return found and ([op, *found[0]], [trips, *found[1]])


class _FlatBody:
    """A nest's code for one point, in a block of its own."""

    def __init__(self, b: Builder, levels: Sequence[ir.Operation], extents: Sequence[int]) -> None:
        self._b, self.block = b, b.block()
        self._new: dict[ir.Value, ir.Value] = {}
        self._views: dict[ir.Value, ir.Operation] = {}
        self.reads: list[_ElementAccess] = []
        self.writes: list[_ElementAccess] = []
        with b.at(self.block):
            self.point = [self._position(d, n) for d, n in enumerate(extents)]
            for self._depth, op in enumerate(levels):
                (self._loop if op.name == "scf.for" else self._kernel)(op)

    def _position(self, d: int, extent: int) -> ir.Value:
        found = self._b.value("sched.index", [], scalar_type(INDEX), {"dimension": integer_attr(d)})
        return self._b.index.assume(found, 0, extent - 1)

    def _of(self, x: Index) -> Index:
        return x if isinstance(x, int) else self._new.get(x, x)

    def _access_element(
        self, view: ir.Value, indices: Sequence[Index], value: ir.Value | None = None
    ) -> ir.Operation:
        b, ix = self._b, self._b.index
        while (op := self._views.get(view)) is not None:
            source, view, window = iter(indices), op.operands[0], tensor.window_of(op)
            steps = (
                0 if x.size is None else ix.mul(next(source), self._of(x.step)) for x in window
            )
            indices = [
                ix.add(self._of(x.start), step) for x, step in zip(window, steps, strict=True)
            ]
        array, places = self._of(view), [*map(ix.value, indices)]
        if value is None:
            made = memref.load(b, array, places).owner.operation
        else:
            made = b.op("memref.store", [value, array, *places])
        if any(_root(each.array) == _root(array) for each in self.writes):
            raise _NotMergeable
        (self.reads if value is None else self.writes).append(
            _ElementAccess(made, array, places, self._depth)
        )
        return made

    def _code(self, block: ir.Block) -> None:
        for op in filter(_is_plain, walk.ops(block)):
            name, given = op.name, [*map(self._of, walk.operands(op))]
            if name == "memref.subview":
                self._views[op.result] = op
            elif name == "memref.load":
                self._new[op.result] = self._access_element(op.operands[0], given[1:]).result
            elif name == "memref.store":
                self._access_element(op.operands[1], given[2:], given[0])
            elif name == "sched.index":
                self._new[op.result] = self.point[self._depth + op.attributes["dimension"].value]
            elif name in _LINEAR and element_of(op.result) == INDEX:
                found = getattr(self._b.index, _LINEAR[name])(*given, exact=False)
                self._new[op.result] = self._b.index.value(found)
            else:
                self._b.clone(op, self._new)

    def _loop(self, op: ir.Operation) -> None:
        ix, (lower, _, step, *inits) = self._b.index, map(self._of, walk.operands(op))
        index = ix.value(ix.add(lower, ix.mul(self.point[self._depth], step)))
        if not self._views.keys().isdisjoint(inits):
            raise _NotMergeable
        self._new.update(zip(walk.arguments(walk.body(op)), [index, *inits], strict=True))
        self._code(walk.body(op))

    def _kernel(self, op: ir.Operation) -> None:
        work, point = kernel.parse(op), self.point[self._depth :]

        def place(access: affine.Access) -> list[Index]:
            return [expr.evaluate(self._b, point) for expr in access]

        for argument, (x, access) in zip(walk.arguments(work.block), work.inputs, strict=True):
            is_array = info(x).kind == "memref"
            self._new[argument] = (
                self._access_element(x, place(access)).result if is_array else self._of(x)
            )
        self._code(work.block)
        for value, (x, access) in zip(
            walk.operands(walk.terminator(work.block)), work.outputs, strict=True
        ):
            self._access_element(x, place(access), self._of(value))


class _Merger:
    def __init__(self, b: Builder, flat: _FlatBody, extents: Sequence[int], may_add: bool) -> None:
        self._b, self._flat, self._extents, self._may_add = b, flat, extents, may_add

    def _access(self, element: _ElementAccess) -> affine.Access | None:
        """The access as an affine map, if its indices are linear and within its static extents."""
        found, ix, point = [], self._b.index, self._flat.point
        for index, size in zip(element.indices, shape_of(element.array), strict=True):
            terms, offset = ix.linear(index)
            if (
                not set(point).issuperset(terms)
                or ix.range(index)[0] < 0
                or ix.range(index)[1] >= (size or math.inf)
            ):
                return None
            found.append(
                affine.combine([(n, affine.dim(point.index(x))) for x, n in terms.items()], offset)
            )
        return tuple(found)

    def _is_injective(self, access: affine.Access | None) -> bool:
        """Whether each point has an element of its own."""
        alone = {expr.terms[0][0] for expr in access or () if len(expr.terms) == 1}
        return access is not None and alone >= {d for d, n in enumerate(self._extents) if n > 1}

    def _add_atomically(self, write: _ElementAccess, reads: Sequence[_ElementAccess]) -> None:
        b, stored = self._b, write.op.operands[0]
        addition = walk.definer(stored)
        if (
            not self._may_add
            or len(reads) != 1
            or addition is None
            or addition.name not in _ATOMIC_KINDS
        ):
            raise _NotMergeable
        old = reads[0].op.result
        users = [[user.name for user, _ in walk.uses(x)] for x in (old, stored)]
        if users != [[addition.name], [write.op.name]] or old not in walk.operands(addition):
            raise _NotMergeable
        if element_of(old) not in _ATOMIC_ELEMENTS:
            raise _NotMergeable
        term, kind = addition.operands[addition.operands[0] == old], _ATOMIC_KINDS[addition.name]
        with b.before(write.op):
            b.op(
                "memref.atomic_rmw",
                [term, write.array, *write.indices],
                [old.type],
                {"kind": integer_attr(kind)},
            )
        for op in (write.op, addition, reads[0].op):
            b.discard(op)

    def run(self) -> None:
        b, flat, block = self._b, self._flat, self._flat.block
        reads, inputs, outputs, values = list(flat.reads), list[Input](), list[Input](), []
        for write in flat.writes:
            own = [each for each in reads if _root(each.array) == _root(write.array)]
            if any(
                (x.array, x.depth) != (write.array, write.depth)
                or not b.index.equal(x.indices, write.indices)
                for x in own
            ):
                raise _NotMergeable
            if (access := self._access(write)) is not None and self._is_injective(access):
                outputs.append((write.array, access))
                values.append(write.op)
            else:
                self._add_atomically(write, own)
                reads = [each for each in reads if each is not own[0]]
        for read in reads:
            if (access := self._access(read)) is not None:
                inputs.append((read.array, access))
                b.replace(read.op, [block.add_argument(read.op.result.type, b.location)])
        with b.at(block):
            b.op("sched.yield", [op.operands[0] for op in values])
        for op in [*values, *reversed(walk.ops(block)[:-1])]:
            if op.name == "memref.store" and op.block == block:
                b.discard(op)
            elif traits.is_dead_if_unused(op) and not walk.uses(op.result):
                b.discard(op)
        kernel.emit(b, kernel.Kernel(self._extents, 0, inputs, outputs, block))


def _merge(b: Builder, code: Sequence[ir.Operation], may_add: bool) -> None:
    for op in code:
        levels, extents = (op.name == "scf.for" and _levels(op)) or ([], [])
        if (points := math.prod(extents)) >= _LEAST_POINTS:
            try:
                with b.before(op):
                    if not (flat := _FlatBody(b, levels, extents)).writes:
                        raise _NotMergeable
                    _Merger(b, flat, extents, may_add and points >= _LEAST_ATOMIC_POINTS).run()
            except _NotMergeable:
                pass
            else:
                b.replace(op, walk.operands(op)[3:])
                continue
        for block in walk.blocks(op) if op.name in control.STRUCTURED else ():
            _merge(b, walk.ops(block), may_add)


class MergeLoops(Pass):
    """Turn each nest of loops in which every iteration writes its own elements into a kernel.

    A differentiated gather is such a nest. With `atomics`, iterations may also add to any element,
    as in `np.add.at` and in a gather's gradient. The order of those additions is then not fixed, so
    code that is replayed keeps such loops.
    """

    name = "merge-loops"
    atomics: int = option(0, "1 if the hardware can add atomically")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            code, is_replayed = (
                walk.ops(walk.body(function)),
                walk.visibility(function) == "private",
            )
            with Builder(walk.body(function), function.location) as b:
                _merge(b, code, bool(self.atomics) and not is_replayed)
