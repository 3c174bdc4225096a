"""Bringing upstream MLIR into the subset that the other passes work on."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX, SUPPORTED
from loopgrad.ir import control, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.diff import recursion
from loopgrad.ir.functions import define
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.passes import InvalidIR, Pass, in_own_pipeline, run_upstream, structured_functions
from loopgrad.ir.types import element_of, info, is_tensor, optional, shape_of
from loopgrad.ops import elementwise, layout
from loopgrad.transforms import normal_generics

_KEPT = {
    *control.STRUCTURED,
    *tensor.VIEWS,
    *(f"tensor.{name}" for name in "empty dim extract insert insert_slice".split()),
    *"linalg.index linalg.yield tensor.yield".split(),
    *"scf.yield scf.condition func.return cf.assert sched.kernel".split(),
}
_KINDS = ("scalar", "tensor", "tape", "budget")
_MAX_INLINED = 100_000
MAX_ELEMENTS = 2**40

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
    return [tensor.cast(b, elementwise.apply(b, scalar, *values), sizes)]


def _constant(b: Builder, op: ir.Operation) -> None:
    if is_tensor(op.result) and not isinstance(op.attributes["value"], ir.DenseElementsAttr):
        raise InvalidIR(op, "a constant tensor must be written with 'dense'")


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
    "scf.for": _for,
    "scf.if": _if,
    "tensor.concat": _concat,
    "tensor.dim": _dim,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _generate,
    "tensor.pad": _pad,
    "tensor.splat": _splat,
}


def _check_types(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for value in values:
        described = info(value)
        known = described.kind in _KINDS and described.element.is_supported
        if not known or (described.kind == "tensor" and value.type.encoding is not None):
            shown = ", ".join(map(str, (*SUPPORTED, INDEX)))
            raise InvalidIR(
                op,
                f"the type {value.type} is not supported: use {shown}, or ranked tensors of them",
            )
        if math.prod(n for n in described.shape if n) > MAX_ELEMENTS:
            raise InvalidIR(op, f"the type {value.type} has more than {MAX_ELEMENTS:,} elements")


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


def _split_off(function: ir.Operation) -> str:
    """Move a function's code to a new one, which it then calls. Returns that one's name."""
    entry = walk.body(function)
    code, arguments = walk.ops(entry), walk.arguments(entry)
    stem, types = function.attributes["sym_name"].value, walk.types(walk.operands(code[-1]))
    made = define(function, stem, walk.types(arguments), lambda b, xs: b.inline(entry, xs))
    name: str = made.attributes["sym_name"].value
    with Builder(entry, function.location) as b:
        for op in code:
            b.discard(op)
        finish_function(b, function, recursion.call(b, name, arguments, types))
    return name


def _mark_recursion(module: ir.Operation) -> None:
    """Make each call on a cycle a `diff.recurse`, of a function that nothing else names."""
    functions = walk.functions(module)

    @functools.cache
    def callees(name: str) -> list[str]:
        calls = recursion.calls_in(walk.body(functions[name]), "func.call")
        return [each for each in map(recursion.callee_name, calls) if each in functions]

    cycles = {name: cycle for name in functions if (cycle := recursion.cycle_of(name, callees))}
    inner = {name: _split_off(functions[name]) for name in cycles}
    for name, cycle in cycles.items():
        function = walk.functions(module)[inner[name]]
        calls = recursion.calls_in(walk.body(function), "func.call")
        with Builder(walk.body(function), function.location) as b:
            for op in calls:
                if (callee := recursion.callee_name(op)) in cycle:
                    with b.before(op):
                        operands, types = walk.operands(op), walk.types(walk.results(op))
                        b.replace(op, recursion.call(b, inner[callee], operands, types))


def inline_calls(module: ir.Operation) -> None:
    """Replace each call by a copy of its callee, or by a `diff.recurse`."""
    structured_functions(module)
    _mark_recursion(module)
    functions = walk.functions(module)
    sizes: dict[ir.Operation, int] = {}

    def expand(function: ir.Operation) -> int:
        code = list(walk.nested(walk.body(function)))
        size, calls = len(code), [op for op in code if op.name == "func.call"]
        for call in calls:
            callee = functions.get(call.attributes["callee"].value)
            if callee is None:
                raise InvalidIR(call, "the callee has no body")
            size += sizes[callee] if callee in sizes else expand(callee)
            if size > _MAX_INLINED:
                raise InvalidIR(call, f"inlining gives more than {_MAX_INLINED:,} operations")
        if calls:
            with Builder(walk.body(function), function.location) as b:
                for call in calls:
                    with b.before(call):
                        body = walk.body(functions[call.attributes["callee"].value])
                        b.replace(call, b.inline(body, walk.operands(call)))
        sizes[function] = size
        return size

    for function in structured_functions(module):
        if function not in sizes:
            expand(function)


def check_types(module: ir.Operation) -> None:
    for function in structured_functions(module):
        for op in (function, *walk.nested(walk.body(function))):
            _check_types(op, walk.results(op))
            for block in walk.blocks(op):
                _check_types(op, walk.arguments(block))


def expand_upstream(module: ir.Operation) -> None:
    """Spell out named linalg ops and affine ops. This also folds, as upstream's patterns do."""
    run_upstream(module, "linalg-generalize-named-ops", "lower-affine")


def normalize(module: ir.Operation) -> None:
    check_types(module)
    expand_upstream(module)
    inline_calls(module)
    for function in structured_functions(module):
        entry = walk.body(function)
        code = walk.ops(entry)
        with Builder(entry, function.location) as b:
            _normalize(b, code)


def require_normal_form(module: ir.Operation) -> None:
    """Normalize what loopgrad-opt was given. The compiler's own pipelines keep the form."""
    if not in_own_pipeline():
        normalize(module)


class Normalize(Pass):
    """Inline calls, and rewrite upstream's array ops as generics in normal form.

    What remains is `scf` loops and branches, scalar `arith` and `math`, the basic `tensor` ops,
    `cf.assert`, `diff`, and `linalg.generic` ops that each have one result, whose reduced
    dimensions come last. A generic that cannot take that form becomes loops. Anything else is an
    error. Recursive calls become `diff.recurse`, with Python's recursion limit.
    """

    name = "normalize"

    def run(self, module: ir.Operation) -> None:
        normalize(module)
