"""The interface of vmap: axes, trees, errors, and use inside other code."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal


class Pair(NamedTuple):
    left: object
    right: object


@pytest.mark.parametrize(("inner", "outer"), [(0, 0), (1, -1), (-1, 1), (-3, 2)])
def test_axes(inner, outer):
    x = normal(2, 3, 4)
    expected = np.stack([np.cumsum(element, 0) for element in np.moveaxis(x, inner, 0)], outer)
    assert_same(lg.vmap(lambda element: np.cumsum(element, 0), inner, outer)(x), expected)


def test_trees_and_keywords():
    def f(p, pair, mode, *, shift):
        y = p["w"] @ pair.left + p["b"] * pair.right + shift
        return {"y": y, "rest": Pair([y[0], None], mode)}

    w, b, x, s, shift = normal(2, 3), normal(2, 5), normal(5, 3), 2.0, normal(5)
    axes = [{"b": 1, "w": None}, Pair(0, None), None]
    found = lg.vmap(f, axes, {"y": 1, "rest": 0})({"w": w, "b": b}, Pair(x, s), "on", shift=shift)
    y = w @ x.T + b * s + shift
    assert_same(found, {"y": y, "rest": Pair([y[0], None], "on")})


def test_types_are_those_of_np_stack():
    def f(x, k):
        return x * 2, k + 1, x > 0, 1, 0.5, int(k), np.array(x)

    xs, ks = normal(3, dtype=np.float32), np.arange(3, dtype=np.int32)
    expected = tuple(map(np.stack, zip(*map(f, xs, ks), strict=True)))
    assert_same(lg.vmap(f)(xs, ks), expected)


def test_a_list_built_by_a_loop():
    def powers(x):
        found = []
        for k in range(3):
            found.append(x**k)
        return found

    xs = normal(4)
    assert_same(lg.vmap(powers)(xs), powers(xs))


def test_nested():
    def steps(x, n):
        for _ in range(n):
            x = np.sin(x)
        return x

    xs, ns = normal(3, 2), np.array([2, 0, 5, 1])
    found = lg.vmap(lg.vmap(steps, (None, 0)), (0, None))(xs, ns)
    assert_same(found, np.array([[steps(x, n) for n in ns] for x in xs]))


def test_inside_a_loop_on_a_closure():
    def f(points):
        for _ in range(3):
            centre = points.mean(0)
            points = lg.vmap(lambda p, c=centre: p + c if p[0] > c[0] else p * c)(points)
        return points

    expected = points = normal(6, 2)
    for _ in range(3):
        centre = expected.mean(0)
        expected = np.where(expected[:, :1] > centre[0], expected + centre, expected * centre)
    assert_same(lg.jit(f)(points), expected)


def test_arguments_are_not_changed():
    def f(x, scratch):
        scratch += x
        x[0] = 0
        return scratch + x

    xs, scratch = np.ones((3, 2)), np.ones(2)
    assert_same(lg.vmap(f, (0, None))(xs, scratch), np.array([[2.0, 3.0]] * 3))
    assert (xs == 1).all() and (scratch == 1).all()


def test_results_that_are_not_stacked():
    def f(x, w):
        total, y = 0.0, x
        for v in w:
            total, y = total + v, math.sqrt(y) + v * v
        return y, total, 7

    xs, w = np.arange(3.0), normal(4)
    mapped = lg.vmap(f, (0, None), (0, None, None))
    assert_same(mapped(xs, w), (np.array([f(x, w)[0] for x in xs]), w.sum(), 7))
    assert_same(mapped(xs[:0], w), (xs[:0], w.sum(), 7))
    assert_same(lg.grad(lambda w: mapped(xs, w)[1])(w), np.ones(4))
    with pytest.raises(lg.CompileError, match="depends on a mapped argument"):
        lg.vmap(f, (0, None), None)(xs, w)


def test_without_lanes_nothing_runs():
    def f(x, divisor):
        return np.full(2, x * (1 / divisor))

    assert lg.vmap(f, (0, None))(np.zeros(0), 0.0).shape == (0, 2)
    some = lg.jit(lambda xs, divisor: lg.vmap(f, (0, None))(xs[xs > 0], divisor))
    assert some(-np.ones(3), 0.0).shape == (0, 2)
    assert_same(some(np.array([1.0, -1.0, 3.0]), 2.0), np.array([[0.5, 0.5], [1.5, 1.5]]))
    with pytest.raises(ZeroDivisionError):
        some(np.ones(3), 0.0)


def test_only_what_a_lane_runs_can_raise():
    table = np.arange(3.0)

    def f(x, k):
        root = math.sqrt(x) if x > -1 else x
        return root + (table[k] if k < 3 else 0.0) + (6 // int(k) if k else 0)

    xs, ks = np.array([4.0, -2.0, 0.0]), np.array([0, 7, 2])
    assert_same(lg.vmap(f)(xs, ks), np.array(list(map(f, xs, ks))))
    with pytest.raises(ValueError, match="math domain"):
        lg.vmap(f)(xs - 0.5, ks)
    with pytest.raises(IndexError):
        lg.vmap(f)(xs, ks - 4)


def test_a_function_that_always_raises():
    def f(x):
        raise KeyError("no")

    with pytest.raises(KeyError):
        lg.vmap(f)(np.ones(2))


def test_a_branch_not_taken_puts_no_nan_in_a_derivative():
    def f(x, a):
        return np.sqrt(x * a) + np.log(a) if x > 0 else x

    def total(xs, a):
        return np.sum(lg.vmap(f, (0, None))(xs, a))

    assert_same(lg.grad(total, (0, 1))(np.array([-1.0, 0.0]), 0.0), (np.ones(2), 0.0), strict=False)
    xs = np.array([-1.0, 0.0, 4.0])
    assert_same(lg.hessian(total)(xs, 1.0), np.diag([0, 0, -1 / 32]))


def test_shapes_and_lengths_are_checked_at_run_time():
    positive = lg.vmap(lambda x: x[x > 0])
    assert_same(positive(np.array([[1.0, -1.0], [-2.0, 2.0]])), np.array([[1.0], [2.0]]))
    with pytest.raises(ValueError, match="differs in shape"):
        positive(np.array([[1.0, -1.0], [2.0, 2.0]]))
    with pytest.raises(ValueError, match="differ in length"):
        lg.jit(lambda x: lg.vmap(np.add)(x, x[x > 0]))(np.array([1.0, 2.0, -1.0]))


@pytest.mark.parametrize(
    ("axes", "args", "message"),
    [
        ((0, 0), (np.ones(2), np.ones(3)), r"2 in args\[0\], 3 in args\[1\]"),
        ((0, 0), (np.ones(2), 1.0), r"in_axes is 0 for args\[1\], which has 0 axes"),
        ((-2, 0), (np.ones(2), np.ones(2)), r"in_axes is -2 for args\[0\], which has 1 axis"),
        (((0, 0, 0), 0), (np.ones(2), np.ones(2)), "3 entries, but the call has 2"),
        ((((0, 0), 0), 0), (np.ones(2), np.ones(2)), r"not nested as args\[0\]"),
        ((None, 0), (np.ones(2), np.ones(2)), "no array to map over"),
        ((0, 1), (np.ones(2), np.ones(2)), "out_axes is 1 for result"),
        ((0, (0, 0)), (np.ones(2), np.ones(2)), "not nested as result"),
    ],
)
def test_refusals(axes, args, message):
    with pytest.raises(lg.CompileError, match=message):
        lg.vmap(lambda x, y: x + y, *axes)(*args)


@pytest.mark.parametrize("axes", [1.0, True, "0", {"x": 0}, (0, [0.5])])
def test_axes_of_the_wrong_type(axes):
    with pytest.raises(TypeError, match="in_axes"):
        lg.vmap(np.sin, axes)


def test_each_choice_of_axes_compiles_once(monkeypatch):
    x = normal(3, 3)

    def total(element):
        return element.sum()

    for _ in range(2):
        for axis in (0, 1):
            assert_same(lg.vmap(total, axis)(x), x.sum(1 - axis))
        monkeypatch.setattr("loopgrad.driver.compiler.specialize", None)


def nested_branches(depth):
    if not depth:
        return lambda x: x
    inner = nested_branches(depth - 1)
    return lambda x: inner(x) if x > -depth else x * depth


def test_the_code_of_nested_branches_is_linear_in_their_depth():
    xs = np.linspace(-25, 5, 61)
    assert_same(lg.vmap(nested_branches(20))(xs), np.array(list(map(nested_branches(20), xs))))
    for stage in ("differentiated", "target"):
        short, middle, long = (
            lg.vmap(nested_branches(depth)).lower(xs).text(stage).count("\n")
            for depth in (20, 40, 60)
        )
        assert long - middle <= 1.1 * (middle - short)
