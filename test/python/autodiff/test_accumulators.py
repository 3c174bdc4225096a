"""A cotangent with many terms is summed in a type that can hold them all."""

import ml_dtypes
import numpy as np
import pytest

import loopgrad as lg

COUNT = 3000
PLACES = np.zeros(COUNT, int)


def total(x):
    return np.sum(np.asarray(x).astype(np.float32))


def gathered(w, n):
    return total(w[PLACES])


def gathered_elements(w, n):
    return total(w[PLACES, PLACES]) + total(w[PLACES, PLACES + 1])


def read_in_a_loop(w, n):
    s = np.float32(0)
    for k in range(n):
        s += total(w[PLACES[k]] * w.dtype.type(1))
    return s


def read_in_a_branch(w, n):
    s, k = np.float32(0), 0
    while k < 2 * n:
        if k % 2:
            s += total(w[0, 0]) + total(w[0, 1])
        k += 1
    return s


def carried(w, n):
    s, row = np.float32(0), w[0]
    for _ in range(n):
        s += total(row)
        row = np.maximum(row, -row)
    return s


def multiplied(w, n):
    s, x = np.float32(0), np.array([[1, 0], [1, 0]], w.dtype) / w.dtype.type(2)
    for k in range(n):
        s += total((x + w.dtype.type(PLACES[k])) @ w)
    return s


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "f", [gathered, gathered_elements, read_in_a_loop, read_in_a_branch, carried, multiplied]
)
def test_a_16_bit_row_that_is_used_often(f, dtype):
    found = lg.grad(f)(np.ones((2, 2), dtype), COUNT)
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, np.array([[COUNT, COUNT], [0, 0]], dtype))


@pytest.mark.parametrize("f", [read_in_a_branch, carried])
def test_under_a_budget(f):
    found = lg.grad(f, memory="4KB")(np.ones((2, 2), np.float16), COUNT)
    np.testing.assert_array_equal(found, [[COUNT, COUNT], [0, 0]])


def test_under_vmap_and_at_the_second_order():
    def f(w):
        return total(w[PLACES] ** 2)

    w = np.ones((2, 2), np.float16)
    np.testing.assert_array_equal(lg.vmap(lg.grad(f))(w), [[2 * COUNT, 0]] * 2)
    np.testing.assert_array_equal(lg.hessian(f)(w[0]), [[2 * COUNT, 0], [0, 0]])
    np.testing.assert_array_equal(lg.grad(lambda w: total(lg.grad(f)(w)))(w[0]), [2 * COUNT, 0])


def test_uses_in_straight_code():
    def f(x):
        small = (np.float16(1), np.float16(1), np.float16(1), np.float16(1), np.float16(4096))
        return total(sum(x * factor for factor in small))

    np.testing.assert_array_equal(lg.grad(f)(np.ones(3, np.float16)), [4100] * 3)


def test_windows_that_overlap():
    def f(w, n):
        s = np.float32(0)
        for k in range(n):
            s += total(w[k : k + 1000])
        return s

    assert lg.grad(f)(np.ones(2000, ml_dtypes.bfloat16), 1000)[999] == 1000


@pytest.mark.parametrize(("dtype", "count"), [(np.float16, COUNT), (np.float32, 10**6)])
def test_a_parameter_of_a_reversible_loop(dtype, count):
    def step(x, a):
        return x + 0.1 * float(a) ** 2

    def f(a):
        return lg.reversible(step, lambda x, a: x - step(0.0, a), 1.0, count, a)

    both = lg.value_and_grad(lambda a: lg.grad(f)(a))(dtype(1))
    np.testing.assert_allclose(both, count / 5, rtol=2 * np.finfo(dtype).eps)


def test_long_float32_sums():
    def f(a, v, table, n):
        s = 0.0
        for k in range(n):
            s += 0.1 * (float(a) + float(np.sum(v * v)) + float(table[k % 2]))
        return s + 0.1 * np.sum(table[np.zeros(n, int)].astype(float))

    ones, n = np.ones(2, np.float32), 10**6
    found = lg.grad(f, (0, 1, 2))(np.float32(1), ones, ones.copy(), n)
    for each, expected in zip(found, [0.1, [0.2, 0.2], [0.15, 0.05]], strict=True):
        assert each.dtype == np.float32
        np.testing.assert_allclose(each, n * np.array(expected), rtol=1e-6)
