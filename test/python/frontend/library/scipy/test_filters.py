"""scipy.ndimage's filters and scipy.signal's convolutions, against SciPy and differences."""

import numpy as np
import pytest
from scipy import ndimage, signal

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.frontend_checks import agrees, refused
from helpers.numpy_cases import check_dynamic, check_with_gradient, score
from helpers.oracle import assert_same, check, normal

IMAGE = normal(6, 7)
MODES = "reflect", "constant", "nearest", "mirror", "wrap"


def test_correlations_in_every_mode():
    def program(x, even, long):
        planes = [ndimage.correlate(x, even, mode=m, cval=0.5, origin=(-1, 1)) for m in MODES]
        lines = [ndimage.convolve1d(x, long, 0, mode=m, origin=1) for m in MODES]
        return planes, lines, ndimage.convolve(x, even), ndimage.correlate1d(x, [1, 2, 1])

    check(program, IMAGE, normal(2, 3), normal(40))  # The long kernel outreaches the image.


def test_filters_with_known_weights():
    def program(x):
        return (
            ndimage.gaussian_filter(x, (0.6, 0), order=(1, 0), mode=("wrap", "nearest")),
            ndimage.laplace(x, mode="wrap"),
            ndimage.sobel(x, 0),
            ndimage.uniform_filter(x, (2, 3), origin=(0, 1)),
        )

    check_with_gradient(program, IMAGE)


@pytest.mark.slow
def test_more_filters_and_options():
    def program(x, weights):
        out = np.zeros(x.shape, np.float32)
        ndimage.gaussian_filter(x, 0.5, output=out, radius=1, axes=1)
        return (
            out,
            ndimage.gaussian_filter1d(x.astype(np.float32), 5.0, order=2),
            ndimage.gaussian_laplace(x, 0.4, mode="mirror"),
            ndimage.gaussian_gradient_magnitude(x, 0.4),
            ndimage.prewitt(x, mode="constant"),
            ndimage.maximum_filter(x, 3),
            ndimage.minimum_filter1d(x, 4, 0, origin=1),
            ndimage.convolve(x, weights, axes=(0,)),
            ndimage.correlate(x + 1j * x[::-1], weights[None] * (1 + 2j)),
        )

    found, expected = lg.jit(program)(IMAGE, normal(2)), program(IMAGE, normal(2))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7, rtol=1e-5, strict=True)


def test_an_integer_image_is_truncated_after_each_axis():
    def program(x):
        smooth = ndimage.gaussian_filter(x, 0.7), ndimage.uniform_filter(x)
        smooth += (ndimage.uniform_filter(x > 30),)
        return smooth, ndimage.sobel(x), ndimage.convolve(x, np.array([[1, 0], [2, 1]]))

    check(program, np.random.default_rng(0).integers(256, size=(6, 7), dtype=np.uint8))


def test_a_weight_of_zero_ignores_nan_but_has_a_derivative():
    weights, image = np.array([[0.0, 1.0, 0.0], [2.0, 0.0, 0.0]]), IMAGE.copy()
    image[2, 3] = np.nan
    check(ndimage.correlate, image, weights)
    check_reverse(lambda w: score([ndimage.correlate(IMAGE, w)]), weights)


@pytest.mark.slow
def test_the_width_of_a_gaussian_can_be_fitted():
    def loss(widths):
        return score([ndimage.gaussian_filter(IMAGE, widths[0])])

    check_reverse(loss, np.array([0.8]))
    agrees(ndimage.gaussian_filter, (IMAGE, 1.3), (IMAGE, 0.0))


def test_convolutions_of_signals():
    def program(x, kernel):
        return [
            (
                signal.convolve(x[0], kernel[0], mode),
                signal.correlate(kernel[0], x[0], mode),
                signal.fftconvolve(x, kernel, mode),
                signal.convolve2d(x, kernel, mode, "symm"),
                signal.correlate2d(x, kernel, mode, fillvalue=2.0),
            )
            for mode in ("full", "same", "valid")
        ]

    check(program, IMAGE, normal(2, 2))


@pytest.mark.slow
def test_large_kernels_and_their_derivatives():
    def program(x, kernel):
        wrapped = signal.correlate2d(x, kernel, "same", "wrap")
        return wrapped, signal.correlate(kernel, x, "valid"), signal.convolve(kernel, x, "same")

    check_with_gradient(program, IMAGE, normal(6, 6))
    check(program, (5 * IMAGE).astype(np.int32), np.arange(36).reshape(6, 6))


@pytest.mark.slow
def test_long_signals_and_batches_go_through_an_fft():
    def program(x, y, rows):
        long = [signal.correlate(x, y, mode) for mode in ("full", "same")]
        return *long, signal.fftconvolve(rows[:, :3], rows, "valid", axes=1)

    check(program, normal(600), normal(500), IMAGE)


@pytest.mark.slow
def test_recursive_filters():
    def program(x, b, a):
        y, state = signal.lfilter(b, a, x, axis=0, zi=x[:2])
        sections = signal.butter(3, 0.3, output="sos")
        return y, state, signal.lfilter(b, 2.0, x), signal.sosfilt(sections, x[0])

    b, a = normal(3), np.array([2.0, 0.5])
    check(program, IMAGE, b, a)
    check_reverse(lambda a: score(program(IMAGE, b, a)), a)


@pytest.mark.slow
def test_extents_that_vary_and_vmap():
    def program(x):
        return ndimage.gaussian_filter(x, 0.5), signal.convolve(x, x[:2], "same")

    check_dynamic(program, normal(5))
    expected = np.stack([ndimage.laplace(row) for row in IMAGE])
    assert_same(lg.vmap(lambda row: ndimage.laplace(row))(IMAGE), expected)


def test_what_is_refused():
    def mode(x):
        return ndimage.laplace(x, mode="periodic")  # here

    def footprint(x):
        return ndimage.maximum_filter(x, footprint=np.eye(3))  # here

    refused(mode, IMAGE, match="mode='periodic'")
    refused(footprint, IMAGE, match="footprint")


@pytest.mark.slow
def test_smoothing_and_spectra():
    def process(x):
        b, a = signal.butter(2, 0.2)
        smooth = signal.filtfilt(b, a, x), signal.filtfilt([1, 2], 3, x.T, 0, "even", 4)
        fits = signal.savgol_filter(x, 7, 2), signal.savgol_filter(x.T, 5, 3, 1, 0.1, 0)
        spectra = (
            signal.welch(x, 8.0, nperseg=16),
            signal.welch(x[0], 1, "boxcar", 9, 2, detrend="linear", scaling="spectrum"),
        )
        return smooth, fits, spectra, signal.detrend(x), signal.detrend(x, 0, "constant")

    check(process, normal(2, 40), rtol=1e-9)
