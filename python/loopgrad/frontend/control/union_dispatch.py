"""Operations on a `Union`: each case is handled as a value of that case's type would be."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mlir import ir

from loopgrad.dtypes import BOOL, F32, F64, INDEX, DType
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.tracer import number_types, unions
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Case, Scalar, Traced, Union, origins_of, variant_of

_SUMS = {operator.add: "addf", operator.sub: "subf"}


def has_union(operands: Sequence[Any]) -> bool:
    return any(isinstance(each, Union) for each in operands)


def _with(operands: Sequence[Any], union: Union, value: Any) -> list[Any]:
    return [value if each is union else each for each in operands]


def for_each_case(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Trace `function` in a branch for each type that the operands may have."""
    union = next((each for each in operands if isinstance(each, Union)), None)
    if union is None:
        return function(*operands)

    def among(cases: Sequence[Case]) -> Any:
        first = functools.partial(for_each_case, function, _with(operands, union, cases[0].value))
        if len(cases) == 1:
            return first()
        return branch(cases[0].holds, union.origins, [first, lambda: among(cases[1:])])

    return among(union.cases)


def apply(function: Callable[..., Any], real: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """As `for_each_case`, for an operator or a ufunc. `real` is the same one for constants."""
    found = _sum(real, *operands) if real in _SUMS else None
    if found is None:
        found = _without_branches(function, real, operands)
    return for_each_case(function, operands) if found is None else found


def _sum(real: Callable[..., Any], total: Any, term: Any) -> Any:
    """The sum of two numbers that are each a narrow float, or what a sum or a minimum starts from.

    Each component of the result is combined from the same one of each operand, so a loop that adds
    up such terms is still a reduction. Returns None for other operands.
    """
    if not (isinstance(total, Union) and isinstance(term, Union)):
        return None
    narrow = Variant(total.promoted.element, weak=False)
    if not narrow.element.is_float or narrow.element == F64:
        return None
    b, pair = current().b, (total, term)
    starts = [[x for x in each.variants if x != narrow] for each in pair]
    if not all(narrow in each.variants for each in pair) or not (
        all(x == unions.PYTHON_FLOAT or _is_start(x) for x in starts[0])
        and all(map(_is_start, starts[1]))
    ):
        return None

    name, origins = _SUMS[real], origins_of(*pair)
    value = Scalar(b.arith(name, *(x.promoted.value for x in pair)), narrow.element, False, origins)
    is_narrow = b.either(*(_where(each, narrow.__eq__) for each in pair))
    is_integer = b.both(*(_where(each, lambda x: x.element == INDEX) for each in pair))
    cases, wide = [Case(is_narrow, value), Case(is_integer, 0)], None
    if floats := [xs for xs in itertools.product(*starts) if any(x.element == F64 for x in xs)]:
        sums = {x.constant is not None and repr(real(x.constant, y.constant)) for x, y in floats}
        if len(sums) == 1 and all(sums):
            number: Any = real(*(x.constant for x in floats[0]))
        else:
            wide = b.arith(name, *map(unions.as_float, pair))
            number = Scalar(wide, F64, True, origins)
        cases.append(Case(b.negate(b.either(is_narrow, is_integer)), number))
    made = unions.make(cases, origins, value)
    if isinstance(made, Union):
        made.as_float = wide
    return made


def wide_sum(name: str, total: Any, term: Any) -> Any:
    """As `_sum`, for terms such as `np.sqrt(best)`, which is float64 until `best` is float32."""
    if not (isinstance(total, Union) and isinstance(term, Union)):
        return None
    b, pair, origins = current().b, (total, term), origins_of(total, term)
    single = Variant(F32, weak=False)
    kinds = [{Variant(x.element, x.weak) for x in each.variants} for each in pair]
    starts = {Variant(INDEX, weak=True)} if _is_start(total.variants[0]) else set()
    if not kinds[0] - starts == kinds[1] == {single, Variant(F64, weak=False)}:
        return None
    value = Scalar(b.arith(name, *(x.promoted.value for x in pair)), F64, False, origins)
    is_single = b.both(*(_where(x, lambda own: own.element != F64) for x in pair))
    rounded = Scalar(b.convert(value.value, F32), F32, False, origins)
    return unions.make([Case(is_single, rounded), Case(b.negate(is_single), value)], origins, value)


def _where(number: Union, test: Callable[[Variant], bool]) -> ir.Value:
    b = current().b
    holds = (case.holds for case in number.cases if test(variant_of(case.value)))
    return functools.reduce(b.either, holds, b.constant(False, BOOL))


def _is_start(variant: Variant) -> bool:
    """Adding such a number and rounding the sum is the same as rounding first."""
    is_number = variant.weak and variant.element != BOOL
    return is_number and variant.constant in (0, math.inf, -math.inf)


def _is_float_or_constant(union: Union, element: DType, *, needs_weak: bool) -> bool:
    variants = [variant_of(case.value) for case in union.cases]
    varying = [each for each in variants if each.constant is None]
    constants = [each for each in variants if each.constant is not None]
    is_float = element.is_float and varying == [Variant(element, weak=False)]
    yields = not needs_weak or all(each.weak for each in constants)
    return is_float and yields and union.promoted.element == element


def _without_branches(
    function: Callable[..., Any], real: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    """A fast path for `2 * max(0, x)` and the like: each case is a constant or one float type.

    NumPy's floats raise no exception, so the float case can be computed on every path. Returns None
    if the fast path does not apply.
    """
    b, traced = current().b, {id(x): x for x in operands if isinstance(x, Traced)}
    found = [x for x in traced.values() if isinstance(x, Union)]
    element, needs_weak = found[0].promoted.element, len(found) > 1
    if len(found) < len(traced) or not all(
        _is_float_or_constant(x, element, needs_weak=needs_weak) for x in found
    ):
        return None

    def given(values: Iterable[Any]) -> list[Any]:
        chosen = dict(zip(traced, values, strict=True))
        return [chosen.get(id(x), x) for x in operands]

    cases, agrees = [], True
    constants = ([case for case in x.cases if not isinstance(case.value, Scalar)] for x in found)
    for combination in itertools.product(*constants):
        conditions, values = zip(*combination, strict=True)
        try:
            exact = real(*given(values))
            close = real(*given(number_types.cast(x, element) for x in values))
        except (ArithmeticError, ValueError, TypeError):
            return None
        if isinstance(exact, complex):
            return None
        agrees &= number_types.cast(exact, variant_of(close).element).tobytes() == close.tobytes()
        cases.append(Case(functools.reduce(b.both, conditions), exact))
    result = function(*given(Scalar(x.promoted.value, element, origins=x.origins) for x in found))
    is_constant = functools.reduce(b.either, (case.holds for case in cases))
    cases.append(Case(b.negate(is_constant), result))
    is_promoted = agrees and isinstance(result, Scalar)
    return unions.make(cases, origins_of(*operands), result if is_promoted else None)


def any_case(union: Union, test: Callable[[Any], bool]) -> Any:
    """The run-time value of a test whose answer is known for each case."""
    b = current().b
    chosen = [case.holds for case in union.cases if test(case.value)]
    if len(chosen) in (0, len(union.cases)):
        return bool(chosen)
    return Scalar(functools.reduce(b.either, chosen), BOOL, True, union.origins)
