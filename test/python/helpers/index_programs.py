"""Random integer programs, for holding what `IndexMath` proves to concrete evaluation.

A program is built once and evaluated at many points, by an interpreter of the few `arith` ops
that index arithmetic emits. The interpreter knows nothing of ranges or linear forms.
"""

import contextlib
import itertools
import operator
import random
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, add_function
from loopgrad.ir.context import compiling
from loopgrad.ir.types import scalar_type

LOWEST, HIGHEST = -(2**63), 2**63 - 1
PREDICATES = "eq", "ne", "lt", "le", "gt", "ge"
_LARGE = 2**31, 2**32, 2**62, 2**63


def fits(number):
    return LOWEST <= number <= HIGHEST


def signed(number):
    return (number + 2**63) % 2**64 - 2**63


def _unsigned(function):
    return lambda x, y: function(x % 2**64, y % 2**64)


def _truncated_quotient(x, y):
    assert (x, y) != (LOWEST, -1), "the quotient overflows, which is undefined"
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


_ON_INTEGERS = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.divui": _unsigned(operator.floordiv),
    "arith.remui": _unsigned(operator.mod),
    "arith.divsi": _truncated_quotient,
    "arith.remsi": lambda x, y: x - y * _truncated_quotient(x, y),
    "arith.index_cast": int,
    "arith.extui": int,
}
_ON_FLOATS = {
    "arith.sitofp": float,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "math.absf": abs,
}
# In the order of arith's enumerations.
_SIGNED = [getattr(operator, name) for name in PREDICATES]
_COMPARISONS = {
    "arith.cmpi": _SIGNED + [_unsigned(function) for function in _SIGNED[2:]],
    "arith.cmpf": [None, operator.eq, operator.gt, operator.ge, operator.lt, operator.le],
}


class Term(NamedTuple):
    """An int or an IR value, with the number that it must be at each point."""

    index: object
    numbers: dict


class _RecordingBuilder(Builder):
    def __init__(self, entry):
        super().__init__(entry)
        self.checks = []

    def check(self, condition, error, message):
        self.checks.append((condition, error))


class Program:
    """A function of `index` arguments. Each has an assumed range, and a number at each point."""

    def __init__(self, b, arguments, seed, points):
        self.b, self.ix, self.random = b, b.index, random.Random(seed)
        self.points = list(range(points))
        """The points at which no check has failed, and no precondition."""
        self.terms, self._steps, self._found = [], [], {}
        for argument in arguments:
            low, high = sorted([self.number(), self.number()])
            low, high = self.random.choice(
                [(low, high), (low, high), (0, abs(high + 1) % 2**63), (LOWEST, HIGHEST)]
            )
            self.ix.assume(argument, low, high)
            numbers = {k: self._number_between(low, high) for k in self.points}
            self._found[argument] = dict(numbers)
            self.add(f"argument in {low}..{high}", argument, numbers)

    def number(self):
        """A small number, or one near where 32 or 64 bits overflow."""
        offset = self.random.randint(-9, 9)
        if self.random.random() < 0.6:
            return offset
        large = self.random.choice(_LARGE) * self.random.choice([-1, 1]) + offset // 3
        return min(max(large, LOWEST), HIGHEST)

    def _number_between(self, low, high):
        choices = low, high, low + 1, high - 1, self.random.randint(low, high)
        chosen = self.random.choice([*choices, *(self.number() for _ in range(4))])
        return min(max(chosen, low), high)

    def constant(self, number):
        """As a Python int or as a constant op, which must fold alike."""
        index = self.ix.value(number) if self.random.random() < 0.3 else number
        return Term(index, dict.fromkeys(self.points, number))

    def unknown(self, number):
        """A value of which nothing is assumed, and which is `number` at every point."""
        value = self.b.value("builtin.unrealized_conversion_cast", [], scalar_type(INDEX))
        self._found[value] = dict.fromkeys(self.points, number)
        return value

    def operand(self):
        if self.random.random() < 0.3:
            return self.constant(self.number())
        return self.random.choice(self.terms + self.terms[-3:])

    def name(self, term):
        index = self.ix.fold(term.index)
        if isinstance(index, int):
            return str(index)
        return next(f"v{k}" for k, each in enumerate(self.terms) if each.index == index)

    def evaluate(self, index, point):
        if isinstance(index, int):
            return index
        known = self._found.setdefault(index, {})
        if point not in known:
            known[point] = self._interpret(index, point)
        return known[point]

    def _interpret(self, value, point):
        op = walk.definer(value)
        if op.name == "arith.constant":
            return walk.constant(value)
        given = [self.evaluate(operand, point) for operand in walk.operands(op)]
        if op.name == "scf.if":
            taken = walk.blocks(op)[0 if given[0] else 1]
            return self.evaluate(walk.operands(walk.terminator(taken))[value.result_number], point)
        if op.name == "arith.select":
            return given[1] if given[0] else given[2]
        if op.name in _COMPARISONS:
            return _COMPARISONS[op.name][op.attributes["predicate"].value](*given)
        if op.name in _ON_FLOATS:
            return _ON_FLOATS[op.name](*given)
        return signed(_ON_INTEGERS[op.name](*given))

    def errors(self):
        """The first error that the checks since the last call raise, at each point with one."""
        checks, self.b.checks = self.b.checks, []
        raised = {}
        for (condition, error), point in itertools.product(checks, self.points):
            if point not in raised and not self.evaluate(condition, point):
                raised[point] = error
        return raised

    def add(self, description, index, numbers):
        """Keep a result, once its value, its range and its linear form are seen to be right.

        `numbers` has what it must be. The program goes on at those points only.
        """
        self._steps.append(f"v{len(self.terms)} = {description}")
        self.points = list(numbers)
        self.terms.append(Term(index, numbers))
        low, high = self.ix.range(index)
        factors, offset = self.ix.linear(index)
        for point, number in numbers.items():
            assert self.evaluate(index, point) == number, self.report("wrong value", point)
            assert low <= number <= high, self.report(f"outside {low}..{high}", point)
            total = offset + sum(n * self.evaluate(x, point) for x, n in factors.items())
            assert total == number, self.report(f"its linear form gives {total}", point)

    def check_comparisons(self, one, other):
        """Returns how many of the predicates were decided without running."""
        decided = 0
        for predicate in PREDICATES:
            decided += self.ix.decide(predicate, one.index, other.index) is not None
            flag = self.ix.compare(predicate, one.index, other.index)
            for point in self.points:
                holds = getattr(operator, predicate)(one.numbers[point], other.numbers[point])
                problem = f"{predicate}({self.name(one)}, {self.name(other)}) is {holds}"
                assert self.evaluate(flag, point) == holds, self.report(problem, point)
        return decided

    def report(self, problem, point):
        steps = zip(self._steps, self.terms, strict=True)
        return "\n".join([problem, *(f"{step}  # {term.numbers[point]}" for step, term in steps)])


@contextlib.contextmanager
def program(seed, arguments=3, points=24):
    with compiling():
        module = ir.Module.create()
        function = add_function(module.operation, "program", [scalar_type(INDEX)] * arguments)
        entry = walk.body(function)
        with _RecordingBuilder(entry) as b:
            yield Program(b, walk.arguments(entry), seed, points)
