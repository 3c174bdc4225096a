"""A solver in a loop captures the elements that its equation reads, and not their whole array."""

import re

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check_gradient, normal


def fixed_points(c, order, count):
    total = 0.0
    for i in range(count):

        def step(x, i=i):
            return 0.3 * np.cos(c[order[i], 0] * x) + (0.1 * c[i + 1].sum() if i < 3 else 0.0)

        total += lg.fixed_point(step, 0.5)
    return total


def solves(a, b):
    total = 0.0
    for i in range(len(a)):
        total += np.linalg.solve(a[i], b[i])[0]
    return total


@pytest.mark.slow
def test_an_iteration_makes_no_cotangent_of_the_whole_array():
    args = normal(41, 10, 10) + 9 * np.eye(10), normal(41, 10)
    text = lg.grad(solves).lower(*args).text("differentiated")
    assert len(re.findall(r"} -> tensor<41x10x10xf64>", text)) == 1
    check_gradient(solves, *args)


@pytest.mark.slow
def test_a_read_keeps_its_check_and_its_branch():
    c, order = normal(5, 2), np.array([4, -1, 0, 2, 3])
    check_gradient(fixed_points, c, order, 5, rtol=1e-5)
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        lg.grad(fixed_points)(c, order, 6)
    with pytest.raises(IndexError, match=f"index {2**40} is out of bounds"):
        lg.grad(fixed_points)(c, order + 2**40 - 4, 5)
