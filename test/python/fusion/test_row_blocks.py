"""Sums along both axes of a large matrix read it once."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, normal

HEIGHT, WIDTH = 2203, 2001


@pytest.fixture(scope="module")
def operands():
    return [normal(*s, dtype=np.float32) / 8 for s in [(HEIGHT, WIDTH), (WIDTH,), (HEIGHT,)]]


def is_shared(compiled, operands):
    return "scf.for" in lg.jit(compiled, target="avx2").lower(*operands).text("scheduled")


def both(a, x, y):
    return y @ a, a @ x


def with_a_loss_between(a, x, y):
    fitted = a @ x
    errors = np.tanh(fitted) - y
    loss = np.sum(errors**2)
    return x + a.T @ errors, loss, fitted


def centred(a, x, y):
    fitted = a @ x
    return (fitted - fitted.mean()) @ a


def reversed_between(a, x, y):
    return (a @ x)[::-1] @ a


def columns_first(a, x, y):
    return a @ (y @ a)


@pytest.mark.parametrize("function", [both, with_a_loss_between])
def test_both_products_share_their_blocks(function, operands):
    check(function, *operands)
    assert is_shared(function, operands)


@pytest.mark.slow
@pytest.mark.parametrize("function", [centred, reversed_between, columns_first])
def test_a_product_that_needs_all_of_the_other_waits_for_it(function, operands):
    check(function, *operands)
    assert not is_shared(function, operands)


@pytest.mark.slow
def test_the_gradient_of_a_regression(operands):
    a, x, y = operands
    gradient = lg.grad(lambda a, x, y: np.sum((a @ x - y) ** 2) / 2, 1)
    assert_same(gradient(a, x, y), (a @ x - y) @ a)
    assert is_shared(gradient, operands)
