"""Checking many expressions on complex numbers in one compile."""

import cmath

import numpy as np

import loopgrad as lg
from helpers.frontend_checks import cell
from helpers.oracle import normal


def complex_normal(*shape, seed=0, dtype=np.complex128):
    return (normal(*shape, seed=2 * seed) + 1j * normal(*shape, seed=2 * seed + 1)).astype(dtype)


def lines(text):
    """The expressions in a block of text, which semicolons and line breaks separate."""
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


def function_of(expressions, names):
    """A function that returns the list of the expressions' values."""
    body = "".join(f"        {each},\n" for each in expressions)
    source = f"def function({', '.join(names)}):\n    return [\n{body}    ]\n"
    return cell(source, {"np": np, "cmath": cmath})["function"]


def assert_like(found, expected, name):
    """The same types and shapes, and the same numbers up to rounding."""
    assert type(found) is type(expected), name
    if isinstance(expected, tuple | list):
        for one, other in zip(found, expected, strict=True):
            assert_like(one, other, name)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    tolerance = 100 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)


def check_expressions(text, **arguments):
    expressions = lines(text)
    function = function_of(expressions, arguments)
    with np.errstate(all="ignore"):
        expected = function(**arguments)
    for each in zip(lg.jit(function)(**arguments), expected, expressions, strict=True):
        assert_like(*each)
