"""Means and variances of 16-bit floats, whose sums and counts those types cannot hold."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import loopgrad as lg
from helpers.oracle import normal
from loopgrad import nn

pytestmark = pytest.mark.parametrize("dtype", [np.float16, bfloat16])


def moments(x):
    return (
        x.mean(),
        x.mean(0),
        np.mean(x, where=x > 300),
        np.nanmean(x),
        np.average(x, weights=x),
        x.var(),
        x.std(1, ddof=1),
        (x * 8).std(),
        np.median(x[0] * 128),
        nn.avg_pool2d(x[None], 20),
    )


def test_they_are_rounded_once(dtype):
    x = (300 + 40 * normal(257, 300)).astype(dtype)
    for found, exact in zip(lg.jit(moments)(x), moments(np.float64(x)), strict=True):
        assert found.dtype == dtype and np.isscalar(found) == np.isscalar(exact)
        np.testing.assert_allclose(np.float64(found), exact, rtol=float(finfo(dtype).eps) * 0.51)


def test_gradients(dtype):
    x = np.resize([-1, 1], 1 << 17).astype(dtype)
    np.testing.assert_array_equal(np.float64(lg.grad(np.mean)(x)), 2.0**-17)
    np.testing.assert_array_equal(np.float64(lg.grad(np.std)(x)), np.float64(x) * 2.0**-17)
