"""In a derivative, a loop's read or write of part of an array costs only that part's size."""

import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import normal
from loopgrad.ir import control, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.types import info
from loopgrad.targets.cpu.target import Cpu

SIDE = 24
BULK = ("memref.alloc", "memref.copy", "sched.nest", "diff.push", "diff.pop")


@pytest.fixture(autouse=True)
def unskewed(monkeypatch):
    """A wavefront would move whole strips. Its own tests hold it to those."""
    monkeypatch.setattr(Cpu, "simd_bytes", 0)


def largest_bulk_operation(function, *args):
    """The most elements that any copy, fill, kernel, allocation or tape entry in a loop has."""
    text, sizes = lg.jit(function).lower(*args).text("scheduled"), [0]
    with compiling():
        module = ir.Module.parse(text)
        for op in walk.nested(walk.body(module.operation)):
            if op.name in BULK and any(each.name in control.LOOPS for each in walk.enclosing(op)):
                values = map(info, [*walk.reads(op), *walk.results(op)])
                sizes += [each.size(unknown=SIDE) for each in values if each.kind == "memref"]
    return max(sizes)


def gauss_seidel(x, n):
    u = x.copy()
    for _ in range(3):
        for i in range(1, SIDE - 1):
            for j in range(1, SIDE - 1):
                u[i, j] = 0.25 * np.sin(u[i - 1, j] + u[i + 1, j] + u[i, j - 1] * u[i, j + 1])
    return np.sum(u * u)


def soft_alignment(x, n):
    table = np.zeros((SIDE, SIDE))
    for i in range(1, n):
        for j in range(1, n):
            paths = np.exp(-table[i - 1, j]) + np.exp(-table[i, j - 1])
            table[i, j] = x[i, j] ** 2 - np.log(paths + np.exp(-table[i - 1, j - 1]))
    return table[n - 1, n - 1]


def hard_alignment(x, n):
    table = x.copy()
    for i in range(1, n):
        for j in range(1, i + 1):
            table[i, j] += np.sin(min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1]))
    return table[n - 1, 3] ** 2


def conditional_writes(x, n):
    u = x.copy()
    for i in range(1, n):
        for j in range(n):
            if u[i - 1, j] > 0:
                u[i, j] *= u[i - 1, j]
            elif j % 2 == 0:
                u[j, i] = np.sin(u[i, j])
    return np.sum(u * u)


def exchanges(x, n):
    u = x.copy()
    for i in range(n):
        j = i
        while j > 0 and u[0, j - 1] > u[0, j]:
            u[0, j - 1], u[0, j] = u[0, j], u[0, j - 1]
            j -= 1
    return np.sum(u * x * u)


def writes_in_while(x, n):
    u, i = x.copy(), 1
    while i < n and u[i - 1, 0] < 100:
        u[i, i] = u[i - 1, i - 1] * u[i, 0]
        i += 1
    return np.sum(u * u)


def early_exits(x, n):
    u = x.copy()
    for i in range(1, n):
        for j in range(n):
            if u[i, j] < -1:
                continue
            if u[i, j] > 2:
                break
            u[i, j] *= np.cos(u[i - 1, j])
        if u[i, 0] > 100:
            return u[i, 1]
    return np.sum(u * u)


def double_buffers(x, n):
    u, v = x.copy(), x * 2
    for i in range(n):
        u[i, 1] = np.sin(v[i - 1, 1]) * u[i, 0]
        u, v = v, u
    return np.sum(u * v)


def swap_in_a_branch(x, n):
    u, v = x.copy(), x * 2
    for i in range(n):
        u[i, 1] *= v[i - 1, 1]
        if u[i, 1] > 0:
            u, v = v, u
    return np.sum(u * u * v)


def chained_indices(x, n):
    u = x.copy()
    for i in range(1, n):
        row = u[i]
        for j in range(n):
            row[j] = u[i - 1][j] * np.sin(row[j - 1])
    return np.sum(u * u)


def transposed_view(x, n):
    u = x.copy()
    v = u.T
    for i in range(1, n):
        v[i, 2] *= v[i - 1, 2] + u[i, 3]
    return np.sum(u * u)


def indirect_reads(x, n):
    total = 0.0
    for i in range(n):
        total = np.sin(total) + x[int(abs(x[i, 0]) * 3), i] * x[i, -i]
    return total


def helper_that_writes(x, n):
    def relax(grid, i):
        grid[i, i] = grid[i - 1, i] * np.cos(grid[i, i - 1] + grid[i - 1, i - 1])

    u = x.copy()
    for i in reversed(range(n)):
        relax(u, i)
    return np.sum(u * u)


def dynamic_extents(x, n):
    u = x[:n, :n].copy()
    for i in range(1, n):
        for j in range(n):
            u[i, j] *= np.sin(u[i - 1, j])
    return np.sum(u * u)


def row_copies(x, n):
    u = x.copy()
    for i in range(1, SIDE):
        u[i] = u[i - 1]
    return np.sum(u[-1] ** 2)


def row_updates(x, n):
    u = x.copy()
    for i in range(1, n):
        u[i] = np.tanh(u[i - 1] * u[i])
        u[:, i] *= u[i - 1, 0]
    return np.sum(u * u)


def elimination(x, n):
    u = x + 10 * np.eye(SIDE)
    for k in range(n):
        for i in range(k + 1, n):
            u[i, k:] -= u[i, k] / u[k, k] * (u[k, k:] + 0.1 * u[i - 1, k:])
    return np.sum(u * u)


def row_writes_in_while(x, n):
    u, i = x.copy(), 1
    while i < n:
        if u[i, 0] > 0:
            u[i] = u[i - 1] * u[i]
        i += 1
    return np.sum(u * u)


def scattered_writes(x, n):
    u, places = x.copy(), np.array([3, 1, 4])
    for i in range(1, n):
        u[i, places] = u[i - 1, places] * u[places, i]
    return np.sum(u * u)


def appended_rows(x, n):
    rows = [x[0] * 1]
    for i in range(1, SIDE):
        rows.append(np.tanh(rows[-1] * x[i]))
    return np.sum(np.stack(rows) * x)


def helper_that_breaks(x, n):
    def sweep(u):
        for i in range(1, n):
            u[i, i] *= u[i - 1, i - 1] + 1
            if u[i, i] > 100:
                break
        return u

    return np.sum(sweep(x.copy()) ** 2)


def flat_reads(x, n):
    total = 0.0
    for i in range(n):
        total = np.sin(total) + x.reshape(-1)[3 * i] * x[i, 1]
        if total > 0:
            total *= x.reshape(2, -1)[1, i] + x.reshape(-1)[i] * x[2, i]
    return total


def flat_writes(x, n):
    u = x.copy()
    flat = u.reshape(-1)
    for i in range(1, n):
        flat[5 * i] = np.sin(flat[i - 1] * u[i, 0])
        if flat[i] > 0:
            u[i, i] *= flat[i]
    return np.sum(u * u)


ELEMENTS = [
    flat_reads,
    flat_writes,
    helper_that_breaks,
    gauss_seidel,
    soft_alignment,
    hard_alignment,
    conditional_writes,
    exchanges,
    writes_in_while,
    early_exits,
    double_buffers,
    swap_in_a_branch,
    chained_indices,
    transposed_view,
    indirect_reads,
    helper_that_writes,
    dynamic_extents,
]
ROWS = [row_copies, row_updates, elimination, row_writes_in_while, scattered_writes, appended_rows]
X = normal(SIDE, SIDE)


def limit(program):
    return 1 if program in ELEMENTS else SIDE


@pytest.mark.parametrize("program", ELEMENTS + ROWS)
def test_gradient(program):
    check_reverse(program, X, SIDE)
    assert largest_bulk_operation(lg.grad(program), X, SIDE) <= limit(program)


@pytest.mark.parametrize(
    "program", [gauss_seidel, conditional_writes, exchanges, row_writes_in_while]
)
def test_second_order(program):
    def reverse(x, n):
        return lg.grad(lambda y: np.sum(lg.grad(program)(y, n) * X))(x)

    def forward(x, n):
        return lg.jvp(lambda y: lg.grad(program)(y, n), (x,), (X,))[1]

    assert largest_bulk_operation(reverse, X, SIDE) <= limit(program)
    assert largest_bulk_operation(forward, X, SIDE) <= limit(program)


def test_whole_array_work_is_noticed():
    def program(x, n):
        for _ in range(n):
            x = np.sin(x)
        return np.sum(x)

    assert largest_bulk_operation(lg.grad(program), X, SIDE) == X.size
