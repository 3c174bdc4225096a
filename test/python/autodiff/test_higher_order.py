"""Derivatives of derivatives. The references are closed forms, and truncated power series."""

import itertools
import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal


class Series:
    """The Taylor coefficients of a function of one variable, to the third order."""

    def __init__(self, *terms):
        self.terms = np.pad(np.array(terms[:4], float), (0, 4 - len(terms[:4])))

    def __add__(self, other):
        return Series(*self.terms + _terms(other))

    def __mul__(self, other):
        return Series(*np.convolve(self.terms, _terms(other)))

    def __lt__(self, number):
        return self.terms[0] < number


def _terms(x):
    return (x if isinstance(x, Series) else Series(x)).terms


def while_loop(x):
    y = x
    while y < 3:
        y = y * y * 0.3 + y * x + 0.2
    return y


def ragged_nest(x):
    y = x
    for i in range(4):
        for j in range(i):
            y = y * y * 0.3 + x * j
    return y


def branches_in_while(x):
    y, i = x, 0
    while i < 5:
        y = y * y * x + 0.4 if y < 1 else y * x * 0.5
        i += 1
    return y


def while_in_for(x):
    y = x
    for _ in range(2):
        while y < 2:
            y = y * (x + 1)
        y = y * y * 0.1
    return y


def by_grad(f):
    return lg.grad(f)


def by_jvp(f):
    return lambda x: lg.jvp(f, (x,), (1.0,))[1]


def by_vjp(f):
    return lambda x: lg.vjp(f, x)[1](1.0)[0]


def by_budget(f):
    return lg.grad(f, memory="256KiB")


def nested(program, mix):
    for mode in mix:
        program = MODES[mode](program)
    return lg.jit(program)


MODES = {"g": by_grad, "j": by_jvp, "v": by_vjp, "b": by_budget}
EVERY_MIX = ["".join(mix) for n in (2, 3) for mix in itertools.product("gjv", repeat=n)]
CASES = [(while_loop, mix) for mix in EVERY_MIX] + [
    (program, mix)
    for program in (ragged_nest, branches_in_while, while_in_for)
    for mix in ("ggg", "gjv", "jvj")
]


@pytest.mark.parametrize(("program", "mix"), CASES)
def test_mixes_of_modes(program, mix):
    compiled, order = nested(program, mix), len(mix)
    for x in (0.6, 0.9, 3.5):
        expected = program(Series(x, 1)).terms[order] * math.factorial(order)
        assert compiled(x) == pytest.approx(expected, rel=1e-10)


def power_by_while(x):
    y = x
    while y < 3:
        y = y * x
    return y


def power_by_every_construct(x):
    y = x
    for i in range(2):
        while y < 2 + i:
            y = y * x if y < 1.6 else y * y
    return y


def root(x):
    return lg.fixed_point(lambda y, x: (y + x / y) / 2, 1.0, x)


def descent(x):
    """Three steps on `x * y**2 / 2` each multiply `y` by `1 - rate * x`, which is `x`."""
    y, rate = 1.0, (1 - x) / x
    for _ in range(3):
        y = y - rate * lg.grad(lambda y: x * y * y / 2)(y)
    return y**3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "mix", "exponents"),
    [
        (power_by_while, "gggggg", {1.2: 7, 1.1: 12}),
        (power_by_while, "jbjbvb", {1.2: 7, 1.001: 1100}),
        (power_by_every_construct, "vjgjvj", {1.2: 12, 1.05: 40}),
        (root, "gggggg", {1.2: 0.5, 3.0: 0.5}),
        (descent, "jgjjvj", {1.2: 9, 0.7: 9}),
    ],
)
def test_sixth_derivatives_of_powers(program, mix, exponents):
    sixth = nested(program, mix)
    for x, n in exponents.items():
        assert sixth(x) == pytest.approx(
            math.prod(n - k for k in range(6)) * x ** (n - 6), rel=1e-8
        )


@pytest.mark.parametrize("size", [4, 200])
def test_tapes_of_tapes_of_arrays(size):
    def f(x, n):
        y, i = x * 1, 0
        while i < n:
            i += 1
            if y[i] > 0:
                y[:i] = np.sin(y[:i] * x[1 : i + 1])
            else:
                y = np.tanh(y * x)
        return np.sum(y * y)

    def slope(x, n):
        return lg.grad(f)(x, n) @ d

    x, d = normal(size), normal(size, seed=1)
    expected = (lg.grad(f)(x + 1e-6 * d, 3) - lg.grad(f)(x - 1e-6 * d, 3)) / 2e-6
    assert_same(lg.grad(slope)(x, 3), expected, rtol=1e-6)
    assert_same(lg.jvp(lambda x: lg.grad(f)(x, 3), (x,), (d,))[1], expected, rtol=1e-6)
    assert_same(lg.grad(slope)(x, 0), 2 * d)


@pytest.mark.parametrize(("outer", "inner"), [*itertools.product("gj", repeat=2)])
def test_levels_of_closures_are_not_confused(outer, inner):
    derive = MODES[inner]

    def f(x):
        constant = derive(lambda y: x + y)(1.0)
        at_x = derive(lambda y: x * y * y)(x)
        ignored = derive(lambda y: x * x)(x)
        return x * constant + at_x + ignored

    assert MODES[outer](f)(3.0) == 1 + 4 * 3


def test_a_gradient_inside_a_differentiated_loop():
    def power(y, n):
        product, i = 1.0, 0
        while i < n:
            product, i = product * y, i + 1
        return product

    def descend(rate, slope):
        y = rate + 0.5
        for n in range(2, 5):
            y = y + rate * slope(y, n) * -1
        return y

    expected = descend(Series(0.1, 1), lambda y, n: math.prod([y] * (n - 2), start=y) * n).terms
    first = lg.grad(lambda rate: descend(rate, lg.grad(power)))
    assert first(0.1) == pytest.approx(expected[1], rel=1e-12)
    assert lg.grad(first)(0.1) == pytest.approx(2 * expected[2], rel=1e-12)


def test_derivatives_by_a_tangent_and_by_a_cotangent():
    slope = while_loop(Series(0.6, 1)).terms[1]
    assert lg.grad(lambda t: lg.jvp(while_loop, (0.6,), (t,))[1])(5.0) == pytest.approx(slope)
    assert lg.grad(lambda t: lg.vjp(while_loop, 0.6)[1](t)[0])(5.0) == pytest.approx(slope)


def test_one_value_passed_twice_has_two_derivatives():
    assert lg.jit(lambda x: lg.grad(lambda a, b: a * b * b, (0, 1))(x, x))(3.0) == (9, 18)
