"""A write that is moved or placed early still waits for the check of its index or its shape."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import normal

FAR = 10**12


def row(table, x, i):
    table[i] = np.sin(x)


def row_update(table, x, i):
    table[i] += np.sin(x)


def two_rows(table, x, i):
    first, second = np.sin(x), np.cos(x)
    table[0] = first
    table[i] = second


def row_of_a_new_array(table, x, i):
    new = np.zeros_like(table)
    new[i] = x * 2
    return new


def row_in_a_loop(table, x, i):
    for k in range(3):
        table[k * i] = table[k - 1] * x


def product(table, x, i):
    table[i] = (table @ x) @ table


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize(
    "program", [row, row_update, two_rows, row_of_a_new_array, row_in_a_loop, product]
)
def test_an_index_out_of_range(program, size):
    with pytest.raises(IndexError):
        lg.jit(program)(normal(4, size), normal(size), FAR)


def test_a_part_that_is_longer_than_its_place():
    def f(short, long, n, m):
        short[:n] = np.sin(long[:m])

    with pytest.raises(ValueError, match="shape"):
        lg.jit(f)(np.zeros(200), np.ones(1_000_000), 100, 1_000_000)
