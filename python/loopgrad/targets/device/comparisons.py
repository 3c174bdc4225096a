"""The predicates of arith's comparisons, as source text."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

_INTEGER_SIGNS = "==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">="
_FIRST_UNSIGNED = 6
_OPPOSITES = 6, 5, 4, 3, 2, 1, 7, 0  # Of the tests that hold for a NaN, among those that do not.


def integer_test(op: ir.Operation, signed: Sequence[str], unsigned: Sequence[str]) -> str:
    predicate = op.attributes["predicate"].value
    left, right = signed if predicate < _FIRST_UNSIGNED else unsigned
    return f"{left} {_INTEGER_SIGNS[predicate]} {right}"


def float_test(
    op: ir.Operation,
    a: str,
    b: str,
    /,
    both: str = "and",
    either: str = "or",
    opposite: str = "not ",
    never: str = "False",
) -> str:
    tests = [never, *(f"{a} {sign} {b}" for sign in ("==", ">", ">=", "<", "<="))]
    tests += [f"{a} < {b} {either} {a} > {b}", f"{a} == {a} {both} {b} == {b}"]
    tests += [f"{opposite}({tests[k]})" for k in _OPPOSITES]
    return str(tests[op.attributes["predicate"].value])
