"""Linear index expressions: the affine maps of generics and kernels, as Python data."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir.builder import Builder
from loopgrad.ir.context import cached
from loopgrad.ir.index import Index, is_


class Expr(NamedTuple):
    """The sum of `offset` and each `factor * dimension`."""

    terms: tuple[tuple[int, int], ...] = ()
    """Pairs of a dimension and its factor, by dimension."""
    offset: int = 0

    @property
    def plain(self) -> int | None:
        """The dimension, if the expression is just that."""
        if not self.offset and len(self.terms) == 1 and self.terms[0][1] == 1:
            return self.terms[0][0]
        return None

    def substitute(self, replacements: Sequence[Expr]) -> Expr:
        return combine([(factor, replacements[d]) for d, factor in self.terms], self.offset)

    def evaluate(self, b: Builder, point: Sequence[Index]) -> Index:
        return b.index.sum([*(b.index.mul(point[d], f) for d, f in self.terms), self.offset])


Access = tuple[Expr, ...]
"""An expression for each axis of an operand."""


@functools.cache
def dim(dimension: int) -> Expr:
    return Expr(((dimension, 1),))


def combine(weighted: Iterable[tuple[int, Expr]], offset: int = 0) -> Expr:
    factors: dict[int, int] = {}
    for weight, expr in weighted:
        offset += weight * expr.offset
        for d, factor in expr.terms:
            factors[d] = factors.get(d, 0) + weight * factor
    return Expr(tuple(sorted((d, factor) for d, factor in factors.items() if factor)), offset)


def access(dimensions: Iterable[int]) -> Access:
    return tuple(dim(d) for d in dimensions)


@functools.cache
def identity(rank: int) -> Access:
    return access(range(rank))


def compose(outer: Access, inner: Sequence[Expr]) -> Access:
    """`outer`, with each dimension replaced by the expression that `inner` has for it."""
    return _composed(tuple(outer), tuple(inner))


@functools.lru_cache(maxsize=4096)
def _composed(outer: Access, inner: Access) -> Access:
    return tuple(expr.substitute(inner) for expr in outer)


def dimensions(of: Access) -> set[int]:
    return {d for expr in of for d, _ in expr.terms}


def renumbering(order: Sequence[int], rank: int) -> Access:
    """For `compose`: renumbers dimension `order[k]` as `k`, and fixes the others at zero."""
    position = {d: k for k, d in enumerate(order)}
    return tuple(dim(position[d]) if d in position else Expr() for d in range(rank))


def without_units(extents: Sequence[Index]) -> Access:
    """For `compose`: fixes each dimension of extent 1 at zero."""
    return tuple(Expr() if is_(n, 1) else dim(d) for d, n in enumerate(extents))


@cached
def to_attribute(of: Access, rank: int) -> ir.Attribute:
    results = []
    for expr in of:
        total = ir.AffineConstantExpr.get(0)
        for d, factor in expr.terms:
            total = total + ir.AffineDimExpr.get(d) * factor
        results.append(total + expr.offset)
    return ir.AffineMapAttr.get(ir.AffineMap.get(rank, 0, results))


def _parse(expr: ir.AffineExpr) -> Expr | None:
    if isinstance(expr, ir.AffineDimExpr):
        return dim(expr.position)
    if isinstance(expr, ir.AffineConstantExpr):
        return Expr((), expr.value)
    if not isinstance(expr, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    left, right = _parse(expr.lhs), _parse(expr.rhs)
    if left is None or right is None:
        return None
    if isinstance(expr, ir.AffineAddExpr):
        return combine([(1, left), (1, right)])
    return None if right.terms else combine([(right.offset, left)])


@cached
def from_attribute(maps: ir.Attribute) -> tuple[Access, ...] | None:
    """The accesses in an array of affine maps, or None if one is not linear."""
    parsed = [[_parse(expr) for expr in each.value.results] for each in maps]
    if any(None in exprs for exprs in parsed):
        return None
    return tuple(tuple(expr for expr in exprs if expr is not None) for exprs in parsed)
