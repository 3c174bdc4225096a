"""The scalar ops for one term, given the values of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import traits
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import integer_attr, scalar_type
from loopgrad.loops.raising.symbolic.algebra import FLOAT_PREDICATES, INTEGER_PREDICATES
from loopgrad.loops.raising.symbolic.terms import Term


def _safe_divisor(b: Builder, name: str, x: ir.Value, y: ir.Value, term: Term) -> ir.Value:
    """A divisor, with 1 in its place where the division would trap."""
    if b.known(y) not in (None, 0, -1):
        return y
    traps = b.compare("eq", y, 0)
    if name.endswith("si"):
        overflows = b.both(b.compare("eq", y, -1), b.compare("eq", x, term.type.lowest))
        traps = b.either(traps, overflows)
    return b.select(traps, 1, y)


def compute(b: Builder, term: Term, args: Sequence[ir.Value]) -> ir.Value:
    op = term.op
    if op == "linear":
        factors, offset = term.data
        parts = [x if n == 1 else b.arith("muli", x, n) for x, n in zip(args, factors, strict=True)]
        total = functools.reduce(functools.partial(b.arith, "addi"), parts)
        return b.arith("addi", total, offset) if offset else total
    if op in ("nonneg", "zero"):
        return b.compare("ge" if op == "nonneg" else "eq", args[0], 0)
    if op == "and":
        return functools.reduce(b.both, args)
    if op == "not":
        return b.negate(args[0])
    if op in ("wrap", "mod"):
        index, size = args
        if op == "mod":
            index = b.arith("remsi", index, size if b.known(size) else b.arith("maxsi", size, 1))
        return b.select(b.compare("lt", index, 0), b.arith("addi", index, size), index)
    if op in ("arith.cmpi", "arith.cmpf"):
        names = INTEGER_PREDICATES if op == "arith.cmpi" else FLOAT_PREDICATES
        return b.value(
            op, args, scalar_type(BOOL), {"predicate": integer_attr(names.index(term.data))}
        )
    if op in traits.INTEGER_DIVISIONS:
        args = [args[0], _safe_divisor(b, op, args[0], args[1], term)]
    return b.value(op, args, scalar_type(term.type))
