"""Bringing upstream MLIR into the subset that the other passes work on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX, SUPPORTED
from loopgrad.ir import _compiler, affine, control, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import cached
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.passes import InvalidIR, Pass, option, run_upstream, structured_functions
from loopgrad.ir.types import (
    describe,
    element_of,
    info,
    is_tensor,
    optional,
    shape_of,
)
from loopgrad.ops import elementwise, layout, reduce
from loopgrad.transforms import normal_generics
from loopgrad.transforms.calls import inline_calls
from loopgrad.transforms.resources import inline_resources

_KEPT = {
    *control.STRUCTURED,
    *tensor.VIEWS,
    *(f"tensor.{name}" for name in "empty dim extract insert insert_slice".split()),
    *"linalg.index linalg.yield tensor.yield".split(),
    *"scf.yield scf.condition func.return cf.assert sched.kernel".split(),
    *(name for name, row in traits.TABLE.items() if row.is_instrumentation),
}
_KINDS = ("scalar", "tensor", "tape", "budget")
_RECURSION_LIMIT = 1000  # Python's default.
MAX_ELEMENTS = 2**40
"""Of a tensor in a module that a user wrote."""
_MAX_ADDRESSABLE = 2**60 - 1
"""Of any tensor, so that its bytes fit an index. Up to this, it fails only if it is allocated."""

_Rewrite = Callable[[Builder, ir.Operation], Sequence[ir.Value] | None]
"""Gives an operation's replacement, or None if it stays."""


def _from_elements(b: Builder, op: ir.Operation) -> list[ir.Value]:
    sizes = tensor.extents(b, op.result)
    result = tensor.empty(b, sizes, element_of(op.result))
    points = itertools.product(*map(range, sizes))
    for point, scalar in zip(points, walk.operands(op), strict=True):
        result = tensor.insert(b, scalar, result, point)
    return [result]


def _splat(b: Builder, op: ir.Operation) -> list[ir.Value]:
    scalar, *sizes = walk.operands(op)
    return [generic.fill(b, scalar, mixed(shape_of(op.result), sizes))]


def _generate(b: Builder, op: ir.Operation) -> list[ir.Value]:
    sizes = mixed(shape_of(op.result), walk.operands(op))

    def step(point: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        (scalar,) = b.inline(walk.body(op), [b.index.value(index) for index in point])
        return [tensor.insert(b, scalar, carried[0], point)]

    return generic.over_points(b, sizes, [tensor.empty(b, sizes, element_of(op.result))], step)


def _concat(b: Builder, op: ir.Operation) -> list[ir.Value]:
    joined = layout.concatenate(b, walk.operands(op), op.attributes["dim"].value)
    return [tensor.cast(b, joined, shape_of(op.result))]


def padding_of(op: ir.Operation) -> list[list[Index]]:
    """What a tensor.pad adds before each axis, and what it adds after."""
    given = iter(walk.operands(op)[1:])
    return [mixed(optional(walk.integers(op, f"static_{end}")), given) for end in ("low", "high")]


def _pad(b: Builder, op: ir.Operation) -> list[ir.Value]:
    source, (low, high) = op.operands[0], padding_of(op)
    if not set(walk.arguments(walk.body(op))).isdisjoint(
        value for inner in walk.nested(walk.body(op)) for value in walk.operands(inner)
    ):
        raise InvalidIR(op, "the padding value must not depend on the position")
    sizes = tensor.extents(b, source)
    (scalar,) = b.inline(walk.body(op), [b.index.value(0)] * len(sizes))
    padded = generic.fill(b, scalar, [b.index.sum(ns) for ns in zip(low, sizes, high, strict=True)])
    result = tensor.insert_slice(b, source, padded, tuple(map(tensor.Range, low, sizes)))
    return [tensor.cast(b, result, shape_of(op.result))]


def reshaped_extents(b: Builder, op: ir.Operation) -> list[Index]:
    """The elements of a tensor.reshape's shape operand."""
    entries = (tensor.extract(b, op.operands[1], [k]) for k in range(len(shape_of(op.result))))
    return [b.convert(entry, INDEX) for entry in entries]


def _reshape(b: Builder, op: ir.Operation) -> list[ir.Value]:
    shape = shape_of(op.result)
    pairs = zip(shape, reshaped_extents(b, op), strict=True)
    sizes = [given if n is None else n for n, given in pairs]
    return [tensor.cast(b, tensor.reshape(b, op.operands[0], sizes), shape)]


def _softmax(b: Builder, op: ir.Operation) -> list[ir.Value]:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`. 16-bit floats are computed in f32."""
    if not all(info(value).is_float for value in walk.operands(op)):
        raise InvalidIR(op, "'linalg.softmax' needs floating-point tensors")
    source, axis = op.operands[0], op.attributes["dimension"].value
    sizes = tensor.extents(b, source)
    others = affine.access(d for d in range(len(sizes)) if d != axis)

    def along_axis(name: str, x: ir.Value, reduced: ir.Value) -> ir.Value:
        inputs = [(x, affine.identity(len(sizes))), (reduced, others)]
        return generic.emit(b, generic.Generic(sizes, inputs, lambda xs, _: b.arith(name, *xs)))

    source = elementwise.convert(b, source, element_of(source).computed_as)
    # The shift cancels, so it needs no derivative.
    largest = b.value("diff.stop_gradient", [reduce.reduce(b, "max", source, [axis])])
    shifted = along_axis("subf", source, largest)
    powers = elementwise.alike(b, lambda x: b.value("math.exp", [x]), shifted)
    result = along_axis("divf", powers, reduce.reduce(b, "add", powers, [axis]))
    result = elementwise.convert(b, result, element_of(op.result))
    return [tensor.cast(b, result, shape_of(op.result))]


def _dim(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    source, axis = op.operands[0], b.known(op.operands[1])
    if axis is None or not 0 <= axis < len(shape_of(source)):
        raise InvalidIR(op, "the axis must be a constant, and one that the tensor has")
    size = shape_of(source)[int(axis)]
    return None if size is None else [b.index.value(size)]


def _for(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    """A loop over another integer type, as one over `index`."""
    values = walk.operands(op)
    element = element_of(values[0])
    if "unsignedCmp" in op.attributes:
        raise InvalidIR(op, "loops with unsigned bounds are not supported")
    if (step := b.known(values[2])) is not None and (step <= 0 or element == BOOL):
        raise InvalidIR(op, "a loop's step must be positive")
    if element == INDEX:
        return None
    return control.loop(
        b,
        [b.convert(bound, INDEX) for bound in values[:3]],
        values[3:],
        lambda i, carried: b.splice(walk.body(op), [b.convert(i, element), *carried]),
    )


def _if(b: Builder, op: ir.Operation) -> None:
    if len(walk.blocks(op)) == 1:
        control.close(b, ir.Block.create_at_start(op.regions[1], []), [])


def _magnitude(b: Builder, x: ir.Value) -> ir.Value:
    return b.value("math.absf", [x])


_EXPANSIONS: dict[str, Callable[..., ir.Value]] = {
    "math.clampf": lambda b, x, low, high: b.arith("maximumf", b.arith("minimumf", x, high), low),
    "math.fpowi": lambda b, x, n: b.value("math.powf", [x, b.convert(n, element_of(x))]),
    "math.isfinite": lambda b, x: b.compare("lt", _magnitude(b, x), math.inf),
    "math.isinf": lambda b, x: b.compare("eq", _magnitude(b, x), math.inf),
    "math.isnan": lambda b, x: b.compare("nan", x, x),
}
"""Scalar ops that the later passes know only in terms of others."""


def map_elements(
    b: Builder, op: ir.Operation, function: Callable[..., ir.Value], values: Sequence[ir.Value]
) -> ir.Value:
    """Apply a function to the elements of an op's operands. Unlike NumPy, MLIR never broadcasts."""
    shapes = [tensor.extents(b, value) for value in values if is_tensor(value)]
    for sizes in zip(*shapes, strict=True):
        elementwise.agree(b, sizes, f"the operands of '{op.name}' have different shapes")
    return elementwise.alike(b, function, *values)


def _on_tensors(b: Builder, op: ir.Operation) -> list[ir.Value]:
    """Arithmetic on whole tensors, as a generic."""
    values, sizes = walk.operands(op), shape_of(op.result)
    attributes = {name: op.attributes[name] for name in op.attributes}

    def scalar(*elements: ir.Value) -> ir.Value:
        if op.name in _EXPANSIONS:
            return _EXPANSIONS[op.name](b, *elements)
        return b.value(op.name, elements, op.result.type.element_type, attributes)

    if not sizes:
        only = scalar(*(tensor.extract(b, v, []) if is_tensor(v) else v for v in values))
        return [generic.fill(b, only, [])]
    return [tensor.cast(b, map_elements(b, op, scalar, values), sizes)]


def _constant(b: Builder, op: ir.Operation) -> None:
    if is_tensor(op.result) and not isinstance(op.attributes["value"], ir.DenseElementsAttr):
        raise InvalidIR(op, "a constant tensor must be written with 'dense' or 'dense_resource'")


def _select(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    condition, chosen, otherwise = walk.operands(op)
    if is_tensor(condition):
        return _on_tensors(b, op)
    if info(chosen).kind == "scalar":
        return None
    return control.branch(b, condition, lambda: [chosen], lambda: [otherwise])


_REWRITES: dict[str, _Rewrite] = {
    "arith.constant": _constant,
    "arith.select": _select,
    "linalg.generic": normal_generics.rewrite,
    "linalg.softmax": _softmax,
    "scf.for": _for,
    "scf.if": _if,
    "tensor.concat": _concat,
    "tensor.dim": _dim,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _generate,
    "tensor.pad": _pad,
    "tensor.reshape": _reshape,
    "tensor.splat": _splat,
}


@cached
def _problem_with(type_: ir.Type, max_elements: int) -> str | None:
    described = describe(type_)
    is_known = described.kind in _KINDS and described.element.is_supported
    if not is_known or (described.kind == "tensor" and type_.encoding is not None):
        supported = ", ".join(dict.fromkeys(map(str, (*SUPPORTED, INDEX))))
        return f"the type {type_} is not supported: use {supported}, or ranked tensors of them"
    if math.prod(n for n in described.shape if n) > max_elements:
        return f"the type {type_} has more than {max_elements:,} elements"
    return None


def _rewrite(b: Builder, op: ir.Operation) -> Sequence[ir.Value] | None:
    name = op.name
    if name in _REWRITES:
        return _REWRITES[name](b, op)
    if traits.is_arithmetic(name):
        if len(op.results) != 1:
            raise InvalidIR(op, f"'{name}' is not supported")
        if "roundingmode" in op.attributes:
            raise InvalidIR(op, "rounding modes are not supported")
        if is_tensor(op.result):
            return _on_tensors(b, op)
        if name in _EXPANSIONS:
            return [_EXPANSIONS[name](b, *walk.operands(op))]
    elif name not in _KEPT and not name.startswith("diff."):
        raise InvalidIR(op, f"'{name}' is not supported")
    return None


def _normalize(b: Builder, code: Sequence[ir.Operation]) -> None:
    for op in code:
        if op.name != "sched.kernel":
            for block in walk.blocks(op):
                _normalize(b, walk.ops(block))
        with b.before(op):
            found = _rewrite(b, op)
        if found is not None:
            b.replace(op, found)


def check_types(module: ir.Operation, max_elements: int = _MAX_ADDRESSABLE) -> None:
    """Refuse the first value whose type the passes on tensors cannot handle."""
    for function in structured_functions(module):
        if not any(_problem_with(each, max_elements) for each in walk.types_under(function)):
            continue
        for op in (function, *walk.nested(walk.body(function))):
            arguments = [x for block in walk.blocks(op) for x in walk.arguments(block)]
            for value in (*walk.results(op), *arguments):
                if problem := _problem_with(value.type, max_elements):
                    raise InvalidIR(op, problem)


def expand_upstream(module: ir.Operation) -> None:
    """Expand resources, named linalg ops and affine ops. Upstream's patterns also fold."""
    inline_resources(module)
    run_upstream(module, "linalg-generalize-named-ops", "lower-affine")


def normalize(module: ir.Operation, recursion_limit: int = _RECURSION_LIMIT) -> None:
    check_types(module, MAX_ELEMENTS)
    expand_upstream(module)
    inline_calls(module, recursion_limit)
    for function in structured_functions(module):
        entry = walk.body(function)
        code = walk.ops(entry)
        with Builder(entry, function.location) as b:
            _normalize(b, code)


def first_non_normal(module: ir.Operation) -> ir.Operation | None:
    """An op that is not in normal form, if the module has one. The walk is in C++."""
    kept, combiners = [*_KEPT, "diff"], list(generic.KINDS)
    on_flags = [name for name in combiners if generic.KINDS[name] in ("and", "or")]
    for function in structured_functions(module):
        block = walk.body(function)
        if found := _compiler.find_non_normal(block, kept, list(_EXPANSIONS), combiners, on_flags):
            return ir.Operation._CAPICreate(found).operation
    return None


def require_normal_form(module: ir.Operation) -> None:
    """Normalize a module unless it is in normal form. One that is stays exactly as it is."""
    check_types(module)
    if (op := first_non_normal(module)) is None:
        return
    # Differentiation gives generics that later passes can read, but that the test does not accept:
    # their `tensor.empty` may come through a call. The passes that precede it leave these marks.
    is_marked = marks.CAREFUL in module.attributes or marks.DETECTS_NAN in module.attributes
    if not (is_marked and op.name == "linalg.generic"):
        normalize(module)


class Normalize(Pass):
    """Inline calls, and rewrite upstream's array ops as generics in normal form.

    What remains is `scf` loops and branches, scalar `arith` and `math`, the basic `tensor` ops,
    `cf.assert`, `diff`, and `linalg.generic` ops that each have one result, whose reduced
    dimensions come last. A generic that cannot take that form becomes loops. Anything else is an
    error. Recursive calls become `diff.recurse`, and `dense_resource` constants become dense.

    The passes of `diff`, `--batch-products`, `--merge-windows` and `--fuse` need this form. Each
    first normalizes a module that is not in it.
    """

    name = "normalize"
    recursion_limit: int = option(_RECURSION_LIMIT, "How deep recursive calls may nest")

    def run(self, module: ir.Operation) -> None:
        if not 0 < self.recursion_limit < 2**31:
            raise InvalidIR(module, "the recursion limit must be positive, and fit in 32 bits")
        normalize(module, self.recursion_limit)
