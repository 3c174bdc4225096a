"""Measuring, at each test, the residual, its tangent and the tolerance."""

from __future__ import annotations

import functools
from collections.abc import Sequence, Set

from mlir import ir

from loopgrad.autodiff.convergence import stand_ins
from loopgrad.autodiff.convergence.iterations import Gauges, Test
from loopgrad.autodiff.convergence.norms import TangentNorms
from loopgrad.dtypes import F32, F64, finfo
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.ops import reduce
from loopgrad.ops.elementwise import alike

_ROUNDING_ERRORS = 16


def largest(b: Builder, value: ir.Value) -> ir.Value:
    """The largest magnitude in a scalar or a tensor."""
    sizes = alike(b, lambda x: b.value("math.absf", [x]), value)
    if not is_tensor(value):
        return sizes
    zero = b.constant(0, element_of(value))
    return reduce.reduce(b, "max", sizes, range(len(shape_of(value))), zero)


def _move_up(test: Test) -> None:
    """Test as early as possible, so that no array's tangent must outlive a write to it."""
    flag, measured = test.flag, (test.comparison.quantity, test.comparison.threshold)
    makers = (walk.definer(x) for x in (*walk.operands(flag), *measured))
    local = [op.results[0] for op in makers if op is not None and op.block == flag.block]
    if local:
        flag.move_after(walk.definer(functools.reduce(walk.later, local)))


def _measure_equality(
    b: Builder, one: ir.Value, other: ir.Value, resolution: float, norms: TangentNorms
) -> Gauges:
    """With no tolerance, tangents that differ only by rounding must count as equal."""
    if walk.constant(other) == 0 and (op := walk.definer(one, "arith.subf")) is not None:
        one, other = walk.operands(op)
    difference = alike(b, functools.partial(b.arith, "subf"), one, other)
    slope, side = (largest(b, norms.of_residual(x)) for x in (difference, one))
    noise = b.arith("mulf", side, _ROUNDING_ERRORS * float(finfo(element_of(side).numpy).eps))
    beyond_noise = b.select(b.compare("lt", slope, noise), 0, slope)
    tol = largest(b, b.constant(resolution, element_of(difference)))
    return Gauges(*map(walk.definer, (largest(b, difference), beyond_noise, tol)))


def _where_small(b: Builder, residual: ir.Value, slope: ir.Value, tol: ir.Value) -> ir.Value:
    bound = b.convert(b.arith("mulf", tol, 2), element_of(residual))

    def element(x: ir.Value, tangent: ir.Value, limit: ir.Value) -> ir.Value:
        return b.select(b.compare("le", b.value("math.absf", [x]), limit), tangent, 0)

    return alike(b, element, residual, slope, bound)


def _measure(b: Builder, test: Test, tangent_norms: TangentNorms) -> Gauges:
    comparison = test.comparison
    quantity, threshold = (
        tangent_norms.renamed.get(x, x) for x in (comparison.quantity, comparison.threshold)
    )
    if comparison.is_equality and test.norm is None:
        return _measure_equality(b, quantity, threshold, comparison.resolution, tangent_norms)
    if rate := comparison.rate:
        threshold = alike(b, lambda x: b.value("math.exp", [b.arith("mulf", x, rate)]), threshold)
    if least := comparison.resolution:
        threshold = alike(b, lambda x: b.arith("maximumf", x, least), threshold)
    slope = tangent_norms.of_residual(quantity) if test.norm is None else tangent_norms.of(quantity)
    size, slope, tol = (largest(b, x) for x in (quantity, slope, threshold))
    for value in (tangent_norms.renamed.get(x, x) for x in test.hidden):
        lagging = _where_small(b, value, tangent_norms.of_residual(value), tol)
        slope = b.arith("maximumf", slope, b.convert(largest(b, lagging), element_of(slope)))
    return Gauges(*map(walk.definer, (size, slope, tol)))


def add(function: ir.Operation, tests: Sequence[Test], varied: Set[ir.Value]) -> None:
    """Give each test its gauges. They read stand-ins for the tangents."""
    for test in tests:
        _move_up(test)
    code = walk.ops(walk.body(function))
    with Builder(walk.body(function), function.location) as b:
        tangent_norms = TangentNorms(b, [test.norm for test in tests if test.norm], varied)
        tangent_norms.run(code)
        for test in tests:
            with b.before(test.flag):
                test.gauges = _measure(b, test, tangent_norms)


def size_of_tangents(function: ir.Operation, wrt: Set[int]) -> ir.Value:
    """How large the tangents of some arguments are, in multiples of a probe."""
    entry = walk.body(function)
    inputs = [entry.arguments[k] for k in sorted(wrt)]
    element = F64 if F64 in map(element_of, inputs) else F32
    with Builder(entry, function.location) as b, b.after(inputs[0]):

        def relative(x: ir.Value) -> ir.Value:
            size = b.arith("maximumf", largest(b, x), 1)
            return b.convert(b.arith("divf", largest(b, stand_ins.make(b, x)), size), element)

        return functools.reduce(functools.partial(b.arith, "maximumf"), map(relative, inputs))
