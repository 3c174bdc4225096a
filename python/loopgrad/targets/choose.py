"""The pass that gives each kernel a plan."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.ir import affine, interface, marks, memref, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import static
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import info
from loopgrad.schedule.shape import shape_of_kernel, strides_of
from loopgrad.targets import registry

if TYPE_CHECKING:
    from loopgrad.transforms.extents.analysis import Extents


def _merge_dimensions(b: Builder, work: Kernel) -> Kernel | None:
    """The kernel with one dimension for each run of them that all operands step through evenly."""
    sources, extents = [*work.inputs, *work.outputs], static(work.extents)
    layouts = [strides_of(source, extents) for source in sources]
    if any(offset is None or None in strides for strides, offset in layouts):
        return None
    proper = [d for d, n in enumerate(extents) if n != 1]
    groups = [[d] for d in proper[:1]]
    for outer, inner in itertools.pairwise(proper):
        size = extents[inner]
        if (outer < work.rank) == (inner < work.rank) and all(
            size is not None and strides[outer] == (strides[inner] or 0) * size
            for strides, _ in layouts
        ):
            groups[-1].append(inner)
        else:
            groups.append([inner])
    reductions = sum(group[0] >= work.rank for group in groups)
    if len(groups) == len(proper) or (work.reductions and not reductions) or work.uses_positions:
        return None
    sizes = [b.index.product(work.extents[d] for d in group) for group in groups]

    def merged(source: Input, strides: tuple[int | None, ...], offset: int | None) -> Input:
        if info(source[0]).kind == "scalar":
            return source
        moving = [k for k, group in enumerate(groups) if strides[group[-1]]]
        steps = [strides[groups[k][-1]] or 0 for k in moving]
        view = memref.restride(b, source[0], offset or 0, [sizes[k] for k in moving], steps)
        return view, affine.access(moving)

    views = [merged(source, *layout) for source, layout in zip(sources, layouts, strict=True)]
    inputs, outputs = views[: len(work.inputs)], views[len(work.inputs) :]
    return replace(work, extents=sizes, reductions=reductions, inputs=inputs, outputs=outputs)


def _flatten(b: Builder, work: Kernel, known: Extents) -> Kernel | None:
    """As `_merge_dimensions`, where rows have a symbolic length and every array is used whole."""
    rank = len(work.extents)
    if work.uses_positions or work.reductions not in (0, rank):
        return None
    own = affine.identity(rank)
    arrays = [x for x, access in (*work.inputs, *work.outputs) if affine.dimensions(access)]
    for value, access in (*work.inputs, *work.outputs):
        if affine.dimensions(access) and not (
            access == own
            and isinstance(value.type.layout, ir.AffineMapAttr)
            and all(known.extent(value, d) == known.form(work.extents[d]) for d in range(1, rank))
        ):
            return None
    size = b.index.product(work.extents)
    views = {x: memref.restride(b, x, 0, [size], [1]) for x in dict.fromkeys(arrays)}

    def flat(sources: Sequence[Input]) -> list[Input]:
        return [(views[x], affine.identity(1)) if how == own else (x, how) for x, how in sources]

    inputs, outputs, reductions = flat(work.inputs), flat(work.outputs), min(work.reductions, 1)
    return replace(work, extents=[size], reductions=reductions, inputs=inputs, outputs=outputs)


class ChoosePlans(Pass):
    """Give each kernel that has no plan the default one for the hardware.

    Dimensions that are one run of memory in every operand are merged first.
    """

    name = "choose-plans"
    target: str = option("cpu", "The hardware description to plan for")
    threads: int = option(0, "The number of threads; 0 stands for this machine's")

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        hardware = registry.resolve(self.target)
        threads = self.threads or hardware.default_threads()
        known = None
        if interface.symbols(function):
            from loopgrad.transforms.extents.analysis import Extents

            known = Extents(function)
        for op in kernel.kernels(walk.body(function)):
            if len(op.results):
                raise InvalidIR(op, "this kernel is on tensors: run --plan-buffers first")
            work = kernel.parse(op)
            if work.plan is not None:
                continue
            with b.before(op):
                merged = _merge_dimensions(b, work) if len(work.extents) > 1 else None
                if known and not merged and None in static(work.extents[1:]):
                    merged = _flatten(b, work, known)
                if merged:
                    old, op, work = op, kernel.emit(b, merged), merged
                    b.discard(old)
            shape = shape_of_kernel(work, [target for target, _ in work.outputs])
            plan = hardware.default_plan(shape, 1 if marks.is_deferred(op) else threads)
            op.attributes["plan"] = plan.to_attribute()
