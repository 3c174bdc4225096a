"""Python's integer operators give Python's result or error, and record only ranges that hold."""

import operator

import numpy as np
import pytest

import loopgrad as lg
from helpers.index_programs import HIGHEST, LOWEST, fits, program
from helpers.oracle import check
from loopgrad.frontend.tracer.scalars import _ON_INTEGERS

OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "xor")},
    "and": operator.and_,
    "or": operator.or_,
}


def in_python(name, x, y):
    """The result, or the type of the error."""
    try:
        result = OPERATORS[name](x, y)
    except ZeroDivisionError:
        return ZeroDivisionError
    return result if fits(result) else OverflowError


def grow(p, name):
    x, y = p.random.choice(p.terms), p.operand()
    x, y = p.random.sample([x, y], 2)
    expected = {k: in_python(name, x.numbers[k], y.numbers[k]) for k in p.points}
    numbers = {k: result for k, result in expected.items() if isinstance(result, int)}
    folded = [p.ix.fold(each.index) for each in (x, y)]
    if 2 * len(numbers) < len(p.points) or all(isinstance(each, int) for each in folded):
        return False
    description = f"{name}({p.name(x)}, {p.name(y)})"
    result, raised = _ON_INTEGERS[name](p.b, *folded), p.errors()
    for point in p.points:
        error = None if point in numbers else expected[point]
        assert raised.get(point) == error, p.report(f"{description} must raise {error}", point)
    p.add(description, result, numbers)
    return True


@pytest.mark.parametrize("name", OPERATORS)
def test_what_is_proved_holds(name, sample_size):
    """Half of each program's operators are the named one."""
    built = 0
    for seed in range(sample_size(15, 1000)):
        with program(f"{name} {seed}") as p:
            for _ in range(5):
                grow(p, p.random.choice(list(OPERATORS)))
                built += grow(p, name)
                p.check_comparisons(p.terms[-1], p.operand())
    assert built >= 25, "the programs must not be vacuous"


def test_a_falling_range_whose_span_has_no_negative_raises():
    def count(stop, step):
        trips = 0
        for _ in range(0, stop, step):
            trips += 1
        return trips

    for compiled in (lg.jit(count), lg.jit(lambda stop, _: count(stop, -(2**62)))):
        assert compiled(LOWEST + 1, -(2**62)) == 2
        with pytest.raises(OverflowError):
            compiled(LOWEST, -(2**62))


@pytest.mark.parametrize("step", [LOWEST, -HIGHEST, HIGHEST])
def test_a_slice_with_a_huge_step(step):
    start, stop = (3, 1) if step < 0 else (1, 4)
    check(lambda x, n: x[: 4 + n % 4][start:stop:step].sum(), np.arange(8.0), 2)
