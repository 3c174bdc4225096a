"""The pass that gives each kernel a plan."""

from __future__ import annotations

import itertools
from dataclasses import replace

from mlir import ir

from loopgrad.ir import affine, marks, memref, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import static
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import info
from loopgrad.schedule.shape import shape_of_kernel, strides_of
from loopgrad.targets import registry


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
        for op in kernel.kernels(walk.body(function)):
            if len(op.results):
                raise InvalidIR(op, "this kernel is on tensors: run --plan-buffers first")
            work = kernel.parse(op)
            if work.plan is not None:
                continue
            with b.before(op):
                if len(work.extents) > 1 and (merged := _merge_dimensions(b, work)):
                    old, op, work = op, kernel.emit(b, merged), merged
                    b.discard(old)
            shape = shape_of_kernel(work, [target for target, _ in work.outputs])
            plan = hardware.default_plan(shape, 1 if marks.is_deferred(op) else threads)
            op.attributes["plan"] = plan.to_attribute()
