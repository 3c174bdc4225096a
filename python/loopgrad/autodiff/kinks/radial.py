"""Functions of a root whose slope vanishes with it, as `tanh(r) ** 2` and Matérn kernels do.

Near 0, such a function of `r = sqrt(q)` is `c0 + c2 * q + ...`. A rule that takes `r` for a
constant there loses the second term, and with it the curvature.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.kinks import elements, formulas, roots, series
from loopgrad.autodiff.kinks.elements import Element
from loopgrad.autodiff.kinks.formulas import Term
from loopgrad.autodiff.kinks.reading import Reader
from loopgrad.autodiff.kinks.roots import Roots
from loopgrad.ir import generic, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of

_FARTHEST = 12  # The most ops between a root and the place where its slope cancels.


class _Root(NamedTuple):
    degree: int
    radicand: Element | None = None
    """None if the value is a root only on some paths, or is one that was computed elsewhere."""
    is_guarded: bool = True
    """Whether its derivative at zero is 0, and not infinite."""


class _Found(NamedTuple):
    value: ir.Value
    formula: Term
    variables: list[Term]
    """Roots that are all equal."""
    root: _Root


def _holder(value: ir.Value) -> ir.Value:
    owner = elements.generic_of(value)
    return value if owner is None else owner.result


def _known_roots(entry: ir.Block, found: Roots, active: Set[ir.Value]) -> dict[ir.Value, _Root]:
    every = {x: (2, q) for x, q in found.radicands.items()} | roots.higher_roots(entry, active)
    known = {}
    for value, (degree, q) in every.items():
        holder = _holder(value)
        is_whole = holder == value or walk.terminator(walk.block_of(value)).operands[0] == value
        is_guarded = walk.definer(value, "arith.select") is not None
        if is_whole or is_guarded:
            known[holder] = _Root(degree, q if is_whole else None, is_guarded)
    return known


def _pointwise(entry: ir.Block) -> Iterator[tuple[ir.Value, list[ir.Value], list[ir.Operation]]]:
    """Each value that is computed element by element, with its inputs and its scalar code."""
    for op in walk.ops(entry):
        if op.name == "linalg.generic" and not generic.reduced_dimensions(op):
            yield op.result, walk.operands(op)[:-1], walk.ops(walk.body(op))[:-1]
        elif traits.is_arithmetic(op.name) or op.name == "tensor.cast":
            yield from ((x, walk.operands(op), [op]) for x in walk.results(op))
        elif op.name != "linalg.generic":
            for block in walk.blocks(op):
                yield from _pointwise(block)
            if op.name == "scf.if":
                ends = [walk.terminator(block) for block in walk.blocks(op)]
                for k, result in enumerate(walk.results(op)):
                    yield result, [end.operands[k] for end in ends], []


class _Search:
    def __init__(self, entry: ir.Block, found: Roots, active: Set[ir.Value]) -> None:
        self._roots, self._known = found, _known_roots(entry, found, active)
        self._code = [each for each in _pointwise(entry) if each[0] in active]
        computed = {value for value, _, code in self._code if code}
        self._sources = {
            x: _Root(2) for x in found.rounded - computed if elements.generic_of(x) is None
        } | self._known
        moves = walk.find(entry, "tensor.extract", "tensor.extract_slice", "tensor.insert")
        moves += walk.find(entry, "tensor.insert_slice")
        self._stops = {*self._sources, *(op.result for op in moves)}

    def _are_equal(self, variables: list[Term]) -> bool:
        radicands = []
        for value, point in (x.element for x in variables):
            degree, q, _ = self._sources[value]
            if q is None or degree != self._sources[variables[0].element.value].degree:
                return False
            radicands.append(elements.moved(q, point))
        return formulas.are_equal(Reader.read_together(radicands))

    def _examine(self, value: ir.Value) -> _Found | None:
        formula = Reader(frozenset(), self._stops).read(value)
        variables = [x for x in series.terms_of(formula) if x.element.value in self._sources]
        if not variables or (len(variables) > 1 and not self._are_equal(variables)):
            return None
        root = self._sources[variables[0].element.value]
        first = formulas.lowest_power(series.terms_of(formula), variables)
        return (
            _Found(value, formula, variables, root) if first and not first % root.degree else None
        )

    def formulas(self) -> Iterator[_Found]:
        """The values in which the slope of a root cancels, other than plain squares."""
        distances = dict.fromkeys(self._sources, 0)
        flat: set[ir.Value] = set()
        for value, given, code in self._code:
            near = [x for x in given if x in distances]
            distance = 1 + min((distances[x] for x in near), default=_FARTHEST)
            if value in self._sources or distance > _FARTHEST:
                continue
            distances[value] = distance
            if flat.issuperset(near) or any(op.result in self._roots.squares for op in code):
                flat.add(value)
            elif _may_cancel(code, near) and (found := self._examine(value)) is not None:
                flat.add(value)
                yield found


def _may_cancel(code: list[ir.Operation], near: list[ir.Value]) -> bool:
    def is_square(op: ir.Operation) -> bool:
        return op.name == "arith.mulf" and len(set(walk.operands(op))) == 1

    return bool(code) and (
        len(near) > 1 or any(op.name in (*roots.EVEN, "math.powf") or is_square(op) for op in code)
    )


def _polynomial(
    b: Builder, root: _Root, r: ir.Value, terms: list[ir.Value]
) -> tuple[ir.Value, ir.Value]:
    """Other powers of what is sure to be a root are true kinks, whose derivatives count as 0."""
    element = element_of(terms[0])
    power = (
        b.arith("mulf", r, r)
        if root.degree == 2
        else b.value("math.powf", [r, b.like(root.degree, r)])
    )
    power = b.convert(power, element)

    def horner(chosen: list[ir.Value]) -> ir.Value:
        return functools.reduce(
            lambda total, term: b.arith("addf", b.arith("mulf", total, power), term), chosen[::-1]
        )

    total = horner(terms[:: root.degree])
    if root.radicand is None and terms[3:]:
        cube = b.arith("mulf", power, b.convert(r, element))
        total = b.arith("addf", total, b.arith("mulf", horner(terms[3::2]), cube))
    return b.compare("eq", r, 0), total


def _highest_power(root: _Root, order: int) -> int:
    """That of the root which derivatives up to `order` can see."""
    q = root.radicand
    is_quadratic = root.is_guarded or q is None or elements.is_sum_of_squares(q)
    highest = order if is_quadratic else order * root.degree
    return highest if root.is_guarded else math.ceil(highest / root.degree) * root.degree


def _expansion(found: _Found, order: int, b: Builder) -> series.Expansion:
    value, formula, variables, root = found
    points = {x: x.element.value for x in variables}
    terms = series.coefficients(b, formula, value, points, _highest_power(root, order))
    return variables[0].element, terms, functools.partial(_polynomial, b, root)


def expand(function: ir.Operation, active: Set[ir.Value], known: Roots, order: int) -> None:
    every = _Search(walk.body(function), known, active).formulas()
    found = (x for x in every if _highest_power(x.root, order) >= x.root.degree)
    series.substitute(function, {x.value: functools.partial(_expansion, x, order) for x in found})
