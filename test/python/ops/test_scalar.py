"""The scalar functions that take several instructions, at the numbers where they go wrong."""

import itertools

import numpy as np
import pytest

from helpers.built_functions import compiled
from loopgrad.ops import bits, elementwise, scalar

FLOATS = [0.0, -0.0, 5e-324, 1e-310, 0.5, -1.0, 3.0, -7.5, 1.7e308, np.inf, -np.inf, np.nan]
INTEGERS = [-(2**63), -7, -2, -1, 0, 1, 2, 7, 2**63 - 1]
EXPONENTS = [-2200, -1075, -1074, -1, 0, 1, 1023, 1024, 2200]

CASES = {
    "ldexp": (bits.ldexp, np.ldexp, FLOATS, EXPONENTS),
    "exponent_of": (bits.exponent_of, lambda x: np.frexp(x)[1], FLOATS),
    "nextafter": (bits.nextafter, np.nextafter, FLOATS, FLOATS),
    "spacing": (bits.spacing, np.spacing, FLOATS),
    "sign": (scalar.sign, np.sign, FLOATS),
    "isfinite": (scalar.isfinite, np.isfinite, FLOATS),
    "float remainder": (scalar.remainder, np.remainder, FLOATS, FLOATS),
    "float floor_divide": (scalar.floor_divide, np.floor_divide, FLOATS, FLOATS),
    "integer remainder": (scalar.remainder, np.remainder, INTEGERS, INTEGERS),
    "integer floor_divide": (scalar.floor_divide, np.floor_divide, INTEGERS, INTEGERS),
    "integer fmod": (scalar.fmod, np.fmod, INTEGERS, INTEGERS),
    "integer power": (scalar.power, np.power, INTEGERS, [0, 1, 2, 5, 63, 64]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_function_equals_numpy_s(name):
    function, reference, *values = CASES[name]
    args = [np.array(column) for column in zip(*itertools.product(*values), strict=True)]
    run = compiled(lambda b, *xs: elementwise.apply(b, lambda *x: function(b, *x), *xs), *args)
    with np.errstate(all="ignore"):
        expected = reference(*args)
    np.testing.assert_array_equal(run(*args), expected, strict=True)
