"""Subscripts and bounds that are read from arrays, in scalar code."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, normal


def smoothed_rows(values, columns, starts, x):
    level = 0.0
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            level = 0.5 * level + values[k] * x[columns[k]]
    return level


def arguments(columns=(0, -1, 4, -5, 2, 3), starts=(-2, 0, 3, 1, 6)):
    return normal(6), np.array(columns), np.array(starts), normal(5)


def test_negative_subscripts_wrap_and_bounds_may_fall():
    check(smoothed_rows, *arguments())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"columns": (0, 1, 5, 9, 2, 3)}, "index 5 is out of bounds for axis 0 with size 5"),
        ({"columns": (0, 1, -6, 9, 2, 3)}, "index -6 is out of bounds for axis 0 with size 5"),
        ({"starts": (0, 1, 2, 3, 2**62)}, "index 6 is out of bounds for axis 0 with size 6"),
        ({"starts": (-7, 1, 2, 3, 4)}, "index -7 is out of bounds for axis 0 with size 6"),
    ],
)
def test_the_first_bad_subscript_is_reported(given, message):
    with pytest.raises(IndexError, match=message):
        lg.jit(smoothed_rows)(*arguments(**given))
