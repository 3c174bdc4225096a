"""Run-time checks for what upstream's ops leave undefined."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import invoke
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.passes import InvalidIR, Pass, structured_functions
from loopgrad.ir.types import element_of, is_tape, is_tensor, optional, shape_of
from loopgrad.ops import elementwise
from loopgrad.transforms.normalize import (
    MAX_ELEMENTS,
    check_types,
    expand_upstream,
    map_elements,
    padding_of,
    reshaped_extents,
)

# With these limits no address and no trip count overflows.
_MAX_FACTOR = 2**16
_MAX_BOUND = 2**61

_Test = Callable[..., ir.Value]
"""Gives an i1 from scalar operands."""

_NO_FLAGS = {"overflowFlags": "#arith.overflow<none>", "fastmath": "#arith.fastmath<none>"}


def _within(b: Builder, x: Index, low: Index, high: Index) -> ir.Value:
    return b.both(b.index.compare("ge", x, low), b.index.compare("le", x, high))


def _agree(b: Builder, op: ir.Operation, xs: Sequence[Index], ys: Sequence[Index | None]) -> None:
    for x, y in zip(xs, ys, strict=True):
        if y is not None:
            b.check(b.index.compare("eq", x, y), ValueError, f"extents differ in '{op.name}'")


def _new_extents(b: Builder, sizes: Sequence[Index]) -> None:
    """Check the extents of a new tensor. Their product is bounded before it can overflow."""
    count: Index = 1
    for size in sizes:
        b.check(b.index.compare("ge", size, 0), ValueError, "an extent is negative")
        factor = b.index.max(size, 1)
        room = b.index.divide(MAX_ELEMENTS, count)
        b.check(b.index.compare("le", factor, room), MemoryError, "the tensor is too large")
        count = b.index.max(b.index.mul(count, factor, exact=False), 1)


# Tensors.


def _element(b: Builder, op: ir.Operation) -> None:
    source, *indices = walk.operands(op)[op.name == "tensor.insert" :]
    for axis, (index, size) in enumerate(zip(indices, tensor.extents(b, source), strict=True)):
        inside = b.both(b.index.compare("ge", index, 0), b.index.compare("lt", index, size))
        b.check(inside, IndexError, f"an index is out of bounds for axis {axis}")


def _slice(b: Builder, op: ir.Operation) -> None:
    ix, window = b.index, tensor.window_of(op)
    inserts = op.name == "tensor.insert_slice"
    extents = tensor.extents(b, op.operands[inserts])
    for axis, (part, extent) in enumerate(zip(window, extents, strict=True)):
        start, step, size = part.start, part.step, 1 if part.size is None else part.size
        distance, last = ix.max(step, ix.sub(0, step, exact=False)), ix.sub(extent, 1)
        b.check(ix.compare("ge", size, 0), ValueError, "a slice's size is negative")
        b.check(ix.compare("gt", distance, 0), ValueError, "a slice's stride is zero")
        room = ix.select(ix.compare("gt", step, 0), ix.sub(last, start, exact=False), start)
        steps = ix.divide(ix.max(room, 0), ix.max(distance, 1))
        ends = ix.compare("le", ix.sub(size, 1, exact=False), steps)
        inside = b.either(ix.compare("eq", size, 0), b.both(_within(b, start, 0, last), ends))
        b.check(inside, IndexError, f"a slice is out of bounds for axis {axis}")
    if inserts:
        _agree(b, op, tensor.extents(b, op.operands[0]), tensor.window_extents(window))


def _creation(b: Builder, op: ir.Operation) -> None:
    _new_extents(b, mixed(shape_of(op.result), walk.operands(op)[op.name == "tensor.splat" :]))


def _cast(b: Builder, op: ir.Operation) -> None:
    _agree(b, op, tensor.extents(b, op.operands[0]), shape_of(op.result))


def _expand(b: Builder, op: ir.Operation) -> None:
    source, *given = walk.operands(op)
    sizes = mixed(optional(walk.integers(op, "static_output_shape")), given)
    _new_extents(b, sizes)
    _agree(b, op, sizes, shape_of(op.result))
    products = [b.index.product(sizes[k] for k in group) for group in tensor.groups_of(op)]
    _agree(b, op, products, tensor.extents(b, source))


def _reshape(b: Builder, op: ir.Operation) -> None:
    sizes = reshaped_extents(b, op)
    _new_extents(b, sizes)
    _agree(b, op, sizes, shape_of(op.result))
    old, new = b.index.product(tensor.extents(b, op.operands[0])), b.index.product(sizes)
    problem = "'tensor.reshape' changes the number of elements"
    b.check(b.index.compare("eq", old, new), ValueError, problem)


def _softmax(b: Builder, op: ir.Operation) -> None:
    _agree(b, op, *(tensor.extents(b, value) for value in walk.operands(op)))


def _pad(b: Builder, op: ir.Operation) -> None:
    source, (low, high) = op.operands[0], padding_of(op)
    for amount in (*low, *high):
        b.check(_within(b, amount, 0, MAX_ELEMENTS), ValueError, "padding is negative or too large")
    sizes = [b.index.sum(ns) for ns in zip(low, tensor.extents(b, source), high, strict=True)]
    _new_extents(b, sizes)
    _agree(b, op, sizes, shape_of(op.result))


def _concat(b: Builder, op: ir.Operation) -> None:
    shapes = [tensor.extents(b, value) for value in walk.operands(op)]
    axis, sizes = op.attributes["dim"].value, list(shapes[0])
    sizes[axis] = b.index.sum(shape[axis] for shape in shapes)
    _new_extents(b, sizes)
    _agree(b, op, sizes, shape_of(op.result))


def _generic(b: Builder, op: ir.Operation) -> None:
    ix, values = b.index, walk.operands(op)
    accesses = affine.from_attribute(op.attributes["indexing_maps"])
    if accesses is None:
        return  # --normalize refuses it.
    extents = generic.loop_extents(b, values, accesses)
    is_empty = b.constant(False, BOOL)
    for extent in extents:
        is_empty = b.either(is_empty, ix.compare("eq", extent, 0))
    for value, access in zip(values, accesses, strict=True):
        for expr, size in zip(access, tensor.extents(b, value), strict=True):
            if expr.plain is not None:
                _agree(b, op, [size], [extents[expr.plain]])
                continue
            if sum(abs(f) for _, f in expr.terms) > _MAX_FACTOR or abs(expr.offset) > MAX_ELEMENTS:
                raise InvalidIR(op, "a number in an indexing map is too large")
            reach = [(f, ix.mul(ix.sub(extents[d], 1), f)) for d, f in expr.terms]
            lowest = ix.sum([expr.offset, *(n for factor, n in reach if factor < 0)])
            highest = ix.sum([expr.offset, *(n for factor, n in reach if factor > 0)])
            inside = b.both(ix.compare("ge", lowest, 0), ix.compare("lt", highest, size))
            holds, problem = b.either(is_empty, inside), "an indexing map leaves its operand"
            # Later passes take a generic with static shapes to be safe wherever they move it.
            if b.known(holds) is not None and not b.known(holds):
                raise InvalidIR(op, problem)
            b.check(holds, IndexError, problem)


# Loops and derivative ops.


def _for(b: Builder, op: ir.Operation) -> None:
    ix = b.index
    lower, upper, step = (b.convert(bound, INDEX) for bound in walk.operands(op)[:3])
    b.check(ix.compare("gt", step, 0), ValueError, "a loop's step must be positive")
    for bound in (lower, upper, step):
        fits = _within(b, bound, -_MAX_BOUND, _MAX_BOUND)
        b.check(fits, OverflowError, "a loop's bound is too large")
    position = walk.body(op).arguments[0]
    if element_of(position) == INDEX:
        ix.assume(position, ix.range(lower)[0], ix.range(upper)[1] - 1)


def _derivative_op(b: Builder, op: ir.Operation) -> None:
    count, values = walk.integers(op, "operandSegmentSizes")[0], walk.operands(op)
    seeds = values[count:]
    if op.name == "diff.jvp":
        for number, seed in zip(walk.integers(op, "wrt"), seeds, strict=True):
            _agree(b, op, tensor.extents(b, seed), tensor.extents(b, values[number]))
    elif any(None in shape_of(seed) for seed in seeds):
        raise InvalidIR(op, "the seeds of 'diff.vjp' must have static shapes")


def _require_static_shapes(op: ir.Operation) -> None:
    if any(None in shape_of(value) for value in (*walk.operands(op), *walk.results(op))):
        raise InvalidIR(op, f"the operands and results of '{op.name}' must have static shapes")


def _replay(b: Builder, op: ir.Operation) -> None:
    raise InvalidIR(op, "a replay cannot be checked: use the IR from before --differentiate")


def _kernel(b: Builder, op: ir.Operation) -> None:
    raise InvalidIR(op, "a kernel cannot be checked: use the IR from before --fuse")


# Arithmetic.


def _differs(b: Builder, x: ir.Value, number: int) -> ir.Value:
    known = b.known(x)
    return b.compare("ne", x, number) if known is None else b.constant(known != number, BOOL)


def _require(
    b: Builder, op: ir.Operation, test: _Test, error: type[Exception], message: str
) -> None:
    """Check a condition on an op's operands, or on each of their elements."""
    values = [
        tensor.extract(b, x, []) if is_tensor(x) and not shape_of(x) else x
        for x in walk.operands(op)
    ]
    holds = map_elements(b, op, test, values)
    if is_tensor(holds):
        sizes = tensor.extents(b, holds)
        source = holds, affine.identity(len(sizes))
        every = generic.Generic(sizes, [source], lambda found, _: found[0], "and", len(sizes))
        holds = elementwise.compute(b, every)
    b.check(holds, error, message)


def _division(b: Builder, op: ir.Operation) -> None:
    def fits(x: ir.Value, y: ir.Value) -> ir.Value:
        return b.either(_differs(b, y, -1), _differs(b, x, -(2 ** (element_of(x).bits - 1))))

    if element_of(op.result) == BOOL:
        raise InvalidIR(op, f"'{op.name}' is not supported on i1")
    _require(b, op, lambda _, y: _differs(b, y, 0), ZeroDivisionError, "integer division by zero")
    if op.name.endswith("si"):
        _require(b, op, fits, OverflowError, "the quotient does not fit its type")


def _shift(b: Builder, op: ir.Operation) -> None:
    def fits(_: ir.Value, amount: ir.Value) -> ir.Value:
        known = b.known(amount)
        if known is None:
            return b.compare("ult", amount, element_of(amount).bits)
        return b.constant(0 <= known < element_of(amount).bits, BOOL)

    _require(b, op, fits, ValueError, "a shift's amount is negative, or not below the bit width")


def _to_integer(b: Builder, op: ir.Operation) -> None:
    is_signed = op.name == "arith.fptosi"
    limit = 2.0 ** (element_of(op.result).bits - is_signed)

    def fits(x: ir.Value) -> ir.Value:
        whole = b.value("math.trunc", [x])
        above = b.compare("ge", whole, -limit if is_signed else 0)
        return b.both(above, b.compare("lt", whole, limit))

    _require(b, op, fits, OverflowError, "a float is NaN, or does not fit the integer type")


def _drop_poison_flags(op: ir.Operation) -> None:
    """Remove the overflow, fast-math and exactness flags. If one is wrong, the result is poison."""
    for name, none in _NO_FLAGS.items():
        if name in op.attributes:
            op.attributes[name] = ir.Attribute.parse(none)
    if "isExact" in op.attributes:
        del op.attributes["isExact"]


_Check = Callable[[Builder, ir.Operation], None]

# These come first, because expanding named ops also folds away accesses that are out of bounds.
_BEFORE_EXPANSION: dict[str, _Check] = {
    **dict.fromkeys(("tensor.extract", "tensor.insert"), _element),
    **dict.fromkeys(("tensor.extract_slice", "tensor.insert_slice"), _slice),
    **dict.fromkeys(("tensor.empty", "tensor.generate", "tensor.splat"), _creation),
    **dict.fromkeys(("diff.jvp", "diff.vjp"), _derivative_op),
    **dict.fromkeys(("diff.budget", invoke.NAME), _replay),
    "linalg.softmax": _softmax,
    "scf.for": _for,
    "sched.kernel": _kernel,
    "tensor.cast": _cast,
    "tensor.concat": _concat,
    "tensor.expand_shape": _expand,
    "tensor.pad": _pad,
    "tensor.reshape": _reshape,
}
_AFTER_EXPANSION: dict[str, _Check] = {
    **dict.fromkeys(traits.INTEGER_DIVISIONS, _division),
    **dict.fromkeys(("arith.shli", "arith.shrsi", "arith.shrui"), _shift),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _to_integer),
    "linalg.generic": _generic,
}


def _insert(module: ir.Operation, checks: dict[str, _Check]) -> None:
    for function in structured_functions(module):
        code = list(walk.nested(walk.body(function)))
        with Builder(walk.body(function), function.location) as b:
            for op in code:
                if traits.is_arithmetic(op.name):
                    _drop_poison_flags(op)
                if op.name in checks:
                    with b.before(op):
                        checks[op.name](b, op)
                elif traits.is_call(op) and not traits.of(op.name).allows_dynamic_shapes:
                    _require_static_shapes(op)


def _check_single_use_of_tapes(block: ir.Block, unused: set[ir.Value]) -> None:
    """Refuse a second use of a tape value on any path. Takes the used ones out of `unused`."""
    unused.update(filter(is_tape, walk.arguments(block)))
    for op in walk.ops(block):
        for tape in filter(is_tape, walk.operands(op)):
            if tape not in unused:
                raise InvalidIR(op, "a tape value can be used only once")
            unused.remove(tape)
        paths = [set(unused) if op.name == "scf.if" else set() for _ in walk.blocks(op)]
        for inner, path in zip(walk.blocks(op), paths, strict=True):
            _check_single_use_of_tapes(inner, path)
        if op.name == "scf.if":
            unused.intersection_update(*paths)
        unused.update(filter(is_tape, walk.results(op)))


class InsertChecks(Pass):
    """Guard with `cf.assert` whatever upstream's ops leave undefined.

    The checks cover indices, slices, extents that must agree, loop steps, integer division, shifts,
    and floats that become integers. Overflow and fast-math flags are removed, and a tape value that
    is used twice is refused. Run it before `--normalize`, as `lg.from_mlir` and `loopgrad run` do.
    A generic that needs a check for each element becomes scalar loops there.
    """

    name = "insert-checks"

    def run(self, module: ir.Operation) -> None:
        check_types(module, MAX_ELEMENTS)
        for function in structured_functions(module):
            _check_single_use_of_tapes(walk.body(function), set())
        _insert(module, _BEFORE_EXPANSION)
        expand_upstream(module)
        _insert(module, _AFTER_EXPANSION)
