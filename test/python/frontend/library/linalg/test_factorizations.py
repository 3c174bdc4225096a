"""Each function gives its library's values, and the derivatives of those."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg

import loopgrad as lg
from helpers.numpy_cases import check_refused
from helpers.oracle import assert_same, check, check_gradient, normal

INLINE, LARGE = 4, 10


def definite(a):
    """Each triangle stands for another positive definite matrix."""
    return a + 3 * len(a) * np.eye(len(a), dtype=a.dtype)


def pair(a):
    return np.stack([a, a * a])


def unsigned(found):
    """SciPy's default method may flip a vector for a change of one rounding."""
    return [x * x for x in found]


FAMILIES = {
    "solve": lambda a: [linalg.solve(a, a[0] ** 2), linalg.inv(a), *linalg.slogdet(a)],
    "det": lambda a: [linalg.det(a)],
    "cholesky": lambda a: [linalg.cholesky(definite(a)), linalg.cholesky(definite(a), upper=True)],
    "eigh": lambda a: [*linalg.eigh(a), linalg.eigvalsh(a, "U")],
    "eig": lambda a: [x + 0j for x in (*linalg.eig(a), linalg.eigvals(a))],
    "svd": lambda a: [*linalg.svd(a[2:], full_matrices=False), linalg.norm(a[:, 1:], 2)],
    "qr": lambda a: [*linalg.qr(a[:, 1:]), linalg.qr(a[1:], "r")],
    "pinv": lambda a: [linalg.pinv(a[1:], 0.4)],
    "lstsq": lambda a: [linalg.lstsq(a[:, 2:], a[0] ** 2)[0]],
    "triangular": lambda a: [
        sl.solve_triangular(definite(a), a[0] ** 2),
        sl.solve_triangular(a, a[:, :2] ** 2, "T", lower=True, unit_diagonal=True),
    ],
    "cho_solve": lambda a: [sl.cho_solve(sl.cho_factor(definite(a)), a[0])],
    "lu_solve": lambda a: [sl.lu_solve(sl.lu_factor(a), a[0] ** 2, trans=1)],
    "banded": lambda a: [sl.solve_banded((2, len(a) - 3), a, a[:, :2] ** 2)],
    "tridiagonal": lambda a: [sl.solve_banded((1, 1), a[:3], a[3] ** 2)],
    "expm": lambda a: [sl.expm(3 * a)],
    "generalized": lambda a: unsigned(sl.eigh(a, definite(a.T), subset_by_index=[1, 2])),
    "stacks": lambda a: [linalg.solve(pair(a), a[0]), linalg.eigvalsh(pair(a)[None])],
}


def weighted(family, imaginary=0):
    """One real number, which depends on every element of the results."""

    def function(a):
        total = 0.0
        for found in FAMILIES[family](a + imaginary * (a.T * a + 1)):
            total += np.sum(np.cos(np.arange(found.size)) * np.ravel(found.real + found.imag / 2))
        return total

    return function


def slope_of(function):
    return lambda a: np.sum(lg.grad(function)(a) * np.cos(np.arange(a.size)).reshape(a.shape))


def everything(a):
    return [family(a) for family in FAMILIES.values()]


def assert_close(found, expected, rtol):
    for one, other in zip(found, expected, strict=True):
        for x, y in zip(one, other, strict=True):
            assert (x.dtype, x.shape) == (y.dtype, y.shape)
            np.testing.assert_allclose(x, y, rtol=rtol, atol=rtol * abs(y).max())


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (LARGE, "float64"),
        pytest.param(INLINE, "float32", marks=pytest.mark.slow),
        pytest.param(LARGE, "complex128", marks=pytest.mark.slow),
    ],
)
def test_values(n, dtype):
    a = (normal(n, n) + (1j * normal(n, n, seed=1) if "complex" in dtype else 0)).astype(dtype)
    assert_close(lg.jit(everything)(a), everything(a), 1e-3 if dtype == "float32" else 1e-9)


@pytest.mark.slow
def test_options():
    def function(a):
        b, tall = a[0] ** 2, a[:, :2]
        structures = "pos", "sym", "diagonal", "tridiagonal", "upper triangular"
        return (
            [sl.solve(definite(a), b, assume_a=x, transposed=True) for x in structures],
            [sl.cho_factor(definite(a), lower=True), sl.lu_factor(a), sl.lu(a), sl.det(a)],
            [linalg.svd(tall), linalg.svd(a, hermitian=True), linalg.qr(tall, "complete")],
            [linalg.lstsq(tall, b), linalg.lstsq(tall.T, tall[:2]), linalg.lstsq(tall * b[0], a)],
            [linalg.matrix_rank(tall @ tall.T), linalg.cond(a), linalg.cond(a, 1), sl.pinv(tall)],
            [sl.lstsq(tall, b), sl.qr(tall), sl.eigvalsh(a, driver="evd"), sl.svdvals(a)],
            [linalg.vector_norm(a, ord=3), linalg.matrix_norm(pair(a), ord=-2, keepdims=True)],
            [sl.toeplitz(b), sl.toeplitz(b, a[1, :3]), sl.circulant(b), sl.block_diag(a, b, 2)],
            [sl.pinvh(a), sl.eig(a + a.T), sl.eigvals(a), sl.solve_banded((1, 1), a[:3], tall)],
            [linalg.solve(a, pair(a)), linalg.tensorinv(a.reshape(2, 2, 4))],
        )

    check(function, normal(4, 4), rtol=1e-9)


def test_empty_matrices():
    def function(a):
        return linalg.inv(a), linalg.det(a), linalg.eigh(a), linalg.svd(a), linalg.qr(a), sl.expm(a)

    check(function, np.zeros((0, 0)))


def test_a_matrix_from_a_list_that_a_loop_has_grown():
    def function(x, count):
        rows = []
        for k in range(count):
            rows.append(x**k)
        return linalg.det(rows)

    check(function, normal(3), 3)


def test_constants_are_factored_when_compiling():
    compiled = lg.jit(lambda x: x[: linalg.matrix_rank(np.ones((3, 3)))])
    assert_same(compiled(np.arange(3.0)), np.zeros(1))
    assert "foreign" not in compiled.lower(np.arange(3.0)).text()


@pytest.mark.parametrize(
    "family",
    [
        x if x in ("solve", "cholesky") else pytest.param(x, marks=pytest.mark.slow)
        for x in FAMILIES
    ],
)
def test_derivatives(family, sample_size):
    variants = [(LARGE, 0, 1), (INLINE, 0, 2), (LARGE, 0, 2), (INLINE, 1j, 1), (LARGE, 1j, 1)]
    for n, imaginary, order in variants[: sample_size(1, len(variants))]:
        function = weighted(family, imaginary)
        check_gradient(function if order == 1 else slope_of(function), normal(n, n), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["cholesky", "eigh"])
def test_complex_second_derivatives(family):
    slope, change = lg.grad(weighted(family, 1j)), normal(INLINE, INLINE, seed=2)
    a = normal(INLINE, INLINE)
    expected = (slope(a + 1e-6 * change) - slope(a - 1e-6 * change)) / 2e-6
    assert_same(lg.jvp(slope, (a,), (change,))[1], expected, rtol=1e-6)


def test_only_the_triangle_that_is_read_has_a_derivative():
    a = np.where(np.tri(INLINE, dtype=bool), definite(normal(INLINE, INLINE)), np.nan)
    found = lg.grad(lambda a: linalg.cholesky(a).sum() + linalg.eigvalsh(a)[0])(a)
    assert np.isfinite(found).all() and not np.triu(found, 1).any()


def test_eigenvalues_are_real_in_the_calls_in_which_numpys_are():
    compiled, rotation = lg.jit(lambda a: linalg.eig(a)), np.array([[1.0, 2], [-2, 1]])
    assert_same(compiled(np.triu(rotation) + np.diag([0, 1])), linalg.eig([[1.0, 2], [0, 2]]))
    assert_same(compiled(rotation), linalg.eig(rotation))
    assert_same(compiled(np.eye(2)), linalg.eig(np.eye(2)))
    check_gradient(lambda a: linalg.eigvals(a.T @ a).max().real, normal(3, 3))


def test_the_gradient_of_expm_is_the_frechet_derivative_at_the_transpose():
    a, weights = 9 * normal(3, 3), normal(3, 3, seed=1)
    slope = lg.grad(lambda a: np.sum(weights * sl.expm(a)))
    assert_same(slope(a), sl.expm_frechet(a.T, weights)[1], rtol=1e-11)
    assert "diff.push" not in slope.lower(a).text("differentiated")


@pytest.mark.slow
def test_each_order_of_expm_is_a_block_of_a_larger_exponential():
    a, e, weights = 2 * normal(2, 2), normal(2, 2, seed=1), normal(2, 2, seed=2)
    blocks = sl.expm(np.kron(np.eye(4), a) + np.kron(np.eye(4, k=1), e))
    expected = [np.sum(weights * blocks[:2, 2 * k : 2 * k + 2]) * [1, 1, 2, 6][k] for k in range(4)]

    def along(t):
        return np.sum(weights * sl.expm(a + t * e))

    def forward(t):
        return lg.jvp(along, (t,), (1.0,))[1]

    third = lg.grad(lg.grad(forward))
    assert_same(third(0.0), expected[3], strict=False, rtol=1e-10)
    assert "diff.push" not in third.lower(0.0).text("differentiated")
    assert_same(np.array(lg.taylor(along, 0.0, 3)), np.array(expected), rtol=1e-10)


@pytest.mark.slow
def test_sqrtm():
    compiled, a = lg.jit(lambda a: sl.sqrtm(a)), normal(3, 3) + 3 * np.eye(3)
    for each in a, 1e9 * np.eye(3) + np.eye(3, k=1), np.diag([1e-8, 1, 1e4]):
        assert_same(compiled(each), sl.sqrtm(each), rtol=1e-12)
    for last in 0.0, -2.0:
        with pytest.raises(linalg.LinAlgError, match="negative axis"):
            compiled(np.diag([1, 1, last]))
    check_gradient(lambda a: np.sum(np.sin(sl.sqrtm(a))), a)
    series = lg.taylor(lambda t: np.trace(sl.sqrtm((1 + t) * np.eye(2))), 0.0, 4)
    assert_same(np.array(series), 2 * np.cumprod([1, 0.5, -0.5, -1.5, -2.5]), rtol=1e-12)


def test_hankel():
    assert_same(
        lg.jit(lambda x: sl.hankel(x[:2], x))(normal(3)), sl.hankel(normal(3)[:2], normal(3))
    )


def test_expm_of_a_graded_matrix_keeps_its_digits():
    a = np.array([[1.0, 1e9], [0, -1]])
    np.testing.assert_allclose(lg.jit(sl.expm)(a), sl.expm(a), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda a: linalg.solve(0 * a, a), linalg.LinAlgError, "Singular matrix"),
        (lambda a: sl.cho_factor(-definite(a)), linalg.LinAlgError, "not positive definite"),
        (lambda a: sl.solve_triangular(np.triu(a, 1), a), linalg.LinAlgError, "singular"),
        (lambda a: linalg.svd(a / 0), linalg.LinAlgError, "did not converge"),
        (lambda a: linalg.eigvals(a / 0), linalg.LinAlgError, "infs or NaNs"),
        (lambda a: sl.solve(a, a / 0), ValueError, "infs or NaNs"),
        (lambda a: sl.lu_solve((a, np.arange(1, 11)), a), ValueError, "pivot"),
        (lambda a: sl.solve_banded((1, 1), a, a), lg.CompileError, r"l \+ u \+ 1"),
        (lambda a: sl.qr(a, pivoting=True), lg.CompileError, "pivoting=True"),
        (lambda a: sl.eig(a, a), lg.CompileError, "second matrix"),
        (lambda a: linalg.eigh(a[0]), lg.CompileError, "two-dimensional"),
    ],
)
def test_errors(function, error, match):
    check_refused(function, normal(LARGE, LARGE), error=error, match=match)
