"""Sums of masked products, such as a triangular one, as plain products of zeroed factors.

A mask in a product's innermost loop costs several times the product. But a zero stands in for it
only if the other factor is finite, so the sum keeps both forms, and a test chooses between them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from loopgrad.loops.raising.reads import Mapped, Padded, extents_of
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import points
from loopgrad.loops.raising.symbolic.terms import Term, conjuncts, in_order

_REUSED = 8  # How often each element of a factor must be used, to be worth zeroing or testing.
_LEAST_POINTS = 1 << 14  # A smaller product does not repay compiling it twice.


def _margins(a: Algebra, factor: Term, mapped: Mapping[Term, Mapped]) -> set[Term]:
    """The conditions without which a factor is zero already, being read from a padded copy."""
    source, indices = mapped.get(factor) or (None, ())
    if not isinstance(source, Padded):
        return set()
    axes = zip(source.axes, indices, extents_of(source.source), strict=True)
    return set(conjuncts(a.all(a.below(x, n) for axis, x, n in axes if axis.mode == "zero")))


def _all_finite(a: Algebra, factor: Term) -> Term:
    size = a.operation("math.absf", [factor], factor.type)
    is_finite = a.test("lt", size, a.const(math.inf, factor.type))
    return a.reduce("and", in_order(factor.dims), a.true, is_finite)


def with_plain_form(a: Algebra, total: Term, mapped: Mapping[Term, Mapped]) -> Term | None:
    """A reduction with two more arguments: a condition, and a term that then needs no mask."""
    if total.op != "reduce" or total.data != "add" or total.args[1].op != "arith.mulf":
        return None
    (mask, product), box = total.args, total.dims.union(total.bound)
    left, factors = set(conjuncts(mask)), list(product.args)
    if not left or points(box) < _LEAST_POINTS:
        return None
    tests = []
    for number, (factor, other) in enumerate((product.args, product.args[::-1])):
        margins = left & _margins(a, factor, mapped)
        is_compact = factor not in mapped or all(len(x.dims) < 2 for x in factor.args[1:])
        own = {x for x in left - margins if x.dims <= factor.dims and is_compact}
        if not (own or margins):
            continue
        if points(box - other.dims) < _REUSED or (own and points(box - factor.dims) < _REUSED):
            return None
        factors[number] = a.select(a.all(own), factor, a.const(0, factor.type))
        tests.append(_all_finite(a, other))
        left -= own | margins
    if left:
        return None
    plain = a.operation(product.op, factors, product.type)
    return a.make("reduce", [mask, product, a.all(tests), plain], total.type, "add", total.bound)
