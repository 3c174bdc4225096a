"""Complex values in loops, branches and lists, as views, and across the boundary of a call."""

import cmath

import numpy as np
import pytest

import loopgrad as lg
from helpers.complex_cases import complex_normal
from helpers.frontend_checks import agrees, refused
from helpers.oracle import assert_same, check, check_gradient, normal

Z, V, X = complex_normal(3, 4), complex_normal(4, seed=1), normal(4)


def escape_time(c, limit):
    z = 0
    for k in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return k, z
    return limit, z


def test_a_python_number_becomes_complex_in_a_loop():
    agrees(escape_time, (0.3 + 0.6j, 50), (-0.1 + 0.1j, 30), (2 + 2j, 5), strict=True)


def evolve(x, v, n):
    psi, total, history, sums = np.exp(-x * x), 0j, [], [0.0]
    for k in range(n):
        psi = np.roll(psi, 1) * np.exp(1j * v)
        total += psi[k % 4].astype(np.complex64)
        history.append(psi if k % 2 else psi.conj())
        sums.append(psi.sum())
    return psi, total, np.array(history), np.stack(history, 1), np.sum(sums), history, sums[1:]


def test_arrays_and_lists_become_complex_in_a_loop():
    agrees(evolve, (X, V, 3), (X, V, 11), strict=True)


def test_an_array_that_is_complex_only_on_entry_is_real_after_the_loop():
    def project(z, v):
        for _ in range(3):
            z = (z * v).real
        return z

    check(project, V, V[::-1])


def write(z, v, flip):
    row = z[0] if flip else z[0].copy()
    z[1] = row * v
    z.imag[2] = 0
    z.real *= 2
    z[:, 1:] += 1j
    z[[0, 0], [1, 2]] -= v[0]
    z[z.real > 1] = 1
    other = v if flip else v.copy()
    other /= 1 + 1j
    other.imag = np.arange(4)
    np.multiply(v, v, out=v, where=v.real > 0)
    np.add.at(v, [1, 1], 1j)
    np.fill_diagonal(z, v[3])
    z.reshape(-1)[3] = 7j
    z.real.ravel()[0] = 100  # That is a copy.
    return other.sum()


@pytest.mark.slow
def test_writes_reach_the_caller():
    agrees(write, (Z, V, np.True_), (Z, V, np.False_), strict=True)


def test_any_layout_is_read_and_written():
    def double(z):
        z[1:] *= 2j
        return z + 1

    compiled = lg.jit(double)
    for z in (np.asfortranarray(Z), complex_normal(6, 8)[::2, ::-2], Z.astype(">c16")):
        expected = double(copy := z.copy())
        np.testing.assert_allclose(compiled(z), expected)
        np.testing.assert_allclose(z, copy)


def test_a_written_argument_may_later_be_passed_twice():
    def add(a, b):
        a *= 2
        return a + b

    compiled, z = lg.jit(add), V.copy()
    assert_same((compiled(V.copy(), V), compiled(z, z)), (3 * V, 4 * V))


def test_results_share_memory_as_under_numpy():
    def views(z):
        w = z * 2
        return z, z[1].real, z.T[::2], w, w[0], w.imag, z.copy()

    z = Z.copy()
    found, expected = lg.jit(views)(z), views(z)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    sharing = [[[np.shares_memory(x, y) for x in xs] for y in (z, *xs)] for xs in (found, expected)]
    assert sharing[0] == sharing[1]


def test_globals_may_change():
    def scaled(x):
        return x * factor * weights

    compiled = lg.jit(scaled)
    for factor, weights in ((1j, V), (2 + 1j, V[::-1]), (3j, V * 2), (2.0, V)):
        np.testing.assert_allclose(compiled(X), X * factor * weights)


def test_arrays_without_axes_or_elements():
    check(lambda a, e: (a * a, a, a[()], np.asarray(a + 1), e * 2, e.sum()), np.array(1j), V[:0])


def test_pythons_errors_are_raised():
    def errors(z, w):
        return abs(w) > 2, z / w, cmath.log(z), cmath.exp(z), (w - 1) ** -1

    agrees(errors, (1j, 2j), (1j, 0j), (0j, 1j), (800 + 1j, 1j), (1j, 1 + 0j), strict=True)
    agrees(errors, (1j, 1.5e308 + 1.5e308j))


def test_a_write_is_refused_where_the_array_may_be_real():
    def scale(x, flip):
        y = x * 1j if flip else x
        y *= 1j  # here
        return y

    refused(scale, X, np.True_, match="float64 on one path and complex128 on another")


def either(x, z, flip):
    y, s = (z, complex(z[0])) if flip else (x, float(x[0]))
    kinds = np.iscomplexobj(y[1:]), np.isrealobj(2 * s), isinstance(s, complex)
    limits = (
        np.sqrt(y),
        np.log(y.sum() - 9),
        y**0.5,
        1 / (0 * y[0].real + y - y),
        np.angle(-abs(y) + 0 * y),
    )
    widened = np.sqrt((-y * y).astype(complex)), cmath.sqrt(-s * s), np.fft.fft(y), y + z
    return (
        y,
        s * s,
        x.astype("F"),
        np.zeros_like(y, dtype="F"),
        kinds,
        limits,
        widened,
        np.stack([y, x]).T @ np.ones(2),
        np.array([s, 1.0]),
    )


def test_a_value_is_real_on_the_paths_where_numpys_is():
    x = np.array([-1.0, 2.0, -3.0, 0.5])
    agrees(either, (x, V, np.False_), (x, V, np.True_), (x, x + 0j, np.True_), strict=True)


def test_the_type_of_such_a_value_is_numpys():
    def types(x):
        y = np.emath.sqrt(x)
        out = np.zeros(2, dtype=y.dtype)
        out[0] = y[0]
        kinds = y.dtype == np.float64, y.dtype != complex, y.dtype.kind, y.itemsize, y.nbytes
        wider = np.ones(1, np.result_type(y, np.float32)), x.astype(y.dtype), y * y * 2
        return out, kinds, wider, np.issubdtype(y.dtype, np.floating), np.finfo(y.dtype).eps

    agrees(types, (np.array([1.0, 4.0]),), (np.array([-1.0, 4.0]),), strict=True)
    check(lambda x: np.emath.sqrt(x) * 2.0 * 3.0, np.array([np.inf, 4.0]))


def test_such_a_value_raises_only_where_its_type_would_show():
    def program(x, how):
        y = np.emath.sqrt(x)
        if how == 0:
            y[0] = 1j
        elif how == 1:
            y *= 1j
        elif how == 2:
            y.fill(1j)
        elif how == 3:
            return y.view(float).sum() + y
        return y

    compiled = lg.jit(program)
    for how in map(np.int64, range(4)):
        assert_same(compiled(-np.ones(2), how), program(-np.ones(2), how))
        with pytest.raises(TypeError, match=r"real here(.|\n)*line \d+"):
            compiled(np.ones(2), how)


@pytest.mark.slow
def test_such_a_value_keeps_its_type_in_transformations():
    def size(y):
        return abs(y + 1j).sum()

    def program(x):
        y = np.emath.sqrt(x)
        mapped = lg.vmap(lambda u, v: (np.emath.sqrt(u), np.sqrt(-v)))(x, y)
        pushed = lg.jvp(np.emath.sqrt, (x,), (x,))
        return (
            *mapped,
            lg.stop_gradient(y),
            lg.grad(size)(y),
            *pushed,
            lg.jacobian(np.emath.sqrt)(x),
        )

    compiled = lg.jit(program)
    for x in (np.array([1.0, 4.0]), np.array([-1.0, 4.0])):
        y = np.emath.sqrt(x)
        with np.errstate(all="ignore"):
            assert_same(
                compiled(x), (y, np.sqrt(-y), y, lg.grad(size)(y), y, y / 2, np.diag(0.5 / y))
            )


@pytest.mark.slow
def test_such_a_value_keeps_its_type_under_a_custom_rule():
    @lg.custom_jvp
    def double(y):
        return 2 * y

    double.defjvp(lambda ys, ts: (2 * ys[0], 2 * ts[0]))

    def loss(x):
        y = double(np.emath.sqrt(x))
        return abs(y).sum() * (3.0 if np.iscomplexobj(y) else 1.0)

    slope = lg.grad(loss)
    assert_same((slope(np.array([4.0])), slope(np.array([-4.0]))), (np.r_[0.5], np.r_[-1.5]))


def test_a_list_keeps_its_real_items_real():
    def collect(x, n):
        found = [1.0]
        for k in range(n):
            found.append(x[k] * 1j if x[k] > 0 else x[k])
        return found[1:], np.sqrt(np.array(found)), np.sqrt(found[-1])

    x = np.array([-1.0, -2.0, 3.0])
    agrees(collect, (x, np.int64(2)), (x, np.int64(3)), strict=True)


def test_the_gradient_of_a_value_that_may_be_real():
    def loss(x, flip):
        y = x * (1 + 1j) if flip else x
        return abs(np.sqrt(y) / y[0] + np.log(y)).sum()

    for flip in (np.False_, np.True_):
        check_gradient(loss, np.array([1.0, 2.0]), flip)


def test_eigenvalues_are_real_again_after_complex_ones():
    def spectrum(a):
        w, v = np.linalg.eig(a)
        return w, abs(v), np.sqrt(w[0] - 9), np.sort(np.roots(a.ravel()))

    real, turning = np.array([[1.0, 6.0], [11.0, 6.0]]), np.array([[1.0, -2.0], [3.0, 1.0]])
    agrees(spectrum, (real,), (turning,), (real,), strict=True)


def test_a_view_as_floats_does_not_miss_a_write():
    def stale(z):
        pairs = z.view(float)
        z[0] = 1
        return pairs.sum()  # here

    refused(stale, V.copy(), match="may share memory")


def fibonacci(z, n):
    return z if n < 2 else fibonacci(z, n - 1) * 1j + fibonacci(z, n - 2)


@pytest.mark.slow
def test_recursion():
    agrees(fibonacci, (V, np.int64(6)), (1 + 2j, np.int64(5)))


def twice(z, c):
    z *= c
    return z[1:], z.sum(), c * 2, 3j


def test_export(tmp_path):
    lg.jit(twice).export(tmp_path / "twice.lgx", V, 1j)
    loaded, z = lg.runtime.load(tmp_path / "twice.lgx"), V + 1
    assert_same(loaded(z, 2 - 1j), twice(expected := V + 1, 2 - 1j))
    assert_same(z, expected)
    with pytest.raises(TypeError, match=r"args\[0\] must be an array of complex128\[4\]"):
        loaded(normal(4, 2), 1j)
    with pytest.raises(TypeError, match=r"args\[1\] must be a number of type complex"):
        loaded(z, np.complex64(1j))


@pytest.mark.slow
def test_accelerators(accelerator):
    z, c = V.astype(np.complex64), np.complex64(1 + 0.5j)
    turn = (Z.T @ Z / 20).astype(np.complex64)

    def loss(z, c):
        for _ in range(3):
            z = np.sqrt(np.exp(1j * abs(z) ** 2) * (turn @ z) / c + 2)
        return z.sum().imag

    expected = lg.value_and_grad(loss, (0, 1))(z, c)
    assert_same(lg.value_and_grad(loss, (0, 1), target=accelerator)(z, c), expected, rtol=1e-4)
    resident = lg.to_device(z, accelerator)
    found = lg.jit(twice, target=accelerator)(resident, c)[0]
    assert_same((np.asarray(found), np.asarray(resident)), (z[1:] * c, z * c))


@pytest.mark.slow
def test_lengths_may_change(tmp_path):
    def mix(z, x):
        z[1:] *= x[1:]
        return np.cumsum(z * z[::-1])

    lg.jit(mix, dynamic=True).export(tmp_path / "mix.lgx", complex_normal(5), normal(5))
    loaded = lg.runtime.load(tmp_path / "mix.lgx")
    for n in (7, 200):
        ours, theirs = complex_normal(n), complex_normal(n)
        assert_same((loaded(ours, normal(n)), ours), (mix(theirs, normal(n)), theirs))


def test_numpy_would_choose_the_type_by_the_values():
    def roots(x):
        return np.emath.sqrt(x), np.emath.log(x), np.emath.power(x, 0.5), np.emath.sqrt(np.ones(2))

    agrees(roots, (np.array([-1.5, 2.0]),), (np.array([1.5, 2.0]),), strict=True)
    paired = np.array([1 + 2j, 3, 1 - 2j])
    agrees(lambda z: np.poly(z), (paired,), (paired + 1j,), strict=True)
    close = lg.jit(lambda z: np.real_if_close(z))
    assert_same(close(X + 1e-16j), X)
    with pytest.raises(ValueError, match="must give real numbers"):
        close(V)
