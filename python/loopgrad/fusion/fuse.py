"""The pass that turns generics into fused kernels."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.fusion import grouping
from loopgrad.fusion.inlining import Graph, Node
from loopgrad.ir import affine, marks, traits, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR, Pass, structured_functions
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, integer_attr, scalar_type
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form


def _emit(b: Builder, graph: Graph, item: grouping.Item, outputs: list[ir.Value]) -> ir.Operation:
    extents, block = [*item.parallel, *item.reduced], b.block()
    inputs: list[tuple[ir.Value, Access]] = []
    computed: dict[ir.Value, ir.Value] = {}

    @functools.cache
    def position(d: int) -> ir.Value:
        return b.value("sched.index", [], scalar_type(INDEX), {"dimension": integer_attr(d)})

    def place(expr: affine.Expr) -> Index:
        return b.index.sum([*(b.index.mul(position(d), f) for d, f in expr.terms), expr.offset])

    @functools.cache
    def term(node: Node, point: Access) -> ir.Value:
        elements = [element(v, affine.compose(access, point)) for v, access in node.work.inputs]
        return node.work.body(elements, lambda d: place(point[d]))

    @functools.cache
    def element(value: ir.Value, access: Access) -> ir.Value:
        if found := graph.inlined_at(value, access):
            return term(*found)
        if value in computed:
            return computed[value]
        inputs.append((value, access))
        return block.add_argument(scalar_type(element_of(value)), b.location)

    with b.at(block):
        for node in item.members:
            work, point = node.work, affine.without_units(node.work.extents)
            value = term(node, point)
            if work.kind:
                start = element(work.init, point[: work.rank])
                value = kernel.reduce(b, work.kind, value, start)
                if marks.LOOP_SUM in node.op.attributes:
                    value.owner.attributes[marks.LOOP_SUM] = ir.UnitAttr.get()
            computed[node.op.result] = value
        b.op("sched.yield", [computed[value] for value in outputs])
    results = [(value.type, affine.identity(len(item.parallel))) for value in outputs]
    return kernel.emit(b, kernel.Kernel(extents, len(item.reduced), inputs, results, block))


def _remove_stop_gradients(b: Builder, entry: ir.Block) -> None:
    for op in walk.find(entry, "diff"):
        if op.name == "diff.stop_gradient":
            b.replace(op, walk.operands(op))
        elif traits.is_call(op) and not traits.of(op.name).is_lowered_call:
            raise InvalidIR(op, "run --differentiate before --fuse")


def _fuse(b: Builder, entry: ir.Block) -> None:
    graph = Graph(b, entry)
    blocks: list[list[grouping.Item]] = []
    needed = grouping.group(b, graph, entry, blocks)
    replacements: list[tuple[ir.Value, ir.Value]] = []
    for items in blocks:
        *steps, end = items
        if not any(item.members for item in steps):
            continue
        for item in steps:
            with b.before(end.op):
                b.location = item.op.location
                outputs = [node.op.result for node in item.members if node.op.result in needed]
                if not item.members:
                    b.move(item.op)
                elif outputs:
                    made = _emit(b, graph, item, outputs)
                    replacements += zip(outputs, walk.results(made), strict=True)
    for old, new in replacements:
        old.replace_all_uses_with(new)


class Fuse(Pass):
    """Fuse generics into `sched.kernel` ops.

    An element-wise generic is computed where it is read if that computes no element twice. The rest
    share a kernel when they range over the same points and one feeds the other, or both read the
    same array. So a reduction takes in its element-wise prologue and epilogue.
    """

    name = "fuse"

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        for function in structured_functions(module):
            for step in (_remove_stop_gradients, _fuse):
                with Builder(walk.body(function), function.location) as b:
                    step(b, walk.body(function))
            remove_dead_code(function)
