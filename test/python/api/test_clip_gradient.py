"""clip_gradient."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, normal


def pulled(cotangent, **options):
    return lg.vjp(lambda x: lg.clip_gradient(x, **options), cotangent)[1](cotangent)[0]


def test_it_is_the_identity():
    tree = {"a": normal(3), "b": (2.0, 3, None)}
    assert_same(lg.clip_gradient(tree, 0.1), tree)
    assert_same(check(lambda x: lg.clip_gradient(x, norm=0.1), tree), tree)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elements(dtype):
    g = np.array([-np.inf, -3, 0.5, 3, np.nan], dtype)
    assert_same(pulled(g, limit=np.float64(1)), np.clip(g, -1, 1))
    assert_same(pulled(g, low=-2, high=0.25), np.clip(g, -2, 0.25))
    assert_same(pulled(g, high=np.arange(5, dtype=dtype)), np.minimum(g, np.arange(5, dtype=dtype)))


def test_the_joint_norm():
    def tree(scale):
        return {"a": np.array([3.0, 0.0]) * scale, "b": [-4.0 * scale, np.zeros(0)]}

    for scale, expected in (0, 0), (0.1, 0.1), (1, 0.5), (1e300, 0.5), (1e-300, 1e-300):
        assert_same(pulled(tree(float(scale)), norm=2.5), tree(float(expected)))
    for bad in np.nan, np.inf:
        assert np.isnan(pulled((bad, 1.0), norm=1.0)).all()
    assert_same(pulled(np.float32([3e30, 4e30]), norm=5), np.float32([3, 4]))


def test_each_step_of_a_loop_is_clipped():
    def run(x, limit, n):
        for _ in range(n):
            x, count = lg.clip_gradient((3 * x, n), limit)
        return x * count

    assert lg.grad(run, (0, 1))(1.0, 2.0, 1000) == (6, 0)
    with pytest.raises(ValueError, match="must not be negative"):
        lg.grad(run)(1.0, -2.0, 1)


def test_forward_mode_does_not_clip():
    assert lg.jvp(lambda x: 5 * lg.clip_gradient(x, 1), (1.0,), (7.0,)) == (5, 35)


@pytest.mark.parametrize("options", [{"limit": 1.0}, {"norm": 1.0}, {"norm": 10.0}])
def test_higher_orders_are_those_of_the_clipped_gradient(options):
    gradient = lg.grad(lambda x: np.sum(lg.clip_gradient(x, **options) ** 3))
    lg.check_grad(gradient, np.array([0.3, -2.0, 0.1]))
    lg.check_grad(gradient, np.zeros(3))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, TypeError),
        ({"limit": 1, "norm": 1}, TypeError),
        ({"limit": -1}, ValueError),
        ({"limit": np.nan}, ValueError),
        ({"low": 1, "high": 0}, ValueError),
        ({"norm": np.ones(2)}, ValueError),
    ],
)
def test_bad_bounds(options, error):
    with pytest.raises(error, match="clip_gradient"):
        lg.clip_gradient(1.0, **options)
