"""Emitting the writes of a plan: each as a slice, or else as a loop that scatters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import affine, control, generic, tensor
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of
from loopgrad.loops.raising.emission import Emitter
from loopgrad.loops.raising.symbolic.arrays import Write
from loopgrad.loops.raising.symbolic.bounds import form
from loopgrad.loops.raising.symbolic.terms import Term, under

_Step = Callable[[ir.Value], ir.Value]
"""Makes one write to a tensor."""


def _slice_step(e: Emitter, write: Write, first: ir.Value | None) -> _Step:
    """`first` is the tensor, if no other write comes before this one."""
    a, b, axes = e.a, e.b, e.plan.windows[write]
    dims = list(itertools.chain(*axes))
    window = tuple(
        tensor.Range(e.start(index), b.index.product(map(e.extent, own)), form(index)[0][own[-1]])
        if own
        else tensor.Range(e.start(index))
        for index, own in zip(write.indices, axes, strict=True)
    )
    is_flat = any(len(own) > 1 for own in axes)
    mask, value = write.mask, write.value
    if first is None and any(x.op == "initial" for x in under([mask, value])):
        # Computed now, they do not keep the tensor's first version alive past the other writes.
        mask, value = (
            e.old(e.values(dims, x), dims) if x.is_data and x.dims else x for x in (mask, value)
        )
        for each in (x for x in (mask, value) if not x.dims):
            e.scalar(each)

    def old(target: ir.Value) -> ir.Value:
        part = tensor.extract_slice(b, target, window)
        return tensor.reshape(b, part, [e.extent(d) for d in dims]) if is_flat else part

    def new(target: ir.Value) -> ir.Value:
        if not dims:
            before = tensor.extract(b, target, [part.start for part in window])
            after = e.scalar(value)
            after = generic.combine(b, write.kind, before, after) if write.kind else after
            return b.select(e.scalar(mask), after, before)
        is_whole = mask is a.true and value.dims == set(dims) and value not in e.plan.shared
        if is_whole and value.op == "reduce" and write.kind in (None, value.data):
            part = e.reduction(dims, value, old(target) if write.kind else None)
        elif write.kind or mask is not a.true:
            before = e.old(old(target), dims)
            after = a.combine(write.kind, before, value) if write.kind else value
            part = e.values(dims, a.select(mask, after, before))
        else:
            part = e.values(dims, value)
        return tensor.reshape(b, part, tensor.window_extents(window)) if is_flat else part

    def step(target: ir.Value) -> ir.Value:
        part = new(target) if early is None else early
        if dims:
            return tensor.insert_slice(b, part, target, window)
        return tensor.insert(b, part, target, [each.start for each in window])

    early = None if first is None else new(first)
    return step


def _scatter_step(e: Emitter, write: Write, sizes: Sequence[Term]) -> _Step:
    a, b, dims = e.a, e.b, list(write.dims)
    indices = [
        x if a.below(x, n) is a.true else a.make("arith.minui", [x, a.shifted(n, -1)], x.type)
        for x, n in zip(write.indices, sizes, strict=True)
    ]
    for size in sizes:
        e.last(size)

    def source(term: Term) -> generic.Input | Term:
        own = [d for d in dims if d in term.dims]
        if term.op == "dim" or not own:
            return term if own else (e.scalar(term), ())
        return e.values(own, term), affine.access(map(dims.index, own))

    sources = [source(x) for x in (*indices, write.mask, write.value)]

    def point(at: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        def element(each: generic.Input | Term) -> ir.Value:
            if isinstance(each, Term):
                return b.index.value(b.index.add(at[dims.index(each)], e.origin(each)))
            return generic.element_at(b, each, at)

        def update() -> list[ir.Value]:
            place = [b.convert(element(x), INDEX) for x in sources[:-2]]
            value = b.convert(element(sources[-1]), element_of(carried[0]))
            if write.kind:
                value = generic.combine(b, write.kind, tensor.extract(b, carried[0], place), value)
            return [tensor.insert(b, value, carried[0], place)]

        return control.branch(b, element(sources[-2]), update, lambda: carried)

    return lambda target: generic.over_points(b, [e.extent(d) for d in dims], [target], point)[0]


def prepare(e: Emitter, number: int) -> _Step:
    """Emit what the writes to a carried tensor read of any such. The step then makes them."""
    steps: list[_Step] = []
    for write in e.plan.writes[number]:
        if write in e.plan.windows:
            steps.append(_slice_step(e, write, None if steps else e.carried[number]))
        else:
            steps.append(_scatter_step(e, write, e.plan.extents[number]))

    def all_steps(target: ir.Value) -> ir.Value:
        for step in steps:
            target = step(target)
        return target

    return all_steps
