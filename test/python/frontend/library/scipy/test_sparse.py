"""scipy.sparse, against SciPy and differences."""

import copy
import logging

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.frontend_checks import agrees, refused
from helpers.numpy_cases import score
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad import runtime

X = normal(6)
ROWS, COLUMNS = np.array([4, 0, 2, 0, 5, 2, 3, 4]), np.array([1, 0, 5, 0, 2, 3, 3, 5])
"""One place is repeated."""
SCATTERED = sp.csr_array((normal(8), (ROWS, COLUMNS)), shape=(6, 6))
BANDED = sp.diags([1.0, -2.0, 1.5], [-1, 0, 2], shape=(6, 6))


def assert_same_matrices(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert type(ours) is type(theirs)
        if sp.issparse(theirs):
            assert_same(ours.toarray(), theirs.toarray())
            assert ours.nnz == theirs.nnz or theirs.format in ("dia", "bsr")
        else:
            assert_same(np.asarray(ours), np.asarray(theirs))


def check_matrices(function, *args):
    """The function returns a sequence, in which sparse matrices must have SciPy's classes."""
    assert_same_matrices(lg.jit(function)(*copy.deepcopy(args)), function(*copy.deepcopy(args)))


def shifted(x):
    """A matrix whose indices depend on floats, so that they are not known when compiling."""
    rows = (ROWS + (x[0] > 0)) % 6
    return sp.csr_array((np.append(x, x[:2]), (rows, COLUMNS)), shape=(6, 6))


def arithmetic(a, b, x):
    wide = np.outer(x, x[:2])
    products = a @ x, x @ a, b @ wide, wide.T @ b, a.T @ x, a @ b, b @ a, a @ a.T, a * b
    sums = a + b, b - a, a + wide @ wide.T, sum([a, a]), -a / 2, x[0] * a, a.multiply(x[:, None])
    pointwise = abs(a), a.power(2), a.maximum(b), a.tocsc(), a.tocoo(), a.toarray()
    reduced = a.sum(), a.sum(0), a.mean(1), a.max(), a.diagonal(), a.diagonal(-3), a.count_nonzero()
    return *products, *sums, *pointwise, *reduced[:-1], int(reduced[-1]), a.nnz


def test_arithmetic_on_arguments():
    check_matrices(arithmetic, SCATTERED, sp.csc_array(BANDED), X)


@pytest.mark.slow
def test_arithmetic_by_the_rules_of_matrices():
    check_matrices(arithmetic, sp.csr_matrix(SCATTERED), BANDED, X)


@pytest.mark.slow
def test_arithmetic_with_run_time_indices():
    check_matrices(lambda x: arithmetic(shifted(x), SCATTERED, x), X)


def building(x):
    d = sp.diags([x[:5], 2.0, -x[1:]], [-1, 0, 1], shape=(6, 6))
    a = sp.coo_array((np.append(x, x[:2]), (ROWS, COLUMNS)))
    c = sp.csr_array((x, SCATTERED.indices[:6], np.array([0, 2, 2, 6])), shape=(3, 6))
    blocks = sp.bmat([[d, c.T], [None, sp.eye(3)]], "csr"), sp.vstack([a, c]), sp.block_diag([c, d])
    banded = sp.spdiags(np.stack([x, -x]), [0, 2], 6, 6), sp.diags_array(x, format="csc")
    others = sp.kron(sp.eye(2), d), sp.kron(c, a, "csr"), sp.triu(d, 1), sp.csr_array(np.diag(x))
    k = d.tocsr()
    parts = k[ROWS[:3]][:, COLUMNS[:3]], k[1:4, ::2], sp.kronsum(d, d)
    return (
        d,
        a,
        c,
        *blocks,
        *banded,
        *others,
        *parts,
        k[1, 2],
        a.data,
        a.row,
        k.indptr,
        (k @ k).data,
    )


def test_building_from_run_time_values():
    check_matrices(building, X)


@pytest.mark.slow
def test_derivatives_of_building():
    def loss(x):
        return score([m.toarray() if sp.issparse(m) else m for m in building(x)])

    check_reverse(loss, X)


def test_an_entry_of_zero_has_a_derivative():
    def loss(x):
        return score([(sp.diags(x) - BANDED.tocsr()) @ X, sp.csr_array(np.outer(x, X)) @ X])

    check_reverse(loss, np.array([0.0, -2.0, 1.0, 0.0, 3.0, -2.0]))
    with pytest.raises(ValueError, match=r"leave it out of `.data`(.|\n)*line \d+"):
        lg.jit(lambda a: (a - a).data)(SCATTERED)


def test_padding_does_not_spread_infinities():
    holed = sp.kron(sp.eye(2), BANDED).tocsr()
    holed.eliminate_zeros()
    x = np.where(np.arange(12) == 6, np.inf, 1.0)
    hub = sp.csr_array(np.eye(12)[::-1] + (np.arange(12) == 3)[:, None])
    check(lambda x: (holed @ x, hub @ x), x)


def steps(k, n):
    a = BANDED.T @ sp.diags(k) @ BANDED
    u, total = X.copy(), sp.csr_array(SCATTERED)
    for _ in range(n):
        u = u - 0.05 * (a @ u) + 0.1 * np.sin(SCATTERED @ u)
        total = total * 0.5 + SCATTERED * u[0] if u[1] > 0 else total * u[2]
    return score([u, total @ u])


def test_loops_and_branches_in_both_modes():
    check_gradient(steps, X, 4)


@pytest.mark.slow
def test_higher_orders_vmap_and_budgets():
    gradient, direction = lg.grad(steps), normal(6, seed=1)
    curvature = lg.jvp(lambda k: gradient(k, 4), (X,), (direction,))[1]
    ahead, behind = (gradient(X + step * direction, 4) for step in (1e-6, -1e-6))
    assert_same(curvature, (ahead - behind) / 2e-6, rtol=1e-6)
    assert_same(lg.grad(steps, memory="4KiB")(X, 40), gradient(X, 40))
    batch = normal(3, 6)
    assert_same(lg.vmap(lambda k: steps(k, 3))(batch), np.array([steps(k, 3) for k in batch]))


@pytest.mark.slow
def test_on_accelerators(accelerator):
    a, b = (each.astype(np.float32) for each in (SCATTERED, BANDED))

    def loss(k):
        matrix, u = b.T @ sp.diags(k) @ b + a, k
        for _ in range(3):
            u = np.tanh(matrix @ u)
        return (a @ u).sum()

    x = X.astype(np.float32) / 4
    assert_same(lg.value_and_grad(loss, target=accelerator)(x), lg.value_and_grad(loss)(x))


def test_the_gradient_by_a_matrix_has_its_pattern():
    found = lg.grad(lambda a: X @ a @ X)(SCATTERED)
    assert type(found) is sp.csr_array
    assert_same((found.indices, found.indptr), (SCATTERED.indices, SCATTERED.indptr))
    assert_same(found.toarray(), np.outer(X, X) * (SCATTERED.toarray() != 0))


def test_writes_reach_the_matrix_even_in_a_loop():
    def program(a, x, n):
        own = a.copy()
        own.data = np.cos(a.data)
        own[1, 1] = x[0]
        own.setdiag(x, 1)
        for _ in range(n):
            x = a @ x
            a.data *= 0.5
        return x, own

    ours, theirs = SCATTERED.copy(), SCATTERED.copy()
    with pytest.warns(sp.SparseEfficiencyWarning):
        found, expected = lg.jit(program)(ours, X, 3), program(theirs, X, 3)
    assert_same_matrices([*found, ours], [*expected, theirs])


def test_new_values_need_no_compile_and_new_patterns_soon_do_not(caplog):
    product = lg.jit(lambda a, x: a @ x)
    with caplog.at_level(logging.INFO, "loopgrad"):
        for shift in (0, 0, 1, 2, 3, 4):
            a = sp.csr_array((normal(8) + shift, (ROWS, (COLUMNS + shift) % 6)), shape=(6, 6))
            assert_same(product(a, X), a @ X)
    assert len(caplog.records) == 2
    a.indices[0] = 6
    with pytest.raises(ValueError, match="exceeds its shape"):
        product(a, X)


@pytest.mark.slow
def test_products_of_matrices_whose_shapes_change():
    def program(a, b, x):
        return a @ x, (a * 2.0) @ x, x @ b, b @ x, a.T @ x

    compiled = lg.jit(program)
    for n in (20, 30, 41):
        a, b = (sp.random_array((n, n), density=0.05, format=k, rng=n) for k in ("csr", "csc"))
        assert_same(compiled(a, b, normal(n)), program(a, b, normal(n)))


def assembled(k, nodes):
    """Finite elements in one dimension, whose triplets a loop collects."""
    rows, columns, values = [], [], []
    for e in range(len(nodes)):
        for i in range(2):
            for j in range(2):
                rows.append(nodes[e, i])
                columns.append(nodes[e, j])
                values.append(k[e] * (1.0 if i == j else -1.0))
    return sp.coo_array((values, (rows, columns)), shape=(7, 7)).tocsr()


def test_computed_indices_are_compiled_in_until_they_change(caplog):
    def program(k, nodes):
        return assembled(k, nodes) @ np.arange(7.0)

    chain = np.stack([np.arange(6), np.arange(1, 7)], 1)
    with caplog.at_level(logging.INFO, "loopgrad"):
        agrees(program, (X, chain), (-X, chain), (X, chain[::-1] // 2), (X, chain + 1), (X, chain))
    (message,) = caplog.messages
    assert "guessed-indices" in message


def test_a_try_does_not_catch_a_wrong_guess():
    def program(k, rows):
        try:
            return sp.csr_array((k, (rows + 0, rows[::-1])), shape=(6, 6)) @ k
        except ValueError:
            return k

    agrees(program, (X, ROWS[:6]), (X, COLUMNS[:6]))


def test_a_lil_matrix_is_filled_in_loops():
    def filled(k, nodes):
        matrix = sp.lil_matrix((7, 7))
        for e in range(len(nodes)):
            matrix[np.ix_(nodes[e], nodes[e])] += k[e] * np.array([[1.0, -1.0], [-1.0, 1.0]])
            matrix[e, e] += 0.5
        for i in nodes[0]:
            matrix[i, :] = 0
        matrix.setdiag(k, 1)
        return matrix, matrix.tocsr() @ np.arange(7.0)

    chain = np.stack([np.arange(6), np.arange(1, 7)], 1)
    check_matrices(filled, X, chain)
    check_reverse(lambda k: score(filled(k, chain)[1:]), X * (X > 0))


def test_an_artifact_keeps_global_matrices_and_returns_one(tmp_path):
    def program(x):
        return (
            BANDED @ x,
            SCATTERED @ sp.diags(x),
            sp.coo_array((x, (ROWS[:6], COLUMNS[:6])), (6, 6)),
        )

    lg.jit(program).export(tmp_path / "program.lg", X)
    assert_same_matrices(runtime.load(tmp_path / "program.lg")(-X), program(-X))
    with pytest.raises(lg.Error, match="cannot take a value of type csr_array"):
        lg.jit(lambda a: a.sum()).export(tmp_path / "other.lg", SCATTERED)


def test_what_is_refused():
    def shapeless(x):
        return sp.csr_array((x, (np.argsort(x), np.argsort(x))))  # here

    def entry(x):
        a = SCATTERED.copy()
        a[np.argmax(x), 0] = 1.0  # here

    def outer(x):
        SCATTERED.data = x  # here

    def matrix(x):
        return BANDED.sum(0) * BANDED.sum(1)  # here

    def shapes(x):
        return SCATTERED @ x[:3]  # here

    def dense(x):
        return np.dot(SCATTERED, x)  # here

    def growing(x):
        power = SCATTERED
        while x[0] < 5:  # here
            power, x = power @ BANDED, x + 1
        return power

    refused(growing, X, match="collect triplets")
    refused(dense, X, match="toarray")
    refused(shapeless, X, match="shape of this sparse matrix")
    refused(entry, X, match="indices vary at run time")
    refused(outer, normal(7), match="from outside")
    refused(matrix, X, match="np.matrix")
    refused(shapes, X, match="not aligned")


def test_nnz_counts_the_zeros_that_scipy_stores():
    def counts(a, b, scale):
        gap = a - b
        kept, pruned = (gap * scale).T.tocsr(), gap * scale
        pruned.eliminate_zeros()
        return gap.nnz, kept.nnz, pruned.nnz, (a * scale).nnz

    def joined(a, scale):
        return sp.vstack([a + a, a * scale]).nnz

    other = SCATTERED.copy()
    other.data[0] += 1
    assert lg.jit(counts)(SCATTERED, other, 0.0) == counts(SCATTERED, other, 0.0)
    for scale in (1.0, 0.0):
        assert lg.jit(joined)(SCATTERED, scale) == joined(SCATTERED, scale)


HOLES = np.array([0.0, 2.0, 0.0, -1.0, 3.0, 0.0])


def with_zeros(a, x):
    """Matrices that have both zeros that SciPy drops and zeros that it stores."""
    gap = a - a @ sp.diags_array(x == 0, dtype=float)
    flat = gap * x[0]
    return gap, flat, sp.vstack([gap, a * x[0]]), flat[1:5], sp.triu(flat)


@pytest.mark.parametrize(
    "make", [lambda x: SCATTERED, pytest.param(shifted, marks=pytest.mark.slow)]
)
def test_a_result_has_the_zeros_that_scipy_stores(make):
    def program(x):
        found = with_zeros(make(x), x)
        either = SCATTERED * x[0]
        if x[1] < 0:
            either = SCATTERED * x[2]
            either.eliminate_zeros()
        return *found, either * 2, *(each.nnz for each in found)

    check_matrices(program, HOLES)


@pytest.mark.slow
def test_a_dropped_zero_does_not_meet_an_infinity():
    def program(x, y):
        a = sp.csr_array(sp.diags_array(x)) @ BANDED.tocsr()
        a.sort_indices()
        wide = sp.diags_array(y).tocsr()
        scaled = a * y[0], a.multiply(y[:, None]), a.power(-1.0), a @ wide, sp.kron(a, wide, "csr")
        return a @ y, y @ a, (a * x[0]) @ y, *scaled

    for y in (X, np.where(HOLES == 0, np.inf, X), np.where(HOLES == 2, np.nan, X)):
        with np.errstate(all="ignore"):
            check_matrices(program, HOLES, y)


def graph_measures(a):
    old = sp.csr_matrix(a)
    full = sp.csr_array(-abs(a.toarray()) - 1)
    extrema = old.max(1), old.min(axis=0), a.max(axis=0).toarray(), full.max(axis=1).toarray()
    counts = old.getnnz(), old.getnnz(axis=1).astype(int), a.count_nonzero(axis=0)
    graphs = laplacian(a), *laplacian(abs(old), True, True, True), laplacian(abs(a).toarray(), True)
    return *extrema, *counts, *graphs


@pytest.mark.slow
def test_measures_of_a_graph():
    def loss(x):
        found = graph_measures(SCATTERED.multiply(x).tocsr())
        return score([m.toarray() if sp.issparse(m) else m for m in (*found[:4], *found[7:])])

    check_matrices(lambda a: (*graph_measures(a), laplacian(BANDED)), SCATTERED)
    check_reverse(loss, X)


def test_entries_are_in_scipys_order():
    def stale(a):
        product = a @ BANDED.tocsr()
        return product.max(), product.data  # here

    check_matrices(lambda a: [abs(a @ BANDED.tocsr()).data], SCATTERED)
    refused(stale, SCATTERED, match="may have sorted")


def test_the_gradient_by_a_matrix_with_dropped_zeros():
    def program(x):
        return lg.grad(lambda a: X @ a @ X)(sp.diags_array(x).tocsr()).data

    assert_same(lg.jit(program)(HOLES), X * X)
