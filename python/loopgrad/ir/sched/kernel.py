"""sched.kernel, as data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mlir import ir

from loopgrad.ir import affine, enums, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index, dynamic, mixed, static
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import (
    element_of,
    integer_attr,
    integers_attr,
    marked,
    optional,
    scalar_type,
    segments,
    tensor_type,
)

Output = tuple[ir.Value | ir.Type, Access]
"""A memref to write, or the type of a result."""


@dataclass(frozen=True)
class Kernel:
    extents: Sequence[Index]
    reductions: int
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    block: ir.Block
    plan: ir.Attribute | None = None

    @property
    def rank(self) -> int:
        """The number of dimensions that are not reduced."""
        return len(self.extents) - self.reductions

    @property
    def code(self) -> list[ir.Operation]:
        return walk.ops(self.block)[:-1]

    @property
    def uses_positions(self) -> bool:
        return any(op.name == "sched.index" for op in self.code)

    def is_reduced(self, access: Access) -> bool:
        """Whether an access moves along a reduced dimension."""
        return any(d >= self.rank for d in affine.dimensions(access))

    def staged_code(self) -> Iterator[tuple[ir.Operation, bool]]:
        """Each op of the body, and whether it runs at each point, and not once for each result."""
        given = zip(walk.arguments(self.block), self.inputs, strict=True)
        varying = {x for x, (_, access) in given if self.is_reduced(access)}
        for op in self.code:
            moving = op.name == "sched.index" and op.attributes["dimension"].value >= self.rank
            inner = moving or not self.reductions or not varying.isdisjoint(walk.operands(op))
            if inner and op.name != "sched.reduce":
                varying.add(op.result)
            yield op, inner


def parse(op: ir.Operation) -> Kernel:
    values, accesses = walk.operands(op), affine.from_attribute(op.attributes["maps"])
    assert accesses is not None, "the verifier allows only linear maps"
    start, count, _ = walk.integers(op, "operandSegmentSizes")
    targets = values[start + count :] or walk.types(walk.results(op))
    return Kernel(
        mixed(optional(walk.integers(op, "static_extents")), values),
        op.attributes["reductions"].value,
        list(zip(values[start : start + count], accesses, strict=False)),
        list(zip(targets, accesses[count:], strict=True)),
        walk.body(op),
        op.attributes["plan"] if "plan" in op.attributes else None,
    )


def emit(b: Builder, kernel: Kernel) -> ir.Operation:
    """Build the op. It takes the kernel's block from wherever that is."""
    sizes, inputs = dynamic(kernel.extents), [value for value, _ in kernel.inputs]
    outs = [target for target, _ in kernel.outputs if isinstance(target, ir.Value)]
    types = [target for target, _ in kernel.outputs if isinstance(target, ir.Type)]
    count = len(kernel.extents)
    maps = [affine.to_attribute(access, count) for _, access in (*kernel.inputs, *kernel.outputs)]
    attributes = segments(sizes, inputs, outs) | {
        "static_extents": integers_attr(marked(kernel.extents)),
        "reductions": integer_attr(kernel.reductions),
        "maps": ir.ArrayAttr.get(maps),
    }
    if kernel.plan is not None:
        attributes["plan"] = kernel.plan
    return b.adopt("sched.kernel", [*sizes, *inputs, *outs], types, [kernel.block], attributes)


def compute(
    b: Builder,
    extents: Sequence[Index],
    inputs: Sequence[Input],
    body: Callable[..., Sequence[ir.Value]],
    reductions: int = 0,
) -> list[ir.Value]:
    """A tensor for each scalar that `body` gives from an element of each input."""
    block, rank = (
        b.block([scalar_type(element_of(x)) for x, _ in inputs]),
        len(extents) - reductions,
    )
    with b.at(block):
        found = body(*block.arguments)
        b.op("sched.yield", found)
    shape, own = static(extents[:rank]), affine.identity(rank)
    outputs = [(tensor_type(shape, element_of(x)), own) for x in found]
    made = emit(b, Kernel(extents, reductions, inputs, outputs, block))
    results = list(made.results)
    b.extents.update((result, list(extents[:rank])) for result in results)
    return results


def plain_plan(count: int, vector: int, lanes: int) -> ir.Attribute:
    """The plan that runs so many dimensions in order, with vectors along one and nothing else."""
    loops = f"order = {[*range(count)]}, tiles = {[0] * count}, unroll = {[1] * count}"
    rest = f"vector = {vector}, lanes = {lanes}, parallel = [], stage = []"
    return ir.Attribute.parse(f"#sched.plan<{loops}, {rest}>")


def copy(b: Builder, extents: Sequence[Index], source: Input, target: Output) -> ir.Operation:
    """A kernel that only moves elements."""
    block = b.block([scalar_type(element_of(source[0]))])
    with b.at(block):
        b.op("sched.yield", walk.arguments(block))
    return emit(b, Kernel(extents, 0, [source], [target], block))


def reduce(b: Builder, kind: str, term: ir.Value, init: ir.Value) -> ir.Value:
    return b.value(
        "sched.reduce", [term, init], None, {"kind": enums.attribute("sched.kind", kind)}
    )


def reduction_kind(op: ir.Operation) -> str:
    """That of a `sched.reduce`: "add", "mul", "max", "min", "and" or "or"."""
    return enums.get(op, "kind")


def scatters(op: ir.Operation) -> bool:
    return any(each.name == "memref.atomic_rmw" for each in walk.ops(walk.body(op)))


def kernels(block: ir.Block) -> list[ir.Operation]:
    """The kernels under a block."""
    found = []
    for op in walk.ops(block):
        if op.name == "sched.kernel":
            found.append(op)
        elif op.name.startswith("scf."):
            found += [each for inner in walk.blocks(op) for each in kernels(inner)]
    return found


def in_module(module: ir.Operation) -> list[ir.Operation]:
    return [op for each in walk.functions(module).values() for op in kernels(walk.body(each))]


def require_plans(module: ir.Operation) -> None:
    for op in in_module(module):
        if len(op.results) or "plan" not in op.attributes:
            raise InvalidIR(op, "run --plan-buffers and --choose-plans first")
