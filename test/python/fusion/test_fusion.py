import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, check_gradient, normal


def kernels(function, *args):
    return lg.jit(function).lower(*args).text("scheduled").count("sched.nest")


def chain(x, y):
    return np.tanh(x * 2 + y) - x.T


def two_outputs(x, y):
    shared = np.exp(x) * y
    return shared + 1, shared * x


def epilogue(x, y):
    return np.maximum(x @ y + y[0], 0)


def prologue(x, y):
    return np.sum(np.sin(x) * y, axis=1), np.max(x, axis=1)


def through_slices(x, y):
    z = x + y
    return z[:, :20] * np.tanh(z[:, 20:])


@pytest.mark.parametrize("program", [chain, two_outputs, epilogue, prologue, through_slices])
def test_one_kernel(program):
    args = normal(40, 40), normal(40, 40, seed=1)
    check(program, *args)
    assert kernels(program, *args) == 1


def test_a_costly_operand_of_a_product_is_computed_once():
    def program(x, y):
        return np.tanh(x) @ y

    args = normal(40, 40), normal(40, 40, seed=1)
    check(program, *args)
    assert kernels(program, *args) == 2


def test_a_long_chain():
    def program(x):
        for c in [0.5, 1.5, 1.25] * 10:
            for d in [0.1, -0.1] * 5:
                x = x * c * 0.99 + d
        return x

    check(program, normal(50))


def recurrent(params, inputs):
    w, u = params
    h, loss = np.zeros((*inputs.shape[1:-1], len(w))), 0.0
    for t in range(len(inputs) - 1, 0, -2):
        h = np.tanh(h @ w.T + inputs[t] @ u)
        loss += np.sum(h * h)
    return loss


@pytest.mark.parametrize("batch, hidden", [((), 24), ((3,), 37), ((5,), 128)])
def test_products_leave_loops(batch, hidden):
    params = normal(hidden, hidden) / hidden, normal(19, hidden) / 5
    inputs = normal(12, *batch, 19)
    check_gradient(recurrent, params, inputs)
    check_gradient(recurrent, params, inputs, argnums=1)
    text = lg.grad(recurrent).lower(params, inputs).text("scheduled")
    loops = [line for line in text.splitlines() if "scf.for" in line]
    assert len(loops) == 2
    assert not any(f"<19x{hidden}x" in line for line in loops), "no weight gradient is carried"


def diffuse(u, steps):
    for _ in range(steps):
        new = np.zeros_like(u)
        new[1:-1, 1:-1] = np.sin(u[2:, 1:-1] - u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u = new
    return np.sum(u * u)


def test_the_gradient_of_a_stencil():
    check_gradient(diffuse, normal(41, 53), 3)


def test_shifted_updates_keep_their_order():
    def program(total, g):
        total[:-2, 1:-1] += g
        total[2:, 1:-1] += -g
        total[1:-1, 2:] += g * 1e8
        total[1:-1, :-2] += g

    total, g = normal(40, 50), normal(38, 48)
    expected = total.copy()
    program(expected, g)
    lg.jit(program)(total, g)
    np.testing.assert_array_equal(total, expected)


def test_a_run_time_count_of_rows_is_written_into_a_fill():
    def doubled(x, n):
        out = np.zeros(x.shape)
        for i in range(n):
            for j in range(x.shape[1]):
                out[i, j] = 2 * x[i, j]
        return np.sin(out).sum()

    check_gradient(doubled, normal(130, 40), 100)
