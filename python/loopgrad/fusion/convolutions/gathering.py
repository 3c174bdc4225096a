"""The gradient of a convolution by its input, as one convolution with the filter reversed.

Reverse mode loops over the taps, and adds a product to a shifted window for each. Here each element
sums its own terms, from a cotangent with margins of zeros.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip
from loopgrad.choices.chooser import Chooser
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.affine import Expr
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_, static
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.ops import padding

KIND = "gather-taps"
_TYPICAL_EXTENT = 16
_MOST_GROWTH = 1.15
_TASKS = 4  # Of a kernel, for each core.
_TILE_VECTORS = 4  # A kernel loads and stores the totals of about so many vectors at a time.

_Counters = dict[ir.Value, int]
"""For the counter of each loop over taps, the dimension that it becomes."""


class Slide(NamedTuple):
    """An axis along which the term at place i and tap p goes to `i + spacing * p + offset`."""

    axis: int
    dimension: int
    image_axis: int
    places: int
    tap: int
    taps: int
    spacing: int
    offset: int

    @property
    def reach(self) -> range:
        ends = self.offset, self.offset + self.spacing * (self.taps - 1)
        return range(min(ends), max(ends) + self.places)


@dataclass(frozen=True)
class Scatter:
    """A nest of loops over taps, as a sum whose first reduced dimensions are those taps."""

    loop: ir.Operation
    window: tensor.Window
    """What one tap adds to. It depends on the loops only along the slides."""
    extents: list[Index]
    rank: int
    image: generic.Input
    filters: generic.Input
    slides: list[Slide]

    def wanted(self, slide: Slide) -> range:
        """The part of an axis that is both added to and used."""
        reach, (user, *others) = slide.reach, (op for op, _ in walk.uses(self.loop.result))
        if others or user.name != "tensor.extract_slice":
            return reach
        start, size, step = tensor.window_of(user)[slide.axis]
        if not (isinstance(start, int) and isinstance(size, int) and is_(step, 1)):
            return reach
        return range(max(start, reach.start), min(start + size, reach.stop)) or reach


def _linear(x: Index, counters: _Counters) -> Expr | None:
    if isinstance(x, int):
        return Expr((), x)
    if x in counters:
        return affine.dim(counters[x])
    if (number := walk.constant(x)) is not None:
        return Expr((), int(number))
    op = walk.definer(x)
    if op is None or op.name not in ("arith.addi", "arith.muli"):
        return None
    left, right = (_linear(each, counters) for each in walk.operands(op))
    if left is None or right is None:
        return None
    if op.name == "arith.addi":
        return affine.combine([(1, left), (1, right)])
    left, right = (right, left) if right.terms else (left, right)
    return None if right.terms else affine.combine([(right.offset, left)])


def _unsliced(source: generic.Input, loop: ir.Operation, taps: _Counters) -> generic.Input | None:
    """An input as an access to a tensor from outside the loops."""
    value, access = source
    if not walk.is_inside(value, loop):
        return source
    if (op := walk.definer(value, "tensor.extract_slice")) is None:
        return None
    inner, found = iter(access), []
    for start, size, step in tensor.window_of(op):
        first, stride = _linear(start, taps), _linear(step, {})
        if first is None or stride is None:
            return None
        moving = Expr() if size is None else next(inner)
        found.append(affine.combine([(1, first), (stride.offset, moving)]))
    return _unsliced((op.operands[0], tuple(found)), loop, taps)


def _nest(loop: ir.Operation) -> tuple[list[ir.Operation], ir.Operation] | None:
    """The loops of a perfect nest that carries one tensor, and the insertion that they yield."""
    loops, op = list[ir.Operation](), loop
    while op is not None and op.name == "scf.for" and len(op.results) == 1:
        lower, _, step = map(walk.constant, control.controls(op))
        is_passed = not loops or op.operands[3] == walk.body(loops[-1]).arguments[1]
        if (lower, step) != (0, 1) or not control.static_trips(op) or not is_passed:
            return None
        loops.append(op)
        op = walk.definer(walk.terminator(walk.body(op)).operands[0])
    if not loops or op is None or op.name != "tensor.insert_slice":
        return None
    return (loops, op) if op.operands[1] == walk.body(loops[-1]).arguments[1] else None


def _factors(b: Builder, write: ir.Operation) -> tuple[generic.Generic, list[generic.Input]] | None:
    """The generic that adds a product to the window that is written, and the product's factors."""
    if (op := walk.definer(write.operands[0], "linalg.generic")) is None:
        return None
    parsed = generic.parse(b, op)
    work, names = parsed.generic, [each.name for each in parsed.code]
    inputs = dict(zip(parsed.arguments, work.inputs, strict=True))
    if work.kind == "add" and names == ["arith.mulf"]:
        old: generic.Input | None = work.init, affine.identity(work.rank)
    elif work.kind is None and names == ["arith.mulf", "arith.addf"]:
        terms = [x for x in walk.operands(parsed.term.owner) if x != parsed.code[0].result]
        old = inputs.get(terms[0]) if len(terms) == 1 and parsed.term not in inputs else None
    else:
        return None
    read = None if old is None else walk.definer(old[0], "tensor.extract_slice")
    factors = [inputs[x] for x in walk.operands(parsed.code[0]) if x in inputs]
    if old is None or read is None or read.operands[0] != write.operands[1] or len(factors) != 2:
        return None
    is_same = tensor.same_window(b, tensor.window_of(read), tensor.window_of(write))
    is_aligned = old[1] in (
        affine.identity(work.rank),
        affine.without_units(work.extents[: work.rank]),
    )
    return (work, factors) if is_same and is_aligned else None


def find(b: Builder, loop: ir.Operation) -> Scatter | None:
    if (nest := _nest(loop)) is None or (product := _factors(b, nest[1])) is None:
        return None
    (loops, write), (work, factors) = nest, product
    if element_of(loop.result).is_half or not all(is_tensor(x) for x, _ in factors):
        return None
    rank, count, window = work.rank, len(loops), tensor.window_of(write)
    taps = {walk.body(op).arguments[0]: rank + k for k, op in enumerate(loops)}
    summed = [d for d in range(rank, len(work.extents)) if not is_(work.extents[d], 1)]
    moved = affine.renumbering([*range(rank), *[-1] * count, *summed], len(work.extents))
    extents = [*work.extents[:rank], *(control.static_trips(op) or 0 for op in loops)]
    extents += [work.extents[d] for d in summed]
    one, other = (_unsliced((x, affine.compose(how, moved)), loop, taps) for x, how in factors)
    sizes = (*extents, *tensor.window_extents(window))
    if one is None or other is None:
        return None
    if any(not isinstance(n, int) and walk.is_inside(n, loop) for n in sizes):
        return None
    image, filters = (other, one) if affine.dimensions(one[1]) & {*taps.values()} else (one, other)
    slides = []
    for axis, (start, size, step) in enumerate(window):
        shift, stride = _linear(start, taps), b.index.fold(step)
        if shift is None or not isinstance(stride, int) or (shift.terms and stride != 1):
            return None
        if not shift.terms:
            window = tensor.replace_axis(window, axis, tensor.Range(shift.offset, size, stride))
            continue
        d = len(tensor.window_extents(window[:axis]))
        axes = [k for k, expr in enumerate(image[1]) if d in dict(expr.terms)]
        if len(shift.terms) > 1 or not isinstance(size, int) or d in affine.dimensions(filters[1]):
            return None
        if len(axes) != 1 or image[1][axes[0]].plain is None:
            return None
        if not is_(tensor.extents(b, image[0])[axes[0]], size):
            return None
        ((tap, spacing),) = shift.terms
        slides.append(Slide(axis, d, axes[0], size, tap, int(extents[tap]), spacing, shift.offset))
    is_whole = sorted(each.tap for each in slides) == sorted(taps.values())
    if not is_whole or affine.dimensions(image[1]) & {*taps.values()}:
        return None
    return Scatter(loop, window, extents, rank, image, filters, slides)


def gathered_extents(scatter: Scatter) -> list[Index]:
    extents = list(scatter.extents)
    for slide in scatter.slides:
        extents[slide.dimension] = len(scatter.wanted(slide))
    return extents


def gather(b: Builder, scatter: Scatter) -> None:
    """Replace the loops."""
    (image, access), (filters, filter_access) = scatter.image, scatter.filters
    extents, loop, element = gathered_extents(scatter), scatter.loop, element_of(image)
    widths, reads = [(0, 0)] * len(access), list(access)
    window = list(scatter.window)
    turned = list(affine.identity(len(extents)))
    for slide in scatter.slides:
        wanted, span = scatter.wanted(slide), abs(slide.spacing) * (slide.taps - 1)
        first = wanted.start - slide.reach.start - span  # The place that the first element reads.
        last = first + len(wanted) + span
        widths[slide.image_axis] = max(0, -first), max(0, last - slide.places)
        terms = (slide.dimension, 1), (slide.tap, abs(slide.spacing))
        reads[slide.image_axis] = Expr(terms, max(0, first))
        if slide.spacing > 0:
            turned[slide.tap] = Expr(((slide.tap, -1),), slide.taps - 1)
        window[slide.axis] = tensor.Range(wanted.start, len(wanted))
    with b.before(loop):
        padded = padding.with_constant(b, image, widths, b.constant(0, element))
        inputs = [(padded, tuple(reads)), (filters, affine.compose(filter_access, turned))]
        total = loop.operands[3]
        is_blank = tensor.known_element(b, total) == 0
        work = generic.Generic(
            extents,
            inputs,
            lambda elements, _: b.arith("mulf", *elements),
            "add",
            len(extents) - scatter.rank,
            None if is_blank else tensor.extract_slice(b, total, tuple(window)),
        )
        whole = tensor.insert_slice(b, generic.emit(b, work), total, tuple(window))
    users = [op for op, _ in walk.uses(loop.result) if op.name == "tensor.extract_slice"]
    b.replace(loop, [whole])
    for op in users:
        with b.before(op):
            b.replace(op, [tensor.extract_slice(b, whole, tensor.window_of(op))])


def _size(extents: Iterable[Index]) -> int:
    return math.prod(n if isinstance(n, int) else _TYPICAL_EXTENT for n in extents)


def _candidates(scatter: Scatter, chip: Chip) -> list[Candidate]:
    rank, itemsize = scatter.rank, element_of(scatter.image[0]).itemsize
    taps, wider = math.prod(each.taps for each in scatter.slides), gathered_extents(scatter)
    image, filters = (info(x).bytes(_TYPICAL_EXTENT) for x, _ in (scatter.image, scatter.filters))
    window, result = (itemsize * _size(each[:rank]) for each in (scatter.extents, wider))
    padded, is_product = image * result / window, len(wider) > rank + len(scatter.slides)

    def sums(extents: list[Index], launches: int, totals: float) -> Work:
        flops, rows = 2 * _size(extents), totals / (_TILE_VECTORS * chip.vector_bytes)
        work = Work(launches=launches, rows=rows, itemsize=itemsize)
        return work._replace(product_flops=flops) if is_product else work._replace(flops=flops)

    # The total starts as zeros. The filter of one tap is strided, and each task gathers it.
    passes = Traffic(taps * (image + 2 * window) + result, image + result)
    gathers = _TASKS * chip.cores * filters * chip.vector_bytes / itemsize**2
    looped = Work(flops=gathers if is_product else 0, traffic=[passes], itemsize=itemsize)
    once = Traffic(image + 2 * padded + 2 * filters + result, image + padded + result)
    first = [looped, sums(scatter.extents, taps + 1, taps * window)]
    second = [Work(traffic=[once]), sums(wider, 3, result)]
    # The margins add arithmetic, and a product with few channels runs far below the model's rate.
    is_doubtful = is_product and result > _MOST_GROWTH * window
    return [
        Candidate((), "add to a shifted window for each tap", first),
        Candidate((1,), "sum over all taps in one kernel", second, needs_tuning=is_doubtful),
    ]


def plan(b: Builder, loop: ir.Operation, chooser: Chooser) -> None:
    if chooser.is_off(KIND) or (scatter := find(b, loop)) is None:
        return
    structure = scatter.image[1], scatter.filters[1], element_of(loop.result).name
    candidates = _candidates(scatter, chooser.chip)
    if chooser.choose(KIND, structure, static(scatter.extents), loop.location, candidates).knobs:
        gather(b, scatter)
