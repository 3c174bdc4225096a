"""Checks against the one reference that every program has: itself, run by NumPy."""

import copy
import enum
import inspect

import numpy as np

import loopgrad as lg
from loopgrad.support import trees


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def _is_plain_object(value):
    return hasattr(value, "__dict__") and not (
        hasattr(value, "shape") or isinstance(value, enum.Enum)
    )


def _attributes(value):
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {name: getattr(value, name) for name in sorted(names)}


def assert_same(found, expected, *, strict=True, rtol=None):
    """The same nesting, shapes and values up to rounding; with `strict`, the same types too."""
    if trees.is_container(expected):
        assert type(found) is type(expected)
        assert trees.keys(found) == trees.keys(expected)
        for key in trees.keys(expected):
            assert_same(found[key], expected[key], strict=strict, rtol=rtol)
    elif expected is None or isinstance(expected, str) or inspect.isfunction(expected):
        assert found == expected
    elif hasattr(expected, "__dataclass_fields__") or _is_plain_object(expected):
        assert type(found) is type(expected)
        assert_same(_attributes(found), _attributes(expected), strict=strict, rtol=rtol)
    else:
        assert np.shape(found) == np.shape(expected)
        dtype = np.asarray(expected).dtype
        if strict:
            assert type(found) is type(expected)
            assert np.asarray(found).dtype == dtype.newbyteorder("=") or found.dtype == dtype
        if dtype.kind in "fc":
            rtol = rtol or (2e-5 if np.finfo(dtype).bits == 32 else 1e-11)
            scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol * scale)
        else:
            np.testing.assert_array_equal(found, expected)


def check(function, *args, strict=True, rtol=None, target="cpu"):
    """The compiled function gives NumPy's result, and leaves its arguments as NumPy does."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = function(*theirs)
    found = lg.jit(function, target=target)(*ours)
    assert_same(found, expected, strict=strict, rtol=rtol)
    assert_same(ours, theirs, strict=strict, rtol=rtol)
    return found


def check_gradient(function, *args, argnums=0, rtol=1e-6):
    """Along a random direction, both modes agree with central differences in NumPy."""
    rng = np.random.default_rng(1)
    direction = trees.map_leaves(lambda x: rng.normal(size=np.shape(x))[()], args[argnums])

    def moved(step):
        point = trees.map_leaves(lambda x, d: x + step * d, args[argnums], direction)
        return function(*copy.deepcopy(_with(args, argnums, point)))

    before = copy.deepcopy(args)
    value, gradient = lg.value_and_grad(function, argnums)(*args)
    assert_same(args, before)
    products = trees.map_leaves(lambda g, d: np.sum(g * d), gradient, direction)
    reverse, expected = sum(trees.leaves(products)), (moved(1e-6) - moved(-1e-6)) / 2e-6
    np.testing.assert_allclose(value, moved(0.0), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(reverse, expected, rtol=rtol, atol=1e-8 * max(1, abs(value)))

    def private(point):
        return function(*_with(copy.deepcopy(args), argnums, point))

    forward = lg.jvp(private, (args[argnums],), (direction,))[1]
    np.testing.assert_allclose(forward, reverse, rtol=1e-8, atol=1e-10)
    return gradient


def _with(args, position, value):
    return (*args[:position], value, *args[position + 1 :])
