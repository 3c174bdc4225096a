import numpy as np
import pytest
from scipy import interpolate

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.frontend_checks import agrees
from helpers.numpy_cases import M, V, check_refused, score
from helpers.oracle import check

KNOTS = np.array([-1, -0.2, 0.3, 0.9, 1.2])
LINEAR = interpolate.interp1d(KNOTS, V)
MADE = [
    interpolate.CubicSpline(KNOTS, np.c_[V, V * V]),
    interpolate.PchipInterpolator(KNOTS, V, extrapolate=False),
    interpolate.CubicSpline(KNOTS, [1, 2, 0, 3, 1], bc_type="periodic"),
    interpolate.make_interp_spline(KNOTS, V, 2),
    interpolate.interp1d(KNOTS, V, "cubic", bounds_error=False, fill_value=(3, 4)),
    interpolate.interp1d(KNOTS, V, fill_value="extrapolate"),
]


def test_interpolators_from_outside():
    check(lambda x: [*(f(x) for f in MADE), MADE[0](x[0, 0], 1), MADE[3].derivative()(x)], 2 * M)


@pytest.mark.slow
def test_values_that_vary():
    def program(y):
        spline = interpolate.CubicSpline(np.linspace(-1, 1, 5), y, bc_type="natural")
        return (
            *(spline(y), spline.derivative()(0.1), spline.antiderivative()(y)),
            interpolate.interp1d(y, y * y)(y[:2] / 2),
            interpolate.interp1d(KNOTS, y, "cubic", bounds_error=False, fill_value=0)(y),
        )

    check(program, V)
    check_reverse(lambda y: score(program(y)), V)


def test_a_point_out_of_range_raises():
    agrees(lambda x: LINEAR(x), (0.5,), (1.3,), (np.nan,))


def test_a_changed_interpolator_is_noticed():
    spline = interpolate.CubicSpline(KNOTS, V)
    compiled = lg.jit(lambda x: spline(x))
    before = compiled(0.5)
    spline.c[-1] += 1
    assert compiled(0.5) == pytest.approx(before + 1)


def test_knots_that_vary_are_refused():
    check_refused(lambda x: interpolate.CubicSpline(x, x)(0), KNOTS, match="must be constants")
