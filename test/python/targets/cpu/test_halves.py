"""16-bit floats are stored as such, and computed with in float32."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import loopgrad as lg
from helpers.suite import floats
from loopgrad.targets import registry

pytestmark = pytest.mark.parametrize("dtype", [np.float16, bfloat16])


@pytest.fixture(params=["cpu", "sse4", "opencl", "npu"])
def target(request):
    if not registry.resolve(request.param).runs_here():
        pytest.skip(f"this machine cannot run {request.param}")
    return request.param


def assert_within(found, expected, ulps=1):
    assert found.dtype == expected.dtype and type(found) is type(expected)
    unit, (found, expected) = (
        float(finfo(found.dtype).eps),
        (np.float64(x) for x in (found, expected)),
    )
    np.testing.assert_allclose(
        found, expected, rtol=ulps * unit, atol=ulps * unit * np.abs(expected).max() / 8
    )


def test_conversions_are_exact(target, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        ties = (exact[:-1].astype(float) + exact[1:]) / 2
        wide = np.concatenate(
            [exact, np.float32(ties), np.float32(ties * (1 + 1e-6)), np.float32([65520, 1e38])]
        )
        expected = wide.astype(dtype)
    widened, narrowed = lg.jit(
        lambda x, y: (x.astype(np.float32), y.astype(x.dtype)), target=target
    )(every, wide)
    np.testing.assert_array_equal(widened, exact)
    np.testing.assert_array_equal(narrowed.astype(np.float32), expected.astype(np.float32))


def test_each_operation_rounds_as_in_numpy(target, dtype):
    def chain(x, y, scale):
        return np.where(x > y, x * y + x, -y / scale) - x[::-1], np.maximum(x, y).astype(np.int32)

    args = floats(203).astype(dtype), floats(203, seed=1).astype(dtype), dtype(3)
    for found, expected in zip(lg.jit(chain, target=target)(*args), chain(*args), strict=True):
        assert found.dtype == expected.dtype and found.tobytes() == expected.tobytes()


def test_sums_are_kept_in_float32(target, dtype):
    ones = np.ones((4100, 3), dtype)
    total, columns = lg.jit(lambda x: (np.sum(x), np.sum(x, axis=0)), target=target)(ones)
    assert_within(total, dtype(12300))
    assert_within(columns, np.full(3, 4100, dtype))


def test_a_product(target, dtype):
    a, b = floats(50, 300).astype(dtype), floats(300, 41).astype(dtype)
    exact = (a.astype(float) @ b.astype(float)).astype((a @ b).dtype)
    assert_within(lg.jit(np.matmul, target=target)(a, b), exact, 8 if exact.itemsize == 4 else 1)


def test_a_loop_s_gradient(target, dtype):
    def settle(x, steps):
        shift = np.array([0.5, 0.25, 0.125], x.dtype)
        for _ in range(steps):
            x = np.tanh(x) + shift * x[0]
        return np.sum(x)

    x = floats(3).astype(dtype)
    value, slope = lg.value_and_grad(settle, target=target)(x, 3)
    exact = lg.value_and_grad(settle)(x.astype(float), 3)
    assert_within(value, dtype(exact[0]), 4)
    assert_within(slope, exact[1].astype(dtype), 8)


def test_float64_is_rounded_as_in_numpy(dtype):
    near_ties = (1 + float(finfo(dtype).eps) / 2) * np.array([1, 1 + 1e-12, 1 - 1e-12, -1 - 1e-12])
    assert (
        lg.jit(lambda x: x.astype(dtype))(near_ties).tobytes() == near_ties.astype(dtype).tobytes()
    )
