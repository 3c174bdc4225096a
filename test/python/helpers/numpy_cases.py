"""Running tables of small NumPy programs against NumPy."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, check_gradient, normal

V, M, T = normal(5), normal(3, 4), normal(2, 3, 4)
SQUARE = normal(4, 4)
INTEGERS = (normal(3, 4) * 5).astype(np.int32)
FLAGS = normal(3, 4, seed=1) > 0


def table(**cases):
    """Parametrize a test by named cases, each a function and then its arguments."""
    rows = [pytest.param(case[0], case[1:], id=name) for name, case in cases.items()]
    return pytest.mark.parametrize(("function", "args"), rows)


def score(results):
    """A number that depends on every element of the results, and on where it stands."""
    total = 0.0
    for result in results:
        flat = np.ravel(result)
        total += np.sum(np.sin(flat + np.arange(flat.size)))
    return total


def check_with_gradient(function, *args):
    """The function returns a tuple. Its gradient is checked for the first argument."""
    check(function, *args)
    check_gradient(lambda *xs: score(function(*xs)), *args)


def for_each_prefix(function):
    """A program that applies `function` to slices whose length varies at run time."""

    def program(x):
        total = 0.0
        for i in range(2, len(x) + 1):
            total += score(function(x[:i]))
        return total

    return program


def check_dynamic(function, x):
    check_gradient(for_each_prefix(function), x)


def check_refused(function, *args, match, error=lg.CompileError):
    """The error names the problem, and points at the test's own line."""
    with pytest.raises(error, match=match) as caught:
        lg.jit(function)(*args)
    assert function.__code__.co_filename in str(caught.value)
