"""Each row of the table of rules, on MLIR that holds just that operation."""

import math

import numpy as np
import pytest
import scipy.special

import loopgrad as lg
from helpers.cauchy import assert_derivatives
from helpers.oracle import assert_same
from loopgrad.autodiff.rules import RULES

INF, NAN = math.inf, math.nan
ANY, POSITIVE, UNIT = [-2.3, -0.4, 0.7, 1.9], [0.3, 0.8, 1.7, 4.1], [-0.8, -0.2, 0.3, 0.6]
OTHER = [1.3, -0.9, 0.3, -0.8]

# For each op, what it computes, and some values for each operand where it is smooth.
CASES = {
    "arith.addf": (np.add, ANY, OTHER),
    "arith.subf": (np.subtract, ANY, OTHER),
    "arith.negf": (np.negative, ANY),
    "arith.mulf": (np.multiply, ANY, OTHER),
    "arith.divf": (np.divide, ANY, OTHER),
    "arith.remf": (np.fmod, ANY, OTHER),
    "arith.maximumf": (np.maximum, ANY, OTHER),
    "arith.minimumf": (np.minimum, ANY, OTHER),
    "arith.maxnumf": (np.fmax, ANY, OTHER),
    "arith.minnumf": (np.fmin, ANY, OTHER),
    "math.floor": (np.floor, ANY),
    "math.ceil": (np.ceil, ANY),
    "math.trunc": (np.trunc, ANY),
    "math.round": (np.round, ANY),
    "math.roundeven": (np.round, ANY),
    "math.absf": (np.abs, ANY),
    "math.copysign": (np.copysign, ANY, OTHER),
    "math.fma": (lambda u, v, w: u * v + w, ANY, OTHER, UNIT),
    "math.sqrt": (np.sqrt, POSITIVE),
    "math.rsqrt": (lambda x: x**-0.5, POSITIVE),
    "math.cbrt": (np.cbrt, ANY),
    "math.powf": (np.power, POSITIVE, ANY),
    "math.exp": (np.exp, ANY),
    "math.exp2": (np.exp2, ANY),
    "math.expm1": (np.expm1, ANY),
    "math.log": (np.log, POSITIVE),
    "math.log2": (np.log2, POSITIVE),
    "math.log10": (np.log10, POSITIVE),
    "math.log1p": (np.log1p, UNIT),
    "math.sin": (np.sin, ANY),
    "math.cos": (np.cos, ANY),
    "math.tan": (np.tan, ANY),
    "math.asin": (np.arcsin, UNIT),
    "math.acos": (np.arccos, UNIT),
    "math.atan": (np.arctan, ANY),
    "math.atan2": (np.arctan2, ANY, OTHER),
    "math.sinh": (np.sinh, ANY),
    "math.cosh": (np.cosh, ANY),
    "math.tanh": (np.tanh, ANY),
    "math.asinh": (np.arcsinh, ANY),
    "math.acosh": (np.arccosh, [1.2, 1.9, 3.0, 7.0]),
    "math.atanh": (np.arctanh, UNIT),
    "math.erf": (np.vectorize(math.erf), ANY),
    "math.erfc": (np.vectorize(math.erfc), ANY),
}
TESTED_ALONE = {"arith.extf", "arith.truncf", "arith.select", "diff.stop_gradient"}


def operation(name, count, type_):
    names = [f"%x{k}" for k in range(count)]
    arguments = ", ".join(f"{x}: {type_}" for x in names)
    text = f"""func.func @f({arguments}) -> {type_} {{
      %y = {name} {", ".join(names)} : {type_}
      return %y : {type_}
    }}"""
    return lg.from_mlir(text, "f")


def derivatives(f, xs, direction):
    """The tangent, the gradient, and a Hessian-vector product."""
    gradient = lg.grad(lambda ys: np.sum(f(*ys)))
    return lg.jvp(f, xs, direction)[1], *lg.jvp(gradient, (xs,), (direction,))


def test_every_rule_has_a_case():
    assert RULES.keys() == CASES.keys() | TESTED_ALONE


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_order_in_both_types(name):
    reference, *points = CASES[name]
    points, count = np.array(points), len(points)
    direction = np.array([OTHER, UNIT, POSITIVE][:count]) / 2

    def slope(f, at, along):
        return (f(at + 1e-4 * along) - f(at - 1e-4 * along)) / 2e-4

    def gradient(at):
        return np.array([slope(lambda x: reference(*x), at, e[:, None]) for e in np.eye(count)])

    first, second = gradient(points), slope(gradient, points, direction)
    expected = np.sum(first * direction, axis=0), first, second
    wide, narrow = (operation(name, count, f"tensor<4x{type_}>") for type_ in ("f64", "f32"))
    both = lg.jit(lambda x, y: (derivatives(wide, *x), derivatives(narrow, *y)))
    types = np.float64, np.float32
    found = both(*[(tuple(points.astype(t)), tuple(direction.astype(t))) for t in types])
    for results, dtype, tolerance in zip(found, types, (1e-6, 2e-5), strict=True):
        for ours, theirs in zip(results, expected, strict=True):
            assert np.asarray(ours).dtype == dtype
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def _larger(u, v):
    return np.where(u.real > v.real, u, v)


# What continues each op into the complex plane, where NumPy's function does not.
CONTINUED = {
    "arith.remf": lambda u, v: u - np.trunc(u.real / v.real) * v,
    "math.absf": lambda x: x * np.sign(x.real),
    "math.copysign": lambda u, v: u * np.sign(u.real * v.real),
    "math.cbrt": lambda x: np.sign(x.real) * (x * np.sign(x.real)) ** (1 / 3),
    "math.atan2": lambda u, v: np.arctan(u / v) + np.pi * np.sign(u.real) * (v.real < 0),
    "math.erf": scipy.special.erf,
    "math.erfc": scipy.special.erfc,
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf"), _larger),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf"), lambda u, v: -_larger(-u, -v)),
    **{
        f"math.{name}": lambda x, name=name: CASES[f"math.{name}"][0](x.real)
        for name in ("floor", "ceil", "trunc", "round", "roundeven")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_taylor_mode_along_a_curve(name):
    reference, *points = CASES[name]
    points = np.array(points)[:, -1]
    compiled = operation(name, len(points), "f64")

    def along(function):
        return lambda t: function(*[p + t / (k + 2) + t * t for k, p in enumerate(points.tolist())])

    for found in lg.jit(lambda t: [lg.taylor(along(compiled), t, n) for n in (4, 7)])(0.0):
        assert_derivatives(found, along(CONTINUED.get(name, reference)), 0.0, radius=0.08)


EDGES = {
    "math.absf": {(0.0,): [0], (-INF,): [-1], (NAN,): [NAN]},
    "math.copysign": {(0.0, 1.0): [0, 0], (2.0, -0.0): [-1, 0], (-2.0, 0.0): [-1, 0]},
    "arith.maximumf": {
        (1.0, 1.0): [0.5, 0.5],
        (0.0, -0.0): [0.5, 0.5],
        (INF, 1.0): [1, 0],
        (-INF, -INF): [0.5, 0.5],
        (NAN, 1.0): [NAN, NAN],
    },
    "arith.minimumf": {(1.0, 1.0): [0.5, 0.5], (INF, 1.0): [0, 1]},
    "arith.maxnumf": {(1.0, 1.0): [0.5, 0.5], (NAN, 1.0): [0, 1], (NAN, NAN): [NAN, NAN]},
    "arith.remf": {(6.0, 2.0): [1, -3], (1.0, INF): [1, 0], (-7.0, 2.0): [1, 3]},
    "math.powf": {
        (0.0, 0.0): [0, 0],
        (0.0, 1.0): [1, 0],
        (0.0, 2.0): [0, 0],
        (0.0, 0.5): [INF, 0],
        (-2.0, 3.0): [12, NAN],
        (1e-200, 2.0): [2e-200, 0],
    },
    "math.sqrt": {(0.0,): [INF], (-1.0,): [NAN], (INF,): [0]},
    "math.log": {(0.0,): [INF], (INF,): [0]},
    "math.exp": {(-INF,): [0], (1000.0,): [INF]},
    "math.expm1": {(-50.0,): [math.exp(-50)]},
    "math.tanh": {(1000.0,): [0], (-INF,): [0]},
    "math.asin": {(1.0,): [INF], (1 - 2**-53,): [2**26]},
    "math.asinh": {(1e200,): [1e-200], (-1e200,): [1e-200]},
    "math.acosh": {(1.0,): [INF], (1e200,): [1e-200]},
    "math.atan2": {
        (0.0, -2.0): [-0.5, 0],
        (3e200, 4e200): [0.16e-200, -0.12e-200],
        (3e-200, 4e-200): [0.16e200, -0.12e200],
    },
    "math.erf": {(INF,): [0]},
    "math.floor": {(2.0,): [0], (NAN,): [0]},
}


@pytest.mark.parametrize("name", EDGES)
def test_ties_and_edges(name):
    for point, expected in EDGES[name].items():
        gradient = lg.grad(operation(name, len(point), "f64"), range(len(point)))(*point)
        np.testing.assert_allclose(gradient, expected, rtol=1e-12, err_msg=str(point))


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("power", [0, 1, 2, 3])
def test_whole_powers_at_zero_to_third_order(power, constant):
    def series(x, n):
        first = lg.grad(lambda y: np.power(y, power if constant else n))
        return first(x), lg.grad(first)(x), lg.grad(lg.grad(first))(x)

    expected = [math.factorial(power) * (order == power) for order in (1, 2, 3)]
    assert list(lg.jit(series)(0.0, np.float64(power))) == expected


def test_conversions_give_each_derivative_the_type_of_its_value():
    def f(narrow, wide):
        return np.sum((narrow.astype(np.float64) * wide).astype(np.float32) ** 2)

    narrow, wide = np.float32([1, 2]), np.float64([3, 4])
    expected = np.float32([18, 64]), np.float64([6, 32])
    assert_same(lg.grad(f, (0, 1))(narrow, wide), expected)
    assert_same(lg.jvp(f, (narrow, wide), (narrow, wide))[1], np.float32(292))


def test_integers_and_comparisons_have_no_derivative():
    assert lg.grad(lambda x: x * int(x) + (x > 1) * 3.0)(2.5) == 2


def test_where_passes_a_derivative_to_the_chosen_side_only():
    def f(x, y):
        return np.sum(np.where(x > 0, x * x, y))

    x, y = np.array([-1.0, 3.0]), np.array([5.0, NAN])
    assert_same(lg.grad(f, (0, 1))(x, y), (np.array([0.0, 6.0]), np.array([1.0, 0.0])))
    assert lg.jvp(f, (x, y), (np.ones(2), y))[1] == 11


def test_where_hides_an_infinite_slope_whether_or_not_its_input_is_guarded():
    def guarded(x):
        return np.sum(np.where(x > 0, np.sqrt(np.where(x > 0, x, 1.0)), 0.0))

    x = np.array([0.0, 4.0])
    assert_same(lg.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)))(x), np.r_[0, 0.25])
    assert_same(lg.grad(guarded)(x), np.r_[0, 0.25])


def test_stop_gradient_holds_at_every_order_and_in_both_modes():
    def f(x):
        return x**3 * lg.stop_gradient(x)

    assert lg.grad(f)(2.0) == 24
    assert lg.grad(lg.grad(f))(2.0) == 24
    assert lg.grad(lg.grad(lg.grad(f)))(2.0) == 12
    assert lg.jvp(lg.grad(f), (2.0,), (1.0,)) == (24, 24)
    assert lg.grad(lambda x: lg.jvp(f, (x,), (1.0,))[1])(2.0) == 24


def test_stop_gradient_in_a_loop_on_arrays():
    def f(x, n):
        y = x
        for _ in range(n):
            y = y * lg.stop_gradient({"root": np.sqrt(x)})["root"]
        return np.sum(y * y)

    x = np.array([0.0, 2.0])
    assert_same(lg.grad(f)(x, 2), 2 * x**3)
    assert_same(lg.grad(lambda x: np.sum(lg.grad(f)(x, 2)))(x), 2 * x**2)


@pytest.mark.parametrize(
    ("f", "point", "expected"),
    [
        (lambda x: max(x[0], x[1]) + 2 * min(x[0], x[1]), [1, 1], [3, 0]),
        (lambda x: np.linalg.norm(x) + np.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: sum(np.linalg.norm(x, p) for p in (4, 3, 1.5, 0.5, -2)), [0, 0], [0, 0]),
        (lambda x: np.sum(np.sign(x) + np.round(x) + x // 2), [0, 2], [0, 0]),
        (lambda x: np.sum(x % 2), [-4, -0.5], [1, 1]),
        (lambda x: np.logaddexp(x[0], x[1]), [800, 800], [0.5, 0.5]),
    ],
)
def test_conventions_of_functions_made_of_several_operations(f, point, expected):
    assert list(lg.grad(f)(np.array(point, float))) == expected
