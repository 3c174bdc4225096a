"""Every range, linear form and comparison that `IndexMath` proves holds when the code runs."""

import itertools
import operator

import pytest

from helpers.index_programs import HIGHEST, LOWEST, PREDICATES, fits, program, signed
from loopgrad.ir import index


def _exact(function):
    return lambda x, y: function(x, y) if fits(function(x, y)) else None


def _wrapping(function):
    return lambda x, y: signed(function(x, y))


def _of_naturals(function):
    return lambda x, y: function(x, y) if x >= 0 and y > 0 else None


def _in_words(size):
    rounded = max(8, -(-size // 8) * 8)
    return rounded if size >= 0 and fits(rounded) else None


def _trip_count(lower, upper, step):
    count = max(0, -((lower - upper) // step)) if step > 0 else None
    return count if fits(upper - lower) else None


def _select(ix, x, y, chosen, otherwise):
    return ix.select(ix.compare("lt", x, y), chosen, otherwise)


def _inexact(name):
    return lambda ix, x, y: getattr(ix, name)(x, y, exact=False)


Math = index.IndexMath
# How to build each operation, its number of operands, and its meaning in Python's integers. The
# meaning is None where the operands break the operation's precondition.
OPERATIONS = {
    "add": (Math.add, 2, _exact(operator.add)),
    "sub": (Math.sub, 2, _exact(operator.sub)),
    "mul": (Math.mul, 2, _exact(operator.mul)),
    "wrapping add": (_inexact("add"), 2, _wrapping(operator.add)),
    "wrapping sub": (_inexact("sub"), 2, _wrapping(operator.sub)),
    "wrapping mul": (_inexact("mul"), 2, _wrapping(operator.mul)),
    "divide": (Math.divide, 2, _of_naturals(operator.floordiv)),
    "remainder": (Math.remainder, 2, _of_naturals(operator.mod)),
    "ceil_divide": (Math.ceil_divide, 2, _of_naturals(lambda x, y: -(-x // y))),
    "in_words": (Math.in_words, 1, _in_words),
    "min": (Math.min, 2, min),
    "max": (Math.max, 2, max),
    "select": (_select, 4, lambda x, y, chosen, otherwise: chosen if x < y else otherwise),
    "trip_count": (Math.trip_count, 3, _trip_count),
}


def grow(p, name):
    """Add one operation on random operands, unless few points meet its precondition."""
    build, arity, meaning = OPERATIONS[name]
    operands = [p.operand() for _ in range(arity)]
    numbers = {k: meaning(*(x.numbers[k] for x in operands)) for k in p.points}
    numbers = {k: number for k, number in numbers.items() if number is not None}
    if 2 * len(numbers) < len(p.points):
        return False
    description = f"{name}({', '.join(map(p.name, operands))})"
    p.add(description, build(p.ix, *(x.index for x in operands)), numbers)
    return True


def check_weighted_sum(p):
    weighted = [(p.random.randint(-3, 3), p.operand()) for _ in range(p.random.randint(1, 3))]
    low, high = p.ix.span(*((weight, x.index) for weight, x in weighted))
    for point in p.points:
        total = sum(weight * x.numbers[point] for weight, x in weighted)
        shown = " + ".join(f"{weight} * {p.name(x)}" for weight, x in weighted)
        assert low <= total <= high, p.report(f"{shown} is outside {low}..{high}", point)


@pytest.mark.parametrize("name", OPERATIONS)
def test_what_is_proved_holds(name, sample_size):
    """Half of each program's operations are the named one."""
    built = decided = 0
    for seed in range(sample_size(15, 1000)):
        with program(f"{name} {seed}") as p:
            for _ in range(6):
                grow(p, p.random.choice(list(OPERATIONS)))
                built += grow(p, name)
                decided += p.check_comparisons(p.terms[-1], p.operand())
                check_weighted_sum(p)
    assert built >= 15 and decided >= 100, "the programs must not be vacuous"


@pytest.mark.parametrize(
    ("x", "y"), [(HIGHEST, 2), (HIGHEST, 2**62 + 1), (HIGHEST, HIGHEST), (2, HIGHEST)]
)
def test_rounding_up_where_the_padded_dividend_overflows(x, y):
    with program(0, arguments=1) as p:
        dividend = p.ix.max(p.ix.min(p.unknown(x), x), 0)
        p.add("ceil_divide", p.ix.ceil_divide(dividend, y), dict.fromkeys(p.points, -(-x // y)))


def test_a_false_fact_is_noticed():
    with program(0) as p:
        x = p.unknown(5)
        p.ix.assume(x, 0, 4)
        with pytest.raises(AssertionError, match=r"outside 0\.\.4"):
            p.add("five", x, dict.fromkeys(p.points, 5))


def test_comparisons_of_small_ranges_are_decided_whenever_they_can_be():
    ranges = list(itertools.combinations_with_replacement(range(-1, 3), 2))
    with program(0) as p:
        for one, other in itertools.product(ranges, ranges):
            x, y = (p.ix.assume(p.unknown(low), low, high) for low, high in (one, other))
            pairs = list(itertools.product(*(range(a, z + 1) for a, z in (one, other))))
            for predicate in PREDICATES:
                outcomes = {getattr(operator, predicate)(*pair) for pair in pairs}
                expected = outcomes.pop() if len(outcomes) == 1 else None
                assert p.ix.decide(predicate, x, y) == expected, (predicate, one, other)


def test_a_linear_form_gives_a_slice_its_static_length():
    with program(0) as p:
        ix, i = p.ix, p.unknown(7)
        assert ix.sub(ix.add(i, 3), i) == 3
        assert ix.sub(ix.mul(ix.add(i, 1), 4), ix.mul(4, i)) == 4
        assert ix.sub(ix.add(i, 3), 3) == i
        assert ix.equal([ix.add(i, i), 2], [ix.mul(i, 2), 2])
        assert not ix.equal([i], [i, i]) and not ix.equal([i], [p.unknown(7)])


def test_a_sum_that_may_wrap_around_proves_nothing():
    with program(0) as p:
        ix, i = p.ix, p.unknown(HIGHEST)
        assert ix.decide("gt", ix.add(i, 1, exact=False), i) is None
        assert ix.range(ix.add(i, 1, exact=False)) == (LOWEST, HIGHEST)
        assert ix.add(HIGHEST, 1, exact=False) == LOWEST


def test_sums_and_products_of_lists():
    with program(0) as p:
        ix, i = p.ix, p.ix.assume(p.unknown(7), 0, 9)
        assert (ix.sum([]), ix.product([]), ix.product([2, 3, 4])) == (0, 1, 24)
        assert ix.linear(ix.sum([1, i, 2, i])) == ({i: 2}, 3)
        assert ix.range(ix.product([2, i, i])) == (0, 162)


def test_static_and_dynamic_extents():
    with program(0) as p:
        extents = [2, p.unknown(3), 0, p.unknown(4)]
        assert index.static(extents) == (2, None, 0, None)
        assert index.mixed(index.static(extents), index.dynamic(extents)) == extents
