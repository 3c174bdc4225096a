"""linalg.generic in one normal form, as data that transformations can take apart.

A generic has one result. Its dimensions are those of the result, in order, then the reduced ones.
Its body captures only constants, and the tensors that it gathers from with tensor.extract.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import affine, control, tensor, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder, Number, remap
from loopgrad.ir.context import cached
from loopgrad.ir.index import Index, is_, static
from loopgrad.ir.types import (
    element_of,
    integer_attr,
    is_tensor,
    scalar_type,
    segments,
    shape_of,
)

Position = Callable[[int], Index]
"""Gives the index along a dimension."""
Body = Callable[[list[ir.Value], Position], ir.Value]
"""Emits the scalar code for one point, given an element of each input."""
Input = tuple[ir.Value, Access]

# For each kind of reduction, the op that combines floats and the one that combines integers.
_COMBINERS = {
    "add": ("addf", "addi"),
    "mul": ("mulf", "muli"),
    "max": ("maximumf", "maxsi"),
    "min": ("minimumf", "minsi"),
    "and": ("andi", "andi"),
    "or": ("ori", "ori"),
}
KINDS = {f"arith.{name}": kind for kind, names in _COMBINERS.items() for name in names}


def combiner(kind: str, element: DType) -> str:
    on_floats, on_integers = _COMBINERS[kind]
    return f"arith.{on_floats if element.is_float else on_integers}"


def combine(b: Builder, kind: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return b.value(combiner(kind, element_of(left)), [left, b.like(right, left)])


def with_either_zero(value: ir.Value) -> ir.Value:
    """Let a maximum or a minimum of 0.0 and -0.0 be either, as in NumPy. That is faster."""
    if (op := walk.definer(value)) is not None and KINDS.get(op.name) in ("max", "min"):
        if element_of(value).is_float:
            op.attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<nsz>")
    return value


def neutral(kind: str, element: DType) -> Number:
    """The value that a reduction can start from without changing its result."""
    if kind in ("max", "min"):
        if element.is_float:
            return -math.inf if kind == "max" else math.inf
        return element.lowest if kind == "max" else element.highest
    return {"add": 0, "mul": 1, "and": -1, "or": 0}[kind]


@dataclass(frozen=True)
class Generic:
    extents: Sequence[Index]
    inputs: Sequence[Input]
    body: Body
    kind: str | None = None
    """How the body's values are combined into `init`, for a reduction."""
    reductions: int = 0
    init: ir.Value | None = None
    """A tensor like the result. None stands for the kind's neutral value."""

    @property
    def rank(self) -> int:
        """The rank of the result."""
        return len(self.extents) - self.reductions

    def reorder(self, kept: Sequence[int], reduced: Sequence[int]) -> Generic:
        """The same points and body, with `kept` as the result's axes and the rest summed."""
        order = [*kept, *reduced]
        moved = affine.renumbering(order, len(self.extents))
        return Generic(
            [self.extents[d] for d in order],
            [(value, affine.compose(access, moved)) for value, access in self.inputs],
            lambda elements, at: self.body(elements, lambda d: at(order.index(d))),
            "add" if reduced else None,
            len(reduced),
        )


@cached
def _iterators(parallel: int, reductions: int) -> ir.Attribute:
    kinds = ["parallel"] * parallel + ["reduction"] * reductions
    return ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{k}>") for k in kinds])


@cached
def _reduced(iterators: ir.Attribute) -> tuple[int, ...]:
    return tuple(d for d, kind in enumerate(iterators) if "reduction" in str(kind))


def reduced_dimensions(op: ir.Operation) -> tuple[int, ...]:
    return _reduced(op.attributes["iterator_types"])


def _without_reduction(b: Builder, generic: Generic, kind: str) -> Generic:
    """A reduction of a single term, as element-wise work."""
    rank, count = generic.rank, len(generic.inputs)
    kept = affine.renumbering(range(rank), len(generic.extents))
    inputs = [(value, affine.compose(access, kept)) for value, access in generic.inputs]
    if generic.init is not None:
        inputs.append((generic.init, affine.identity(rank)))

    def body(elements: list[ir.Value], at: Position) -> ir.Value:
        term = generic.body(elements[:count], lambda d: at(d) if d < rank else 0)
        return term if generic.init is None else combine(b, kind, elements[count], term)

    return Generic(generic.extents[:rank], inputs, body)


def captured_scalars(b: Builder, block: ir.Block, *results: ir.Value) -> list[ir.Value]:
    """The scalars from outside that a body uses or will yield, other than constants."""
    outside = walk.free_values([block]) + [x for x in results if walk.block_of(x) != block]
    return [x for x in dict.fromkeys(outside) if not is_tensor(x) and b.known(x) is None]


def emit(b: Builder, generic: Generic) -> ir.Value:
    """Build the op, without the inputs and the code that its result does not need."""
    if generic.kind and all(is_(n, 1) for n in generic.extents[generic.rank :]):
        generic = _without_reduction(b, generic, generic.kind)
    inputs = list(dict.fromkeys(generic.inputs))
    block = b.block([scalar_type(element_of(value)) for value, _ in inputs])
    elements = dict(zip(inputs, walk.arguments(block), strict=True))

    def element(source: Input) -> ir.Value:
        known = tensor.known_element(b, source[0])
        return elements[source] if known is None else b.like(known, elements[source])

    def position(d: int) -> ir.Value:
        return b.value("linalg.index", [], scalar_type(INDEX), {"dim": integer_attr(d)})

    with b.at(block):
        result = generic.body([element(source) for source in generic.inputs], position)
    needed = {result}
    for op in reversed(walk.ops(block)):
        if needed.isdisjoint(walk.results(op)):
            b.discard(op)
        else:
            needed.update(walk.operands(op))
    for number, source in reversed(list(enumerate(inputs))):
        if elements[source] not in needed:
            del inputs[number]
            block.erase_argument(number)
    # Folding can put a scalar from outside in the body, as for an element of a filled tensor.
    if captured := captured_scalars(b, block, result):
        given = {x: block.add_argument(x.type, b.location) for x in captured}
        for op in walk.ops(block):
            remap(op, given)
        inputs += [(x, ()) for x in captured]
        result = given.get(result, result)

    kind, rank, type_ = generic.kind, generic.rank, element_of(result)
    sizes, count = generic.extents[:rank], len(generic.extents)
    if kind is None:
        out = tensor.empty(b, sizes, type_)
    elif generic.init is None:
        out = fill(b, b.constant(neutral(kind, type_), type_), sizes)
    else:
        out = generic.init
    if 0 in static(generic.extents):
        return out
    if kind is None and len(inputs) == 1 and result == block.arguments[0]:
        source, access = inputs[0]
        if access == affine.identity(rank) and source.type == out.type:
            return source

    # linalg infers a dimension's extent from an operand's axis that the dimension indexes alone.
    # A reduced dimension with no such axis gets one, in an input that is never read.
    covered = {expr.plain for _, access in inputs for expr in access}
    hidden = [d for d in range(rank, count) if d not in covered]
    if hidden:
        shape = tensor.empty(b, [generic.extents[d] for d in hidden], type_)
        inputs.append((shape, affine.access(hidden)))
        block.add_argument(result.type, b.location)
    total = block.add_argument(result.type, b.location)
    with b.at(block):
        b.op("linalg.yield", [result if kind is None else combine(b, kind, total, result)])
    accesses = [*(access for _, access in inputs), affine.identity(rank)]
    attributes = segments(inputs, [out]) | {
        "indexing_maps": ir.ArrayAttr.get([affine.to_attribute(a, count) for a in accesses]),
        "iterator_types": _iterators(rank, generic.reductions),
    }
    operands = [*(value for value, _ in inputs), out]
    return b.adopt("linalg.generic", operands, [out.type], [block], attributes).result


def fill(b: Builder, scalar: ir.Value, sizes: Sequence[Index]) -> ir.Value:
    return emit(b, Generic(sizes, [(scalar, ())], lambda elements, _: elements[0]))


def full_like(
    b: Builder, value: ir.Value, number: Number, element: DType | None = None
) -> ir.Value:
    scalar = b.constant(number, element or element_of(value))
    return fill(b, scalar, tensor.extents(b, value)) if is_tensor(value) else scalar


def zeros_like(b: Builder, value: ir.Value) -> ir.Value:
    return full_like(b, value, 0)


def loop_extents(b: Builder, values: Sequence[ir.Value], accesses: Sequence[Access]) -> list[Index]:
    """The extent of each dimension, static if any operand has it so, and the result's otherwise."""
    axes = [
        (expr.plain, value, axis)
        for value, access in zip(values, accesses, strict=True)
        for axis, expr in enumerate(access)
        if expr.plain is not None
    ]
    axes.sort(key=lambda found: shape_of(found[1])[found[2]] is not None)
    best = {d: (value, axis) for d, value, axis in axes}
    return [tensor.extents(b, best[d][0])[best[d][1]] for d in range(len(best))]


def evaluate(
    b: Builder, code: Sequence[ir.Operation], mapping: dict[ir.Value, ir.Value], at: Position
) -> None:
    """Copy a body's code for one point, adding its values to `mapping`."""
    for op in code:
        if op.name == "linalg.index":
            mapping[op.result] = b.index.value(at(op.attributes["dim"].value))
        else:
            b.clone(op, mapping)


@dataclass(frozen=True)
class Parsed:
    """An existing op in normal form: its Generic, and the parts of its body."""

    generic: Generic
    arguments: list[ir.Value]
    """The body's argument for each of the Generic's inputs."""
    code: list[ir.Operation]
    """The body, without the combining of a reduction."""
    term: ir.Value
    """What the code computes."""

    @property
    def gathers(self) -> bool:
        return any(op.name == "tensor.extract" for op in self.code)


def parse(b: Builder, op: ir.Operation) -> Parsed:
    block, values = walk.body(op), walk.operands(op)
    accesses = affine.from_attribute(op.attributes["indexing_maps"])
    assert accesses is not None, "normalize leaves only linear maps"
    *code, end = walk.ops(block)
    *arguments, total = walk.arguments(block)
    term, kind, reductions = end.operands[0], None, len(reduced_dimensions(op))
    if reductions:
        combiner = code.pop()
        kind = KINDS[combiner.name]
        left, right = walk.operands(combiner)
        term = right if left == total else left
    used = {term, *(value for inner in code for value in walk.operands(inner))}
    kept = [k for k, argument in enumerate(arguments) if argument in used]
    arguments = [arguments[k] for k in kept]

    def body(elements: list[ir.Value], at: Position) -> ir.Value:
        mapping = dict(zip(arguments, elements, strict=True))
        evaluate(b, code, mapping, at)
        return mapping.get(term, term)

    # The result's extents are those of its type, even where an input's type has a static extent.
    extents = loop_extents(b, values, accesses)
    extents[: len(accesses[-1])] = tensor.extents(b, values[-1])
    inputs = [(values[k], accesses[k]) for k in kept]
    generic = Generic(extents, inputs, body, kind, reductions, values[-1] if kind else None)
    return Parsed(generic, arguments, code, term)


def over_points(
    b: Builder,
    extents: Sequence[Index],
    inits: Sequence[ir.Value],
    step: Callable[[list[Index], list[ir.Value]], Sequence[ir.Value]],
) -> list[ir.Value]:
    """A nest of scf loops over a box, whose innermost body is `step(point, carried)`."""

    def nest(point: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        if len(point) == len(extents):
            return list(step(point, carried))
        bounds = 0, extents[len(point)], 1
        return control.loop(b, bounds, carried, lambda i, inner: nest([*point, i], inner))

    return nest([], list(inits))


def element_at(b: Builder, source: Input, point: Sequence[Index]) -> ir.Value:
    value, access = source
    if not is_tensor(value):
        return value
    return tensor.extract(b, value, [expr.evaluate(b, point) for expr in access])


def as_loops(b: Builder, generic: Generic, element: DType) -> ir.Value:
    """The generic's result, computed by scf loops over scalars."""
    kind, rank = generic.kind, generic.rank

    def step(point: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        elements = [element_at(b, source, point) for source in generic.inputs]
        value = generic.body(elements, point.__getitem__)
        if kind is not None:
            value = combine(b, kind, tensor.extract(b, carried[0], point[:rank]), value)
        return [tensor.insert(b, value, carried[0], point[:rank])]

    start = generic.init
    if start is None:
        start = tensor.empty(b, generic.extents[:rank], element)
    return over_points(b, generic.extents, [start], step)[0]


def pin(b: Builder, generic: Generic, point: dict[int, Index]) -> Generic:
    """The part of a generic at fixed positions of some dimensions, which get the extent 1."""
    extents = [1 if d in point else n for d, n in enumerate(generic.extents)]
    free = [affine.Expr() if d in point else affine.dim(d) for d in range(len(extents))]
    inputs = []
    for value, access in generic.inputs:
        if affine.dimensions(access) & point.keys():
            window, access = footprint(b, access, extents, point)
            value = tensor.extract_slice(b, value, window)
        inputs.append((value, affine.compose(access, free)))

    def body(elements: list[ir.Value], at: Position) -> ir.Value:
        given = dict(zip(point, elements[len(inputs) :], strict=True))
        return generic.body(elements[: len(inputs)], lambda d: given[d] if d in given else at(d))

    positions = [(b.index.value(index), ()) for index in point.values()]
    return replace(generic, extents=extents, inputs=[*inputs, *positions], body=body)


def footprint(
    b: Builder, access: Access, extents: Sequence[Index], point: dict[int, Index]
) -> tuple[tensor.Window, Access]:
    """The window that an access touches with some dimensions fixed, and the access within it."""
    window, inner = [], []
    for expr in access:
        moving = tuple((d, factor) for d, factor in expr.terms if d not in point)
        fixed = [b.index.mul(point[d], factor) for d, factor in expr.terms if d in point]
        start = b.index.sum([*fixed, expr.offset])
        if len(moving) == 1:
            ((d, factor),) = moving
            window.append(tensor.Range(start, extents[d], factor))
            inner.append(affine.dim(d))
        elif moving:
            reach = [(f, b.index.mul(b.index.sub(extents[d], 1), abs(f))) for d, f in moving]
            below = b.index.sum(n for factor, n in reach if factor < 0)
            assert isinstance(below, int), "a reversed axis has a static extent"
            size = b.index.sum([*(n for _, n in reach), 1])
            window.append(tensor.Range(b.index.sub(start, below), size))
            inner.append(affine.Expr(moving, below))
        else:
            window.append(tensor.Range(start))
    return tuple(window), tuple(inner)
