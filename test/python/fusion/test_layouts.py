"""Element-wise work between transpositions runs in their order, and gives the same values."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, check_gradient, normal
from loopgrad.choices.chooser import watching


def between(x, y, scale):
    first, second = np.transpose(x, (2, 0, 1)), np.transpose(y, (2, 0, 1))
    shifted = np.tanh(first * scale[:, None, None] + np.arange(first.shape[-1]))
    mixed = np.where(shifted > 0, shifted, second * shifted)
    return np.transpose(mixed, (1, 2, 0)).copy(), np.sum(mixed * mixed, axis=(1, 2))


def orders(function, *args):
    with watching() as made:
        function(*args)
    return [x.taken.knobs for key, x in made.items() if key.startswith("layout") and x.taken.knobs]


@pytest.mark.parametrize("shape", [(12, 20, 24), (16, 16, 16)])
def test_a_region_between_transpositions(shape):
    args = normal(*shape), normal(*shape, seed=1), normal(shape[-1])
    assert orders(check, between, *args) == [(1, 2, 0)]


@pytest.mark.slow
def test_its_gradient_with_symbolic_extents(monkeypatch):
    def loss(x, y, scale):
        mixed, sums = between(x, y, scale)
        return np.sum(np.sin(mixed) * x) + np.sum(sums**2)

    monkeypatch.setenv("LOOPGRAD_CHOICES", "layout: best")
    for shape in (3, 4, 5), (6, 2, 7):
        check_gradient(loss, normal(*shape), normal(*shape, seed=1), normal(shape[-1]))


def test_work_with_neighbours_in_its_own_order_stays():
    def mixed(x, y):
        total = np.tanh(x.T + y)
        return total * total, total + 1

    assert not orders(lg.jit(mixed), normal(70, 80), normal(80, 70))
