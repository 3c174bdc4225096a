"""`np.fft` and `scipy.fft`."""

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal


def spectrum(*shape):
    return normal(*shape) + 1j * normal(*shape, seed=1)


def check_close(function, *args, tolerance=1e-14):
    """An FFT's error is relative to its largest result."""
    for found, expected in zip(lg.jit(function)(*args), function(*args), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        scale = np.max(np.abs(expected), initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def three_kinds(z):
    return np.fft.fft(z), np.fft.rfft(z.real), np.fft.irfft(z, z.shape[-1])


# Radices, a split, rows as columns, a matrix, a convolution, and a large prime among small ones.
@pytest.mark.parametrize(
    "shape",
    [
        (1,),
        (2,),
        (2, 15),
        *(
            pytest.param(shape, marks=pytest.mark.slow)
            for shape in [(512,), (40, 12), (2 * 7 * 11 * 13,), (17 * 19,), (67,), (2, 3 * 71)]
        ),
    ],
)
def test_each_algorithm(shape):
    check_close(three_kinds, spectrum(*shape))


@pytest.mark.slow
def test_lengths_axes_and_norms():
    def transforms(z):
        x = z.real
        return (
            np.fft.fft(x, 2, 0, "ortho"),
            np.fft.ifft(z, n=6, axis=-2),
            np.fft.rfft(x, 6, norm="forward"),
            np.fft.irfft(z),
            np.fft.irfft(x, 9, 1),
            np.fft.hfft(z, 4, norm="ortho"),
            np.fft.ihfft(x, axis=1),
            np.fft.fft2(z),
            np.fft.ifftn(z, (2, -1), (2, 0), "forward"),
            np.fft.fftn(z, axes=(1, 1)),
            np.fft.rfft2(x),
            np.fft.irfftn(z, (3, 6), (1, 2)),
            np.fft.fft(z[:0]),
            scipy.fft.hfft2(z, workers=2),
            scipy.fft.ihfftn(x, s=(3, 4)),
            scipy.fftpack.ifft2(z),
        )

    check_close(transforms, spectrum(2, 3, 4))


def test_types():
    def transforms(x, k):
        z = np.fft.rfft(x)
        return z, np.fft.irfft(z), np.fft.rfft(k), scipy.fft.rfft(x.astype(np.float16))

    check_close(transforms, normal(6, dtype=np.float32), np.arange(6), tolerance=1e-6)


def test_the_parts_that_a_real_signal_lacks_are_ignored():
    def transforms(z):
        return np.fft.irfft(z, 4), np.fft.irfft(z[:2], 3)

    check_close(transforms, np.array([complex(1, np.nan), 2 + 3j, complex(4, np.inf)]))


def test_shifts_and_frequencies():
    def helpers(z, n, d):
        shifted = np.fft.fftshift(z), np.fft.ifftshift(z, axes=-1), scipy.fft.fftshift(z.real, [0])
        size = scipy.fft.next_fast_len(n + 8, real=True)
        return shifted, np.fft.fftfreq(n, d), scipy.fft.rfftfreq(size, d=d), np.fft.fftfreq(4)

    check(helpers, spectrum(3, 5), 5, 0.1)


@pytest.mark.slow
def test_cosine_and_sine_transforms():
    def transforms(x):
        found = [scipy.fft.dctn(x, axes=(0, 1)), scipy.fftpack.idct(x), scipy.fft.dst(1j * x, n=3)]
        for kind in (1, 2, 3, 4):
            found += [scipy.fft.dct(x, kind, norm="ortho"), scipy.fft.idct(x, kind)]
            found += [scipy.fft.dst(x, kind), scipy.fft.idst(x, kind, orthogonalize=True)]
        return found

    check_close(transforms, normal(2, 3))


def burgers(u, steps):
    k = np.fft.rfftfreq(len(u), 1 / len(u))
    v = np.fft.rfft(u)
    for _ in range(steps):
        v = np.exp(-0.01 * k**2) * (v - 0.01j * k * np.fft.rfft(np.fft.irfft(v, len(u)) ** 2))
    return np.sum(np.abs(np.fft.ifft(v)) ** 4)


@pytest.mark.parametrize("n", [6, pytest.param(9, marks=pytest.mark.slow)])
def test_both_modes(n):
    check_gradient(burgers, normal(n), 3)


@pytest.mark.slow
def test_higher_orders_batches_and_budgets():
    u, d, gradient = normal(6), normal(6, seed=1), lg.grad(burgers)
    moved = (gradient(u + 1e-6 * d, 3) - gradient(u - 1e-6 * d, 3)) / 2e-6
    assert_same(lg.hessian(burgers)(u, 3) @ d, moved, rtol=1e-6)
    assert_same(lg.taylor(lambda x: burgers(x, 3), u, 2, d)[2], moved @ d, rtol=1e-6)
    batch = lg.vmap(burgers, (0, None))(normal(9, 6), 3)
    assert_same(batch, np.array([burgers(row, 3) for row in normal(9, 6)]))
    assert_same(lg.grad(burgers, memory="2KiB")(u, 300), gradient(u, 300))


def test_a_derivative_is_a_transform_and_stores_nothing():
    def energy(u, steps):
        for _ in range(steps):
            u = np.fft.irfft(0.5j * np.fft.rfft(u))
        return u[0]

    text = lg.grad(energy).lower(normal(64), 3).text("differentiated")
    assert text.count("diff.fft") == 2
    assert "tensor<?" not in text and "diff.push" not in text


@pytest.mark.slow
def test_careful_derivatives_pass_through():
    def loss(x):
        rows = np.abs(np.fft.rfft(np.sqrt(x)))
        return np.sqrt(rows[0, 1])  # The second row is unused, and its roots have no slope.

    x = np.array([[1.0, 2, 4, 3], [0, 0, 0, 0]])
    expected = lg.grad(loss)(x + np.array([[0], [1]]) * x[0])
    assert_same(lg.grad(loss)(x), expected)


def test_a_batch_of_run_time_size():
    def transform(x):
        return (np.fft.irfft(np.fft.rfft(x[x[:, 0] > 0]) ** 2),)

    check_close(transform, normal(7, 6))


def test_bad_arguments():
    with pytest.raises(ValueError, match="number of FFT data points"):
        lg.jit(lambda x: np.fft.fft(x, 0))(normal(3))
    with pytest.raises(TypeError, match="real numbers"):
        lg.jit(lambda z: np.fft.rfft(z))(spectrum(3))
    with pytest.raises(lg.CompileError, match="norm='unit'"):
        lg.jit(lambda x: np.fft.fft(x, norm="unit"))(normal(3))
    with pytest.raises(lg.CompileError, match=r"(?s)must be known when compiling.*`n=`"):
        lg.jit(lambda x: np.fft.fft(x[x > 0]), target="npu-910b").lower(
            np.ones(100, np.float32)
        ).text("target")
    with pytest.raises(ValueError, match="number of FFT data points"):
        lg.jit(lambda x: np.fft.fft(x[x > 9]))(normal(100))
    check_close(lambda x: (np.fft.fft(x[x > 0], 4),), normal(5))


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.complex128, 1e-14), pytest.param(np.complex64, 1e-6, marks=pytest.mark.slow)],
)
def test_lengths_that_are_known_only_at_run_time(dtype, tolerance, pytestconfig):
    if pytestconfig.getoption("--target"):
        pytest.skip("accelerators compile a transform for each length")

    def transforms(z, shape):
        z = z[: shape[0], : shape[1], : shape[2]]
        back = np.fft.irfft(z, z.shape[1], axis=1, norm="ortho")
        return np.fft.fft(z, axis=1), np.fft.rfft(z.real, axis=1), back

    compiled, z = lg.jit(transforms), spectrum(19, 2311, 17).astype(dtype)
    # Each radix, a prime with and without a butterfly, and one signal, rows of them, and columns.
    for n in (*range(1, 18), 7 * 11 * 13, 131, 2 * 131, 1024, 2310, 2311):
        for shape in np.array([(1, n, 1), (19, n, 1), (2, n, 17)])[: 3 if n < 2000 else 1]:
            for found, expected in zip(compiled(z, shape), transforms(z, shape), strict=True):
                assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
                np.testing.assert_allclose(found, expected, 0, tolerance * abs(expected).max())


@pytest.mark.slow
def test_derivatives_and_maps_at_run_time_lengths(pytestconfig):
    if pytestconfig.getoption("--target"):
        pytest.skip("accelerators compile a transform for each length")

    def power(x):
        y = x[x > -1]
        smooth = np.fft.irfft(np.fft.rfft(y) ** 2 * np.fft.rfftfreq(len(y)), len(y))
        padded = np.fft.ifft(y, scipy.fft.next_fast_len(2 * len(y) + 1))
        cosines = scipy.fft.idct(scipy.fft.dst(y, 1) ** 2, norm="ortho") + scipy.fft.dct(y, 4)
        return np.sum(np.sin(smooth)) + np.sum(abs(padded) ** 3) + np.sum(np.cos(cosines) * y)

    for x in normal(9), normal(9, seed=3) - 0.5:
        check(power, x)
        check_gradient(power, x)

    def cubes(x):
        return np.sum(abs(np.fft.rfft(x)) ** 3)

    for n in 20, 21:
        rows = normal(3, n)
        curvature = lg.vmap(lg.hessian(cubes), dynamic=True)(rows)
        assert_same(curvature[1], lg.hessian(cubes, dynamic=False)(rows[1]))
