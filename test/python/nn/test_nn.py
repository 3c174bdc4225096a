import math
import subprocess
import sys

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad import nn


def _naive_windows(x, window, stride, padding, dilation, filler):
    """For each place of the window, its position in the result and the elements under it."""
    n, c, *space = x.shape
    stride, padding, dilation = (np.broadcast_to(each, 2) for each in (stride, padding, dilation))
    places = (space + 2 * padding - dilation * (np.array(window) - 1) - 1) // stride + 1
    found = np.full((n, c, *places, *window), filler)
    for i, j, p, q in np.ndindex(*places, *window):
        row, column = stride * (i, j) + dilation * (p, q) - padding
        if 0 <= row < space[0] and 0 <= column < space[1]:
            found[:, :, i, j, p, q] = x[:, :, row, column]
    return found


def _naive_conv2d(x, weight, bias, stride=1, padding=0, dilation=1, groups=1):
    windows = _naive_windows(x, weight.shape[2:], stride, padding, dilation, 0.0)
    filters, channels = weight.shape[:2]
    result = np.zeros((len(x), filters, *windows.shape[2:4]))
    for n, o, i, j in np.ndindex(result.shape):
        first = o // (filters // groups) * channels
        result[n, o, i, j] = bias[o] + np.sum(
            windows[n, first : first + channels, i, j] * weight[o]
        )
    return result


@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((3, 4, 3, 3), {}),
        ((5, 4, 1, 1), {"stride": 2}),
        ((2, 4, 3, 2), {"stride": (2, 3), "padding": (1, 2), "dilation": (1, 2)}),
        ((6, 2, 2, 3), {"groups": 2, "padding": 1}),
        ((4, 1, 3, 3), {"groups": 4, "stride": 2}),
    ],
)
def test_conv2d(filters, options):
    def layer(operands):
        return nn.conv2d(*operands, **options)

    operands = normal(2, 4, 7, 9), normal(*filters), normal(filters[0])
    assert_same(layer(operands), _naive_conv2d(*operands, **options))
    check(layer, operands)
    check_gradient(lambda operands: np.sum(np.sin(layer(operands))), operands)


def test_conv2d_keeps_float32_and_takes_one_image_and_named_padding():
    def layer(x, weight, stride):
        return nn.conv2d(x, weight, padding="same"), nn.conv2d(x, weight, None, stride, "valid")

    x, weight = normal(2, 5, 19, dtype="f"), normal(3, 2, 2, 3, dtype="f")
    same, _ = check(layer, x, weight, 2)
    assert same.dtype == np.float32
    expected = _naive_conv2d(x[None], weight, np.zeros(3), padding=1)[0, :, 1:]
    assert_same(same, expected.astype("f"))


def test_convolution_is_one_kernel():
    compiled = lg.jit(lambda x, weight: nn.conv2d(x, weight, stride=2))
    text = compiled.lower(normal(1, 2, 9, 9), normal(3, 2, 3, 3)).text("input")
    assert text.count('"reduction", "reduction", "reduction"') == 1
    assert "scf.for" not in text


@pytest.mark.parametrize(
    ("window", "stride", "padding", "dilation"), [((2, 2), None, 0, 1), ((3, 2), (2, 1), 1, (1, 2))]
)
def test_pooling(window, stride, padding, dilation):
    def layers(x):
        largest = nn.max_pool2d(x, window, stride, padding, dilation)
        return largest, nn.avg_pool2d(x, window, stride, padding)

    x, steps = normal(2, 3, 7, 8), stride or window
    largest = _naive_windows(x, window, steps, padding, dilation, -math.inf).max((4, 5))
    mean = _naive_windows(x, window, steps, padding, 1, 0.0).mean((4, 5))
    assert_same(layers(x), (largest, mean))
    check(layers, x)
    check_gradient(lambda x: sum(np.sum(np.sin(y)) for y in layers(x)), x)


def _others(x):
    activations = nn.sigmoid(x), nn.relu(x), nn.gelu(x), nn.gelu(x, "tanh")
    return *activations, nn.softmax(x), nn.log_softmax(x, 0), nn.layer_norm(x, x[0], x[1])


def test_the_other_layers_follow_their_definitions():
    x = normal(3, 5)
    expected = (
        1 / (1 + np.exp(-x)),
        np.maximum(x, 0),
        x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
        x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        np.exp(x) / np.exp(x).sum(1)[:, None],
        np.log(np.exp(x) / np.exp(x).sum(0)),
        (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * x[0] + x[1],
    )
    assert_same(_others(x), expected)
    check(_others, x)
    check_gradient(lambda x: sum(np.sum(np.sin(y)) for y in _others(x)), x)


def test_large_inputs_stay_finite():
    x = normal(3, 5, dtype="f") * 1000
    assert all(y.dtype == np.float32 and np.isfinite(y).all() for y in check(_others, x))
    assert np.isfinite(lg.grad(lambda x: sum(np.sum(y) for y in _others(x)))(x)).all()


def test_scalars_and_the_derivatives_at_zero():
    check(lambda x: (nn.sigmoid(x), nn.relu(x), nn.gelu(x)), 0.5)
    assert lg.grad(lambda x: nn.relu(x) + nn.sigmoid(x))(0.0) == 0.25


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x: nn.conv2d(x, x[:, :1]), "must have 1 channels"),
        (lambda x: nn.conv2d(x, x, dilation=2), "larger than the padded input"),
        (lambda x: nn.conv2d(x, x, stride=0), "`stride`"),
        (lambda x: nn.conv2d(x, x, np.ones(3)), "bias"),
        (lambda x: nn.max_pool2d(x, 2, padding=2), "at most half"),
        (lambda x: nn.avg_pool2d(x[0, 0], 2), "must have the axes"),
    ],
)
def test_bad_arguments(function, match):
    with pytest.raises(ValueError, match=match):
        function(normal(1, 2, 4, 4))
    with pytest.raises(lg.CompileError, match=match):
        lg.jit(function)(normal(1, 2, 4, 4))


def test_using_it_loads_neither_the_compiler_nor_scipy():
    code = "import sys, loopgrad.nn as nn; nn.gelu(1.0); print({'mlir', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("filters", "result"), [(4, "2x4x5x7x"), (16, "2x5x7x16x")])
def test_many_filters_are_computed_with_the_channels_last(filters, result):
    def layers(operands):
        y = nn.conv2d(*operands, padding=1)
        return y, nn.max_pool2d(y, 2), nn.avg_pool2d(y[0], 2, padding=1)

    operands = normal(2, 3, 5, 7), normal(filters, 3, 3, 3), normal(filters)
    kernels = lg.jit(layers).lower(operands).text("input").split("linalg.generic")
    assert result in next(x for x in kernels if '"reduction", "reduction", "reduction"' in x)
    assert all(y.flags.c_contiguous for y in check(layers, operands))
    check_gradient(lambda operands: sum(np.sum(np.sin(y)) for y in layers(operands)), operands)


@pytest.mark.parametrize(("filters", "groups"), [((16, 16, 1, 1), 1), ((16, 1, 3, 3), 16)])
@pytest.mark.parametrize(("width", "result"), [(7, "2x5x7x16x"), (40, "2x16x")])
def test_a_light_convolution_of_long_rows_is_not_transposed(filters, groups, width, result):
    def layer(x, weight):
        return nn.conv2d(x, weight, padding="same", groups=groups)

    operands = normal(2, 16, 5, width), normal(*filters)
    text = lg.jit(layer).lower(*operands).text("input")
    assert result in text and (f"2x5x{width}x16x" in text) == (width == 7)
    check(layer, *operands)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i4"])
def test_axes_layouts_and_python_numbers(dtype):
    def layers(x, eps):
        flipped = x.transpose(2, 0, 1)
        return (
            nn.softmax(flipped, (0, 2)),
            nn.log_softmax(flipped, None),
            nn.layer_norm(flipped, 2.0, 1, eps, (-1, 0)),
            nn.layer_norm(flipped, [1.0, 2.0, 3.0]),
            nn.relu(x > 0),
            nn.softmax(x[:, :0], 1),
        )

    x = (3 * normal(2, 3, 4)).astype(dtype)
    for found, expected in zip(lg.jit(layers)(x, 0.5), layers(x, 0.5), strict=True):
        tolerance = 4e-3 if dtype == "f2" else 1e-6
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


def test_small_results_keep_their_digits():
    found = lg.jit(lambda x: (nn.gelu(x)[0], nn.log_softmax(x)[1]))(np.float32([-8, 22]))
    expected = -4 * math.erfc(8 / math.sqrt(2)), -math.exp(-30)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
